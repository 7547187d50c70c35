"""Which files are tables, how to open them, and which split each holds."""

import functools
import os
import re
from collections.abc import Sequence

from kerasrec.core import files
from kerasrec.core.errors import KerasrecError, OptionError, listed
from kerasrec.core.paths import Listing
from kerasrec.core.splits import TRAIN, usual_split
from kerasrec.datasets.folders.folder_layout import split_in
from kerasrec.datasets.tables.delimited import DelimitedTable
from kerasrec.datasets.tables.json_table import JsonTable
from kerasrec.datasets.tables.parquet import ParquetTable
from kerasrec.datasets.tables.table import Reading, Table

_JSON, _PARQUET = (".json", ".jsonl", ".ndjson"), (".parquet", ".pq")
_TEXT = (".csv", ".tsv", ".tab", ".psv", ".txt", *_JSON)
TABLE_SUFFIXES = (*_TEXT, *(f"{suffix}.gz" for suffix in _TEXT), *_PARQUET)
_NOT_DATA = re.compile(
    r"(.*[^a-z])?(readme|licen[cs]e|copying|citation|changelog|(sample)?_?submission)([^a-z].*)?"
    r"|(class(es)?|(class|label)_?(names|list|map)|vocab\w*|stop_?words|requirements|notice"
    r"|config|state|tokenizer\w*|dataset[_-](infos?|dict|metadata))\.(txt|json)"
)
_SHARD_NUMBER = re.compile(r"\d+-of-\d+[^.]*|[0-9a-f-]{36}|\d+")


def open_table(path: str, reading: Reading) -> Table:
    name = path.lower().removesuffix(".gz")
    if name.endswith(_PARQUET):
        return ParquetTable(path, reading)
    return JsonTable(path, reading) if name.endswith(_JSON) else DelimitedTable(path, reading)


def glance(path: str) -> Table | None:
    """A cheap look at a file that may be anything. None unless it has rows of several columns."""
    try:
        return _glance(path, files.status(path))
    except OSError:
        return None


# Each table format looks at the same files.
@functools.lru_cache(maxsize=8)
def _glance(path: str, _version: files.Status | None) -> Table | None:
    for header in (None, True):
        try:
            table = open_table(path, Reading(header=header, is_glance=True))
        except KerasrecError:
            continue
        return table if table.width > 1 and table.sample else None
    return None


def table_names(listing: Listing) -> list[str]:
    """The files that may be tables. A lone file is one whatever its name."""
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


def split_of(name: str) -> str | None:
    """The split that a relative path is named for, as are `train_labels.csv` and `val/x.csv`."""
    return next(filter(None, map(split_in, reversed(name.split("/")))), None)


def by_split(listing: Listing, names: Sequence[str]) -> dict[str, list[str]]:
    """Sorts tables into splits. Beside tables named for splits, the others are left out."""
    found: dict[str, list[str]] = {}
    for name in names if len(names) > 1 else ():
        if split := split_of(name):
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
