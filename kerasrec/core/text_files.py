"""The one place where the bytes of a user's file become text.

The encoding is never guessed: it is the one that the user names, or else UTF-8. A byte-order mark
is dropped. Zero characters are refused, because UTF-16 text often passes for UTF-8 that is full
of them.
"""

import codecs
import functools
import io
from collections.abc import Iterator
from typing import IO

from kerasrec.core.errors import DataError

CHUNK_BYTES = 1 << 16

_MARK = "\ufeff"
_NAME_IT = (
    'Save it as UTF-8, or pass the encoding that it was saved in, such as encoding="cp1252" '
    '(Western Windows), "utf-16" (Excel\'s Unicode Text) or "gb18030" (Chinese).'
)


class Undecodable(DataError):
    """A file that is not text in the expected encoding.

    Attributes:
        where: The file, with its line where that is known, as a `Problem` spells it.
        cause: What is wrong and how to mend it, without the place.
    """

    def __init__(self, path: str, line: int | None, encoding: str | None) -> None:
        super().__init__(path, line, encoding)
        self._place = f"{path}, line {line}," if line else path
        self._fault = f"is not {encoding or 'UTF-8'}. "
        self._fault += _NAME_IT if encoding else "Save it as UTF-8."
        self.where = f"{path}:{line}" if line else path
        self.cause = f"the text {self._fault}"

    def __str__(self) -> str:
        return f"{self._place} {self._fault}"


def decode(data: bytes, path: str, encoding: str | None = None) -> str:
    """Returns the text of a whole file, or raises `Undecodable`.

    Args:
        data: The file's content.
        path: The file's name, for the error.
        encoding: The user's `encoding` option. None stands for a file that has no such option and
            must be UTF-8, so that the error does not offer one.
    """
    try:
        text = data.decode(encoding or "utf-8")
    except UnicodeError as error:
        line = 1 + _text_before(error, encoding or "utf-8").count("\n")
        raise Undecodable(path, line, encoding) from None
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
        for number, text in enumerate(map(translated, codecs.iterdecode(chunks(file), encoding))):
            # A stray zero in one row is no reason to refuse a long file.
            if number == 0 and text.count("\0", 0, 200) > 2:
                raise Undecodable(path, 1, encoding)
            yield text if number else text.lstrip(_MARK)
    except UnicodeError:
        line = _first_bad_line(file, encoding, "\r" if returns_end_lines else "\n")
        raise Undecodable(path, line, encoding) from None


def chunks(file: IO[bytes]) -> Iterator[bytes]:
    file.seek(0)
    return iter(functools.partial(file.read, CHUNK_BYTES), b"")


def preview(data: bytes) -> str:
    """Returns what is legible of some bytes, to tell a file's layout before its encoding is known.

    Separators, digits and English names survive from any common encoding, UTF-16 included. Other
    letters may be lost, so a preview is never used as data.
    """
    return data.decode(errors="ignore").replace("\0", "").lstrip(_MARK)


def _first_bad_line(file: IO[bytes], encoding: str, line_end: str) -> int:
    """Reads the file again, as counting lines all along would slow every sound file."""
    line = 1
    try:
        for text in codecs.iterdecode(chunks(file), encoding):
            line += text.count(line_end)
    except UnicodeError as error:
        line += _text_before(error, encoding).count(line_end)
    return line


def _text_before(error: UnicodeError, encoding: str) -> str:
    if not isinstance(error, UnicodeDecodeError):
        return ""
    return error.object[: error.start].decode(encoding, "replace")
