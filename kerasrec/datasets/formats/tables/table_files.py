"""Which files are tables, and which split each holds."""

import contextlib
import difflib
import functools
import os
import re
from collections.abc import Sequence

from kerasrec.core import files
from kerasrec.core.errors import DataError, KerasrecError, OptionError, ambiguous, listed
from kerasrec.core.paths import Listing
from kerasrec.core.splits import TRAIN, split_of, usual_split
from kerasrec.datasets.formats.tables import sheets, workbook_file
from kerasrec.datasets.formats.tables.delimited import DelimitedTable
from kerasrec.datasets.formats.tables.json_table import JsonTable
from kerasrec.datasets.formats.tables.parquet import ParquetTable
from kerasrec.datasets.formats.tables.table import MOST_READINGS, InnerTable, ReadOptions, Table
from kerasrec.datasets.formats.tables.workbook_file import (
    WORKBOOK_SUFFIXES,
    is_workbook,
    open_workbook,
)
from kerasrec.preparing.source import Source

_JSON, _PARQUET = (".json", ".jsonl", ".ndjson"), (".parquet", ".pq")
_TEXT = (".csv", ".tsv", ".tab", ".psv", ".txt", *_JSON)
TABLE_SUFFIXES = (*_TEXT, *(f"{suffix}.gz" for suffix in _TEXT), *_PARQUET, *WORKBOOK_SUFFIXES)
_NOT_DATA = re.compile(
    r"(.*[^a-z])?(readme|licen[cs]e|copying|citation|changelog|(sample)?_?submission)([^a-z].*)?"
    r"|(class(es)?|(class|label)_?(names|list|map)|vocab\w*|stop_?words|requirements|notice"
    r"|config|state|tokenizer\w*|dataset[_-](infos?|dict|metadata))\.(txt|json)"
)
_MOST_NOTES = 12
_SHARD_NUMBER = re.compile(r"\d+-of-\d+[^.]*|[0-9a-f-]{36}|\d+")


def open_table(path: str, options: ReadOptions) -> Table:
    """Of a whole workbook it opens the likeliest sheet, which is enough to tell its format."""
    if is_workbook(path):
        book = open_workbook(path)
        names = sheets.with_data(book) or book.names
        if not names:
            raise DataError(f"{path} has no worksheet. Export it again.")
        path = sheets.table_of(path, min(names, key=lambda name: split_of(name) != TRAIN))
    if isinstance(path, InnerTable):
        return path.open(options)
    name = path.lower().removesuffix(".gz")
    if name.endswith(_PARQUET):
        return ParquetTable(path, options)
    return JsonTable(path, options) if name.endswith(_JSON) else DelimitedTable(path, options)


def is_delimited(path: str) -> bool:
    is_typed = path.lower().removesuffix(".gz").endswith((*_PARQUET, *_JSON, *WORKBOOK_SUFFIXES))
    return not (is_typed or isinstance(path, InnerTable))


def preview(path: str, separator: str | None = None) -> Table | None:
    """Opens a file that may be anything, cheaply. None unless it has rows of several columns."""
    return _preview(path, separator, files.status(path))


def previews(path: str) -> list[Table]:
    """The same, with a table for each of a workbook's first sheets, as any of them may be meant."""
    found: list[str] = [path]
    if is_workbook(path):
        with contextlib.suppress(KerasrecError):
            book = open_workbook(path)
            names = (sheets.with_data(book) + book.hidden)[:MOST_READINGS]
            found = [sheets.table_of(path, name) for name in names]
    status = files.status(path)
    return [table for each in found if (table := _preview(each, None, status))]


# Each table format looks at the same files.
@functools.lru_cache(maxsize=8)
def _preview(path: str, separator: str | None, _version: files.Status | None) -> Table | None:
    for header in (None, True):
        try:
            table = open_table(
                path, ReadOptions(separator=separator, header=header, is_preview=True)
            )
        except KerasrecError:
            continue
        return table if table.width > 1 and table.sample else None
    return None


def table_names(listing: Listing, separator: str | None = None) -> list[str]:
    """Returns the files that may be tables. A lone file is one whatever its name.

    A workbook beside other tables is often their draft, so it counts only where there are none.
    """
    if not listing.is_folder:
        return listing.names
    names = [
        name
        for name in listing.with_suffix(*TABLE_SUFFIXES)
        if not (is_plain_text(name) and _in_class_folder(name)) and not is_not_data(name)
    ]
    books, others = [*filter(is_workbook, names)], [n for n in names if not is_workbook(n)]

    def is_note(name: str) -> bool:
        is_doubtful = is_plain_text(name) and not split_of_table(name)
        return is_doubtful and not preview(listing.full(name), separator)

    return books if books and len(others) <= _MOST_NOTES and all(map(is_note, others)) else others


def below_other_layouts(listing: Listing, sureness: float) -> float:
    """Lets a folder be read by its workbooks only if no other format finds labels in it."""
    has_books = sureness and listing.is_folder and any(map(is_workbook, table_names(listing)))
    return 0.35 + sureness / 20 if has_books else sureness


def forget_workbooks() -> None:
    """Frees the sheets that were kept for a second look."""
    _preview.cache_clear()
    workbook_file.forget_opened()


def is_not_data(name: str) -> bool:
    return bool(_NOT_DATA.fullmatch(name.rpartition("/")[2].lower()))


def is_plain_text(name: str) -> bool:
    return name.lower().endswith((".txt", ".txt.gz"))


def _in_class_folder(name: str) -> bool:
    """Whether a text file is one example among many, as far as its path shows."""
    *folders, last = name.split("/")
    if not folders or usual_split(folders[-1]) or usual_split(last.partition(".")[0]):
        return False
    return folders[-1].lower() not in ("data", "dataset", "annotations", "meta")


def split_of_table(name: str) -> str | None:
    """Reads a split from a relative path such as `train_labels.csv` or `val/x.csv`."""
    return split_of(*reversed(name.split("/")))


def by_split(names: Sequence[str]) -> dict[str, list[str]]:
    """Sorts tables into splits. Beside tables named for splits, the others are left out."""
    found: dict[str, list[str]] = {}
    for name in names if len(names) > 1 else ():
        if split := split_of_table(name):
            found.setdefault(split, []).append(name)
    return found or {TRAIN: list(names)}


def rivals(names: Sequence[str]) -> list[list[str]]:
    """Groups the tables of one split. Shards of one table are one group."""
    is_split_folder = all(usual_split(os.path.basename(os.path.dirname(n))) for n in names)
    kinds: dict[str, list[str]] = {}
    for name in names:
        kind = os.path.splitext(name)[1] if is_split_folder else _SHARD_NUMBER.sub("", name)
        kinds.setdefault(kind, []).append(name)
    return list(kinds.values())


def which_table(
    source: Source, at: Listing, found: dict[str, list[str]], split: str
) -> OptionError:
    """The error for rival tables of a split, with a line for each that keeps the other splits."""

    def line(chosen: list[str]) -> str:
        def likeness(group: list[str]) -> float:
            return difflib.SequenceMatcher(None, group[0], chosen[0]).ratio()

        own = {name: max(rivals(found[name]), key=likeness) for name in found} | {split: chosen}
        own = own if len(own) > 1 else {TRAIN: chosen}
        paths: dict[str, list[str]] = {}
        for given, group in source.paths_by_split.items():
            for path in group:
                if path != at.path:
                    paths.setdefault(given or TRAIN, []).append(path)
                    continue
                for name in [given] if given in own else own:
                    paths.setdefault(given or name, []).extend(map(at.full, own[name]))
        plain = {name: some if len(some) > 1 else some[0] for name, some in paths.items()}
        is_lone = list(paths) == [TRAIN] and len(paths[TRAIN]) == 1
        return source.load_line(path=plain[TRAIN] if is_lone else plain)

    groups = rivals(found[split])[:MOST_READINGS]
    readings = {f"To read {listed(group, 1)}": line(group) for group in groups}
    if len(found[split]) <= MOST_READINGS:
        readings["To join them"] = line(found[split])
    seen = f"{at.path} has several tables that could be the {split} split: "
    return ambiguous(f"{seen}{listed(found[split], 6)}.", readings)
