"""Which files are tables and which split each holds, and the base of the sources that read them."""

import functools
import itertools
import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Annotated, Any, Literal, NamedTuple

import pydantic

from kerasrec.core import files
from kerasrec.core.errors import DataError, KerasrecError, OptionError, listed
from kerasrec.core.paths import Listing, common_folder
from kerasrec.core.problems import Action
from kerasrec.core.splits import TRAIN, split_of, usual_split
from kerasrec.core.validation import Encoding
from kerasrec.datasets.file_source import FileSource
from kerasrec.datasets.formats.tables import cells, columns
from kerasrec.datasets.formats.tables.delimited import DelimitedTable
from kerasrec.datasets.formats.tables.json_table import JsonTable
from kerasrec.datasets.formats.tables.parquet import ParquetTable
from kerasrec.datasets.formats.tables.table import ReadOptions, Report, Table, ignore
from kerasrec.preparing.source import Plan

_JSON, _PARQUET = (".json", ".jsonl", ".ndjson"), (".parquet", ".pq")
_TEXT = (".csv", ".tsv", ".tab", ".psv", ".txt", *_JSON)
TABLE_SUFFIXES = (*_TEXT, *(f"{suffix}.gz" for suffix in _TEXT), *_PARQUET)
_NOT_DATA = re.compile(
    r"(.*[^a-z])?(readme|licen[cs]e|copying|citation|changelog|(sample)?_?submission)([^a-z].*)?"
    r"|(class(es)?|(class|label)_?(names|list|map)|vocab\w*|stop_?words|requirements|notice"
    r"|config|state|tokenizer\w*|dataset[_-](infos?|dict|metadata))\.(txt|json)"
)
_SHARD_NUMBER = re.compile(r"\d+-of-\d+[^.]*|[0-9a-f-]{36}|\d+")
# What datasets put where a label is withheld.
_WITHHELD = {"", "-1", "?"}


def _a_separator(separator: str) -> str:
    if not separator or set(separator) & set('"\r\n'):
        raise ValueError('should be what lies between cells, such as "," or "\\t"')
    return "\t" if separator == "\\t" else separator


def _a_column(column: Any) -> int | str:
    if isinstance(column, bool) or not (isinstance(column, str) or hasattr(column, "__index__")):
        raise ValueError("should be a column's name, or its position from 0")
    return column if isinstance(column, str) else int(column)


ColumnOption = Annotated[int | str, pydantic.PlainValidator(_a_column)]
TaskOption = Literal["classification"] | None


class TableFile(NamedTuple):
    """One table, and the listing that it was found in."""

    path: str
    listing: Listing


class TableSource(FileSource[TableFile]):
    """Finds tables and their splits, and reads the same columns from each.

    A format says which files are its tables, chooses columns, and turns them into examples.
    """

    version = 2

    label_column: ColumnOption | None = None
    encoding: Encoding = "utf-8"
    separator: Annotated[str, pydantic.AfterValidator(_a_separator)] | None = None
    header: bool | None = None
    quoting: bool | None = None

    def __init__(self, options: Mapping[str, Any]) -> None:
        super().__init__(options)
        given = [options.get(f"{role}_column") for role in ("text", "image", "label")]
        given += options.get("box_columns") or ()
        names = tuple(column for column in given if isinstance(column, str))
        how = ReadOptions(self.encoding, self.separator, self.header, self.quoting, names)
        self._table = functools.lru_cache(16)(lambda part: _open_table(part.path, how))

    @classmethod
    def holds_labels(cls, path: str) -> bool:
        table = preview(path) if path.lower().endswith(TABLE_SUFFIXES) else None
        return bool(table and cls._is_labelled(table))

    @classmethod
    def _is_labelled(cls, table: Table) -> bool:
        """Whether a table that nobody pointed at plainly holds examples of this format."""
        raise NotImplementedError

    def _own_tables(self, listing: Listing) -> list[str]:
        """Returns the names, in a folder, of the tables that this format reads."""
        raise NotImplementedError

    def _choose(self, table: Table) -> dict[str, int]:
        """Returns the position of each column to read, by its role. "label" comes last."""
        raise NotImplementedError

    def _examples(self, part: TableFile, roles: dict[str, int]) -> Iterable[dict[str, Any]]:
        raise NotImplementedError

    def find(self, listing: Listing) -> Mapping[str, Sequence[TableFile]]:
        names = self._own_tables(listing) if listing.is_folder else listing.names
        if not names:
            raise DataError(
                f"{listing.path} holds no table for {self.name}; its files are "
                f"{listed(listing.names, 6) or 'none'}. Give the table's own path."
            )
        return {
            split: [TableFile(listing.full(name), listing) for name in group]
            for split, group in _by_split(listing, names).items()
        }

    def scan(self) -> Plan[TableFile]:
        self.pass_over("without labels", (part.path for part in self._unlabelled))
        self.pass_over("not named for a split", self._unread_tables, is_reported=True)
        for listing in filter(lambda each: each.is_folder, self.listings()):
            notes = map(listing.full, filter(is_not_data, listing.with_suffix(*TABLE_SUFFIXES)))
            harmless = [path for path in notes if not self.holds_labels(path)]
            self.pass_over("with notes, class names or sample answers", harmless)
        return super().scan()

    def watched_files(self) -> Iterable[str]:
        return [part.path for part in self.all_parts]

    def count_hint(self, split: str) -> int | None:
        hints = [self._table(part).count_hint for part in self.parts[split]]
        return None if None in hints else sum(filter(None, hints))

    def declared_classes(self) -> Sequence[str] | None:
        if not self._main_table.class_names.get(self._main_roles.get("label", -1)):
            return None
        first, *others = self._name_lists
        return list(dict.fromkeys(itertools.chain(first, *others)) if others else first)

    def details(self) -> dict[str, Any]:
        table = self._main_table
        return {"columns": {role: table.title(n) for role, n in self._main_roles.items()}}

    def split_names(self) -> Sequence[str]:
        return [
            split
            for split in super().split_names()
            if not all(part in self._unlabelled for part in self.parts[split])
        ]

    def examples(self, split: str) -> Iterator[dict[str, Any]]:
        if split == self.split_names()[0]:
            self._report_unread_tables()
        return super().examples(split)

    def read(self, part: TableFile) -> Iterable[dict[str, Any]]:
        table = self._table(part)
        if part in self._unlabelled:
            return ()
        if not table.sample:
            self.report(part.path, "empty table", "it has no rows. Export it again.", "kept")
            return ()
        for position in columns.named(table, cells.SPLIT_NAMES) if len(self.parts) == 1 else ():
            if cells.mostly(lambda v: usual_split(str(v)), table.values(position)):
                message = (
                    f"the column {table.title(position)!r} seems to name splits, but a table is "
                    "one split, so all its rows are in it. Save each split as its own table."
                )
                self.report(part.path, "split column", message, "kept")
        return self._examples(part, self._roles(table) or {})

    def _rows(
        self, table: Table, roles: dict[str, int], left_out: Action = "example left out"
    ) -> Iterator[tuple[Any, ...]]:
        """Streams each row's number and its cells for `roles`, and reports what is wrong."""

        def report(number: int, kind: str, message: str, action: Action) -> None:
            action = left_out if action == "example left out" else action
            self.report(table.place(number), kind, message, action)

        rows = table.rows(list(roles.values()), report)
        names = table.class_names.get(roles.get("label", -1))
        return self._with_classes(rows, names, report) if names else rows

    def _with_classes(
        self, rows: Iterable[tuple[Any, ...]], names: list[str], report: Report
    ) -> Iterator[tuple[Any, ...]]:
        """Follows a table's own class names. Ids mean nothing where another table has others."""
        keeps_ids = names == self.declared_classes()
        classes = {str(n): n if keeps_ids else name for n, name in enumerate(names)}
        for *row, label in rows:
            if (found := classes.get(str(label))) is not None:
                yield *row, found
            elif label == "-1":
                message = "the label is -1, which stands for none. Fill it in, or remove the row."
                report(row[0], "no label", message, "example left out")
            elif cells.is_number(label):
                message = f"the class id is {label}, and the file names {len(names)}. Correct it."
                report(row[0], "class id out of range", message, "example left out")
            else:
                yield *row, label

    @functools.cached_property
    def _name_lists(self) -> list[tuple[str, ...]]:
        """The different lists of class names that the tables give, the main table's first."""
        parts = [part for part in self.all_parts if part not in self._unlabelled]
        found = (
            table.class_names.get((self._roles(table) or {}).get("label", -1), ())
            for table in itertools.chain([self._main_table], map(self._table, parts))
            if table.sample
        )
        return list(dict.fromkeys(tuple(names) for names in found if names))

    def _column(self, table: Table, role: str, candidates: Sequence[int] = ()) -> int:
        """Returns the column that the user gave for a role, or else the only candidate."""
        option = f"{role}_column"
        if (given := getattr(self, option)) is not None:
            return columns.given(table, option, given)
        return columns.the_one(table, option, candidates)

    def _id_prefix(self, table: Table) -> str:
        """Returns what stands before a row's number in its id, such as "train/reviews.csv:"."""
        return table.path.removeprefix(self._root).lstrip("/") + table.unit

    @functools.cached_property
    def _root(self) -> str:
        return common_folder(f"{part.listing.folder}/" for part in self.all_parts)

    @functools.cached_property
    def _main_table(self) -> Table:
        """The table whose columns the others follow, so that no two splits can disagree."""
        ordered = [*self.parts.get(TRAIN, ()), *self.all_parts]
        for table in map(self._table, ordered):
            if table.sample:
                return table
        raise DataError(f"{ordered[0].path} has no rows of data. Export it again.")

    @functools.cached_property
    def _main_roles(self) -> dict[str, int]:
        table = self._main_table
        if table.width < 2:
            raise DataError(
                f"{table.path} has only one column, {columns.described(table)}, and labels need "
                "another. If its cells are not separated by commas, tabs, semicolons or bars, "
                "pass `separator=`."
            )
        roles = self._choose(table)
        if len(set(roles.values())) < len(roles):
            raise DataError(
                f"One column of {table.path} is given for two of {listed(roles)}. Its columns are "
                f"{columns.described(table)}."
            )
        return roles

    def _roles(self, table: Table) -> dict[str, int] | None:
        """Returns the columns to read, or None if the table lacks the main table's labels."""
        main, roles = self._main_table, self._main_roles
        if table.names == main.names and table.width == main.width:
            return roles
        if table.names and main.names:
            names = {role: cells.plain(main.names[n]) for role, n in roles.items()}
            found = {role: columns.named(table, {name}) for role, name in names.items()}
            if all(len(positions) == 1 for positions in found.values()):
                return {role: positions[0] for role, positions in found.items()}
            lacks_labels = not found.get("label", True) and any(found.values())
        else:
            lacks_labels = table.width < main.width
        is_train = any(part.path == table.path for part in self.parts.get(TRAIN, ()))
        if lacks_labels and not is_train and not columns.named(table, cells.LABEL_NAMES[0]):
            return None
        return self._choose(table)

    @functools.cached_property
    def _unlabelled(self) -> list[TableFile]:
        """Tables such as a competition's test set, which are there to be predicted."""
        others = [part for split, some in self.parts.items() if split != TRAIN for part in some]
        others = [part for part in others if part.path != self._main_table.path]
        return [part for part in others if self._lacks_labels(self._table(part))]

    def _lacks_labels(self, table: Table) -> bool:
        roles = self._roles(table) if table.sample else {}
        if roles is None or "label" not in roles:
            return roles is None
        in_main = set(map(str, self._main_table.values(self._main_roles["label"])))
        withheld = _WITHHELD - in_main
        rows = table.rows([roles["label"]], ignore)
        return all(str(label).strip() in withheld for _, label in rows)

    def _report_unread_tables(self) -> None:
        for part in self._unlabelled:
            message = "it has no labels, so it was not read. Add them to make it a split."
            self.report(part.path, "table without labels", message, "kept")
        for path in self._unread_tables:
            message = (
                "it is not named for a split, so it was not read. To read it, list the "
                'tables, as in path={"train": ..., "test": ...}.'
            )
            self.report(path, "table not read", message, "kept")

    @functools.cached_property
    def _unread_tables(self) -> list[str]:
        used = {part.path for part in self.all_parts}
        searched = [at for at in self.listings() if at.is_folder and None in self.paths_by_split]
        paths = (at.full(name) for at in searched for name in self._own_tables(at))
        return [path for path in paths if path not in used and preview(path)]


def _open_table(path: str, options: ReadOptions) -> Table:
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
            table = _open_table(path, ReadOptions(header=header, is_preview=True))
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
        if not (is_plain_text(name) and _in_class_folder(name)) and not is_not_data(name)
    ]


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


def _by_split(listing: Listing, names: Sequence[str]) -> dict[str, list[str]]:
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
