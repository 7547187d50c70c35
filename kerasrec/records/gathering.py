"""Gathers and verifies thousands of small records at once, with no Python work for each."""

import itertools
import mmap
from collections.abc import Callable
from typing import NamedTuple

import google_crc32c
import numpy as np
import pyarrow as pa

from kerasrec.records.columns import FOOTER_BYTES, HEADER_BYTES, bytes_and_offsets, offsets_of
from kerasrec.records.ranges import Places


class Gathered(NamedTuple):
    """Serialised examples, as parts of one string."""

    data: bytes
    starts: np.ndarray
    lengths: np.ndarray


def gathered(
    map_of: Callable[[int], mmap.mmap], places: Places, crcs: np.ndarray
) -> Gathered | None:
    """The records at these distinct, ascending places. None if any has not its checksum."""
    shards, starts, ends = places
    bounds = np.stack([starts, ends], axis=1).astype(np.int64)
    before = np.concatenate([np.zeros(1, np.uint32), crcs[:-1]])
    cuts = [*np.flatnonzero(np.diff(shards, prepend=-1)).tolist(), len(shards)]
    data = b"".join(
        _chained_frames(map_of(int(shards[first])), bounds[first:stop], before[first:stop])
        for first, stop in itertools.pairwise(cuts)
    )
    if google_crc32c.value(data) != crcs[-1]:
        return None
    offsets = offsets_of(ends - starts)
    lengths = np.diff(offsets) - HEADER_BYTES - FOOTER_BYTES
    return Gathered(data, offsets[:-1] + HEADER_BYTES, lengths)


def _chained_frames(shard: mmap.mmap, bounds: np.ndarray, before: np.ndarray) -> memoryview:
    """A copy of these frames, end to end, that one checksum can verify.

    A CRC that has just read a sound frame holds that frame's checksum. XOR of the same value into
    the next four bytes cancels it, so the CRC meets each frame as it would meet the first, and ends
    with the checksum of the last. A fault is not cancelled, and so carries through to the end.
    """
    # Arrow sees the shard as strings that are in turn a wanted frame and a gap.
    buffers = [None, pa.py_buffer(bounds), pa.py_buffer(shard)]
    strings = pa.Array.from_buffers(pa.large_binary(), bounds.size - 1, buffers)
    frames, offsets = bytes_and_offsets(strings.take(np.arange(0, bounds.size, 2)))
    frames = np.require(frames, requirements="W")
    words = np.ndarray(len(frames) - 3, "<u4", frames, strides=(1,))
    words[offsets[:-1]] ^= before
    return frames.data
