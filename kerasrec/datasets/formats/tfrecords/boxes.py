"""Boxes in someone's records: rows of one feature, or one feature for each corner."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from kerasrec.core.errors import OptionError, listed
from kerasrec.core.problems import Unusable
from kerasrec.datasets.record_values import (
    CORNERS,
    corner_rows,
    fitting_dtype,
    is_text,
    look_like_floats,
    mostly,
    numbers,
    raw_column,
    text_of,
)
from kerasrec.records.features import Features

_USUAL_COLUMNS = {
    "ground_truth": ("ymin", "ymax", "xmin", "xmax", "label"),
    # As TFDS writes them.
    "objects/bbox": ("ymin", "xmin", "ymax", "xmax"),
}
_COLUMN_SETS = (
    set(CORNERS),
    {"xmin", "ymin", "width", "height"},
    {"x_center", "y_center", "width", "height"},
)


class BoxDecoder:
    """Gives `xyxy` boxes and a label for each.

    Attributes:
        box_format: "rel_xyxy" if the sample's coordinates are fractions of the image, else "xyxy".
    """

    def __init__(
        self,
        sample: Sequence[Features],
        keys: Mapping[str, str],
        dtypes: Mapping[str, str],
        columns: Sequence[str] | None,
    ) -> None:
        self._keys, self._dtypes = keys, dict(dtypes)
        self.columns = list(columns or _USUAL_COLUMNS.get(keys.get("boxes", ""), ()))
        if "boxes" not in keys:
            self.columns = list(CORNERS)
        self._check_columns()
        guessed = fitting_dtype(
            [raw for raw in raw_column(sample, keys.get("boxes")) if raw],
            ("float32", "int32", "int64", "float64"),
            lambda values: not len(values) % len(self.columns) and _look_like_boxes(values),
        )
        self._dtypes.setdefault("boxes", guessed or "float32")
        raw_labels = [raw for raw in raw_column(sample, keys.get("label")) if raw]
        if not mostly(is_text, raw_labels):
            self._dtypes.setdefault("label", "")
        found = np.concatenate([np.empty(0), *map(self._sampled_coordinates, sample)])
        is_relative = (found % 1).any() and np.quantile(found, 0.95) <= 1.1
        self.box_format = "rel_xyxy" if is_relative else "xyxy"

    def decode(self, features: Features) -> tuple[np.ndarray, list[Any]]:
        """Labels are names, or numbers as the record has them."""
        rows = self._rows(features)
        by_name = dict(zip(self.columns, rows.T, strict=True))
        labels = by_name["label"].tolist() if "label" in by_name else self._labels(features, rows)
        # Rows of -1 pad the boxes to one length.
        is_real = ~(rows == -1).all(axis=1)
        if len(labels) == len(rows):
            labels = [label for label, real in zip(labels, is_real, strict=True) if real]
        return _corners(by_name)[is_real], labels

    def _check_columns(self) -> None:
        names = [name for name in self.columns if name != "label"]
        has_labels = "label" in self.columns or "label" in self._keys
        if len(names) != 4 or set(names) not in _COLUMN_SETS or len(self.columns) > 5:
            raise OptionError(
                f"The order of the numbers in {self._keys['boxes']!r} must be given, as in "
                'box_columns=["xmin", "ymin", "xmax", "ymax", "label"]. "width" and "height" may '
                'replace the maximums, and then "x_center" and "y_center" the minimums. '
                f"Received: {listed(self.columns) or 'none'}. To classify whole images, pass "
                'feature_keys={"boxes": None}.'
            )
        if not has_labels:
            raise OptionError(
                'The boxes have no labels. Add "label" to `box_columns`, or name their feature, as '
                'in feature_keys={"label": ...}.'
            )

    def _rows(self, features: Features) -> np.ndarray:
        if "boxes" not in self._keys:
            return corner_rows(features, [self._keys[corner] for corner in CORNERS])
        key = self._keys["boxes"]
        values = numbers(features.get(key, []), key, self._dtypes["boxes"])
        if values.size % len(self.columns):
            raise Unusable(
                "bad boxes",
                f"{key!r} has {values.size} numbers, which are not rows of {listed(self.columns)}. "
                "Correct `box_columns=` or `dtypes=`.",
            )
        return values.reshape(-1, len(self.columns)).astype(np.float64)

    def _labels(self, features: Features, rows: np.ndarray) -> list[Any]:
        key = self._keys["label"]
        values, dtype = features.get(key, []), self._dtypes.get("label")
        if isinstance(values, list) and dtype is None:
            return [*map(text_of, values)]
        if isinstance(values, list) and not dtype:
            dtype = "int64" if sum(map(len, values)) == 8 * len(rows) else "int32"
        return list(numbers(values, key, dtype).ravel().tolist())

    def _sampled_coordinates(self, features: Features) -> np.ndarray:
        try:
            boxes = self.decode(features)[0]
        except Unusable:
            return np.empty(0)
        return np.asarray(boxes[np.isfinite(boxes)])


def _corners(columns: Mapping[str, np.ndarray]) -> np.ndarray:
    if "xmax" in columns:
        return np.stack([columns[corner] for corner in CORNERS], axis=1)
    size = np.stack([columns["width"], columns["height"]], axis=1)
    if "xmin" in columns:
        start = np.stack([columns["xmin"], columns["ymin"]], axis=1)
    else:
        start = np.stack([columns["x_center"], columns["y_center"]], axis=1) - size / 2
    return np.concatenate([start, start + size], axis=1)


def _look_like_boxes(values: np.ndarray) -> bool:
    # Wider numbers, read at half their width, alternate with zeros.
    if values.itemsize == 4 and not (values[::2].any() and values[1::2].any()):
        return False
    if values.dtype.kind == "f":
        return look_like_floats(values)
    return bool((np.abs(values) < 1 << 20).all())
