"""Geometric steps composed into one matrix, and what that matrix does to boxes.

Coordinates are continuous: pixel (0, 0) covers the square from (0, 0) to (1, 1). Everything here
is plain floats, which cost far less than small arrays.
"""

from collections.abc import Sequence

# (a, b, c, d, e, f) takes (x, y) to (a x + b y + c, d x + e y + f).
Matrix = tuple[float, float, float, float, float, float]
Rect = tuple[float, float, float, float]
Polygon = list[tuple[float, float]]

IDENTITY: Matrix = (1.0, 0.0, 0.0, 0.0, 1.0, 0.0)


class Warp:
    """A matrix from the source image, and the frames that cut the picture on its way.

    What one step crops away stays away, even if a later step zooms out. `window` is the part of
    the result that shows the picture. A step that rotates or shears tilts the window, so the
    window moves to `cuts`, with the matrix that led to it. The first cut is always upright.
    """

    __slots__ = ("cuts", "fill", "interpolation", "matrix", "window")

    def __init__(self, height: int, width: int) -> None:
        self.matrix = IDENTITY
        self.window: Rect = (0, 0, width, height)
        self.cuts: tuple[tuple[Matrix, Rect], ...] = ()
        self.fill: tuple[float, ...] | None = None
        self.interpolation = "bilinear"

    def then(self, step: Matrix, height: int, width: int) -> None:
        """Appends a step whose result has this size."""
        a, b, c, d, e, f = step
        if b or d:
            self.cuts += ((self.matrix, self.window),)
            self.window = (0, 0, width, height)
        else:
            self.window = overlap(bounds(step, self.window), (0, 0, width, height))
        g, h, i, j, k, m = self.matrix
        x, y = a * i + b * m + c, d * i + e * m + f
        self.matrix = (a * g + b * j, a * h + b * k, x, d * g + e * j, d * h + e * k, y)

    def source_rect(self) -> Rect:
        """The part of the source that the upright steps at the start have kept."""
        matrix, window = self.cuts[0] if self.cuts else (self.matrix, self.window)
        return bounds(inverse(matrix), window)

    def move_boxes(self, boxes: Sequence[Sequence[float]]) -> tuple[list[Rect], list[float]]:
        """For each box, the bounds of what is left of it, and what share of it that is."""
        left, top, right, bottom = self.source_rect()
        a, b, c, d, e, f = self.matrix
        x_min, y_min, x_max, y_max = self.window
        tilted_cuts = (*self.cuts[1:], (self.matrix, self.window))
        is_tilted, is_tilted_twice = bool(self.cuts), len(self.cuts) > 1
        abs_a, abs_b, abs_d, abs_e = abs(a), abs(b), abs(d), abs(e)
        moved, shares = [], []
        for x0, y0, x1, y1 in boxes:
            whole = (x1 - x0) * (y1 - y0)
            if x0 < left or y0 < top or x1 > right or y1 > bottom:
                x0, y0, x1, y1 = overlap((x0, y0, x1, y1), (left, top, right, bottom))
            half_w, half_h = (x1 - x0) / 2, (y1 - y0) / 2
            area = 4 * half_w * half_h
            x, y = x0 + half_w, y0 + half_h
            x, y = a * x + b * y + c, d * x + e * y + f
            dx, dy = abs_a * half_w + abs_b * half_h, abs_d * half_w + abs_e * half_h
            box = (x - dx, y - dy, x + dx, y + dy)
            crosses = box[0] < x_min or box[1] < y_min or box[2] > x_max or box[3] > y_max
            if area and ((crosses and is_tilted) or is_tilted_twice):
                box, area = self._cut_box((x0, y0, x1, y1), tilted_cuts)
            elif crosses:
                box = overlap(box, self.window)
            moved.append(box)
            shares.append(area / whole if whole > 0 else 0.0)
        return moved, shares

    def _cut_box(self, box: Rect, cuts: Sequence[tuple[Matrix, Rect]]) -> tuple[Rect, float]:
        """Cuts the tilted box itself: clipping its bounds would leave empty corners in them."""
        x0, y0, x1, y1 = box
        polygon = [(x0, y0), (x1, y0), (x1, y1), (x0, y1)]
        for matrix, (left, top, right, bottom) in cuts:
            a, b, c, d, e, f = matrix
            x0, y0, x1, y1 = bounds(matrix, box)
            if x0 < left:
                polygon = _positive_side(polygon, a, b, c - left)
            if x1 > right:
                polygon = _positive_side(polygon, -a, -b, right - c)
            if y0 < top:
                polygon = _positive_side(polygon, d, e, f - top)
            if y1 > bottom:
                polygon = _positive_side(polygon, -d, -e, bottom - f)
        if not polygon:
            return (0, 0, 0, 0), 0.0
        a, b, c, d, e, f = self.matrix
        xs, ys, twice_area = [], [], 0.0
        last_x, last_y = polygon[-1]
        for x, y in polygon:
            xs.append(a * x + b * y + c)
            ys.append(d * x + e * y + f)
            twice_area += last_x * y - x * last_y
            last_x, last_y = x, y
        return overlap((min(xs), min(ys), max(xs), max(ys)), self.window), twice_area / 2


def inverse(matrix: Matrix) -> Matrix:
    a, b, c, d, e, f = matrix
    det = a * e - b * d
    return e / det, -b / det, (b * f - e * c) / det, -d / det, a / det, (d * c - a * f) / det


def bounds(matrix: Matrix, rect: Rect) -> Rect:
    """The upright rectangle around a moved one."""
    a, b, c, d, e, f = matrix
    x0, y0, x1, y1 = rect
    half_w, half_h = (x1 - x0) / 2, (y1 - y0) / 2
    x, y = x0 + half_w, y0 + half_h
    x, y = a * x + b * y + c, d * x + e * y + f
    dx, dy = abs(a) * half_w + abs(b) * half_h, abs(d) * half_w + abs(e) * half_h
    return x - dx, y - dy, x + dx, y + dy


def overlap(rect: Rect, frame: Rect) -> Rect:
    """The part of `rect` inside `frame`. It has no area if they do not meet."""
    x0, y0, x1, y1 = rect
    left, top, right, bottom = frame
    return (
        left if x0 < left else right if x0 > right else x0,
        top if y0 < top else bottom if y0 > bottom else y0,
        left if x1 < left else right if x1 > right else x1,
        top if y1 < top else bottom if y1 > bottom else y1,
    )


def _positive_side(polygon: Polygon, a: float, b: float, c: float) -> Polygon:
    """The part of a convex polygon where a x + b y + c >= 0."""
    if not polygon:
        return polygon
    kept = []
    last_x, last_y = polygon[-1]
    last_side = a * last_x + b * last_y + c
    for x, y in polygon:
        side = a * x + b * y + c
        if (side < 0) != (last_side < 0):
            along = last_side / (last_side - side)
            kept.append((last_x + along * (x - last_x), last_y + along * (y - last_y)))
        if side >= 0:
            kept.append((x, y))
        last_x, last_y, last_side = x, y, side
    return kept
