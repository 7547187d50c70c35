"""Any number of classes for each example."""

from typing import Any

import numpy as np

from kerasrec.evaluation.batches import Batch
from kerasrec.evaluation.targets.scores import (
    CONFIDENT,
    Curves,
    Mistakes,
    Scores,
    by_class,
    class_figures,
    share,
)
from kerasrec.evaluation.targets.target import Scorer, Target


class MultiLabelTarget(Target):
    """Its guesses are probabilities, `[B, C]`. A class is chosen above the threshold."""

    metric_names = ("micro_f1", "macro_f1")

    def read(self, outputs: Any, batch: Batch) -> np.ndarray:
        count = len(self.class_names)
        wanted = f"There are {count:,} classes, so give scores of shape [B, {count}]."
        scores = self.numbers(outputs, wanted)
        if scores.shape[1:] != (count,):
            raise self.misfit(f"the shape {self.shape_of(scores)}", wanted + self.other_classes)
        return self.probabilities(scores, batch, add_up=False)

    def is_chosen(self, guesses: np.ndarray) -> np.ndarray:
        # In float32, as the model gave them: its 0.3 is above the 0.3 of Python.
        return guesses.astype(np.float32) > np.float32(self.threshold)

    def answer(self, guesses: np.ndarray, position: int) -> dict[str, Any]:
        own = guesses[position]
        chosen = np.flatnonzero(self.is_chosen(own))
        chosen = chosen[np.argsort(-own[chosen], kind="stable")]
        return {"labels": [self.class_names[n] for n in chosen], "scores": own[chosen].tolist()}

    def truths_in(self, served: Any, unmapped: Any) -> list[np.ndarray]:
        if np.shape(served) != unmapped.shape:
            raise self.lost_in_map()
        return [*map(np.flatnonzero, served > 0.5)]

    def scorer(self, mistakes: Mistakes) -> Scorer:
        return _MultiLabelScorer(self, mistakes)


class _MultiLabelScorer(Scorer):
    def __init__(self, target: Target, mistakes: Mistakes) -> None:
        super().__init__(target, mistakes)
        self._confusion = np.zeros((len(self.class_names), 2, 2), np.int64)
        self._curves = Curves(self.class_names)

    def add(self, guesses: np.ndarray, batch: Batch) -> None:
        is_true, is_chosen = np.zeros(guesses.shape, bool), self.target.is_chosen(guesses)
        for row, truth in zip(is_true, batch.truths, strict=True):
            row[truth[self.name]] = True
        cells = 4 * np.arange(guesses.shape[1]) + 2 * is_true + is_chosen
        np.add.at(self._confusion.reshape(-1), cells.ravel(), 1)
        if not self.mistakes.is_wanted:
            return
        self._curves.add(guesses, is_true)
        is_wrong = is_true != is_chosen
        errors = np.abs(guesses - is_true) * is_wrong
        for at in np.flatnonzero(is_wrong.any(axis=1)).tolist():
            names = [self.class_names[n] for n in batch.truths[at][self.name]]
            fields = self.target.answer(guesses, at) | {"truth": names}
            # A model is sure of the absence of any rare class, so only a sure presence counts.
            is_confident = (errors[at] * is_chosen[at]).max() >= CONFIDENT
            self.mistakes.add(batch, at, fields, errors[at].sum(), is_confident)

    def scores(self) -> Scores:
        confusion = self._confusion
        right, true, guessed = confusion[:, 1, 1], confusion[:, 1].sum(1), confusion[..., 1].sum(1)
        figures = class_figures(right, true, guessed)
        metrics = {
            "micro_f1": float(share(2 * right.sum(), true.sum() + guessed.sum())),
            "macro_f1": float(figures["f1"].mean()),
        }
        per_class = by_class(self.class_names, figures)
        return Scores(metrics, per_class, confusion, curves=self._curves.by_name())
