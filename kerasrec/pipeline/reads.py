"""Any records of a store as few sequential reads: planned with the index, done by native ops."""

from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import tensorflow as tf

from kerasrec.pipeline.indexed import as_written
from kerasrec.records import columns
from kerasrec.records.manifest import damaged
from kerasrec.records.store import Store

_DEFAULT_READERS = 16
_LONGEST_READ_BYTES = 4 << 20
# Reading through a gap up to this size costs less than a new request.
_LONGEST_GAP_BYTES = 256 << 10
_LONGEST_GAP_RECORDS = 128


class Reads(NamedTuple):
    """One entry a read, in the order of the store."""

    # The shard, the byte offset, the bytes, the first record's number and the count of records.
    places: Any
    # One bit for each record that is read: whether it is wanted.
    wanted: Any


def plan(store: Store, numbers: np.ndarray) -> Reads:
    """The reads that fetch the records with these ascending numbers."""
    shards, starts, ends = store.locate(numbers)
    is_cut = (
        (np.diff(shards) != 0)
        | (np.diff(starts // _LONGEST_READ_BYTES) != 0)
        | (np.diff(numbers) > _LONGEST_GAP_RECORDS)
        | (starts[1:] - ends[:-1] > _LONGEST_GAP_BYTES)
    )
    first = np.flatnonzero(np.append(True, is_cut))
    last = np.append(first[1:], len(numbers)) - 1
    sizes, counts = ends[last] - starts[first], numbers[last] - numbers[first] + 1
    places = np.column_stack([shards[first], starts[first], sizes, numbers[first], counts])
    wanted = [
        np.packbits(np.bincount(run - run[0])).tobytes() for run in np.split(numbers, first[1:])
    ]
    return Reads(places.astype(np.int64), np.array(wanted, object))


def read(store: Store, reads: Reads, readers: int | None) -> tf.data.Dataset:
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

    readers = readers or _DEFAULT_READERS
    parts = tf.data.Dataset.from_tensor_slices(tuple(reads)).interleave(
        as_written(one_read), readers, num_parallel_calls=readers, deterministic=True
    )
    return parts.rebatch(tf.reduce_sum(reads.places[:, 4]))


def check_record(store: Store, number: int, record: bytes) -> None:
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
