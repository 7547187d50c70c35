"""A `tf.data` dataset that reads runs of records, a window at a time.

The index turns any window of records into a few sequential reads. Native ops make them where only
TensorFlow has the file system, and on a service's workers. Otherwise each is one ranged request.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import tensorflow as tf

from kerasrec.core.file_systems import is_tensorflows
from kerasrec.features.feature import Arrays
from kerasrec.interop.shutdown import exit_safe
from kerasrec.interop.tf_quick_start import as_written
from kerasrec.pipeline.batching import Pipeline
from kerasrec.pipeline.indexed import Spans, batches_of, steps_per_block
from kerasrec.records import columns
from kerasrec.records.manifest import damaged
from kerasrec.records.ranges import LONGEST_GAP_BYTES
from kerasrec.records.store import DEFAULT_READERS, SPARE_SHARE, Store

_LONGEST_READ_BYTES = 4 << 20
_LONGEST_GAP_RECORDS = 128


class Reads(NamedTuple):
    """One entry a read, in the order of the store."""

    # The shard, the byte offset, the bytes, the first record's number and the count of records.
    places: Any
    # One bit for each record that is read: whether it is wanted.
    wanted: Any


def streamed_batches(pipeline: Pipeline) -> tf.data.Dataset:
    """Batches of `(x, y)` in the pipeline's order, of unknown cardinality."""
    sampler, store = pipeline.sampler, pipeline.store
    assert sampler.window_steps
    windows = Spans(pipeline, sampler.window_steps)
    is_ranged = store.is_remote and not is_tensorflows(store.path)
    if is_ranged and pipeline.loader.is_heavy:
        return _batches_held_in_python(pipeline, windows)
    block_size = steps_per_block(pipeline) * sampler.batch_size

    def wanted(*window: np.ndarray) -> tuple[np.int64, np.ndarray, np.ndarray]:
        epoch, first, stop = windows.steps(*window)
        positions = sampler.batches(epoch, first, stop)
        numbers, ranks = np.unique(pipeline.numbers[positions], return_inverse=True)
        return np.int64(epoch), ranks.astype(np.int64), numbers.astype(np.int64)

    def plan(*window: np.ndarray) -> list[Any]:
        epoch, ranks, numbers = wanted(*window)
        return [epoch, ranks, *plan_reads(store, numbers)]

    def fetch(*window: np.ndarray) -> list[Any]:
        epoch, ranks, numbers = wanted(*window)
        records = store.streamed(numbers, spare, pipeline.options.num_readers)
        return [epoch, ranks, numbers, np.array([*map(bytes, records)], object)]

    def fetch_window(*window: tf.Tensor) -> tuple[tf.Tensor, ...]:
        dtypes = [tf.int64, tf.int64, tf.int64, tf.string]
        fetched = tf.numpy_function(exit_safe(fetch), window, dtypes)
        return tuple(map(tf.ensure_shape, fetched, [[], [None], [None], [None]]))

    def read_window(*window: tf.Tensor) -> tf.data.Dataset:
        dtypes = [tf.int64, tf.int64, tf.int64, tf.string]
        planned = tf.numpy_function(exit_safe(plan), window, dtypes)
        epoch, ranks, *where = map(tf.ensure_shape, planned, [[], [None], [None, 5], [None]])
        found = read_planned(store, Reads(*where), pipeline.options.num_readers)
        return found.map(as_written(lambda numbers, records: (epoch, ranks, numbers, records)))

    def blocks_of(epoch: tf.Tensor, *window: tf.Tensor) -> tf.data.Dataset:
        blocks = parsed_blocks(pipeline.loader.parse, block_size, *window)
        return blocks.map(as_written(lambda block: (epoch, block)))

    if is_ranged:
        spare = _spare_share(pipeline)
        read = windows.dataset().map(as_written(fetch_window))
    else:
        read = windows.dataset().flat_map(as_written(read_window))
    blocks = read.prefetch(1).flat_map(as_written(blocks_of))
    names = list(blocks.element_spec[1])

    def load(epoch: np.ndarray, *arrays: np.ndarray) -> Arrays:
        return finish_block(pipeline, int(epoch), dict(zip(names, arrays, strict=True)))

    flat = blocks.map(as_written(lambda epoch, block: (epoch, *(block[name] for name in names))))
    return batches_of(pipeline, flat, load)


def _batches_held_in_python(pipeline: Pipeline, windows: Spans) -> tf.data.Dataset:
    """The same batches, where records are large: passing through tensors would copy each often."""
    sampler, store, loader = pipeline.sampler, pipeline.store, pipeline.loader
    spare, length = _spare_share(pipeline), steps_per_block(pipeline)
    latest_pass: list[int] = []
    # Traced now, since in an epoch every thread would wait for the one that traces.
    parse = loader.traced_parse

    def fetch(start: np.ndarray, number: np.ndarray) -> np.ndarray:
        """Returns the epoch, the first step and the stop of each of a window's blocks."""
        epoch, first, stop = windows.steps(start, number)
        # Nothing tells of an iterator that is dropped half-read.
        if latest_pass != start.tolist():
            latest_pass[:] = start.tolist()
            loader.waiting.clear()
        numbers = np.unique(pipeline.numbers[sampler.batches(epoch, first, stop)])
        records = store.streamed(numbers, spare, pipeline.options.num_readers)
        loader.waiting.update(zip(((epoch, n) for n in numbers.tolist()), records, strict=True))
        blocks = [(epoch, step, min(step + length, stop)) for step in range(first, stop, length)]
        return np.array(blocks, np.int64).reshape(-1, 3)

    def load(block: np.ndarray) -> Arrays:
        epoch, first, stop = block.tolist()
        numbers = pipeline.numbers[sampler.batches(epoch, first, stop)]
        held = [*filter(None, (loader.waiting.pop((epoch, n), None) for n in numbers.tolist()))]
        # An earlier pass that is still being read fetches by index.
        parsed = pipeline.reader.fetch(numbers, parse, held if len(held) == len(numbers) else ())
        return loader.finished(loader.convert(parsed, pipeline.seeds(epoch, numbers)))

    def fetch_window(*window: tf.Tensor) -> tf.Tensor:
        return tf.ensure_shape(tf.numpy_function(exit_safe(fetch), window, tf.int64), [None, 3])

    fetched = windows.dataset().map(as_written(fetch_window)).prefetch(1)
    blocks = fetched.flat_map(as_written(lambda rows: tf.data.Dataset.from_tensor_slices(rows)))
    return batches_of(pipeline, blocks, load)


def _spare_share(pipeline: Pipeline) -> float:
    """An epoch over a part of the store may read through more gaps, and still fetch no more."""
    _, starts, ends = pipeline.store.locate(pipeline.numbers)
    own_bytes = max(int((ends - starts).sum()), 1) / pipeline.sampler.shard[1]
    return (1 + SPARE_SHARE) * int(pipeline.store.first_bytes[-1]) / own_bytes - 1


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
    _check_record(pipeline.store, numbers[0], block["_first_record"][0])
    return pipeline.loader.finished(pipeline.loader.convert(block, pipeline.seeds(epoch, numbers)))


def plan_reads(store: Store, numbers: np.ndarray) -> Reads:
    """The reads that fetch the records with these ascending numbers."""
    shards, starts, ends = store.locate(numbers)
    is_cut = (
        (np.diff(shards) != 0)
        | (np.diff(starts // _LONGEST_READ_BYTES) != 0)
        | (np.diff(numbers) > _LONGEST_GAP_RECORDS)
        | (starts[1:] - ends[:-1] > LONGEST_GAP_BYTES)
    )
    first = np.flatnonzero(np.append(True, is_cut))
    last = np.append(first[1:], len(numbers)) - 1
    sizes, counts = ends[last] - starts[first], numbers[last] - numbers[first] + 1
    places = np.column_stack([shards[first], starts[first], sizes, numbers[first], counts])
    wanted = [
        np.packbits(np.bincount(run - run[0])).tobytes() for run in np.split(numbers, first[1:])
    ]
    return Reads(places.astype(np.int64), np.array(wanted, object))


def read_planned(store: Store, reads: Reads, readers: int | None) -> tf.data.Dataset:
    """One element: the numbers of all the wanted records, ascending, and the records."""
    fault = "is missing, cut or damaged, or its reader cannot reach it or lacks permission"
    messages = [str(damaged(path, fault)) for path in store.shard_paths]

    def one_read(place: tf.Tensor, bits: tf.Tensor) -> tf.data.Dataset:
        # `tf.unstack` here crashes TensorFlow's graph optimiser.
        shard, offset, size, first, count = (place[column] for column in range(5))

        def chosen(records: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
            found = tf.cast(tf.strings.length(records), tf.int64)
            frames = tf.reduce_sum(found + columns.HEADER_BYTES + columns.FOOTER_BYTES)
            whole = (frames == size) & (tf.size(records, tf.int64) == count)
            check = tf.raw_ops.Assert(condition=whole, data=[tf.gather(messages, shard)])
            with tf.control_dependencies([check]):
                masks = tf.constant([128, 64, 32, 16, 8, 4, 2, 1], tf.uint8)
                flags = tf.bitwise.bitwise_and(tf.io.decode_raw(bits, tf.uint8)[:, None], masks)
                kept = tf.where(tf.reshape(tf.cast(flags, tf.bool), [-1]))[:, 0]
                return first + kept, tf.gather(records, kept)

        path = tf.gather(store.shard_paths, shard)
        return _records_or_none(path, offset, size, count).map(as_written(chosen))

    readers = readers or DEFAULT_READERS
    parts = tf.data.Dataset.from_tensor_slices(tuple(reads)).interleave(
        as_written(one_read), readers, num_parallel_calls=readers, deterministic=True
    )
    return parts.rebatch(tf.reduce_sum(reads.places[:, 4]))


def _check_record(store: Store, number: int, record: bytes) -> None:
    """A shard's own checksums cannot tell that it has been overwritten by another of its size."""
    frame = columns.frame(pa.array([record], pa.large_binary()))
    if columns.checksums(frame)[0] != store.index["crc"][number]:
        shard = store.locate(np.array([number]))[0][0]
        raise damaged(store.shard_paths[shard], "is damaged: it holds other records than it did")


def _records_or_none(
    path: tf.Tensor, offset: tf.Tensor, size: tf.Tensor, count: tf.Tensor
) -> tf.data.Dataset:
    """One vector, which a fault leaves short: TensorFlow's own errors do not name the file."""
    variant = tf.raw_ops.TFRecordDatasetV2(
        filenames=path[None], compression_type="", buffer_size=size, byte_offsets=offset[None]
    )
    records = tf.data.experimental.from_variant(variant, tf.TensorSpec([], tf.string))
    # The range allows one try, where `ignore_errors` alone would try a missing file for ever.
    once = tf.data.Dataset.zip(tf.data.Dataset.range(1), records.take(count).batch(count))
    found = once.ignore_errors(log_warning=True).map(as_written(lambda _, vector: vector))
    return found.concatenate(tf.data.Dataset.from_tensors(tf.zeros([0], tf.string))).take(1)
