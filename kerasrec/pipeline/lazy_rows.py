"""An image on disk, of which only the rows that a step asks for are read, and only when it asks.

The image is cut into a few bands, and each run of bands has a checksum of its own. So any region
takes one read and one check.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
import xxhash

BANDS = 8


def checksums_of_runs(image: np.ndarray) -> np.ndarray:
    """At `[first, last]`, the checksum of those bands and all between them."""
    checksums, height = np.zeros((BANDS, BANDS), "<u8"), _band_height(image.shape)
    for first in range(BANDS):
        digest = xxhash.xxh3_64()
        for last in range(first, BANDS):
            digest.update(image[last * height : (last + 1) * height].reshape(-1).data)
            checksums[first, last] = digest.intdigest()
    return checksums


class LazyRows:
    """Stands where a `LazyJpeg` may.

    Args:
        read_into: Fills an array from this byte of the image on, and says whether it could.
        decode_again: Gives the image from the store, for when what is on disk proves damaged.
    """

    def __init__(
        self,
        dtype: str,
        shape: list[int],
        checksums: np.ndarray,
        read_into: Callable[[np.ndarray, int], bool],
        decode_again: Callable[[], Any],
    ) -> None:
        self.dtype, self.shape = np.dtype(dtype), tuple(shape)
        self.nbytes = math.prod(shape) * self.dtype.itemsize
        self._checksums, self._read_into, self._decode_again = checksums, read_into, decode_again

    def __getitem__(self, region: tuple[slice, slice]) -> np.ndarray:
        (top, bottom, _), height = region[0].indices(self.shape[0]), _band_height(self.shape)
        if top >= bottom:
            return np.empty((0, *self.shape[1:]), self.dtype)[:, region[1]]
        first, last = top // height, (bottom - 1) // height
        start, stop = first * height, min((last + 1) * height, self.shape[0])
        rows = np.empty((stop - start, *self.shape[1:]), self.dtype)
        is_there = self._read_into(rows, start * self.nbytes // self.shape[0])
        if is_there and xxhash.xxh3_64_intdigest(rows.data) == self._checksums.item(first, last):
            return rows[top - start : bottom - start, region[1]]
        return np.asarray(self._decode_again()[region])


def _band_height(shape: tuple[int, ...]) -> int:
    return -(-shape[0] // BANDS)
