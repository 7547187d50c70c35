"""Identical inputs that lie in two splits, or that have two labels."""

import itertools
from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from kerasrec.core.problems import Problem
from kerasrec.features.labels import Labels
from kerasrec.records.columns import offsets_of

_MOST_LISTED = 10_000


class Twins:
    """Pairs each leaked or contradicted example with the first one that has its inputs.

    Args:
        digests: The hash of each example's inputs.
        split_of: Each example's position in `splits`, or -1 if it is left out.
        labels: The class ids of each example, where they belong to the example as a whole.
        groups: A number that the examples with nearly the same inputs share.

    Attributes:
        wanted: Marks the examples whose ids `problems` needs.
    """

    def __init__(
        self,
        digests: np.ndarray,
        split_of: np.ndarray,
        splits: Sequence[str],
        labels: Labels | None,
        groups: np.ndarray | None = None,
    ) -> None:
        self._split_of, self._splits, self._labels = split_of, list(splits), labels
        ordered = np.sort(digests)
        repeated = np.unique(ordered[1:][ordered[1:] == ordered[:-1]])
        # All that follows works on the repeated examples alone, which are usually few.
        nearest = np.append(repeated, np.uint64(0))[np.searchsorted(repeated, digests)]
        some = np.flatnonzero((nearest == digests) & (split_of >= 0))
        some = some[np.argsort(split_of[some], kind="stable")]
        _, firsts, group_of = np.unique(digests[some], True, True)
        pairs = np.column_stack([some, some[firsts[group_of]]])
        self._leaks = pairs[split_of[pairs[:, 0]] != split_of[pairs[:, 1]]]
        self._conflicts = pairs[:0]
        if labels is not None and len(some):
            self._starts = offsets_of(labels.lengths)
            class_of = labels.ids if (labels.lengths == 1).all() else self._set_numbers(some)
            pairs = pairs[class_of[pairs[:, 0]] != class_of[pairs[:, 1]]]
            # One case for each further label of an input.
            cases = np.column_stack([pairs[:, 1], class_of[pairs[:, 0]]])
            self._conflicts = pairs[np.sort(np.unique(cases, True, axis=0)[1])]
        self.wanted = np.zeros(len(digests), bool)
        for found in (self._leaks, self._conflicts):
            self.wanted[found[:_MOST_LISTED].ravel()] = True

    def problems(self, wanted_ids: Iterable[list[str]], classes: Sequence[str]) -> list[Problem]:
        ids = itertools.chain.from_iterable(wanted_ids)
        id_of = dict(zip(np.flatnonzero(self.wanted).tolist(), ids, strict=True))
        problems = []
        for own, twin, split in self._cases(self._leaks):
            message = (
                f"this {split} example is identical to {id_of[twin]} in {self._split(twin)}, a "
                "leak that flatters the score. Remove one of them."
            )
            problems.append(Problem(id_of[own], "leak", message, "kept", split))
        problems += _the_rest(self._leaks, "leak", "leaks")
        for own, twin, split in self._cases(self._conflicts):
            label, other = ([classes[n] for n in self._ids_of(each)] for each in (own, twin))
            message = (
                f"it is labelled {_spelt(label)}, but it is identical to {id_of[twin]}, which is "
                f"labelled {_spelt(other)}. Remove or correct one; if both are right, the data is "
                "multi-label, and one example should have all the labels."
            )
            problems.append(Problem(id_of[own], "conflicting labels", message, "kept", split))
        return problems + _the_rest(self._conflicts, "conflicting labels", "conflicts")

    def side_tables(self) -> dict[str, bytes]:
        """The files that keep the groups in the store, by name."""
        return {}

    def _ids_of(self, example: int) -> tuple[int, ...]:
        assert self._labels is not None
        return tuple(self._labels.ids[self._starts[example] : self._starts[example + 1]].tolist())

    def _set_numbers(self, some: np.ndarray) -> np.ndarray:
        """For these examples, a number that those with the same labels share."""
        seen: dict[tuple[int, ...], int] = {}
        numbers = np.zeros(len(self._split_of), np.int64)
        numbers[some] = [seen.setdefault(self._ids_of(n), len(seen)) for n in some.tolist()]
        return numbers

    def _split(self, example: int) -> str:
        return self._splits[self._split_of[example]]

    def _cases(self, pairs: np.ndarray) -> Iterator[tuple[int, int, str]]:
        return ((own, twin, self._split(own)) for own, twin in pairs[:_MOST_LISTED].tolist())


def _spelt(names: list[str]) -> str:
    return " and ".join(map(repr, names)) or "with nothing"


def _the_rest(pairs: np.ndarray, kind: str, things: str) -> list[Problem]:
    message = f"{len(pairs) - _MOST_LISTED:,} more {things} are not listed."
    return [Problem("all splits", kind, message, "kept")] if len(pairs) > _MOST_LISTED else []
