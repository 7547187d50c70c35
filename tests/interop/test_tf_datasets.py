"""These fail when TensorFlow renames the private classes and methods that we rely on."""

import numpy as np
import pytest
import tensorflow as tf

from kerasrec.interop.tf_datasets import Placed, generated_dataset, is_in_step, maker_of_batches


def same(x):
    return x


@pytest.mark.parametrize(
    ("derive", "in_step", "keeps_batches"),
    [
        (lambda ds: ds.map(same), True, True),
        (lambda ds: ds.map(same, num_parallel_calls=2).prefetch(1), True, True),
        (lambda ds: ds.map(same, num_parallel_calls=2, deterministic=False), False, True),
        (lambda ds: ds.with_options(tf.data.Options()), True, False),
        (lambda ds: Placed(ds, "/device:CPU:0", 1).map(same), True, False),
        (lambda ds: ds.repeat().take(3), False, True),
        (lambda ds: ds.batch(2), False, False),
    ],
)
def test_what_a_dataset_was_derived_from(derive, in_step, keeps_batches):
    source = tf.data.Dataset.range(4)
    assert is_in_step(derive(source), source) == in_step
    assert (maker_of_batches(derive(source)) is source) == keeps_batches


def test_a_placed_dataset_keeps_its_length_and_can_be_transformed():
    placed = Placed(tf.data.Dataset.range(4), "/device:CPU:0", 1)
    assert (len(placed), [int(n) for n in placed], len(placed.batch(2))) == (4, [0, 1, 2, 3], 2)


def test_a_generator_is_closed_when_its_iterator_is_dropped():
    closed = []

    def endless():
        try:
            while True:
                yield np.int64(7)
        finally:
            closed.append(True)

    iterator = iter(generated_dataset(endless, tf.TensorSpec([], tf.int64)))
    assert next(iterator) == 7
    del iterator
    assert closed
