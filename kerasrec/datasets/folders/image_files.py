"""Which files are taken for images."""

import math
import os
import re
from collections import defaultdict

from kerasrec.core import files
from kerasrec.core.paths import Listing

# The last few cannot be decoded; they are listed so that they are reported and not passed over.
IMAGE_SUFFIXES = (
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".webp", ".gif", ".bmp", ".tif", ".tiff"),
    *(".ppm", ".pgm", ".pbm", ".avif", ".jp2", ".mpo"),
    *(".heic", ".heif", ".jxl", ".dng"),
)

_SIGNATURE = re.compile(
    rb"\xff\xd8\xff|\x89PNG|GIF8[79]a|RIFF....WEBP|BM....\0\0\0\0|II[*+]\0|MM\0[*+]"
    rb"|P[1-6]\s+(#|[0-9]+\s+[0-9]+\s)|....ftyp(avi[fs]|hei[cx]|mif1)|\0\0\0\x0cjP  ",
    re.DOTALL,
)
_MOST_OPENED = 20


def has_image_signature(data: bytes) -> bool:
    return bool(_SIGNATURE.match(data))


def begins_like_image(path: str) -> bool:
    """Whether a file's first bytes are an image's, whatever its name."""
    try:
        with files.open_binary(path) as file:
            return has_image_signature(file.read(32))
    except OSError:
        return False


def images_in(listing: Listing) -> list[str]:
    """The names of the images. Many files of one other suffix are judged by a sample."""
    images, by_suffix = [], defaultdict(list)
    for name in listing.names:
        if name.lower().endswith(IMAGE_SUFFIXES):
            images.append(name)
        else:
            suffix = os.path.splitext(name)[1].lower()
            # What follows a dot may be a serial number or a hash, different in every name.
            by_suffix[suffix if suffix[1:].isalpha() else ""].append(name)
    for names in by_suffix.values():
        sample = names[:: math.ceil(len(names) / _MOST_OPENED)]
        found = [name for name in sample if begins_like_image(listing.full(name))]
        images += names if len(sample) < len(names) and 2 * len(found) > len(sample) else found
    return images
