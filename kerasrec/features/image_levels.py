"""How bright images come out: the scale of 16-bit values, drawings in alpha, and dark datasets."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

USUAL_BITS = 16
# Sensors fill only the low bits of a 16-bit file. These are the depths that they have.
_DEPTHS = (8, 10, 12, 14, USUAL_BITS)
# The 16-bit values from here on settle the scale by themselves.
FULL_RANGE_FROM = 1 << _DEPTHS[-2]
# Canvases round the colour of faint pixels, so ink may vary by this share of what alpha does.
INK_SLACK = 1 / 32
# Cityscapes' class ids end here, and 12-bit values on the usual scale at half of it.
_DARK_UP_TO = 33
_NEARLY_ALL = 0.9
_FEWEST_JUDGED = 4


class Levels(NamedTuple):
    """What the dataset as a whole must know of the values of one image.

    Attributes:
        is_dark: Whether no pixel is bright, on the usual scale.
        flat: The one value of all its pixels if it is plain black or white, or else NaN.
        top: Its largest 16-bit value, or 0 if it has none.
        is_drawing: Whether it was taken from the alpha channel.
    """

    is_dark: bool = False
    flat: float = np.nan
    top: int = 0
    is_drawing: bool = False


ORDINARY = Levels()


def levels_of(pixels: np.ndarray) -> Levels:
    # Nearly every picture shows in one row that it is neither dark nor flat.
    row = pixels[len(pixels) // 2].tobytes()[:256] if pixels.dtype == np.uint8 else b"\0"
    if row.count(row[0]) < len(row) and any(value > _DARK_UP_TO for value in row):
        return ORDINARY
    least, most = pixels.min(), pixels.max()
    # Floats may be on any scale.
    is_dark = bool(pixels.dtype == np.uint8 and most <= _DARK_UP_TO)
    if least == most and (most <= _DARK_UP_TO or most == 255):
        return Levels(is_dark, float(most))
    # A patch of one colour was meant.
    return Levels(is_dark) if is_dark and (pixels != pixels[0, 0]).any() else ORDINARY


def as_bytes(values: np.ndarray, bits: int = USUAL_BITS) -> np.ndarray:
    return np.rint(values * (255 / ((1 << bits) - 1))).astype(np.uint8)


def is_drawing(pixels: np.ndarray) -> bool:
    """Whether only the last channel, alpha, varies."""
    alpha = pixels[..., -1]
    least, most = float(alpha.min()), float(alpha.max())
    colours = (pixels[..., channel] for channel in range(pixels.shape[2] - 1))
    slack = (most - least) * INK_SLACK if pixels.dtype == np.uint8 else 0
    return 0 <= least < most and all(c.max() <= float(c.min()) + slack for c in colours)


def on_contrasting_ground(pixels: np.ndarray) -> np.ndarray:
    """Lays dark ink on white and light ink on black. The last channel is alpha."""
    ink, alpha = pixels[..., :-1], pixels[..., -1:]
    white = 1 if alpha.max() <= 1 else 65535 if alpha.max() > 255 else 255
    ground = white if ink.mean() < white / 2 else 0
    drawn = ground + (ink.astype(np.float32) - ground) * (alpha / white)
    return (drawn if pixels.dtype.kind == "f" else np.rint(drawn)).astype(pixels.dtype)


def table_of(levels: Sequence[Levels]) -> np.ndarray:
    """A row for each image that is not ordinary."""
    unusual = [each for each in levels if each is not ORDINARY]
    return np.array(unusual, np.float32).reshape(-1, len(ORDINARY))


def bits_of(table: np.ndarray) -> int:
    """One depth for a whole dataset, so that a brightness means the same in every image."""
    top = table[:, Levels._fields.index("top")].max(initial=0)
    return next(bits for bits in _DEPTHS if top < 1 << bits) if top else USUAL_BITS


def doubts(table: np.ndarray, count: int) -> list[tuple[str, str]]:
    """What was done to make `count` images visible, and whether they still are not."""
    is_dark, flat, tops, are_drawings = table.T
    bits, found = bits_of(table), []
    if bits != USUAL_BITS:
        message = (
            f"the largest value in the 16-bit images is {tops.max():,.0f}, so they were read as "
            f"{bits}-bit: {(1 << bits) - 1:,} is white in all of them. For another scale, give "
            "float arrays, whose values are kept."
        )
        found.append((f"{bits}-bit images", message))
        is_dark = np.where(tops > 0, as_bytes(tops, bits) <= _DARK_UP_TO, is_dark)
        flat = np.where(tops > 0, np.nan, flat)
    if drawings := int(are_drawings.sum()):
        message = (
            f"in {drawings:,} of the {count:,} images only the transparency varies, so dark ink "
            "was laid on white and light ink on black. For another ground, save them without alpha."
        )
        found.append(("drawings in alpha", message))
    is_flat = ~np.isnan(flat)
    values, counts = np.unique(flat[is_flat], return_counts=True)
    enough = max(_NEARLY_ALL * count, _FEWEST_JUDGED)
    if counts.max(initial=0) >= enough:
        message = (
            f"{counts.max():,} of the {count:,} images are blank: every pixel is "
            f"{values[counts.argmax()]:g}. Check how they were saved; floats from 0 to 1 must be "
            "multiplied by 255 before they become bytes."
        )
        found.append(("blank images", message))
    # Plain patches, each of its own shade, are a made-up dataset and no misreading.
    elif is_dark.sum() >= enough and is_dark[~is_flat].any():
        message = (
            f"{is_dark.sum():,.0f} of the {count:,} images are nearly black, with no value above "
            f"{_DARK_UP_TO} of 255. They may be masks of class ids, floats from 0 to 1 that were "
            "saved as bytes, or 16-bit images with a few stray bright pixels. Look at them with "
            "`kerasrec show`."
        )
        found.append(("dark images", message))
    return found
