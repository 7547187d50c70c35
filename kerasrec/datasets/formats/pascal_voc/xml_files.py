"""What one XML file of Pascal VOC says: its text, its numbers and its boxes."""

import codecs
import contextlib
import json
import re
from collections.abc import Sequence
from typing import Any

from lxml import etree

from kerasrec.core.errors import brief
from kerasrec.datasets.annotation_files import SMALL_FILE, Unreadable, as_number, read_within
from kerasrec.datasets.rotated_boxes import Angle, are_radians, is_same_box

_CORNERS = ("xmin", "ymin", "xmax", "ymax")
_CENTRED = ("cx", "cy", "w", "h")
_DECLARED = re.compile(rb"""\s*<\?xml[^>]*?encoding\s*=\s*["']([\w.: -]+)""")
# Windows declares the first and writes the second. No UTF-16 has a declaration in single bytes.
_AS_WRITTEN = {
    "gb2312": "gb18030",
    "gbk": "gb18030",
    "shift_jis": "cp932",
    "euc_kr": "cp949",
    "big5": "cp950",
    "utf-16": "utf-8",
}
_WIDE_UTF8 = re.compile(rb"(?<![\x80-\xff])([\xe0-\xef][\x80-\xbf]{2})+(?![\x80-\xff])")
_ANGLE_TAGS = ("{*}robndbox", "{*}rotation", "{*}angle", "{*}attribute")


def parse(path: str) -> Any:
    """Returns the root element."""
    parser = etree.XMLParser(
        encoding="utf-8",
        resolve_entities=False,
        no_network=True,
        remove_comments=True,
        remove_pis=True,
    )
    try:
        root = etree.fromstring(_decoded(path).lstrip().encode(), parser)
    except (etree.XMLSyntaxError, UnicodeError) as error:
        fault = getattr(error, "msg", error)
        cause = f"it is not well-formed XML ({fault}). Mend it, and save it as UTF-8."
        raise Unreadable(path, cause) from None
    # An entity that is not resolved would silently cut a name short.
    doctype: Any = root.getroottree().docinfo.internalDTD
    if doctype is not None and ([*doctype.iterentities(), *root.iter(etree.Entity)]):
        raise Unreadable(path, "it declares entities, which are not read. Remove them.")
    if root.tag.rpartition("}")[2] != "annotation":
        cause = f"its root is {brief(root.tag)}, not 'annotation'. Export it as Pascal VOC."
        raise Unreadable(path, cause)
    # Passing over them would teach the model that the objects are background.
    inside = {box for each in root.iterfind(".//{*}object") for box in each.iter()}
    others = (each.tag.rpartition("}")[2].lower() for each in root.iter() if each not in inside)
    if not {"bndbox", "robndbox"}.isdisjoint(others):
        raise Unreadable(path, "a <bndbox> lies in no <object>. Put each box in one.")
    return root


def _decoded(path: str) -> str:
    """Python decodes, since it knows more names of encodings than the XML parser does."""
    data = read_within(path, SMALL_FILE)
    declared = _DECLARED.match(data)
    # Scripts rewrite files as UTF-8 and keep the declaration. Shorter runs are also plain GBK.
    if declared and _WIDE_UTF8.search(data):
        with contextlib.suppress(UnicodeError):
            return data.decode()
    # JSON marks the kinds of Unicode as XML does.
    name = declared[1].decode() if declared else json.detect_encoding(data)
    try:
        return data.decode(_AS_WRITTEN.get(codecs.lookup(name).name, name) if declared else name)
    except (LookupError, UnicodeError) as error:
        cause = f"it cannot be read as {name} ({error}). Save it as UTF-8, and declare that."
        raise Unreadable(path, cause) from None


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
