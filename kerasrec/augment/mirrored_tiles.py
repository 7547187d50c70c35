"""How many mirror images of a picture can be in view after an affine transform.

A reflecting border tiles the plane with the picture, and albumentations keeps a box's copy in a
tile if the upright rectangle around that copy meets the result. So the tiles whose own rectangle
meets the result bound the copies. Lengths here are in widths and heights of the picture.

A range is an array whose first axis holds its least and its most value.
"""

import functools
import math
from typing import NamedTuple

import numpy as np

# An overlap of rounding error alone leaves no box.
_SLIVER = 1e-9
_MOST_TILES_TRIED = 1000
_ROUNDS, _SPLITS_A_ROUND = 32, 512


class Motion(NamedTuple):
    """The range of each parameter. Angles are in radians, and `aspect` is height over width."""

    angle: tuple[float, float]
    scale_x: tuple[float, float]
    scale_y: tuple[float, float]
    shear_x: tuple[float, float]
    shear_y: tuple[float, float]
    shift_x: tuple[float, float]
    shift_y: tuple[float, float]
    aspect: tuple[float, float]

    @property
    def is_upright(self) -> bool:
        return not any((*self.angle, *self.shear_x, *self.shear_y))


@functools.lru_cache(256)
def most_tiles(motion: Motion, one_scale: bool, pixel: float | None) -> float:
    """An upper bound, or infinity. `pixel` is a pixel's length if the result fits the picture."""
    if min(*motion.scale_x, *motion.scale_y) <= 0:
        return math.inf
    if max(map(abs, (*motion.shear_x, *motion.shear_y))) >= math.pi / 2:
        return math.inf
    if motion.is_upright and pixel is None:
        return _in_a_line(motion.scale_x, motion.shift_x) * _in_a_line(
            motion.scale_y, motion.shift_y
        )

    # The count over a range of parameters is too high by less the narrower that range is. So the
    # ranges with the highest counts are halved, until one motion is seen to reach the highest.
    ranges = np.array(motion, float).T[:, :, None]
    if one_scale:
        ranges[:, 2] = 1
    counts, seen = _counts(ranges, one_scale, pixel), 1.0
    for _ in range(_ROUNDS):
        if counts.max() <= seen:
            break
        order = np.argsort(-counts, kind="stable")[: np.count_nonzero(counts > seen)]
        halves, rest = _halved(ranges[..., order[:_SPLITS_A_ROUND]]), order[_SPLITS_A_ROUND:]
        points = np.stack([halves[0, :, :16]] * 2)
        seen = max(seen, _counts(points, one_scale, pixel).max())
        ranges = np.concatenate([halves, ranges[..., rest]], axis=-1)
        counts = np.concatenate([_counts(halves, one_scale, pixel), counts[rest]])
    return max(seen, counts.max())


def most_tiles_shrunk_to_fit(angle: tuple[float, float], aspect: tuple[float, float]) -> int:
    """For `SafeRotate`, which shows only tiles in the picture's own row and column."""
    corner = _size(_sine(2 * np.array(angle)))[1] / 2
    return 1 + 2 * math.ceil(corner * aspect[1]) + 2 * math.ceil(corner / aspect[0])


def _in_a_line(scale: tuple[float, float], shift: tuple[float, float]) -> int:
    each_way = (
        math.ceil((0.5 + max(way, 0)) / scale[0] - 0.5 - _SLIVER) for way in (shift[1], -shift[0])
    )
    return min(1 + sum(each_way), 1 + math.ceil(1 / scale[0] - _SLIVER))


def _halved(ranges: np.ndarray) -> np.ndarray:
    """Cuts each in two along its widest parameter; scales and the aspect count by their ratio."""
    widths = ranges[1] - ranges[0]
    widths[[1, 2, 7]] /= ranges[0, [1, 2, 7]]
    # An angle moves tiles along both axes at once.
    widths[0] *= 2
    widest, each = widths.argmax(axis=0), np.arange(ranges.shape[-1])
    lower, upper = ranges.copy(), ranges.copy()
    lower[1, widest, each] = upper[0, widest, each] = ranges[:, widest, each].mean(axis=0)
    return np.concatenate([lower, upper], axis=-1)


def _counts(ranges: np.ndarray, one_scale: bool, pixel: float | None) -> np.ndarray:
    """For each set of ranges, the tiles that some motion within it might show."""
    angle, scale_x, scale_y, shear_x, shear_y, *shifts, aspect = ranges.transpose(1, 0, 2)
    scale_y = scale_x if one_scale else scale_y
    sin, cos = _sine(angle), _sine(angle + math.pi / 2)
    shear_x, shear_y = np.tan(shear_x), np.tan(shear_y)
    # Where one step to the right, and one step down, lead: shear @ rotation @ scale.
    matrix = [
        [
            _times(cos - _times(shear_x, sin)[::-1], scale_x),
            _times(sin + _times(shear_x, cos), scale_y * aspect),
        ],
        [
            _times(_times(shear_y, cos) - sin[::-1], scale_x / aspect[::-1]),
            _times(_times(shear_y, sin) + cos, scale_y),
        ],
    ]
    sizes = np.array([[_size(entry) for entry in row] for row in matrix])
    least_half, half = sizes.sum(axis=1).transpose(1, 0, 2) / 2
    if pixel is None:
        view, frame = np.full_like(half, 0.5), 0.5 + np.abs(shifts).max(axis=1)
    else:
        shifts = [np.zeros_like(angle)] * 2
        view, frame = half + 2 * pixel, np.maximum(half + pixel, 1 - least_half)

    # albumentations mirrors only as far as it takes to cover both the old and the new frame.
    x, y = np.maximum(frame, half)
    area = _size(_times(shear_x, shear_y) - 1)[0] * scale_x[0] * scale_y[0]
    (a, b), (c, d) = sizes[:, :, 1]
    with np.errstate(divide="ignore"):
        far = np.ceil(np.array([d * x + b * y, c * x + a * y]) / area - 0.5 - _SLIVER)
    counts = (2 * far + 1).prod(axis=0)
    tried = counts <= _MOST_TILES_TRIED
    if not tried.any():
        return counts
    across, down = (np.arange(-most, most + 1) for most in far[:, tried].max(axis=1))
    columns, rows = across[:, None, None], down[:, None]
    shown = (abs(columns) <= far[0, tried]) & (abs(rows) <= far[1, tried])
    for (right, below), shift, limit in zip(matrix, shifts, (view + half)[:, tried], strict=True):
        by_column = [columns * end for end in right[:, tried]]
        by_row = [rows * end for end in below[:, tried]]
        # Columns and rows meet only in the comparisons, so no large array of numbers is made.
        shown &= np.minimum(*by_column) < limit - shift[0, tried] - _SLIVER - np.minimum(*by_row)
        shown &= np.maximum(*by_column) > _SLIVER - limit - shift[1, tried] - np.maximum(*by_row)
    counts[tried] = shown.sum(axis=(0, 1))
    return counts


def _times(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    products = first[:, None] * second
    return np.array([products.min(axis=(0, 1)), products.max(axis=(0, 1))])


def _size(values: np.ndarray) -> np.ndarray:
    return np.array([np.maximum(values[0], -values[1]).clip(0), abs(values).max(axis=0)])


def _sine(angle: np.ndarray) -> np.ndarray:
    def passes(point: float) -> np.ndarray:
        return (point - angle[0]) % math.tau <= angle[1] - angle[0]

    ends = np.sin(angle)
    least = np.where(passes(-math.pi / 2), -1, ends.min(axis=0))
    return np.array([least, np.where(passes(math.pi / 2), 1, ends.max(axis=0))])
