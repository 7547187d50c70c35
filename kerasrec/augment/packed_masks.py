"""Instance masks that take a bit for each pixel of their own bounds, and nothing outside them."""

import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import cv2
import numpy as np

from kerasrec.augment.resample import resample
from kerasrec.augment.warp import Warp, bounds

_PATCH_OVERHEAD = 250


class Patch(NamedTuple):
    """One mask within its bounds. `data` is flat bits, or rows of bytes if a value is above 1."""

    top: int
    left: int
    height: int
    width: int
    data: np.ndarray

    @classmethod
    def of(cls, pixels: np.ndarray, top: int = 0, left: int = 0, bit: int = 0) -> "Patch":
        """From uint8 pixels whose corner lies there. A `bit` picks one mask out of a layer."""
        if bit:
            pixels = pixels & bit
        x, y, width, height = cv2.boundingRect(pixels) if pixels.size else (0, 0, 0, 0)
        pixels = pixels[y : y + height, x : x + width]
        is_binary = bit or pixels.max(initial=0) <= 1
        data = np.packbits(pixels, None) if is_binary else pixels.copy()
        return cls(top + y, left + x, height, width, data)

    @property
    def region(self) -> tuple[slice, slice]:
        return slice(self.top, self.top + self.height), slice(self.left, self.left + self.width)

    @property
    def pixels(self) -> np.ndarray:
        if self.data.ndim == 2:
            return self.data
        bits = np.unpackbits(self.data, count=self.height * self.width)
        return bits.reshape(self.height, self.width)


EMPTY = Patch(0, 0, 0, 0, np.empty(0, np.uint8))


class PackedMasks:
    """Stands for a uint8 array of `[objects, height, width]`, which `np.array` makes of it.

    To be moved, masks are drawn as the bits of a few layers, so that one resample moves eight.
    """

    dtype = np.dtype(np.uint8)

    def __init__(self, patches: Sequence[Patch], height: int, width: int) -> None:
        self.patches, self.shape = patches, (len(patches), height, width)

    @classmethod
    def of(cls, masks: Any) -> "PackedMasks":
        if isinstance(masks, PackedMasks):
            return masks
        masks = np.asarray(masks, np.uint8)
        return cls([*map(Patch.of, masks)], *masks.shape[1:])

    @classmethod
    def joined(cls, parts: Sequence[Any]) -> "PackedMasks":
        return cls([p for part in parts for p in cls.of(part).patches], *parts[0].shape[1:])

    def __len__(self) -> int:
        return len(self.patches)

    def __getitem__(self, indices: np.ndarray) -> "PackedMasks":
        return PackedMasks([self.patches[index] for index in indices.tolist()], *self.shape[1:])

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        masks = np.zeros(self.shape, dtype or np.uint8)
        self.draw(masks)
        return masks

    @property
    def nbytes(self) -> int:
        return sum(patch.data.nbytes + _PATCH_OVERHEAD for patch in self.patches)

    @property
    def is_binary(self) -> bool:
        return all(patch.data.ndim == 1 for patch in self.patches)

    def draw(self, zeros: np.ndarray) -> None:
        """Draws as many masks as there is room for, and touches nothing outside their bounds."""
        for mask, patch in zip(zeros, self.patches, strict=False):
            mask[patch.region] = patch.pixels

    def shifted(self, top: int, left: int, height: int, width: int) -> "PackedMasks":
        """The same masks at this place in a larger frame."""
        patches = [p._replace(top=p.top + top, left=p.left + left) for p in self.patches]
        return PackedMasks(patches, height, width)

    def layers(self) -> Iterator[np.ndarray]:
        """Each holds eight binary masks, or else one mask as it is."""
        step = 8 if self.is_binary else 1
        for first in range(0, len(self), step):
            layer = np.zeros(self.shape[1:], np.uint8)
            for place, patch in enumerate(self.patches[first : first + step]):
                layer[patch.region] |= patch.pixels * (1 << place)
            yield layer

    def from_layers(
        self, layers: Any, height: int, width: int, warp: Warp | None = None
    ) -> "PackedMasks":
        """The masks in its `layers` after a move. A `warp` tells where to look for each."""
        step, patches = 8 if self.is_binary else 1, []
        for first, layer in zip(range(0, len(self), step), layers, strict=True):
            for place, (y, x, down, across, _) in enumerate(self.patches[first : first + step]):
                left, top, right, bottom = 0, 0, width, height
                if warp:
                    # Rounding may shift a mask by a pixel before the move, and by one after it.
                    moved = bounds(warp.matrix, (x - 1, y - 1, x + across + 1, y + down + 1))
                    left, top = (max(math.floor(side) - 1, 0) for side in moved[:2])
                    right, bottom = (max(math.ceil(side) + 1, 0) for side in moved[2:])
                bit = 1 << place if step > 1 else 0
                patches.append(Patch.of(layer[top:bottom, left:right], top, left, bit))
        return PackedMasks(patches, height, width)

    def warped(self, warp: Warp, height: int, width: int) -> "PackedMasks":
        def moved(layer: np.ndarray) -> np.ndarray:
            out = np.empty((height, width), np.uint8)
            resample(layer[:, :, None], warp, out[:, :, None], is_mask=True)
            return out

        return self.from_layers(map(moved, self.layers()), height, width, warp)
