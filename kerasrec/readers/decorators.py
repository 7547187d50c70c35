"""Readers made from other readers, in the consumer's own thread."""

import contextlib
import itertools
import random
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from kerasrec.core.errors import DataError
from kerasrec.core.seeds import derive
from kerasrec.readers.base import Reader, check_readers, checked_count, opened

_ENDED = object()


class ComposeNotAligned(DataError):
    """Readers that are read side by side differ in length."""


def map_readers(func: Callable[..., Any], *readers: Reader, check_alignment: bool = True) -> Reader:
    """Applies a function to one sample from each reader.

    Args:
        func: Takes as many arguments as there are readers.
        *readers: The readers to read side by side.
        check_alignment: Whether unequal lengths raise `ComposeNotAligned`. If not, it stops at
            the shortest.

    Returns:
        A reader of the function's results.

    Example:
        ```python
        sums = kerasrec.readers.map_readers(lambda a, b: a + b, lambda: [1, 2], lambda: [10, 20])
        assert list(sums()) == [11, 22]
        ```
    """
    check_readers(*readers)

    def mapped() -> Iterator[Any]:
        with opened(lambda: _side_by_side(readers, check_alignment)) as rows:
            for row in rows:
                yield func(*row)

    return mapped


def compose(*readers: Reader, check_alignment: bool = True) -> Reader:
    """Joins one sample from each reader into a flat tuple.

    Args:
        *readers: The readers to read side by side.
        check_alignment: Whether unequal lengths raise `ComposeNotAligned`. If not, it stops at
            the shortest.

    Returns:
        A reader of tuples.

    Example:
        ```python
        rows = kerasrec.readers.compose(lambda: [(1, 2)], lambda: [3])
        assert list(rows()) == [(1, 2, 3)]
        ```
    """

    def flat(*row: Any) -> tuple[Any, ...]:
        return sum((part if isinstance(part, tuple) else (part,) for part in row), ())

    return map_readers(flat, *readers, check_alignment=check_alignment)


def _side_by_side(readers: Sequence[Reader], check_alignment: bool) -> Iterator[tuple[Any, ...]]:
    with contextlib.ExitStack() as stack:
        passes = [stack.enter_context(opened(reader)) for reader in readers]
        if not check_alignment or len(passes) == 1:
            yield from zip(*passes, strict=False)
            return
        for count, row in enumerate(itertools.zip_longest(*passes, fillvalue=_ENDED)):
            if any(sample is _ENDED for sample in row):
                ended = [sample is _ENDED for sample in row]
                raise ComposeNotAligned(
                    f"Reader {ended.index(True)} ended after {count:,} samples, but reader "
                    f"{ended.index(False)} has more. Make their lengths equal, or pass "
                    "`check_alignment=False` to stop at the shortest."
                )
            yield row


def chain(*readers: Reader) -> Reader:
    """Reads one reader after another.

    Args:
        *readers: Each is called only when its turn comes.

    Returns:
        A reader of all their samples.

    Example:
        ```python
        assert list(kerasrec.readers.chain(lambda: [1, 2], lambda: [3])()) == [1, 2, 3]
        ```
    """
    check_readers(*readers)

    def chained() -> Iterator[Any]:
        for reader in readers:
            with opened(reader) as samples:
                yield from samples

    return chained


def shuffle(reader: Reader, buf_size: int, seed: int | None = None) -> Reader:
    """Draws samples at random from a sliding buffer, in a new order on each pass.

    Args:
        reader: The reader to shuffle.
        buf_size: How many samples the buffer holds.
        seed: Fixes the run of orders. Without it they follow Python's `random`, which
            `keras.utils.set_random_seed` sets.

    Returns:
        A reader that yields each sample once.

    Example:
        ```python
        mixed = kerasrec.readers.shuffle(lambda: range(100), 50, seed=0)
        assert sorted(mixed()) == list(range(100))
        ```
    """
    check_readers(reader)
    size = max(checked_count("buf_size", buf_size, 0), 1)
    seeds = None if seed is None else _PassSeeds(checked_count("seed", seed, 0))

    def shuffled() -> Iterator[Any]:
        rng = random.Random(seeds.next() if seeds else random.getrandbits(64))
        with opened(reader) as samples:
            buffer = list(itertools.islice(samples, size))
            for sample in samples:
                place = rng.randrange(size)
                yield buffer[place]
                buffer[place] = sample
        rng.shuffle(buffer)
        yield from buffer

    return shuffled


class _PassSeeds:
    def __init__(self, seed: int) -> None:
        self._seed = seed
        self._passes = itertools.count()

    def next(self) -> int:
        return derive(self._seed, "shuffle", next(self._passes))

    def __reduce__(self) -> tuple[Any, ...]:
        # A child process gets a new copy for each pass, which would otherwise repeat the first.
        return _PassSeeds, (self.next(),)


def firstn(reader: Reader, n: int) -> Reader:
    """Keeps the first samples, and reads no more than those.

    Args:
        reader: The reader to cut short.
        n: How many samples to keep.

    Returns:
        A reader of at most `n` samples.

    Example:
        ```python
        assert list(kerasrec.readers.firstn(lambda: range(100), 2)()) == [0, 1]
        ```
    """
    check_readers(reader)
    n = checked_count("n", n, 0)

    def first() -> Iterator[Any]:
        with opened(reader) as samples:
            yield from itertools.islice(samples, n)

    return first


def batch(reader: Reader, batch_size: int, drop_last: bool = False) -> Reader:
    """Groups samples into lists.

    Args:
        reader: A reader of single samples.
        batch_size: The samples in a list.
        drop_last: Whether to leave out a shorter last list.

    Returns:
        A reader of lists.

    Example:
        ```python
        assert list(kerasrec.readers.batch(lambda: range(3), 2)()) == [[0, 1], [2]]
        ```
    """
    check_readers(reader)
    size = checked_count("batch_size", batch_size, 1)

    def batched() -> Iterator[list[Any]]:
        with opened(reader) as samples:
            while group := list(itertools.islice(samples, size)):
                if len(group) == size or not drop_last:
                    yield group

    return batched


def cache(reader: Reader) -> Reader:
    """Keeps the first complete pass in memory and serves later passes from there.

    Args:
        reader: A reader whose samples fit in memory.

    Returns:
        A reader of the same samples.

    Example:
        ```python
        once = iter([1, 2])
        kept = kerasrec.readers.cache(lambda: once)
        assert list(kept()) == list(kept()) == [1, 2]
        ```
    """
    check_readers(reader)
    kept: list[Any] | None = None

    def cached() -> Iterator[Any]:
        nonlocal kept
        if kept is not None:
            yield from kept
            return
        seen = []
        with opened(reader) as samples:
            for sample in samples:
                seen.append(sample)
                yield sample
        kept = seen

    return cached


class Fake:
    """Repeats a reader's first sample, to time a model without its input.

    Example:
        ```python
        assert list(kerasrec.readers.Fake()(lambda: [7, 8], 3)()) == [7, 7, 7]
        ```
    """

    def __call__(self, reader: Reader, data_num: int) -> Reader:
        """Reads the first sample once, and repeats it.

        Args:
            reader: A reader of at least one sample.
            data_num: How many times each pass yields it.

        Returns:
            A reader of `data_num` samples.
        """
        first = cache(firstn(reader, 1))
        count = checked_count("data_num", data_num, 0)

        def repeated() -> Iterator[Any]:
            samples = list(first())
            if not samples:
                raise DataError("Fake repeats a reader's first sample, but the reader is empty.")
            yield from itertools.repeat(samples[0], count)

        return repeated
