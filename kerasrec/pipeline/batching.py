"""One selection of a store under one set of options, with all defaults settled."""

import math
from collections.abc import Callable

import numpy as np

from kerasrec.core import seeds
from kerasrec.core.pipeline_options import PipelineOptions
from kerasrec.features.feature import Arrays
from kerasrec.features.reading import StoreReader
from kerasrec.pipeline import devices
from kerasrec.pipeline.loader import Loader
from kerasrec.pipeline.proportions import Proportions
from kerasrec.pipeline.sampler import Clock, Sampler, window_steps
from kerasrec.records.claims import claim


class Pipeline:
    """A batch is a pure function of (seed, epoch, step): `load` computes it."""

    def __init__(
        self,
        reader: StoreReader,
        numbers: np.ndarray,
        options: PipelineOptions,
        proportions: Proportions | None = None,
    ) -> None:
        assert options.seed is not None
        self.reader, self.store = reader, reader.store
        self.numbers, self.options = numbers, options
        # Where the splits have options of their own, it gives another split outside training.
        self.for_split: Callable[[str], Pipeline] | None = None
        self._claim = claim(reader.store.path)
        self.loader = Loader(reader, numbers, options)
        if proportions:
            self.loader.any_position = proportions.any_position
        self.clock = Clock(options.initial_epoch, options.repeat or 1)
        self.sampler = Sampler(
            len(numbers),
            options.batch_size,
            seed=options.seed,
            shuffle=bool(options.shuffle),
            training=bool(options.training),
            shard=options.shard or (0, 1),
            multiple=devices.last_batch_multiple(options),
            buckets=self.loader.buckets(),
            window_steps=window_steps(reader.store, len(numbers), options),
            proportions=proportions,
        )

    @property
    def example_bytes(self) -> int:
        fields = self.loader.fields.values()
        return sum(math.prod(shape) * np.dtype(dtype).itemsize for shape, dtype in fields)

    def load(self, epoch: int, first_step: int, stop_step: int) -> Arrays:
        """The arrays of these steps' batches, end to end."""
        draws = self.sampler.draws(epoch, first_step, stop_step)
        if not self.sampler.proportions:
            return self.loader.load(draws, self.seeds(epoch, self.numbers[draws]))
        repeats, positions = np.divmod(draws, len(self.numbers))
        # A repeat takes a number that no record has, and so is augmented in another way.
        numbers = self.numbers[positions] + repeats * self.store.first_numbers[-1]
        return self.loader.load(positions, self.seeds(epoch, numbers))

    def seeds(self, epoch: int, numbers: np.ndarray) -> np.ndarray | None:
        """Each record's seed. Outside training it is the same in every epoch."""
        if not self.loader.is_random:
            return None
        varying = epoch if self.options.training else 0
        return seeds.spread(seeds.derive(self.sampler.seed, varying, "examples"), numbers)

    def release(self) -> None:
        """Frees what is large. TensorFlow keeps every callback, and so the pipeline, for ever."""
        self.loader.release()
        self.sampler.forget()
        self.store.release()
        self._claim = None
