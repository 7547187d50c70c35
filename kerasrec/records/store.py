"""An opened store: any records by number, each checked against the index."""

import contextlib
import functools
import io
import itertools
import mmap
from collections.abc import Iterator

import google_crc32c
import numpy as np

from kerasrec.core import files, remote_files, slashed
from kerasrec.core.errors import StoreError
from kerasrec.records import gathering, ranges
from kerasrec.records.columns import FOOTER_BYTES, HEADER_BYTES, offsets_of
from kerasrec.records.manifest import (
    INDEX_DTYPE,
    damaged,
    index_name,
    read_manifest,
    side_table_name,
    unreadable,
)

# A system call a record is cheap beside a photo, but not beside a line of text: map those.
_LARGEST_MAPPED_RECORD = 4096
# Each map holds a file descriptor.
_MOST_MAPPED_SHARDS = 128
# Gathering costs about as much as reading this many records singly, and again for each shard.
_GATHERING_COST = 100
_BLOCK_BYTES, _MOST_BLOCK_RECORDS = 4 << 20, 4096
# A remote block is several requests side by side, and a stream's may each be longer.
_REMOTE_BLOCK_BYTES, _REQUEST_BYTES, _STREAMED_REQUEST_BYTES = 16 << 20, 1 << 20, 4 << 20
# What requests may fetch beyond the records that are wanted, as a share of those.
SPARE_SHARE = 0.1
DEFAULT_READERS = 16
_LARGEST_PAGED_STORE = 512 << 20
_PAYLOAD = slice(HEADER_BYTES, -FOOTER_BYTES)


class Store:
    """Opening proves that every file is there at its full size; reading proves each record.

    Records are numbered through all splits, in the manifest's order.
    """

    def __init__(self, path: str) -> None:
        self.path = path
        self.manifest = read_manifest(path)
        self.shards = [shard for split in self.manifest.splits.values() for shard in split.shards]
        self.shard_paths = [slashed.join(path, shard.name) for shard in self.shards]
        self.first_numbers = offsets_of([shard.num_examples for shard in self.shards])
        self.first_bytes = offsets_of([shard.num_bytes for shard in self.shards])
        self._maps: dict[int, mmap.mmap] = {}
        self._is_mapped = (
            len(self.shards) <= _MOST_MAPPED_SHARDS
            and self.first_bytes[-1] <= _LARGEST_MAPPED_RECORD * self.first_numbers[-1]
        )
        self.check_sizes()
        self.check_access()

    @functools.cached_property
    def is_remote(self) -> bool:
        return any(map(files.is_remote, self.shard_paths))

    def check_sizes(self) -> None:
        with files.one_look() if self.is_remote else contextlib.nullcontext():
            if self.is_remote:
                # One listing answers for every file, where listing is allowed.
                with contextlib.suppress(OSError):
                    files.children(self.path)
            for shard, path in zip(self.shards, self.shard_paths, strict=True):
                _check_size(path, shard.num_bytes)
            for name, asset in self.manifest.assets.items():
                _check_size(slashed.join(self.path, name), asset.num_bytes)
        for path, size in self.manifest.linked_files.items():
            try:
                if files.size_and_time(path)[0] != size:
                    raise changed_link(path)
            except OSError as error:
                raise unreadable_link(path, error) from error

    def check_access(self) -> None:
        """Opens each local file, so that a lack of permission does not wait for an epoch."""
        assets = (slashed.join(self.path, name) for name in self.manifest.assets)
        for path in (*self.shard_paths, *assets, *self.manifest.linked_files):
            try:
                if not files.is_remote(path):
                    open(path, "rb").close()
            except OSError as error:
                raise unreadable(path, error) from error

    def release(self) -> None:
        """Lets go of the maps and the index. They come back when next needed."""
        self._maps = {}
        vars(self).pop("index", None)
        vars(self).pop("_pages", None)

    def numbers(self, split: str) -> range:
        """The numbers of a split's records."""
        counts = [each.num_examples for each in self.manifest.splits.values()]
        position = list(self.manifest.splits).index(split)
        return range(sum(counts[:position]), sum(counts[: position + 1]))

    def asset(self, name: str) -> bytes:
        path = slashed.join(self.path, name)
        try:
            content = files.read_bytes(path)
        except OSError as error:
            raise unreadable(path, error) from error
        if google_crc32c.value(content) != self.manifest.assets[name].crc:
            raise damaged(path, "is damaged: its checksum is wrong")
        return content

    def side_table(self, name: str) -> np.ndarray | None:
        """A row for each record, by its number, or None if the store has no such table."""
        if side_table_name(name) not in self.manifest.assets:
            return None
        return np.load(io.BytesIO(self.asset(side_table_name(name))), allow_pickle=False)

    @functools.cached_property
    def index(self) -> np.ndarray:
        """One `INDEX_DTYPE` row a record, with `end` counted through all splits."""
        index = np.empty(self.first_numbers[-1], INDEX_DTYPE)
        for split in self.manifest.splits:
            numbers = self.numbers(split)
            rows = np.frombuffer(self.asset(index_name(split)), INDEX_DTYPE)
            if len(rows) != len(numbers):
                raise damaged(slashed.join(self.path, index_name(split)), "has the wrong length")
            index[numbers.start : numbers.stop] = rows
            if numbers.start:
                index["end"][numbers.start : numbers.stop] += index["end"][numbers.start - 1]
        return index

    def locate(self, numbers: np.ndarray) -> ranges.Places:
        """Each record's shard, and the start and end of its frame in that shard."""
        shards = np.searchsorted(self.first_numbers, numbers, side="right") - 1
        ends = self.index["end"]
        starts = np.where(numbers > 0, ends[numbers - 1], 0)
        before = self.first_bytes[shards]
        return ranges.Places(shards, starts - before, ends[numbers] - before)

    def read(self, numbers: np.ndarray) -> list[bytes]:
        """The serialised examples with these numbers, in this order."""
        return [frame[_PAYLOAD] for frame in self._checked_frames(numbers)]

    def views(self, numbers: np.ndarray) -> list[memoryview]:
        """As `read`, with one copy less: quicker for large records, and slower for small."""
        return [memoryview(frame)[_PAYLOAD] for frame in self._checked_frames(numbers)]

    def gathered(self, numbers: np.ndarray) -> gathering.Gathered | None:
        """As `read`, far quicker, for many small local records. If None, use `read`.

        That includes damaged records, which `read` names.
        """
        are_many = len(numbers) > _GATHERING_COST * (len(self.shards) + 3)
        if not (are_many and self._is_mapped) or self.is_remote:
            return None
        distinct, ranks = np.unique(numbers, return_inverse=True)
        found = gathering.gathered(self._map, self.locate(distinct), self.index["crc"][distinct])
        return found and found._replace(starts=found.starts[ranks], lengths=found.lengths[ranks])

    def streamed(self, numbers: np.ndarray, spare: float, readers: int | None) -> list[memoryview]:
        """As `views`, for many ascending numbers of a remote store. Nothing of them is kept."""
        places = self.locate(numbers)

        def records(run: slice) -> list[memoryview]:
            frames = ranges.frames_of_run(self._fetch, places.at(run))
            return [memoryview(frame)[_PAYLOAD] for frame in self._checked(numbers[run], frames)]

        runs = ranges.runs(places, spare, _STREAMED_REQUEST_BYTES)
        parts = remote_files.side_by_side(records, runs, readers or DEFAULT_READERS)
        return [*itertools.chain.from_iterable(parts)]

    def _checked_frames(self, numbers: np.ndarray) -> list[bytes]:
        if not self.is_remote:
            read = self._slice_maps if self._is_mapped else self._read_files
            return self._checked(numbers, read(*self.locate(numbers)))
        pages = self._pages
        frames = pages.frames(self.locate(numbers)) if pages else self._request_frames(numbers)
        return self._checked(numbers, frames)

    def _checked(self, numbers: np.ndarray, frames: list[bytes]) -> list[bytes]:
        crcs = np.fromiter(map(google_crc32c.value, frames), np.uint32, len(frames))
        for wrong in np.flatnonzero(crcs != self.index["crc"][numbers]):
            shards, starts, _ = self.locate(numbers)
            shard = shards[wrong]
            record = numbers[wrong] - self.first_numbers[shard]
            raise damaged(
                self.shard_paths[shard],
                f"is damaged: record {record} at byte {starts[wrong]} has the wrong checksum",
            )
        return frames

    def blocks(self, numbers: np.ndarray) -> Iterator[np.ndarray]:
        """Cuts record numbers into runs of a few megabytes, or of one record that is larger."""
        for first in range(0, len(numbers), _MOST_BLOCK_RECORDS):
            some = numbers[first : first + _MOST_BLOCK_RECORDS]
            _, starts, ends = self.locate(some)
            sizes = ends - starts
            begins_in = (np.cumsum(sizes) - sizes) // (
                _REMOTE_BLOCK_BYTES if self.is_remote else _BLOCK_BYTES
            )
            yield from np.split(some, np.flatnonzero(np.diff(begins_in)) + 1)

    def faults(self) -> Iterator[StoreError]:
        """Reads the store's own files, and yields one error for each damaged file."""
        for name in self.manifest.assets:
            try:
                self.asset(name)
            except StoreError as error:
                yield error
                if name.endswith(".index"):
                    return
        for first, stop in itertools.pairwise(self.first_numbers):
            try:
                for block in self.blocks(np.arange(first, stop)):
                    self.read(block)
            except StoreError as error:
                yield error

    @functools.cached_property
    def _pages(self) -> ranges.Pages | None:
        size, count = self.first_bytes[-1], self.first_numbers[-1]
        is_worth_it = size <= min(_LARGEST_MAPPED_RECORD * count, _LARGEST_PAGED_STORE)
        sizes = [shard.num_bytes for shard in self.shards]
        return ranges.Pages(self._fetch, sizes) if is_worth_it else None

    def _request_frames(self, numbers: np.ndarray) -> list[bytes]:
        distinct, ranks = np.unique(numbers, return_inverse=True)
        places = self.locate(distinct)
        runs = map(places.at, ranges.runs(places, SPARE_SHARE, _REQUEST_BYTES))
        parts = remote_files.side_by_side(
            functools.partial(ranges.frames_of_run, self._fetch), runs
        )
        frames = [*itertools.chain.from_iterable(parts)]
        return [frames[rank] for rank in ranks.tolist()]

    def _fetch(self, shard: int, start: int, end: int) -> bytes:
        path = self.shard_paths[shard]
        try:
            content = remote_files.read_range(path, start, end)
        except OSError as error:
            _check_size(path, self.shards[shard].num_bytes)
            raise unreadable(path, error) from error
        if len(content) != end - start:
            _check_size(path, self.shards[shard].num_bytes)
        return content

    def _slice_maps(self, shards: np.ndarray, starts: np.ndarray, ends: np.ndarray) -> list[bytes]:
        maps = {shard: self._map(shard) for shard in np.flatnonzero(np.bincount(shards)).tolist()}
        places = zip(shards.tolist(), starts.tolist(), ends.tolist(), strict=True)
        return [maps[shard][start:end] for shard, start, end in places]

    def _map(self, shard: int) -> mmap.mmap:
        # Touching a map past the end of a cut file kills the process, so look before each read.
        _check_size(self.shard_paths[shard], self.shards[shard].num_bytes)
        maps = self._maps
        if shard not in maps:
            try:
                with open(self.shard_paths[shard], "rb") as file:
                    maps[shard] = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
            except OSError as error:
                raise unreadable(self.shard_paths[shard], error) from error
        return maps[shard]

    def _read_files(self, shards: np.ndarray, starts: np.ndarray, ends: np.ndarray) -> list[bytes]:
        frames = [b""] * len(shards)
        for shard in np.unique(shards):
            try:
                with open(self.shard_paths[shard], "rb") as file:
                    for position in np.flatnonzero(shards == shard).tolist():
                        file.seek(int(starts[position]))
                        frames[position] = file.read(int(ends[position] - starts[position]))
            except OSError as error:
                raise unreadable(self.shard_paths[shard], error) from error
        return frames


def changed_link(path: str) -> StoreError:
    return StoreError(
        f"{path} is missing or has changed, and this store reads its images from there. Restore "
        "the file, or load the source again; `in_place=False` makes a store that stands alone."
    )


def unreadable_link(path: str, error: OSError) -> StoreError:
    return changed_link(path) if isinstance(error, FileNotFoundError) else unreadable(path, error)


def _check_size(path: str, expected: int) -> None:
    try:
        size, _ = files.size_and_time(path)
    except OSError as error:
        raise unreadable(path, error) from error
    if size != expected:
        raise damaged(path, f"is damaged: it has {size:,} bytes and should have {expected:,}")
