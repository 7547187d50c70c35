"""Rows that hold more than a box, or that are spelt in another way."""

import numpy as np
import pytest

import kerasrec
from kerasrec.datasets.formats.yolo.rows import has_rows
from tests.datasets.formats.painted import HEIGHT, WIDTH, kinds, offered, paint, prepared, write

PLAIN = "0.5 0.5 0.25 0.5"
BOX = [36, 16, 60, 48]
SCALE = (WIDTH, HEIGHT)


def dataset(root, *texts):
    for number, text in enumerate(texts):
        paint(root / f"images/{number}.jpg")
        write(root / f"labels/{number}.txt", text)
    return root


def boxes(builder):
    return np.concatenate([each["boxes"] for each in builder.examples()]).round(2).tolist()


def rows_of(values):
    return "".join(f"0 {' '.join(f'{v:.6f}' for v in np.ravel(row))}\n" for row in values)


@pytest.mark.parametrize(
    ("row", "kind"),
    [
        ("0 0,5 0,5 0,25 0,5", None),
        ("0;0,5;0,5;0,25;0,5", None),
        ("0,0.5,0.5,0.25,0.5", None),
        ("0, 0.5, 0.5, 0.25, 0.5,", None),
        ("0 0.5,0.5,0.25,0.5", None),
        (f"0 {PLAIN} 0.93", "predictions"),
        (f"0 {PLAIN} 1", "predictions"),
        (f"0 0.93 {PLAIN}", "predictions"),
        (f"0 {PLAIN} 3", "extra column"),
        (f"0 17 {PLAIN}", "extra column"),
        (f"0 {PLAIN} 0.93 4", "predictions"),
        (f"0 {PLAIN} 0.45 0.4 2", "keypoints"),
        (f"0 {PLAIN} 0.45 0.4 1 0 0 0", "keypoints"),
        (f"0 {PLAIN} 0.45 0.4 2 0.9 0.9 2", "keypoints"),
        (f"0 {PLAIN} 0.4 0.3 0.6 0.7 0.6 0.3 0.4 0.7", "keypoints"),
    ],
)
def test_the_box_is_found(tmp_path, row, kind):
    builder = prepared(dataset(tmp_path, row, row, row))
    assert boxes(builder) == [BOX] * 3
    assert kinds(builder) == [(kind, "kept")] * bool(kind)


@pytest.mark.parametrize(
    ("row", "readings"),
    [
        ("0 0.5 0.5 0.25 0.5 0.25", [BOX, [24, 8, 72, 24]]),
        (f"0 {PLAIN} -0.7", [BOX]),
        (f"0 {PLAIN} 90", [BOX]),
        (f"0 {PLAIN} 0.45 0.4 0.55 0.4 0.5 0.6", [BOX, [24, 25.6, 52.8, 38.4]]),
    ],
)
def test_each_reading_of_a_doubtful_row_is_offered(tmp_path, row, readings):
    with pytest.raises(kerasrec.OptionError, match=r"0\.txt has rows of") as caught:
        prepared(dataset(tmp_path, row))
    builders = offered(caught.value)
    np.testing.assert_allclose([boxes(each)[0] for each in builders], readings, atol=0.01)
    assert not any(map(kinds, builders))


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(("count", "depth"), [(4, 2), (5, 2), (17, 2), (17, 3), (12, 3)])
def test_poses_without_their_shape(tmp_path, seed, count, depth):
    rng = np.random.default_rng(seed)
    centres, sizes = rng.uniform(0.3, 0.7, (12, 2)), rng.uniform(0.1, 0.5, (12, 2))
    points = centres[:, None] + rng.uniform(-0.52, 0.52, (12, count, 2)) * sizes[:, None]
    # The third number is a confidence here, as in a model's output.
    points = np.dstack([points, rng.uniform(0, 1, (12, count, depth - 2))])
    builder = prepared(
        dataset(tmp_path, rows_of(np.hstack([centres, sizes, points.reshape(12, -1)])))
    )
    expected = np.hstack([centres - sizes / 2, centres + sizes / 2]) * (SCALE * 2)
    np.testing.assert_allclose(boxes(builder), expected, atol=0.02)
    assert kinds(builder) == [("keypoints", "kept")]


@pytest.mark.parametrize("confidence", ["", " 0.87"])
@pytest.mark.parametrize(
    ("corners", "dent", "count", "spread"),
    [
        (4, 1, 1, 0),
        (4, 1, 20, 0.05),
        (3, 1, 20, 0.35),
        (5, 1, 2, 0),
        (10, 0.5, 9, 0.05),
        (50, 0.8, 1, 0),
    ],
)
def test_outlines_near_the_middle_are_no_poses(tmp_path, corners, dent, count, spread, confidence):
    rng = np.random.default_rng(0)
    angles = np.linspace(0, 2 * np.pi, corners, endpoint=False) + rng.uniform(0, 6, (count, 1))
    radii = np.resize([0.1, 0.1 * dent], corners)[:, None]
    rings = np.dstack([np.cos(angles), np.sin(angles)]) * radii
    rings += 0.5 + rng.uniform(-spread, spread, (count, 1, 2))
    builder = prepared(dataset(tmp_path, rows_of(rings).replace("\n", f"{confidence}\n")))
    expected = np.hstack([rings.min(axis=1), rings.max(axis=1)]) * (SCALE * 2)
    np.testing.assert_allclose(boxes(builder), expected, atol=0.02)
    assert kinds(builder) == [("predictions", "kept")] * bool(confidence)


def test_one_split_s_folder_takes_kpt_shape_from_its_dataset(tmp_path):
    write(tmp_path / "data.yaml", "names: [cat]\nkpt_shape: [1, 2]")
    assert boxes(prepared(dataset(tmp_path / "train", f"0 {PLAIN} 0.9 0.9"))) == [BOX]


def test_a_row_that_does_not_fit_kpt_shape_is_reported(tmp_path):
    builder = prepared(
        dataset(tmp_path, f"0 {PLAIN} 0.5 0.5 2\n0 {PLAIN} 0.5 0.5"), kpt_shape=[1, 3]
    )
    assert (boxes(builder), kinds(builder)) == ([BOX], [("bad row", "box left out")])


def test_pixels_between_commas_are_no_rows(tmp_path):
    assert not has_rows(str(write(tmp_path / "a.txt", "684,8,273,116,0,0,0,0")))


@pytest.mark.parametrize(
    ("row", "box"),
    [
        ("0 0.5 0.5 0.5 0.5 0.9", [24, 16, 72, 48]),
        ("0 0.4 0.4 0.6 0.4 0.6 0.5 0.5 0.5 0.5 0.6 0.4 0.6", [38.4, 25.6, 57.6, 38.4]),
        ("0 0.4 0.4 0.6 0.4 0.5 0.6", [38.4, 25.6, 57.6, 38.4]),
        ("0 0 0 1 0 1 1 0 1 0 0", [0, 0, 96, 64]),
    ],
)
def test_ordinary_rows_raise_no_question(tmp_path, row, box):
    np.testing.assert_allclose(boxes(prepared(dataset(tmp_path, row))), [box], atol=0.01)
