"""The objects of one image, for the formats that hold boxes."""

from collections.abc import Collection
from typing import Any

import numpy as np

from kerasrec.augment.packed_masks import Patch
from kerasrec.augment.scene import Example
from kerasrec.exporting.names import name_in_record
from kerasrec.exporting.notes import Notes
from kerasrec.features import masks
from kerasrec.features.feature import Fitted

CROWD = "is_crowd"
_MEANINGS = {
    CROWD: "the format has no crowds, so each is an ordinary object.",
    "difficult": "the format has no flag `difficult`, so each is an ordinary object.",
}


class Objects:
    """One example's boxes, with all that belongs to them.

    Attributes:
        boxes: Pixel `xyxy`.
        masks: COCO's compressed runs for each box, which are empty where it has no mask.
        points: `[N, K, 3]`, if the dataset has keypoints.
        fields: By name, a further value for each box. `image_fields` has those of the image.
    """

    def __init__(self, example: Example, feature: Fitted) -> None:
        assert feature.image is not None
        self.height, self.width, self.channels = example[feature.image.name].shape
        self.boxes, self.labels = example[feature.name].astype(float), example["labels"].tolist()
        stored = feature.layout["fields"]
        self.masks = example["masks"] if "masks" in stored else [b""] * len(self.labels)
        self.points = example["keypoints"].astype(float) if "keypoints" in stored else None
        self.fields: dict[str, list[Any]] = {}
        self.image_fields: dict[str, Any] = {}
        for kind, _, name in (key.partition("_") for key in stored):
            if kind == "object":
                self.fields[name] = np.asarray(example[name]).tolist()
            elif kind == "extra":
                self.image_fields[name] = example[name]
        # These say nothing that the output lacks.
        if file_name := name_in_record(example):
            self.image_fields = {k: v for k, v in self.image_fields.items() if v != file_name}
        if all(each == 1 for each in self.fields.get("weight", ())):
            self.fields.pop("weight", None)

    @property
    def box_areas(self) -> np.ndarray:
        return (self.boxes[:, 2:] - self.boxes[:, :2]).prod(axis=1)

    def flags(self, name: str) -> list[int]:
        return [int(bool(each)) for each in self.fields.get(name, [0] * len(self.labels))]

    def patch(self, position: int) -> Patch:
        """One mask, cut to its own bounds."""
        return masks.decode([self.masks[position]], self.height, self.width).patches[0]

    def note_all_but(self, kept: Collection[str], notes: Notes) -> None:
        """Counts what is not written. What a reader would assume anyway is no loss."""
        if "masks" not in kept:
            notes.count(sum(map(bool, self.masks)), "mask", 'not written. "coco" holds them.')
        if "keypoints" not in kept and self.points is not None:
            outcome = 'the keypoints are not written. "coco" and "yolo" hold them.'
            notes.count(self.points[..., 2].any(axis=1).sum(), "box", outcome)
        for name in (name for name in self.fields if name not in kept):
            values = self.fields[name]
            if name == "area" and not any(isinstance(each, str) for each in values):
                values = [*~np.isclose(values, self.box_areas, rtol=1e-3)]
            elif name == "weight":
                values = [each != 1 for each in values]
            outcome = _MEANINGS.get(name, f"the field `{name}` is not written.")
            notes.count(sum(map(bool, values)), "box", outcome)
        for name, value in self.image_fields.items():
            notes.count(value != "", "image", f"the field `{name}` is not written.")


def rounded(value: float) -> float:
    """Pixels without the digits that float32 adds. A whole number is an int."""
    value = round(value, 4 if value < 100 else 3)
    return int(value) if value.is_integer() else value
