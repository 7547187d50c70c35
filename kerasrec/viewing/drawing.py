"""Draws samples, with their boxes, masks and class names, alone or as a grid."""

import colorsys
import math
from collections.abc import Mapping, Sequence

import numpy as np
from PIL import Image, ImageDraw

from kerasrec.core.errors import listed, printable, warn
from kerasrec.viewing.fonts import Font, font_for, plain_font
from kerasrec.viewing.samples import ImageSample, caption

_SMALLEST_SIDE, _SMALLEST_WITH_BOXES, _LARGEST_SIDE = 160, 288, 448
_GAP, _LINE = 8, 18
_LONGEST_NAME = 40
_MASK_OPACITY = 115
_INK = (30, 30, 30)
_LUMA = (0.299, 0.587, 0.114)


def colour(label: int) -> tuple[int, int, int]:
    """A bright colour for each class id, far in hue from those of its neighbours."""
    red, green, blue = colorsys.hsv_to_rgb((0.33 + label * 0.381966) % 1, 0.7, 1)
    return round(red * 255), round(green * 255), round(blue * 255)


def drawable_names(samples: Sequence[ImageSample], class_names: Sequence[str]) -> dict[int, str]:
    """The names of the classes in these samples; a number where no font has a name's letters."""
    names, lacking = {}, []
    for label in sorted({n for sample in samples for n in (*sample.labels, *sample.shares)}):
        name = printable(" ".join(class_names[label].split()))
        names[label] = name if len(name) <= _LONGEST_NAME else f"{name[: _LONGEST_NAME - 3]}..."
        if font_for(names[label]) is None:
            lacking.append(name)
            names[label] = f"class {label}"
    if lacking:
        warn(
            f"No font was found with the letters of {listed(lacking, 5)}, so the picture gives "
            "class ids. Install one, such as Noto Sans CJK for Chinese."
        )
    return names


def tile(sample: ImageSample, names: Mapping[int, str], has_boxes: bool) -> Image.Image:
    """One image at a size that is easy to see, with its boxes and masks."""
    height, width = sample.pixels.shape[:2]
    longest, smallest = max(height, width), _SMALLEST_WITH_BOXES if has_boxes else _SMALLEST_SIDE
    # Whole multiples keep the pixels of a small image square.
    scale = math.ceil(smallest / longest) if longest <= _LARGEST_SIDE else _LARGEST_SIDE / longest
    size = max(round(width * scale), 1), max(round(height * scale), 1)
    resample = Image.Resampling.NEAREST if scale >= 1 else Image.Resampling.LANCZOS
    image = Image.fromarray(sample.pixels).resize(size, resample)
    if sample.masks is not None:
        for mask, label in zip(sample.masks, sample.labels, strict=True):
            opacity = Image.fromarray((mask > 0) * np.uint8(_MASK_OPACITY))
            image.paste(colour(label), mask=opacity.resize(size, resample))

    pen = ImageDraw.Draw(image)
    boxes = np.rint(sample.boxes * scale).astype(int).tolist()
    for (left, top, right, bottom), label in zip(boxes, sample.labels, strict=True):
        corners = left, top, max(right - 1, left), max(bottom - 1, top)
        pen.rectangle(corners, outline=colour(label), width=2)
    for (left, top, _, _), label in zip(boxes, sample.labels, strict=True):
        font = _font(names[label])
        length = math.ceil(font.getlength(names[label])) + 4
        x, y = max(min(left, size[0] - length), 0), max(top - _LINE + 3, 0)
        pen.rectangle((x, y, x + length, y + _LINE - 4), fill=colour(label))
        ink = _INK if np.dot(colour(label), _LUMA) > 135 else "white"
        pen.text((x + 2, y + _LINE - 6), names[label], ink, font, "ls")
    return image


def grid(
    samples: Sequence[ImageSample], class_names: Sequence[str], title: str, has_boxes: bool
) -> Image.Image:
    names = drawable_names(samples, class_names)
    tiles = [tile(sample, names, has_boxes) for sample in samples]
    captions = [caption(sample.shares, names, "\n") for sample in samples]
    lines = max(len(text.splitlines()) for text in captions)
    width, height = max(tiles[0].width, _SMALLEST_SIDE), tiles[0].height
    across, down = width + _GAP, height + lines * _LINE + _GAP
    columns = math.ceil(math.sqrt(len(tiles)))
    size = (
        max(columns * across, math.ceil(plain_font().getlength(title)) + _GAP) + _GAP,
        math.ceil(len(tiles) / columns) * down + _LINE + 2 * _GAP,
    )
    sheet = Image.new("RGB", size, "white")
    pen = ImageDraw.Draw(sheet)
    pen.text((_GAP, _GAP), title, _INK, plain_font())
    for position, (image, text) in enumerate(zip(tiles, captions, strict=True)):
        row, column = divmod(position, columns)
        x, y = _GAP + column * across, _LINE + 2 * _GAP + row * down
        sheet.paste(image, (x, y))
        for number, line in enumerate(text.splitlines(), 1):
            place = x, y + height + number * _LINE - 4
            pen.text(place, _fitted(line, width), _INK, _font(line), "ls")
    return sheet


def _font(text: str) -> Font:
    return font_for(text) or plain_font()


def _fitted(text: str, width: int) -> str:
    font = _font(text)
    while font.getlength(text) > width:
        text = f"{text[:-4]}..."
    return text
