import itertools
import json
import os
from pathlib import Path

import keras
import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given, settings
from hypothesis import strategies as st

import kerasrec
from kerasrec.pipeline.sampler import Sampler
from tests.fresh_process import complaint, forked, result_of
from tests.network import loopback_only
from tests.numbered import (
    CLASS_WEIGHT,
    examples_counted,
    fit,
    numbered,
    numbers_in,
    small_model,
    state_of,
)


def joined(lists):
    return list(itertools.chain.from_iterable(lists))


def orders(count, batch_size, workers, **options):
    return [
        Sampler(count, batch_size, seed=3, shard=(n, workers), **options) for n in range(workers)
    ]


@settings(derandomize=True, deadline=None)
@given(st.integers(24, 200), st.integers(1, 4), st.integers(1, 6), st.integers(1, 4), st.booleans())
def test_training_shards_are_disjoint_and_take_equal_steps(count, each, workers, replicas, shuffle):
    size = each * replicas
    parts = orders(count, size, workers, shuffle=shuffle, training=True, multiple=replicas)
    positions = joined(part.positions(0) for part in parts)
    assert len(set(positions)) == len(positions) > count - workers * replicas
    assert len({part.steps for part in parts}) == 1
    assert all(len(part.positions(0)) % replicas == 0 for part in parts)


@settings(derandomize=True, deadline=None)
@given(st.integers(1, 100), st.integers(1, 9), st.integers(1, 9), st.booleans())
def test_evaluation_shards_hold_every_example_once(count, batch_size, workers, shuffle):
    parts = orders(count, batch_size, workers, shuffle=shuffle, training=False)
    assert sorted(joined(part.positions(0) for part in parts)) == list(range(count))


@settings(derandomize=True, deadline=None)
@given(st.integers(4, 100), st.integers(1, 4), st.integers(1, 4), st.integers(1, 4))
def test_a_last_batch_divided_later_keeps_the_steps(count, each, workers, replicas):
    parts = orders(count, each * replicas, workers, shuffle=True, training=True)
    for part in parts:
        part.divide_last_batch(replicas, alike=True)
    (size,) = {len(part.positions(0)) for part in parts}
    assert size % replicas == 0
    assert abs(size - count // workers) < replicas
    assert -(-size // (each * replicas)) == parts[0].steps


def test_a_worker_decodes_only_its_own_part_which_changes_each_epoch():
    decoded = []

    def note(example, rng):
        decoded.append(int(example["image"][0, 0, 0]))
        return example

    datasets = [numbered(shard=(n, 5), seed=1, augment=note, cache=False) for n in range(5)]
    parts = []
    for dataset in datasets * 2:
        decoded.clear()
        parts.append(sorted(joined(numbers_in(dataset))))
        assert sorted(decoded) == parts[-1]
    assert sorted(joined(parts[:5])) == sorted(joined(parts[5:])) == list(range(65))
    assert all(first != second for first, second in zip(parts[:5], parts[5:], strict=True))


def test_more_workers_than_examples():
    assert list(numbered("validation", shard=(29, 30))) == []
    with pytest.raises(kerasrec.KerasrecError, match="Use fewer workers"):
        numbered(shard=(0, 66), seed=1)


def test_shuffled_shards_need_a_seed():
    with pytest.raises(kerasrec.KerasrecError, match="needs `seed`"):
        numbered(shard=(0, 2))


def tensorflow_worker(index):
    cluster = {"worker": ["localhost:23450", "localhost:23451"]}
    task = {"type": "worker", "index": index}
    os.environ["TF_CONFIG"] = json.dumps({"cluster": cluster, "task": task})
    strategy = tf.distribute.MultiWorkerMirroredStrategy()
    with strategy.scope():
        model = small_model(dropout=0)
        seen = {"unseeded": complaint(numbered)}
    step = tf.function(lambda batch: strategy.run(model.train_step, args=(batch,)))

    def epoch(dataset):
        batches = list(dataset)
        for batch in batches:
            step(batch)
        return numbers_in(strategy.experimental_local_results(batch)[0] for batch in batches)

    def own_shard(context):
        return numbered(shard=(context.input_pipeline_id, context.num_input_pipelines), seed=1)

    own = strategy.distribute_datasets_from_function(own_shard)
    seen["from function"] = [epoch(own), epoch(own)]
    for name, options in (("sharded", {"shard": (index, 2)}), ("whole", {})):
        dataset = numbered(count=64, seed=1, **options)
        seen[name] = [epoch(strategy.experimental_distribute_dataset(dataset))]
    return seen | {
        "state": np.concatenate([w.numpy().ravel() for w in model.trainable_weights]).tolist()
    }


class Tally(keras.Model):
    """Counts, over all processes, how often each example is trained on."""

    def __init__(self):
        super().__init__()
        self.times = self.add_weight(shape=(72,), initializer="zeros", trainable=False)
        self.dense = keras.layers.Dense(1)

    def call(self, images, training=False):
        numbers = keras.ops.cast(images[:, 0, 0, 0], "int32")
        if training:
            self.times.assign_add(keras.ops.sum(keras.ops.one_hot(numbers, 72), 0))
        return self.dense(images[:, 0, 0])


def tallies(dataset, **options):
    """How often each example came in each of two epochs."""
    model, totals = Tally(), [np.zeros(72)]
    model.compile("sgd", "mae")

    def note(epoch, logs):
        totals.append(keras.ops.convert_to_numpy(model.times))

    fit(model, dataset, keras.callbacks.LambdaCallback(on_epoch_end=note), epochs=2, **options)
    return np.diff(totals, axis=0).tolist()


def jax_worker(index):
    full = {"count": 72, "drop_remainder": True}
    keras.utils.set_random_seed(index)
    early, early_shard = numbered(**full), numbered(shard=(index, 2), seed=1, **full)
    keras.distribution.initialize("localhost:23450", 2, index)
    keras.distribution.set_distribution(keras.distribution.DataParallel())
    late, seeded, uneven = numbered(count=72), numbered(count=72, seed=5), numbered(count=67)
    # The processes' datasets have drawn different seeds, and their models must not.
    keras.utils.set_random_seed(0)
    seen = {
        "sharded twice": complaint(numbered, shard=(index, 2), seed=1),
        "early, sharded twice": complaint(fit, small_model(), early_shard),
        "short batch": complaint(numbered, "validation"),
        "odd batch": complaint(numbered, batch_size=7),
        "service": complaint(numbered, service="grpc://localhost:23451", seed=1),
        "early": tallies(early),
        "late": tallies(late, class_weight=CLASS_WEIGHT),
        "seeded": tallies(seeded),
        "uneven": tallies(uneven),
    }
    keras.distribution.set_distribution(keras.distribution.DataParallel(auto_shard_dataset=False))
    model = small_model()
    fit(model, numbered(count=67, shard=(index, 2), seed=1), epochs=2)
    return seen | {"state": state_of(model), "examples": examples_counted(model)}


def two_workers(folder):
    work = jax_worker if keras.backend.backend() == "jax" else tensorflow_worker
    outputs = [Path(folder, f"{index}.json") for index in range(2)]
    children = [forked(lambda n: outputs[n].write_text(json.dumps(work(n))), n) for n in range(2)]
    for child in children:
        # One that has lost its partner waits for ever.
        child.join(120)
        child.kill()
    return [json.loads(output.read_text()) for output in outputs]


@pytest.fixture(scope="module")
def workers(tmp_path_factory):
    return result_of(two_workers, tmp_path_factory.mktemp("workers"), prefix=loopback_only())


@pytest.mark.parametrize("way", ["from function", "sharded", "whole"])
def test_two_processes_share_each_epoch_and_nothing_is_sharded_twice(workers, way):
    for first, second in zip(workers[0][way], workers[1][way], strict=True):
        assert len(first) == len(second)
        numbers = joined(first + second)
        assert len(set(numbers)) == len(numbers) == 64


def test_two_processes_train_one_model_on_parts_that_change(workers):
    assert workers[0]["state"] == workers[1]["state"]
    assert np.isfinite(workers[0]["state"]).all()
    first, second = (set(joined(epoch)) for epoch in workers[0]["from function"])
    assert first != second


def test_workers_that_may_shuffle_apart_are_warned(workers):
    assert "Pass the same `seed`" in workers[0]["unseeded"]


@pytest.fixture(scope="module")
def jax_workers(tmp_path_factory):
    folder = tmp_path_factory.mktemp("workers")
    return result_of(two_workers, folder, backend="jax", prefix=loopback_only())


def test_two_jax_processes_fit_one_model(jax_workers):
    first, second = jax_workers
    assert first["state"] == second["state"]
    assert first["examples"] == 66


@pytest.mark.parametrize("way", ["early", "late", "seeded"])
def test_each_example_comes_once_an_epoch_when_keras_shards(jax_workers, way):
    assert jax_workers[0][way] == [[1] * 72] * 2


def test_keras_shards_the_full_batches_and_what_is_left_out_changes(jax_workers):
    first, second = jax_workers[0]["uneven"]
    assert sorted(first) == sorted(second) == [0] * 8 + [1] * 64
    assert first != second


@pytest.mark.parametrize(
    ("way", "words"),
    [
        ("sharded twice", "OptionError: Keras would shard this dataset again"),
        ("early, sharded twice", "OptionError: Keras would shard this dataset again"),
        ("short batch", "DataWarning: Keras shares a dataset among processes only if"),
        ("odd batch", "batch_size=7 cannot be divided among 2 devices"),
        ("service", "OptionError: A `service` gives each process another order"),
    ],
)
def test_what_keras_cannot_shard_is_explained(jax_workers, way, words):
    assert all(words in worker[way] for worker in jax_workers)
