"""Reads the batches of a dataset back into pictures, tokens and class names."""

from typing import Any

import numpy as np

from kerasrec.features.sample import Sample
from kerasrec.interop.op_errors import unwrapping
from kerasrec.pipeline.batching import Pipeline


def first_rows(dataset: Any, pipeline: Pipeline, count: int) -> list[dict[str, Any]]:
    """The first examples that the model would get, as NumPy values by feature."""
    import tensorflow as tf

    rows: list[Any] = []
    with unwrapping():
        for batch in dataset.as_numpy_iterator():
            columns = [values[: count - len(rows)].copy() for values in tf.nest.flatten(batch)]
            rows += [tf.nest.pack_sequence_as(batch, row) for row in zip(*columns, strict=True)]
            if len(rows) == count:
                break
    return [*map(pipeline.loader.preprocessor.unpacked, rows)]


def samples_of(pipeline: Pipeline, rows: list[dict[str, Any]]) -> list[Sample]:
    """`rows` are those with which the latest pass over the pipeline's dataset began."""
    if pipeline.reader.has_image:
        samples = [Sample() for _ in rows]
    else:
        options = pipeline.options
        epoch = options.initial_epoch + (pipeline.clock.passes - 1) * (options.repeat or 1)
        positions = np.resize(pipeline.sampler.positions(epoch), len(rows))
        samples = [*map(Sample, pipeline.reader.examples(pipeline.numbers[positions]))]
    batchers = pipeline.loader.preprocessor.batchers
    for batcher in (
        sorted(batchers, key=lambda each: (not each.feature.is_image, each.feature.is_flat))
        if rows
        else ()
    ):
        batcher.show([row[batcher.name] for row in rows], samples)
    return samples
