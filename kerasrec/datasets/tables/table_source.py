"""The base of the formats that read tables."""

import functools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Annotated, Any, NamedTuple

import pydantic

from kerasrec.core.errors import DataError, listed
from kerasrec.core.paths import Listing
from kerasrec.core.problems import Action
from kerasrec.core.splits import TRAIN, usual_split
from kerasrec.core.validation import Encoding
from kerasrec.datasets.annotations.detection_files import common_folder
from kerasrec.datasets.file_source import FileSource
from kerasrec.datasets.tables import cells, columns, finding
from kerasrec.datasets.tables.table import Block, Reading, Table, ignore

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


class TableFile(NamedTuple):
    """One table, and the listing that it was found in."""

    path: str
    listing: Listing


class TableSource(FileSource[TableFile]):
    """Finds tables and their splits, and reads the same columns from each.

    A format says which files are its tables, chooses columns, and turns them into examples.
    """

    label_column: ColumnOption | None = None
    encoding: Encoding = "utf-8"
    separator: Annotated[str, pydantic.AfterValidator(_a_separator)] | None = None
    header: bool | None = None
    quoting: bool | None = None

    def _own_tables(self, listing: Listing) -> list[str]:
        """The names, in a folder, of the tables that this format reads."""
        raise NotImplementedError

    def _choose(self, table: Table) -> dict[str, int]:
        """The position of each column to read, by its role. One role is "label"."""
        raise NotImplementedError

    def _examples(self, source: TableFile, roles: dict[str, int]) -> Iterable[dict[str, Any]]:
        raise NotImplementedError

    def _given_columns(self) -> list[int | str | None]:
        return [self.label_column]

    def find(self, listing: Listing) -> Mapping[str, Sequence[TableFile]]:
        names = self._own_tables(listing) if listing.is_folder else listing.names
        if not names:
            raise DataError(
                f"{listing.path} holds no table for {self.name}; its files are "
                f"{listed(listing.names, 6) or 'none'}. Give the table's own path."
            )
        return {
            split: [TableFile(listing.full(name), listing) for name in group]
            for split, group in finding.by_split(listing, names).items()
        }

    def watched_files(self) -> Iterable[str]:
        return [source.path for source in self._sources]

    def count_hint(self, split: str) -> int | None:
        hints = [self._table(source).count_hint for source in self.parts[split]]
        return None if None in hints else sum(filter(None, hints))

    def declared_classes(self) -> Sequence[str] | None:
        return self._table(self._lead).class_names.get(self._lead_roles.get("label", -1))

    def details(self) -> dict[str, Any]:
        table = self._table(self._lead)
        return {"columns": {role: table.title(n) for role, n in self._lead_roles.items()}}

    def split_names(self) -> Sequence[str]:
        return [
            split
            for split in super().split_names()
            if not all(source in self._unlabelled for source in self.parts[split])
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
        for position in columns.named(table, cells.SPLIT_NAMES):
            is_alone = len(self.parts) == 1
            if is_alone and cells.mostly(lambda v: usual_split(str(v)), table.values(position)):
                message = (
                    f"the column {table.title(position)!r} seems to name splits, but a table is "
                    "one split, so all its rows are in it. Save each split as its own table."
                )
                self.report(part.path, "split column", message, "kept")
        return self._examples(part, self._roles(table) or {})

    def _blocks(
        self, source: TableFile, roles: dict[str, int], left_out: Action = "example left out"
    ) -> Iterator[Block]:
        """The columns of `roles`, in their order, with what is wrong reported."""
        table = self._table(source)

        def report(number: int, kind: str, message: str, action: Action) -> None:
            action = left_out if action == "example left out" else action
            self.report(f"{source.path}{table.unit}{number}", kind, message, action)

        names = None if self.class_names else table.class_names.get(roles.get("label", -1))
        by_id = {str(number): name for number, name in enumerate(names or ())}
        for block in table.blocks(list(roles.values()), report):
            if by_id:
                labels = block.columns[list(roles).index("label")]
                labels[:] = [by_id.get(str(label), label) for label in labels]
            yield block

    def _relative(self, path: str) -> str:
        return path.removeprefix(self._root).lstrip("/")

    @functools.cached_property
    def _root(self) -> str:
        return common_folder(f"{source.listing.folder}/" for source in self._sources)

    @property
    def _sources(self) -> list[TableFile]:
        return [source for group in self.parts.values() for source in group]

    @functools.cached_property
    def _open_table(self) -> Any:
        names = tuple(column for column in self._given_columns() if isinstance(column, str))
        reading = Reading(self.encoding, self.separator, self.header, self.quoting, names)
        return functools.lru_cache(16)(functools.partial(finding.open_table, reading=reading))

    def _table(self, source: TableFile) -> Table:
        table: Table = self._open_table(source.path)
        return table

    @functools.cached_property
    def _lead(self) -> TableFile:
        """The table whose columns the others follow, so that no two splits can disagree."""
        ordered = [*self.parts.get(TRAIN, ()), *self._sources]
        lead = next((source for source in ordered if self._table(source).sample), None)
        if lead is None:
            raise DataError(f"{ordered[0].path} has no rows of data. Export it again.")
        return lead

    @functools.cached_property
    def _lead_roles(self) -> dict[str, int]:
        table = self._table(self._lead)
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
        """The columns to read from a table, or None if it lacks the labels that the lead has."""
        lead, roles = self._table(self._lead), self._lead_roles
        if table.names == lead.names and table.width == lead.width:
            return roles
        if table.names and lead.names:
            names = {role: cells.plain(lead.names[n]) for role, n in roles.items()}
            found = {role: columns.named(table, {name}) for role, name in names.items()}
            if all(len(positions) == 1 for positions in found.values()):
                return {role: positions[0] for role, positions in found.items()}
            lacks_labels = not found.get("label", True) and any(found.values())
        else:
            lacks_labels = table.width < lead.width
        is_train = any(source.path == table.path for source in self.parts.get(TRAIN, ()))
        if lacks_labels and not is_train and not columns.named(table, cells.LABEL_NAMES[0]):
            return None
        return self._choose(table)

    @functools.cached_property
    def _unlabelled(self) -> list[TableFile]:
        """Tables such as a competition's test set, which are there to be predicted."""
        others = [s for split, some in self.parts.items() if split != TRAIN for s in some]
        return [s for s in others if s != self._lead and self._lacks_labels(self._table(s))]

    def _lacks_labels(self, table: Table) -> bool:
        roles = self._roles(table) if table.sample else {}
        if roles is None or "label" not in roles:
            return roles is None
        in_lead = set(map(str, self._table(self._lead).values(self._lead_roles["label"])))
        withheld = _WITHHELD - in_lead
        blocks = table.blocks([roles["label"]], ignore)
        return all(str(cell).strip() in withheld for block in blocks for cell in block.columns[0])

    def _report_unread_tables(self) -> None:
        for source in self._unlabelled:
            message = "it has no labels, so it was not read. Add them to make it a split."
            self.report(source.path, "table without labels", message, "kept")
        used = {source.path for source in self._sources}
        for listing in self.known_listings.values() if None in self.paths_by_split else ():
            if listing.is_folder and any(source.listing is listing for source in self._sources):
                for name in self._own_tables(listing):
                    if listing.full(name) not in used and finding.glance(listing.full(name)):
                        message = (
                            "it is not named for a split, so it was not read. To read it, list "
                            'the tables, as in path={"train": ..., "test": ...}.'
                        )
                        self.report(listing.full(name), "table not read", message, "kept")
