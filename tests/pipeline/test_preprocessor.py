"""A Preprocessor gives raw inputs exactly as a validation batch has them."""

import concurrent.futures
import io
import json
import os
import pickle
from pathlib import Path
from typing import Any

import cv2
import keras
import numpy as np
import pytest
import tensorflow as tf
from PIL import Image

import kerasrec
from kerasrec import DataError, OptionError, Preprocessor, augment, features
from kerasrec.augment.albumentations_bridge import library
from kerasrec.augment.saving import spec_of
from kerasrec.augment.specs import parse_steps
from kerasrec.pipeline import preprocessor_file
from kerasrec.pipeline.preprocessor import raw_batcher
from tests.builders import Texts, output_of, start_python

pytestmark = pytest.mark.filterwarnings("ignore::kerasrec.DataWarning")

FIXTURES = Path(__file__).parent.parent / "fixtures"
FROZEN = FIXTURES / "preprocessor-v1"
A = library()
SENTENCES = ["The cat sat.", "A dog, a CAT and a very long list of other things", "Héllo 世界"]


def smooth(seed, height, width):
    coarse = np.random.default_rng(seed).integers(0, 256, (9, 9, 3), np.uint8)
    return Image.fromarray(coarse).resize((width, height))


def encoded(image, kind="JPEG", orientation=1):
    exif, file = Image.Exif(), io.BytesIO()
    exif[0x0112] = orientation
    image.save(file, kind, **({"exif": exif} if orientation > 1 else {}))
    return file.getvalue()


FILES = [
    encoded(smooth(0, 110, 150)),
    encoded(smooth(1, 110, 150), orientation=6),
    encoded(smooth(2, 60, 40).convert("L")),
    encoded(smooth(3, 400, 440)),
    encoded(smooth(4, 90, 70).convert("CMYK")),
    encoded(smooth(5, 110, 150))[:-2],
    encoded(smooth(6, 100, 120).convert("RGBA"), "PNG", orientation=3),
    encoded(smooth(7, 20, 30), "BMP"),
    np.asarray(smooth(8, 120, 130)),
]


class Pictures(kerasrec.ImageClassificationBuilder):
    images: Any

    def generate(self, split):
        for number, image in enumerate(self.images):
            yield {"image": image, "label": "ab"[number % 2]}


class Listings(kerasrec.Builder):
    inputs = {
        "photo": features.Image(max_side=64),
        "title": features.Text(max_length=4),
        "rooms": features.Tensor((2,), "int32"),
        "town": features.ClassLabel(),
        "tags": features.MultiLabel(),
        "doors": features.Boxes(),
        "plan": features.Mask(),
    }
    targets = {"kind": features.ClassLabel(), "price": features.Tensor(())}

    def generate(self, split):
        for number, title in enumerate(SENTENCES):
            yield {
                "photo": FILES[0],
                "title": title,
                "rooms": [number, 1],
                "town": "xyz"[number],
                "tags": ["lift", "garden"][:number],
                "doors": {
                    "boxes": [[10, 20, 90, 70 + number]],
                    "labels": ["front"],
                    "keypoints": [[[30, 40, 2], [80, 60, 1]]],
                    "masks": np.tri(110, 150, dtype=bool)[None],
                },
                "plan": np.arange(110 * 150).reshape(110, 150) // 9000,
                "kind": ["flat", "house"][number % 2],
                "price": 1.5,
            }


def assert_same(found, expected):
    tf.nest.assert_same_structure(found, expected)
    for one, other in zip(tf.nest.flatten(found), tf.nest.flatten(expected), strict=True):
        assert isinstance(one, np.ndarray)
        np.testing.assert_array_equal(one, other, strict=True)


def assert_like_validation(builder, inputs, folder, **options):
    """From the dataset, which is the training one if it has `augment`, and again from the file."""
    dataset = builder.as_dataset(training=False, **options)
    expected = next(dataset.as_numpy_iterator())[0]
    pre = Preprocessor.of(builder.as_dataset(**options) if "augment" in options else dataset)
    assert_same(pre(inputs), expected)
    pre.save(folder / "pre.json")
    assert_same(Preprocessor.load(folder / "pre.json")(inputs), expected)
    return pre


@pytest.fixture(scope="module")
def pictures():
    return Pictures(images=FILES, on_error="skip")


@pytest.fixture(scope="module")
def pre(pictures):
    return Preprocessor.of(pictures.as_dataset(image_size=32))


@pytest.mark.parametrize(
    "options",
    [
        {"augment": [augment.RandomResizedCrop(40), augment.RandomFlip(), lambda e, rng: e]},
        {"image_size": (24, 32), "channels": 1, "resize": "crop", "dtype": "uint8"},
        {
            "preprocess": [augment.Resize(48, "pad", fill=9), augment.Normalize()],
            "data_format": "channels_first",
        },
        {
            "augment": kerasrec.image_augmentor(
                output_shape=[128, 128], fill_mode="CONSTANT", constant_values=7, flip_prob=[1, 1]
            ),
            "preprocess": augment.Normalize(0.5, 0.25),
        },
        {"preprocess": A.Compose([A.SmallestMaxSize(40), A.CenterCrop(32, 32), A.Normalize()])},
        {"preprocess": [keras.layers.Resizing(20, 20), keras.layers.Rescaling(1 / 127.5, -1)]},
    ],
)
def test_images_equal_the_validation_batch(pictures, options, tmp_path):
    assert_like_validation(pictures, FILES, tmp_path, **options)


def deep(seed):
    return np.random.default_rng(seed).integers(0, 4096, (20, 24), np.uint16)


SMALL = [np.asarray(smooth(n, 12, 16)) for n in range(3)]


@pytest.mark.parametrize(
    ("images", "storing", "options"),
    [
        (FILES[:3], {"max_side": 64, "exif": "stored"}, {"image_size": 48}),
        (FILES, {"max_side": 100}, {"preprocess": augment.CenterCrop(30)}),
        ([bytes(cv2.imencode(".png", deep(0))[1]), deep(1), deep(2) // 40], {}, {}),
        ([encoded(Image.fromarray(each), "PNG") for each in SMALL], {}, {"channels": 1}),
        ([each[..., 0].ravel() for each in SMALL], {}, {}),
        ([SMALL[0] / 255, SMALL[1]], {}, {"image_size": 8}),
        ([Image.open(io.BytesIO(FILES[1])), smooth(0, 30, 30)], {}, {"image_size": 8}),
    ],
    ids=["max_side", "turned", "12-bit", "raw", "flat", "floats", "pillow"],
)
def test_each_way_of_storing_an_image_is_followed(images, storing, options, tmp_path):
    builder = Pictures(images=images, on_error="skip", **storing)
    assert_like_validation(builder, images, tmp_path, **options)


def test_an_image_may_come_in_any_form(pre, tmp_path):
    (path := tmp_path / "turned.jpg").write_bytes(FILES[1])
    expected = pre([FILES[1]])
    (loaded := Image.open(path)).load()
    with Image.open(path) as unread:
        for given in (path, str(path), bytearray(FILES[1]), unread, loaded):
            assert_same(pre([given]), expected)
            assert_same(pre(given), expected)
    with path.open("rb") as file:
        assert_same(pre(file), expected)
    assert_same(pre([io.BytesIO(FILES[5])]), pre([FILES[5]]))
    with pytest.raises(DataError, match="closed file"):
        pre(file)
    with pytest.raises(OptionError, match="its channels first"):
        pre(np.zeros((3, 20, 20), np.uint8))
    pixels = np.asarray(Image.open(io.BytesIO(FILES[0])))
    for given in (pixels, pixels[None], [pixels.astype("f4")], tf.constant(pixels)):
        assert_same(pre(given), pre([FILES[0]]))
    with pytest.raises(DataError, match=r"Input 1: .* from 0 to 1, .* 0 to 255"):
        pre([pixels, pixels / 255])


def test_an_unusable_input_shifts_nothing(pre):
    cut = [FILES[0][:900], FILES[1][:900], FILES[3][:4000]]
    batch = raw_batcher(pre).batch(["gone.jpg", FILES[1], *cut, b"text", FILES[0]], rows=9)
    kinds = {position: each.kind for position, each in batch.problems.items()}
    corrupt = dict.fromkeys([2, 3, 4], "corrupt image")
    assert kinds == {0: "missing image", **corrupt, 5: "not an image"}
    assert (batch.problems[0].where, len(batch.inputs)) == ("gone.jpg", 9)
    assert_same(batch.inputs[[1, 6]], pre([FILES[1], FILES[0]]))
    assert [each and each.original for each in batch.sizes[:2]] == [None, (150, 110)]
    with pytest.raises(DataError, match=r"Input 0 \(gone.jpg\): the image gone.jpg does not"):
        pre(["gone.jpg"])
    with pytest.raises(OptionError, match="no inputs"):
        pre([])


def test_threads_and_processes_may_share_it(pre):
    assert_same(pickle.loads(pickle.dumps(pre))(FILES), pre(FILES))
    expected = [pre(FILES[n:] + FILES[:n]) for n in range(4)]
    with concurrent.futures.ThreadPoolExecutor(4) as pool:
        assert_same([*pool.map(lambda n: pre(FILES[n:] + FILES[:n]), range(4))], expected)


PAIRS = [*zip(SENTENCES, SENTENCES[::-1], strict=True)]
HUGGING_FACE = f"hf:{FIXTURES / 'store-v1-kinds/hugging_face/tokenizer.json'}"


@pytest.mark.parametrize(
    ("texts", "storing", "options"),
    [
        (SENTENCES, {"max_tokens": 8, "max_length": 40}, {"length_buckets": [20]}),
        (SENTENCES, {"tokenizer": "char", "max_length": 9}, {"input_format": "dict"}),
        (SENTENCES, {"tokenizer": None}, {}),
        ([[3, 1], [2], [4, 4, 4]], {}, {"input_format": "dict_without_segments"}),
        (PAIRS, {"max_length": 7}, {}),
        (PAIRS, {"tokenizer": HUGGING_FACE, "max_length": 9}, {"input_format": "dict"}),
    ],
)
def test_texts_equal_the_validation_batch(texts, storing, options, tmp_path):
    keys = ("text", "text_pair") if texts is PAIRS else ("text",)
    rows = [dict(zip(keys, each if texts is PAIRS else [each], strict=True)) for each in texts]
    builder = Texts(rows=[row | {"label": n % 2} for n, row in enumerate(rows)], **storing)
    pre = assert_like_validation(builder, texts, tmp_path, **options)
    assert_same(pre(rows), pre(texts))
    if not isinstance(texts[0], list):
        assert_same(pre(texts[0]), pre(texts[:1]))


def test_a_builder_with_every_kind_of_input(tmp_path):
    examples = [*Listings().generate("train")]
    options = {"image_size": 32, "max_boxes": 2, "extra_fields": ["keypoints", "masks"]}
    pre = assert_like_validation(Listings(), examples, tmp_path, **options)
    assert (pre.class_names, pre.class_names_of("town")) == (["flat", "house"], ["x", "y", "z"])
    assert_same(pre({key: [each[key] for each in examples] for key in examples[0]}), pre(examples))
    with pytest.raises(DataError, match="town: the label 'w' is not among"):
        pre(examples[0] | {"town": "w"})
    with pytest.raises(DataError, match=r"has no 'title'.*Give a dict"):
        pre([{"photo": FILES[0]}])


@pytest.mark.parametrize("target", ["boxes", "mask"])
def test_steps_that_carry_targets_need_none(target, tmp_path):
    base = kerasrec.DetectionBuilder if target == "boxes" else kerasrec.SegmentationBuilder

    class Marked(base):
        def generate(self, split):
            for file, size in [(FILES[0], (110, 150)), (FILES[3], (400, 440))]:
                mask = np.tri(*size, dtype="u1")
                marks = {"boxes": [[1, 2, 50, 60]], "labels": ["a"]}
                marks |= {"masks": mask[None], "keypoints": [[[9, 9, 2]]]}
                yield {"image": file, **(marks if target == "boxes" else {"mask": mask})}

    options = {"extra_fields": ["masks", "keypoints"]} if target == "boxes" else {}
    options["preprocess"] = [augment.Resize(64, "pad"), A.CenterCrop(48, 48)]
    assert_like_validation(Marked(), [FILES[0], FILES[3]], tmp_path, **options)


def test_a_config_gives_what_its_validation_gets(tmp_path):
    for number, file in enumerate(FILES[:3] * 2):
        (folder := tmp_path / "photos" / "ab"[number % 2]).mkdir(parents=True, exist_ok=True)
        (folder / f"{number}.jpg").write_bytes(file + bytes(number))
    (config := tmp_path / "photos.yaml").write_text(
        "path: photos\nvalidation_split: 0.5\non_error: skip\n"
        "per_split: {train: {image_size: 16}, validation: {image_size: 24}}"
    )
    assert Preprocessor.of(kerasrec.load(config))(FILES[0]).shape == (1, 24, 24, 3)


def test_a_function_runs_but_is_not_saved(pictures, tmp_path):
    def darker(example, rng):
        return {"image": example["image"] // 2, "label": example["label"]}

    dataset = pictures.as_dataset(training=False, image_size=16, preprocess=darker)
    pre = Preprocessor.of(dataset)
    assert_same(pre(FILES), next(dataset.as_numpy_iterator())[0])
    with pytest.raises(OptionError, match=r"darker in `preprocess` cannot be saved.*`augment`"):
        pre.save(tmp_path / "pre.json")
    assert not [*tmp_path.iterdir()]


class Own(augment.Resize):
    pass


@pytest.mark.parametrize(
    "step",
    [Own(8), A.Lambda(), A.OneOf([A.Lambda()]), keras.layers.Lambda(lambda x: x)],
    ids=["subclass", "Lambda", "nested", "keras"],
)
def test_code_is_never_saved(step):
    with pytest.raises(OptionError, match="it is Python code"):
        spec_of(parse_steps(step, "preprocess")[0])


def test_every_built_in_step_is_made_again_from_data():
    given = {"Resize": {"size": 8}, "image_augmentor": {"output_shape": 8, "rotate": [1, 0, 5]}}
    for name in augment.__all__:
        arguments = given.get(name, {"size": (8, 9)} if name.endswith("Crop") else {})
        spec = json.loads(json.dumps(spec_of(step := getattr(augment, name)(**arguments))))
        assert repr(parse_steps(spec, "preprocess")[0]) == repr(step)


def test_a_step_that_its_arguments_do_not_tell_is_refused(pictures, tmp_path):
    adapted = keras.layers.Normalization()
    adapted.adapt(np.stack(SMALL).astype("f4"))
    assert_like_validation(pictures, FILES, tmp_path, image_size=8, preprocess=adapted)
    (changed := A.Normalize()).mean_np = np.zeros(3, "f4")
    pre = Preprocessor.of(pictures.as_dataset(image_size=8, preprocess=changed))
    with pytest.raises(OptionError, match="its arguments alone give other pixels"):
        pre.save(tmp_path / "pre.json")


def test_a_keras_step_keeps_its_precision():
    spec = spec_of(parse_steps(keras.layers.Rescaling(0.1, dtype="mixed_float16"), "")[0])
    assert parse_steps(spec, "")[0].layer.compute_dtype == "float16"
    with pytest.raises(OptionError, match="Unknown argument 'dtype'"):
        parse_steps({"keras.Rescaling": {"scale": 1, "dtype": {"class_name": "Lambda"}}}, "")


def test_saving_follows_a_link_and_replaces_only_a_file(pre, tmp_path):
    (tmp_path / "link.json").symlink_to("pre.json")
    pre.save(tmp_path / "link.json")
    assert Preprocessor.load(tmp_path / "pre.json").class_names == ["a", "b"]
    os.mkfifo(tmp_path / "pipe")
    for use in (pre.save, Preprocessor.load):
        with pytest.raises(OptionError, match="no plain file"):
            use(tmp_path / "pipe")


def test_a_failed_save_keeps_the_earlier_file(pre, tmp_path, monkeypatch):
    (path := tmp_path / "pre.json").write_text("earlier")

    def full(descriptor):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(OptionError, match="No space left"):
        pre.save(path)
    assert [each.read_text() for each in tmp_path.iterdir()] == ["earlier"]


def resigned(text, old, new):
    assert old in text
    content = json.loads(text.replace(old, new))
    del content["checksum"]
    return json.dumps(content | {"checksum": preprocessor_file._checksum(content)})


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda text: text[:300], "cut short"),
        (lambda text: "", "cut short"),
        (lambda text: "[1]", "is not a file that"),
        (lambda text: text.replace('"cat"', '"rat"'), "was edited"),
        (lambda text: text.replace('"format_version": 1', '"format_version": 2'), "Upgrade"),
        (lambda text: "[" * 100 + "]" * 100, "nested deeper"),
        (lambda text: "[" * 100_000, "nested deeper"),
        (lambda text: resigned(text, '"Normalize"', '"os.system"'), "Unknown step"),
        (lambda text: resigned(text, '"Normalize"', '"albumentations.Lambda"'), "Unknown step"),
        (lambda text: resigned(text, '"Normalize"', '"keras.Lambda"'), "Unknown step"),
        (lambda text: resigned(text, '"Normalize"', '"keras.TFSMLayer"'), "Unknown step"),
        (lambda text: resigned(text, '"details": {', '"details": {"columns": 7'), "does not hold"),
        (lambda text: resigned(text, '"kind": "Image"', '"kind": "Film"'), "no feature 'Film'"),
        (lambda text: resigned(text, '"encoded"', "7"), "does not hold what it should"),
    ],
)
def test_a_damaged_file_is_a_clear_error(change, message, tmp_path):
    (path := tmp_path / "pre.json").write_text(change((FROZEN / "photos.json").read_text()))
    with pytest.raises(kerasrec.KerasrecError, match=f"pre.json.*{message}"):
        Preprocessor.load(path)


def test_a_fault_shows_on_loading_and_not_on_the_first_call(tmp_path):
    text = resigned((FROZEN / "words.json").read_text(), '"pad_id": 0', '"pad_id": null')
    (path := tmp_path / "pre.json").write_text(text)
    with pytest.raises(DataError, match="does not hold what it should"):
        Preprocessor.load(path)


def test_other_things_than_its_file_are_clear_errors(tmp_path):
    with (path := tmp_path / "huge.json").open("wb") as file:
        file.truncate(preprocessor_file.LARGEST_FILE + 1)
    for given, message in [(path, "past the limit"), (tmp_path, "folder"), ("gone", "cannot be")]:
        with pytest.raises(kerasrec.KerasrecError, match=message):
            Preprocessor.load(given)
    for given, message in [(tf.data.Dataset.range(1), "`map`"), ([1, 2], "one of"), (path, "load")]:
        with pytest.raises(OptionError, match=rf"a builder\. .*{message}"):
            Preprocessor.of(given)
    with pytest.raises(OptionError, match=r"Use `Preprocessor\.of"):
        Preprocessor(path)


def test_real_photos_equal_the_validation_batch(real_data, tmp_path):
    folder = real_data / "keypoints_coco" / "coco"
    builder = kerasrec.builder(folder, max_side=300)
    paths = [next(folder.rglob(Path(each["id"]).name)) for each in builder.examples()]
    assert_like_validation(builder, paths, tmp_path, image_size=96, extra_fields="keypoints")


def test_a_file_of_version_1_with_steps_of_other_libraries():
    pixels = np.arange(0, 192, 4, dtype=np.uint8).reshape(4, 4, 3)
    expected = pixels[None, 1:3, 1:3].astype("f4") / 4 - 1
    assert_same(Preprocessor.load(FROZEN / "libraries.json")(pixels), expected)


def test_files_of_version_1_give_what_they_gave_and_need_no_tensorflow():
    """Earlier code wrote these files, so they must never be made again."""
    code = """
        import json, sys
        from pathlib import Path
        import kerasrec
        folder = Path(sys.argv[1])
        for name, case in json.loads((folder / "expected.json").read_text()).items():
            pre = kerasrec.Preprocessor.load(folder / f"{name}.json")
            given = [folder / e if str(e)[-3:] in ("jpg", "png") else e for e in case["inputs"]]
            batch = pre(given)
            arrays = [*batch.values()] if isinstance(batch, dict) else [batch]
            found = [[str(a.dtype), [*a.shape], a.astype(float).round(3).tolist()] for a in arrays]
            assert (pre.class_names, found) == (case["class_names"], case["batch"]), name
        print(sorted({"tensorflow", "keras", "albumentations", "jax"} & sys.modules.keys()))
    """
    assert output_of(start_python(code, FROZEN)) == "[]"
