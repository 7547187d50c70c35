"""Texts and labels in a table."""

import os
import re
from collections.abc import Iterator, Sequence
from typing import Any

from kerasrec.core.errors import OptionError, ambiguous, load_line
from kerasrec.core.paths import Listing
from kerasrec.core.signatures import IMAGE_SUFFIXES
from kerasrec.core.source_options import TextOptions
from kerasrec.core.splits import split_of
from kerasrec.datasets.formats.tables import cells, columns, not_text, pixels
from kerasrec.datasets.formats.tables.class_table import ClassTable, about_scores, class_flags
from kerasrec.datasets.formats.tables.source import ColumnOption, Roles, TableFile
from kerasrec.datasets.formats.tables.table import Table, positions_of
from kerasrec.datasets.formats.tables.table_files import (
    TABLE_SUFFIXES,
    is_plain_text,
    preview,
    split_of_table,
    table_names,
)

# Names of the second text of a pair, as `cells.plain` spells them.
_SECOND_TEXT = re.compile(
    r"(sentence|sent|s|text|question|q|title|string|phrase)(2|b|pair)|hypothesis|paraphrase"
)
_PAIRS = " They seem to be pairs of texts, which are not supported yet."


class TextTable(ClassTable, TextOptions):
    """Texts and labels in CSV, TSV, JSON Lines, JSON or Parquet."""

    name = "text_table"
    tasks = ("text_classification",)

    text_column: ColumnOption | None = None

    @classmethod
    def _is_labelled(cls, table: Table) -> bool:
        texts = columns.text_candidates(table)
        by_name = set(columns.named(table, *cells.TEXT_NAMES)).intersection(texts)
        prose = [n for n in texts if cells.mostly(cells.is_sentence, table.values(n), 0.5)]
        if not (by_name or prose):
            return False
        labels = columns.plain_labels(table, texts) or class_flags(table, texts)
        is_log = any(cells.mostly(cells.is_log_entry, table.values(n)) for n in labels)
        return bool(labels) and not is_log

    @classmethod
    def recognise(cls, listing: Listing) -> int:
        if not listing.is_folder:
            name = listing.names[0].lower()
            if "." not in name or name.endswith((".data", ".dat", ".train", ".dev", ".test")):
                table = preview(listing.path)
                return int(bool(table and _is_readable(table) and columns.text_candidates(table)))
            return int(name.endswith(TABLE_SUFFIXES))
        names = table_names(listing)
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
        names = table_names(listing)
        # Notes and lists of names lie about as .txt files.
        doubtful = [n for n in names if is_plain_text(n) and not split_of_table(n)]
        notes = {name for name in doubtful[:20] if not preview(listing.full(name))}
        return [name for name in names if name not in notes] or names

    def _choose(self, table: Table) -> Roles:
        text = self._guess_text(table) if self.text_column is None else self._column(table, "text")
        return {"text": text, "label": self._label(table, [text])}

    def _guess_text(self, table: Table) -> int:
        if (images := columns.of_images(table)) and not columns.named(table, *cells.TEXT_NAMES):
            raise OptionError(
                f"{table.path} names images in the column {columns.described(table, images)}. "
                'Load it as "image_table" or "box_table" with `path=`, or pass `text_column=`.'
            )
        label = None if self.label_column is None else self._label(table, ())
        guesses = columns.text_candidates(table, () if label is None else positions_of(label))
        found = [position for position in guesses if not not_text.kind_of(table, position)]
        if not found:
            self._refuse_other_data(table, guesses)
        elif not set(found) & set(columns.named(table, cells.TEXT_NAMES[0])):
            found = sorted({*found, *_second_texts(table)} - {label})
        if len(found) > 1:
            note = _PAIRS if _are_pairs(table, found) else ""
            scores = [
                n for n in columns.label_candidates(table, found) if columns.are_scores(table, n)
            ]
            raise self._several_columns(table, "text", found, note + about_scores(table, scores))
        return self._column(table, "text", found)

    def _refuse_other_data(self, table: Table, guesses: Sequence[int]) -> None:
        """Says what a table without texts seems to hold, if that shows."""
        column = pixels.find(table)
        lists = [n for n in range(table.width) if cells.is_number_list(table.sample[0][n])]
        lists = [n for n in lists if column is None and pixels.hold_images(table, n)]
        if column is not None or lists:
            options = {} if self.label_column is None else {"label_column": self.label_column}
            options |= {"image_column": columns.spelt(table, lists[0])} if lists else {}
            line = load_line("image_table", path=self.path, **options)
            seen = f"{table.path} seems to hold pixels, not texts."
            raise ambiguous(seen, {"To read them as images": line})
        if found := not_text.of_table(table, guesses):
            what, positions = found
            readings = self._readings(table, "text", positions).items()
            raise ambiguous(
                f"{table.path} has no column that looks like the text. {what}",
                {f"{purpose}, all the same": line for purpose, line in readings},
            )

    def _doubts(self, table: Table, roles: Roles) -> Iterator[tuple[str, str]]:
        yield from super()._doubts(table, roles)
        seconds = [n for n in _second_texts(table) if n in self._unused(table)]
        if seconds and self.text_column is None:
            title = columns.spelt(table, roles["text"])
            message = (
                f"only {title!r} was read, and not {columns.described(table, seconds)}.{_PAIRS} "
                f"Pass text_column={title!r} to confirm."
            )
            yield "unused text column", message

    def _examples(self, part: TableFile, roles: Roles) -> Iterator[dict[str, Any]]:
        prefix = self._id_prefix(self._table(part))
        for number, text, label in self._labelled_rows(part, roles):
            yield {"id": f"{prefix}{number}", "text": text, "label": label}


def _second_texts(table: Table) -> list[int]:
    found = [n for n, name in enumerate(table.plain_names) if _SECOND_TEXT.fullmatch(name)]
    return [n for n in found if cells.mostly(cells.word_count, table.values(n), 0.5)]


def _are_pairs(table: Table, texts: Sequence[int]) -> bool:
    """Whether the names say so, or else two texts of like length."""
    lengths = sorted(sum(map(len, table.values(position))) for position in texts)
    are_alike = len(texts) == 2 and lengths[0] * 3 > lengths[1]
    has_question = columns.named(table, {"question", "query", "premise", "claim"})
    return bool({*_second_texts(table), *has_question} & set(texts)) or (
        are_alike and not table.names
    )


def _is_readable(table: Table) -> bool:
    """Binary files also hold separators, by chance."""
    return cells.mostly(lambda row: "".join(row).isprintable(), table.sample)
