"""Whatever passes the check is served, with the pixels that it had before it was harmed."""

import struct
import warnings
import zlib

import numpy as np
import pytest
import tensorflow as tf
from PIL import Image

import kerasrec
from kerasrec.core.problems import Unusable
from kerasrec.core.signatures import is_jpeg
from kerasrec.features.image_checks import open_picture
from kerasrec.features.image_storage import Stored
from kerasrec.features.lazy_jpeg import LazyJpeg
from tests.datasets.formats.class_trees import encoded

pytestmark = pytest.mark.filterwarnings("ignore::kerasrec.DataWarning")

COARSE = np.random.default_rng(0).integers(0, 256, (9, 9, 3), np.uint8)
PICTURE = Image.fromarray(COARSE).resize((120, 100))
RGB = np.asarray(PICTURE)
PNG = encoded(RGB)
FRAMES = {"save_all": True, "append_images": [PICTURE.rotate(90), PICTURE.rotate(180)]}


def chunk(kind, content):
    body = kind + content
    return struct.pack(">I", len(content)) + body + struct.pack(">I", zlib.crc32(body))


def flipped(data, place):
    harmed = bytearray(data)
    harmed[place] ^= 4
    return bytes(harmed)


def served(image):
    """The first image of a batch, or None if it was left out, and the kinds of problem."""
    builder = kerasrec.builder("arrays", x=[image, PNG], y=[0, 0], task="image_classification")
    ((images, _),) = builder.as_dataset(shuffle=False, dtype="uint8", channels=3)
    kinds = [problem.kind for problem in builder.info.problems]
    return images[0].numpy() if len(images) == 2 else None, kinds


@pytest.mark.parametrize(
    "data",
    [
        PNG[:-12],
        PNG[:-1],
        PNG[:-14],
        flipped(PNG, -1),
        flipped(PNG, -14),
        PNG[:33] + chunk(b"NEWS", b"unknown, and marked as critical") + PNG[33:],
        encoded(np.asarray(PICTURE.convert("RGBA")))[:-12],
    ],
)
def test_a_png_whose_pixels_are_whole_is_repaired(data):
    pixels, kinds = served(data)
    np.testing.assert_array_equal(pixels, RGB)
    assert kinds == ["irregular PNG"]


@pytest.mark.parametrize("mode", ["RGB", "RGBA", "L", "P"])
def test_a_png_whose_pixels_are_harmed_is_left_out(mode):
    pixels = np.asarray(PICTURE.convert(mode))
    # Uncompressed, so that a flipped bit still decodes.
    data = encoded(pixels, compress_level=0)
    assert served(flipped(data, -40)) == served(data[:-40]) == (None, ["corrupt image"])


def test_an_animation_gives_its_first_frame():
    pixels, kinds = served(encoded(RGB, default_image=True, **FRAMES))
    np.testing.assert_array_equal(pixels, RGB)
    assert kinds == []


def test_a_tag_after_the_pixels_turns_a_png():
    exif = Image.Exif()
    exif[0x0112] = 3
    pixels, _ = served(PNG[:-12] + chunk(b"eXIf", exif.tobytes()[6:]) + PNG[-12:])
    np.testing.assert_array_equal(pixels, RGB[::-1, ::-1])


@pytest.mark.parametrize("padding", [b"", b"\xff\xff"])
def test_a_lossless_jpeg_is_read(padding):
    def segment(marker, content):
        return padding + bytes([255, marker]) + struct.pack(">H", len(content) + 2) + content

    # One code, of one bit, for a difference of 0 from the first guess of 128.
    parts = [
        segment(0xC3, struct.pack(">BHHB", 8, 100, 120, 1) + bytes([1, 0x11, 0])),
        segment(0xC4, bytes([0, 1, *[0] * 16])),
        segment(0xDA, bytes([1, 1, 0, 1, 0, 0])),
    ]
    pixels, kinds = served(b"".join([b"\xff\xd8", *parts, bytes(100 * 120 // 8), b"\xff\xd9"]))
    assert (pixels.shape, np.unique(pixels).tolist(), kinds) == ((100, 120, 3), [128], [])


def test_a_side_that_no_png_can_have_is_reported():
    assert served(np.zeros((1, 1_000_001, 1), np.uint8)) == (None, ["image too large"])


FILES = {
    "png": PNG,
    "grey png": encoded(RGB[..., 0]),
    "animated png": encoded(RGB, **FRAMES),
    "jpeg": encoded(RGB, "JPEG"),
    "progressive jpeg": encoded(RGB, "JPEG", progressive=True),
    "webp": encoded(RGB, "WEBP"),
    "gif": encoded(RGB, "GIF"),
    "bmp": encoded(RGB, "BMP"),
}


@pytest.mark.parametrize("name", FILES)
def test_every_decoder_that_serves_agrees_on_what_passes(name):
    rng, data, passed = np.random.default_rng(0), FILES[name], 0
    truth = Stored.of(open_picture(data)).pixels(3)
    places = [
        *rng.integers(24, 700, 40),
        *rng.integers(-30, 0, 20),
        *rng.integers(0, len(data), 20),
    ]
    for harmed in [*(flipped(data, at) for at in places), *(data[:-cut] for cut in range(1, 20))]:
        try:
            with warnings.catch_warnings(action="ignore"):
                stored = Stored.of(open_picture(harmed))
        except Unusable:
            continue
        passed += 1
        pixels = stored.pixels(3)
        assert pixels.shape == (*stored.shape[:2], 3)
        if "png" in name:
            np.testing.assert_array_equal(pixels, truth)
        if stored.encoding == "encoded":
            native = tf.io.decode_jpeg(stored.data, 3, dct_method="INTEGER_ACCURATE")
            np.testing.assert_allclose(native, pixels, atol=1)
        if is_jpeg(stored.data):
            np.testing.assert_array_equal(LazyJpeg(stored.data, pixels.shape)[:37, :], pixels[:37])
    assert passed >= 10
