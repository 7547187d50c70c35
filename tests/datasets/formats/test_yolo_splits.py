"""Splits that a description omits or misplaces, and paths that lead to other datasets."""

import shutil

import pytest

from tests.datasets.formats.painted import ids, kinds, paint, prepared, write, yolo_row

NAMES = "names: [cat]\n"
OUTSIDE = [("outside the dataset", "kept")]


def labelled(root, *images):
    for image in images:
        paint(root / image)
        write((root / image.replace("images/", "labels/")).with_suffix(".txt"), yolo_row())
    return root


def letters(builder):
    return {split: "".join(each[-5] for each in own) for split, own in ids(builder).items()}


@pytest.mark.parametrize(
    "start", ["data/", "/home/test/darknet/build/data/", "C:\\dev\\darknet\\x64\\data\\"]
)
@pytest.mark.parametrize(
    ("valid", "missing"),
    [
        (None, 0),
        ("", 0),
        ("#valid = valid.txt", 0),
        ("valid = {}valid.txt", 0),
        ("valid = gone.txt", 1),
    ],
)
def test_darknet_s_lists(tmp_path, start, valid, missing):
    labelled(tmp_path, "obj/a.jpg", "obj/b.jpg", "obj/c.jpg")
    write(tmp_path / "obj.names", "cat")
    write(tmp_path / "yolov4.cfg", "[net]")
    for name, image in (("train", "a"), ("valid", "b"), ("test", "c")):
        write(tmp_path / f"{name}.txt", f"# {name}\n{start}obj/{image}.jpg\n")
    sources = [tmp_path]
    if valid is not None:
        lines = f"train = {start}train.txt\n{valid.format(start)}\nnames = {start}obj.names"
        sources.append(write(tmp_path / "obj.data", lines))
    for builder in map(prepared, sources):
        assert letters(builder) == {"train": "a", "validation": "b", "test": "c"}
        assert kinds(builder) == [("missing split", "kept")] * missing


def test_a_test_list_that_serves_as_validation_is_one_split(tmp_path):
    labelled(tmp_path, "obj/a.jpg", "obj/b.jpg", "obj/c.jpg")
    for name, text in {
        "train.txt": "obj/a.jpg",
        "test.txt": "obj/b.jpg",
        "obj.names": "cat",
    }.items():
        write(tmp_path / name, text)
    write(tmp_path / "obj.data", "train=train.txt\nvalid=test.txt\nnames=obj.names")
    builder = prepared(tmp_path)
    assert (letters(builder), kinds(builder)) == ({"train": "a", "validation": "b"}, [])
    write(tmp_path / "night.txt", "obj/c.jpg")
    [problem] = prepared(tmp_path, on_error="skip").info.problems
    assert "night.txt" in problem.message


@pytest.mark.parametrize(
    "lists",
    [
        {"2007_train.txt": "x/a.jpg", "2007_val.txt": "y/b.jpg"},
        {"train.txt": "x/a.jpg", "cats_valid.txt": "y/b.jpg", "train_small.txt": "y/b.jpg"},
        {"data/custom/train.txt": "x/a.jpg", "data/custom/valid.txt": "y/b.jpg"},
        {"valid.txt": "y/b.jpg"},
    ],
)
def test_lists_without_a_description(tmp_path, lists):
    labelled(tmp_path, "x/a.jpg", "y/b.jpg")
    for name, image in lists.items():
        write(tmp_path / name, str(tmp_path / image))
    builder = prepared(tmp_path)
    assert (letters(builder), kinds(builder)) == ({"train": "a", "validation": "b"}, [])


@pytest.mark.parametrize("folder", ["{}/images", "images/{}", "{}"])
def test_splits_that_data_yaml_omits(tmp_path, folder):
    images = [
        f"{folder.format(s)}/{n}.jpg" for s, n in (("train", "a"), ("valid", "b"), ("test", "c"))
    ]
    path = write(
        labelled(tmp_path, *images) / "data.yaml", f"{NAMES}train: {folder.format('train')}"
    )
    for builder in map(prepared, (tmp_path, path)):
        assert letters(builder) == {"train": "a", "validation": "b", "test": "c"}
        assert kinds(builder) == []
        assert "Nothing names a validation split" in " ".join(builder.info.how_read)


def test_what_was_merged_or_is_unlabelled_is_no_split(tmp_path):
    paint(labelled(tmp_path, "train/a.jpg", "valid/b.jpg") / "test/c.jpg")
    builder = prepared(write(tmp_path / "data.yaml", f"{NAMES}train: [train, valid]"))
    assert (letters(builder), kinds(builder)) == ({"train": "ab"}, [])


def test_validation_split_still_makes_the_split(tmp_path):
    labelled(tmp_path, "train/a.jpg", "train/b.jpg", "valid/c.jpg")
    write(tmp_path / "data.yaml", f"{NAMES}train: train")
    builder = prepared(tmp_path, validation_split=0.5)
    assert sorted(letters(builder).values()) == ["a", "b"]
    assert kinds(builder) == [("in no split", "kept")]


def test_labels_in_another_folder_are_reported_but_not_those_of_a_run(tmp_path):
    labelled(tmp_path, "images/a.jpg", "runs/detect/predict/b.jpg")
    write(tmp_path / "labels.cache", "x")
    builder = prepared(tmp_path)
    assert (letters(builder), kinds(builder)) == ({"train": "a"}, [])
    write(labelled(tmp_path, "more/c.jpg") / "data.yaml", f"{NAMES}train: images")
    assert kinds(prepared(tmp_path)) == [("in no split", "kept")]


@pytest.mark.parametrize(
    ("paths", "notices"),
    [
        ("train: ../train/images\nval: ../valid/images", []),
        ("train: ../train/images\nval: ../valid/images\nroboflow: {{a: 1}}", []),
        ("train: {top}/train/images\nval: {top}/valid/images", OUTSIDE),
        ("path: {top}\ntrain: train/images\nval: valid/images", OUTSIDE),
        ("path: ..\ntrain: train/images\ntest: test/images", [("missing split", "kept"), *OUTSIDE]),
    ],
)
def test_an_export_s_own_splits_win(tmp_path, paths, notices):
    labelled(tmp_path, "train/images/x.jpg", "valid/images/y.jpg", "test/images/z.jpg")
    root = labelled(tmp_path / "export", "train/images/a.jpg", "valid/images/b.jpg")
    write(root / "data.yaml", NAMES + paths.format(top=tmp_path))
    builder = prepared(root)
    assert (letters(builder), kinds(builder)) == ({"train": "a", "validation": "b"}, notices)


@pytest.mark.parametrize(
    "paths",
    ["path: {data}\ntrain: images", "train: ../data/images", "path: ../data\ntrain: train.txt"],
)
def test_a_description_may_be_kept_apart(tmp_path, paths):
    write(labelled(tmp_path / "data", "images/a.jpg") / "train.txt", "images/a.jpg")
    paint(tmp_path / "project/images/logo.jpg")
    builder = prepared(
        write(tmp_path / "project/cats.yaml", NAMES + paths.format(data=tmp_path / "data"))
    )
    assert (letters(builder), kinds(builder)) == ({"train": "a"}, [])


def test_a_description_may_add_another_dataset(tmp_path):
    labelled(tmp_path, "one/train/a.jpg", "two/train/b.jpg", "two/val/c.jpg")
    text = f"{NAMES}train: [train, ../two/train]\nval: ../two/val"
    builder = prepared(write(tmp_path / "one/data.yaml", text))
    assert (letters(builder), kinds(builder)) == ({"train": "ab", "validation": "c"}, [])


def test_a_row_that_points_outside_is_reported(tmp_path):
    labelled(tmp_path, "set/images/a.jpg", "private/b.jpg")
    write(tmp_path / "set/train.txt", "images/a.jpg\n../private/b.jpg")
    builder = prepared(tmp_path / "set")
    assert (letters(builder), kinds(builder)) == ({"train": "ab"}, OUTSIDE)
    assert builder.info.problems[0].where.endswith("train.txt:2")
    assert kinds(prepared(write(tmp_path / "set/lists/all.txt", "../images/a.jpg"))) == []


def test_the_lists_of_a_copy_mean_its_own_images(tmp_path):
    write(labelled(tmp_path / "old", "obj/a.jpg") / "train.txt", f"{tmp_path}/old/obj/a.jpg")
    builder = prepared(shutil.copytree(tmp_path / "old", tmp_path / "new"))
    assert (ids(builder), kinds(builder)) == ({"train": ["obj/a.jpg"]}, OUTSIDE)


def test_the_lists_of_folds_are_no_splits(tmp_path):
    labelled(tmp_path, "images/a.jpg", "images/b.jpg")
    for fold, names in enumerate(["ab", "ba"]):
        for split, name in zip(("train", "val"), names, strict=True):
            write(tmp_path / f"splits/fold{fold}/{split}.txt", f"images/{name}.jpg")
    assert letters(prepared(tmp_path)) == {"train": "ab"}
