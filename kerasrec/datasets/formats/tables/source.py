"""The base of the sources that read tables."""

import dataclasses
import functools
import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Annotated, Any

import pydantic

from kerasrec.core.errors import DataError, OptionError, ambiguous, listed
from kerasrec.core.paths import namer
from kerasrec.core.problems import Action
from kerasrec.core.source_options import GROUP, OWN_ID
from kerasrec.core.splits import TRAIN
from kerasrec.core.validation import Encoding
from kerasrec.datasets.formats.tables import (
    cells,
    columns,
    one_hot,
    parquet,
    split_column,
    table_files,
)
from kerasrec.datasets.formats.tables.split_column import SplitColumn
from kerasrec.datasets.formats.tables.table import (
    MOST_READINGS,
    Column,
    ReadOptions,
    Table,
    file_of,
    ignore,
    positions_of,
)
from kerasrec.datasets.formats.tables.table_files import TABLE_SUFFIXES, is_not_data, preview
from kerasrec.datasets.formats.tables.table_parts import TableFile, TableParts
from kerasrec.datasets.formats.tables.workbook_file import is_workbook
from kerasrec.preparing.source import Plan

# What datasets put where a label is withheld.
_WITHHELD = {"", "-1", "?"}

# The column that plays each role, such as "text". "label" comes last.
Roles = dict[str, Column]


def a_separator(separator: str) -> str:
    if not separator or set(separator) & set('"\r\n'):
        raise ValueError('should be what lies between cells, such as "," or "\\t"')
    return "\t" if separator == "\\t" else separator


def _a_column(column: Any) -> int | str:
    if isinstance(column, bool) or not (isinstance(column, str) or hasattr(column, "__index__")):
        raise ValueError("should be a column's name, or its position from 0")
    return column if isinstance(column, str) else int(column)


def _one_or_several(given: Any) -> int | str | list[int | str]:
    if not isinstance(given, list | tuple) or not given:
        return _a_column(given)
    return [*map(_a_column, given)]


def _a_column_or_false(column: Any) -> int | str:
    return column if column is False else _a_column(column)


ColumnOption = Annotated[int | str, pydantic.PlainValidator(_a_column)]
ColumnsOption = Annotated[int | str | list[int | str], pydantic.PlainValidator(_one_or_several)]
_SplitOption = Annotated[int | str, pydantic.PlainValidator(_a_column_or_false)]


class TableSource(TableParts):
    """Reads the same columns from each table of a dataset.

    A format says which files are its tables, chooses columns, and turns them into examples.
    """

    version = 2

    label_column: ColumnsOption | None = None
    split_column: _SplitOption | None = None
    encoding: Encoding = "utf-8"
    separator: Annotated[str, pydantic.AfterValidator(a_separator)] | None = None
    header: bool | None = None
    quoting: bool | None = None

    def __init__(self, options: Mapping[str, Any]) -> None:
        super().__init__(options)
        given = [options.get(f"{role}_column") for role in ("text", "image", "label", "split")]
        given += options.get("box_columns") or ()
        given += [column for each in given if isinstance(each, list) for column in each]
        self._given_columns = [column for column in given if type(column) in (str, int)]
        given += [] if self.split_options.group_pattern else [self.split_options.group_column]
        names = tuple(column for column in given if isinstance(column, str))
        how = ReadOptions(self.encoding, self.separator, self.header, self.quoting, names)
        self._open = functools.lru_cache(16)(
            lambda path: self._without_group(table_files.open_table(path, how))
        )
        # The cells of `_noted_columns` in the row that `_rows` gave last.
        self._noted: dict[str, Any] = {}
        self._divided: dict[str, SplitColumn] = {}

    @classmethod
    def holds_labels(cls, path: str) -> bool:
        # A stray workbook is reported unopened, and never stops the data that it lies in.
        is_opened = path.lower().endswith(TABLE_SUFFIXES) and not is_workbook(path)
        table = preview(path) if is_opened else None
        return bool(table and cls._is_labelled(table))

    @classmethod
    def _is_labelled(cls, table: Table) -> bool:
        """Whether a table that nobody pointed at plainly holds examples of this format."""
        raise NotImplementedError

    def _choose(self, table: Table) -> Roles:
        raise NotImplementedError

    def _examples(self, part: TableFile, roles: Roles) -> Iterable[dict[str, Any]]:
        raise NotImplementedError

    def column_names(self) -> Sequence[str]:
        return self._main_table.names or ()

    def _group_column(self, table: Table) -> int | None:
        """Returns the position of the column that `group_by` names, if this table has it."""
        name = self.split_options.group_column
        if not isinstance(name, str):
            return (
                None
                if name is None or not -table.width <= name < table.width
                else name % table.width
            )
        # Without its signs, a pattern such as (\w+) would name the column "w".
        loosely = str.casefold if self.split_options.group_pattern else cells.plain
        for spelt in (str, loosely):
            for position, title in enumerate(table.names or ()):
                if spelt(title) == spelt(name):
                    return position
        return None

    def _noted_columns(self, table: Table) -> dict[str, int]:
        """The columns that the split options look at, by the key that hands over their cells."""
        found = {GROUP: self._group_column(table)}
        options = self.split_options
        # In a table of boxes, a row is no example.
        if (options.exclude or options.group_pattern) and "detection" not in self.tasks:
            found[OWN_ID] = next(iter(columns.named(table, {"id"})), None)
        return {key: position for key, position in found.items() if position is not None}

    def _without_group(self, table: Table) -> Table:
        position = self._group_column(table) if table.sample else None
        if position is not None and not self._has_a_role(table, position):
            table.hide(position)
        return table

    def _has_a_role(self, table: Table, position: int) -> bool:
        """Whether the column for `group_by` is plainly part of the example as well."""
        own = {position, position - table.width, cells.plain(table.title(position))}
        given = (
            each if isinstance(each, int) else cells.plain(each) for each in self._given_columns
        )
        return not own.isdisjoint(given) or columns.of_images(table) == [position]

    def _doubts(self, table: Table, roles: Roles) -> Iterator[tuple[str, str]]:
        """Yields a kind and a message for each unused column that may matter."""
        if self.label_column is not None or not isinstance(label := roles.get("label"), int):
            return
        if others := columns.other_labels(table, label, self._unused(table)):
            message = (
                f"the labels were read from {table.title(label)!r}, but "
                f"{columns.described(table, others)} could hold them too. Pass "
                f"label_column={table.title(label)!r} to confirm, or name another."
            )
            yield "unused label column", message

    def scan(self) -> Plan[TableFile]:
        column = self.split_options.group_column
        is_column = not self.split_options.group_pattern
        if column is not None and is_column and self._group_column(self._main_table) is None:
            columns.given(self._main_table, "group_by", column)
        self._note_unread_tables()
        self._note_unread_sheets()
        plan = super().scan()
        splits = self._divide(plan.splits)
        main = self._main_table
        self._notices += [(main.path, *doubt) for doubt in self._doubts(main, self._main_roles)]
        return dataclasses.replace(plan, splits=splits)

    def count_hint(self, split: str) -> int | None:
        hints = [self._table(part).count_hint for part in self.parts[split]]
        return None if None in hints else sum(filter(None, hints))

    def declared_classes(self) -> Sequence[str] | None:
        if not self._class_names(self._main_table):
            return None
        parts = [part for part in self.all_parts if part not in self._unlabelled]
        tables = itertools.chain([self._main_table], map(self._table, parts))
        first, *others = dict.fromkeys(filter(None, map(self._class_names, tables)))
        return list(dict.fromkeys(itertools.chain(first, *others)) if others else first)

    def _class_names(self, table: Table) -> tuple[str, ...]:
        label = (self._roles(table) or {}).get("label", -1) if table.sample else -1
        if isinstance(label, int):
            return tuple(table.class_names.get(label, ()))
        return tuple(str(table.title(position)) for position in label)

    def details(self) -> dict[str, Any]:
        table = self._main_table
        return {"columns": {role: columns.spelt(table, n) for role, n in self._main_roles.items()}}

    def how_read(self) -> list[str]:
        table = self._main_table
        used: dict[str, tuple[int, ...]] = {}
        for role, column in self._main_roles.items():
            used[role.split()[0]] = (*used.get(role.split()[0], ()), *positions_of(column))
        told = (f"{listed(map(table.title, each), 4)} as the {role}" for role, each in used.items())
        lines = [f"Columns used: {'; '.join(told)}."]
        if unused := self._unused(table):
            lines[0] += f" Not used: {listed(map(table.title, unused), 20)}."
        if divided := next(iter(self._divided.values()), None):
            lines.append(f"The splits come from the column {divided.title!r}.")
        return [*lines, *super().how_read()]

    def _unused(self, table: Table) -> list[int]:
        used = {n for column in self._main_roles.values() for n in positions_of(column)}
        used |= {self._divided[table.path].position} if table.path in self._divided else set()
        return [n for n in range(table.width) if n not in used and n != table.hidden]

    def split_names(self) -> Sequence[str]:
        return [
            split
            for split in super().split_names()
            if not all(part in self._unlabelled for part in self.parts[split])
        ]

    def _divide(self, splits: Mapping[str, Sequence[TableFile]]) -> dict[str, list[TableFile]]:
        """Sorts the rows of tables with a split column into the splits that it names."""
        is_given = self.split_column is not None
        asked = [*itertools.chain(*splits.values())] if is_given else splits.get(TRAIN, ())
        parts = [] if self.split_column is False else asked
        found = {p.path: each for p in parts if (each := self._split_column(self._table(p)))}
        if is_given or split_column.is_followed(
            self, found, set(splits), self.has_given_splits, self._notices.append
        ):
            self._divided = found
        result: dict[str, list[TableFile]] = {}
        for split, part in [(name, each) for name in splits for each in splits[name]]:
            if (column := self._divided.get(part.path)) is None:
                result.setdefault(split, []).append(part)
                continue
            for name in column.splits:
                if all(part.path != each.path for each in result.setdefault(name, [])):
                    result[name].append(part._replace(split=name))
            if column.unlabelled:
                message = (
                    f"its rows of {listed(column.unlabelled)} have no labels, so they were not "
                    "read. Add them to make a split."
                )
                self._notices.append((part.path, "split without labels", message))
        return {name: result[name] for name in split_column.in_order(result)}

    def _split_column(self, table: Table) -> SplitColumn | None:
        if not (roles := table.sample and self._roles(table)):
            return None
        used = {n for column in roles.values() for n in positions_of(column)}
        if self.split_column is None:
            found = [n for n in split_column.candidates(table) if n not in used][:1]
        elif table.names == self._main_table.names:
            found = [columns.given(table, "split_column", self.split_column)]
        else:
            found = columns.named(table, {cells.plain(self.split_column)})[:1]
        if not found:
            return None
        is_given = self.split_column is not None
        column = SplitColumn(table, found[0], roles.get("label"), _WITHHELD, is_given)
        return column if is_given or column.may_name_splits else None

    def _report_merged_splits(self) -> None:
        if not self._divided:
            super()._report_merged_splits()

    def examples(self, split: str) -> Iterator[dict[str, Any]]:
        if split == next(iter(self.plan.splits)):
            for notice in self._notices:
                self.report(*notice, "kept")
        return super().examples(split)

    def read(self, part: TableFile) -> Iterable[dict[str, Any]]:
        table = self._table(part)
        if part in self._unlabelled:
            return ()
        if not table.sample:
            self.report(part.path, "empty table", "it has no rows. Export it again.", "kept")
            return ()
        examples = self._examples(part, self._roles(table) or {})
        if not self._noted_columns(table):
            return examples
        return ({**self._noted, **example} for example in examples)

    def _rows(
        self, part: TableFile, roles: Roles, left_out: Action = "example left out"
    ) -> Iterator[tuple[Any, ...]]:
        """Streams each row's number and its cells for `roles`, and reports what is wrong."""
        table = self._table(part)

        def report(number: int, kind: str, message: str, action: Action) -> None:
            action = left_out if action == "example left out" else action
            self.report(table.place(number), kind, message, action)

        def noting(row: tuple[Any, ...]) -> tuple[Any, ...]:
            self._noted = dict(zip(noted, row[-len(noted) :], strict=True))
            return row[: -len(noted)]

        noted = self._noted_columns(table)
        wanted = [*roles.values(), *noted.values()]
        if part.split:
            rows = self._divided[part.path].rows(table, part.split, wanted, report)
        else:
            rows = table.rows(wanted, report)
        rows = map(noting, rows) if noted else rows
        label = roles.get("label")
        if (
            isinstance(label, int)
            and table.has_class_ids
            and (names := [*self._class_names(table)])
            and not self._has_vectors
        ):
            return parquet.with_classes(rows, names, names == self.plan.class_names, report)
        return rows

    @property
    def _has_vectors(self) -> bool:
        """Whether a cell of labels has a 0 or a 1 for each class, and so holds no ids."""
        return False

    def _table(self, part: TableFile) -> Table:
        return self._open(part.path)

    def _column(self, table: Table, role: str, candidates: Sequence[int] = ()) -> int:
        """Returns the column that the user gave for a role, or else the only candidate."""
        option = f"{role}_column"
        if (given := getattr(self, option)) is not None:
            return columns.given(table, option, given)
        if len(candidates) == 1:
            return candidates[0]
        if not candidates:
            raise OptionError(
                f"{table.path} has no column that looks like the {role}. Its columns are "
                f"{columns.described(table)}. Name it with `{option}=`.{table.empty_because}"
            )
        raise self._several_columns(table, role, candidates)

    def _several_columns(self, table: Table, role: str, candidates: Sequence[int]) -> OptionError:
        seen = columns.several(table, role, candidates)
        return ambiguous(seen, self._readings(table, role, candidates))

    def _readings(self, table: Table, role: str, candidates: Sequence[Column]) -> dict[str, str]:
        """Returns a line of `load` for each of these columns, by its purpose."""
        titles = [columns.spelt(table, position) for position in candidates[:MOST_READINGS]]
        return {f"To use {t!r}": self.load_line(**{f"{role}_column": t}) for t in titles}

    def _id_prefix(self, table: Table) -> str:
        """Returns what stands before a row's number in its id, such as "train/reviews.csv:"."""
        if table.id_prefix is not None:
            return table.id_prefix
        return self._name(table.path) + table.unit

    @functools.cached_property
    def _name(self) -> Callable[[str], str]:
        return namer(f"{part.listing.folder}/" for part in self.all_parts)

    @functools.cached_property
    def _main_table(self) -> Table:
        """The table whose columns the others follow, so that no two splits can disagree."""
        ordered = [*self.parts.get(TRAIN, ()), *self.all_parts]
        for table in map(self._table, ordered):
            if table.sample:
                return table
        raise DataError(f"{ordered[0].path} has no rows of data. Export it again.")

    @functools.cached_property
    def _main_roles(self) -> Roles:
        table = self._main_table
        if table.width < 2:
            hint = (
                " If its cells are not separated by commas, tabs, semicolons or bars, pass "
                "`separator=`."
            )
            raise DataError(
                f"{table.path} has only one column, {columns.described(table)}, and labels need "
                f"another.{hint if table.separator else ''}"
            )
        roles = self._choose(table)
        used = [position for column in roles.values() for position in positions_of(column)]
        if len(set(used)) < len(used):
            raise DataError(
                f"One column of {table.path} is given for two of {listed(roles)}. Its columns are "
                f"{columns.described(table)}."
            )
        return roles

    def _roles(self, table: Table) -> Roles | None:
        """Returns the columns to read, or None if the table lacks the main table's labels."""
        main, roles = self._main_table, self._main_roles
        if table.names == main.names and table.width == main.width:
            return roles
        if table.names and main.names:
            found = {role: self._counterparts(table, role) for role in roles}
            if all(len(each) == 1 for each in found.values()):
                return {role: each[0] for role, each in found.items()}
            lacks_labels = not found.get("label", True) and any(found.values())
        else:
            lacks_labels = table.width < main.width
        is_train = any(part.path == table.path for part in self.parts.get(TRAIN, ()))
        if lacks_labels and not is_train and not columns.named(table, cells.LABEL_NAMES[0]):
            return None
        return self._choose(table)

    def _counterparts(self, table: Table, role: str) -> Sequence[Column]:
        """Returns the columns of another table that are named as the main table's for a role."""
        main, column = self._main_table, self._main_roles[role]
        if isinstance(column, int):
            return columns.named(table, {main.plain_names[column]})
        own = {table.title(position): position for position in range(table.width)}
        found = [own[title] for title in map(main.title, column) if title in own]
        if role != "label" or not self._has_class_columns:
            found = [n for p in column for n in columns.named(table, {main.plain_names[p]})]
        elif found and self.label_column is None:
            # Each split of an export has columns only for the classes that occur in it.
            found += [n for n in one_hot.flags(table) if table.title(n) not in (main.names or ())]
        return [tuple(found)] if found else []

    @functools.cached_property
    def _has_class_columns(self) -> bool:
        """Whether each class has a column of its own."""
        return False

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
        return all(cells.is_withheld(label, withheld) for _, label in rows)

    def _note_unread_tables(self) -> None:
        for part in self._unlabelled:
            self.pass_over("without labels", [part.path] * (file_of(part.path) == part.path))
            message = "it has no labels, so it was not read. Add them to make it a split."
            self._notices.append((part.path, "table without labels", message))
        used = {file_of(part.path) for part in self.all_parts}
        for listing in filter(lambda each: each.is_folder, self.listings()):
            notes = map(listing.full, filter(is_not_data, listing.with_suffix(*TABLE_SUFFIXES)))
            harmless = [path for path in notes if not self.holds_labels(path)]
            self.pass_over("with notes, class names or sample answers", harmless)
            own = self._own_tables(listing) if None in self.paths_by_split else ()
            for path in map(listing.full, own):
                if path not in used and preview(path):
                    self.pass_over("not named for a split", [path], is_reported=True)
                    message = (
                        "it is not named for a split, so it was not read. To read it, list the "
                        'tables, as in path={"train": ..., "test": ...}.'
                    )
                    self._notices.append((path, "table not read", message))
