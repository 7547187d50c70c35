"""Divides whole groups among sides, each of which is to have its share of every class.

Groups are first dealt out like cards, class by class. Then single moves and swaps mend what
uneven groups have spoilt, starting with the groups that weigh most. Nothing is random: the order
comes from the groups' keys, so the result is the same everywhere.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from kerasrec.core import seeds
from kerasrec.core.errors import OptionError
from kerasrec.features.labels import Labels
from kerasrec.preparing.grouping import joined_by_inputs
from kerasrec.preparing.holdout import quantile_bins

# The cost of a division is the squared error of each side's share of the examples, and these:
_CLASS_WEIGHT = 0.1  # times the same error, averaged over the classes
_CLASS_MISSING = 0.08  # times the share of the classes that a side lacks
_CLASS_UNTRAINED = 5.0  # in its place, for the train side of a hold-out
_SIDE_EMPTY = 20.0
# What it is worth to keep identical inputs together: a share that is off by ten points.
_INPUTS_PARTED = 0.02
# Every swap among this many groups is weighed at once.
_AT_ONCE = 256
_MOST_ROUNDS, _MOST_STEPS = 16, 150
# About what an error of a hundredth of a per cent costs.
_LEAST_GAIN = 1e-8
# With few groups, the result depends much on the start.
_FEW_GROUPS, _STARTS = 64, 12
# Costs are rounded, so that the last bits of a machine's arithmetic break no tie.
_DECIMALS = 13


class Strata(NamedTuple):
    """What every side should have its share of: any number of ids for each example."""

    ids: np.ndarray
    lengths: np.ndarray
    are_classes: bool

    @classmethod
    def of(cls, count: int, labels: Labels | None, values: np.ndarray | None) -> "Strata":
        """From the classes of `count` examples, or else from a number for each, if any."""
        if labels:
            return cls(labels.ids, labels.lengths, True)
        if values is None:
            return cls(np.empty(0, int), np.zeros(count, int), False)
        # Fine bins know nothing of their neighbours, so each value is in coarse ones too.
        bins = quantile_bins(values)
        width = int(bins.max()) + 1
        ids = np.column_stack([bins * 2 // width, 2 + bins * 5 // width, 7 + bins])
        return cls(ids.ravel(), np.full(count, 3), False)

    def refuse_classes_as_groups(self, keys: np.ndarray) -> None:
        if self.are_classes and len(self.ids) and (keys != keys[0]).any():
            holders = self.holders(keys, int(self.ids.max()) + 1)
            if holders.max() == 1 and holders.sum() > 1:
                raise OptionError(
                    "Each class lies in a single group, so a model would be scored only on classes "
                    "that it never saw. Add data, or give `group_by` smaller groups."
                )

    def holders(self, keys: np.ndarray, count: int) -> np.ndarray:
        """For each of `count` ids, how many different keys its examples have."""
        group_of = np.unique(keys, return_inverse=True)[1]
        pairs = np.unique(np.repeat(group_of, self.lengths) * count + self.ids)
        return np.bincount(pairs % count, minlength=count)


def divide_groups(
    keys: np.ndarray,
    inputs: np.ndarray,
    strata: Strata,
    shares: Sequence[float],
    first_trains: bool = False,
) -> tuple[np.ndarray, np.ndarray]:
    """The keys that were divided, and each example's side as a position in `shares`.

    Args:
        keys: A 64-bit hash for each example, which those of one group share.
        inputs: What identical examples share. Their groups are joined where that does little
            harm, for a few stock phrases can chain every author to every other.
        first_trains: Whether side 0 is the one to train on, which must have every class.
    """
    joined = joined_by_inputs(keys, inputs)
    cost, sides = _best_division(joined, strata, shares, first_trains)
    if cost > _INPUTS_PARTED and joined is not keys:
        other_cost, others = _best_division(keys, strata, shares, first_trains)
        if other_cost + _INPUTS_PARTED < cost:
            return keys, others
    return joined, sides


def _best_division(
    keys: np.ndarray, strata: Strata, shares: Sequence[float], first_trains: bool
) -> tuple[float, np.ndarray]:
    distinct, group_of = np.unique(keys, return_inverse=True)
    division = _Division(group_of, strata, np.array(shares), first_trains)
    starts = range(_STARTS if len(distinct) <= _FEW_GROUPS else 1)
    results = (division.solve(seeds.spread(start, distinct), bool(start)) for start in starts)
    cost, sides = min(results, key=lambda result: result[0])
    return cost, sides[group_of]


class _Division:
    """A sparse table with a row for each group, and a column for each stratum.

    Its last column counts the examples themselves, and the one before it those with no stratum.
    """

    def __init__(
        self, group_of: np.ndarray, strata: Strata, shares: np.ndarray, first_trains: bool
    ) -> None:
        self.shares, self.first_trains, self.sizes = shares, first_trains, np.bincount(group_of)
        present, ids = np.unique(strata.ids, return_inverse=True)
        width = len(present) + 2
        cells = [
            np.repeat(group_of, strata.lengths) * width + ids,
            group_of[strata.lengths == 0] * width + width - 2,
            group_of * width + width - 1,
        ]
        filled, counts = np.unique(np.concatenate(cells), return_counts=True)
        self.rows, self.columns = np.divmod(filled, width)
        self.starts = np.searchsorted(self.rows, np.arange(len(self.sizes) + 1))
        self.totals = np.bincount(self.columns, counts, width)
        each = 1 / max(len(present), 1)
        scales = np.sqrt(np.append(np.full(width - 1, _CLASS_WEIGHT * each), 1))
        self.values = counts / self.totals[self.columns] * scales[self.columns]
        self.targets = np.outer(shares, scales * (self.totals > 0))
        self.if_missing = np.zeros((len(shares), width))
        if strata.are_classes:
            self.if_missing[:, :-2] = _CLASS_MISSING * each
            self.if_missing[0, :-2] = (_CLASS_UNTRAINED if first_trains else _CLASS_MISSING) * each
        self.if_missing[:, -1] = _SIDE_EMPTY

    def solve(self, ranks: np.ndarray, is_shuffled: bool) -> tuple[float, np.ndarray]:
        """The cost and each group's side. `ranks` order the groups that are otherwise alike."""
        by_rank = np.argsort(ranks)
        sides = self._deal(by_rank, is_shuffled)
        cells, shape = sides[self.rows] * len(self.totals) + self.columns, self.targets.shape
        errors = np.bincount(cells, self.values, self.targets.size).reshape(shape) - self.targets
        holders = np.bincount(cells, minlength=self.targets.size).reshape(shape)
        weights = np.bincount(self.rows, self.values**2)
        by_weight, half = by_rank[np.argsort(-weights[by_rank], kind="stable")], _AT_ONCE // 2
        if len(sides) <= _AT_ONCE:
            self._improve(by_weight, sides, errors, holders)
        for start in range(0, half * _MOST_ROUNDS if len(sides) > _AT_ONCE else 0, half):
            # Heavy groups decide the most, and any others can make up for them.
            some = [
                each.take(range(start, start + half), mode="wrap") for each in (by_weight, by_rank)
            ]
            self._improve(np.unique(some), sides, errors, holders)
        cost = (errors**2).sum() + self.if_missing[holders == 0].sum()
        return round(float(cost), _DECIMALS), sides

    def _deal(self, order: np.ndarray, is_shuffled: bool) -> np.ndarray:
        rarity = np.argsort(np.argsort(self.totals, kind="stable"))
        rarest = np.minimum.reduceat(rarity[self.columns], self.starts[:-1])
        if not is_shuffled:
            order = order[np.lexsort((-self.sizes[order], rarest[order]))]
        sides = np.zeros(len(order), np.int64)
        if not self.first_trains:
            sides[order] = np.arange(len(order)) % len(self.shares)
            return sides
        is_sole = (np.bincount(self.columns, minlength=len(self.totals)) == 1) & (
            self.if_missing[0] > 0
        )
        order = order[~np.isin(order, self.rows[is_sole[self.columns]])]
        share = min(self.shares[1] * self.sizes.sum() / max(self.sizes[order].sum(), 1), 1)
        sides[order] = np.diff(np.floor(np.arange(len(order) + 1) * share + 0.5))
        return sides

    def _improve(
        self, groups: np.ndarray, sides: np.ndarray, errors: np.ndarray, holders: np.ndarray
    ) -> None:
        """Makes the best move or swap among these groups while one lowers the cost, in place."""
        cells = np.concatenate([np.arange(*self.starts[n : n + 2]) for n in groups])
        columns, places = np.unique(self.columns[cells], return_inverse=True)
        every = np.arange(len(groups))
        table = np.zeros((len(groups), len(columns)))
        table[np.repeat(every, np.diff(self.starts)[groups]), places] = self.values[cells]
        has, products, if_missing = 1.0 * (table > 0), table @ table.T, self.if_missing[:, columns]
        for _ in range(_MOST_STEPS):
            side, counts = sides[groups], holders[:, columns]
            # What a side would lose with a group, as that is its last of a class.
            at_risk = ((counts == 1) & (if_missing > 0)).any(axis=0)
            losses = has[:, at_risk] * (if_missing * (counts == 1))[:, at_risk][side]
            pulls = 2 * table @ errors[:, columns].T
            leaving = 2 * products.diagonal() - pulls[every, side] + losses.sum(axis=1)
            moves = leaving[:, None] + pulls - has @ (if_missing * (counts == 0)).T
            moves[every, side] = np.inf
            halves = moves[:, side] - 2 * products - losses @ has[:, at_risk].T
            moves, swaps = moves.round(_DECIMALS), (halves + halves.T).round(_DECIMALS)
            if min(moves.min(), swaps.min()) > -_LEAST_GAIN:
                return
            if moves.min() <= swaps.min():
                changes = [divmod(int(moves.argmin()), len(self.shares))]
            else:
                one, other = divmod(int(swaps.argmin()), len(groups))
                changes = [(one, side[other]), (other, side[one])]
            for row, new in changes:
                for place, sign in ((side[row], -1), (new, 1)):
                    errors[place, columns] += sign * table[row]
                    holders[place, columns] += sign * (table[row] > 0)
                sides[groups[row]] = new
