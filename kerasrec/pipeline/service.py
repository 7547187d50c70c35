"""A pipeline whose records are read, parsed and decoded by the workers of a tf.data service.

Workers can call no Python and repeat what is seeded, so each epoch is registered as a dataset of
its own. The dispatcher deals out its windows.
"""

import itertools
import time
from collections.abc import Iterator

import grpc
import numpy as np
import tensorflow as tf

from kerasrec.core import seeds
from kerasrec.core.errors import OptionError
from kerasrec.features.feature import Arrays
from kerasrec.interop.shutdown import exit_safe
from kerasrec.interop.tf_options import without_tuning_thread
from kerasrec.interop.tf_quick_start import as_written
from kerasrec.pipeline.batching import Pipeline
from kerasrec.pipeline.indexed import Spans, batches_of, steps_per_block
from kerasrec.pipeline.served_epoch import ServedEpoch
from kerasrec.pipeline.streamed import Reads, finish_block, parsed_blocks, plan_reads, read_planned

_PATIENCE_SECONDS = 10
_LONGEST_SILENCE_SECONDS = 60
# A block travels as one message, and those end at 2 GiB.
_USUAL_BLOCK_BYTES, _LARGEST_BLOCK_BYTES = 32 << 20, 1 << 30
# Nothing tells of an iterator that is dropped half-read, so only the latest ones are remembered.
_MOST_OPEN_EPOCHS = 8

_service = tf.data.experimental.service


def service_batches(pipeline: Pipeline) -> tf.data.Dataset:
    """Batches of `(x, y)`, of unknown cardinality."""
    return _Client(pipeline).batches()


class _Client:
    def __init__(self, pipeline: Pipeline) -> None:
        self._pipeline, self._address = pipeline, str(pipeline.options.service)
        images = pipeline.loader.preprocessor.images
        self._encoded = [each for each in images if each.feature.is_encoded]
        self._block_size = self._steps_per_block() * pipeline.sampler.batch_size
        self._spans = Spans(pipeline, max(pipeline.sampler.steps, 1))
        self._tokens = itertools.count()
        self._open: dict[int, tuple[ServedEpoch, Iterator[int]]] = {}
        _await_workers(self._address)

    def batches(self) -> tf.data.Dataset:
        keys = self._spans.dataset().flat_map(as_written(self._keys_of_span))
        return batches_of(self._pipeline, keys, self._load)

    def _keys_of_span(self, *span: tf.Tensor) -> tf.data.Dataset:
        """The arguments of `_load` for each block, as it falls due."""
        token = tf.reshape(tf.numpy_function(exit_safe(self._begin), span, tf.int64), [])

        def next_key(_: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
            return token, tf.reshape(
                tf.numpy_function(exit_safe(self._next_key), [token], tf.int64), []
            )

        keys = tf.data.Dataset.counter().map(as_written(next_key))
        return keys.take_while(as_written(lambda _, key: key >= 0))

    def _begin(self, *span: np.ndarray) -> np.int64:
        """Opens a span, and returns its token."""
        pipeline, size = self._pipeline, self._pipeline.sampler.batch_size
        epoch, first, stop = self._spans.steps(*span)
        positions = pipeline.sampler.batches(epoch, first, stop)
        # The short batch must come last, which no worker can promise.
        is_served = len(positions) >= size
        served = ServedEpoch(pipeline, epoch, positions, self._block_size, is_served)
        blocks = self._served(pipeline.numbers[positions], epoch) if is_served else ()
        token = next(self._tokens)
        self._open[token] = served, served.keys_as_due(blocks)
        self._open.pop(token - 2 * _MOST_OPEN_EPOCHS, None)
        return np.int64(token)

    def _served(self, numbers: np.ndarray, epoch: int) -> Iterator[Arrays]:
        _await_workers(self._address)
        with tf.device("/CPU:0"):
            dataset = self._for_workers(numbers, epoch)
            dataset_id = _service.register_dataset(self._address, dataset, compression=None)
            policy = _service.ShardingPolicy.DYNAMIC
            blocks = _service.from_dataset_id(
                policy, self._address, dataset_id, dataset.element_spec
            )
        count = sum(-(-len(each) // self._block_size) for each in self._windows(numbers))
        yield from itertools.islice(_until_silent(blocks), count)

    def _next_key(self, token: np.ndarray) -> np.int64:
        return np.int64(next(self._opened(token)[1], -1))

    def _load(self, token: np.ndarray, key: np.ndarray) -> Arrays:
        pipeline, served = self._pipeline, self._opened(token)[0]
        block = served.take(int(key))
        if isinstance(block, dict):
            return finish_block(pipeline, served.epoch, block)
        return pipeline.loader.load(block, pipeline.seeds(served.epoch, pipeline.numbers[block]))

    def _opened(self, token: np.ndarray) -> tuple[ServedEpoch, Iterator[int]]:
        if int(token) not in self._open:
            raise OptionError(
                f"A dataset with `service` keeps {_MOST_OPEN_EPOCHS} epochs open, and this "
                "iterator's is older. Call `load` once for each iterator that is kept."
            )
        return self._open[int(token)]

    def _windows(self, numbers: np.ndarray) -> list[np.ndarray]:
        sampler = self._pipeline.sampler
        assert sampler.window_steps
        size = sampler.window_steps * sampler.batch_size if sampler.shuffle else self._block_size
        return np.split(numbers, range(size, len(numbers), size))

    def _for_workers(self, numbers: np.ndarray, epoch: int) -> tf.data.Dataset:
        """Blocks of the records with these numbers, from native ops alone."""
        pipeline, store = self._pipeline, self._pipeline.store
        plans = [plan_reads(store, np.sort(window)) for window in self._windows(numbers)]
        places, wanted = (tf.constant(np.concatenate(each)) for each in zip(*plans, strict=True))
        bounds = tf.constant(np.cumsum([0, *(len(each.places) for each in plans)]))
        seed = tf.constant(seeds.derive(pipeline.sampler.seed, epoch, "windows") >> 1, tf.int64)

        def read_window(window: tf.Tensor) -> tf.data.Dataset:
            own = slice(bounds[window], bounds[window + 1])
            return read_planned(
                store, Reads(places[own], wanted[own]), pipeline.options.num_readers
            )

        def blocks_of(numbers: tf.Tensor, records: tf.Tensor) -> tf.data.Dataset:
            ranks = tf.range(tf.size(numbers))
            if pipeline.sampler.shuffle:
                ranks = tf.random.experimental.stateless_shuffle(ranks, [seed, numbers[0]])
            return parsed_blocks(pipeline.loader.parse, self._block_size, ranks, numbers, records)

        windows = tf.data.Dataset.range(len(plans)).flat_map(as_written(read_window))
        blocks = windows.prefetch(1).flat_map(as_written(blocks_of))
        for image in self._encoded:
            blocks = blocks.map(as_written(image.decode_natively), tf.data.AUTOTUNE)
        return blocks

    def _steps_per_block(self) -> int:
        pipeline = self._pipeline
        if not self._encoded:
            return steps_per_block(pipeline)
        pixels = sum(image.feature.mean_pixels for image in self._encoded)
        batch_bytes = 3 * pixels * pipeline.sampler.batch_size
        if batch_bytes > _LARGEST_BLOCK_BYTES:
            raise OptionError(
                f"A batch of these images takes {batch_bytes >> 20:,} MiB when decoded, past the "
                f"{_LARGEST_BLOCK_BYTES >> 20:,} that a `service` can send. Store them smaller "
                "with `max_side`, or lower `batch_size`."
            )
        return max(min(steps_per_block(pipeline), _USUAL_BLOCK_BYTES // batch_bytes), 1)


def _until_silent(blocks: tf.data.Dataset) -> Iterator[Arrays]:
    """Ends when no block comes for long. TensorFlow would wait for a lost worker for ever.

    The blocks have an iterator of their own, as only dropping a whole iterator cancels that wait.
    """
    spec = blocks.element_spec
    with tf.device("/CPU:0"):
        empty = {n: tf.zeros([side or 0 for side in s.shape], s.dtype) for n, s in spec.items()}
        empties = tf.data.Dataset.from_tensors(empty).repeat()
        variant = tf.raw_ops.SleepDataset(
            input_dataset=tf.data.experimental.to_variant(empties),
            sleep_microseconds=1_000_000,
            output_types=[each.dtype for each in tf.nest.flatten(spec)],
            output_shapes=[each.shape for each in tf.nest.flatten(spec)],
        )
        ticks = tf.data.experimental.from_variant(variant, spec)
        both = tf.data.Dataset.from_tensor_slices([blocks, ticks]).interleave(
            as_written(lambda each: each), 2, num_parallel_calls=2, deterministic=False
        )
        blocks_and_ticks = both.with_options(without_tuning_thread()).as_numpy_iterator()
    asked = time.monotonic()
    for block in blocks_and_ticks:
        if len(block["_numbers"]):
            yield block
            asked = time.monotonic()
        elif time.monotonic() - asked > _LONGEST_SILENCE_SECONDS:
            return


def _await_workers(address: str) -> None:
    """TensorFlow itself would wait an hour for a dispatcher, and for ever for a worker."""
    deadline = time.monotonic() + _PATIENCE_SECONDS
    fault = "no dispatcher answers there"
    with grpc.insecure_channel(address.removeprefix("grpc://")) as channel:
        list_workers = channel.unary_unary("/tensorflow.data.DispatcherService/GetWorkers")
        while (left := deadline - time.monotonic()) > 0:
            try:
                # The request has no fields, and the reply none but the workers.
                if list_workers(b"", timeout=left):
                    return
                fault = "its dispatcher has no worker"
            except grpc.RpcError:
                pass
            time.sleep(0.2)
    raise OptionError(
        f"service={address!r} cannot be used: after {_PATIENCE_SECONDS} s {fault}. Check the "
        "address, and start the dispatcher and its workers first."
    )
