"""Keras's box formats. Inside kerasrec every box is pixel `xyxy`; these convert at the edges."""

from typing import Literal, get_args

import numpy as np
import numpy.typing as npt

BoxFormat = Literal[
    "xyxy",
    "yxyx",
    "xywh",
    "center_xywh",
    "center_yxhw",
    "rel_xyxy",
    "rel_yxyx",
    "rel_xywh",
    "rel_center_xywh",
]
BOX_FORMATS: tuple[str, ...] = get_args(BoxFormat)

_SWAP_AXES = [1, 0, 3, 2]


def to_xyxy(boxes: npt.ArrayLike, box_format: str, height: int, width: int) -> np.ndarray:
    """Converts `[..., 4]` boxes of an image of this size to new float64 pixel `xyxy` boxes."""
    result = np.array(boxes, np.float64)
    if "yx" in box_format and "xyxy" not in box_format:
        result = result[..., _SWAP_AXES]
    if "center" in box_format:
        result[..., :2] -= result[..., 2:] / 2
    if box_format.endswith(("wh", "hw")):
        result[..., 2:] += result[..., :2]
    if box_format.startswith("rel_"):
        result *= (width, height, width, height)
    return result


def from_xyxy(boxes: npt.ArrayLike, box_format: str, height: int, width: int) -> np.ndarray:
    """Converts `[..., 4]` pixel `xyxy` boxes to new float32 boxes in `box_format`."""
    result = np.array(boxes, np.float32)
    if box_format.startswith("rel_"):
        result /= (width, height, width, height)
    if box_format.endswith(("wh", "hw")):
        result[..., 2:] -= result[..., :2]
    if "center" in box_format:
        result[..., :2] += result[..., 2:] / 2
    if "yx" in box_format and "xyxy" not in box_format:
        result = result[..., _SWAP_AXES]
    return result


def enclosing(boxes: npt.ArrayLike, degrees: npt.ArrayLike) -> np.ndarray:
    """The upright box around each `[..., 4]` pixel `xyxy` box, once turned about its centre."""
    corners, angles = np.asarray(boxes, np.float64), np.radians(degrees)[..., None]
    centres, sides = (corners[..., :2] + corners[..., 2:]) / 2, corners[..., 2:] - corners[..., :2]
    reach = (np.abs(sides * np.cos(angles)) + np.abs(sides[..., ::-1] * np.sin(angles))) / 2
    # So that a quarter turn gives whole pixels again.
    return np.concatenate([centres - reach, centres + reach], axis=-1).round(9)
