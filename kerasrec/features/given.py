"""Takes one raw input to the values that steps would see of it, had it been stored and read."""

import contextlib
import io
import math
import os
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import PIL.Image
import pyarrow as pa
import simplejpeg

from kerasrec.augment.arguments import Size
from kerasrec.augment.scene import Example
from kerasrec.core.errors import brief, listed
from kerasrec.core.problems import Problem, Unusable
from kerasrec.core.signatures import is_jpeg
from kerasrec.features import image_checks
from kerasrec.features.feature import Arrays, Batcher, Feature, missing_key
from kerasrec.features.image import ImageBatcher
from kerasrec.features.image_checks import Picture
from kerasrec.features.image_levels import USUAL_BITS
from kerasrec.features.image_storage import Stored, Unscaled
from kerasrec.features.lazy_jpeg import LazyJpeg, is_lossless
from kerasrec.features.pinning import as_trained, feature_like, settings_of, too_deep
from kerasrec.features.text import checked_text

_CHANNELS = {"Gray": 1, "YCbCr": 3, "RGB": 3}
_TOO_LARGE = "the file is past the limit of 1 GiB. Shrink it."


class Sizes(NamedTuple):
    """The height and width of an image once it is upright, and then once `max_side` has acted."""

    original: Size
    stored: Size


class _StrictJpeg(LazyJpeg):
    """Raises `ValueError` for any fault in the data, and needs no TensorFlow."""

    def __getitem__(self, region: tuple[slice, slice]) -> np.ndarray:
        return image_checks.decode(self._data, self.shape[2])[region]


class GivenInputs:
    """Reads the inputs of examples. It holds no state, so threads may share it.

    Attributes:
        keys: The keys of an example's inputs, in the order in which a tuple gives them.
    """

    def __init__(self, batchers: Sequence[Batcher]) -> None:
        own = [each for each in batchers if not each.feature.entry.is_target]
        named = {
            b.name: feature_like(b.feature).named(b.feature.entry, b.feature.class_names)
            for b in own
        }
        for feature in named.values():
            feature.join([*named.values()])
        self.keys = [key for each in named.values() for key in each.keys()]  # noqa: SIM118
        self._names = [*named]
        # An image comes last, as it needs the values that lie on it.
        self._parts = [(named[b.name], b) for b in sorted(own, key=lambda b: b.feature.is_image)]

    def as_example(self, given: Any) -> Example:
        if hasattr(given, "keys"):
            example = {key: given[key] for key in given.keys()}  # noqa: SIM118
        elif len(self.keys) == 1:
            example = {self.keys[0]: given}
        elif set(self.keys) <= set(getattr(given, "_fields", ())):
            example = given._asdict()
        elif isinstance(given, tuple | list | np.ndarray) and len(given) == len(self.keys):
            example = dict(zip(self.keys, given, strict=True))
        else:
            message = f"the input is {brief(given)}. Give a tuple or a dict of {listed(self.keys)}."
            raise Unusable("bad input", message)
        for name in (name for name in self._names if name not in example):
            fault = missing_key(example, name, self.keys)
            raise Unusable(fault.kind, fault.message.replace("Yield a dict", "Give a dict"))
        return example

    def read(self, given: Example, is_trusted: bool) -> tuple[Example, dict[str, Sizes]]:
        """Raises `Unusable`. If `is_trusted`, a damaged JPEG raises only as it is decoded."""
        example: Example = {"id": given["id"]}
        sizes: dict[str, Sizes] = {}
        checked: list[tuple[Feature, Batcher, Any]] = []
        repairs: list[Problem] = []
        for feature, batcher in self._parts:
            try:
                if isinstance(batcher, ImageBatcher):
                    is_first = batcher.feature.image is batcher.feature
                    on_it = [(f, value) for f, _, value in checked if f.lies_on_image and is_first]
                    picture, sizes[feature.name] = _framed(batcher, given, on_it, is_trusted)
                    example[feature.name] = _pixels(picture, batcher)
                elif batcher.feature.is_text:
                    example |= {key: _text(given, key, batcher.feature) for key in feature.keys()}  # noqa: SIM118
                else:
                    feature.snapshot(given)
                    checked.append((feature, batcher, feature.check(given, {}, repairs)))
            except Unusable as fault:
                lead = batcher.feature.lead
                raise Unusable(fault.kind, lead + fault.message) from None
        for feature, batcher, value in checked:
            example |= _read_back(feature, batcher, value, sizes)
        return example, sizes


def _text(given: Example, key: str, fitted: Any) -> str | np.ndarray:
    if key not in given:
        raise Unusable("missing key", f"the input has no {key!r}. Give both texts of the pair.")
    text = checked_text(given[key])
    if isinstance(text, bytes) == (fitted.layout["tokenizer"] == "ids"):
        kind = "token ids" if isinstance(text, bytes) else "strings"
        raise Unusable("bad text", f"the text is {brief(given[key])}. Give {kind}, as in training.")
    return text.decode() if isinstance(text, bytes) else text


def _read_back(
    feature: Feature, batcher: Batcher, value: Any, sizes: Mapping[str, Sizes]
) -> Example:
    """Writes one checked value as the columns of a record, and reads it from those."""
    content, _, _, labels = feature.collect([value])
    if labels:
        labels = feature.with_class_ids(labels, {each: int(each) for each in labels.distinct})
    parsed: Arrays = {}
    if image := batcher.feature.image:
        parsed[f"{image.prefix}shape"] = np.array([sizes.get(image.name, [()])[-1]])
    for key, column in batcher.feature.to_records(content, labels).items():
        if pa.types.is_list(column.type) or pa.types.is_large_list(column.type):
            parsed[f"{key}/splits"], column = column.offsets.to_numpy(), column.flatten()
        parsed[key] = column.to_numpy(zero_copy_only=False)
    return {key: get(0) for key, get in batcher.getters(parsed).items()}


def _framed(
    batcher: ImageBatcher, given: Example, on_it: list[tuple[Feature, Any]], is_trusted: bool
) -> tuple[Picture, Sizes]:
    settings = settings_of(batcher.feature)
    exif = settings.get("exif", "auto")
    picture = _opened(as_trained(given[batcher.name], batcher.feature.layout), is_trusted)
    for feature, value in on_it:
        feature.align(value, picture, exif)
    if not on_it and exif != "stored":
        picture.turn_upright()
    original: Any = picture.shape[:2]
    picture.shrink(settings.get("max_side"))
    for feature, value in on_it:
        feature.rescale(value, picture)
    return picture, Sizes(original, picture.shape[:2])  # type: ignore[arg-type]


def _opened(image: Any, is_trusted: bool) -> Picture:
    if is_trusted and isinstance(image, str | os.PathLike):
        too_large = Unusable("image too large", _TOO_LARGE)
        image = image_checks.read_file(os.fspath(image), bytes, "image", too_large)
    if is_trusted and isinstance(image, bytes) and (picture := _unchecked_jpeg(image)):
        return picture
    return image_checks.open_picture(image)


def _unchecked_jpeg(data: bytes) -> Picture | None:
    """A usual JPEG by its header alone. The one decode that gives its pixels also checks it."""
    if not is_jpeg(data) or is_lossless(data):
        return None
    height, width, colours, _ = simplejpeg.decode_jpeg_header(data)
    if colours not in _CHANNELS or height * width > image_checks.MOST_PIXELS:
        return None
    picture = Picture(data, (height, width, _CHANNELS[colours]), was_jpeg=True)
    if b"Exif\0" in data:
        with (
            contextlib.suppress(OSError),
            PIL.Image.open(io.BytesIO(data), formats=["JPEG"]) as image,
        ):
            picture.orientation = image_checks.orientation_of(image)
            return picture
        return None
    return picture


def _pixels(picture: Picture, batcher: ImageBatcher) -> np.ndarray | LazyJpeg:
    layout, channels = batcher.feature.layout, batcher.channels
    bits = layout.get("bits", USUAL_BITS)
    if picture.top >> bits:
        raise Unusable(*too_deep(picture.top, bits))
    if (len(picture.shape) == 1) != batcher.feature.is_flat or (
        batcher.feature.is_flat and [*picture.shape] != layout["shape"]
    ):
        shape = layout["shape"] if batcher.feature.is_flat else "(height, width, channels)"
        wanted = (
            f"a vector of {math.prod(shape)}" if batcher.feature.is_flat else f"the shape {shape}"
        )
        raise Unusable("bad image", f"the image has the shape {picture.shape}. Give {wanted}.")
    data, is_scaled = picture.data, picture.deep is not None and bits != USUAL_BITS
    # Storing gives these pixels back as they are.
    is_kept = batcher.feature.is_flat or picture.shape[-1] == layout["channels"] == channels
    if isinstance(data, np.ndarray) and is_kept and not (picture.was_jpeg or is_scaled):
        return data.astype(np.float32) if layout["encoding"] == "float32" else data
    stored = Stored.of(picture)
    if picture.deep is not None:
        stored = Unscaled(stored, picture.deep).scaled(bits)
    stored = stored.recoded(layout["encoding"], layout["channels"])
    if stored.encoding == "encoded" and isinstance(stored.data, bytes) and is_jpeg(stored.data):
        return _StrictJpeg(stored.data, (*stored.shape[:2], channels))  # type: ignore[arg-type]
    return stored.pixels(channels)
