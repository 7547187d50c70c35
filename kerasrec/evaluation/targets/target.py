"""What every kind of target does with a model's outputs."""

import abc
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

import numpy as np

from kerasrec.core.errors import OptionError, brief
from kerasrec.core.pipeline_options import PipelineOptions
from kerasrec.evaluation.batches import Batch
from kerasrec.evaluation.targets.scores import Mistakes, Scores
from kerasrec.features.feature import Arrays, Fitted, Getters
from kerasrec.records.store import Store

# What half precision may add to a probability, or to the sum of many.
_ROUNDING, _ROUNDING_OF_SUMS = 1e-3, 0.03


class NotProbabilities(Exception):
    """Earlier batches were read as probabilities, and this one shows that they were logits."""


class Target(abc.ABC):
    """One target of a dataset. `read` checks outputs, for `answer` or for a `scorer`.

    Attributes:
        declared: The names of all the dataset's targets, in order.
        gives_logits: What is known of the model, or None while its outputs may be probabilities.
        may_change_reading: Whether no batch has been read yet.
        metric_names: The keys of its metrics, of which `lower_is_better` names some.
        keys: Those that it reads, if its outputs are a dict.
    """

    metric_names: ClassVar[tuple[str, ...]]
    lower_is_better: ClassVar[tuple[str, ...]] = ()
    keys: ClassVar[tuple[str, ...]] = ()
    lies_on_image: ClassVar[bool] = False
    other_classes = " If it was trained on other classes, pass its training data as `like=`."

    def __init__(
        self, feature: Fitted, options: PipelineOptions, threshold: float, declared: Sequence[str]
    ) -> None:
        self.feature: Any = feature
        self.name, self.class_names = feature.name, feature.class_names
        self.options, self.threshold, self.declared = options, threshold, declared
        self.gives_logits: bool | None = None
        self.may_change_reading = True

    @abc.abstractmethod
    def read(self, outputs: Any, batch: Batch) -> Any:
        """The guesses in a batch's outputs, which have one row for each example."""

    @abc.abstractmethod
    def answer(self, guesses: Any, position: int) -> dict[str, Any]:
        """The fields of one example's answer, from what `read` gave."""

    @abc.abstractmethod
    def scorer(self, mistakes: Mistakes) -> "Scorer":
        """A new tally, which offers its mistakes to this list."""

    def logged_name(self, metric: str) -> str:
        """With several targets, a metric's name begins with its target's, as in Keras's logs."""
        return f"{self.name}_{metric}" if len(self.declared) > 1 else metric

    def spec(self) -> dict[str, Any]:
        """What must be parsed of a record for `getters`."""
        return dict(self.feature.spec())

    def getters(self, parsed: Arrays) -> Getters:
        """Its part of a batch's `truths`."""
        return dict(self.feature.getters(parsed))

    @abc.abstractmethod
    def truths_in(self, served: Any, unmapped: Any) -> Sequence[Any]:
        """The truths in a batch's target that the user's code made, or none to keep the stored.

        `unmapped` is the target as it was before any `map`.
        """

    def part_of(self, targets: Any) -> Any:
        """Its own in the targets of a batch, which a `map` may have packed in another way."""
        if isinstance(targets, tuple) and len(targets) == len(self.declared):
            return targets[self.declared.index(self.name)]
        if len(self.declared) == 1:
            is_wrapped = isinstance(targets, Mapping) and len(targets) == 1
            return next(iter(targets.values())) if is_wrapped else targets
        if isinstance(targets, Mapping) and self.name in targets:
            return targets[self.name]
        raise self.lost_in_map()

    def lost_in_map(self) -> OptionError:
        return OptionError(
            f"After `map` or `preprocess`, the dataset's `{self.name}` no longer tells what was "
            "stored, so it cannot be scored. Give the dataset without that function. `label_mode`, "
            "`class_map`, `image_size` and `bounding_box_format` make the usual changes."
        )

    def suit_store(self, store: Store) -> None:  # noqa: B027
        """Meets the store on which it will be scored."""

    def suit_detector(self, detector: Any) -> None:
        """Meets a `HubDetector` before it is called."""
        raise self.misfit("boxes", "Give it a detection dataset.")

    def misfit(self, found: str, remedy: str) -> OptionError:
        lead = f" for `{self.name}`" if self.feature.prefix else ""
        return OptionError(
            f"The model's outputs{lead} do not fit the data: it gave {found}. {remedy}"
        )

    @staticmethod
    def shape_of(outputs: np.ndarray) -> str:
        return f"[{', '.join(['B', *map(str, outputs.shape[1:])])}]"

    def numbers(self, outputs: Any, wanted: str) -> np.ndarray:
        """The outputs as one array of floats. `wanted` is the remedy if they are not."""
        if not isinstance(outputs, np.ndarray):
            raise self.misfit("a dict" if isinstance(outputs, dict) else "uneven rows", wanted)
        # NumPy knows bfloat16 only as "V".
        if outputs.dtype.kind not in "biufV":
            raise self.misfit(f"values such as {brief(outputs.ravel()[:1].tolist())}", wanted)
        return outputs.astype(np.float64 if outputs.itemsize > 4 else np.float32, copy=False)

    def require_finite(self, is_finite: np.ndarray, ids: Sequence[str]) -> None:
        """`is_finite` has a row for each of these examples."""
        if not is_finite.all():
            first = ids[int(is_finite.reshape(len(ids), -1).all(axis=1).argmin())]
            raise NotFinite(
                *self.misfit(
                    f"NaN or infinity for the example {brief(first, 200)}",
                    "Training may have diverged. Lower the learning rate, and scale the inputs.",
                ).args
            )

    def probabilities(self, scores: np.ndarray, batch: Batch, add_up: bool) -> np.ndarray:
        """Logits or probabilities as the latter. `add_up` says that a row's classes are rivals."""
        self.settle_reading(scores, batch, add_up)
        scores = scores.astype(np.float64)
        if not self.gives_logits:
            return scores.clip(0, 1)
        if not add_up:
            return np.asarray(np.exp(-np.logaddexp(0, -scores)))
        powers = np.exp(scores - scores.max(axis=1, keepdims=True))
        return np.asarray(powers / powers.sum(axis=1, keepdims=True))

    def settle_reading(self, scores: np.ndarray, batch: Batch, add_up: bool) -> None:
        """Sets `gives_logits` once a batch cannot be probabilities."""
        # The logarithm of a probability may be minus infinity.
        top = scores.max(axis=1) if add_up else scores
        self.require_finite(np.isfinite(top) if add_up else top < np.inf, batch.ids)
        if self.gives_logits is not None:
            return
        fits = scores.min() >= -_ROUNDING and scores.max() <= 1 + _ROUNDING
        if not fits or (add_up and np.abs(scores.sum(axis=1) - 1).max() > _ROUNDING_OF_SUMS):
            self.gives_logits = True
            if not self.may_change_reading:
                raise NotProbabilities


class NotFinite(OptionError):
    """Outputs that hold NaN or infinity."""


class Scorer(abc.ABC):
    """Tallies one target's guesses against the truth, in memory that does not grow with pixels."""

    def __init__(self, target: Any, mistakes: Mistakes) -> None:
        self.target, self.mistakes = target, mistakes
        self.name, self.class_names = target.name, target.class_names

    @abc.abstractmethod
    def add(self, guesses: Any, batch: Batch) -> None:
        """Counts what the target's `read` gave for this batch."""

    @abc.abstractmethod
    def scores(self) -> Scores:
        """The figures of all the batches."""
