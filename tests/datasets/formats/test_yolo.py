import json

import numpy as np
import pytest

import kerasrec
from kerasrec.testing import check_builder
from tests.datasets.formats.painted import (
    BOX,
    OTHER_BOX,
    ids,
    kinds,
    paint,
    prepared,
    white,
    write,
    yolo_row,
)

NAMES = "names: [dog, cat]\n"


def labelled(root, images="images", labels="labels", name="a", rows=None, boxes=(BOX,)):
    paint(root / images / f"{name}.jpg", boxes)
    write(root / labels / f"{name}.txt", yolo_row(boxes[0]) if rows is None else rows)
    return root


def two_splits(root, images="images/{}", labels="labels/{}"):
    for split, box in (("train", BOX), ("val", OTHER_BOX)):
        labelled(root, images.format(split), labels.format(split), boxes=[box])
    folders = {"train": images.format("train"), "validation": images.format("val")}
    return {split: [f"{folder}/a.jpg"] for split, folder in folders.items()}


def test_cones_and_cubes(real_data):
    facts = json.loads((real_data / "facts.json").read_text())["yolo_cones_cubes"]
    info = prepared(real_data / "yolo_cones_cubes").info
    assert (info.class_names, info.problems) == (facts["classes"], [])
    for name, split in facts["splits"].items():
        assert info.splits[name].num_examples == split["images"]
        assert info.splits[name].class_counts == split["boxes_per_class"]


def test_conformance(tmp_path):
    two_splits(tmp_path)
    check_builder(tmp_path)


@pytest.mark.parametrize(
    "paths",
    [
        "train: images/train\nval: images/val\ntest:",
        "path: ../datasets/elsewhere\ntrain: images/train\nvalidation: [images/val]",
        "path: {root}\ntrain: ./images/train/\nvalid: images\\val",
        "train: ../images/train\nval: /content/drive/cats/images/val",
        "train: train.txt\nval: [lists/val.txt, images/val]",
        "",
    ],
)
def test_forms_of_data_yaml(tmp_path, paths):
    root = tmp_path / "cats"
    expected = two_splits(root)
    write(root / "train.txt", "./images/train/a.jpg\n")
    write(root / "lists/val.txt", "data/images/val/a.jpg\r\n\r\n")
    write(root / "val.txt", "images/val/a.jpg")
    write(root / "yolov5s.yaml", "nc: 80\nbackbone: []")
    path = write(root / "data.yaml", NAMES + paths.format(root=root))
    for source in (root, path):
        builder = prepared(source)
        assert (ids(builder), kinds(builder)) == (expected, [])
        assert builder.info.class_names == ["dog", "cat"]


def test_roboflow_s_paths_stay_inside_its_export(tmp_path):
    expected = two_splits(tmp_path / "export", "{}/images", "{}/labels")
    labelled(tmp_path / "train", name="other")
    paths = "train: ../train/images\nval: ../val/images\ntest: ../test/images\nroboflow: {a: 1}"
    builder = prepared(write(tmp_path / "export/data.yaml", NAMES + paths))
    assert (ids(builder), kinds(builder)) == (expected, [("missing split", "kept")])
    assert prepared(tmp_path / "export/val").info.class_names == ["dog", "cat"]


@pytest.mark.parametrize(
    ("text", "names"),
    [
        ("names:\n  1: on\n  0: no\n  2: 007\n  3: 5", ["no", "on", "007", "5"]),
        ("names: [1.1, 1.10, null, True, 1_0]", ["1.1", "1.10", "null", "True", "1_0"]),
        ("nc: 2", ["class_0", "class_1"]),
    ],
)
def test_names(tmp_path, text, names):
    write(labelled(tmp_path) / "data.yaml", f"train: images\n{text}")
    assert prepared(tmp_path).info.class_names == names


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("nc: 3\n" + NAMES, "3 classes and 2 names"),
        ("names: {1: a, 2: b}", "Number them from 0"),
        ("nc: 99999999999", "class count"),
        ("names: [a", "line 1"),
        (NAMES + "train: gone/train", "'gone/train', named for train, was not found"),
    ],
)
def test_a_bad_data_yaml_is_named(tmp_path, text, cause):
    write(labelled(tmp_path) / "data.yaml", text)
    with pytest.raises(kerasrec.KerasrecError, match=rf"data\.yaml.*{cause}"):
        prepared(tmp_path)


def test_download_is_never_run(tmp_path):
    script = f"download: |\n  open({str(tmp_path / 'ran')!r}, 'w')\n"
    with pytest.raises(kerasrec.KerasrecError, match="never runs `download`"):
        prepared(write(tmp_path / "data.yaml", f"{NAMES}train: images/train\n{script}"))
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("images", "labels", "names"),
    [
        ("images/{}", "labels/{}", "classes.txt"),
        ("{}/Images", "{}/Labels", "train/Labels/classes.txt"),
        ("{}", "{}", "train/_darknet.labels"),
        ("images/{}", "images/{}", "obj.names"),
    ],
)
def test_bare_folders(tmp_path, images, labels, names):
    expected = two_splits(tmp_path, images, labels)
    write(tmp_path / names, "\ufefftraffic light\r\ncat\r\n\r\n")
    builder = prepared(tmp_path)
    assert (ids(builder), kinds(builder)) == (expected, [])
    assert builder.info.class_names == ["traffic light", "cat"]


def test_darknet_as_cvat_exports_it(tmp_path):
    expected = two_splits(tmp_path, "obj_{}_data", "obj_{}_data")
    write(tmp_path / "obj.names", "dog\ncat\n")
    for split in ("train", "val"):
        write(tmp_path / f"{split}.txt", f"data/obj_{split}_data/a.jpg\n")
    lines = "classes = 2\ntrain = data/train.txt\nvalid = data/val.txt\nnames = data/obj.names\n"
    assert ids(prepared(tmp_path)) == expected
    write(tmp_path / "obj.data", lines + "backup = backup/")
    for name in ("", "obj.data", "obj.names"):
        builder = prepared(tmp_path / name)
        assert (ids(builder), builder.info.class_names) == (expected, ["dog", "cat"])
    assert ids(prepared(tmp_path / "val.txt")) == {"train": expected["validation"]}


def test_split_folders_with_their_own_names_are_joined_by_name(tmp_path):
    two_splits(tmp_path, "{}", "{}")
    write(tmp_path / "train/classes.txt", "dog\ncat")
    write(tmp_path / "val/classes.txt", "cat\ndog")
    splits = prepared(tmp_path).info.splits.values()
    assert [each.class_counts for each in splits] == [{"dog": 1, "cat": 0}, {"dog": 0, "cat": 1}]


@pytest.mark.parametrize(
    ("options", "names"),
    [
        ({}, ["dog", "cat", "owl"]),
        ({"class_names": ["owl", "cat", "dog"]}, ["owl", "cat", "dog"]),
        ({"classes": ["owl", "dog"]}, ["owl", "dog"]),
    ],
)
def test_joined_datasets_are_joined_by_name(tmp_path, options, names):
    write(labelled(tmp_path / "a") / "data.yaml", f"{NAMES}train: images")
    write(labelled(tmp_path / "b") / "classes.txt", "owl\ndog")
    for path in (
        [tmp_path / "a", tmp_path / "b"],
        {"train": tmp_path / "a", "val": tmp_path / "b"},
    ):
        builder = prepared(path, **options)
        labels = [each["labels"][0] for s in builder.info.splits for each in builder.examples(s)]
        assert builder.info.class_names == names
        assert [names[label] for label in labels] == ["dog", "owl"]


@pytest.mark.parametrize("rival", ["a/obj.names", "b/data.yaml"])
def test_names_that_cannot_be_joined_are_refused(tmp_path, rival):
    write(labelled(tmp_path / "a") / "classes.txt", "dog\ncat")
    labelled(tmp_path / "b")
    write(tmp_path / rival, "nc: 2" if rival.endswith("yaml") else "cat\ndog")
    with pytest.raises(kerasrec.KerasrecError, match="different class names"):
        prepared([tmp_path / "a", tmp_path / "b"])
    info = prepared([tmp_path / "a", tmp_path / "b"], class_names=["x", "y"]).info
    assert info.splits["train"].class_counts == {"x": 2, "y": 0}


def test_names_among_the_labels_that_contradict_data_yaml_are_reported(tmp_path):
    write(labelled(tmp_path) / "data.yaml", f"{NAMES}train: images")
    write(tmp_path / "labels/classes.txt", "dog")
    assert kinds(prepared(tmp_path)) == []
    write(tmp_path / "labels/classes.txt", "cat\ndog")
    assert kinds(prepared(tmp_path)) == [("class order", "kept")]


def test_background_images_and_labels_with_no_image(tmp_path):
    labelled(tmp_path)
    paint(tmp_path / "images/b.jpg", [])
    paint(tmp_path / "images/c.jpg", [])
    write(tmp_path / "labels/c.txt", "\n")
    write(tmp_path / "labels/d.txt", yolo_row())
    builder = prepared(tmp_path)
    assert ids(builder) == {"train": ["images/a.jpg", "images/b.jpg", "images/c.jpg"]}
    assert builder.info.details == {"images_without_label_file": {"train": 1}}
    [problem] = builder.info.problems
    assert (problem.kind, problem.where) == ("missing image", str(tmp_path / "labels/d.txt"))


def test_a_listed_image_that_is_missing_is_not_taken_from_another_split(tmp_path):
    labelled(labelled(tmp_path, "", ""), "train", "train", "b")
    builder = prepared(write(tmp_path / "train.txt", "train/b.jpg\ntrain/a.jpg"))
    assert ids(builder) == {"train": ["train/b.jpg"]}
    assert [each.where for each in builder.info.problems] == [f"{tmp_path / 'train.txt'}:2"]


def test_polygon_rows_give_boxes_and_masks(tmp_path):
    ring = np.divide([8, 16, 40, 16, 40, 32, 8, 32], [96, 64] * 4)
    rows = f"\ufeff1.0\t{' '.join(map(str, ring))}\r\n\r\n{yolo_row(OTHER_BOX)}"
    [example] = prepared(labelled(tmp_path, rows=rows)).examples()
    np.testing.assert_allclose(example["boxes"], [BOX, OTHER_BOX], atol=1e-3)
    np.testing.assert_array_equal(example["masks"][0], white(example["image"]))
    assert (example["labels"].tolist(), example["masks"][1].sum()) == ([1, 0], 0)


def test_keypoints_are_not_taken_for_a_polygon(tmp_path):
    labelled(tmp_path, rows=yolo_row().strip() + " 0.9 0.9 0.1 0.1")
    write(tmp_path / "data.yaml", f"{NAMES}train: images\nkpt_shape: [2, 2]")
    assert ids(prepared(tmp_path)) == {"train": ["images/a.jpg"]}


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ("0 0.5 0.5 0.1 0.1 0.1", "6 fields"),
        ("0 0.5 0.5", "3 fields"),
        ("0 48 32 10 10", "not normalised"),
        ("0 0.5 0.5 wide 0.1", "not a class id and numbers"),
        ("1.5 0.5 0.5 0.1 0.1", "not a class id and numbers"),
        ("2 0.5 0.5 0.1 0.1", "only 0 to 1 have a class name"),
        (yolo_row(), "copy of line 1"),
    ],
)
def test_a_bad_row_is_reported_by_its_line(tmp_path, row, cause):
    builder = prepared(labelled(tmp_path, rows=yolo_row() + row), class_names=["dog", "cat"])
    [problem] = builder.info.problems
    assert problem.where == f"{tmp_path / 'labels/a.txt'}:2"
    assert cause in problem.message
    assert builder.info.splits["train"].class_counts == {"dog": 1, "cat": 0}


@pytest.mark.parametrize("rows", [yolo_row().encode("utf-16-le"), "0|0.5|0.5|0.1|0.1"])
def test_an_unreadable_label_file_does_not_make_a_background_image(tmp_path, rows):
    builder = prepared(labelled(labelled(tmp_path), name="b", rows=rows))
    assert ids(builder) == {"train": ["images/a.jpg"]}
    assert ("bad label file", "example left out") in kinds(builder)


def test_only_its_own_files_rebuild_it(tmp_path):
    first = prepared(labelled(tmp_path)).info.path
    paint(tmp_path / "runs/detect/results.png")
    assert prepared(tmp_path).info.path == first
    write(tmp_path / "labels/a.txt", yolo_row(label=1) + "\n")
    assert prepared(tmp_path).info.class_names == ["0", "1"]


def test_a_missing_split_is_not_taken_from_the_folder_above(tmp_path):
    labelled(tmp_path, "val", "val")
    root = labelled(tmp_path / "cats", "train", "train")
    builder = prepared(write(root / "data.yaml", f"{NAMES}train: train\nval: val"))
    assert (ids(builder), kinds(builder)) == (
        {"train": ["train/a.jpg"]},
        [("missing split", "kept")],
    )


def test_labels_of_a_split_with_no_images_are_reported(tmp_path):
    two_splits(tmp_path)
    (tmp_path / "images/val/a.jpg").unlink()
    [problem] = prepared(tmp_path).info.problems
    assert (problem.kind, problem.where) == ("in no split", str(tmp_path / "labels/val"))
