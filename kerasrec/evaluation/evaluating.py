"""A model's scores and mistakes on a labelled dataset."""

import dataclasses
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from kerasrec.core.errors import OptionError, listed
from kerasrec.core.splits import TEST, TRAIN, VALIDATION
from kerasrec.evaluation.answers import Answers
from kerasrec.evaluation.batches import PlainBatches, loaded_pipeline, unmapped
from kerasrec.evaluation.findings import Findings
from kerasrec.evaluation.models import Guessed, Model, require_model
from kerasrec.evaluation.originals import splits_of
from kerasrec.evaluation.targets import targets_of
from kerasrec.evaluation.targets.scores import Mistakes, Scores
from kerasrec.interop.tracebacks import public_entry
from kerasrec.loading import builder_and_options
from kerasrec.viewing.wording import counted


class Evaluation:
    """What `evaluate` returns. With several targets, each attribute is a dict by target's name.

    Attributes:
        metrics: Each metric's value, by name.
        per_class: The figures of each class, or of each value of a regression, by name.
        confusion: Counts with the true classes in rows and the guessed ones in columns. Detection
            has a last row and column for no object. Multi-label data has a `[2, 2]` matrix for
            each class, and regression has None.
        mistakes: The wrong answers, worst first, each with its `truth`.
    """

    def __init__(self, findings: Findings) -> None:
        self._findings = findings
        self.metrics = findings.by_target(lambda each: each.metrics)
        self.per_class = findings.by_target(lambda each: each.per_class)
        self.confusion = findings.by_target(lambda each: each.confusion)
        self.mistakes = findings.by_target(lambda each: Answers(m.answer for m in each.mistakes))

    @public_entry
    def report(self, output: str | os.PathLike[str] = "kerasrec-errors.html") -> Path:
        """Writes one self-contained page of the scores, the confusion and the worst mistakes.

        Args:
            output: The HTML file to write.

        Returns:
            The path of the page.
        """
        from kerasrec.evaluation.report import write_report

        return write_report(self._findings, output)

    def _repr_html_(self) -> str:
        from kerasrec.evaluation.report import summary_html

        return summary_html(self._findings)

    def __repr__(self) -> str:
        found = self._findings
        figures = (f"{name} {value:.4g}" for name, value in found.flat_metrics().items())
        return f"<{counted(found.num_examples, 'example')} of {found.split}: {', '.join(figures)}>"


class Evaluator:
    """Scores models on the plain form of one dataset."""

    def __init__(
        self, dataset: Any, threshold: float, like: Any = None, is_read_again: bool = False
    ) -> None:
        # A dataset gives up its cache and its store once nothing holds it.
        self._dataset, maps = unmapped(dataset)
        self._pipeline = pipeline = loaded_pipeline(self._dataset, like)
        self._threshold = threshold
        self.targets = targets_of(pipeline.reader.features, pipeline.options, threshold)
        for target in self.targets:
            target.suit_store(pipeline.store)
        self._batches = PlainBatches(
            pipeline, self.targets, maps, with_truths=True, is_read_again=is_read_again
        )

    def model(self, model: Any) -> Model:
        return Model(model, self.targets, self._pipeline.options.batch_size)

    def check(self, model: Model) -> None:
        """Raises now what `findings` would raise for the first batch."""
        model.run(self._batches, next)

    def findings(self, model: Model, only_metrics: bool = False) -> Findings:
        def tally(guessed: Iterator[Guessed]) -> list[Scores]:
            scorers = [each.scorer(Mistakes(not only_metrics)) for each in self.targets]
            for batch, guesses in guessed:
                for scorer, own in zip(scorers, guesses, strict=True):
                    scorer.add(own, batch)
            return [
                dataclasses.replace(
                    each.scores(),
                    mistakes=each.mistakes.worst_first(),
                    num_mistakes=each.mistakes.count,
                )
                for each in scorers
            ]

        count, reader = len(self._batches), self._pipeline.reader
        scores = model.run(self._batches, tally, None if only_metrics else "Evaluating", count)
        split = "+".join(splits_of(reader, self._pipeline.numbers))
        return Findings(reader, split, count, self._threshold, self.targets, scores)


@public_entry
def evaluate(
    model: Any, data: Any, split: str | None = None, *, threshold: float = 0.5, **options: Any
) -> Evaluation:
    """Scores a model on every example of a labelled dataset, and finds its mistakes.

    Each example is scored once and without augmentation, even if the dataset is shuffled,
    augmented, sharded or repeated. Predictions are compared with the stored labels. Boxes and
    masks are compared at the size of the original images.

    Args:
        model: A Keras model, or a function from a batch of inputs to outputs. The outputs are
            scores `[B, C]` as logits or probabilities (or `[B, 1]` for two classes), values,
            `[B, H, W, C]` for masks, or a dict of "boxes", "labels" and "confidence". For several
            targets they are a dict by name, or a list in the order of the targets.
        data: A dataset from `load`, which may have been mapped, or anything that `load` takes.
        split: The split of a source. By default it is "validation", or else "test", or else
            "train".
        threshold: For multi-label data, the score above which a label counts as predicted. For
            detection, the score above which a box counts in `confusion` and `mistakes`; mAP uses
            every box.
        **options: Options of `load`, such as `like`, if `data` is not a dataset yet.

    Returns:
        The `metrics`, `per_class`, `confusion` and `mistakes`, which `report(path)` draws.

    Example:
        ```python
        import numpy as np

        validation = kerasrec.load("shapes", split="validation")
        classes = kerasrec.builder("shapes").info.num_classes
        result = kerasrec.evaluate(lambda images: np.ones((len(images), classes)), validation)
        print(result.metrics["accuracy"], result.mistakes[0].truth)
        ```
    """
    require_model(model)
    like = options.pop("like", None) if hasattr(data, "element_spec") else None
    evaluator = Evaluator(_dataset(data, split, options), threshold, like)
    return Evaluation(evaluator.findings(evaluator.model(model)))


def _dataset(data: Any, split: str | None, options: dict[str, Any]) -> Any:
    if hasattr(data, "element_spec"):
        if given := [*options, *["split"] * (split is not None)]:
            raise OptionError(
                f"The dataset is loaded already, so {listed(given)} cannot apply. Pass that to "
                "`load`, or give `evaluate` the source itself."
            )
        return data
    if isinstance(data, list | tuple) and any(hasattr(each, "element_spec") for each in data):
        raise OptionError(f"`evaluate` takes one dataset, and got {len(data)}. Call it for each.")
    if not isinstance(split, str | None):
        raise OptionError('`evaluate` takes one split. Join several as in "validation+test".')
    builder, serving = builder_and_options(data, options)
    splits = [*builder.info.splits]
    usual = next(name for name in (VALIDATION, TEST, TRAIN, splits[0]) if name in splits)
    return builder.as_dataset(split or usual, **{"training": False, **serving})
