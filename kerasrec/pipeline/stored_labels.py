"""The classes in each stored example, for whatever chooses examples by class."""

import weakref
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import numpy as np

from kerasrec.core.machine import usable_cores
from kerasrec.features.labels import Labels
from kerasrec.features.mask import FittedMask
from kerasrec.features.reading import StoreReader, parse_example
from kerasrec.pipeline.joined_store import JoinedStore
from kerasrec.records.columns import offsets_of

# The side tables of the leading feature: every class id end to end, and how many a record has.
CLASS_IDS, CLASS_LENGTHS = "class-ids", "class-lengths"


class StoredLabels(NamedTuple):
    """The class ids of examples end to end: one for each label, box or class in a mask.

    Attributes:
        lengths: How many ids each example has.
        amounts: For each id, 1, or the share of its mask that the class covers.
    """

    ids: np.ndarray
    lengths: np.ndarray
    amounts: np.ndarray

    @property
    def labels(self) -> Labels:
        return Labels([], self.ids, self.lengths)

    def of(self, rows: np.ndarray) -> "StoredLabels":
        lengths = self.lengths[rows]
        shifts = offsets_of(self.lengths)[rows] - offsets_of(lengths)[:-1]
        places = np.repeat(shifts, lengths) + np.arange(lengths.sum())
        return StoredLabels(self.ids[places], lengths, self.amounts[places])


_known: "weakref.WeakKeyDictionary[StoreReader, dict[str, StoredLabels]]"
_known = weakref.WeakKeyDictionary()


def stored_labels(reader: StoreReader, numbers: np.ndarray) -> StoredLabels:
    """Of the feature that gives `info.class_names`. Each split is read at most once."""
    store, found, positions = reader.store, [], []
    if isinstance(store, JoinedStore):
        new_ids = next(join.new_ids for join in store.joins if join.entry.leads)
        for part, own_positions, own in store.by_part(numbers):
            labels = stored_labels(store.parts[part].reader, own)
            found.append(labels._replace(ids=new_ids[part][labels.ids]))
            positions.append(own_positions)
    else:
        known = _known.setdefault(reader, {})
        for split in store.manifest.splits:
            whole = store.numbers(split)
            if len(own := np.flatnonzero((numbers >= whole.start) & (numbers < whole.stop))):
                if split not in known:
                    known[split] = _read(reader, np.arange(whole.start, whole.stop))
                found.append(known[split].of(numbers[own] - whole.start))
                positions.append(own)
    return found[0] if len(found) == 1 else _joined(found).of(np.argsort(np.concatenate(positions)))


def _joined(parts: list[StoredLabels]) -> StoredLabels:
    return StoredLabels(*map(np.concatenate, zip(*parts, strict=True)))


def _read(reader: StoreReader, numbers: np.ndarray) -> StoredLabels:
    store, leader = reader.store, next(each for each in reader.features if each.entry.leads)
    key = leader.class_key

    def parsed(block: np.ndarray) -> Any:
        return reader.fetch(
            block, lambda records: parse_example(records, {key: leader.spec()[key]})
        )

    def of_ids(block: np.ndarray) -> StoredLabels:
        found = parsed(block)
        splits = found.get(f"{key}/splits", np.arange(len(block) + 1))
        return _whole(found[key], np.diff(splits))

    def of_masks(block: np.ndarray) -> StoredLabels:
        masks = map(leader.getters(parsed(block))[key], range(len(block)))
        return _joined([_shares(mask, leader) for mask in masks])

    if isinstance(leader, FittedMask):
        with ThreadPoolExecutor(usable_cores()) as pool:
            return _joined([*pool.map(of_masks, store.blocks(numbers))])
    ids, lengths = store.side_table(CLASS_IDS), store.side_table(CLASS_LENGTHS)
    if ids is not None and lengths is not None:
        return _whole(ids, lengths).of(numbers)
    return _joined([*map(of_ids, store.blocks(numbers))])


def _whole(ids: np.ndarray, lengths: np.ndarray) -> StoredLabels:
    return StoredLabels(
        ids.astype(np.int32), lengths.astype(np.int32), np.ones(len(ids), np.float32)
    )


def _shares(mask: np.ndarray, feature: Any) -> StoredLabels:
    # Masks are mostly long runs, which are far quicker to count than pixels.
    flat = mask.ravel()
    ends = np.append(np.flatnonzero(flat[1:] != flat[:-1]), flat.size - 1)
    counts = flat[ends] != feature.ignore_id
    pixels = np.bincount(flat[ends][counts], np.diff(ends, prepend=-1)[counts])
    ids = np.flatnonzero(pixels).astype(np.int32)
    shares = (pixels[ids] / flat.size).astype(np.float32)
    return StoredLabels(ids, np.array([len(ids)], np.int32), shares)
