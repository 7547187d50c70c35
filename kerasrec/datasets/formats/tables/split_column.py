"""A column that says which split each row belongs to."""

import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Sequence
from typing import Any

from kerasrec.core.errors import OptionError, ambiguous, brief, listed
from kerasrec.core.splits import TEST, TRAIN, VALIDATION, usual_split
from kerasrec.datasets.formats.tables import cells
from kerasrec.datasets.formats.tables.table import Column, Report, Table, ignore
from kerasrec.preparing.source import Source

_VALUE = re.compile(r"(?:public|private)?([a-z]+?)(?:set|data|split)?")
# As in `is_valid` and `is_training_image`.
_FLAG_NAME = re.compile(r"is([a-z]+?)(?:set|img|image)?")
_SURE_NAME = re.compile(r"(data(set)?|train(test|val))?split(s|name)?|k?fold(id)?|partition")
_LIKELY_NAME = re.compile(r"(data|sub)?set|usage|phase|stage|mode")
_OTHER_SIGNS = ("usage Public", "usage Private", "set 0", "set 1", "subset 0", "subset 1")
MOST_SPLITS = 50


def _split_of(cell: Any) -> str | None:
    if not isinstance(cell, str) or len(cell) > 19:
        return None
    found = _VALUE.fullmatch(cells.plain(unicodedata.normalize("NFKC", cell)))
    return usual_split(found[1]) if found else None


def _flagged_split(table: Table, position: int, is_given: bool = False) -> str | None:
    """A flag that is just called "train" may be a class, unless `split_column` names it."""
    name = table.plain_names[position] if table.names else ""
    found = _FLAG_NAME.fullmatch(name) or (is_given and _FLAG_NAME.fullmatch(f"is{name}"))
    is_flag = found and cells.mostly(cells.is_flag, table.values(position), 1)
    return usual_split(found[1]) if found and is_flag else None


def _is_named_so(table: Table, position: int) -> bool:
    name = table.plain_names[position] if table.names else ""
    # A "set" or a "usage" is often something else, unless it holds words for splits.
    some = table.values(position)[:100] if _LIKELY_NAME.fullmatch(name) else []
    is_likely = any(_split_of(cell) or f"{name} {cell}" in _OTHER_SIGNS for cell in some)
    return bool(_SURE_NAME.fullmatch(name) or is_likely or _flagged_split(table, position))


def candidates(table: Table) -> list[int]:
    """Returns the columns that may name splits, the likeliest first."""
    every = range(min(table.width, 200))
    firsts = [n for n in every if any(_split_of(row[n]) for row in table.sample[:3])]
    by_values = [n for n in firsts if cells.mostly(_split_of, table.values(n))]
    by_name = [n for n in every if _is_named_so(table, n)]
    return sorted({*by_values, *by_name}, key=lambda n: (n not in by_values, n not in by_name, n))


def sure_ones(table: Table) -> list[int]:
    """Returns the candidates that are no labels. "train" alone may be a class of vehicle."""
    found = candidates(table)
    varied = [n for n in found if len({*map(_split_of, table.values(n))} - {None}) > 1]
    return [n for n in found if n in varied or _is_named_so(table, n)]


def own_name(cell: str) -> str:
    """Returns the name of the split for a value that is no usual word for one."""
    return re.sub(r"\W+", "_", cell, flags=re.ASCII).strip("_")[:64]


def in_order(splits: Collection[str]) -> list[str]:
    return list(dict.fromkeys([*(n for n in (TRAIN, VALIDATION, TEST) if n in splits), *splits]))


class SplitColumn:
    """What a pass over the whole column shows. Tables are often sorted by it.

    Attributes:
        counts: How many rows have each value.
        named: The splits that its values stand for.
        splits: Those of them that have labels.
        unlabelled: The others, such as a competition's test set.
        is_plain: Whether nearly every row names a split.
        may_name_splits: Whether that or the column's name makes it worth a word to the user.
    """

    def __init__(
        self, table: Table, position: int, label: Column | None, withheld: set[str], is_given: bool
    ) -> None:
        self.position, self.title = position, table.title(position)
        self.is_flag = bool(_flagged_split(table, position))
        self.counts: Counter[str] = Counter()
        labels: dict[str, set[str]] = {}
        for _, cell, value in table.rows([position, position if label is None else label], ignore):
            self.counts[cell := str(cell).strip()] += 1
            if len(own := labels.setdefault(cell, set())) <= len(withheld):
                own.add("" if cells.is_withheld(value, {""}) else str(value).strip())
        self._splits = self._meanings(table, is_given)
        self.named = in_order(dict.fromkeys(self._splits.values()))
        in_train = (labels[cell] for cell, split in self._splits.items() if split == TRAIN)
        withheld = withheld.difference(*in_train) | {""}
        labelled = {split for cell, split in self._splits.items() if labels[cell] - withheld}
        self.splits = [split for split in self.named if split in labelled] or self.named
        self.unlabelled = [split for split in self.named if split not in self.splits]
        unknown = sum(count for cell, count in self.counts.items() if cell not in self._splits)
        self.is_plain = bool(self.named) and unknown <= max(1, self.counts.total() // 20)
        is_named_so = _is_named_so(table, position) and len(self.counts) <= MOST_SPLITS
        self.may_name_splits = self.is_plain or is_named_so or len(self.named) > 1
        if is_given and not 0 < len(self.named) <= MOST_SPLITS:
            raise OptionError(
                f"split_column={self.title!r}, but in {table.path} it names {len(self.named):,} "
                f"splits. Give a column with at most {MOST_SPLITS} names, such as train and test."
            )

    def _meanings(self, table: Table, is_given: bool) -> dict[str, str]:
        if flagged := _flagged_split(table, self.position, is_given):
            other = TEST if flagged == TRAIN else TRAIN
            flags = filter(cells.is_flag, self.counts)
            found = {cell: flagged if cells.is_set(cell) else other for cell in flags}
            in_train = sum(self.counts[cell] for cell in found if found[cell] == TRAIN)
            # Where most rows are "valid", the word is about their quality.
            is_quality = flagged == VALIDATION and in_train * 2 < self.counts.total()
            return {} if is_quality and not is_given else found
        found = {cell: split for cell in self.counts if (split := _split_of(cell))}
        plain = {cells.plain(cell): cell for cell in found}
        if {"publictest", "privatetest"} <= set(plain) and VALIDATION not in found.values():
            found[plain["publictest"]] = VALIDATION
        for cell in self.counts if is_given else ():
            if name := own_name(cell):
                found.setdefault(cell, name)
        return found

    def rows(
        self, table: Table, split: str, columns: Sequence[Column], report: Report
    ) -> Iterator[tuple[Any, ...]]:
        """Streams the rows of one split. The faults of the table are reported with the first."""
        report = report if split == self.splits[0] else ignore
        for row in table.rows([*columns, self.position], report):
            if (own := self._splits.get(str(row[-1]).strip())) == split:
                yield row[:-1]
            elif own is None:
                message = f"{brief(row[-1])} names no split. Write train, validation or test."
                report(row[0], "no split", message, "example left out")


def is_followed(
    source: Source,
    found: dict[str, SplitColumn],
    taken: set[str],
    has_given_splits: bool,
    note: Callable[[tuple[str, str, str]], None],
) -> bool:
    """Whether a column that the user did not name decides the splits. If not, it is noted.

    Args:
        found: The split column of each train table that has one, by the table's path.
        taken: The splits that have tables of their own.
        has_given_splits: Whether the user has said which table is which split.
        note: Takes the place, kind and message of a notice.
    """
    named = {split for each in found.values() for split in each.named}
    is_plain = all(each.is_plain for each in found.values())
    values = named if is_plain else {value for each in found.values() for value in each.counts}
    if len(values) < 2:
        return False
    path, column = next(iter(found.items()))
    seen = f"the column {column.title!r} seems to name splits ({listed(column.counts, 5)})"
    if TRAIN in named and not named & (taken - {TRAIN}) and not has_given_splits:
        ignoring = {"To read all rows as train": source.load_line(split_column=False)}
        if source.validation_split and VALIDATION in named:
            line = source.load_line(split_column=column.title, validation_split=None)
            seen += ", and `validation_split` asks for another validation split."
            raise ambiguous(f"In {path}, {seen}", {"To follow the column": line, **ignoring})
        if is_plain:
            return True
        line = source.load_line(split_column=column.title)
        seen += ", though not all by their usual names."
        raise ambiguous(f"In {path}, {seen}", {"To make a split of each": line, **ignoring})
    remedy = (
        f"Pass split_column={column.title!r} to follow it"
        if TRAIN in named or column.is_flag
        else "Write train, validation or test in it"
    )
    message = (
        f"{seen}, but all its rows are in train. {remedy}, or pass split_column=False to confirm."
    )
    note((path, "split column", message))
    return False
