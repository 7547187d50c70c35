"""Which sheets of a workbook are read, and which split each holds."""

import functools
import re
from collections.abc import Callable, Mapping
from typing import Annotated, Any

import pydantic

from kerasrec.core.errors import DataError, OptionError, ambiguous, listed, suggestion
from kerasrec.core.splits import TRAIN, split_name, split_of
from kerasrec.datasets.formats.tables import cells
from kerasrec.datasets.formats.tables.sheet_table import SheetTable, sheet_path
from kerasrec.datasets.formats.tables.table import MOST_READINGS, InnerTable, typed_cell
from kerasrec.datasets.formats.tables.workbook_file import Workbook, open_workbook

_NOTES = re.compile(
    r"readme|notes?|about|info|instructions?|guidelines?|legend|codebook|licen[cs]e|changelog|cover"
)


def _one_or_several(given: Any) -> int | str | list[int | str]:
    def one(sheet: Any) -> int | str:
        if isinstance(sheet, bool) or not (isinstance(sheet, str) or hasattr(sheet, "__index__")):
            raise ValueError(
                "should be a sheet's name, its position from 0, a list of those, or a mapping "
                "from split to those"
            )
        return sheet if isinstance(sheet, str) else int(sheet)

    return [*map(one, given)] if isinstance(given, list | tuple) and given else one(given)


def _sheets(given: Any) -> Any:
    if isinstance(given, Mapping) and given:
        return {split_name(split): _one_or_several(each) for split, each in given.items()}
    return _one_or_several(given)


SheetOption = Annotated[
    int | str | list[int | str] | dict[str, Any], pydantic.PlainValidator(_sheets)
]


def tables_in(
    path: str, option: Any, line: Callable[[Any], str], least_width: int = 2
) -> dict[str | None, list[InnerTable]]:
    """Returns the sheets to read by their split, or under None if the workbook names none.

    Args:
        option: The value of `sheet`.
        line: Gives what the user should write for a value of `sheet`.
        least_width: How many columns a sheet must fill to count as a table.
    """
    book = open_workbook(path)
    chosen: Mapping[Any, Any] = option if isinstance(option, Mapping) else {None: option}
    if option is None:
        chosen = _found(book, line, least_width)
    found = {}
    for split, given in chosen.items():
        names = (_named(book, each) for each in (given if isinstance(given, list) else [given]))
        found[split] = [table_of(path, name) for name in dict.fromkeys(names)]
    return found


def table_of(path: str, name: str) -> InnerTable:
    return InnerTable.of(sheet_path(path, name), path, functools.partial(SheetTable, path, name))


def with_data(book: Workbook, least_width: int = 2) -> list[str]:
    """Returns the visible sheets that may hold examples."""
    shown = [name for name in book.names if name not in book.hidden]
    named = [name for name in shown if not _NOTES.fullmatch(cells.plain(name))]
    # A lone column is read for want of better, so that the message says what it lacks.
    for names, width in ((named, least_width), (shown, least_width), (shown, 1)):
        if found := [name for name in names if _is_filled(book, name, width)]:
            return found
    return []


def as_text(path: str) -> str:
    """Returns the only table of a workbook with tabs between its cells, and a line for each row."""
    book = open_workbook(path)
    if len(names := with_data(book, 1)) != 1:
        return ""
    sheet = book.sheet(names[0])
    rows = ("\t".join(" ".join(typed_cell(c).split()) for c in row) for row in sheet.rows)
    return "\n" * sheet.start[0] + "\n".join(rows)


def _is_filled(book: Workbook, name: str, width: int) -> bool:
    def has_table(rows: list[list[Any]]) -> bool:
        return len(rows) > 1 and any(len(row) - row.count("") >= width for row in rows)

    return has_table(book.head(name).rows) or has_table(book.sheet(name).rows)


def _found(book: Workbook, line: Callable[[Any], str], least_width: int) -> Mapping[Any, str]:
    names = with_data(book, least_width)
    if not names:
        hidden = {f"To read the hidden sheet {n!r}": line(n) for n in book.hidden[:MOST_READINGS]}
        seen = f"{book.path} has no rows of data on its sheets, {listed(book.names)}."
        raise ambiguous(seen, hidden) if hidden else DataError(f"{seen} Export it again.")
    if len(names) == 1:
        return {None: names[0]}
    named = {name: split for name in names if (split := split_of(name))}
    splits = {split: name for name, split in named.items()}
    if len(splits) == len(named) > 1 and (TRAIN in splits or len(named) == len(names)):
        return splits
    readings = {f"To read {name!r}": line(name) for name in names[:MOST_READINGS]}
    if len(names) == 2 and len(named) == 1 and TRAIN not in splits:
        both = {TRAIN: next(name for name in names if name not in named), **splits}
        readings["To read them as splits"] = line(both)
    if len(names) <= MOST_READINGS:
        readings["To join them"] = line(names)
    raise ambiguous(f"{book.path} has several sheets with data: {listed(names)}.", readings)


def _named(book: Workbook, sheet: int | str) -> str:
    known = f"Its sheets are {listed(book.names, 30)}."
    if isinstance(sheet, int):
        if not -len(book.names) <= sheet < len(book.names):
            quoted = f" For the name, pass sheet={str(sheet)!r}." * (str(sheet) in book.names)
            raise OptionError(
                f"sheet={sheet}, but {book.path} has {len(book.names)}, counted from 0. "
                f"{known}{quoted}"
            )
        return book.names[sheet]
    loosely = [name for name in book.names if name.strip().casefold() == sheet.strip().casefold()]
    if sheet not in book.names and len(loosely) != 1:
        hint = suggestion(sheet, book.names)
        raise OptionError(f"sheet={sheet!r}, but {book.path} has no such sheet.{hint} {known}")
    return sheet if sheet in book.names else loosely[0]
