"""Labels that are spread over one column of 0 and 1 for each class.

Other marks do as well: yes and no, a cross or nothing, and 1 and -1. Beside 0 or empty cells, -1
means that the label is unknown.
"""

import functools
import re
from collections.abc import Sequence
from typing import Any

from kerasrec.core.errors import brief, listed
from kerasrec.core.problems import Unusable
from kerasrec.datasets.formats.tables import cells, split_column
from kerasrec.datasets.formats.tables.table import Table
from kerasrec.features.labels import is_blank

UNKNOWN = "-1"
_YES, _NO = {"yes", "y", "x", "ja", "✓", "✔"}, {"no", "n", "nein", ""}
_SHARE = re.compile(r"0([.,]\d+)?|1([.,]0+)?")
_MINUS_ONE = re.compile(r"[-\u2212]1([.,]0+)?")


@functools.lru_cache(256)
def _meaning(word: str) -> int | None:
    word = word.strip().casefold()
    if word in _YES or word in _NO or cells.is_flag(word):
        return int(word in _YES or cells.is_set(word))
    return -1 if _MINUS_ONE.fullmatch(word) else None


def mark(cell: Any) -> int | None:
    """Returns 1 for a cell that is set, 0 for one that is not, -1 for that number, or None."""
    return _meaning(cell) if isinstance(cell, str) and len(cell) < 40 else None


def _are_marks(values: Sequence[Any]) -> bool:
    """Whether most are marks, leaving aside words such as "NA", whose rows are reported."""
    known = [cell for cell in values[:: len(values) // 100 + 1] if not _is_missing(cell)]
    return cells.mostly(lambda cell: mark(cell) is not None, known, 0.9)


def _is_missing(cell: Any) -> bool:
    return isinstance(cell, str) and len(cell) < 10 and mark(cell) is None and is_blank(cell)


def flags(table: Table, fewest: int = 3) -> list[int]:
    """Returns the columns whose names could be those of classes.

    Other marks than 0 and 1 count only if there are `fewest` such columns in all.
    """
    splits = split_column.sure_ones(table)
    found = [
        position
        for position, name in enumerate(table.names or ())
        if name
        and table.plain_names[position] not in ("id", "index", "unnamed0")
        and _are_marks(table.values(position))
        and position not in splits
    ]
    if len(found) < fewest:
        return [n for n in found if cells.mostly(cells.is_flag, table.values(n), 0.9)]
    if not any("" in row for row in table.values(tuple(found))):
        return found
    # Where empty cells stand for 0, the column of a rare class may be empty so far.
    among = range(found[0], found[-1] + 1)
    return [n for n in among if n in found or (table.plain_names[n] and not table.values(n))]


def are_flags(table: Table, positions: Sequence[int]) -> bool:
    """Whether these columns hold marks. That of a rare class may be empty so far."""
    filled = [values for values in map(table.values, positions) if values]
    return all(map(_are_marks, filled))


def are_signs(table: Table, positions: Sequence[int]) -> bool:
    """Whether these columns have -1 in place of 0."""
    marks = [mark(cell) for row in table.values(tuple(positions)) for cell in row]
    return marks.count(-1) > 20 * marks.count(0)


def have_unknowns(table: Table, positions: Sequence[int]) -> bool:
    """Whether many rows have -1 for some classes, which could also be the low end of a scale."""
    rows = [set(map(mark, row)) for row in table.values(tuple(positions))]
    count = sum(-1 in marks and len(marks) > 1 for marks in rows)
    return not are_rare(count, len(rows)) and not are_signs(table, positions)


def are_shares(table: Table, positions: Sequence[int]) -> bool:
    """Whether these columns hold numbers from 0 to 1, such as the share of votes for a class."""
    values = [str(value) for position in positions for value in table.values(position)]
    return cells.mostly(_SHARE.fullmatch, values) and not all(map(cells.is_flag, values))


def count_set(row: Sequence[Any]) -> int:
    return [*map(mark, row)].count(1)


def tally(table: Table, positions: Sequence[int]) -> tuple[int, int]:
    """Counts the rows of the sample in which none, and in which several, of these are set."""
    counts = [*map(count_set, table.values(tuple(positions)))]
    return counts.count(0), sum(count > 1 for count in counts)


def are_rare(faults: int, rows: int) -> bool:
    return faults <= max(min(3, rows // 4), rows // 20)


def is_one_label(table: Table, positions: Sequence[int]) -> bool:
    return len(positions) > 1 and are_rare(sum(tally(table, positions)), len(table.sample))


def is_one_among_constants(table: Table, positions: Sequence[int]) -> bool:
    """Whether one column changes, and the rest are fixed details and not just rare classes."""
    kinds = [{mark(row[position]) for row in table.sample} for position in positions]
    if sum(len(each) > 1 for each in kinds) != 1:
        return False
    return {1} in kinds or (len(positions) == 2 and len(table.sample) < 100)


def without_stranger(table: Table, positions: Sequence[int]) -> list[int]:
    """Returns all but one of the columns, if that one alone keeps them from being one label."""
    others = ([n for n in positions if n != stranger] for stranger in positions[:30])
    return next((some for some in others if len(some) > 1 and not any(tally(table, some))), [])


class Decoder:
    """Gives the classes that a row's cells mark, or with `is_one` the class. Raises `Unusable`.

    Args:
        are_signs: Whether -1 stands for 0.
        maps_unknown: Whether `class_map` says what -1 means, so that it is given as a label.
    """

    def __init__(
        self, names: Sequence[str], is_one: bool, are_signs: bool, maps_unknown: bool
    ) -> None:
        self._names, self._is_one = names, is_one
        self._are_signs, self._maps_unknown = are_signs, maps_unknown
        self._remembering = functools.lru_cache(4096)(self._decode)

    def __call__(self, row: tuple[Any, ...]) -> str | list[str]:
        return self._remembering(tuple(map(str, row)))

    def _decode(self, row: tuple[str, ...]) -> str | list[str]:
        marks = [*map(mark, row)]
        if None in marks:
            at = marks.index(None)
            kind = "no label" if _is_missing(row[at]) else "bad label"
            raise Unusable(kind, f"{self._names[at]!r} is {brief(row[at])}. Write 0 or 1.")
        chosen = [name for name, each in zip(self._names, marks, strict=True) if each == 1]
        if -1 in marks and not self._are_signs:
            if self._maps_unknown:
                return [*chosen, UNKNOWN]
            if set(marks) == {-1}:
                message = "every class is -1, so the labels are withheld. Remove the row."
                raise Unusable("no label", message)
            message = f"{self._names[marks.index(-1)]!r} is -1, so it is unknown. Write 0 or 1"
            remedy = "" if self._is_one else ", or pass class_map={-1: None} to read -1 as 0"
            raise Unusable("no label", f"{message}{remedy}.")
        if not self._is_one:
            return chosen
        remedy = 'one of them, or pass task="multilabel".'
        if not chosen:
            message = f"none of the columns {listed(self._names, 4)} is set. Set {remedy}"
            raise Unusable("no label", message)
        if len(chosen) > 1:
            message = f"several classes are set: {listed(chosen, 4)}. Keep {remedy}"
            raise Unusable("several labels", message)
        return chosen[0]
