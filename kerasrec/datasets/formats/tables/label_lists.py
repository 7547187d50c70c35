"""Several labels in one cell: a list, a list written as text, or names with a separator."""

import ast
import contextlib
import json
import re
from collections import Counter
from collections.abc import Collection
from typing import Any

from kerasrec.core.errors import brief
from kerasrec.core.problems import Unusable
from kerasrec.datasets.formats.tables import cells
from kerasrec.datasets.formats.tables.table import as_cell
from kerasrec.preparing import plausibility

_CLOSERS = {"[": "]", "(": ")", "{": "}"}
_QUOTED = re.compile(r"""'(?:[^'\\]|\\.)*+'|"(?:[^"\\]|\\.)*+\"""")
# What Python and NumPy write between the quoted items of a list.
_BETWEEN = re.compile(r"(?:[\s,u)]|np\.str_\()*+")
_NUMPY_NUMBER = re.compile(r"np\.\w+\(([^()]*)\)")
# What lies between tags that are written as in <python><numpy>.
_BETWEEN_TAGS = "><"
_TAGS = re.compile(r"(?:<[^<>]+>)+")
# Other signs between labels, and the usual one that each stands for.
_USUAL_SIGNS = {"，": ",", "；": ";", "、": "|", "｜": "|", "\n": "|", "::": "|", " & ": "+"}
_OTHER_SIGN = re.compile("|".join(_USUAL_SIGNS))
# A 0/1 vector without its brackets.
_BITS = re.compile(r"[01](?:(?:, ?| )[01]){2,}")


def respelt(counts: Counter[str]) -> Counter[str]:
    """Spells cells for telling their task: with the usual separators, and with no currency."""
    are_tags = _are_tags(counts)
    found: Counter[str] = Counter()
    for cell, count in counts.items():
        if are_tags and _TAGS.fullmatch(cell):
            found[str(cell[1:-1].split(_BETWEEN_TAGS))] += count
        else:
            bare = cells.without_currency(cell)[0]
            found[_OTHER_SIGN.sub(lambda sign: _USUAL_SIGNS[sign[0]], bare)] += count
    return found


def _are_tags(written: Collection[str]) -> bool:
    has_several = any(_BETWEEN_TAGS in cell for cell in written)
    return has_several and cells.mostly(_TAGS.fullmatch, [*written])


def is_list(cell: Any) -> bool:
    if not isinstance(cell, str):
        return isinstance(cell, list)
    if cell == "set()" or _BITS.fullmatch(cell):
        return True
    return cell[:1] in _CLOSERS and cell.endswith(_CLOSERS[cell[0]])


def items_of(cell: str | list[Any]) -> list[Any]:
    """Returns the items of a list as JSON, Python, NumPy or PostgreSQL writes it, as cells."""
    if isinstance(cell, list):
        return [*map(as_cell, cell)]
    inside = cell if _BITS.fullmatch(cell) else cell.removeprefix("set")[1:-1]
    with contextlib.suppress(ValueError, RecursionError):
        return items_of(json.loads(f"[{inside}]"))
    # Not one `literal_eval`, which would join NumPy's ['a' 'b'] into one name.
    if _BETWEEN.fullmatch(_QUOTED.sub("", inside)):
        with contextlib.suppress(ValueError, SyntaxError):
            found = _QUOTED.findall(inside)
            return [ast.literal_eval(each) if "\\" in each else each[1:-1] for each in found]
    elif not re.search(r"""[\[{]|['"]\s*:|^\s*'[^']*$""", inside):
        inside = _NUMPY_NUMBER.sub(r"\1", inside)
        is_spaced = "," not in inside and all(map(cells.is_number, inside.split()))
        return [each.strip(" '\"") for each in inside.split(None if is_spaced else ",")]
    message = f"{brief(cell)} is no flat list. Write it as in ['cat', 'dog']."
    raise Unusable("bad label", message)


def find_separator(counts: Counter[str]) -> str | None:
    """Returns what lies between the labels of these cells, or None if spaces may or may not."""
    texts = [cell for cell in counts if not is_list(cell)]
    if _are_tags(texts):
        return _BETWEEN_TAGS

    def class_count(separator: str) -> int:
        return len({part.strip() for cell in texts for part in cell.split(separator)})

    # A name may hold another of the signs, and cutting there makes more classes.
    signs = [sign for sign in "|;," if any(sign in cell for cell in texts)]
    joining = [sign for sign in [*" +/", *_USUAL_SIGNS] if plausibility.joined_by(sign, texts)]
    if signs:
        return min([*signs, *joining], key=class_count)
    if joining or all(part.isdecimal() for cell in texts for part in cell.split()):
        return min(joining or " ", key=class_count)
    # Beside lists, a bare name is one label.
    return None if len(texts) == len(counts) and any(" " in cell for cell in texts) else ","


def vector_width(written: Collection[str]) -> int:
    """Returns the length of these cells if they are 0/1 vectors and no lists of ids, or else 0."""
    try:
        lists = [items_of(cell) for cell in written if is_list(cell)]
    except Unusable:
        return 0
    widths = set(map(len, lists))
    if len(widths) != 1 or not all(cells.is_flag(item) for each in lists for item in each):
        return 0
    (width,) = widths
    return width if width > 1 else 0


class Splitter:
    """Gives the labels in a cell, or raises `Unusable`.

    Args:
        separator: What lies between the labels of a cell that is no list.
        has_lists: Whether the column holds lists, so that an empty cell is a missing one.
        are_vectors: Whether its lists have a 0 or 1 for each class.
    """

    def __init__(self, separator: str, has_lists: bool, are_vectors: bool) -> None:
        self._separator = None if separator == " " else separator
        self._has_lists, self._are_vectors = has_lists, are_vectors

    def __call__(self, cell: Any) -> Any:
        if isinstance(cell, tuple):
            return [label for each in cell if each for label in self(each)]
        if isinstance(cell, str):
            cell = cell.strip()
        elif isinstance(cell, dict) and all(cells.is_flag(as_cell(n)) for n in cell.values()):
            return [name for name, flag in cell.items() if cells.is_set(as_cell(flag))]
        elif not isinstance(cell, list):
            raise Unusable("bad label", f"{brief(cell)} is no list. Give a list of names or ids.")
        if isinstance(cell, list) or (self._has_lists and is_list(cell)):
            items = items_of(cell)
            if self._are_vectors:
                return [number for number, item in enumerate(items) if cells.is_set(item)]
            return items
        if self._has_lists and not cell:
            raise Unusable("no label", "the labels are missing. Write [] if the example has none.")
        if self._has_lists and cell[0] == "[":
            raise Unusable("bad label", f"the list {brief(cell)} is not closed. Complete it.")
        if self._separator == _BETWEEN_TAGS:
            cell = cell.removeprefix("<").removesuffix(">")
        return [label for part in cell.split(self._separator) if (label := part.strip())]
