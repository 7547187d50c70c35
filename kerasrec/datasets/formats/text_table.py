"""Texts and labels in a table."""

import os
from collections.abc import Iterator
from typing import Any

from kerasrec.core.errors import OptionError
from kerasrec.core.paths import Listing
from kerasrec.core.source_options import TextOptions
from kerasrec.datasets.folders.folder_layout import split_in
from kerasrec.datasets.folders.image_files import IMAGE_SUFFIXES
from kerasrec.datasets.tables import cells, columns, finding
from kerasrec.datasets.tables.table import Table
from kerasrec.datasets.tables.table_source import ColumnOption, TableFile, TableSource


class TextTable(TableSource, TextOptions):
    """Texts and labels in CSV, TSV, JSON Lines, JSON or Parquet."""

    name = "text_table"
    tasks = ("text_classification",)

    text_column: ColumnOption | None = None

    @classmethod
    def recognise(cls, listing: Listing) -> int:
        if not listing.is_folder:
            name = listing.names[0].lower()
            if "." not in name or name.endswith((".data", ".dat", ".train", ".dev", ".test")):
                table = finding.glance(listing.path)
                return int(bool(table and _is_readable(table) and columns.text_candidates(table)))
            return int(name.endswith(finding.TABLE_SUFFIXES))
        names = finding.table_names(listing)
        if not names or len(listing.with_suffix(*IMAGE_SUFFIXES)) > len(names):
            return 0
        in_folders = {name for name in listing.with_suffix(".txt") if "/" in name} - set(names)
        # A class may be called "data" or "dev", and its texts then pass for tables.
        sure = [n for n in names if not finding.is_plain_text(n) or split_in(os.path.basename(n))]
        if len(in_folders) > len(sure):
            return 0
        some = ([name for name in names if finding.split_of(name)] or names)[:3]
        return int(
            any(not finding.is_plain_text(n) or finding.glance(listing.full(n)) for n in some)
        )

    def _own_tables(self, listing: Listing) -> list[str]:
        names = finding.table_names(listing)
        # Notes and lists of names lie about as .txt files.
        doubtful = [n for n in names if finding.is_plain_text(n) and not finding.split_of(n)]
        notes = {name for name in doubtful[:20] if not finding.glance(listing.full(name))}
        return [name for name in names if name not in notes] or names

    def _given_columns(self) -> list[int | str | None]:
        return [self.text_column, self.label_column]

    def _choose(self, table: Table) -> dict[str, int]:
        roles = {
            role: columns.given(table, f"{role}_column", column)
            for role, column in (("text", self.text_column), ("label", self.label_column))
            if column is not None
        }
        if "text" not in roles:
            found = columns.text_candidates(table, roles.values())
            images = [
                n for n in range(table.width) if cells.mostly(cells.is_image, table.values(n))
            ]
            if images and not columns.named(table, cells.TEXT_NAMES[0] | cells.TEXT_NAMES[1]):
                raise OptionError(
                    f"{table.path} names images in the column {columns.described(table, images)}. "
                    'Load it as "image_table" or "box_table" with `path=`, or pass `text_column=`.'
                )
            roles["text"] = columns.the_one(table, "text_column", found)
        if "label" not in roles:
            found = columns.label_candidates(table, roles.values())
            roles["label"] = columns.the_one(table, "label_column", found)
        return {"text": roles["text"], "label": roles["label"]}

    def _examples(self, source: TableFile, roles: dict[str, int]) -> Iterator[dict[str, Any]]:
        prefix = self._relative(source.path) + self._table(source).unit
        for numbers, (texts, labels) in self._blocks(source, roles):
            for number, text, label in zip(numbers, texts, labels, strict=True):
                yield {"id": f"{prefix}{number}", "text": text, "label": label}


def _is_readable(table: Table) -> bool:
    """Binary files also hold separators, by chance."""
    return cells.mostly(lambda row: "".join(row).isprintable(), table.sample)
