"""Readers of arrays, text files and RecordIO files."""

import contextlib
import os
import pickle
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import numpy.typing as npt

from kerasrec.core import slashed
from kerasrec.core.errors import DataError, OptionError, brief
from kerasrec.core.paths import expand
from kerasrec.readers.base import Reader, codec, opened, undecodable
from kerasrec.readers.recordio_format import read_records
from kerasrec.readers.threads import buffer_limit, buffered

__all__ = ["np_array", "recordio", "text_file"]

_Path = str | os.PathLike[str]


def np_array(x: npt.ArrayLike) -> Reader:
    """Reads an array along its first axis.

    Args:
        x: An array, or anything that NumPy turns into one. A 0-d array is one sample.

    Returns:
        A reader of its slices.

    Example:
        ```python
        rows = kerasrec.readers.creator.np_array([[1, 2], [3, 4]])
        assert [row.tolist() for row in rows()] == [[1, 2], [3, 4]]
        ```
    """
    array = np.asanyarray(x)

    def slices() -> Iterator[Any]:
        yield from array if array.ndim else [array]

    return slices


def text_file(path: _Path, *, encoding: str = "utf-8") -> Reader:
    """Reads a text file line by line.

    Args:
        path: A local file.
        encoding: The encoding that it was saved in.

    Returns:
        A reader of lines without their endings. Blank lines are kept.

    Example:
        ```python
        with open("notes.txt", "w") as file:
            print("one", file=file)
        assert list(kerasrec.readers.creator.text_file("notes.txt")()) == ["one"]
        ```
    """
    name, reading_codec = slashed.expanduser(path), codec(encoding)

    def lines() -> Iterator[str]:
        lines_read = 0
        try:
            with open(name, encoding=reading_codec) as file:
                for line in file:
                    lines_read += 1
                    yield line.removesuffix("\n")
        except UnicodeError as error:
            raise undecodable(name, lines_read, encoding, error) from None
        except OSError as error:
            raise _unreadable(name, error) from None

    return lines


def recordio(
    paths: _Path | Iterable[_Path], buf_size: int = 100, *, unpickle: bool = False
) -> Reader:
    """Reads PaddlePaddle's RecordIO files, and verifies every checksum.

    Args:
        paths: A path or a glob, several joined by commas, or a list of those.
        buf_size: The most records that are read ahead.
        unpickle: Whether to give the samples that Paddle pickled. That can run any code, so use
            it only on files that you trust.

    Returns:
        A reader of records as bytes, or of samples. Each pass looks for the files anew.

    Example:
        ```python
        records = kerasrec.readers.creator.recordio("data/train-*.recordio")
        ```
    """
    entries = [paths] if isinstance(paths, str | os.PathLike) else list(paths)

    def records() -> Iterator[Any]:
        for path in _files([os.fspath(entry) for entry in entries]):
            yield from _file_records(path, unpickle)

    return buffered(records, buffer_limit("buf_size", buf_size))


def _file_records(path: str, unpickle: bool) -> Iterator[Any]:
    try:
        with opened(lambda: read_records(path)) as records:
            for index, record in enumerate(records):
                yield _unpickled(record, path, index) if unpickle else record
    except OSError as error:
        raise _unreadable(path, error) from None


def _unpickled(record: bytes, path: str, index: int) -> Any:
    try:
        # Most of these files come from Python 2, whose arrays load only as Latin-1.
        return pickle.loads(record, encoding="latin1")
    except Exception as error:
        raise DataError(
            f"{path}: record {index:,} cannot be unpickled ({brief(error, 200)}). "
            "Pass `unpickle=False` to get its bytes."
        ) from error


def _files(entries: list[str]) -> list[str]:
    """Each part is expanded by itself, since a file that is named twice is read twice."""
    files = []
    for entry in entries:
        parts = [entry] if os.path.exists(entry) else map(str.strip, entry.split(","))
        for part in filter(None, parts):
            found = []
            with contextlib.suppress(DataError):
                found = [path for path in expand(part) if not os.path.isdir(path)]
            if not found:
                raise DataError(f"No file matches {part!r}. Give files, or a glob of them.")
            files += found
    if not files:
        raise OptionError("`paths` is empty. Give at least one file.")
    return files


def _unreadable(path: str, error: OSError) -> DataError:
    return DataError(f"{path} cannot be read: {error.strerror}. Check the path.")
