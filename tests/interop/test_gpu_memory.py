"""TensorFlow keeps off the GPUs of another back end. The GPUs here are made up."""

import json
from pathlib import Path

import keras
import pytest
import tensorflow as tf
from tensorflow.python.eager import context

import kerasrec
from kerasrec import cli, readers
from kerasrec.interop.tf_options import leave_gpus_to_keras
from tests.fresh_process import forked, result_of
from tests.numbered import numbered

GPUS = [tf.config.PhysicalDevice(f"/physical_device:GPU:{n}", "GPU") for n in range(2)]


def add_gpus(runtime):
    """Gives a context that has not started what finding two GPUs would."""
    runtime.list_physical_devices()
    runtime._physical_devices += GPUS
    runtime._visible_device_list += GPUS
    runtime._memory_growth_map |= dict.fromkeys(GPUS)


def started(runtime):
    runtime._context_handle = object()


@pytest.mark.parametrize(
    ("backend", "set_up", "visible"),
    [
        ("jax", lambda runtime: None, 0),
        ("torch", lambda runtime: None, 0),
        ("tensorflow", lambda runtime: None, 2),
        ("jax", started, 2),
        ("jax", lambda runtime: tf.config.set_visible_devices(GPUS[1], "GPU"), 1),
        ("jax", lambda runtime: tf.config.experimental.set_memory_growth(GPUS[0], True), 2),
        (
            "jax",
            lambda runtime: tf.config.set_logical_device_configuration(
                GPUS[0], [tf.config.LogicalDeviceConfiguration(memory_limit=512)]
            ),
            2,
        ),
    ],
)
def test_gpus_are_hidden_unless_they_are_wanted(monkeypatch, backend, set_up, visible):
    runtime = context.Context()
    add_gpus(runtime)
    with monkeypatch.context() as patch:
        patch.setattr(context, "context", lambda: runtime)
        patch.setattr(keras.config, "backend", lambda: backend)
        set_up(runtime)
        leave_gpus_to_keras.__wrapped__()
        assert len(tf.config.get_visible_devices("GPU")) == visible


def tfds_dataset(folder):
    import tensorflow_datasets as tfds

    class RunsOps(tfds.core.GeneratorBasedBuilder):
        VERSION = tfds.core.Version("1.0.0")
        _split_generators = _generate_examples = None

        def _info(self):
            features = {
                "text": tfds.features.Text(),
                "label": tfds.features.ClassLabel(num_classes=2),
            }
            return tfds.core.DatasetInfo(
                builder=self, features=tfds.features.FeaturesDict(features)
            )

        def download_and_prepare(self, **_):
            tf.constant(1.0)

    kerasrec.builder("tfds", dataset="runs_ops", path=folder).prepare()


WAYS = {
    "load": lambda folder: numbered(),
    "examples": lambda folder: next(kerasrec.builder("topics").examples("train")),
    "readers": lambda folder: readers.to_dataset(lambda: iter([1.0, 2.0])),
    "command": lambda folder: cli.run(["profile", "topics"]),
    "tfds": tfds_dataset,
}


def gpus_at_each_start(folder):
    """How many GPUs TensorFlow sees when each way first starts it. Nothing runs after that."""

    def first_start(name):
        def note():
            Path(folder, name).write_text(str(len(tf.config.get_visible_devices("GPU"))))
            raise SystemExit

        add_gpus(context.context())
        context.context().ensure_initialized = note
        WAYS[name](folder)

    for name in WAYS:
        forked(first_start, name).join()
    return {path.name: json.loads(path.read_text()) for path in Path(folder).iterdir()}


def test_every_way_of_starting_tensorflow_hides_them_first(tmp_path):
    pytest.importorskip("tensorflow_datasets")
    assert result_of(gpus_at_each_start, tmp_path, backend="jax") == dict.fromkeys(WAYS, 0)
