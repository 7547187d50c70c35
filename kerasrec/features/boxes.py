"""The objects in an image: their boxes and labels, and any masks, keypoints and further fields."""

import contextlib
import dataclasses
import functools
import json
import math
import re
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import Annotated, Any, NamedTuple

import numpy as np
import pyarrow as pa
import pydantic
import xxhash

from kerasrec.augment.chain import Chain
from kerasrec.augment.packed_masks import PackedMasks
from kerasrec.augment.scene import Example
from kerasrec.core.boxes import BoxFormat, from_xyxy, to_xyxy
from kerasrec.core.errors import DataError, OptionError, brief, listed, unknown
from kerasrec.core.keypoint_options import MOST_KEYPOINTS, FlipIndices
from kerasrec.core.pipeline_options import PipelineOptions
from kerasrec.core.problems import Action, Problem, Unusable
from kerasrec.core.source_options import ClassNames
from kerasrec.features import box_checks, keypoints, masks
from kerasrec.features.box_moves import BoxMoves
from kerasrec.features.feature import (
    Arrays,
    Batcher,
    Column,
    Fault,
    Feature,
    Field,
    Fitted,
    Getters,
    Layout,
    Packed,
    Statistics,
    active_steps,
    missing_key,
    own_copy,
)
from kerasrec.features.image import FittedImage
from kerasrec.features.image_checks import Picture
from kerasrec.features.keypoint_moves import KeypointMoves
from kerasrec.features.labels import NOT_CHOSEN, Label, Labels, is_missing_value
from kerasrec.features.sample import Histogram, Plot, Sample, SizeScatter
from kerasrec.interop.warning_place import warn
from kerasrec.records import writing
from kerasrec.records.columns import offsets_of

_OWN_KEYS = ("boxes", "labels", "masks")
_LONGEST_ID = 255
# A further field is stored under one of these and its name.
_PER_OBJECT, _PER_IMAGE = "object_", "extra_"
_ARROW_TYPES = {"int64": pa.int64(), "float32": pa.float32(), "string": pa.large_binary()}
_ABSENT = {"int64": 0, "float32": 0.0, "string": b""}
# By stored key: the dtype, and a list (per object) or one value (per image).
_Fields = dict[str, tuple[str, Any]]
_PointNames = Annotated[list[str], pydantic.Field(min_length=1, max_length=MOST_KEYPOINTS)]


class _Facts(NamedTuple):
    """The key and dtype of each field in a chunk, and each example's K (or 0) and own id."""

    dtypes: set[tuple[str, str]]
    point_counts: list[int]
    image_ids: np.ndarray


@dataclasses.dataclass
class _Annotation:
    """One example's objects while they are checked. Sizes are height and width."""

    given: Mapping[str, Any]
    boxes: np.ndarray
    declared_size: box_checks.Size | None
    report: box_checks.Report
    # By each box's position in `given`, until the unusable boxes are dropped.
    labels: dict[int, Label]
    exif: str | None = None
    image_id: int | str | None = None
    image_size: tuple[int, ...] = ()
    drawn_size: tuple[float, ...] = ()
    fields: _Fields = dataclasses.field(default_factory=dict)


class FittedBoxes(BoxMoves, Fitted):
    options = frozenset({"bounding_box_format", "target_format", "max_boxes", "extra_fields"})
    counted = "boxes"
    image: FittedImage

    @property
    def class_key(self) -> str:
        return f"{self.prefix}labels"

    @functools.cached_property
    def per_object(self) -> dict[str, str]:  # type: ignore[override]
        """The dtype of each further field that a batch can have for each box."""
        own = {"masks": "uint8", "keypoints": "float32"}.items()
        return self.numbers(_PER_OBJECT) | {k: t for k, t in own if k in self.layout["fields"]}

    @functools.cached_property
    def keypoints(self) -> KeypointMoves | None:  # type: ignore[override]
        names = self.layout.get("keypoint_names")
        return KeypointMoves(names, self.layout["flip_idx"]) if names else None

    @property
    def point_shape(self) -> tuple[int, int]:
        return len(self.layout["keypoint_names"]), 3

    def numbers(self, kind: str) -> dict[str, str]:
        return {
            key.removeprefix(kind): dtype
            for key, dtype in self.layout["fields"].items()
            if key.startswith(kind) and dtype != "string"
        }

    def to_records(
        self, content: list[tuple[np.ndarray, _Fields]], labels: Labels | None
    ) -> dict[str, pa.Array]:
        assert labels is not None
        rows = offsets_of(labels.lengths)
        corners = np.concatenate([boxes for boxes, _ in content]).ravel()
        columns = {
            self.name: pa.LargeListArray.from_arrays(rows * 4, corners),
            self.class_key: pa.LargeListArray.from_arrays(rows, labels.ids),
        }
        for key, dtype in self.layout["fields"].items():
            if key == "keypoints":
                columns[self.prefix + key] = self._point_column(content, rows)
                continue
            arrow_type = _ARROW_TYPES[dtype]
            if key.startswith(_PER_IMAGE):
                values = [fields.get(key, (dtype, _ABSENT[dtype]))[1] for _, fields in content]
            else:
                values = [_values_by_box(*each, key, dtype) for each in content]
                arrow_type = pa.list_(arrow_type)
            columns[self.prefix + key] = pa.array(values).cast(arrow_type, safe=False)
        return columns

    def _point_column(self, content: list[tuple[np.ndarray, _Fields]], rows: Any) -> pa.Array:
        points = np.zeros((rows[-1], *self.point_shape), np.float32)
        for start, (boxes, fields) in zip(rows, content, strict=False):
            # An example with another K is no part of any split.
            if "keypoints" in fields and fields["keypoints"][1].shape[1:] == self.point_shape:
                points[start : start + len(boxes)] = fields["keypoints"][1]
        return pa.LargeListArray.from_arrays(rows * math.prod(self.point_shape), points.ravel())

    def tfds_features(self) -> dict[str, Any]:
        features = {
            self.name: writing.tfds_sequence(writing.tfds_tensor([4], "float32")),
            self.class_key: writing.tfds_sequence(writing.tfds_label(len(self.class_names))),
        }
        for key, dtype in self.layout["fields"].items():
            shape = [*self.point_shape] if key == "keypoints" else []
            one = writing.tfds_text() if dtype == "string" else writing.tfds_tensor(shape, dtype)
            is_one = key.startswith(_PER_IMAGE)
            features[self.prefix + key] = one if is_one else writing.tfds_sequence(one)
        return features

    def summarise(self, facts: list[tuple[Any, np.ndarray]], sizes: np.ndarray) -> Statistics:
        return {"num_boxes": int(sizes.sum()), "most_boxes": int(sizes.max())}

    def _field_names(self, wanted: Collection[str] | None) -> dict[str, str]:
        """The name of each wanted field (all, for None) by the key that it is stored under."""
        names = {key: key.partition("_")[2] or key for key in self.layout["fields"]}
        return {key: name for key, name in names.items() if wanted is None or name in wanted}

    def spec(self, wanted: Collection[str] | None = None) -> dict[str, Any]:
        import tensorflow as tf

        spec = {
            self.name: tf.io.RaggedFeature(tf.float32),
            self.class_key: tf.io.RaggedFeature(tf.int64),
        }
        for key in self._field_names(wanted):
            dtype, is_one = self.layout["fields"][key], key.startswith(_PER_IMAGE)
            spec[self.prefix + key] = (
                tf.io.FixedLenFeature([], dtype) if is_one else tf.io.RaggedFeature(dtype)
            )
        return spec

    def getters(self, parsed: Arrays, wanted: Collection[str] | None = None) -> Getters:
        bounds = parsed[f"{self.class_key}/splits"].tolist()
        shapes = parsed[f"{self.image.prefix}shape"]

        def getter(key: str, values: np.ndarray) -> Callable[[int], Any]:
            if key == "keypoints":
                values = values.reshape(-1, *self.point_shape)

            def span(at: int) -> np.ndarray:
                return values[bounds[at] : bounds[at + 1]].copy()

            if key == "masks":
                # Steps, which name what they want, get them packed.
                form: Any = np.array if wanted is None else PackedMasks.of
                return lambda at: form(masks.decode(list(span(at)), *shapes[at, :2].tolist()))
            if key.startswith(_PER_IMAGE):
                return (lambda at: values[at].decode()) if values.dtype == object else values.item
            if values.dtype == object:
                return lambda at: [value.decode() for value in span(at)]
            return span

        names = self._field_names(wanted).items()
        return {
            self.name: getter("boxes", parsed[self.name].reshape(-1, 4)),
            "labels": getter("labels", parsed[self.class_key].astype(np.int32)),
            **{name: getter(key, parsed[self.prefix + key]) for key, name in names},
        }

    def batcher(self, options: PipelineOptions, chain: Chain | None) -> Batcher:
        assert chain is not None
        return _BoxBatcher(self, options, chain)

    @property
    def revealing_options(self) -> dict[str, Any]:
        drawn = [key for key in ("masks", "keypoints") if key in self.layout["fields"]]
        return {"extra_fields": drawn, "target_format": "dict"} if drawn else {}

    def remark(self, statistics: Statistics) -> list[str]:
        points = f" of {len(self.keypoints.names):,} keypoints" if self.keypoints else ""
        return [f"{statistics['num_boxes']:,} boxes{points}"]

    def figures(self, statistics: Statistics) -> dict[str, str]:
        return {
            "boxes": f"{statistics['num_boxes']:,}",
            "mean boxes per image": f"{statistics['num_boxes'] / statistics['num_examples']:.1f}",
            "most boxes per image": f"{statistics['most_boxes']:,}",
        }

    def plots(self, split: Statistics, sizes: np.ndarray | None) -> list[Histogram | SizeScatter]:
        return [] if sizes is None else [Histogram("Boxes per image", sizes, "boxes")]

    def plots_of_records(self, read: Callable[[dict[str, Any]], Iterable[Arrays]]) -> list[Plot]:
        boxes = np.concatenate([parsed[self.name] for parsed in read(self.spec(()))]).reshape(-1, 4)
        return [SizeScatter.of("Box sizes", (boxes[:, 2:] - boxes[:, :2])[:, ::-1])]


class Boxes(Feature):
    """The objects in the example's first image, each with a box and a class.

    The value is `{"boxes": [N, 4], "labels": [N]}`, or the boxes alone with "labels" beside them
    in the example. The dict that holds the labels may also hold `masks`, `keypoints`, and further
    numbers or strings for the image or for each box. `examples()` and steps see the second form.

    `keypoints` is `[N, K, 3]` of x, y and visibility, or `[N, K, 2]`. They are in pixels, or in
    shares of the image's sides if the boxes are.

    A batch holds `{"boxes": float32 [B, N, 4], "labels": int32 [B, N]}`, padded with -1.

    Args:
        box_format: The format in which `generate` gives boxes, by Keras's name.
        class_names: The name of each id, or a file of one name a line.
        keypoint_names: The name of each keypoint.
        flip_idx: For each keypoint, the index of the one that it swaps with when the image is
            flipped. It is needed only if the names do not show which are left and right.

    Example:
        ```python
        kerasrec.features.Boxes("rel_xyxy", class_names=["door", "window"])
        ```
    """

    box_format: BoxFormat = "xyxy"
    class_names: ClassNames | None = None
    keypoint_names: _PointNames | None = None
    flip_idx: FlipIndices | None = None

    fitted_class = FittedBoxes
    has_classes = has_sizes = lies_on_image = True
    # A source that has joined the keypoints of several classes may know that they do not.
    names_tell_pairs = True

    def __init__(
        self,
        box_format: str = "xyxy",
        *,
        class_names: Sequence[str] | str | None = None,
        keypoint_names: Sequence[str] | None = None,
        flip_idx: Sequence[int] | None = None,
    ) -> None:
        super().__init__(
            box_format=box_format,
            class_names=class_names,
            keypoint_names=keypoint_names,
            flip_idx=flip_idx,
        )
        if self.keypoint_names and self.flip_idx and len(self.flip_idx) != self._point_count:
            raise OptionError(
                f"`flip_idx` has {len(self.flip_idx)} entries, and there are {self._point_count} "
                f"keypoints: {listed(self.keypoint_names, 6)}. Give one index for each."
            )

    @property
    def _point_count(self) -> int:
        """K if it is declared, or else 0."""
        return len(self.keypoint_names or self.flip_idx or ())

    def keys(self) -> tuple[str, ...]:
        return self.name, "labels"

    def join(self, features: Sequence[Feature]) -> None:
        others = [each for each in features if each is not self]
        self._others = {"id", *(each.name for each in others)}
        self._all_keys = [key for each in features for key in each.keys()]  # noqa: SIM118
        if not any(each.is_image for each in others) or Boxes in map(type, others):
            raise OptionError("`Boxes` needs an `Image` to lie on, and only one may be declared.")
        for name in sorted({*self._others, self.name} & {"labels", "masks"}):
            raise OptionError(
                f"The name {name!r} belongs to the values of `Boxes`. Choose another."
            )

    def snapshot(self, example: Example) -> int:
        holder = example
        if isinstance(example.get(self.name), Mapping):
            holder = example[self.name] = dict(example[self.name])
        size = 0
        for key, value in holder.items():
            if key not in self._others and key != "_size":
                holder[key] = own_copy(value)
                size += getattr(value, "nbytes", 0)
        return size

    def relabel(self, example: Example, choose: Callable[[Any], Any]) -> bool:
        holder = example[self.name] if isinstance(example.get(self.name), Mapping) else example
        # Labels that are no sequence are for `check` to report.
        with contextlib.suppress(KeyError, TypeError):
            if not isinstance(holder["labels"], str | bytes):
                holder["labels"] = [*map(choose, holder["labels"])]
        return True

    def _given(self, example: Example) -> Mapping[str, Any]:
        """The boxes, labels and further fields, in whichever form they came."""
        value = example[self.name]
        if not isinstance(value, Mapping):
            if "labels" not in example:
                raise missing_key(example, "labels", self._all_keys)
            fields = {k: v for k, v in example.items() if k not in self._others and k != self.name}
            return {**fields, "boxes": value}
        if example.get("masks") is not None:
            raise Unusable("bad field", "`masks` lies beside the boxes' dict. Put it inside.")
        for key in _OWN_KEYS[:2]:
            if key not in value:
                raise missing_key(value, key, _OWN_KEYS[:2])
        for key in sorted(value.keys() & {*self._others, self.name} - {"boxes"}):
            raise Unusable("bad field", f"the field {key!r} has a name that is taken. Rename it.")
        return value

    def check(self, example: Example, values: Example, problems: list[Problem]) -> _Annotation:
        """A source may add "_size" (as declared), "_box_where" (places) and "_exif" (the frame)."""
        given = self._given(example)
        boxes = box_checks.as_boxes(given["boxes"])
        given = {**given, "labels": _per_object("labels", given["labels"], len(boxes))}
        labels: dict[int, Label] = {}

        def report(kind: str, message: str, action: Action, box: int | None) -> None:
            where, label = self.place_of(example), None
            if box is not None:
                if given["labels"][box] is NOT_CHOSEN:
                    return
                places = example.get("_box_where")
                where = places[box] if places else f"{where}, object {box + 1}"
                label = labels.get(box) if self.entry.leads else None
            problems.append(Problem(where, kind, message, action, label=label))

        size, exif = example.get("_size"), example.get("_exif")
        return _Annotation(given, boxes, size, report, labels, exif, own_image_id(given))

    def align(self, value: _Annotation, picture: Picture, exif: str) -> None:
        exif = value.exif or exif
        value.boxes, value.drawn_size = box_checks.align(
            picture, value.boxes, self.box_format, value.declared_size, exif, value.report
        )
        value.image_size = picture.shape[:2]

    def rescale(self, value: _Annotation, picture: Picture) -> None:
        given, count, size = value.given, len(value.boxes), picture.shape[:2]
        for position, raw in enumerate(given["labels"]):
            try:
                if is_missing_value(label := self.rule.clean(raw)):
                    raise Unusable("no label", f"the label is {label!r}, no class. Fill it in.")
                value.labels[position] = label
            except Unusable as fault:
                value.report(fault.kind, fault.message, "box left out", position)
        is_usable = box_checks.repair(value.boxes, value.image_size, value.report)
        kept = [position for position in value.labels if is_usable[position]]

        has_points = keypoints.are_points(given.get("keypoints"))
        plain = {**given, "keypoints": None} if has_points else given
        fields = value.fields = _further_fields(plain, count, kept)
        if has_points and (points := self._checked_points(value, kept, size)) is not None:
            fields["keypoints"] = ("float32", points)
        area, area_scale = f"{_PER_OBJECT}area", np.divide(size, value.drawn_size).prod()
        if fields.get(area, ["string"])[0] != "string" and area_scale != 1:
            fields[area] = ("float32", np.multiply(fields[area][1], area_scale).tolist())
        if given.get("masks") is not None:
            drawn = _per_object("masks", given["masks"], count)
            runs = [masks.encode(drawn[i], value.image_size, size, value.drawn_size) for i in kept]
            fields["masks"] = ("string", runs)
        scale = np.tile(np.divide(size, value.image_size)[::-1], 2)
        value.boxes = (value.boxes[kept] * scale).astype(np.float32)
        value.labels, value.given = {position: value.labels[position] for position in kept}, {}

    def _checked_points(
        self, value: _Annotation, kept: list[int], size: tuple[int, ...]
    ) -> np.ndarray | None:
        given = _per_object("keypoints", value.given["keypoints"], len(value.boxes))
        units = (1, 1) if self.box_format.startswith("rel_") else value.drawn_size
        own, scale = {i: given[i] for i in kept}, np.divide(value.image_size, units)[::-1]
        points = keypoints.checked(own, self._point_count, scale, value.image_size, value.report)
        if points is not None:
            points[..., :2] *= np.divide(size, value.image_size)[::-1]
        return points

    def label_of(self, example: Example, values: Example) -> Label | None:
        holder = example[self.name] if isinstance(example.get(self.name), Mapping) else example
        try:
            return self.rule.clean(next(iter(holder["labels"])))
        except (Unusable, KeyError, TypeError, StopIteration):
            return None

    def digests(self, values: list[_Annotation]) -> Iterable[int]:
        return (
            xxhash.xxh3_64_intdigest(each.boxes.tobytes() + ascii([*each.labels.values()]).encode())
            for each in values
        )

    def collect(self, values: list[_Annotation]) -> Column:
        counts = np.array([len(each.boxes) for each in values], np.int32)
        dtypes = {(key, dtype) for each in values for key, (dtype, _) in each.fields.items()}
        labels = Labels.of([label for each in values for label in each.labels.values()], counts)
        points = (each.fields.get("keypoints") for each in values)
        image_ids = np.array([json.dumps(each.image_id) for each in values], "S")
        facts = _Facts(dtypes, [each[1].shape[1] if each else 0 for each in points], image_ids)
        return Column([(each.boxes, each.fields) for each in values], facts, counts, labels)

    def side_tables(self, facts: _Facts) -> Arrays:
        """As JSON, since COCO's tools tell 7 from "7"."""
        return {"image_id": facts.image_ids}

    def misfits(self, facts: list[_Facts]) -> list[dict[int, Fault]]:
        usual = _usual_point_count(facts)
        remedy = f"and most have {usual}. Give every point, with a visibility of 0 if it is absent."
        return [
            {
                position: ("bad keypoints", f"its objects have {count} keypoints, {remedy}")
                for position, count in enumerate(chunk.point_counts)
                if count not in (0, usual)
            }
            for chunk in facts
        ]

    def fit(self, facts: list[Any], train_sizes: np.ndarray, tallies: Iterable[Any]) -> Layout:
        dtypes: dict[str, str] = {}
        # Sorted so that floats come last, and win over ints.
        for key, dtype in sorted(set().union(*(each.dtypes for each in facts)), reverse=True):
            if dtypes.get(key) == "string":
                raise DataError(
                    f"The field {key.partition('_')[2]!r} holds text in some examples and numbers "
                    "in others. Give one kind."
                )
            dtypes[key] = dtype
        layout: dict[str, Any] = {"fields": dict(sorted(dtypes.items()))}
        if "keypoints" in dtypes:
            if dtypes.keys() & {f"{_PER_OBJECT}keypoints", f"{_PER_IMAGE}keypoints"}:
                raise DataError(
                    "The field 'keypoints' holds points in some examples, and one number a box or "
                    "an image in others. Give [boxes, K, 3] in all."
                )
            names = self.keypoint_names or keypoints.placeholders(_usual_point_count(facts))
            by_name = keypoints.mirror_order(names) if self.names_tell_pairs else None
            layout |= {"keypoint_names": names, "flip_idx": self.flip_idx or by_name}
        return Layout(layout)


class _BoxBatcher(Batcher):
    """Pads with -1, and masks and keypoints with 0. Real boxes come first in each row."""

    feature: FittedBoxes

    def __init__(self, feature: FittedBoxes, options: PipelineOptions, chain: Chain) -> None:
        super().__init__(feature, options)
        splits = feature.statistics.values()
        most = max(split["most_boxes"] for split in splits) * chain.box_factor
        self._size, self._as_array = chain.size, options.target_format == "array"
        self._may_cut = options.max_boxes is not None and options.max_boxes < most
        # Where the copies in a reflecting border have no known bound, loading has warned of cuts.
        self._mirrors = any(step.mirrors for step in active_steps(options))
        # KerasHub's detectors fail on a box dimension of 0.
        self._rows = rows = options.max_boxes or max(most, 1)
        if self._may_cut:
            warn(
                f"max_boxes={rows}, but an image can have {most} boxes: those past the first "
                f"{rows} are cut. Raise `max_boxes`, or leave it out, to keep them all."
            )
        if self._as_array and options.extra_fields:
            raise OptionError('`extra_fields` are keys of the target: use target_format="dict".')
        self._parts = {"boxes": Field((rows, 4), np.float32), "labels": Field((rows,), np.int32)}
        per_object, per_image = feature.per_object, feature.numbers(_PER_IMAGE)
        self._shapes = {"masks": chain.size}
        if feature.keypoints and "keypoints" in options.extra_fields:
            self._shapes["keypoints"] = feature.point_shape
            for step in active_steps(options) if feature.keypoints.flip_idx is None else ():
                if step.flips:
                    raise OptionError(f"{step.name}: {feature.keypoints.unknown_pairs}.")
        for step in active_steps(options) if "keypoints" in self._shapes else ():
            step.check_points()
        for name in options.extra_fields:
            if name in per_object:
                self._parts[name] = Field((rows, *self._shapes.get(name, ())), per_object[name])
            elif name in per_image:
                self._parts[name] = Field((), per_image[name])
            elif name == "keypoints":
                raise OptionError(
                    "`extra_fields` has 'keypoints', and this dataset has none. For YOLO's pose "
                    "rows pass `kpt_shape`, as in kpt_shape=[17, 3]. For COCO's own download give "
                    "its folder, or a person_keypoints file."
                )
            else:
                raise unknown("numeric field in `extra_fields`", name, [*per_object, *per_image])
        self.fields = {feature.prefix + name: field for name, field in self._parts.items()}
        if "masks" in self._parts:
            usual = max(split["num_boxes"] // split["num_examples"] + 1 for split in splits)
            self.bytes_in_hand = (usual // 8 + 2) * feature.image.usual_pixels
            unpack = functools.partial(masks.batch_of, shape=self._parts["masks"].shape)
            # As if each mask filled the image, at a bit a pixel.
            self.packed = {
                f"{feature.prefix}masks": Packed(usual * math.prod(chain.size) // 8, unpack)
            }

    def spec(self, for_rows: bool) -> dict[str, Any]:
        return self.feature.spec(self.options.extra_fields)

    def getters(self, parsed: Arrays) -> Getters:
        return self.feature.getters(parsed, self.options.extra_fields)

    def collate(self, examples: Sequence[Example]) -> Arrays:
        counts = np.array([len(example["labels"]) for example in examples])
        if counts.max() > self._rows and not self._may_cut:
            fullest = examples[int(counts.argmax())]
            excess = (
                f"The steps gave {fullest['id']} {counts.max()} boxes, and a "
                f"batch has room for {self._rows}."
            )
            if not self._mirrors:
                raise OptionError(f"{excess} Pass a larger `max_boxes`.")
            self._may_cut = True
            warn(f"{excess} The rest are cut. Pass a larger `max_boxes` to keep them.")
        is_real = np.arange(self._rows) < counts[:, None]
        arrays = {}
        for name, (shape, dtype) in self._parts.items():
            values = [example[self.name if name == "boxes" else name] for example in examples]
            if not shape:
                array = np.array(values, dtype)
            elif name == "masks":
                array = np.fromiter(map(PackedMasks.of, values), object, len(values))
            else:
                real = np.concatenate([own[: self._rows] for own in values])
                if name == "boxes":
                    real = from_xyxy(real, self.options.bounding_box_format, *self._size)
                array = np.full((len(examples), *shape), 0 if name in self._shapes else -1, dtype)
                array[is_real] = real
            arrays[self.feature.prefix + name] = array
        return arrays

    def finish(self, tensors: Mapping[str, Any]) -> Any:
        import tensorflow as tf

        parts = {name: tensors[self.feature.prefix + name] for name in self._parts}
        if self._as_array:
            classes = tf.cast(parts["labels"][..., None], tf.float32)
            return tf.concat([parts["boxes"], classes], axis=-1)
        return parts

    def show(self, values: Sequence[Any], samples: Sequence[Sample]) -> None:
        for value, sample in zip(values, samples, strict=True):
            if self._as_array:
                value = {"boxes": value[:, :4], "labels": value[:, 4].astype(int)}
            real, box_format = value["labels"] >= 0, self.options.bounding_box_format
            sample.boxes = to_xyxy(value["boxes"][real], box_format, *self._size)
            sample.labels, sample.box_classes = (
                value["labels"][real].tolist(),
                self.feature.class_names,
            )
            sample.masks = value["masks"][real] if "masks" in value else None
            sample.keypoints = value["keypoints"][real] if "keypoints" in self._shapes else None


def own_image_id(fields: Mapping[str, Any]) -> int | str | None:
    """The id that a source has for an image: a format's "_image_id", or a field named so."""
    key = next((key for key in ("_image_id", "image_id", "source_id") if key in fields), "")
    given: Any = fields.get(key)
    given = given.decode(errors="replace") if isinstance(given, bytes) else given
    if isinstance(given, str) and 0 < len(given) <= _LONGEST_ID:
        # The Object Detection API keeps COCO's numbers as text.
        return int(given) if key == "source_id" and given.isdecimal() else given
    is_whole = isinstance(given, int | np.integer) or (type(given) is float and given.is_integer())
    return int(given) if is_whole else None


def _usual_point_count(facts: list[_Facts]) -> int:
    return keypoints.commonest(count for chunk in facts for count in chunk.point_counts)


def _values_by_box(boxes: np.ndarray, fields: _Fields, key: str, dtype: str) -> list[Any]:
    """A field that other examples have and this one lacks is zero or empty, but for the area."""
    if key in fields:
        return list(fields[key][1])
    if key == f"{_PER_OBJECT}area" and dtype != "string":
        return list((boxes[:, 2:] - boxes[:, :2]).prod(axis=1).tolist())
    return [_ABSENT[dtype]] * len(boxes)


def _per_object(name: str, values: Any, count: int) -> list[Any]:
    try:
        found = None if isinstance(values, str | bytes) else list(values)
    except TypeError:
        found = None
    if found is None or len(found) != count:
        received = brief(values) if found is None else f"{len(found)} long"
        message = f"`{name}` is {received}, and there are {count} boxes. Give one value a box."
        raise Unusable("misaligned field", message)
    return found


def _further_fields(given: Mapping[str, Any], count: int, kept: list[int]) -> _Fields:
    fields = {}
    for name, value in given.items():
        if name in _OWN_KEYS or str(name).startswith("_") or value is None:
            continue
        is_per_object = isinstance(value, list | tuple) or np.ndim(value) > 0
        if is_per_object and not len(value):
            continue
        values = _per_object(name, value, count) if is_per_object else [value]
        dtype, values = _typed(name, values)
        if is_per_object:
            fields[_PER_OBJECT + name] = (dtype, [values[position] for position in kept])
        else:
            fields[_PER_IMAGE + name] = (dtype, values[0])
    return fields


def _typed(name: str, values: list[Any]) -> tuple[str, list[Any]]:
    if re.fullmatch(r"[A-Za-z]\w*", str(name), re.ASCII):
        if all(isinstance(value, str | bytes) for value in values):
            texts = [
                v.decode(errors="backslashreplace") if isinstance(v, bytes) else v for v in values
            ]
            return "string", [text.encode(errors="backslashreplace") for text in texts]
        if all(np.ndim(value) == 0 for value in values):
            numbers = np.asarray(values)
            if numbers.dtype.kind in "biuf":
                dtype = "float32" if numbers.dtype.kind == "f" else "int64"
                return dtype, numbers.astype(dtype).tolist()
    raise Unusable(
        "bad field",
        f"the field {brief(name)} cannot be stored. Give it a plain name and a number or a string, "
        "for the image or for each box; or remove it.",
    )
