"""CVAT's XML 1.1, for images and for video."""

import bisect
import functools
import os
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from kerasrec.core.errors import brief
from kerasrec.core.paths import stem, steps
from kerasrec.datasets import drawn_shapes
from kerasrec.datasets.annotation_files import Unreadable, as_flag, as_number, preview, read_xml
from kerasrec.datasets.drawn_shapes import Figure, Role, Shape, Size, numbers, pairs
from kerasrec.datasets.image_matching import ImageMatcher, folded
from kerasrec.datasets.tool_items import Item, declared_size
from kerasrec.datasets.tool_source import ToolSource

_LARGEST_FILE = 1 << 30
_FRAME = re.compile(r"frame[_-]?([0-9]{1,9})", re.I)
_ROLES: dict[str, Role] = {
    "box": "box",
    **dict.fromkeys(("polygon", "ellipse", "mask"), "outline"),
    "points": "points",
    "skeleton": "skeleton",
}
_NUMBERS = {"box": ("xtl", "ytl", "xbr", "ybr"), "ellipse": ("cx", "cy", "rx", "ry")}


class _Label(NamedTuple):
    name: str
    kind: str
    # A label with a parent names a point of that skeleton.
    parent: str


class _Element(NamedTuple):
    """What is kept of a shape's XML. `values` include those of its track."""

    kind: str
    line: int
    values: Mapping[str, Any]
    points: Sequence[Mapping[str, str]]
    attributes: int

    @classmethod
    def of(cls, element: Any, **inherited: str) -> "_Element":
        points = [dict(each.attrib) for each in element.iterfind("points")]
        values, count = inherited | dict(element.attrib), len(element.findall("attribute"))
        return cls(element.tag.lower(), element.sourceline, values, points, count)

    @property
    def is_outside(self) -> bool:
        """The coordinates of an object that has gone stay in the file."""
        has_gone = [as_flag(each.get("outside")) for each in self.points]
        return bool(as_flag(self.values.get("outside")) or (has_gone and all(has_gone)))


class Cvat(ToolSource):
    """The exports "CVAT for images 1.1" and "CVAT for video 1.1", of a job, a task or a project.

    Attributes:
        task: `"segmentation"` paints the outlines, and `"classification"` or `"multilabel"` reads
            the tags.
        images: The folder of the images, if it is not found by itself.
        masks: Whether to store the outline of each object.
        flip_idx: The index of each keypoint's partner in a mirror, if the names do not tell.
        ignore_id: In a painted mask, the id of bare boxes and of padding.
    """

    name = "cvat"
    tool, suffix = "CVAT", ".xml"
    signs = (r"<annotations[\s>]", r"<(image|track)\s|<meta>")
    about_images = (
        ' Or export it as "CVAT for images" with "Save images" on. No frame is taken from a video.'
    )

    def __init__(self, options: Mapping[str, Any]) -> None:
        super().__init__(options)
        self._labels: list[_Label] = []

    def _seems_cut(self, path: str) -> bool:
        return not (text := preview(path)) or "<annotations" in text

    def items_in(self, path: str) -> list[Item]:
        root = read_xml(path, _LARGEST_FILE)
        if root.tag != "annotations":
            cause = f"its root is {brief(root.tag)}, not 'annotations'. Export it as CVAT 1.1."
            raise Unreadable(path, cause)
        for label in root.iterfind("meta/*/labels/label"):
            self._labels.append(_Label(*(_text(label, key) for key in ("name", "type", "parent"))))
        items = []
        for image in root.iterfind("image"):
            name, subset = (image.get(key, "").strip() for key in ("name", "subset"))
            size = declared_size(image.get("width"), image.get("height"))
            item = Item(f"{path}:{image.sourceline}, {name}", path, name, subset, size)
            item.columns = dict(image.attrib)
            items.append(_filled(item, [*map(_Element.of, image)]))
        if root.find("track") is None:
            return items
        if items:
            raise Unreadable(path, "it has both images and tracks. Export it as CVAT for images.")
        return [*self._frames_of(root, path)]

    def _frames_of(self, root: Any, path: str) -> Iterator[Item]:
        by_subset = defaultdict(list)
        for track in root.iterfind("track"):
            by_subset[track.get("subset", "").strip()].append(track)
        images = self.images_for(path)
        for subset, tracks in by_subset.items():
            own = [each for each in images if folded(steps(each)[-2]) == folded(subset)]
            found = (_FRAME.fullmatch(stem(each)) for each in own or images)
            saved = {int(each[1]): each[0] for each in found if each}
            frames, gaps = _shapes_by_frame(tracks, sorted(saved), path)
            first, last = _frame_range(root)
            # A saved frame that no track reaches shows only background.
            for frame in sorted({*frames, *(n for n in saved if first <= n <= last)}):
                elements = frames.get(frame, [])
                name = saved.get(frame, f"frame_{frame:06d}")
                item = Item(f"{path}, {'/'.join(filter(None, (subset, name)))}", path, name, subset)
                task_ids = {each.values["task_id"] for each in elements}
                item.columns = {"subset": subset, "task_id": min(task_ids, default="")}
                item.size = _video_size(root, item.columns["task_id"])
                if len(task_ids) > 1:
                    message = "several videos have a frame of this number. Export each task alone."
                    item.fault = "ambiguous image", message
                elif frame in gaps:
                    message = (
                        f"the track {gaps[frame]} passes it, but has no shape for it. Export it "
                        "again from CVAT, which writes one for each frame."
                    )
                    item.fault = "frame without shape", message
                yield _filled(item, elements)

    def find_image(self, item: Item, name: str, matcher: ImageMatcher) -> list[str]:
        # A video's frame may have been saved in another format than its name says.
        found = super().find_image(item, name, matcher)
        bare = os.path.splitext(name)[0]
        is_frame = _FRAME.fullmatch(os.path.basename(bare))
        return matcher.find(bare, item.file) if is_frame and not found else found

    def listed_classes(self, of_tags: bool) -> list[str]:
        own = (each for each in self._labels if each.name and not each.parent)
        return [e.name for e in own if e.kind in ("", "any") or (e.kind == "tag") == of_tags]

    def listed_keypoints(self) -> list[str]:
        used = {shape.label for item in self.items for shape in item.shapes}
        return [each.name for each in self._labels if each.parent and each.parent in used]


def _text(element: Any, name: str) -> str:
    return (element.findtext(name) or "").strip()


def _frame_range(root: Any) -> tuple[float, float]:
    """A job covers only part of the video, whose other frames nobody has labelled."""
    first, last = (as_number(root.findtext(f"meta/*/{end}_frame")) for end in ("start", "stop"))
    return (first, last) if first <= last else (0, np.inf)


def _video_size(root: Any, task_id: str) -> tuple[float, float] | None:
    sizes = root.findall("meta//original_size")
    own = [each for each in sizes if len(sizes) == 1 or _text(each.getparent(), "id") == task_id]
    return declared_size(own[0].findtext("width"), own[0].findtext("height")) if own else None


def _shapes_by_frame(
    tracks: Sequence[Any], saved: Sequence[int], path: str
) -> tuple[dict[int, list[_Element]], dict[int, str]]:
    """The shapes that each frame shows, and a track for each saved frame that lacks its shape."""
    frames, gaps = defaultdict(list), {}
    for track in tracks:
        shared = {key: track.get(key, "") for key in ("label", "group_id", "task_id")}
        own = {}
        for element in track:
            if element.tag == "attribute":
                continue
            if not re.fullmatch(r"[0-9]{1,9}", frame := element.get("frame", "").strip()):
                cause = f"its frame is {brief(frame)}. Write a whole number."
                raise Unreadable(f"{path}:{element.sourceline}", cause)
            own[int(frame)] = _Element.of(element, **shared, track_id=track.get("id", ""))
        order = sorted(own)
        for start, end in zip(order, [*order[1:], 0], strict=False):
            if own[start].is_outside:
                continue
            frames[start].append(own[start])
            for between in saved[bisect.bisect(saved, start) : bisect.bisect_left(saved, end)]:
                if own[start].kind in _NUMBERS:
                    share = 0 if own[end].is_outside else (between - start) / (end - start)
                    frames[between].append(_between(own[start], own[end], share))
                elif own[start].kind in _ROLES:
                    gaps[between] = track.get("id", "")
    return frames, gaps


def _between(start: _Element, end: _Element, share: float) -> _Element:
    """Moves a shape evenly from one keyframe towards the next, and turns it the shorter way."""
    values = dict(start.values)
    for key in (*_NUMBERS[start.kind], "rotation"):
        first, last = (as_number(each.values.get(key, 0)) for each in (start, end))
        change = (last - first + 180) % 360 - 180 if key == "rotation" else last - first
        values[key] = first + share * change
    return start._replace(values=values)


def _filled(item: Item, elements: Sequence[_Element]) -> Item:
    def key_of(element: _Element) -> tuple[str, str]:
        return element.values.get("label", "").strip(), element.values.get("group_id", "").strip()

    elements = [each for each in elements if not each.is_outside]
    # A group may also tie whole objects together, and then it has several boxes of one label.
    boxes = Counter(key_of(each) for each in elements if each.kind == "box")
    for element in elements:
        (label, group), values = key_of(element), element.values
        item.details["attribute"] += element.attributes
        if element.kind == "tag":
            item.tags.setdefault("", []).append(label)
        elif element.kind in _ROLES:
            is_part = group not in ("", "0") and boxes[label, group] < 2
            fields = {"occluded": as_flag(values.get("occluded"))}
            if re.fullmatch(r"[0-9]{1,18}", values.get("track_id", "")):
                fields["track_id"] = int(values["track_id"])
            where, role = f"{item.file}:{element.line}, {element.kind}", _ROLES[element.kind]
            layer = float(np.nan_to_num(as_number(values.get("z_order"))))
            draw = functools.partial(_figure, element)
            item.shapes.append(
                Shape(where, label, role, draw, group if is_part else None, layer, fields)
            )
        else:
            item.unread[element.kind] += 1
    return item


def _figure(element: _Element, _: Size) -> Figure:
    kind, values = element.kind, element.values
    if kind in _NUMBERS:
        given, (degrees,) = numbers(values, *_NUMBERS[kind]), numbers(values, "rotation", default=0)
        if kind == "box":
            return drawn_shapes.rectangle(given, degrees)
        return drawn_shapes.ellipse(given[0], given[1], given[2], given[3], degrees)
    if kind == "polygon":
        return drawn_shapes.polygon(_points(values, 3))
    if kind == "points":
        label = values.get("label", "").strip()
        return drawn_shapes.point_list(label, _points(values, 1), _visibility(values))
    if kind == "mask":
        return _mask(values)
    shown = [each for each in element.points if not as_flag(each.get("outside"))]
    if not shown:
        raise ValueError("the skeleton has no points. Redraw or delete it.")
    return drawn_shapes.named_points(
        {e.get("label", "").strip(): (*_points(e, 1)[0].tolist(), _visibility(e)) for e in shown}
    )


def _points(values: Mapping[str, str], least: int) -> np.ndarray:
    given = values.get("points", "").split(";")
    return pairs([each.split(",") for each in given if each.strip()], least)


def _visibility(values: Mapping[str, str]) -> int:
    return 1 if as_flag(values.get("occluded")) else 2


def _mask(values: Mapping[str, str]) -> Figure:
    """The runs go along the rows of the mask's own box, and begin with background."""
    left, top, *sides = numbers(values, "left", "top", "width", "height")
    width, height = drawn_shapes.checked_size(*sides)
    runs = [int(n) if n.strip().isdecimal() else -1 for n in values.get("rle", "").split(",")]
    # Early versions wrote the distance between the first pixel and the last.
    if sum(runs) == (width + 1) * (height + 1):
        width, height = width + 1, height + 1
    if min(runs) < 0 or sum(runs) != width * height:
        raise ValueError("its `rle` does not add up to its width and height. Export it again.")
    pixels = np.repeat(np.arange(len(runs)) % 2 == 1, runs)
    return drawn_shapes.patch(pixels.reshape(height, width), left, top)
