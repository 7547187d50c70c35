"""Tells a copy of an image from a look-alike, by their pixels.

Resizing and compression leave small errors all over an image, in step with its local contrast.
A look-alike differs by more than that, or else in one place only, as a form with another number.
"""

from typing import NamedTuple

import cv2
import numpy as np

from kerasrec.core.signatures import is_jpeg
from kerasrec.features.image_storage import Link, Stored
from kerasrec.features.lazy_jpeg import LazyJpeg

LARGEST_SIDE = 512
# An image of at most this many pixels has little detail to tell a copy by.
TINY = 32 * 32
_COLOUR_SIDE = 12
# These are in levels of 255. The last two shrink with the contrast of a dim image.
_MOST_TINT, _NOISE, _LEAST_TEXTURE = 24, 16, 0.5
_LEAST_CORRELATION = 0.7
# Where levels span less than the first, a texture stronger than the second must be shared too.
_CALM_RANGE, _CALM_TEXTURE, _CALM_CORRELATION = 32, 0.7, 0.3
# A blurred image has less texture than the first, and more shape than the second, in levels.
_BLURRED_TEXTURE, _LEAST_SHAPE, _SHAPE_SIDE = 1.2, 1.5, 48
# Errors are shares of the local contrast. The usual one has a limit for no tiny image, one and two.
_USUAL_ERRORS = (0.19, 0.035, 0.015)
_WORST_ERROR, _WORST_OVER_USUAL, _SLACK = 1.2, 18, 0.2


class Detail(NamedTuple):
    """What is compared of an image. `colours` is a small grid of mean colours."""

    grey: np.ndarray
    colours: np.ndarray

    @classmethod
    def of(cls, image: Stored) -> "Detail":
        data = image.data.read() if isinstance(image.data, Link) else image.data
        height, width, channels = image.shape
        factor = next((n for n in (8, 4, 2) if min(height, width) >= n * LARGEST_SIDE), 1)
        if factor > 1 and image.encoding == "encoded" and is_jpeg(data):
            pixels = LazyJpeg(data, (height, width, channels)).shrunk(factor)
        else:
            pixels = _as_bytes(image._replace(data=data).pixels(None))
        grey = cv2.cvtColor(pixels, cv2.COLOR_RGB2GRAY) if channels == 3 else pixels[..., 0]
        sampled = cv2.resize(pixels, (16 * _COLOUR_SIDE,) * 2) if grey.size > TINY else pixels
        colours = _shrunk(sampled, _COLOUR_SIDE, _COLOUR_SIDE)
        return cls(_shrunk(grey, *np.minimum(grey.shape, LARGEST_SIDE)), np.atleast_3d(colours))

    @property
    def is_drawing(self) -> bool:
        """Whether most of it is one plain ground."""
        return bool(np.bincount(self.grey.ravel() >> 3).max() > self.grey.size / 2)

    def mirrored(self, axis: int | None) -> "Detail":
        return self if axis is None else Detail(*(np.flip(each, axis).copy() for each in self))


def is_copy(one: Detail, other: Detail) -> bool:
    height, width = np.minimum(one.grey.shape, other.grey.shape).tolist()
    tints = [each.colours - each.colours.mean(axis=2, keepdims=True) for each in (one, other)]
    if np.abs(tints[0] - tints[1]).max() > _MOST_TINT:
        return False
    greys = [_shrunk(each.grey, height, width) for each in (one, other)]
    contrast = max(int(np.ptp(each)) for each in greys) / 255
    a, b = (cv2.GaussianBlur(each.astype(np.float32), (5, 5), 1) for each in greys)
    if not _share_texture(a, b, contrast):
        return False
    error = cv2.blur(cv2.absdiff(a, b), (5, 5))[::2, ::2]
    edges = cv2.morphologyEx(cv2.max(a, b), cv2.MORPH_GRADIENT, np.ones((3, 3)))
    edges = cv2.blur(edges, (5, 5))[::2, ::2]
    shares = error / (edges + _NOISE * contrast)
    usual = np.median(shares[edges >= min(edges.mean(), edges.max())])
    tiny_ones = sum(each.grey.size <= TINY for each in (one, other))
    worst_allowed = min(_WORST_ERROR, _SLACK + _WORST_OVER_USUAL * usual)
    return bool(usual <= _USUAL_ERRORS[tiny_ones] and shares.max() <= worst_allowed)


def _share_texture(a: np.ndarray, b: np.ndarray, contrast: float) -> bool:
    """Two shots of a bare wall agree in everything but their noise."""
    textures = _texture(a), _texture(b)
    # A logo or a frame that both have would outweigh the texture of all the rest.
    is_calm = cv2.morphologyEx(cv2.max(a, b), cv2.MORPH_GRADIENT, np.ones((11, 11))) < _CALM_RANGE
    if is_calm.mean() > 0.25:
        weaker, correlation = _likeness(*(each[is_calm] for each in textures))
        if weaker > _CALM_TEXTURE and correlation < _CALM_CORRELATION:
            return False
    weaker, correlation = _likeness(*textures)
    # A blurred image has only noise for a texture too, but unlike a wall it shows something.
    if weaker < _BLURRED_TEXTURE and min(a.shape) >= _SHAPE_SIDE:
        shapes = _texture(_shrunk(a, _SHAPE_SIDE, _SHAPE_SIDE))[4:-4, 4:-4]
        if shapes.std() >= _LEAST_SHAPE:
            return True
    return weaker > _LEAST_TEXTURE * contrast and correlation >= _LEAST_CORRELATION


def _likeness(one: np.ndarray, other: np.ndarray) -> tuple[float, float]:
    """The strength of the weaker of two textures, and their correlation."""
    own, others, apart = cv2.norm(one), cv2.norm(other), cv2.norm(one, other)
    correlation = (own**2 + others**2 - apart**2) / (2 * own * others or 1)
    return min(own, others) / one.size**0.5, correlation


def _texture(grey: np.ndarray) -> np.ndarray:
    return cv2.subtract(grey, cv2.blur(grey, (9, 9)))


def _shrunk(pixels: np.ndarray, height: int, width: int) -> np.ndarray:
    return cv2.resize(pixels, (int(width), int(height)), interpolation=cv2.INTER_AREA)


def _as_bytes(pixels: np.ndarray) -> np.ndarray:
    """Floats are taken to run to 1 or to 255 if they fit, and else to fill their own range."""
    if pixels.dtype == np.uint8:
        return pixels
    least, most = float(pixels.min()), float(pixels.max())
    if least >= 0 and most <= 255:
        least, most = 0, 255 if most > 1 else 1
    return np.rint((pixels - np.float64(least)) * (255 / (most - least or 1))).astype(np.uint8)
