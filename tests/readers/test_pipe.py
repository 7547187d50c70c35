import gzip
import threading

import psutil
import pytest

from kerasrec import KerasrecError, readers
from kerasrec.readers import PipeReader, pipe

pytestmark = pytest.mark.usefixtures("nothing_left")


@pytest.fixture
def cat(tmp_path):
    def reader_of(content, **options):
        (tmp_path / "a file").write_bytes(content)
        return PipeReader(f"cat '{tmp_path}/a file'", **options)

    return reader_of


@pytest.mark.parametrize("bufsize", [1, 2, 5, 8192])
@pytest.mark.parametrize("line_break", ["\n", "<br>"])
def test_no_line_or_character_is_lost_or_split(cat, bufsize, line_break):
    lines = ["汉字 🙂", "", "a<b\rc\u2028d", "no ending"]
    reader = cat(line_break.join(lines).encode(), bufsize=bufsize)
    assert list(reader.get_line(line_break=line_break)) == lines
    assert "".join(reader.get_line(cut_lines=False)) == line_break.join(lines)


def test_text_saved_on_windows(cat):
    assert list(cat(b"\xef\xbb\xbfa\r\nb\r\n").get_line()) == ["a", "b"]
    assert list(cat("é\r\nb".encode("utf-16"), encoding="utf-16").get_line()) == ["é", "b"]


def test_every_gzip_member_is_read(cat):
    content = gzip.compress("é\nb".encode()) + gzip.compress(b"c\nd")
    assert list(cat(content, file_type="gzip", bufsize=1).get_line()) == ["é", "bc", "d"]


@pytest.mark.parametrize("content", [gzip.compress(b"a\nb\n")[:-6], b"plain text"])
def test_damaged_gzip_is_an_error(cat, content):
    with pytest.raises(KerasrecError, match="damaged gzip"):
        list(cat(content, file_type="gzip").get_line())


@pytest.mark.parametrize("content", [b"a\nb\n\xe9t\n", b"a\nb\n\xe6\xb1"])
def test_a_wrong_encoding_names_the_line(cat, content):
    with pytest.raises(KerasrecError, match=r"line 3: .*`encoding`"):
        list(cat(content).get_line())


def test_no_shell_is_used():
    assert list(PipeReader("echo  '$HOME  x' ; * | wc").get_line()) == ["$HOME  x ; * | wc"]


@pytest.mark.parametrize("file_type", ["plain", "gzip"])
def test_a_failed_command_is_an_error_that_quotes_it(file_type):
    command = ["sh", "-c", "head -c 300000 /dev/zero >&2; echo disk on fire >&2; exit 3"]
    with pytest.raises(KerasrecError, match=r"(?s)status 3.*disk on fire$"):
        list(PipeReader(command, file_type=file_type).get_line())


def test_a_killed_command_does_not_yield_its_half_line():
    seen = []
    with pytest.raises(KerasrecError, match="killed by signal 9"):
        seen.extend(PipeReader(["sh", "-c", "printf 'whole\nhal'; kill -9 $$"]).get_line())
    assert seen == ["whole"]


def test_stopping_early_ends_a_silent_command_and_its_children():
    command = PipeReader(["sh", "-c", "sleep 600 & echo $!; wait"])
    lines = readers.xmap_readers(int, readers.buffered(command.get_line, 5), 2, 2)()
    sleeper = psutil.Process(next(lines))
    lines.close()
    for _ in range(500):
        if not sleeper.is_running() or sleeper.status() == psutil.STATUS_ZOMBIE:
            return
        psutil.wait_procs([sleeper], timeout=0.02)
    pytest.fail("The command's child is still running.")


def test_an_endless_line_is_refused(monkeypatch):
    monkeypatch.setattr(pipe, "LONGEST_LINE", 100_000)
    with pytest.raises(KerasrecError, match="over 100,000 characters"):
        next(PipeReader("cat /dev/zero").get_line())


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([""], "empty"),
        (["cat 'open"], "No closing quotation"),
        ([3], "must be a string"),
        (["no-such-program"], "cannot start"),
        (["true", 8192, "gz"], "Did you mean 'gzip'"),
    ],
)
def test_bad_arguments(arguments, message):
    with pytest.raises(KerasrecError, match=message):
        list(PipeReader(*arguments).get_line())


def test_a_program_left_running_with_the_error_pipe_does_not_hold_up_the_end():
    (pid,) = PipeReader(["sh", "-c", "sleep 600 >/dev/null & echo $!"]).get_line()
    assert psutil.pid_exists(int(pid))
    psutil.Process(int(pid)).kill()
    for thread in threading.enumerate():
        if thread.name == "kerasrec-pipe":
            thread.join()
