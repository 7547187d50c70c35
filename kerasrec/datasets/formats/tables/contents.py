"""Which columns of packed rows hold images, masks and objects."""

import re
from typing import Any

from kerasrec.core.signatures import image_format
from kerasrec.datasets.formats.tables import cells, columns, objects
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
    is_array = not isinstance(data, bytes | None)
    return is_array or is_embedded(data) or cells.is_image(cell.get("path"))


def is_pixels(cell: Any) -> bool:
    """Whether a cell is rows of pixels as nested lists, as `Array2D` and `Array3D` give them."""
    return isinstance(cell, list) and bool(cell) and isinstance(cell[0], list) and bool(cell[0])


def _of_pixels(table: Table) -> list[int]:
    """Boxes and outlines are nested lists too, so the columns' names and shapes must agree."""
    shapes = {
        n: (len(first), len(first[0]))
        for n in range(len(table.names or ()))
        for first in table.values(n)[:1]
        if is_pixels(first)
    }
    photos = {n: shape for n, shape in shapes.items() if table.plain_names[n] in _IMAGE_NAMES}
    masks = [n for n in shapes if _MASK_NAME.search(table.plain_names[n])]
    return sorted({*photos, *(n for n in masks if shapes[n] in photos.values())})


def of_embedded(table: Table) -> list[int]:
    found = [n for n in range(table.width) if cells.mostly(is_embedded, table.values(n), 0.3)]
    return found or _of_pixels(table)


def of_images(table: Table) -> list[int]:
    """Beside embedded images, a column of file names only says where they came from."""
    found = of_embedded(table)
    names = [n for n in columns.of_images(table, 0.5) if isinstance(table.values(n)[0], str)]
    # Hugging Face reads only `file_name` and `*_file_name` as files.
    own = [n for n in names if table.names and table.plain_names[n].endswith("filename")]
    return found or own or names


def of_masks(table: Table) -> list[int]:
    images = of_images(table) if table.names else []
    return [n for n in images if len(images) > 1 and _MASK_NAME.search(table.plain_names[n])]


def of_photos(table: Table) -> list[int]:
    """The columns that could be the input."""
    masks = of_masks(table)
    found = [n for n in of_images(table) if n not in masks]
    return [n for n in found if n in columns.named(table, _IMAGE_NAMES)] or found


def is_prose(table: Table, position: int) -> bool:
    return cells.mostly(cells.is_sentence, table.values(position), 0.5)


def of_captions(table: Table) -> list[int]:
    found = columns.named(table, cells.TEXT_NAMES[0], {"caption", "prompt"})
    return [n for n in found if is_prose(table, n) and not cells.repeats(table.values(n))]


def dense_targets(table: Table) -> dict[Column, str]:
    """The columns of objects and of masks, each with its task."""
    boxes = objects.columns_of(table) or lone_boxes(table)
    return dict.fromkeys(boxes, DETECTION) | dict.fromkeys(of_masks(table), SEGMENTATION)


def lone_boxes(table: Table) -> list[Column]:
    """A column with one box for each embedded image, and the label that is then its class."""

    def is_box(cell: Any) -> bool:
        return isinstance(cell, list) and [type(n) in (int, float) for n in cell] == [True] * 4

    named = (n for n, name in enumerate(table.plain_names) if objects.BOX_NAME.fullmatch(name))
    boxes = [n for n in named if cells.mostly(is_box, table.values(n))]
    if not (boxes and of_embedded(table)):
        return []
    labels = [n for n in columns.named(table, *cells.LABEL_NAMES) if n not in of_masks(table)]
    return [(boxes[0], labels[0]) if len(labels) == 1 else boxes[0]]


def of_dense(table: Table) -> set[int]:
    """The columns that hold nothing but objects or masks. A lone box's label is also a class."""
    shared = {n for each in lone_boxes(table) for n in positions_of(each)[1:]}
    return {n for each in dense_targets(table) for n in positions_of(each)} - shared


def named_labels(table: Table) -> list[int]:
    """The columns that are named as the label of a whole image, and hold no objects or masks."""
    taken = of_dense(table)
    found = columns.named(table, *cells.LABEL_NAMES)
    return [n for n in found if n not in taken and table.values(n)]
