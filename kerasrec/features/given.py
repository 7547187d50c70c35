"""Takes one raw input to the values that steps would see of it, had it been stored and read."""

import contextlib
import os
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import PIL.Image
import pyarrow as pa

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
from kerasrec.features.lazy_jpeg import LazyJpeg
from kerasrec.features.pinning import as_trained, pinned, require_alike
from kerasrec.features.pins import Pin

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
        named = {b.name: pinned(Pin.of(b.feature)).named(b.feature.entry) for b in own}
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
                    continue
                feature.snapshot(given)
                value = feature.check(given, {}, repairs)
            except Unusable as fault:
                message = batcher.feature.lead + fault.message.replace(
                    "Yield a dict", "Give a dict"
                )
                raise Unusable(fault.kind, message) from None
            if batcher.feature.is_text:
                texts = zip(feature.keys(), value if type(value) is tuple else [value], strict=True)
                example |= {key: t.decode() if type(t) is bytes else t for key, t in texts}
            else:
                checked.append((feature, batcher, value))
        for feature, batcher, value in checked:
            example |= _read_back(feature, batcher, value, sizes)
        return example, sizes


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
    settings = batcher.feature.entry.settings
    exif = settings.get("exif", "auto")
    image = as_trained(given[batcher.name], batcher.feature.layout)
    # A store takes only the pixels of a Pillow image, so a model that saw such gets no more.
    if isinstance(image, PIL.Image.Image) and not settings.get("saw_pillow"):
        picture = _as_its_file(image)
    else:
        picture = _opened(image, is_trusted)
    for feature, value in on_it:
        feature.align(value, picture, exif)
    if not on_it and exif != "stored":
        picture.turn_upright()
    original: Any = picture.shape[:2]
    picture.shrink(settings.get("max_side"))
    for feature, value in on_it:
        feature.rescale(value, picture)
    return picture, Sizes(original, picture.shape[:2])  # type: ignore[arg-type]


def _as_its_file(image: PIL.Image.Image) -> Picture:
    """Takes a Pillow image as its file would be taken: from that file, while it is unread."""
    file, is_drafted = getattr(image, "fp", None), getattr(image, "decoderconfig", ())
    if file and getattr(image, "tile", None) and not (is_drafted or image.tell()):
        with contextlib.suppress(OSError, ValueError):
            file.seek(0)
            return image_checks.open_picture(file.read())
    picture = _opened(image, is_trusted=False)
    picture.orientation = image_checks.orientation_of(image)
    picture.was_jpeg = image.format in ("JPEG", "MPO") and picture.orientation != 1
    return picture


def _opened(image: Any, is_trusted: bool) -> Picture:
    image = bytes(image) if isinstance(image, bytearray | memoryview) else image
    if isinstance(image, PIL.Image.Image):
        try:
            image.load()
        except (OSError, ValueError, AttributeError, AssertionError) as error:
            message = f"the Pillow image is closed, truncated or corrupt ({error}). Open it again."
            raise Unusable("corrupt image", message) from None
    if is_trusted and isinstance(image, str | os.PathLike):
        too_large = Unusable("image too large", _TOO_LARGE)
        image = image_checks.read_file(os.fspath(image), bytes, "image", too_large)
    # The one decode that gives its pixels also checks it.
    if is_trusted and isinstance(image, bytes) and (picture := image_checks.usual_jpeg(image)):
        return picture
    return image_checks.open_picture(image)


def _pixels(picture: Picture, batcher: ImageBatcher) -> np.ndarray | LazyJpeg:
    layout, channels = batcher.feature.layout, batcher.channels
    bits = layout.get("bits", USUAL_BITS)
    require_alike(picture.shape, picture.top, layout)
    data, is_scaled = picture.data, picture.deep is not None and bits != USUAL_BITS
    # Storing gives these pixels back as they are.
    is_kept = batcher.feature.is_flat or picture.shape[-1] == layout["channels"] == channels
    if isinstance(data, np.ndarray) and is_kept and not (picture.was_jpeg or is_scaled):
        return data.astype(np.float32) if layout["encoding"] == "float32" else data
    stored = Stored.of(picture)
    if picture.deep is not None:
        stored = Unscaled(stored, picture.deep).scaled(bits)
    # Only images that are all alike, and no JPEGs, are stored raw.
    is_other = picture.was_jpeg or [*picture.shape[:2]] != [*(layout["shape"] or picture.shape)[:2]]
    is_encoded = layout["encoding"] == "uint8" and stored.encoding == "encoded" and is_other
    stored = stored if is_encoded else stored.recoded(layout["encoding"], layout["channels"])
    if stored.encoding == "encoded" and isinstance(stored.data, bytes) and is_jpeg(stored.data):
        return _StrictJpeg(stored.data, (*stored.shape[:2], channels))  # type: ignore[arg-type]
    return stored.pixels(channels)
