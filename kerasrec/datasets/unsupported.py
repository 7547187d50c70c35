"""Tells the annotations that no format reads yet, so that they are never taken for other data."""

import re

from kerasrec.datasets.annotation_files import preview

# By suffix and tool, what the ends of a file must all hold.
_SIGNS: dict[str, dict[str, tuple[str, ...]]] = {
    ".json": {
        "VGG Image Annotator": (r'"shape_attributes"\s*:\s*\{',),
        "Create ML": (r'"annotations?"\s*:\s*\[', r'"coordinates"\s*:\s*\{'),
        "Supervisely": (r'"classTitle"\s*:', r'"objects"\s*:\s*\['),
    },
}
SUFFIXES = tuple(_SIGNS)
REMEDY = (
    "kerasrec does not read those yet. Export them as COCO, Pascal VOC, YOLO or CSV, or write a "
    "builder."
)


def tool_of(path: str) -> str | None:
    """Returns the name of the labelling tool that wrote this file, if it is one of those."""
    tools = _SIGNS.get("." + path.lower().rpartition(".")[2], {})
    text = preview(path, 1 << 14) if tools else ""
    found = (name for name, signs in tools.items() if all(re.search(s, text) for s in signs))
    return next(found, None)
