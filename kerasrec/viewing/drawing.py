"""Draws samples, with their boxes, masks and class names, alone or as a grid."""

import colorsys
import math
from collections.abc import Sequence

import cv2
import numpy as np
from PIL import Image, ImageDraw

from kerasrec.core.errors import listed, printable
from kerasrec.features.sample import Caption, Sample
from kerasrec.interop.warning_place import warn
from kerasrec.viewing.fonts import Font, font_for, plain_font
from kerasrec.viewing.wording import one_line

_SMALLEST_SIDE, _SMALLEST_WITH_BOXES, _LARGEST_SIDE = 160, 288, 448
_GAP, _LINE = 8, 18
_LONGEST_NAME = 40
_MASK_OPACITY = 115
_MOST_TAGS = 12
_MOST_ID_LINES = 4
_INK, _GREY = (30, 30, 30), (105, 105, 105)
_LUMA = (0.299, 0.587, 0.114)


def colour(label: int) -> tuple[int, int, int]:
    """A bright colour for each class id, far in hue from those of its neighbours."""
    red, green, blue = colorsys.hsv_to_rgb((0.33 + label * 0.381966) % 1, 0.7, 1)
    return round(red * 255), round(green * 255), round(blue * 255)


class Lettering:
    """Turns captions into what can be drawn, and warns once of those that no font can draw."""

    def __init__(self) -> None:
        self._lacking: dict[str, None] = {}

    def line(self, caption: Caption) -> str:
        words = printable(" ".join(caption.words[: 4 * _LONGEST_NAME].split()))
        short = words if len(words) <= _LONGEST_NAME else f"{words[: _LONGEST_NAME - 3]}..."
        if font_for(short) is None:
            self._lacking[words] = None
            short = caption.plain
        return caption.lead + short

    def warn_of_lacking_fonts(self) -> None:
        if self._lacking:
            warn(
                f"No font was found with the letters of {listed(self._lacking, 5)}, so the picture "
                "gives class ids. Install one, such as Noto Sans CJK for Chinese."
            )


def tile(sample: Sample, lettering: Lettering) -> Image.Image:
    """An example's images side by side, at a size that is easy to see, with boxes and masks."""
    first, *others = sample.pictures
    height, width = first.shape[:2]
    smallest = _SMALLEST_WITH_BOXES if sample.has_tags else _SMALLEST_SIDE
    # Whole multiples keep the pixels of a small image square.
    longest = max(height, width)
    scale = math.ceil(smallest / longest) if longest <= _LARGEST_SIDE else _LARGEST_SIDE / longest
    size = max(round(width * scale), 1), max(round(height * scale), 1)
    resample = Image.Resampling.NEAREST if scale >= 1 else Image.Resampling.LANCZOS
    image = Image.fromarray(first).resize(size, resample)
    tinted = [_tinted(image, *each, lettering) for each in sample.class_maps]
    image = tinted[0] if tinted else image
    if sample.masks is not None:
        for mask, label in zip(sample.masks, sample.labels, strict=True):
            opacity = Image.fromarray((mask > 0) * np.uint8(_MASK_OPACITY))
            image.paste(colour(label), mask=opacity.resize(size, resample))

    pen = ImageDraw.Draw(image)
    boxes = [] if sample.boxes is None else np.rint(sample.boxes * scale).astype(int).tolist()
    notes = sample.box_notes or [""] * len(boxes)
    for (left, top, right, bottom), label, note in zip(boxes, sample.labels, notes, strict=True):
        corners = left, top, max(right - 1, left), max(bottom - 1, top)
        pen.rectangle(corners, outline=colour(label), width=1 if note is None else 3 if note else 2)
    for (left, top, _, _), label, note in zip(boxes, sample.labels, notes, strict=True):
        if note is not None:
            _tag(image, (left, top - _LINE + 3), label, sample.box_classes, lettering, note)
    for points in () if sample.keypoints is None else sample.keypoints.tolist():
        for index, (x, y, visibility) in enumerate(points):
            # A dot in the colour of its index, or a ring if it is labelled but hidden.
            fill, edge = (None, colour(index)) if visibility == 1 else (colour(index), _INK)
            if visibility > 0:
                x, y = int(x * scale), int(y * scale)
                pen.ellipse((x - 3, y - 3, x + 3, y + 3), fill, edge, 1 if fill else 2)
    row = [image]
    for pixels in (*others, *map(np.asarray, tinted[1:])):
        across = max(round(pixels.shape[1] * size[1] / pixels.shape[0]), 1)
        row.append(Image.new("RGB", (_GAP // 2, size[1]), "white"))
        row.append(Image.fromarray(pixels).resize((across, size[1]), resample))
    return Image.fromarray(np.hstack([*map(np.asarray, row)]))


def _tinted(
    picture: Image.Image, ids: np.ndarray, names: Sequence[str], lettering: Lettering
) -> Image.Image:
    """Each class in its colour, with its name where it is thickest. Ignored pixels are hatched."""
    ids = cv2.resize(ids.astype(np.int16), picture.size, interpolation=cv2.INTER_NEAREST_EXACT)
    image, (rows, columns) = picture.copy(), np.indices(ids.shape)
    for shade, stripe in (("white", 0), ("black", 4)):
        image.paste(shade, mask=Image.fromarray((ids < 0) & ((rows + columns) % 8 == stripe)))
    labels, areas = np.unique(ids[ids >= 0], return_counts=True)
    shown = [n for n in labels[np.argsort(-areas)].tolist() if names[n].lower() != "background"]
    for label in shown:
        image.paste(colour(label), mask=Image.fromarray((ids == label) * np.uint8(_MASK_OPACITY)))
    for label in shown[:_MOST_TAGS]:
        depth = cv2.distanceTransform(np.pad(ids == label, 1).view(np.uint8), cv2.DIST_L1, 3)
        x, y = cv2.minMaxLoc(depth)[3]
        _tag(image, (x, min(y, image.height - _LINE)), label, names, lettering)
    return image


def _tag(
    image: Image.Image,
    at: tuple[int, int],
    label: int,
    names: Sequence[str],
    lettering: Lettering,
    note: str = "",
) -> None:
    pen, name = ImageDraw.Draw(image), lettering.line(Caption("", names[label], f"class {label}"))
    name = f"{name} {note}" if note else name
    font = _font(name)
    length = math.ceil(font.getlength(name)) + 4
    x, y = max(min(at[0], image.width - length), 0), max(at[1], 0)
    pen.rectangle((x, y, x + length, y + _LINE - 4), fill=colour(label))
    ink = _INK if np.dot(colour(label), _LUMA) > 135 else "white"
    pen.text((x + 2, y + _LINE - 6), name, ink, font, "ls")


def grid(samples: Sequence[Sample], title: str) -> Image.Image:
    lettering = Lettering()
    tiles = [tile(sample, lettering) for sample in samples]
    captions = [[*map(lettering.line, sample.captions)] for sample in samples]
    lettering.warn_of_lacking_fonts()
    width, height = max(tiles[0].width, _SMALLEST_SIDE), tiles[0].height
    ids = [_wrapped(sample.id, width) for sample in samples]
    lines = max(len(own) + len(more) for own, more in zip(captions, ids, strict=True))
    across, down = width + _GAP, height + lines * _LINE + _GAP
    columns = math.ceil(math.sqrt(len(tiles)))
    size = (
        max(columns * across, math.ceil(plain_font().getlength(title)) + _GAP) + _GAP,
        math.ceil(len(tiles) / columns) * down + _LINE + 2 * _GAP,
    )
    sheet = Image.new("RGB", size, "white")
    pen = ImageDraw.Draw(sheet)
    pen.text((_GAP, _GAP), title, _INK, plain_font())
    for position, (image, text, name) in enumerate(zip(tiles, captions, ids, strict=True)):
        row, column = divmod(position, columns)
        x, y = _GAP + column * across, _LINE + 2 * _GAP + row * down
        sheet.paste(image, (x, y))
        for number, line in enumerate(text + name, 1):
            place = x, y + height + number * _LINE - 4
            pen.text(
                place,
                _fitted(line, width),
                _INK if number <= len(text) else _GREY,
                _font(line),
                "ls",
            )
    return sheet


def _font(text: str) -> Font:
    return font_for(text) or plain_font()


def _fitted(text: str, width: int) -> str:
    font = _font(text)
    while font.getlength(text) > width:
        text = f"{text[:-4]}..."
    return text


def _wrapped(name: str, width: int) -> list[str]:
    """An id on a few lines. A longer one loses its middle, as ids differ at the ends."""
    name = one_line(name if len(name) < 1000 else name[:500] + name[-500:])
    if font_for(name) is None:
        name = name.encode("ascii", "backslashreplace").decode()
    font, lines = _font(name), [""]
    for letter in name:
        if font.getlength(lines[-1] + letter) > width:
            lines.append("")
        lines[-1] += letter
    if len(lines) > _MOST_ID_LINES:
        lines[1 : 2 - _MOST_ID_LINES] = [f"{lines[1][:-3]}..."]
    return lines
