"""What `y` holds for each task: one class, several classes or numbers."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from kerasrec.core.errors import DataError, brief, listed
from kerasrec.datasets.record_values import task_of_label
from kerasrec.features.labels import Refused

Rows = np.ndarray | Sequence[Any]

_REMEDIES = {
    "regression": 'Pass task="regression" to read the numbers as they are.',
    "multi-label data": 'Pass task="multilabel" to read several classes for each example.',
}


class Targets(NamedTuple):
    """One target an example, and the number of classes where rows of 0 and 1 tell it."""

    values: list[Any]
    class_count: int | None = None


def one_class(name: str, rows: Rows) -> Targets:
    labels = _as_table(name, rows)
    if labels.ndim == 1 or labels.shape[1:] == (1,):
        return Targets(_listed(labels.ravel()))
    is_hot = labels == 1
    for row in np.flatnonzero((is_hot.sum(axis=1) != 1) | ((labels != 0) != is_hot).any(axis=1)):
        task = task_of_label(np.array(labels[row].tolist()))
        remedy = _REMEDIES.get(task)
        raise DataError(
            f"{name}[{row}] is {brief(labels[row].tolist())}, which is not one-hot, so this seems "
            f"to be {task}. {remedy or ' '.join(_REMEDIES.values())} For one class from the scores "
            "of classes, pass y.argmax(axis=1)."
        )
    return Targets(is_hot.argmax(axis=1).tolist(), labels.shape[1])


def several_classes(name: str, rows: Rows) -> Targets:
    """Rows of 0 and 1, or of -1 and 1, are multi-hot. Any other row lists names or ids."""
    labels = _as_table(name, rows)
    # [[0], [1]] lists ids, as [[0], [1, 2]] does.
    if labels.ndim == 1 or (labels.shape[1] < 2 and not isinstance(rows, np.ndarray)):
        return Targets(_listed(labels))
    is_hot = labels == 1
    is_odd = ~is_hot & (labels != 0)
    if (is_hot | (labels == -1)).all():
        is_odd[:] = False
    if is_odd.any(axis=1).mean() > 0.1:
        return Targets(_listed(labels))
    found: list[Any] = [np.flatnonzero(row).tolist() for row in is_hot]
    for row in np.flatnonzero(is_odd.any(axis=1)):
        message = f"the row {brief(labels[row].tolist())} is not all 0 and 1. Correct it."
        found[row] = Refused("bad label", message)
    return Targets(found, labels.shape[1])


def numbers(name: str, rows: Rows) -> Targets:
    return Targets(_listed(_as_table(name, rows)))


def refuse_other_tasks(name: str, labels: list[Any]) -> None:
    sample = labels[:: len(labels) // 1000 + 1]
    fractions = [each for each in sample if isinstance(each, float) and 0 < each % 1 < 1]
    lists = [each for each in sample if isinstance(each, list | tuple | set) and len(each) > 1]
    for odd, task in ((fractions, "regression"), (lists, "multi-label data")):
        if 2 * len(odd) > len(sample):
            raise DataError(
                f"{name} has values such as {listed(odd[:3])}, so this seems to be {task}. "
                f"{_REMEDIES[task]} For classes, give one name or whole number for each example."
            )


def _as_table(name: str, rows: Rows) -> np.ndarray:
    # As objects, so that a NaN among names does not become the name "nan".
    labels = rows if isinstance(rows, np.ndarray) else np.array(rows, object)
    if labels.ndim > 2:
        raise DataError(
            f"{name} has shape {labels.shape}, so it seems to be segmentation masks, boxes or "
            "keypoints, which arrays does not read. Give one target or one row for each example."
        )
    return labels


def _listed(labels: np.ndarray) -> list[Any]:
    return [None if type(each).__name__ == "NAType" else each for each in labels.tolist()]
