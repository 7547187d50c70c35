"""Keypoints of a user's builder: their checks, and their moves against painted pixels."""

import warnings
from typing import Any

import albumentations as A
import cv2
import keras
import numpy as np
import pytest

import kerasrec
from kerasrec import augment
from kerasrec.augment.chain import Chain, StepError
from kerasrec.features import Boxes
from kerasrec.features.keypoints import mirror_order
from kerasrec.viewing.drawing import colour
from tests.augment.painting import fitted, read_only, statistics_of
from tests.datasets.formats.painted import kinds, prepared

NAMES = ["nose", "left_eye", "right_eye"]
# The nose is a dot in channel 0, and so on. Whichever way the face turns, they run clockwise.
FACE = np.array([[60.5, 62.5, 2], [48.5, 30.5, 2], [88.5, 36.5, 1]], np.float32)
BOX = [36, 20, 100, 72]
MOVES = fitted(
    Boxes, "boxes", fields={"keypoints": "float32"}, keypoint_names=NAMES, flip_idx=[0, 2, 1]
)


def face():
    image = np.zeros((90, 140, 3), np.uint8)
    for channel, (x, y, _) in enumerate(FACE.astype(int)):
        image[y - 3 : y + 4, x - 3 : x + 4, channel] = 255
    boxes, labels = np.array([BOX], np.float32), np.zeros(1, np.int32)
    example = {"image": image, "boxes": boxes, "labels": labels, "keypoints": FACE[None].copy()}
    return read_only({"id": "face", **example})


def moved(steps, count=8, size=(100, 120)):
    statistics = [statistics_of([(90, 140)])]
    options = {"size": size, "resize": "pad", "companions": [MOVES], "statistics": statistics}
    chain = Chain(steps, None, training=True, **options)
    example, images = chain.prepare(face()), np.empty((count, *size, 3), np.uint8)
    results = list(chain.run([example] * count, range(count), images, lambda rng: example))
    return [(image, each["keypoints"]) for image, each in zip(images, results, strict=True)]


def dots(image):
    """The centre of each channel's dot, or None where there is none."""
    moments = (cv2.moments(image[..., channel].astype(np.float32)) for channel in range(3))
    return [np.array([m["m10"], m["m01"]]) / m["m00"] + 0.5 if m["m00"] else None for m in moments]


def turn(points):
    (a, b), (c, d) = points[1, :2] - points[0, :2], points[2, :2] - points[0, :2]
    return np.sign(a * d - b * c)


def flip_by_hand(example, rng):
    width = example["image"].shape[1]
    example["image"] = example["image"][:, ::-1]
    example["boxes"] = example["boxes"][:, [2, 1, 0, 3]] * (-1, 1, -1, 1) + (width, 0, width, 0)
    example["keypoints"] = example["keypoints"][:, [0, 2, 1]] * (-1, 1, 1) + (width, 0, 0)
    return example


@pytest.mark.parametrize(
    ("steps", "tolerance", "mirrors"),
    [
        ([], 0.1, False),
        ([augment.RandomFlip(0.5, 0.5), augment.RandomAffine(rotate=180, shear=8)], 0.2, True),
        ([augment.RandomResizedCrop((64, 80), (0.9, 1), (1.4, 1.6))], 0.2, False),
        ([kerasrec.image_augmentor(output_shape=[60, 90], flip_prob=[0.5, 0.5])], 0.2, True),
        ([flip_by_hand], 0.1, True),
        ([A.D4()], 0.2, True),
        ([A.OneOf([A.HorizontalFlip(), A.Transpose(), A.RandomRotate90()], p=1)], 0.2, True),
        ([A.Resize(200, 333), A.VerticalFlip()], 0.3, True),
        ([A.Affine(scale=(0.6, 1.1), rotate=(-40, 40), p=1)], 0.3, False),
        ([A.Compose([A.Perspective(p=1), A.HorizontalFlip()], p=0.9)], 0.6, True),
        ([A.ElasticTransform(alpha=120, sigma=20, p=1), A.GridDistortion(p=1)], 1, False),
        ([A.PadIfNeeded(150, 150)], 0.1, False),
        ([A.Morphological((3, 3), p=1)], 0.1, False),
        ([keras.layers.RandomFlip("horizontal"), keras.layers.RandomRotation(0.1)], 0.3, True),
        ([keras.layers.RandomPerspective(scale=0.3)], 0.6, False),
    ],
)
def test_points_stay_on_their_dots_and_a_mirror_swaps_the_eyes(steps, tolerance, mirrors):
    orders = set()
    for image, (points,) in moved(steps):
        painted = np.array(dots(image))
        order = [0, 1, 2] if turn(painted) == turn(FACE) else [0, 2, 1]
        np.testing.assert_allclose(points[:, :2], painted[order], atol=tolerance)
        assert points[:, 2].tolist() == FACE[order, 2].tolist()
        orders.add(order[1])
    assert (2 in orders) == mirrors


@pytest.mark.parametrize(
    "crop", [augment.CenterCrop((44, 70)), A.CenterCrop(44, 70), keras.layers.CenterCrop(44, 70)]
)
def test_what_a_crop_cuts_off_does_not_come_back(crop):
    steps = [crop, augment.CenterCrop((90, 40)), augment.RandomAffine(scale=(0.5, 0.6), rotate=9)]
    for image, (points,) in moved(steps, 2):
        np.testing.assert_allclose(points[0, :2], dots(image)[0], atol=0.5)
        assert points[1].tolist() == [0, 0, 0]


def test_each_tile_of_a_mosaic_keeps_its_own_points():
    seen = []
    for image, objects in moved([augment.Mosaic(), augment.MixUp()], 6, (200, 260)):
        for index, (x, y, visibility) in ((i, p) for own in objects for i, p in enumerate(own)):
            assert image[int(y), int(x), index] > 60 if visibility else x == y == 0
            seen.append(bool(visibility))
    assert 100 < sum(seen) < len(seen)


class ForgetsMasks(A.HorizontalFlip):
    def apply_to_mask(self, mask, **params):
        return mask


@pytest.mark.parametrize(
    ("step", "cause"),
    [
        (lambda e, rng: flip_by_hand(dict(e), rng) | {"keypoints": e["keypoints"]}, "Move them"),
        (lambda e, rng: e | {"keypoints": e["keypoints"] * np.nan}, "must be finite"),
        (ForgetsMasks(p=1), "`mask=`"),
    ],
)
def test_points_are_never_left_behind(step, cause):
    with pytest.raises(StepError, match=cause):
        moved([step], 1)


@pytest.mark.parametrize(
    ("names", "order"),
    [
        ("nose left_eye right_eye", [0, 2, 1]),
        ("L_Hip r_knee R_Hip l_knee", [2, 3, 0, 1]),
        ("hand_L tail hand_R", [2, 1, 0]),
        ("leftEye rightEye LShoulder RShoulder", [1, 0, 3, 2]),
        ("lwrist rwrist lip leftear rightear", [1, 0, 2, 4, 3]),
        ("top-left top-right spine1 spine2", [1, 0, 2, 3]),
        ("centre", [0]),
        ("nose tail", None),
        ("left_eye right_eye left_ear", None),
        (f"left_eye right_eye {' '.join(f'face-{n}' for n in range(68))}", None),
    ],
)
def test_pairs_from_names(names, order):
    assert mirror_order(names.split()) == order


class Faces(kerasrec.DetectionBuilder):
    points: Any

    def generate(self, split):
        for number, points in enumerate(self.points):
            boxes = [[0, 0, 0, 0], BOX, [2, 2, 30, 30]]
            labels = ["face", "face", "hand"]
            image = np.roll(face()["image"], number, 2)
            yield {"image": image, "boxes": boxes, "labels": labels, "keypoints": points}


class NamedFaces(Faces):
    keypoint_names = NAMES


HAND = [[4, 5, 2], [6, 7, 2], [0, 0, 0]]
SOUND = [None, FACE, HAND]


def batch(builder, **options):
    options = {"extra_fields": ["keypoints"], "image_size": (90, 140), **options}
    return next(builder.as_dataset(shuffle=False, **options).as_numpy_iterator())[1]["keypoints"]


def test_points_follow_their_boxes_into_a_batch():
    builder = prepared(NamedFaces, points=[SOUND, None], max_side=70)
    assert builder.info.keypoint_names == NAMES
    first, second = (each["keypoints"] for each in builder.examples())
    np.testing.assert_allclose(first, np.array([FACE, HAND]) * (0.5, 0.5, 1))
    assert (second.shape, second.any()) == ((2, 3, 3), False)
    points = batch(builder, max_boxes=3)
    assert (points.shape, points.dtype) == ((2, 3, 3, 3), np.float32)
    np.testing.assert_allclose(points[0], [FACE, HAND, np.zeros((3, 3))])
    with pytest.warns(kerasrec.DataWarning, match="max_boxes"):
        np.testing.assert_allclose(batch(builder, max_boxes=1, streaming=True)[0], [FACE])
    hands = prepared(NamedFaces, points=[SOUND], classes=["hand"])
    assert next(hands.examples())["keypoints"].tolist() == [HAND]


@pytest.mark.parametrize(
    ("hand", "kind", "kept"),
    [
        (np.ravel(HAND), None, 2),
        ([[4, 5], [6, 7], [-1, -1]], None, 2),
        ([[4, 5, 2], [6, 7, 2], [np.nan, np.nan, 0]], None, 2),
        (HAND[:2], "bad keypoints", 0),
        ([4, 5, 6, 7, 8, 9], "bad keypoints", 0),
        ("none", "bad keypoints", 0),
        ([[4, 5, 2], [6, 7, 9], [0, 0, 0]], "bad keypoints", 1),
        ([[4, 5, 2], [6, np.nan, 2], [0, 0, 0]], "keypoint not a number", 1),
        ([[4, 5, 2], [6, 99, 2], [0, 0, 0]], "keypoint outside image", 1),
        ([[0.4, 0.5, 2], [0.6, 0.7, 2], [0, 0, 0]], "keypoints not in pixels", 0),
    ],
)
def test_a_fault_costs_only_its_own_points(hand, kind, kept):
    builder = prepared(NamedFaces, points=[[None, FACE, hand]])
    problems = [each for each in builder.info.problems if "keypoint" in each.kind]
    assert [(each.kind, each.where[-8:]) for each in problems] == [(kind, "object 3")] * bool(kind)
    expected = [FACE.tolist(), HAND[:kept] + [[0, 0, 0]] * (3 - kept)]
    assert next(builder.examples())["keypoints"].tolist() == expected


def test_without_names_the_commonest_count_holds_and_a_flip_asks_for_pairs():
    builder = prepared(Faces, points=[SOUND, [None, FACE[:2], None], SOUND])
    assert ("bad keypoints", "example left out") in kinds(builder)
    assert builder.info.keypoint_names == ["keypoint_0", "keypoint_1", "keypoint_2"]
    for step in (augment.RandomFlip(), A.Transpose(), keras.layers.RandomFlip()):
        with pytest.raises(kerasrec.OptionError, match="flip_idx="):
            builder.as_dataset(augment=step, extra_fields="keypoints")
    builder.as_dataset(augment=augment.RandomFlip())
    reflecting = A.Rotate(border_mode=cv2.BORDER_REFLECT)
    with pytest.raises(kerasrec.OptionError, match="BORDER_CONSTANT"):
        builder.as_dataset(augment=reflecting, extra_fields="keypoints")

    class Paired(Faces):
        flip_idx = (0, 2, 1)

    points = batch(prepared(Paired, points=[SOUND]), augment=augment.RandomFlip(1))
    assert points[0, 1].tolist() == [[136, 5, 2], [0, 0, 0], [134, 7, 2]]


def test_a_plain_field_of_that_name_stays_plain():
    builder = prepared(Faces, points=[[5, 6, 7]])
    assert builder.info.keypoint_names is None
    assert batch(builder, augment=augment.RandomFlip(1), max_boxes=3).tolist() == [[6, 7, -1]]


def test_show_draws_the_points():
    def count(**options):
        with warnings.catch_warnings(action="ignore"):
            picture = kerasrec.show(NamedFaces, points=[SOUND], count=1, **options)
        return (np.asarray(picture) == colour(2)).all(axis=2).sum()

    assert count() == 0 < count(extra_fields="keypoints")
