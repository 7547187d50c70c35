"""Kinds of `tf.data.Dataset` that TensorFlow lacks, and what a dataset was derived from."""

import atexit
import functools
import itertools
from collections.abc import Callable, Generator
from typing import Any

import numpy as np
import tensorflow as tf

from kerasrec.interop.shutdown import exit_safe
from kerasrec.interop.tf_options import without_tuning_thread

_ONE_FOR_ONE = {"_MapDataset", "_ParallelMapDataset", "_PrefetchDataset"}


def is_in_step(derived: Any, source: tf.data.Dataset) -> bool:
    """Whether `derived` gives one batch for each of `source`'s, in the same order."""
    while derived is not source:
        is_one_for_one = type(derived).__name__ in {*_ONE_FOR_ONE, "_OptionsDataset", "Placed"}
        if not is_one_for_one or vars(derived).get("_deterministic") == "false":
            return False
        (derived,) = derived._inputs()
    return True


def maker_of_batches(dataset: Any) -> Any:
    """The dataset beneath any `map`, `prefetch`, `repeat` and `take`, which keep batches whole."""
    while type(dataset).__name__ in {*_ONE_FOR_ONE, "_RepeatDataset", "_TakeDataset"}:
        (dataset,) = dataset._inputs()
    return dataset


class Placed(tf.data.Dataset):
    """Iterates on the device, and is the host's dataset for every other purpose.

    What `prefetch_to_device` returns has no length, and can be neither transformed nor given to a
    strategy. This can. It stays on the device through `map` and `prefetch`, which are what Keras
    applies for `class_weight`.
    """

    def __init__(self, host: tf.data.Dataset, device: str, depth: int) -> None:
        self._host, self._device, self._depth = host, device, depth
        copied = host.apply(tf.data.experimental.prefetch_to_device(device, depth))
        # The copy is a new pipeline that calls the host's, and inherits none of its options.
        self._on_device = copied.with_options(without_tuning_thread())
        super().__init__(host._variant_tensor)

    @property
    def element_spec(self) -> Any:
        return self._host.element_spec

    def __iter__(self) -> Any:
        return iter(self._on_device)

    def map(self, *args: Any, **kwargs: Any) -> "Placed":
        return Placed(super().map(*args, **kwargs), self._device, self._depth)

    def prefetch(self, *args: Any, **kwargs: Any) -> "Placed":
        return Placed(super().prefetch(*args, **kwargs), self._device, self._depth)

    def _inputs(self) -> list[tf.data.Dataset]:
        return [self._host]


def generated_dataset(
    generate: Callable[[], Generator[Any, None, None]], specs: Any
) -> tf.data.Dataset:
    """Each iteration calls `generate`, which yields nests of arrays that match `specs`.

    `Dataset.from_generator` calls Python to release a half-read pass even after the interpreter has
    gone, and logs an error at exit. This builds the same op, with a release that knows when not to.
    """
    flat_specs = tf.nest.flatten(specs)
    dtypes = [spec.dtype for spec in flat_specs]
    passes: dict[int, Generator[Any, None, None]] = {}
    keys = itertools.count()

    @exit_safe
    def begin() -> np.int64:
        key = next(keys)
        passes[key] = generate()
        return np.int64(key)

    @exit_safe
    def step(key: np.int64) -> Any:
        return next(passes[int(key)], None)

    def advance(key: np.int64) -> list[Any]:
        if (arrays := step(key)) is None:
            raise StopIteration
        return tf.nest.flatten(arrays)

    @exit_safe
    def release(key: np.int64) -> np.int64:
        passes.pop(int(key)).close()
        return key

    exit_flag = _exit_flag()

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
