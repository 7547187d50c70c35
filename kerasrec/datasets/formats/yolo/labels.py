"""YOLO's label files: where an image's lies, and what a row of it says."""

import functools
import os
import re
from collections.abc import Collection
from typing import Any, NamedTuple

from kerasrec.core import files
from kerasrec.core.errors import brief
from kerasrec.core.paths import is_hidden, stem
from kerasrec.datasets.annotation_files import as_number, preview

_LAST_IMAGES_FOLDER = re.compile(r"(.*[\\/])(?:jpeg)?images((?:[\\/].*)?)", re.I)
_ROW = re.compile(r"\d+(\.0*)?([ \t]+[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?){4}(\s|$)")
# A box may overhang its image, but a value this large is in pixels or per cent.
_LARGEST_VALUE = 2


class LabelFiles:
    """Finds label files, listing each folder once."""

    def __init__(self) -> None:
        self.in_folder = functools.cache(_text_files)
        self.folders_for = functools.cache(_label_folders)

    def of(self, image: str) -> str | None:
        for folder in self.folders_for(os.path.dirname(image)):
            found = self.in_folder(folder)
            if label := found.get(stem(image)) or found.get(os.path.basename(image)):
                return label
        return None


def _label_folders(image_folder: str) -> list[str]:
    """Labels lie in `labels` in place of the last `images`, beside the images, or just below."""
    folders = [image_folder, os.path.join(image_folder, "labels")]
    if match := _LAST_IMAGES_FOLDER.fullmatch(image_folder):
        names = [name for name in files.children(match[1]) if name.lower() == "labels"]
        folders[:0] = [match[1] + name + match[2] for name in names]
    return folders


def _text_files(folder: str) -> dict[str, str]:
    names = [n for n in files.children(folder) if n.lower().endswith(".txt") and not is_hidden(n)]
    return {stem(name): os.path.join(folder, name) for name in names}


def has_rows(path: str) -> bool:
    return bool(_ROW.match(preview(path, 256)))


class Row(NamedTuple):
    label: int | str
    # Centre x, centre y, width and height, as shares of the image's sides.
    box: list[float]
    mask: dict[str, Any] | None = None


def parse_row(line: str, names: Collection[str], has_keypoints: bool) -> Row:
    """Reads a box or a polygon, or raises `ValueError` with the cause and the remedy."""
    first, *fields = line.split()
    try:
        values = [float(field) for field in fields]
        if not as_number(first).is_integer() and first not in names:
            raise ValueError(first)
    except ValueError:
        raise ValueError(
            f"the row {brief(line)} is not a class id and numbers. Write `0 0.5 0.5 0.2 0.1`."
        ) from None
    label = int(float(first)) if as_number(first).is_integer() else first
    values = values[:4] if has_keypoints else values
    if len(values) < 4 or len(values) % 2:
        raise ValueError(
            f"the row has {len(fields) + 1} fields. Give a class and 4 numbers, or a class and "
            "x y pairs; remove any confidence, and for keypoints set `kpt_shape`."
        )
    if any(abs(value) >= _LARGEST_VALUE for value in values):
        raise ValueError(
            f"the row {brief(line)} is not normalised. Divide by the image's width and height; "
            "for keypoints set `kpt_shape`."
        )
    if len(values) == 4:
        return Row(label, values)
    if any(value != value for value in values):
        raise ValueError("the polygon holds NaN. Redraw or delete it.")
    xs, ys = values[::2], values[1::2]
    centre = [(min(each) + max(each)) / 2 for each in (xs, ys)]
    size = [max(each) - min(each) for each in (xs, ys)]
    return Row(label, centre + size, {"polygons": [values], "relative": True})
