import itertools
import os
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest

import kerasrec
from kerasrec.records import columns, gathering, ranges
from kerasrec.records.store import Store


def shards_and_places(sizes_by_shard):
    """Frames of random payloads. Gives the shards, the payloads, their places and checksums."""
    shards, payloads, places, crcs = [], [], [], []
    for number, sizes in enumerate(sizes_by_shard):
        own = [os.urandom(size) for size in sizes]
        frames = columns.frame(pa.array(own, pa.large_binary()))
        data, offsets = columns.bytes_and_offsets(frames)
        shards.append(bytearray(data))
        payloads += own
        places += [(number, *pair) for pair in itertools.pairwise(offsets)]
        crcs += [*columns.checksums(frames)]
    return shards, payloads, ranges.Places(*np.array(places).T), np.array(crcs, np.uint32)


def parts_of(found):
    return [found.data[at : at + n] for at, n in zip(found.starts, found.lengths, strict=True)]


@pytest.mark.parametrize("chosen", [[0], [6], [1, 2, 5], [*range(7)]])
def test_records_of_several_shards_come_whole_and_leave_the_shards_alone(chosen):
    shards, payloads, places, crcs = shards_and_places([[0, 1, 300], [7], [5, 0, 64]])
    before = [*map(bytes, shards)]
    found = gathering.gathered(shards.__getitem__, places.at(chosen), crcs[chosen])
    assert parts_of(found) == [payloads[n] for n in chosen]
    assert shards == before


def test_a_change_of_any_bit_is_noticed():
    shards, _, places, crcs = shards_and_places([[3, 0], [9, 2]])
    for shard in shards:
        for at, bit in np.ndindex(len(shard), 8):
            shard[at] ^= 1 << bit
            assert gathering.gathered(shards.__getitem__, places, crcs) is None
            shard[at] ^= 1 << bit
    assert gathering.gathered(shards.__getitem__, places, crcs)


def test_a_store_gathers_in_any_order_and_names_a_damaged_record(tmp_path):
    ids = np.arange(3000, dtype=np.int32).reshape(-1, 3) + 2
    builder = kerasrec.builder("arrays", x=ids, y=np.arange(1000) % 2, data_dir=tmp_path)
    store, numbers = Store(builder.info.path), np.random.default_rng(0).integers(1000, size=900)
    assert parts_of(store.gathered(numbers)) == store.read(numbers)
    dataset = builder.as_dataset(batch_size=1000, shuffle=False, cache=False)
    np.testing.assert_array_equal(next(iter(dataset))[0], ids)

    with Path(store.shard_paths[0]).open("r+b") as file:
        file.seek(int(store.index["end"][499]) + 20)
        file.write(b"?")
    with pytest.raises(Exception, match="record 500 at byte"):
        list(dataset)
