from decimal import Decimal

import numpy as np
import pytest

import kerasrec
from kerasrec import augment

pytestmark = pytest.mark.filterwarnings("ignore::kerasrec.DataWarning")


class Scored(kerasrec.TextRegressionBuilder):
    scores: list

    def generate(self, split):
        for number, value in enumerate(self.scores):
            yield {"text": f"text {number}", "value": value}


class Named(Scored):
    value_names = ("height", "<weight>")


class Greys(kerasrec.ImageRegressionBuilder):
    def generate(self, split):
        for level in range(0, 240, 30):
            yield np.full((12, 16, 3), level, np.uint8), level


def targets(builder, split=None, **options):
    return np.concatenate([y for _, y in builder.as_dataset(split, shuffle=False, **options)])


@pytest.mark.parametrize(
    ("scores", "mark"),
    [
        ([1.5, 2, 3.25, -999, 4], "-999"),
        ([20, 31, 45, 9999, 60], "9999"),
        ([*range(20, 60), -1], "-1"),
        ([5, 250, 999, 640], None),
        ([-1, 0, 1, 2, 3], None),
        (np.linspace(-1, 1, 30).tolist(), None),
    ],
)
def test_a_number_that_may_mark_a_missing_value_is_reported(scores, mark):
    problems = Scored(scores=scores).info.problems
    assert [each.kind for each in problems] == ["doubtful value"] * bool(mark)
    assert all(f"is {mark} in 1 " in each.message for each in problems)


def test_images_keep_their_own_shape_beside_the_values():
    images, values = next(iter(Greys().as_dataset(shuffle=False)))
    assert images.shape == (8, 12, 16, 3)
    np.testing.assert_array_equal(images[:, 0, 0, 0], values)


@pytest.mark.parametrize(
    ("scores", "expected"),
    [
        ([1.5, 2, np.float16(3), Decimal("-4.5"), " 5e1"], [1.5, 2, 3, -4.5, 50]),
        ([[1.5], (2,)], [[1.5], [2]]),
        ([[1, 2, 3], np.array([4.0, 5, 6])], [[1, 2, 3], [4, 5, 6]]),
    ],
)
def test_the_shape_is_found_from_the_data(scores, expected):
    builder = Scored(scores=scores)
    assert [each["value"].tolist() for each in builder.examples()] == expected
    for options in ({}, {"streaming": True}, {"preprocess": lambda example, rng: example}):
        found = targets(builder, **options)
        assert (found.dtype, found.tolist()) == (np.float32, expected)


def test_a_missing_value_is_a_problem_and_never_zero():
    missing = [None, float("nan"), "", "NA", "?", np.ma.masked, [1, None]]
    bad = ["tall", "1,200", float("inf"), 1e39, 10**400]
    builder = Scored(scores=[[1, 2], 7, *missing, *bad, 8, 9], on_error="skip")
    kinds = [each.kind for each in builder.info.problems]
    assert kinds == ["no value"] * 7 + ["bad value"] * 5 + ["wrong shape"]
    assert targets(builder).tolist() == [7, 8, 9]
    assert builder.info.splits["train"].statistics["values"]["value"]["least"] == 7


def test_each_value_is_described_under_its_name(tmp_path):
    builder = Named(scores=[[1.2, 10], [1.8, 30], [1, 2, 3], 4, [1, None]])
    assert [each.kind for each in builder.info.problems] == [*["wrong shape"] * 2, "no value"]
    assert builder.info.features["value"].value_names == ["height", "<weight>"]
    assert "height from 1.2 to 1.8 (mean 1.5, spread 0.3)" in repr(builder.info)
    page = kerasrec.report(builder, tmp_path / "a.html").read_text()
    assert "Histogram of &lt;weight&gt;" in page
    assert "<weight>" not in page
    kerasrec.testing.check_builder(builder, fit=False)
    tfds = pytest.importorskip("tensorflow_datasets")
    stored = tfds.builder_from_directory(builder.info.path).as_dataset(split="train")
    assert [each["value"].numpy()[1] for each in stored] == [10, 30]


def test_the_hold_out_covers_the_range_evenly():
    held = targets(Scored(scores=[n**3 for n in range(500)], validation_split=0.2), "validation")
    assert np.bincount(np.rint(np.cbrt(held)).astype(int) // 50).tolist() == [10] * 10


@pytest.mark.parametrize("step", [augment.MixUp(alpha=2), augment.CutMix()])
def test_mixed_values_follow_the_pixels(step):
    steps = [augment.RandomFlip(), step]
    ((images, values),) = Greys().as_dataset(augment=steps, seed=0).as_numpy_iterator()
    assert (values % 30 > 0).any()
    np.testing.assert_allclose(images.mean(axis=(1, 2, 3)), values, atol=0.6)


def test_options_of_classes_are_errors():
    with pytest.raises(kerasrec.OptionError, match="does not apply to image regression"):
        Greys().as_dataset(label_mode="binary")
    with pytest.raises(kerasrec.OptionError, match="none has any"):
        Greys(classes=["a"]).prepare()
