"""Roboflow names each augmented copy of a photo NAME_jpg.rf.HASH.jpg.

Within one class the name is enough. But different photos may have had one name, so doubtful pairs
are looked at: a copy still shows the same spots, however it was cropped, turned or tinted.
"""

import re
from collections.abc import Iterator
from typing import NamedTuple

import cv2
import numpy as np
import xxhash

from kerasrec.features.likeness import (
    ODD,
    Fetch,
    Inputs,
    distinct_pairs,
    firsts,
    joined,
    pairs_in_runs,
    sorted_by,
)

_NAME = re.compile(r"([^/\\]+)\.rf\.[0-9A-Za-z]+(?:\.\w+)?$")
# What counters, browsers and frame grabbers call a file.
_STOCK_NAME = re.compile(
    r"(images?|download|frame|unnamed|untitled|maxresdefault|hqdefault)?[-_ ]*\d{0,6}-?_[a-z]+",
    re.I,
)
# Roboflow makes no more copies than the last, and few exports have more than the first.
_FEW_COPIES, _MOST_COPIES = 5, 50
_MOST_LOOKS = 256
_SIDE, _FEWEST_SPOTS, _FEWEST_SHARED_SPOTS = 256, 60, 7


class _Spots(NamedTuple):
    places: np.ndarray
    marks: np.ndarray


def source_of(path: str) -> int:
    """A hash of the NAME in a file's name, odd for a stock name. 0 if Roboflow did not name it."""
    found = ".rf." in path and _NAME.search(path[-300:])
    if not found:
        return 0
    digest = xxhash.xxh3_64_intdigest(found[1].encode(errors="replace"))
    return digest & ~1 | bool(_STOCK_NAME.fullmatch(found[1]))


def join(first: np.ndarray, inputs: Inputs, details: Fetch) -> np.ndarray:
    """Joins the groups of one photo's copies. `first` is each image's group so far."""
    # A flat vector has no width, and is no photo.
    named = np.flatnonzero((inputs.sketches["source"] > 0) & (inputs.sketches["size"][:, 1] > 0))
    if not len(named):
        return first
    sources, origins = inputs.sketches["source"][named], inputs.origins[named].astype(np.uint64)
    kin = firsts((sources * ODD + origins) * ODD + inputs.labels[named].astype(np.uint64))
    counts = np.bincount(kin)[kin]
    # Where a name has more copies than the others of its split, several photos had it.
    is_plain = counts <= _FEW_COPIES
    for origin in np.unique(origins):
        own = origins == origin
        usual = np.median(counts[own & (kin == np.arange(len(kin)))])
        is_plain |= own & (counts <= min(usual, _MOST_COPIES))
    first = _joined_unseen(first, np.column_stack([named[kin], named])[is_plain])
    # Only a name that tells one photo from another holds across splits.
    is_telling = is_plain & (sources % 2 == 0)
    telling = named[is_telling]
    kin = firsts(sources[is_telling] * ODD + inputs.labels[telling].astype(np.uint64))
    first = _joined_unseen(first, np.column_stack([telling[kin], telling]))

    named = named[counts <= _MOST_COPIES]
    order, same = sorted_by(inputs.sketches["source"][named])
    pairs = distinct_pairs(first[named[each]] for each in pairs_in_runs(order, same, _FEW_COPIES))
    pairs = pairs[pairs[:, 0] != pairs[:, 1]]
    verdicts = []

    def spots(numbers: np.ndarray) -> Iterator[list[_Spots]]:
        return ([_spots(each.grey), _spots(each.grey[:, ::-1])] for each in details(numbers))

    def alike(one: int, other: int, own: list[_Spots], others: list[_Spots]) -> bool:
        verdicts.append(any(_may_be_one_photo(own[0], each) for each in others))
        return verdicts[-1]

    # An export that was split anew has thousands of such pairs, and a sample speaks for them.
    is_seen = np.arange(len(pairs)) % (len(pairs) // _MOST_LOOKS + 1) == 0
    first = joined(first, pairs[is_seen], spots, alike, _MOST_LOOKS, np.zeros(len(first)))
    if is_seen.all() or 2 * sum(verdicts) < len(verdicts):
        return first
    return _joined_unseen(first, pairs)


def _joined_unseen(first: np.ndarray, pairs: np.ndarray) -> np.ndarray:
    return joined(first, pairs, iter, lambda *_: True, 1 << 16, np.zeros(len(first)))


def _spots(grey: np.ndarray) -> _Spots:
    scale = _SIDE / max(grey.shape)
    size = [max(round(side * scale), 1) for side in grey.shape[::-1]]
    grey = cv2.equalizeHist(cv2.resize(grey, size, interpolation=cv2.INTER_AREA))
    points, marks = cv2.SIFT_create(300).detectAndCompute(grey, None)
    return _Spots(np.array([point.pt for point in points], np.float32), marks)


def _may_be_one_photo(one: _Spots, other: _Spots) -> bool:
    """With too few spots to tell by, the name decides."""
    if min(len(one.places), len(other.places)) < _FEWEST_SPOTS:
        return True
    matches = cv2.BFMatcher(crossCheck=True).match(one.marks, other.marks)
    best = sorted(matches, key=lambda match: match.distance)[:50]
    if len(best) < _FEWEST_SHARED_SPOTS:
        return False
    own, others = np.transpose([(match.queryIdx, match.trainIdx) for match in best])
    _, fits = cv2.estimateAffine2D(one.places[own], other.places[others])
    if fits is None:
        return False
    # SIFT may give one place several times.
    shared = np.unique(other.places[others][fits[:, 0] > 0], axis=0)
    return len(shared) >= _FEWEST_SHARED_SPOTS
