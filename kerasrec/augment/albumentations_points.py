"""Keypoints through albumentations.

Its own keypoints count pixels in one way for flips and in another for resizes, and do not tell of
a mirror. So a transform moves a map of pixel coordinates as it would a mask, and they follow that.
"""

from typing import Any

import cv2
import numpy as np

from kerasrec.augment import albumentations_facts as facts
from kerasrec.augment.coordinate_maps import OFFSET, coordinate_map
from kerasrec.core.errors import OptionError

MAP = "pixel_origins"
_FLIPPING = {"D4", "HorizontalFlip", "SquareSymmetry", "TimeReverse", "Transpose", "VerticalFlip"}
_INSTEAD = {"Mosaic": "Use kerasrec.augment.Mosaic", "RandomGridShuffle": "Leave it out"}


def flips(leaf: Any) -> bool:
    return facts.base_kind(leaf) in _FLIPPING


def check(leaf: Any) -> None:
    remedy = _INSTEAD.get(facts.base_kind(leaf))
    has_border = getattr(leaf, "pad_if_needed", True)
    if has_border and getattr(leaf, "border_mode", cv2.BORDER_CONSTANT) != cv2.BORDER_CONSTANT:
        remedy = "Give it border_mode=cv2.BORDER_CONSTANT"
    if remedy:
        raise OptionError(
            f"Keypoints cannot follow albumentations.{type(leaf).__name__}, which copies or "
            f"divides objects. {remedy}."
        )


def teach(transform: Any) -> None:
    """Has it move the map, where it is given one."""
    for leaf in facts.leaves(transform):
        # That one moves nothing, and would thicken the map.
        if "mask" in leaf.targets and facts.base_kind(leaf) != "Morphological":
            leaf.add_targets({MAP: "mask"})


def origins(data: dict[str, Any], size: tuple[int, ...], must_move: bool) -> np.ndarray | None:
    """From a transform's result, the x and y from which each pixel came. None if none has moved."""
    moved = np.asarray(data[MAP], np.float32)
    is_still = np.array_equal(moved, coordinate_map(*size))
    is_spoilt = moved.shape != (*data["image"].shape[:2], 2) or (
        len(data["bboxes"]) and moved.max() < OFFSET
    )
    if is_spoilt or (is_still and must_move):
        raise ValueError(
            "keypoints follow what a transform does to a mask, and it does not move a mask with "
            "the image. Give it `apply_to_mask`, or `mask=` if it is a Lambda"
        )
    return None if is_still else np.ascontiguousarray(moved - np.float32(OFFSET))
