"""Placement and replicas, on logical CPU devices."""

import keras
import numpy as np
import pytest
import tensorflow as tf

import kerasrec
from kerasrec import readers
from kerasrec.callbacks import Resume
from kerasrec.pipeline import devices
from tests.fresh_process import complaint, result_of
from tests.numbered import (
    CLASS_WEIGHT,
    examples_counted,
    fit,
    numbered,
    numbers_in,
    small_model,
    state_of,
)


def plain_model(**compiling):
    """Quicker to trace and compile, since it lacks the state that only resuming needs."""
    return small_model("sgd", dropout=0, **compiling)


def trained(model, dataset, *callbacks, **options):
    fit(model, dataset, *callbacks, epochs=2, **options)
    finite = bool(np.isfinite(state_of(model)).all())
    return {"steps": len(dataset), "examples": examples_counted(model), "finite": finite}


def devices_read_by_fit(dataset, **options):
    model, seen = plain_model(), set()
    model.make_train_function()
    step = model.train_function

    def watched(iterator):
        seen.add(iterator._iterator_resource.device[-5:])
        return step(iterator)

    model.train_function = watched
    fit(model, dataset, epochs=2, **options)
    return sorted(seen), state_of(model)


def stopped_and_resumed(make_model, folder, **options):
    """Whether stopping at the fourth step changes nothing."""

    def stop(batch, logs):
        first.stop_training = batch == 3

    whole, first, second = make_model(), make_model(), make_model()
    stopper = keras.callbacks.LambdaCallback(on_train_batch_end=stop)
    for model, name, extra in ((whole, "a", []), (first, "b", [stopper]), (second, "b", [])):
        dataset = numbered(seed=1, **options)
        fit(model, dataset, Resume(dataset, f"{folder}/{name}"), *extra, epochs=2)
    return state_of(second) == state_of(whole) != state_of(first)


def is_tuned(dataset):
    """Whether the running iterator has a model of itself, which is what the thread works on."""
    batches = iter(dataset)
    next(batches)
    try:
        return bool(tf.raw_ops.IteratorGetModelProto(iterator=batches._iterator_resource).numpy())
    except tf.errors.NotFoundError:
        return False


def from_reader(count, batch_size=8, **options):
    def samples():
        return ((np.full((4, 4, 3), n, "float32"), n % 3) for n in range(count))

    return readers.to_dataset(samples, batch_size, **options)


def on_tensorflow(folder):
    seen = {}
    placed = numbered(seed=1, device="cpu:1")
    seen["lengths"] = [len(placed), len(placed.take(2)), len(list(placed.take(2)))]
    seen["batch devices"] = [tensor.device[-5:] for tensor in next(iter(placed))]
    seen["fit"] = devices_read_by_fit(numbered(seed=1, device="/CPU:1"), class_weight=CLASS_WEIGHT)
    seen["host fit"] = devices_read_by_fit(numbered(seed=1), class_weight=CLASS_WEIGHT)
    boxes = kerasrec.load("shapes_detection", split="test", device="/device:CPU:1")
    seen["box devices"] = [tensor.device[-5:] for tensor in tf.nest.flatten(next(iter(boxes)))]
    further = [placed, placed.map(lambda x, y: (x, y)), placed.prefetch(tf.data.AUTOTUNE)]
    seen["tuned"] = [is_tuned(each) for each in (tf.data.Dataset.range(9).prefetch(2), *further)]
    seen["placed resume"] = stopped_and_resumed(small_model, f"{folder}/placed", device="cpu:1")

    early, odd, early_odd = numbered(), numbered(count=67), numbered(batch_size=7)
    strategy = tf.distribute.MirroredStrategy(["CPU:0", "CPU:1"])

    def mirrored_model():
        with strategy.scope():
            return small_model(dropout=0)

    with strategy.scope():
        inside, validation = numbered(), numbered("validation")
        seen["device in scope"] = complaint(numbered, device="cpu:1")
        seen["odd batch"] = complaint(numbered, batch_size=7)
        seen["kept batch of one"] = complaint(numbered, drop_remainder=False)
        seen["lone odd batch"] = complaint(numbered, "validation", batch_size=32)
        model = plain_model()
    seen["inside"] = trained(model, inside, validation_data=validation)
    seen["inside"]["examples"] = sum(map(len, numbers_in(inside)))
    seen["evaluated"] = examples_counted(model)
    seen["early"] = trained(model, early)
    seen["early, trimmed"] = trained(model, odd.map(lambda x, y: (x, y)))
    seen["early, placed"] = trained(model, placed)
    seen["afterwards"] = sum(map(len, numbers_in(early)))
    seen["early odd batch"] = complaint(fit, model, early_odd)
    seen["resume"] = stopped_and_resumed(mirrored_model, f"{folder}/mirrored")
    # A half-read pass must not spoil the exit.
    next(iter(placed))
    return seen


def on_jax(folder):
    seen = {"device": complaint(numbered, device="cpu:1"), "gpus": devices.usable_gpus()}
    early, odd, early_odd = numbered(), numbered(count=67), numbered(batch_size=7)
    early_validation, even_validation = numbered("validation"), numbered("validation[:20]")
    keras.backend.clear_session()
    keras.distribution.set_distribution(keras.distribution.DataParallel())
    model = plain_model()
    seen["inside"] = trained(model, numbered())
    seen["early"] = trained(model, early)
    seen["early, trimmed"] = trained(model, odd.map(lambda x, y: (x, y)))
    seen["odd batch"] = complaint(numbered, batch_size=7)
    # A run that fails on JAX takes the model's variables with it.
    seen["early odd batch"] = complaint(fit, plain_model(), early_odd)
    seen["odd evaluation"] = complaint(numbered, "validation")
    seen["early odd evaluation"] = complaint(plain_model().evaluate, early_validation, verbose=0)
    model.evaluate(numbered("validation[:20]"), verbose=0)
    seen["evaluated"] = examples_counted(model)
    seen["resume"] = stopped_and_resumed(small_model, folder)

    seen["weighted"] = trained(model, early, class_weight=CLASS_WEIGHT)
    seen["repeated"] = trained(model, early.repeat().prefetch(30).take(27))
    seen["two steps at once"] = trained(plain_model(steps_per_execution=2), early)
    seen["validated"] = trained(model, early, validation_data=even_validation)
    seen["odd validation"] = complaint(fit, plain_model(), early, validation_data=early_validation)
    seen["predicted"] = len(model.predict(even_validation, verbose=0))
    seen["odd prediction"] = complaint(plain_model().predict, early_validation, verbose=0)
    seen["own loops"] = [sum(map(len, numbers_in(early)))]

    def own_loop(epoch, logs):
        seen["own loops"].append(sum(map(len, numbers_in(early_validation))))

    fit(model, early, keras.callbacks.LambdaCallback(on_epoch_end=own_loop))

    seen["odd reader"] = complaint(fit, plain_model(), from_reader(17), class_weight=CLASS_WEIGHT)
    seen["odd reader batch"] = complaint(fit, plain_model(), from_reader(14, 7))
    seen["readers"] = []
    for dataset in (
        from_reader(18),
        from_reader(17, drop_last=True),
        from_reader(17).rebatch(2, drop_remainder=True),
    ):
        fit(model, dataset)
        seen["readers"].append(examples_counted(model))

    for shape in ((1, 2), (2, 1)):
        mesh = keras.distribution.DeviceMesh(shape, ["model", "data"])
        layouts = keras.distribution.LayoutMap(mesh)
        with keras.distribution.ModelParallel(layout_map=layouts, batch_dim_name="data").scope():
            model = plain_model()
            seen[f"mesh {shape}"] = [trained(model, each) for each in (early, numbered())]
    return seen


@pytest.fixture(scope="module")
def tensorflow(tmp_path_factory):
    return result_of(on_tensorflow, tmp_path_factory.mktemp("runs"), cpus=2)


@pytest.fixture(scope="module")
def jax(tmp_path_factory):
    return result_of(on_jax, tmp_path_factory.mktemp("runs"), backend="jax", cpus=2)


@pytest.fixture(params=["tensorflow", "jax"])
def either(request):
    return request.getfixturevalue(request.param)


def test_batches_arrive_on_the_device_and_the_length_is_kept(tensorflow):
    assert tensorflow["batch devices"] == ["CPU:1"] * 2
    assert tensorflow["box devices"] == ["CPU:1"] * 3
    assert tensorflow["lengths"] == [9, 2, 2]


def test_fit_with_class_weights_reads_the_same_batches_from_the_device(tensorflow):
    (places, state), (host_places, host_state) = tensorflow["fit"], tensorflow["host fit"]
    assert (places, host_places) == (["CPU:1"], ["CPU:0"])
    assert state == host_state
    assert tensorflow["placed resume"]


def test_a_placed_dataset_has_no_tuning_thread(tensorflow):
    assert tensorflow["tuned"] == [True, False, False, False]


def test_a_device_that_cannot_help_is_refused(tensorflow, jax):
    assert "strategy prefetches onto its own devices" in tensorflow["device in scope"]
    assert "OptionError: device='cpu:1' cannot be used: the jax back end" in jax["device"]
    assert jax["gpus"] == []


@pytest.mark.parametrize("device", ["/gpu:63", "cpu:63", "cuda", ""])
def test_a_device_that_is_not_there_is_refused(device):
    with pytest.raises(kerasrec.KerasrecError, match="no such device, only 'CPU:0'"):
        numbered(device=device)


def test_strings_are_not_placed():
    with pytest.raises(kerasrec.KerasrecError, match="hold strings"):
        kerasrec.load("topics", tokenizer=None, device="cpu")


def test_gpus_are_listed_as_the_option_takes_them(monkeypatch):
    found = [tf.config.LogicalDevice(f"/device:{n}", n[:3]) for n in ("CPU:0", "GPU:0", "GPU:1")]
    monkeypatch.setattr(tf.config, "list_logical_devices", lambda: found)
    assert devices.usable_gpus() == ["GPU:0", "GPU:1"]


def test_a_last_batch_of_one_is_dropped_when_the_replicas_are_known(either):
    assert either["inside"] == {"steps": 8, "examples": 64, "finite": True}


def test_a_dataset_loaded_earlier_keeps_its_length_and_evens_its_last_batch(either):
    assert either["early"] == {"steps": 9, "examples": 66, "finite": True}
    assert either["early, trimmed"] == {"steps": 9, "examples": 66, "finite": True}


def test_a_strategy_changes_a_dataset_only_while_it_reads_it(tensorflow):
    assert tensorflow["early, placed"] == tensorflow["early"]
    assert tensorflow["afterwards"] == 65


def test_evaluation_counts_every_example_once(tensorflow, jax):
    assert (tensorflow["evaluated"], jax["evaluated"]) == (21, 20)


def test_a_batch_size_that_cannot_be_divided_is_explained(either):
    explanation = "batch_size=7 cannot be divided among 2 devices. Use a multiple of 2, such as 8."
    assert either["odd batch"] == f"OptionError: {explanation}"
    assert explanation in either["early odd batch"]


def test_a_last_batch_that_cannot_be_divided_is_explained(tensorflow, jax):
    assert "DataWarning: The last batch of 1 leaves some" in tensorflow["kept batch of one"]
    assert "OptionError: The last batch of 21 cannot be divided" in tensorflow["lone odd batch"]
    assert "OptionError: The last batch of 5 cannot be divided" in jax["odd evaluation"]
    assert "The last batch of 5 cannot be divided" in jax["early odd evaluation"]


@pytest.mark.parametrize(
    ("way", "examples"),
    [("weighted", 66), ("repeated", 3 * 66), ("two steps at once", 66), ("validated", 20)],
)
def test_jax_evens_the_last_batch_however_fit_reads_it(jax, way, examples):
    assert (jax[way]["examples"], jax[way]["finite"]) == (examples, True)


def test_jax_never_evens_validation_or_predictions(jax):
    assert jax["predicted"] == 20
    for way in ("odd validation", "odd prediction"):
        assert "The last batch of 5 cannot be divided among 2 devices" in jax[way]


def test_a_distribution_changes_no_dataset_that_keras_is_not_reading(jax):
    assert jax["own loops"] == [65, 21]


def test_only_the_data_axis_of_a_mesh_divides_batches(jax):
    assert [run["examples"] for run in jax["mesh (1, 2)"]] == [66, 64]
    assert [run["examples"] for run in jax["mesh (2, 1)"]] == [65, 65]


def test_a_readers_batch_that_jax_cannot_divide_is_explained(jax):
    assert "last batch of 1 cannot be divided among 2 devices. Pass drop_last" in jax["odd reader"]
    assert "batch_size=7 cannot be divided among 2 devices" in jax["odd reader batch"]
    assert jax["readers"] == [18, 16, 16]


def test_resuming_is_exact_on_several_devices(either):
    assert either["resume"]
