"""Boxes in a table, one a row."""

import dataclasses
import functools
import math
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Annotated, Any

import numpy as np
import pydantic

from kerasrec.core.boxes import BoxFormat, enclosing, to_xyxy
from kerasrec.core.errors import OptionError, brief, listed
from kerasrec.core.paths import Listing
from kerasrec.core.problems import Unusable
from kerasrec.core.source_options import GROUP, ImageOptions
from kerasrec.datasets.formats.tables import cells, columns
from kerasrec.datasets.formats.tables.image_table import ImageTableSource
from kerasrec.datasets.formats.tables.source import ColumnOption, Roles
from kerasrec.datasets.formats.tables.table import Column, Table, ignore
from kerasrec.datasets.formats.tables.table_files import below_other_layouts, is_not_data
from kerasrec.datasets.formats.tables.table_parts import TableFile

_BOX, _SIZE = ("box 1", "box 2", "box 3", "box 4"), ("width", "height")
_ONLY_CLASS = "object"
_MAYBE_THOUSANDS = re.compile(r"-?[1-9]\d{0,2}[,.]\d{3}")
_CONFIDENCE = re.compile(
    r"(bbox|box|det|detection)?(conf|confidence|score|prob|probability)(score)?"
)
_ROTATION = re.compile(r"(bbox|box)?(rotation|rot|angle|theta)(angle)?(deg(rees)?|rad(ians)?)?")


@dataclasses.dataclass
class _Image:
    first_row: int
    size: list[Any]
    group: Any
    all_rows: list[int] = dataclasses.field(default_factory=list)
    rows: list[int] = dataclasses.field(default_factory=list)
    numbers: list[float] = dataclasses.field(default_factory=list)
    degrees: list[float] = dataclasses.field(default_factory=list)
    labels: list[Any] = dataclasses.field(default_factory=list)


class BoxTable(ImageTableSource, ImageOptions):
    """A table of file name, class and corners, with one box a row."""

    name = "box_table"
    tasks = ("detection",)

    box_columns: (
        Annotated[list[ColumnOption], pydantic.Field(min_length=4, max_length=4)] | None
    ) = None
    box_format: BoxFormat | None = None

    def __init__(self, options: Mapping[str, Any]) -> None:
        super().__init__(options)
        if (self.box_format or "").startswith("rel_"):
            # Only the task, which opens the image, knows what they are fractions of.
            self.bounding_box_format = "rel_xyxy"

    @classmethod
    def _is_own(cls, table: Table, listing: Listing) -> bool:
        return columns.has_boxes(table) and bool(columns.image_candidates(table))

    @classmethod
    def _is_labelled(cls, table: Table) -> bool:
        return not is_not_data(table.path) and cls._is_own(table, Listing(table.path))

    @classmethod
    def recognise(cls, listing: Listing) -> float:
        return below_other_layouts(listing, 2 if any(cls._previews(listing)) else 0)

    def _choose(self, table: Table) -> Roles:
        image = self._column(table, "image", columns.image_candidates(table))
        box = self._box(table)[1]
        size = columns.find_size(table, box)
        if table.names is None and (table.width, box) == (8, [4, 5, 6, 7]):
            size = [n for n in (1, 2) if cells.mostly(cells.is_number, table.values(n))]
        roles = {"image": image, **dict(zip(_BOX, box, strict=False))}
        roles |= dict(zip(_SIZE, size, strict=False))
        label = [] if self.label_column is None else [self._column(table, "label")]
        angles = [n for n in _numbers_named(table, _ROTATION) if n not in label]
        roles |= {"rotation": angles[0]} if angles else {}
        if label:
            return {**roles, "label": label[0]}
        taken = [*roles.values(), *_numbers_named(table, _CONFIDENCE)]
        found = columns.label_candidates(table, taken)
        if table.names and found and not columns.named(table, *cells.LABEL_NAMES):
            # It may as well be a score, a part or a flag.
            raise OptionError(
                f"{table.path} has no column named for the class. If one of "
                f"{columns.described(table, found)} holds it, name it with `label_column=`; if "
                "all boxes are of one class, add a column for it."
            )
        return {**roles, "label": self._column(table, "label", found)} if found else {**roles}

    def _doubts(self, table: Table, roles: Roles) -> Iterator[tuple[str, str]]:
        yield from super()._doubts(table, roles)
        scores = [n for n in _numbers_named(table, _CONFIDENCE) if n in self._unused(table)]
        # Open Images gives its own boxes a confidence of 1.
        if scores := [n for n in scores if set(map(_number, table.values(n))) != {1}]:
            message = (
                f"{columns.described(table, scores)} seems to be a confidence, so the boxes may be "
                "a model's predictions. All were read: remove the rows that you do not trust."
            )
            yield "confidence column", message

    def _counterparts(self, table: Table, role: str) -> Sequence[Column]:
        # A rotation that only this table has must not be lost, so its columns are chosen anew.
        is_new = "rotation" not in self._main_roles and _numbers_named(table, _ROTATION)
        return [] if is_new and role == "image" else super()._counterparts(table, role)

    def _box(self, table: Table) -> tuple[str, list[int]]:
        """Returns the format, and four columns or one that holds all four numbers."""
        shown, positions = columns.find_box(table) or (None, columns.packed_box(table))
        if self.box_columns:
            given = [columns.given(table, "box_columns", each) for each in self.box_columns]
            shown, positions = shown if given == positions else None, given
        if not positions:
            raise OptionError(
                f"{table.path} has no columns such as xmin, ymin, xmax and ymax. Its columns are "
                f"{columns.described(table)}. Name four with `box_columns=`, and say what they "
                'are with `box_format=`, such as "xyxy".'
            )
        if not (box_format := self.box_format or shown):
            raise OptionError(
                f"{table.path} does not show the format of {columns.described(table, positions)}. "
                'Pass box_format="xyxy" for two corners, "xywh" for a corner and a size, or '
                "another of Keras's names."
            )
        return box_format, positions

    def _examples(self, part: TableFile, roles: Roles) -> Iterator[dict[str, Any]]:
        table = self._table(part)
        is_like_main = table.names and self.box_columns
        box_format = self._box(self._main_table if is_like_main else table)[0]
        for path, image in self._grouped(part, roles, box_format).items():
            boxes = np.reshape(image.numbers, (-1, 4))
            boxes = to_xyxy(boxes, box_format.removeprefix("rel_"), 1, 1)
            if any(image.degrees):
                # A fraction of the width and one of the height are not of one length.
                scale = [*map(_number, image.size)] * 2 if box_format.startswith("rel_") else 1
                boxes = enclosing(boxes * scale, np.array(image.degrees)) / scale
            example = {
                "id": self._image_id(path),
                "image": path,
                "boxes": boxes,
                "labels": image.labels,
                "_where": table.place(image.first_row),
                "_box_where": [*map(table.place, image.rows)],
                "_places": [*map(table.place, image.all_rows)],
            }
            example |= {} if self._group_column(table) is None else {GROUP: image.group}
            size = tuple(map(_number, image.size))
            yield example | ({"_size": size} if np.isfinite(size).all() else {})

    def _grouped(self, part: TableFile, roles: Roles, box_format: str) -> dict[str, _Image]:
        """Groups the rows by image, in order of first mention. They need not be neighbours."""
        table = self._table(part)
        box_roles = [role for role in _BOX if role in roles]
        sample = [value for role in box_roles for value in table.values(roles[role])]
        has_decimal_commas = len(box_roles) > 1 and any(
            "," in str(value) and not _MAYBE_THOUSANDS.fullmatch(str(value)) for value in sample
        )
        numbers = [*map(_number, sample if len(box_roles) > 1 else _unpacked([str(sample)]))]
        if numbers and not box_format.startswith("rel_") and all(n <= 1.01 for n in numbers):
            raise OptionError(
                f"The boxes of {table.path} are all between 0 and 1, so they are not in pixels. "
                f'Pass box_format="rel_{box_format}" if they are fractions of the image.'
            )
        images: dict[str, _Image] = {}
        unit = _unit_of_angles(table, roles["rotation"]) if "rotation" in roles else None
        locate = functools.cache(functools.partial(self._locate, part))
        for number, *values in self._rows(part, roles, "box left out"):
            row = dict(zip(roles, values, strict=True))
            try:
                path = locate(str(row["image"]))
                if path not in images:
                    images[path] = _Image(
                        number, [row.get(side) for side in _SIZE], self._noted.get(GROUP)
                    )
                    self._note_if_outside(part, str(row["image"]), path, table.place(number))
                images[path].all_rows.append(number)
                box = [row[role] for role in box_roles]
                # A row of just a file name is an image with no objects.
                if "".join(map(str, [*box, row.get("label", "")])).strip(" []"):
                    corners = _four_numbers(box, has_decimal_commas)
                    if unit:
                        images[path].degrees.append(self._degrees(row, unit, table.place(number)))
                    images[path].numbers += corners
                    images[path].labels.append(row.get("label", _ONLY_CLASS))
                    images[path].rows.append(number)
            except Unusable as fault:
                self.report(table.place(number), fault.kind, fault.message, "box left out")
        return images

    def _degrees(self, row: dict[str, Any], unit: str, where: str) -> float:
        """Returns a row's rotation, and reports it unless the box stays as it is."""
        angle = _number(row["rotation"]) if str(row["rotation"]).strip() else 0
        if not np.isfinite(angle):
            message = f"the rotation is {brief(row['rotation'])}. Give a number, or leave it empty."
            raise Unusable("box not a number", message)
        degrees = angle if unit == "degrees" else math.degrees(angle)
        if not degrees % 180:
            return 0
        has_size = np.isfinite([_number(row.get(side)) for side in _SIZE]).all()
        if self.bounding_box_format.startswith("rel_") and not has_size:
            message = "a rotated box in fractions needs its image's size. Add width and height."
            raise Unusable("rotated box", message)
        message = (
            f"the box is rotated by {angle:g} {unit} about its centre, so the upright box that "
            "encloses it was taken. If the unit is wrong, name the column angle_deg or angle_rad."
        )
        self.report(where, "rotated box", message, "repaired")
        return degrees


def _numbers_named(table: Table, name: re.Pattern[str]) -> list[int]:
    found = [n for n, each in enumerate(table.plain_names) if name.fullmatch(each)]
    return [n for n in found if cells.mostly(cells.is_number, table.values(n) or ["0"], 0.5)]


def _unit_of_angles(table: Table, column: Column) -> str:
    if said := re.search("deg|rad", str(columns.spelt(table, column)).lower()):
        return "degrees" if said[0] == "deg" else "radians"
    angles = [_number(cell) for _, cell in table.rows([column], ignore)]
    is_small = not any(abs(angle) > 2 * math.pi + 0.01 for angle in angles)
    return "radians" if is_small and any(angle % 1 > 0 for angle in angles) else "degrees"


def _unpacked(box: list[Any]) -> list[Any]:
    if len(box) == 4:
        return box
    if isinstance(box[0], list):
        return box[0]
    # Between spaces or semicolons, a comma within a number marks its decimals.
    spaced = re.findall(r"[^\s;,\[\]()]+(?:,\d+)?", text := str(box[0]))
    is_spaced = len(spaced) == len(re.split(r"[\s;]+", text.strip("[]() "))) == 4
    return spaced if is_spaced else re.findall(r"[^\s,\[\]()]+", text)


def _number(cell: Any) -> float:
    try:
        return float(cell.replace(",", ".") if isinstance(cell, str) else cell)
    except (TypeError, ValueError, OverflowError):
        return np.nan


def _four_numbers(box: list[Any], has_decimal_commas: bool) -> list[float]:
    box = _unpacked(box)
    numbers = [*map(_number, box)]
    if len(box) != 4 or any(number != number for number in numbers):
        message = f"the box is {listed(box) or 'empty'}. Give four numbers, or remove the row."
        raise Unusable("box not a number", message)
    mark = "." if has_decimal_commas else ","
    for cell in box:
        if isinstance(cell, str) and mark in cell and _MAYBE_THOUSANDS.fullmatch(cell.strip()):
            message = (
                f"the {mark!r} in {cell!r} could mark decimals or thousands. Write it without."
            )
            raise Unusable("box not a number", message)
    return numbers
