import pytest

import kerasrec
from kerasrec.testing import check_builder
from tests.datasets.formats.class_trees import (
    counts,
    image_tree,
    kinds,
    labels,
    photo_tree,
    warned,
    write,
)

pytestmark = pytest.mark.filterwarnings("error::kerasrec.DataWarning")

BOTH = {"a": 1, "b": 1}
SPLIT = {"train": BOTH, "test": {"a": 0, "b": 1}}


@pytest.mark.parametrize(
    ("names", "expected"),
    [
        ("a/1.png b/2.png", {"train": BOTH}),
        ("a/x/y/1.png b/2.png", {"train": BOTH}),
        ("zip/photos/a/1.png zip/photos/b/2.png __MACOSX/zip/a/1.png", {"train": BOTH}),
        ("a/1 b/2.dat", {"train": BOTH}),
        ("a/1.txt b/2.jpg", {"train": BOTH}),
        ("train/a/1.png train/b/2.png test/b/3.png", SPLIT),
        ("train/a/1.png train/b/2.png test/b/deep/3.png", SPLIT),
        ("w/Training/a/1.png w/Training/b/2.png w/Testing/b/3.png", SPLIT),
        ("s_train/s_train/a/1.png s_train/s_train/b/2.png s_test/s_test/b/3.png", SPLIT),
        ("a/train/1.png b/train/2.png b/test/3.png", SPLIT),
        ("train/a/1.png train/b/2.png val/a/3 val/b/4", {"train": BOTH, "validation": BOTH}),
        ("train/a/1.png train/b/2.png extra/a/3 extra/b/4", {"train": BOTH, "extra": BOTH}),
        (
            "train/a/1 train/unknown/2 test/unknown/3",
            {"train": {"a": 1, "unknown": 1}, "test": {"a": 0, "unknown": 1}},
        ),
        ("train/1.png bus/2.png", {"train": {"bus": 1, "train": 1}}),
        ("train/steam/1.png bus/red/2.png", {"train": {"bus": 1, "train": 1}}),
        ("test_tube/x/1.png cup/y/2.png", {"train": {"cup": 1, "test_tube": 1}}),
    ],
)
def test_layouts(tmp_path, names, expected):
    builder = kerasrec.builder(image_tree(tmp_path, names))
    assert (builder.name, counts(builder)) == ("image_folder", expected)


def test_examples_name_their_files_and_keep_their_pixels(tmp_path):
    builder = kerasrec.builder(image_tree(tmp_path, "b/1.png a/2.png a/sub/3.png a-b/4.png"))
    found = [(e["id"], e["label"], e["image"][0, 0, 0]) for e in builder.examples()]
    assert found == [
        ("a/2.png", 0, 1),
        ("a/sub/3.png", 0, 2),
        ("a-b/4.png", 1, 3),
        ("b/1.png", 2, 0),
    ]
    check_builder(builder)


@pytest.mark.parametrize(
    ("names", "kind", "where"),
    [
        ("a/1.png b/2.png cover.png", "file outside the classes", "cover.png"),
        ("w/a/1.png w/b/2.png cover.png", "file outside the classes", "cover.png"),
        ("train/a/1.png train/b/2.png test/3.png", "unlabelled folder", "test/"),
        ("train/a/1.png train/b/2.png test/test/3.png", "unlabelled folder", "test/test/"),
        ("train/a/1.png train/b/2.png test/unknown/3.png", "unlabelled folder", "test/"),
        ("train/a/1.png train/b/2.png val/images/3.png", "unlabelled folder", "val/images/"),
        ("train/a/1.png train/b/2.png pred/3.png", "unlabelled folder", "pred/"),
    ],
)
def test_images_without_a_class_are_reported(tmp_path, names, kind, where):
    builder = warned(image_tree(tmp_path, names))
    assert counts(builder) == {"train": BOTH}
    assert [(p.kind, p.where) for p in builder.info.problems] == [(kind, f"{tmp_path}/{where}")]


def test_the_only_class_of_a_later_path_is_not_a_wrapper(tmp_path):
    image_tree(tmp_path, "old/a/1.png old/b/2.png new/b/deep/3.png")
    assert counts(kerasrec.builder({"train": tmp_path / "old", "test": tmp_path / "new"})) == SPLIT


def test_an_empty_folder_is_a_class_only_when_named(tmp_path):
    (image_tree(tmp_path, "a/1.png c/2.png") / "b").mkdir()
    builder = warned(tmp_path)
    assert (builder.info.class_names, kinds(builder)) == (["a", "c"], ["empty class folder"])
    assert labels(kerasrec.builder(tmp_path, class_names=["a", "b", "c"])) == [0, 2]


def test_other_files_are_named_and_paperwork_is_not(tmp_path):
    write(image_tree(tmp_path, "a/1.png b/2.png"), {"a/1.xml": "<a/>", "b/README.md": "Hello"})
    (problem,) = warned(tmp_path).info.problems
    assert (problem.kind, "'1.xml'" in problem.message) == ("other files", True)


def test_class_names_choose_and_order_folders(tmp_path):
    image_tree(tmp_path, "cats/1.png dogs/2.png mice/3.png")
    builder = kerasrec.builder(tmp_path, class_names=["mice", "cats"])
    assert {e["id"]: e["label"] for e in builder.examples()} == {"cats/1.png": 1, "mice/3.png": 0}
    with pytest.raises(kerasrec.KerasrecError, match="Did you mean 'dogs'"):
        kerasrec.builder(tmp_path, class_names=["cats", "dgos"]).prepare()


def test_doubtful_layouts_are_named(tmp_path):
    folds = image_tree(tmp_path / "folds", "x/a/1.png x/b/2.png y/a/3.png y/b/4.png")
    assert kinds(warned(folds)) == ["same folders in every class"]
    assert kinds(warned(image_tree(tmp_path / "one", "photos/1.png"))) == ["one class"]
    twice = image_tree(tmp_path / "twice", "train/a/1.png val/a/2.png dev/a/3.png")
    with pytest.raises(kerasrec.KerasrecError, match="name the same split"):
        kerasrec.builder(twice).prepare()


@pytest.mark.parametrize("names", ["1.png 2.png", "train/1.png test/2.png"])
def test_images_in_no_class_folder_are_refused(tmp_path, names):
    with pytest.raises(kerasrec.KerasrecError, match="2 images, and none in a class folder"):
        kerasrec.builder("image_folder", path=image_tree(tmp_path, names)).prepare()


def test_images_beside_masks_are_not_two_classes(tmp_path):
    assert kerasrec.builder(image_tree(tmp_path, "images/1.png masks/1.png")).name == "image_masks"


def test_a_new_image_rebuilds_and_a_saved_model_does_not(tmp_path):
    first = kerasrec.builder(image_tree(tmp_path, "a/1.png b/2.png")).info.path
    assert kerasrec.builder(write(tmp_path, {"model.keras": "PK"})).info.path == first
    assert labels(kerasrec.builder(photo_tree(tmp_path, "b/3.png"))) == [0, 1, 1]


def test_flowers(real_data):
    builder = kerasrec.builder(real_data / "images_flowers")
    assert counts(builder) == {"train": {"daisy": 50, "roses": 50, "sunflowers": 50}}
