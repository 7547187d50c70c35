from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import tensorflow as tf
from PIL import Image

from kerasrec import KerasrecError
from kerasrec.augment import (
    CenterCrop,
    ColorJitter,
    MixUp,
    Normalize,
    RandomAffine,
    RandomFlip,
    Resize,
)
from kerasrec.augment.albumentations_bridge import library
from kerasrec.augment.chain import Chain, check_without_image, run_without_image, size_given
from kerasrec.augment.functions import FunctionStep
from kerasrec.augment.specs import parse_steps
from kerasrec.core.errors import StoreError
from kerasrec.features import Text
from tests.augment.painting import (
    LABEL,
    Lazy,
    assert_on_paint,
    chain_for,
    fitted,
    painted,
    plain,
    run,
)

A = library()


def add_noise(example, rng):
    example["image"] |= rng.integers(0, 8, example["image"].shape, np.uint8)
    return example


def test_results_depend_on_the_seed_alone():
    example = painted(0)
    inner = [A.Affine(rotate=(-9, 9)), A.OneOf([A.GaussNoise(), A.CoarseDropout()], p=1)]
    steps = parse_steps([RandomAffine(scale=0.2), inner, add_noise, MixUp(), ColorJitter(0.2)], "")
    serial = run(example, steps, seeds=range(48))
    with ThreadPoolExecutor(4) as pool:
        parts = pool.map(lambda at: run(example, steps, seeds=range(at, at + 3)), range(0, 48, 3))
    np.testing.assert_equal([result for part in parts for result in part], serial)
    assert len({result["image"].tobytes() for result in serial}) == 48


def test_augment_is_checked_always_but_runs_only_in_training():
    example = plain()
    (result,) = run(example, RandomFlip(1), training=False)
    np.testing.assert_array_equal(result["image"], example["image"])
    chain = chain_for(example, [RandomFlip(), MixUp()], training=False)
    assert not (chain.is_random or chain.mixes)
    with pytest.raises(KerasrecError, match="Move it to `preprocess`"):
        chain_for(example, Normalize(), training=False)


def test_preprocess_that_sets_the_size_sees_the_undistorted_image():
    example = plain()
    (result,) = run(example, preprocess=CenterCrop(20), size=(20, 20))
    np.testing.assert_array_equal(result["image"], example["image"][10:30, 20:40])


def test_padding_is_normalised_like_the_rest():
    steps = [CenterCrop((10, 20)), Normalize(0.5, 0.5)]
    (result,) = run(plain(), preprocess=steps, size=(20, 20), resize="pad")
    assert (result["image"][10:] == -1).all()


@pytest.mark.parametrize(
    ("steps", "size", "prepared"),
    [
        ([Resize(32), A.HorizontalFlip()], (32, 32), (32, 32)),
        ([Resize(32), RandomFlip()], (32, 32), (40, 60)),
        ([], (20, 20), (20, 20)),
        ([], (200, 200), (40, 60)),
    ],
)
def test_prepare_takes_only_what_is_worth_caching(steps, size, prepared):
    chain = chain_for(plain(), steps, Normalize(), size)
    image = chain.prepare(plain())["image"]
    assert (image.shape[:2], image.dtype) == (prepared, np.uint8)


def test_size_given_is_that_of_the_last_sizing_step():
    assert size_given([Resize(9), CenterCrop((4, 5)), RandomFlip(), add_noise]) == (4, 5)
    assert size_given([RandomFlip()]) is None


def test_timings_are_kept_by_step():
    chain = chain_for(plain(), [RandomFlip(1), MixUp(), add_noise])
    chain.timings = {}
    next(chain.run([plain()], [0], np.empty((1, 40, 60, 3), np.uint8), lambda rng: plain(1)))
    assert chain.timings.keys() == {"RandomFlip", "MixUp", "add_noise", "Resize", "resample"}


def test_a_function_can_change_everything_together():
    def keep_left(example, rng):
        example["image"], example["masks"] = example["image"][:, :70], example["masks"][:, :, :70]
        return example

    (result,) = run(painted(4), preprocess=keep_left)
    assert 0 < len(result["boxes"]) < 3
    assert_on_paint(result, 1)


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda e, rng: 1 / 0, "ZeroDivisionError"),
        (lambda e, rng: next(iter([])), "StopIteration"),
        (lambda e, rng: None, "not NoneType"),
        (lambda e, rng: e["image"], "not ndarray"),
        (lambda e, rng: {"image": e["image"]}, "no 'boxes'"),
        (lambda e, rng: e | {"image": e["image"][:, :, :2]}, r"not \(height, width, 3\)"),
        (lambda e, rng: e | {"image": e["image"][:50]}, "'masks' has shape"),
        (lambda e, rng: e | {"boxes": e["boxes"][:1]}, "'labels' has shape"),
        (lambda e, rng: e | {"area": e["area"][:1]}, "'area' has shape"),
        (lambda e, rng: e | {"boxes": e["boxes"][:, ::-1]}, "xyxy"),
        (lambda e, rng: e | {"labels": e["labels"] + 1}, "from 0 to 2"),
    ],
)
def test_a_bad_function_is_named_with_the_example(function, message):
    with pytest.raises(KerasrecError, match=f"<lambda> failed on example 'painted-0'.*{message}"):
        run(painted(0), function)


def test_floats_are_never_squeezed_into_uint8():
    def to_unit(example, rng):
        return example | {"image": example["image"] / 255}

    with pytest.raises(KerasrecError, match="dtype='float32'"):
        run(plain(), preprocess=to_unit)
    (result,) = run(plain(value=51), preprocess=to_unit, dtype=np.float32)
    np.testing.assert_allclose(result["image"], 0.2)


def test_a_damaged_store_is_not_blamed_on_a_step():
    class Damaged(Lazy):
        def __getitem__(self, region):
            raise StoreError("shard 3 is damaged")

    with pytest.raises(StoreError, match=r"^shard 3"):
        run({**plain(), "image": Damaged(plain()["image"])}, ColorJitter(0.1))


def test_text_steps():
    def shuffle_words(example, rng):
        example["text"] = " ".join(rng.permutation(example["text"].split()))
        return example

    example = {"id": "row 2", "text": "a b c d e f", "label": 1}
    check_without_image([FunctionStep(shuffle_words)])

    def run_on_text(functions, example, seed):
        steps = [*map(FunctionStep, functions)]
        return run_without_image(steps, [fitted(Text, "text"), LABEL], example, seed)

    first, other, again = (run_on_text([shuffle_words], example, seed) for seed in (1, 2, 1))
    assert first == again != other
    assert example["text"] == "a b c d e f"
    with pytest.raises(KerasrecError, match="RandomFlip is for images"):
        check_without_image([RandomFlip()])
    with pytest.raises(KerasrecError, match=r"'row 2'.*must be a string"):
        run_on_text([lambda e, rng: e | {"text": None}], example, 0)


@pytest.mark.parametrize("wrap", [Image.fromarray, tf.constant])
def test_a_function_may_return_a_pillow_image_or_a_tensor(wrap):
    def upend(example, rng):
        return {**example, "image": wrap(example["image"][::-1])}

    (result,) = run(plain(), upend)
    np.testing.assert_array_equal(result["image"], plain()["image"][::-1])


@pytest.mark.parametrize(
    ("augment", "resize", "is_small"),
    [
        ([RandomFlip(1)], "stretch", True),
        ([RandomFlip(1), RandomFlip(0)], "stretch", True),
        ([RandomFlip(1)], "pad", False),
        ([RandomFlip(1), RandomAffine(rotate=10)], "stretch", False),
    ],
)
def test_an_image_that_is_only_flipped_is_cached_at_its_final_size(augment, resize, is_small):
    image = np.random.default_rng(0).integers(0, 256, (90, 131, 3), np.uint8)

    def made(training):
        chain = Chain(augment, [Normalize()], training=training, size=(20, 24), resize=resize)
        kept, out = chain.prepare({"id": "a", "image": image}), np.empty((1, 20, 24, 3), "float32")
        list(chain.run([kept], [0], out, None))
        return kept["image"].shape, out[0]

    shape, flipped = made(training=True)
    assert shape == ((20, 24, 3) if is_small else image.shape)
    if is_small:
        np.testing.assert_array_equal(flipped, made(training=False)[1][:, ::-1])
