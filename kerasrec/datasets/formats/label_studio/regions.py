"""Label Studio's regions, which are in percentages of the image as the browser showed it."""

from collections.abc import Mapping
from typing import Any

import cv2
import numpy as np

from kerasrec.datasets import drawn_shapes
from kerasrec.datasets.drawn_shapes import Figure, Role, Size, numbers, pairs
from kerasrec.datasets.tool_items import declared_size

# By a result's type, without the ending "labels".
ROLES: dict[str, Role] = {
    "rectangle": "box",
    **dict.fromkeys(("polygon", "ellipse", "brush", "magicwand"), "outline"),
    "keypoint": "points",
}
_BAD_BRUSH = "its `rle` is not a brush mask of its original width and height. Export it again."


def size_in(result: Mapping[str, Any]) -> tuple[float, float] | None:
    size = declared_size(result.get("original_width"), result.get("original_height"))
    return size if size and all(1 < side < np.inf for side in size) else None


def figure(kind: str, label: str, result: Mapping[str, Any], size: Size) -> Figure:
    """`image_rotation` only tells how the image was viewed, and moves nothing."""
    value, declared = result["value"], size_in(result) or size
    if kind in ("brush", "magicwand"):
        pixels = _brush(value.get("rle"), *drawn_shapes.checked_size(*declared))
        if pixels.shape != size[::-1]:
            size = drawn_shapes.checked_size(*size)
            pixels = cv2.resize(pixels, size, interpolation=cv2.INTER_NEAREST_EXACT)
        return drawn_shapes.patch(pixels)
    percent = np.divide(size, 100)
    if kind == "polygon":
        return drawn_shapes.polygon(pairs(value.get("points"), 3) * percent)
    if kind == "keypoint":
        return drawn_shapes.point_list(label, np.array([numbers(value, "x", "y")]) * percent)
    # A shape turns in pixels. A photo with an EXIF rotation may declare its sides swapped.
    frame = size if declared == size[::-1] else declared
    sides = ("width", "height") if kind == "rectangle" else ("radiusX", "radiusY")
    x, y, across, down = (np.tile(frame, 2) / 100 * numbers(value, "x", "y", *sides)).tolist()
    (degrees,) = numbers(value, "rotation", default=0)
    if kind == "rectangle":
        found = drawn_shapes.rectangle((x, y, x + across, y + down), degrees, (x, y))
    else:
        found = drawn_shapes.ellipse(x, y, across, down, degrees)
    assert found.ring is not None
    return drawn_shapes.polygon(found.ring * np.divide(size, frame), found.degrees)


def _brush(rle: Any, width: int, height: int) -> np.ndarray:
    """Unpacks a stream of bits to RGBA, whose alpha is the mask.

    The header has the number of values, their width, and the four widths that a run's length may
    have. Each run is then one value that repeats, or values that are spelt out.
    """
    try:
        data = bytes(rle if isinstance(rle, list) else [])
    except (TypeError, ValueError):
        raise ValueError(_BAD_BRUSH) from None
    bits, position = f"{int.from_bytes(data):0{8 * len(data)}b}", 0

    def take(count: int) -> int:
        nonlocal position
        position += count
        if position > len(bits):
            raise ValueError(_BAD_BRUSH)
        return int(bits[position - count : position], 2)

    if (total := take(32)) != 4 * width * height:
        raise ValueError(_BAD_BRUSH)
    value_bits, length_bits = take(5) + 1, [take(4) + 1 for _ in range(4)]
    alpha, done = np.zeros(width * height, np.uint8), 0
    while done < total:
        repeats = take(1)
        end = min(done + 1 + take(length_bits[take(2)]), total)
        if repeats:
            alpha[done // 4 : end // 4] = min(take(value_bits), 255)
        else:
            values = [min(take(value_bits), 255) for _ in range(end - done)]
            alpha[done // 4 : end // 4] = values[(3 - done) % 4 :: 4]
        done = end
    # The brush's edge is smoothed, and a script may have written 1 for 255.
    return (alpha > alpha.max() // 2).view(np.uint8).reshape(height, width)
