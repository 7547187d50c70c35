"""Turns a mask into the one polygon that a row of YOLO holds."""

from collections import defaultdict

import cv2
import numpy as np

from kerasrec.augment.packed_masks import Patch
from kerasrec.core.problems import Unusable
from kerasrec.features import masks

# A mask may end this many pixels short of its box only because a thin tip covers no pixel.
_LONGEST_TIP = 2


def rings_of(patch: Patch) -> list[np.ndarray]:
    """The outline of each part and each hole, along the edges of the pixels. The longest first."""
    if not patch.pixels.size:
        return []
    # OpenCV goes through the centres of the outer pixels. At twice the size those round to corners.
    doubled = patch.pixels.repeat(2, axis=0).repeat(2, axis=1)
    contours, _ = cv2.findContours(doubled, cv2.RETR_LIST, cv2.CHAIN_APPROX_SIMPLE)
    rings = [(each[:, 0] + 1) // 2 + (patch.left, patch.top) for each in contours]
    rings = [ring[(ring != np.roll(ring, 1, axis=0)).any(axis=1)] for ring in rings]
    return sorted(rings, key=len, reverse=True)


def joined(rings: list[np.ndarray]) -> np.ndarray:
    """One ring that visits the others along lines of no width, and so covers the same pixels."""
    first, detours = rings[0], defaultdict[int, list[np.ndarray]](list)
    for ring in rings[1:]:
        start = _nearest(first, ring[_nearest(ring, first[_nearest(first, ring[0])])])
        entry = _nearest(ring, first[start])
        detours[start] += [ring[entry:], ring[: entry + 1], first[start : start + 1]]
    starts = sorted(detours)
    *pieces, rest = np.split(first, [start + 1 for start in starts])
    both = zip(pieces, starts, strict=True)
    return np.concatenate([*(each for p, at in both for each in (p, *detours[at])), rest])


def fitted_to(box: np.ndarray, ring: np.ndarray) -> tuple[np.ndarray, bool]:
    """Readers take a polygon's extent as its box, so this makes them equal if they nearly are.

    Returns the ring, and whether they now agree.
    """
    ring, agree = ring.astype(float), True
    for axis, sign, edge in zip((0, 1, 0, 1), (-1, -1, 1, 1), box, strict=True):
        tip = int((sign * ring[:, axis]).argmax())
        gap = sign * (edge - ring[tip, axis])
        if -1 < gap < 0:
            ring[sign * ring[:, axis] > sign * edge, axis] = edge
        elif 0 < gap <= _LONGEST_TIP:
            spike = ring[[tip, tip]]
            spike[1, axis] = edge
            ring = np.insert(ring, tip, spike, axis=0)
        else:
            agree = agree and gap == 0
    return ring, agree


def covers(shares: list[float], runs: bytes, size: tuple[int, int]) -> bool:
    """Whether a ring, in shares of the sides, is filled as exactly this mask."""
    try:
        return masks.encode({"polygons": [shares], "relative": True}, size, size, size) == runs
    except Unusable:
        return False


def _nearest(ring: np.ndarray, point: np.ndarray) -> int:
    return int(np.abs(ring - point).sum(axis=1).argmin())
