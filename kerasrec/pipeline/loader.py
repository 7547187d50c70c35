"""From positions in a selection to the arrays of a batch."""

import abc
import functools
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from kerasrec.core.machine import usable_cores
from kerasrec.core.pipeline_options import PipelineOptions
from kerasrec.features.task import Arrays, Field, Form, Targets
from kerasrec.pipeline.buffers import Buffers
from kerasrec.pipeline.cache import Budget, RowCache

# Rows are widened in pieces: small, to stay in the processor's cache, but few, for the GIL.
_WIDENING_BYTES = 2 << 20
# A larger row is worth a call of its own, which saves gathering it first.
_LARGEST_GATHERED_ROW = 64 << 10
# Records that need no decoding hold the GIL for most of their time, so more calls would only queue.
_MOST_LIGHT_CALLS = 4


class Loader(abc.ABC):
    """`convert(parse(records))` makes a batch's arrays; `load` does so by position, with a cache.

    Attributes:
        parse: Parses a vector of records with native ops.
        fields: The arrays that `convert` and `load` give: "input", and those of the targets.
        is_random: Whether they depend on the examples' seeds.
        is_heavy: Whether each example takes Python work of its own.
        calls: How many blocks of batches are made at once.
        working_bytes: The part of the cache's budget that is kept for the examples in hand.
    """

    parse: Callable[[Any], dict[str, Any]]
    fields: dict[str, Field]
    targets: Targets
    is_random: bool
    is_heavy: bool
    calls: int
    working_bytes = 0

    def __init__(self, form: Form, numbers: np.ndarray, options: PipelineOptions) -> None:
        self.form, self.numbers, self.options = form, numbers, options
        self.buffers = Buffers(most_idle=usable_cores() + 4)
        self._row_cache: RowCache | None = None

    @abc.abstractmethod
    def convert(self, parsed: Arrays, seeds: np.ndarray | None) -> Arrays:
        """Decodes, augments and stacks parsed records. "input" may still be a narrower dtype."""

    def element(self, tensors: Mapping[str, Any]) -> tuple[Any, Any]:
        """`(x, y)` from tensors of `fields` with any leading dimensions."""
        return tensors["input"], self.targets.finish(tensors)

    def batched(self, dataset: Any) -> Any:
        """Whatever must be done to each batch apart."""
        return dataset

    def buckets(self) -> np.ndarray | None:
        """A small number for each position, if batches are to hold examples of the same one."""
        return None

    @functools.cached_property
    def traced_parse(self) -> Callable[[Any], dict[str, Any]]:
        """`parse` as one call. Op by op, it would hold the GIL for a millisecond more."""
        import tensorflow as tf

        with tf.device("/CPU:0"):
            # Of one argument: a default would make each call miss the traced signature, and
            # TensorFlow then prints every record into an error message that it discards.
            function = tf.function(lambda records: self.parse(records), autograph=False)
            traced = function.get_concrete_function(tf.TensorSpec([None], tf.string))

        def parse(records: Any) -> Any:
            # On this thread: those of TensorFlow may all be waiting for this very batch.
            with tf.experimental.function_executor_type("SINGLE_THREADED_EXECUTOR"):
                return traced(records)

        return parse

    def load(self, positions: np.ndarray, seeds: np.ndarray | None) -> Arrays:
        # Only rows that need no seed are cached.
        cache, fresh = self._row_cache, functools.partial(self._made, seeds=seeds)
        return self.finished(
            *(cache.fetch(positions, fresh) if cache else (fresh(positions), None))
        )

    def finished(self, arrays: Arrays, chosen: np.ndarray | None = None) -> Arrays:
        """The chosen rows (all, for None) in the dtypes of `fields`, sharing no cache's memory."""
        result = {}
        for name, (shape, dtype) in self.fields.items():
            rows = arrays[name]
            if chosen is None and rows.dtype == dtype:
                result[name] = rows
                continue
            count = len(rows if chosen is None else chosen)
            # Only the big array borrows memory, so that all the buffers are of one size.
            empty = self.buffers.empty if name == "input" else np.empty
            result[name] = out = empty((count, *shape), dtype)
            if chosen is None:
                np.copyto(out, rows)
            elif rows.dtype == dtype:
                rows.take(chosen, axis=0, out=out, mode="clip")
            else:
                _widen(rows, chosen, out)
        return result

    @property
    def cached(self) -> int:
        """How many examples the cache holds now."""
        return self._row_cache.held if self._row_cache else 0

    def release(self) -> None:
        """Gives back the caches. Loading still works."""
        self._row_cache = None
        self.buffers.clear()

    def _made(self, positions: np.ndarray, seeds: np.ndarray | None) -> Arrays:
        return self.convert(self.form.fetch(self.numbers[positions], self.traced_parse), seeds)

    def _useful_calls(self) -> int:
        return usable_cores() if self.is_heavy else min(usable_cores(), _MOST_LIGHT_CALLS)

    def _budget(self) -> Budget:
        cache = self.options.cache
        return Budget(None if isinstance(cache, bool | str) else cache)

    def _cache_rows(self, input_dtype: Any, budget: Budget) -> None:
        fields = {**self.fields, "input": Field(self.fields["input"].shape, input_dtype)}
        self._row_cache = RowCache(fields, len(self.numbers), budget)


def _widen(rows: np.ndarray, chosen: np.ndarray, out: np.ndarray) -> None:
    if rows[0].nbytes > _LARGEST_GATHERED_ROW:
        for slot, position in zip(out, chosen.tolist(), strict=True):
            np.copyto(slot, rows[position])
        return
    step = _WIDENING_BYTES // rows[0].nbytes
    for start in range(0, len(chosen), step):
        np.copyto(out[start : start + step], rows.take(chosen[start : start + step], axis=0))
