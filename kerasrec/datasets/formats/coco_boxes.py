"""The boxes of a COCO file, which has no rule for rotation, so that each tool adds its own."""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from kerasrec.core.boxes import enclosing, to_xyxy
from kerasrec.datasets.annotation_files import as_number
from kerasrec.datasets.rotated_boxes import Angle, are_radians, is_same_box

_Entry = dict[str, Any]
_ANGLE_KEYS = frozenset({"attributes", "rotation", "angle"})
# Detectron2's number for (centre x, centre y, width, height, degrees).
_CENTRED_MODE = 4


# An upright `xywh` box, and what was done to make it so.
_Box = tuple[list[float], str]


class Boxes:
    """Reads each `bbox`. Units and conventions are judged from the whole file, when first met."""

    def __init__(self, content: _Entry) -> None:
        self._images, self._annotations = content["images"], content["annotations"]

    def of(self, entry: _Entry) -> _Box:
        """Raises `ValueError` with the remedy."""
        given = entry.get("bbox")
        if not isinstance(given, list) or len(given) not in (4, 5):
            raise ValueError("Write [x, y, width, height].")
        box = [*map(as_number, given)]
        if len(box) == 5:
            return self._of_five(box)
        if _ANGLE_KEYS.isdisjoint(entry) or not (angle := self._angle(entry)).turns:
            return box, ""
        corners = to_xyxy(box, "xywh", 1, 1).tolist()
        # Beside an outline that it already encloses, the angle only describes the object.
        outline = _extent(entry)
        if outline and is_same_box(outline, corners) and not _attribute(entry).turns:
            return box, ""
        return _xywh(angle.enclose(corners)), str(angle)

    def _angle(self, entry: _Entry) -> Angle:
        angles = [_attribute(entry)]
        for key in ("rotation", "angle"):
            if key in entry:
                angles.append(Angle(as_number(entry[key]), self._keys_in_radians[key]))
        return next((each for each in angles if each.turns), angles[0])

    @functools.cached_property
    def _keys_in_radians(self) -> dict[str, bool]:
        return {
            key: are_radians(as_number(entry[key]) for entry in self._annotations if key in entry)
            for key in ("rotation", "angle")
        }

    def _of_five(self, box: list[float]) -> _Box:
        if self._convention is None or not np.isfinite(box[4]):
            raise ValueError(
                "Its fifth number may be an angle or a score: move it to `rotation` (in degrees) "
                "or to `score`."
            )
        box_format, in_radians = self._convention
        angle, corners = Angle(box[4], in_radians), to_xyxy(box[:4], box_format, 1, 1).tolist()
        start = "top left corner" if box_format == "xywh" else "centre"
        repair = f"its bbox was read as its {start}, its size and an angle: {angle}"
        return _xywh(angle.enclose(corners)), repair if angle.turns else ""

    @functools.cached_property
    def _convention(self) -> tuple[str, bool] | None:
        """The format of the first four of five numbers, and whether the last is in radians."""
        own = [
            e for e in self._annotations if isinstance(e.get("bbox"), list) and len(e["bbox"]) == 5
        ]
        rows = np.array([[*map(as_number, entry["bbox"])] for entry in own])
        if ((rows[:, 4] > 0) & (rows[:, 4] <= 1)).all() and not any("score" in e for e in own):
            return None
        if any(entry.get("bbox_mode") == _CENTRED_MODE for entry in own):
            return "center_xywh", False
        in_radians = are_radians(rows[:, 4])
        degrees = np.degrees(rows[:, 4]) if in_radians else rows[:, 4]
        frames = {
            str(each.get("id")): [0, 0, as_number(each.get("width")), as_number(each.get("height"))]
            for each in self._images
        }
        # A box should lie within its own outline, or else within its image.
        limits = np.array(
            [_extent(e) or frames.get(str(e.get("image_id")), [np.nan] * 4) for e in own]
        )

        def overhang(box_format: str) -> float:
            corners = enclosing(to_xyxy(rows[:, :4], box_format, 1, 1), degrees)
            return float(np.nansum(np.maximum((corners - limits) * (-1, -1, 1, 1) - 2, 0)))

        return "center_xywh" if 2 * overhang("center_xywh") < overhang(
            "xywh"
        ) else "xywh", in_radians


def _attribute(entry: _Entry) -> Angle:
    """CVAT's, which is in degrees."""
    attributes = entry.get("attributes")
    return Angle(as_number(attributes.get("rotation", 0)) if isinstance(attributes, dict) else 0)


def _extent(entry: _Entry) -> list[float] | None:
    try:
        points = np.array(entry["segmentation"], float).reshape(-1, 2)
        return [*points.min(axis=0).tolist(), *points.max(axis=0).tolist()]
    except (KeyError, TypeError, ValueError, OverflowError):
        return None


def _xywh(corners: Sequence[float]) -> list[float]:
    return [corners[0], corners[1], corners[2] - corners[0], corners[3] - corners[1]]
