import io

import numpy as np
import pytest
from PIL import Image

import kerasrec
from kerasrec.augment import RandomFlip, Resize
from kerasrec.features.image_checks import decode
from kerasrec.features.lazy_jpeg import LazyJpeg
from kerasrec.interop.tf_crops import crop_decoder


def jpeg(pixels, **options):
    Image.fromarray(pixels).save(file := io.BytesIO(), "JPEG", **options)
    return file.getvalue()


NOISE = np.random.default_rng(0).integers(0, 256, (53, 41, 3), np.uint8)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"subsampling": 0},
        {"subsampling": 1},
        {"progressive": True},
        {"restart_marker_blocks": 2},
        {"progressive": True, "restart_marker_rows": 1},
        {"comment": jpeg(NOISE[:9, :9])},
    ],
)
@pytest.mark.parametrize("channels", [1, 3])
def test_every_slice_has_the_pixels_of_a_full_decode(options, channels):
    data = jpeg(NOISE, **options)
    whole, lazy = decode(data, channels), LazyJpeg(data, (53, 41, channels))
    for bottom in range(1, 54):
        region = slice(bottom // 2, bottom), slice(3, 30)
        np.testing.assert_array_equal(lazy[region], whole[region])


@pytest.mark.parametrize(
    "options",
    [
        *({"subsampling": kind} for kind in range(3)),
        {"progressive": True},
        {"restart_marker_blocks": 2},
        {"keep_rgb": True},
    ],
    ids=str,
)
@pytest.mark.parametrize(("stored", "channels"), [(3, 3), (3, 1), (1, 3), (1, 1)])
def test_a_crop_that_skips_columns_has_them_too(options, stored, channels, monkeypatch):
    monkeypatch.setattr("kerasrec.features.lazy_jpeg._PIXELS_WORTH_AN_OP", -1)
    assert crop_decoder(), "TensorFlow has changed the private names that crop_decoder uses"
    data = jpeg(NOISE if stored == 3 else NOISE[..., 0], **options)
    whole, lazy = decode(data, channels), LazyJpeg(memoryview(data), (53, 41, channels))
    rng = np.random.default_rng(0)
    for _ in range(150):
        region = tuple(slice(*sorted(rng.choice(side + 1, 2, replace=False))) for side in (53, 41))
        np.testing.assert_array_equal(lazy[region], whole[region], str(region))


@pytest.mark.parametrize("size", [40, 100, 200])
@pytest.mark.parametrize("steps", [None, "fixed, then random"])
def test_a_large_photo_is_decoded_small_to_the_same_picture(size, steps, monkeypatch):
    coarse = np.random.default_rng(1).integers(0, 256, (9, 11, 3), np.uint8)
    data = jpeg(np.asarray(Image.fromarray(coarse).resize((1203, 1001))), quality=95)

    class Large(kerasrec.ImageClassificationBuilder):
        is_jpeg: bool

        def generate(self, split):
            yield {"image": data if self.is_jpeg else decode(data, 3), "label": 0}

    def served(is_jpeg, cache):
        augment = steps and [Resize(size), lambda example, rng: example, RandomFlip()]
        options = {"image_size": size, "augment": augment, "seed": 0, "cache": cache}
        dataset = Large(is_jpeg=is_jpeg).as_dataset(**options)
        return [next(iter(dataset))[0].numpy() for _ in range(2)]

    exact = served(False, False)
    monkeypatch.setattr(LazyJpeg, "__getitem__", None)
    np.testing.assert_array_equal(found := served(True, False), served(True, "auto"))
    assert np.abs(np.subtract(found, exact)).mean() < 1
