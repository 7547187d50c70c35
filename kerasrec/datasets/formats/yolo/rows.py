"""What the rows of YOLO's label files say. Their length alone does not tell, so a sample does."""

import re
from collections import Counter
from collections.abc import Collection, Sequence
from typing import Any, Literal, NamedTuple

import cv2
import numpy as np

from kerasrec.core.errors import brief
from kerasrec.datasets.annotation_files import as_number, preview

Form = Literal["box_first", "box_last", "polygon"]
_Values = list[float]

_ROW = re.compile(r"\d+(\.0*)?([ \t]+[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?){4}(\s|$)")
_SEPARATOR = re.compile(r"\s*;\s*|\s*,\s+|\s+")
# A box may overhang its image, but a value this large is in pixels or per cent.
_LARGEST_VALUE = 2
# In fewer values than this, keypoints may trace an outline by chance.
_MANY_VALUES = 80
_PREDICTIONS = "so they may be a model's predictions. Remove those that you do not trust"


class Row(NamedTuple):
    label: int | str
    # Centre x, centre y, width and height, as shares of the image's sides.
    box: _Values
    mask: dict[str, Any] | None = None
    # The numbers after the box.
    rest: tuple[float, ...] = ()


class Reading(NamedTuple):
    """How to take the rows that hold more than a box.

    Attributes:
        six: The form of a row of six fields, or None if such a row is a fault.
        longer: The form of longer rows.
        has_confidence: Whether a polygon is followed by one more number.
        lengths: The only numbers of values that a row may have, if they are known.
    """

    six: Form | None = None
    longer: Form = "polygon"
    has_confidence: bool = False
    lengths: tuple[int, ...] = ()


class Finding(NamedTuple):
    """What some rows are, with the kind and the words of a notice if one is due.

    `choices` holds the options for each purpose, where the user must say.
    """

    form: Form | None
    kind: str = ""
    message: str = ""
    choices: dict[str, dict[str, Any]] | None = None


def fields_of(line: str) -> list[str]:
    if "," not in line and ";" not in line:
        return line.split()
    fields = _SEPARATOR.split(line.rstrip(",;"))
    if len(fields) > 4 and not any("." in each and "," in each for each in fields):
        return [each.replace(",", ".") for each in fields]
    return re.split(r"\s*[,;]\s*|\s+", line.rstrip(",;"))


def values_of(line: str) -> _Values:
    return [*map(as_number, fields_of(line)[1:])]


def has_rows(path: str) -> bool:
    if _ROW.match(start := preview(path, 256)):
        return True
    # Other formats put commas between pixels.
    line = next((each for each in start.splitlines() if each[:1].strip("#")), "")
    box = values_of(line)[:4]
    is_box = len(box) == 4 and all(0 <= each <= 1 for each in box) and any(v % 1 for v in box)
    return is_box and as_number(fields_of(line)[0]).is_integer()


def parse_row(line: str, names: Collection[str], reading: Reading) -> Row:
    """Reads a box or a polygon, or raises `ValueError` with the cause and the remedy."""
    first, *fields = fields_of(line)
    try:
        values = [float(field) for field in fields]
        if not as_number(first).is_integer() and first not in names:
            raise ValueError(first)
    except ValueError:
        raise ValueError(
            f"the row {brief(line)} is not a class id and numbers. Write `0 0.5 0.5 0.2 0.1`."
        ) from None
    label = int(float(first)) if as_number(first).is_integer() else first
    rest = tuple(values[4:])
    if len(values) != 4:
        values = _geometry(values, reading)
    if any(abs(value) >= _LARGEST_VALUE for value in values):
        raise ValueError(
            f"the row {brief(line)} is not normalised. Divide by the image's width and height; "
            "for keypoints set `kpt_shape`."
        )
    if len(values) == 4:
        return Row(label, values, None, rest)
    if any(value != value for value in values):
        raise ValueError("the polygon holds NaN. Redraw or delete it.")
    xs, ys = values[::2], values[1::2]
    centre = [(min(each) + max(each)) / 2 for each in (xs, ys)]
    size = [max(each) - min(each) for each in (xs, ys)]
    return Row(label, centre + size, {"polygons": [values], "relative": True})


def _geometry(values: _Values, reading: Reading) -> _Values:
    count = len(values)
    if reading.lengths and count not in reading.lengths:
        raise ValueError(
            f"the row has {count + 1} fields, and `kpt_shape` means {reading.lengths[0] + 1}. "
            "Make them agree."
        )
    form = None if count < 5 else reading.six if count == 5 else reading.longer
    if form == "polygon" and (count % 2 == 0 or reading.has_confidence):
        return values[: count - count % 2]
    if form in ("box_first", "box_last"):
        return values[:4] if form == "box_first" else values[-4:]
    raise ValueError(
        f"the row has {count + 1} fields. Give a class and 4 numbers, or a class and x y pairs; "
        'if the box is followed by more, pass row_format="box_first".'
    )


def judge_six(by_file: Sequence[Sequence[_Values]]) -> Finding:
    """Tells where the box lies in rows of a class and five numbers, and what the other one is."""
    rows = np.array([row for own in by_file for row in own])
    choices = {
        "If the box comes first, to pass over the last number": {"row_format": "box_first"},
        "If the box comes last": {"row_format": "box_last"},
    }
    # The share of rows whose box would overhang, if it came before or after the other number.
    before, after = (float(np.mean(~_fit(boxes))) for boxes in (rows[:, :4], rows[:, 1:]))
    if min(before, after) > 0.5 and (rows[:, 1:4] >= _LARGEST_VALUE).any():
        return Finding("box_first")  # They are in pixels, which each row will say.
    is_tie = before >= after / 2 and after >= before / 2
    # Where both would fit, a confidence is mostly high, and mostly comes last.
    is_first = (rows[:, 4] > np.maximum(rows[:, 0], 0.5)).all() if is_tie else before < after
    if is_tie and not is_first:
        return Finding(None, "", "The box may be the first four numbers or the last four.", choices)
    form: Form = "box_first" if is_first else "box_last"
    place, extra = ("after", rows[:, 4]) if is_first else ("before", rows[:, 0])
    if ((extra >= 0) & (extra <= 1)).all():
        message = f"its rows have a confidence {place} the box, {_PREDICTIONS}"
        return Finding(form, "predictions", message)
    if form == "box_last":
        message = "its rows have a tracking id or a confidence before the box, which was not read"
        return Finding("box_last", "extra column", message)
    if not (extra % 1).any() and _are_tracking_ids([[row[4] for row in own] for own in by_file]):
        message = "its rows have a tracking id after the box, which was not read"
        return Finding("box_first", "extra column", message)
    cause = (
        "The last number may be a tracking id, a confidence in per cent, or an angle. Boxes with "
        "an angle must be exported again as four corners."
    )
    return Finding(None, "", cause, {"If it is no angle": {"row_format": "box_first"}})


def _are_tracking_ids(by_file: Sequence[_Values]) -> bool:
    """Trackers count up from 1. Angles and percentages spread up to a bound, and repeat."""
    ids = {each for own in by_file for each in own}
    is_bound = any(0 <= bound - max(ids) <= 2 for bound in (90, 100, 180, 360))
    are_unique = all(len(set(own)) == len(own) for own in by_file)
    return are_unique and min(ids) >= 0 and max(ids) <= 3 * len(ids) + 10 and not is_bound


def judge_longer(by_file: Sequence[Sequence[_Values]]) -> Finding:
    """Tells polygons, which include the four corners of a rotated box, from keypoints."""
    rows = [row for own in by_file for row in own]
    distinct = [*{tuple(row): row for row in rows}.values()]
    length, count = Counter(map(len, distinct)).most_common(1)[0]
    if count >= 0.75 * len(distinct):
        same = np.array([row for row in distinct if len(row) == length])
        if finding := _as_tracks(same) or _as_pose(same):
            return finding
    odd = [row[-1] for row in rows if len(row) % 2]
    if len(odd) > len(rows) / 2 and all(0 <= each <= 1 for each in odd):
        return Finding(
            "polygon", "predictions", f"its polygons end in a confidence, {_PREDICTIONS}"
        )
    return Finding("polygon")


def _as_tracks(rows: np.ndarray) -> Finding | None:
    ids = rows[:, -1]
    if rows.shape[1] != 6 or (ids % 1).any() or ids.max() < 2 or (rows[:, :5] > 1.5).any():
        return None
    message = f"its rows have a confidence and a tracking id after the box, {_PREDICTIONS}"
    return Finding("box_first", "predictions", message)


def _as_pose(rows: np.ndarray) -> Finding | None:
    length, shapes = rows.shape[1], []
    # A prediction may end in one more number.
    for extra, depth in ((0, 3), (0, 2), (1, 3), (1, 2)):
        count, rest = divmod(length - 4 - extra, depth)
        if count and not rest:
            points = rows[:, 4 : length - extra].reshape(len(rows), count, depth)
            flags = points[..., 2:]
            has_flags = depth == 3 and not extra and np.isin(flags, (0, 1, 2)).all()
            is_flagged = has_flags and (flags == 2).any() and (rows[:, :4] <= 1.5).all()
            if is_flagged or _lie_in_boxes(rows[:, :4], points[..., :2]):
                shapes.append(([count, depth], has_flags))
    if not shapes:
        return None
    shape, has_flags = shapes[0]
    outlines = rows[:, : length - length % 2].reshape(len(rows), -1, 2).astype(np.float32)
    crossing = np.mean([*map(_crosses_itself, outlines)])
    if has_flags or (crossing >= 0.5 and (len(rows) > 2 or length > 8)):
        message = (
            f"its rows hold a box and {shape[0]} keypoints. The boxes were read, and the keypoints "
            f'were not. Pass kpt_shape={shape} to read them, or row_format="polygon" if they are '
            "outlines"
        )
        return Finding("box_first", "keypoints", message)
    # Keypoints seldom trace an outline, but any three points do.
    are_convex = all(map(cv2.isContourConvex, outlines))
    # A width and a height have no reason to lie among the points, as a second corner does.
    others = np.delete(outlines, 1, axis=1)
    is_among = (others.min(axis=1) <= outlines[:, 1]) & (outlines[:, 1] <= others.max(axis=1))
    is_outline = are_convex or rows.size >= _MANY_VALUES or (length > 10 and is_among.all())
    if length > 7 and not crossing and is_outline:
        return None
    choices: dict[str, dict[str, Any]] = {
        "To read boxes and keypoints": {"kpt_shape": shape},
        "To read polygons": {"row_format": "polygon"},
    }
    return Finding(None, "", "They may be a box and its keypoints, or a polygon.", choices)


def _fit(boxes: np.ndarray) -> Any:
    """Which centred boxes lie within their image, give or take a little."""
    return ((np.abs(boxes[:, :2] - 0.5) + boxes[:, 2:] / 2 <= 0.52) & (boxes[:, 2:] > 0)).all(
        axis=1
    )


def _lie_in_boxes(boxes: np.ndarray, points: np.ndarray) -> bool:
    # A lone point must lie well inside, or many a triangle would pass.
    reach = boxes[:, None, 2:] * (0.6 if points.shape[1] > 1 else 0.48)
    is_near = (np.abs(points - boxes[:, None, :2]) <= reach).all(axis=2)
    is_labelled = (points > 0).any(axis=2)
    agree = _fit(boxes) & (is_near.sum(axis=1) >= 0.75 * is_labelled.sum(axis=1))
    return bool(agree.mean() >= 0.75)


def _crosses_itself(ring: np.ndarray) -> bool:
    ring = ring[:200]
    edges, offsets = np.roll(ring, -1, axis=0) - ring, ring[None] - ring[:, None]
    sides = edges[:, None, 0] * offsets[..., 1] - edges[:, None, 1] * offsets[..., 0]
    straddles = sides * np.roll(sides, -1, axis=1) < -1e-12
    return bool((straddles & straddles.T).any())
