"""LabelMe: one JSON file for each image, which may hold the image itself."""

import base64
import functools
import io
import math
import os
import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
from PIL import Image

from kerasrec.core import slashed
from kerasrec.core.errors import brief
from kerasrec.core.paths import Listing, stem, steps
from kerasrec.core.signatures import has_image_suffix
from kerasrec.core.source_options import as_written
from kerasrec.datasets import drawn_shapes
from kerasrec.datasets.annotation_files import (
    SMALL_FILE,
    Unreadable,
    as_flag,
    numbered_lines,
    preview,
    read_json,
)
from kerasrec.datasets.drawn_shapes import Figure, Role, Shape, Size, pairs
from kerasrec.datasets.formats.pascal_voc.layout import ImagePairs
from kerasrec.datasets.image_matching import bare_name
from kerasrec.datasets.tool_items import Item, as_shown, declared_size
from kerasrec.datasets.tool_source import ToolSource
from kerasrec.features.mask_classes import BACKGROUND

_LARGEST_FILE = 256 << 20
_IGNORED, _BACKGROUND = "__ignore__", "_background_"
# What scripts write for null.
_NO_GROUP = ("null", "None", "{}", "[]", "-1")
_LIST_NAME = re.compile(r"(labels?|class(es)?)([_-]?names)?\.txt", re.I)
_ROLES: dict[str, Role] = {
    **dict.fromkeys(("polygon", "circle", "mask"), "outline"),
    # "rotation" is X-AnyLabeling's name for an oriented rectangle.
    **dict.fromkeys(("rectangle", "oriented_rectangle", "rotation"), "box"),
    **dict.fromkeys(("point", "points"), "points"),
}


class LabelMe(ToolSource):
    """LabelMe's JSON files, beside their images or with the images inside them.

    Attributes:
        task: `"segmentation"` paints the shapes, and `"classification"` or `"multilabel"` reads
            the flags.
        images: The folder of the images, if it is not found by itself.
        masks: Whether to store the outline of each object.
        flip_idx: The index of each keypoint's partner in a mirror, if the names do not tell.
        ignore_id: In a painted mask, the id of `__ignore__` and of padding.
    """

    name = "labelme"
    tool, suffix, tag_word = "LabelMe", ".json", "flag"
    signs = (
        r'"shapes"\s*:\s*\[|"imageData"\s*:',
        r'"(imagePath|imageHeight|shape_type|line_color)"\s*:|(?s:"shapes".*"imageData")',
    )
    fills_boxes, ignored_label = True, _IGNORED

    def __init__(self, options: Mapping[str, Any]) -> None:
        super().__init__(options)
        # Every flag that a file lists, whether it is set or not.
        self._flags: dict[str, None] = {}

    def files_by_split(self, paths: list[str], listing: Listing) -> dict[str, list[str]]:
        return self.by_folder(paths, listing.folder)

    def identity_of(self, item: Item) -> str:
        return ""

    def items_in(self, path: str) -> list[Item]:
        try:
            content = _parse(path)
        except Unreadable as fault:
            return [Item(fault.where, path, fault=("bad JSON", fault.cause))]
        item = Item(path, path, as_written(content.get("imagePath")))
        item.size = declared_size(content.get("imageWidth"), content.get("imageHeight"))
        # The image is read again when it is wanted, so that all are never in memory at once.
        item.is_embedded = bool(content.get("imageData"))
        flags = {as_written(name): value for name, value in _flags_of(content).items()}
        self._flags |= dict.fromkeys(flags)
        item.tags[""] = [name for name, value in flags.items() if as_flag(value)]
        if _IGNORED in item.tags[""]:
            item.skipped = f"flagged {_IGNORED}"
        for position, entry in enumerate(content["shapes"]):
            self._add_shape(item, position, entry if isinstance(entry, dict) else {"points": entry})
        # As in LabelMe's own converter for boxes, a group never joins two rectangles.
        boxes = Counter((each.label, each.group) for each in item.shapes if each.role == "box")
        item.shapes = [
            each._replace(group=None) if boxes[each.label, each.group] > 1 else each
            for each in item.shapes
        ]
        return [item]

    def _add_shape(self, item: Item, position: int, entry: Mapping[str, Any]) -> None:
        # Early versions drew only polygons.
        kind = as_written(entry.get("shape_type")).lower() or "polygon"
        label, group = as_written(entry.get("label")), as_written(entry.get("group_id"))
        if kind not in _ROLES:
            item.unread[kind] += 1
        elif label in (_IGNORED, _BACKGROUND) and not self.paints:
            item.details[f"{label} shape"] += 1
        else:
            where, label = (
                f"{item.file}, shapes[{position}]",
                label.replace(_BACKGROUND, BACKGROUND),
            )
            draw = functools.partial(_figure, kind, label, entry.get("points"), entry.get("mask"))
            # The parts of a group may lie over and under other shapes.
            group = "" if self.paints or group in _NO_GROUP else group
            item.shapes.append(Shape(where, label, _ROLES[kind], draw, group or None, position))
            item.details["flag of a shape"] += any(map(as_flag, _flags_of(entry).values()))

    def watched_images(self, paths: Sequence[str]) -> Iterable[str]:
        return self._images

    @functools.cached_property
    def _images(self) -> dict[str, None]:
        found = (self._images_for(each.folder, self.images) for each in self.listings())
        return {image: None for own in found for image in own}

    def match_images(self, items: Sequence[Item]) -> None:
        """A file's own name counts first, since renaming leaves `imagePath` out of date."""
        by_name = ImagePairs([item.file for item in items], self._images)
        for item in items:
            folder, given = os.path.dirname(item.file), steps(item.name)
            direct = slashed.normpath(slashed.join(folder, *given))
            is_namesake = bare_name(os.path.basename(direct)) == bare_name(stem(item.file))
            if direct in self._images and is_namesake:
                item.images = [direct]
            else:
                item.images = by_name.images_of(item.file, item.name)
            if direct in self._images and direct not in item.images and not item.is_embedded:
                if not item.images:
                    message = f"its image, {direct}, has a JSON file of its own. Delete one."
                    item.fault = item.fault or ("repeated annotation", message)
                    continue
                message = (
                    f"its imagePath is {brief(item.name)}, but {item.images[0]} has this file's "
                    "name, and was read. If it is the wrong one, rename this file."
                )
                self.note(item.file, "other image", message)

    def image_of(self, item: Item) -> dict[str, Any] | None:
        if not item.is_embedded:
            return super().image_of(item)
        try:
            data = _decoded(_parse(item.file).get("imageData"))
        except ValueError:
            message = "its imageData is not base64. Set it to null, so that imagePath is read."
            self.report(item.where, "bad image", message)
            return None
        self.pass_over("that the JSON files hold a copy of", item.images)
        suffix = os.path.splitext(item.name)[1] if has_image_suffix(item.name) else ""
        name = os.path.splitext(item.file)[0].removesuffix(suffix) + suffix
        return {"id": self._id(item.images[0] if len(item.images) == 1 else name), "image": data}

    @functools.cached_property
    def class_files(self) -> list[str]:
        texts = (each.full(name) for each in self.listings() for name in each.with_suffix(".txt"))
        named = (path for path in texts if _LIST_NAME.fullmatch(os.path.basename(path)))
        # A list that names the images gives their labels, and is no list of classes.
        return [p for p in named if not any(map(has_image_suffix, re.split(r"[\s,;]", preview(p))))]

    def listed_classes(self, of_tags: bool) -> list[str]:
        lines = (line for path in self.class_files for _, line in numbered_lines(path, SMALL_FILE))
        names = [n for n in (self._flags if of_tags else lines) if n not in (_IGNORED, _BACKGROUND)]
        used = {as_shown(shape.label) for item in self.items for shape in item.shapes}
        return names if of_tags or not used or used.intersection(map(as_shown, names)) else []


def _parse(path: str) -> dict[str, Any]:
    content = read_json(path, _LARGEST_FILE, "from LabelMe")
    if not isinstance(content, dict) or not isinstance(content.get("shapes"), list):
        raise Unreadable(
            path, "it has no list `shapes`. Save it again in LabelMe, or move it away."
        )
    return content


def _flags_of(entry: Mapping[str, Any]) -> Mapping[str, Any]:
    return entry["flags"] if isinstance(entry.get("flags"), dict) else {}


def _decoded(text: Any) -> bytes:
    # Tools for the web put "data:image/png;base64," first.
    return base64.b64decode(str(text).rpartition(",")[2])


def _figure(kind: str, label: str, points: Any, mask: Any, _: Size) -> Figure:
    if kind == "polygon":
        return drawn_shapes.polygon(pairs(points, 3))
    if kind == "rectangle":
        # Two opposite corners in any order, or all four.
        return drawn_shapes.rectangle(drawn_shapes.polygon(pairs(points, 2)).box)
    if kind == "circle":
        centre, rim = pairs(points, 2, 2).tolist()
        radius = math.dist(centre, rim)
        return drawn_shapes.ellipse(centre[0], centre[1], radius, radius)
    if kind == "mask":
        return drawn_shapes.patch(_pixels(mask), *pairs(points, 2, 2).min(axis=0))
    if _ROLES[kind] == "points":
        return drawn_shapes.point_list(label, pairs(points, 1))
    corners = pairs(points, 4, 4)
    across, down = corners[1] - corners[0]
    return drawn_shapes.polygon(corners, math.degrees(math.atan2(down, across)) % 90)


def _pixels(mask: Any) -> np.ndarray:
    try:
        with Image.open(io.BytesIO(_decoded(mask)), formats=["PNG"]) as image:
            drawn_shapes.checked_size(*image.size)
            return np.asarray(image.convert("L") if len(image.getbands()) > 1 else image)
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError):
        raise ValueError("its `mask` is no readable PNG in base64. Redraw or delete it.") from None
