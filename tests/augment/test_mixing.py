import numpy as np
import pytest

from kerasrec import KerasrecError
from kerasrec.augment import CutMix, MixUp, Mosaic, RandomAffine, RandomFlip, Resize
from tests.augment.painting import assert_aligned, bounds, chain_for, painted, plain, run

# Class i is a flat image of channel i, so a result's mean colour is its true soft label.
FLAT = [plain(i, 30 + 9 * i, 50 - 7 * i, value=np.eye(3)[i] * 255) for i in range(3)]


@pytest.mark.parametrize("steps", [MixUp(1.0), CutMix(), [CutMix(p=0.5), MixUp(p=0.5)]])
@pytest.mark.parametrize("resize", ["stretch", "crop"])
def test_soft_labels_match_the_pixels(steps, resize):
    results = run(FLAT[0], steps, others=FLAT, size=(24, 32), resize=resize, seeds=range(40))
    for result in results:
        assert result["label"].dtype == np.float32
        np.testing.assert_allclose(result["label"], result["image"].mean((0, 1)) / 255, atol=0.005)
    assert sum(result["label"].max() < 0.95 for result in results) > 5


def test_mosaic_boxes_and_masks_lie_on_their_paint():
    pool = [painted(seed, 60 + 20 * seed, 150 - 10 * seed, count=seed % 4) for seed in range(6)]
    results = run(pool[3], [RandomFlip(), Mosaic()], others=pool, size=(96, 128), seeds=range(30))
    for result in results:
        assert_aligned(result)
        for box, label, mask in zip(
            result["boxes"], result["labels"], result["masks"], strict=True
        ):
            np.testing.assert_allclose(box, bounds(mask), atol=1)
            assert result["image"][:, :, label][mask > 0].mean() > 190
    assert max(len(result["boxes"]) for result in results) > 6


def test_mixup_keeps_the_boxes_of_both_after_the_same_steps():
    first, second = painted(1, count=1), painted(2, 50, 200, count=2)
    (result,) = run(first, [Resize(80), RandomFlip(1), MixUp()], others=[second], size=(80, 80))
    assert_aligned(result)
    assert result["labels"].tolist() == [0, 0, 1]
    (alone,) = run(second, [Resize(80), RandomFlip(1)], size=(80, 80))
    np.testing.assert_array_equal(result["boxes"][1:], alone["boxes"])
    np.testing.assert_allclose(result["boxes"][2], bounds(result["image"][:, :, 1] > 40), atol=1)


def test_mixing_obeys_the_seed_and_the_box_factor():
    pool = [painted(seed) for seed in range(5)]
    steps = [Mosaic(), RandomAffine(rotate=5), MixUp()]
    first, other, again = run(pool[0], steps, others=pool, seeds=[5, 6, 5])
    np.testing.assert_equal(first, again)
    assert not np.array_equal(first["image"], other["image"])
    chain = chain_for(pool[0], steps)
    assert (chain.box_factor, chain.mixes) == (8, True)
    assert 12 < len(first["boxes"]) <= 24


@pytest.mark.parametrize(
    ("example", "steps", "message"),
    [
        (plain(), Mosaic(), "needs boxes"),
        (painted(0), CutMix(), "for classification"),
        (painted(0), [Mosaic()] * 12, "more than 64"),
    ],
)
def test_mixing_that_cannot_work_is_refused(example, steps, message):
    with pytest.raises(KerasrecError, match=message):
        chain_for(example, steps)
