"""Fetches records from remote shards in few requests, and with few bytes that are not wanted."""

import threading
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from kerasrec.core import remote_files

# Reading through a gap up to this size costs less than a new request.
LONGEST_GAP_BYTES = 256 << 10
_PAGE_BYTES = 1 << 20

# Gives the bytes of a shard, by its number, from a start to an end.
Fetch = Callable[[int, int, int], bytes]


class Places(NamedTuple):
    """Each record's shard, and the start and end of its frame in that shard."""

    shards: np.ndarray
    starts: np.ndarray
    ends: np.ndarray

    def at(self, chosen: np.ndarray | slice) -> "Places":
        return Places(*(each[chosen] for each in self))


def runs(places: Places, spare: float, longest: int) -> list[slice]:
    """Groups ascending records into requests of about `longest` bytes at most.

    The smallest gaps are read through, until they add `spare` times the bytes that are wanted.
    """
    shards, starts, ends = places
    gaps = starts[1:] - ends[:-1]
    is_cut = (np.diff(shards) != 0) | (np.diff(starts // longest) != 0) | (gaps > LONGEST_GAP_BYTES)
    open_gaps = np.flatnonzero(~is_cut & (gaps > 0))
    by_size = open_gaps[np.argsort(gaps[open_gaps], kind="stable")]
    is_cut[by_size[np.cumsum(gaps[by_size]) > spare * (ends - starts).sum()]] = True
    bounds = [0, *(np.flatnonzero(is_cut) + 1).tolist(), len(shards)]
    return [*map(slice, bounds, bounds[1:])] if len(shards) else []


def frames_of_run(fetch: Fetch, run: Places) -> list[bytes]:
    first = int(run.starts[0])
    content = fetch(int(run.shards[0]), first, int(run.ends[-1]))
    bounds = zip((run.starts - first).tolist(), (run.ends - first).tolist(), strict=True)
    return [content[start:end] for start, end in bounds]


class Pages:
    """Keeps what has been fetched of a store of small records, as the system does for a disk.

    A request for each line of text would take far longer than fetching the whole store once.
    """

    def __init__(self, fetch: Fetch, shard_bytes: Sequence[int]) -> None:
        self._fetch, self._shard_bytes = fetch, shard_bytes
        self._pages: dict[tuple[int, int], bytes] = {}
        self._lock = threading.Lock()

    def frames(self, places: Places) -> list[bytes]:
        firsts, offsets = np.divmod(places.starts, _PAGE_BYTES)
        lasts, stops = (places.ends - 1) // _PAGE_BYTES, offsets + places.ends - places.starts
        spans = [*zip(places.shards.tolist(), firsts.tolist(), lasts.tolist(), strict=True)]
        needed = {(shard, n) for shard, first, last in set(spans) for n in range(first, last + 1)}
        pages = self._pages
        # Other threads mostly wait for the same pages, and must not fetch them too.
        with self._lock:
            missing = sorted(needed - pages.keys())
            pages.update(zip(missing, remote_files.side_by_side(self._page, missing), strict=True))

        def joined(shard: int, first: int, last: int) -> bytes:
            return b"".join(pages[shard, number] for number in range(first, last + 1))

        return [
            (pages[span[:2]] if span[1] == span[2] else joined(*span))[start:stop]
            for span, start, stop in zip(spans, offsets.tolist(), stops.tolist(), strict=True)
        ]

    def _page(self, page: tuple[int, int]) -> bytes:
        shard, start = page[0], page[1] * _PAGE_BYTES
        return self._fetch(shard, start, min(start + _PAGE_BYTES, self._shard_bytes[shard]))
