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
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import xxhash

from kerasrec.augment.scene import Example
from kerasrec.core import files
from kerasrec.pipeline.packed_examples import PackedExample, unpacked
from kerasrec.records.store import Store

# A slot is an example's start, length and checksum, and a guard: the XOR of those and the salt.
_SLOT_WORDS, _WORD = 4, np.dtype("<u8")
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
        start, length, checksum, guard = self._slots[number].tolist()
        if start ^ length ^ checksum ^ guard != self._salt:
            return None
        content = self._read(number, start, length, checksum)
        return None if content is None else unpacked(content)

    def _read(self, number: int, start: int, length: int, checksum: int) -> np.ndarray | None:
        content = np.empty(length, np.uint8)
        is_whole = self._examples.read_into(content, start)
        return content if is_whole and self._checksum(content, number) == checksum else None

    def offer(self, position: int, example: Example) -> Example:
        """Keeps the example if it fits, and returns it."""
        number = int(self._numbers[position])
        # Mending a damaged example takes no more room.
        if self.is_full and not self._are_filled(self._slots[number]):
            return example
        content = PackedExample(example).content()
        try:
            self._write(number, content)
        except OSError as error:
            self._slots[number] = 0
            with self._lock:
                was_full, self.is_full = self.is_full, True
            if not was_full:
                self._on_full(error)
        return unpacked(content)

    def _write(self, number: int, content: np.ndarray) -> None:
        """The same bytes may go over themselves while others read or write them.

        So the slot is written first: two writers of one example then use one place, and a kill
        wastes none.
        """
        length, checksum = len(content), self._checksum(content, number)
        with self._lock:
            start = self._place_of(number, length, checksum)
            if start is None and self._next + length > self._stop:
                self._reserve(length)
                # That may have waited for another writer of this very example.
                start = self._place_of(number, length, checksum)
            if start is None:
                start = self._next
                slot = [start, length, checksum, start ^ length ^ checksum ^ self._salt]
                self._slot_file.write(np.array(slot, _WORD), number * SLOT_BYTES)
                self._slots[number] = np.array(slot, _WORD)
                self._next, self._written = start + length, self._written + length
        self._examples.write(content, start)

    def _place_of(self, number: int, length: int, checksum: int) -> int | None:
        """Where these bytes start, if some writer has given them a place already."""
        start, *described, guard = self._reread(number).tolist()
        is_same = (
            described == [length, checksum] and start ^ length ^ checksum ^ guard == self._salt
        )
        return start if is_same and start + length <= self._examples.size else None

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

    def _write(self, number: int, content: np.ndarray) -> None:
        super()._write(number, content)
        self._is_whole[number] = True

    def _read(self, number: int, start: int, length: int, checksum: int) -> np.ndarray | None:
        """Nothing else can cut or change this file, so it is spared the copy and the check."""
        if not self._is_whole[number]:
            return None
        if start + length > len(content := self._map):
            content = self._map = self._examples.mapped()
        return content[start : start + length]

    @contextlib.contextmanager
    def _room(self, least: int, most: int) -> Iterator[int]:
        room = min(most, self._bytes_left)
        if room < least:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        self._bytes_left -= room
        yield room
