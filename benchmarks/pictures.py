"""Seeded stand-ins for photos and for a detection set, so that the benchmarks need no download."""

import functools
from pathlib import Path

import cv2
import numpy as np
from PIL import Image

_CANVAS = 4032
# The share of the photos, and the range of their longer side: thumbnails, the 500 pixels that most
# of ImageNet has, web photos, and those straight from a camera.
_SIZES = [
    (0.15, 280, 450),
    (0.75, 500, 500),
    (0.08, 600, 1280),
    (0.016, 1600, 2600),
    (0.004, 4032, 4032),
]
_SHAPES = [3 / 4, 3 / 4, 3 / 4, 2 / 3, 2 / 3, 9 / 16, 1]
_QUALITIES = [75, 85, 90, 96, 96, 96]
# Larger photos are saved as a phone saves them.
_LARGEST_EDITED = 1280


@functools.cache
def _canvas() -> np.ndarray:
    """Noise at every scale, smooth in places and busy in others: what a decoder's time goes by."""
    rng = np.random.default_rng(0)

    def noise(side: int, channels: int) -> np.ndarray:
        return rng.standard_normal((side, side, channels), np.float32)

    def grown(values: np.ndarray, side: int) -> np.ndarray:
        return np.atleast_3d(cv2.resize(values, (side, side), interpolation=cv2.INTER_CUBIC))

    canvas, busy = 120 + 35 * noise(_CANVAS >> 6, 3), np.exp(0.6 * noise(_CANVAS >> 6, 1))
    for octave in range(5, -1, -1):
        side = _CANVAS >> octave
        detail = noise(side, 1) + 0.3 * noise(side, 3)
        canvas = grown(canvas, side) + (4 + 2 * octave) * grown(busy, side) * detail
    return canvas.clip(0, 255).astype(np.uint8)


def _cut(rng: np.random.Generator, height: int, width: int) -> Image.Image:
    top, left = rng.integers(0, [_CANVAS - height + 1, _CANVAS - width + 1])
    return Image.fromarray(_canvas()[top : top + height, left : left + width])


def write_photos(folder: Path, count: int) -> None:
    """JPEGs of 10 KB to several MB. One in 50 is grey, and one in 25 progressive."""
    rng = np.random.default_rng(0)
    sides = [rng.integers(low, high + 1, round(share * count)) for share, low, high in _SIZES]
    for number, long in enumerate(rng.permutation(np.concatenate(sides)).tolist()):
        short = round(long * rng.choice(_SHAPES))
        photo = _cut(rng, *((long, short) if rng.random() < 0.25 else (short, long)))
        quality, chroma = int(rng.choice(_QUALITIES)), rng.choice(["4:4:4", "4:2:0"])
        if long > _LARGEST_EDITED:
            quality, chroma = min(quality, 90), "4:2:0"
        (photo.convert("L") if number % 50 == 7 else photo).save(
            folder / f"class{number % 10}" / f"{number}.jpg",
            quality=quality,
            subsampling=chroma,
            progressive=number % 25 == 3,
        )


def write_voc(folder: Path) -> None:
    """As BCCD's train split: 205 smooth images of 640x480, with 14 boxes each on average."""
    rng = np.random.default_rng(0)
    for number in range(205):
        _cut(rng, 120, 160).resize((640, 480)).save(folder / f"{number}.jpg", quality=50)
        objects = ""
        for _ in range(rng.integers(4, 25)):
            (x, y), side = rng.integers(1, [520, 360]), rng.integers(40, 120)
            box = f"<xmin>{x}</xmin><ymin>{y}</ymin><xmax>{x + side}</xmax><ymax>{y + side}</ymax>"
            objects += f"<object><name>cell{side % 3}</name><bndbox>{box}</bndbox></object>"
        text = f"<annotation><filename>{number}.jpg</filename>{objects}</annotation>"
        (folder / f"{number}.xml").write_text(text)
