"""Finds, by measuring, the settings under which a model trains fastest."""

import sys
import time
from typing import Any

import keras

from kerasrec import loading
from kerasrec.core import machine
from kerasrec.core.errors import KerasrecError, OptionError, brief
from kerasrec.interop.op_errors import is_out_of_memory
from kerasrec.interop.tracebacks import public_entry
from kerasrec.pipeline import devices
from kerasrec.pipeline.datasets import dataset_of
from kerasrec.tuning import trials

_LARGEST_BATCH = 4096
# A smaller gain is within the noise of a short trial.
_WORTHWHILE = 1.05
_TRIALS_PLANNED = 24
_BATCH_SHARE_OF_TIME = 0.6


@public_entry
def autotune(
    model: keras.Model, source: loading.Source, *, time_budget: float = 60, **options: Any
) -> dict[str, Any]:
    """Returns the fastest settings that it found, as keywords for `load`.

    It times short training runs, and then restores the weights and the optimizer. The
    batch size is chosen for speed alone, so revisit the learning rate if it changes much.

    Args:
        model: A compiled Keras model.
        source: As for `load`.
        time_budget: The seconds to spend, not counting preparing the data. A trial that would
            overrun is not started, except that the search goes on until one trial has succeeded.
        **options: As for `load`. A setting given here is not tuned.

    Returns:
        `batch_size`, `parallelism`, `prefetch`, `cache`, `device` and, for images, `dtype`.

    Example:
        ```python
        model = keras.Sequential([keras.layers.Flatten(), keras.layers.Dense(4, "softmax")])
        model.compile("adam", "sparse_categorical_crossentropy")
        dataset = kerasrec.load("shapes", **kerasrec.autotune(model, "shapes", time_budget=2))
        ```
    """
    if (
        isinstance(time_budget, bool)
        or not isinstance(time_budget, int | float)
        or time_budget <= 0
    ):
        raise OptionError(f"`time_budget` is a number of seconds. Received: {brief(time_budget)}.")
    bench = trials.Bench(source, options)
    with trials.Loan(model) as loan:
        search = _Search(loan, bench, time_budget)
        search.start(may_shrink="batch_size" not in options)
        if "batch_size" not in options:
            search.grow_batch()
        for name, value in _alternatives(model, bench):
            if name not in options:
                search.consider(name, value)
    return search.best


class _Search:
    """Changes one setting at a time, and keeps what is clearly faster."""

    def __init__(self, loan: trials.Loan, bench: trials.Bench, budget: float) -> None:
        self._loan, self._bench, self._budget = loan, bench, budget
        self._started = time.monotonic()
        self._longest_trial = self._best_rate = 0.0
        self._too_large = _LARGEST_BATCH + 1
        names = ["batch_size", "parallelism", "prefetch", "cache", "device"]
        names += ["dtype"] if bench.whole.reader.has_image else []
        self.best = {name: getattr(bench.whole.options, name) for name in names}

    def start(self, may_shrink: bool) -> None:
        if may_shrink:
            self.best["batch_size"] = min(self.best["batch_size"], len(self._bench.whole.numbers))
        while not (rate := self._rate(self.best)):
            size = self._too_large = self.best["batch_size"]
            if size == 1 or not may_shrink:
                raise KerasrecError(
                    f"The model runs out of memory at batch_size={size}. Use smaller inputs, a "
                    "smaller model or mixed precision, or leave `batch_size` to be tuned."
                )
            self.best["batch_size"] = size // 2
        self._best_rate = rate

    def grow_batch(self) -> None:
        whole = self._bench.whole
        # The host must hold the sample and the batches in flight, too.
        fits_host = machine.free_memory() // (
            8 * (machine.usable_cores() + 4) * whole.example_bytes
        )
        largest = min(self._too_large - 1, len(whole.numbers), fits_host)
        size, misses = 2 * self.best["batch_size"], 0
        while size <= largest and misses < 2 and self._has_time(_BATCH_SHARE_OF_TIME, growth=2):
            rate = self._rate(self.best | {"batch_size": size})
            if not rate:
                break
            misses = 0 if self._keep_if_faster("batch_size", size, rate) else misses + 1
            size *= 2

    def consider(self, name: str, value: Any) -> None:
        if value != self.best[name] and self._has_time():
            self._keep_if_faster(name, value, self._rate(self.best | {name: value}))

    def _keep_if_faster(self, name: str, value: Any, rate: float) -> bool:
        is_faster = rate > _WORTHWHILE * self._best_rate
        if is_faster:
            self.best[name], self._best_rate = value, rate
        return is_faster

    def _has_time(self, share: float = 1, growth: float = 1.2) -> bool:
        expected_end = time.monotonic() - self._started + growth * self._longest_trial
        return expected_end <= share * self._budget

    def _rate(self, settings: dict[str, Any]) -> float:
        """Examples a second, or 0 if memory ran out."""
        started, outer = time.monotonic(), sys.exc_info()[1]
        try:
            pipeline = self._bench.warm_pipeline(**settings)
            seconds = min(self._budget / _TRIALS_PLANNED, 3)
            return trials.training_rate(
                self._loan, dataset_of(pipeline), pipeline.sampler.batch_size, seconds
            )
        except Exception as error:
            has_grown = settings["batch_size"] > self.best["batch_size"]
            if is_out_of_memory(error, outer=outer, smaller_worked=has_grown):
                return 0
            raise
        finally:
            self._longest_trial = max(self._longest_trial, time.monotonic() - started)


def _alternatives(model: keras.Model, bench: trials.Bench) -> list[tuple[str, Any]]:
    """What to try, the likeliest gains first."""
    loader, cores = bench.whole.loader, machine.usable_cores()
    found: list[tuple[str, Any]] = []
    if _casts_inputs(model) and bench.could_be_uint8():
        found.append(("dtype", "uint8"))
    found += [("device", name) for name in devices.usable_gpus()[:1]]
    # What a persistent cache saves later processes does not show in a trial, so it stays.
    is_persistent = bench.whole.options.cache == "persistent"
    if bench.whole.options.cache is not False and loader.is_heavy and not is_persistent:
        sample = bench.warm_pipeline()
        if 0 < sample.loader.cached < len(sample.numbers):
            found.append(("cache", "disk"))
    found += [("parallelism", count) for count in dict.fromkeys([cores, max(cores // 2, 1)])]
    found += [("prefetch", 2), ("prefetch", 8)]
    return found if is_persistent else [*found, ("cache", False)]


def _casts_inputs(model: keras.Model) -> bool:
    """A float `keras.Input` casts uint8. Other models would do uint8 arithmetic, which wraps."""
    inputs = getattr(model, "inputs", None)
    return bool(inputs) and all("float" in str(each.dtype) for each in inputs or ())
