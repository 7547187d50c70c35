"""A `tf.data` dataset that fetches records by index."""

from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf

from kerasrec.core.machine import usable_cores
from kerasrec.features.feature import Arrays
from kerasrec.interop.shutdown import exit_safe
from kerasrec.interop.tf_quick_start import flat_mapped, mapped
from kerasrec.pipeline.batching import Pipeline

# Each call into Python makes a block of equal batches, to spread the cost of the call.
_BLOCK_BYTES = 16 << 20
_MOST_LIGHT_EXAMPLES = 16384
_MOST_HEAVY_EXAMPLES = 128


class Spans:
    """Cuts each epoch into spans of `length` steps. A short last batch is a span of its own."""

    def __init__(self, pipeline: Pipeline, length: int) -> None:
        sampler, self._pipeline = pipeline.sampler, pipeline
        full_steps = sampler.size // sampler.batch_size
        # Span i holds the steps from bounds[i] to bounds[i + 1].
        self._bounds = np.unique([*range(0, full_steps, length), full_steps, sampler.steps])

    def dataset(self) -> tf.data.Dataset:
        """The arguments of `steps` for each span of a pass."""
        pipeline, bounds, count = self._pipeline, self._bounds, len(self._bounds) - 1

        def start_pass() -> np.ndarray:
            epoch, step = pipeline.clock.start_pass()
            return np.array([epoch, step, np.searchsorted(bounds, step, "right") - 1], np.int64)

        def spans_of_pass(_: tf.Tensor) -> tf.data.Dataset:
            # Inside `flat_map`, so that an iterator that is never read uses up no epoch.
            start = tf.numpy_function(exit_safe(start_pass), [], tf.int64)
            stop = (
                count * pipeline.options.repeat
                if pipeline.options.repeat
                else np.iinfo(np.int64).max
            )
            spans = tf.data.Dataset.range(tf.reshape(start[2], []), stop if count else 0)
            return tf.data.Dataset.zip(tf.data.Dataset.from_tensors(start).repeat(), spans)

        return flat_mapped(tf.data.Dataset.from_tensors(0), spans_of_pass)

    def steps(self, start: np.ndarray, number: np.ndarray) -> tuple[int, int, int]:
        """A span's epoch, its first step, and the step after its last."""
        epochs_on, span = divmod(int(number), len(self._bounds) - 1)
        first = self._bounds[span] if epochs_on else max(self._bounds[span], start[1])
        return int(start[0]) + epochs_on, int(first), int(self._bounds[span + 1])


def steps_per_block(pipeline: Pipeline) -> int:
    most = _MOST_HEAVY_EXAMPLES if pipeline.loader.is_heavy else _MOST_LIGHT_EXAMPLES
    return max(min(most, _BLOCK_BYTES // pipeline.example_bytes) // pipeline.sampler.batch_size, 1)


def indexed_batches(pipeline: Pipeline) -> tf.data.Dataset:
    """Batches of `(x, y)`, of unknown cardinality."""
    blocks = Spans(pipeline, steps_per_block(pipeline))
    # Traced now, since in an epoch every thread would wait for the one that traces.
    _ = pipeline.loader.traced_parse
    return batches_of(
        pipeline, blocks.dataset(), lambda *block: pipeline.load(*blocks.steps(*block))
    )


def batches_of(
    pipeline: Pipeline, blocks: tf.data.Dataset, load: Callable[..., Arrays]
) -> tf.data.Dataset:
    """The batches of blocks. `load` gives a block's arrays: whole batches, or one short one."""
    stacked = steps_per_block(pipeline) > 1

    def load_block(*block: np.ndarray) -> list[np.ndarray]:
        arrays = load(*block)
        steps = (
            (-(-len(next(iter(arrays.values()))) // pipeline.sampler.batch_size),)
            if stacked
            else ()
        )
        return [arrays[n].reshape(*steps, -1, *f.shape) for n, f in pipeline.loader.fields.items()]

    blocks = map_in_python(pipeline, blocks, load_block, stacked)
    if not stacked:
        return blocks

    def batches(*parts: Any) -> tf.data.Dataset:
        # Without targets, an element is the inputs alone.
        return tf.data.Dataset.from_tensor_slices(parts if len(parts) > 1 else parts[0])

    return flat_mapped(blocks, batches)


def map_in_python(
    pipeline: Pipeline,
    dataset: tf.data.Dataset,
    load: Callable[..., list[np.ndarray]],
    stacked: bool,
) -> tf.data.Dataset:
    """Maps `load`, which gives the loader's fields for a batch or a stack of them, to `(x, y)`."""
    fields, sampler = pipeline.loader.fields, pipeline.sampler
    dtypes = [tf.string if dtype is object else tf.as_dtype(dtype) for _, dtype in fields.values()]
    is_static = pipeline.options.drop_remainder is True
    leading = [*([None] if stacked else []), sampler.batch_size if is_static else None]

    def element(*inputs: tf.Tensor) -> Any:
        tensors = dict(zip(fields, tf.numpy_function(exit_safe(load), inputs, dtypes), strict=True))
        for name, tensor in tensors.items():
            tensor.set_shape([*leading, *fields[name].shape])
        return pipeline.loader.element(tensors)

    calls = pipeline.loader.calls
    # A finished block keeps its place until those before it are done, which would idle its thread.
    # Two more places start no more work at once, since the pool has one thread a core.
    if pipeline.loader.is_heavy and calls == usable_cores() and not pipeline.options.parallelism:
        calls += 2
    return mapped(dataset, element, calls)
