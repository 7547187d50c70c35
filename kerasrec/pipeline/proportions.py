"""Epochs that draw some examples more often than others, for `balance` and a mix's `weights`.

Examples that are to be drawn alike form a stratum, which has a quota of draws in an epoch. It gives
its examples in one endless round, and each epoch goes on where the last one stopped.
"""

import functools

import numpy as np

from kerasrec.core import seeds
from kerasrec.core.errors import OptionError
from kerasrec.core.pipeline_options import PipelineOptions
from kerasrec.core.splits import TRAIN
from kerasrec.features.reading import StoreReader
from kerasrec.pipeline.joined_store import JoinedStore
from kerasrec.pipeline.stored_labels import StoredLabels, stored_labels
from kerasrec.records.columns import offsets_of
from kerasrec.records.store import Store

# Quotas are rounded up or down by these offsets in turn, so that no stratum is always the loser.
_OFFSETS = (np.arange(256) * 159 % 256 + 0.5) / 256
# Of examples with several classes: each is still drawn about once in ten epochs.
_LEAST_RATE = 0.1
_STRATA_PER_DOUBLING = 8
_FITTING_ROUNDS = 200


class Proportions:
    """Gives the draws of each epoch. There are as many as there are examples.

    A draw is a position, plus the number of examples for each earlier draw of it in that epoch.

    Args:
        strata: A number from 0 for each position, with none left out.
        quotas: The mean number of draws in an epoch for each stratum.
    """

    def __init__(self, strata: np.ndarray, quotas: np.ndarray) -> None:
        self._strata, self._sizes = strata, np.bincount(strata)
        self._bounds = np.append(0, np.cumsum(quotas) * (len(strata) / quotas.sum()))

    def draws(self, seed: int, epoch: int, shuffle: bool) -> np.ndarray:
        """Shuffled, they still take all of a stratum before any of it comes again."""
        count, sizes = len(self._strata), self._sizes
        rounds = np.random.default_rng(seeds.derive(seed, "rounds")).permutation(count)
        rounds = rounds[np.argsort(self._strata[rounds], kind="stable")]
        quotas, earlier = self._quotas(epoch)
        strata = np.repeat(np.arange(len(sizes)), quotas)
        turns, size = np.arange(count) - offsets_of(quotas)[strata], sizes[strata]
        positions = rounds[offsets_of(sizes)[strata] + (earlier[strata] + turns) % size]
        repeats = turns // size
        draws: np.ndarray = positions + repeats * count
        if not shuffle:
            return draws[np.lexsort([repeats, positions])]
        # Each round through a stratum has its own stretch of the epoch.
        start, quota = repeats * size, quotas[strata]
        chance = np.random.default_rng(seeds.derive(seed, epoch, "draws")).random(count)
        return draws[np.argsort((start + chance * np.minimum(size, quota - start)) / quota)]

    def any_position(self, rng: np.random.Generator) -> int:
        """One more draw, for a step that mixes an example with others."""
        return int(np.searchsorted(self._chances, rng.random() * self._chances[-1], "right"))

    @functools.cached_property
    def _chances(self) -> np.ndarray:
        return np.cumsum((np.diff(self._bounds) / self._sizes)[self._strata])

    def _quotas(self, epoch: int) -> tuple[np.ndarray, np.ndarray]:
        """Each stratum's draws in this epoch, and where in its round the earlier ones ended."""
        cycles, turn = divmod(epoch, len(_OFFSETS))
        earlier = np.zeros_like(self._sizes)
        for other in range(len(_OFFSETS) if cycles else turn):
            earlier += self._rounded(other) * ((cycles + (other < turn)) % self._sizes)
        return self._rounded(turn), earlier % self._sizes

    def _rounded(self, turn: int) -> np.ndarray:
        return np.diff((self._bounds + _OFFSETS[turn]).astype(np.int64))


def is_uneven(store: Store, options: PipelineOptions) -> bool:
    """Whether an epoch is other than each example once."""
    return bool(options.training) and (options.balance or _has_weights(store))


def check_balance(reader: StoreReader, options: PipelineOptions) -> None:
    if options.balance and not any(each.entry.leads for each in reader.features):
        raise OptionError(
            f"`balance` draws classes equally often, and {reader.subject} has no target with "
            "classes. Leave it out."
        )


def proportions_of(
    reader: StoreReader, numbers: np.ndarray, options: PipelineOptions
) -> Proportions | None:
    """None if each example is drawn once. Weights are kept, and classes are as even as they let."""
    if not is_uneven(reader.store, options):
        return None
    parts, shares = _parts(reader.store, numbers)
    kinds, rates = np.zeros(len(numbers), np.int64), np.ones(len(numbers))
    if options.balance:
        kinds, rates = _by_class(stored_labels(reader, numbers))
    cells, strata = np.unique(parts * (kinds.max() + 1) + kinds, return_inverse=True)
    quotas = np.bincount(strata, rates)
    if shares is not None:
        part_of, kind_of = np.divmod(cells, kinds.max() + 1)
        of_kinds, quotas = np.bincount(kind_of, quotas), _scaled(quotas, part_of, shares)
        # Where both cannot be had, no class of a part may dwindle to nothing.
        least = _LEAST_RATE * quotas
        for _ in range(_FITTING_ROUNDS):
            quotas = _scaled(_scaled(quotas, kind_of, of_kinds), part_of, shares)
            quotas = _scaled(np.maximum(quotas, least), part_of, shares)
    # As a narrow type, they are sorted by radix.
    return Proportions(strata.astype(np.min_scalar_type(len(cells))), quotas)


def class_counts_of_epoch(store: Store, split: str) -> np.ndarray:
    """A split's counts of each class, or their means in a training epoch that has `weights`."""
    described = store.manifest.splits[split]
    if not (isinstance(store, JoinedStore) and split == TRAIN and _has_weights(store)):
        return np.array(described.class_counts, float)
    counts = np.zeros(len(described.class_counts))
    new_ids = next(join.new_ids for join in store.joins if join.entry.leads)
    for number, part in enumerate(store.parts):
        if own := part.reader.store.manifest.splits.get(split):
            size = own.num_examples
            rate = store.weights[number] * described.num_examples / size if store.weights else 1
            counts[new_ids[number]] += rate * class_counts_of_epoch(part.reader.store, split)
    return counts


def _scaled(quotas: np.ndarray, groups: np.ndarray, totals: np.ndarray) -> np.ndarray:
    sums = np.bincount(groups, quotas)[groups]
    return np.asarray(totals[groups] * np.divide(quotas, sums, out=0 * sums, where=sums > 0))


def _by_class(labels: StoredLabels) -> tuple[np.ndarray, np.ndarray]:
    """For each example, a number that it shares with its like, and how often it is to be drawn.

    It is as if each draw chose a class, and then one of that class's labels, boxes or pixels.
    """
    ids, lengths, amounts = labels
    count, totals = len(lengths), np.bincount(ids, amounts)
    classes, is_bare = int(np.count_nonzero(totals)), lengths == 0
    # Examples with no class keep their share, up to that of a class.
    bare_draws = min(float(is_bare.sum()), count / (classes + 1))
    if lengths.max() <= 1:
        kinds = np.zeros(count, np.int64)
        kinds[~is_bare] = ids + 1
        rates: np.ndarray = (count - bare_draws) / max(classes, 1) / np.bincount(kinds)[kinds]
    else:
        rates = np.bincount(np.repeat(np.arange(count), lengths), amounts / totals[ids], count)
        rates = np.maximum(rates * (count - bare_draws) / classes, _LEAST_RATE)
        kinds = 1 + (np.log2(rates / _LEAST_RATE) * _STRATA_PER_DOUBLING).astype(np.int64)
        kinds[is_bare] = 0
        rates *= (count - bare_draws) / rates[~is_bare].sum()
    rates[is_bare] = bare_draws / max(int(is_bare.sum()), 1)
    return kinds, rates


def _has_weights(store: Store) -> bool:
    return isinstance(store, JoinedStore) and (
        store.weights is not None or any(_has_weights(part.reader.store) for part in store.parts)
    )


def _parts(store: Store, numbers: np.ndarray) -> tuple[np.ndarray, np.ndarray | None]:
    """A number for each record's part, and each such part's share of them if any are weighted."""
    parts = np.zeros(len(numbers), np.int64)
    if not (isinstance(store, JoinedStore) and _has_weights(store)):
        return parts, None
    shares: list[float] = []
    for part, positions, own in store.by_part(numbers):
        inner, inner_shares = _parts(store.parts[part].reader.store, own)
        parts[positions] = len(shares) + inner
        weight = len(own) if store.weights is None else store.weights[part]
        shares += [weight] if inner_shares is None else [*weight * inner_shares]
    if not any(shares):
        raise OptionError("Every part that has these examples has the weight 0. Raise one.")
    return parts, np.divide(shares, sum(shares))
