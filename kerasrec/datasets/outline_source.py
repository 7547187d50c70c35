"""Segmentation from the formats whose objects have outlines, which are painted into one mask."""

import dataclasses
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, ClassVar, Literal

from kerasrec.core.boxes import to_xyxy
from kerasrec.core.errors import ambiguous
from kerasrec.core.mask_options import MaskOptions
from kerasrec.core.source_options import GROUP
from kerasrec.datasets.annotation_source import AnnotationSource
from kerasrec.features.mask_classes import BACKGROUND
from kerasrec.preparing.source import Part, Plan


class OutlineSource(MaskOptions, AnnotationSource[Part]):
    """`read` yields boxes and masks, and `task="segmentation"` turns them into objects to paint."""

    tasks: ClassVar[tuple[str, ...]] = ("detection", "segmentation")

    task: Literal["detection", "segmentation"] | None = None

    def __init__(self, options: Mapping[str, Any]) -> None:
        super().__init__(options)
        self.paints = self.task == "segmentation"
        self._painted_ids: list[int] = []
        if self.paints and self.class_names:
            self.class_names = _after_background(self.class_names)

    def has_outlines(self) -> bool:
        raise NotImplementedError

    def task_name(self) -> str:
        return self.task or self.tasks[0]

    def scan(self) -> Plan[Part]:
        plan = super().scan()
        if not self.paints:
            return plan
        if not self.has_outlines():
            raise ambiguous(
                'task="segmentation" paints the outlines of objects, and this dataset has only '
                "boxes. Export it with polygons or masks.",
                {"To read the boxes": self.load_line(task="detection")},
            )
        own = plan.class_names or ()
        names = _after_background(own) if own else self.class_names
        places = {name: number for number, name in enumerate(names or ())}
        self._painted_ids = [places[name] for name in own]
        return dataclasses.replace(plan, class_names=names)

    def painted_id(self, label: int) -> int | None:
        """Where a class id of the files lies once the background has taken 0, if it has a name."""
        if 0 <= label < len(self._painted_ids):
            return self._painted_ids[label]
        return label + 1 if 0 <= label < len(self.class_names or ()) - 1 else None

    def examples(self, split: str) -> Iterator[dict[str, Any]]:
        examples = super().examples(split)
        return map(self._painted, examples) if self.paints else examples

    def _painted(self, example: dict[str, Any]) -> dict[str, Any]:
        objects = []
        for position, (label, where) in enumerate(
            zip(example["labels"], example["_box_where"], strict=True)
        ):
            box = to_xyxy(example["boxes"][position], self.bounding_box_format, 1, 1)
            left, top, right, bottom = box.tolist()
            area = abs((right - left) * (bottom - top))
            area = example["area"][position] if "area" in example else area
            shape = example["masks"][position] if example.get("masks") else None
            if isinstance(label, int) and (label := self.painted_id(given := label)) is None:
                message = f"the class id {given} has no name, so its pixels are ignored. Name it."
                self.report(where, "unknown label", message, "box left out")
            if shape is None:
                message = "it has no outline, so the pixels of its box are ignored. Draw one."
                self.report(where, "no outline", message, "repaired", label)
                ring = [left, top, right, top, right, bottom, left, bottom]
                is_relative = self.bounding_box_format.startswith("rel_")
                label, shape = None, {"polygons": [ring], "relative": is_relative}
            is_crowd = "is_crowd" in example and example["is_crowd"][position]
            layer = example["_layers"][position] if "_layers" in example else 0
            objects.append(((layer, -area), None if is_crowd else label, shape))
        # Within a layer the largest come first, so that a table does not hide the cups on it.
        objects.sort(key=lambda each: each[0])
        kept = example.keys() & {"id", "image", "_where", "_size", "_exif", "_places", GROUP}
        return {key: example[key] for key in kept} | {"mask": {"objects": [o[1:] for o in objects]}}


def _after_background(names: Sequence[str]) -> list[str]:
    """A class that is named as the background already is that class."""
    first = next((n for n in names if n.lower().strip("_ ") == BACKGROUND), BACKGROUND)
    return [first, *(name for name in names if name != first)]
