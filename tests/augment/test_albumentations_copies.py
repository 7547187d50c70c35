"""The default `max_boxes` has room for every copy that a reflecting border makes of a box."""

import random

import cv2
import numpy as np
import pytest

import kerasrec
from kerasrec.augment import MixUp, Mosaic, Resize
from kerasrec.augment.albumentations_bridge import library
from kerasrec.augment.albumentations_reach import reach_after
from kerasrec.augment.reach import Reach
from kerasrec.core.errors import DataWarning
from tests.augment.painting import bounds, chain_for, painted, read_only, run, statistics_of

A = library()
MIRROR = {"border_mode": cv2.BORDER_REFLECT_101, "p": 1}
pytestmark = [
    pytest.mark.filterwarnings("error::kerasrec.core.errors.DataWarning"),
    pytest.mark.filterwarnings("ignore:ShiftScaleRotate is a special case"),
]


def filled(height, width):
    """No box has more copies in view than one that fills the image."""
    image, boxes = np.zeros((height, width, 3), np.uint8), np.float32([[0, 0, width, height]])
    return read_only({"id": "filled", "image": image, "boxes": boxes, "labels": np.int32([0])})


def most_and_room(steps, sizes, seeds=8, listed=None):
    # With this threshold, the thinnest sliver of a copy is kept.
    steps = [*steps, Resize(32, min_visibility=0)]
    examples = [filled(*size) for size in sizes]
    chain = chain_for(examples[0], steps, size=(32, 32), statistics=statistics_of(sizes, listed))
    examples = [chain.prepare(example) for example in examples] * seeds
    out = np.empty((len(examples), 32, 32, 3), np.uint8)
    results = list(chain.run(examples, range(len(out)), out, lambda rng: rng.choice(examples)))
    return max(len(result["boxes"]) for result in results), chain.box_factor


def a_mirror(rng):
    def span(least, most):
        return tuple(sorted(rng.uniform(least, most) for _ in range(2)))

    def sometimes(**choices):
        return {name: value for name, value in choices.items() if rng.random() < 0.5}

    border = {"border_mode": rng.choice([cv2.BORDER_REFLECT, cv2.BORDER_REFLECT_101]), "p": 1}
    height, width = rng.randint(20, 200), rng.randint(20, 200)
    place = rng.choice(["center", "random", "top_left", "bottom_right"])
    padding = {"pad_if_needed": True, "pad_position": place, **border}
    shift = rng.choice([{"translate_percent": span(-1, 1)}, {"translate_px": (-30, 50)}, {}])
    motion = sometimes(rotate=span(-180, 180), shear=span(-30, 30), keep_ratio=True)
    motion |= sometimes(balanced_scale=True, rotate_method="ellipse")
    return rng.choice(
        [
            lambda: A.Affine(span(0.2, 1.3), **shift, **motion, **border),
            lambda: A.Affine(span(0.2, 0.6), **shift, **motion, **border),
            lambda: A.Affine(span(0.5, 2), **motion, fit_output=True, **border),
            lambda: A.ShiftScaleRotate(span(-1, 1), span(-0.8, 0.3), span(-90, 90), **border),
            lambda: A.Rotate(span(-180, 180), **border),
            lambda: A.SafeRotate(span(-180, 180), **border),
            lambda: A.Pad(tuple(rng.randint(0, 90) for _ in range(rng.choice([2, 4]))), **border),
            lambda: A.PadIfNeeded(height, width, position=place, **border),
            lambda: A.PadIfNeeded(None, None, height, width, position=place, **border),
            lambda: rng.choice([A.RandomCrop, A.CenterCrop])(height, width, **padding),
            lambda: A.Crop(5, 9, width, height, **padding),
        ]
    )()


def a_change_of_size(rng):
    return rng.choice(
        [
            lambda: A.NoOp(),
            lambda: A.LongestMaxSize([30, 70], p=rng.choice([0.5, 1])),
            lambda: A.SmallestMaxSize(max_size_hw=rng.choice([(20, None), (20, 30)])),
            lambda: A.RandomScale((-0.6, 0.4), p=1),
            lambda: A.RandomCropFromBorders(0.3, 0.2, 0.1, 0.4),
            lambda: A.OneOf([A.Transpose(), A.Resize(25, 60)]),
            lambda: A.SomeOf([A.RandomScale((-0.3, 0), p=1), A.Pad(4)], n=2, replace=True),
            lambda: A.PadIfNeeded(None, None, 16, 16),
            lambda: Mosaic((24, 50), p=0.5),
            lambda: Resize((20, 70)),
        ]
    )()


@pytest.mark.parametrize("seed", range(60))
def test_random_settings_never_make_more_boxes_than_there_is_room_for(seed, monkeypatch):
    # Without the room that mirroring transforms get in any case, the bound itself is tried.
    monkeypatch.setattr("kerasrec.augment.albumentations_facts.box_copies", lambda leaf: 1)
    monkeypatch.setattr("kerasrec.augment.chain.MOST_BOX_FACTOR", 10**9)
    rng = random.Random(seed)
    sizes = [(rng.randint(24, 100), rng.randint(24, 100)) for _ in range(3)]
    steps = [a_change_of_size(rng), a_mirror(rng)]
    most, room = most_and_room(steps, sizes, listed=rng.choice([1, None, None]))
    assert 0 < most <= room


@pytest.mark.parametrize("seed", range(40))
def test_the_bound_holds_at_the_ends_of_an_affine_transforms_ranges(seed):
    rng = random.Random(seed)

    def span(least, most):
        return tuple(sorted(rng.uniform(least, most) for _ in range(2)))

    def by_axis(least, most):
        return {"x": span(least, most), "y": span(least, most)}

    step = A.Affine(
        by_axis(0.25, 1.5),
        by_axis(-0.7, 0.7),
        rotate=span(-180, 180),
        shear=by_axis(-38, 38),
        fit_output=seed % 4 == 0,
        **MIRROR,
    )
    example = filled(rng.randint(20, 60), rng.randint(20, 60))
    stored = Reach.of_store([statistics_of([example["image"].shape[:2]])], (32, 32))
    # Most draws fall near an end of their range.
    rng.uniform = lambda least, most: least + (most - least) * rng.betavariate(0.2, 0.2)
    step.set_random_state(np.random.default_rng(0), rng)
    data = {"image": example["image"], "bboxes": np.array([[0.0, 0, 1, 1]])}
    most = max(len(step(**data)["bboxes"]) for _ in range(40))
    assert most <= reach_after(step, stored).boxes


@pytest.mark.parametrize(
    ("step", "copies"),
    [
        (A.Affine(scale=0.2, **MIRROR), 25),
        (A.Affine(scale=0.25, translate_percent=(-0.5, 0.5), **MIRROR), 25),
        (A.Pad((50, 100), **MIRROR), 21),
        (A.PadIfNeeded(200, 200, **MIRROR), 25),
        (A.RandomCrop(60, 50, pad_if_needed=True, **MIRROR), 3),
        (A.RandomCrop(30, 30, pad_if_needed=True, **MIRROR), 1),
        (A.SomeOf([A.Affine(scale=1 / 3, **MIRROR)], n=2, replace=True), 81),
        (A.OneOf([A.Affine(scale=0.1, **MIRROR), A.Pad(9, **MIRROR)], p=1), 121),
    ],
)
def test_the_room_is_no_more_than_is_needed(step, copies):
    assert most_and_room([step], [(40, 60)]) == (copies, copies)


@pytest.mark.parametrize(
    ("steps", "room"),
    [
        ([A.Rotate(180, **MIRROR)], 9),
        ([A.SafeRotate(**MIRROR)], 9),
        ([A.ShiftScaleRotate(**MIRROR)], 9),
        ([A.Affine((0.8, 1.2), (-0.1, 0.1), rotate=(-15, 15), shear=(-5, 5), **MIRROR)], 9),
        ([A.Affine((0.5, 1.5), (-0.5, 0.5), **MIRROR)], 9),
        ([A.LongestMaxSize(64), A.PadIfNeeded(64, 64, **MIRROR)], 9),
        ([A.Pad(1, **MIRROR), A.Affine(scale=0.3, **MIRROR), MixUp()], 450),
        ([A.Pad((1, 0, 0, 0), **MIRROR), A.Affine(scale=0.3, **MIRROR)], 81),
    ],
)
def test_usual_settings_keep_nine_boxes_for_one(steps, room):
    most, given = most_and_room(steps, [(48, 64), (64, 48), (45, 80), (80, 45)], seeds=2)
    assert most <= given == room


@pytest.mark.parametrize(
    "step",
    [
        A.Affine(scale=0.2, border_mode=cv2.BORDER_WRAP, p=1),
        A.Pad(100, border_mode=cv2.BORDER_WRAP),
        A.CropAndPad(px=100, **MIRROR),
        A.Perspective((0.2, 0.3), fit_output=True, **MIRROR),
        A.OpticalDistortion((0.9, 0.9), **MIRROR),
        A.GridDistortion(**MIRROR),
        A.ElasticTransform(**MIRROR),
        A.ThinPlateSpline(**MIRROR),
    ],
)
def test_other_borders_and_transforms_copy_no_boxes(step):
    assert most_and_room([step], [(40, 60)], seeds=2) == (1, 1)


def test_a_crop_that_pads_splits_the_masks_among_the_copies():
    (result,) = run(painted(4), A.CenterCrop(270, 420, True, **MIRROR), size=(270, 420))
    assert len(result["boxes"]) == 27
    for box, mask in zip(result["boxes"], result["masks"], strict=True):
        np.testing.assert_allclose(box, bounds(mask), atol=2.5)


def thumbnail(example, rng):
    return {**example, "image": example["image"][::8, ::8], "boxes": example["boxes"] / 8}


class OwnPad(A.Pad):
    pass


@pytest.mark.parametrize(
    ("steps", "cause"),
    [
        ([thumbnail, A.Rotate(**MIRROR)], "not known after thumbnail"),
        ([A.BBoxSafeRandomCrop(), A.Pad(9, **MIRROR)], "after albumentations.BBoxSafeRandomCrop"),
        ([A.Affine(shear=(-50, 50), **MIRROR)], "flatten"),
        ([A.Affine(scale=(0.01, 1), **MIRROR)], "10,201 boxes of one"),
        ([OwnPad(9, **MIRROR)], "OwnPad is a subclass"),
    ],
)
def test_a_missing_bound_is_told_when_loading(steps, cause):
    with pytest.warns(DataWarning, match=cause):
        assert chain_for(filled(40, 60), steps).box_factor == 9
    assert chain_for(filled(40, 60), steps, training=False).box_factor == 1


@pytest.mark.parametrize(
    "steps", [[Resize(50), A.Rotate(**MIRROR)], [A.Affine(scale=(0.5, 1), **MIRROR)]]
)
def test_an_unknown_size_is_no_matter_where_it_is_not_needed(steps):
    assert chain_for(filled(40, 60), [thumbnail, *steps]).box_factor == 9


def boxes_of_an_epoch(steps):
    builder = kerasrec.builder("shapes_detection")
    dataset = kerasrec.load(
        builder, augment=steps, image_size=64, seed=0, prefetch=0, parallelism=1
    )
    labels = np.concatenate([targets["labels"] for _, targets in dataset.take(2)])
    most = max(split.statistics["most_boxes"] for split in builder.info.splits.values())
    return (labels >= 0).sum(axis=1).max() / most, labels.shape[1] / most


def test_a_dataset_serves_a_strong_zoom_out():
    assert boxes_of_an_epoch([A.Affine(scale=0.2, **MIRROR)]) == (25, 25)


def test_without_a_bound_boxes_are_cut_and_the_epoch_goes_on():
    with pytest.warns(DataWarning) as warned:
        assert boxes_of_an_epoch([thumbnail, A.Pad(40, **MIRROR)]) == (9, 9)
    assert "not known after thumbnail" in str(warned[0].message)
    assert "The rest are cut" in str(warned[-1].message)
