"""Numbers of one fixed shape for each example."""

import math
from typing import Any

import numpy as np

from kerasrec.evaluation.batches import Batch
from kerasrec.evaluation.targets.scores import Mistakes, Scores, by_class
from kerasrec.evaluation.targets.target import Scorer, Target

_MOST_PLOTTED, _MOST_NAMED = 8, 1000


class ValuesTarget(Target):
    """Its guesses have the shape of its batches."""

    metric_names = ("mae", "rmse", "r2")
    lower_is_better = ("mae", "rmse")

    def read(self, outputs: Any, batch: Batch) -> np.ndarray:
        shape = self.feature.field.shape
        wanted = f"Give values of shape [{', '.join(['B', *map(str, shape)])}]."
        values = self.numbers(outputs, wanted)
        if values.shape[1:] not in (shape, (*shape, 1)) and (*values.shape[1:], 1) != shape:
            raise self.misfit(f"the shape {self.shape_of(values)}", wanted)
        self.require_finite(np.isfinite(values), batch.ids)
        return values.reshape(-1, *shape)

    def answer(self, guesses: np.ndarray, position: int) -> dict[str, Any]:
        return {"value": _plain(guesses[position])}

    def truths_in(self, served: Any, unmapped: Any) -> list[np.ndarray]:
        if not isinstance(served, np.ndarray) or served.size != unmapped.size:
            raise self.lost_in_map()
        return [*served.reshape(unmapped.shape)]

    def scorer(self, mistakes: Mistakes) -> Scorer:
        return _ValuesScorer(self, mistakes)


def _plain(value: np.ndarray) -> Any:
    return value.copy() if value.ndim else value.item()


class _ValuesScorer(Scorer):
    """Each figure is worked out for each of an example's numbers, and then averaged over them."""

    def __init__(self, target: Target, mistakes: Mistakes) -> None:
        super().__init__(target, mistakes)
        self._width = width = math.prod(target.feature.field.shape)
        numbered = [f"{self.name} {n}" for n in range(min(width, _MOST_NAMED))]
        unnamed = numbered if width > 1 else [self.name]
        self._names = getattr(target.feature, "value_names", unnamed)
        # The sums of the errors' sizes and squares, and of the truths and their squares.
        self._sums, self._count = np.zeros((4, width)), 0
        self._origin: np.ndarray | None = None
        self._points: list[np.ndarray] = []

    def add(self, guesses: np.ndarray, batch: Batch) -> None:
        given = np.array([each[self.name] for each in batch.truths])
        truths, values = (a.reshape(-1, self._width).astype(np.float64) for a in (given, guesses))
        # Measured from the first truth, so that a small spread of large values is not rounded away.
        self._origin = truths[0].copy() if self._origin is None else self._origin
        errors, shifted = np.abs(values - truths), truths - self._origin
        self._sums += [each.sum(axis=0) for each in (errors, errors**2, shifted, shifted**2)]
        self._count += len(truths)
        if not self.mistakes.is_wanted:
            return
        self._points.append(np.stack([truths[:, :_MOST_PLOTTED], values[:, :_MOST_PLOTTED]]))
        for at, error in enumerate(errors.mean(axis=1).tolist()):
            if error:
                fields = self.target.answer(guesses, at) | {"truth": _plain(given[at])}
                self.mistakes.add(batch, at, fields, error, num_bytes=2 * errors[at].nbytes)

    def scores(self) -> Scores:
        sizes, squares, mean, mean_square = self._sums / self._count
        spread = mean_square - mean**2
        # As in scikit-learn, a constant truth gives 1 if it is met and 0 if not.
        unexplained = np.divide(squares, spread, out=(squares > 0) * 1.0, where=spread > 0)
        r2 = 1 - unexplained if self._count > 1 else np.full(self._width, np.nan)
        figures = {"mae": sizes, "rmse": np.sqrt(squares), "r2": r2}
        named = {key: each[: len(self._names)] for key, each in figures.items()}
        columns = np.concatenate(self._points, axis=1).transpose(2, 0, 1) if self._points else ()
        return Scores(
            {key: float(each.mean()) for key, each in figures.items()},
            by_class(self._names, named),
            points={name: (c[0], c[1]) for name, c in zip(self._names, columns, strict=False)},
        )
