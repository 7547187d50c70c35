"""A `tf.data.Dataset` over a Python generator, every call to which passes the gate.

`Dataset.from_generator` calls Python to release a half-read pass even after the interpreter has
gone, and logs an error at exit. This builds the same op, with a release that knows when not to.
"""

import atexit
import functools
import itertools
from collections.abc import Callable, Generator
from typing import Any

import numpy as np
import tensorflow as tf

from kerasrec.interop.gate import gated
from kerasrec.readers.stopping import Stopped, stop_first_at_exit


def generated_dataset(
    generate: Callable[[], Generator[Any, None, None]], specs: Any
) -> tf.data.Dataset:
    """Each iteration calls `generate`, which yields nests of arrays that match `specs`."""
    flat_specs = tf.nest.flatten(specs)
    dtypes = [spec.dtype for spec in flat_specs]
    passes: dict[int, Generator[Any, None, None]] = {}
    keys = itertools.count()

    @gated
    def begin() -> np.int64:
        key = next(keys)
        passes[key] = generate()
        return np.int64(key)

    @gated
    def step(key: np.int64) -> Any:
        try:
            return next(passes[int(key)], None)
        except Stopped:
            return None

    def advance(key: np.int64) -> list[Any]:
        if (arrays := step(key)) is None:
            raise StopIteration
        return tf.nest.flatten(arrays)

    @gated
    def release(key: np.int64) -> np.int64:
        passes.pop(int(key)).close()
        return key

    exit_flag = _exit_flag()
    stop_first_at_exit()

    def release_unless_exiting(key: tf.Tensor) -> tf.Tensor:
        return tf.cond(
            exit_flag.size() > 0, lambda: key, lambda: tf.numpy_function(release, [key], tf.int64)
        )

    def one_pass(_: tf.Tensor) -> tf.data.Dataset:
        key = tf.TensorSpec([], tf.int64)
        finalize = _traced(release_unless_exiting, key)
        variant = tf.raw_ops.GeneratorDataset(
            init_func=_traced(lambda: tf.numpy_function(begin, [], tf.int64)),
            next_func=_traced(lambda key: tf.numpy_function(advance, [key], dtypes), key),
            finalize_func=finalize,
            init_func_other_args=[],
            next_func_other_args=[],
            finalize_func_other_args=finalize.captured_inputs,
            output_types=dtypes,
            output_shapes=[spec.shape for spec in flat_specs],
        )
        return tf.data.experimental.from_variant(variant, specs)

    return tf.data.Dataset.from_tensors(0).flat_map(one_pass)


def _traced(function: Callable[..., Any], *specs: tf.TensorSpec) -> Any:
    traced = tf.function(function, autograph=False).get_concrete_function(*specs)
    traced.add_to_graph()
    return traced


@functools.cache
def _exit_flag() -> Any:
    """A table that gains an entry at exit. A variable would be mirrored in a strategy's scope."""
    with tf.init_scope(), tf.device("CPU:0"):
        table = tf.lookup.experimental.MutableHashTable(tf.int64, tf.int64, 0)
        entry = tf.ones([1], tf.int64)
    atexit.register(table.insert, entry, entry)
    return table
