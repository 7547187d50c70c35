"""Which files are tables, how to open them, and which split each holds."""

import functools
import os
import re
from collections.abc import Sequence

from kerasrec.core import files
from kerasrec.core.errors import KerasrecError, OptionError, listed
from kerasrec.core.paths import Listing
from kerasrec.core.splits import TRAIN, split_of, usual_split
from kerasrec.datasets.formats.tables.delimited import DelimitedTable
from kerasrec.datasets.formats.tables.json_table import JsonTable
from kerasrec.datasets.formats.tables.parquet import ParquetTable
from kerasrec.datasets.formats.tables.table import ReadOptions, Table

_JSON, _PARQUET = (".json", ".jsonl", ".ndjson"), (".parquet", ".pq")
_TEXT = (".csv", ".tsv", ".tab", ".psv", ".txt", *_JSON)
TABLE_SUFFIXES = (*_TEXT, *(f"{suffix}.gz" for suffix in _TEXT), *_PARQUET)
_NOT_DATA = re.compile(
    r"(.*[^a-z])?(readme|licen[cs]e|copying|citation|changelog|(sample)?_?submission)([^a-z].*)?"
    r"|(class(es)?|(class|label)_?(names|list|map)|vocab\w*|stop_?words|requirements|notice"
    r"|config|state|tokenizer\w*|dataset[_-](infos?|dict|metadata))\.(txt|json)"
)
_SHARD_NUMBER = re.compile(r"\d+-of-\d+[^.]*|[0-9a-f-]{36}|\d+")


def open_table(path: str, options: ReadOptions) -> Table:
    name = path.lower().removesuffix(".gz")
    if name.endswith(_PARQUET):
        return ParquetTable(path, options)
    return JsonTable(path, options) if name.endswith(_JSON) else DelimitedTable(path, options)


def preview(path: str) -> Table | None:
    """Opens a file that may be anything, cheaply. None unless it has rows of several columns."""
    return _preview(path, files.status(path))


# Each table format looks at the same files.
@functools.lru_cache(maxsize=8)
def _preview(path: str, _version: files.Status | None) -> Table | None:
    for header in (None, True):
        try:
            table = open_table(path, ReadOptions(header=header, is_preview=True))
        except KerasrecError:
            continue
        return table if table.width > 1 and table.sample else None
    return None


def table_names(listing: Listing) -> list[str]:
    """Returns the files that may be tables. A lone file is one whatever its name."""
    if not listing.is_folder:
        return listing.names
    return [
        name
        for name in listing.with_suffix(*TABLE_SUFFIXES)
        if not (is_plain_text(name) and _in_class_folder(name))
        and not _NOT_DATA.fullmatch(name.rpartition("/")[2].lower())
    ]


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


def by_split(listing: Listing, names: Sequence[str]) -> dict[str, list[str]]:
    """Sorts tables into splits. Beside tables named for splits, the others are left out."""
    found: dict[str, list[str]] = {}
    for name in names if len(names) > 1 else ():
        if split := split_of_table(name):
            found.setdefault(split, []).append(name)
    found = found or {TRAIN: list(names)}
    for split, group in found.items():
        is_split_folder = all(usual_split(os.path.basename(os.path.dirname(n))) for n in group)
        kinds = {
            os.path.splitext(name)[1] if is_split_folder else _SHARD_NUMBER.sub("", name)
            for name in group
        }
        if len(kinds) > 1:
            raise OptionError(
                f"{listing.path} has several tables that could be the {split} split: "
                f"{listed(group, 6)}. Name one or a list, as in "
                f'path={{"{split}": {listing.full(group[0])!r}}}.'
            )
    return found
