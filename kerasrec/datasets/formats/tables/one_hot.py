"""Labels that are spread over one column of 0 and 1 for each class."""

import functools
from collections.abc import Sequence
from typing import Any

from kerasrec.core.errors import brief, listed
from kerasrec.core.problems import Unusable
from kerasrec.datasets.formats.tables import cells, split_column
from kerasrec.datasets.formats.tables.table import Table


def flags(table: Table) -> list[int]:
    """Returns the columns of 0 and 1 whose names could be those of classes."""
    splits = split_column.sure_ones(table)
    return [
        position
        for position, name in enumerate(table.names or ())
        if name
        and table.plain_names[position] not in ("id", "index", "unnamed0")
        and cells.mostly(cells.is_flag, table.values(position)[:10], 0.5)
        and cells.mostly(cells.is_flag, table.values(position), 0.9)
        and position not in splits
    ]


def are_flags(table: Table, positions: Sequence[int]) -> bool:
    """Whether these columns hold 0 and 1. That of a rare class may be empty so far."""
    filled = [values for values in map(table.values, positions) if values]
    return all(cells.mostly(cells.is_flag, values, 0.9) for values in filled)


def tally(table: Table, positions: Sequence[int]) -> tuple[int, int]:
    """Counts the rows of the sample in which none, and in which several, of these are set."""
    counts = [sum(map(cells.is_set, row)) for row in table.values(tuple(positions))]
    return counts.count(0), sum(count > 1 for count in counts)


def are_rare(faults: int, rows: int) -> bool:
    return faults <= max(min(3, rows // 4), rows // 20)


def is_one_label(table: Table, positions: Sequence[int]) -> bool:
    return len(positions) > 1 and are_rare(sum(tally(table, positions)), len(table.sample))


def without_stranger(table: Table, positions: Sequence[int]) -> list[int]:
    """Returns all but one of the columns, if that one alone keeps them from being one label."""
    others = ([n for n in positions if n != stranger] for stranger in positions[:30])
    return next((some for some in others if len(some) > 1 and not any(tally(table, some))), [])


class Decoder:
    """Gives the classes that a row's cells mark, or with `is_one` the class. Raises `Unusable`."""

    def __init__(self, names: Sequence[str], is_one: bool) -> None:
        self._names, self._is_one = names, is_one
        self._remembering = functools.lru_cache(4096)(self._decode)

    def __call__(self, row: tuple[Any, ...]) -> str | list[str]:
        return self._remembering(tuple(map(str, row)))

    def _decode(self, row: tuple[str, ...]) -> str | list[str]:
        for name, cell in zip(self._names, row, strict=True):
            if cell.strip() and not cells.is_flag(cell):
                raise Unusable("bad label", f"{name!r} is {brief(cell)}. Write 0 or 1.")
        chosen = [name for name, cell in zip(self._names, row, strict=True) if cells.is_set(cell)]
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
