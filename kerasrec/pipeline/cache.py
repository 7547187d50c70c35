"""Decoded examples, kept in memory while they fit a budget. The rest are decoded each epoch."""

import math
import threading
import weakref
from collections.abc import Callable, Mapping, Sequence

import numpy as np

from kerasrec.augment.packed_masks import PackedMasks
from kerasrec.augment.scene import Example
from kerasrec.core import machine
from kerasrec.features.feature import Arrays, Field
from kerasrec.features.lazy_jpeg import LazyJpeg

# The dict, the id and the array headers of one example.
_EXAMPLE_OVERHEAD = 700
# NumPy asks for huge pages for an array of this size, and gets them for the part that is aligned.
# Small pages, each faulted in by itself, take a fifth of a first epoch.
_SLAB_BYTES, _HUGE_PAGE_BYTES = 16 << 20, 2 << 20


class Budget:
    """Bytes that caches may take. With no size it is a share that all of them draw on."""

    _lock = threading.RLock()
    _sharing: "weakref.WeakSet[Budget]" = weakref.WeakSet()

    def __init__(self, size: int | None = None) -> None:
        self.used = 0
        self._peers: weakref.WeakSet[Budget] = weakref.WeakSet() if size else self._sharing
        with self._lock:
            self._peers.add(self)
        self.size = size or machine.free_memory() // 4

    def take(self, unit: int, most: int = 1) -> int:
        """Takes as many units of this size as fit, up to `most`, and returns their number."""
        with self._lock:
            room = self.size - sum(peer.used for peer in self._peers)
            count = max(min(room // unit, most), 0)
            self.used += count * unit
            return count


class RowCache:
    """Finished rows of the first positions in big arrays, so that a batch is one gather."""

    def __init__(
        self, fields: Mapping[str, Field], count: int, budget: Budget, object_bytes: int = 0
    ) -> None:
        row_bytes = sum(math.prod(s) * np.dtype(dtype).itemsize for s, dtype in fields.values())
        self._budget, self._count = budget, count
        self._capacity = budget.take(row_bytes + object_bytes + 1, count)
        self._rows = {n: np.empty((self._capacity, *s), dtype) for n, (s, dtype) in fields.items()}
        # The place past the capacity stands for every position that does not fit.
        self._is_filled = np.zeros(self._capacity + 1, bool)

    @property
    def held(self) -> int:
        return int(self._is_filled.sum())

    def fetch(
        self, positions: np.ndarray, load: Callable[[np.ndarray], Arrays]
    ) -> tuple[Arrays, np.ndarray | None]:
        """Arrays that hold these positions' rows, and where in them (None if just in order)."""
        is_missing = ~self._is_filled.take(positions, mode="clip")
        if not is_missing.any():
            return self._rows, positions
        missing = positions[is_missing]
        fresh = load(missing)
        fits = missing < self._capacity
        for name, rows in self._rows.items():
            rows[missing[fits]] = fresh[name] if fits.all() else fresh[name][fits]
        self._is_filled[missing[fits]] = True
        if is_missing.all():
            return fresh, None
        held = positions[~is_missing]
        joined = {
            name: np.concatenate([fresh[name], rows[held]]) for name, rows in self._rows.items()
        }
        return joined, np.argsort(np.argsort(~is_missing, kind="stable"))


class ExampleCache:
    """Examples of any shape by position. Their arrays are read-only."""

    def __init__(self, budget: Budget) -> None:
        self._budget = budget
        self._examples: dict[int, Example] = {}
        self._slabs = _Slabs()
        self.is_full = False

    @property
    def held(self) -> int:
        return len(self._examples)

    def holds(self, positions: Sequence[int]) -> list[bool]:
        return [*map(self._examples.__contains__, positions)]

    def get(self, position: int) -> Example | None:
        return self._examples.get(position)

    def offer(self, position: int, example: Example) -> Example:
        """Keeps the example if it fits, and returns it. A JPEG is decoded only to be kept."""
        if self.is_full or position in self._examples:
            return example
        arrays = {n: v for n, v in example.items() if isinstance(v, np.ndarray | LazyJpeg)}
        size = _EXAMPLE_OVERHEAD + sum(value.nbytes for value in arrays.values())
        size += sum(v.nbytes for v in example.values() if isinstance(v, PackedMasks))
        if not self._budget.take(size):
            self.is_full = True
            return example
        kept = example | {name: self._slabs.copy_of(value) for name, value in arrays.items()}
        self._examples[position] = kept
        return kept


class _Slabs:
    """Read-only arrays, cut one after another from large allocations."""

    def __init__(self) -> None:
        self._rest = np.empty(0, np.uint8)
        self._lock = threading.Lock()

    def copy_of(self, value: np.ndarray | LazyJpeg) -> np.ndarray:
        array = self._taken(value.nbytes).view(value.dtype).reshape(value.shape)
        if isinstance(value, LazyJpeg):
            value.decode_into(array)
        else:
            array[...] = value
        array.flags.writeable = False
        return array

    def _taken(self, size: int) -> np.ndarray:
        if size > _SLAB_BYTES // 4:
            return np.empty(size, np.uint8)
        with self._lock:
            if size > len(self._rest):
                slab = np.empty(_SLAB_BYTES + _HUGE_PAGE_BYTES, np.uint8)
                self._rest = slab[-slab.ctypes.data % _HUGE_PAGE_BYTES :][:_SLAB_BYTES]
            part, self._rest = self._rest[:size], self._rest[size + -size % 64 :]
            return part
