"""Keypoints, and outlines that are painted, from COCO and YOLO files."""

import json

import numpy as np
import pytest
from pycocotools import mask as coco

import kerasrec
from tests.datasets.formats.painted import (
    BOX,
    HEIGHT,
    OTHER_BOX,
    WIDTH,
    coco_annotation,
    coco_json,
    kinds,
    offered,
    paint,
    prepared,
    white,
    write,
    yolo_row,
)

PERSON = {"id": 1, "name": "person", "keypoints": ["nose", "left_eye", "right_eye"]}
POINTS = [[24, 28, 2], [12, 18, 1], [0, 0, 0]]
FLAT = np.ravel(POINTS).tolist()
NONE = [[0, 0, 0]] * 3


def points_of(builder):
    return next(builder.examples())["keypoints"].round(2).tolist()


def flipped(builder):
    flip = kerasrec.augment.RandomFlip(1)
    dataset = builder.as_dataset(extra_fields="keypoints", augment=flip, image_size=(HEIGHT, WIDTH))
    return next(dataset.as_numpy_iterator())[1]["keypoints"][0].round(2).tolist()


def coco_file(root, annotations, categories, name="a.json", orientation=1):
    paint(root / "images/a.jpg", orientation=orientation)
    return write(root / name, coco_json(["a.jpg"], annotations, categories))


def test_categories_with_other_keypoints_or_none_share_one_array(tmp_path):
    fish = {"id": 2, "name": "fish", "keypoints": ["tail", "nose"]}
    annotations = [
        coco_annotation(keypoints=FLAT),
        coco_annotation(category_id=2, keypoints=[9, 17, 2, 30, 20, 2]),
        coco_annotation(category_id=3, keypoints=[0] * 9),
        coco_annotation(keypoints=FLAT[:6]),
    ]
    builder = prepared(coco_file(tmp_path, annotations, [PERSON, fish, {"id": 3, "name": "cup"}]))
    assert builder.info.keypoint_names == [*PERSON["keypoints"], "tail"]
    zeros = [[0, 0, 0]] * 4
    expected = [[*POINTS, zeros[0]], [[30, 20, 2], *zeros[:2], [9, 17, 2]], zeros, zeros]
    assert points_of(builder) == expected
    (problem,) = builder.info.problems
    assert (problem.kind, problem.where[-14:]) == ("bad keypoints", "annotations[3]")
    with pytest.raises(kerasrec.OptionError, match="flip_idx="):
        flipped(builder)
    builder = prepared(builder.path, flip_idx=[0, 2, 1, 3])
    assert flipped(builder)[0] == [[72, 28, 2], zeros[0], [84, 18, 1], zeros[0]]


@pytest.mark.parametrize("orientation", [2, 6])
def test_points_are_in_the_frame_of_their_boxes(tmp_path, orientation):
    path = coco_file(tmp_path, [coco_annotation(keypoints=FLAT)], [PERSON], orientation=orientation)
    example = next(prepared(path, max_side=48).examples())
    assert example["keypoints"].tolist() == [[[12, 14, 2], [6, 9, 1], [0, 0, 0]]]
    assert white(example["image"])[[14, 9], [12, 6]].all()


def test_the_official_download_gives_its_people_their_keypoints(tmp_path):
    objects = [coco_annotation(box=OTHER_BOX, id=1), coco_annotation(id=2)]
    coco_file(tmp_path, objects, [{"id": 1, "name": "person"}], "annotations/instances_train.json")
    people = [coco_annotation(id=1, keypoints=FLAT)]
    beside = coco_file(tmp_path, people, [PERSON], "annotations/person_keypoints_train.json")
    builder = prepared(tmp_path)
    assert (points_of(builder), kinds(builder)) == ([NONE, POINTS], [])
    write(beside, beside.read_text()[:-9])
    builder = prepared(tmp_path)
    assert (builder.info.keypoint_names, kinds(builder)) == (None, [("bad keypoints", "kept")])
    with pytest.raises(kerasrec.OptionError, match="this dataset has none"):
        builder.as_dataset(extra_fields="keypoints")


def yolo_folder(root, rows, description=None):
    paint(root / "images/a.jpg")
    write(root / "labels/a.txt", rows)
    if description is not None:
        write(root / "data.yaml", f"train: images\n{description}")
    return root


def pose_row(depth):
    points = np.divide(POINTS, (WIDTH, HEIGHT, 1))[:, :depth]
    points[2] = 0 if depth == 3 else -1
    return f"{yolo_row().strip()} {' '.join(map(str, points.ravel()))}\n"


@pytest.mark.parametrize(
    ("depth", "description", "options"),
    [
        (3, "kpt_shape: [3, 3]\nflip_idx: [0, 2, 1]", {}),
        (2, "kpt_shape: [3, 2]\nflip_idx: []\nkpt_names: {0: [nose, l_eye, r_eye]}", {}),
        (2, "", {"kpt_shape": [3, 2], "flip_idx": [0, 2, 1]}),
    ],
)
def test_pose_rows(tmp_path, depth, description, options):
    root = yolo_folder(tmp_path, pose_row(depth), f"names: [face]\n{description}")
    builder, eye = prepared(root, **options), 1 if depth == 3 else 2
    assert (points_of(builder), kinds(builder)) == ([[POINTS[0], [12, 18, eye], NONE[0]]], [])
    assert flipped(builder) == [[[72, 28, 2], NONE[0], [84, 18, eye]]]
    with pytest.raises(kerasrec.OptionError, match="only boxes"):
        prepared(root, task="segmentation", **options)


def test_a_faulty_pose_keeps_its_box(tmp_path):
    rows = f"{pose_row(3)}{yolo_row(OTHER_BOX).strip()} 0.5 0.5 2"
    builder = prepared(yolo_folder(tmp_path, rows, "nc: 1\nkpt_shape: [3, 3]\nflip_idx: [1, 2, 3]"))
    assert points_of(builder) == [POINTS, NONE]
    assert kinds(builder) == [("bad keypoints", "kept"), ("bad keypoints", "repaired")]
    with pytest.raises(kerasrec.OptionError, match="flip_idx="):
        flipped(builder)
    with pytest.raises(kerasrec.OptionError, match="has 2 entries"):
        prepared(tmp_path, flip_idx=[1, 0])


def ring(box):
    left, top, right, bottom = box
    return [left, top, right, top, right, bottom, left, bottom]


def mask_of(*objects):
    mask = np.zeros((HEIGHT, WIDTH), np.uint8)
    for value, (left, top, right, bottom) in objects:
        mask[top:bottom, left:right] = value
    return mask


CUP = (12, 20, 20, 28)


def outlined(root, format_name, names=("table", "cup")):
    """A cup, and then the table on which it stands."""
    if format_name == "coco":
        categories = [{"id": 3 + 4 * n, "name": name} for n, name in enumerate(names)]
        pairs = ((CUP, 7), (BOX, 3))
        objects = [coco_annotation(0, box, n, segmentation=[ring(box)]) for box, n in pairs]
        return coco_file(root, objects, categories)
    rows = [[n, *np.divide(ring(box), (WIDTH, HEIGHT) * 4)] for n, box in ((1, CUP), (0, BOX))]
    text = "\n".join(" ".join(map(str, row)) for row in rows)
    return yolo_folder(root, text, names and f"names: {list(names)}")


@pytest.mark.parametrize("format_name", ["coco", "yolo"])
@pytest.mark.parametrize(
    ("options", "names", "table", "cup"),
    [
        ({}, "table cup", 1, 2),
        ({"classes": ["table"]}, "table", 1, 1),
        ({"classes": ["cup", "table"]}, "cup table", 2, 1),
        ({"class_names": ["cup", "table"]}, "cup table", 2, 1),
        ({"class_map": {"table": None, "cup": "mug"}}, "mug", 0, 1),
    ],
)
def test_outlines_are_painted_largest_first(tmp_path, format_name, options, names, table, cup):
    builder = prepared(outlined(tmp_path, format_name), task="segmentation", **options)
    assert builder.info.class_names == ["background", *names.split()]
    np.testing.assert_array_equal(
        next(builder.examples())["mask"], mask_of((table, BOX), (cup, CUP))
    )


@pytest.mark.parametrize(
    ("own", "options", "names", "table", "cup"),
    [
        (None, {}, "class_0 class_1", 1, 2),
        (None, {"class_names": ["table", "cup"]}, "table cup", 1, 2),
        (None, {"class_map": {0: "table", 1: "cup"}}, "table cup", 1, 2),
        (None, {"classes": [1]}, "class_1", 0, 1),
        (["table", "background"], {}, "table", 1, 0),
        (["1", "0"], {}, "1 0", 1, 2),
        (["0", "1"], {"classes": ["0"]}, "0", 1, 1),
        (["0", "1"], {"class_map": {0: "table", 1: "cup"}}, "table cup", 1, 2),
    ],
)
def test_yolo_ids_make_room_for_the_background(tmp_path, own, options, names, table, cup):
    builder = prepared(outlined(tmp_path, "yolo", own), task="segmentation", **options)
    assert builder.info.class_names == ["background", *names.split()]
    np.testing.assert_array_equal(
        next(builder.examples())["mask"], mask_of((table, BOX), (cup, CUP))
    )


def test_crowds_and_objects_without_an_outline_are_ignored(tmp_path):
    runs = coco.encode(np.asfortranarray(mask_of((1, OTHER_BOX))))
    crowd = {"size": runs["size"], "counts": runs["counts"].decode()}
    objects = [
        coco_annotation(box=OTHER_BOX, segmentation=crowd, iscrowd=1),
        coco_annotation(segmentation=[ring(BOX)]) | {"bbox": None},
        coco_annotation(box=(0, 50, 9, 60)),
    ]
    builder = prepared(coco_file(tmp_path, objects, [PERSON]), task="segmentation", ignore_id=9)
    expected = mask_of((9, OTHER_BOX), (1, BOX), (9, (0, 50, 9, 60)))
    np.testing.assert_array_equal(next(builder.examples())["mask"], expected)
    assert kinds(builder) == [("no outline", "repaired")]


def test_boxes_alone_are_not_painted(tmp_path):
    with pytest.raises(kerasrec.OptionError, match="only boxes") as caught:
        prepared(coco_file(tmp_path, [coco_annotation()], [PERSON]), task="segmentation")
    assert [each.info.task for each in offered(caught.value)] == ["detection"]


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_real_outlines_are_those_of_pycocotools(real_data):
    from pycocotools.coco import COCO

    path = real_data / "coco_tiny/derived/instances_train2017_present.json"
    builder, truth = prepared(path, task="segmentation"), COCO(path)
    ids = builder.info.details["category_ids"]
    assert (builder.info.num_classes, builder.info.splits["train"].num_examples) == (81, 12)
    for example, image in zip(builder.examples(), truth.dataset["images"], strict=True):
        expected = np.zeros((image["height"], image["width"]), np.uint8)
        for each in sorted(truth.imgToAnns[image["id"]], key=lambda each: -each["area"]):
            label = 255 if each["iscrowd"] else ids.index(each["category_id"])
            expected[truth.annToMask(each) > 0] = label
        np.testing.assert_array_equal(example["mask"], expected)


def test_real_keypoints(real_data):
    path = real_data / "keypoints_coco/ap10k/test_ap10k.json"
    builder, content = prepared(path.parent), json.loads(path.read_text())
    assert builder.info.keypoint_names == content["categories"][0]["keypoints"]
    found = [each["keypoints"].ravel().tolist() for each in builder.examples()]
    assert sorted(found) == sorted(each["keypoints"] for each in content["annotations"])
