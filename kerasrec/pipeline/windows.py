"""An order that suits streaming: each window of an epoch is a few hundred runs of neighbours."""

from typing import Any

import numpy as np

from kerasrec.core import seeds
from kerasrec.core.pipeline_options import PipelineOptions
from kerasrec.pipeline.order import Order
from kerasrec.records.store import Store

_BUFFER_BYTES = 256 << 20
_MOST_BUFFERED_EXAMPLES = 1 << 17
_RUNS_PER_WINDOW = 256
# A window is the job of one worker of a service, so even a small dataset needs several.
_FEWEST_SERVICE_WINDOWS = 16


def window_steps(store: Store, count: int, options: PipelineOptions) -> int:
    """How many batches are read and shuffled together."""
    fitting = _BUFFER_BYTES * int(store.first_numbers[-1]) // int(store.first_bytes[-1])
    size = options.shuffle_buffer_size or min(fitting, _MOST_BUFFERED_EXAMPLES)
    if options.service:
        workers = options.shard[1] if options.shard else 1
        size = min(size, count // workers // _FEWEST_SERVICE_WINDOWS)
    return max(size // options.batch_size, 1)


class WindowedOrder(Order):
    """Each window draws its runs from all along the source, so a sorted source arrives mixed."""

    def __init__(self, count: int, batch_size: int, *, window_steps: int, **others: Any) -> None:
        super().__init__(count, batch_size, **others)
        self.window_steps = window_steps

    def _positions(self, epoch: int) -> np.ndarray:
        window = self.window_steps * self.batch_size
        if not self.shuffle or self.count <= window:
            return super()._positions(epoch)
        index, workers = self.shard
        # Unbroken parts, so that a worker reads no record of another's.
        positions = np.array_split(self._in_runs(epoch, window), workers)[index][: self.size]
        for start in range(0, self.size, window):
            part = positions[start : start + window]
            within = Order(
                len(part),
                self.batch_size,
                seed=seeds.derive(self.seed, index, start),
                shuffle=True,
                training=False,
                buckets=None if self._buckets is None else self._buckets[part],
            )
            part[:] = part[within.positions(epoch)]
        return positions

    def _in_runs(self, epoch: int, window: int) -> np.ndarray:
        rng = np.random.default_rng(seeds.derive(self.seed, epoch, "runs"))
        length = max(window // _RUNS_PER_WINDOW, 1)
        runs, strata = -(-self.count // length), window // length
        # A column is one stretch of the source, and a row takes one run from each.
        grid = np.arange(-(-runs // strata) * strata).reshape(strata, -1).T
        chosen = rng.permuted(rng.permuted(grid, axis=0), axis=1).ravel()
        positions = (chosen[chosen < runs, None] * length + np.arange(length)).ravel()
        # The shift moves the cuts, so that neighbours part in other epochs.
        return (positions[positions < self.count] + rng.integers(self.count)) % self.count
