"""The one place where the bytes of a user's file become text.

The encoding is never guessed: it is the one that the file's byte-order mark declares, or else the
one that the user names, or else UTF-8. Zero characters are refused, because UTF-16 text with no
mark often passes for UTF-8 that is full of them.
"""

import codecs
import contextlib
import functools
import io
from collections.abc import Iterator
from typing import IO

import webencodings

from kerasrec.core.errors import DataError
from kerasrec.core.origins import as_given

CHUNK_BYTES = 1 << 16

_MARK = "\ufeff"
# Their mark begins like that of UTF-16, so `webencodings` would take them for it.
_UTF_32 = ("utf-32", "utf-32-le")
_NAME_IT = (
    'Save it as UTF-8, or pass the encoding that it was saved in, such as encoding="cp1252" '
    '(Western Windows), "utf-16-le" or "gb18030" (Chinese).'
)


class Undecodable(DataError):
    """A file that is not text in the expected encoding.

    Attributes:
        where: The file, with its line where that is known, as a `Problem` spells it.
        cause: What is wrong and how to mend it, without the place.
    """

    def __init__(
        self, path: str, line: int | None, encoding: str | None, marked: str | None = None
    ) -> None:
        super().__init__(path, line, encoding, marked)
        self._place = f"{path}, line {line}," if line else path
        if marked:
            self._fault = f"is not {marked}, which its byte-order mark declares. Save it again."
        else:
            self._fault = f"is not {encoding or 'UTF-8'}. "
            self._fault += _NAME_IT if encoding else "Save it as UTF-8."
        self.where = f"{path}:{line}" if line else path
        self.cause = f"the text {self._fault}"

    def __str__(self) -> str:
        return as_given(f"{self._place} {self._fault}")


def decode(data: bytes, path: str, encoding: str | None = None) -> str:
    """Returns the text of a whole file, or raises `Undecodable`.

    Args:
        data: The file's content.
        path: The file's name, for the error.
        encoding: The user's `encoding` option. None stands for a file that has no such option and
            must be UTF-8, so that the error does not offer one.
    """
    try:
        text: str = (
            data.decode(encoding)
            if encoding in _UTF_32
            else webencodings.decode(data, _codec(encoding), "strict")[0]
        )
    except UnicodeError:
        raise _fault(io.BytesIO(data), path, encoding, "\n") from None
    if "\0" in text:
        raise Undecodable(path, None, encoding)
    return text.removeprefix(_MARK)


def decode_stream(
    file: IO[bytes], path: str, encoding: str, returns_end_lines: bool = False
) -> Iterator[str]:
    """Yields the text of a file piece by piece from its start, or raises `Undecodable`.

    With `returns_end_lines`, every kind of line ending becomes "\\n".
    """
    translated = io.IncrementalNewlineDecoder(None, True).decode if returns_end_lines else str
    try:
        for number, text in enumerate(map(translated, _pieces(file, encoding, "strict")[0])):
            # A stray zero in one row is no reason to refuse a long file.
            if number == 0 and text.count("\0", 0, 200) > 2:
                raise Undecodable(path, 1, encoding)
            yield text if number else text.lstrip(_MARK)
    except UnicodeError:
        raise _fault(file, path, encoding, "\r" if returns_end_lines else "\n") from None


def chunks(file: IO[bytes]) -> Iterator[bytes]:
    file.seek(0)
    return iter(functools.partial(file.read, CHUNK_BYTES), b"")


def preview(data: bytes) -> str:
    """Returns what is legible of some bytes, to tell a file's layout before its encoding is known.

    Separators, digits and English names survive from any common encoding, UTF-16 included. Other
    letters may be lost, so a preview is never used as data.
    """
    return _legible(webencodings.decode(data, "utf-8", "ignore")[0])


def preview_stream(file: IO[bytes]) -> Iterator[str]:
    """Yields the `preview` of a file piece by piece from its start."""
    return map(_legible, _pieces(file, "utf-8", "ignore")[0])


def _legible(text: str) -> str:
    return text.replace("\0", "").lstrip(_MARK)


@functools.cache
def _codec(encoding: str | None) -> webencodings.Encoding:
    # The library's own names are the web's, in which "latin-1" and "ascii" mean cp1252.
    return webencodings.Encoding(encoding or "utf-8", codecs.lookup(encoding or "utf-8"))


def _pieces(
    file: IO[bytes], encoding: str | None, errors: str
) -> tuple[Iterator[str], webencodings.Encoding]:
    """Returns a file's text, and the encoding that it is read in."""
    if encoding in _UTF_32:
        return codecs.iterdecode(chunks(file), encoding, errors), _codec(encoding)
    return webencodings.iter_decode(chunks(file), _codec(encoding), errors)


def _fault(file: IO[bytes], path: str, encoding: str | None, line_end: str) -> Undecodable:
    """Reads the file again, as counting lines all along would slow every sound file."""
    line, used = 1, _codec(encoding)
    with contextlib.suppress(UnicodeError):
        used = _pieces(file, encoding, "replace")[1]
    try:
        for text in _pieces(file, encoding, "strict")[0]:
            line += text.count(line_end)
    except UnicodeDecodeError as error:
        line += error.object[: error.start].decode(used.name, "replace").count(line_end)
    except UnicodeError:
        pass
    return Undecodable(path, line, encoding, None if used is _codec(encoding) else used.name)
