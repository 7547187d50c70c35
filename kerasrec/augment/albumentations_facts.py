"""What can be told about an albumentations transform without running it.

Transforms are matched by exact class: a user's subclass is taken to be random and to keep the size.
"""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import cv2
import numpy as np

from kerasrec.augment.step import Extent
from kerasrec.core.errors import OptionError

_WITH_HEIGHT_AND_WIDTH = {
    "AtLeastOneBBoxRandomCrop",
    "CenterCrop",
    "RandomCrop",
    "RandomSizedBBoxSafeCrop",
    "Resize",
}
_WITH_SIZE = {"RandomResizedCrop": "size", "RandomSizedCrop": "size", "Mosaic": "target_size"}
_OTHER_RESIZING = {
    "BBoxSafeRandomCrop",
    "Crop",
    "LongestMaxSize",
    "Pad",
    "PadIfNeeded",
    "RandomCropFromBorders",
    "RandomScale",
    "SmallestMaxSize",
}
_SCALING = {
    *("CropAndPad", "LongestMaxSize", "RandomScale", "RandomSizedBBoxSafeCrop", "Resize"),
    *("SmallestMaxSize", *_WITH_SIZE),
}
TRANSPOSING = {"D4", "RandomRotate90", "SquareSymmetry", "Transpose"}
_FIXED = {
    *("CenterCrop", "Crop", "LongestMaxSize", "Pad", "PadIfNeeded", "Resize", "SmallestMaxSize"),
    *("FromFloat", "InvertImg", "NoOp", "Normalize", "ToFloat", "ToGray", "ToSepia"),
}
_NEEDING_BOXES = {
    "AtLeastOneBBoxRandomCrop",
    "BBoxSafeRandomCrop",
    "ConstrainedCoarseDropout",
    "Mosaic",
    "RandomSizedBBoxSafeCrop",
}
_MIRRORING = {"Affine", "Pad", "PadIfNeeded", "Rotate", "SafeRotate", "ShiftScaleRotate"}
_PADDING_CROPS = {"CenterCrop", "Crop", "RandomCrop"}
_NEEDING_MASKS = {"CropNonEmptyMaskIfExists", "MaskDropout"}


def parts(transform: Any) -> Iterator[Any]:
    """The transform and all that it holds."""
    yield transform
    for child in transform.transforms if holds_others(transform) else ():
        yield from parts(child)


def leaves(transform: Any) -> Iterator[Any]:
    return (part for part in parts(transform) if not holds_others(part))


def holds_others(transform: Any) -> bool:
    # Not told by `transforms`, since ColorJitter has an attribute of that name.
    return not hasattr(transform, "targets")


def exact_kind(transform: Any) -> str:
    kind = type(transform)
    return kind.__name__ if kind.__module__.startswith("albumentations.") else ""


def base_kind(transform: Any) -> str:
    """The name of its class or, for a user's own, of the one that it derives from."""
    ours = (
        kind for kind in type(transform).__mro__ if kind.__module__.startswith("albumentations.")
    )
    return next((kind.__name__ for kind in ours), "")


def is_users(leaf: Any) -> bool:
    """Whether it runs code of which nothing is known."""
    return exact_kind(leaf) in ("", "Lambda")


def reads_classes(leaf: Any) -> bool:
    return is_users(leaf) or exact_kind(leaf) == "ConstrainedCoarseDropout"


def only_moves_masks(leaf: Any) -> bool:
    """Whether each pixel of a mask comes out as 0 or as the value of one other pixel."""
    fills = (getattr(leaf, name, None) for name in ("fill_mask", "mask_drop_value"))
    return (
        not (is_users(leaf) or exact_kind(leaf) == "Morphological" or any(map(np.any, fills)))
        and getattr(leaf, "mask_interpolation", cv2.INTER_NEAREST) == cv2.INTER_NEAREST
        and getattr(leaf, "area_for_downscale", None) != "image_mask"
    )


def keep_ids(leaf: Any, ignore_id: int) -> None:
    """Sets a transform never to interpolate a mask, nor to fill one with class 0."""
    if getattr(leaf, "fill_mask", None) is not None and not np.any(leaf.fill_mask):
        leaf.fill_mask = ignore_id
    if hasattr(leaf, "mask_interpolation"):
        # In a resize, plain "nearest" is half a pixel off. A warp knows no other.
        is_resize = base_kind(leaf) in _SCALING
        leaf.mask_interpolation = cv2.INTER_NEAREST_EXACT if is_resize else cv2.INTER_NEAREST
    if getattr(leaf, "area_for_downscale", None) == "image_mask":
        leaf.area_for_downscale = "image"
    if exact_kind(leaf) == "CropNonEmptyMaskIfExists":
        leaf.ignore_values = [*(leaf.ignore_values or ()), ignore_id]


def check_usable(leaf: Any) -> None:
    """Refuses transforms that would do nothing, or fail, for want of an input."""
    kind = exact_kind(leaf)
    wants_data = kind == "RandomCropNearBBox" or (
        kind not in ("", "Mosaic") and "metadata_key" in vars(leaf)
    )
    if wants_data or "image" not in leaf.targets:
        raise OptionError(
            f"albumentations.{type(leaf).__name__} needs inputs that examples do not have. "
            "Call it from a function of (example, rng) that supplies them."
        )


def needs_masks(leaf: Any) -> bool:
    return exact_kind(leaf) in _NEEDING_MASKS


def needs_boxes(leaf: Any, has_masks: bool) -> bool:
    if has_masks and (exact_kind(leaf) == "Mosaic" or getattr(leaf, "mask_indices", None)):
        return False
    return exact_kind(leaf) in _NEEDING_BOXES or "bboxes" in leaf.targets_as_params


def is_fixed(transform: Any) -> bool:
    max_size = getattr(transform, "max_size", None)
    placed = (getattr(transform, name, None) for name in ("position", "pad_position"))
    return (
        exact_kind(transform) in _FIXED
        and transform.p >= 1
        and "random" not in placed
        and not (isinstance(max_size, Sequence) and len(set(max_size)) > 1)
    )


def gives_floats(leaves: Sequence[Any]) -> bool | None:
    effects = {"Normalize": True, "ToFloat": True, "FromFloat": False}
    return next(
        (effects[kind] for kind in map(exact_kind, reversed(leaves)) if kind in effects), None
    )


def mirrors(leaf: Any) -> bool:
    """Whether it gives boxes to what its border reflects. No other border's copies get any."""
    kind = base_kind(leaf)
    has_border = kind in _MIRRORING or (kind in _PADDING_CROPS and leaf.pad_if_needed)
    return has_border and leaf.border_mode in (cv2.BORDER_REFLECT, cv2.BORDER_REFLECT_101)


def copies_boxes(leaf: Any) -> bool:
    return mirrors(leaf) or base_kind(leaf) in ("Mosaic", "RandomGridShuffle")


def box_copies(leaf: Any) -> int:
    """The room that it gets at the least, whatever its settings and the images' sizes."""
    if exact_kind(leaf) == "RandomGridShuffle":
        return math.prod(leaf.grid)
    return 9 if exact_kind(leaf) in _MIRRORING and mirrors(leaf) else 1


def resizes(leaf: Any) -> bool:
    return (
        exact_kind(leaf) in _WITH_HEIGHT_AND_WIDTH | _WITH_SIZE.keys() | _OTHER_RESIZING
        or getattr(leaf, "fit_output", False)
        or getattr(leaf, "crop_border", False)
        or not getattr(leaf, "keep_size", True)
    )


def extent_after(transform: Any, before: Extent | None, forced: bool = False) -> Extent | None:
    """`forced` is for a transform whose parent has chosen it, whatever its own probability."""
    kind = exact_kind(transform)
    if kind in ("Compose", "Sequential", "ReplayCompose"):
        after = before
        for child in transform.transforms:
            after = extent_after(child, after)
    elif holds_others(transform):
        picks_one = kind in ("OneOf", "OneOrOther")
        choices = {extent_after(child, before, picks_one) for child in transform.transforms}
        after = choices.pop() if len(choices) == 1 else None
    else:
        after = _extent_after_leaf(transform, before)
    return after if forced or transform.p >= 1 or after == before else None


def _extent_after_leaf(leaf: Any, before: Extent | None) -> Extent | None:
    kind = exact_kind(leaf)
    if kind in _WITH_HEIGHT_AND_WIDTH:
        return Extent(leaf.height, leaf.width)
    if kind in _WITH_SIZE:
        return Extent(*getattr(leaf, _WITH_SIZE[kind]))
    if kind == "Crop":
        return Extent(leaf.y_max - leaf.y_min, leaf.x_max - leaf.x_min)
    if kind == "LongestMaxSize":
        if leaf.max_size is None:
            height, width = leaf.max_size_hw
            return Extent(height, width, exact=False) if height and width else None
        side = max(leaf.max_size) if isinstance(leaf.max_size, Sequence) else leaf.max_size
        return Extent(side, side, exact=False)
    if kind == "PadIfNeeded" and before and leaf.min_height and leaf.min_width:
        height, width = max(before.height, leaf.min_height), max(before.width, leaf.min_width)
        reached = (height, width) == (leaf.min_height, leaf.min_width)
        return Extent(height, width, before.exact or reached)
    if kind in TRANSPOSING:
        return before if before and before.height == before.width else None
    return None if resizes(leaf) else before
