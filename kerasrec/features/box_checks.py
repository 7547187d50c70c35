"""Puts one image and its boxes in the same frame, and checks each box against it."""

from collections.abc import Callable
from typing import Any, Literal, NamedTuple

import numpy as np

from kerasrec.core.boxes import to_xyxy
from kerasrec.core.errors import brief
from kerasrec.core.problems import Action, Unusable
from kerasrec.features.image_checks import Picture

MOST_BOXES = 100_000
# Takes the kind, the message, the action, and the box's position if it is about one box.
Report = Callable[[str, str, Action, int | None], None]
# Width and height, as annotation files give them.
Size = tuple[float, float]


class Judgement(NamedTuple):
    """The frame that one rotated photo's boxes seem to be drawn in, and what speaks for it."""

    frame: Literal["upright", "stored"]
    evidence: Literal["size", "boxes", "none"]


def as_boxes(value: Any) -> np.ndarray:
    try:
        boxes = np.asarray(value, np.float64)
    except (TypeError, ValueError):
        boxes = np.empty(1)
    if not boxes.size:
        return np.empty((0, 4))
    if boxes.ndim != 2 or boxes.shape[1] != 4:
        message = f"`boxes` is {brief(value)}. Give one row of four numbers for each object."
        raise Unusable("bad boxes", message)
    if len(boxes) > MOST_BOXES:
        message = f"the image has {len(boxes):,} boxes, past the limit of {MOST_BOXES:,}. Tile it."
        raise Unusable("too many boxes", message)
    return boxes


def align(
    picture: Picture,
    boxes: np.ndarray,
    box_format: str,
    declared: Size | None,
    exif: str,
    report: Report,
) -> tuple[np.ndarray, tuple[float, float]]:
    """Turns `picture` to the frame that its boxes were drawn in.

    Returns them in its pixel `xyxy`, and the height and width on which they were drawn.
    """
    if len(picture.shape) != 3:
        raise Unusable("bad image", "the image is a flat vector. Give (height, width, channels).")
    if declared is not None and not all(0 < side < np.inf for side in declared):
        message = f"the size is declared as {_text(declared)}; the image's own size was used."
        report("wrong declared size", message, "repaired", None)
        declared = None
    is_relative = box_format.startswith("rel_")
    if picture.orientation != 1 and exif != "stored":
        in_pixels = None if is_relative else to_xyxy(boxes, box_format, 1, 1)
        if (
            exif == "upright"
            or in_pixels is None
            or _was_upright(picture, in_pixels, declared, report)
        ):
            # Label Studio shows a photo upright, and declares the size of its stored pixels.
            if exif == "upright" and declared == picture.shape[1::-1]:
                declared = None
            picture.turn_upright()

    height, width, _ = picture.shape
    boxes = to_xyxy(boxes, box_format, height, width)
    finite = boxes[np.isfinite(boxes).all(axis=1)]
    are_fractions = finite.size and 0 < finite.max() <= 1 and (finite % 1).any()
    if are_fractions and not is_relative and min(height, width) > 4:
        raise Unusable(
            "boxes not in pixels",
            f"every coordinate is at most 1 in a {width}x{height} image, so the boxes look "
            'normalised. Give pixels, or name the format, such as "rel_xyxy".',
        )
    drawn_size: tuple[float, float] = (height, width)
    if declared is not None and tuple(declared) != (width, height):
        found = f"the size is declared as {_text(declared)}, but the image is {width}x{height}"
        has_same_shape = abs(declared[0] * height / (declared[1] * width) - 1) < 0.02
        if has_same_shape and _fits(finite, declared) and not _fits(finite, (width, height)):
            boxes *= np.tile((width / declared[0], height / declared[1]), 2)
            drawn_size = (declared[1], declared[0])
            outcome = "The boxes fit only the declared size, so they were scaled to the image."
        else:
            outcome = "The boxes were taken in the image's pixels: scale them if it was resized."
        report("wrong declared size", f"{found}. {outcome}", "repaired", None)
    return boxes, drawn_size


def repair(boxes: np.ndarray, size: tuple[int, ...], report: Report) -> np.ndarray:
    """Orders and clips pixel `xyxy` boxes in place. Returns which of them can be used."""
    height, width = size
    given = boxes.copy()
    is_finite: Any = np.isfinite(given).all(axis=1)
    boxes[~is_finite] = 0
    is_swapped: Any = (boxes[:, :2] > boxes[:, 2:]).any(axis=1)
    ordered = np.sort(boxes.reshape(-1, 2, 2), axis=1).reshape(-1, 4)
    boxes[:] = np.clip(ordered, 0, (width, height, width, height))
    overhangs: Any = (np.abs(ordered - boxes) > rounding((width, height))).any(axis=1)
    # In float32, since that is how they are stored.
    is_usable: Any = (boxes[:, 2:].astype(np.float32) > boxes[:, :2].astype(np.float32)).all(axis=1)

    for position in np.flatnonzero(~is_usable | is_swapped | overhangs).tolist():
        box = f"the box {np.round(given[position], 2).tolist()} (xyxy)"
        image = f"the {width}x{height} image"
        if is_usable[position]:
            if is_swapped[position]:
                report("swapped corners", f"{box} has its corners swapped.", "repaired", position)
            if overhangs[position]:
                report(
                    "box overhang",
                    f"{box} overhangs {image} and was clipped.",
                    "repaired",
                    position,
                )
            continue
        if not is_finite[position]:
            kind, fault = "box not a number", "holds NaN or infinity"
        elif (ordered[position, 2:] - ordered[position, :2]).min() > 1e-3:
            kind, fault = "box outside image", f"lies outside {image}"
        else:
            kind, fault = "zero-area box", "has zero area"
        report(kind, f"{box} {fault}. Redraw or delete it.", "box left out", position)
    return np.asarray(is_usable)


def judge_frame(
    orientation: int, stored: Size, boxes: np.ndarray, declared: Size | None
) -> Judgement:
    """Annotation tools differ on whether they obey the EXIF tag, so weigh the evidence."""
    upright = stored[::-1] if orientation >= 5 else stored
    if _fits(boxes, stored) and not _fits(boxes, upright):
        return Judgement("stored", "boxes")
    if upright != stored and declared == upright:
        return Judgement("upright", "size")
    if _fits(boxes, upright) and not _fits(boxes, stored):
        return Judgement("upright", "boxes")
    # Even this is not proof: some tools show the upright image and export the stored size.
    return Judgement("stored" if upright != stored and declared == stored else "upright", "none")


def _was_upright(
    picture: Picture, boxes: np.ndarray, declared: Size | None, report: Report
) -> bool:
    if not len(boxes):
        return True
    stored = (picture.shape[1], picture.shape[0])
    taken, evidence = judge_frame(picture.orientation, stored, boxes, declared)
    if evidence == "none":
        other = "stored" if taken == "upright" else "upright"
        message = (
            f"the image has EXIF orientation {picture.orientation}, and its boxes fit either way. "
            f'They were taken as drawn on the {taken} pixels; pass exif="{other}" if not, or '
            f'exif="{taken}" to confirm.'
        )
        report("EXIF rotation", message, "kept", None)
    return taken == "upright"


def rounding(size: Size) -> np.ndarray:
    """How far outside the image rounding alone may put a corner."""
    return np.tile(np.maximum(np.multiply(size, 0.002), 1.001), 2)


def _fits(boxes: np.ndarray, size: Size) -> bool:
    return not (boxes > np.tile(size, 2) + rounding(size)).any()


def _text(size: Size) -> str:
    return f"{size[0]:g}x{size[1]:g}"
