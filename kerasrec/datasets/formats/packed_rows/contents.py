"""Which columns of packed rows hold images, masks and objects."""

import re
from typing import Any

from kerasrec.core.signatures import image_format
from kerasrec.datasets.formats.packed_rows import objects
from kerasrec.datasets.formats.tables import cells, columns
from kerasrec.datasets.formats.tables.table import Column, Table, positions_of

DETECTION, SEGMENTATION = "detection", "segmentation"
_MASK_NAME = re.compile(r"mask|annot|label|^seg|seg(map)?$|segment|semantic|trimap|groundtruth|^gt")
_IMAGE_NAMES = cells.IMAGE_NAMES | {"pixelvalues"}


def is_embedded(cell: Any) -> bool:
    """Whether a cell is an image's bytes, alone or in a struct with its path."""
    if isinstance(cell, bytes):
        return image_format(cell) is not None
    if not isinstance(cell, dict) or "bytes" not in cell:
        return False
    # Sound and video are stored in the same struct.
    data = cell["bytes"]
    is_pixels = not isinstance(data, bytes | None)
    return is_pixels or is_embedded(data) or cells.is_image(cell.get("path"))


def of_images(table: Table) -> list[int]:
    """Beside embedded images, a column of file names only says where they came from."""
    every = range(table.width)
    found = [n for n in every if cells.mostly(is_embedded, table.values(n), 0.3)]
    names = [n for n in columns.of_images(table, 0.5) if isinstance(table.values(n)[0], str)]
    # Hugging Face reads only `file_name` and `*_file_name` as files.
    return found or [n for n in names if table.plain_names[n].endswith("filename")] or names


def of_masks(table: Table) -> list[int]:
    images = of_images(table)
    return [n for n in images if len(images) > 1 and _MASK_NAME.search(table.plain_names[n])]


def of_photos(table: Table) -> list[int]:
    """The columns that could be the input."""
    masks = of_masks(table)
    found = [n for n in of_images(table) if n not in masks]
    return [n for n in found if table.plain_names[n] in _IMAGE_NAMES] or found


def is_prose(table: Table, position: int) -> bool:
    return cells.mostly(cells.is_sentence, table.values(position), 0.5)


def of_captions(table: Table) -> list[int]:
    found = columns.named(table, cells.TEXT_NAMES[0], {"caption", "prompt"})
    return [n for n in found if is_prose(table, n) and not cells.repeats(table.values(n))]


def dense_targets(table: Table) -> dict[Column, str]:
    """The columns of objects and of masks, each with its task."""
    found: dict[Column, str] = dict.fromkeys(objects.columns_of(table), DETECTION)
    return found | dict.fromkeys(of_masks(table), SEGMENTATION)


def named_labels(table: Table) -> list[int]:
    """The columns that are named as the label of a whole image, and hold no objects or masks."""
    taken = {n for each in dense_targets(table) for n in positions_of(each)}
    found = columns.named(table, *cells.LABEL_NAMES)
    return [n for n in found if n not in taken and table.values(n)]
