"""Really decodes one image, and repairs it into a form that every epoch can read."""

import contextlib
import dataclasses
import io
import os
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

import cv2
import numpy as np
import simplejpeg
import xxhash
from PIL import Image

from kerasrec.core import files
from kerasrec.core.errors import brief
from kerasrec.core.problems import Unusable
from kerasrec.core.signatures import is_jpeg
from kerasrec.features import image_levels, png_chunks
from kerasrec.features.image_levels import FULL_RANGE_FROM, ORDINARY, Levels
from kerasrec.features.lazy_jpeg import is_lossless, usual_header

MOST_PIXELS = 100_000_000
# libpng writes and reads none longer.
LONGEST_SIDE = 1_000_000
LARGEST_FILE = 1 << 30

Decoded = TypeVar("Decoded")
# Pillow reads more, but some of its other readers start programs.
_FORMATS = ("JPEG", "PNG", "WEBP", "GIF", "BMP", "TIFF", "PPM", "AVIF", "JPEG2000")
_ORIENTATION_TAG = 0x0112
_BITS_TAG = 0x0102
_PNG_BITS_AT = 24
_JPEG_END = b"\xff\xd9"
_CHANNELS = {"Gray": 1, "YCbCr": 3, "RGB": 3}
_PREVIEW_SIDE, _LEAST_PREVIEW_SIDE = 64, 24
_LARGEST_PREVIEW = 128 * 128

# By default Pillow warns from 89 million pixels. It has no limit for one call, and warnings cannot
# be caught on one thread alone. A limit that the user chose stays.
if Image.MAX_IMAGE_PIXELS == (1 << 30) // 12:
    Image.MAX_IMAGE_PIXELS = MOST_PIXELS


class InFile(NamedTuple):
    """An image whose exact bytes lie in a local file, for the store to point at and not copy."""

    image: bytes | np.ndarray
    path: str
    offset: int


# Few pixels that show a whole image, and the share of their last row and column that lies past it.
Preview = tuple[np.ndarray, tuple[float, float]]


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
    # The orientation that `turn_upright` has undone.
    turned: int = 1
    # The file and offset of `data`, for as long as it is unchanged.
    place: tuple[str, int] | None = None
    repair: str = ""
    # What checking the file has shown, where that spares decoding it again.
    is_ordinary: bool = False
    is_drawing: bool = False
    seen: Preview | None = None
    # The largest 16-bit value, and all of them if the dataset may yet put them on another scale.
    top: int = 0
    deep: np.ndarray | None = None

    def pixels(self) -> np.ndarray:
        return self.data if isinstance(self.data, np.ndarray) else decode(self.data, self.shape[2])

    def preview(self) -> Preview:
        if self.deep is not None:
            return _preview(self.deep.astype(np.float32))
        return self.seen or _preview(self.pixels())

    def levels(self) -> Levels:
        is_plain = self.is_ordinary or len(self.shape) == 1
        seen = ORDINARY if is_plain else image_levels.levels_of(self.pixels())
        is_usual = not (self.top or self.is_drawing)
        return seen if is_usual else seen._replace(top=self.top, is_drawing=self.is_drawing)

    def note_16_bits(self, values: np.ndarray) -> None:
        self.top = int(values.max())
        self.deep = values if 0 < self.top < FULL_RANGE_FROM else None

    def change(self, moved: Callable[[np.ndarray], np.ndarray]) -> None:
        pixels = np.ascontiguousarray(moved(self.pixels()))
        self.data, self.shape, self.place, self.seen = pixels, pixels.shape, None, None
        self.deep = None if self.deep is None else np.ascontiguousarray(moved(self.deep))

    def turn_upright(self) -> None:
        if self.orientation != 1:
            self.change(lambda pixels: upright(pixels, self.orientation))
            self.turned, self.orientation = self.orientation, 1

    def shrink(self, max_side: int | None) -> None:
        if max_side and len(self.shape) == 3 and max(self.shape[:2]) > max_side:
            scale = max_side / max(self.shape[:2])
            size = [max(1, round(side * scale)) for side in self.shape[1::-1]]
            self.change(lambda p: np.atleast_3d(cv2.resize(p, size, interpolation=cv2.INTER_AREA)))

    def encoded(self) -> bytes:
        """The image as a file. A photo that had to be changed stays a JPEG; the rest are exact."""
        if isinstance(self.data, bytes):
            return self.data
        if self.was_jpeg:
            colours = "RGB" if self.shape[2] == 3 else "GRAY"
            return bytes(simplejpeg.encode_jpeg(self.data, 95, colours, "444", fastdct=False))
        return bytes(cv2.imencode(".png", np.ascontiguousarray(self.data[..., ::-1]))[1])


def _preview(pixels: np.ndarray, overhang: tuple[float, float] = (0, 0)) -> Preview:
    if pixels.size <= _LARGEST_PREVIEW or pixels.ndim == 1:
        return pixels, overhang
    # Means of 16 samples each are nearly true means, and cost the same for any size of image.
    side = _PREVIEW_SIDE
    sampled = cv2.resize(pixels, (2 * side, 2 * side))
    grey = cv2.cvtColor(sampled, cv2.COLOR_RGB2GRAY) if sampled.ndim == 3 else sampled
    down, across = (share * side / n for share, n in zip(overhang, pixels.shape, strict=False))
    return cv2.resize(grey, (side, side)), (down, across)


def upright(pixels: np.ndarray, orientation: int) -> np.ndarray:
    """A view of stored pixels as this EXIF orientation shows them."""
    rows = -1 if orientation in (3, 4, 7, 8) else 1
    columns = -1 if orientation in (2, 3, 6, 7) else 1
    return (pixels.swapaxes(0, 1) if orientation >= 5 else pixels)[::rows, ::columns]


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
    if hasattr(image, "__array__"):
        image = np.asarray(image)
        image = image.item() if image.dtype == object and image.size == 1 else image
    if isinstance(image, bytes):
        picture = _open_bytes(image)
        picture.digest = xxhash.xxh3_64_intdigest(image)
        is_unchanged = picture.data is image
    elif isinstance(image, Image.Image | np.ndarray):
        picture = _open_array(image) if isinstance(image, np.ndarray) else _converted(image)
        pixels = picture.data = np.ascontiguousarray(picture.data)
        # On the usual scale, images of such small values would all pass for copies of each other.
        telling = pixels if picture.deep is None or picture.top >= 1024 else picture.deep.copy()
        picture.digest = xxhash.xxh3_64_intdigest(telling.data, seed=len(pixels))
        is_same_size = isinstance(image, np.ndarray) and pixels.size == image.size
        is_unchanged = is_same_size and pixels.dtype == np.asarray(image).dtype
    else:
        raise Unusable(
            "bad image", f"the image is {brief(image)}. Give a path, a file's bytes or an array."
        )
    picture.place = place if is_unchanged else None
    return picture


def read_file(
    path: str, decode: Callable[[bytes], Decoded], noun: str, too_large: Unusable
) -> Decoded:
    """Decodes an image or a mask. A fault remembers the file, so that mending it is noticed."""
    size_and_time = None
    try:
        size_and_time = files.size_and_time(path)
        if size_and_time[0] > LARGEST_FILE:
            raise too_large
        return decode(files.read_bytes(path))
    except FileNotFoundError:
        message = f"the {noun} {path} does not exist. Add it, or correct its name."
        fault, size_and_time = Unusable(f"missing {noun}", message), None
    except (OSError, ValueError) as error:
        message = f"the {noun} cannot be read ({error}). Mend its permissions, or replace it."
        fault, size_and_time = Unusable(f"unreadable {noun}", message), None
    except Unusable as error:
        fault = error
    fault.files[path] = size_and_time
    raise fault


def _open_file(path: str) -> Picture:
    too_large = Unusable("image too large", f"{path} is past the limit of 1 GiB. Shrink it.")
    return read_file(path, open_picture, "image", too_large)


def _open_bytes(data: bytes) -> Picture:
    if not data:
        raise Unusable("empty image", "the image file is empty. Replace or remove it.")
    # Pillow reads a header slowly, and holds the GIL. Only an unusual or faulty JPEG needs it.
    with contextlib.suppress(ValueError):
        if picture := usual_jpeg(data):
            _note_small_form(picture, _small_form(data, "GRAY"))
            return picture
    try:
        with Image.open(io.BytesIO(data), formats=readable_formats()) as image:
            _check_pixel_count(image.height, image.width)
            # Decoding a lossless JPEG at a smaller scale overruns its buffer.
            if is_jpeg(data) and not is_lossless(data):
                picture = _open_jpeg(data, image)
            elif image.format == "TIFF":
                return _open_tiff(data, image)
            elif image.format == "PNG":
                picture = _open_png(data, image)
            else:
                picture = _converted(image)
            picture.orientation = orientation_of(image)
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


def readable_formats() -> list[str]:
    Image.init()
    return [name for name in _FORMATS if name in Image.OPEN]


def usual_jpeg(data: bytes) -> Picture | None:
    """A usual JPEG by its header alone, so still unchecked. A bad header is a `ValueError`."""
    if not (is_jpeg(data) and (header := usual_header(data))):
        return None
    try:
        height, width, colours, _ = simplejpeg.decode_jpeg_header(data)
    except KeyError:  # It has no name for 4:4:1, which a lossless turn makes of 4:1:1.
        return None
    if colours not in _CHANNELS or height * width > MOST_PIXELS:
        return None
    picture = Picture(data, (height, width, _CHANNELS[colours]), was_jpeg=True)
    if b"Exif\0" in header:
        try:
            with Image.open(io.BytesIO(data), formats=["JPEG"]) as image:
                picture.orientation = orientation_of(image)
        except (OSError, Image.DecompressionBombError, Image.DecompressionBombWarning):
            return None
    return picture


def _open_jpeg(data: bytes, image: Image.Image) -> Picture:
    shape = (image.height, image.width, 1 if image.mode == "L" else 3)
    repair = ""
    fault, small = _try_jpeg(data, image.mode)
    if "Premature end of JPEG" in fault and not _try_jpeg(data + _JPEG_END, image.mode)[0]:
        data, fault, repair = data + _JPEG_END, "", "the JPEG lacks only its end marker."
    # These leave part of the picture grey or garbled, though lenient decoders pass them.
    if any(sign in fault.lower() for sign in ("premature end", "bad huffman", "instead of rst")):
        raise ValueError(fault)
    if fault or image.mode == "CMYK":
        repair = f"the JPEG is irregular, so it was saved again ({fault})." if fault else repair
        with Image.open(io.BytesIO(data), formats=["JPEG"]) as whole:
            return Picture(_converted(whole).data, shape, was_jpeg=True, repair=repair)
    picture = Picture(data, shape, was_jpeg=True, repair=repair)
    if small is not None:
        _note_small_form(picture, small)
    return picture


def _note_small_form(picture: Picture, small: np.ndarray) -> None:
    picture.is_ordinary = image_levels.levels_of(small) is ORDINARY
    # The decoder scales by eighths, and rounds each side up.
    eighths = max(1, 8 * (max(small.shape[:2]) - 1) // max(picture.shape[:2]) + 1)
    down, across = (-side * eighths % 8 / 8 for side in picture.shape[:2])
    picture.seen = _preview(small, (down, across))


def _open_png(data: bytes, image: Image.Image) -> Picture:
    """The file is kept only if the decoder that will serve it reads it. Else it is saved again."""
    kinds, stream, fault = png_chunks.read(data)
    # OpenCV's reader of animations can crash, and does not give the frame that others give.
    is_plain = not fault and b"acTL" not in kinds
    is_cut = is_plain and data[_PNG_BITS_AT] == 16 and image.mode.startswith("RGB")
    if is_plain and image.mode in ("L", "RGB"):
        shape = (image.height, image.width, len(image.mode))
        if (pixels := _strictly_decoded(data, shape)) is not None:
            if b"eXIf" in kinds:
                image.load()  # The tags may follow the pixels.
            picture = Picture(data, shape, is_ordinary=image_levels.levels_of(pixels) is ORDINARY)
            picture.seen = _preview(pixels)
            if is_cut:
                _note_low_bytes(picture, pixels, data)
            return picture
        fault = "a strict decoder refuses it"
    if fault and not png_chunks.is_whole(stream, most_bytes=8 * image.height * (image.width + 2)):
        raise ValueError(fault)
    picture = _converted(image)
    picture.repair = fault and f"the PNG is irregular, so it was saved again ({fault})."
    if is_cut:
        _note_low_bytes(picture, picture.pixels(), data)
    return picture


def _strictly_decoded(data: bytes, shape: tuple[int, int, int]) -> np.ndarray | None:
    try:
        pixels = decode(data, shape[2])
    except (ValueError, cv2.error):
        return None
    return pixels if pixels.shape == shape else None


def _note_low_bytes(picture: Picture, high_bytes: np.ndarray, data: bytes) -> None:
    """Pillow keeps only the high byte of 16-bit colour, so OpenCV reads a dim file again."""
    if picture.is_drawing:
        return
    picture.top = int(high_bytes.max()) << 8
    if picture.top < FULL_RANGE_FROM:
        values = cv2.imdecode(np.frombuffer(data, np.uint8), cv2.IMREAD_UNCHANGED)
        if values is not None and values.ndim == 3 and values.shape[:2] == picture.shape[:2]:
            picture.note_16_bits(values[..., 2::-1])


def _open_tiff(data: bytes, image: Image.Image) -> Picture:
    """Pillow turns a TIFF as it decodes it. That is undone, so that `exif` decides."""
    orientation = orientation_of(image)
    is_cut = image.mode.startswith("RGB") and np.max(image.getexif().get(_BITS_TAG, 8)) == 16
    picture = _converted(image)
    if is_cut:
        _note_low_bytes(picture, picture.pixels(), data)
    picture.orientation = {6: 8, 8: 6}.get(orientation, orientation)
    picture.turn_upright()
    picture.orientation = orientation
    return picture


def _try_jpeg(data: bytes, mode: str) -> tuple[str, np.ndarray | None]:
    """Returns the fault, or else a small form of the picture."""
    try:
        return "", _small_form(data, "CMYK" if mode == "CMYK" else "GRAY")
    except ValueError as error:
        return str(error), None


def _small_form(data: bytes, colours: str) -> np.ndarray:
    """At an eighth of the size every bit is still read, but few pixels are computed."""
    side = _LEAST_PREVIEW_SIDE
    return np.asarray(
        simplejpeg.decode_jpeg(data, colours, min_height=side, min_width=side, strict=True)
    )


def orientation_of(image: Image.Image) -> int:
    has_tags = "exif" in image.info or image.format == "TIFF"
    try:
        tag = image.getexif().get(_ORIENTATION_TAG, 1) if has_tags else 1
    except Exception:  # Unreadable metadata says nothing about the pixels.
        return 1
    return int(tag) if tag in range(1, 9) else 1


def _converted(image: Image.Image) -> Picture:
    """The first frame as 8-bit grey or RGB. Alpha is dropped, unless it holds the whole picture."""
    if image.mode[0] in "IF":
        values = np.asarray(image)[..., None]
        top = 1 if image.mode == "F" else 65535
        if not 0 <= values.min() <= values.max() <= top:
            message = f"its values go outside 0 to {top}, so no one scale fits. Save it as 8-bit."
            raise Unusable("bad image", message)
        return _open_array(np.rint(values * 255).astype("u1") if top == 1 else values.astype("u2"))
    if image.mode in ("P", "PA"):
        image = image.convert("RGBA")
    if image.mode in ("RGBA", "LA"):
        # One row rules out nearly every photo, and Pillow drops alpha faster than NumPy does.
        row = image.crop((0, image.height // 2, image.width, image.height // 2 + 1))
        if np.ptp(np.asarray(row)[..., 0]) <= 255 * image_levels.INK_SLACK:
            return _open_array(np.asarray(image))
    return _open_array(np.asarray(image.convert("L" if image.mode in "1 LA" else "RGB")))


def _open_array(array: np.ndarray) -> Picture:
    array, is_drawing = _checked_shape(array), False
    if array.ndim == 3 and array.shape[2] in (2, 4):
        is_drawing = image_levels.is_drawing(array)
        array = image_levels.on_contrasting_ground(array) if is_drawing else array[..., :-1]
    picture = Picture(_checked_values(array), array.shape, is_drawing=is_drawing)
    if array.dtype == np.uint16 and array.ndim > 1:
        picture.note_16_bits(array)
    return picture


def _checked_shape(array: np.ndarray) -> np.ndarray:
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
    return array


def _checked_values(array: np.ndarray) -> np.ndarray:
    if array.dtype == np.uint8:
        return np.ascontiguousarray(array)
    if array.dtype == bool:
        return array * np.uint8(255)
    if array.dtype == np.uint16 and array.ndim > 1:
        return image_levels.as_bytes(array)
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
