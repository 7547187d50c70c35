"""A class for each pixel of an image.

A source of the task "segmentation" yields `{"image": ..., "mask": ...}`, where the mask is any
value that `Mask` describes, and inherits `MaskOptions` for `ignore_id`. It decodes nothing.

- Its class names are `Plan.class_names` (`FileSource.declared_classes`), one for each id from 0.
  A source that gives objects to paint puts "background" first, and labels them by name or by id.
- Its colour table is `{"colors": {name or id: (red, green, blue)}}` in `Plan.settings`
  (`FileSource.settings`). The colour under the id 255 is ignored.
- Beside objects to paint, an example may have "_size" and "_exif", as it may beside boxes.
"""

import contextlib
import dataclasses
import functools
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Annotated, Any, NamedTuple

import cv2
import numpy as np
import pyarrow as pa
import pydantic
import xxhash

from kerasrec.augment.chain import Chain
from kerasrec.augment.scene import Example
from kerasrec.core.errors import OptionError, listed
from kerasrec.core.mask_options import MaskOptions
from kerasrec.core.pipeline_options import PipelineOptions
from kerasrec.core.problems import Problem, Unusable
from kerasrec.core.source_options import ClassNames
from kerasrec.features import mask_frames, mask_pixels
from kerasrec.features.feature import (
    Arrays,
    Batcher,
    Column,
    Feature,
    Field,
    Fitted,
    FoundClasses,
    Getters,
    LateLabels,
    Layout,
    Statistics,
    own_copy,
    strings,
)
from kerasrec.features.image import FittedImage
from kerasrec.features.image_checks import Picture
from kerasrec.features.labels import NOT_CHOSEN, Label, LabelRule, Labels
from kerasrec.features.mask_classes import Census, Key, Share
from kerasrec.features.mask_moves import MaskMoves
from kerasrec.features.mask_pixels import UNPAINTED
from kerasrec.features.sample import Sample
from kerasrec.records import writing

_MOST_CLASSES = 32_767
_USUAL_FILE_BYTES = 20_000
# Rows that repeat the one above become zeros, which pack well and unpack fastest.
_PNG = (
    *(cv2.IMWRITE_PNG_FILTER, cv2.IMWRITE_PNG_FILTER_UP),
    *(cv2.IMWRITE_PNG_COMPRESSION, 3, cv2.IMWRITE_PNG_STRATEGY, cv2.IMWRITE_PNG_STRATEGY_RLE),
)

_Level = Annotated[int, pydantic.Field(ge=0, le=255)]
_Colours = dict[int | str, tuple[_Level, _Level, _Level]]


class _Packed(NamedTuple):
    """A `Drawing` while it waits for the classes."""

    positions: bytes
    shape: tuple[int, ...]
    dtype: np.dtype
    keys: dict[int, Key]


class _Facts(NamedTuple):
    place: str
    shares: list[Share]
    # The colour of each index that is used.
    palette: dict[int, bytes]


@dataclasses.dataclass
class _Checked:
    """One mask. `rescale` swaps `given` for the last two."""

    given: Any
    place: str
    packed: Any = None
    facts: Any = None


class FittedMask(MaskMoves, Fitted):
    options = frozenset({"label_mode"})
    counted = "pixels"
    image: FittedImage

    @property
    def ignore_id(self) -> int:  # type: ignore[override]
        return int(self.layout["ignore_id"])

    @functools.cached_property
    def dtype(self) -> np.dtype:
        """The narrowest that holds every id."""
        if self.ignore_id < 0:
            return np.dtype(np.int16)
        return np.min_scalar_type(max(self.ignore_id, len(self.class_names) - 1))

    @functools.cached_property
    def _ids(self) -> dict[Key, int]:
        """The class of each value that has one."""
        rule, count = LabelRule(self.class_names), len(self.class_names)
        ids = {
            (kind, value): int(rule.clean(label)) for kind, value, label in self.layout["values"]
        }
        if count > _MOST_CLASSES:
            raise OptionError(f"The masks have {count:,} classes. The limit is {_MOST_CLASSES:,}.")
        if self.ignore_id in ids.values():
            raise OptionError(
                f"ignore_id={self.ignore_id} is also the id of the class "
                f"{self.class_names[self.ignore_id]!r}. Pass ignore_id=-1. To ignore a class, "
                "drop it with `class_map`."
            )
        return ids

    def to_records(self, content: list[_Packed], labels: Labels | None) -> dict[str, pa.Array]:
        files = []
        for data, shape, dtype, keys in content:
            size = shape[0] * shape[1] * dtype.itemsize
            positions = np.frombuffer(pa.decompress(data, size, "zstd"), dtype).reshape(shape)
            table = np.zeros(max(256, max(keys) + 1), self.dtype)
            table[list(keys)] = [self._ids.get(key, self.ignore_id) for key in keys.values()]
            mask = cv2.LUT(positions, table) if dtype == np.uint8 else table[positions]
            files.append(bytes(cv2.imencode(".png", mask.view(f"u{mask.itemsize}"), _PNG)[1]))
        return {self.name: pa.array(files, pa.large_binary())}

    def tfds_features(self) -> dict[str, Any]:
        described = writing.tfds_image(1)
        described["image"]["dtype"] = f"uint{8 * self.dtype.itemsize}"
        return {self.name: described}

    def summarise(self, facts: list[tuple[Any, np.ndarray]], sizes: np.ndarray) -> Statistics:
        counts, ids = [0] * (len(self.class_names) + 1), self._ids
        for masks, chosen in facts:
            for position in np.flatnonzero(chosen):
                for key, pixels, _ in masks[position].shares:
                    counts[ids.get(key, -1)] += pixels
        *counts, ignored = counts
        shares = [count / max(sum(counts), 1) for count in counts]
        return {
            "class_counts": counts,
            "class_shares": dict(zip(self.class_names, shares, strict=True)),
            "share_ignored": ignored / (ignored + sum(counts)),
        }

    def spec(self) -> dict[str, Any]:
        return strings(self.name)

    def getters(self, parsed: Arrays) -> Getters:
        def mask(position: int) -> np.ndarray:
            data = np.frombuffer(parsed[self.name][position], np.uint8)
            return np.asarray(cv2.imdecode(data, cv2.IMREAD_UNCHANGED)).view(self.dtype)

        return {self.name: mask}

    def batcher(self, options: PipelineOptions, chain: Chain | None) -> Batcher:
        assert chain is not None
        return _MaskBatcher(self, options, chain)

    def remark(self, statistics: Statistics) -> list[str]:
        shares = sorted(statistics["class_shares"].items(), key=lambda each: -each[1])
        named = [f"{name} {share:.1%}" for name, share in shares if share]
        return [f"pixels: {', '.join(named[:20])}{', ...' * (len(named) > 20)}"]

    def figures(self, statistics: Statistics) -> dict[str, str]:
        return {"ignored pixels": f"{statistics['share_ignored']:.1%}"}


class Mask(MaskOptions, Feature):
    """A class for each pixel of the example's first image.

    The value is a path, the bytes of a file, an array or a Pillow image. It may hold ids (grey,
    16-bit, or a palette's indices), two values such as 0 and 255, or colours. What the values mean
    is decided over the whole dataset, and `info.how_read` tells it.

    The value may also be objects to paint, as `{"objects": [(label, shape), ...]}`. They are
    painted in order over class 0, which should be named "background". A label is a name or an id,
    or None for pixels to ignore, such as a crowd's. A shape is a COCO run-length dict, an array
    that is not 0 inside it, or `{"polygons": [[x, y, x, y, ...], ...]}`, in pixels unless that
    dict has `"relative": True`. None, or the path of no file, is the problem "missing mask".

    A batch holds `int32 [B, H, W]`. For a target, `label_mode` may ask for one-hot or binary masks.
    Padding, and whatever a step uncovers, is `ignore_id`.

    Args:
        class_names: The name of each id, or a file of one name a line.
        ignore_id: The id of the pixels that belong to no class.
        colors: The (red, green, blue) of each class, by its name or id, for masks in colour. The
            colour under `ignore_id` is ignored.

    Example:
        ```python
        kerasrec.features.Mask(colors={"ground": (0, 0, 0), "road": (128, 64, 128)})
        ```
    """

    class_names: ClassNames | None = None
    colors: _Colours | None = None

    fitted_class = FittedMask
    has_classes = lies_on_image = has_late_labels = True

    def __init__(
        self,
        class_names: Sequence[str] | str | None = None,
        *,
        ignore_id: int = 255,
        colors: Mapping[Any, Sequence[int]] | None = None,
    ) -> None:
        super().__init__(class_names=class_names, ignore_id=ignore_id, colors=colors)

    def join(self, features: Sequence[Feature]) -> None:
        image = next((each for each in features if each.is_image), None)
        if image is None:
            raise OptionError("`Mask` needs an `Image` to lie on. Declare one.")
        if any(each.ignore_id != self.ignore_id for each in features if isinstance(each, Mask)):
            raise OptionError("The masks of one builder must have the same `ignore_id`.")
        self._image = image
        # Boxes have their own evidence of the frame, so with them a mask only follows.
        self._may_turn = not any(each.lies_on_image and each.has_sizes for each in features)
        self._table: dict[int, Label | None] = {}
        for label, (red, green, blue) in (self.colors or {}).items():
            meant = None if label in (self.ignore_id, 255) else label
            if self._table.setdefault(red << 16 | green << 8 | blue, meant) != meant:
                raise OptionError(f"Two classes have the colour {red, green, blue}. Change one.")

    def snapshot(self, example: Example) -> int:
        mask = example.get(self.name)
        if isinstance(mask, Mapping) and "objects" in mask:
            objects = mask["objects"]
            objects = list(objects) if isinstance(objects, Iterable) else objects
            example[self.name] = {"objects": own_copy(objects)}
        elif isinstance(mask, bytearray | memoryview):
            example[self.name] = bytes(mask)
        elif hasattr(mask, "getexif"):
            # A copy forgets that it was a JPEG.
            example[self.name] = mask.copy()
            example[self.name].format = mask.format
        else:
            return super().snapshot(example)
        return _USUAL_FILE_BYTES

    def relabel(self, example: Example, choose: Callable[[Any], Any]) -> bool:
        """An object that is not chosen is not painted. Pixels must wait for `late_labels`."""
        if isinstance(mask := example.get(self.name), Mapping):
            with contextlib.suppress(Unusable):
                objects = mask_pixels.objects_of(mask)
                kept = [o for o in objects if o[0] is None or choose(o[0]) is not NOT_CHOSEN]
                example[self.name] = {"objects": kept}
        return True

    def check(self, example: Example, values: Example, problems: list[Problem]) -> _Checked:
        mask = example[self.name]
        is_path = isinstance(mask, str | os.PathLike)
        place = os.fspath(mask) if is_path else self._image.place_of(example)

        def report(kind: str, message: str, action: Any) -> None:
            problems.append(Problem(place, kind, message, action))

        if isinstance(mask, Mapping):
            objects = mask_pixels.objects_of(mask)
            given = mask_frames.Painting(objects, example.get("_size"), example.get("_exif"))
            return _Checked((given, report), place)
        drawing = mask_pixels.read(mask, list(self._table))
        if drawing.repair:
            report("mask saved as JPEG", drawing.repair, "repaired")
        return _Checked((drawing, report), place)

    def explain(self, example: Example, fault: Unusable) -> str:
        mask, message = example.get(self.name), super().explain(example, fault)
        path = os.fspath(mask) if isinstance(mask, str | os.PathLike) else ""
        return message if path in message else f"{path}: {message}"

    def align(self, value: _Checked, picture: Picture, exif: str) -> None:
        given, report = value.given
        value.given = mask_frames.align(given, picture, exif, self._may_turn, value.place, report)

    def rescale(self, value: _Checked, picture: Picture) -> None:
        drawing, value.given = value.given, None
        if drawing.positions.shape != picture.shape[:2]:
            size, nearest = picture.shape[1::-1], cv2.INTER_NEAREST_EXACT
            drawing.positions = cv2.resize(drawing.positions, size, interpolation=nearest)
        (pixels, inner), positions = drawing.counts(), drawing.positions
        keys = {n: (drawing.kind, drawing.values[n]) for n in np.flatnonzero(pixels).tolist()}
        data = pa.compress(positions.reshape(-1).view(np.uint8), "zstd", asbytes=True)
        value.packed = _Packed(data, positions.shape, positions.dtype, keys)
        shares = [Share(key, int(pixels[n]), int(inner[n])) for n, key in keys.items()]
        palette = {n: drawing.palette[3 * n : 3 * n + 3] for n in keys if drawing.palette}
        value.facts = _Facts(value.place, shares, palette)

    def digests(self, values: list[_Checked]) -> Iterable[int]:
        return (xxhash.xxh3_64_intdigest(ascii(each.packed).encode()) for each in values)

    def collect(self, values: list[_Checked]) -> Column:
        return Column([each.packed for each in values], [each.facts for each in values])

    def find_classes(self, facts: list[Any], declared: Sequence[str]) -> FoundClasses:
        masks = [mask.shares for chunk in facts for mask in chunk]
        self._reading = Census(masks, declared, self._table, self.ignore_id).reading()
        return FoundClasses(self._reading.names, ("object", UNPAINTED) in self._reading.meanings)

    def late_labels(self, facts: list[Any], choose: Callable[[Any], Any]) -> LateLabels:
        reading, faults, dropped = self._reading, {}, []
        self._labels: dict[Key, Label] = {}
        for key, meaning in reading.meanings.items():
            is_class = isinstance(meaning, Label)
            try:
                if (label := choose(meaning) if is_class else meaning) is NOT_CHOSEN:
                    dropped.append(meaning)
                elif label is not None:
                    self._labels[key] = self.rule.clean(label)
            except Unusable as fault:
                faults[key] = fault
        found = LateLabels([], [], [], [self.lead_of(line) for line in reading.how_read])
        if dropped:
            line = "The pixels of the classes that were not chosen are ignored."
            found.how_read.append(self.lead_of(line))
        for masks in facts:
            keys = [[share.key for share in mask.shares] for mask in masks]
            labels = [{self._labels[k]: 0 for k in own if k in self._labels} for own in keys]
            lengths = np.array([*map(len, labels)], np.int32)
            found.labels.append(Labels.of([each for own in labels for each in own], lengths))
            first_faults = [next((faults[k] for k in own if k in faults), None) for own in keys]
            found.refused.append(np.array([each is not None for each in first_faults], bool))
            found.problems.append([])
            for mask, own, fault in zip(masks, keys, first_faults, strict=True):
                if fault:
                    found.problems[-1].append(Problem(mask.place, fault.kind, fault.message))
                elif blends := reading.blends.intersection(own):
                    is_cut = reading.meanings[blends.pop()] is not None
                    outcome = "given the nearer of its two classes" if is_cut else "ignored"
                    message = (
                        f"the mask has blended values, as smoothing leaves at edges. They are "
                        f"{outcome}. Resize and save masks without smoothing."
                    )
                    found.problems[-1].append(
                        Problem(mask.place, "blended mask", message, "repaired")
                    )
        return found

    def lead_of(self, line: str) -> str:
        return f"{self.name}: {line}" if self.entry.prefix else line

    def doubts(self, facts: list[Any]) -> list[tuple[str, str]]:
        indices: dict[bytes, dict[int, str]] = {}
        for mask in (mask for chunk in facts for mask in chunk):
            if len({*mask.palette.values()}) == len(mask.palette):
                for index, colour in mask.palette.items():
                    indices.setdefault(colour, {}).setdefault(index, mask.place)
        for places in (places for places in indices.values() if len(places) > 1):
            message = (
                f"one colour has different indices in the palettes of {listed(places.values(), 3)}"
                ", and the indices are read as the classes. If the colours are the classes, save "
                "the masks as RGB."
            )
            return [*self._reading.doubts, ("differing palettes", message)]
        return self._reading.doubts

    def fit(self, facts: list[Any], train_sizes: np.ndarray, tallies: Iterable[Any]) -> Layout:
        values = [[*key, label] for key, label in self._labels.items()]
        return Layout({"ignore_id": self.ignore_id, "values": values})


class _MaskBatcher(Batcher):
    """Masks stay narrow until `finish`, so that the cache and each copy are small."""

    feature: FittedMask

    def __init__(self, feature: FittedMask, options: PipelineOptions, chain: Chain) -> None:
        super().__init__(feature, options)
        self._mode = options.label_mode if feature.entry.is_target else "int"
        self._count = len(feature.class_names)
        self._axis = -3 if options.data_format == "channels_first" else -1
        if self._mode == "binary" and self._count != 2:
            holder = f"`{self.name}`" if feature.prefix else "the data"
            raise OptionError(
                f'label_mode="binary" needs 2 classes, and {holder} has {self._count}. '
                'Use "int" or "categorical".'
            )
        self.fields = {self.name: Field(chain.size, feature.dtype)}
        self.bytes_in_hand = feature.image.usual_pixels * feature.dtype.itemsize

    def finish(self, tensors: Mapping[str, Any]) -> Any:
        import tensorflow as tf

        masks, ignore_id = tf.cast(tensors[self.name], tf.int32), self.feature.ignore_id
        if self._mode == "binary":
            return tf.expand_dims(tf.cast(masks == 1, tf.float32), self._axis)
        if self._mode == "categorical":
            masks = tf.where(masks == ignore_id, -1, masks) if ignore_id < self._count else masks
            return tf.one_hot(masks, self._count, axis=len(masks.shape) + 1 + self._axis)
        return masks

    def show(self, values: Sequence[Any], samples: Sequence[Sample]) -> None:
        for value, sample in zip(values, samples, strict=True):
            if self._mode == "binary":
                ids = value.squeeze(self._axis).astype(np.int32)
            elif self._mode == "categorical":
                ids = np.where(value.any(self._axis), value.argmax(self._axis), -1)
            else:
                ids = np.where(value == self.feature.ignore_id, -1, value)
            sample.class_maps.append((ids, self.feature.class_names))
