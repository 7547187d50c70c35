"""Each class is painted in a channel of its own, so a moved image tells what its mask must be."""

import albumentations as A
import cv2
import numpy as np
import pytest
from keras import layers

import kerasrec
from kerasrec import augment
from kerasrec.augment.chain import Chain
from kerasrec.builders import state_of

CLASSES = np.array([1, 3, 5])


class Painted(kerasrec.SegmentationBuilder):
    def generate(self, split):
        mask = np.ones((60, 90), np.uint8)
        mask[8:35, 10:40], mask[30:55, 55:85] = 3, 5
        for each in (mask, mask[::-1, :80]):
            yield {"image": (each[..., None] == CLASSES) * np.uint8(250), "mask": each}


@pytest.fixture(scope="module")
def builders():
    return {ignore_id: Painted(ignore_id=ignore_id) for ignore_id in (255, -1, 999)}


def moved(builder, step):
    (first, second), mask = builder.examples(), state_of(builder).reader.features[1]
    chain = Chain([step], [], training=True, size=(64, 96), resize="pad", companions=[mask])
    images = np.empty((6, 64, 96, 3), np.uint8)
    results = chain.run([chain.prepare(first)] * 6, range(6), images, lambda rng: second)
    return np.array([each["mask"] for each in results]), images


BUILT_IN = [
    augment.Resize((50, 50), "pad"),
    augment.RandomFlip(0.5, 0.5),
    augment.RandomAffine(rotate=30, scale=0.4, shear=10, translate=0.2),
    augment.RandomCrop((80, 70)),
    augment.RandomResizedCrop((30, 40)),
    augment.Mosaic(),
    augment.CutMix(),
    kerasrec.image_augmentor(output_shape=[64, 96], fill_mode="CONSTANT", rotate=[1, -30, 30]),
]
ALBUMENTATIONS = [
    A.Affine(rotate=(20, 40), scale=0.7, mask_interpolation=cv2.INTER_LINEAR, p=1),
    A.OneOf([A.Rotate(p=1), A.Perspective(fit_output=True, p=1), A.D4()], p=1),
    A.PadIfNeeded(80, 110),
    A.LongestMaxSize(70),
    A.CropNonEmptyMaskIfExists(40, 50),
    A.Mosaic(target_size=(64, 96), cell_shape=(40, 60), p=1),
]
KERAS = [
    layers.RandomRotation(0.1),
    layers.RandomZoom((0.2, 0.4), fill_mode="constant"),
    layers.Resizing(70, 70, pad_to_aspect_ratio=True),
]


@pytest.mark.parametrize("step", BUILT_IN + ALBUMENTATIONS + KERAS, ids=lambda s: type(s).__name__)
def test_a_mask_follows_the_pixels_and_what_is_uncovered_is_ignored(builders, step):
    for ignore_id, builder in list(builders.items())[: 1 if step in KERAS else None]:
        masks, images = moved(builder, step)
        assert {*np.unique(masks)} <= {*CLASSES, ignore_id}
        # Where colours are blended, either class is right.
        is_plain = np.isin(images.max(axis=3), (0, 250))
        expected = np.where(images.any(axis=3), CLASSES[images.argmax(axis=3)], ignore_id)
        assert is_plain.mean() > 0.7
        assert (masks != expected)[is_plain].mean() < 0.001


@pytest.mark.parametrize(
    ("step", "message"),
    [
        (augment.MixUp(), "Use CutMix or Mosaic"),
        (layers.RandomElasticTransform(), "Masks cannot follow"),
        (lambda example, rng: {**example, "image": example["image"][:9]}, "Change both together"),
        (lambda example, rng: {**example, "mask": example["mask"] / 2}, "nearest neighbour"),
    ],
)
def test_a_step_that_would_spoil_a_mask_is_an_error(builders, step, message):
    with pytest.raises(kerasrec.KerasrecError, match=message):
        moved(builders[255], step)
