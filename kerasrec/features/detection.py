"""Detection: an image, its boxes with their labels, and any further fields."""

import copy
import re
from collections.abc import Collection, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from kerasrec.core.errors import DataError, brief
from kerasrec.core.problems import Action, LeftOut, Problem, Unusable
from kerasrec.features import box_checks, masks
from kerasrec.features.box_targets import BoxTargets
from kerasrec.features.image_records import (
    Decoder,
    ImageChecker,
    ImageFacts,
    ImageForm,
    Stored,
    unusable_image,
)
from kerasrec.features.labels import Label, LabelRule
from kerasrec.features.task import Arrays, Checked, Example, Layout, Targets, place_of
from kerasrec.records import writing
from kerasrec.records.columns import offsets_of

_CORE_KEYS = {"id", "image", "boxes", "labels", "masks"}
# A further field's feature is named by one of these and the field's name.
_PER_OBJECT, _PER_IMAGE = "object_", "extra_"
_ARROW_TYPES = {"int64": pa.int64(), "float32": pa.float32(), "string": pa.large_binary()}
_ABSENT = {"int64": 0, "float32": 0.0, "string": b""}


class _Annotated(NamedTuple):
    image: Stored
    digest: int
    boxes: np.ndarray
    labels: list[Label]
    # By feature name: its dtype, and a list (per object) or one value (per image).
    fields: dict[str, tuple[str, Any]]


class DetectionChecker(ImageChecker):
    """Beside the task's keys, a builder may give "_size" (the declared width and height), "_where"
    (the annotation's place) and "_box_where" (one place a box).
    """

    keys = ("image", "boxes", "labels")
    options = (*ImageChecker.options, "bounding_box_format")

    def __init__(self, max_side: int | None, exif: str, bounding_box_format: str) -> None:
        super().__init__(max_side, exif)
        self._box_format = bounding_box_format

    def snapshot(self, example: Example) -> int:
        size = 0
        for key, value in example.items():
            if key != "image" and isinstance(value, list | np.ndarray):
                example[key] = (
                    value.copy() if isinstance(value, np.ndarray) else [*map(copy.copy, value)]
                )
                size += getattr(value, "nbytes", 0)
        return size + super().snapshot(example)

    def check(
        self, examples: Sequence[Example], rule: LabelRule, problems: list[Problem]
    ) -> Checked:
        ids, kept = [], []
        left_out: LeftOut = {}
        for example in examples:
            found: list[Problem] = []
            try:
                kept.append(self._check_one(example, rule, found))
            except Unusable as fault:
                problems.append(unusable_image(example, fault, _a_label(example, rule)))
                left_out |= fault.files
            else:
                ids.append(example["id"])
                problems.extend(found)
        counts = np.array([len(each.boxes) for each in kept], np.int32)
        dtypes = {(name, dtype) for each in kept for name, (dtype, _) in each.fields.items()}
        facts = ImageFacts.of([each.image for each in kept], dtypes)
        digests = np.array([each.digest for each in kept], np.uint64)
        labels = [label for each in kept for label in each.labels]
        return Checked(ids, digests, counts, labels, counts, kept, facts, left_out)

    def _check_one(self, example: Example, rule: LabelRule, problems: list[Problem]) -> _Annotated:
        self.require_keys(example)
        boxes = box_checks.as_boxes(example["boxes"])
        raw_labels = _per_object("labels", example["labels"], len(boxes))
        labels: dict[int, Label] = {}

        def report(kind: str, message: str, action: Action, box: int | None) -> None:
            where, label = place_of(example), None
            if box is not None:
                places = example.get("_box_where")
                where, label = (
                    places[box] if places else f"{where}, object {box + 1}",
                    labels.get(box),
                )
            problems.append(Problem(where, kind, message, action, label=label))

        picture = self.open(example, problems)
        size = example.get("_size")
        boxes, drawn = box_checks.align(picture, boxes, self._box_format, size, self.exif, report)
        given_size = picture.shape[:2]
        for position, raw in enumerate(raw_labels):
            try:
                labels[position] = rule.clean(raw)
            except Unusable as fault:
                report(fault.kind, fault.message, "box left out", position)
        is_usable = box_checks.repair(boxes, given_size[0], given_size[1], report)
        kept = [position for position in labels if is_usable[position]]

        picture.shrink(self.max_side)
        scale = np.divide(picture.shape[:2], given_size)
        fields = _further_fields(example, len(boxes), kept)
        area_scale = np.divide(picture.shape[:2], drawn).prod()
        if fields.get(f"{_PER_OBJECT}area", ["string"])[0] != "string" and area_scale != 1:
            areas = np.multiply(fields[f"{_PER_OBJECT}area"][1], area_scale)
            fields[f"{_PER_OBJECT}area"] = ("float32", areas.tolist())
        if example.get("masks") is not None:
            given = _per_object("masks", example["masks"], len(boxes))
            runs = [masks.encode(given[i], given_size, picture.shape[:2], drawn) for i in kept]
            fields["masks"] = ("string", runs)
        boxes = (boxes[kept] * np.tile(scale[::-1], 2)).astype(np.float32)
        return _Annotated(
            Stored.of(picture), picture.digest, boxes, [labels[i] for i in kept], fields
        )

    def settle(self, facts: list[Any], train_sizes: np.ndarray, surveys: Iterable[Any]) -> Layout:
        layout = super().settle(facts, train_sizes, surveys)
        dtypes: dict[str, str] = {}
        # Sorted so that floats come last, and win over ints.
        for name, dtype in sorted(set().union(*(each.more for each in facts)), reverse=True):
            if dtypes.get(name) == "string":
                raise DataError(
                    f"The field {name.partition('_')[2]!r} holds text in some examples and numbers "
                    "in others. Give one kind."
                )
            dtypes[name] = dtype
        layout.description["fields"] = dict(sorted(dtypes.items()))
        return layout

    def columns(self, checked: Checked, labels: np.ndarray, layout: Layout) -> dict[str, pa.Array]:
        kept: list[_Annotated] = checked.content
        rows = offsets_of(checked.sizes)
        corners = np.concatenate([each.boxes for each in kept]).ravel()
        columns = {
            "boxes": pa.LargeListArray.from_arrays(rows * 4, corners),
            "labels": pa.LargeListArray.from_arrays(rows, labels),
        }
        for name, dtype in layout.description["fields"].items():
            absent, arrow_type = _ABSENT[dtype], _ARROW_TYPES[dtype]
            if name.startswith(_PER_IMAGE):
                values = [each.fields.get(name, (dtype, absent))[1] for each in kept]
            else:
                values = [_values_by_box(each, name, dtype) for each in kept]
                arrow_type = pa.list_(arrow_type)
            columns[name] = pa.array(values).cast(arrow_type, safe=False)
        return {**columns, **self.image_columns([each.image for each in kept], layout)}

    def tfds_features(self, layout: Layout, num_classes: int) -> dict[str, Any]:
        features = {
            "boxes": writing.tfds_sequence(writing.tfds_tensor([4], "float32")),
            "labels": writing.tfds_sequence(writing.tfds_label(num_classes)),
        }
        for name, dtype in layout.description["fields"].items():
            one = writing.tfds_text() if dtype == "string" else writing.tfds_tensor([], dtype)
            features[name] = one if name.startswith(_PER_IMAGE) else writing.tfds_sequence(one)
        return {**features, **self.image_features(layout)}

    def statistics(
        self, facts: list[tuple[Any, np.ndarray]], sizes: np.ndarray, layout: Layout
    ) -> dict[str, Any]:
        return {
            **super().statistics(facts, sizes, layout),
            "num_boxes": int(sizes.sum()),
            "most_boxes": int(sizes.max()),
        }


class DetectionForm(ImageForm):
    default_size = 640
    default_resize = "pad"
    has_boxes = True
    options = ImageForm.options | {
        "bounding_box_format",
        "target_format",
        "max_boxes",
        "extra_fields",
    }

    @property
    def object_fields(self) -> list[str]:
        return list(self._numbers(_PER_OBJECT))

    def _numbers(self, prefix: str) -> dict[str, str]:
        return {
            name.removeprefix(prefix): dtype
            for name, dtype in self.layout["fields"].items()
            if name.startswith(prefix) and dtype != "string"
        }

    def target_features(self, whole: bool) -> dict[str, Any]:
        import tensorflow as tf

        features = {
            "boxes": tf.io.RaggedFeature(tf.float32),
            "labels": tf.io.RaggedFeature(tf.int64),
        }
        for name, dtype in self.layout["fields"].items():
            if name.startswith(_PER_IMAGE):
                features[name] = tf.io.FixedLenFeature([], dtype)
            elif whole or dtype != "string" or name == "masks":
                features[name] = tf.io.RaggedFeature(dtype)
        return features

    def target_decoder(self, parsed: Arrays, fields: Collection[str] | None) -> Decoder:
        boxes, labels = parsed["boxes"].reshape(-1, 4), parsed["labels"].astype(np.int32)
        names = {feature: feature.partition("_")[2] or feature for feature in self.layout["fields"]}
        names = {key: name for key, name in names.items() if fields is None or name in fields}
        bounds = parsed["labels/splits"].tolist()

        def decode(position: int) -> Example:
            span = slice(bounds[position], bounds[position + 1])
            target: Example = {"boxes": boxes[span].copy(), "labels": labels[span].copy()}
            for feature, name in names.items():
                values, is_text = parsed[feature], parsed[feature].dtype == object
                if feature == "masks":
                    target[name] = masks.decode(list(values[span]), *parsed["shape"][position, :2])
                elif feature.startswith(_PER_IMAGE):
                    target[name] = values[position].decode() if is_text else values.item(position)
                elif is_text:
                    target[name] = [value.decode() for value in values[span]]
                else:
                    target[name] = values[span].copy()
            return target

        return decode

    def targets(self, options: Any, size: tuple[int, ...], chain: Any) -> Targets:
        splits = self.store.manifest.splits.values()
        most = max(split.statistics["most_boxes"] for split in splits)
        per_object = self._numbers(_PER_OBJECT)
        if "masks" in self.layout["fields"]:
            per_object["masks"] = "uint8"
        return BoxTargets(
            options, size, most * chain.box_factor, per_object, self._numbers(_PER_IMAGE)
        )


def _values_by_box(example: _Annotated, name: str, dtype: str) -> list[Any]:
    """A field that other examples have and this one lacks is zero or empty, but for the area."""
    if name in example.fields:
        return list(example.fields[name][1])
    if name == f"{_PER_OBJECT}area" and dtype != "string":
        return list((example.boxes[:, 2:] - example.boxes[:, :2]).prod(axis=1).tolist())
    return [_ABSENT[dtype]] * len(example.boxes)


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


def _a_label(example: Example, rule: LabelRule) -> Label | None:
    try:
        return rule.clean(next(iter(example["labels"])))
    except (Unusable, KeyError, TypeError, StopIteration):
        return None


def _further_fields(example: Example, count: int, kept: list[int]) -> dict[str, tuple[str, Any]]:
    fields = {}
    for name, value in example.items():
        if name in _CORE_KEYS or str(name).startswith("_") or value is None:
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
