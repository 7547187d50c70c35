"""Reads one semantic mask, in any form, and puts it in the frame of its image."""

import contextlib
import dataclasses
import io
import os
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal, NamedTuple

import cv2
import numpy as np
from PIL import Image

from kerasrec.core.errors import brief
from kerasrec.core.problems import Action, Unusable
from kerasrec.features import image_checks, masks
from kerasrec.features.image_checks import Picture, upright
from kerasrec.features.labels import Label, LabelRule

# What a value is: a number, a bit, a colour as 0xRRGGBB, a palette's colour and index as
# 0xRRGGBBII, or an object's label.
Kind = Literal["grey", "bit", "colour", "palette", "object"]
# Takes the kind, the message and the action of a problem.
Report = Callable[[str, str, Action], None]
# The pixels of a painted mask that no object covers.
UNPAINTED = ""
# Stands for the colours past this many in one mask, which can only be blends.
BLEND, _MOST_COLOURS = -1, 1024
_SQUARE = np.ones((3, 3), np.uint8)


@dataclasses.dataclass
class Drawing:
    """A mask whose values are not yet classes, since that depends on the whole dataset.

    Attributes:
        positions: For each pixel, the position of its value in `values`.
        values: None is a pixel that is ignored in any case.
    """

    kind: Kind
    positions: np.ndarray
    values: Sequence[Label | None]
    orientation: int = 1
    repair: str = ""

    def counts(self) -> tuple[np.ndarray, np.ndarray]:
        """The pixels of each value, and those of them that lie inside a patch of it."""
        size = len(self.values)
        return _histogram(self.positions, size), _histogram(self.positions, size, inner=True)


class Painting(NamedTuple):
    """Objects to paint, with the width and height and the `exif` that their source gives."""

    objects: list[tuple[Any, Any]]
    declared_size: tuple[float, float] | None
    exif: str | None


def read(mask: Any, colours: Sequence[int]) -> Drawing:
    """From a path, a file's bytes, an array or a Pillow image. `colours` are those of classes."""
    if mask is None:
        raise Unusable("missing mask", "the image has no mask. Add one, or remove the image.")
    if isinstance(mask, str | os.PathLike):
        return _read_file(os.fspath(mask), colours)
    if isinstance(mask, bytes | Image.Image):
        try:
            if isinstance(mask, Image.Image):
                return _of_image(mask, colours)
            if mask.startswith(b"\x93NUMPY"):
                return _of_array(np.load(io.BytesIO(mask)))
            with Image.open(io.BytesIO(mask), formats=image_checks.readable_formats()) as image:
                return _of_image(image, colours, mask)
        except Unusable:
            raise
        except Exception as error:  # Each of Pillow's decoders fails in its own way.
            is_other = isinstance(error, Image.UnidentifiedImageError)
            cause = "is no image" if is_other else f"is truncated or corrupt ({error})"
            raise Unusable("unreadable mask", f"the mask {cause}. Save it again as PNG.") from None
    with contextlib.suppress(TypeError, ValueError):
        return _of_array(np.asarray(mask))
    raise Unusable("bad mask", f"the mask is {brief(mask)}. Give a path, bytes or an array.")


def align(
    mask: Drawing | Painting, picture: Picture, exif: str, may_turn: bool, say: Report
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
        drawing = _painted(mask.objects, own, _drawn_size(mask, own, say))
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
        drawing.positions = upright(drawing.positions, turn)
    if drawing.positions.shape != size:
        height, width = drawing.positions.shape
        raise Unusable(
            "mask of another size",
            f"the mask is {width}x{height}, and its image is {size[1]}x{size[0]}. Save them at "
            "one size, resizing the mask by nearest neighbour.",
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


def _painted(objects: Any, size: tuple[int, ...], drawn_size: tuple[float, ...]) -> Drawing:
    """Paints `(label, shape)` pairs in order. Sizes are height and width."""
    values: dict[Label | None, int] = {UNPAINTED: 0}
    positions, rule = np.zeros(size, np.uint8 if len(objects) < 256 else np.uint16), LabelRule(None)
    for label, shape in objects:
        position = values.setdefault(None if label is None else rule.clean(label), len(values))
        patch = masks.decode([masks.encode(shape, size, size, drawn_size)], *size).patches[0]
        positions[patch.region][patch.pixels > 0] = position
    return Drawing("object", positions, list(values))


def objects_of(mask: Mapping[str, Any]) -> list[tuple[Any, Any]]:
    try:
        return [(label, shape) for label, shape in mask["objects"]]
    except (KeyError, TypeError, ValueError):
        message = f'the mask is {brief(mask)}. Give {{"objects": [(label, shape), ...]}}.'
        raise Unusable("bad mask", message) from None


def _read_file(path: str, colours: Sequence[int]) -> Drawing:
    too_large = Unusable("bad mask", "the mask is past the limit of 1 GiB. Shrink it.")
    return image_checks.read_file(path, lambda data: read(data, colours), "mask", too_large)


def _of_image(image: Image.Image, colours: Sequence[int], data: bytes = b"") -> Drawing:
    if image.height * image.width > image_checks.MOST_PIXELS:
        raise Unusable("bad mask", f"the mask is {image.width}x{image.height}. Shrink or tile it.")
    if image.format in ("JPEG", "MPO"):
        drawing = _of_jpeg(np.asarray(image.convert("RGB")), colours)
    elif image.mode in ("P", "PA"):
        palette = bytes(image.getpalette() or ())
        values = [int.from_bytes(palette[3 * n : 3 * n + 3]) << 8 | n for n in range(256)]
        indices = np.atleast_3d(np.asarray(image))[..., 0]
        drawing = Drawing("palette", np.ascontiguousarray(indices), values)
    elif image.format == "PNG" and image.mode == "RGB" and data[24:25] == b"\x10":
        # Pillow would keep only the high byte of each value.
        deep: Any = cv2.imdecode(np.frombuffer(data, np.uint8), cv2.IMREAD_UNCHANGED)
        drawing = _of_array(deep[..., 0] if _is_grey(deep) else np.asarray(image))
    else:
        drawing = _of_array(np.asarray(image.convert("RGB") if image.mode == "CMYK" else image))
    # Pillow has turned a TIFF already.
    drawing.orientation = 1 if image.format == "TIFF" else image_checks.orientation_of(image)
    return drawing


def _of_array(array: np.ndarray) -> Drawing:
    if array.dtype.kind not in "buif":
        raise ValueError("it holds no numbers")
    if array.ndim == 3 and array.shape[2] == 1:
        array = array[..., 0]
    elif array.ndim == 3 and array.size and array.max() == 1 and (array.sum(axis=2) == 1).all():
        array = array.argmax(axis=2)
    if not array.size or not (array.ndim == 2 or (array.ndim == 3 and array.shape[2] <= 4)):
        message = f"the mask has shape {array.shape}. Give class ids of shape (height, width)."
        raise Unusable("bad mask", message)
    if array.dtype.kind == "f" and not (np.isfinite(array).all() and (array % 1 == 0).all()):
        raise Unusable("bad mask", "the mask holds fractions or NaN. Give whole class ids.")
    if array.ndim == 3:
        return _of_channels(array)
    if array.dtype == bool:
        return Drawing("bit", (array.view(np.uint8) > 0).view(np.uint8), range(2))
    if array.dtype == np.uint8 or 0 <= array.min() <= array.max() <= 255:
        return Drawing("grey", np.ascontiguousarray(array, np.uint8), range(256))
    values, positions = _distinct(array.astype(np.int64))
    if len(values) > 1 << 16:
        raise Unusable("bad mask", f"the mask has {len(values):,} values. Give class ids.")
    return Drawing("grey", positions.astype(np.uint16), values.tolist())


def _of_channels(array: np.ndarray) -> Drawing:
    if array.shape[2] != 3:
        return _of_layer(array[..., :-1], array[..., -1:])
    if array.dtype != np.uint8 and not 0 <= array.min() <= array.max() <= 255:
        if not _is_grey(array):
            raise Unusable("bad mask", "the mask's colours go outside 0 to 255. Give class ids.")
        return _of_array(array[..., 0])
    if _is_grey(array):
        return Drawing("colour", array[..., 0].astype(np.uint8), range(0, 1 << 24, 0x010101))
    padded = cv2.cvtColor(np.ascontiguousarray(array, np.uint8), cv2.COLOR_RGB2BGRA)
    values, positions = _distinct(padded.view("<u4")[..., 0] & 0xFFFFFF)
    if len(values) > _MOST_COLOURS:
        usual = np.argsort(-np.bincount(positions.ravel()), kind="stable")[:_MOST_COLOURS]
        places = np.full(len(values), _MOST_COLOURS)
        places[usual] = np.arange(_MOST_COLOURS)
        values, positions = np.append(values[usual].astype(np.int64), BLEND), places[positions]
    dtype = np.uint8 if len(values) <= 256 else np.uint16
    return Drawing("colour", positions.astype(dtype), values.tolist())


def _of_layer(paint: np.ndarray, alpha: np.ndarray) -> Drawing:
    """What is clear is black, unless the alpha is the same all over and so draws nothing."""
    is_one_colour = (paint == paint[0, 0]).all()
    if (alpha == alpha[0, 0]).all() and (alpha.any() or not is_one_colour):
        return _of_array(paint)
    if is_one_colour and np.ptp(paint[0, 0]):
        return _of_array(paint * (alpha > alpha.max() / 2))
    shown = paint * (alpha > 0)
    if is_one_colour or not shown.any():
        return _of_array(alpha)
    drawing = _of_array(shown)
    # A matte is the photo itself, cut out by its alpha.
    return _of_array(alpha) if len(drawing.values) > _MOST_COLOURS else drawing


def _of_jpeg(pixels: np.ndarray, colours: Sequence[int]) -> Drawing:
    """JPEG changes values, so only those that lie far apart can be had back."""
    grey = np.ascontiguousarray(pixels[..., 1])
    is_grey = cv2.absdiff(pixels, cv2.cvtColor(grey, cv2.COLOR_GRAY2RGB)).max() < 32
    patches = np.flatnonzero(_histogram(grey, 256, inner=True) > grey.size / 200)
    dark, light = (patches <= 8).sum(), (patches >= 247).sum()
    is_two_valued = dark <= 1 and dark + light == len(patches)
    if is_grey and is_two_valued and not 0 < grey.max() <= 191:
        repair = "the mask is a JPEG, so its 0 and 255 were restored by a cut at 127."
        return Drawing("grey", (grey > 127).view(np.uint8), [0, 255], repair=repair)
    if colours:
        found, positions = _distinct(pixels.astype(np.int32) @ np.array([1 << 16, 1 << 8, 1]))
        own, known = (np.asarray(each)[:, None] >> [16, 8, 0] & 255 for each in (found, colours))
        gaps = np.stack([np.abs(own - colour).max(axis=1) for colour in known])
        is_plain = (gaps <= 24).sum(axis=0) == 1
        nearest = np.where(is_plain, gaps.argmin(axis=0), len(colours)).astype(np.uint16)[positions]
        if (nearest < len(colours)).mean() > 0.8:
            repair = "the mask is a JPEG, so its pixels that are near no one colour are ignored."
            return Drawing("colour", nearest, [*colours, None], repair=repair)
    raise Unusable(
        "mask saved as JPEG",
        "the mask is a JPEG with other values than 0 and 255, and JPEG has changed its classes. "
        "Export it again as PNG or, if it has a few plain colours, give a table of them.",
    )


def _is_grey(array: np.ndarray) -> bool:
    return bool((array[..., 0] == array[..., 1]).all() and (array[..., 0] == array[..., 2]).all())


def _distinct(array: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """`np.unique` with its inverse, which here sorts only the first pixel of each run."""
    flat = array.ravel()
    starts = np.flatnonzero(np.append(True, flat[1:] != flat[:-1]))
    values, positions = np.unique(flat[starts], return_inverse=True)
    return values, np.repeat(positions, np.diff(starts, append=len(flat))).reshape(array.shape)


def _histogram(positions: np.ndarray, size: int, inner: bool = False) -> np.ndarray:
    flat = positions.ravel()
    if inner:
        flat = flat[(cv2.morphologyEx(positions, cv2.MORPH_GRADIENT, _SQUARE) == 0).ravel()]
    starts = np.flatnonzero(np.append(len(flat) > 0, flat[1:] != flat[:-1]))
    return np.bincount(flat[starts], np.diff(starts, append=len(flat)), size).astype(np.int64)
