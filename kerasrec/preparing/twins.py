"""The problems with duplicates: those that lie in two splits, and those that have two labels."""

import itertools
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from kerasrec.core.problems import Problem
from kerasrec.features.labels import Labels
from kerasrec.features.likeness import firsts
from kerasrec.preparing.duplicates import GROUPS_TABLE, label_keys
from kerasrec.records import writing
from kerasrec.records.columns import offsets_of
from kerasrec.records.manifest import side_table_name

_MOST_LISTED = 10_000


class _Kind(NamedTuple):
    name: str
    plural: str
    message: str


_LEAK = _Kind(
    "leak",
    "leaks",
    "this {split} example is identical to {twin} in {other_split}, a leak that flatters the "
    "score. Remove one of them.",
)
_CONFLICT = _Kind(
    "conflicting labels",
    "conflicts",
    "it is labelled {label}, but it is identical to {twin}, which is labelled {other_label}. "
    "Remove or correct one; if both are right, the data is multi-label, and one example should "
    "have all the labels.",
)
_NEAR_LEAK = _Kind(
    "near leak",
    "near leaks",
    "this {split} example is a near duplicate of {twin} in {other_split}, a leak that flatters the "
    'score. `drop_duplicates=True` keeps one of them, and `group_by="duplicates"` keeps them on '
    "one side of `validation_split`.",
)
_NEAR_CONFLICT = _Kind(
    "near conflict",
    "near conflicts",
    "it is labelled {label}, but it is a near duplicate of {twin}, which is labelled "
    "{other_label}. Compare them in `kerasrec report`, and remove or correct one.",
)


class Twins:
    """Pairs each leaked or contradicted example with the first one that has its inputs.

    Args:
        digests: The hash of each example's inputs.
        split_of: Each example's position in `splits`, or -1 if it is left out.
        labels: The class ids of each example, where they belong to the example as a whole.
        groups: For each example, the position of the first of its group of duplicates.

    Attributes:
        wanted: Marks the examples whose ids `problems` needs.
    """

    def __init__(
        self,
        digests: np.ndarray,
        split_of: np.ndarray,
        splits: Sequence[str],
        labels: Labels | None,
        groups: np.ndarray,
    ) -> None:
        self._split_of, self._splits, self._labels = split_of, list(splits), labels
        # All that follows works on the repeated examples alone, in the order of their records.
        some = np.flatnonzero((np.bincount(groups)[groups] > 1) & (split_of >= 0))
        self._some = some = some[np.argsort(split_of[some], kind="stable")]
        self._firsts = near, identical = firsts(groups[some]), firsts(digests[some])
        split = split_of[some]
        classes = label_keys(labels)[some] if labels and len(some) else np.zeros(len(some), int)

        def conflicts(first: np.ndarray) -> np.ndarray:
            """One case for each further label of an input."""
            is_new = firsts(first << 32 | firsts(classes)) == np.arange(len(some))
            return is_new & (classes != classes[first])

        leaks = split != split[identical]
        cases = {
            _LEAK: (leaks, identical),
            _CONFLICT: (conflicts(identical), identical),
            _NEAR_LEAK: ((split != split[near]) & ~leaks, near),
            _NEAR_CONFLICT: (conflicts(near) & ~conflicts(identical), near),
        }
        self._pairs = {
            kind: np.column_stack([some[marks], some[first[marks]]])
            for kind, (marks, first) in cases.items()
        }
        self.wanted = np.zeros(len(digests), bool)
        for pairs in self._pairs.values():
            self.wanted[pairs[:_MOST_LISTED].ravel()] = True

    def problems(self, wanted_ids: Iterable[list[str]], classes: Sequence[str]) -> list[Problem]:
        ids = itertools.chain.from_iterable(wanted_ids)
        id_of = dict(zip(np.flatnonzero(self.wanted).tolist(), ids, strict=True))
        starts = offsets_of(self._labels.lengths if self._labels and id_of else [])

        def spelt(example: int) -> str:
            own = self._labels.ids[starts[example] : starts[example + 1]] if self._labels else ()
            return " and ".join(repr(classes[number]) for number in own) or "with nothing"

        problems = []
        for kind, pairs in self._pairs.items():
            for own, twin in pairs[:_MOST_LISTED].tolist():
                split, other_split = (self._splits[self._split_of[n]] for n in (own, twin))
                message = kind.message.format(
                    twin=id_of[twin],
                    split=split,
                    other_split=other_split,
                    label=spelt(own),
                    other_label=spelt(twin),
                )
                problems.append(Problem(id_of[own], kind.name, message, "kept", split))
            if len(pairs) > _MOST_LISTED:
                message = f"{len(pairs) - _MOST_LISTED:,} more {kind.plural} are not listed."
                problems.append(Problem("all splits", kind.name, message, "kept"))
        return problems

    def side_tables(self) -> dict[str, bytes]:
        """The file that keeps the groups in the store, by its name."""
        numbers, count = np.empty(len(self._split_of), np.uint32), 0
        for position in range(len(self._splits)):
            own = np.flatnonzero(self._split_of == position)
            numbers[own] = np.arange(count, count := count + len(own))
        repeated = numbers[self._some]
        table = np.arange(count, dtype="<u4").repeat(2).reshape(-1, 2)
        table[repeated] = repeated[np.column_stack(self._firsts)]
        return {side_table_name(GROUPS_TABLE): writing.npy_bytes(table)}
