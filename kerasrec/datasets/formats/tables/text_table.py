"""Texts and labels in a table."""

import os
from collections.abc import Iterator
from typing import Any

from kerasrec.core.errors import OptionError
from kerasrec.core.paths import Listing
from kerasrec.core.signatures import IMAGE_SUFFIXES
from kerasrec.core.source_options import TextOptions
from kerasrec.core.splits import split_of
from kerasrec.datasets.formats.tables import cells, columns, source
from kerasrec.datasets.formats.tables.source import (
    TableFile,
    is_plain_text,
    preview,
    split_of_table,
)
from kerasrec.datasets.formats.tables.table import Table


class TextTable(source.TableSource, TextOptions):
    """Texts and labels in CSV, TSV, JSON Lines, JSON or Parquet."""

    name = "text_table"
    tasks = ("text_classification",)

    text_column: source.ColumnOption | None = None
    task: source.TaskOption = None

    @property
    def task_is_guessed(self) -> bool:
        return self.task is None

    @classmethod
    def _is_labelled(cls, table: Table) -> bool:
        texts = columns.text_candidates(table)
        by_name = set(columns.named(table, *cells.TEXT_NAMES)).intersection(texts)
        prose = [n for n in texts if cells.mostly(cells.is_sentence, table.values(n), 0.5)]
        labels = columns.plain_labels(table, texts)
        is_log = any(cells.mostly(cells.is_log_entry, table.values(n)) for n in labels)
        return bool((by_name or prose) and labels and not is_log)

    @classmethod
    def recognise(cls, listing: Listing) -> int:
        if not listing.is_folder:
            name = listing.names[0].lower()
            if "." not in name or name.endswith((".data", ".dat", ".train", ".dev", ".test")):
                table = preview(listing.path)
                return int(bool(table and _is_readable(table) and columns.text_candidates(table)))
            return int(name.endswith(source.TABLE_SUFFIXES))
        names = source.table_names(listing)
        if not names or len(listing.with_suffix(*IMAGE_SUFFIXES)) > len(names):
            return 0
        in_folders = {name for name in listing.with_suffix(".txt") if "/" in name} - set(names)
        # A class may be called "data" or "dev", and its texts then pass for tables.
        sure = [n for n in names if not is_plain_text(n) or split_of(os.path.basename(n))]
        if len(in_folders) > len(sure):
            return 0
        some = ([name for name in names if split_of_table(name)] or names)[:3]
        return int(any(not is_plain_text(n) or preview(listing.full(n)) for n in some))

    def _own_tables(self, listing: Listing) -> list[str]:
        names = source.table_names(listing)
        # Notes and lists of names lie about as .txt files.
        doubtful = [n for n in names if is_plain_text(n) and not split_of_table(n)]
        notes = {name for name in doubtful[:20] if not preview(listing.full(name))}
        return [name for name in names if name not in notes] or names

    def _choose(self, table: Table) -> dict[str, int]:
        if self.text_column is not None:
            text = self._column(table, "text")
        else:
            taken = [] if self.label_column is None else [self._column(table, "label")]
            if (images := columns.of_images(table)) and not columns.named(table, *cells.TEXT_NAMES):
                raise OptionError(
                    f"{table.path} names images in the column {columns.described(table, images)}. "
                    'Load it as "image_table" or "box_table" with `path=`, or pass `text_column=`.'
                )
            text = self._column(table, "text", columns.text_candidates(table, taken))
        label = self._column(table, "label", columns.label_candidates(table, [text]))
        return {"text": text, "label": label}

    def _examples(self, part: TableFile, roles: dict[str, int]) -> Iterator[dict[str, Any]]:
        table = self._table(part)
        prefix = self._id_prefix(table)
        for number, text, label in self._rows(table, roles):
            yield {"id": f"{prefix}{number}", "text": text, "label": label}


def _is_readable(table: Table) -> bool:
    """Binary files also hold separators, by chance."""
    return cells.mostly(lambda row: "".join(row).isprintable(), table.sample)
