"""Identical examples in two splits."""

import itertools
from collections.abc import Iterable, Sequence

import numpy as np

from kerasrec.core.problems import Problem

_MOST_LISTED = 10_000


class Leaks:
    """Pairs each leaked example with its first twin in an earlier split.

    Attributes:
        wanted: Marks the examples whose ids `problems` needs.
    """

    def __init__(self, digests: np.ndarray, split_of: np.ndarray, splits: Sequence[str]) -> None:
        self._split_of, self._splits = split_of, splits
        self.wanted = np.zeros(len(digests), bool)
        self._pairs = np.empty((0, 2), np.int64)
        if len(splits) > 1:
            by_split = np.argsort(split_of, kind="stable")
            _, firsts, group_of = np.unique(digests[by_split], True, True)
            twins = by_split[firsts[group_of]]
            is_leak = split_of[twins] != split_of[by_split]
            self._pairs = np.column_stack([by_split[is_leak], twins[is_leak]])
        self.wanted[self._pairs[:_MOST_LISTED].ravel()] = True

    def problems(self, wanted_ids: Iterable[list[str]]) -> list[Problem]:
        ids = itertools.chain.from_iterable(wanted_ids)
        id_of = dict(zip(np.flatnonzero(self.wanted).tolist(), ids, strict=True))
        problems = []
        for leaked, twin in self._pairs[:_MOST_LISTED].tolist():
            split, other = (self._splits[self._split_of[each]] for each in (leaked, twin))
            message = (
                f"this {split} example is identical to {id_of[twin]} in {other}, a leak that "
                "flatters the score. Remove one of them."
            )
            problems.append(Problem(id_of[leaked], "leak", message, "kept", split))
        if len(self._pairs) > _MOST_LISTED:
            message = f"{len(self._pairs) - _MOST_LISTED:,} more leaks are not listed."
            problems.append(Problem("all splits", "leak", message, "kept"))
        return problems
