"""Short timed runs of a pipeline, alone or under a model that is put back as it was."""

import contextlib
import re
import sys
import time
import warnings
from collections.abc import Iterator, Mapping
from typing import Any

import keras
import numpy as np

from kerasrec import loading
from kerasrec.builders import state_of
from kerasrec.core import machine
from kerasrec.core.errors import DataWarning, KerasrecError, OptionError
from kerasrec.features.feature import active_steps
from kerasrec.interop import torch_state
from kerasrec.interop.op_errors import is_out_of_memory
from kerasrec.pipeline.batching import Pipeline
from kerasrec.pipeline.datasets import dataset_of, pipeline_for

_SAMPLE_BATCHES = 8
_SAMPLE_BYTES = 16 << 20
_WARM_UP_STEPS = 2
_FEWEST_TIMED_STEPS = 3
_BOLD = re.compile(r"\x1b\[[01]m")


class Bench:
    """Makes endless pipelines over a sample of a split, which behave as the whole would."""

    def __init__(self, source: loading.Source, options: Mapping[str, Any]) -> None:
        builder, keywords = loading.builder_and_options(source, options)
        preset = state_of(builder).preset()
        split = keywords.pop("split", None) or preset.split
        split = split[0] if isinstance(split, list | tuple) else split
        self.whole = pipeline_for(state_of(builder).reader, split, preset, keywords, place=0)
        self.whole.release()

    def pipeline(self, **changes: Any) -> Pipeline:
        options = self.whole.options.model_copy(
            update={"repeat": None, "drop_remainder": True, "shard": None, **changes}
        )
        everything = self.whole.numbers
        options.batch_size = min(options.batch_size, len(everything))
        wanted = _SAMPLE_BATCHES * options.batch_size
        if not self.whole.loader.is_heavy:
            wanted = max(wanted, _SAMPLE_BYTES // self.whole.example_bytes)
        count = min(wanted, len(everything)) // options.batch_size * options.batch_size
        numbers = np.sort(np.random.default_rng(0).choice(everything, count, replace=False))
        if options.cache not in (False, "disk", "persistent"):
            # The sample's cache gets the sample's share, so it hits as often as the real one.
            is_shared = isinstance(options.cache, bool | str)
            budget = machine.free_memory() // 4 if is_shared else int(options.cache)
            working = min(self.whole.loader.working_bytes, budget)
            options.cache = max(working + (budget - working) * count // len(everything), 2)
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", DataWarning)
            return Pipeline(self.whole.reader, numbers, options)

    def warm_pipeline(self, **changes: Any) -> Pipeline:
        """A pipeline as it is after its first epoch."""
        pipeline = self.pipeline(**changes)
        if pipeline.options.cache:
            _load_an_epoch(pipeline)
        return pipeline

    def could_be_uint8(self) -> bool:
        """Whether the images fit uint8. Only running a user's function shows what it returns."""
        images = self.whole.loader.preprocessor.images
        if not images or any(each.gives_floats for each in images):
            return False
        if active_steps(self.whole.options):
            try:
                _load_an_epoch(self.pipeline(dtype="uint8", cache=False))
            except KerasrecError:
                return False
        return True


def _load_an_epoch(pipeline: Pipeline) -> None:
    steps = pipeline.sampler.steps
    # A light sample has a bounded size but may be thousands of batches.
    at_once = 1 if pipeline.loader.is_heavy else steps
    for step in range(0, steps, at_once):
        pipeline.load(0, step, step + at_once)


def input_rate(pipeline: Pipeline, seconds: float) -> float:
    """Examples a second from the pipeline alone."""
    batches = iter(dataset_of(pipeline))
    for _ in range(_WARM_UP_STEPS):
        next(batches)
    # Enough steps to drain what was prefetched meanwhile.
    fewest = 4 * machine.usable_cores() + 4
    steps, started = 0, time.perf_counter()
    while steps < fewest or time.perf_counter() - started < seconds:
        next(batches)
        steps += 1
    return steps * pipeline.sampler.batch_size / (time.perf_counter() - started)


class Loan:
    """A compiled model, lent for trials. They share one traced step, which the owner never sees."""

    def __init__(self, model: keras.Model) -> None:
        if not getattr(model, "compiled", False) or getattr(model, "optimizer", None) is None:
            raise OptionError("The model must be compiled with an optimizer: call `model.compile`.")
        self.model = model
        self._optimizer, self._step = model.optimizer, model.train_function
        self._history = getattr(model, "history", None)

    def __enter__(self) -> "Loan":
        self._start_afresh()
        return self

    def __exit__(self, *_: object) -> None:
        model = self.model
        model.optimizer, model.train_function = self._optimizer, self._step
        model.history, model.stop_training = self._history, False

    @contextlib.contextmanager
    def trial(self) -> Iterator[None]:
        """Puts every variable back afterwards."""
        model = self.model
        variables = torch_state.variables_and_buffers(model)
        variables += [*model.metrics_variables, *model.optimizer.variables]
        generators = torch_state.generator_states()
        values = [np.array(keras.ops.convert_to_numpy(variable)) for variable in variables]
        was_built = model.optimizer.built
        try:
            yield
        except BaseException:
            if not was_built:
                # The twin is half built or, on JAX, has lost its variables to the failed step.
                self._start_afresh()
            raise
        finally:
            torch_state.drop_gradients(model)
            torch_state.set_generator_states(generators)
            model.reset_metrics()
            for variable, value in zip(variables, values, strict=True):
                variable.assign(value)

    def _start_afresh(self) -> None:
        self.model.train_function = None
        if not self._optimizer.built:
            # Building cannot be undone, so a twin is built instead.
            self.model.optimizer = type(self._optimizer).from_config(self._optimizer.get_config())


def training_rate(loan: Loan, dataset: Any, batch_size: int, seconds: float) -> float:
    """Examples a second through `fit`. The model's state is put back whatever happens."""
    model, stopwatch, outer = loan.model, _Stopwatch(seconds), sys.exc_info()[1]
    try:
        if not model.built:
            model(keras.tree.map_structure(lambda x: x[:1].numpy(), next(iter(dataset))[0]))
        with loan.trial():
            model.fit(
                dataset, steps_per_epoch=1 << 30, verbose=0, shuffle=False, callbacks=[stopwatch]
            )
    except ValueError as error:
        if is_out_of_memory(error, outer=outer):
            raise
        shapes = keras.tree.map_structure(lambda spec: str(spec.shape), dataset.element_spec)
        raise OptionError(
            f"The model cannot train on batches of shape {shapes}. Pass the options that you "
            f"train it with, such as `image_size`. Keras said: {_BOLD.sub('', str(error))}"
        ) from error
    return stopwatch.steps_per_second * batch_size


class _Stopwatch(keras.callbacks.Callback):
    def __init__(self, seconds: float) -> None:
        super().__init__()
        self._seconds = seconds
        self._marks: list[tuple[int, float]] = []
        self.steps_per_second = 0.0

    def on_train_batch_end(self, batch: int, logs: Any = None) -> None:
        # Reading the loss waits for the device. The first steps compile, and are not counted.
        [float(value) for value in (logs or {}).values() if np.ndim(value) == 0]
        self._marks.append((batch, time.perf_counter()))
        if len(self._marks) >= _WARM_UP_STEPS + _FEWEST_TIMED_STEPS:
            (first, started), (last, now) = self._marks[_WARM_UP_STEPS - 1], self._marks[-1]
            self.steps_per_second = (last - first) / (now - started)
            self.model.stop_training = now - started >= self._seconds
