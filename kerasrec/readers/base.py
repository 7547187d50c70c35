"""What all readers share: opening and closing a pass, checks of arguments, and encodings."""

import codecs
import contextlib
import numbers
from collections.abc import Callable, Generator, Iterable, Iterator
from typing import Any

from kerasrec.core.errors import DataError, OptionError, brief

Reader = Callable[[], Iterable[Any]]


def check_readers(*readers: object) -> None:
    for reader in readers:
        if not callable(reader):
            raise OptionError(
                "A reader is a function of no arguments that returns a fresh iterable, but got "
                f"{brief(reader)}. Pass `reader`, not `reader()`; for a list, `lambda: samples`."
            )


def checked_count(name: str, value: object, least: int) -> int:
    if isinstance(value, bool) or not isinstance(value, numbers.Integral) or int(value) < least:
        raise OptionError(f"`{name}` must be an integer of at least {least}, not {brief(value)}.")
    return int(value)


@contextlib.contextmanager
def opened(reader: Reader) -> Iterator[Iterator[Any]]:
    """One pass over a reader, closed on leaving so that its threads and processes end at once."""
    iterable = reader()
    try:
        samples = iter(iterable)
    except TypeError as error:
        raise OptionError(
            f"The reader {brief(reader)} returned {brief(iterable)}, which is not iterable. "
            "A reader must yield its samples or return an iterable of them."
        ) from error
    try:
        yield samples
    finally:
        if isinstance(samples, Generator):
            samples.close()


def codec(encoding: str) -> str:
    """The codec to read with. UTF-8's drops a byte order mark."""
    try:
        name = codecs.lookup(encoding).name
    except LookupError:
        raise OptionError(f"Unknown encoding {brief(encoding)}.") from None
    return "utf-8-sig" if name == "utf-8" else name


def undecodable(source: str, lines_read: int, encoding: str, error: UnicodeError) -> DataError:
    before = error.object[: error.start] if isinstance(error, UnicodeDecodeError) else b""
    line = lines_read + before.count(b"\n") + 1
    return DataError(
        f"{source}, line {line:,}: the text is not {encoding} ({error}). Pass its `encoding`, "
        "such as 'utf-16', 'cp1252' or 'gb18030'."
    )
