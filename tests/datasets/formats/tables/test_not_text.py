import numpy as np
import pytest

import kerasrec
from tests.datasets.formats.tables.support import (
    kinds,
    labels,
    offered,
    picture,
    sizes,
    table_of,
    write,
    written,
)

pytestmark = pytest.mark.filterwarnings("ignore::kerasrec.DataWarning")
IMAGES = np.random.default_rng(0).integers(0, 256, (12, 8, 8, 1))


def spaced(images):
    return [" ".join(map(str, image.ravel())) for image in images]


def pixels(builder, split="train"):
    return np.array([each["image"] for each in builder.examples(split)])


def test_pixels_in_one_cell(tmp_path):
    usage = ["Training"] * 8 + ["PublicTest"] * 2 + ["PrivateTest"] * 2
    path = table_of(tmp_path / "a.csv", emotion=[0, 1], pixels=spaced(IMAGES), Usage=usage)
    write(path, path.read_text() + "0,1 2 3,Training\n")
    builder = kerasrec.builder(path)
    np.testing.assert_array_equal(pixels(builder), IMAGES[:8])
    np.testing.assert_array_equal(pixels(builder, "test"), IMAGES[10:])
    assert kinds(builder) == ["bad pixels"]
    assert [each.name for each in offered("text_table", "pixels", path=path)] == ["image_table"]


def test_a_column_for_each_pixel(tmp_path):
    columns = {f"pixel{n}": column.tolist() for n, column in enumerate(IMAGES.reshape(12, -1).T)}
    table_of(tmp_path / "train.csv", label=[0, 1], **columns)
    table_of(tmp_path / "test.csv", **columns)
    builder = kerasrec.builder(tmp_path)
    np.testing.assert_array_equal(pixels(builder), IMAGES)
    assert (labels(builder), kinds(builder)) == (["0", "1"] * 6, ["table without labels"])


@pytest.mark.parametrize(
    ("columns", "seems"),
    [
        ({"pixels": spaced(np.repeat(IMAGES, 3, 3))}, "lists of numbers"),
        ({"input": spaced(IMAGES / 7)}, "lists of numbers"),
        ({f"f{n}": [n, 7, 9] for n in range(100)}, "100 columns of numbers|101 columns of numbers"),
        ({"width": "1.{n}", "length": "{n}.5"}, "table of numbers"),
        ({"content": "/9j/4AAQSkZJRgABAQAAAQABAAD/2wBDAAgGBgcG{n}"}, "base64"),
        ({"url": "https://example.org/{n}.jpg?w=2"}, "URLs of images"),
        ({"image_url": "https://example.org/get/{n}"}, "URLs of images"),
        ({"name": "ISIC_00{n}"}, "names or ids"),
        ({"text": "docs/a{n}.txt"}, "paths"),
        ({"when": "2024-01-{n}T10:00:00Z"}, "dates"),
    ],
)
def test_what_is_not_text_is_refused_as_what_it_seems(tmp_path, columns, seems):
    builders = offered(table_of(tmp_path / "a.csv", **columns, label=["a", "b"]), seems)
    assert all(sizes(each) == {"train": 12} for each in builders)


@pytest.mark.parametrize(
    "column",
    [
        {"url": "https://example.org/{n}/login.php"},
        {"sequence": ["ACGT" * n for n in range(10, 22)]},
        {"surname": [f"Mc{letter}" for letter in "abcdefghijkl"]},
        {"text": "word{n}"},
        {"line": "{n} is a number"},
    ],
)
def test_unusual_texts_are_still_texts(tmp_path, column):
    builder = kerasrec.builder(table_of(tmp_path / "a.csv", **column, label=["a", "b"]))
    assert (builder.name, sizes(builder)) == ("text_table", {"train": 12})


@pytest.mark.parametrize("pattern", ["img_{}", "10{}"])
def test_stems_in_a_headerless_table(tmp_path, pattern):
    rows = [(pattern.format(n), ("cat", "dog")[n % 2]) for n in range(6)]
    path = write(tmp_path / "a.csv", written(rows))
    offered(path, "names or ids")
    for n, (name, _) in enumerate(rows):
        picture(tmp_path / f"images/{name}.png", 9 * n)
    for builder in map(kerasrec.builder, (path, tmp_path)):
        assert (builder.name, labels(builder)) == ("image_table", ["cat", "dog"] * 3)


def test_pixels_under_another_name_are_asked_about(tmp_path):
    [builder] = offered(table_of(tmp_path / "a.csv", y=[0, 1], data=spaced(IMAGES)), "pixels")
    np.testing.assert_array_equal(pixels(builder), IMAGES)


def test_pixels_and_stems_beside_the_images_themselves_change_nothing(tmp_path):
    for n in range(12):
        picture(tmp_path / "ab"[n % 2] / f"i{n}.png", 9 * n)
    table_of(tmp_path / "small.csv", label=["a", "b"], pixels=spaced(IMAGES))
    table_of(tmp_path / "stems.csv", name="i{n}", label=["a", "b"])
    assert kerasrec.builder(tmp_path).name == "image_folder"
    table_of(tmp_path / "meta.csv", file="i{n}.png", label=["x", "y"])
    assert labels(kerasrec.builder("image_table", path=tmp_path)) == ["x", "y"] * 6
