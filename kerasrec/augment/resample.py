"""Draws an image through a `Warp`: one read of the region needed, and one resample."""

import math
from typing import Any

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

Pixels = tuple[int, int, int, int]


def resample(
    image: Any,
    warp: Warp,
    out: np.ndarray,
    *,
    is_mask: bool = False,
    uncovered: int = 0,
    may_decode_small: bool = False,
) -> None:
    """Fills `out`, which has the image's dtype. Both are HWC; `image` may be lazy.

    `uncovered` is what a mask holds where the warp shows nothing of it.
    `may_decode_small` lets a large lazy image shrink itself, which changes its pixels a little.
    """
    fill = (float(uncovered),) * 3 if is_mask else warp.fill or BLACK
    interpolation = "nearest" if is_mask else warp.interpolation
    source, window = warp.source_rect(), warp.window
    if warp.cuts:
        window = overlap(_grown(bounds(warp.matrix, source), 1), window)
    left, top, right, bottom = target = _rounded(window)
    if right - left < out.shape[1] or bottom - top < out.shape[0]:
        for margin in (out[:top], out[bottom:], out[top:bottom, :left], out[top:bottom, right:]):
            _paint(margin, fill)
        out = out[top:bottom, left:right]
    if not out.size:
        return

    a, b, _, d, e, _ = warp.matrix
    scale = min(math.hypot(a, d), math.hypot(b, e))
    aliases = scale < _ALIASES_BELOW and interpolation != "nearest"
    x0, y0, x1, y1 = region = _rounded(source)
    if not (warp.cuts or aliases) and math.dist(source + window, region + target) < 1e-6:
        _resize(image[y0:y1, x0:x1], out, a < 0, e < 0, INTERPOLATIONS[interpolation][0])
        return

    # An upright picture's edge is the edge of `out`. A tilted one is edged by the end of the slice.
    limit = region if warp.cuts else _covering(source, image.shape)
    needed = _grown(bounds(inverse(warp.matrix), target), 2 / min(scale, 1))
    x0, y0, x1, y1 = _covering(overlap(needed, limit), image.shape)
    if x0 >= x1 or y0 >= y1:
        _paint(out, fill)
        return
    factor = _decoding_factor(image, warp.matrix) if aliases and may_decode_small else 1
    if factor > 1:
        x0, y0 = x0 // factor, y0 // factor
        pixels = image.shrunk(factor)[y0 : -(-y1 // factor), x0 : -(-x1 // factor)]
        a, b, c, d, e, f = _between(warp.matrix, x0 * factor, y0 * factor, left, top)
        matrix = (a * factor, b * factor, c, d * factor, e * factor, f)
    else:
        pixels, matrix = image[y0:y1, x0:x1], _between(warp.matrix, x0, y0, left, top)
    if aliases:
        pixels, matrix = _reduce(pixels, matrix)
    elif not is_mask:
        # The warp reads main memory slowly: copying first, in one sweep, halves its time.
        pixels = pixels.copy()
    border = cv2.BORDER_CONSTANT if warp.cuts else cv2.BORDER_REPLICATE
    flag = INTERPOLATIONS[interpolation][1]
    cv2.warpAffine(pixels, _for_opencv(matrix), out.shape[1::-1], out, flag, border, fill)
    for cut in warp.cuts[1:]:
        _paint_outside(out, _between(warp.matrix, 0, 0, left, top), cut, fill)


def _resize(pixels: np.ndarray, out: np.ndarray, mirror: bool, upend: bool, flag: int) -> None:
    if pixels.shape != out.shape:
        cv2.resize(pixels, out.shape[1::-1], out, 0, 0, flag)
        pixels = out
    if mirror or upend:
        cv2.flip(pixels, -1 if mirror and upend else int(mirror), out)
    elif pixels is not out:
        out[...] = pixels


def _decoding_factor(image: Any, matrix: Matrix) -> int:
    """How much of the shrinking to leave to the decoder. `_reduce` keeps the last halving."""
    if not hasattr(image, "shrunk") or image.shape[0] * image.shape[1] < _LARGE_PHOTO_PIXELS:
        return 1
    a, b, _, d, e, _ = matrix
    scale = max(math.hypot(a, d), math.hypot(b, e))
    return next((factor for factor in (8, 4, 2) if scale * factor < _ALIASES_BELOW), 1)


def _reduce(pixels: np.ndarray, matrix: Matrix) -> tuple[np.ndarray, Matrix]:
    """Averages pairs of pixels until the resample that is left cannot skip any."""
    a, b, c, d, e, f = matrix
    while True:
        fx = 0.5 if math.hypot(a, d) < _ALIASES_BELOW and pixels.shape[1] > 1 else 1
        fy = 0.5 if math.hypot(b, e) < _ALIASES_BELOW and pixels.shape[0] > 1 else 1
        if fx == fy == 1:
            break
        height, width = pixels.shape[:2]
        # An odd last row or column would be averaged with nothing.
        pixels = pixels[: height - (fy < 1) * (height % 2), : width - (fx < 1) * (width % 2)]
        pixels = cv2.resize(pixels, None, None, fx, fy, cv2.INTER_LINEAR)
        a, b, d, e = a / fx, b / fy, d / fx, e / fy
    kernel = [3 if scale < _BLUR_BELOW else 1 for scale in (math.hypot(a, d), math.hypot(b, e))]
    # An axis that was never halved is left as sharp as it would be in a milder shrink.
    kernel = [kernel[0] if a != matrix[0] else 1, kernel[1] if e != matrix[4] else 1]
    if 3 in kernel:
        pixels = cv2.GaussianBlur(pixels, kernel, 0)
    return pixels, (a, b, c, d, e, f)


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
    return np.array(((a, b, c + (a + b - 1) / 2), (d, e, f + (d + e - 1) / 2)), np.float64)


def _grown(rect: Rect, by: float) -> Rect:
    return rect[0] - by, rect[1] - by, rect[2] + by, rect[3] + by


def _rounded(rect: Rect) -> Pixels:
    return round(rect[0]), round(rect[1]), round(rect[2]), round(rect[3])


def _covering(rect: Rect, shape: tuple[int, ...]) -> Pixels:
    """The pixels of the image that a rectangle touches."""
    x0, y0, x1, y1 = overlap(_grown(rect, -1e-6), (0, 0, shape[1], shape[0]))
    return math.floor(x0), math.floor(y0), math.ceil(x1), math.ceil(y1)
