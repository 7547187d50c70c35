import json
import os
import shutil
import signal
import warnings
import zipfile
from pathlib import Path

import keras
import numpy as np
import pytest

import kerasrec
from kerasrec.augment import RandomFlip
from kerasrec.augment.albumentations_bridge import library
from kerasrec.callbacks import Evaluate, Resume
from kerasrec.pipeline.datasets import pipeline_of
from tests.fresh_process import forked, result_of
from tests.numbered import CLASS_WEIGHT, Numbered, fit, numbered, numbers_in, small_model, state_of

STEPS = 9


def die():
    os.kill(os.getpid(), signal.SIGKILL)


def at_step(step, action):
    """Acts once the optimizer has taken this many steps in all."""

    def check(batch, logs):
        if int(callback.model.optimizer.iterations.numpy()) >= step:
            action()

    callback = keras.callbacks.LambdaCallback(on_train_batch_end=check)
    return callback


def die_in_next_save():
    write = zipfile.ZipFile.writestr
    zipfile.ZipFile.writestr = lambda file, name, data: (
        die() if name == "5" else write(file, name, data)
    )


def one_run(
    folder, name, seed, save_freq, kill=None, how=die, peeks=0, scored=False, **model_options
):
    decoded = []

    def jitter(example, rng):
        decoded.append(int(example["image"][0, 0, 0]))
        example["image"][..., 1] = rng.integers(256)
        return example

    train = numbered(seed=seed, augment=[jitter, RandomFlip()], cache=False)
    (folder.parent / f"{name}.seed").write_text(str(pipeline_of(train).sampler.seed))
    for _ in range(peeks):
        list(train)
    model = small_model(**model_options)
    counts = []
    callbacks = [
        keras.callbacks.LambdaCallback(on_epoch_end=lambda *_: counts.append(len(decoded))),
        keras.callbacks.LearningRateScheduler(lambda _, rate: rate * 0.8),
        Resume(train, folder, save_freq=save_freq),
        *([at_step(kill, how)] if kill else []),
        *([Evaluate(numbered("validation"), prefix="own_")] if scored else []),
    ]
    decoded.clear()
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", UserWarning)
        history = fit(
            model,
            train,
            *callbacks,
            epochs=3,
            class_weight=CLASS_WEIGHT,
            validation_data=numbered("validation"),
        )
    own = {name: history.pop(name) for name in [*history] if name.startswith("own_")}
    result = {"state": state_of(model), "history": history, "decoded": counts, "own": own}
    result["warnings"] = [str(each.message) for each in caught if each.category is UserWarning]
    (folder.parent / f"{name}.json").write_text(json.dumps(result))


def killed_runs(root):
    root, results = Path(root), {}

    def run(name, folder, *arguments, **options):
        child = forked(one_run, root / folder, name, *arguments, **options)
        child.join()
        assert child.exitcode == (-signal.SIGKILL if "kill" in options else 0), name
        output = root / f"{name}.json"
        results[name] = json.loads(output.read_text()) if output.exists() else None

    run("unbroken", "a", 7, 2)
    run("killed", "b", 7, 2, kill=5, peeks=1)
    run("killed in a save", "b", 7, 2, kill=15, how=die_in_next_save)
    results["left by the kill"] = os.listdir(root / "b")
    run("resumed", "b", 7, 2, peeks=2, scored=True)
    run("finished", "b", 7, 2)

    grouped = {"steps_per_execution": 2, "built": False}
    run("unseeded killed", "c", None, 3, kill=15, **grouped)
    run("unseeded resumed", "c", None, 3, **grouped)
    run("unseeded unbroken", "d", int((root / "unseeded killed.seed").read_text()), 3, **grouped)
    results["seeds"] = [(root / f"unseeded {n}.seed").read_text() for n in ("killed", "resumed")]
    return results


@pytest.fixture(scope="module", params=["tensorflow", "jax"])
def runs(request, tmp_path_factory):
    return result_of(killed_runs, tmp_path_factory.mktemp("runs"), backend=request.param)


def test_a_run_killed_twice_ends_with_the_state_of_an_unbroken_one(runs):
    assert "checkpoint.zip.partial" in runs["left by the kill"]
    assert runs["resumed"]["state"] == runs["unbroken"]["state"]


def test_a_resumed_epoch_reports_the_metrics_of_the_whole_epoch(runs):
    expected = {name: values[1:] for name, values in runs["unbroken"]["history"].items()}
    assert runs["resumed"]["history"] == expected
    assert runs["resumed"]["warnings"] == []


def test_evaluate_scores_the_weights_that_each_epoch_ends_with(runs):
    own, history = runs["resumed"]["own"], runs["resumed"]["history"]
    assert own["own_accuracy"] == pytest.approx(history["val_accuracy"])
    assert len(own["own_macro_f1"]) == 2


def test_only_the_batches_after_the_last_save_are_decoded(runs):
    # The last whole save was at step 14, which is 5 batches of 8 into the second epoch. JAX reads
    # ahead to build the model, so the count is taken against a run that did the same.
    first_of_unbroken, first_of_resumed = (runs[n]["decoded"][0] for n in ("unbroken", "resumed"))
    assert first_of_unbroken - first_of_resumed == 5 * 8


def test_a_finished_run_gets_its_state_back_and_trains_no_more(runs):
    assert runs["finished"]["state"] == runs["unbroken"]["state"]
    assert runs["finished"]["history"] == {}


def test_an_unseeded_unbuilt_run_with_grouped_steps_resumes(runs):
    assert len(set(runs["seeds"])) == 2
    assert len(runs["unseeded resumed"]["history"]["loss"]) == 2
    assert runs["unseeded resumed"]["state"] == runs["unseeded unbroken"]["state"]


def stop_at(step, model):
    return at_step(step, lambda: setattr(model, "stop_training", True))


def keep(example, rng):
    return example


def usual_steps(flip=0.5, blur=0.5, contrast=0.1, function=keep):
    contrast = keras.layers.RandomContrast(contrast)
    return [RandomFlip(horizontal=flip), library().ToGray(p=blur), contrast, function]


def usual(steps=(), **changes):
    # Not made on import: a Keras layer starts TensorFlow's threads, which a fork would lose.
    return numbered(**{"seed": 1, "augment": usual_steps(**dict(steps))} | changes)


@pytest.fixture(scope="module")
def stopped(tmp_path_factory):
    folder, dataset, model = tmp_path_factory.mktemp("stopped"), usual(), small_model()
    fit(model, dataset, Resume(dataset, folder), stop_at(4, model))
    return folder


@pytest.fixture
def saved(stopped, tmp_path):
    """The folder of a run that stopped four steps into its first epoch."""
    return shutil.copytree(stopped, tmp_path / "run")


def test_a_stopped_run_goes_on_under_other_speed_options_through_a_map(saved, tmp_path):
    unbroken, resumed = small_model(), small_model()
    fit(unbroken, usual(), epochs=2)
    dataset = usual(cache=False, parallelism=1, prefetch=0)
    mapped = dataset.map(lambda x, y: (x, y)).prefetch(1)
    fit(resumed, mapped, Resume(dataset, saved), epochs=2, steps_per_epoch=STEPS)
    assert state_of(resumed) == state_of(unbroken)
    # Nothing of the resuming lingers in the model.
    assert len(fit(resumed, dataset)["loss"]) == 1


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"seed": 2}, "`seed` was 1 and is now 2"),
        ({"batch_size": 16}, "`batch_size` was 8 and is now 16"),
        ({"noise": 1}, "the store's checksum"),
        ({"split": "train[:64]", "training": True}, "`split`"),
        ({"shuffle": False}, "`shuffle`"),
        ({"shard": (0, 2)}, "`shard`"),
        ({"drop_remainder": True}, "`drop_remainder`"),
        ({"resize": "pad"}, "`resize`"),
        ({"augment": None}, "`augment`"),
        ({"steps": {"flip": 0.4}}, "`augment`"),
        ({"steps": {"blur": 0.4}}, "`augment`"),
        ({"steps": {"contrast": 0.4}}, "`augment`"),
        ({"steps": {"function": lambda example, rng: example}}, "`augment`"),
    ],
)
def test_a_change_to_the_batches_is_refused_and_the_save_kept(saved, changes, cause):
    before, dataset = (saved / "checkpoint.zip").read_bytes(), usual(**changes)
    with pytest.raises(kerasrec.KerasrecError, match=f"cannot be resumed: .*{cause}"):
        fit(small_model(), dataset, Resume(dataset, saved))
    assert (saved / "checkpoint.zip").read_bytes() == before


def test_a_moved_store_is_the_same_store(saved, tmp_path):
    builder = Numbered(count=65, noise=0)
    builder.prepare()
    moved = shutil.copytree(builder.info.path, tmp_path / "moved")
    dataset, model = kerasrec.load(moved, batch_size=8, augment=usual_steps()), small_model()
    steps = []
    counter = keras.callbacks.LambdaCallback(on_train_batch_end=lambda n, logs: steps.append(n))
    fit(model, dataset, Resume(dataset, saved), counter)
    assert len(steps) == STEPS - 4


@pytest.mark.parametrize(
    ("model", "options", "cause"),
    [
        ({"width": 7}, {}, "other layers"),
        ({"optimizer": "adamw"}, {}, "other optimizers"),
        ({}, {"initial_epoch": 1, "epochs": 2}, "starts at epoch 1"),
        ({}, {"steps_per_epoch": 4}, "Leave out steps_per_epoch=4"),
    ],
)
def test_another_model_or_schedule_is_refused(saved, model, options, cause):
    dataset = usual()
    with pytest.raises(kerasrec.KerasrecError, match=cause):
        fit(small_model(**model), dataset, Resume(dataset, saved), **options)


@pytest.mark.parametrize(
    "derive",
    [
        lambda ds: ds.shuffle(4),
        lambda ds: ds.cache(),
        lambda ds: ds.take(3),
        lambda ds: ds.map(lambda x, y: (x, y), num_parallel_calls=2, deterministic=False),
        lambda ds: numbered(),
    ],
)
def test_data_that_is_not_in_step_with_the_dataset_is_refused(tmp_path, derive):
    dataset = numbered()
    with pytest.raises(kerasrec.KerasrecError, match="other data than Resume"):
        fit(small_model(), derive(dataset), Resume(dataset, tmp_path))


def test_a_second_reader_is_refused_and_leaves_the_dataset_whole(saved):
    dataset = usual()
    reader = keras.callbacks.LambdaCallback(
        on_train_batch_begin=lambda _, logs: next(iter(dataset))
    )
    with pytest.raises(kerasrec.KerasrecError, match="not the one reader"):
        fit(small_model(), dataset, Resume(dataset, saved), reader)
    first, second = numbers_in(dataset), numbers_in(dataset)
    assert len(first) == len(second) == STEPS
    assert first != second


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: Resume(numbered().prefetch(1), "run"), "nothing applied since"),
        (lambda: Resume(numbered(streaming=True), "run"), "streamed"),
        (lambda: Resume(numbered(repeat=None), "run"), "repeat=None"),
        (lambda: Resume(numbered(repeat=2), "run"), "repeat=2"),
        (lambda: Resume(numbered(), "ram://run"), "local or mounted"),
        (lambda: Resume(numbered(), None), "local or mounted"),
        (lambda: Resume(numbered(), "run", save_freq=0), "save_freq=0"),
        (lambda: Resume(numbered(), "run", save_freq=True), "save_freq=True"),
        (lambda: Resume(numbered(), "run", save_freq="batch"), "save_freq='batch'"),
    ],
)
def test_what_cannot_be_resumed_is_refused_at_once(make, cause):
    with pytest.raises(kerasrec.KerasrecError, match=cause):
        make()


def test_a_service_is_refused():
    dataset = numbered()
    # Set afterwards, so that no dispatcher is needed.
    pipeline_of(dataset).options.service = "grpc://localhost:5050"
    with pytest.raises(kerasrec.KerasrecError, match="`service`"):
        Resume(dataset, "run")


@pytest.mark.parametrize(
    "damage", [lambda data: data[:-40], lambda data: data.replace(b"seed", b"weed")]
)
def test_a_damaged_save_is_reported(saved, damage):
    path, dataset = saved / "checkpoint.zip", usual()
    path.write_bytes(damage(path.read_bytes()))
    with pytest.raises(kerasrec.KerasrecError, match=r"checkpoint\.zip cannot be read"):
        fit(small_model(), dataset, Resume(dataset, saved))


def test_a_folder_that_cannot_be_made_is_reported_before_training(tmp_path):
    (tmp_path / "file").touch()
    dataset, model = numbered(), small_model()
    with pytest.raises(kerasrec.KerasrecError, match="cannot be written"):
        fit(model, dataset, Resume(dataset, tmp_path / "file" / "run"))
    assert model.optimizer.iterations.numpy() == 0


class Marked(kerasrec.DetectionBuilder):
    has_points: bool = False
    left: int = 1

    def generate(self, split):
        for shade in range(4):
            image = np.full((8, 8, 3), shade, np.uint8)
            points = {"keypoints": [[[2, 3, 2]]]} if self.has_points else {}
            yield {"image": image, "boxes": [[self.left, 1, 6, 6]], "labels": ["dot"], **points}


def test_a_store_that_only_gained_keypoints_is_the_same_data(tmp_path):
    def epochs_run(epochs, **options):
        dataset = kerasrec.load(Marked, target_format="array", seed=1, **options)
        model = keras.Sequential([keras.layers.Reshape((1, -1)), keras.layers.Dense(5)])
        model.compile("sgd", "mae", run_eagerly=True)
        return model.fit(dataset, epochs=epochs, callbacks=[Resume(dataset, tmp_path)]).epoch

    assert epochs_run(1) == [0]
    with pytest.raises(kerasrec.OptionError, match="is still in") as caught:
        epochs_run(2, has_points=True, left=2)
    assert Marked().info.path in str(caught.value)
    assert epochs_run(2, has_points=True) == [1]


class Noise(keras.layers.Layer):
    """Draws random numbers even outside training."""

    def __init__(self):
        super().__init__()
        self.seeds = keras.random.SeedGenerator(0)

    def call(self, values):
        return values + keras.random.normal((3,), seed=self.seeds)


def noisy_model():
    layers = [keras.layers.Flatten(), keras.layers.Dense(3, kernel_initializer="zeros"), Noise()]
    model = keras.Sequential([keras.Input((4, 4, 3)), *layers])
    loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
    model.compile(keras.optimizers.SGD(1e-5), loss, run_eagerly=True)
    return model


@pytest.fixture(scope="module")
def few():
    return numbered(count=6, shuffle=False)


def test_callbacks_before_evaluate_see_its_metrics_and_know_that_more_is_better(
    few, tmp_path, capsys
):
    stop = keras.callbacks.EarlyStopping("val_macro_f1", min_delta=1, patience=1)
    best = keras.callbacks.ModelCheckpoint(
        tmp_path / "{val_macro_f1:.3f}.weights.h5",
        "val_macro_f1",
        save_best_only=True,
        save_weights_only=True,
    )
    log = keras.callbacks.CSVLogger(tmp_path / "log.csv")
    model, unscored = noisy_model(), noisy_model()
    history = fit(model, few, stop, best, log, Evaluate(few), epochs=5, verbose=2)
    assert len(history["val_macro_f1"]) == 2
    assert best.best == max(history["val_macro_f1"])
    assert (tmp_path / f"{best.best:.3f}.weights.h5").exists()
    assert (tmp_path / "log.csv").read_text().startswith("epoch,loss,val_accuracy,val_macro_f1")
    assert capsys.readouterr().out.count("val_macro_f1: ") == 2
    fit(unscored, few, epochs=2)
    assert state_of(model) == state_of(unscored)


def test_outputs_of_nan_are_logged_as_such_and_end_no_run(few):
    model = noisy_model()
    model.layers[1].bias.assign([np.nan] * 3)
    with pytest.warns(kerasrec.DataWarning, match="diverged"):
        assert np.isnan(fit(model, few, Evaluate(few))["val_macro_f1"]).all()


def test_outputs_that_do_not_fit_are_found_before_any_training(few):
    model, pairs = noisy_model(), Numbered(count=6, classes=["0", "1"]).as_dataset()
    with pytest.raises(kerasrec.OptionError, match="There are 2 classes"):
        fit(model, few, Evaluate(pairs))
    assert int(model.optimizer.iterations) == 0


def test_evaluate_refuses_derived_data_and_names_that_collide(few):
    with pytest.raises(kerasrec.OptionError, match="nothing applied since"):
        Evaluate(few.take(1))
    with pytest.raises(kerasrec.OptionError, match='prefix="test_"'):
        fit(noisy_model(), few, Evaluate(few), Evaluate(few))
