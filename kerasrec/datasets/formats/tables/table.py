"""What every kind of table offers, and the stream of bytes or of text that it is read from."""

import contextlib
import dataclasses
import datetime
import functools
import gzip
import itertools
import os
import zlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from kerasrec.core import files, text_files
from kerasrec.core.errors import DataError
from kerasrec.core.problems import Action
from kerasrec.datasets.formats.tables.cells import plain

LONGEST_ROW = 32_000_000
SAMPLE_ROWS = 500
# How many lines of `load` an error offers.
MOST_READINGS = 8
BLOCK_SIZE = text_files.CHUNK_BYTES
_LFS_POINTER = b"version https://git-lfs"

# A cell is a str. JSON and Parquet may also hold a list, a dict or bytes.
Row = list[Any]
# A position, or those of several columns that hold one value, whose cell is then a tuple.
Column = int | tuple[int, ...]
# The line or row numbers of some rows, then a list of their cells for each chosen column.
Block = Sequence[Sequence[Any]]
# Takes a line or row number, and a problem's kind, message and action.
Report = Callable[[int, str, str, Action], None]


@dataclasses.dataclass(frozen=True)
class ReadOptions:
    """How to read a table. None means that the file decides.

    Attributes:
        wanted_names: Column names that the user gave, which mark the header.
        is_preview: Only the layout matters and the encoding is not known, so little is read.
    """

    encoding: str = "utf-8"
    separator: str | None = None
    header: bool | None = None
    quoting: bool | None = None
    wanted_names: tuple[str, ...] = ()
    is_preview: bool = False

    @property
    def longest_row(self) -> int:
        return 1 << 18 if self.is_preview else LONGEST_ROW


class Table:
    """One table. Opening a file of text or Parquet reads only its start.

    Attributes:
        names: The column names, if it has any.
        sample: The first rows of data, each `width` long.
        unit: What joins the file's name to a number, to name a place.
        separator: What lies between its cells, or "" if the file keeps their types.
        class_names: By column, the classes that the table declares.
        has_class_ids: Whether the cells of such a column are positions among them, and not names.
        folder: From where it names images.
        id_prefix: What stands before a row's number in its id, if that is not the table's path.
        numbered: The position of each column whose name is an `int`, as a frame's may be.
        empty_because: Sentences on why some columns have no values, for a message.
    """

    unit = ":"
    separator = ""
    has_class_ids = True
    id_prefix: str | None = None
    empty_because = ""

    def __init__(self, path: str, options: ReadOptions) -> None:
        self.path, self.options = path, options
        self.names: list[str] | None = None
        self.width = 0
        self.sample: list[Row] = []
        self.class_names: dict[int, list[str]] = {}
        self.count_hint: int | None = None
        self.hidden: int | None = None
        self.folder = os.path.dirname(path)
        self.numbered: dict[int, int] = {}

    def hide(self, position: int) -> None:
        """Keeps a column out of every guess at roles. `rows` still reads it."""
        self.hidden = position
        self.sample = [[*row[:position], "", *row[position + 1 :]] for row in self.sample]
        self.plain_names[position : position + 1] = [""] if self.names else []

    def rows(self, columns: Sequence[Column], report: Report) -> Iterator[tuple[Any, ...]]:
        """Streams every row as its number followed by its cells in these columns."""

        def rows_of(block: Block) -> Iterator[tuple[Any, ...]]:
            each = iter(block[1:])
            cells = [
                next(each) if isinstance(c, int) else zip(*[next(each) for _ in c], strict=True)
                for c in columns
            ]
            return zip(block[0], *cells, strict=True)

        positions = [position for column in columns for position in positions_of(column)]
        return itertools.chain.from_iterable(map(rows_of, self._blocks(positions, report)))

    def _blocks(self, positions: Sequence[int], report: Report) -> Iterator[Block]:
        raise NotImplementedError

    @functools.cached_property
    def plain_names(self) -> list[str]:
        # The comma in a name such as "Spacing[x,y]" leaves a column "y]", which is not called y.
        names = self.names or ()
        return [n if n.endswith("]") and "[" not in n else plain(n) for n in names]

    def values(self, column: Column) -> list[Any]:
        """Returns the cells of one column of the sample that are not empty."""
        if not isinstance(column, int):
            return [tuple(row[position] for position in column) for row in self.sample]
        cells = (row[column] for row in self.sample)
        return [value for cell in cells if (value := cell.strip() if type(cell) is str else cell)]

    def separator_for(self, column: Column) -> str:
        """Returns "" if a column's numbers are typed, so that a point in them marks decimals."""
        return self.separator

    def title(self, position: int) -> str | int:
        """Returns what a user would call a column."""
        return (self.names[position] if self.names else "") or position

    def place(self, number: int) -> str:
        return f"{self.path}{self.unit}{number}"

    @contextlib.contextmanager
    def _open(self) -> Iterator[Any]:
        try:
            with files.open_binary(self.path) as file:
                is_gzip = self.path.lower().endswith(".gz")
                yield gzip.GzipFile(fileobj=file, mode="rb") if is_gzip else file
        except text_files.Undecodable as error:
            raise DataError(f"{error} A workbook needs its suffix, such as .xlsx.") from None
        except (OSError, EOFError, zlib.error) as error:
            raise DataError(f"{self.path} cannot be read: {error}. Restore the file.") from error

    def _text(self) -> Iterator[str]:
        """Yields the file's text in pieces of any size, with "\\n" after each line."""
        with self._open() as file:
            start = text_files.preview(file.read(BLOCK_SIZE))
            # A lone carriage return is part of a cell, unless it is how this file ends its rows.
            returns_end_lines = start.count("\r") > 2 * start.count("\n")
            if self.options.is_preview:
                for text in text_files.preview_stream(file):
                    yield text.replace("\r", "\n") if returns_end_lines else text
            else:
                encoding = self.options.encoding
                yield from text_files.decode_stream(file, self.path, encoding, returns_end_lines)

    def _whole_lines(self) -> Iterator[str]:
        """Yields the file's text in blocks that end where a line does."""
        held, limit = "", self.options.longest_row
        for text in self._text():
            held += text
            while "\n" in text and (end := held.find("\n", BLOCK_SIZE, BLOCK_SIZE + limit) + 1):
                yield held[:end]
                held = held[end:]
            if len(held) >= BLOCK_SIZE + limit:
                raise DataError(
                    f"{self.path} has a line past the limit of {limit:,} characters. Give each "
                    "row its own line."
                )
        if held:
            yield held


class InnerTable(str):
    """Stands where the path of a table does, for one that is no whole file: a sheet or a frame.

    Attributes:
        file: The workbook's path, or None for a frame.
    """

    file: str | None
    open: Callable[[ReadOptions], Table]

    @classmethod
    def of(cls, name: str, file: str | None, open: Callable[[ReadOptions], Table]) -> "InnerTable":
        made = cls(name)
        made.file, made.open = file, open
        return made

    def __reduce__(self) -> tuple[Any, ...]:
        # A problem that it is the place of must not take the rows along.
        return str, (str(self),)


def refuse_pointer(path: str) -> None:
    """A repository that was cloned without Git LFS has a few lines in place of each large file."""
    with contextlib.suppress(OSError), files.open_binary(path) as file:
        if file.read(len(_LFS_POINTER)) == _LFS_POINTER:
            raise DataError(
                f"{path} is only a Git LFS pointer. Run `git lfs pull` to get the data."
            )


def file_of(path: str) -> str | None:
    """Returns the file that holds a table."""
    return path.file if isinstance(path, InnerTable) else path


def positions_of(column: Column) -> tuple[int, ...]:
    return (column,) if isinstance(column, int) else column


def lines_of(text: str) -> list[str]:
    # Not `splitlines`, which also cuts at form feeds and at characters that texts really hold.
    return text.removesuffix("\n").split("\n")


def as_cell(value: Any) -> Any:
    """Spells a typed value as a CSV would, so that a table reads alike in every format."""
    if isinstance(value, (str, list, dict, bytes)):
        return value
    if value is None or value != value:
        return ""
    return str(int(value) if isinstance(value, float) and value.is_integer() else value)


def typed_cell(value: Any) -> Any:
    """`as_cell` for sheets and frames, which keep a day as its midnight."""
    is_day = isinstance(value, datetime.datetime) and value.timetz() == datetime.time()
    return str(value.date()) if is_day else as_cell(value)


def held_image(cell: dict[str, Any]) -> Any:
    """Returns the bytes, the array or the Pillow image in a cell, or None if it only names one."""
    image = cell.get("bytes")
    return None if isinstance(image, bytes | str) and not image else image


def ignore(*_: Any) -> None:
    """Reports nothing, for rows that will be read again."""
