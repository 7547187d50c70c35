"""The commonest albumentations transforms, whose draws depend on no pixel.

They make their own draws. The work on a uint8 image is done here, when the scene is drawn: with no
copy, without the GIL, and straight into the batch. Boxes alone are moved here too, in plain floats.
"""

from typing import Any, NamedTuple

import cv2
import numpy as np

from kerasrec.augment import albumentations_facts as facts
from kerasrec.augment.resample import fetched
from kerasrec.augment.scene import Objects, Scene
from kerasrec.augment.warp import IDENTITY, Matrix, bounds, overlap

_Params = dict[str, Any]
# Black pixels that are kept, so that the widest kernel meets the picture as it would have.
_MARGIN = 9
_LEVELS = np.arange(256, dtype=np.float32)


class Undrawn(NamedTuple):
    """All that these transforms ask of an image."""

    shape: tuple[int, int, int]
    dtype: np.dtype


def can_wait(transform: Any) -> bool:
    """Whether it is painted here. One that resizes, or needs the mean brightness, is not."""
    return (
        facts.exact_kind(transform) in _PAINTERS
        and not getattr(transform, "fit_output", False)
        and getattr(transform, "brightness_by_max", True)
    )


def moves_boxes_plainly(transform: Any) -> bool:
    """Whether each box becomes the bounds of its moved corners."""
    method = getattr(transform, "rotate_method", "largest_box")
    return can_wait(transform) and method == "largest_box" and not facts.mirrors(transform)


def image_of(scene: Scene) -> Undrawn:
    scene.settle()
    return Undrawn((scene.height, scene.width, scene.image.shape[2]), scene.dtype)


def call(transform: Any, data: dict[str, Any], scene: Scene) -> dict[str, Any]:
    """Like `transform(**data)` for an `Undrawn` image, whose change is left to the scene."""
    if not transform.should_apply():
        return data
    params, _ = _painted_later(transform, data, scene)
    moved = transform.apply_with_params(params, **{**data, "image": None})
    return {**moved, "image": data["image"]}


def call_with_boxes(transform: Any, scene: Scene, objects: Objects | None) -> None:
    """For a transform that `moves_boxes_plainly`, where nothing else lies on the image."""
    data = {"image": image_of(scene)}
    if not transform.should_apply():
        return
    _, matrix = _painted_later(transform, data, scene)
    if not objects or matrix == IDENTITY:
        return
    width, height = scene.width, scene.height
    kept, boxes, shares = [], [], []
    for index, box in enumerate(scene.boxes.tolist()):
        x0, y0, x1, y1 = box = bounds(matrix, box)
        area = whole = (x1 - x0) * (y1 - y0)
        if x0 < 0 or y0 < 0 or x1 > width or y1 > height:
            x0, y0, x1, y1 = box = overlap(box, (0, 0, width, height))
            area = (x1 - x0) * (y1 - y0)
        if area > 0:
            kept.append(index)
            boxes.append(box)
            shares.append(area / whole)
    if len(kept) < len(scene.boxes):
        objects.select(scene, np.array(kept, np.intp))
    objects.place(scene, boxes, shares)


def _painted_later(transform: Any, data: dict[str, Any], scene: Scene) -> tuple[_Params, Matrix]:
    """What the transform draws, and the matrix by which that moves boxes."""
    params = transform.update_transform_params(transform.get_params(), data)
    params |= transform.get_params_dependent_on_data(params, data)
    return params, _PAINTERS[type(transform).__name__](transform, params, scene)


def _horizontal_flip(transform: Any, params: _Params, scene: Scene) -> Matrix:
    scene.paint_later(lambda image, out: cv2.flip(image, 1, out))
    return -1, 0, scene.width, 0, 1, 0


def _vertical_flip(transform: Any, params: _Params, scene: Scene) -> Matrix:
    scene.paint_later(lambda image, out: cv2.flip(image, 0, out))
    return 1, 0, 0, 0, -1, scene.height


def _brightness_contrast(transform: Any, params: _Params, scene: Scene) -> Matrix:
    levels = _LEVELS * float(params["alpha"]) + float(params["beta"])
    table = np.minimum(np.maximum(levels, 0), 255).astype(np.uint8)
    wide = table.astype(np.float32)
    scene.paint_later(
        lambda image, out: cv2.LUT(image, table if out.dtype == np.uint8 else wide, out),
        widens=True,
    )
    return IDENTITY


def _affine(transform: Any, params: _Params, scene: Scene) -> Matrix:
    matrix, size = params["matrix"][:2], (scene.width, scene.height)
    flag, border, fill = transform.interpolation, transform.border_mode, transform.fill
    channels = params["shape"][2]
    # OpenCV would put a lone number in the first channel only.
    fill = [fill] * channels if isinstance(fill, float) else fill
    is_black_around = border == cv2.BORDER_CONSTANT and not np.count_nonzero(fill)
    # The result of an earlier stroke would still be in the processor's cache.
    is_first_stroke = not scene.strokes

    def paint(image: np.ndarray, out: np.ndarray) -> None:
        if is_black_around:
            image = _without_black_end(image)
        if is_first_stroke:
            fetched(image)
        cv2.warpAffine(image, matrix, size, out, flag, border, fill)

    scene.paint_later(paint)
    return tuple(params["bbox_matrix"][:2].ravel().tolist())


def _without_black_end(image: np.ndarray) -> np.ndarray:
    """A warp fills its border far faster than it interpolates a letterbox's padding."""
    left, top, width, height = cv2.boundingRect(image.reshape(len(image), -1))
    return image[: top + height + _MARGIN, : (left + width) // image.shape[2] + _MARGIN]


# Each leaves its work on the image to the scene, and returns the matrix by which boxes move.
_PAINTERS = {
    "Affine": _affine,
    "HorizontalFlip": _horizontal_flip,
    "RandomBrightnessContrast": _brightness_contrast,
    "ShiftScaleRotate": _affine,
    "VerticalFlip": _vertical_flip,
}
