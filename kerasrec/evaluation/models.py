"""Calls a Keras model, or any function, on batches, and reads its outputs for each target."""

import contextlib
import sys
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, TypeVar

import numpy as np

from kerasrec.core.errors import OptionError, brief, listed
from kerasrec.evaluation.answers import Answer
from kerasrec.evaluation.batches import Batch, filled, mapped
from kerasrec.evaluation.targets import Target
from kerasrec.evaluation.targets.target import NotProbabilities
from kerasrec.interop.tracebacks import CodeError
from kerasrec.preparing.progress import progress_bar

Result = TypeVar("Result")
# A batch, and what each target's `read` made of the outputs.
Guessed = tuple[Batch, list[Any]]

_QUIET_SECONDS = 2


class ModelError(CodeError, OptionError):
    """A Keras model could not take a batch."""


def require_model(model: Any) -> None:
    if not callable(model) or isinstance(model, type):
        raise OptionError(
            "`model` comes first, and is a Keras model or a function from a batch of inputs to "
            f"outputs. Open a saved one with keras.saving.load_model. Received: {brief(model)}."
        )


class Model:
    """A model with the targets that it answers. Keep it, and nothing is traced twice.

    Every batch that the model gets has `batch_size` rows, since a compiled function is made anew
    for another size, and KerasHub's detectors fail on one.
    """

    def __init__(self, model: Any, targets: Sequence[Target], batch_size: int) -> None:
        require_model(model)
        self.targets, self._size = targets, batch_size
        self._call: Callable[[Any], Any] = model
        self._keras: Any = None
        self._copies, self._names = 1, [each.name for each in targets]
        # A function may not need Keras, which takes seconds to import.
        if "keras" in sys.modules and isinstance(model, sys.modules["keras"].Model):
            self._suit_keras(model)

    def _suit_keras(self, model: Any) -> None:
        from kerasrec.interop import keras_models

        self._keras, self._copies = model, keras_models.copies_of_outputs(model)
        detector = keras_models.HubDetector.of(model)
        for target in self.targets if detector else ():
            target.suit_detector(detector)
        predict = detector or model.predict_on_batch

        def call(inputs: Any) -> Any:
            try:
                lent = mapped(keras_models.without_copy, inputs)
                return predict(keras_models.wanted_inputs(model, lent))
            except Exception as error:
                given = mapped(lambda rows: f"{rows.dtype} {[*rows.shape]}", inputs)
                raise ModelError(
                    f"The model failed on a batch of {given}. If it was trained on another size "
                    "or vocabulary, pass its training data or its Preprocessor as `like=`. "
                    f"{type(error).__name__}: {keras_models.cause_of(error)}"
                ) from error

        self._call = call

    def run(
        self,
        batches: Iterable[Batch],
        collect: Callable[[Iterator[Guessed]], Result],
        title: str | None = None,
        total: int | None = None,
    ) -> Result:
        """Gives `collect` every batch with its guesses, and returns what that returns.

        All batches are read alike. Outputs that looked like probabilities may later prove to be
        logits, and then all starts again: `batches` must be iterable twice, and `collect` must
        keep nothing from an unfinished call. With a `title`, a long run shows its progress.
        """
        for target in self.targets:
            target.gives_logits = None
        while True:
            guessed = self._guessed(batches, title, total)
            with contextlib.suppress(NotProbabilities), contextlib.closing(guessed):
                return collect(guessed)

    def answers(self, guessed: Iterable[Guessed]) -> Iterator[Answer]:
        """The answers in what `run` gives. With several targets, each is under its name."""
        for batch, guesses in guessed:
            for position, name in enumerate(batch.ids):
                pairs = zip(self.targets, guesses, strict=True)
                parts = {target.name: target.answer(own, position) for target, own in pairs}
                if len(self.targets[0].declared) == 1:
                    yield Answer(id=name, **parts[self._names[0]])
                else:
                    yield Answer({"id": name} | {key: Answer(own) for key, own in parts.items()})

    def _guessed(self, batches: Iterable[Batch], title: str | None, total: int | None) -> Any:
        bar, done, started = None, 0, time.monotonic()
        with contextlib.ExitStack() as stack:
            for batch in batches:
                outputs = self._outputs(batch, is_first=not done)
                for target in self.targets:
                    target.may_change_reading = not done
                pairs = zip(self.targets, outputs, strict=True)
                yield batch, [target.read(own, batch) for target, own in pairs]
                done += len(batch.ids)
                if bar:
                    bar.advance(bar.task_ids[0], len(batch.ids))
                elif title and done != total and time.monotonic() - started > _QUIET_SECONDS:
                    bar = stack.enter_context(progress_bar())
                    bar.add_task(title, total=total, completed=done)
                    # The rate would otherwise count what is done, but not the time that it took.
                    bar.tasks[0].start_time = bar.get_time() - (time.monotonic() - started)

    def _outputs(self, batch: Batch, is_first: bool) -> list[Any]:
        """Each target's outputs, as arrays with a row for each example."""
        count = len(batch.ids)
        size = max(self._size, count)
        outputs = self._call(filled(batch.inputs, count, size))
        keys = self._keys(outputs, size)
        if is_first and self._keras is not None:
            from kerasrec.interop.keras_models import gives_logits

            for target, key in zip(self.targets, keys, strict=True):
                if target.gives_logits is None:
                    target.gives_logits = gives_logits(self._keras, key, target.name)

        def cut(target: Target, value: Any) -> Any:
            if isinstance(value, Mapping):
                return {key: cut(target, value[key]) for key in target.keys if key in value}
            rows = _as_arrays(value)
            is_batch = isinstance(rows, list) or rows.ndim > 0
            if not is_batch or len(rows) not in (count, size, size * self._copies):
                found = f"{len(rows):,} rows" if is_batch else brief(value)
                raise target.misfit(f"{found} for a batch of {size:,}", "Give one row an example.")
            return rows[:count]

        parts = (outputs if key is None else outputs[key] for key in keys)
        return [*map(cut, self.targets, parts)]

    def _keys(self, outputs: Any, size: int) -> Sequence[Any]:
        """Where in the outputs each target's part is. None stands for all of them."""
        names, declared = self._names, self.targets[0].declared
        if isinstance(outputs, Mapping) and self.targets[0].keys and len(declared) == 1:
            return names if isinstance(outputs.get(names[0]), Mapping) else [None]
        if isinstance(outputs, Mapping) and outputs.keys() >= set(names):
            return names
        is_list = isinstance(outputs, list | tuple)
        if is_list and self._keras is not None:
            from kerasrec.interop.keras_models import output_names

            own = output_names(self._keras)
            if len(own) == len(outputs) and set(own) >= set(names):
                return [*map(own.index, names)]
        # A plain list may also be the rows of one output.
        may_be_rows = is_list and self._keras is None and len(declared) == 1
        if is_list and len(outputs) == len(declared):
            first = _as_arrays(outputs[0]) if may_be_rows else ()
            if not may_be_rows or (size > 1 and np.shape(first)[:1] == (size,)):
                return [*map(declared.index, names)]
        if len(declared) == 1:
            if isinstance(outputs, Mapping) and len(outputs) == 1:
                return [*outputs]
            is_rows = may_be_rows and (isinstance(outputs, list) or len(outputs) == size)
            if is_rows or not (is_list or isinstance(outputs, Mapping)):
                return [None]
        found = (
            f"the outputs {listed(outputs)}"
            if isinstance(outputs, Mapping)
            else f"{len(outputs)} outputs"
            if is_list
            else "one output"
        )
        raise OptionError(
            f"The model gave {found}, and the data has the target{'s' * (len(declared) > 1)} "
            f"{listed(declared)}. Return a dict by these names, or a list in this order."
        )


def _as_arrays(value: Any) -> Any:
    """An array from any library's tensor, or a list of them if its rows differ in length."""
    value = value.to_list() if hasattr(value, "to_list") else value
    if isinstance(value, list | tuple):
        try:
            return np.asarray(value)
        except (ValueError, TypeError, RuntimeError):
            return [*map(_as_arrays, value)]
    if hasattr(value, "detach"):
        value = value.detach().cpu()
        # NumPy has no bfloat16, and PyTorch does not convert it unasked.
        value = value.float() if str(value.dtype) == "torch.bfloat16" else value
    return np.asarray(value)
