import numpy as np
import pytest
from PIL import Image

import kerasrec
from kerasrec.testing import check_builder
from tests.datasets.formats.class_trees import counts, image_tree, kinds, labels, warned

pytestmark = pytest.mark.filterwarnings("error::kerasrec.DataWarning")

IMAGES = np.arange(3 * 4 * 6 * 3, dtype=np.uint8).reshape(3, 4, 6, 3)
Y = np.array([2, 0, 2])


def arrays(x=IMAGES, y=Y, **options):
    return kerasrec.builder("arrays", x=x, y=y, **options)


@pytest.mark.parametrize(
    ("x", "key"),
    [
        (IMAGES, "image"),
        (IMAGES.tolist(), "image"),
        (IMAGES / 256, "image"),
        (IMAGES.reshape(3, -1), "image"),
        ([[0.5, -1], [2.5, 3], [4, 5]], "image"),
        (["good one", "NA", "see cat.jpg"], "text"),
        (np.array(["a b", "c", "d"]), "text"),
        ([[5, 9], [300], [7, 8, 9]], "text"),
        (np.array([[5, 9], [3, 4], [7, 8]]), "text"),
    ],
)
def test_inputs_come_back_as_given(x, key):
    builder = arrays(x)
    assert builder.info.task == f"{key}_classification"
    for row, (example, given) in enumerate(zip(builder.examples(), x, strict=True)):
        assert (example["id"], example["label"]) == (f"x[{row}]", Y[row])
        np.testing.assert_array_equal(example[key], given)


@pytest.mark.parametrize(
    ("y", "class_names"),
    [
        (Y[:, None], ["0", "1", "2"]),
        (Y.astype(float), ["0", "1", "2"]),
        (np.eye(4)[Y], ["0", "1", "2", "3"]),
        (np.eye(3, dtype=int)[Y].tolist(), ["0", "1", "2"]),
    ],
)
def test_forms_of_class_ids(y, class_names):
    builder = arrays(y=y)
    assert (builder.info.class_names, labels(builder)) == (class_names, [2, 0, 2])


@pytest.mark.parametrize(
    ("y", "class_count"),
    [
        (np.array([[1, 0, 1, 0], [0, 0, 0, 0], [0, 1, 0, 0]], bool), 4),
        ([[1.0, 0, 1], [0, 0, 0], [0, 1, 0]], 3),
        ([[0, 2], [], [1]], 3),
        ([["a", "c"], [], ["b"]], 3),
    ],
)
def test_forms_of_several_labels(y, class_count):
    builder = arrays(y=y, task="multilabel")
    assert (builder.info.task, builder.info.num_classes) == ("image_multilabel", class_count)
    assert [each["labels"].tolist() for each in builder.examples()] == [[0, 2], [], [1]]


@pytest.mark.parametrize("y", [[0.5, -2, 7], [[0.5], [1], [2]], np.arange(6).reshape(3, 2)])
def test_numbers_keep_their_shape(y):
    builder = arrays(["a b", "c", "d"], y, task="regression")
    assert builder.info.task == "text_regression"
    np.testing.assert_array_equal([each["value"] for each in builder.examples()], y)


def test_a_gap_among_numbers_is_not_zero(tmp_path):
    np.savez(tmp_path / "d.npz", x=IMAGES, y=[1.5, np.nan, 3])
    builder = warned(tmp_path / "d.npz", task="regression")
    assert ([e["value"] for e in builder.examples()], kinds(builder)) == ([1.5, 3], ["no value"])


def test_a_gap_among_names_is_not_a_class():
    builder = warned("arrays", x=IMAGES, y=["dog", float("nan"), "cat"])
    assert (builder.info.class_names, kinds(builder)) == (["cat", "dog"], ["no label"])


def test_mappings_give_splits():
    builder = arrays({"train": IMAGES[:2], "val": IMAGES[2:]}, {"train": [0, 1], "dev": [1]})
    assert counts(builder) == {"train": {"0": 1, "1": 1}, "validation": {"0": 0, "1": 1}}
    check_builder(builder)


def test_changed_values_and_changed_files_rebuild(tmp_path):
    assert arrays().info.path == arrays(IMAGES.copy()).info.path != arrays(IMAGES + 1).info.path
    paths = [str(image_tree(tmp_path, "a.png b.png c.png") / f"{name}.png") for name in "abc"]
    assert [e["image"].max() for e in arrays(paths).examples()] == [0, 1, 2]
    image_tree(tmp_path, "c.png b.png a.png")
    assert [e["image"].max() for e in arrays(paths).examples()] == [2, 1, 0]


def test_whole_numbers_that_may_be_pixels_need_a_task():
    x = np.arange(208, 256).reshape(3, 16)
    with pytest.raises(kerasrec.KerasrecError, match="pixels or token ids"):
        arrays(x).prepare()
    assert next(arrays(x, task="image_classification").examples())["image"].tolist() == [*x[0]]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"y": [0, 1]}, "3 examples, but y has 2 labels"),
        ({"y": None}, "both .x. and .y."),
        ({"y": [[1, 1], [0, 1], [1, 0]]}, r"y\[0\] is \[1, 1\], which is not one-hot"),
        ({"y": [[1, 1], [0, 1], [1, 0]]}, 'task="multilabel"'),
        ({"y": [0.5, 0.25, 1.5]}, 'task="regression"'),
        ({"x": Y}, "swapped"),
        ({"x": iter(IMAGES)}, "must be an array or a list"),
        ({"x": [Image.new("L", (2, 2))] * 3}, "holds a Image"),
        ({"x": {"train": IMAGES}}, "same splits"),
        ({"x": [], "y": []}, "x is empty"),
    ],
)
def test_bad_arrays_are_refused(options, message):
    with pytest.raises(kerasrec.KerasrecError, match=message):
        arrays(**options).prepare()


@pytest.mark.parametrize(
    "keys", ["x_train y_train x_test y_test", "train_images train_labels testX testY"]
)
def test_npz_with_splits(tmp_path, keys):
    values = (IMAGES[:2, ..., 0], Y[:2], IMAGES[2:, ..., 0], Y[2:])
    np.savez_compressed(tmp_path / "d.npz", **dict(zip(keys.split(), values, strict=True)))
    builder = kerasrec.builder(tmp_path / "d.npz")
    (example,) = builder.examples("test")
    assert (labels(builder), example["id"]) == ([2, 0], f"d.npz:{keys.split()[2]}[0]")
    np.testing.assert_array_equal(example["image"], IMAGES[2, ..., :1])


def test_npz_files_named_for_splits_and_with_class_names(tmp_path):
    np.savez(tmp_path / "train.npz", x=IMAGES[:2], y=[1, 0], class_names=["z", "a"])
    np.savez(tmp_path / "test.npz", x=IMAGES[2:], y=[1])
    assert counts(kerasrec.builder(tmp_path)) == {
        "train": {"z": 1, "a": 1},
        "test": {"z": 0, "a": 1},
    }


def test_npz_with_other_names_asks_for_them(tmp_path):
    np.savez(path := tmp_path / "d.npz", photos=IMAGES, species=Y)
    with pytest.raises(kerasrec.KerasrecError, match="'photos', 'species'"):
        kerasrec.builder(path).prepare()
    assert labels(kerasrec.builder(path, x="photos", y="species")) == [2, 0, 2]


def test_pickled_and_cut_files_are_refused(tmp_path):
    np.savez(path := tmp_path / "d.npz", x=np.array([[1], [2, 3]], object), y=[0, 1])
    with pytest.raises(kerasrec.KerasrecError, match="pickled objects"):
        kerasrec.builder(path).prepare()
    path.write_bytes(path.read_bytes()[:100])
    with pytest.raises(kerasrec.KerasrecError, match=r"cannot be read as an \.npz"):
        kerasrec.builder(path).prepare()


def test_two_texts_an_example_are_a_pair():
    builder = arrays([("a cat", "a dog"), ("rain", "sun")], [0.5, 2.0], task="regression")
    found = [(each["text"], each["text_pair"], each["value"]) for each in builder.examples()]
    assert found == [("a cat", "a dog", 0.5), ("rain", "sun", 2.0)]


def test_minus_one_and_one_are_multi_hot():
    builder = arrays(y=np.array([[1, -1, 1], [-1, -1, -1], [-1, 1, 1]]), task="multilabel")
    assert [each["labels"].tolist() for each in builder.examples()] == [[0, 2], [], [1, 2]]
