"""The bytes that stand for an image in a record: a file's, raw values, or a link to either."""

import math
from typing import NamedTuple

import cv2
import google_crc32c
import numpy as np

from kerasrec.features import image_checks, image_levels
from kerasrec.features.image_checks import Picture
from kerasrec.records.store import changed_link, unreadable_link

# Up to this many pixels, decoding a PNG costs more than reading the pixels as they are.
LARGEST_RAW_IMAGE = 96 * 96


class Link(NamedTuple):
    """Where in a user's file an image's bytes lie."""

    path: str
    offset: int
    length: int
    crc: int

    def read(self) -> bytes:
        try:
            with open(self.path, "rb") as file:
                file.seek(self.offset)
                data = file.read(self.length)
        except OSError as error:
            raise unreadable_link(self.path, error) from error
        if google_crc32c.value(data) != self.crc:
            raise changed_link(self.path)
        return data


class Stored(NamedTuple):
    """A checked image. `encoding` is "encoded" for JPEG or PNG, else the raw values' dtype."""

    data: bytes | Link
    shape: tuple[int, ...]
    encoding: str

    @classmethod
    def of(cls, picture: Picture) -> "Stored":
        value = picture.data
        is_large = math.prod(picture.shape[:2]) > LARGEST_RAW_IMAGE and len(picture.shape) == 3
        if isinstance(value, bytes) or (
            value.dtype == np.uint8 and not picture.place and (is_large or picture.was_jpeg)
        ):
            data, encoding = picture.encoded(), "encoded"
        else:
            data, encoding = value.tobytes(), value.dtype.name
        if picture.place:
            link = Link(*picture.place, len(data), google_crc32c.value(data))
            return cls(link, picture.shape, encoding)
        return cls(data, picture.shape, encoding)

    def pixels(self, channels: int | None) -> np.ndarray:
        data = self.data.read() if isinstance(self.data, Link) else self.data
        if self.encoding == "encoded":
            return image_checks.decode(data, channels or self.shape[2])
        pixels = np.frombuffer(data, self.encoding).reshape(self.shape)
        if channels is None or channels == self.shape[2]:
            return pixels
        code = cv2.COLOR_GRAY2RGB if channels == 3 else cv2.COLOR_RGB2GRAY
        return np.atleast_3d(cv2.cvtColor(pixels, code))

    def recoded(self, encoding: str, channels: int | None) -> "Stored":
        if encoding == "encoded" and self.encoding != encoding:
            pixels = self.pixels(None)
            return Stored(Picture(pixels, pixels.shape).encoded(), self.shape, encoding)
        if encoding == "encoded" or (
            self.encoding == encoding and channels in (None, self.shape[-1])
        ):
            return self
        pixels = self.pixels(channels).astype(encoding)
        return Stored(pixels.tobytes(), pixels.shape, encoding)


class Unscaled(NamedTuple):
    """A dim 16-bit image. It waits in both forms until the dataset's largest value is known."""

    usual: Stored
    values: np.ndarray

    def stretched(self) -> Stored:
        """With its own largest value as white."""
        pixels = (self.values * (255 / self.values.max())).astype(np.uint8)
        return Stored(pixels.tobytes(), pixels.shape, "uint8")

    def scaled(self, bits: int) -> Stored:
        if bits == image_levels.USUAL_BITS:
            return self.usual
        pixels = image_levels.as_bytes(self.values, bits)
        return Stored(pixels.tobytes(), pixels.shape, "uint8")
