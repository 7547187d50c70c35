"""Keras callbacks."""

import contextlib
import json
import os
import re
import warnings
from typing import Any, Literal

import keras
import numpy as np
import tensorflow as tf

from kerasrec.augment.functions import FunctionStep
from kerasrec.augment.keras_bridge import KerasStep
from kerasrec.core import slashed
from kerasrec.core.checkpoints import Checkpoint
from kerasrec.core.errors import OptionError, brief
from kerasrec.core.files import is_remote
from kerasrec.evaluation.evaluating import Evaluator
from kerasrec.evaluation.models import Model
from kerasrec.evaluation.targets.target import NotFinite
from kerasrec.interop import torch_state
from kerasrec.interop.keras_fit import (
    build_for,
    callbacks_of_fit,
    end_epoch_on_torch,
    input_of_fit,
    start_fit_at,
)
from kerasrec.interop.keras_models import keeping_seeds
from kerasrec.interop.tf_datasets import is_in_step
from kerasrec.interop.tracebacks import public_entry
from kerasrec.interop.warning_place import warn
from kerasrec.pipeline.batching import Pipeline
from kerasrec.pipeline.datasets import pipeline_of
from kerasrec.preparing.fingerprint import digest
from kerasrec.preparing.store_identity import checksum_of, find_beside, only_adds_fields

__all__ = ["Evaluate", "Resume"]

_STORE = "the store's checksum"
# Options that leave the batch of a given epoch and step as it is.
_FREE_OPTIONS = {
    *("cache", "parallelism", "prefetch", "device", "initial_epoch"),
    *("streaming", "num_readers", "shuffle_buffer_size", "service"),
}


class Evaluate(keras.callbacks.Callback):
    """Logs the metrics of `kerasrec.evaluate`, such as `val_macro_f1`, after each epoch.

    `EarlyStopping` and other callbacks can monitor these metrics, in any order in the list, and
    their `mode="auto"` knows whether higher or lower is better. With several targets, each name
    includes its target, as in `val_price_mae`. A metric that Keras logs itself is not replaced.

    Args:
        ds: A dataset from `kerasrec.load`. It is evaluated without shuffling or augmentation, but
            with any `map` that you have applied.
        threshold: For multi-label data, the score above which a label counts as predicted.
        prefix: The start of each metric's name. Use a different one for each dataset.

    Example:
        ```python
        train, validation = kerasrec.load("shapes", split=["train", "validation"])
        stop = keras.callbacks.EarlyStopping("val_macro_f1", patience=3)
        model.fit(train, epochs=2, callbacks=[kerasrec.callbacks.Evaluate(validation), stop])
        ```
    """

    @public_entry
    def __init__(
        self, ds: tf.data.Dataset, *, threshold: float = 0.5, prefix: str = "val_"
    ) -> None:
        super().__init__()
        if not isinstance(prefix, str):
            raise OptionError(f'`prefix` is a str such as "val_". Received: {brief(prefix)}.')
        self._prefix, self._evaluator = prefix, Evaluator(ds, threshold, is_read_again=True)
        self._modes = {
            prefix + target.logged_name(name): "min" if name in target.lower_is_better else "max"
            for target in self._evaluator.targets
            for name in target.metric_names
        }
        self._called: Model | None = None

    @public_entry
    def on_train_begin(self, logs: Any = None) -> None:
        self._called = self._evaluator.model(self.model)
        if self.model.built:
            # Outputs that do not fit would otherwise cost the whole first epoch.
            with keeping_seeds(self.model), contextlib.suppress(NotFinite):
                self._evaluator.check(self._called)
        if (listed := callbacks_of_fit(self)) is None:
            return
        others = [each for each in listed.callbacks if each is not self]
        for each in others:
            if isinstance(each, Evaluate) and each._modes.keys() & self._modes.keys():
                raise OptionError(
                    f"Two Evaluate callbacks would both log {next(iter(self._modes))!r}. Give one "
                    'another prefix, as in Evaluate(test, prefix="test_").'
                )
            if getattr(each, "mode", None) == "auto":
                each.mode = self._modes.get(getattr(each, "monitor", ""), "auto")
        # Weights that are swapped in for the others to see are the ones to score.
        leading = (Evaluate, keras.callbacks.SwapEMAWeights)
        place = next(
            (n for n, e in enumerate(listed.callbacks) if not isinstance(e, leading)), None
        )
        if place is not None and place < listed.callbacks.index(self):
            # A new list, since Keras is going through the old one.
            listed.callbacks = [*others[:place], self, *others[place:]]

    @public_entry
    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        # On JAX, reading `self.model` also gives the model back its latest weights.
        with keeping_seeds(self.model):
            self._called = self._called or self._evaluator.model(self.model)
            try:
                found = self._evaluator.findings(self._called, only_metrics=True).flat_metrics()
            except NotFinite as error:
                # As a loss of NaN does not, this does not end the run.
                warn(str(error))
                found = {}
        for name in self._modes if logs is not None else ():
            logs.setdefault(name, found.get(name.removeprefix(self._prefix), np.nan))


class Resume(keras.callbacks.Callback):
    """Saves checkpoints, so that a killed `fit` can be run again and continue where it was.

    It saves the model's variables, the optimizer's, the epoch's metrics and the position in the
    data as one file, which is replaced atomically. Skipped batches are not read. Epoch `n` of
    `fit` is epoch `n` of the data, however often `ds` was looked at before.

    Args:
        ds: The training dataset, as `kerasrec.load` returned it. If it has no `seed`, it takes
            that of the saved run.
        directory: A local folder for this run alone.
        save_freq: "epoch", or a number of batches. The end of each epoch is always saved.

    Example:
        ```python
        train = kerasrec.load("shapes")
        resume = kerasrec.callbacks.Resume(train, "checkpoints", save_freq=500)
        model.fit(train, epochs=2, callbacks=[resume])
        ```
    """

    @public_entry
    def __init__(
        self,
        ds: tf.data.Dataset,
        directory: str | os.PathLike[str],
        save_freq: int | Literal["epoch"] = "epoch",
    ) -> None:
        super().__init__()
        self._dataset, self._pipeline = ds, _resumable_pipeline(ds)
        if (
            not isinstance(directory, str | os.PathLike)
            or not directory
            or is_remote(str(directory))
        ):
            raise OptionError(
                "`directory` should be the path of a local or mounted folder. "
                f"Received: directory={brief(directory)}."
            )
        is_count = np.issubdtype(type(save_freq), np.integer) and int(save_freq) > 0
        if not is_count and save_freq != "epoch":
            raise OptionError(
                '`save_freq` should be "epoch" or a positive number of batches. '
                f"Received: save_freq={brief(save_freq)}."
            )
        self._steps = self._pipeline.sampler.steps
        self._period = int(save_freq) if is_count else self._steps
        self._checkpoint = Checkpoint(slashed.abspath(slashed.expanduser(directory)))
        self._quiet = contextlib.ExitStack()

    def on_train_begin(self, logs: Any = None) -> None:
        _check_fit(self._dataset, self.params.get("steps"), self._steps)
        self._checkpoint.check_writable()
        self._facts = _facts(self._pipeline)
        # The epoch, and how many of its steps are done. The epoch is None until `fit` names it.
        self._epoch: int | None = None
        self._step = 0
        self._values: list[bytes] = []
        # PyTorch's global generators, as the last step left them.
        self._generators: dict[str, bytes] = {}
        if saved := self._checkpoint.read():
            self._resume(*saved)

    def on_epoch_begin(self, epoch: int, logs: Any = None) -> None:
        start_fit_at(self.model, None)
        if self._epoch not in (None, epoch):
            raise self._refusal(f"it is in epoch {self._epoch}, and `fit` starts at epoch {epoch}")
        self._epoch, self._skipped = epoch, self._step
        if torch_state.is_on_torch():
            # There, `fit` has read a batch by the time that it announces the step.
            self._pin_next_pass()

    def on_train_batch_begin(self, batch: int, logs: Any = None) -> None:
        if self._step == self._steps:
            # Ends a resumed epoch as the end of the data would. On TensorFlow, a step that finds
            # no batch can still advance the optimizer's count and the seeds of random layers.
            raise StopIteration
        if self._step > self._skipped:
            return
        if self._values:
            # Starting the epoch has reset the metrics, and may have scaled the learning rate again.
            self._restore(self._values)
            self._values = []
        # Keras draws from these for each iterator, and makes fewer in a resumed epoch.
        torch_state.set_generator_states(self._generators)
        if not torch_state.is_on_torch():
            self._pin_next_pass()

    def on_train_batch_end(self, batch: int, logs: Any = None) -> None:
        if self._step == self._skipped and self._pipeline.clock.passes != self._passes_before + 1:
            raise OptionError(
                "`fit` is not the one reader of the dataset that Resume was given, so its position "
                "is unknown. Pass the same dataset to both, and do not read it during an epoch."
            )
        assert self._epoch is not None
        self._generators = torch_state.generator_states()
        earlier = self._epoch * self._steps
        periods_before = (earlier + self._step) // self._period
        # Keras counts from 0 in a resumed epoch, and past the end with `steps_per_execution`.
        self._step = min(self._skipped + batch + 1, self._steps)
        if self._step < self._steps:
            if (earlier + self._step) // self._period > periods_before:
                self._save()
        elif self._skipped and torch_state.is_on_torch():
            end_epoch_on_torch()
        elif self._skipped:
            # Keras is about to find that the resumed epoch is short.
            self._quiet.enter_context(warnings.catch_warnings())
            warnings.filterwarnings("ignore", "Your input ran out of data")

    def on_test_begin(self, logs: Any = None) -> None:
        self._quiet.close()

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        self._quiet.close()
        # `stop_training` can end an epoch early.
        if self._step == self._steps:
            self._epoch, self._step = epoch + 1, 0
        self._save()

    def on_train_end(self, logs: Any = None) -> None:
        start_fit_at(self.model, None)

    def _pin_next_pass(self) -> None:
        assert self._epoch is not None
        self._pipeline.clock.pinned = self._epoch, self._step
        self._passes_before = self._pipeline.clock.passes

    def _resume(self, saved: dict[str, Any], values: list[bytes]) -> None:
        if self._pipeline.sampler.seed_was_drawn:
            self._facts["`seed`"] = saved["facts"]["`seed`"]
        # A release that did not have the option did not balance.
        saved["facts"].setdefault("`balance`", False)
        store, checksum = self._pipeline.store, saved["facts"][_STORE]
        if checksum != self._facts[_STORE] and (earlier := find_beside(store, checksum)):
            if not only_adds_fields(store, earlier):
                raise self._refusal(
                    f"{_STORE} has changed. The data that it was saved with is still in "
                    f"{earlier.path}, which `load` opens"
                )
            del saved["facts"][_STORE]
        for name, then in saved["facts"].items():
            if (now := self._facts.get(name, then)) != then:
                raise self._refusal(f"{name} was {brief(then, 200)} and is now {brief(now, 200)}")
        if self._layout() != saved["layout"]:
            build_for(self.model, input_of_fit(self._dataset).element_spec)
        for part, now in self._layout().items():
            if now != saved["layout"][part]:
                raise self._refusal(f"it was saved with other {part}")
        self._pipeline.sampler.reseed(self._facts["`seed`"])
        self._epoch, self._step = saved["epoch"], saved["step"]
        self._restore(values)
        self._values = values if self._step else []
        self._generators = {k: bytes.fromhex(v) for k, v in saved.get("generators", {}).items()}
        start_fit_at(self.model, self._epoch)

    def _save(self) -> None:
        description = {"epoch": self._epoch, "step": self._step, "facts": self._facts}
        if self._generators:
            description["generators"] = {k: v.hex() for k, v in self._generators.items()}
        arrays = map(keras.ops.convert_to_numpy, keras.tree.flatten([*self._variables().values()]))
        self._checkpoint.write(description | {"layout": self._layout()}, arrays)

    def _restore(self, values: list[bytes]) -> None:
        variables = keras.tree.flatten([*self._variables().values()])
        for variable, value in zip(variables, values, strict=True):
            variable.assign(np.frombuffer(value, variable.dtype).reshape(variable.shape).copy())

    def _optimizers(self) -> list[keras.Optimizer]:
        # A model with its own `train_step` may have several.
        held = (value for _, value in sorted(vars(self.model).items()))
        return [each for each in held if isinstance(each, keras.Optimizer)]

    def _variables(self) -> dict[str, list[keras.Variable]]:
        return {
            "layers": torch_state.variables_and_buffers(self.model),
            "optimizers": [variable for each in self._optimizers() for variable in each.variables],
            "metrics": self.model.metrics_variables,
        }

    def _layout(self) -> dict[str, list[str]]:
        layout = {
            part: [f"{variable.dtype}{list(variable.shape)}" for variable in variables]
            for part, variables in self._variables().items()
        }
        layout["optimizers"] += [type(each).__name__ for each in self._optimizers()]
        return layout

    def _refusal(self, reason: str) -> OptionError:
        return OptionError(
            f"The run in {self._checkpoint.directory} cannot be resumed: {reason}. Undo the "
            "change, or choose another `directory` to train from the start."
        )


def _resumable_pipeline(dataset: Any) -> Pipeline:
    pipeline = pipeline_of(dataset)
    if pipeline is None:
        raise OptionError(
            "Resume needs the dataset as `kerasrec.load` returned it, with nothing applied since. "
            "To train on `ds.map(...)`, give that to `fit` and `ds` itself to Resume. "
            f"Received: {type(dataset).__name__}."
        )
    if pipeline.options.streaming or pipeline.options.service:
        raise OptionError(
            "Resume cannot find its place in a dataset that is streamed or comes from a `service`. "
            "Load it with streaming=False and no `service`, or use "
            "keras.callbacks.BackupAndRestore, which restarts the epoch."
        )
    if pipeline.options.repeat != 1:
        raise OptionError(
            f"Resume needs each epoch of `fit` to be one pass over the data, and repeat="
            f"{pipeline.options.repeat} joins several. Leave out `repeat` and `steps_per_epoch`; "
            "`save_freq` sets how often to save."
        )
    return pipeline


def _check_fit(dataset: tf.data.Dataset, steps_of_fit: int | None, steps: int) -> None:
    if not is_in_step(input_of_fit(dataset), dataset):
        raise OptionError(
            "`fit` was given other data than Resume. Pass the same dataset to both. Only `map` "
            "and `prefetch` may be applied to it, as they keep each batch in its place."
        )
    if steps_of_fit != steps:
        raise OptionError(
            f"Resume needs each epoch of `fit` to be one pass over the data, {steps:,} steps. "
            f"Leave out steps_per_epoch={steps_of_fit}; `save_freq` sets how often to save."
        )


def _facts(pipeline: Pipeline) -> dict[str, Any]:
    """All that decides the batches, as JSON, under the names that a refusal uses."""
    options = pipeline.options
    settings = {name: value for name, value in options if name not in _FREE_OPTIONS} | {
        "seed": pipeline.sampler.seed,
        "augment": [_described(step) for step in options.augment],
        "preprocess": [_described(step) for step in options.preprocess],
    }
    facts = {
        "`weights`": getattr(pipeline.store, "weights", None),
        _STORE: checksum_of(pipeline.store.manifest),
        "the checksum of the examples that `split` selects": digest(pipeline.numbers),
        **{f"`{name}`": value for name, value in settings.items()},
        "the number of examples in an epoch": pipeline.sampler.size,
    }
    return dict(json.loads(json.dumps(facts)))


def _described(step: Any) -> str:
    if isinstance(step, FunctionStep):
        return f"{step.name} with code {digest(step.function)}"
    if isinstance(step, KerasStep):
        # Keras numbers its layers' names by how many it has made.
        with contextlib.suppress(NotImplementedError):
            return f"{step.name} with settings {digest(step.layer.get_config() | {'name': ''})}"
        return step.name
    return re.sub(r" at 0x\w+", "", f"{step!r}{getattr(step, 'limits', None) or ''}")
