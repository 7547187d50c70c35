"""YOLO, as Ultralytics reads it: `data.yaml`, `images/SPLIT/` and `labels/SPLIT/`."""

import contextlib
import os
from collections.abc import Iterator
from typing import Any

import numpy as np
import yaml

from kerasrec.augment.scene import Example
from kerasrec.core.boxes import from_xyxy
from kerasrec.core.errors import listed
from kerasrec.core.splits import TRAIN, VALIDATION, usual_split
from kerasrec.datasets.formats.yolo.names import NAMES_FILES
from kerasrec.exporting import outlines
from kerasrec.exporting.images import SUFFIXES
from kerasrec.exporting.names import Names
from kerasrec.exporting.objects import Objects
from kerasrec.exporting.writer import Writer, short_name, text_file

_SHORTEST_SIDE = 10


class YoloWriter(Writer):
    """All rows are of one kind: poses if there are keypoints, else polygons, else boxes."""

    holds = "boxes, with their masks or keypoints"
    layouts = (("Image", "Boxes"),)
    image_formats = SUFFIXES.keys() - {"GIF", "PPM"}

    def begin(self) -> None:
        fields = self.target.layout["fields"]
        self._beside_boxes = [key for key in ("keypoints", "masks") if key in fields][:1]

    @contextlib.contextmanager
    def split(self, name: str) -> Iterator[None]:
        self._images = self.make("images", short_name(name))
        self._labels = self.make("labels", short_name(name))
        # The label file of classes.jpg would pass for a list of classes.
        self._names = Names(os.path.splitext(each)[0] for each in NAMES_FILES)
        yield

    def write(self, example: Example) -> None:
        path = self.images[self.input.name].write(example, self._images, self._names)
        objects = Objects(example, self.target)
        objects.note_all_but(self._beside_boxes, self.notes)
        rows = [
            " ".join([str(label), *_spelt(values)])
            for label, values in zip(objects.labels, self._values(objects), strict=True)
        ]
        outcome = "the same as another row, and readers count the two once."
        self.notes.count(len(rows) - len({*rows}), "box", outcome)
        is_tiny = min(objects.height, objects.width) < _SHORTEST_SIDE
        outcome = f"Ultralytics passes over those with a side under {_SHORTEST_SIDE} pixels."
        self.notes.count(is_tiny, "image", outcome)
        with text_file(self._labels / f"{path.stem}.txt") as file:
            file.writelines(f"{row}\n" for row in rows)

    def _values(self, objects: Objects) -> Iterator[np.ndarray]:
        size = objects.width, objects.height
        centred = from_xyxy(objects.boxes, "center_xywh", *size[::-1]) / (*size, *size)
        for position, box in enumerate(centred):
            if objects.points is not None:
                yield np.append(box, objects.points[position] / (*size, 1))
            elif self._beside_boxes:
                yield (self._polygon(objects, position) / size).ravel()
            else:
                yield box

    def _polygon(self, objects: Objects, position: int) -> np.ndarray:
        box = objects.boxes[position]
        if not (rings := outlines.rings_of(objects.patch(position))):
            outcome = "written as rectangles, for want of a mask, since rows cannot be mixed."
            self.notes.count(1, "box", outcome)
            return box[[0, 1, 2, 1, 2, 3, 0, 3]].reshape(4, 2)
        outcome = "a row is one polygon, so holes and parts are joined by lines of no width."
        self.notes.count(len(rings) > 1, "mask", outcome)
        ring, agrees = outlines.fitted_to(box, outlines.joined(rings))
        outcome = "not the extent of the mask, which readers take for the box."
        self.notes.count(not agrees, "box", outcome)
        size = objects.height, objects.width
        written = [*map(float, _spelt((ring / size[::-1]).ravel()))]
        is_exact = outlines.covers(written, objects.masks[position], size)
        outcome = "changed by a few pixels, as the polygon was fitted to the box and rounded."
        self.notes.count(not is_exact, "mask", outcome)
        return ring

    def finish(self) -> None:
        names, layout = self.target.class_names, self.target.layout
        # With no `path`, the splits start from this file's folder, wherever that is moved.
        content: dict[str, Any] = {"train": None, "val": None}
        usual = [*filter(usual_split, self.splits)]
        content |= {short_name(split): f"images/{short_name(split)}" for split in usual}
        content |= {"nc": len(names), "names": dict(enumerate(names))}
        if points := layout.get("keypoint_names"):
            content["kpt_shape"] = [len(points), 3]
            content |= {"flip_idx": layout["flip_idx"]} if layout["flip_idx"] else {}
            content["kpt_names"] = {number: [*points] for number in range(len(names))}
        with text_file(self.folder / "data.yaml") as file:
            yaml.safe_dump(content, file, allow_unicode=True, sort_keys=False)
        if absent := [split for split in (TRAIN, VALIDATION) if split not in self.splits]:
            self.notes.say(
                f"Ultralytics trains only with a train and a validation split, and the data lacks "
                f"{listed(absent)}. `validation_split` holds out a share of train."
            )
        if others := [split for split in self.splits if split not in usual]:
            outcome = (
                f"data.yaml has no key for {listed(others)}. The files are in images/ and labels/."
            )
            self.notes.count(len(others), "split", outcome)


def _spelt(values: np.ndarray) -> list[str]:
    return [f"{value:.7g}" for value in values.tolist()]
