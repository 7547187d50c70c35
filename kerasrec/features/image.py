"""An image."""

import math
import os
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Literal, NamedTuple

import cv2
import numpy as np
import pyarrow as pa

from kerasrec.augment.chain import Chain, size_given
from kerasrec.augment.scene import Dense, Example, Objects
from kerasrec.core.errors import DataError, OptionError, StoreError
from kerasrec.core.pipeline_options import PipelineOptions
from kerasrec.core.problems import Problem, Unusable
from kerasrec.core.signatures import is_jpeg
from kerasrec.core.source_options import ImageOptions
from kerasrec.features import image_checks, image_levels, roboflow_copies
from kerasrec.features.feature import (
    Arrays,
    Batcher,
    Column,
    Feature,
    Field,
    Fitted,
    Getters,
    Layout,
    Statistics,
    own_copy,
    strings,
)
from kerasrec.features.image_checks import InFile, Preview
from kerasrec.features.image_levels import USUAL_BITS, Levels
from kerasrec.features.image_likeness import ImageLikeness, sketches_of
from kerasrec.features.image_storage import LARGEST_RAW_IMAGE, Link, Stored, Unscaled
from kerasrec.features.labels import Labels
from kerasrec.features.lazy_jpeg import LazyJpeg
from kerasrec.features.sample import Histogram, Sample, SizeScatter
from kerasrec.records import writing

_USUAL_FILE_BYTES = 150_000
_MOST_SIZES_LISTED = 500
# Images of one size keep it in a batch, up to this.
_LARGEST_KEPT_SIDE = 1024


class _Checked(NamedTuple):
    image: Stored
    digest: int
    # The EXIF orientation that was not obeyed for the sake of its boxes, or 1.
    unturned: int
    levels: Levels
    deep: np.ndarray | None
    # The height and width before `max_side`.
    original_size: tuple[int, ...]
    preview: Preview
    source: int


class _Facts(NamedTuple):
    # Height, width and channels; a flat vector is (length, 0, 0).
    shapes: np.ndarray
    encodings: set[str]
    has_jpegs: bool
    linked_files: set[str]
    # These stay linked only on the usual scale.
    unscaled_files: set[str]
    levels: np.ndarray
    original_sizes: np.ndarray
    sketches: np.ndarray


class FittedImage(Fitted):
    options = frozenset({"image_size", "resize", "dtype", "data_format", "channels"})
    is_image = True
    likenesses = (ImageLikeness(),)
    image: Fitted

    @property
    def is_flat(self) -> bool:
        return self.layout["channels"] is None

    @property
    def is_encoded(self) -> bool:
        return bool(self.layout["encoding"] == "encoded")

    @property
    def bulky_key(self) -> str | None:
        return self.name if self.is_encoded else None

    @property
    def mean_pixels(self) -> int:
        """In the split with the largest images."""
        return max(each["pixels"] // each["num_examples"] for each in self.statistics.values())

    @property
    def usual_pixels(self) -> int:
        """What to reckon with for one image. A few outsized ones do not set it."""
        largest = max(each["heights"][1] * each["widths"][1] for each in self.statistics.values())
        return min(largest, 4 * self.mean_pixels)

    def to_records(
        self, content: list[Stored | Unscaled], labels: Labels | None
    ) -> dict[str, pa.Array]:
        layout, prefix = self.layout, self.prefix
        bits = layout.get("bits", USUAL_BITS)
        scaled = (each.scaled(bits) if isinstance(each, Unscaled) else each for each in content)
        images = [image.recoded(layout["encoding"], layout["channels"]) for image in scaled]
        # Arrow never lets go of a memoryview, which is how a combination's large images arrive.
        inline = [b"" if isinstance(image.data, Link) else bytes(image.data) for image in images]
        columns = {
            self.name: pa.array(inline, pa.large_binary()),
            f"{prefix}shape": pa.array([image.shape for image in images], pa.list_(pa.int64())),
        }
        if layout["linked"]:
            links = [i.data if isinstance(i.data, Link) else Link("", 0, 0, 0) for i in images]
            spans = [link[1:] for link in links]
            columns[f"{prefix}image_file"] = pa.array([os.fsencode(link.path) for link in links])
            columns[f"{prefix}image_span"] = pa.array(spans, pa.list_(pa.int64()))
        return columns

    def tfds_features(self) -> dict[str, Any]:
        layout, prefix = self.layout, self.prefix
        features = {f"{prefix}shape": writing.tfds_tensor([1 if self.is_flat else 3], "int64")}
        if layout["linked"]:
            features[f"{prefix}image_file"] = writing.tfds_text()
            features[f"{prefix}image_span"] = writing.tfds_tensor([3], "int64")
        elif self.is_encoded:
            features[self.name] = writing.tfds_image(layout["channels"])
        else:
            shape = layout["shape"] or [-1]
            features[self.name] = writing.tfds_tensor(shape, layout["encoding"], "bytes")
        return features

    def summarise(self, facts: list[tuple[Any, np.ndarray]], sizes: np.ndarray) -> Statistics:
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

    def spec(self) -> dict[str, Any]:
        import tensorflow as tf

        spec = {
            # A record may come without its image: see `bulky_key`.
            self.name: tf.io.FixedLenFeature([], tf.string, default_value=""),
            f"{self.prefix}shape": tf.io.FixedLenFeature([1 if self.is_flat else 3], tf.int64),
        }
        if self.layout["linked"]:
            spec |= strings(f"{self.prefix}image_file")
            spec[f"{self.prefix}image_span"] = tf.io.FixedLenFeature([3], tf.int64)
        return spec

    def getters(self, parsed: Arrays) -> Getters:
        images, channels = self.stored(parsed), self.layout["channels"]
        return {self.name: lambda at: np.require(images[at].pixels(channels), requirements="W")}

    def stored(self, parsed: Arrays) -> list[Stored]:
        prefix = self.prefix
        shapes = [*map(tuple, parsed[f"{prefix}shape"].tolist())]
        if f"{prefix}pixels" in parsed:
            parts = np.split(parsed[f"{prefix}pixels"], np.cumsum(np.prod(shapes, axis=1))[:-1])
            return [Stored(p.tobytes(), s, "uint8") for p, s in zip(parts, shapes, strict=True)]
        contents = list(parsed[self.name])
        if self.layout["linked"]:
            paths, spans = parsed[f"{prefix}image_file"], parsed[f"{prefix}image_span"].tolist()
            for position, (path, span) in enumerate(zip(paths, spans, strict=True)):
                contents[position] = contents[position] or Link(os.fsdecode(path), *span)
        encoding = self.layout["encoding"]
        return [Stored(*each, encoding) for each in zip(contents, shapes, strict=True)]

    def link_faults(self, parsed: Arrays) -> dict[str, StoreError]:
        faults = {}
        for link, _, _ in self.stored(parsed):
            if isinstance(link, Link) and link.path not in faults:
                try:
                    link.read()
                except StoreError as fault:
                    faults[link.path] = fault
        return faults

    def chain(self, options: PipelineOptions, others: Sequence[Fitted]) -> Chain | None:
        if self.is_flat:
            asked = options.augment or options.preprocess or options.image_size or options.channels
            if asked and self.image is self:
                raise OptionError(
                    "These images are flat vectors, so they cannot be resized or augmented. Pass "
                    "`image_shape=`, or give arrays of shape (height, width, channels)."
                )
            return None
        steps = [*options.augment, *options.preprocess]
        if self.image is not self and any(step.is_function for step in steps):
            raise OptionError(
                "A function cannot be a step where an example has several images, since each goes "
                "through the steps by itself. Use built-in, albumentations or Keras steps."
            )
        # Objects are small, and keep their proportions best with padding.
        has_objects = any(isinstance(other, Objects) for other in others)
        side = 640 if has_objects else 224
        stored = tuple(self.layout["shape"] or ())
        size = stored[:2] if stored and max(stored[:2]) <= _LARGEST_KEPT_SIDE else (side, side)
        has_masks = any(isinstance(other, Dense) for other in others)
        for step in steps if (has_objects or has_masks) and self.image is not self else ():
            try:
                step.check(has_boxes=False)
            except OptionError:
                raise OptionError(
                    f"{step.name} goes by the {'boxes' if has_objects else 'masks'}, which lie on "
                    f"`{self.image.name}` alone, so `{self.name}` could not follow. Use another "
                    "step."
                ) from None
        return Chain(
            options.augment,
            options.preprocess,
            training=bool(options.training),
            size=options.image_size or size_given(steps) or size,
            resize=options.resize or ("pad" if has_objects else "stretch"),
            image_key=self.name,
            # Whatever lies on an image lies on the first.
            companions=others if self.image is self else (),
            statistics=list(self.statistics.values()),
        )

    def batcher(self, options: PipelineOptions, chain: Chain | None) -> Batcher:
        return ImageBatcher(self, options, chain)

    @property
    def revealing_options(self) -> dict[str, Any]:
        return {} if self.layout["shape"] else {"resize": "pad"}

    def figures(self, statistics: Statistics) -> dict[str, str]:
        height, width, count = statistics["image_sizes"][0]
        return {
            "height": " to ".join(f"{end:,}" for end in dict.fromkeys(statistics["heights"])),
            "width": " to ".join(f"{end:,}" for end in dict.fromkeys(statistics["widths"])),
            "commonest size": f"{height} x {width} ({count / statistics['num_examples']:.0%})",
        }

    def plots(self, split: Statistics, sizes: np.ndarray | None) -> list[Histogram | SizeScatter]:
        return [] if self.is_flat else [SizeScatter("Image sizes", split["image_sizes"])]


class Image(ImageOptions, Feature):
    """An image, given as a path, the bytes of a file, an array or a Pillow image.

    A batch holds `float32 [B, H, W, C]` in 0..255. The pipeline options `image_size`, `augment`
    and the like apply to every image of an example, and each gets the same random draws.

    Args:
        max_side: Larger images are shrunk to this longest side when they are stored.
        exif: "upright" applies the EXIF rotation, and "stored" ignores it. "auto" applies it unless
            the image's boxes fit only the unrotated pixels.

    Example:
        ```python
        kerasrec.features.Image(max_side=512)
        ```
    """

    fitted_class = FittedImage
    is_image = True

    def __init__(
        self, *, max_side: int | None = None, exif: Literal["auto", "upright", "stored"] = "auto"
    ) -> None:
        super().__init__(max_side=max_side, exif=exif)

    def join(self, features: Sequence[Feature]) -> None:
        self._first = next(each.name for each in features if each.is_image)
        self._annotations = [f for f in features if f.lies_on_image and self.name == self._first]

    def snapshot(self, example: Example) -> int:
        image = example.get(self.name)
        if isinstance(image, bytearray | memoryview):
            image = example[self.name] = bytes(image)
        elif hasattr(image, "__array__"):
            image = example[self.name] = own_copy(image)
        elif isinstance(image, InFile):
            image = image.image
        elif hasattr(image, "getexif"):
            # A Pillow image may be closed, or drawn on again, before it is checked.
            example[self.name], self.saw_pillow = example[self.name].copy(), True
        if isinstance(image, bytes):
            return len(image)
        return image.nbytes if isinstance(image, np.ndarray) else _USUAL_FILE_BYTES

    def check(self, example: Example, values: Example, problems: list[Problem]) -> _Checked:
        picture = image_checks.open_picture(example[self.name])
        levels = picture.levels()
        if picture.repair:
            kind = "irregular JPEG" if picture.was_jpeg else "irregular PNG"
            problems.append(Problem(self.place_of(example), kind, picture.repair, "repaired"))
        for feature in self._annotations:
            feature.align(values[feature.name], picture, self.exif)
        # Where boxes have kept the first image from turning, an image taken like it stays too.
        first = values.get(self._first)
        follows_first = first and first.unturned == picture.orientation
        if not (self._annotations or follows_first) and self.exif != "stored":
            picture.turn_upright()
        original_size = (*picture.shape, 0)[:2]
        picture.shrink(self.max_side)
        for feature in self._annotations:
            feature.rescale(values[feature.name], picture)
        unturned = picture.orientation if self._annotations else 1
        path = example[self.name]
        name = os.fspath(path) if isinstance(path, str | os.PathLike) else str(example["id"])
        return _Checked(
            Stored.of(picture),
            picture.digest,
            unturned,
            levels,
            picture.deep,
            original_size,
            picture.preview(),
            roboflow_copies.source_of(name),
        )

    def place_of(self, example: Example) -> str:
        image = example.get(self.name)
        if isinstance(image, str | os.PathLike) and "_where" not in example:
            return os.fspath(image)
        return super().place_of(example)

    def explain(self, example: Example, fault: Unusable) -> str:
        """Names the image's file, if there is one."""
        if "image" not in fault.kind:
            return fault.message
        image, message = example.get(self.name), super().explain(example, fault)
        path = os.fspath(image) if isinstance(image, str | os.PathLike) else ""
        return message if path in self.place_of(example) + message else f"{path}: {message}"

    def digests(self, values: list[_Checked]) -> Iterable[int]:
        return (each.digest for each in values)

    def collect(self, values: list[_Checked]) -> Column:
        images = [each.image for each in values]
        shapes = np.array([(*image.shape, 0, 0)[:3] for image in images], np.int32).reshape(-1, 3)
        encoded = [image.data for image in images if image.encoding == "encoded"]
        has_jpegs = any(isinstance(data, Link) or is_jpeg(data) for data in encoded)
        links = [(v.image.data.path, v.deep) for v in values if isinstance(v.image.data, Link)]
        linked = {path for path, deep in links if deep is None}
        unscaled = {path for path, deep in links if deep is not None}
        encodings = {image.encoding for image in images}
        levels = image_levels.table_of([each.levels for each in values])
        content = [v.image if v.deep is None else Unscaled(v.image, v.deep) for v in values]
        originals = np.array([each.original_size for each in values], np.int32).reshape(-1, 2)
        previews, sources = [each.preview for each in values], [each.source for each in values]
        sketches = sketches_of(previews, shapes[:, :2], [*self.digests(values)], sources)
        facts = _Facts(shapes, encodings, has_jpegs, linked, unscaled, levels, originals, sketches)
        return Column(content, facts)

    def side_tables(self, facts: Any) -> Arrays:
        return {"original_size": facts.original_sizes, ImageLikeness.table: facts.sketches}

    def doubts(self, facts: list[Any]) -> list[tuple[str, str]]:
        count = sum(len(each.shapes) for each in facts)
        return image_levels.doubts(np.concatenate([each.levels for each in facts]), count)

    def fit(self, facts: list[Any], train_sizes: np.ndarray, tallies: Iterable[Any]) -> Layout:
        shapes = np.unique(np.concatenate([each.shapes for each in facts]), axis=0)
        encodings = set().union(*(each.encodings for each in facts))
        linked = set().union(*(each.linked_files for each in facts))
        bits = image_levels.bits_of(np.concatenate([each.levels for each in facts]))
        if bits == USUAL_BITS:
            linked.update(*(each.unscaled_files for each in facts))
        is_flat = bool((shapes[:, 1] == 0).any())
        if is_flat and len(shapes) > 1:
            found = [tuple(side for side in shape if side) for shape in shapes[:4].tolist()]
            raise DataError(f"Flat images must all have one length, but these have shapes {found}.")
        height, width, _ = shapes[0].tolist()
        channels = None if is_flat else int(shapes[:, 2].max())
        is_uniform = bool((shapes[:, :2] == (height, width)).all())
        is_small = is_uniform and height * width <= LARGEST_RAW_IMAGE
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
            # A checkpoint knows its data by the layout, so the usual scale goes unsaid.
            **({} if bits == USUAL_BITS else {"bits": bits}),
        }
        return Layout(description, {}, {path: os.path.getsize(path) for path in sorted(linked)})


class ImageBatcher(Batcher):
    """Its `chain` draws each image straight into the batch, so it collates nothing itself."""

    feature: FittedImage

    def __init__(self, feature: FittedImage, options: PipelineOptions, chain: Chain | None) -> None:
        super().__init__(feature, options)
        # Batches are made in parallel, so OpenCV's own threads would only fight them for cores.
        cv2.setNumThreads(1)
        layout, self.chain = feature.layout, chain
        self.channels = layout["channels"] and (options.channels or layout["channels"])
        stored = tuple(layout["shape"] or ())
        shape = (*chain.size, self.channels) if chain else stored
        self.fields = {self.name: Field(shape, np.dtype(options.dtype))}
        is_raw = not (feature.is_encoded or layout["linked"])
        self.is_as_stored = is_raw and shape == stored
        is_scaled = bool(chain and chain.float_output)
        self.gives_floats = is_scaled or layout["encoding"] == "float32"
        if self.gives_floats and options.dtype == "uint8":
            cause = "a step makes them floats" if is_scaled else "they are floats"
            raise OptionError(f'dtype="uint8" cannot hold these images, as {cause}. Use "float32".')
        depth = (self.channels or 1) * (4 if layout["encoding"] == "float32" else 1)
        self.bytes_in_hand = feature.usual_pixels * depth

    def spec(self, for_rows: bool) -> dict[str, Any]:
        return strings(self.name) if for_rows else self.feature.spec()

    def rows(self, parsed: Mapping[str, Any]) -> dict[str, Any]:
        import tensorflow as tf

        values = tf.io.decode_raw(parsed[self.name], self.feature.layout["encoding"])
        return {self.name: tf.reshape(values, [-1, *self.feature.layout["shape"]])}

    def getters(self, parsed: Arrays) -> Getters:
        """A JPEG waits until a step asks for a region of it."""
        images, channels = self.feature.stored(parsed), self.channels

        def pixels(position: int) -> np.ndarray | LazyJpeg:
            data, shape, encoding = images[position]
            data = data.read() if isinstance(data, Link) else data
            if channels and encoding == "encoded" and is_jpeg(data):
                return LazyJpeg(data, (shape[0], shape[1], channels))
            return Stored(data, shape, encoding).pixels(channels)

        return {self.name: pixels}

    def decode_natively(self, parsed: dict[str, Any]) -> dict[str, Any]:
        """Swaps parsed JPEGs or PNGs for their pixels, end to end, without Python."""
        import tensorflow as tf

        def pixels(data: Any) -> Any:
            # This op reads PNG too, and with this method it agrees with `image_checks.decode`.
            image = tf.io.decode_jpeg(data, self.channels, dct_method="INTEGER_ACCURATE")
            return tf.reshape(image, [-1])

        rows, prefix = tf.RaggedTensorSpec([None], tf.uint8, ragged_rank=0), self.feature.prefix
        images = tf.map_fn(pixels, parsed[self.name], fn_output_signature=rows)
        others = {name: value for name, value in parsed.items() if name != self.name}
        shapes = parsed[f"{prefix}shape"] * [1, 1, 0] + [0, 0, self.channels]
        return {**others, f"{prefix}pixels": images.values, f"{prefix}shape": shapes}

    def collate(self, examples: Sequence[Example]) -> Arrays:
        return {} if self.chain else super().collate(examples)

    def finish(self, tensors: Mapping[str, Any]) -> Any:
        import tensorflow as tf

        images = tensors[self.name]
        if self.options.data_format == "channels_first" and self.chain:
            *leading, rows, columns, channels = range(len(images.shape))
            images = tf.transpose(images, [*leading, channels, rows, columns])
        return images

    def show(self, values: Sequence[Any], samples: Sequence[Sample]) -> None:
        images = np.stack(values)
        if self.feature.is_flat:
            # A grey square is the shape that flattened digits had.
            side = math.isqrt(images.shape[1] - 1) + 1
            images = np.pad(images, [(0, 0), (0, side * side - images.shape[1])], "minimum")
            images = images.reshape(-1, side, side, 1)
        elif self.options.data_format == "channels_first":
            images = np.moveaxis(images, 1, -1)
        if images.dtype != np.uint8:
            images = np.nan_to_num(images, posinf=0, neginf=0)
            black, white = self._black_and_white(images)
            images = np.rint((images - black) * (255 / (white - black))).clip(0, 255)
        for image, sample in zip(images.astype(np.uint8), samples, strict=True):
            sample.pictures.append(image.repeat(3 // image.shape[2], axis=2))
            sample.picture_names.append(self.name)

    def _black_and_white(self, images: np.ndarray) -> tuple[Any, Any]:
        """The values that stand for black and for white in these images."""
        scaling = [step for step in self.options.preprocess if step.gives_floats is not None]
        if scaling and self.feature.layout["encoding"] != "float32":
            black, white = _levels_after(scaling, images.shape[1:])
            slack = (white - black) / 20
            # Scaling that differs from image to image has no one black and white.
            if ((slack > 0) & (images >= black - slack) & (images <= white + slack)).all():
                return black, white
        least, most = float(images.min()), float(images.max())
        if least >= 0 and most <= 255:
            return 0, 255 if most > 1 else 1
        return least, most if most > least else least + 1


def _levels_after(steps: list[Any], shape: tuple[int, ...]) -> np.ndarray:
    """What these steps, of whichever library, make of a black image and of a white one."""
    chain = Chain([], steps, training=False, size=(shape[0], shape[1]), resize="stretch")
    plain = [{"id": "", "image": np.full(shape, level, np.uint8)} for level in (0, 255)]
    results = np.empty((2, *shape), np.float32)
    with np.errstate(all="ignore"):
        list(chain.run(map(chain.prepare, plain), [0, 0], results, lambda _: plain[0]))
    return results[:, shape[0] // 2, shape[1] // 2]
