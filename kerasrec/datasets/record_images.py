"""The image in someone's record: a file's bytes, base64 of either kind, or raw pixels."""

import base64
import math
import re
from collections.abc import Mapping, Sequence

import numpy as np

from kerasrec.core.errors import OptionError
from kerasrec.core.problems import Unusable
from kerasrec.core.signatures import image_format
from kerasrec.datasets.record_values import (
    are_whole,
    fitting_dtype,
    look_like_floats,
    mostly,
    numbers,
    one_bytes,
    raw_column,
    required,
)
from kerasrec.records.features import Features

_BASE64 = re.compile(rb"[A-Za-z0-9+/_\r\n-]+={0,2}\s*")
# In the order that settles a tie. Two-byte types cannot be told apart, so the user names those.
_PIXEL_DTYPES = ("float32", "int64", "int32", "float64")
_SIZE_ROLES = ("height", "width", "channels")


def is_image_file(data: bytes) -> bool:
    # A PPM file begins as a text may, such as "P1 #12".
    return image_format(data) not in (None, "PPM")


def holds_image_file(data: bytes) -> bool:
    """Whether this is an image file, or one in base64."""
    return is_image_file(data) or (
        bool(_BASE64.fullmatch(data[:64])) and is_image_file(_from_base64(data[:64]))
    )


class ImageDecoder:
    """Infers from a sample how the images were written, and then reads each that way.

    Attributes:
        dtype: That of raw pixels; None for image files and for lists of numbers.
    """

    def __init__(
        self,
        sample: Sequence[Features],
        keys: Mapping[str, str],
        dtypes: Mapping[str, str],
        shape: tuple[int, ...] | None = None,
    ) -> None:
        self._keys, self._key, self._given_shape = keys, keys["image"], shape
        self._shape_dtype = dtypes.get("shape") or fitting_dtype(
            raw_column(sample, keys.get("shape")),
            ("int32", "int64", "float32", "int16"),
            lambda sides: 1 < len(sides) < 4 and sides.min() > 0 and are_whole(sides, 1 << 20),
        )
        having = [each for each in sample if raw_column([each], self._key)]
        raws = raw_column(having, self._key)
        self.is_base64 = mostly(self._looks_like_base64, having)
        if self.is_base64:
            raws = [_from_base64(raw) for raw in raws]
        self.dtype = dtypes.get("image")
        self.is_encoded = not self.dtype and 2 * sum(map(is_image_file, raws)) >= len(raws) > 0
        if self.is_encoded and shape:
            raise OptionError(
                f"`image_shape` is for raw pixels, and {self._key!r} holds image files. To resize "
                "them, pass `image_size`."
            )
        if raws and not self.is_encoded and not self.dtype:
            self.dtype = self._pixel_dtype(having, raws)

    def decode(self, features: Features) -> bytes | np.ndarray:
        values = required(features, self._key)
        if isinstance(values, list):
            data = one_bytes(values, self._key)
            data = _from_base64(data) if self.is_base64 else data
            if not self.dtype:
                return data
            values = [data]
        pixels = numbers(values, self._key, self.dtype)
        shape = self.shape(features) or pixels.shape
        if (full := _completed(shape, pixels.size)) is None:
            raise Unusable(
                "wrong image shape",
                f"{self._key!r} has {pixels.size:,} {pixels.dtype} values, which do not make the "
                f"shape {shape}. Correct it with `image_shape=`, or the dtype with `dtypes=`.",
            )
        pixels = pixels.reshape(full)
        is_channels_first = len(full) == 3 and full[0] in (1, 3) and full[2] > 4
        return pixels.transpose(1, 2, 0) if is_channels_first else pixels

    def shape(self, features: Features) -> tuple[int, ...] | None:
        """Returns the shape that the user or the record states; it may lack the channels."""
        if self._given_shape:
            return self._given_shape
        if (key := self._keys.get("shape", "")) in features:
            sides = numbers(features[key], key, self._shape_dtype).ravel().tolist()
        else:
            found = [features.get(self._keys.get(role, ""), []) for role in _SIZE_ROLES]
            sides = [each.item(0) for each in found if isinstance(each, np.ndarray) and each.size]
        return tuple(map(int, sides)) if len(sides) > 1 and np.isfinite(sides).all() else None

    def declared_size(self, features: Features) -> tuple[int, int] | None:
        """Returns the width and height that the record gives for an image file."""
        shape = self.shape(features) if self.is_encoded else None
        return (shape[1], shape[0]) if shape else None

    def _looks_like_base64(self, features: Features) -> bool:
        data, shape = raw_column([features], self._key)[0], self._sampled_shape(features)
        if not _BASE64.fullmatch(data) or (shape and len(data) == math.prod(shape)):
            return False
        # Raw pixels can all be letters, so the decoded bytes must make sense.
        decoded = _from_base64(data)
        if is_image_file(decoded) or not shape:
            return is_image_file(decoded) or data.endswith(b"=")
        return bool(decoded) and len(decoded) % math.prod(shape) == 0

    def _sampled_shape(self, features: Features) -> tuple[int, ...] | None:
        try:
            shape = self.shape(features)
        except Unusable:
            return None
        return shape if shape and min(shape) > 0 else None

    def _pixel_dtype(self, having: Sequence[Features], raws: Sequence[bytes]) -> str:
        pairs = [(len(r), self._sampled_shape(each)) for r, each in zip(raws, having, strict=True)]
        shaped = [(size, shape) for size, shape in pairs if shape]

        def fits_shapes(dtype: str) -> bool:
            width = np.dtype(dtype).itemsize
            return mostly(lambda p: not p[0] % width and _completed(p[1], p[0] // width), shaped)

        possible = [each for each in (*_PIXEL_DTYPES, "uint8") if not shaped or fits_shapes(each)]
        if len(possible) == 1:
            return possible[0]
        sizes = sorted({size for size, _ in pairs})
        if not shaped and not mostly(len(raws[len(raws) // 2]).__eq__, [*map(len, raws)]):
            raise OptionError(
                f"{self._key!r} holds neither image files nor raw pixels of one size: it has "
                f"{sizes[0]:,} to {sizes[-1]:,} bytes, and no feature gives a shape. Name those "
                'features, as in feature_keys={"height": ..., "width": ...}.'
            )
        telling = [raw[: 1 << 16] for raw in raws if raw.strip(b"\0")]
        if not telling and possible:
            return "float32" if "float32" in possible and self._key == "images" else possible[-1]
        wide = [each for each in possible if each != "uint8"]
        if "float64" in wide and "float32" in wide and _are_whole_doubles(b"".join(telling)):
            wide.remove("float32")
        if found := fitting_dtype(telling, wide, _look_like_pixels):
            return found
        if "uint8" in possible:
            return "uint8"
        raise OptionError(
            f"{self._key!r} has {shaped[0][0]:,} bytes for the shape {shaped[0][1]}, which fits no "
            'usual dtype. Correct `image_shape=`, or name the dtype, as in dtypes={"image": '
            '"uint16"}.'
        )


def _are_whole_doubles(data: bytes) -> bool:
    """Whole float64 numbers also pass for float32 ones, but those alternate with zeros."""
    halves = np.frombuffer(data, np.uint32, len(data) // 4)
    return bool(np.count_nonzero(halves) > 32 and not halves[::2].any())


def _look_like_pixels(values: np.ndarray) -> bool:
    if values.dtype.kind != "f":
        return are_whole(values, 256)
    # A flat patch of uint8 pixels can spell a modest float, but no real float repeats one byte.
    octets = values[values != 0].view(np.uint8).reshape(-1, values.itemsize)
    are_flat = (octets == octets[:, :1]).all(axis=1)
    if 2 * int(are_flat.sum()) > len(are_flat):
        return False
    return look_like_floats(values) or _have_exponents(octets)


def _have_exponents(octets: np.ndarray) -> bool:
    """In floats of any size, such as a blur's tails, only the last byte avoids high values."""
    is_high = (octets & 0x7F) >= 0x60
    is_telling = len(octets) >= 32 and octets[:, -1].any()
    return bool(is_telling and not is_high[:, -1].any() and is_high[:, 0].mean() > 0.1)


def _completed(shape: tuple[int, ...], size: int) -> tuple[int, ...] | None:
    """Returns `shape`, with any missing channels filled in, if it has exactly `size` values."""
    if len(shape) == 2 and min(shape) > 0 and (channels := size // math.prod(shape)) in (3, 4):
        shape = (*shape, channels)
    return shape if min(shape) > 0 and math.prod(shape) == size else None


def _from_base64(data: bytes) -> bytes:
    try:
        return base64.urlsafe_b64decode(data + b"==")
    except ValueError:
        return b""
