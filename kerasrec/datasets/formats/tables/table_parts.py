"""From `path` and `sheet` to the tables of each split: files, sheets and frames."""

import functools
import os
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from kerasrec.core import files, slashed
from kerasrec.core.errors import DataError, OptionError, listed
from kerasrec.core.paths import Listing
from kerasrec.core.splits import TRAIN, split_of
from kerasrec.core.spreadsheets import GUARD_MARKER
from kerasrec.datasets.file_source import FileSource
from kerasrec.datasets.formats.tables import frames, sheets, table_files
from kerasrec.datasets.formats.tables.sheet_table import sheet_path
from kerasrec.datasets.formats.tables.table import file_of
from kerasrec.datasets.formats.tables.workbook_file import is_workbook, open_workbook


class TableFile(NamedTuple):
    """One table and the listing that it was found in. With `split`, only that split's rows."""

    path: str
    listing: Listing
    split: str | None = None

    @property
    def whole(self) -> "TableFile":
        return self._replace(split=None) if self.split else self


class TableParts(FileSource[TableFile]):
    """Finds tables and their splits."""

    sheet: sheets.SheetOption | None = None

    def __init__(self, options: Mapping[str, Any]) -> None:
        # The base class already looks at the paths.
        path = options.get("path")
        self._given = frames.by_split(path) if frames.holds_frames(path) else {}
        every = (each for group in self._given.values() for each in group)
        self._frames = [each for each in every if isinstance(each, frames.Frame)]
        super().__init__(options)
        # The place, kind and message of what is seen before any row is read.
        self._notices: list[tuple[str, str, str]] = []
        if self._frames:
            self.options["_frames"] = {
                split: [getattr(each, "digest", None) for each in group]
                for split, group in self._given.items()
            }
        # Stores that were made without this option keep their keys.
        if self.sheet is None:
            self.options.pop("sheet", None)

    def _own_tables(self, listing: Listing) -> list[str]:
        """Returns the names, in a folder, of the tables that this format reads."""
        raise NotImplementedError

    @property
    def has_given_splits(self) -> bool:
        """Whether the user has said which table is which split."""
        return isinstance(self.path, Mapping) or isinstance(self.sheet, Mapping)

    @functools.cached_property
    def paths_by_split(self) -> dict[str | None, list[str]]:
        if not self._frames:
            return super().paths_by_split
        named = {
            split: [each for each in group if not isinstance(each, frames.Frame)]
            for split, group in self._given.items()
        }
        return {split: self.copies.expand(group) for split, group in named.items() if group}

    @functools.cached_property
    def parts(self) -> dict[str, list[TableFile]]:
        found: dict[str, list[TableFile]] = {}
        for split, group in self._given.items():
            for frame in (each for each in group if isinstance(each, frames.Frame)):
                # Frames that are joined have rows of the same numbers.
                table = frame.as_table(f"{frame.name}, row " if len(group) > 1 else "")
                listing = Listing(slashed.join(frame.folder, frame.name))
                found.setdefault(split or TRAIN, []).append(TableFile(table, listing))
        for split, some in super().parts.items():
            found.setdefault(split, []).extend(some)
        return found

    def find(self, listing: Listing) -> Mapping[str, Sequence[TableFile]]:
        names = self._own_tables(listing) if listing.is_folder else listing.names
        if not names:
            raise DataError(
                f"{listing.path} holds no table for {self.name}; its files are "
                f"{listed(listing.names, 6) or 'none'}. Give the table's own path."
            )
        found = table_files.by_split(names)
        for split, group in found.items():
            if len(table_files.rivals(group)) > 1:
                raise table_files.which_table(self, listing, found, split)
        parts: dict[str, list[TableFile]] = {}
        for split, name in [(each, name) for each in found for name in found[each]]:
            for own, tables in self._tables_in(listing.full(name), split, len(found) > 1).items():
                parts.setdefault(own or split, []).extend(TableFile(t, listing) for t in tables)
        return parts

    def _tables_in(self, path: str, split: str, is_named: bool) -> Mapping[Any, Sequence[str]]:
        """`is_named` says that the file is one of several that are named for their splits."""
        if not is_workbook(path):
            return {None: [path]}
        found = sheets.tables_in(path, self.sheet, lambda sheet: self.load_line(sheet=sheet))
        return {split: found[split]} if is_named and split in found else found

    def watched_files(self) -> Iterable[str]:
        return [*filter(None, (file_of(part.path) for part in self.all_parts))]

    def files_in_key(self) -> Iterable[str]:
        """The marker that `export` leaves beside its tables changes how their texts are read."""
        folders = {os.path.dirname(path) for path in TableParts.watched_files(self)}
        markers = (slashed.join(folder, GUARD_MARKER) for folder in sorted(folders))
        return [*super().files_in_key(), *filter(files.status, markers)]

    @functools.cached_property
    def _unread_sheets(self) -> dict[str, list[str]]:
        """By workbook, the names of the sheets that are no part."""
        used = {part.path for part in self.all_parts}
        books = dict.fromkeys(filter(is_workbook, TableParts.watched_files(self)))
        return {
            path: [n for n in open_workbook(path).names if sheet_path(path, n) not in used]
            for path in books
        }

    def _note_unread_sheets(self) -> None:
        if self.sheet is not None and not self._unread_sheets:
            raise OptionError(
                "`sheet` is given, but no workbook is read. Give the workbook's own path, or leave "
                "out `sheet`."
            )
        for path, names in self._unread_sheets.items() if self.sheet is None else ():
            book = open_workbook(path)
            for name in names:
                is_hidden = name in book.hidden
                is_missed = bool(split_of(name)) == is_hidden
                if is_missed and (is_hidden or name in sheets.with_data(book)):
                    cause = "hidden" if is_hidden else "not named for a split"
                    message = (
                        f"it is {cause}, so it was not read. To read it, list the sheets, as in "
                        'sheet={"train": ..., "test": ...}.'
                    )
                    self._notices.append((sheet_path(path, name), "sheet not read", message))

    def how_read(self) -> list[str]:
        lines = []
        for path, unread in self._unread_sheets.items():
            read = [name for name in open_workbook(path).names if name not in unread]
            rest = f" Not read: {listed(unread)}." if unread else ""
            lines.append(f"Sheets read in {os.path.basename(path)}: {listed(read)}.{rest}")
        if lines:
            # This is the last that is asked of a source.
            table_files.forget_workbooks()
        return [*lines, *super().how_read()]
