"""From labels as they arrive to dense class ids that are the same in every split."""

import math
import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from kerasrec.core.errors import DataError, OptionError, brief, listed, suggestion
from kerasrec.core.problems import Problem, Unusable

# An int is a class id, which is kept; a str is a name, which is given an id.
Label = int | str

MOST_CLASSES = 1_000_000
_WHOLE_NUMBER = re.compile(r"[0-9]{1,18}(\.0+)?")


class LabelRule:
    """Cleans one label at a time. With declared names, every result is a class id."""

    def __init__(self, declared: Sequence[str] | None) -> None:
        self.declared = None if declared is None else [name.strip() for name in declared]
        self._ids = {name: number for number, name in enumerate(self.declared or ())}
        for name, count in Counter(self.declared or ()).items():
            if count > 1:
                raise OptionError(
                    f"The class names list {name!r} {count} times. Pass `class_names=` with a "
                    "different name for each class."
                )
        folded = Counter(map(_folded, self._ids))
        self._folded_ids = {_folded(n): i for n, i in self._ids.items() if folded[_folded(n)] == 1}
        self._names_are_numbers = any(_WHOLE_NUMBER.fullmatch(name) for name in self._ids)
        self._cleaned: dict[Any, Label] = {}

    def clean(self, raw: Any) -> Label:
        """Returns the label's id or name, or raises `Unusable`."""
        try:
            return self._cleaned[raw]
        except KeyError:
            label = self._cleaned[raw] = self._clean(raw)
            return label
        except TypeError:
            return self._clean(raw)

    def _clean(self, raw: Any) -> Label:
        if hasattr(raw, "__array__") and np.size(raw) == 1:
            raw = np.asarray(raw).item()
        if isinstance(raw, bytes):
            raw = raw.decode(errors="backslashreplace")
        if raw is None or (isinstance(raw, float) and math.isnan(raw)) or str(raw).strip() == "":
            raise Unusable("no label", "the label is empty. Fill it in, or remove the example.")
        if isinstance(raw, str):
            return self._clean_name(raw.strip())
        if isinstance(raw, int) or (isinstance(raw, float) and raw.is_integer()):
            return self._clean_id(int(raw))
        raise Unusable(
            "bad label", f"the label {brief(raw)} is not one class. Give a name or a whole number."
        )

    def _clean_name(self, name: str) -> Label:
        if self.declared is None:
            return name
        number = self._ids.get(name, self._folded_ids.get(_folded(name)))
        if number is not None:
            return number
        if _WHOLE_NUMBER.fullmatch(name) and not self._names_are_numbers:
            return self._clean_id(int(name.partition(".")[0]))
        raise Unusable(
            "unknown label",
            f"the label {brief(name)} is not among the class names ({listed(self.declared, 5)})."
            f"{suggestion(name, self.declared[:1000])} Correct it, or add it to `class_names`.",
        )

    def _clean_id(self, number: int) -> int:
        count = MOST_CLASSES if self.declared is None else len(self.declared)
        if not 0 <= number < count:
            limit = "are allowed" if self.declared is None else "have a class name"
            raise Unusable(
                "class id out of range",
                f"the class id is {number}, and only 0 to {count - 1:,} {limit}. Correct it, or "
                "pass `class_names=` with a name for every id from 0.",
            )
        return number


class Labels(NamedTuple):
    """The labels of a chunk of examples, end to end.

    Attributes:
        ids: Positions in `distinct`. Once the classes are fitted, they are class ids.
        lengths: How many of `ids` each example has.
    """

    distinct: list[Label]
    ids: np.ndarray
    lengths: np.ndarray

    @classmethod
    def of(cls, labels: Sequence[Label], lengths: np.ndarray) -> "Labels":
        positions = {label: position for position, label in enumerate(dict.fromkeys(labels))}
        ids = np.fromiter(map(positions.__getitem__, labels), np.int32, len(labels))
        return cls(list(positions), ids, lengths)

    def by_label(self) -> dict[Label, int]:
        return dict(zip(self.distinct, np.bincount(self.ids).tolist(), strict=True))

    def ids_of(self, chosen: np.ndarray) -> np.ndarray:
        return self.ids[np.repeat(chosen, self.lengths)]

    def fitted(self, class_ids: Mapping[Label, int]) -> "Labels":
        ids = np.array([class_ids[label] for label in self.distinct], np.int32)
        return Labels([], ids[self.ids], self.lengths)


def check_class_ids(value: Any, rank: int, count: int) -> None:
    """For what a user's function returns."""
    ids = np.asarray(value)
    numeric = ids.ndim == rank and ids.dtype.kind in "buif"
    if not numeric or not ((ids >= 0) & (ids < count) & (ids % 1 == 0)).all():
        raise ValueError(f"a label must be a class id from 0 to {count - 1}, not {brief(value)}")


def fit_classes(
    counts: Counter[Label], rule: LabelRule, id_names: Mapping[int, str], problems: list[Problem]
) -> tuple[list[str], dict[Label, int]]:
    """Returns the class names, and the id of each cleaned label in `counts`."""
    ids = [label for label in counts if isinstance(label, int)]
    names = [label for label in counts if isinstance(label, str)]
    if ids and names:
        raise DataError(
            f"The labels mix class ids ({listed(ids, 3)}) and names ({listed(names, 3)}). Give "
            "one kind, or pass `class_names=` to tie the ids to the names."
        )
    if rule.declared is not None or ids:
        by_id = rule.declared or [id_names.get(n, str(n)) for n in range(max(ids, default=-1) + 1)]
        return by_id, {number: number for number in ids}

    spellings = defaultdict(list)
    for name in sorted(names, key=lambda name: (-counts[name], name)):
        spellings[_folded(name)].append(name)
    usual = {name: group[0] for group in spellings.values() for name in group}
    for first, *others in spellings.values():
        if others:
            message = (
                f"{listed(others)} and {first!r} differ only in case, spaces or form, and were "
                "taken as one class. To keep them apart, list each in `class_names`."
            )
            problems.append(Problem(f"class {first!r}", "similar class names", message, "repaired"))
    class_names = sorted(set(usual.values()), key=_numbers_as_numbers)
    numbers = {name: number for number, name in enumerate(class_names)}
    return class_names, {name: numbers[usual[name]] for name in names}


def _folded(name: str) -> str:
    name = " ".join(unicodedata.normalize("NFC", name).split())
    if _WHOLE_NUMBER.fullmatch(name):
        return name.partition(".")[0]
    # In a set of characters, "a" and "A" really are two classes.
    return name.casefold() if len(name) > 1 else name


def _numbers_as_numbers(name: str) -> tuple[float, str]:
    is_number = re.fullmatch(r"[-+]?([0-9]+\.?[0-9]*|\.[0-9]+)", name)
    return (float(name) if is_number else math.inf, name)
