"""Tells from a sample what a feature is the target for, and reads those that are not one class."""

import io
from collections.abc import Sequence
from statistics import median_low
from typing import Any

import numpy as np
from PIL import Image

from kerasrec.core.problems import Unusable
from kerasrec.datasets.record_images import holds_image_file
from kerasrec.datasets.record_values import (
    SMALLEST_MASK,
    are_whole,
    is_text,
    mostly,
    numbers,
    one_bytes,
    text_of,
)
from kerasrec.features.labels import MOST_CLASSES
from kerasrec.records.features import Values


def tasks_of(column: Sequence[Values], dtype: str | None, pixels: int = 0) -> list[str]:
    """The values of `task=` that a feature's sampled values allow, for images of `pixels`."""
    raws = [each[0] for each in column if isinstance(each, list)]
    if mostly(
        lambda raw: holds_image_file(raw) or (len(raw) == pixels > 64 and not is_text(raw)), raws
    ):
        return ["segmentation"]
    rows = rows_of(column, dtype)
    # Rows of different lengths list ids, even where they happen to be [0, 1].
    usual = median_low(row.size for row in rows) if rows else 0
    if not rows or mostly(lambda row: row.size == usual and _is_one_class(row), rows):
        is_several = not rows and column and not mostly(lambda each: len(each) == 1, column)
        return ["multilabel" if is_several else "classification"]
    if mostly(lambda row: row.size >= SMALLEST_MASK or row.size == pixels > 1, rows):
        return ["segmentation"] if pixels or rows[0].ndim > 1 else ["segmentation", "multilabel"]
    if any(row.dtype.kind == "f" and (row != np.floor(row)).any() for row in rows):
        return ["regression"]
    if flags_width(rows) or len({row.size for row in rows}) > 1:
        return ["multilabel"]
    return ["multilabel", "regression"] if rows[0].size > 1 else ["classification"]


def rows_of(column: Sequence[Values], dtype: str | None) -> list[np.ndarray]:
    """The numbers of each sampled record that has any."""
    size = np.dtype(dtype).itemsize if dtype else 0
    return [
        numbers(each, "", dtype)
        for each in column
        if not isinstance(each, list) or (size and len(each) == 1 and not len(each[0]) % size)
    ]


def flags_width(rows: Sequence[np.ndarray]) -> int:
    """The number of classes, if each row has a 0 or a 1 for every one of them. Otherwise 0."""
    widths = {row.size for row in rows}
    is_flags = len(widths) == 1 and all(are_whole(row, 2) for row in rows)
    return widths.pop() if is_flags and widths != {1} else 0


def _is_one_class(row: np.ndarray) -> bool:
    if row.size == 1:
        return are_whole(np.abs(row), 1 << 62)
    return np.count_nonzero(row) == 1 and are_whole(row, 2)


def labels_of(values: Values, key: str, dtype: str | None, width: int) -> list[Any]:
    if isinstance(values, list) and dtype is None:
        return [*map(text_of, values)]
    row = numbers(values, key, dtype).ravel()
    if width and (row.size != width or not are_whole(row, 2)):
        message = f"{key!r} is not {width} zeros and ones, as in other records. Write it again."
        raise Unusable("bad label", message)
    is_ids = are_whole(row, MOST_CLASSES)
    return list((np.flatnonzero(row) if width else row.astype(int) if is_ids else row).tolist())


def value_of(values: Values, key: str, dtype: str | None) -> Any:
    is_words = isinstance(values, list) and dtype is None
    row = [*map(text_of, values)] if is_words else numbers(values, key, dtype).ravel().tolist()
    return row[0] if len(row) == 1 else row


def mask_of(values: Values, key: str, dtype: str | None, image: Any) -> Any:
    if isinstance(values, list) and holds_image_file(data := one_bytes(values, key)):
        return data
    shape = shape_of(image)
    is_bytes = isinstance(values, list) and len(values[0]) == np.prod(shape)
    mask = numbers(values, key, "uint8" if is_bytes else dtype)
    if mask.ndim > 1:
        return mask
    if mask.size != np.prod(shape):
        message = f"{key!r} has {mask.size:,} values, and the image's shape is {shape}. Correct it."
        raise Unusable("bad mask", message)
    return mask.reshape(shape)


def shape_of(image: Any) -> tuple[int, ...]:
    """The height and width of pixels or of a file, or (0, 0) if the file is damaged."""
    if isinstance(image, np.ndarray):
        return tuple(image.shape[:2])
    try:
        with Image.open(io.BytesIO(image)) as opened:
            return opened.height, opened.width
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError):
        return 0, 0
