"""Decoded examples in two files, which any number of threads and processes read and fill at once.

One file holds the packed examples. The other has a slot for each record of the store, which says
where its example lies and what checksum it has. Every read is checked, so neither a kill nor a full
disk needs any recovery: what is not whole is decoded and written again. A file with a name is read
and not mapped, since touching a map of a file that has been cut kills the process.
"""

import abc
import contextlib
import errno
import mmap
import os
import queue
import shutil
import tempfile
import threading
import weakref
from collections.abc import Collection, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import xxhash

from kerasrec.augment.scene import Example
from kerasrec.core import files
from kerasrec.pipeline.packed_examples import PackedExample, unpacked
from kerasrec.records.store import Store


class Slot(NamedTuple):
    """Where an example lies. It is filled if the XOR of its numbers is the cache's salt."""

    start: int
    length: int
    head_bytes: int
    head_checksum: int
    guard: int

    @property
    def salt(self) -> int:
        return self.start ^ self.length ^ self.head_bytes ^ self.head_checksum ^ self.guard


_SLOT_WORDS, _WORD = len(Slot._fields), np.dtype("<u8")
SLOT_BYTES = _SLOT_WORDS * _WORD.itemsize
# A writer reserves a stretch of the file at a time: a share of what it has written, so that little
# is left over, and yet it seldom needs the lock.
_STRETCH_SHARE, _LONGEST_STRETCH = 1 / 16, 64 << 20
# The end of a stretch may go unused, so a short one would mostly be waste.
_FEWEST_IN_STRETCH = 8
_MOST_HANDLES = 8


class SharedFile:
    """A file that several threads read and write by position, as Windows has no `os.pread`."""

    def __init__(self, path: str, threads: int, flags: int = os.O_CREAT) -> None:
        self._idle: queue.SimpleQueue[Any] = queue.SimpleQueue()
        for _ in range(min(threads, _MOST_HANDLES)):
            handle = open(  # noqa: SIM115
                path, "r+b", buffering=0, opener=lambda _, own: os.open(path, own | flags, 0o666)
            )
            weakref.finalize(self, handle.close).atexit = False
            self._idle.put(handle)
        self._descriptor = handle.fileno()

    @classmethod
    def temporary(cls, folder: str, threads: int) -> "SharedFile":
        """One that the system removes when it is closed, even by a kill."""
        with tempfile.NamedTemporaryFile(dir=folder) as named:
            return cls(named.name, threads, getattr(os, "O_TEMPORARY", 0))

    @property
    def size(self) -> int:
        return os.fstat(self._descriptor).st_size

    def lies_at(self, path: str) -> bool:
        return os.path.exists(path) and os.path.samestat(os.fstat(self._descriptor), os.stat(path))

    def mapped(self) -> np.ndarray:
        """All that it holds now. Only for a file that nobody can cut."""
        return np.frombuffer(mmap.mmap(self._descriptor, 0, access=mmap.ACCESS_READ), np.uint8)

    def grow_to(self, size: int) -> None:
        handle = self._idle.get()
        try:
            if self.size < size:
                handle.truncate(size)
        finally:
            self._idle.put(handle)

    def read_into(self, array: np.ndarray, start: int) -> bool:
        """Says whether all of it was there."""
        handle = self._idle.get()
        try:
            handle.seek(start)
            return bool(handle.readinto(array) == array.nbytes)
        except OSError:
            return False
        finally:
            self._idle.put(handle)

    def write(self, array: np.ndarray, start: int) -> None:
        handle = self._idle.get()
        try:
            handle.seek(start)
            if handle.write(array) != array.nbytes:
                raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        finally:
            self._idle.put(handle)


class DiskCache(abc.ABC):
    """Examples by position in a selection. They are kept by record number, so slices share them.

    Args:
        salt: Not 0. It enters each checksum, so that another cache's bytes never pass.
    """

    _images_read_in_part: Collection[str] = ()

    def __init__(
        self, examples: SharedFile, slots: SharedFile, store: Store, numbers: np.ndarray, salt: int
    ) -> None:
        self._examples, self._slot_file, self._numbers, self._salt = examples, slots, numbers, salt
        self._slots = np.zeros((store.first_numbers[-1], _SLOT_WORDS), _WORD)
        slots.read_into(self._slots, 0)
        used = self._slots[self._are_filled(self._slots)]
        # This writer's stretch, which starts out empty. A file that was cut ends before it.
        self._next = self._stop = int((used[:, 0] + used[:, 1]).max(initial=0))
        self._written = 0
        self._lock = threading.Lock()
        self.is_full = False

    @abc.abstractmethod
    def _room(self, least: int, most: int) -> contextlib.AbstractContextManager[int]:
        """Gives the bytes by which the file may grow in the block, or raises `OSError`."""

    @abc.abstractmethod
    def _read(self, number: int, slot: Slot) -> Example | None:
        """None if it is not whole."""

    def _on_full(self, error: OSError) -> None:  # noqa: B027
        """Is told once why nothing more will be kept."""

    @property
    def held(self) -> int:
        return int(self._are_filled(self._slots[self._numbers]).sum())

    def holds(self, positions: Sequence[int]) -> list[bool]:
        """Whether `get` is worth trying. Another writer may have filled a slot by now."""
        numbers = self._numbers[positions]
        for number in numbers[~self._are_filled(self._slots[numbers])].tolist():
            self._reread(number)
        return list(self._are_filled(self._slots[numbers]).tolist())

    def get(self, position: int) -> Example | None:
        number = int(self._numbers[position])
        slot = Slot(*self._slots[number].tolist())
        return self._read(number, slot) if slot.salt == self._salt else None

    def offer(self, position: int, example: Example) -> Example:
        """Keeps the example if it fits, and returns it."""
        return self._keep(int(self._numbers[position]), example)

    def _keep(self, number: int, example: Example) -> Example:
        # Mending a damaged example takes no more room.
        if self.is_full and not self._are_filled(self._slots[number]):
            return example
        packed = PackedExample(example, self._images_read_in_part)
        try:
            self._write(number, packed)
        except OSError as error:
            self._slots[number] = 0
            with self._lock:
                was_full, self.is_full = self.is_full, True
            if not was_full:
                self._on_full(error)
        return unpacked(packed.content, packed.head_bytes)

    def _write(self, number: int, packed: PackedExample) -> None:
        """The same bytes may go over themselves while others read or write them.

        So the slot is written first: two writers of one example then use one place, and a kill
        wastes none.
        """
        length, head = len(packed.content), packed.content[: packed.head_bytes]
        facts = length, len(head), self._checksum(head, number)
        with self._lock:
            start = self._place_of(number, facts)
            if start is None and self._next + length > self._stop:
                self._reserve(length)
                # That may have waited for another writer of this very example.
                start = self._place_of(number, facts)
            if start is None:
                start = self._next
                slot = np.array([start, *facts, Slot(start, *facts, self._salt).salt], _WORD)
                self._slot_file.write(slot, number * SLOT_BYTES)
                self._slots[number] = slot
                self._next, self._written = start + length, self._written + length
        self._examples.write(packed.content, start)

    def _place_of(self, number: int, facts: tuple[int, int, int]) -> int | None:
        """Where these bytes start, if some writer has given them a place already."""
        slot = Slot(*self._reread(number).tolist())
        is_same = slot.salt == self._salt and slot[1:-1] == facts
        return slot.start if is_same and slot.start + slot.length <= self._examples.size else None

    def _reserve(self, length: int) -> None:
        """Gives this writer a stretch of at least this length, which no other writer gets."""
        spare = min(int(self._written * _STRETCH_SHARE), _LONGEST_STRETCH)
        spare *= spare >= _FEWEST_IN_STRETCH * length
        cut_off = max(self._stop - self._examples.size, 0)
        with self._room(cut_off + length, cut_off + length + spare) as room:
            end = max(self._examples.size, self._stop)
            self._examples.grow_to(end + room - cut_off)
        # Unless another writer came between, the new stretch goes on from the last.
        self._next = self._next if end == self._stop else end
        self._stop = end + room - cut_off

    def _reread(self, number: int) -> np.ndarray:
        slot = np.zeros(_SLOT_WORDS, _WORD)
        self._slot_file.read_into(slot, number * SLOT_BYTES)
        self._slots[number] = slot
        return slot

    def _are_filled(self, slots: np.ndarray) -> Any:
        return np.bitwise_xor.reduce(slots, axis=-1) == self._salt

    def _checksum(self, content: np.ndarray, number: int) -> int:
        return xxhash.xxh3_64_intdigest(content.data, self._salt ^ number)


class TemporaryCache(DiskCache):
    """`cache="disk"`: files without a name, within a quarter of the free space."""

    def __init__(self, store: Store, numbers: np.ndarray, threads: int) -> None:
        beside = os.path.dirname(os.path.dirname(store.shard_paths[0]))
        is_usable = not files.is_remote(beside) and os.access(beside, os.W_OK)
        folder = beside if is_usable else tempfile.gettempdir()
        self._bytes_left = shutil.disk_usage(folder).free // 4
        examples, slots = (SharedFile.temporary(folder, count) for count in (threads, 1))
        super().__init__(examples, slots, store, numbers, salt=1)
        self._map = np.empty(0, np.uint8)
        self._is_whole = np.zeros(len(self._slots), bool)

    def _write(self, number: int, packed: PackedExample) -> None:
        super()._write(number, packed)
        self._is_whole[number] = True

    def _read(self, number: int, slot: Slot) -> Example | None:
        """Nothing else can cut or change this file, so it is spared the copy and the check."""
        if not self._is_whole[number]:
            return None
        if slot.start + slot.length > len(content := self._map):
            content = self._map = self._examples.mapped()
        return unpacked(content[slot.start : slot.start + slot.length], slot.head_bytes)

    @contextlib.contextmanager
    def _room(self, least: int, most: int) -> Iterator[int]:
        room = min(most, self._bytes_left)
        if room < least:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        self._bytes_left -= room
        yield room
