import threading

import numpy as np
import pytest

import kerasrec
from kerasrec.augment import CenterCrop, MixUp, Normalize, RandomFlip
from kerasrec.evaluation.batches import PlainBatches, in_order, loaded_pipeline
from kerasrec.evaluation.targets import targets_of
from tests.builders import Numbered, Photos


def plain(dataset, **options):
    pipeline = loaded_pipeline(dataset)
    targets = targets_of(pipeline.reader.features, pipeline.options)
    return PlainBatches(pipeline, targets, with_truths=True, **options)


def assert_same_inputs(batches, validation):
    for batch, (inputs, _) in zip(batches, validation.as_numpy_iterator(), strict=True):
        np.testing.assert_equal(batch.inputs, inputs)


@pytest.mark.parametrize(
    "options",
    [
        {"shard": (1, 3), "seed": 0, "drop_remainder": True, "repeat": None},
        {"streaming": True, "repeat": 3},
        {"balance": True},
    ],
)
def test_every_example_comes_once_and_in_order(options):
    batches = [*plain(Numbered().as_dataset(**options))]
    assert np.concatenate([each.inputs[:, 0] for each in batches]).tolist() == [*range(1, 101)]
    assert [name for each in batches for name in each.ids] == [f"train/{n}" for n in range(100)]
    assert [truth["label"] for each in batches for truth in each.truths] == [
        n % 3 for n in range(100)
    ]


def test_texts_are_as_wide_as_in_validation():
    options = {"length_buckets": [4, 8], "batch_size": 4, "input_format": "dict"}
    batches = [*plain(Numbered(count=10).as_dataset(**options))]
    assert [each.inputs["token_ids"].shape[1] for each in batches] == [4, 8, 20]
    assert_same_inputs(batches, Numbered(count=10).as_dataset(training=False, **options))


def test_images_are_those_of_validation_and_are_kept_only_for_another_reading():
    options = {
        "augment": [RandomFlip(), MixUp()],
        "preprocess": [CenterCrop(48), Normalize()],
        "label_mode": "categorical",
        "batch_size": 5,
    }
    train, validation = (Photos().as_dataset(training=flag, **options) for flag in (True, False))
    once, again = plain(train), plain(train, is_read_again=True)
    assert_same_inputs(once, validation)
    assert_same_inputs(again, validation)
    assert (once._loader.cached, again._loader.cached) == (0, 12)
    assert plain(validation)._loader is loaded_pipeline(validation).loader


def test_a_derived_dataset_is_refused():
    with pytest.raises(kerasrec.OptionError, match="with nothing applied since"):
        kerasrec.evaluate(lambda inputs: inputs, Numbered().as_dataset().take(1))


def test_threads_work_only_a_little_ahead_and_end_with_their_reader():
    begun, threads = [], threading.active_count()
    results = in_order(lambda n: begun.append(n) or n, range(100), 2)
    assert [next(results), next(results)] == [0, 1]
    results.close()
    assert len(begun) <= 4
    assert threading.active_count() <= threads
