import io
import shutil
from pathlib import Path

import numpy as np
import pytest
import tensorflow_datasets as tfds
from tensorflow_datasets import features

import kerasrec
from kerasrec.testing import check_builder
from tests.datasets.formats.class_trees import counts, encoded, kinds, offered, warned

pytestmark = pytest.mark.filterwarnings("error::kerasrec.DataWarning")

PIXELS = np.random.default_rng(0).integers(0, 256, (3, 20, 40, 3), np.uint8)
LABEL = features.ClassLabel(names=["zebra", "ant", "moth"])
IMAGE_FEATURES = {"image": features.Image(), "label": LABEL}
IMAGE_ROWS = [{"image": pixels, "label": n} for n, pixels in enumerate(PIXELS)]


def prepared(root, described, splits, name="toy", **options):
    builder = tfds.dataset_builders.store_as_tfds_dataset(
        name=name,
        version="1.0.0",
        features=features.FeaturesDict(described),
        split_datasets={split: list(enumerate(rows)) for split, rows in splits.items()},
        data_dir=root,
        disable_shuffling=True,
        **options,
    )
    return Path(builder.data_dir)


class KerasrecToy(tfds.core.GeneratorBasedBuilder):
    VERSION = tfds.core.Version("1.0.0")
    is_reachable = True

    def _info(self):
        described = {"title": features.Text(), "body": features.Text(), "label": LABEL}
        return tfds.core.DatasetInfo(
            builder=self,
            features=features.FeaturesDict(described),
            supervised_keys=("body", "label"),
        )

    def _split_generators(self, dl_manager):
        if not self.is_reachable:
            raise ConnectionError("the server is down")
        return {"train": self._generate_examples(1), "test": self._generate_examples(-1)}

    def _generate_examples(self, label):
        yield 0, {"title": "Title", "body": f"Café {label}", "label": label}


@pytest.mark.parametrize("file_format", ["tfrecord", "array_record", "parquet"])
def test_images_with_their_names_and_splits(tmp_path, file_format):
    splits = {"train": IMAGE_ROWS[:2], "val": [{"image": PIXELS[2], "label": 1}]}
    prepared(tmp_path, IMAGE_FEATURES, splits, file_format=file_format)
    builder = kerasrec.builder(tmp_path)
    assert (builder.name, builder.info.class_names) == ("tfds", ["zebra", "ant", "moth"])
    assert counts(builder)["validation"] == {"zebra": 0, "ant": 1, "moth": 0}
    np.testing.assert_array_equal([e["image"] for e in builder.examples()], PIXELS[:2])


def test_jpeg_bytes_are_stored_untouched(tmp_path):
    jpeg = encoded(PIXELS[0], "JPEG", quality=60)
    folder = prepared(
        tmp_path, IMAGE_FEATURES, {"train": [{"image": io.BytesIO(jpeg), "label": 0}]}
    )
    builder = kerasrec.builder(folder)
    assert any(jpeg in path.read_bytes() for path in Path(builder.info.path).iterdir())
    assert kerasrec.builder(builder.info.path).name != "tfds"
    check_builder(builder)


def test_images_kept_as_tensors(tmp_path):
    described = {"image": features.Tensor(shape=(20, 40, 3), dtype=np.uint8), "label": np.int64}
    builder = kerasrec.builder(prepared(tmp_path, described, {"train": IMAGE_ROWS}))
    np.testing.assert_array_equal([e["image"] for e in builder.examples()], PIXELS)


@pytest.mark.parametrize(("name", "box"), [("toy", [10, 2, 30, 10]), ("kitti", [10, 10, 30, 18])])
def test_detection(tmp_path, name, box):
    objects = {
        "bbox": features.BBoxFeature(),
        "label": LABEL,
        "pose": LABEL,
        "is_difficult": np.bool_,
    }
    described = {"image": features.Image(), "objects": features.Sequence(objects)}
    one = {"bbox": features.BBox(0.1, 0.25, 0.5, 0.75), "label": 2, "pose": 0, "is_difficult": True}
    rows = [{"image": pixels, "objects": [one][n:]} for n, pixels in enumerate(PIXELS)]
    builder = warned(prepared(tmp_path, described, {"train": rows[:2], "test": rows[2:]}, name))
    first, second = builder.examples()
    np.testing.assert_allclose(first["boxes"], [box], atol=1e-4)
    assert ([*first["labels"]], [*first["difficult"]], len(second["boxes"])) == ([2], [1], 0)
    assert (list(builder.info.splits), kinds(builder)) == (["train"], ["unlabelled split"])


@pytest.mark.parametrize("name", ["kerasrec_toy", "tfds:kerasrec_toy:1.0.0"])
def test_a_catalogue_name_is_prepared_and_follows_its_supervised_keys(tmp_path, monkeypatch, name):
    monkeypatch.setenv("TFDS_DATA_DIR", str(tmp_path))
    builder = warned(name)
    assert [(e["text"], e["label"]) for e in builder.examples()] == [("Café 1", 1)]
    assert (list(builder.info.splits), kinds(builder)) == (["train"], ["unlabelled split"])
    assert kerasrec.builder(name).info.path == builder.info.path


def test_a_failed_download_is_explained(tmp_path, monkeypatch):
    monkeypatch.setattr(KerasrecToy, "is_reachable", False)
    with pytest.raises(kerasrec.KerasrecError, match=r"could not download.*the server is down"):
        kerasrec.builder("tfds", dataset="kerasrec_toy", path=tmp_path / "new").prepare()


def test_unknown_names_are_refused(tmp_path):
    with pytest.raises(kerasrec.KerasrecError, match="Did you mean 'mnist'"):
        kerasrec.builder("tfds:mnistt", path=tmp_path).prepare()
    with pytest.raises(kerasrec.KerasrecError, match="name/config"):
        kerasrec.builder("tfds:someone:else")


def test_two_texts_are_a_pair_if_their_names_say_so(tmp_path):
    described = {"premise": features.Text(), "hypothesis": features.Text(), "label": np.float32}
    row = {"premise": "Why", "hypothesis": "So", "label": 2.5}
    builder = warned(prepared(tmp_path, described, {"train": [row], "test": [row | {"label": -1}]}))
    (example,) = builder.examples()
    assert (example["text"], example["text_pair"], example["value"]) == ("Why", "So", 2.5)
    assert kinds(builder) == ["unlabelled split"]


def test_two_other_texts_need_a_choice(tmp_path):
    described = {"title": features.Text(), "body": features.Text(), "label": LABEL}
    prepared(tmp_path, described, {"train": [{"title": "Why", "body": "So", "label": 0}]})
    firsts = [next(each.examples()) for each in offered(tmp_path)]
    texts = [(each["text"], each.get("text_pair")) for each in firsts]
    assert texts == [("So", None), ("Why", None), ("So", "Why")]


def test_damaged_and_ambiguous_folders_are_refused(tmp_path):
    folder = prepared(tmp_path, IMAGE_FEATURES, {"train": IMAGE_ROWS})
    next(folder.glob("*.tfrecord-*")).write_bytes(b"")
    with pytest.raises(kerasrec.KerasrecError, match=r"has 0 records, and .* says 3"):
        kerasrec.builder(folder).prepare()
    shutil.copytree(folder, folder.with_name("2.0.0"))
    with pytest.raises(kerasrec.KerasrecError, match="several TFDS datasets"):
        kerasrec.builder(tmp_path).prepare()


@pytest.mark.parametrize(
    ("key", "feature", "pixels"),
    [
        ("x", features.Tensor(shape=(20, 40, 3), dtype=np.uint8), PIXELS[0]),
        ("image", features.Image(shape=(2, 1, 1), dtype=np.float32), np.float32([[[0.1]], [[7]]])),
    ],
)
def test_arrays_that_are_named_as_the_image_keep_their_values(tmp_path, key, feature, pixels):
    rows = {"train": [{key: pixels, "label": 0}]}
    folder = prepared(tmp_path, {key: feature, "label": LABEL}, rows)
    [example] = kerasrec.builder(folder, feature_keys={"image": key}).examples()
    np.testing.assert_array_equal(example["image"], pixels, strict=True)


def test_another_label_is_reported_unless_one_was_chosen(tmp_path):
    rows = {"train": [{**row, "species": 0} for row in IMAGE_ROWS]}
    builder = warned(prepared(tmp_path, {**IMAGE_FEATURES, "species": LABEL}, rows))
    assert kinds(builder) == ["unread features"]
    chosen = kerasrec.builder(tmp_path, feature_keys={"label": "label"})
    assert "These features were not read: 'species'." in chosen.info.how_read


MASK = np.uint8(np.arange(40) // 14)[None, :, None].repeat(20, 0)


@pytest.mark.parametrize(
    ("feature", "value", "task", "key"),
    [
        (np.float32, 0.5, "image_regression", "value"),
        (features.Tensor(shape=(2,), dtype=np.float32), [0.5, 2], "image_regression", "value"),
        (features.Sequence(LABEL), [0, 2], "image_multilabel", "labels"),
        (features.LabeledImage(labels=LABEL.names), MASK, "segmentation", "mask"),
        (
            features.Tensor(shape=(20, 40), dtype=np.int32),
            np.int32(MASK[..., 0]),
            "segmentation",
            "mask",
        ),
    ],
)
def test_the_task_follows_the_label(tmp_path, feature, value, task, key):
    rows = {"train": [{"image": PIXELS[0], "label": value}]}
    builder = kerasrec.builder(prepared(tmp_path, {**IMAGE_FEATURES, "label": feature}, rows))
    assert builder.info.task == task
    assert builder.info.class_names == getattr(feature, "names", builder.info.class_names)
    np.testing.assert_array_equal(next(builder.examples())[key], np.squeeze(value))


def test_masks_beside_a_class_are_read_when_asked_for(tmp_path):
    described = {**IMAGE_FEATURES, "segmentation_mask": features.Image(shape=(None, None, 1))}
    rows = {"train": [{**row, "segmentation_mask": MASK} for row in IMAGE_ROWS]}
    prepared(tmp_path, described, rows)
    assert warned(tmp_path).info.task == "image_classification"
    example = next(kerasrec.builder(tmp_path, task="segmentation").examples())
    np.testing.assert_array_equal(example["mask"], MASK[..., 0])
    for task in ("detection", "regression"):
        with pytest.raises(kerasrec.KerasrecError, match=f"does not clearly fit {task}"):
            kerasrec.builder(tmp_path, task=task).prepare()


def test_its_own_files_are_explained_and_a_stray_one_is_not(tmp_path):
    folder = prepared(tmp_path, IMAGE_FEATURES, {"train": IMAGE_ROWS})
    assert "unexplained" not in " ".join(kerasrec.builder(tmp_path).info.how_read)
    kerasrec.records.write(IMAGE_ROWS, folder / "more.tfrecord")
    (problem,) = warned("tfds", path=tmp_path).info.problems
    assert "more.tfrecord" in f"{problem.where} {problem.message}"


def test_a_split_whose_labels_are_withheld_is_predicted(tmp_path):
    withheld = [{"image": pixels, "label": -1} for pixels in PIXELS[::-1]]
    prepared(tmp_path, IMAGE_FEATURES, {"train": IMAGE_ROWS, "test": withheld})
    with pytest.warns(kerasrec.DataWarning):
        train = kerasrec.load(tmp_path)

    def model(images):
        return (images[:, None] == PIXELS).all(axis=(2, 3, 4)) * 1.0

    answers = kerasrec.predict(model, tmp_path, "test", like=train)
    assert [each.label for each in answers] == ["moth", "ant", "zebra"]
    assert answers[2].id == "toy-test.tfrecord-00000-of-00001:2"
