"""An image's objects in one cell, as a dict of lists or a list of dicts, or in two columns."""

import ast
import contextlib
import json
import re
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from kerasrec.core.errors import brief
from kerasrec.core.problems import Unusable
from kerasrec.datasets.formats.tables import cells, columns
from kerasrec.datasets.formats.tables.table import Column, ReadOptions, Table

# A list for each key, with one item for each object.
Objects = dict[str, list[Any]]

BOX_NAME = re.compile(r"(gt|objects?)?(b|bounding)?box(es|s)?")
# From the surest down. A name is preferred to the id that lies beside it.
_CLASS_NAMES = (
    re.compile(r"(objects?)?(category|class|label)(name|text)s?"),
    re.compile(r"(gt|objects?)?(categor(y|ies)|labels?|class(es)?|classlabels?|cls)"),
    re.compile(r"names?"),
    re.compile(r"(category|class|label)(ids?|index)"),
)
_NO_CLASS = re.compile(r".*ids?|area|iscrowd|segmentation|keypoints|score|confidence")
_LONGEST_LITERAL = 1 << 20


def _parsed(cell: Any) -> Any:
    """A CSV file holds the objects as JSON, or as Python prints them."""
    if isinstance(cell, str) and cell.lstrip().startswith(("[", "{")):
        with contextlib.suppress(ValueError, RecursionError):
            return json.loads(cell)
        with contextlib.suppress(ValueError, RecursionError, SyntaxError, TypeError, MemoryError):
            return ast.literal_eval(cell.strip()[:_LONGEST_LITERAL].replace("\xa0", " "))
    return cell


def objects_in(cell: Any) -> Objects:
    """`cell` may also be a bare list of boxes, or a tuple of such a list and its classes."""
    if isinstance(cell, tuple):
        return objects_in(cell[0]) | {"label": _as_list(_parsed(cell[1]))}
    value = _parsed(cell)
    if isinstance(value, dict):
        return {str(key): _as_list(each) for key, each in value.items()}
    if isinstance(value, list) and all(isinstance(each, dict) for each in value):
        keys = dict.fromkeys(key for each in value for key in each)
        return {str(key): [each.get(key) for each in value] for key in keys}
    if isinstance(value, list):
        return {"bbox": value}
    if isinstance(value, str) and not value.strip():
        return {}
    raise Unusable(
        "bad objects", f'the objects are {brief(cell)}. Write {{"bbox": [...], "category": [...]}}.'
    )


def _as_list(value: Any) -> list[Any]:
    if isinstance(value, list | tuple):
        return [*value]
    return [] if value is None or (isinstance(value, str) and not value) else [value]


def _sound(values: Iterable[Any]) -> list[Objects]:
    found = []
    for cell in values:
        with contextlib.suppress(Unusable):
            found.append(objects_in(cell))
    return found


def keys_of(table: Table, column: Column) -> list[str]:
    return [*dict.fromkeys(key for each in _sound(table.values(column)) for key in each)]


def box_keys(keys: Sequence[str]) -> tuple[str | None, list[str]]:
    """The format that the keys state, if any, and the one key or the four that hold a box."""
    if packed := [key for key in keys if BOX_NAME.fullmatch(cells.plain(key))]:
        return None, packed[:1]
    titles = Table("", ReadOptions())
    titles.names = [*keys]
    box_format, positions = columns.find_box(titles) or (None, [])
    # `x` and `y` may be a corner or the centre.
    is_stated = positions and cells.plain(keys[positions[0]]) != "x"
    return box_format if is_stated else None, [keys[n] for n in positions]


def class_keys(keys: Sequence[str]) -> list[str]:
    """The likeliest of the keys that are named for the class."""
    tiers = ([key for key in keys if name.fullmatch(cells.plain(key))] for name in _CLASS_NAMES)
    return next(filter(None, tiers), [])


def other_keys(keys: Sequence[str]) -> list[str]:
    """The keys that could hold the class under an unusual name."""
    box = box_keys(keys)[1]
    return [key for key in keys if key not in box and not _NO_CLASS.fullmatch(cells.plain(key))]


def columns_of(table: Table) -> list[Column]:
    """Each column of objects, and each column of box lists with that of their classes."""
    found: list[Column] = []
    for position in range(table.width):
        values = [*map(_parsed, table.values(position)[:100])]
        items = [each[0] if isinstance(each, list) and each else each for each in values]
        if any(isinstance(each, dict) for each in items):
            found += [position] if box_keys(keys_of(table, position))[1] else []
        elif BOX_NAME.fullmatch(table.plain_names[position] if table.names else "") and any(
            isinstance(each, list | tuple) and each for each in items
        ):
            found.append(with_classes(table, position))
    return found


def with_classes(table: Table, boxes: int) -> Column:
    names = table.names or []
    lists = [
        name
        for n, name in enumerate(names)
        if cells.mostly(lambda cell: isinstance(_parsed(cell), list), table.values(n))
    ]
    keys = class_keys(lists)
    return (boxes, names.index(keys[0])) if keys else boxes


def boxes_of(objects: Objects, keys: Sequence[str]) -> np.ndarray:
    """Returns `[N, 4]` numbers as they are written. A box that is not four numbers is all NaN."""
    lists = [objects.get(key, []) for key in keys]
    if len(set(map(len, lists))) > 1:
        raise Unusable("bad objects", f"{brief(keys)} differ in length. Give one value a box.")
    rows = lists[0] if len(keys) == 1 else [*zip(*lists, strict=True)]
    if len(rows) == 4 and all(isinstance(each, int | float) for each in rows):
        rows = [rows]
    boxes = np.full((len(rows), 4), np.nan)
    for position, row in enumerate(rows):
        with contextlib.suppress(TypeError, ValueError, OverflowError):
            if isinstance(row, list | tuple) and len(row) == 4:
                boxes[position] = row
    return boxes
