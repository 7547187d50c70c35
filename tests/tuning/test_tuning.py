import re

import keras
import numpy as np
import pytest
import tensorflow as tf

import kerasrec
from kerasrec.tuning import trials
from tests.builders import Photos


def small_model(side=32):
    layers = [
        keras.Input((side, side, 3)),
        keras.layers.BatchNormalization(),
        keras.layers.Flatten(),
    ]
    model = keras.Sequential([*layers, keras.layers.Dropout(0.1), keras.layers.Dense(12)])
    model.compile("adam", keras.losses.SparseCategoricalCrossentropy(from_logits=True))
    return model


def to_floats(example, rng):
    return {**example, "image": example["image"] / 255}


def state_of(model):
    return [each.numpy().tolist() for each in (*model.variables, *model.optimizer.variables)]


@pytest.mark.parametrize("trained", [False, True])
def test_the_model_is_left_as_it_was(trained):
    model = small_model()
    if trained:
        model.fit(kerasrec.load("shapes").take(2), verbose=0, shuffle=False)
    optimizer, before = model.optimizer, state_of(model)
    settings = kerasrec.autotune(model, "shapes", time_budget=0.5)
    assert (model.optimizer, optimizer.built, state_of(model)) == (optimizer, trained, before)
    assert set(settings) == {"batch_size", "parallelism", "prefetch", "cache", "device", "dtype"}
    model.fit(kerasrec.load("shapes", **settings).take(1), verbose=0, shuffle=False)
    assert optimizer.iterations == 2 * trained + 1


def test_a_model_for_other_batches_is_a_clear_error():
    with pytest.raises(kerasrec.KerasrecError, match=r"\(32, 32, 32, 3\).*`image_size`"):
        kerasrec.autotune(small_model(side=8), "shapes")


def with_rates(monkeypatch, rate_of):
    def training_rate(model, feed, batch_size, seconds):
        return rate_of(feed.options)

    # Tracing a dataset that nothing reads would be most of the test's time.
    monkeypatch.setattr("kerasrec.tuning.autotuning.dataset_of", lambda feed: feed)
    monkeypatch.setattr(trials, "training_rate", training_rate)


def test_it_keeps_clear_gains_only(monkeypatch):
    def rate_of(options):
        gain = (2 if options.dtype == "uint8" else 1) * (1.01 if options.prefetch else 1)
        return min(options.batch_size, 128) * gain

    with_rates(monkeypatch, rate_of)
    settings = kerasrec.autotune(small_model(), "shapes", time_budget=1e6)
    assert (settings["batch_size"], settings["dtype"], settings["prefetch"]) == (128, "uint8", None)
    fixed = kerasrec.autotune(
        small_model(), "shapes", time_budget=1e6, batch_size=8, dtype="float32"
    )
    assert (fixed["batch_size"], fixed["dtype"]) == (8, "float32")


def test_uint8_is_not_tried_where_a_function_gives_floats(monkeypatch):
    with_rates(monkeypatch, lambda options: 2 if options.dtype == "uint8" else 1)
    options = {"time_budget": 1e6, "image_size": 32, "batch_size": 4}
    for step, expected in [(to_floats, "float32"), (lambda example, rng: example, "uint8")]:
        settings = kerasrec.autotune(small_model(), Photos, preprocess=step, **options)
        assert settings["dtype"] == expected


@pytest.mark.parametrize(("largest", "expected"), [(100, 64), (10, 8), (0, None)])
def test_it_backs_off_when_memory_runs_out(monkeypatch, largest, expected):
    def rate_of(options):
        if options.batch_size > largest:
            raise tf.errors.ResourceExhaustedError(None, None, "OOM when allocating tensor")
        return options.batch_size

    with_rates(monkeypatch, rate_of)
    if expected:
        assert kerasrec.autotune(small_model(), "shapes", time_budget=1e6)["batch_size"] == expected
    else:
        with pytest.raises(kerasrec.KerasrecError, match="out of memory at batch_size=1"):
            kerasrec.autotune(small_model(), "shapes")


def test_running_out_of_memory_inside_fit_restores_the_model():
    class Greedy(keras.Sequential):
        def train_step(self, data):
            if data[0].shape[0] > 16:
                raise tf.errors.ResourceExhaustedError(None, None, "OOM when allocating tensor")
            return super().train_step(data)

    model = Greedy([keras.Input((32, 32, 3)), keras.layers.Flatten(), keras.layers.Dense(4)])
    model.compile("sgd", keras.losses.SparseCategoricalCrossentropy(from_logits=True))
    before = state_of(model)
    assert kerasrec.autotune(model, "shapes", time_budget=0.5)["batch_size"] == 16
    assert state_of(model) == before


def test_no_trial_starts_after_the_budget(monkeypatch):
    now = [0.0]

    def rate_of(options):
        now[0] += 10
        return now[0]

    with_rates(monkeypatch, rate_of)
    monkeypatch.setattr(
        "kerasrec.tuning.autotuning.time", type("Clock", (), {"monotonic": lambda: now[0]})
    )
    kerasrec.autotune(small_model(), "shapes", time_budget=45)
    assert now[0] == 40


def test_profile_names_every_stage_and_leaves_the_model_alone(monkeypatch):
    monkeypatch.setattr("kerasrec.tuning.profiling._SECONDS_A_TRIAL", 0.01)
    model = small_model()
    before = state_of(model)
    steps = [{"albumentations.ToSepia": {"p": 1}}, "RandomFlip", {"albumentations.Blur": {"p": 1}}]
    found = kerasrec.profile(Photos, model, augment=steps, image_size=32, batch_size=4)
    once = ["fetch", "parse", "decode", "albumentations.ToSepia"]
    assert list(found.stages)[:4] == once
    assert [found.later_stages[name] for name in once] == pytest.approx([0] * 4)
    for name in ("RandomFlip", "albumentations.Blur"):
        assert found.later_stages[name] == found.stages[name]
    assert re.search(r"first epoch +later epochs\n(.*\n)*  decode .* 0\.0 us +0%\n", str(found))
    assert np.all(np.array([*found.stages.values(), found.model_rate, found.input_rate]) > 0)
    assert (found.cached_share, state_of(model)) == (1, before)


@pytest.mark.parametrize(
    ("options", "costly", "rates", "waits", "option"),
    [
        ({"cache": False}, "decode", [900, 100], True, "cache"),
        ({"streaming": True}, "decode", [900, 100], True, "streaming"),
        ({"cache": 10}, "decode", [900, 100], True, "max_side"),
        ({"augment": "ColorJitter"}, "ColorJitter", [900, 100], True, "augment"),
        ({"preprocess": "Normalize"}, "Normalize", [900, 100], True, "preprocess"),
        ({}, "decode", [900, 100], True, "dtype"),
        ({"preprocess": to_floats}, "decode", [900, 100], True, "image_size"),
        ({"cache": False}, "decode", [100, 99], False, None),
    ],
)
def test_profile_advice(monkeypatch, options, costly, rates, waits, option):
    stages = {"fetch": 1, "parse": 1, "decode": 1, "stack": 1, costly: 100}
    reading = {name: stages[name] for name in ("fetch", "parse", "decode")}
    monkeypatch.setattr("kerasrec.tuning.profiling._stage_times", lambda feed: (stages, reading))
    monkeypatch.setattr("kerasrec.tuning.profiling.dataset_of", lambda feed: [0])
    monkeypatch.setattr(trials, "input_rate", lambda feed, seconds: 120)
    left = iter(rates)
    monkeypatch.setattr(trials, "training_rate", lambda *_: next(left))
    found = kerasrec.profile(Photos, small_model(), image_size=32, **options)
    assert (found.waits_on_input, found.option) == (waits, option)


@pytest.mark.parametrize(("rate", "option"), [(1_000, "batch_size"), (90_000, "dtype")])
def test_small_images_are_advised_by_where_the_time_goes(monkeypatch, rate, option):
    times = {"parse": 1e-5, "stack": 1e-5}, {"parse": 1e-5}
    monkeypatch.setattr("kerasrec.tuning.profiling._stage_times", lambda feed: times)
    monkeypatch.setattr(trials, "input_rate", lambda feed, seconds: rate)
    assert kerasrec.profile("shapes").option == option
