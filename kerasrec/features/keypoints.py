"""The keypoints of each object, as `float32 [objects, K, 3]` of pixel x, y and visibility.

A point that is unlabelled, or outside the image, is all zeros.
"""

import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from kerasrec.core.errors import brief, listed
from kerasrec.core.keypoint_options import MOST_KEYPOINTS
from kerasrec.core.problems import Unusable
from kerasrec.features import box_checks

VISIBLE = 2

_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+|\d+|[^\W_]")
_OTHER_SIDE = {"left": "right", "right": "left", "l": "r", "r": "l", "左": "右", "右": "左"}
_WHOLE_SIDE = re.compile("^(left|right)|(left|right)$")
# More names than this that differ only by a number are an outline, whose halves nothing pairs.
_LONGEST_CHAIN = 8


def are_points(value: Any) -> bool:
    """A field of this name with one number or string, for the image or a box, is a plain one."""
    if isinstance(value, str | bytes | Mapping) or not isinstance(value, Iterable):
        return False
    if isinstance(value, np.ndarray) and value.dtype != object:
        return value.ndim > 1
    return not all(np.isscalar(each) or getattr(each, "ndim", 1) == 0 for each in value)


def checked(
    given: Mapping[int, Any],
    count: int,
    scale: np.ndarray,
    size: tuple[int, ...],
    report: box_checks.Report,
) -> np.ndarray | None:
    """Stacks the keypoints of the objects at these positions, or gives None if none has any.

    `count` is K, or 0 if undeclared. `scale` takes x and y to the pixels of an image of `size`.
    A fault costs only the points that have it: the box stays.
    """
    found = {position: _as_rows(value, count) for position, value in given.items()}
    count = count or commonest(len(rows) for rows in found.values() if rows is not None)
    if count > MOST_KEYPOINTS:
        message = f"an object has {count:,} keypoints, past the limit of {MOST_KEYPOINTS:,}."
        raise Unusable("too many keypoints", message)
    points = np.zeros((len(found), count, 3), np.float32)
    for own, (position, rows) in zip(points, found.items(), strict=True):
        faults = []
        if rows is None or len(rows) not in (0, count):
            what = brief(given[position]) if rows is None else f"{len(rows)} points"
            wanted = f"each of {count}" if count else "each"
            message = f"its keypoints are {what}. Give x, y and visibility for {wanted}."
            faults = [("bad keypoints", message)]
        elif len(rows):
            faults = _repair(rows, scale, size)
            own[:] = rows
        for kind, message in faults:
            report(kind, f"{message} They were marked as unlabelled.", "repaired", position)
    return points if any(rows is None or len(rows) for rows in found.values()) and count else None


def commonest(counts: Iterable[int]) -> int:
    """The commonest count above 0, or 0. The larger wins a tie."""
    tally = Counter(filter(None, counts))
    return max(tally, key=lambda count: (tally[count], count), default=0)


def _as_rows(value: Any, count: int) -> np.ndarray | None:
    """One object's `[K, 3]` from rows of two or three numbers, or from COCO's flat list."""
    try:
        rows = np.array([] if value is None else value, np.float64)
    except (TypeError, ValueError, OverflowError):
        return None
    if not rows.size or (rows.ndim == 1 and len(rows) % 3 == 0):
        # Twice K numbers are more likely pairs than two thirds of the points.
        return None if count and rows.size == 2 * count else rows.reshape(-1, 3)
    if rows.ndim != 2 or rows.shape[1] not in (2, 3):
        return None
    if rows.shape[1] == 2:
        return np.column_stack([rows, np.where((rows < 0).any(axis=1), 0, VISIBLE)])
    return rows


def _repair(rows: np.ndarray, scale: np.ndarray, size: tuple[int, ...]) -> list[tuple[str, str]]:
    """Scales one object's points in place, and zeroes the unusable. Returns their faults."""
    (height, width), given = size, rows.copy()
    rows[rows[:, 2] <= 0] = 0
    faults = []

    def drop(marks: Any, kind: str, fault: str) -> None:
        if marks.any():
            numbers, first = listed(np.flatnonzero(marks).tolist(), 5), given[marks][0].tolist()
            faults.append((kind, f"its keypoints {numbers} (from 0), such as {first}, {fault}"))
            rows[marks] = 0

    drop(~np.isfinite(rows).all(axis=1), "keypoint not a number", "hold NaN or infinity.")
    drop(rows[:, 2] > VISIBLE, "bad keypoints", "have a visibility above 2. Give 0, 1 or 2.")
    places = rows[:, :2]
    places *= scale
    if places.max() <= 1 and (places % 1).any() and min(size) > 4:
        drop(rows[:, 2] > 0, "keypoints not in pixels", "look normalised. Give the box's units.")
    inside = np.clip(places, 0, (width, height))
    is_outside = (abs(places - inside) > box_checks.rounding((width, height))[:2]).any(axis=1)
    places[:] = inside
    fault = f"lie outside the {width}x{height} image. Give x and y in the box's units."
    drop(is_outside, "keypoint outside image", fault)
    return faults


def placeholders(count: int) -> list[str]:
    return [f"keypoint_{number}" for number in range(count)]


def mirror_order(names: Sequence[str]) -> list[int] | None:
    """For each name, the index of the one on the other side, or None if the names do not tell."""
    words = [tuple(word.lower() for word in _WORD.findall(name)) for name in names]
    places = {own: index for index, own in enumerate(words)}
    order = []
    for index, own in enumerate(words):
        other = tuple(map(_other_side, own))
        if other not in places and any(word in _OTHER_SIDE for word in own):
            return None
        if other == own and own:
            # As in "lwrist" and "rwrist".
            other = (_OTHER_SIDE.get(own[0][0], own[0][0]) + own[0][1:], *own[1:])
        order.append(places.get(other, index) if other != own else index)
    unpaired = [own for index, own in enumerate(words) if order[index] == index]
    chains = Counter(tuple(word for word in own if not word.isdigit()) for own in unpaired)
    if len(set(order)) < len(order) or max(chains.values(), default=0) > _LONGEST_CHAIN:
        return None
    return order if len(unpaired) < len(names) or len(names) == 1 else None


def _other_side(word: str) -> str:
    return _OTHER_SIDE.get(word) or _WHOLE_SIDE.sub(lambda side: _OTHER_SIDE[side[0]], word, 1)
