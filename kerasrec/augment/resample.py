"""Draws an image through a `Warp`: one read of the region needed, and one resample."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import cv2
import numpy as np

from kerasrec.augment.warp import Matrix, Rect, Warp, bounds, inverse, overlap

# The flag for `cv2.resize`, whose plain "nearest" is half a pixel off, then for `cv2.warpAffine`.
INTERPOLATIONS = {
    "bilinear": (cv2.INTER_LINEAR, cv2.INTER_LINEAR),
    "bicubic": (cv2.INTER_CUBIC, cv2.INTER_CUBIC),
    "nearest": (cv2.INTER_NEAREST_EXACT, cv2.INTER_NEAREST),
}
BLACK = (0.0, 0.0, 0.0)
# Interpolation reads two pixels an axis, so shrinking by more than half would skip some.
_ALIASES_BELOW = 0.5 - 1e-9
_BLUR_BELOW = 2 / 3
_LARGE_PHOTO_PIXELS = 1_000_000
# Intel's IPP does an upright warp in half the time of `cv2.resize`. OpenCV's own code takes thrice.
_WARPS_FASTER = cv2.ipp.useIPP() and (cv2.getVersionMajor(), cv2.getVersionMinor()) >= (5, 1)
_BILINEAR_FROM_RESULT = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP, cv2.BORDER_REPLICATE

Pixels = tuple[int, int, int, int]
# Fills its second argument from the image that is its first. Both are HWC.
Paint = Callable[[Any, np.ndarray], Any]


def resample(
    image: Any, warp: Warp, out: np.ndarray, *, is_mask: bool = False, uncovered: int = 0
) -> None:
    """Fills `out`, which has the image's dtype. Both are HWC; `image` may be lazy.

    `uncovered` is what a mask holds where the warp shows nothing of it.
    """
    resampler(image.shape, warp, out.shape, is_mask=is_mask, uncovered=uncovered)(image, out)


def resampler(
    shape: tuple[int, ...],
    warp: Warp,
    out_shape: tuple[int, ...],
    *,
    is_mask: bool = False,
    uncovered: int = 0,
    may_decode_small: bool = False,
) -> Paint:
    """Does the arithmetic of `resample` now, and returns the work on the pixels.

    `may_decode_small` lets a large lazy image shrink itself, which changes its pixels a little.
    """
    fill = (float(uncovered),) * 3 if is_mask else warp.fill or BLACK
    interpolation = "nearest" if is_mask else warp.interpolation
    source, window = warp.source_rect(), warp.window
    if warp.cuts:
        window = overlap(_grown(bounds(warp.matrix, source), 1), window)
    left, top, right, bottom = target = _rounded(window)
    a, b, _, d, e, _ = warp.matrix
    scale = min(math.hypot(a, d), math.hypot(b, e))
    aliases = scale < _ALIASES_BELOW and interpolation != "nearest"
    region = _rounded(source)
    if left >= right or top >= bottom:
        return lambda _, out: _paint(out, fill)
    if not (warp.cuts or aliases) and math.dist(source + window, region + target) < 1e-6:
        paint = _resizer(shape, region, target, a < 0, e < 0, interpolation)
    else:
        # An upright picture's edge is the edge of `out`. A tilted one's is the end of the slice.
        limit = region if warp.cuts else _covering(source, shape)
        needed = _grown(bounds(inverse(warp.matrix), target), 2 / min(scale, 1))
        x0, y0, x1, y1 = region = _covering(overlap(needed, limit), shape)
        if x0 >= x1 or y0 >= y1:
            return lambda _, out: _paint(out, fill)
        flag = INTERPOLATIONS[interpolation][1]
        paint = _warper(warp, region, target, flag, fill, aliases, may_decode_small)
    if right - left == out_shape[1] and bottom - top == out_shape[0]:
        return paint
    return inset(paint, target, fill)


def inset(paint: Paint, target: Pixels, fill: tuple[float, ...]) -> Paint:
    """Paints only the target, and fills the margins around it."""
    left, top, right, bottom = target

    def with_margins(image: Any, out: np.ndarray) -> None:
        rows = out[top:bottom]
        for margin in (out[:top], out[bottom:], rows[:, :left], rows[:, right:]):
            _paint(margin, fill)
        paint(image, rows[:, left:right])

    return with_margins


def fetched(pixels: np.ndarray) -> np.ndarray:
    """Reads an image in one sweep. A tilted warp gets it from main memory at half its speed."""
    cv2.sumElems(pixels)
    return pixels


def _resizer(
    shape: tuple[int, ...],
    region: Pixels,
    target: Pixels,
    mirror: bool,
    upend: bool,
    interpolation: str,
) -> Paint:
    """For whole pixels that go to whole pixels."""
    x0, y0, x1, y1 = region
    rows, columns = slice(y0, y1), slice(x0, x1)
    own_size, size = (x1 - x0, y1 - y0), (target[2] - target[0], target[3] - target[1])
    # A whole image gets the very pixels of `cv2.resize`, which a user's other code may use.
    is_crop = own_size != (shape[1], shape[0])
    if _WARPS_FASTER and is_crop and own_size != size and interpolation == "bilinear":
        a, e = own_size[0] / size[0], own_size[1] / size[1]
        a, c = (-a, own_size[0]) if mirror else (a, 0)
        e, f = (-e, own_size[1]) if upend else (e, 0)
        back = _for_opencv((a, 0, c, 0, e, f))
        return lambda image, out: cv2.warpAffine(
            image[rows, columns], back, size, out, *_BILINEAR_FROM_RESULT
        )

    def resize(image: Any, out: np.ndarray) -> None:
        pixels = image[rows, columns]
        if own_size != size:
            cv2.resize(pixels, size, out, 0, 0, INTERPOLATIONS[interpolation][0])
            pixels = out
        if mirror or upend:
            cv2.flip(pixels, -1 if mirror and upend else int(mirror), out)
        elif pixels is not out:
            out[...] = pixels

    return resize


def _warper(
    warp: Warp,
    region: Pixels,
    target: Pixels,
    flag: int,
    fill: tuple[float, ...],
    aliases: bool,
    may_decode_small: bool,
) -> Paint:
    x0, y0, x1, y1 = region
    left, top, right, bottom = target
    size, whole, cuts = (right - left, bottom - top), warp.matrix, warp.cuts
    border = cv2.BORDER_CONSTANT if cuts else cv2.BORDER_REPLICATE
    matrix = _between(whole, x0, y0, left, top)
    reduction = _reduction(y1 - y0, x1 - x0, matrix) if aliases else None
    direct = _for_opencv(reduction.rest if reduction else matrix)

    def decoded_small(image: Any, factor: int) -> tuple[np.ndarray, np.ndarray]:
        x, y = x0 // factor, y0 // factor
        pixels = image.shrunk(factor)[y : -(-y1 // factor), x : -(-x1 // factor)]
        a, b, c, d, e, f = _between(whole, x * factor, y * factor, left, top)
        moved = (a * factor, b * factor, c, d * factor, e * factor, f)
        less = _reduction(pixels.shape[0], pixels.shape[1], moved)
        return less.apply(pixels), _for_opencv(less.rest)

    def paint(image: Any, out: np.ndarray) -> None:
        factor = _decoding_factor(image, whole) if aliases and may_decode_small else 1
        pixels, rest = decoded_small(image, factor) if factor > 1 else (image[y0:y1, x0:x1], direct)
        if reduction and factor == 1:
            pixels = reduction.apply(pixels)
        elif cuts and flag != cv2.INTER_NEAREST:
            fetched(pixels)
        cv2.warpAffine(pixels, rest, size, out, flag, border, fill)
        for cut in cuts[1:]:
            _paint_outside(out, _between(whole, 0, 0, left, top), cut, fill)

    return paint


def _decoding_factor(image: Any, matrix: Matrix) -> int:
    """How much of the shrinking to leave to the decoder. `_Reduction` keeps the last halving."""
    if not hasattr(image, "shrunk") or image.shape[0] * image.shape[1] < _LARGE_PHOTO_PIXELS:
        return 1
    a, b, _, d, e, _ = matrix
    scale = max(math.hypot(a, d), math.hypot(b, e))
    return next((factor for factor in (8, 4, 2) if scale * factor < _ALIASES_BELOW), 1)


class _Reduction(NamedTuple):
    """Averages pairs of pixels until the resample that is left, `rest`, cannot skip any."""

    # The rows and columns to read, and the factors for x and y.
    halvings: list[tuple[int, int, float, float]]
    blur: tuple[int, int]
    rest: Matrix

    def apply(self, pixels: np.ndarray) -> np.ndarray:
        for height, width, fx, fy in self.halvings:
            pixels = _halved(pixels[:height, :width], fx, fy)
        return cv2.GaussianBlur(pixels, self.blur, 0) if 3 in self.blur else pixels


def _reduction(height: int, width: int, matrix: Matrix) -> _Reduction:
    a, b, c, d, e, f = matrix
    halvings = []
    while True:
        fx = 0.5 if math.hypot(a, d) < _ALIASES_BELOW and width > 1 else 1
        fy = 0.5 if math.hypot(b, e) < _ALIASES_BELOW and height > 1 else 1
        if fx == fy == 1:
            break
        # An odd last row or column would be averaged with nothing.
        height, width = int(height * fy), int(width * fx)
        halvings.append((round(height / fy), round(width / fx), fx, fy))
        a, b, d, e = a / fx, b / fy, d / fx, e / fy
    # An axis that was never halved is left as sharp as it would be in a milder shrink.
    across = 3 if math.hypot(a, d) < _BLUR_BELOW and a != matrix[0] else 1
    down = 3 if math.hypot(b, e) < _BLUR_BELOW and e != matrix[4] else 1
    return _Reduction(halvings, (across, down), (a, b, c, d, e, f))


def _halved(pixels: np.ndarray, fx: float, fy: float) -> np.ndarray:
    """`cv2.resize` is slow where it halves the height alone."""
    if fx == 1:
        # The quarter rounds a half upwards, as `cv2.resize` does.
        nudge = 0.25 if pixels.dtype == np.uint8 else 0
        return cv2.addWeighted(pixels[::2], 0.5, pixels[1::2], 0.5, nudge)
    return cv2.resize(pixels, None, None, fx, fy, cv2.INTER_LINEAR)


def _paint_outside(
    out: np.ndarray, matrix: Matrix, cut: tuple[Matrix, Rect], fill: tuple[float, ...]
) -> None:
    """Hides what a frame between two tilts had cut off. `matrix` leads from the source to `out`."""
    a, b, c, d, e, f = inverse(matrix)
    columns = np.arange(out.shape[1], dtype=np.float32) + 0.5
    rows = np.arange(out.shape[0], dtype=np.float32)[:, None] + 0.5
    (g, h, i, j, k, m), (left, top, right, bottom) = cut
    x = (g * a + h * d) * columns + ((g * b + h * e) * rows + g * c + h * f + i)
    y = (j * a + k * d) * columns + ((j * b + k * e) * rows + j * c + k * f + m)
    out[(x < left) | (x > right) | (y < top) | (y > bottom)] = _as_pixel(fill, out)


def _paint(region: np.ndarray, fill: tuple[float, ...]) -> None:
    if region.size:
        region[...] = 0 if fill == BLACK else _as_pixel(fill, region)


def _as_pixel(fill: tuple[float, ...], image: np.ndarray) -> Any:
    values = fill[: image.shape[2]]
    if image.dtype == np.uint8:
        values = tuple(min(max(round(value), 0), 255) for value in values)
    # One number fills many times faster than a row of them.
    return values if len(set(values)) > 1 else values[0]


def _between(matrix: Matrix, x0: int, y0: int, left: int, top: int) -> Matrix:
    """The matrix from a slice that starts at (x0, y0) to one that starts at (left, top)."""
    a, b, c, d, e, f = matrix
    return a, b, a * x0 + b * y0 + c - left, d, e, d * x0 + e * y0 + f - top


def _for_opencv(matrix: Matrix) -> np.ndarray:
    """OpenCV puts whole coordinates at the centres of pixels."""
    a, b, c, d, e, f = matrix
    return np.array((a, b, c + (a + b - 1) / 2, d, e, f + (d + e - 1) / 2), float).reshape(2, 3)


def _grown(rect: Rect, by: float) -> Rect:
    return rect[0] - by, rect[1] - by, rect[2] + by, rect[3] + by


def _rounded(rect: Rect) -> Pixels:
    return round(rect[0]), round(rect[1]), round(rect[2]), round(rect[3])


def _covering(rect: Rect, shape: tuple[int, ...]) -> Pixels:
    """The pixels of the image that a rectangle touches."""
    x0, y0, x1, y1 = overlap(_grown(rect, -1e-6), (0, 0, shape[1], shape[0]))
    return math.floor(x0), math.floor(y0), math.ceil(x1), math.ceil(y1)
