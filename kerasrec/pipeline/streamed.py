"""A `tf.data` dataset that reads runs of records with native ops, a window at a time."""

from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf

from kerasrec.features.task import Arrays
from kerasrec.interop.gate import gated
from kerasrec.pipeline import reads
from kerasrec.pipeline.batching import Pipeline
from kerasrec.pipeline.indexed import Spans, as_written, batches_of, steps_per_block
from kerasrec.pipeline.windows import WindowedOrder


def streamed_batches(pipeline: Pipeline) -> tf.data.Dataset:
    """Batches of `(x, y)` in the pipeline's order, of unknown cardinality."""
    order, store = pipeline.order, pipeline.form.store
    assert isinstance(order, WindowedOrder)
    windows = Spans(pipeline, order.window_steps)
    block_size = steps_per_block(pipeline) * order.batch_size

    def plan(*window: np.ndarray) -> list[Any]:
        epoch, first, stop = windows.steps(*window)
        positions = order.positions(epoch)[first * order.batch_size : stop * order.batch_size]
        numbers, ranks = np.unique(pipeline.numbers[positions], return_inverse=True)
        return [np.int64(epoch), ranks.astype(np.int64), *reads.plan(store, numbers)]

    def read_window(*window: tf.Tensor) -> tf.data.Dataset:
        dtypes = [tf.int64, tf.int64, tf.int64, tf.string]
        planned = tf.numpy_function(gated(plan), window, dtypes)
        epoch, ranks, *where = map(tf.ensure_shape, planned, [[], [None], [None, 5], [None]])
        found = reads.read(store, reads.Reads(*where), pipeline.options.num_readers)
        return found.map(as_written(lambda numbers, records: (epoch, ranks, numbers, records)))

    def blocks_of(epoch: tf.Tensor, *window: tf.Tensor) -> tf.data.Dataset:
        blocks = parsed_blocks(pipeline.loader.parse, block_size, *window)
        return blocks.map(as_written(lambda block: (epoch, block)))

    ahead = windows.dataset().flat_map(as_written(read_window)).prefetch(1)
    blocks = ahead.flat_map(as_written(blocks_of))
    names = list(blocks.element_spec[1])

    def load(epoch: np.ndarray, *arrays: np.ndarray) -> Arrays:
        return finish_block(pipeline, int(epoch), dict(zip(names, arrays, strict=True)))

    flat = blocks.map(as_written(lambda epoch, block: (epoch, *(block[name] for name in names))))
    return batches_of(pipeline, flat, load)


def parsed_blocks(
    parse: Callable[[Any], dict[str, Any]],
    size: int,
    ranks: tf.Tensor,
    numbers: tf.Tensor,
    records: tf.Tensor,
) -> tf.data.Dataset:
    """A window's records in the order of `ranks`, parsed `size` at a time."""

    def block(start: tf.Tensor) -> dict[str, Any]:
        chosen = ranks[start : start + size]
        own = tf.gather(records, chosen)
        return {**parse(own), "_numbers": tf.gather(numbers, chosen), "_first_record": own[:1]}

    return tf.data.Dataset.range(0, tf.size(ranks, tf.int64), size).map(as_written(block))


def finish_block(pipeline: Pipeline, epoch: int, block: Arrays) -> Arrays:
    """The loader's fields for one of the `parsed_blocks`."""
    numbers = block["_numbers"]
    reads.check_record(pipeline.form.store, numbers[0], block["_first_record"][0])
    return pipeline.loader.finished(pipeline.loader.convert(block, pipeline.seeds(epoch, numbers)))
