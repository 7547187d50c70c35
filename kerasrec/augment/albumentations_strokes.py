"""The commonest albumentations transforms, whose draws depend on no pixel.

They make their own draws, and move boxes and masks by their own code. The work on a uint8 image is
done here, when the scene is drawn: with no copy, without the GIL, and straight into the batch.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import cv2
import numpy as np

from kerasrec.augment import albumentations_facts as facts
from kerasrec.augment.resample import fetched
from kerasrec.augment.scene import Scene

_LEVELS = np.arange(256, dtype=np.float32)


class Undrawn(NamedTuple):
    """All that these transforms ask of an image."""

    shape: tuple[int, int, int]
    dtype: np.dtype


def can_wait(transform: Any) -> bool:
    return (
        facts.exact_kind(transform) in _PAINTERS
        and not getattr(transform, "fit_output", False)
        and getattr(transform, "brightness_by_max", True)
    )


def call(transform: Any, data: dict[str, Any], scene: Scene) -> dict[str, Any]:
    """Like `transform(**data)` for an `Undrawn` image, whose change is left to the scene."""
    if not transform.should_apply():
        return data
    image = data["image"]
    params = transform.update_transform_params(transform.get_params(), data)
    params |= transform.get_params_dependent_on_data(params, data)
    _PAINTERS[facts.exact_kind(transform)](transform, params, scene)
    return {**transform.apply_with_params(params, **{**data, "image": None}), "image": image}


def _flip(code: int) -> Callable[[Any, dict[str, Any], Scene], None]:
    return lambda _, __, scene: scene.paint_later(lambda image, out: cv2.flip(image, code, out))


def _brightness_contrast(transform: Any, params: dict[str, Any], scene: Scene) -> None:
    levels = _LEVELS * float(params["alpha"]) + float(params["beta"])
    table = np.minimum(np.maximum(levels, 0), 255).astype(np.uint8)
    wide = table.astype(np.float32)
    scene.paint_later(
        lambda image, out: cv2.LUT(image, table if out.dtype == np.uint8 else wide, out),
        widens=True,
    )


def _affine(transform: Any, params: dict[str, Any], scene: Scene) -> None:
    matrix, size = params["matrix"][:2], (scene.width, scene.height)
    flag, border, fill = transform.interpolation, transform.border_mode, transform.fill
    channels = scene.image.shape[2]
    fill = [fill] * channels if isinstance(fill, float) else fill
    is_black_around = border == cv2.BORDER_CONSTANT and not np.count_nonzero(fill)
    is_cached = not scene.strokes

    def paint(image: np.ndarray, out: np.ndarray) -> None:
        if is_black_around:
            image = _without_black_end(image)
        cv2.warpAffine(
            fetched(image) if is_cached else image, matrix, size, out, flag, border, fill
        )

    scene.paint_later(paint)


def _without_black_end(image: np.ndarray) -> np.ndarray:
    """A warp fills its border far faster than it interpolates a letterbox's padding."""
    left, top, width, height = cv2.boundingRect(image.reshape(len(image), -1))
    return image[: top + height + 1, : (left + width) // image.shape[2] + 2]


_PAINTERS = {
    "Affine": _affine,
    "HorizontalFlip": _flip(1),
    "RandomBrightnessContrast": _brightness_contrast,
    "ShiftScaleRotate": _affine,
    "VerticalFlip": _flip(0),
}
