"""`map` and `flat_map` for functions that run on the CPU alone, with iterators that start at once.

Each new iterator sends each function of a dataset through TensorFlow's graph optimiser, in case it
spans several devices. That takes 5 to 10 ms a function, at the start of every epoch, and gains
nothing for ours. tf.data skips it for a function with one private attribute, which its own
`copy_to_device` sets. So these datasets are built as `Dataset.map` builds its own, with that added.
"""

import functools
from collections.abc import Callable
from typing import Any

import tensorflow as tf

_ON_ONE_DEVICE = {"experimental_ints_on_device": True}

# These functions have no control flow for AutoGraph to convert, and converting is slow.
as_written = tf.autograph.experimental.do_not_convert


def mapped(dataset: tf.data.Dataset, function: Callable[..., Any], calls: int) -> tf.data.Dataset:
    """As `dataset.map`, in order, with this many calls at once."""
    if not is_available():
        return dataset.map(as_written(function), num_parallel_calls=calls, deterministic=True)
    return _mapped(dataset, function, calls)


def flat_mapped(dataset: tf.data.Dataset, function: Callable[..., Any]) -> tf.data.Dataset:
    if not is_available():
        return dataset.flat_map(as_written(function))
    return _flat_mapped(dataset, function)


@functools.cache
def is_available() -> bool:
    """False if this TensorFlow has changed those names, which then costs only time."""
    try:
        _flat_mapped(_mapped(tf.data.Dataset.range(1), tf.identity, 1), tf.data.Dataset.range)
    except Exception:
        return False
    return True


def _mapped(dataset: tf.data.Dataset, function: Callable[..., Any], calls: int) -> tf.data.Dataset:
    traced = _traced(dataset, function)
    op = functools.partial(
        tf.raw_ops.ParallelMapDatasetV2,
        num_parallel_calls=calls,
        deterministic="true",
        preserve_cardinality=True,
    )
    return _Applied(dataset, op, traced, traced.output_structure)


def _flat_mapped(dataset: tf.data.Dataset, function: Callable[..., Any]) -> tf.data.Dataset:
    traced = _traced(dataset, function)
    spec = traced.output_structure.element_spec
    return _Applied(dataset, tf.raw_ops.FlatMapDataset, traced, spec)


def _traced(dataset: tf.data.Dataset, function: Callable[..., Any]) -> Any:
    from tensorflow.python.data.ops.structured_function import StructuredFunctionWrapper

    return StructuredFunctionWrapper(
        as_written(function), "kerasrec", dataset=dataset, defun_kwargs=dict(_ON_ONE_DEVICE)
    )


class _Applied(tf.data.Dataset):
    """A dataset op that applies one traced function to the elements of another dataset."""

    def __init__(self, source: tf.data.Dataset, op: Any, traced: Any, spec: Any) -> None:
        self._source, self._traced, self._spec = source, traced, spec
        variant = op(
            input_dataset=source._variant_tensor,
            other_arguments=traced.function.captured_inputs,
            f=traced.function,
            **self._flat_structure,
        )
        super().__init__(variant)

    @property
    def element_spec(self) -> Any:
        return self._spec

    def _inputs(self) -> list[tf.data.Dataset]:
        return [self._source]

    def _functions(self) -> list[Any]:
        return [self._traced]
