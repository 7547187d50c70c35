import io
import pickle

import pytest

from kerasrec.core.text_files import Undecodable, decode, decode_stream, preview

TEXT = "one\n上 two\nthree\n"


class SlowFile(io.BytesIO):
    """Gives a few bytes at a time, so that characters are cut in two."""

    def read(self, size=-1):
        return super().read(7)


def streamed(data, path, encoding):
    return "".join(decode_stream(SlowFile(data), path, encoding))


@pytest.mark.parametrize("read", [decode, streamed])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-16", "utf-16-le", "utf-16-be", "gb18030"])
def test_the_named_encoding_is_used_and_a_mark_is_dropped(read, encoding):
    mark = "" if encoding == "utf-16" else "\ufeff"
    assert read(TEXT.encode(encoding), "a.txt", encoding) == TEXT
    assert read((mark + TEXT).encode(encoding), "a.txt", encoding) == TEXT


@pytest.mark.parametrize("read", [decode, streamed])
@pytest.mark.parametrize("named", ["utf-8", "cp1252", "utf-16"])
@pytest.mark.parametrize("saved_as", ["utf-8", "utf-16-le", "utf-16-be"])
def test_a_mark_decides_the_encoding(read, named, saved_as):
    data = ("\ufeff" + TEXT).encode(saved_as)
    assert read(data, "a.txt", named) == decode(data, "a.txt") == preview(data) == TEXT
    with pytest.raises(Undecodable, match=r"line 4, is not utf-.*byte-order mark"):
        read(data + b"\xd8", "a.txt", named)


@pytest.mark.parametrize("read", [decode, streamed])
@pytest.mark.parametrize("encoding", ["utf-32", "utf-32-le", "utf-7", "iso8859-1", "cp437"])
def test_pythons_names_keep_their_meaning(read, encoding):
    text = "caf\xe9\n" + "\x80" * (encoding == "iso8859-1")
    assert read(text.encode(encoding), "a.txt", encoding) == text


@pytest.mark.parametrize("read", [decode, streamed])
def test_the_error_names_file_line_cause_and_remedy(read):
    with pytest.raises(Undecodable, match=r"a\.txt, line 4, is not utf-8\..*encoding=") as caught:
        read(TEXT.encode() + b"caf\xe9\n", "a.txt", "utf-8")
    assert pickle.loads(pickle.dumps(caught.value)).where == "a.txt:4"


def test_no_option_is_offered_where_there_is_none():
    with pytest.raises(Undecodable) as caught:
        decode(b"caf\xe9", "names.txt")
    assert caught.value.cause == "the text is not UTF-8. Save it as UTF-8."


@pytest.mark.parametrize("read", [decode, streamed])
@pytest.mark.parametrize("encoding", ["utf-8", "latin-1"])
def test_utf_16_does_not_pass_for_another_encoding(read, encoding):
    with pytest.raises(Undecodable):
        read("plain words".encode("utf-16-le"), "a.txt", encoding)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-be", "cp1252"])
def test_a_preview_shows_the_layout_in_any_encoding(encoding):
    assert preview("text;label\ncafé;1\n".encode(encoding)).startswith("text;label\ncaf")
