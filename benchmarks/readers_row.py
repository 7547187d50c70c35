"""A Python reader of 16 floats and a label, streamed at batch 256."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from benchmarks.data import Places
from benchmarks.harness import Comparison, Contender, Epoch, Row

SAMPLES, FEATURES, BATCH = 25_600, 16, 256


def streamed(per_sample: bool, places: Places) -> Epoch:
    import tensorflow as tf

    from kerasrec import readers

    rng = np.random.default_rng(0)
    features = rng.random((SAMPLES, FEATURES), dtype=np.float32)
    labels = rng.integers(10, size=SAMPLES, dtype=np.int32)

    def reader() -> Iterator[tuple[np.ndarray, np.int32]]:
        yield from zip(features, labels, strict=True)

    if per_sample:
        signature = (tf.TensorSpec([FEATURES], tf.float32), tf.TensorSpec([], tf.int32))
        samples = tf.data.Dataset.from_generator(reader, output_signature=signature)
        dataset = samples.batch(BATCH).prefetch(tf.data.AUTOTUNE)
    else:
        dataset = readers.to_dataset(reader, BATCH)
    return lambda: dataset


def row() -> Row:
    ours, peer = "readers.to_dataset", "per-sample from_generator"
    contenders: dict[str, Contender] = {
        ours: partial(streamed, False),
        peer: partial(streamed, True),
    }
    return Row(
        "A Python reader, batch 256",
        SAMPLES,
        contenders,
        [Comparison("`readers.to_dataset`", ours, [peer])],
    )
