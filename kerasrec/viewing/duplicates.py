"""A store's duplicates as the report tells them: leaks, conflicting labels and repeats."""

import dataclasses
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from kerasrec.core.splits import TRAIN
from kerasrec.features.reading import StoreReader
from kerasrec.preparing.duplicates import Group, groups_of_stores
from kerasrec.viewing.drawing import Lettering
from kerasrec.viewing.overview import labels_whole_examples
from kerasrec.viewing.page import Card, card_of
from kerasrec.viewing.samples import class_ids, stored_sample
from kerasrec.viewing.texts import own_words

_MOST_DRAWN, _MOST_REPEATS_DRAWN = 24, 6
_MOST_MEMBERS = 3
_SIDE = 240


class DrawnGroup(NamedTuple):
    """`members` are a few of its examples, each as its split, card, image size and own words."""

    members: list[tuple[str, Card, tuple[int, ...], list[str]]]
    size: int
    exact: bool


@dataclasses.dataclass
class Found:
    """How many groups are of one kind, and the first few."""

    count: int
    drawn: list[DrawnGroup]


class Duplicates:
    """A group may be both a leak and a conflict. The `repeats` are the largest of the others.

    Attributes:
        identical: For each split, how many examples are identical to an earlier one of that split.
        near: The same for those that are only nearly identical.
        leaked: For each split, how many examples have a duplicate in train or an earlier split.
    """

    def __init__(self, reader: StoreReader, lettering: Lettering) -> None:
        self._reader, self._lettering = reader, lettering
        self._splits = list(reader.store.manifest.splits)
        self._ends = [reader.store.numbers(split).stop for split in self._splits]
        groups = groups_of_stores([reader])
        self._labels = self._labels_of(groups)
        self.identical, self.near, self.leaked = np.zeros((3, len(self._splits)), int)
        train = self._splits.index(TRAIN) if TRAIN in self._splits else -1
        leaks, conflicts, others = [], [], []
        for group in groups:
            splits = self._split_of(group.numbers).tolist()
            distinct = [split for split, _ in {*zip(splits, group.originals.tolist(), strict=True)}]
            home = train if train in splits else splits[0]
            for split in set(splits):
                self.identical[split] += splits.count(split) - distinct.count(split)
                self.near[split] += distinct.count(split) - 1
                self.leaked[split] += splits.count(split) * (split != home)
            is_leak = splits[0] != splits[-1]
            is_conflict = len({self._labels.get(n) for n in group.numbers.tolist()}) > 1
            leaks += [group] * is_leak
            conflicts += [group] * is_conflict
            others += [group] * (not is_leak and not is_conflict)
        others.sort(key=lambda group: -len(group.numbers))
        self.leaks = self._found(leaks, _MOST_DRAWN)
        self.conflicts = self._found(conflicts, _MOST_DRAWN)
        self.repeats = self._found(others, _MOST_REPEATS_DRAWN)

    def _split_of(self, numbers: np.ndarray) -> np.ndarray:
        return np.searchsorted(self._ends, numbers, side="right")

    def _labels_of(self, groups: Sequence[Group]) -> dict[int, str]:
        """By record number, the classes that belong to an example as a whole."""
        features = [
            each
            for each in self._reader.features
            if each.entry.is_target and labels_whole_examples(each)
        ]
        if not (features and groups):
            return {}
        numbers = np.sort(np.concatenate([group.numbers for group in groups]))
        labels = map(str, class_ids(self._reader, features, numbers))
        return dict(zip(numbers.tolist(), labels, strict=True))

    def _found(self, groups: Sequence[Group], most: int) -> Found:
        return Found(len(groups), [*map(self._drawn, groups[:most])])

    def _drawn(self, group: Group) -> DrawnGroup:
        """Chooses the members that differ in split, in label and in content."""
        numbers = group.numbers.tolist()
        splits = [self._splits[n] for n in self._split_of(group.numbers)]
        chosen = [0]
        for values in (splits, [*map(self._labels.get, numbers)], group.originals, numbers):
            if len({values[at] for at in chosen}) == 1:
                chosen += [at for at, value in enumerate(values) if value != values[0]][:1]
        chosen = sorted(chosen[:_MOST_MEMBERS])
        stored = [stored_sample(self._reader, numbers[at]) for at in chosen]
        words = own_words([sample for sample, _ in stored])
        members = [
            (splits[at], card_of(sample, self._lettering, _SIDE), size, own)
            for at, (sample, size), own in zip(chosen, stored, words, strict=True)
        ]
        return DrawnGroup(members, len(numbers), group.exact)
