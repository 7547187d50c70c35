"""The base of the labelling tools' formats, which may hold shapes, tags and numbers at once."""

import functools
import math
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, ClassVar

import numpy as np

from kerasrec.core.errors import DataError, OptionError, ambiguous, brief, listed
from kerasrec.core.keypoint_options import MOST_KEYPOINTS, FlipIndices
from kerasrec.core.paths import common_folder
from kerasrec.core.problems import Unusable
from kerasrec.datasets import tasks
from kerasrec.datasets.drawn_shapes import Assembly, Figure, Shape, Size, as_skeletons, assembled
from kerasrec.datasets.outline_source import OutlineSource
from kerasrec.datasets.rotated_boxes import Angle
from kerasrec.datasets.tool_files import ToolFiles
from kerasrec.datasets.tool_items import Item, Reading, as_shown, counted, readings_of, size_of
from kerasrec.preparing.source import Plan

# What each task takes its target from.
_TARGETS = {
    "detection": "shapes",
    "segmentation": "shapes",
    "classification": "tags",
    "multilabel": "tags",
    "regression": "numbers",
}
# The class of an object that has only its points.
_UNNAMED = "object"
# It stands in for a size that nothing depends on.
_ANY_SIZE = (100, 100)


class ToolSource(OutlineSource[Item], ToolFiles):
    """Chooses the task, and makes an example of each item.

    Attributes:
        tag_word: What the tool calls a class of the whole image.
        about_images: What else to try when no image is found.
        fills_boxes: Whether a box among outlines is an outline too.
        ignored_label: The label of the pixels that are to be ignored.
    """

    tasks: ClassVar[tuple[str, ...]] = (
        "detection",
        "segmentation",
        "image_classification",
        "image_multilabel",
    )
    tag_word: ClassVar[str] = "tag"
    about_images: ClassVar[str] = ""
    fills_boxes: ClassVar[bool] = False
    ignored_label: ClassVar[str | None] = None

    task: str | None = None  # type: ignore[assignment]
    masks: bool = True
    flip_idx: FlipIndices | None = None

    def __init__(self, options: Mapping[str, Any]) -> None:
        super().__init__(options)
        self._is_matched = False
        tasks.require(self.task, self.tasks, f"the builder {self.name}")

    def listed_classes(self, of_tags: bool) -> Sequence[str]:
        """The classes of the tags or of the shapes that the tool lists, used or not."""
        return ()

    def listed_keypoints(self) -> Sequence[str]:
        return ()

    def readings(self) -> list[Reading]:
        return readings_of(self.items)

    def line_for(self, reading: Reading) -> str:
        return self.load_line(task=reading.task)

    @functools.cached_property
    def items(self) -> list[Item]:
        items = [item for item in self.all_parts if not (item.fault or item.skipped)]
        roles = {shape.role for item in items for shape in item.shapes}
        # Landmarks are often labelled with no box. Points of one name are things to count.
        if roles == {"points"} and len({s.label for item in items for s in item.shapes}) > 1:
            for item in items:
                item.shapes = as_skeletons(item.shapes, _UNNAMED)
        return items

    @functools.cached_property
    def place(self) -> str:
        """The one file that is read, or the folder of them all."""
        paths = {item.file for item in self.all_parts}
        return paths.pop() if len(paths) == 1 else common_folder(paths)

    @functools.cached_property
    def reading(self) -> Reading:
        if not self.items:
            first = self.all_parts[0]
            cause = first.fault[1] if first.fault else f"it is {first.skipped}."
            raise DataError(f"Nothing in {self.place} can be used. {first.where}: {cause}")
        found, asked = self.readings(), tasks.short_name(self.task or "")
        own = [each for each in found if not asked or _TARGETS[each.task] == _TARGETS[asked]]
        if len(own) == 1:
            return own[0]._replace(task=asked or own[0].task)
        if not found and _TARGETS.get(asked, "shapes") == "shapes" and self.class_names:
            return Reading(asked or "detection")
        if not found:
            raise DataError(
                f"{self.place} has no labels that a task can use: it has "
                f"{counted(self._unread()) or 'none at all'}. Label boxes, outlines or "
                f"{self.tag_word}s in {self.tool}, and export it again."
            )
        seen = f"{self.place} has labels for more than one task."
        if asked and not own:
            seen = f"task={self.task!r} does not fit {self.place}, which has no labels for it."
        choices = [each._replace(task=asked or each.task) for each in own] or found
        if not asked and self._has_outlines and found[0].task == "detection":
            choices.insert(1, Reading("segmentation"))
        raise ambiguous(seen, {self._purpose(each): self.line_for(each) for each in choices[:12]})

    def _purpose(self, reading: Reading) -> str:
        return f"To {'paint' if reading.task == 'segmentation' else 'read'} {self._named(reading)}"

    def _named(self, reading: Reading) -> str:
        if not reading.questions:
            return "the shapes"
        return listed(filter(None, reading.questions)) or f"the {self.tag_word}s"

    @property
    def has_shapes(self) -> bool:
        return _TARGETS[self.reading.task] == "shapes"

    @property
    def is_text(self) -> bool:
        return False

    def task_name(self) -> str:
        return tasks.full_name(self.reading.task, self.is_text)

    def scan(self) -> Plan[Item]:
        plan = super().scan()
        self._match()
        if skipped := [item for item in self.all_parts if item.skipped]:
            # A project that is half labelled is not faulty, so these do not count as unusable.
            reasons = Counter(item.skipped for item in skipped)
            message = (
                f"{len(skipped):,} of {len(self.all_parts):,} were left out as unlabelled, "
                f"beginning with this one: {', '.join(f'{n:,} {r}' for r, n in reasons.items())}. "
                f"Label them in {self.tool} to use them."
            )
            self.note(skipped[0].where, "unlabelled", message)
        if unread := counted(self._unread()):
            message = f"not read, as no task holds them: {unread}. Check that they are not needed."
            self.note(self.place, "labels not read", message)
        if placed := sum(each.placed for each in self._assemblies):
            message = (
                f"the points that are in no group ({placed:,}) became keypoints of the one box "
                "that each lies in. Group each with its object to confirm."
            )
            self.note(self.place, "keypoints by position", message)
        return plan

    def _match(self) -> None:
        if self._is_matched or self.is_text:
            return
        self.match_images(self.all_parts)
        self._is_matched = True
        if not any(item.images or item.is_embedded for item in self.items):
            raise DataError(
                f"{self.place}: none of its images was found, such as "
                f"{brief(self.items[0].name, 200)}. An export may only name them, and none is "
                f"downloaded. Give their folder as images=.{self.about_images}"
            )

    def _unread(self) -> Counter[str]:
        counts: Counter[str] = Counter()
        for item in self.items:
            counts.update(item.unread)
            has_objects = any(shape.role != "points" for shape in item.shapes)
            counts["loose point"] += 0 if has_objects else len(item.shapes)
        counts["loose point"] += sum(each.stray for each in self._assemblies)
        return counts

    @functools.cached_property
    def _assemblies(self) -> list[Assembly]:
        """The objects of the items that have both objects and points, to name the keypoints."""
        roles = ((item, {shape.role for shape in item.shapes}) for item in self.items)
        own = (i for i, r in roles if "skeleton" in r or ("points" in r and len(r) > 1))
        return [assembled(self._figures(item, _ANY_SIZE, is_quiet=True)) for item in own]

    @functools.cached_property
    def keypoint_names(self) -> list[str]:
        if self.reading.task != "detection":
            return []
        used = [name for own in self._assemblies for each in own.objects for name in each.points]
        names = [*dict.fromkeys([*self.listed_keypoints(), *used])] if used else []
        if len(names) > MOST_KEYPOINTS:
            message = (
                f"it has {len(names):,} keypoints, past the limit of {MOST_KEYPOINTS:,}, so none "
                "was read."
            )
            self.note(self.place, "too many keypoints", message)
        return names if len(names) <= MOST_KEYPOINTS else []

    @functools.cached_property
    def _has_outlines(self) -> bool:
        return any(shape.role == "outline" for item in self.items for shape in item.shapes)

    def has_outlines(self) -> bool:
        if not self.masks:
            raise OptionError('task="segmentation" paints the masks. Leave out masks=False.')
        return self._has_outlines

    def declared_classes(self) -> list[str] | None:
        if self.reading.task == "regression":
            return None
        shapes = [shape for item in self.items for shape in item.shapes]
        drawn = {shape.label for shape in shapes if shape.role != "points"} - {self.ignored_label}
        tags = {tag for item in self.items for own in item.tags.values() for tag in own}
        used = {tag for item in self.items for tag in item.tags_for(self.reading.questions)}
        used, others = (drawn, {*tags, *self.keypoint_names}) if self.has_shapes else (used, drawn)
        # One list may serve the shapes, the tags and the keypoints.
        names = [
            n for n in self.listed_classes(not self.has_shapes) if n in used or n not in others
        ]
        # A list that was typed apart may spell a space or an accent with other characters.
        unlisted = {as_shown(name): name for name in sorted(used - {*names})}
        names = [name if name in used else unlisted.get(as_shown(name), name) for name in names]
        rest = sorted(used - {*names, ""}, key=lambda n: (len(n), n) if n.isdigit() else (0, n))
        return [*dict.fromkeys(names), *rest] or None

    def settings(self) -> dict[str, Any]:
        if self.reading.task == "regression":
            return {"value_names": [*self.reading.questions]}
        return {"keypoint_names": self.keypoint_names} if self.keypoint_names else {}

    def column_names(self) -> Sequence[str]:
        return [*dict.fromkeys(name for item in self.items for name in item.columns)]

    def input_of(self, item: Item) -> dict[str, Any] | None:
        return self.image_of(item)

    def forget_labels(self, are_texts: bool) -> None:
        """Makes every item an input for `predict`, whether it is labelled or not."""
        self.task = tasks.full_name("classification", are_texts)
        self.items, self.reading = [*self.all_parts], Reading("classification")
        if self.is_text != are_texts:
            held, taken = ("images", "texts") if are_texts else ("texts", "images")
            raise OptionError(f"{self.place} holds {held}, and the model takes {taken}.")
        self._match()

    def inputs(self) -> Iterator[dict[str, Any]]:
        for item in self.items:
            if item.fault and not item.columns:
                self.report(item.where, *item.fault)
            elif given := self.input_of(item):
                yield {**given, "_where": item.where}

    def read(self, part: Item) -> Iterator[dict[str, Any]]:
        self._match()
        if part.fault:
            self.report(part.where, *part.fault)
        elif not part.skipped and (given := self.input_of(part)):
            try:
                target = self._target(part, given.get("image", ""))
            except Unusable as fault:
                self.report(part.where, fault.kind, fault.message)
            else:
                yield {**given, **target, "_where": part.where, **self.group_among(part.columns)}

    def _target(self, item: Item, image: str | bytes) -> dict[str, Any]:
        task, questions = self.reading
        if self.has_shapes:
            return self.objects_of(item, image)
        if task == "regression":
            values = [*map(item.values.get, questions)]
            return {"value": values if len(values) > 1 else values[0]}
        tags = item.tags_for(questions)
        if task == "multilabel":
            return {"labels": tags}
        if len(tags) != 1:
            found = f"the {self.tag_word}s {listed(tags, 5)}" if tags else f"no {self.tag_word}"
            message = f'it has {found}. Give it one, or pass task="multilabel".'
            raise Unusable("bad label" if tags else "no label", message)
        return {"label": tags[0]}

    def frame_of(self, item: Item, image: str | bytes) -> Size:
        """The size of the image that the item's shapes were drawn on."""
        if item.size and all(1 <= side < math.inf for side in item.size):
            return round(item.size[0]), round(item.size[1])
        return size_of(image, self.exif != "stored") or _ANY_SIZE

    def _figures(
        self, item: Item, size: Size, is_quiet: bool = False
    ) -> list[tuple[Shape, Figure]]:
        found = []
        for shape in item.shapes:
            try:
                with np.errstate(all="ignore"):
                    found.append((shape, shape.draw(size)))
            except ValueError as fault:
                if not is_quiet:
                    label = shape.label if shape.role != "points" else ""
                    self.report(shape.where, "bad shape", str(fault), "box left out", label or None)
        return found

    def objects_of(self, item: Item, image: str | bytes) -> dict[str, Any]:
        size = self.frame_of(item, image)
        objects = assembled(self._figures(item, size)).objects
        shapes = [each.shape for each in objects]
        example: dict[str, Any] = {
            "boxes": [each.box for each in objects],
            "labels": [shape.label for shape in shapes],
            "_box_where": [shape.where for shape in shapes],
            "_places": [shape.where for shape in item.shapes],
            "_layers": [shape.layer for shape in shapes],
            "_size": item.size,
        }
        for name in {name: None for shape in shapes for name in shape.fields}:
            example[name] = [shape.fields.get(name, 0) for shape in shapes]
        if self.paints:
            example["is_crowd"] = [shape.label == self.ignored_label for shape in shapes]
        if self.masks and self._has_outlines:
            try:
                example["masks"] = [each.mask(size, self.fills_boxes) for each in objects]
            except ValueError as fault:
                raise Unusable("bad mask", str(fault)) from None
        if names := self.keypoint_names:
            rows = ([each.points.get(name, (0, 0, 0)) for name in names] for each in objects)
            example["keypoints"] = [np.array(each, float) for each in rows]
        for each in () if self.paints else objects:
            if (angle := Angle(each.figures[0][1].degrees)).turns:
                message = (
                    f"its rotation is {angle.value:g} degrees, so the upright box around it was "
                    "taken."
                )
                self.report(each.shape.where, "rotated box", message, "repaired", each.shape.label)
        return example

    def _may_be_rotated(self) -> Sequence[str]:
        return [*super()._may_be_rotated()] if self.has_shapes else []

    def how_read(self) -> list[str]:
        task, questions = self.reading
        unused: Counter[str] = Counter()
        for item in self.items:
            unused.update(item.details)
            unused["shape"] += 0 if self.has_shapes else len(item.shapes)
            unused[self.tag_word] += sum(len(t) for q, t in item.tags.items() if q not in questions)
            unused["number"] += len(item.values.keys() - {*questions})
        lines = [f"The labels for {task} come from {self._named(self.reading)} in {self.place}."]
        if words := counted(unused):
            lines.append(f"This task does not use its {words}.")
        return [*lines, *super().how_read()]
