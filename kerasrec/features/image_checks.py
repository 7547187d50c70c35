"""Really decodes one image, and repairs it into a form that every epoch can read."""

import dataclasses
import io
import os
from typing import Any, NamedTuple

import cv2
import numpy as np
import simplejpeg
import xxhash
from PIL import Image

from kerasrec.core import files
from kerasrec.core.errors import brief
from kerasrec.core.problems import Unusable
from kerasrec.core.signatures import is_jpeg
from kerasrec.features import png_chunks
from kerasrec.features.lazy_jpeg import is_lossless

MOST_PIXELS = 100_000_000
# libpng writes and reads none longer.
LONGEST_SIDE = 1_000_000
LARGEST_FILE = 1 << 30
# Pillow reads more, but some of its other readers start programs.
_FORMATS = ("JPEG", "PNG", "WEBP", "GIF", "BMP", "TIFF", "PPM", "AVIF", "JPEG2000")
_ORIENTATION_TAG = 0x0112
_JPEG_END = b"\xff\xd9"

# By default Pillow warns from 89 million pixels. It has no limit for one call, and warnings cannot
# be caught on one thread alone. A limit that the user chose stays.
if Image.MAX_IMAGE_PIXELS == (1 << 30) // 12:
    Image.MAX_IMAGE_PIXELS = MOST_PIXELS


class InFile(NamedTuple):
    """An image whose exact bytes lie in a local file, for the store to point at and not copy."""

    image: bytes | np.ndarray
    path: str
    offset: int


@dataclasses.dataclass
class Picture:
    """An image that decodes: clean JPEG or PNG bytes, or an array that is uint8 or float32.

    `shape` is (height, width, channels), or (length,) for a flat vector.
    """

    data: bytes | np.ndarray
    shape: tuple[int, ...]
    digest: int = 0
    was_jpeg: bool = False
    orientation: int = 1
    # The file and offset of `data`, for as long as it is unchanged.
    place: tuple[str, int] | None = None
    repair: str = ""

    def pixels(self) -> np.ndarray:
        return self.data if isinstance(self.data, np.ndarray) else decode(self.data, self.shape[2])

    def replace(self, pixels: np.ndarray) -> None:
        self.data, self.shape, self.place = np.ascontiguousarray(pixels), pixels.shape, None

    def turn_upright(self) -> None:
        if self.orientation != 1:
            pixels = self.pixels().swapaxes(0, 1) if self.orientation >= 5 else self.pixels()
            rows = -1 if self.orientation in (3, 4, 7, 8) else 1
            columns = -1 if self.orientation in (2, 3, 6, 7) else 1
            self.replace(pixels[::rows, ::columns])
            self.orientation = 1

    def shrink(self, max_side: int | None) -> None:
        if max_side and len(self.shape) == 3 and max(self.shape[:2]) > max_side:
            scale = max_side / max(self.shape[:2])
            height, width = (max(1, round(side * scale)) for side in self.shape[:2])
            pixels = cv2.resize(self.pixels(), (width, height), interpolation=cv2.INTER_AREA)
            self.replace(pixels.reshape(height, width, -1))

    def encoded(self) -> bytes:
        """The image as a file. A photo that had to be changed stays a JPEG; the rest are exact."""
        if isinstance(self.data, bytes):
            return self.data
        if self.was_jpeg:
            colours = "RGB" if self.shape[2] == 3 else "GRAY"
            return bytes(simplejpeg.encode_jpeg(self.data, 95, colours, "444", fastdct=False))
        return bytes(cv2.imencode(".png", np.ascontiguousarray(self.data[..., ::-1]))[1])


def decode(data: bytes, channels: int) -> np.ndarray:
    """Decodes checked JPEG or PNG bytes as they are stored, whatever their EXIF tag says."""
    if is_jpeg(data):
        return np.asarray(simplejpeg.decode_jpeg(data, "RGB" if channels == 3 else "GRAY"))
    colours = cv2.IMREAD_COLOR_RGB if channels == 3 else cv2.IMREAD_GRAYSCALE
    pixels = cv2.imdecode(np.frombuffer(data, np.uint8), colours | cv2.IMREAD_IGNORE_ORIENTATION)
    if pixels is None:
        raise ValueError("the image cannot be decoded")
    return np.atleast_3d(pixels)


def open_picture(image: Any) -> Picture:
    """Checks a path, a file's bytes or an array. Raises `Unusable` with the cause."""
    place = None
    if isinstance(image, InFile):
        image, place = image.image, (image.path, image.offset)
    if isinstance(image, str | os.PathLike):
        return _open_file(os.fspath(image))
    if isinstance(image, Image.Image):
        image = _pixels_of(image)
    elif hasattr(image, "__array__"):
        image = np.asarray(image)
        image = image.item() if image.dtype == object and image.size == 1 else image
    if isinstance(image, bytes):
        picture = _open_bytes(image)
        picture.digest = xxhash.xxh3_64_intdigest(image)
        is_unchanged = picture.data is image
    elif isinstance(image, np.ndarray):
        pixels = np.ascontiguousarray(_checked_array(image))
        digest = xxhash.xxh3_64_intdigest(pixels.data, seed=len(pixels))
        picture = Picture(pixels, pixels.shape, digest)
        is_unchanged = (pixels.dtype, pixels.size) == (image.dtype, image.size)
    else:
        raise Unusable(
            "bad image", f"the image is {brief(image)}. Give a path, a file's bytes or an array."
        )
    picture.place = place if is_unchanged else None
    return picture


def _open_file(path: str) -> Picture:
    size_and_time = None
    try:
        size_and_time = files.size_and_time(path)
        if size_and_time[0] > LARGEST_FILE:
            raise Unusable("image too large", f"{path} is past the limit of 1 GiB. Shrink it.")
        return open_picture(files.read_bytes(path))
    except FileNotFoundError:
        message = f"the image {path} does not exist. Add it, or correct its name."
        fault, size_and_time = Unusable("missing image", message), None
    except (OSError, ValueError) as error:
        message = f"the image cannot be read ({error}). Mend its permissions, or replace it."
        fault, size_and_time = Unusable("unreadable image", message), None
    except Unusable as error:
        fault = error
    fault.files[path] = size_and_time
    raise fault


def _open_bytes(data: bytes) -> Picture:
    if not data:
        raise Unusable("empty image", "the image file is empty. Replace or remove it.")
    try:
        with Image.open(io.BytesIO(data), formats=_readable_formats()) as image:
            _check_pixel_count(image.height, image.width)
            # Decoding a lossless JPEG at a smaller scale overruns its buffer.
            if is_jpeg(data) and not is_lossless(data):
                picture = _open_jpeg(data, image)
            elif image.format == "TIFF":
                return _open_tiff(image)
            elif image.format == "PNG":
                picture = _open_png(data, image)
            else:
                pixels = _pixels_of(image)
                picture = Picture(pixels, pixels.shape)
            picture.orientation = _orientation(image)
            return picture
    except Unusable:
        raise
    except Image.UnidentifiedImageError:
        message = f"the file is not an image that can be read; it begins {brief(data[:16])}."
        raise Unusable("not an image", f"{message} Save it as JPEG or PNG, or remove it.") from None
    except (Image.DecompressionBombError, Image.DecompressionBombWarning):
        raise _too_many_pixels("more") from None
    except Exception as error:  # Each of Pillow's decoders fails in its own way.
        message = f"the image is truncated or corrupt ({error}). Replace or remove it."
        raise Unusable("corrupt image", message) from None


def _readable_formats() -> list[str]:
    Image.init()
    return [name for name in _FORMATS if name in Image.OPEN]


def _open_jpeg(data: bytes, image: Image.Image) -> Picture:
    shape = (image.height, image.width, 1 if image.mode == "L" else 3)
    repair = ""
    fault = _jpeg_fault(data, image.mode)
    if "Premature end of JPEG" in fault and not _jpeg_fault(data + _JPEG_END, image.mode):
        data, fault, repair = data + _JPEG_END, "", "the JPEG lacks only its end marker."
    # These leave part of the picture grey or garbled, though lenient decoders pass them.
    if any(sign in fault.lower() for sign in ("premature end", "bad huffman", "instead of rst")):
        raise ValueError(fault)
    if fault or image.mode == "CMYK":
        repair = f"the JPEG is irregular, so it was saved again ({fault})." if fault else repair
        with Image.open(io.BytesIO(data), formats=["JPEG"]) as whole:
            return Picture(_pixels_of(whole), shape, was_jpeg=True, repair=repair)
    return Picture(data, shape, was_jpeg=True, repair=repair)


def _open_png(data: bytes, image: Image.Image) -> Picture:
    """The file is kept only if the decoder that will serve it reads it. Else it is saved again."""
    kinds, stream, fault = png_chunks.read(data)
    # OpenCV's reader of animations can crash, and does not give the frame that others give.
    if not fault and image.mode in ("L", "RGB") and b"acTL" not in kinds:
        shape = (image.height, image.width, len(image.mode))
        if _decodes_to(data, shape):
            if b"eXIf" in kinds:
                image.load()  # The tags may follow the pixels.
            return Picture(data, shape)
        fault = "a strict decoder refuses it"
    if fault and not png_chunks.is_whole(stream, most_bytes=8 * image.height * (image.width + 2)):
        raise ValueError(fault)
    pixels = _pixels_of(image)
    repair = fault and f"the PNG is irregular, so it was saved again ({fault})."
    return Picture(pixels, pixels.shape, repair=repair)


def _decodes_to(data: bytes, shape: tuple[int, int, int]) -> bool:
    try:
        return decode(data, shape[2]).shape == shape
    except (ValueError, cv2.error):
        return False


def _open_tiff(image: Image.Image) -> Picture:
    """Pillow turns a TIFF as it decodes it. That is undone, so that `exif` decides."""
    orientation = _orientation(image)
    pixels = _pixels_of(image)
    picture = Picture(pixels, pixels.shape, orientation={6: 8, 8: 6}.get(orientation, orientation))
    picture.turn_upright()
    picture.orientation = orientation
    return picture


def _jpeg_fault(data: bytes, mode: str) -> str:
    # At an eighth of the size every bit is still read, but few pixels are computed.
    try:
        colours = "CMYK" if mode == "CMYK" else "GRAY"
        simplejpeg.decode_jpeg(data, colours, min_height=1, min_width=1, strict=True)
    except ValueError as error:
        return str(error)
    return ""


def _orientation(image: Image.Image) -> int:
    has_tags = "exif" in image.info or image.format == "TIFF"
    try:
        tag = image.getexif().get(_ORIENTATION_TAG, 1) if has_tags else 1
    except Exception:  # Unreadable metadata says nothing about the pixels.
        return 1
    return int(tag) if tag in range(1, 9) else 1


def _pixels_of(image: Image.Image) -> np.ndarray:
    """The first frame as 8-bit grey or RGB. Alpha is dropped, as TensorFlow and Keras drop it."""
    if image.mode[0] in "IF":
        values = np.asarray(image)
        top = 1 if image.mode == "F" else 65535
        if not 0 <= values.min() <= values.max() <= top:
            message = f"its values go outside 0 to {top}, so no one scale fits. Save it as 8-bit."
            raise Unusable("bad image", message)
        return np.rint(values * (255 / top)).astype(np.uint8)[..., None]
    if image.mode == "P":
        image = image.convert("RGBA")
    return np.atleast_3d(np.asarray(image.convert("L" if image.mode in "1 LA" else "RGB")))


def _checked_array(array: np.ndarray) -> np.ndarray:
    if array.dtype.kind not in "buif" or not array.size or not 1 <= array.ndim <= 3:
        raise Unusable(
            "bad image",
            f"the image is a {array.dtype} array of shape {array.shape}. Give numbers of shape "
            "(height, width, channels).",
        )
    if array.ndim > 1:
        array = np.atleast_3d(array)
        _check_pixel_count(*array.shape[:2])
        if array.shape[2] > 4:
            raise Unusable(
                "bad image",
                f"the image has shape {array.shape}, so {array.shape[2]} channels. Give 1 to 4, "
                "with the channels last.",
            )
        array = array[..., : 1 if array.shape[2] < 3 else 3]
    if array.dtype == np.uint8:
        return array
    if array.dtype == bool:
        return array * np.uint8(255)
    if array.dtype == np.uint16 and array.ndim > 1:
        return np.rint(array / 257).astype(np.uint8)
    if array.dtype.kind != "f" and 0 <= array.min() <= array.max() <= 255:
        return array.astype(np.uint8)
    if not np.isfinite(array).all():
        raise Unusable("bad image", "the image holds NaN or infinity. Replace those values.")
    return array.astype(np.float32, copy=False)


def _check_pixel_count(height: int, width: int) -> None:
    if height * width > MOST_PIXELS:
        raise _too_many_pixels(f"{width}x{height}")
    if max(height, width) > LONGEST_SIDE:
        message = f"the limit is {LONGEST_SIDE:,} pixels a side, and the image is {width}x{height}."
        raise Unusable("image too large", f"{message} Shrink or tile it.")


def _too_many_pixels(found: str) -> Unusable:
    message = f"the limit is {MOST_PIXELS:,} pixels, and the image has {found}. Shrink or tile it."
    return Unusable("image too large", message)
