"""A JPEG that is decoded only as far, and as finely, as a step needs."""

import math
import re
from typing import Any

import numpy as np
import simplejpeg

from kerasrec.interop.tf_crops import crop_decoder

# Baseline, extended and progressive frames.
_USUAL_FRAMES = (0xC0, 0xC1, 0xC2)
_LOSSLESS_FRAMES = (0xC3, 0xC7, 0xCB, 0xCF)
_FRAMES = {*range(0xC0, 0xD0)} - {0xC4, 0xC8, 0xCC}
# A marker that opens a segment. As decoders do, this passes over padding and stray bytes.
_SEGMENT = re.compile(rb"\xff([^\x00\x01\xd0-\xd8\xff])(..)", re.DOTALL)
# Colour is interpolated from the pixels around.
_MARGIN = 2
# TensorFlow's decoder can skip columns, but is slower a pixel and holds the GIL to copy the file.
_PIXELS_WORTH_AN_OP = 200_000


class LazyJpeg:
    """Slicing gives exactly the pixels of a full decode. `data` must have been checked."""

    dtype = np.dtype(np.uint8)

    def __init__(self, data: bytes, shape: tuple[int, int, int]) -> None:
        self._data, self.shape = data, shape
        self.nbytes = math.prod(shape)
        self._colours = "RGB" if shape[2] == 3 else "GRAY"

    def __getitem__(self, region: tuple[slice, slice]) -> np.ndarray:
        top, bottom, _ = region[0].indices(self.shape[0])
        left, right, _ = region[1].indices(self.shape[1])
        data: Any = self._data
        marker, at = _frame_header(data)
        unwanted = bottom * self.shape[1] - (bottom - top) * (right - left)
        if unwanted > _PIXELS_WORTH_AN_OP and marker in _USUAL_FRAMES and (crop := crop_decoder()):
            start, stop = max(left - _MARGIN, 0), min(right + _MARGIN, self.shape[1])
            window = top, start, bottom - top, stop - start
            return crop(bytes(data), window, self.shape[2])[:, left - start : right - start]
        # A JPEG is read from the top, so a header that claims fewer rows saves the rest.
        rows = bottom + _MARGIN
        if rows < self.shape[0] and marker in _USUAL_FRAMES:
            data = np.frombuffer(data, np.uint8).copy()  # NumPy copies without the GIL.
            data[at], data[at + 1] = divmod(rows, 256)
        pixels = simplejpeg.decode_jpeg(data, self._colours, strict=False)
        return np.asarray(pixels)[top:bottom, region[1]]

    def decode_into(self, pixels: np.ndarray) -> None:
        simplejpeg.decode_jpeg(self._data, self._colours, buffer=pixels.reshape(-1), strict=False)

    def shrunk(self, factor: int) -> np.ndarray:
        """The means of squares of 2, 4 or 8 pixels, which the decoder gets without the pixels."""
        height, width = (-(-side // factor) for side in self.shape[:2])
        return np.asarray(
            simplejpeg.decode_jpeg(self._data, self._colours, min_height=height, min_width=width)
        )


def is_lossless(data: bytes) -> bool:
    return _frame_header(data)[0] in _LOSSLESS_FRAMES


def usual_header(data: bytes) -> bytes:
    """The segments that come before the pixels. Empty for an unusual kind of JPEG."""
    marker, at = _frame_header(data)
    return data[: data.find(b"\xff\xda", at)] if marker in _USUAL_FRAMES else b""


def _frame_header(data: bytes) -> tuple[int | None, int]:
    """The frame's kind, and where its height lies.

    It walks the segments, since a thumbnail inside one of them has a frame header too.
    """
    at = 2
    while found := _SEGMENT.search(data, at):
        if found[1][0] in _FRAMES:
            return found[1][0], found.end() + 1
        at = found.start(2) + max(int.from_bytes(found[2]), 2)
    return None, 0
