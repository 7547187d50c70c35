"""Detection data through each format that holds it."""

import json

import numpy as np
import pytest
import yaml
from PIL import Image
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

import kerasrec
from kerasrec.augment.packed_masks import Patch
from kerasrec.exporting import outlines
from kerasrec.features import masks
from tests.exporting.trips import assert_same, builder_of, contents, export, in_order, noise, quiet

CLASSES = ["zebra", "no", "猫: <b>&", "unused", "1.10"]


def mask_of(*boxes):
    mask = np.zeros((24, 32), np.uint8)
    for left, top, right, bottom in boxes:
        mask[top:bottom, left:right] ^= 1
    return mask


def street(*keys):
    full = {
        "boxes": [[2, 3, 12, 13], [10.25, 8.25, 30, 20], [0, 20, 32, 24]],
        "labels": ["no", "zebra", "1.10"],
        "masks": [
            mask_of((2, 3, 12, 13), (5, 5, 8, 8)),
            mask_of((10, 8, 15, 20), (20, 9, 30, 12)),
            mask_of((0, 20, 32, 24)),
        ],
        "keypoints": [[[3, 4, 2], [8.5, 9, 1]], [[0, 0, 0], [20, 10, 2]], np.zeros((2, 3))],
        "is_crowd": [0, 0, 1],
        "difficult": [1, 0, 0],
        "track": [7, 8, 0],
    }
    full = {key: full[key] for key in ("boxes", "labels", *keys)}
    one = {key: value[:1] for key, value in full.items()} | {"labels": [CLASSES[2]]}
    examples = {
        "train": [{"image": noise(0), **full}, {"image": noise(1), "boxes": [], "labels": []}],
        "validation": [{"image": noise(2), **one}],
        "test": [{"image": noise(3), **full}],
    }
    return builder_of(
        kerasrec.DetectionBuilder,
        examples,
        class_names=CLASSES,
        keypoint_names=["port", "starboard"],
        flip_idx=[1, 0],
    )


@pytest.fixture(scope="module")
def everything():
    return street("masks", "keypoints", "is_crowd", "difficult", "track")


def scores_against_itself(path, kinds):
    truth = COCO(path)
    assert min(truth.anns) >= 1 and len(truth.anns) == len(truth.dataset["annotations"])
    for kind, key in kinds.items():
        wanted = ("image_id", "category_id", key)
        found = [a for a in truth.anns.values() if not a["iscrowd"] and a.get("num_keypoints", 1)]
        found = found if kind == "keypoints" else [*truth.anns.values()]
        results = truth.loadRes([{k: each[k] for k in wanted} | {"score": 1} for each in found])
        scoring = COCOeval(truth, results, kind)
        if kind == "keypoints":
            scoring.params.kpt_oks_sigmas = np.full(len(found[0][key]) // 3, 0.05)
        scoring.evaluate(), scoring.accumulate(), scoring.summarize()
        assert scoring.stats[0] == pytest.approx(1), kind


def assert_fits_ultralytics(folder):
    """The rules by which Ultralytics 8.4 finds labels, and refuses them."""
    data = yaml.safe_load((folder / "data.yaml").read_text())
    assert {"train", "val"} <= data.keys() and "path" not in data
    assert [*data["names"]] == [*range(data["nc"])]
    assert all(isinstance(name, str) for name in data["names"].values())
    for split in filter(None, map(data.get, ("train", "val", "test"))):
        for image in (folder / split).iterdir():
            label = folder / split.replace("images", "labels") / f"{image.stem}.txt"
            rows = [[*map(float, line.split())] for line in label.read_text().splitlines()]
            assert len({len(row) > 5 for row in rows}) < 2
            for number, *values in rows:
                assert number in data["names"]
                if "kpt_shape" in data:
                    assert len(values) == 4 + np.prod(data["kpt_shape"])
                    del values[6::3]
                assert len(values) >= 4 and len(values) % 2 == 0
                assert 0 <= min(values) <= max(values) <= 1


@pytest.mark.parametrize("format", ["coco", "yolo", "voc", "csv"])
def test_plain_boxes_come_back(format, tmp_path):
    builder = street()
    said = export(builder, tmp_path, format)
    again = quiet(tmp_path)
    assert_same(builder, again, "image", "boxes", "labels")
    assert [p.kind for p in again.info.problems] == [p.kind for p in builder.info.problems]
    if format == "csv":
        assert "no order of classes" in said and "1 class: with no example" in said
        again = quiet(tmp_path, class_names=str(tmp_path / "classes.txt"))
    assert again.info.class_names == CLASSES
    assert bool(said) == (format in ("voc", "csv"))


def test_coco_holds_masks_keypoints_and_crowds(everything, tmp_path):
    said = export(everything, tmp_path, "coco")
    assert_same(everything, quiet(tmp_path), "boxes", "labels", "masks", "keypoints", "is_crowd")
    assert "flip_idx=[1, 0]" in said and "5 boxes: the field `track` is under `attributes`" in said
    path = tmp_path / "annotations/instances_train.json"
    first = json.loads(path.read_text())["annotations"][0]
    assert (first["id"], first["category_id"], first["area"]) == (1, 2, 91)
    assert first["attributes"] == {"difficult": 1, "track": 7}
    scores_against_itself(path, {"bbox": "bbox", "segm": "segmentation", "keypoints": "keypoints"})


def test_yolo_holds_poses_and_counts_the_rest(everything, tmp_path):
    said = export(everything, tmp_path, "yolo")
    again = quiet(tmp_path)
    assert_same(everything, again, "boxes", "labels", "keypoints")
    assert again.info.keypoint_names == ["port", "starboard"]
    assert yaml.safe_load((tmp_path / "data.yaml").read_text())["flip_idx"] == [1, 0]
    assert_fits_ultralytics(tmp_path)
    for loss in (
        "7 masks: not",
        "2 boxes: the format has no crowds",
        "3 boxes: the format has no f",
    ):
        assert loss in said


def test_yolo_polygons_cover_the_same_pixels(tmp_path):
    builder = street("masks")
    assert "5 masks: a row is one polygon" in export(builder, tmp_path, "yolo")
    assert_same(builder, quiet(tmp_path), "boxes", "labels", "masks")
    assert_fits_ultralytics(tmp_path)


def test_yolo_says_what_it_must_change(tmp_path):
    square = {"boxes": [[2, 3, 12, 13]] * 3, "labels": ["a"] * 3}
    examples = [{"image": noise(0), **square, "masks": [None, None, mask_of((2, 3, 6, 6))]}]
    examples += [{"id": "classes.png", "image": noise(1, 8, 8), "boxes": [], "labels": []}]
    builder = builder_of(kerasrec.DetectionBuilder, {"train": examples, "night": examples[:1]})
    said = export(builder, tmp_path, "yolo")
    for change in (
        "4 boxes: written as rect",
        "2 boxes: not the extent",
        "2 boxes: the same as",
        "1 image: Ultralytics passes",
        "lacks 'validation'",
        "no key for 'night'",
    ):
        assert change in said
    assert_fits_ultralytics(tmp_path)
    assert quiet(tmp_path).info.splits["train"].num_examples == 2


@pytest.mark.parametrize("seed", range(12))
def test_any_mask_is_one_polygon(seed):
    random = np.random.default_rng(seed)
    mask = np.zeros((20, 26), np.uint8)
    mask[3:17, 4:22] = random.random((14, 18)) < (seed + 1) / 13
    patch = Patch.of(mask)
    box = np.add([patch.left, patch.top] * 2, [0, 0, patch.width, patch.height])
    box = box + random.uniform(-0.3, 1.9, 4) * (-1, -1, 1, 1)
    ring, agrees = outlines.fitted_to(box, outlines.joined(outlines.rings_of(patch)))
    assert agrees and [*ring.min(axis=0), *ring.max(axis=0)] == [*box]
    runs = masks.encode({"polygons": [ring.ravel()]}, mask.shape, mask.shape, mask.shape)
    np.testing.assert_array_equal(np.array(masks.decode([runs], *mask.shape))[0], mask)


def test_voc_holds_flags_and_paints_masks(everything, tmp_path):
    said = export(everything, tmp_path, "voc")
    assert_same(everything, quiet(tmp_path), "boxes", "labels", "difficult")
    assert "5 boxes: the keypoints are not" in said and "2 masks: a pixel holds one object" in said
    objects, classes = (
        np.array(Image.open(tmp_path / f"Segmentation{kind}/0.png")) for kind in ("Object", "Class")
    )
    np.testing.assert_array_equal(objects == 1, mask_of((2, 3, 12, 13), (5, 5, 8, 8)))
    assert [(objects[y, 25], classes[y, 25]) for y in (0, 10, 22)] == [(0, 0), (2, 1), (3, 5)]


def test_voc_keeps_a_class_named_background(tmp_path):
    example = {"image": noise(0), "boxes": [[1, 1, 5, 5]] * 2, "labels": ["background", "#1"]}
    builder = builder_of(kerasrec.DetectionBuilder, [example])
    export(builder, tmp_path, "voc")
    assert_same(builder, quiet(tmp_path), "labels")


@pytest.mark.parametrize(
    ("source", "format", "keys"),
    [
        ("coco_tiny", "coco", ["masks", "is_crowd", "area"]),
        ("yolo_cones_cubes", "voc", []),
    ],
)
def test_real_data(source, format, keys, real_data, tmp_path):
    builder = quiet(real_data / source, on_error="skip")
    export(builder, tmp_path, format)
    again = quiet(tmp_path)
    assert again.info.class_names == builder.info.class_names
    assert_same(builder, again, "boxes", "labels", *keys)
    assert contents(tmp_path, ".jpg") == contents(real_data / source, ".jpg")
    if format == "coco":
        assert again.info.details["category_ids"] == builder.info.details["category_ids"]
        path = tmp_path / "annotations/instances_train.json"
        assert 204805 in COCO(path).imgs
        scores_against_itself(path, {"bbox": "bbox", "segm": "segmentation"})


def test_real_polygons_differ_only_as_said(real_data, tmp_path):
    builder = quiet(real_data / "coco_tiny", on_error="skip")
    said = export(builder, tmp_path, "yolo")
    assert_fits_ultralytics(tmp_path)
    boxes = changed = 0
    for one, other in zip(*(in_order(b, "train") for b in (builder, quiet(tmp_path))), strict=True):
        boxes += (abs(one["boxes"] - other["boxes"]) > 0.01).any(axis=1).sum()
        wrong = (one["masks"] != other["masks"]).sum(axis=(1, 2))
        assert (wrong <= 0.02 * one["masks"].sum(axis=(1, 2))).all()
        changed += np.count_nonzero(wrong)
    assert f"{boxes} boxes: not the extent" in said and f"{changed} masks: changed by" in said
