import pytest

from kerasrec.datasets.image_matching import ImageMatcher

IMAGES = [f"/d/{name}" for name in ("cats/1.jpg", "dogs/1.jpg", "dogs/2.jpg", "Cafe\u0301.JPG")]


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("cats/1.jpg", ["/d/cats/1.jpg"]),
        ("C:\\Users\\me\\Dogs\\1.jpg", ["/d/dogs/1.jpg"]),
        ("2", ["/d/dogs/2.jpg"]),
        ("caf\u00e9.jpg", ["/d/Cafe\u0301.JPG"]),
        ("1.jpg", ["/d/cats/1.jpg", "/d/dogs/1.jpg"]),
        ("cats/2.jpg", []),
        (" ", []),
    ],
)
def test_a_name_gives_its_image_or_none_or_all_that_tie(name, expected):
    assert ImageMatcher(IMAGES, base="/d").find(name, "/d/labels.csv") == expected


def test_a_missing_image_is_not_taken_from_another_split():
    matcher = ImageMatcher(["/d/train/1.jpg", "/d/train/2.jpg", "/d/val/1.jpg"], "validation")
    assert matcher.find("1.jpg", "/d/a.json") == ["/d/val/1.jpg"]
    assert matcher.find("2.jpg", "/d/a.json") == []


@pytest.mark.parametrize(
    ("suffix", "expected"),
    [("required", ["1.png"]), ("optional", ["1.png", "1"]), ("ignored", ["1.png", "1", "1.jpg"])],
)
def test_how_much_a_suffix_matters(suffix, expected):
    matcher = ImageMatcher(["/d/1.png"], suffix=suffix)
    assert [name for name in ("1.png", "1", "1.jpg") if matcher.find(name, "/d/a")] == expected
