"""The figures of one target, and the tallies that several kinds of target share."""

import dataclasses
import heapq
import itertools
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from kerasrec.evaluation.answers import Answer
from kerasrec.evaluation.batches import Batch

# A mistake that is made with this much confidence is often the label's.
CONFIDENT = 0.9
_MOST_MISTAKE_BYTES = 64 << 20
# Even steps in the logit, since a trained model's probabilities crowd at 0 and 1.
_CURVE_CUTS = 1 / (1 + np.exp(-np.linspace(-12, 12, 99)))

# A class's recalls, rising, and the precision at each.
Curve = tuple[np.ndarray, np.ndarray]


class Mistake(NamedTuple):
    """An answer with its `truth`, its record in the store, and whether the label is in doubt.

    Attributes:
        size: The height and width of the original image, where boxes or masks lie on it.
        faults: For boxes, which of the true ones were missed, and which guesses are wrong. The
            latter ends with the last guess above the threshold.
    """

    answer: Answer
    number: int
    is_confident: bool
    size: tuple[int, ...] = ()
    faults: tuple[np.ndarray, ...] = ()


@dataclasses.dataclass
class Scores:
    """All that is known of one target.

    Attributes:
        per_class: The figures of each class, or of each value, by name.
        confusion: Counts with the true classes in rows, which `confusion_names` names like the
            columns. For several labels an example it is `[C, 2, 2]`, and there are no names.
        curves: For each class that occurs, if guesses have scores.
        points: For the first few values of a regression, the truths and the guesses.
        mistakes: The worst first. `num_mistakes` also counts those that there was no room for.
    """

    metrics: dict[str, float]
    per_class: dict[str, dict[str, float]]
    confusion: np.ndarray | None = None
    confusion_names: Sequence[str] = ()
    curves: dict[str, Curve] = dataclasses.field(default_factory=dict)
    points: dict[str, tuple[np.ndarray, np.ndarray]] = dataclasses.field(default_factory=dict)
    mistakes: list[Mistake] = dataclasses.field(default_factory=list)
    num_mistakes: int = 0


class Mistakes:
    """Keeps mistakes. Once their arrays take too much memory, the mildest make room."""

    def __init__(self, is_wanted: bool = True) -> None:
        self.is_wanted, self.count = is_wanted, 0
        self._heap: list[tuple[float, int, int, Mistake]] = []
        self._bytes, self._dropped = 0, -np.inf

    def add(
        self,
        batch: Batch,
        position: int,
        fields: Mapping[str, Any],
        badness: float,
        is_confident: bool = False,
        num_bytes: int = 0,
        faults: tuple[np.ndarray, ...] = (),
    ) -> None:
        self.count += 1
        if badness <= self._dropped:
            return
        answer = Answer(id=batch.ids[position], **fields)
        size = batch.frames[position].original if batch.frames else ()
        mistake = Mistake(answer, batch.numbers[position], bool(is_confident), size, faults)
        heapq.heappush(self._heap, (float(badness), -self.count, num_bytes, mistake))
        self._bytes += num_bytes
        while self._bytes > _MOST_MISTAKE_BYTES and len(self._heap) > 1:
            self._dropped, _, freed, _ = heapq.heappop(self._heap)
            self._bytes -= freed

    def worst_first(self) -> list[Mistake]:
        return [each[-1] for each in sorted(self._heap, reverse=True)]


class Curves:
    """Precision against recall for each class, from counts of scores and not from every score."""

    def __init__(self, class_names: Sequence[str]) -> None:
        self._names = class_names
        self._counts = np.zeros((len(class_names), len(_CURVE_CUTS) + 1, 2), np.int64)

    def add(self, probabilities: np.ndarray, is_true: np.ndarray) -> None:
        """Both are `[examples, classes]`."""
        bins = np.arange(len(self._names)) * self._counts.shape[1]
        bins = bins + np.searchsorted(_CURVE_CUTS, probabilities)
        np.add.at(self._counts.reshape(-1), (2 * bins + is_true).ravel(), 1)

    def by_name(self) -> dict[str, Curve]:
        curves = {}
        for name, counts in zip(self._names, self._counts[:, ::-1], strict=True):
            wrong, right = counts[counts.any(axis=1)].cumsum(axis=0).T
            if right.any():
                curves[name] = right / right[-1], right / (right + wrong)
        return curves


def share(part: Any, whole: Any) -> np.ndarray:
    """`part / whole`, which is 0 where there is no whole, as in scikit-learn."""
    return np.asarray(part / np.maximum(whole, 1))


def class_figures(right: np.ndarray, true: np.ndarray, guessed: np.ndarray) -> dict[str, Any]:
    """From how often each class was rightly guessed, was true, and was guessed."""
    return {
        "precision": share(right, guessed),
        "recall": share(right, true),
        "f1": share(2 * right, true + guessed),
        "support": true,
    }


def by_class(names: Sequence[str], figures: Mapping[str, np.ndarray]) -> dict[str, dict[str, Any]]:
    """Turns an array for each figure into plain figures for each name."""
    rows = zip(*(column.tolist() for column in figures.values()), strict=True)
    return dict(zip(names, map(dict, map(zip, itertools.repeat(figures), rows)), strict=True))
