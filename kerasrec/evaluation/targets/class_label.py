"""One class for each example."""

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
)
from kerasrec.evaluation.targets.target import Scorer, Target


class ClassLabelTarget(Target):
    """Its guesses are probabilities, `[B, C]`."""

    metric_names = ("accuracy", "macro_f1")

    def read(self, outputs: Any, batch: Batch) -> np.ndarray:
        count = len(self.class_names)
        wanted = f"There are {count:,} classes, so give scores of shape [B, {count}]"
        wanted += ", or [B, 1]." if count == 2 else "."
        scores = self.numbers(outputs, wanted)
        if count == 2 and scores.shape[1:] in ((), (1,)):
            second = self.probabilities(scores.reshape(-1, 1), batch, add_up=False)
            return np.hstack([1 - second, second])
        if scores.shape[1:] != (count,):
            raise self.misfit(f"the shape {self.shape_of(scores)}", wanted + self.other_classes)
        return self.probabilities(scores, batch, add_up=True)

    def answer(self, guesses: np.ndarray, position: int) -> dict[str, Any]:
        best = guesses[position].argmax()
        return {"label": self.class_names[best], "score": float(guesses[position, best])}

    def truths_in(self, served: Any, unmapped: Any) -> list[int]:
        count, shape = len(self.class_names), np.shape(served)
        if shape[1:] == (count,) and count > 1:
            return list(served.argmax(axis=1).tolist())
        if not shape or shape[1:] not in ((), (1,)) or not np.isin(served, range(count)).all():
            raise self.lost_in_map()
        return list(served.ravel().astype(int).tolist())

    def scorer(self, mistakes: Mistakes) -> Scorer:
        return _ClassScorer(self, mistakes)


class _ClassScorer(Scorer):
    def __init__(self, target: Target, mistakes: Mistakes) -> None:
        super().__init__(target, mistakes)
        self._confusion = np.zeros((len(self.class_names),) * 2, np.int64)
        self._curves = Curves(self.class_names)

    def add(self, guesses: np.ndarray, batch: Batch) -> None:
        truths, best = np.array([each[self.name] for each in batch.truths]), guesses.argmax(axis=1)
        np.add.at(self._confusion, (truths, best), 1)
        if not self.mistakes.is_wanted:
            return
        self._curves.add(guesses, truths[:, None] == np.arange(guesses.shape[1]))
        for at in np.flatnonzero(truths != best).tolist():
            fields = self.target.answer(guesses, at) | {"truth": self.class_names[truths[at]]}
            self.mistakes.add(batch, at, fields, fields["score"], fields["score"] >= CONFIDENT)

    def scores(self) -> Scores:
        confusion, names = self._confusion, self.class_names
        right, true, guessed = confusion.diagonal(), confusion.sum(axis=1), confusion.sum(axis=0)
        figures = class_figures(right, true, guessed)
        metrics = {
            "accuracy": float(right.sum() / true.sum()),
            # As in scikit-learn, a class that is neither true nor guessed does not count.
            "macro_f1": float(figures["f1"][true + guessed > 0].mean()),
        }
        return Scores(metrics, by_class(names, figures), confusion, names, self._curves.by_name())
