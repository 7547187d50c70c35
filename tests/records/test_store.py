import itertools
import json
import os
import shutil
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest
import tensorflow as tf
from hypothesis import given, settings
from hypothesis import strategies as st

import kerasrec
from kerasrec.records import columns
from kerasrec.records.manifest import read_manifest
from tests.builders import Numbered, Painted, Photos, Texts, numbers_of

int64s = st.integers(-(2**63), 2**63 - 1)
rows = st.tuples(
    st.binary(max_size=300),
    int64s,
    st.lists(int64s, max_size=20),
    st.lists(st.floats(width=32, allow_nan=False), max_size=40),
    st.lists(st.binary(max_size=5), max_size=3),
)


@given(st.lists(rows, min_size=1, max_size=5))
@settings(derandomize=True, max_examples=60, deadline=None, database=None)
def test_columns_serialise_as_protobuf_reads_them(table):
    types = [pa.binary(), pa.int64(), *map(pa.list_, [pa.int64(), pa.float32(), pa.binary()])]
    arrays = map(pa.array, zip(*table, strict=True), types)
    records = columns.serialise(dict(zip("abcde", arrays, strict=True)))
    for record, (a, b, c, d, e) in zip(records.to_pylist(), table, strict=True):
        found = tf.train.Example.FromString(record).features.feature
        assert (found["a"].bytes_list.value, found["b"].int64_list.value) == ([a], [b])
        assert (found["c"].int64_list.value, found["d"].float_list.value) == (c, d)
        assert found["e"].bytes_list.value == e


@pytest.mark.parametrize("size", [0, 1, 127, 128, 20_000, 3_000_000])
@pytest.mark.parametrize("place", range(3))
def test_a_feature_is_cut_out_and_leaves_the_rest(size, place):
    others = [("id", pa.array([b"\x0a\x05image" * 30])), ("image_span", pa.array([[1, 2]]))]
    image = ("image", pa.array([os.urandom(size)]))
    (record,) = columns.serialise(dict([*others[:place], image, *others[place:]])).to_pylist()
    rest, value = columns.cut_out(memoryview(record), b"image")
    assert bytes(value) == image[1][0].as_py()
    (expected,) = columns.serialise(dict(others)).to_pylist()
    assert tf.train.Example.FromString(rest) == tf.train.Example.FromString(expected)


def shards_of(builder, split="train"):
    return sorted(Path(builder.info.path).glob(f"*-{split}.tfrecord-*"))


def test_stock_tensorflow_reads_the_shards_and_jpegs_are_untouched():
    builder = Photos()
    records = tf.data.TFRecordDataset(shards_of(builder)).as_numpy_iterator()
    stored = [tf.train.Example.FromString(r).features.feature["image"] for r in records]
    given_bytes = [each["image"] for each in builder.generate("train")]
    assert [each.bytes_list.value[0] for each in stored] == given_bytes


@pytest.mark.parametrize(
    ("builder", "keys"),
    [
        (lambda: Texts(rows=[("a b", "x"), ("c", "y")]), ["label"]),
        (Numbered, ["label"]),
        (Photos, ["label"]),
        (lambda: kerasrec.builder("shapes"), ["image", "label"]),
        (Painted, ["image", "boxes", "labels"]),
    ],
)
def test_tfds_opens_the_store(builder, keys):
    import tensorflow_datasets as tfds

    ours = builder()
    theirs = tfds.builder_from_directory(ours.info.path)
    assert theirs.info.features[keys[-1]].names == ours.info.class_names
    pairs = zip(tfds.as_numpy(theirs.as_dataset(split="train")), ours.examples(), strict=True)
    for found, expected in pairs:
        for key in keys:
            np.testing.assert_array_equal(found[key], expected[key])


def test_many_shards_and_a_validation_split_read_in_order(monkeypatch):
    monkeypatch.setattr("kerasrec.preparing.chunks._CHUNK_EXAMPLES", 16)
    monkeypatch.setattr("kerasrec.preparing.building._SHARD_BYTES", (1, 1))

    class Sharded(Numbered):
        pass

    builder = Sharded(validation_split=0.25)
    assert len(shards_of(builder)) == 7
    train, held = (numbers_of(builder.as_dataset(s, shuffle=False)) for s in ("train", "val"))
    assert (train, held, len(held)) == (sorted(train), sorted(held), 25)
    assert sorted(train + held) == list(range(100))
    assert sorted(numbers_of(builder.as_dataset("train"))) == train


@pytest.fixture(params=[Numbered, Photos])
def store(request, tmp_path):
    return Path(shutil.copytree(request.param().info.path, tmp_path / "copy"))


def a_shard(store):
    return next(store.glob("*-train.tfrecord-*"))


@pytest.mark.parametrize("harm", [os.remove, lambda path: os.truncate(path, 100)])
def test_a_missing_or_cut_shard_is_named(store, harm):
    shard, dataset = a_shard(store), kerasrec.load(store, cache=False)
    next(iter(dataset))
    harm(shard)
    with pytest.raises(kerasrec.KerasrecError, match=shard.name):
        kerasrec.load(store)
    with pytest.raises(tf.errors.OpError, match=shard.name):
        list(dataset)


@pytest.mark.parametrize("place", [0, 9, 40, -1])
def test_a_flipped_bit_is_named(store, place):
    data = bytearray(a_shard(store).read_bytes())
    data[place] ^= 1
    a_shard(store).write_bytes(data)
    with pytest.raises(tf.errors.OpError, match=f"{a_shard(store).name} is damaged: record"):
        list(kerasrec.load(store))
    with pytest.raises(kerasrec.KerasrecError, match=a_shard(store).name):
        list(kerasrec.builder(store).examples())


def test_a_damaged_index_is_named(store):
    index = store / "train.index"
    index.write_bytes(index.read_bytes()[::-1])
    with pytest.raises(kerasrec.KerasrecError, match=r"train\.index is damaged"):
        list(kerasrec.builder(store).examples())


def test_a_later_format_asks_for_an_upgrade(store):
    manifest = store / "kerasrec.json"
    manifest.write_text(json.dumps(json.loads(manifest.read_text()) | {"format_version": 99}))
    with pytest.raises(kerasrec.KerasrecError, match=r"version 99.*Upgrade"):
        kerasrec.load(store)


def test_no_changed_byte_of_the_manifest_goes_unnoticed(tmp_path):
    store = shutil.copytree(Texts(rows=[("a b", "x"), ("c", "y")]).info.path, tmp_path / "copy")
    path, sound = store / "kerasrec.json", read_manifest(store)
    original = path.read_bytes()
    for place, flip in itertools.product(range(len(original)), (1, 4)):
        path.write_bytes(original[:place] + bytes([original[place] ^ flip]) + original[place + 1 :])
        with pytest.raises(kerasrec.KerasrecError, match=r"kerasrec\.json"):
            read_manifest(store)
    path.write_bytes(original.replace(b'"format_version": 2', b'"format_version": 1'))
    with pytest.raises(kerasrec.KerasrecError, match="checksum"):
        read_manifest(store)
    path.write_bytes(original.replace(b"\n", b"\r\n"))
    assert read_manifest(store) == sound
