"""Users' own functions of `(example, rng)` as steps. They get copies, and are checked."""

import inspect
from collections.abc import Callable
from typing import Any

import numpy as np

from kerasrec.augment.reach import Reach
from kerasrec.augment.scene import VISIBLE, Example, Scene
from kerasrec.augment.step import Context, Step
from kerasrec.augment.warp import Warp
from kerasrec.core.errors import OptionError, brief


class FunctionStep(Step):
    def __init__(self, function: Callable[..., Any]) -> None:
        self.function = function
        try:
            inspect.signature(function).bind("example", "rng")
        except (TypeError, ValueError) as error:
            raise OptionError(
                f"{self.name} must take (example, rng) and return the example: {error}."
            ) from None

    @property
    def name(self) -> str:
        named = getattr(self.function, "func", self.function)
        return getattr(named, "__name__", type(named).__name__)

    def reach_after(self, before: Reach) -> Reach:
        return before.resized_by(self.name)

    def call(self, example: Example, rng: np.random.Generator, needed: list[str]) -> Example:
        """Calls the function on a copy. Fields that it leaves out and need not give are kept."""
        given = {
            key: value.copy() if isinstance(value, np.ndarray) else value
            for key, value in example.items()
            if key != VISIBLE
        }
        result = self.function(given, rng)
        if not isinstance(result, dict):
            raise ValueError(f"it must return the example (a dict), not {type(result).__name__}")
        for key in needed:
            if key in given.keys() | example.keys() and key not in result:
                raise ValueError(f"the example that it returned has no {key!r}")
        return {key: result.get(key, value) for key, value in example.items()}

    def apply(self, scene: Scene, context: Context) -> None:
        scene.draw()
        before = scene.example
        fields = [key for key in scene.rules.object_fields if key in before and key != VISIBLE]
        rng = np.random.default_rng(context.random.getrandbits(64))
        after = self.call(before, rng, ["image", "label", "boxes", *fields])
        scene.take_image(after["image"])
        # The function may have returned an array that it keeps.
        scene.owns_image = False
        scene.example = {**after, "id": before["id"], "image": before["image"]}
        if "boxes" in before:
            _check_objects(scene, before, fields)
        elif np.ndim(before["label"]):
            weights = np.asarray(after["label"], np.float32)
            scene.example["label"] = weights.reshape(scene.rules.num_classes)
        else:
            _check_class_ids(after["label"], 0, scene.rules.num_classes)


def _check_objects(scene: Scene, before: Example, fields: list[str]) -> None:
    example = scene.example
    boxes = np.asarray(example["boxes"], np.float32)
    boxes = example["boxes"] = boxes if boxes.size else boxes.reshape(0, 4)
    if boxes.shape[1:] != (4,):
        raise ValueError(f"'boxes' must have shape (n, 4), not {boxes.shape}")
    if not np.isfinite(boxes).all() or (boxes[:, 2:] < boxes[:, :2]).any():
        raise ValueError("'boxes' must be finite pixel xyxy, with x0 <= x1 and y0 <= y1")
    _check_class_ids(example["labels"], 1, scene.rules.num_classes)
    for field in fields:
        each = (scene.height, scene.width) if field == "masks" else before[field].shape[1:]
        shape = (len(boxes), *each)
        values = np.asarray(example[field], before[field].dtype)
        if values.shape != shape and (values.size or boxes.size):
            raise ValueError(
                f"{field!r} has shape {values.shape}, but must have {shape} to go with the boxes "
                "and the image. Change all of them together"
            )
        example[field] = values.reshape(shape)
    if len(boxes) != len(before["boxes"]):
        example.pop(VISIBLE, None)
    scene.place_boxes(*Warp(scene.height, scene.width).move_boxes(boxes.tolist()))


def _check_class_ids(value: Any, rank: int, count: int) -> None:
    ids = np.asarray(value)
    numeric = ids.ndim == rank and ids.dtype.kind in "uif"
    if not numeric or not ((ids >= 0) & (ids < count) & (ids % 1 == 0)).all():
        raise ValueError(f"labels must be class ids from 0 to {count - 1}, not {brief(value)}")
