"""Keras on PyTorch. One fresh process does all the work, since a process has one back end."""

import contextlib
import importlib.util
import io
import json
import os
import subprocess
import sys
from pathlib import Path

import keras
import numpy as np
import pytest

import kerasrec
from kerasrec import cli, features, readers
from kerasrec.callbacks import Evaluate, Resume
from kerasrec.tuning import autotuning, profiling
from tests.fresh_process import complaint, result_of
from tests.numbered import CLASS_WEIGHT, Numbered, fit, numbered, small_model, state_of
from tests.tiny_sources import photos

pytestmark = pytest.mark.skipif(not importlib.util.find_spec("torch"), reason="needs PyTorch")

IMAGE = features.Image()
TEXT = features.Text(max_length=4)
# The inputs, the target, the width of the output and the loss of each task.
TASKS = {
    f"{kind} {task}": (given, *rest)
    for kind, given in {"image": IMAGE, "text": TEXT}.items()
    for task, rest in {
        "classification": (features.ClassLabel(), 2, "sparse_categorical_crossentropy"),
        "multilabel": (features.MultiLabel(), 2, "binary_crossentropy"),
        "regression": (features.Tensor(()), 1, "mse"),
    }.items()
}


class Killed(Exception):
    pass


def example(number):
    """Its class shows in the brightness of its image and in the first word of its text."""
    kind = number % 2
    image = np.full((8, 8, 3), 200 * kind + number, np.uint8)
    return kind, image, f"{('low', 'high')[kind]} number {number}"


def builder_for(task):
    given, target, *_ = TASKS[task]

    class Tiny(kerasrec.Builder):
        name, inputs, targets = task.replace(" ", "_"), {"x": given}, {"y": target}

        def generate(self, split):
            for kind, image, text in map(example, range(10)):
                y = {"classification": kind, "multilabel": [kind]}.get(task.split()[1], kind * 1.0)
                yield {"x": image if task.startswith("image") else text, "y": y}

    return Tiny()


class Squares(kerasrec.DetectionBuilder):
    def generate(self, split):
        for kind, image, _ in map(example, range(10)):
            yield {"image": image, "boxes": [[1, 2, 5, 7]], "labels": [kind]}


class Halves(kerasrec.SegmentationBuilder):
    class_names = ["left", "right"]

    def generate(self, split):
        for _, image, _ in map(example, range(10)):
            yield {"image": image, "mask": np.tile(np.arange(8, dtype=np.uint8) // 4, (8, 1))}


class Detector(keras.Model):
    """It learns a box, and always answers with the one that every image has."""

    def __init__(self):
        super().__init__()
        self.head = keras.layers.Dense(4)

    def call(self, images):
        return self.head(keras.ops.mean(images, (1, 2)) / 255)

    def compute_loss(self, x, y, y_pred, sample_weight=None, training=True):
        return keras.ops.mean(keras.ops.abs(y["boxes"][:, 0] - y_pred))

    def predict_step(self, data):
        brightness = keras.ops.mean(data[0], (1, 2, 3))[:, None]
        ones = keras.ops.ones_like(brightness)
        boxes = ones[..., None] * keras.ops.convert_to_tensor([1.0, 2, 5, 7])
        labels = keras.ops.cast(brightness > 100, "int32")
        return {"boxes": boxes, "labels": labels, "confidence": ones}


def trained(model, loss, builder, new_inputs, **options):
    train = builder.as_dataset("train", batch_size=4, seed=0, **options)
    model.compile("adam", loss)
    history = fit(model, train, Evaluate(train), epochs=2)
    return {
        "steps": int(model.optimizer.iterations.numpy()),
        "logged": {name[4:]: values[-1] for name, values in history.items() if name != "loss"},
        "metrics": kerasrec.evaluate(model, train).metrics,
        "answers": len(kerasrec.predict(model, new_inputs, like=train)),
    }


def every_task():
    _, images, texts = map(list, zip(*map(example, range(3)), strict=True))
    found, layers = {}, keras.layers
    for task, (given, _, width, loss) in TASKS.items():
        first = layers.Rescaling(1 / 255) if given is IMAGE else layers.Embedding(50, 2)
        last = layers.Dense(width, "sigmoid" if width > 1 else None)
        model = keras.Sequential([first, layers.Flatten(), last])
        found[task] = trained(model, loss, builder_for(task), images if given is IMAGE else texts)
    box_options = {"bounding_box_format": "xyxy"}
    found["detection"] = trained(Detector(), None, Squares(), images, **box_options)
    model = keras.Sequential([layers.Rescaling(1 / 255), layers.Conv2D(2, 1)])
    loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
    found["segmentation"] = trained(model, loss, Halves(), images)
    return found


def model_with_torch_state(**compiling):
    """Its `Dropout` draws from PyTorch's global generator, and its module has buffers."""
    import torch

    keras.utils.set_random_seed(0)
    module = keras.layers.TorchModuleWrapper(torch.nn.BatchNorm1d(48), output_shape=(None, 48))
    steps = [keras.layers.Flatten(), module, keras.layers.Dropout(0.3)]
    model = keras.Sequential([keras.Input((4, 4, 3)), *steps, keras.layers.Dense(3, "softmax")])
    model.compile("adam", "sparse_categorical_crossentropy", metrics=["accuracy"], **compiling)
    return model, lambda: [*state_of(model), *module.module.running_mean.tolist()]


def resumed_run(folder, kills, **compiling):
    """The last state and history of a run that was killed at each of these steps."""
    for kill in [*kills, None]:
        model, state = model_with_torch_state(**compiling)

        def check(batch, logs, model=model, kill=kill):
            if kill and int(model.optimizer.iterations.numpy()) >= kill:
                raise Killed

        train = numbered(count=35, seed=7, augment=kerasrec.augment.RandomFlip())
        callbacks = [
            Resume(train, folder, save_freq=2),
            keras.callbacks.LambdaCallback(on_train_batch_end=check),
        ]
        options = {"class_weight": CLASS_WEIGHT, "validation_data": numbered("validation", 35)}
        with pytest.raises(Killed) if kill else contextlib.nullcontext():
            history = fit(model, train, *callbacks, epochs=3, **options)
    return {"state": state(), "last epoch": {name: each[-1] for name, each in history.items()}}


def tuned():
    import torch

    # The budget then ends no search, and each trial takes its fewest steps.
    autotuning._TRIALS_PLANNED, profiling._SECONDS_A_TRIAL = 1e12, 0.01
    model, state = model_with_torch_state()
    step, sizes = model.train_step, set()

    def greedy_step(data):
        sizes.add(len(data[0]))
        # The allocator's own refusal, of more than any machine can address.
        torch.empty(1 << 60 if len(data[0]) > 16 else 0, dtype=torch.uint8, device="cpu")
        return step(data)

    model.train_step = greedy_step
    before = state(), torch.get_rng_state().tolist()
    settings = kerasrec.autotune(model, Numbered, time_budget=1e6)
    rates = kerasrec.profile(Numbered, model, batch_size=8)
    return {
        "sizes": sorted(sizes),
        "batch_size": settings["batch_size"],
        "rates": [rates.model_rate, rates.training_rate],
        "is_untouched": (state(), torch.get_rng_state().tolist()) == before,
        "gradients": sum(each.value.grad is not None for each in model.weights),
    }


def first_pixels(options):
    return next(iter(numbered(count=8, seed=3, **options)))[0].numpy().ravel().tolist()


def augmented():
    """The first batch under one of Keras's own image layers, and under layers that run on torch."""
    rotation, scaling = keras.layers.RandomRotation(0.2), keras.layers.Rescaling(1 / 255)
    noise = [keras.layers.GaussianNoise(0.1), keras.layers.Dropout(0.5)]
    ways = [{"augment": rotation}, {"augment": rotation, "preprocess": scaling}]
    return [*map(first_pixels, [*ways, {"augment": noise}, {"augment": noise}])]


def read():
    def points():
        return ((np.full((4, 4, 3), n, np.float32), n % 3) for n in range(12))

    model = small_model()
    fit(model, readers.to_dataset(points, 4), epochs=2)
    fed = readers.DataFeeder([keras.Input((2,), name="x")], "cpu").feed([([1, 2],)])["x"]
    return [int(model.optimizer.iterations.numpy()), str(fed.dtype), fed.tolist()]


def scored_as_a_function():
    """The accuracy of a plain function of PyTorch, which reads each example's class off its red."""
    import torch

    def model(images):
        classes = torch.as_tensor(images)[:, 0, 0, 0].long() % 3
        return torch.eye(3, dtype=torch.bfloat16, requires_grad=True)[classes]

    return kerasrec.evaluate(model, numbered("validation")).metrics["accuracy"]


def saved_and_scored(root):
    """Saves a model that gives every photo the second class, and scores it with the command."""
    train = kerasrec.load(photos(root / "photos"), image_size=4)
    kerasrec.Preprocessor.of(train).save(root / "like.json")
    last = keras.layers.Dense(2, "softmax", True, "zeros", keras.initializers.Constant([0, 1]))
    keras.Sequential([keras.Input((4, 4, 3)), keras.layers.Flatten(), last]).save(root / "m.keras")
    words = ["evaluate", root / "m.keras", root / "photos", "--split=train", "--image-size=4"]
    with contextlib.redirect_stdout(io.StringIO()) as printed, contextlib.suppress(SystemExit):
        cli.run([*map(str, words), "--json"])
    return json.loads(printed.getvalue())["metrics"]["accuracy"]


def on_torch(root):
    import torch

    # The models are too small to gain from threads, which spin while they wait.
    torch.set_num_threads(1)
    root = Path(root)
    return {
        "tasks": every_task(),
        "unbroken": resumed_run(root / "a", []),
        "resumed": resumed_run(root / "b", [3, 6, 13]),
        "unbroken in groups": resumed_run(root / "c", [], steps_per_execution=2),
        "resumed in groups": resumed_run(root / "d", [8], steps_per_execution=2),
        "tuned": tuned(),
        "augmented": augmented(),
        "read": read(),
        "function": scored_as_a_function(),
        "accuracy": saved_and_scored(root),
        "device": complaint(numbered, device="cpu"),
    }


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    return tmp_path_factory.mktemp("torch")


@pytest.fixture(scope="module")
def seen(root):
    return result_of(on_torch, root, backend="torch")


@pytest.mark.parametrize("task", [*TASKS, "detection", "segmentation"])
def test_each_task_is_trained_scored_and_predicted(seen, task):
    found = seen["tasks"][task]
    assert (found["steps"], found["answers"]) == (6, 3)
    assert found["logged"] == pytest.approx(found["metrics"])


def test_a_right_detector_gets_the_full_score(seen):
    assert seen["tasks"]["detection"]["metrics"]["map"] == pytest.approx(1)


@pytest.mark.parametrize("way", ["", " in groups"])
def test_a_resumed_run_ends_exactly_as_an_unbroken_one(seen, way):
    assert seen[f"resumed{way}"] == seen[f"unbroken{way}"]


def test_autotune_halves_the_batch_when_torch_has_no_memory(seen):
    assert (seen["tuned"]["sizes"], seen["tuned"]["batch_size"]) == ([8, 16, 32], 16)


def test_autotune_and_profile_leave_the_model_as_it_was(seen):
    assert min(seen["tuned"]["rates"]) > 0
    assert (seen["tuned"]["is_untouched"], seen["tuned"]["gradients"]) == (True, 0)


def test_keras_layers_augment_as_they_do_on_tensorflow(seen):
    rotated, scaled, noisy, again = seen["augmented"]
    assert rotated == first_pixels({"augment": keras.layers.RandomRotation(0.2)})
    np.testing.assert_allclose(scaled, np.divide(rotated, 255), atol=1e-6)
    assert noisy == again
    assert 0.4 < noisy.count(0) / len(noisy) < 0.6


def test_a_function_may_return_tensors_that_numpy_cannot_take(seen):
    assert seen["function"] == 1


def test_readers_feed_torch(seen):
    assert seen["read"] == [6, "torch.float32", [[1, 2]]]


def test_device_is_refused(seen):
    assert "the torch back end takes each batch through the host's memory" in seen["device"]


def test_the_commands_work_whichever_library_is_imported_first(seen, root):
    assert seen["accuracy"] == 0.5
    # The other process has imported TensorFlow first.
    script = "import torch; from kerasrec.cli import main; main()"
    words = ["predict", root / "m.keras", root / "photos", "--like", root / "like.json"]
    done = subprocess.run(
        [sys.executable, "-c", script, *words, "-o", root / "answers.jsonl"],
        env=os.environ | {"KERAS_BACKEND": "torch"},
        capture_output=True,
        text=True,
        check=False,
    )
    assert done.returncode == 0, done.stderr
    answers = map(json.loads, (root / "answers.jsonl").read_text().splitlines())
    assert [each["label"] for each in answers] == ["dog"] * 6
