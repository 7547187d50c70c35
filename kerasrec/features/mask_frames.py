"""Puts one image and its semantic mask in the same frame."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from kerasrec.core.problems import Action, Unusable
from kerasrec.features import mask_pixels
from kerasrec.features.image_checks import Picture, upright
from kerasrec.features.mask_pixels import Drawing

# Takes the kind, the message and the action.
Report = Callable[[str, str, Action], None]


class Painting(NamedTuple):
    """Objects to paint, with the width and height and the `exif` that their source gives."""

    objects: list[tuple[Any, Any]]
    declared_size: tuple[float, float] | None
    exif: str | None


def align(
    mask: Drawing | Painting, picture: Picture, exif: str, may_turn: bool, place: str, say: Report
) -> Drawing:
    """Turns the picture upright, unless `exif` says not to, and returns the mask in its frame."""
    if len(picture.shape) != 3:
        raise Unusable("bad image", "the image is a flat vector. Give (height, width, channels).")
    if may_turn and exif != "stored":
        picture.turn_upright()
    turn, size = picture.turned, picture.shape[:2]
    stored = size[::-1] if turn >= 5 else size
    if isinstance(mask, Painting):
        frame, declared = mask.exif or exif, _declared_size(mask)
        is_stored = frame == "stored" or (frame == "auto" and declared == stored != size)
        own = stored if is_stored else size
        drawing = mask_pixels.paint(mask.objects, own, _drawn_size(mask, own, say))
    else:
        drawing, own = mask, mask.positions.shape
        if drawing.orientation != 1 and exif != "stored" and picture.orientation == 1:
            turn, is_stored = drawing.orientation, True
        else:
            is_stored = own == stored and (own != size or exif != "upright")
            if is_stored and turn != 1 and own == size:
                message = (
                    "its image has an EXIF rotation, and the mask fits either way. It was turned "
                    'with the image. Pass exif="upright" if masks were drawn on the turned images.'
                )
                say("EXIF rotation", message, "kept")
    if is_stored:
        drawing.positions = upright(drawing.positions[..., None], turn)[..., 0]
    if drawing.positions.shape != size:
        height, width = drawing.positions.shape
        raise Unusable(
            "mask of another size",
            f"the mask {place} is {width}x{height}, and its image is {size[1]}x{size[0]}. Save "
            "them at one size, resizing the mask by nearest neighbour.",
        )
    drawing.positions = np.ascontiguousarray(drawing.positions)
    return drawing


def _declared_size(painting: Painting) -> tuple[float, ...] | None:
    """The height and width that the source gives, or else a run-length shape."""
    if painting.declared_size and min(painting.declared_size) > 0:
        return tuple(painting.declared_size[::-1])
    sizes = (shape.get("size") for _, shape in painting.objects if isinstance(shape, Mapping))
    return next((tuple(size) for size in sizes if isinstance(size, list | tuple)), None)


def _drawn_size(painting: Painting, size: tuple[int, ...], say: Report) -> tuple[float, ...]:
    """The size on which the shapes were drawn. An image may have been resized since."""
    declared = _declared_size(painting)
    if not painting.declared_size or declared in (None, size, size[::-1]):
        return size
    assert declared is not None
    found = (
        f"the size is declared as {declared[1]:g}x{declared[0]:g}, but the image is "
        f"{size[1]}x{size[0]}."
    )
    if abs(declared[0] * size[1] / (declared[1] * size[0]) - 1) >= 0.02:
        raise Unusable("mask of another size", f"{found} Correct the size, or the image.")
    say("wrong declared size", f"{found} The shapes were scaled to the image.", "repaired")
    return declared
