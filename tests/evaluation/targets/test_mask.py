import numpy as np
import pytest
from sklearn import metrics

import kerasrec
from kerasrec.evaluation.targets import scores
from tests.evaluation.lookups import in_turn


def enlarged(ids, factor):
    return ids.repeat(factor, axis=-2).repeat(factor, axis=-1)


# In blocks of 4 x 4 pixels of the originals, which are 16 x 32. Class 3 is nowhere.
TRUTH = np.random.default_rng(0).choice([0, 1, 2, 255], (5, 4, 8)).astype(np.uint8)
GUESS = np.where(
    np.random.default_rng(1).random(TRUTH.shape) < 0.6,
    TRUTH % 255,
    np.random.default_rng(2).integers(0, 3, TRUTH.shape),
)
# A batch of 8 x 8 ends in four rows of padding.
PADDED = np.pad(GUESS, [(0, 0), (0, 4), (0, 0)], constant_values=3)


class Blocks(kerasrec.SegmentationBuilder):
    two_classes: bool = False

    def generate(self, split):
        for mask in enlarged(TRUTH, 4):
            mask = (mask == 1).astype(np.uint8) if self.two_classes else mask
            yield {"image": np.dstack([mask * 50] * 3), "mask": mask}


@pytest.fixture(scope="module")
def blocks():
    return Blocks(class_names=[*"abcd"], max_side=16)


@pytest.fixture(scope="module")
def padded(blocks):
    return blocks.as_dataset(image_size=8, resize="pad", batch_size=2, label_mode="categorical")


@pytest.mark.parametrize("outputs", [np.eye(4)[PADDED], PADDED])
def test_figures_are_those_of_scikit_learn_at_the_original_size(padded, outputs):
    result = kerasrec.evaluate(in_turn(outputs, 2), padded)
    truth, guess = (enlarged(each, 4)[enlarged(TRUTH, 4) != 255] for each in (TRUTH, GUESS))
    assert result.metrics == pytest.approx(
        {
            "miou": metrics.jaccard_score(truth, guess, average="macro"),
            "pixel_accuracy": metrics.accuracy_score(truth, guess),
        }
    )
    assert np.array_equal(result.confusion, metrics.confusion_matrix(truth, guess, labels=range(4)))
    assert np.isnan(result.per_class["d"]["iou"])
    counts = TRUTH != 255
    worst = (((GUESS != TRUTH) & counts).sum(axis=(1, 2)) / counts.sum(axis=(1, 2))).argmax()
    assert result.mistakes[0] == {
        "id": f"train/{worst}",
        "mask": enlarged(GUESS[worst], 4),
        "truth": enlarged(TRUTH[worst], 4),
    }


def test_what_a_crop_hides_from_the_model_counts_as_wrong(blocks):
    seen = TRUTH[:, :, 2:6]
    outputs = np.moveaxis(np.eye(4)[seen % 255], -1, 1)
    options = {"image_size": 4, "resize": "crop", "data_format": "channels_first"}
    result = kerasrec.evaluate(in_turn(outputs, 32), blocks, **options)
    assert result.metrics["pixel_accuracy"] == (seen != 255).sum() / (TRUTH != 255).sum()


def test_one_channel_chooses_between_two_classes():
    dataset = Blocks(two_classes=True).as_dataset(image_size=(4, 8), label_mode="binary")
    for low, high in ((0.4, 0.6), (-0.4, 0.4)):
        outputs = np.where(TRUTH == 1, high, low)[..., None]
        assert kerasrec.evaluate(in_turn(outputs, 32), dataset).metrics["miou"] == 1


def test_the_mildest_mistakes_make_room_for_the_worst(padded, monkeypatch):
    every = kerasrec.evaluate(in_turn(PADDED, 2), padded).mistakes
    monkeypatch.setattr(scores, "_MOST_MISTAKE_BYTES", 400)
    result = kerasrec.evaluate(in_turn(PADDED, 2), padded)
    assert 0 < len(result.mistakes) < len(every) == result._findings.scores[0].num_mistakes
    assert [*result.mistakes] == [*every[: len(result.mistakes)]]


@pytest.mark.parametrize(
    ("outputs", "words"),
    [
        (np.zeros((5, 8, 8, 3)), r"\[B, 8, 8, 3\]\. There are 4 classes.*\[B, 8, 8, 4\]"),
        (np.zeros((5, 4, 4, 4)), r"\[B, 4, 4, 4\]"),
        (np.eye(4)[PADDED] * [1, 1, np.nan, 1], "NaN"),
        (PADDED + 1, "class ids from 1 to 4"),
    ],
)
def test_outputs_that_do_not_fit_are_refused(padded, outputs, words):
    with pytest.raises(kerasrec.OptionError, match=words):
        kerasrec.evaluate(in_turn(outputs, 2), padded)
