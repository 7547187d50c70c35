"""Images as people really have them, from files to examples."""

import struct
import zlib

import cv2
import numpy as np
import pytest
from PIL import Image, ImageOps

import kerasrec
from kerasrec.core.problems import Unusable
from kerasrec.features.image_checks import open_picture
from tests.datasets.formats.class_trees import encoded, kinds, warned, write

pytestmark = pytest.mark.filterwarnings("error::kerasrec.DataWarning")

RGB = np.random.default_rng(0).integers(0, 256, (16, 24, 3), np.uint8)
GREY = RGB[..., :1].repeat(3, axis=2)
PALETTE = Image.fromarray(RGB).quantize(16)
JPEG = encoded(RGB, "JPEG")


def tree(root, data, name="a/x.jpg"):
    return write(root, {name: data, "a/z.png": encoded(RGB // 2), "b/z.png": encoded(RGB // 3)})


def first_image(root, data, **options):
    return next(kerasrec.builder(tree(root, data), **options).examples())["image"]


def tagged(orientation):
    exif = Image.Exif()
    exif[0x0112] = orientation
    return exif


def png_declaring(width, height):
    data = encoded(RGB)
    header = b"IHDR" + struct.pack(">II", width, height) + data[24:29]
    return data[:12] + header + struct.pack(">I", zlib.crc32(header)) + data[33:]


KINDS = {
    "png": (encoded(RGB), RGB),
    "bmp": (encoded(RGB, "BMP"), RGB),
    "tiff": (encoded(RGB, "TIFF", compression="tiff_lzw"), RGB),
    "webp": (encoded(RGB, "WEBP", lossless=True), RGB),
    "grey": (encoded(RGB[..., 0]), GREY),
    "one bit": (encoded(RGB[..., 0] > 127), (GREY > 127) * 255),
    "alpha": (encoded(np.dstack([RGB, RGB[..., 0]])), RGB),
    "grey and alpha": (encoded(RGB[..., :2]), GREY),
    "palette": (encoded(PALETTE, transparency=0), PALETTE.convert("RGB")),
    "animated gif": (
        encoded(PALETTE, "GIF", save_all=True, append_images=[PALETTE.rotate(180)]),
        PALETTE.convert("RGB"),
    ),
    "cmyk tiff": (encoded(Image.fromarray(RGB).convert("CMYK"), "TIFF"), RGB),
    "16-bit grey": (encoded(RGB[..., 0] * np.uint16(257)), GREY),
    "16-bit tiff": (encoded(RGB[..., 0] * np.uint16(257), "TIFF"), GREY),
    "16-bit colour": (cv2.imencode(".png", RGB[..., ::-1] * np.uint16(257))[1].tobytes(), RGB),
}


@pytest.mark.parametrize("kind", KINDS)
def test_every_kind_gives_its_pixels_whatever_its_extension(tmp_path, kind):
    data, expected = KINDS[kind]
    np.testing.assert_array_equal(first_image(tmp_path, data), expected)


def test_cmyk_jpeg_keeps_its_colour(tmp_path):
    data = encoded(Image.new("RGB", (24, 16), (200, 40, 90)).convert("CMYK"), "JPEG", quality=100)
    np.testing.assert_allclose(first_image(tmp_path, data)[8, 8], (200, 40, 90), atol=2)


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize("file_format", ["PNG", "TIFF"])
def test_exif_turns_images_upright(tmp_path, orientation, file_format):
    shown = Image.fromarray(RGB)
    shown.getexif()[0x0112] = orientation
    data = encoded(RGB, file_format, exif=tagged(orientation))
    np.testing.assert_array_equal(first_image(tmp_path, data), ImageOps.exif_transpose(shown))


@pytest.mark.parametrize("file_format", ["PNG", "TIFF"])
@pytest.mark.parametrize("orientation", [2, 5, 6, 8])
def test_exif_can_be_ignored(tmp_path, file_format, orientation):
    data = encoded(RGB, file_format, exif=tagged(orientation))
    np.testing.assert_array_equal(first_image(tmp_path, data, exif="stored"), RGB)


@pytest.mark.parametrize(
    ("exif", "box", "size"),
    [("auto", [8, 0, 16, 16], (24, 16)), ("stored", [0, 0, 16, 8], (16, 24))],
)
def test_pixels_size_and_boxes_of_a_turned_jpeg_share_one_frame(exif, box, size):
    stored = np.zeros((16, 24, 3), np.uint8)
    stored[:8, :16] = 255
    data = encoded(stored, "JPEG", quality=100, exif=tagged(6))

    class Turned(kerasrec.DetectionBuilder):
        def generate(self, split):
            yield {"image": data, "boxes": [box], "labels": ["white"], "_size": size[::-1]}

    (example,) = Turned(exif=exif).examples()
    rows, columns = np.nonzero(example["image"][..., 0] > 127)
    painted = [columns.min(), rows.min(), columns.max() + 1, rows.max() + 1]
    assert (example["image"].shape[:2], example["boxes"].tolist()) == (size, [painted])


FAULTS = {
    "empty": (b"", "empty image"),
    "web page": (b"<html>Not found</html>", "not an image"),
    "cut jpeg": (JPEG[:-60], "corrupt image"),
    "cut png": (encoded(RGB)[:-200], "corrupt image"),
    "over the limit": (png_declaring(10_001, 10_000), "image too large"),
    "far over the limit": (png_declaring(60_000, 60_000), "image too large"),
}


@pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")
@pytest.mark.parametrize("fault", FAULTS)
def test_unusable_files_are_left_out_by_name(tmp_path, fault):
    data, kind = FAULTS[fault]
    builder = warned(tree(tmp_path, data))
    assert [(p.kind, p.where) for p in builder.info.problems] == [(kind, f"{tmp_path}/a/x.jpg")]
    assert [each["id"] for each in builder.examples()] == ["a/z.png", "b/z.png"]
    assert (tmp_path / "a/x.jpg").read_bytes() == data
    with pytest.raises(kerasrec.KerasrecError, match=r"a/x\.jpg"):
        kerasrec.builder(tmp_path, on_error="raise").prepare()


def test_a_jpeg_whose_colour_is_sampled_4_4_1_is_read(tmp_path):
    sampling = [cv2.IMWRITE_JPEG_SAMPLING_FACTOR, cv2.IMWRITE_JPEG_SAMPLING_FACTOR_411]
    data = bytearray(cv2.imencode(".jpg", np.full((32, 32, 3), (90, 40, 200), "u1"), sampling)[1])
    # A flat square has the same blocks whichever way they are laid out.
    data[data.index(b"\xff\xc0") + 11] = 0x14
    assert np.abs(first_image(tmp_path, bytes(data)) - np.array([200, 40, 90])).max() <= 2


def test_a_jpeg_without_its_end_marker_is_repaired(tmp_path):
    builder = warned(tree(tmp_path / "cut", JPEG[:-2]))
    assert kinds(builder) == ["irregular JPEG"]
    np.testing.assert_array_equal(
        next(builder.examples())["image"], first_image(tmp_path / "b", JPEG)
    )


def test_hidden_files_are_passed_over_and_any_name_is_read(tmp_path):
    hidden = [".ipynb_checkpoints/x.jpg", "a/._x.jpg", "a/.DS_Store", "b/Thumbs.db", "b/.old/x.jpg"]
    write(tree(tmp_path, JPEG, "猫/Été 1.JPG"), dict.fromkeys(hidden, b"junk"))
    found = [(each["id"], each["label"]) for each in kerasrec.builder(tmp_path).examples()]
    assert found == [("a/z.png", 0), ("b/z.png", 1), ("猫/Été 1.JPG", 2)]


def test_too_many_faults_or_a_lost_class_stop_the_work(tmp_path):
    write(tree(tmp_path / "many", b""), {f"a/{n}.jpg": b"" for n in range(3)})
    with pytest.raises(kerasrec.KerasrecError, match="4 of the 6 examples"):
        kerasrec.builder(tmp_path / "many").prepare()
    assert warned(tmp_path / "many", on_error="skip").info.splits["train"].num_examples == 2
    with pytest.raises(kerasrec.KerasrecError, match="Nothing of the class 'c'"):
        kerasrec.builder(tree(tmp_path / "class", b"", "c/x.jpg")).prepare()


@pytest.mark.filterwarnings("error")
def test_pillow_does_not_warn_below_the_stated_limit():
    # Only the header is sound, so nothing large is decoded.
    with pytest.raises(Unusable, match="truncated"):
        open_picture(b"P5 10000 10000 255 cut")
