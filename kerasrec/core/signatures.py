"""What kind of file some bytes are, by how they begin, and the suffixes that images have."""

import re

GZIP = b"\x1f\x8b"
JPEG = b"\xff\xd8\xff"
# This many bytes are enough for `image_format`.
HEAD_BYTES = 32

# The last few cannot be decoded; they are listed so that they are reported and not passed over.
IMAGE_SUFFIXES = (
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".webp", ".gif", ".bmp", ".tif", ".tiff"),
    *(".ppm", ".pgm", ".pbm", ".avif", ".jp2", ".mpo"),
    *(".heic", ".heif", ".jxl", ".dng"),
)

_IMAGE_SIGNATURES = {
    "JPEG": JPEG,
    "PNG": rb"\x89PNG",
    "GIF": rb"GIF8[79]a",
    "WEBP": rb"RIFF....WEBP",
    "BMP": rb"BM....\0\0\0\0",
    "TIFF": rb"II[*+]\0|MM\0[*+]",
    "PPM": rb"P[1-6]\s+(?:#|[0-9]+\s+[0-9]+\s)",
    "AVIF": rb"....ftypavi[fs]",
    "HEIF": rb"....ftyp(?:he[iv][cx]|m[is]f1)",
    "JPEG2000": rb"\0\0\0\x0cjP  ",
}
_ANY_IMAGE = re.compile(
    b"|".join(b"(?P<%b>%b)" % (name.encode(), each) for name, each in _IMAGE_SIGNATURES.items()),
    re.DOTALL,
)


def image_format(data: bytes) -> str | None:
    """Returns the format of the image file that begins with these bytes, such as "PNG"."""
    found = _ANY_IMAGE.match(data)
    return found.lastgroup if found else None


def is_jpeg(data: bytes) -> bool:
    return data[:3] == JPEG


def has_image_suffix(name: str) -> bool:
    return name.lower().endswith(IMAGE_SUFFIXES)
