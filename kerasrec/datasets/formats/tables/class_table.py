"""Tables with one class a row: which columns hold it, and when to ask."""

from collections.abc import Collection, Iterator, Sequence
from typing import Any, Literal

from kerasrec.core.errors import OptionError, ambiguous, listed
from kerasrec.core.problems import Unusable
from kerasrec.datasets.formats.tables import cells, columns, one_hot
from kerasrec.datasets.formats.tables.source import Roles, TableFile, TableSource
from kerasrec.datasets.formats.tables.table import MOST_READINGS, Column, Table


class ClassTable(TableSource):
    """What the tables of labelled texts and of labelled images share."""

    task: Literal["classification"] | None = None

    @property
    def task_is_guessed(self) -> bool:
        return self.task is None

    def _label(self, table: Table, taken: Collection[int]) -> Column:
        if isinstance(self.label_column, list):
            return tuple(columns.given(table, "label_column", each) for each in self.label_column)
        if self.label_column is not None:
            return self._column(table, "label")
        found = columns.label_candidates(table, taken)
        if flags := class_flags(table, taken):
            return self._one_hot(table, flags, [n for n in found if n not in flags])
        if not set(found) & set(columns.named(table, *cells.LABEL_NAMES)):
            free = [n for n in range(table.width) if n not in taken]
            by_name = [n for n in columns.ratings(table) if n in free]
            scores = [n for n in free if columns.are_scores(table, n)]
            was_found, found = found, sorted({*found, *by_name}) or scores
            scores = [n for n in scores if n in found]
            # A lone column that repeats is judged later, by all its values.
            if scores and (len(found) > 1 or not (was_found or self.task)):
                raise self._several_columns(table, "label", found, about_scores(table, scores))
        return self._column(table, "label", found)

    def _one_hot(self, table: Table, flags: list[int], others: list[int]) -> Column:
        if not one_hot.is_one_label(table, flags):
            raise self._multi_label(table, flags, *one_hot.tally(table, flags), others=others)
        details = columns.named(table, cells.DETAIL_NAMES)
        if others := [n for n in others if columns.is_class_like(table, n) and n not in details]:
            seen = (
                f"{table.path} has several columns that could be the label: "
                f"{columns.described(table, others)}, or {listed(map(table.title, flags), 6)} "
                "together, of which each row sets one."
            )
            raise ambiguous(
                seen, self._together(table, flags) | self._readings(table, "label", others)
            )
        return tuple(flags)

    def _together(self, table: Table, flags: Sequence[int]) -> dict[str, str]:
        titles = [columns.spelt(table, position) for position in flags]
        purpose = f"To take {listed(titles, 3)} as the classes"
        return {purpose: self.load_line(label_column=titles)} if flags else {}

    def _multi_label(
        self,
        table: Table,
        flags: Sequence[int],
        none: int,
        several: int,
        others: Sequence[int] = (),
    ) -> OptionError:
        seen = (
            f"{table.path} seems to be multi-label, which is not supported yet. Of its columns "
            f"{listed(map(table.title, flags), 8)}, several are set in {several:,} and none in "
            f"{none:,} of the rows that were read. One column can be the label by itself."
        )
        readings = self._together(table, one_hot.without_stranger(table, flags))
        return ambiguous(seen, readings | self._readings(table, "label", [*others, *flags]))

    def _several_columns(
        self, table: Table, role: str, candidates: Sequence[int], note: str = ""
    ) -> OptionError:
        readings = self._readings(table, role, candidates)
        if role == "label" and one_hot.is_one_label(table, candidates):
            readings = self._together(table, candidates) | readings
        if len(candidates) > 1:
            return ambiguous(columns.several(table, role, candidates) + note, readings)
        return ambiguous(f"{table.path} has no column of classes.{note}", readings)

    def _readings(self, table: Table, role: str, candidates: Sequence[int]) -> dict[str, str]:
        """Also settles the label, so that a pasted line does not lead to a second question."""
        readings = {}
        for position in candidates[:MOST_READINGS]:
            title = columns.spelt(table, position)
            labels: Sequence[int | None] = [position]
            if role != "label":
                is_open = self.label_column is None and not class_flags(table, candidates)
                labels = columns.label_candidates(table, candidates) if is_open else []
            for label in labels[: max(1, MOST_READINGS // len(candidates))] or [None]:
                purpose, options = f"To use {title!r}", {f"{role}_column": title}
                if label is not None:
                    are_scores = columns.are_scores(table, label)
                    if role != "label" and (len(labels) > 1 or are_scores):
                        options["label_column"] = columns.spelt(table, label)
                        purpose += f" and the label {options['label_column']!r}"
                    if are_scores:
                        purpose += ", with each score as a class"
                        options["task"] = "classification"
                readings[purpose] = self.load_line(**options)
        return readings

    def _labelled_rows(self, part: TableFile, roles: Roles) -> Iterator[tuple[Any, ...]]:
        """Streams each row's number, its text or image, and its label."""
        rows, label = self._rows(part, roles), roles["label"]
        return rows if isinstance(label, int) else self._decoded(self._table(part), label, rows)

    def _decoded(
        self, table: Table, flags: tuple[int, ...], rows: Iterator[tuple[Any, ...]]
    ) -> Iterator[tuple[Any, ...]]:
        decode, count, faults = one_hot.Decoder(self._class_names(table)), 0, []
        for count, (number, value, row) in enumerate(rows, 1):  # noqa: B007
            try:
                yield number, value, decode(row)
            except Unusable as fault:
                faults.append(fault.kind)
                self.report(table.place(number), fault.kind, fault.message)
        none, several = faults.count("no label"), faults.count("several labels")
        # The first rows may be of one class each, and a small split says little.
        if self.task is None and none + several > max(3, count // 10):
            raise self._multi_label(table, flags, none, several)


def class_flags(table: Table, taken: Collection[int]) -> list[int]:
    """Returns the columns of 0 and 1 that hold the labels between them, if any do."""
    found = columns.label_candidates(table, taken)
    if set(found) & set(columns.named(table, cells.LABEL_NAMES[0])):
        return []
    flags = [position for position in one_hot.flags(table) if position not in taken]
    if len(flags) < 2 or (found and not set(found) & set(flags)):
        return []
    if set(found) & set(columns.named(table, *cells.LABEL_NAMES)):
        # A class may be called "y" or "target".
        return flags if len(flags) > 2 and not any(one_hot.tally(table, flags)) else []
    return flags


def about_scores(table: Table, scores: Sequence[int]) -> str:
    """Returns a sentence to add to a message, or "" if there are no such columns."""
    note = f" There seem to be scores in {columns.described(table, scores)}"
    return f"{note}, and regression is not supported yet." if scores else ""
