"""One dispatcher and two workers, each a process, serve every scenario of this module."""

import itertools
import multiprocessing
import os
import signal
import socket
import warnings

import cv2
import keras
import numpy as np
import pytest
import tensorflow as tf

import kerasrec
from kerasrec.features import image_checks
from kerasrec.pipeline import served_epoch, service
from kerasrec.records.store import Store
from tests.fresh_process import complaint, forked, result_of
from tests.network import loopback_only

DISPATCHER, IDLE_DISPATCHER, NOBODY = (f"grpc://localhost:{port}" for port in (5050, 5051, 5052))
COUNT = 2003


class Numbered(kerasrec.TextClassificationBuilder):
    splits = ("train", "test")

    def generate(self, split):
        for number in range(COUNT) if split == "train" else range(COUNT, COUNT + 99):
            yield {"text": [number + 2], "label": min(number * 5 // COUNT, 4)}


class Photos(kerasrec.DetectionBuilder):
    """JPEGs and PNGs of several sizes, some of them grey."""

    def generate(self, split):
        rng = np.random.default_rng(0)
        for number in range(70):
            pixels = rng.integers(256, size=(100 + number, 120, 3 if number % 3 else 1))
            image = cv2.imencode(".jpg" if number % 2 else ".png", pixels.astype(np.uint8))[1]
            boxes = [[1, 2, 30 + number, 40]] * (number % 3)
            yield {"image": image.tobytes(), "boxes": boxes, "labels": ["thing"] * len(boxes)}


def dispatch(port):
    config = tf.data.experimental.service.DispatcherConfig(port)
    tf.data.experimental.service.DispatchServer(config).join()


def work(port):
    config = tf.data.experimental.service.WorkerConfig("localhost:5050", f"localhost:{port}", port)
    tf.data.experimental.service.WorkerServer(config).join()


def numbers(batches):
    return [int(number) - 2 for inputs, _ in batches for number in inputs.numpy()[:, 0]]


def rows(dataset):
    """A hash of each example, with its targets."""
    examples = dataset.unbatch().as_numpy_iterator()
    return [hash(b"".join(part.tobytes() for part in tf.nest.flatten(each))) for each in examples]


def noisy(example, rng):
    return {**example, "image": example["image"] ^ np.uint8(rng.integers(256))}


def scenarios(data_dir):
    servers = [
        forked(dispatch, 5050),
        forked(dispatch, 5051),
        forked(work, 6000),
        forked(work, 6001),
    ]
    try:
        for port in (5051, 6000, 6001):
            while servers[0].is_alive() and socket.socket().connect_ex(("localhost", port)):
                servers[0].join(0.1)
        return dict(observations(data_dir, *servers[-2:]))
    finally:
        for server in multiprocessing.active_children():
            server.kill()


def observations(data_dir, survivor, victim):
    text, photos = Numbered(data_dir=data_dir), Photos(data_dir=data_dir)
    served = {"service": DISPATCHER, "seed": 1}
    train = text.as_dataset(**served)
    yield "length", len(train)
    yield "epochs", [[numbers([batch]) for batch in train] for _ in range(2)]
    yield "unshuffled", numbers(text.as_dataset("test+train", shuffle=False, **served))
    parts = [text.as_dataset(shard=(n, 2), training=False, shuffle=True, **served) for n in (0, 1)]
    yield "shards", [numbers(part) for part in parts]

    layers = [keras.layers.Embedding(COUNT + 2, 5), keras.layers.Flatten()]
    model = keras.Sequential(layers)
    model.compile("sgd", keras.losses.SparseCategoricalCrossentropy(from_logits=True))
    model.fit(train, shuffle=False, verbose=0)
    yield "steps trained", int(model.optimizer.iterations)

    options = {"batch_size": 5, "image_size": 48, "augment": noisy}
    expected = rows(photos.as_dataset(seed=1, **options))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(image_checks, "decode", None)
        patch.setattr(Store, "read", None)
        yield "photos", [rows(photos.as_dataset(**served, **options)), expected]

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(service, "_PATIENCE_SECONDS", 1)
        yield "no dispatcher", complaint(text.as_dataset, service=NOBODY)
        yield "no worker", complaint(text.as_dataset, service=IDLE_DISPATCHER)

    dataset = photos.as_dataset(**served, **options)
    (shard,) = Store(photos.info.path).shard_paths
    os.truncate(shard, os.path.getsize(shard) // 2)
    yield "cut shard", [complaint(list, dataset), shard]

    service._LONGEST_SILENCE_SECONDS = 8
    slow = {"batch_size": 8, "shuffle_buffer_size": 16, "prefetch": 0, "parallelism": 1, **served}
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        batches = iter(text.as_dataset(**slow))
        first = [next(batches)]
        # The victim alone serves far more windows than the client buffers, so it is at work and has
        # read ahead when it dies.
        os.kill(survivor.pid, signal.SIGSTOP)
        first += itertools.islice(batches, 60)
        victim.kill()
        os.kill(survivor.pid, signal.SIGCONT)
        yield "lost worker", [numbers([*first, *batches]), [str(each.message) for each in caught]]
        caught.clear()
        yield "next epoch", [numbers(text.as_dataset(**served)), len(caught)]


@pytest.fixture(scope="module")
def seen(tmp_path_factory):
    return result_of(scenarios, tmp_path_factory.mktemp("served"), prefix=loopback_only())


def test_each_example_comes_once_an_epoch_and_epochs_differ(seen):
    for batches in seen["epochs"]:
        assert [len(batch) for batch in batches] == [32] * (seen["length"] - 1) + [COUNT % 32]
        assert sorted(number for batch in batches for number in batch) == list(range(COUNT))
    first, second = ({frozenset(batch) for batch in batches} for batches in seen["epochs"])
    assert not first & second


def test_a_sorted_source_arrives_mixed(seen):
    classes = [len({number * 5 // COUNT for number in batch}) for batch in seen["epochs"][0]]
    assert np.mean(classes) > 4.9


def test_unshuffled_examples_keep_their_order(seen):
    assert seen["unshuffled"] == [*range(COUNT, COUNT + 99), *range(COUNT)]


def test_shards_are_disjoint(seen):
    assert sorted(seen["shards"][0] + seen["shards"][1]) == list(range(COUNT))


def test_fit_takes_every_step(seen):
    assert seen["steps trained"] == seen["length"]


def test_workers_decode_and_python_steps_follow_with_the_same_seeds(seen):
    served, local = seen["photos"]
    assert len(set(local)) == 70
    assert sorted(served) == sorted(local)


def test_a_service_that_cannot_serve_is_an_error(seen):
    assert "no dispatcher answers" in seen["no dispatcher"]
    assert "has no worker" in seen["no worker"]


def test_a_cut_shard_is_named(seen):
    message, shard = seen["cut shard"]
    assert f"{shard} is missing, cut or damaged" in message


def test_a_lost_worker_loses_no_example(seen):
    found, messages = seen["lost worker"]
    assert sorted(found) == list(range(COUNT))
    assert any("did not deliver" in message for message in messages)
    found, warning_count = seen["next epoch"]
    assert (sorted(found), warning_count) == (list(range(COUNT)), 0)


@pytest.mark.parametrize(
    ("options", "named"),
    [
        ({"service": "localhost:5050"}, "grpc://host"),
        ({"streaming": False}, "streaming=False"),
        ({"cache": "disk"}, "cache='disk'"),
        ({"length_buckets": True}, "length_buckets"),
    ],
)
def test_options_that_cannot_work_are_refused(options, named, monkeypatch):
    monkeypatch.setattr(service, "_await_workers", None)
    with pytest.raises(kerasrec.KerasrecError, match=named):
        Numbered().as_dataset(**{"service": DISPATCHER, **options})


def test_an_unshuffled_epoch_stops_waiting_for_a_block_that_holds_up_too_many(monkeypatch):
    monkeypatch.setattr(served_epoch, "_MOST_EARLY_BYTES", 40)
    pipeline = Numbered().as_dataset("train", shuffle=False)._kerasrec_pipeline
    epoch = served_epoch.ServedEpoch(pipeline, 0, np.arange(8), 2, is_served=True)

    def after(first):
        block = {"_numbers": np.arange(first, first + 2), "_first_record": np.array([b"a"], object)}
        return [epoch.take(key) for key in epoch.add(block)]

    assert after(2) == []
    own, second, third = after(4)
    assert [own.tolist(), second["_numbers"][0], third["_numbers"][0]] == [[0, 1], 2, 4]
    assert after(0) == []
    assert len(after(6)) == 1
    assert not len(epoch.close())
