import gc
import weakref

import keras
import numpy as np
import pytest

import kerasrec
from kerasrec import KerasrecError, augment
from kerasrec.pipeline.datasets import pipeline_of
from tests.builders import Numbered, Painted, Photos, Texts, numbers_of

ALL = list(range(100))


def joined(dataset):
    batches = list(dataset.as_numpy_iterator())
    return keras.tree.map_structure(lambda *parts: np.concatenate(parts), *batches)


@pytest.mark.parametrize("batch_size", [1, 7, 50, 100, 101])
@pytest.mark.parametrize("cache", ["auto", False, 3000])
def test_each_example_comes_once_in_a_new_order(batch_size, cache):
    dataset = kerasrec.load(Numbered, batch_size=batch_size, cache=cache, seed=3)
    first, second = numbers_of(dataset), numbers_of(dataset)
    assert sorted(first) == sorted(second) == ALL
    assert first != second
    assert len(dataset) == len(list(dataset)) == -(-100 // batch_size)
    assert first + second == numbers_of(kerasrec.load(Numbered, seed=3, repeat=2))


def test_epochs_span_several_blocks_and_are_fully_shuffled():
    order = numbers_of(kerasrec.load(Numbered, count=20_000, batch_size=300, seed=0))
    assert sorted(order) == list(range(20_000))
    assert abs(np.corrcoef(order, range(20_000))[0, 1]) < 0.03


def test_initial_epoch_and_endless_repeat():
    three = numbers_of(kerasrec.load(Numbered, seed=1, repeat=3))
    assert numbers_of(kerasrec.load(Numbered, seed=1, initial_epoch=2)) == three[200:]
    endless = kerasrec.load(Numbered, seed=1, repeat=None)
    assert (endless.cardinality(), numbers_of(endless.take(12))) == (-1, three)


def test_the_seed_follows_keras():
    orders = []
    for seed in (1, 1, 2):
        keras.utils.set_random_seed(seed)
        orders.append(numbers_of(kerasrec.load(Numbered)))
    assert orders[0] == orders[1] != orders[2]


def test_drop_remainder_makes_the_batch_static():
    dataset = kerasrec.load(Numbered, drop_remainder=True)
    assert (len(dataset), len(set(numbers_of(dataset)))) == (3, 96)
    assert dataset.element_spec[0].shape == (32, 20)
    with pytest.raises(KerasrecError, match="give no batch"):
        kerasrec.load(Numbered, drop_remainder=True, batch_size=101)


def test_slices_are_fixed_disjoint_and_line_up_with_examples():
    train, held = kerasrec.load(Numbered, split=["train[:80%]", "train[80%:]"])
    kept = numbers_of(held)
    assert kept == numbers_of(held) == sorted(kept) != ALL[80:]
    assert kept == [each["text"][0] - 1 for each in Numbered().examples("train[-20:]")]
    assert sorted(numbers_of(train) + kept) == ALL
    assert numbers_of(train) != numbers_of(train)
    assert numbers_of(kerasrec.load(Numbered, "train+test", shuffle=False)) == list(range(110))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"split": "train[:80%]"}, "training=True"),
        ({"split": "trian"}, "Did you mean 'train'"),
        ({"split": "val"}, "validation_split=0.2"),
        ({"split": "train[5:5]"}, "selects no example"),
        ({"split": "train+train[:5]"}, "twice"),
        ({"split": "train[::2]"}, "a slice such as"),
        ({"batchsize": 2}, "Did you mean 'batch_size'"),
        ({"batch_size": 0}, "greater than 0"),
        ({"batch_size": True}, "whole number"),
        ({"image_size": 32}, "does not apply to text"),
        ({"label_mode": "binary"}, "needs 2 classes"),
        ({"shard": (0, 2)}, "needs `seed`"),
        ({"shard": (2, 2)}, "below the count"),
        ({"augment": "RandomFlip"}, "is for images"),
    ],
)
def test_mistakes_are_explained(options, message):
    with pytest.raises(KerasrecError, match=message):
        kerasrec.load(Numbered, **options)


def test_label_modes():
    rows = [("a", "no"), ("b", "yes")]
    for mode, expected in {"categorical": [[1, 0], [0, 1]], "binary": [[0], [1]]}.items():
        _, labels = joined(kerasrec.load(Texts, rows=rows, label_mode=mode, shuffle=False))
        assert (labels.dtype, labels.tolist()) == (np.float32, expected)


def test_length_buckets_keep_len_every_token_and_the_shuffle():
    options = {"count": 1003, "batch_size": 10, "length_buckets": [4, 10]}
    dataset = kerasrec.load(Numbered, **options)
    batches = [inputs.numpy() for inputs, _ in dataset]
    assert len(batches) == len(dataset) == 101
    rows = {row[0] - 1: np.count_nonzero(row) for batch in batches for row in batch}
    assert rows == {number: number % 20 + 1 for number in range(1003)}
    widths = [batch.shape[1] for batch in batches]
    assert set(widths) == {4, 10, 20}
    assert np.mean(widths) < 15
    assert np.count_nonzero(np.diff(widths)) > 30
    assert numbers_of(dataset) != numbers_of(dataset)
    assert numbers_of(kerasrec.load(Numbered, shuffle=False, **options)) == list(range(1003))


def test_text_steps_run_in_training_only():
    def reverse(example, rng):
        return {**example, "text": " ".join(reversed(example["text"].split()))}

    builder = Texts(rows={"train": [("a b", "x")], "test": [("a  b", "x")]})
    train, test = builder.as_dataset(["train", "test"], augment=reverse)
    assert [builder.decode(joined(each)[0]) for each in (train, test)] == [["b a"], ["a b"]]


@pytest.mark.parametrize(
    "steps", [None, [augment.RandomResizedCrop(48), augment.RandomFlip()], [augment.CutMix()]]
)
def test_neither_cache_nor_threads_change_a_batch(steps):
    common = {"augment": steps, "image_size": 48, "seed": 5, "repeat": 2, "batch_size": 5}
    common["label_mode"] = "categorical"
    images, labels = joined(kerasrec.load(Photos, **common))
    for change in ({"cache": False}, {"cache": "disk"}, {"cache": 60_000}, {"parallelism": 5}):
        other_images, other_labels = joined(kerasrec.load(Photos, **common, **change))
        np.testing.assert_array_equal(other_labels, labels)
        np.testing.assert_allclose(other_images, images, atol=1)


@pytest.mark.parametrize(("steps", "held"), [(None, 5), ([augment.RandomCrop(80)], 2)])
def test_the_cache_stays_inside_its_budget(steps, held):
    dataset = kerasrec.load(Photos, image_size=80, cache=110_000, augment=steps)
    list(dataset)
    assert pipeline_of(dataset).loader.cached == held


def test_a_dropped_dataset_frees_its_cache():
    dataset = kerasrec.load(Numbered)
    list(dataset)
    cache = weakref.ref(pipeline_of(dataset).loader._row_cache)
    del dataset
    gc.collect()
    assert cache() is None


def test_batches_that_are_held_are_never_overwritten():
    builder = kerasrec.builder("shapes")
    dataset = builder.as_dataset("train", shuffle=False)
    held = list(dataset)
    list(builder.as_dataset("train")), list(dataset.skip(3))
    expected = np.stack([each["image"] for each in builder.examples()])
    np.testing.assert_array_equal(np.concatenate([images for images, _ in held]), expected)


@pytest.mark.parametrize(
    ("source", "options", "shape"),
    [
        (Photos, {}, (224, 224, 3)),
        (Photos, {"augment": augment.RandomResizedCrop((20, 30)), "training": False}, (20, 30, 3)),
        (Painted, {}, (40, 80, 3)),
        (Painted, {"image_size": (10, 30), "channels": 1}, (10, 30, 1)),
    ],
)
def test_image_shapes(source, options, shape):
    dataset = kerasrec.load(source, **options)
    assert dataset.element_spec[0].shape[1:] == joined(dataset)[0].shape[1:] == shape


def test_uint8_and_channels_first_hold_the_same_pixels():
    plain, _ = joined(kerasrec.load(Painted, shuffle=False))
    other, _ = joined(
        kerasrec.load(Painted, shuffle=False, dtype="uint8", data_format="channels_first")
    )
    assert (plain.dtype, other.dtype) == (np.float32, np.uint8)
    np.testing.assert_array_equal(other, plain.transpose(0, 3, 1, 2))


@pytest.mark.parametrize("resize", ["pad", "stretch", "crop"])
def test_boxes_lie_on_their_painted_pixels(resize):
    images, targets = joined(kerasrec.load(Painted, image_size=(100, 120), resize=resize))
    assert (targets["labels"] >= 0).sum() >= 9
    for image, boxes, labels in zip(images, targets["boxes"], targets["labels"], strict=True):
        assert (boxes[labels < 0] == -1).all()
        for box, label in zip(boxes[labels >= 0], labels[labels >= 0], strict=True):
            ys, xs = np.nonzero(image[..., label] > 127)
            np.testing.assert_allclose(
                box, [ys.min(), xs.min(), ys.max() + 1, xs.max() + 1], atol=1
            )


def test_detection_targets():
    options = {"shuffle": False, "bounding_box_format": "center_yxhw"}
    _, array = joined(kerasrec.load(Painted, target_format="array", max_boxes=4, **options))
    assert array[1].tolist() == [[14.5, 11, 21, 12, 0]] + [[-1] * 5] * 3
    _, targets = joined(kerasrec.load(Painted, extra_fields=["weight", "frame"], **options))
    assert targets["weight"][2].tolist() == [2, 2.25, -1]
    assert targets["frame"].tolist() == list(range(10))
    with pytest.warns(kerasrec.DataWarning, match="can have 3 boxes"):
        assert joined(kerasrec.load(Painted, max_boxes=2))[1]["boxes"].shape == (10, 2, 4)
    with pytest.raises(KerasrecError, match="Did you mean 'weight'"):
        kerasrec.load(Painted, extra_fields=["weights"])
