"""The image in a record, for every task that has one."""

import abc
import os
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Sequence
from typing import Any, ClassVar, Literal, NamedTuple

import cv2
import google_crc32c
import numpy as np
import pyarrow as pa

from kerasrec.core.errors import DataError, StoreError
from kerasrec.core.problems import Problem, Unusable
from kerasrec.core.signatures import is_jpeg
from kerasrec.features import image_checks
from kerasrec.features.image_checks import InFile, Picture
from kerasrec.features.lazy_jpeg import LazyJpeg
from kerasrec.features.task import Arrays, Checker, Example, Form, Layout, Targets, place_of
from kerasrec.records import writing
from kerasrec.records.columns import cut_out
from kerasrec.records.store import changed_link, unreadable_link

# Up to this many pixels, decoding a PNG costs more than reading the pixels as they are.
_LARGEST_RAW_IMAGE = 96 * 96
# Larger files go around TensorFlow's parser, which would copy each three times.
_LARGEST_PARSED_IMAGE = 16 << 10
_USUAL_FILE_BYTES = 150_000
_MOST_SIZES_LISTED = 500

# Decodes the example at one position of parsed records, so that no more than one need be in memory.
Decoder = Callable[[int], Example]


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
        is_large = np.prod(picture.shape[:2]) > _LARGEST_RAW_IMAGE and len(picture.shape) == 3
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


class ImageFacts(NamedTuple):
    # Height, width and channels; a flat vector is (length, 0, 0).
    shapes: np.ndarray
    encodings: set[str]
    has_jpegs: bool
    linked_files: set[str]
    more: Any = None

    @classmethod
    def of(cls, images: Sequence[Stored], more: Any = None) -> "ImageFacts":
        shapes = np.array([(*image.shape, 0, 0)[:3] for image in images], np.int32).reshape(-1, 3)
        encoded = [image.data for image in images if image.encoding == "encoded"]
        has_jpegs = any(isinstance(data, Link) or is_jpeg(data) for data in encoded)
        linked = {image.data.path for image in images if isinstance(image.data, Link)}
        return cls(shapes, {image.encoding for image in images}, has_jpegs, linked, more)


class ImageChecker(Checker):
    options: ClassVar[tuple[str, ...]] = ("max_side", "exif")

    def __init__(self, max_side: int | None, exif: str) -> None:
        self.max_side, self.exif = max_side, exif

    def snapshot(self, example: Example) -> int:
        image = example.get("image")
        if isinstance(image, bytearray | memoryview):
            image = example["image"] = bytes(image)
        elif isinstance(image, np.ndarray):
            image = example["image"] = image.copy()
        elif isinstance(image, InFile):
            image = image.image
        elif hasattr(image, "getexif"):
            # A Pillow image may be closed, or drawn on again, before it is checked.
            example["image"] = example["image"].copy()
        if isinstance(image, bytes):
            return len(image)
        return image.nbytes if isinstance(image, np.ndarray) else _USUAL_FILE_BYTES

    def open(self, example: Example, problems: list[Problem]) -> Picture:
        picture = image_checks.open_picture(example["image"])
        if picture.repair:
            kind = "irregular JPEG" if picture.was_jpeg else "irregular PNG"
            problems.append(Problem(image_place(example), kind, picture.repair, "repaired"))
        return picture

    def settle(self, facts: list[Any], train_sizes: np.ndarray, surveys: Iterable[Any]) -> Layout:
        shapes = np.unique(np.concatenate([each.shapes for each in facts]), axis=0)
        encodings = set().union(*(each.encodings for each in facts))
        linked = set().union(*(each.linked_files for each in facts))
        is_flat = bool((shapes[:, 1] == 0).any())
        if is_flat and len(shapes) > 1:
            found = [tuple(side for side in shape if side) for shape in shapes[:4].tolist()]
            raise DataError(f"Flat images must all have one length, but these have shapes {found}.")
        height, width, _ = shapes[0].tolist()
        channels = None if is_flat else int(shapes[:, 2].max())
        is_uniform = bool((shapes[:, :2] == (height, width)).all())
        is_small = is_uniform and height * width <= _LARGEST_RAW_IMAGE
        if "float32" in encodings:
            encoding = "float32"
        elif (is_small or (linked and "uint8" in encodings)) and not any(
            f.has_jpegs for f in facts
        ):
            encoding = "uint8"
        else:
            encoding = "encoded"
        description = {
            "encoding": encoding,
            "channels": channels,
            "shape": [height] if is_flat else [height, width, channels] if is_uniform else None,
            "linked": bool(linked),
        }
        return Layout(description, {}, {path: os.path.getsize(path) for path in sorted(linked)})

    def image_columns(self, images: Sequence[Stored], layout: Layout) -> dict[str, pa.Array]:
        described = layout.description
        images = [image.recoded(described["encoding"], described["channels"]) for image in images]
        inline = [b"" if isinstance(image.data, Link) else image.data for image in images]
        columns = {
            "image": pa.array(inline, pa.large_binary()),
            "shape": pa.array([image.shape for image in images], pa.list_(pa.int64())),
        }
        if described["linked"]:
            links = [i.data if isinstance(i.data, Link) else Link("", 0, 0, 0) for i in images]
            columns["image_file"] = pa.array([os.fsencode(link.path) for link in links])
            columns["image_span"] = pa.array([link[1:] for link in links], pa.list_(pa.int64()))
        return columns

    def image_features(self, layout: Layout) -> dict[str, Any]:
        described = layout.description
        features = {"shape": writing.tfds_tensor([3 if described["channels"] else 1], "int64")}
        if described["linked"]:
            features["image_file"] = writing.tfds_text()
            features["image_span"] = writing.tfds_tensor([3], "int64")
        elif described["encoding"] == "encoded":
            features["image"] = writing.tfds_image(described["channels"])
        else:
            shape = described["shape"] or [-1]
            features["image"] = writing.tfds_tensor(shape, described["encoding"], "bytes")
        return features

    def statistics(
        self, facts: list[tuple[Any, np.ndarray]], sizes: np.ndarray, layout: Layout
    ) -> dict[str, Any]:
        sides = np.concatenate([each.shapes[chosen, :2] for each, chosen in facts])
        distinct, counts = np.unique(sides, axis=0, return_counts=True)
        by_size = Counter(dict(zip(map(tuple, distinct.tolist()), counts.tolist(), strict=True)))
        return {
            "heights": [int(sides[:, 0].min()), int(sides[:, 0].max())],
            "widths": [int(sides[:, 1].min()), int(sides[:, 1].max())],
            # The commonest sizes, as height, width and count.
            "image_sizes": [[*size, n] for size, n in by_size.most_common(_MOST_SIZES_LISTED)],
            "pixels": int(sides.astype(np.int64).prod(axis=1).sum()),
        }


def image_place(example: Example) -> str:
    image = example.get("image")
    if isinstance(image, str | os.PathLike) and "_where" not in example:
        return os.fspath(image)
    return place_of(example)


def unusable_image(example: Example, fault: Unusable, label: Any) -> Problem:
    """The problem of an example that is left out, naming its image file if there is one."""
    image, where, message = example.get("image"), image_place(example), fault.message
    if isinstance(image, str | os.PathLike) and os.fspath(image) not in where + message:
        message = f"{os.fspath(image)}: {message}" if "image" in fault.kind else message
    return Problem(where, fault.kind, message, label=label)


class ImageForm(Form):
    default_size: int
    default_resize: Literal["stretch", "pad", "crop"]
    has_boxes = False
    options = frozenset({"image_size", "resize", "dtype", "data_format", "channels"})

    @property
    def object_fields(self) -> list[str]:
        """The further fields that have one number a box."""
        return []

    @abc.abstractmethod
    def target_features(self, whole: bool) -> dict[str, Any]:
        """The parsing spec of everything but the id and the image."""

    @abc.abstractmethod
    def target_decoder(self, parsed: Arrays, fields: Collection[str] | None) -> Decoder:
        """Gives an example's labels, boxes and the named further fields (all, for None)."""

    @abc.abstractmethod
    def targets(self, options: Any, size: tuple[int, ...], chain: Any) -> Targets:
        """The targets under these pipeline options, for images of `size` that `chain` made."""

    def parse(self, serialized: Any, whole: bool = False) -> dict[str, Any]:
        import tensorflow as tf

        features = {
            "id": tf.io.FixedLenFeature([], tf.string),
            "image": tf.io.FixedLenFeature([], tf.string, default_value=""),
            "shape": tf.io.FixedLenFeature([3 if self.layout["channels"] else 1], tf.int64),
            **self.target_features(whole),
        }
        if self.layout["linked"]:
            features["image_file"] = tf.io.FixedLenFeature([], tf.string)
            features["image_span"] = tf.io.FixedLenFeature([3], tf.int64)
        parsed = {}
        for name, value in tf.io.parse_example(serialized, features).items():
            if isinstance(value, tf.RaggedTensor):
                parsed[name], parsed[f"{name}/splits"] = value.values, value.row_splits
            else:
                parsed[name] = value
        return parsed

    def fetch(self, numbers: np.ndarray, parse: Callable[[Any], dict[str, Any]]) -> Arrays:
        store = self.store
        is_large = store.first_bytes[-1] > _LARGEST_PARSED_IMAGE * store.first_numbers[-1]
        if not is_large or self.layout["encoding"] != "encoded":
            return super().fetch(numbers, parse)
        records, images = [], np.empty(len(numbers), object)
        for position, view in enumerate(store.views(numbers)):
            record, images[position] = cut_out(view, b"image")
            records.append(record)
        return {**self.parsed(records, parse), "image": images}

    def examples(self, parsed: Arrays) -> list[Example]:
        decode = self.decoder(parsed, self.layout["channels"], None)
        examples = [*map(decode, range(len(parsed["id"])))]
        for example in examples:
            example["image"] = np.require(example["image"], requirements="W")
        return examples

    def decoder(
        self,
        parsed: Arrays,
        channels: int | None,
        fields: Collection[str] | None,
        lazy: bool = False,
    ) -> Decoder:
        """With `lazy`, a JPEG waits until a step asks for a region of it."""
        names, images, target = (
            parsed["id"],
            self._images(parsed),
            self.target_decoder(parsed, fields),
        )

        def decode(position: int) -> Example:
            image = images[position]
            data = image.data.read() if isinstance(image.data, Link) else image.data
            pixels: Any
            if lazy and channels and image.encoding == "encoded" and is_jpeg(data):
                pixels = LazyJpeg(data, (image.shape[0], image.shape[1], channels))
            else:
                pixels = Stored(data, image.shape, image.encoding).pixels(channels)
            return {"id": names[position].decode(), "image": pixels, **target(position)}

        return decode

    def decode_natively(self, parsed: dict[str, Any], channels: int) -> dict[str, Any]:
        """Swaps the JPEGs or PNGs of `parse` for their pixels, end to end, without Python."""
        import tensorflow as tf

        def pixels(data: Any) -> Any:
            # This op reads PNG too, and with this method it agrees with `image_checks.decode`.
            return tf.reshape(
                tf.io.decode_jpeg(data, channels, dct_method="INTEGER_ACCURATE"), [-1]
            )

        rows = tf.RaggedTensorSpec([None], tf.uint8, ragged_rank=0)
        images = tf.map_fn(pixels, parsed["image"], fn_output_signature=rows)
        others = {name: value for name, value in parsed.items() if name != "image"}
        shapes = parsed["shape"] * [1, 1, 0] + [0, 0, channels]
        return {**others, "pixels": images.values, "shape": shapes}

    def link_faults(self) -> list[StoreError]:
        """Reads every image that is indexed in place. Gives one error for each changed file."""
        faults: dict[str, StoreError] = {}
        count = self.store.first_numbers[-1] if self.layout["linked"] else 0
        for block in self.store.blocks(np.arange(count)):
            for link, _, _ in self._images(self.fetch(block, self.parse)):
                if isinstance(link, Link) and link.path not in faults:
                    try:
                        link.read()
                    except StoreError as fault:
                        faults[link.path] = fault
        return list(faults.values())

    def _images(self, parsed: Arrays) -> list[Stored]:
        if "pixels" in parsed:
            parts = np.split(parsed["pixels"], np.cumsum(parsed["shape"].prod(axis=1))[:-1])
            pairs = zip(parts, parsed["shape"].tolist(), strict=True)
            return [Stored(part.tobytes(), tuple(shape), "uint8") for part, shape in pairs]
        contents = list(parsed["image"])
        if self.layout["linked"]:
            places = zip(parsed["image_file"], parsed["image_span"].tolist(), strict=True)
            for position, (path, span) in enumerate(places):
                contents[position] = contents[position] or Link(os.fsdecode(path), *span)
        shapes = map(tuple, parsed["shape"].tolist())
        encoding = self.layout["encoding"]
        return [Stored(*each, encoding) for each in zip(contents, shapes, strict=True)]
