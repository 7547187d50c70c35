import itertools

import numpy as np
import pytest

from kerasrec.core import seeds
from kerasrec.preparing.grouping import joined_by_inputs
from kerasrec.preparing.stratifying import Strata, divide_groups


def divide(keys, *arguments, **options):
    return divide_groups(keys, np.arange(len(keys)), *arguments, **options)[1]


def classes(labels):
    return Strata(labels, np.ones(len(labels), int), True)


def shares_of(strata, sides, side):
    own = strata.ids[np.repeat(sides, strata.lengths) == side]
    return np.bincount(own, minlength=strata.ids.max() + 1) / np.bincount(strata.ids)


@pytest.mark.parametrize("seed", range(20))
def test_few_uneven_groups_are_divided_about_as_well_as_they_can_be(seed):
    rng = np.random.default_rng(seed)
    sizes = rng.lognormal(3, 1, 10).astype(int) + 1
    groups = np.repeat(np.arange(10), sizes)
    labels = rng.integers(0, 3, 10)[groups] if seed % 2 else rng.choice(3, len(groups))
    sides = divide(seeds.spread(seed, groups), classes(labels), [0.8, 0.2], first_trains=True)
    assert not set(groups[sides == 0]) & set(groups[sides == 1])
    assert set(labels[sides == 0]) == set(labels)

    held = np.array([*itertools.product([0, 1], repeat=10)])
    table = np.array([np.bincount(groups[labels == n], minlength=10) for n in set(labels)]).T
    has_both = ((held @ table > 0) & ((1 - held) @ table > 0)).all(axis=1)
    errors = np.abs(held @ sizes / sizes.sum() - 0.2)[has_both]
    if (errors < 0.05).any():
        assert set(labels[sides == 1]) == set(labels)
        assert abs(sides.mean() - 0.2) < errors.min() + 0.05


@pytest.mark.parametrize("count", [23, 103, 700])
def test_lone_examples_fill_the_folds_evenly(count):
    labels = np.random.default_rng(count).choice(4, count, p=[0.6, 0.2, 0.15, 0.05])
    folds = divide(seeds.spread(0, np.arange(count)), classes(labels), [0.2] * 5)
    for chosen in (labels >= 0, *(labels == n for n in range(4))):
        assert np.ptp(np.bincount(folds[chosen], minlength=5)) <= 1


def test_every_label_of_many_gets_its_share():
    rng = np.random.default_rng(0)
    marks = rng.random((3000, 20)) < 0.5 / np.arange(1, 21)
    strata = Strata(np.nonzero(marks)[1], marks.sum(axis=1), True)
    folds = divide(seeds.spread(0, rng.integers(0, 600, 3000)), strata, [0.25] * 4)
    for fold in range(4):
        assert np.abs(shares_of(strata, folds, fold) - 0.25).max() < 0.03


def test_groups_with_ranges_of_their_own_cover_the_values():
    rng = np.random.default_rng(0)
    groups = rng.integers(0, 30, 900)
    values = groups + rng.normal(size=900)
    sides = divide(seeds.spread(0, groups), Strata.of(900, None, values), [0.8, 0.2], True)
    held = values[sides == 1]
    assert abs(held.mean() - values.mean()) < 1.5
    assert abs(held.std() - values.std()) < 1.5


def test_a_class_in_one_group_stays_in_train_among_many_groups():
    labels = np.append(np.arange(3000), np.full(3000, 3000))
    sides = divide(seeds.spread(0, np.arange(6000)), classes(labels), [0.8, 0.2], True)
    assert not sides[:3000].any()
    assert sides.mean() == pytest.approx(0.2, abs=0.01)


def test_the_order_of_the_examples_decides_nothing():
    rng = np.random.default_rng(0)
    keys, labels = seeds.spread(0, rng.integers(0, 40, 500)), rng.choice(3, 500)
    order = rng.permutation(500)
    sides = divide(keys, classes(labels), [0.7, 0.3], True)
    assert (divide(keys[order], classes(labels[order]), [0.7, 0.3], True) == sides[order]).all()


def test_groups_are_joined_through_a_chain_of_identical_inputs():
    names = np.random.default_rng(0).permutation(1000)
    keys = seeds.spread(0, np.append(np.repeat(names, 2), 5000))
    digests = seeds.spread(1, np.append((np.arange(2000) + 1) // 2, 5000))
    joined = joined_by_inputs(keys, digests)
    assert len(set(joined[:-1])) == 1
    assert joined[-1] != joined[0]


@pytest.mark.parametrize("seed", range(25))
def test_no_group_is_parted_and_no_side_is_empty_whatever_the_data(seed):
    rng = np.random.default_rng(seed)
    count, k = int(rng.integers(20, 400)), int(rng.integers(2, 6))
    groups = np.minimum(rng.zipf(rng.uniform(1.1, 3), count), 50)
    groups[:k] = np.arange(k)
    inputs = rng.integers(0, count * rng.choice([1, 30]), count)
    lengths = rng.integers(0, 3, count)
    strata = Strata(rng.integers(0, 3, lengths.sum()), lengths, True)
    keys, sides = divide_groups(seeds.spread(0, groups), inputs, strata, [1 / k] * k)
    assert set(sides) == set(range(k))
    assert len({*zip(groups, sides, strict=True)}) == len(set(groups))
    if len(set(keys)) < len(set(groups)):
        assert len({*zip(inputs, sides, strict=True)}) == len(set(inputs))
