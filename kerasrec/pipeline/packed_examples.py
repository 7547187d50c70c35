"""An example as one run of bytes: the length of a JSON header, that header, and its arrays."""

import json
import math
from typing import Any

import numpy as np

from kerasrec.augment.packed_masks import PackedMasks, Patch
from kerasrec.augment.scene import Example
from kerasrec.features.lazy_jpeg import LazyJpeg

_LENGTH_BYTES = 4
_ALIGNMENT = 64
# A smaller array is copied out, or a batch's boxes would keep all its decoded images alive.
_SMALLEST_SHARE_VIEWED = 1 / 8


class PackedExample:
    """Tells its size before any JPEG is decoded. Equal examples give equal bytes."""

    def __init__(self, example: Example) -> None:
        self._arrays: list[tuple[int, Any]] = []
        self._array_bytes = 0
        text = json.dumps([[key, self._described(value)] for key, value in example.items()])
        text = text.ljust(_aligned(_LENGTH_BYTES + len(text)) - _LENGTH_BYTES)
        self._header = len(text).to_bytes(_LENGTH_BYTES, "little") + text.encode()
        self.nbytes = len(self._header) + self._array_bytes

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

    def content(self) -> np.ndarray:
        content = np.empty(self.nbytes, np.uint8)
        content[: len(self._header)] = np.frombuffer(self._header, np.uint8)
        body = content[len(self._header) :]
        for start, value in self._arrays:
            stop = start + value.nbytes
            array = body[start:stop].view(value.dtype).reshape(value.shape)
            if isinstance(value, LazyJpeg):
                value.decode_into(array)
            else:
                array[...] = value
            body[stop : _aligned(stop)] = 0
        return content


def unpacked(content: np.ndarray) -> Example:
    """The example whose `PackedExample.content` this is. Its large arrays are read-only."""
    view = content.data.toreadonly()
    body = _LENGTH_BYTES + int.from_bytes(view[:_LENGTH_BYTES], "little")

    def value_of(described: dict[str, Any]) -> Any:
        ((kind, parts),) = described.items()
        if kind == "tuple":
            return tuple(parts)
        if kind == "masks":
            return PackedMasks([Patch(*each) for each in parts[0]], *parts[1:])
        dtype, shape, start = parts
        array = np.frombuffer(view, dtype, math.prod(shape), body + start).reshape(shape)
        if kind == "scalar":
            return array[()]
        return array.copy() if array.nbytes < _SMALLEST_SHARE_VIEWED * len(view) else array

    return dict(json.loads(str(view[_LENGTH_BYTES:body], "ascii"), object_hook=value_of))


def _aligned(size: int) -> int:
    return size + -size % _ALIGNMENT
