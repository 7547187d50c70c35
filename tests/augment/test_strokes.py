"""Work that is left until the image is drawn gives what the same work gives at once."""

import cv2
import numpy as np
import pytest

from kerasrec.augment import (
    ColorJitter,
    Normalize,
    RandomAffine,
    RandomFlip,
    RandomResizedCrop,
    Resize,
    albumentations_strokes,
    resample,
)
from kerasrec.augment.albumentations_bridge import library
from kerasrec.augment.specs import parse_steps
from tests.augment.painting import chain_for, painted, plain, read_only, run

A = library()
MOVE = {"scale": (0.7, 1.5), "translate_percent": (-0.4, 0.4), "rotate": (-30, 30), "p": 0.8}


def letterboxed(channels, masks):
    image = plain(height=90, width=140, channels=channels)["image"].copy()
    image[60:] = image[:, 110:] = 0
    return read_only({**painted(4, masks=masks), "image": image})


@pytest.mark.parametrize(
    ("channels", "dtype", "masks"), [(3, np.float32, False), (1, np.uint8, False), (3, None, True)]
)
@pytest.mark.parametrize(
    "steps",
    [
        [A.HorizontalFlip(), A.VerticalFlip(), A.Affine(**MOVE), A.RandomBrightnessContrast(p=0.8)],
        [A.RandomBrightnessContrast(1, 1, ensure_safe_range=True), A.Affine(**MOVE, fill=114)],
        [A.Affine(**MOVE, shear=(-9, 9), interpolation=cv2.INTER_CUBIC), A.InvertImg()],
        [A.Affine(**MOVE, border_mode=cv2.BORDER_REFLECT_101)],
        [A.Affine(**MOVE, interpolation=cv2.INTER_LANCZOS4), A.Affine(**MOVE, fill=(0, 9, 200))],
        [A.VerticalFlip(), A.RandomBrightnessContrast(brightness_by_max=False, p=1)],
        [A.VerticalFlip(), A.Affine(**MOVE, fit_output=True)],
        [RandomFlip(), A.Affine(**MOVE, rotate_method="ellipse"), RandomFlip()],
    ],
)
def test_albumentations_gives_what_its_own_code_gives(steps, channels, dtype, masks, monkeypatch):
    example, options = letterboxed(channels, masks), {"seeds": range(8), "dtype": dtype}
    assert any(step.paints_later for step in parse_steps(steps, ""))
    results = run(example, steps, **options)
    monkeypatch.setattr(albumentations_strokes, "can_wait", lambda _: False)
    for result, own in zip(results, run(example, steps, **options), strict=True):
        np.testing.assert_allclose(result["image"], own["image"], atol=1)
        assert (result["image"] != own["image"]).mean() < 0.001
        np.testing.assert_allclose(result["boxes"], own["boxes"], atol=1e-4)
        for key in ("labels", "area", "masks"):
            np.testing.assert_array_equal(result.get(key), own.get(key))


@pytest.mark.parametrize("channels", [1, 3])
@pytest.mark.parametrize("size", [(31, 47), (14, 40), (40, 18)])
def test_both_ways_to_resize_a_crop_agree(size, channels, monkeypatch):
    steps, images = [RandomResizedCrop(size), RandomFlip(0.5, 0.5)], []
    for by_warp in (True, False):
        monkeypatch.setattr(resample, "_WARPS_FASTER", by_warp)
        results = run(plain(channels=channels), steps, size=size, seeds=range(12), dtype=np.float32)
        images.append([result["image"] for result in results])
    np.testing.assert_allclose(*images, atol=2)
    assert np.abs(np.subtract(*images)).mean() < 0.3


def test_a_whole_image_is_resized_as_opencv_resizes_it():
    (result,) = run(plain(), Resize((31, 47)), size=(31, 47))
    np.testing.assert_array_equal(result["image"], cv2.resize(plain()["image"], (47, 31)))


@pytest.mark.parametrize("dtype", [np.uint8, np.float32])
def test_the_height_is_halved_as_opencv_halves_it(dtype):
    image = plain()["image"].astype(dtype)
    halved = cv2.resize(image, None, None, 1, 0.5)
    np.testing.assert_array_equal(resample._halved(image, 1, 0.5), halved)


def test_planning_ahead_changes_no_result():
    """While it keeps timings, a chain draws after every step."""
    example = painted(4)
    steps = [RandomAffine(rotate=9, fill=9), RandomAffine(scale=0.3), ColorJitter(0.3, 0.3, 0.3)]
    chain = chain_for(example, [*steps, A.HorizontalFlip(), A.GaussNoise(p=0.5)], Normalize())
    outcomes = []
    for chain.timings in (None, {}):
        out = np.empty((8, 90, 140, 3), np.float32)
        results = chain.run([example] * 8, range(8), out, None)
        outcomes.append(([(each["boxes"], np.array(each["masks"])) for each in results], out))
    np.testing.assert_equal(*outcomes)


@pytest.mark.parametrize(("side", "taken"), [(4, 8), (100, 1)])
def test_only_small_examples_are_taken_ahead(side, taken):
    example, out = plain(height=side, width=side), np.empty((8, 20, 20, 3), np.uint8)
    examples = iter([example] * 8)
    next(chain_for(example, RandomFlip(), size=(20, 20)).run(examples, range(8), out, None))
    assert 8 - len(list(examples)) == taken
