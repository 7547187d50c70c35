"""An example as one run of bytes.

Its head is the length of a JSON header, that header, and its arrays. Large images come after that.
"""

import json
import math
from collections.abc import Callable, Collection
from typing import Any

import numpy as np

from kerasrec.augment.packed_masks import PackedMasks, Patch
from kerasrec.augment.scene import Example
from kerasrec.features.lazy_jpeg import LazyJpeg
from kerasrec.pipeline.lazy_rows import BANDS, checksums_of_runs

# Makes what stands for an image from its key, dtype, shape, first byte and checksums.
Lazy = Callable[[str, str, list[int], int, np.ndarray], Any]

_LENGTH_BYTES = 4
_ALIGNMENT = 64
# A smaller image is not worth a read of its own.
_SMALLEST_IN_TAIL = 256 << 10
# A smaller array is copied out, or a batch's boxes would keep all its decoded images alive.
_SMALLEST_SHARE_VIEWED = 1 / 8


class PackedExample:
    """Equal examples give equal bytes.

    Args:
        images: The keys of the values that go after the head if they are large.

    Attributes:
        content: The bytes.
        head_bytes: How many of them must be read at once. They hold the checksums of the rest.
    """

    def __init__(self, example: Example, images: Collection[str] = ()) -> None:
        self._arrays: list[tuple[int, Any]] = []
        self._array_bytes = 0
        described, tail, tail_bytes = [], [], 0
        for key, value in example.items():
            if key in images and value.nbytes >= _SMALLEST_IN_TAIL:
                checksums = np.zeros((BANDS, BANDS), "<u8")
                place = [value.dtype.str, [*map(int, value.shape)], tail_bytes]
                described.append([key, {"rows": [key, *place, self._described(checksums)]}])
                tail.append((tail_bytes, value, checksums))
                tail_bytes += _aligned(value.nbytes)
            else:
                described.append([key, self._described(value)])
        text = json.dumps(described)
        text = text.ljust(_aligned(_LENGTH_BYTES + len(text)) - _LENGTH_BYTES)
        header = len(text).to_bytes(_LENGTH_BYTES, "little") + text.encode()
        self.head_bytes = len(header) + self._array_bytes
        self.content = np.empty(self.head_bytes + tail_bytes, np.uint8)
        self.content[: len(header)] = np.frombuffer(header, np.uint8)
        for start, value, checksums in tail:
            checksums[...] = checksums_of_runs(self._put(value, self.head_bytes + start))
        for start, value in self._arrays:
            self._put(value, len(header) + start)

    def _described(self, value: Any) -> Any:
        """JSON's own values stand for themselves, and any other is an object with one key."""
        if isinstance(value, np.ndarray | np.generic | LazyJpeg):
            start = self._array_bytes
            self._arrays.append((start, value))
            self._array_bytes += _aligned(value.nbytes)
            kind = "scalar" if isinstance(value, np.generic) else "array"
            return {kind: [value.dtype.str, [*map(int, value.shape)], start]}
        if isinstance(value, PackedMasks):
            patches = [[*map(int, p[:4]), self._described(p.data)] for p in value.patches]
            return {"masks": [patches, *map(int, value.shape[1:])]}
        if isinstance(value, list | tuple):
            parts = [*map(self._described, value)]
            return parts if isinstance(value, list) else {"tuple": parts}
        return value

    def _put(self, value: Any, start: int) -> np.ndarray:
        stop = start + value.nbytes
        array = self.content[start:stop].view(value.dtype).reshape(value.shape)
        if isinstance(value, LazyJpeg):
            value.decode_into(array)
        else:
            array[...] = value
        self.content[stop : _aligned(stop)] = 0
        return array


def unpacked(content: np.ndarray, head_bytes: int, lazy: Lazy | None = None) -> Example:
    """The example from its bytes, or from its head and `lazy`. Large arrays are read-only."""
    view = content.data.toreadonly()
    body = _LENGTH_BYTES + int.from_bytes(view[:_LENGTH_BYTES], "little")

    def value_of(described: dict[str, Any]) -> Any:
        ((kind, parts),) = described.items()
        if kind == "tuple":
            return tuple(parts)
        if kind == "masks":
            return PackedMasks([Patch(*each) for each in parts[0]], *parts[1:])
        if kind == "rows":
            key, dtype, shape, start, checksums = parts
            if lazy:
                return lazy(key, dtype, shape, head_bytes + start, checksums)
            parts = dtype, shape, head_bytes + start - body
        dtype, shape, start = parts
        array = np.frombuffer(view, dtype, math.prod(shape), body + start).reshape(shape)
        if kind == "scalar":
            return array[()]
        return array.copy() if array.nbytes < _SMALLEST_SHARE_VIEWED * len(view) else array

    return dict(json.loads(str(view[_LENGTH_BYTES:body], "ascii"), object_hook=value_of))


def _aligned(size: int) -> int:
    return size + -size % _ALIGNMENT
