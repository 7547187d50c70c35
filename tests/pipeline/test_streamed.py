import os
import shutil
import uuid

import numpy as np
import pytest
import tensorflow as tf

import kerasrec
from kerasrec.pipeline.datasets import pipeline_of
from kerasrec.pipeline.streamed import plan_reads
from kerasrec.preparing import building, chunks

COUNT, CLASSES = 6000, 10
SMALL = {"batch_size": 64, "shuffle_buffer_size": 1024, "seed": 3, "training": True}


class Sorted(kerasrec.TextClassificationBuilder):
    """Sorted by class. The first token of an example is its number, plus two."""

    splits = ("train", "test")

    def generate(self, split):
        for number in range(COUNT) if split == "train" else range(COUNT, COUNT + 100):
            yield {"text": [number + 2, 5], "label": min(number * CLASSES // COUNT, CLASSES - 1)}


def in_ram():
    return f"ram://{uuid.uuid4().hex}"


def in_many_shards(data_dir):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(chunks, "_CHUNK_EXAMPLES", 1000)
        patch.setattr(building, "_SHARD_BYTES", (1, 1))
        builder = Sorted(data_dir=data_dir)
        builder.prepare()
    return builder


@pytest.fixture(scope="module")
def remote():
    return in_many_shards(in_ram())


def numbers(dataset):
    return [number - 2 for inputs, _ in dataset.as_numpy_iterator() for number in inputs[:, 0]]


def assert_same_batches(first, second):
    for one, other in zip(first.as_numpy_iterator(), second.as_numpy_iterator(), strict=True):
        tf.nest.map_structure(np.testing.assert_array_equal, one, other)


def test_a_remote_store_is_streamed_and_keeps_no_cache(remote, monkeypatch):
    dataset = remote.as_dataset(**SMALL)
    monkeypatch.setattr(type(pipeline_of(dataset).store), "read", None)
    first, second = numbers(dataset), numbers(dataset)
    assert sorted(first) == sorted(second) == list(range(COUNT))
    assert first != second
    assert first == numbers(remote.as_dataset(**SMALL, num_readers=1, parallelism=1))
    assert len(dataset) == -(-COUNT // 64)
    assert pipeline_of(dataset).loader._row_cache is None


def test_a_remote_store_is_found_again_and_opens_by_its_path(remote, monkeypatch):
    monkeypatch.setattr(building, "_Preparation", None)
    assert Sorted(data_dir=remote.data_dir).info.path == remote.info.path
    assert numbers(kerasrec.load(remote.info.path, split="test")) == list(range(COUNT, COUNT + 100))
    assert [each["text"][0] - 2 for each in remote.examples()] == list(range(COUNT))


@pytest.mark.parametrize(
    "options",
    [
        {"split": "test+train"},
        {"split": "train[:1%]", "training": False},
        {"split": "train[20%:]", "training": False, "shard": (1, 3), "drop_remainder": True},
    ],
)
def test_unshuffled_batches_are_those_fetched_by_index(remote, options):
    options = {**options, "shuffle": False, "batch_size": 50}
    streamed = remote.as_dataset(**options, shuffle_buffer_size=700)
    assert_same_batches(streamed, remote.as_dataset(**options, streaming=False))


def test_workers_share_out_a_slice_anew_each_epoch(remote):
    wanted = [each["text"][0] - 2 for each in remote.examples("train[:70%]")]
    parts = [remote.as_dataset("train[:70%]", **SMALL, shard=(n, 2)) for n in range(2)]
    epochs = [[numbers(part) for part in parts] for _ in range(2)]
    for left, right in epochs:
        assert sorted(left + right) == wanted
    assert set(epochs[0][0]) != set(epochs[1][0])


def test_a_pass_can_start_at_any_step(remote):
    dataset = remote.as_dataset(**SMALL, repeat=2)
    whole = numbers(dataset)
    pipeline_of(dataset).clock.pinned = (0, 21)
    assert numbers(dataset) == whole[21 * 64 :]


def test_a_sorted_source_arrives_mixed_from_one_shard():
    builder = Sorted(data_dir=in_ram())
    dataset = builder.as_dataset(**SMALL, drop_remainder=True)
    assert len(pipeline_of(dataset).store.manifest.splits["train"].shards) == 1
    shares = [np.bincount(y, minlength=CLASSES) / 64 for _, y in dataset.as_numpy_iterator()]
    # Batches drawn at random have a spread of sqrt(p (1 - p) / size) about each class's share.
    assert np.std(shares) < 1.1 * np.sqrt(0.1 * 0.9 / 64)


def test_a_window_is_a_few_long_reads_of_no_more_than_the_buffer(remote):
    pipeline = pipeline_of(remote.as_dataset(**SMALL))
    window = np.sort(pipeline.sampler.positions(0)[:1024])
    assert np.count_nonzero(np.diff(window) > 1) <= 256 + 1
    whole = plan_reads(pipeline.store, np.arange(COUNT))
    assert whole.places[:, 4].tolist() == [1000] * 6


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("shapes_detection", {"augment": [{"RandomFlip": {}}], "image_size": 32}),
        ("topics", {"length_buckets": True}),
    ],
)
def test_a_store_that_fits_the_buffer_gives_the_indexed_batches(name, options):
    builder = kerasrec.builder(name)
    options = {**options, "split": "train[:100]", "training": True, "seed": 1, "batch_size": 8}
    streamed = builder.as_dataset(**options, streaming=True)
    assert_same_batches(streamed, builder.as_dataset(**options))


def cut(path, _):
    os.truncate(path, os.path.getsize(path) // 2)


def flip(path, _):
    with open(path, "r+b") as file:
        file.seek(5000)
        byte = file.read(1)[0]
        file.seek(5000)
        file.write(bytes([byte ^ 1]))


@pytest.mark.parametrize(
    "harm",
    [
        cut,
        flip,
        lambda path, _: os.truncate(path, 0),
        lambda path, _: os.remove(path),
        lambda path, other: shutil.copy(other, path),
    ],
    ids=["cut", "flipped", "empty", "missing", "overwritten"],
)
def test_a_shard_harmed_after_opening_is_an_error_that_names_it(tmp_path, harm):
    builder = in_many_shards(tmp_path)
    dataset = builder.as_dataset(streaming=True, shuffle=False, shuffle_buffer_size=512)
    paths = pipeline_of(dataset).store.shard_paths
    harm(paths[2], paths[3])
    with pytest.raises(tf.errors.OpError, match=f"{os.path.basename(paths[2])} is .*damaged"):
        numbers(dataset)


def test_a_cache_is_refused_with_the_remedy(remote):
    with pytest.raises(kerasrec.KerasrecError, match="streaming=False"):
        remote.as_dataset(cache=True)


def test_ranged_requests_give_the_batches_of_native_reads_to_two_passes_at_once():
    stored = kerasrec.builder("shapes_detection").info.path
    options = {"split": "train[:70]", "training": True, "seed": 1, "batch_size": 4}
    options |= {"augment": [{"Mosaic": {}}], "image_size": 32, "shuffle_buffer_size": 24}
    native = kerasrec.load(stored, streaming=True, **options)
    ranged = kerasrec.load(f"file://{stored}", **options)
    assert_same_batches(native, ranged)
    assert not pipeline_of(ranged).loader.waiting
    earlier, expected = ranged.as_numpy_iterator(), [*native.as_numpy_iterator()]
    first = next(earlier)
    assert_same_batches(native, ranged)
    tf.nest.map_structure(np.testing.assert_array_equal, [first, *earlier], expected)
