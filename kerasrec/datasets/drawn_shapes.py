"""From the shapes that people draw in a labelling tool to objects with a box, a mask and points."""

import dataclasses
import functools
import math
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from typing import Any, Literal, NamedTuple

import numpy as np
from pycocotools import mask as coco

from kerasrec.core.errors import brief
from kerasrec.features import masks
from kerasrec.features.image_checks import MOST_PIXELS

# Width and height, in pixels.
Size = tuple[int, int]
Role = Literal["box", "outline", "points", "skeleton"]

# A multiple of four, so that a circle's outline touches its box.
_ANGLES = np.linspace(0, math.tau, 128, endpoint=False)


class Figure(NamedTuple):
    """A shape in pixels.

    Attributes:
        box: The upright `xyxy` box around it.
        ring: Its outline, as `[N, 2]`.
        pixels: Its mask, which fills `box`.
        points: The x, y and visibility of each keypoint, by name.
        degrees: How far it is turned, if it is a box.
    """

    box: list[float]
    ring: np.ndarray | None = None
    pixels: np.ndarray | None = None
    points: Mapping[str, Sequence[float]] = {}
    degrees: float = 0


class Shape(NamedTuple):
    """A shape as its file gives it.

    Attributes:
        role: "points" are read only as the keypoints of an object. A "skeleton" is an object
            itself, unless it is grouped with one.
        draw: Takes the image's size, and raises `ValueError` with the cause and the remedy.
        group: Shapes with the same label and group are one object.
        layer: Higher layers are painted later.
        fields: Further numbers that are stored with the box.
    """

    where: str
    label: str
    role: Role
    draw: Callable[[Size], Figure]
    group: Hashable = None
    layer: float = 0
    fields: Mapping[str, int] = {}


@dataclasses.dataclass
class DrawnObject:
    """One or several figures. `shape` is the first of them as it was given."""

    shape: Shape
    figures: list[tuple[Role, Figure]]
    points: dict[str, Sequence[float]] = dataclasses.field(default_factory=dict)

    @property
    def box(self) -> list[float]:
        left, top, right, bottom = zip(*(figure.box for _, figure in self.figures), strict=True)
        return [min(left), min(top), max(right), max(bottom)]

    def mask(self, size: Size, fills_boxes: bool) -> dict[str, Any] | None:
        """Its outlines as `features.masks.encode` takes them."""
        parts = [figure for role, figure in self.figures if role == "outline"]
        parts = parts or [each for role, each in self.figures if fills_boxes and role == "box"]
        rings = [each.ring.ravel().tolist() for each in parts if each.ring is not None]
        if len(rings) == len(parts):
            return {"polygons": rings} if rings else None
        shape = size[::-1]
        canvas = np.zeros(checked_size(*size)[::-1], np.uint8, order="F")
        for each in parts:
            if each.pixels is not None:
                left, top = map(int, each.box[:2])
                inside = each.pixels[max(-top, 0) :, max(-left, 0) :]
                region = canvas[max(top, 0) :, max(left, 0) :][: len(inside), : inside.shape[1]]
                region |= inside[: len(region), : region.shape[1]]
        runs = [coco.encode(canvas)]
        if rings:
            counts = masks.encode({"polygons": rings}, shape, shape, shape)
            runs.append({"size": [*shape], "counts": counts})
        return dict(coco.merge(runs))


class Assembly(NamedTuple):
    """The objects of one image, and how many points were placed by position or fit no object."""

    objects: list[DrawnObject]
    placed: int
    stray: int


def assembled(figures: Sequence[tuple[Shape, Figure]]) -> Assembly:
    """Joins the parts of each object, and gives it its keypoints."""
    objects: dict[Hashable, DrawnObject] = {}
    by_group = defaultdict(list)
    for position, (shape, figure) in enumerate(figures):
        if shape.role in ("box", "outline"):
            key = position if shape.group is None else (shape.label, shape.group)
            if key not in objects:
                objects[key] = DrawnObject(shape, [])
                by_group[shape.group].append(objects[key])
            objects[key].figures.append((shape.role, figure))

    claims = []
    for position, (shape, figure) in enumerate(figures):
        if shape.role in ("points", "skeleton"):
            owners = [] if shape.group is None else by_group[shape.group]
            if shape.role == "skeleton" and (len(owners) != 1 or owners[0].points):
                objects[position] = DrawnObject(shape, [(shape.role, figure)], {**figure.points})
            elif shape.role == "skeleton":
                owners[0].points |= figure.points
            else:
                is_loose = shape.group is None and len(figure.points) == 1
                claims.append(
                    (figure, is_loose, [*_around(figure, objects)] if is_loose else owners)
                )

    # Two points of one name in one object are things to count, and no keypoints.
    uses = Counter((id(owners[0]), n) for f, _, owners in claims if owners for n in f.points)
    placed = stray = 0
    for figure, is_loose, owners in claims:
        if len(owners) == 1 and all(
            uses[id(owners[0]), name] == 1 and name not in owners[0].points
            for name in figure.points
        ):
            owners[0].points |= figure.points
            placed += is_loose
        else:
            stray += 1
    return Assembly([*objects.values()], placed, stray)


def _around(figure: Figure, objects: Mapping[Hashable, DrawnObject]) -> Iterator[DrawnObject]:
    ((x, y, _),) = figure.points.values()
    for each in objects.values():
        left, top, right, bottom = each.box
        if left <= x <= right and top <= y <= bottom and each.shape.role != "skeleton":
            yield each


def as_skeletons(shapes: Sequence[Shape], label: str) -> list[Shape]:
    """Joins the points of each group, and those in none, to one object if no name repeats."""

    def joined(points: Sequence[Shape], size: Size) -> Figure:
        return named_points({n: p for each in points for n, p in each.draw(size).points.items()})

    groups, found = defaultdict(list), []
    for shape in shapes:
        groups[shape.group].append(shape)
    for own in groups.values():
        is_one = len({each.label for each in own}) == len(own)
        draw = functools.partial(joined, own)
        found += [Shape(own[0].where, label, "skeleton", draw)] if is_one else own
    return found


def numbers(values: Mapping[str, Any], *names: str, default: float | None = None) -> list[float]:
    """The finite numbers under these names."""
    found = []
    for name in names:
        given = default if values.get(name) is None else values[name]
        try:
            found.append(float(given))  # type: ignore[arg-type]
        except (TypeError, ValueError, OverflowError):
            found.append(math.nan)
        if not math.isfinite(found[-1]):
            what = "missing" if given is None else brief(given)
            raise ValueError(f"its `{name}` is {what}. Write a number, such as 12.5.")
    return found


def pairs(given: Any, least: int, most: float = math.inf) -> np.ndarray:
    """Points as `[N, 2]`."""
    try:
        points = np.array(given, float)
    except (TypeError, ValueError, OverflowError):
        points = np.empty(0)
    if (
        points.shape[1:] != (2,)
        or not np.isfinite(points).all()
        or not least <= len(points) <= most
    ):
        count = f"{least}" if least == most else f"at least {least}"
        raise ValueError(f"its points are {brief(given)}. Give {count}, each an x and a y.")
    return points


def checked_size(width: float, height: float) -> Size:
    if not (width >= 1 and height >= 1 and width * height <= MOST_PIXELS):
        raise ValueError(
            f"its mask is {width:g}x{height:g}, and must have 1 to {MOST_PIXELS:,} pixels. "
            "Correct the size."
        )
    return int(width), int(height)


def polygon(ring: np.ndarray, degrees: float = 0) -> Figure:
    box = [*ring.min(axis=0).tolist(), *ring.max(axis=0).tolist()]
    return Figure(box, ring, degrees=degrees)


def rectangle(box: Sequence[float], degrees: float = 0, pivot: Sequence[float] = ()) -> Figure:
    """An `xyxy` box, turned clockwise about `pivot` or else its centre."""
    left, top, right, bottom = box
    ring = np.array([(left, top), (right, top), (right, bottom), (left, bottom)])
    if degrees:
        ring = _turned(ring, degrees, pivot or ring.mean(axis=0).tolist())
    return polygon(ring, degrees)


def ellipse(x: float, y: float, across: float, down: float, degrees: float = 0) -> Figure:
    """Takes the centre and the two radii."""
    ring = np.column_stack([x + across * np.cos(_ANGLES), y + down * np.sin(_ANGLES)])
    return polygon(_turned(ring, degrees, (x, y)))


def patch(pixels: np.ndarray, left: float = 0, top: float = 0) -> Figure:
    """A mask whose first pixel lies at `left` and `top`."""
    rows, columns = np.flatnonzero(pixels.any(axis=1)), np.flatnonzero(pixels.any(axis=0))
    if not len(rows):
        raise ValueError("its mask is empty. Redraw or delete it.")
    inside = pixels[rows[0] : rows[-1] + 1, columns[0] : columns[-1] + 1] > 0
    left, top = int(left) + int(columns[0]), int(top) + int(rows[0])
    return Figure([left, top, left + inside.shape[1], top + len(inside)], pixels=inside)


def named_points(points: Mapping[str, Sequence[float]]) -> Figure:
    """Its box is at least a pixel wide and high, since the points may lie in a line."""
    left, top, right, bottom = polygon(np.array([*points.values()])[:, :2]).box
    return Figure([left, top, max(right, left + 1), max(bottom, top + 1)], points=points)


def point_list(label: str, points: np.ndarray, visibility: int = 2) -> Figure:
    """Several points under one label are numbered."""
    names = [f"{label} {n + 1}" for n in range(len(points))] if len(points) > 1 else [label]
    rows = zip(names, points.tolist(), strict=True)
    return named_points({name: (x, y, visibility) for name, (x, y) in rows})


def _turned(ring: np.ndarray, degrees: float, pivot: Sequence[float]) -> np.ndarray:
    cos, sin = math.cos(math.radians(degrees)), math.sin(math.radians(degrees))
    # Rounded, so that a quarter turn gives whole pixels again.
    return np.asarray(((ring - pivot) @ np.array([[cos, sin], [-sin, cos]]) + pivot).round(9))
