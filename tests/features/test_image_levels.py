"""Images that would come out black or blank."""

import io
import struct

import cv2
import numpy as np
import pytest
from PIL import Image

import kerasrec
from kerasrec.features.image_checks import open_picture
from kerasrec.records.manifest import read_manifest
from tests.datasets.formats.class_trees import encoded, kinds, write

pytestmark = pytest.mark.filterwarnings("ignore::kerasrec.DataWarning")


def values(top, channels=1, side=16):
    """Four images, each half as bright as the one before."""
    ramps = np.random.default_rng(0).random((4, side, side + 8, channels))
    ramps[:, 0, 0] = 1
    return (ramps * top / np.reshape([1, 2, 4, 8], (4, 1, 1, 1))).astype(np.uint16)


def saved(pixels, suffix=".png"):
    order = [2, 1, 0, 3][: pixels.shape[2]] if pixels.shape[2] > 1 else [0]
    return cv2.imencode(suffix, pixels[..., order])[1].tobytes()


def loaded(images, **options):
    return kerasrec.builder("arrays", x=list(images), y=[0] * len(images), **options)


def pixels_of(builder):
    return np.array([example["image"] for example in builder.examples()])


def layout_of(builder):
    return read_manifest(builder.info.path).layout


FORMS = {"array": np.asarray, "png": saved, "tiff": lambda pixels: saved(pixels, ".tiff")}


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("channels", [1, 3])
@pytest.mark.parametrize(("top", "bits"), [(255, 8), (1000, 10), (2047, 12), (16383, 14)])
def test_one_scale_serves_the_whole_dataset(form, channels, top, bits):
    builder = loaded([*map(FORMS[form], values(top, channels))])
    expected = values(top, channels) / (2**bits - 1) * 255
    np.testing.assert_allclose(pixels_of(builder), expected, atol=0.501)
    assert (kinds(builder), layout_of(builder)["bits"]) == ([f"{bits}-bit images"], bits)


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("channels", [1, 3])
def test_true_16_bit_images_keep_the_usual_scale_though_some_are_dim(form, channels):
    given = values(65535, channels)
    builder = loaded([*map(FORMS[form], given)])
    is_cut = channels == 3 and form != "array"
    np.testing.assert_array_equal(
        pixels_of(builder), given >> 8 if is_cut else np.rint(given / 257)
    )
    assert (kinds(builder), "bits" in layout_of(builder)) == ([], False)


def test_12_bit_colour_with_alpha_beside_an_8_bit_image():
    deep, plain = values(4095, 3)[0], values(255, 3)[0].astype(np.uint8)
    with_alpha = np.dstack([deep, np.full(deep.shape[:2], 65535, np.uint16)])
    found = pixels_of(loaded([saved(with_alpha), saved(plain)]))
    np.testing.assert_allclose(found, [deep / 4095 * 255, plain], atol=0.501)


def test_12_bit_images_are_shrunk_and_turned():
    exif = Image.Exif()
    exif[0x0112] = 6
    given = values(4095)[0].repeat(8, 0).repeat(8, 1)
    found = pixels_of(loaded([encoded(given[..., 0], exif=exif)], max_side=24))
    np.testing.assert_allclose(found[0], np.rot90(given[::8, ::8], -1) / 4095 * 255, atol=0.501)


@pytest.mark.parametrize("orientation", [3, 6])
def test_a_turned_12_bit_colour_tiff(orientation):
    given = values(4095, 3)[0]
    tags = {256: 24, 257: 16, 258: 16, 259: 1, 262: 2, 273: 8, 274: orientation, 277: 3}
    tags |= {278: 16, 279: given.nbytes}
    entries = b"".join(struct.pack("<HHIHxx", tag, 3, 1, value) for tag, value in tags.items())
    head = b"II*\0" + struct.pack("<I", 8 + given.nbytes)
    data = head + given.tobytes() + struct.pack("<H", len(tags)) + entries + bytes(4)
    expected = np.rot90(given, {3: 2, 6: -1}[orientation]) / 4095 * 255
    np.testing.assert_allclose(pixels_of(loaded([data]))[0], expected, atol=0.501)


@pytest.mark.parametrize(("top", "is_linked"), [(4095, False), (65535, True)])
def test_images_that_get_another_scale_are_not_left_in_place(tmp_path, top, is_linked):
    given = values(top, 3, side=100)
    kerasrec.records.write(({"image": saved(x), "label": 0} for x in given), tmp_path / "a.record")
    builder = kerasrec.builder(tmp_path, in_place=True)
    np.testing.assert_allclose(pixels_of(builder), given / top * 255, atol=1)
    assert layout_of(builder)["linked"] == is_linked


def test_beam_finds_the_same_scale():
    pytest.importorskip("apache_beam")
    builder = loaded(values(1023))
    builder.prepare(beam_options=[])
    np.testing.assert_allclose(pixels_of(builder), values(1023) / 1023 * 255, atol=0.501)


def test_dim_arrays_are_not_taken_for_copies():
    assert len({open_picture(each).digest for each in values(100)}) == 4


STROKE = np.zeros((16, 24), np.uint8)
STROKE[4:8], STROKE[8] = 255, 51


def drawing(*ink):
    return np.dstack([*(np.full_like(STROKE, level) for level in ink), STROKE])


def with_palette(file_format):
    image = Image.fromarray(STROKE // 255).convert("P")
    image.putpalette([0, 0, 0] * 2)
    image.save(file := io.BytesIO(), file_format, transparency=0, optimize=False)
    return file.getvalue()


DRAWINGS = {
    "black": (encoded(drawing(0, 0, 0)), 255 - STROKE),
    "white": (encoded(drawing(255, 255, 255)), STROKE),
    "grey and alpha": (encoded(drawing(0)), 255 - STROKE),
    "webp": (encoded(drawing(0, 0, 0), "WEBP", lossless=True), 255 - STROKE),
    "16-bit": (saved(drawing(0, 0, 0) * np.uint16(257)), 255 - STROKE),
    "palette": (with_palette("PNG"), 255 * (STROKE < 255)),
    "gif": (with_palette("GIF"), 255 * (STROKE < 255)),
    "array": (drawing(0, 0, 0), 255 - STROKE),
    "floats": (drawing(255) / 255, STROKE / 255),
}


@pytest.mark.parametrize("kind", DRAWINGS)
def test_a_drawing_in_alpha_is_made_visible(kind):
    image, expected = DRAWINGS[kind]
    builder = loaded([image] * 5)
    np.testing.assert_allclose(pixels_of(builder)[0, ..., 0], expected, atol=1e-6)
    assert kinds(builder) == ["drawings in alpha"]


def test_a_photo_with_alpha_only_loses_it():
    photo = values(255, 3)[0].astype(np.uint8)
    builder = loaded([encoded(np.dstack([photo, STROKE]))])
    np.testing.assert_array_equal(pixels_of(builder)[0], photo)
    assert kinds(builder) == []


NOISE = np.random.default_rng(0).integers(0, 256, (10, 64, 64, 3), np.uint8)
STARS = np.zeros_like(NOISE)
STARS[range(10), 3, range(10), 2] = 255
STRAY = values(4095)[[0] * 10]
STRAY[0, 0, 0] = 65535


@pytest.mark.parametrize(
    ("images", "expected"),
    [
        (NOISE % 21, ["dark images"]),
        (NOISE // 255, ["dark images"]),
        (NOISE[..., :1] % np.uint16(3), ["8-bit images", "dark images"]),
        (STRAY, ["dark images"]),
        (NOISE * 0, ["blank images"]),
        (NOISE | 255, ["blank images"]),
        (STARS, []),
        ([*NOISE[:7] % 21, *NOISE[7:]], []),
    ],
)
def test_a_dataset_that_shows_nothing_is_reported(tmp_path, images, expected):
    write(tmp_path, {f"{n}.png": saved(image) for n, image in enumerate(images)})
    assert kinds(loaded(sorted(tmp_path.iterdir()))) == kinds(loaded(images)) == expected


def test_dark_jpegs_are_reported_but_not_sparse_ones_or_floats():
    assert kinds(loaded([encoded(x % 12, "JPEG") for x in NOISE])) == ["dark images"]
    assert kinds(loaded([encoded(x.max(axis=2), "JPEG") for x in STARS])) == []
    assert kinds(loaded(NOISE / 255)) == []
