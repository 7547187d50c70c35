"""Texts and labels in a table."""

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, ClassVar

from kerasrec.core.errors import OptionError, ambiguous, brief, load_line
from kerasrec.core.paths import Listing
from kerasrec.core.signatures import IMAGE_SUFFIXES
from kerasrec.core.source_options import TextOptions
from kerasrec.core.splits import split_of
from kerasrec.datasets.formats.tables import cells, columns, not_text, pixels
from kerasrec.datasets.formats.tables.labelled_table import LabelledTable, class_flags
from kerasrec.datasets.formats.tables.source import ColumnsOption, Roles
from kerasrec.datasets.formats.tables.table import Column, Table, positions_of
from kerasrec.datasets.formats.tables.table_files import (
    TABLE_SUFFIXES,
    below_other_layouts,
    is_plain_text,
    preview,
    split_of_table,
    table_names,
)
from kerasrec.datasets.formats.tables.table_parts import TableFile
from kerasrec.features.text_pair import PAIRS

# Names of the second text of a pair, as `cells.plain` spells them.
_SECOND_TEXT = re.compile(
    r"(sentence|sent|s|text|question|q|title|string|phrase)(2|b|pair)|hypothesis|paraphrase|2string"
)
_KEY_SUFFIX = re.compile(r"[-_.](labels?|answers?|solutions?|gold)(?=\.\w+$)", re.IGNORECASE)
_FIRST_TEXTS = {"hypothesis": {"premise", "text", "sentence"}, "2string": {"1string"}}


class TextTable(LabelledTable, TextOptions):
    """Texts and labels in CSV, TSV, JSON Lines, JSON, Parquet, a workbook or a data frame."""

    name = "text_table"
    input_kind = "text"
    tasks: ClassVar[tuple[str, ...]] = ("text_classification", "text_multilabel", "text_regression")

    text_column: ColumnsOption | None = None

    def __init__(self, options: Mapping[str, Any]) -> None:
        super().__init__(options)
        if isinstance(self.text_column, list) and len(self.text_column) > 2:
            raise OptionError(
                f"`text_column` is one column or a pair. Received: {brief(self.text_column)}."
            )

    def settings(self) -> dict[str, Any]:
        is_pair = isinstance(self._main_roles["text"], tuple)
        return super().settings() | ({PAIRS: True} if is_pair else {})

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
    def recognise(cls, listing: Listing) -> float:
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
        is_table = any(not is_plain_text(n) or preview(listing.full(n)) for n in some)
        return below_other_layouts(listing, int(is_table))

    def _own_tables(self, listing: Listing) -> list[str]:
        names = table_names(listing, self.separator)
        # Notes and lists of names lie about as .txt files.
        doubtful = [n for n in names if is_plain_text(n) and not split_of_table(n)]
        notes = {name for name in doubtful[:20] if not preview(listing.full(name))}
        names = [name for name in names if name not in notes] or names
        keys = _answer_keys(listing, names)
        return [name for name in names if name not in keys]

    def _note_unread_tables(self) -> None:
        super()._note_unread_tables()
        for listing in filter(lambda each: each.is_folder, self.listings()):
            for path in map(listing.full, _answer_keys(listing, table_names(listing))):
                self.pass_over("without texts", [path], is_reported=True)
                message = "it has no texts, so it was not read. Join it to the table that has them."
                self._notices.append((path, "table not read", message))

    def _has_a_role(self, table: Table, position: int) -> bool:
        # The hypotheses of one premise are a group.
        texts = [n for n in columns.text_candidates(table) if not not_text.kind_of(table, n)]
        pair = _plain_pair(table, texts) if table.names else None
        return position in (pair or ()) or super()._has_a_role(table, position)

    def _choose(self, table: Table) -> Roles:
        text = self._text(table)
        return {"text": text, "label": self._label(table, positions_of(text))}

    def _text(self, table: Table) -> Column:
        if isinstance(self.text_column, list):
            given = tuple(columns.given(table, "text_column", each) for each in self.text_column)
            return given if len(given) > 1 else given[0]
        return self._guess_text(table) if self.text_column is None else self._column(table, "text")

    def _guess_text(self, table: Table) -> Column:
        if (images := columns.of_images(table)) and not columns.named(table, *cells.TEXT_NAMES):
            raise OptionError(
                f"{table.path} names images in the column {columns.described(table, images)}. "
                'Load it as "image_table" or "box_table" with `path=`, or pass `text_column=`.'
            )
        taken = () if self.label_column is None else positions_of(self._label(table, ()))
        guesses = columns.text_candidates(table, taken)
        found = [position for position in guesses if not not_text.kind_of(table, position)]
        if not found:
            self._refuse_other_data(table, guesses)
        elif (pair := _plain_pair(table, found)) and not set(pair) & set(taken):
            return pair
        elif not set(found) & set(columns.named(table, cells.TEXT_NAMES[0])):
            found = sorted({*found, *_second_texts(table)} - {*taken})
        if len(found) > 1:
            both = [tuple(found)] if len(found) == 2 else []
            readings = self._readings(table, "text", [*found, *both])
            note = " Two of them can be read as a pair of texts."
            raise ambiguous(columns.several(table, "text", found) + note, readings)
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
        if seconds and self.text_column is None and isinstance(roles["text"], int):
            title = columns.spelt(table, roles["text"])
            message = (
                f"only {title!r} was read, and not {columns.described(table, seconds)}. Pass "
                f"text_column={[title, columns.spelt(table, seconds[0])]!r} to read pairs of "
                f"texts, or text_column={title!r} to confirm."
            )
            yield "unused text column", message

    def _examples(self, part: TableFile, roles: Roles) -> Iterator[dict[str, Any]]:
        table, examples = self._table(part), self._with_ids(part, roles)
        if table.id_prefix != "":
            return examples
        # The label of a frame's row is an id, but no place.
        return (each | {"_where": table.place(each["id"])} for each in examples)

    def _with_ids(self, part: TableFile, roles: Roles) -> Iterator[dict[str, Any]]:
        prefix, key = self._id_prefix(self._table(part)), self._target_key
        rows = self._labelled_rows(part, roles)
        if isinstance(roles["text"], int):
            return ({"id": f"{prefix}{n}", "text": text, key: label} for n, text, label in rows)
        return (
            {"id": f"{prefix}{n}", "text": first, "text_pair": second, key: label}
            for n, (first, second), label in rows
        )


def _answer_keys(listing: Listing, names: Sequence[str]) -> list[str]:
    """Returns the tables, such as `test_labels.csv` beside `test.csv`, that hold no texts."""
    found = []
    for name in names:
        texts = _KEY_SUFFIX.sub("", name)
        table = preview(listing.full(name)) if texts != name and texts in names else None
        if table and all(not_text.kind_of(table, n) for n in columns.text_candidates(table)):
            found.append(name)
    return found


def _second_texts(table: Table) -> list[int]:
    found = [n for n, name in enumerate(table.plain_names) if _SECOND_TEXT.fullmatch(name)]
    return [n for n in found if cells.mostly(cells.word_count, table.values(n), 0.5)]


def _plain_pair(table: Table, texts: Sequence[int]) -> tuple[int, int] | None:
    """Returns the columns that their names make a pair, or with no header two of one length."""
    if not table.names:
        lengths = sorted(sum(map(len, table.values(position))) for position in texts)
        are_prose = all(cells.mostly(cells.is_sentence, table.values(n), 0.5) for n in texts)
        is_pair = len(texts) == 2 < table.width and are_prose and 5 * lengths[0] > 4 * lengths[1]
        return (texts[0], texts[1]) if is_pair else None
    pairs = []
    for second in _second_texts(table):
        name = table.plain_names[second]
        stem = re.sub("(2|b|pair)$", "", name)
        firsts = columns.named(table, _FIRST_TEXTS.get(name, {stem, f"{stem}1", f"{stem}a"}))
        if not columns.named(table, {f"{stem}3", f"{stem}c"}):
            pairs += [(first, second) for first in firsts if first != second]
    others = set(texts).intersection(columns.named(table, *cells.TEXT_NAMES)).difference(*pairs)
    return pairs[0] if len(pairs) == 1 and not others and set(pairs[0]) & set(texts) else None


def _is_readable(table: Table) -> bool:
    """Binary files also hold separators, by chance."""
    return cells.mostly(lambda row: "".join(row).isprintable(), table.sample)
