"""Which examples each step of each epoch gets: arithmetic on indices, with no data read.

`select` turns a `split` into record numbers, once. A `Sampler` then gives the positions among them
for any seed and epoch. Both are made of stages, each a pure function from indices to indices, so a
new way to choose or order examples is one more stage.
"""

import dataclasses
import functools
import re
import threading
from collections.abc import Callable

import numpy as np

from kerasrec.core import seeds
from kerasrec.core.errors import OptionError, brief, unknown
from kerasrec.core.pipeline_options import PipelineOptions
from kerasrec.core.splits import TRAIN, VALIDATION, usual_split
from kerasrec.pipeline.proportions import Proportions
from kerasrec.records.store import Store

_BOUND = r"\s*(-?[0-9]{1,18}(?:\.[0-9]+)?%|-?[0-9]{1,18})?\s*"
_PART = re.compile(rf"\s*([\w-]+)\s*(\[{_BOUND}:{_BOUND}\])?\s*")
# Users hold out data by slicing, so this order may never change.
_SLICING_SEED = 0x6B65726173726563
_BUFFER_BYTES = 256 << 20
_MOST_BUFFERED_EXAMPLES = 1 << 17
_RUNS_PER_WINDOW = 256
# A window is the job of one worker of a service, so even a small dataset needs several.
_FEWEST_SERVICE_WINDOWS = 16


@dataclasses.dataclass
class Draw:
    """The seed and the epoch, which are all that a stage may depend on."""

    seed: int = 0
    epoch: int = 0

    @functools.cached_property
    def rng(self) -> np.random.Generator:
        """Stages share it, so a new stage that draws from it changes every later stage's result."""
        return self.own_rng("order")

    def own_rng(self, purpose: str) -> np.random.Generator:
        return np.random.default_rng(seeds.derive(self.seed, self.epoch, purpose))


Stage = Callable[[np.ndarray, Draw], np.ndarray]


def composed(*stages: Stage) -> Stage:
    def in_turn(indices: np.ndarray, draw: Draw) -> np.ndarray:
        for stage in stages:
            indices = stage(indices, draw)
        return indices

    return in_turn


def sliced(start: int | None, stop: int | None) -> Stage:
    """Keeps a part that is spread over the whole, and is the same for every seed and epoch."""

    def part(indices: np.ndarray, _: Draw) -> np.ndarray:
        ranked = np.argsort(seeds.spread(_SLICING_SEED, np.arange(len(indices))))
        return indices[np.sort(ranked[start:stop])]

    return part


def first(count: int) -> Stage:
    return lambda indices, _: indices[:count]


def sharded(index: int, workers: int, unbroken: bool = False) -> Stage:
    """Keeps one worker's share: every nth index, or an unbroken part."""
    if unbroken:
        return lambda indices, _: np.array_split(indices, workers)[index]
    return lambda indices, _: indices[index::workers]


def shuffled(indices: np.ndarray, draw: Draw) -> np.ndarray:
    return draw.rng.permutation(indices)


def drawn(proportions: Proportions, shuffle: bool) -> Stage:
    """Without a shuffle the seed plays no part, since workers need not have been given one."""
    return lambda _, draw: proportions.draws(draw.seed if shuffle else 0, draw.epoch, shuffle)


def bucketed(buckets: np.ndarray, batch_size: int) -> Stage:
    """Puts indices of the same bucket in the same batch, and shuffles the batches."""

    def grouped(indices: np.ndarray, draw: Draw) -> np.ndarray:
        # The short batch stays as drawn; a batch that spans two buckets gets the wider width.
        full, short = np.split(indices, [len(indices) - len(indices) % batch_size])
        batches = full[np.argsort(buckets[full % len(buckets)], kind="stable")].reshape(
            -1, batch_size
        )
        return np.concatenate([draw.rng.permutation(batches).ravel(), short])

    return grouped


def shuffled_in_runs(window: int) -> Stage:
    """Fills each window with runs of neighbours from all along the source, for a stream to read."""
    length = max(window // _RUNS_PER_WINDOW, 1)

    def in_runs(indices: np.ndarray, draw: Draw) -> np.ndarray:
        rng, count = draw.own_rng("runs"), len(indices)
        runs, strata = -(-count // length), window // length
        # A column is one stretch of the source, and a row takes one run from each.
        grid = np.arange(-(-runs // strata) * strata).reshape(strata, -1).T
        chosen = rng.permuted(rng.permuted(grid, axis=0), axis=1).ravel()
        places = (chosen[chosen < runs, None] * length + np.arange(length)).ravel()
        # The shift moves the cuts, so that neighbours part in other epochs.
        return indices[(places[places < count] + rng.integers(count)) % count]

    return in_runs


def within_windows(stage: Stage, window: int, worker: int) -> Stage:
    """Applies a stage that reorders to each window apart, with a seed of its own."""

    def each_window(indices: np.ndarray, draw: Draw) -> np.ndarray:
        result = np.empty_like(indices)
        for start in range(0, len(indices), window):
            own = Draw(seeds.derive(draw.seed, worker, start), draw.epoch)
            result[start : start + window] = stage(indices[start : start + window], own)
        return result

    return each_window


class Sampler:
    """Gives one worker's batches of `count` positions. Only the last batch may be short.

    Args:
        multiple: What the size of the last batch must be a multiple of.
        buckets: A small number for each position. A batch then holds positions of the same one.
        window_steps: How many batches a stream reads together, or None if records are fetched.
        proportions: What an epoch draws, if that is not each position once.

    Attributes:
        size: The number of examples in an epoch.
        steps: The number of batches in an epoch.
        seed_was_drawn: Whether the user left the seed to chance.
    """

    seed_was_drawn = False

    def __init__(
        self,
        count: int,
        batch_size: int,
        *,
        seed: int,
        shuffle: bool,
        training: bool,
        shard: tuple[int, int] = (0, 1),
        multiple: int = 1,
        buckets: np.ndarray | None = None,
        window_steps: int | None = None,
        proportions: Proportions | None = None,
    ) -> None:
        self.proportions = proportions
        self.count, self.batch_size, self.seed = count, batch_size, seed
        self.shuffle, self.shard, self.window_steps = shuffle, shard, window_steps
        index, workers = shard
        if training and count < workers:
            raise OptionError(
                f"shard={shard} leaves some workers with none of the {count:,} examples, and in "
                "training each must take the same number of steps. Use fewer workers."
            )
        size = len(range(index, count, workers))
        if training:
            # Workers that wait for each other must all take the steps of the smallest share.
            smallest = self._trimmed(count // workers, multiple)
            size = min(size, -(-smallest // batch_size) * batch_size)
        self.size = self._trimmed(size, multiple)
        self.steps = -(-self.size // batch_size)
        self._served = self.size
        if not self.steps and (training or workers == 1):
            raise OptionError(
                f"{count:,} examples give no batch with batch_size={batch_size}, "
                f"{workers} worker(s) and a last batch that is a multiple of {multiple}. "
                "Lower `batch_size`, or pass drop_remainder=False."
            )
        self._lock = threading.Lock()
        self._stage = self._composition(buckets)
        self.forget()

    def positions(self, epoch: int) -> np.ndarray:
        """The epoch's positions, batch after batch."""
        return self.batches(epoch, 0, self.steps)

    def batches(self, epoch: int, first_step: int, stop_step: int) -> np.ndarray:
        """The positions of these steps' batches, end to end."""
        draws = self.draws(epoch, first_step, stop_step)
        return draws % self.count if self.proportions else draws

    def draws(self, epoch: int, first_step: int, stop_step: int) -> np.ndarray:
        """As `batches`, with `count` added for each earlier draw of a position in this epoch."""
        with self._lock:
            draws = self._recent(epoch if self.shuffle or self.proportions else 0)
        served = (
            draws[: self._served] if self._served <= self.size else np.resize(draws, self._served)
        )
        return served[first_step * self.batch_size : stop_step * self.batch_size]

    def divide_last_batch(self, multiple: int, alike: bool = False) -> None:
        """Makes the last batch a multiple of `multiple` from now on, while `steps` stays.

        It is trimmed or, if that would empty it, filled up from the start of the epoch. `alike`
        gives it the same size on every worker.
        """
        size = min(self.size, self.count // self.shard[1]) if alike else self.size
        last = size % self.batch_size
        self._served = size - last + (last and max(last - last % multiple, multiple))

    def reseed(self, seed: int) -> None:
        self.seed = seed
        self.forget()

    def forget(self) -> None:
        """Frees the positions of the latest epochs, which are otherwise kept."""
        self._recent = functools.lru_cache(2)(self._positions)

    def _trimmed(self, size: int, multiple: int) -> int:
        return size - size % self.batch_size % multiple

    def _positions(self, epoch: int) -> np.ndarray:
        return self._stage(np.arange(self.count), Draw(self.seed, epoch))

    def _drawing(self) -> list[Stage]:
        return [drawn(self.proportions, self.shuffle)] if self.proportions else []

    def _composition(self, buckets: np.ndarray | None) -> Stage:
        index, workers = self.shard
        if not self.shuffle:
            return composed(*self._drawing(), sharded(index, workers), first(self.size))
        grouping = [] if buckets is None else [bucketed(buckets, self.batch_size)]
        window = (self.window_steps or self.count) * self.batch_size
        if self.count <= window:
            order = self._drawing() or [shuffled]
            return composed(*order, sharded(index, workers), first(self.size), *grouping)
        return composed(
            shuffled_in_runs(window),
            # A worker then reads no record of another's.
            sharded(index, workers, unbroken=True),
            first(self.size),
            within_windows(composed(shuffled, *grouping), window, index),
        )


def window_steps(store: Store, count: int, options: PipelineOptions) -> int | None:
    """How many batches are read and shuffled together, if the store is streamed."""
    if not options.streaming:
        return None
    fitting = _BUFFER_BYTES * int(store.first_numbers[-1]) // int(store.first_bytes[-1])
    size = options.shuffle_buffer_size or min(fitting, _MOST_BUFFERED_EXAMPLES)
    if options.service:
        workers = options.shard[1] if options.shard else 1
        size = min(size, count // workers // _FEWEST_SERVICE_WINDOWS)
    return max(size // options.batch_size, 1)


class Clock:
    """Says where each new pass over a dataset starts: at the next epoch, unless it is pinned.

    Attributes:
        pinned: An epoch and a step for the next pass to start at. That pass uses it up, so a run
            that fails cannot leave the dataset repeating one epoch.
        passes: How many passes have started.
        before_pass: Called as each starts.
    """

    def __init__(self, epoch: int, epochs_per_pass: int) -> None:
        self._next, self._stride = epoch, epochs_per_pass
        self._lock = threading.Lock()
        self.pinned: tuple[int, int] | None = None
        self.passes = 0
        self.before_pass: Callable[[], None] = lambda: None

    def start_pass(self) -> tuple[int, int]:
        self.before_pass()
        with self._lock:
            epoch, step = self.pinned or (self._next, 0)
            self._next, self.pinned = epoch + self._stride, None
            self.passes += 1
            return epoch, step


@dataclasses.dataclass(frozen=True)
class Selection:
    """The chosen records' numbers in source order, and the splits that they come from."""

    numbers: np.ndarray
    splits: list[str]
    slices_train: bool


def select(store: Store, split: object) -> Selection:
    """None means "train", or the only split of a store that has just one."""
    if isinstance(split, Selection):
        return split
    if split is None:
        split = TRAIN if len(store.manifest.splits) > 1 else next(iter(store.manifest.splits))
    parts = [_PART.fullmatch(part) for part in split.split("+")] if isinstance(split, str) else []
    if not parts or None in parts:
        raise OptionError(
            f'`split` is a name, a slice such as "train[:80%]", or a sum such as "train+test". '
            f"Received: {brief(split)}."
        )
    chosen, names, slices_train = [], [], False
    for given, is_slice, start, stop in (part.groups() for part in parts if part):
        name = _stored_name(store, given)
        whole = store.numbers(name)
        numbers = np.arange(whole.start, whole.stop)
        if is_slice:
            numbers = sliced(_bound(start, len(whole)), _bound(stop, len(whole)))(numbers, Draw())
            slices_train |= name == TRAIN
        chosen.append(numbers)
        names.append(name)
    numbers = np.concatenate(chosen)
    if not len(numbers):
        raise OptionError(f"split={split!r} selects no example. Widen the slice.")
    if len(set(names)) < len(names) and len(np.unique(numbers)) < len(numbers):
        raise OptionError(f"split={split!r} selects some examples twice. Make its parts disjoint.")
    return Selection(numbers, names, slices_train)


def _stored_name(store: Store, given: str) -> str:
    name = usual_split(given) or given
    if name in store.manifest.splits:
        return name
    hints = {
        VALIDATION: " To hold out part of train, pass validation_split=0.2.",
        TRAIN: ' Pass `split=`, or choose what to train on with path={"train": ...}.',
    }
    raise OptionError(f"{unknown('split', given, store.manifest.splits)}{hints.get(name, '')}")


def _bound(text: str | None, count: int) -> int | None:
    if text is None:
        return None
    if not text.endswith("%"):
        return int(text)
    percent = float(text[:-1])
    if abs(percent) > 100:
        raise OptionError(f"A slice's percentage is from -100 to 100. Received: {text}.")
    return round(count * (percent + 100 if percent < 0 else percent) / 100)
