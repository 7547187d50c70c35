"""From positions in a selection to the arrays of a batch."""

import functools
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np

from kerasrec.augment.chain import Partner
from kerasrec.augment.scene import Example
from kerasrec.core.machine import usable_cores
from kerasrec.core.pipeline_options import PipelineOptions
from kerasrec.features.feature import Arrays, Batcher, Field, naming
from kerasrec.features.lazy_jpeg import LazyJpeg
from kerasrec.features.reading import StoreReader
from kerasrec.pipeline.buffers import Buffers
from kerasrec.pipeline.cache import Budget, ExampleCache, RowCache
from kerasrec.pipeline.disk_cache import DiskCache, TemporaryCache
from kerasrec.pipeline.persistent_cache import open_persistent
from kerasrec.pipeline.preprocessor import Preprocessor

# Rows are widened in pieces: small, to stay in the processor's cache, but few, for the GIL.
_WIDENING_BYTES = 2 << 20
# A larger row is worth a call of its own, which saves gathering it first.
_LARGEST_GATHERED_ROW = 64 << 10
# Records that need no decoding hold the GIL for most of their time, so more calls would only queue.
_MOST_LIGHT_CALLS = 4
# Examples being worked on may take this much beside the budget, so that a small one slows nothing.
_FREE_WORKING_BYTES = 64 << 20


class Loader:
    """`convert(parse(records))` makes a batch's arrays; `load` does so by position, with a cache.

    The cache holds finished rows or, where a step is random, examples as that step finds them.
    Examples are decoded one at a time, since a batch of large photos would take gigabytes.

    Attributes:
        calls: How many blocks of batches are made at once.
        any_position: Chooses an example for a step to mix with another.
        working_bytes: The part of the cache's budget that is kept for the examples in hand.
        waiting: Records that a stream has fetched and not yet served, by epoch and number.
    """

    def __init__(self, reader: StoreReader, numbers: np.ndarray, options: PipelineOptions) -> None:
        self.reader, self.numbers, self.options = reader, numbers, options
        self.preprocessor = preprocessor = Preprocessor(reader.features, options)
        self.parse, self.element = preprocessor.parse, preprocessor.element
        self.fields, self.is_heavy = preprocessor.fields, preprocessor.is_heavy
        self.is_random = preprocessor.is_random
        self.any_position: Callable[[np.random.Generator], int] = lambda rng: int(
            rng.integers(len(numbers))
        )
        self.buffers = Buffers(most_idle=usable_cores() + 4)
        # Only the big arrays borrow memory, so that the buffers are of one size.
        self._borrowers = {each.name for each in preprocessor.images} or {next(iter(self.fields))}
        self._packed = {n: p for each in preprocessor.batchers for n, p in each.packed.items()}
        self._made_fields = self.fields | dict.fromkeys(self._packed, Field((), object))
        self.waiting: dict[tuple[int, int], memoryview] = {}
        self._row_cache: RowCache | None = None
        self._example_cache: ExampleCache | DiskCache | None = None

        budget = self._budget_less_work()
        # Raw strings need no decoding, and the store is already a mapped file.
        is_worth_keeping = self.is_heavy or all(f.dtype is not object for f in self.fields.values())
        if options.cache == "persistent" and (
            persistent := open_persistent(reader, numbers, preprocessor, self.calls)
        ):
            self._example_cache = persistent
        elif options.cache not in (False, "disk") and not self.is_random and is_worth_keeping:
            for image in preprocessor.images:
                narrowest = np.float32 if image.gives_floats else np.uint8
                self._made_fields[image.name] = Field(self.fields[image.name].shape, narrowest)
            packed_bytes = sum(each.row_bytes for each in self._packed.values())
            self._row_cache = RowCache(self._made_fields, len(numbers), budget, packed_bytes)
        elif options.cache and self.is_heavy and preprocessor.chains:
            self._example_cache = (
                TemporaryCache(reader.store, numbers, self.calls)
                if options.cache == "disk"
                else ExampleCache(budget)
            )

    def _budget_less_work(self) -> Budget:
        """Sets `calls`, to fewer if their examples would not fit, and returns what is left."""
        cache, each = self.options.cache, max(self.preprocessor.bytes_in_hand, 1)
        budget = Budget(None if isinstance(cache, bool | str) else cache)
        useful = usable_cores() if self.is_heavy else min(usable_cores(), _MOST_LIGHT_CALLS)
        # While one call waits for a server, another can work.
        useful *= 2 if self.reader.store.is_remote and not self.options.streaming else 1
        fitting = max((budget.size + _FREE_WORKING_BYTES) // each, 1)
        self.calls = self.options.parallelism or min(useful, fitting)
        self.working_bytes = max(self.calls * each - _FREE_WORKING_BYTES, 0)
        budget.take(1, self.working_bytes)
        return budget

    def buckets(self) -> np.ndarray | None:
        """A small number for each position, if batches are to hold examples of the same one."""
        if not self.options.length_buckets:
            return None
        with naming(self._sized.feature.entry):
            return self._sized.buckets(self.reader.store.index["size"][self.numbers])

    @property
    def _sized(self) -> Batcher:
        return next(b for b in self.preprocessor.batchers if b.name == self.reader.sized)

    def batched(self, dataset: Any) -> Any:
        """Cuts each batch to the width of its bucket."""
        import tensorflow as tf

        def narrowed(*parts: Any) -> Any:
            values = self.preprocessor.unpacked(parts if len(parts) > 1 else parts[0])
            values[self._sized.name] = self._sized.narrowed(values[self._sized.name])
            return self.preprocessor.packed(values)

        if not self.options.length_buckets:
            return dataset
        return dataset.map(tf.autograph.experimental.do_not_convert(narrowed))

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

    def convert(self, parsed: Arrays, seeds: np.ndarray | None) -> Arrays:
        """Decodes, augments and stacks parsed records. An image may still be a narrower dtype."""
        if not self.is_heavy:
            return parsed
        count, prepare = len(parsed["id"]), self.preprocessor.preparer(parsed)
        # Where there is no random access, an example is mixed with others of its own block.
        cache = ExampleCache(Budget(_FREE_WORKING_BYTES)) if self.preprocessor.mixes else None

        def example(position: int) -> Example:
            found = cache.get(position) if cache else None
            return found or self._kept(cache, position, prepare(position))

        examples = map(example, range(count))
        return self.assemble(examples, count, seeds, lambda rng: example(int(rng.integers(count))))

    def assemble(
        self, examples: Iterable[Example], count: int, seeds: np.ndarray | None, partner: Partner
    ) -> Arrays:
        fields = {name: self._made_fields[name] for name in self.preprocessor.chains}
        images = {n: self.buffers.empty((count, *f.shape), f.dtype) for n, f in fields.items()}
        own_seeds = [0] * count if seeds is None else seeds.tolist()
        return self.preprocessor.assemble(examples, own_seeds, partner, images)

    def finished(self, arrays: Arrays, chosen: np.ndarray | None = None) -> Arrays:
        """The chosen rows (all, for None) in the dtypes of `fields`, sharing no cache's memory."""
        result = {}
        for name, (shape, dtype) in self.fields.items():
            rows = arrays[name]
            if name in self._packed:
                result[name] = self._packed[name].unpack(rows if chosen is None else rows[chosen])
                continue
            if chosen is None and rows.dtype == dtype:
                result[name] = rows
                continue
            count = len(rows if chosen is None else chosen)
            empty = self.buffers.empty if name in self._borrowers else np.empty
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
        cache = self._row_cache or self._example_cache
        return cache.held if cache else 0

    def release(self) -> None:
        """Gives back the caches. Loading still works."""
        self._row_cache = self._example_cache = None
        self.buffers.clear()
        self.waiting.clear()

    def _made(self, positions: np.ndarray, seeds: np.ndarray | None) -> Arrays:
        if not self.is_heavy:
            return self.reader.fetch(self.numbers[positions], self.traced_parse)

        def partner(rng: np.random.Generator) -> Example:
            return next(self._examples([self.any_position(rng)]))

        return self.assemble(self._examples(positions.tolist()), len(positions), seeds, partner)

    def _examples(self, positions: list[int]) -> Iterator[Example]:
        cache = self._example_cache
        held = cache.holds(positions) if cache else [False] * len(positions)
        fresh = self._fetched(
            [p for p, is_held in zip(positions, held, strict=True) if not is_held]
        )
        for position, is_held in zip(positions, held, strict=True):
            if cache and is_held and (found := cache.get(position)):
                yield found
            else:
                # An example on disk may prove to be damaged.
                source = self._fetched([position]) if is_held else fresh
                yield self._kept(cache, position, next(source))

    def _fetched(self, positions: list[int]) -> Iterator[Example]:
        for numbers in self.reader.store.blocks(self.numbers[positions]):
            prepare = self.preprocessor.preparer(self.reader.fetch(numbers, self.traced_parse))
            yield from map(prepare, range(len(numbers)))

    def _kept(
        self, cache: ExampleCache | DiskCache | None, position: int, example: Example
    ) -> Example:
        example = cache.offer(position, example) if cache else example
        # A mixing step may draw an image several times.
        return decoded(example) if self.preprocessor.mixes else example


def decoded(example: Example) -> Example:
    return {key: v[:, :] if isinstance(v, LazyJpeg) else v for key, v in example.items()}


def _widen(rows: np.ndarray, chosen: np.ndarray, out: np.ndarray) -> None:
    if rows[0].nbytes > _LARGEST_GATHERED_ROW:
        for slot, position in zip(out, chosen.tolist(), strict=True):
            np.copyto(slot, rows[position])
        return
    step = _WIDENING_BYTES // rows[0].nbytes
    for start in range(0, len(chosen), step):
        np.copyto(out[start : start + step], rows.take(chosen[start : start + step], axis=0))
