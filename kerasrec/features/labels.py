"""From labels as they arrive to dense class ids that are the same in every split."""

import dataclasses
import enum
import math
import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from kerasrec.core.errors import DataError, OptionError, brief, listed, suggestion
from kerasrec.core.problems import Problem, Unusable

# An int is a class id, which is kept; a str is a name, which is given an id.
Label = int | str

MOST_CLASSES = 1_000_000
_WHOLE_NUMBER = re.compile(r"[0-9]{1,18}(\.0+)?")
_SPELT_NUMBER = re.compile(r"\+?(-?[0-9]{1,18})(\.0*)?")
_UNSEEN = dict.fromkeys(map(ord, "\u00ad\u200b\u200e\u200f\u2060\ufeff"))
_FULL_WIDTH = {code: code - 0xFEE0 for code in range(0xFF01, 0xFF5F)}
_PLAIN_SIGNS = _UNSEEN | _FULL_WIDTH | {0x2212: ord("-")}
# Not "+", "-" or "#", which tell C from C# and A from A-.
_STRAY_SIGNS = re.compile(r"""["'“‘]?(\w.*?\w)["'”’]?[.,;:。]?""")
_JOINER = re.compile(r"(?<=[^\W\d_])[_-](?=[^\W\d_])")
# What spreadsheets, pandas and databases write for a value that is not there.
_MISSING = re.compile(
    r"#(N/A|NA|VALUE!|REF!|DIV/0!|NAME\?|NULL!|NUM!|NV|WERT!)|<NA>|\\N|NaT|nan", re.I
)

# These may stand for "nothing here", and may also be classes.
BLANKS = {"null", "n/a", "n.a", "na", "nil", "undefined", "missing", "?", "-", "--", "none"}


class _Choice(enum.Enum):
    NOT_CHOSEN = enum.auto()


# Stands for a label whose class `classes` or `class_map` drops.
NOT_CHOSEN = _Choice.NOT_CHOSEN


@dataclasses.dataclass(frozen=True)
class Refused:
    """Stands for a label that was found unusable before the checks, which then report it."""

    kind: str
    message: str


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
        forms = Counter(map(folded, self._ids))
        self._folded_ids = {folded(n): i for n, i in self._ids.items() if forms[folded(n)] == 1}
        self._names_are_numbers = any(_WHOLE_NUMBER.fullmatch(name) for name in self._ids)
        self._cleaned: dict[Any, Label] = {}

    def find(self, name: str) -> int | None:
        """Returns the id of a declared name, however it is spelt."""
        return self._ids[name] if name in self._ids else self._folded_ids.get(folded(name))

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
        if isinstance(raw, Refused):
            raise Unusable(raw.kind, raw.message)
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
        message = f"the label {brief(raw)} is not one class. Give a name or a whole number."
        if isinstance(raw, float | list | tuple | set | np.ndarray):
            task = "regression" if isinstance(raw, float) else "multi-label data"
            message += f" If most are like it, this seems to be {task}."
        raise Unusable("bad label", message)

    def _clean_name(self, name: str) -> Label:
        if self.declared is None:
            return name
        if (number := self.find(name)) is not None:
            return number
        if _WHOLE_NUMBER.fullmatch(name) and not self._names_are_numbers:
            return self._clean_id(int(name.partition(".")[0]))
        raise Unusable(
            "unknown label",
            f"the label {brief(name)} is not among the class names ({listed(self.declared, 5)})."
            f"{suggestion(name, self.declared[:1000])} Correct it, add it to `class_names`, or "
            "rename or drop it with `class_map`.",
        )

    def _clean_id(self, number: int) -> int:
        count = MOST_CLASSES if self.declared is None else len(self.declared)
        if not 0 <= number < count:
            limit = "are allowed" if self.declared is None else "have a class name"
            raise Unusable(
                "class id out of range",
                f"the class id is {number}, and only 0 to {count - 1:,} {limit}. Correct it, or "
                "pass `class_names=` with a name for every id from 0, or name each id with "
                "`class_map`.",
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

    @classmethod
    def joined(cls, fitted: Sequence["Labels"]) -> "Labels":
        _, ids, lengths = zip(*fitted, strict=True)
        return cls([], np.concatenate(ids), np.concatenate(lengths))

    def by_label(self) -> dict[Label, int]:
        counts = np.bincount(self.ids).tolist()
        return {label: count for label, count in zip(self.distinct, counts, strict=False) if count}

    def without(self, examples: np.ndarray | None) -> "Labels":
        if examples is None:
            return self
        return Labels(self.distinct, self.ids_of(~examples), self.lengths[~examples])

    def ids_of(self, chosen: np.ndarray) -> np.ndarray:
        return self.ids[np.repeat(chosen, self.lengths)]

    def fitted(self, class_ids: Mapping[Label, int]) -> "Labels":
        """A label that has no id belongs to an example that is left out."""
        ids = np.array([class_ids.get(label, 0) for label in self.distinct], np.int32)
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
        return by_id, {label: int(rule.clean(label)) for label in counts}

    spellings = defaultdict(list)
    for name in sorted(names, key=lambda name: (-counts[name], len(name), name)):
        spellings[folded(name)].append(name)
    usual = {name: group[0] for group in spellings.values() for name in group}
    for first, *others in spellings.values():
        if others:
            message = (
                f"{listed(others)} and {first!r} differ only in how they are written, and were "
                "taken as one class. To keep them apart, list each in `class_names`."
            )
            problems.append(Problem(f"class {first!r}", "similar class names", message, "repaired"))
    class_names = sorted_names(set(usual.values()))
    numbers = {name: number for number, name in enumerate(class_names)}
    return class_names, {name: numbers[usual[name]] for name in names}


def folded(name: str) -> str:
    """What all the spellings of one class have in common."""
    name = " ".join(unicodedata.normalize("NFC", name.translate(_PLAIN_SIGNS)).split())
    if number := _SPELT_NUMBER.fullmatch(name):
        return number[1]
    if len(name) < 200 and (bare := _STRAY_SIGNS.fullmatch(name)):
        name = _JOINER.sub(" ", bare[1])
    # In a set of characters, "a" and "A" really are two classes.
    return name.casefold() if len(name) > 1 else name


def is_missing_value(label: Label) -> bool:
    return isinstance(label, str) and bool(_MISSING.fullmatch(label))


def is_blank(text: str) -> bool:
    """Whether a text that should be a number says that there is none."""
    return folded(text) in {*BLANKS, "", "."} or is_missing_value(text.strip())


def sorted_names(names: Iterable[str]) -> list[str]:
    return sorted(names, key=_numbers_as_numbers)


def _numbers_as_numbers(name: str) -> tuple[float, str]:
    is_number = re.fullmatch(r"[-+]?([0-9]+\.?[0-9]*|\.[0-9]+)", name)
    return (float(name) if is_number else math.inf, name)
