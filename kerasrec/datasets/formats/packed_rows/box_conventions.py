"""Which format four numbers are in, where nothing states it: the one that fits the images."""

import io
from collections.abc import Sequence
from typing import Any

import numpy as np
from PIL import ExifTags, Image

from kerasrec.core import files
from kerasrec.core.boxes import to_xyxy

MEANINGS = {
    "xywh": "a corner and a size, as in COCO",
    "xyxy": "two corners, as in Pascal VOC",
    "center_xywh": "the centre and a size, as in YOLO",
}
# How far a sound box may reach past its image, as a share of the side.
_SLACK = 0.02
# Some boxes of any dataset are faulty.
_MOST_FAULTS, _CLEAR_LEAD = 0.2, 0.05


def upright_size(image: Any) -> tuple[float, float] | None:
    """The width and height of pixels, a file's bytes or a path. None if it cannot be opened."""
    if isinstance(image, np.ndarray):
        return image.shape[1], image.shape[0]
    try:
        data = files.read_bytes(image) if isinstance(image, str) else image
        with Image.open(io.BytesIO(data)) as opened:
            is_turned = opened.getexif().get(ExifTags.Base.Orientation) in (5, 6, 7, 8)
            return (opened.height, opened.width) if is_turned else opened.size
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError):
        return None


def unit_of(boxes: np.ndarray) -> str:
    """Returns "rel_" if these boxes are in fractions of their images, and otherwise ""."""
    return "rel_" if np.mean(boxes.max(axis=1) <= 1.1) > 0.8 else ""


def fitting(boxes: np.ndarray, sizes: Sequence[tuple[float, float]]) -> list[str]:
    """The formats that these boxes could be in, given the width and height of each one's image."""
    unit = unit_of(boxes)
    faults = {}
    for name in MEANINGS:
        corners = to_xyxy(boxes, name, 1, 1) / (1 if unit else np.tile(sizes, 2))
        is_inside = ((corners >= -_SLACK) & (corners <= 1 + _SLACK)).all(axis=1)
        is_sound = is_inside & (corners[:, 2:] > corners[:, :2]).all(axis=1)
        faults[unit + name] = int((~is_sound).sum())
    fewest = min(faults.values())
    if fewest > _MOST_FAULTS * len(boxes):
        return []
    # One odd box must not decide.
    ruled_out = 3 * fewest + max(min(2, len(boxes)), _CLEAR_LEAD * len(boxes))
    return [name for name, count in faults.items() if count < ruled_out]
