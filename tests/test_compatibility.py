"""What was released must keep working: add to these lists and fixtures, and never change them."""

import hashlib
import importlib
import inspect
import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf
import typer

import kerasrec
from kerasrec.builders import register_built_ins
from kerasrec.cli.commands import app
from kerasrec.core import registry
from kerasrec.core.declared_options import options_model
from kerasrec.core.pipeline_options import PipelineOptions
from tests import frozen

FIXTURES = Path(__file__).parent / "fixtures"
KINDS = FIXTURES / "store-v1-kinds"
MODULES = [
    "",
    ".augment",
    ".callbacks",
    ".features",
    ".readers",
    ".readers.creator",
    ".records",
    ".testing",
]


def checksum(values):
    arrays = [np.asarray(each) for each in values]
    parts = [f"{each.dtype.kind}{each.shape}{each.tolist()}" for each in arrays]
    return hashlib.sha256("".join(parts).encode()).hexdigest()[:16]


def summary(store):
    builder = kerasrec.builder(store)
    found = {"classes": builder.info.class_names, "vocabulary": builder.info.vocabulary}
    for split in builder.info.splits:
        batches = builder.as_dataset(split, training=False)
        found[split] = {
            "examples": [checksum(tf.nest.flatten(each)) for each in builder.examples(split)],
            "batches": [checksum(tf.nest.flatten(each)) for each in batches],
        }
    return found


@pytest.mark.parametrize("name", ["topics", "shapes", "shapes_detection"])
def test_a_store_of_format_1_opens_whole(name):
    folder = FIXTURES / "store-v1"
    assert json.loads((folder / name / "kerasrec.json").read_text())["format_version"] == 1
    assert summary(folder / name) == json.loads((folder / "expected.json").read_text())[name]


@pytest.mark.filterwarnings("ignore::kerasrec.DataWarning")
@pytest.mark.parametrize("name", frozen.SERVINGS)
def test_each_kind_of_format_1_store_gives_what_it_gave(name, monkeypatch):
    # The store that is indexed in place names its source through /proc/self/cwd.
    monkeypatch.chdir(KINDS)
    builder = kerasrec.builder(KINDS / name)
    assert json.loads((KINDS / name / "kerasrec.json").read_text())["format_version"] == 1
    assert frozen.described(builder) == json.loads((KINDS / "expected/info.json").read_text())[name]
    found = frozen.arrays_of(builder, frozen.SERVINGS[name])
    with np.load(KINDS / "expected" / f"{name}.npz") as expected:
        assert list(found) == list(expected)
        for key, values in found.items():
            assert (values.dtype, values.shape) == (expected[key].dtype, expected[key].shape), key
            if key.endswith(" x") and "image_size" in frozen.SERVINGS[name]["plain"]:
                # OpenCV rounds a resampled pixel one way or the other by version and processor.
                np.testing.assert_allclose(values, expected[key], atol=2, err_msg=key)
            else:
                np.testing.assert_array_equal(values, expected[key], key)


def test_a_checkpoint_of_format_1_resumes_in_the_middle_of_its_epoch(tmp_path):
    shutil.copy(FIXTURES / "resume-v1/checkpoint.zip", tmp_path)
    expected = json.loads((FIXTURES / "resume-v1/expected.json").read_text())
    weights, steps = frozen.resumable_run(KINDS / "floats", tmp_path)
    assert steps == expected["steps_left"]
    assert weights == pytest.approx(expected["weights"], abs=1e-5)


def arguments(value):
    is_error = inspect.isclass(value) and issubclass(value, Exception)
    return list(inspect.signature(value).parameters) if callable(value) and not is_error else []


def surface():
    """Each public name with its arguments, each builder's options and each command's flags."""
    register_built_ins()
    found = {"pipeline options": list(PipelineOptions.model_fields)}
    for module in (importlib.import_module(f"kerasrec{name}") for name in MODULES):
        found |= {f"{module.__name__}.{n}": arguments(getattr(module, n)) for n in module.__all__}
    for name, builder in registry.registered().items():
        if builder.__module__.startswith("kerasrec."):
            found[f"builder {name}"] = list(options_model(builder).model_fields)
    for name, command in typer.main.get_command(app).commands.items():
        found[f"command {name}"] = [flag for each in command.params for flag in each.opts]
    return {name: " ".join(words) for name, words in found.items()}


_STORING = (
    "--path --sha256 --task --validation-split --group-by --stable-split --exclude "
    "--drop-duplicates --class-names --classes --class-map --like --on-error --tokenizer "
    "--max-length --max-side --data-dir"
)
_SERVING = f"{_STORING} --split --balance --batch-size --image-size --augment --extra-fields --seed"
_FILES = "path class_names validation_split on_error data_dir sha256 archive_encoding"
_IMAGES, _TEXTS = "max_side exif", "tokenizer max_tokens max_length"
_OUTLINES = f"{_FILES} {_IMAGES} images masks flip_idx task ignore_id"
_TABLES = f"{_FILES} label_column split_column encoding separator header quoting sheet"
_PACKED_ROWS = (
    f"{_TABLES} {_IMAGES} {_TEXTS} task ignore_id label_separator text_column image_column "
    "box_format"
)
# The names that came after those of public.json, with their arguments.
ADDED = {
    "pipeline options": "training shuffle balance batch_size drop_remainder seed repeat "
    "initial_epoch augment preprocess cache parallelism prefetch device shard streaming "
    "num_readers shuffle_buffer_size service label_mode input_format length_buckets image_size "
    "resize channels dtype data_format bounding_box_format target_format max_boxes extra_fields",
    "builder arrays": f"{_FILES} {_TEXTS} {_IMAGES} x y task",
    "builder idx": f"{_FILES} {_IMAGES}",
    "builder text_folder": f"{_FILES} {_TEXTS} encoding labels_from split_lists",
    "builder image_folder": f"{_FILES} {_IMAGES} labels_from split_lists",
    "builder image_masks": f"{_FILES} {_IMAGES} ignore_id images masks colors split_lists",
    "builder tfds": f"{_FILES} {_IMAGES} {_TEXTS} dataset feature_keys task ignore_id",
    "builder tfrecords": f"{_FILES} {_IMAGES} {_TEXTS} in_place feature_keys dtypes image_shape "
    "box_columns task ignore_id",
    "builder tf_object_detection": f"{_FILES} {_IMAGES} in_place label_map pipeline_config",
    "builder pascal_voc": f"{_FILES} {_IMAGES} images one_based",
    "builder yolo": f"{_FILES} {_IMAGES} kpt_shape row_format flip_idx task ignore_id",
    "builder coco_json": _OUTLINES,
    "builder labelme": _OUTLINES,
    "builder cvat": _OUTLINES,
    "builder label_studio": f"{_OUTLINES} {_TEXTS} label_column image_column text_column "
    "split_column",
    "builder text_table": f"{_TABLES} {_TEXTS} text_column task label_separator",
    "builder image_table": f"{_TABLES} {_IMAGES} image_column images task label_separator",
    "builder box_table": f"{_TABLES} {_IMAGES} image_column images box_columns box_format",
    "builder huggingface": f"{_PACKED_ROWS} dataset config",
    "builder webdataset": _PACKED_ROWS,
    "kerasrec.Builder": "options",
    "kerasrec.DataError": "",
    "kerasrec.OptionError": "",
    "kerasrec.Problem": "where kind message action split label",
    "kerasrec.report": "source output options",
    "kerasrec.features": "",
    "kerasrec.features.Boxes": "box_format class_names keypoint_names flip_idx",
    "kerasrec.features.ClassLabel": "class_names",
    "kerasrec.features.Image": "max_side exif",
    "kerasrec.features.MultiLabel": "class_names",
    "kerasrec.ImageMultiLabelBuilder": "options",
    "kerasrec.ImageRegressionBuilder": "options",
    "kerasrec.TextMultiLabelBuilder": "options",
    "kerasrec.TextRegressionBuilder": "options",
    "builder shapes_multilabel": "path class_names validation_split on_error data_dir max_side "
    "exif",
    "kerasrec.features.Mask": "class_names ignore_id colors",
    "kerasrec.SegmentationBuilder": "options",
    "builder shapes_segmentation": "path class_names validation_split on_error data_dir max_side "
    "exif ignore_id",
    "kerasrec.features.Tensor": "shape dtype",
    "kerasrec.features.Text": "tokenizer max_tokens max_length",
    "kerasrec.features.TextPair": "tokenizer max_tokens max_length",
    "kerasrec.Preprocessor": "features options",
    "kerasrec.combine": "sources weights",
    "kerasrec.evaluate": "model data split threshold options",
    "kerasrec.predict": "model source split like batch_size threshold options",
    "kerasrec.callbacks.Evaluate": "ds threshold prefix",
    "command evaluate": f"model source --threshold --report -o --json {_STORING} --split "
    "--batch-size --image-size --set",
    "command predict": "model source --like --output -o --threshold --split --batch-size --path "
    "--task --validation-split --data-dir --set",
    "command check": f"source --json --output -o {_STORING} --set",
    "command cache": "--clean --clear-decoded --data-dir --json",
    "command convert": f"source out --to {_STORING} --set",
    "command info": f"source --json {_STORING} --set",
    "command prepare": f"source --json {_STORING} --set",
    "command init": f"source --output -o {_SERVING} --set",
    "command report": f"source --output -o {_SERVING} --set",
    "command profile": f"source --model --json {_SERVING} --set",
    "command show": f"source --output -o --count -n {_SERVING} --set",
}


def test_the_public_names_are_those_that_are_pinned():
    pinned, found = json.loads((FIXTURES / "public.json").read_text()) | ADDED, surface()
    # Users get one from a builder and never make one, so its arguments are free to change.
    del found["kerasrec.DatasetInfo"]
    # A builder takes its options by keyword only, so their order is free too.
    for names in (pinned, found):
        names |= {n: sorted(words.split()) for n, words in names.items() if n.startswith("builder")}
    assert found == pinned


def test_a_later_pin_keeps_every_released_argument():
    released = json.loads((FIXTURES / "public.json").read_text())
    for name in released.keys() & ADDED.keys():
        assert {*released[name].split()} <= {*ADDED[name].split()}, name
