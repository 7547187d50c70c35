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
import os
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import cv2
import numpy as np
import PIL.Image
import pyarrow as pa
import xxhash

from kerasrec.augment.chain import Chain
from kerasrec.augment.resample import resample
from kerasrec.augment.scene import Dense, Example, Scene, Tile
from kerasrec.augment.warp import Warp
from kerasrec.core.errors import DataError, OptionError, brief, listed
from kerasrec.core.mask_options import Colours, MaskOptions
from kerasrec.core.pipeline_options import PipelineOptions
from kerasrec.core.problems import Action, Problem, Unusable
from kerasrec.core.source_options import ClassNames
from kerasrec.features import mask_pixels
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
from kerasrec.features.labels import NOT_CHOSEN, Label, Labels
from kerasrec.features.mask_classes import Census, Key, Tally
from kerasrec.features.mask_pixels import UNPAINTED, Painting
from kerasrec.features.sample import Sample
from kerasrec.interop.warning_place import warn
from kerasrec.records import writing

_MOST_CLASSES = 32_767
_USUAL_FILE_BYTES = 20_000
# Rows that repeat the one above become zeros, which pack well and unpack fastest.
_PNG = (
    *(cv2.IMWRITE_PNG_FILTER, cv2.IMWRITE_PNG_FILTER_UP),
    *(cv2.IMWRITE_PNG_COMPRESSION, 3, cv2.IMWRITE_PNG_STRATEGY, cv2.IMWRITE_PNG_STRATEGY_RLE),
)


class _Packed(NamedTuple):
    """A `Drawing` while it waits for the classes."""

    positions: bytes
    shape: tuple[int, ...]
    dtype: np.dtype
    keys: dict[int, Key]


@dataclasses.dataclass
class _Checked:
    """One mask. It is a `Painting` or a `Drawing`, until `rescale` packs it and counts it."""

    mask: Any
    place: str
    problems: list[Problem]
    # The pixels and the inner pixels of each value.
    counts: Any = None

    def report(self, kind: str, message: str, action: Action) -> None:
        self.problems.append(Problem(self.place, kind, message, action))


class FittedMask(Dense, Fitted):
    """A mask is stored as a PNG of ids. No step interpolates it."""

    options = frozenset({"label_mode"})
    counted = "pixels"
    image: FittedImage

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self.ignore_id = self.layout["ignore_id"]
        self._ids = {(kind, value): number for kind, value, number in self.layout["values"]}
        # The narrowest that holds every id.
        largest = max(self.ignore_id, len(self.class_names) - 1)
        self.dtype = np.dtype(np.int16) if self.ignore_id < 0 else np.min_scalar_type(largest)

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
        totals = [0] * (len(self.class_names) + 1)
        for tally, chosen in facts:
            pixels = tally.pixels * np.repeat(chosen, tally.keys.lengths)
            for key, count in tally.totals(pixels).items():
                totals[self._ids.get(key, -1)] += count
        *counts, ignored = totals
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

    def warp(self, scene: Scene, warp: Warp) -> None:
        mask = scene.example[self.name]
        moved = np.empty((scene.height, scene.width), mask.dtype)
        resample(mask[:, :, None], warp, moved[:, :, None], is_mask=True, uncovered=self.ignore_id)
        scene.example[self.name] = moved

    def remap(self, scene: Scene, origins: np.ndarray, is_shown: np.ndarray) -> None:
        if not is_shown.any() and np.ptp(scene.image, axis=(0, 1)).any():
            raise ValueError("it changes the values of segmentation masks, so they cannot follow")
        mask, (x, y) = scene.example[self.name], origins.astype(np.intp).transpose(2, 0, 1)
        moved = mask[y.clip(0, mask.shape[0] - 1), x.clip(0, mask.shape[1] - 1)]
        moved[~is_shown] = self.ignore_id
        scene.example[self.name] = moved

    def follows(self, mixing: str) -> bool:
        return mixing in ("tile", "paste")

    def tile(self, scene: Scene, parts: Sequence[tuple[Scene, Tile]]) -> None:
        dtype = scene.example[self.name].dtype
        canvas = np.full((scene.height, scene.width), self.ignore_id, dtype)
        for part, (left, top, right, bottom) in parts:
            canvas[top:bottom, left:right] = part.example[self.name]
        scene.example[self.name] = canvas

    def paste(self, scene: Scene, other: Scene, region: tuple[slice, slice], weight: float) -> None:
        mask = scene.example[self.name] = scene.example[self.name].copy()
        mask[region] = other.example[self.name][region]

    def accept(self, before: Example, after: Example, scene: Scene | None) -> None:
        assert scene is not None
        mask, size = np.asarray(after[self.name]), (scene.height, scene.width)
        if mask.dtype.kind not in "buif" or mask.shape not in (size, (*size, 1)):
            found = f"shape {mask.shape}" if mask.ndim else brief(after[self.name])
            raise ValueError(
                f"{self.name!r} has {found}, but must have the image's {size}. Change both together"
            )
        count = len(self.class_names)
        is_valid = ((mask >= 0) & (mask < count)) | (mask == self.ignore_id)
        if mask.dtype.kind == "f":
            is_valid &= mask % 1 == 0
        if not is_valid.all():
            raise ValueError(
                f"{self.name!r} must hold class ids from 0 to {count - 1}, or {self.ignore_id} "
                f"where it is ignored, not {listed(np.unique(mask[~is_valid]).tolist(), 5)}. Move "
                "a mask by nearest neighbour"
            )
        after[self.name] = np.ascontiguousarray(mask.reshape(size), before[self.name].dtype)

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
    colors: Colours | None = None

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
        mask: Any = example.get(self.name)
        if isinstance(mask, Mapping) and "objects" in mask:
            objects = mask["objects"]
            objects = list(objects) if isinstance(objects, Iterable) else objects
            example[self.name] = {"objects": own_copy(objects)}
        elif isinstance(mask, bytearray | memoryview):
            example[self.name] = bytes(mask)
        elif isinstance(mask, PIL.Image.Image):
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
        if isinstance(mask, Mapping):
            objects = mask_pixels.objects_of(mask)
            painting = Painting(objects, example.get("_size"), example.get("_exif"))
            return _Checked(painting, place, problems)
        value = _Checked(mask_pixels.read(mask, list(self._table)), place, problems)
        if value.mask.repair:
            value.report("mask saved as JPEG", value.mask.repair, "repaired")
        return value

    def explain(self, example: Example, fault: Unusable) -> str:
        mask, message = example.get(self.name), super().explain(example, fault)
        path = os.fspath(mask) if isinstance(mask, str | os.PathLike) else ""
        return message if path in message else f"{path}: {message}"

    def align(self, value: _Checked, picture: Picture, exif: str) -> None:
        try:
            value.mask = mask_pixels.align(value.mask, picture, exif, self._may_turn, value.report)
        except Unusable as fault:
            if not isinstance(value.mask, Painting):
                fault.message = self.explain({self.name: value.place}, fault)
            raise

    def rescale(self, value: _Checked, picture: Picture) -> None:
        drawing = value.mask
        if drawing.positions.shape != picture.shape[:2]:
            size, nearest = picture.shape[1::-1], cv2.INTER_NEAREST_EXACT
            drawing.positions = cv2.resize(drawing.positions, size, interpolation=nearest)
        counts, positions = np.stack(drawing.counts()), drawing.positions
        used = np.flatnonzero(counts[0])
        keys = {n: (drawing.kind, drawing.values[n]) for n in used.tolist()}
        data = pa.compress(positions.reshape(-1).view(np.uint8), "zstd", asbytes=True)
        value.mask = _Packed(data, positions.shape, positions.dtype, keys)
        value.counts = counts[:, used]

    def digests(self, values: list[_Checked]) -> Iterable[int]:
        return (xxhash.xxh3_64_intdigest(ascii(each.mask).encode()) for each in values)

    def collect(self, values: list[_Checked]) -> Column:
        masks = [each.mask for each in values]
        lengths = np.array([len(mask.keys) for mask in masks], np.int32)
        keys = Labels.of([key for mask in masks for key in mask.keys.values()], lengths)
        counts = np.hstack([np.empty((2, 0), np.int64), *(each.counts for each in values)])
        return Column(masks, Tally([each.place for each in values], keys, *counts))

    def find_classes(
        self, facts: list[Any], declared: Sequence[str], mapped: Collection[str]
    ) -> FoundClasses:
        self._census = Census(facts, declared, self._table, self.ignore_id, mapped)
        return FoundClasses(self._census.names, ("object", UNPAINTED) in self._census.meanings)

    def late_labels(self, facts: list[Any], choose: Callable[[Any], Any]) -> LateLabels:
        how_read, faults = dict.fromkeys(self._census.how_read), {}
        self._labels: dict[Key, Label] = {}
        for key, meaning in self._census.meanings.items():
            try:
                label = choose(meaning) if isinstance(meaning, Label) else meaning
                if label is NOT_CHOSEN:
                    how_read["The pixels of the classes that were not chosen are ignored."] = None
                elif label is not None:
                    self._labels[key] = self.rule.clean(label)
            except Unusable as fault:
                faults[key] = fault
        lead = f"{self.name}: " if self.entry.prefix else ""
        found = LateLabels([], [], [], [lead + line for line in how_read])
        for tally in facts:
            labels, refused, problems = [], [], []
            for place, keys in tally.by_mask():
                labels.append({self._labels[key]: None for key in keys if key in self._labels})
                wrong = [faults[key] for key in keys if key in faults]
                refused.append(bool(wrong))
                if wrong:
                    problems.append(Problem(place, wrong[0].kind, lead + wrong[0].message))
                elif blends := self._census.blends.intersection(keys):
                    is_cut = self._census.meanings[blends.pop()] is not None
                    message = (
                        "the mask has blended values, as smoothing leaves at edges. They are "
                        f"{'given the nearer of its two classes' if is_cut else 'ignored'}. "
                        "Resize and save masks without smoothing."
                    )
                    problems.append(Problem(place, "blended mask", message, "repaired"))
            lengths = np.array([*map(len, labels)], np.int32)
            found.labels.append(Labels.of([each for own in labels for each in own], lengths))
            found.refused.append(np.array(refused, bool))
            found.problems.append(problems)
        return found

    def with_class_ids(self, labels: Labels, class_ids: Mapping[Label, int]) -> Labels:
        self._class_ids = class_ids
        return super().with_class_ids(labels, class_ids)

    def doubts(self, facts: list[Any]) -> list[tuple[str, str]]:
        return self._census.doubts

    def fit(self, facts: list[Any], train_sizes: np.ndarray, tallies: Iterable[Any]) -> Layout:
        ids = self._class_ids
        if not ids:
            raise DataError("Every pixel of the masks is ignored. Check them, and `ignore_id`.")
        if max(ids.values()) >= _MOST_CLASSES:
            raise OptionError(f"The masks have over {_MOST_CLASSES:,} classes, which is the limit.")
        if self.ignore_id in ids.values():
            raise OptionError(
                f"ignore_id={self.ignore_id} is also the id of a class. Pass ignore_id=-1. To "
                "ignore a class, drop it with `class_map`."
            )
        values = [[*key, ids[label]] for key, label in self._labels.items() if label in ids]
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
        has_ignored = any(each["share_ignored"] for each in feature.statistics.values())
        if self._mode == "binary" and has_ignored:
            warn(
                'label_mode="binary" cannot mark ignored pixels, and these masks have some, so '
                'they count as class 0. To leave them out of the loss, use "int" or "categorical".'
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
