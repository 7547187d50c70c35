"""The duplicates that lie in different parts of a combination."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from kerasrec.core.problems import Problem
from kerasrec.core.splits import TRAIN
from kerasrec.features.reading import StoreReader
from kerasrec.pipeline.joined_store import JoinedStore
from kerasrec.preparing.duplicates import groups_of_stores

_MOST_LISTED = 10_000


class Crossing(NamedTuple):
    """An example, and a duplicate of it in another split of another part."""

    own: int
    split: str
    twin: int
    twins_split: str
    exact: bool


def crossings(reader: StoreReader, from_train: bool = False) -> list[Crossing]:
    """Each leak as its held-out example sees it, or else as the other does."""
    store = reader.store
    assert isinstance(store, JoinedStore)
    if len(store.manifest.splits) < 2 or len(store.parts) < 2:
        return []
    (splits, split_of, part_of), found = _places(store, train_first=not from_train), []
    for group in groups_of_stores([reader]):
        firsts: dict[tuple[int, int], tuple[int, int]] = {}
        columns = split_of[group.numbers], part_of[group.numbers], group.numbers, group.originals
        for split_number, part, own, original in sorted(np.column_stack(columns).tolist()):
            for (other_split, other_part), (twin, its_original) in firsts.items():
                if other_split != split_number and other_part != part:
                    sides = own, splits[split_number], twin, splits[other_split]
                    found.append(Crossing(*sides, exact=original == its_original))
                    break
            firsts.setdefault((split_number, part), (own, original))
    return found


def leaks(reader: StoreReader) -> Iterator[Problem]:
    """Those between parts. A part reports its own."""
    found = crossings(reader)
    shown = found[:_MOST_LISTED]
    ids = reader.ids(np.array([(each.own, each.twin) for each in shown], int).ravel())
    for each, where, twin in zip(shown, ids[::2], ids[1::2], strict=True):
        message = (
            f"this {each.split} example is {'identical' if each.exact else 'nearly identical'} to "
            f"{twin} in {each.twins_split}, a leak that flatters the score. Give the combination "
            "drop_duplicates=True, or leave one of them out with `exclude`."
        )
        yield Problem(where, "leak", message, "kept", each.split)
    if rest := len(found) - len(shown):
        yield Problem("all parts", "leak", f"{rest:,} more leaks are not listed.", "kept")


def surplus(reader: StoreReader, held_out: np.ndarray) -> Iterator[tuple[int, str, str]]:
    """The part, split and id of each example whose group another part keeps. Train keeps last.

    Args:
        held_out: Marks the records that are train's in their source.
    """
    store = reader.store
    assert isinstance(store, JoinedStore)
    (splits, split_of, part_of), found = _places(store, train_first=False), []
    split_of[held_out] = len(splits) - 1
    for numbers, _ in groups_of_stores([reader]):
        keeper = numbers[np.lexsort([part_of[numbers], split_of[numbers]])[0]]
        found += numbers[part_of[numbers] != part_of[keeper]].tolist()
    for number, name in zip(found, reader.ids(np.array(found, int)), strict=True):
        yield part_of[number], splits[split_of[number]], name


def _places(store: JoinedStore, train_first: bool) -> tuple[list[str], np.ndarray, np.ndarray]:
    """The splits in order, and each record's place among them and its part."""
    splits = sorted(store.manifest.splits, key=lambda name: (name != TRAIN, name == "test"))
    splits = splits if train_first else splits[::-1]
    split_of = np.empty(store.first_numbers[-1], np.int16)
    for position, split in enumerate(splits):
        split_of[store.numbers(split).start : store.numbers(split).stop] = position
    return splits, split_of, store.origins(np.arange(len(split_of)))[0]
