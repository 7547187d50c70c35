import io

import pytest
from PIL import Image

from kerasrec.core.signatures import HEAD_BYTES, image_format
from kerasrec.core.splits import split_of


@pytest.mark.parametrize(
    ("name", "by_word", "as_whole"),
    [
        ("Valid", "validation", "validation"),
        ("train2017", "train", "train"),
        ("instances_val2017.json", "validation", None),
        ("segTest", "test", None),
        ("train_test", None, None),
        ("trainval", None, None),
        ("contest", None, None),
    ],
)
def test_a_split_is_read_from_a_name(name, by_word, as_whole):
    assert (split_of(name), split_of(name, whole=True)) == (by_word, as_whole)


def test_the_first_name_that_stands_for_a_split_counts():
    assert split_of("labels.csv", "val", "train") == "validation"
    assert split_of() is None


@pytest.mark.parametrize("name", ["JPEG", "PNG", "GIF", "WEBP", "BMP", "TIFF", "PPM", "JPEG2000"])
def test_signatures_agree_with_pillow(name):
    file = io.BytesIO()
    Image.new("RGB", (8, 8)).save(file, name)
    assert image_format(file.getvalue()[:HEAD_BYTES]) == name


@pytest.mark.parametrize("data", [b"", b"BMW cars are fast", b"P1 is urgent", b"RIFF\0\0\0\0WAVE"])
def test_other_bytes_are_no_image(data):
    assert image_format(data) is None
