"""What one XML file of Pascal VOC says: its text, its numbers and its boxes."""

import re
from collections.abc import Sequence
from typing import Any

from lxml import etree

from kerasrec.core.errors import brief
from kerasrec.datasets.annotation_files import SMALL_FILE, Unreadable, as_number, read_xml
from kerasrec.datasets.rotated_boxes import Angle, are_radians, is_same_box

_CORNERS = ("xmin", "ymin", "xmax", "ymax")
_CENTRED = ("cx", "cy", "w", "h")
_ANGLE_TAGS = ("{*}robndbox", "{*}rotation", "{*}angle", "{*}attribute")


def parse(path: str) -> Any:
    """Returns the root element."""
    root = read_xml(path, SMALL_FILE)
    if root.tag.rpartition("}")[2] != "annotation":
        cause = f"its root is {brief(root.tag)}, not 'annotation'. Export it as Pascal VOC."
        raise Unreadable(path, cause)
    # Passing over them would teach the model that the objects are background.
    inside = {box for each in root.iterfind(".//{*}object") for box in each.iter()}
    others = (each.tag.rpartition("}")[2].lower() for each in root.iter() if each not in inside)
    if not {"bndbox", "robndbox"}.isdisjoint(others):
        raise Unreadable(path, "a <bndbox> lies in no <object>. Put each box in one.")
    return root


def text(element: Any, name: str) -> str:
    return (element.findtext(f"{{*}}{name}") or "").strip()


def number(element: Any, name: str) -> float:
    return as_number(text(element, name).replace(",", "."))


def may_rotate(root: Any) -> bool:
    """One look at a file spares one at each of its objects."""
    return next(root.iter(*_ANGLE_TAGS), None) is not None


def boxes_of(element: Any) -> list[Any]:
    """Direct children only: a part, such as a hand, has a name and a box of its own."""
    found = element.findall("{*}bndbox") or element.findall("{*}robndbox")
    return found or [etree.Element("bndbox")]


def corners_of(box: Any, longest_side: float) -> list[float]:
    """The box before any rotation, or a `ValueError` with the cause and the remedy."""
    if not box.tag.endswith("robndbox"):
        return [_coordinate(box, name, longest_side) for name in _CORNERS]
    return _around(*(_coordinate(box, name, longest_side) for name in _CENTRED))


def _around(x: float, y: float, width: float, height: float) -> list[float]:
    return [x - width / 2, y - height / 2, x + width / 2, y + height / 2]


def _coordinate(box: Any, name: str, longest_side: float) -> float:
    given, remedy = text(box, name), "Write a number: 12.5."
    has_thousands = "," in given and re.fullmatch(r"[1-9][0-9]?,[0-9]{3}", given)
    try:
        if not has_thousands or int(given.replace(",", "")) > longest_side:
            return float(given.replace(",", "."))
        remedy = f"Write {given.replace(',', '')} or {given.replace(',', '.')}: either would fit."
    except ValueError:
        pass
    tag = box.tag.rpartition("}")[2]
    raise ValueError(f"<{tag}><{name}> is {brief(given) if given else 'missing'}. {remedy}")


def angle_of(element: Any, box: Any, corners: Sequence[float]) -> Angle:
    """The rotation of an object's box, in any of the places where tools write it."""
    rotated = box if box.tag.endswith("robndbox") else element.find("{*}robndbox")
    if rotated is not None:
        # A <bndbox> beside it is mostly the upright box already.
        if not is_same_box(corners, _around(*(number(rotated, name) for name in _CENTRED))):
            return Angle(0)
        value = number(rotated, "angle")
        return Angle(value, abs(value) < 6.3)
    given = {
        text(each, "name").lower(): number(each, "value")
        for each in element.iterfind("{*}attributes/{*}attribute")
    }
    angles = [Angle(given.get("rotation", 0))]
    for holder in (box, element):
        value = number(holder, "angle")
        angles += [Angle(number(holder, "rotation")), Angle(value, are_radians([value]))]
    return next((each for each in angles if each.turns), Angle(0))
