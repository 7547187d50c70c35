"""Datasets whose batches the user's own code has changed."""

import numpy as np
import pytest
import tensorflow as tf

import kerasrec
from kerasrec import features
from tests.evaluation.lookups import rows_of

PRICES = [1.0, 10.0, 100.0, 1000.0, 10.0]


@pytest.fixture(scope="module")
def rows():
    targets = {
        "kind": features.ClassLabel(),
        "price": features.Tensor(()),
        "tags": features.MultiLabel(),
    }
    return rows_of(
        targets, {"kind": [*"abcab"], "price": PRICES, "tags": [["x"], ["y"]] * 2 + [[]]}
    )


def knowing(numbers):
    return {
        "kind": np.eye(3)[numbers % 3],
        "price": np.log(PRICES)[numbers],
        "tags": np.array([[1, 0], [0, 1]] * 2 + [[0, 0]])[numbers],
    }


def assert_is_perfect(result):
    assert result.metrics["kind"]["accuracy"] == result.metrics["tags"]["micro_f1"] == 1
    assert result.metrics["price"]["mae"] < 1e-6
    assert result.confusion["kind"].sum() == 5


def test_maps_are_applied_in_order_to_inputs_and_truths(rows):
    def logged(x, y):
        kind = tf.one_hot(y["kind"], 3)
        return {"n": x * 2}, {**y, "kind": kind, "price": tf.math.log(y["price"])[:, None]}, x

    offset = tf.Variable(1)
    dataset = rows.as_dataset(batch_size=2, drop_remainder=True).map(lambda x, y: (x + offset, y))
    dataset = dataset.cache().shuffle(2).map(logged, num_parallel_calls=2).repeat().prefetch(1)
    assert_is_perfect(kerasrec.evaluate(lambda x: knowing(x["n"] // 2 - 1), dataset))


def test_the_truth_follows_a_function_in_preprocess(rows):
    steps = [lambda example, rng: {**example, "price": np.log(example["price"])}]
    assert_is_perfect(kerasrec.evaluate(knowing, rows.as_dataset(preprocess=steps)))


@pytest.mark.parametrize(
    ("function", "words"),
    [
        (lambda x, y: (tf.cond(x[0] > 9, lambda: tf.random.shuffle(x), lambda: x), y), "random"),
        (lambda x, y: (x, {**y, "kind": y["kind"] + 1}), "`kind` no longer tells"),
        (lambda x, y: (x, y["price"]), "`kind` no longer tells"),
        (lambda x, y: (x[0], y), "a row for each example"),
    ],
)
def test_a_map_that_cannot_be_followed_is_refused(rows, function, words):
    with pytest.raises(kerasrec.OptionError, match=words):
        kerasrec.evaluate(knowing, rows.as_dataset().map(function))


class Scene(kerasrec.Builder):
    inputs = {"image": features.Image()}
    targets = {"mask": features.Mask(class_names=["sky", "sea"]), "things": features.Boxes()}

    def generate(self, split):
        things = {"boxes": [[0, 0, 4, 4], [4, 4, 8, 8]], "labels": ["boat", "gull"]}
        yield {
            "image": np.zeros((8, 8, 3), "uint8"),
            "mask": np.eye(8, dtype=int),
            "things": things,
        }


def seeing(images):
    boxes = {"boxes": [[[0, 0, 4, 4], [4, 4, 8, 8]]], "labels": [[0, 1]], "confidence": [[1, 1]]}
    return {"mask": np.eye(8, dtype=int)[None], "things": boxes}


def test_boxes_and_masks_must_stay_what_was_stored():
    options = {"image_size": 8, "batch_size": 1}
    dataset = Scene().as_dataset(**options)
    one_hot = dataset.map(lambda x, y: (x / 255, {**y, "mask": tf.one_hot(y["mask"], 2)}))
    metrics = kerasrec.evaluate(seeing, one_hot).metrics
    assert metrics["mask"]["miou"] == metrics["things"]["map"] == 1
    for changed in (
        lambda x, y: (x, {**y, "mask": 1 - y["mask"]}),
        lambda x, y: (x, {**y, "things": {**y["things"], "boxes": y["things"]["boxes"] / 8}}),
    ):
        with pytest.raises(kerasrec.OptionError, match="no longer tells"):
            kerasrec.evaluate(seeing, dataset.map(changed))
    kerasrec.evaluate(seeing, Scene().as_dataset(preprocess=[lambda each, _: each], **options))
    steps = [lambda each, _: {**each, "mask": 1 - each["mask"]}]
    with pytest.warns(kerasrec.DataWarning, match="changes `mask`"):
        kerasrec.evaluate(seeing, Scene().as_dataset(preprocess=steps, **options))
