"""Grey square images that a table holds as numbers, in one cell or in a column for each pixel."""

import math
import re
from typing import Any

import numpy as np

from kerasrec.core.errors import brief
from kerasrec.core.problems import Unusable
from kerasrec.datasets.formats.tables import cells
from kerasrec.datasets.formats.tables.table import Column, Table

FEWEST = 64
_NAME = re.compile(r"(pixel|pix|px)\d+|\d+x\d+")
_COLUMN_NAMES = cells.IMAGE_NAMES | {"pixels", "pixel", "pixelvalues", "pixeldata"}


def named_columns(table: Table) -> tuple[int, ...]:
    """Returns the columns with names such as `pixel0` or `1x1`, if they are enough."""
    found = tuple(n for n, name in enumerate(table.plain_names) if _NAME.fullmatch(name))
    return found if len(found) >= FEWEST else ()


def find(table: Table) -> Column | None:
    """Returns where the pixels are, if the first rows make images."""
    lists = [n for n in range(table.width) if cells.is_number_list(table.sample[0][n])]
    # Under another name, such numbers may as well be a signal or the ids of tokens.
    lists = [n for n in lists if not table.names or table.plain_names[n] in _COLUMN_NAMES]
    for column in [each] if (each := named_columns(table)) else lists:
        if hold_images(table, column):
            return column
    return None


def hold_images(table: Table, column: Column) -> bool:
    return cells.mostly(_is_image, table.values(column)[:5], 0.6)


def _is_image(cell: Any) -> bool:
    try:
        return image_of(cell).size >= FEWEST
    except Unusable:
        return False


def image_of(cell: Any) -> np.ndarray:
    """Returns `uint8 [side, side, 1]`, or raises `Unusable`."""
    numbers = cell.strip("[] ").replace(",", " ").split() if isinstance(cell, str) else cell
    try:
        values = np.array(numbers, np.float32)
    except (TypeError, ValueError):
        values = np.array([np.nan])
    if not ((values >= 0) & (values <= 255) & (values == values.round())).all():
        message = f"the pixels {brief(cell, 40)} are not all whole numbers from 0 to 255."
        raise Unusable("bad pixels", f"{message} Correct them, or remove the row.")
    side = math.isqrt(values.size)
    if not side or side * side != values.size or values.shape[1:] not in ((), (side,)):
        message = f"its {values.size:,} pixels make no square. Complete or remove the row."
        raise Unusable("bad pixels", message)
    return values.astype(np.uint8).reshape(side, side, 1)
