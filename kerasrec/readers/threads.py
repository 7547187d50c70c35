"""Readers that work ahead of their consumer in threads."""

import contextlib
import queue
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, NamedTuple

from kerasrec.readers.base import Reader, check_readers, checked_count, opened
from kerasrec.readers.stopping import POLL_SECONDS, Worker, raise_if_stopped

_SIZE_FOR_ZERO = 1000


class _End(NamedTuple):
    error: BaseException | None


def buffer_limit(name: str, size: int) -> int:
    """Paddle takes 0 for an unbounded buffer. Here it is a large one."""
    return checked_count(name, size, 0) or _SIZE_FOR_ZERO


def buffered(reader: Reader, size: int) -> Reader:
    """Reads ahead in a thread.

    The reader's exception reaches the consumer, after the samples that came before it.

    Args:
        reader: The reader to run in the thread.
        size: The most samples that wait. 0 stands for 1,000.

    Returns:
        A reader of the same samples in the same order.

    Example:
        ```python
        assert list(kerasrec.readers.buffered(lambda: range(3), 2)()) == [0, 1, 2]
        ```
    """
    check_readers(reader)
    size = buffer_limit("size", size)

    def read_ahead() -> Iterator[Any]:
        ready: queue.SimpleQueue[Any] = queue.SimpleQueue()
        room = threading.Semaphore(size)

        def fill() -> None:
            try:
                with opened(reader) as samples:
                    _acquire(room)
                    for sample in samples:
                        ready.put(sample)
                        _acquire(room)
                ready.put(_End(None))
            except BaseException as error:
                ready.put(_End(error))

        worker = Worker(fill)
        try:
            worker.start()
            while True:
                sample = _take(ready)
                if type(sample) is _End:
                    break
                room.release()
                yield sample
            if sample.error is not None:
                raise sample.error
        finally:
            worker.stopping = True
            room.release()
            worker.stop()

    return read_ahead


def xmap_readers(
    mapper: Callable[[Any], Any],
    reader: Reader,
    process_num: int,
    buffer_size: int,
    order: bool = False,
) -> Reader:
    """Applies a function to each sample, in several threads.

    Args:
        mapper: Takes one sample.
        reader: A reader of its arguments.
        process_num: The number of threads.
        buffer_size: How many more samples than that may be read ahead. 0 stands for 1,000.
        order: Whether results keep the reader's order. If not, they come as they finish.

    Returns:
        A reader of the function's results.

    Example:
        ```python
        sizes = kerasrec.readers.xmap_readers(abs, lambda: [-1, 2, -3], 2, 8, order=True)
        assert list(sizes()) == [1, 2, 3]
        ```
    """
    check_readers(reader)
    threads = checked_count("process_num", process_num, 1)
    # One more sample is in flight: the one that the consumer waits for.
    window = threads + buffer_limit("buffer_size", buffer_size) - 1

    def mapped() -> Iterator[Any]:
        pool = ThreadPoolExecutor(threads, thread_name_prefix="kerasrec-reader")
        finished: queue.SimpleQueue[Future[Any]] = queue.SimpleQueue()
        # Python runs a pool's whole backlog before it exits, so the backlog is kept short.
        backlog = threading.Semaphore(2 * threads)

        def submitted() -> Iterator[Future[Any]]:
            with opened(reader) as samples:
                for sample in samples:
                    _acquire(backlog)
                    future = _submit(pool, mapper, sample)
                    future.add_done_callback(lambda _: backlog.release())
                    if not order:
                        future.add_done_callback(finished.put)
                    yield future

        try:
            with opened(buffered(submitted, window)) as futures:
                for future in futures:
                    if order:
                        future.add_done_callback(finished.put)
                    yield _take(finished).result()
        finally:
            # A thread of the pool cannot wait for itself, if it is there that garbage is collected.
            with contextlib.suppress(RuntimeError):
                pool.shutdown(cancel_futures=True)

    return mapped


def _submit(pool: ThreadPoolExecutor, mapper: Callable[[Any], Any], sample: Any) -> Future[Any]:
    try:
        return pool.submit(mapper, sample)
    except RuntimeError:
        # Pools take no work once the main thread has ended, but another thread may still read.
        future: Future[Any] = Future()
        future.set_result(mapper(sample))
        return future


def _acquire(semaphore: threading.Semaphore) -> None:
    while not semaphore.acquire(timeout=POLL_SECONDS):
        raise_if_stopped()
    raise_if_stopped()


def _take(source: queue.SimpleQueue[Any]) -> Any:
    while True:
        try:
            return source.get(timeout=POLL_SECONDS)
        except queue.Empty:
            raise_if_stopped()
