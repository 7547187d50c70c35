"""Chooses the bytes of each image's file: the source's own, unless the checks changed the image."""

import functools
import io
import os
import re
import struct
from collections.abc import Collection
from pathlib import Path

import numpy as np
import PIL.Image
import xxhash

from kerasrec.augment.scene import Example
from kerasrec.core.signatures import has_image_suffix, image_format, is_jpeg
from kerasrec.exporting.names import Names, file_name_in, name_in_record
from kerasrec.exporting.notes import Notes
from kerasrec.exporting.originals import Originals, side_column
from kerasrec.features import image_checks
from kerasrec.features.image import FittedImage
from kerasrec.features.image_checks import Picture
from kerasrec.features.image_likeness import ImageLikeness
from kerasrec.features.image_storage import Link, Stored
from kerasrec.features.reading import StoreReader

# The first is given to a file whose name has none of them.
SUFFIXES = {
    "JPEG": (".jpg", ".jpeg"),
    "PNG": (".png",),
    "GIF": (".gif",),
    "WEBP": (".webp",),
    "BMP": (".bmp",),
    "TIFF": (".tif", ".tiff"),
    "PPM": (".ppm", ".pgm", ".pbm"),
    "AVIF": (".avif",),
    "JPEG2000": (".jp2",),
}
_TURNED = (
    "saved upright, with no EXIF rotation, since tools differ on whether they obey one and the "
    "labels must fit in all."
)
_UNTAGGED = "the EXIF rotation was cleared, as the pixels were read as stored. They are unchanged."
_CHANGED = "saved from the checked pixels, after a repair, a turn or shrinking."
_NOT_FOUND = "saved from the checked pixels, as the source has no sound file of them at hand."


class ImageFiles:
    """Writes the files of one image feature.

    Args:
        has_places: Whether boxes or masks lie on it, so that no reader may turn it.
        formats: The kinds of file that may be written.
    """

    def __init__(
        self,
        reader: StoreReader,
        feature: FittedImage,
        originals: Originals,
        notes: Notes,
        has_places: bool,
        formats: Collection[str],
    ) -> None:
        self._reader, self._feature, self._originals = reader, feature, originals
        self._notes, self._has_places, self._formats = notes, has_places, formats
        self._digests = side_column(reader.store, feature.prefix + ImageLikeness.table, "digest")
        self._sizes = side_column(reader.store, f"{feature.prefix}original_size")

    def write(self, example: Example, folder: Path, names: Names, unwanted: str = "") -> Path:
        """Writes an example's image under its file's name, or one that is made from its id.

        `unwanted` is a pattern of the characters that this format cannot have in a name.
        """
        data = self._content(example[self._feature.name], example["_number"], example["id"])
        name = file_name_in(name_in_record(example) or example["id"])
        suffixes = SUFFIXES[str(image_format(data))]
        stem, suffix = os.path.splitext(name) if has_image_suffix(name) else (name, "")
        stem = names.take(re.sub(unwanted, "_", stem) if unwanted else stem)
        path = folder / (stem + (suffix if suffix.lower() in suffixes else suffixes[0]))
        is_renamed = has_image_suffix(name) and path.name != name
        outcome = "renamed, to be unique, safe on every system and true to the kind of file."
        self._notes.count(is_renamed, "image", outcome)
        path.write_bytes(data)
        return path

    def _content(self, image: Stored, number: int, example_id: str) -> bytes:
        data = image.data.read() if isinstance(image.data, Link) else bytes(image.data)
        image, digest = image._replace(data=data), self._digest(number)
        is_file = image.encoding == "encoded"
        if self._sizes is not None and tuple(self._sizes[number]) != image.shape[:2]:
            self._notes.count(1, "image", _CHANGED)
        elif digest is None:
            self._notes.count(not is_file and has_image_suffix(example_id), "image", _NOT_FOUND)
        elif digest != xxhash.xxh3_64_intdigest(data) and not _came_as_array(image, data, digest):
            original = self._originals.find(digest, example_id)
            if original is None:
                self._notes.count(
                    is_jpeg(data) or has_image_suffix(example_id), "image", _NOT_FOUND
                )
            elif not (cause := self._cause_to_save_again(original, image)):
                return original
            else:
                self._notes.count(1, "image", cause)
        return self._untagged(image, data) if is_file else _png(self._as_bytes(image.pixels(None)))

    def _digest(self, number: int) -> int | None:
        return None if self._digests is None else int(self._digests[number])

    def _cause_to_save_again(self, original: bytes, image: Stored) -> str:
        if (kind := image_format(original)) not in self._formats:
            return f"saved as PNG, since the readers of this format take no {kind}."
        picture = image_checks.open_picture(original)
        if picture.repair:
            return _CHANGED
        if picture.orientation == 1:
            return ""
        picture.turn_upright()
        channels = picture.shape[2]
        if not np.array_equal(Stored.of(picture).pixels(channels), image.pixels(channels)):
            return _UNTAGGED
        return _TURNED if self._has_places else ""

    def _untagged(self, image: Stored, data: bytes) -> bytes:
        """A stored file that still has a rotation was read without it."""
        if (orientation := _orientation(data)) == 1:
            return data
        self._notes.count(1, "image", _UNTAGGED)
        for order in "<>" if is_jpeg(data) else "":
            # An EXIF entry: its tag, its type, its number of values, and the value.
            old, new = (struct.pack(f"{order}HHIH", 0x0112, 3, 1, n) for n in (orientation, 1))
            if _orientation(mended := data.replace(old, new, 1)) == 1:
                return mended
        return _png(image.pixels(None))

    def _as_bytes(self, pixels: np.ndarray) -> np.ndarray:
        if pixels.dtype == np.uint8:
            return pixels
        black, white = self._range
        outcome = f"the floats became 8-bit, with {black:g} as black and {white:g} as white."
        self._notes.count(1, "image", outcome)
        return np.rint((pixels - black) * (255 / (white - black))).astype(np.uint8)

    @functools.cached_property
    def _range(self) -> tuple[float, float]:
        """One scale for all images of floats, so that they stay comparable."""
        store, least, most = self._reader.store, 0.0, 1.0
        for numbers in store.blocks(np.arange(store.first_numbers[-1])):
            for image in self._feature.stored(self._reader.whole(numbers)):
                pixels = image.pixels(None)
                least, most = min(least, float(pixels.min())), max(most, float(pixels.max()))
        return least, 255 if least == 0 and 1 < most < 255 else most


def _came_as_array(image: Stored, data: bytes, digest: int) -> bool:
    if image.encoding == "encoded" and is_jpeg(data):
        return False
    pixels = np.ascontiguousarray(image.pixels(None))
    return digest == xxhash.xxh3_64_intdigest(pixels.data, seed=len(pixels))


def _png(pixels: np.ndarray) -> bytes:
    return Picture(pixels, pixels.shape).encoded()


def _orientation(data: bytes) -> int:
    with PIL.Image.open(io.BytesIO(data), formats=["JPEG", "PNG"]) as image:
        if image.format == "PNG" and b"eXIf" in data:
            image.load()  # The tags may follow the pixels.
        return image_checks.orientation_of(image)
