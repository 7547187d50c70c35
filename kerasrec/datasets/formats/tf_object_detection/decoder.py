"""Turns the API's records into examples, with classes from a label map or from the records."""

import contextlib
import functools
import itertools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from kerasrec.core.errors import ambiguous, listed
from kerasrec.core.problems import Unusable
from kerasrec.datasets.formats.tf_object_detection.label_maps import (
    Classes,
    classes_of_label_map,
    classes_of_pairs,
)
from kerasrec.datasets.record_files import nearest
from kerasrec.datasets.record_images import ImageDecoder
from kerasrec.datasets.record_source import RecordSource
from kerasrec.datasets.record_values import CORNERS, corner_rows, numbers, text_of
from kerasrec.features.checking import Checker
from kerasrec.preparing.class_choice import ClassChoice
from kerasrec.records.features import Features

_IMAGE_KEYS = {"image": "image/encoded", "height": "image/height", "width": "image/width"}
_CORNER_KEYS = [f"image/object/bbox/{corner}" for corner in CORNERS]
# The second of each is what TF-Slim's Pascal VOC converters write.
_ID_KEYS = ("image/object/class/label", "image/object/bbox/label")
_TEXT_KEYS = ("image/object/class/text", "image/object/bbox/label_text")
_MASK_KEYS = ("image/object/mask", "image/segmentation/object")
_MASK_CLASS_KEY = "image/segmentation/object/class"
_STRINGS = {"filename": "image/filename", "source_id": "image/source_id", "key": "image/key/sha256"}
_PER_BOX = ("area", "is_crowd", "difficult", "group_of", "weight")
# A box may overhang its image, but not by this much on both axes.
_LARGEST_FRACTION = 3
_LACKING = "they have no {}, as TF Object Detection API records do"
_USED_KEYS = {
    *(*_IMAGE_KEYS.values(), *_CORNER_KEYS, *_ID_KEYS, *_TEXT_KEYS, *_MASK_KEYS, _MASK_CLASS_KEY),
    *(*_STRINGS.values(), *(f"image/object/{name}" for name in _PER_BOX), "image/format"),
}


def have_objects(sample: Iterable[Features]) -> bool:
    """Whether these are the API's records. ImageNet's have boxes too, but label the image."""
    keys = {key for features in sample for key in features}
    is_labelled = keys & {_ID_KEYS[0], _TEXT_KEYS[0]} or "image/class/label" not in keys
    return bool(is_labelled) and {_IMAGE_KEYS["image"], _CORNER_KEYS[0]} <= keys


class ObjectDecoder:
    """As in the API, a box's class text wins over its id.

    Args:
        label_maps: Those that may apply to any record file. The nearest does.
        own_label_maps: Those of certain record files, which take the place of the others.
    """

    task = "detection"
    box_format = "rel_xyxy"

    def __init__(
        self,
        source: RecordSource,
        label_maps: Sequence[str],
        with_masks: bool = True,
        mask_type: str = "DEFAULT",
        own_label_maps: Mapping[str, Sequence[str]] | None = None,
    ) -> None:
        self._source, self._noticed = source, set[str]()
        self._with_masks, self._mask_type = with_masks, mask_type
        source.refuse_sequences()
        if _IMAGE_KEYS["image"] not in source.sampled_schema:
            raise source.no_task(_LACKING.format(_IMAGE_KEYS["image"]))
        self._images = ImageDecoder(source.sample, _IMAGE_KEYS, {})
        if label_maps:
            self._by_file = self._read_label_maps(label_maps, own_label_maps or {})
        else:
            self._by_file = dict.fromkeys(source.record_files, self._classes_of_records())
        self._ids: dict[str, int | None] = {}
        for classes in {id(each): each for each in self._by_file.values()}.values():
            self._ids |= {name: n for name, n in classes.ids.items() if name not in self._ids}
            for message in classes.merged:
                self._notice(classes.path, "repeated class in label map", message)
        self.class_names: list[str] | None = list(self._ids)

    def _read_label_maps(
        self, paths: Sequence[str], own: Mapping[str, Sequence[str]]
    ) -> dict[str, Classes]:
        """Exports often have a label map in each split's folder."""
        read, found = functools.cache(classes_of_label_map), {}
        for record in self._source.record_files:
            near = nearest(record, own.get(record) or paths)
            found[record] = read(near[0])
            if any(read(other) != found[record] for other in near):
                raise ambiguous(
                    f"The label maps {', '.join(near)} differ. Choose one with `label_map=`.",
                    {f"To go by {path}": self._line_with(path) for path in near},
                )
        return found

    def _line_with(self, label_map: str) -> str:
        line = self._source.load_line(label_map=label_map)
        return line.replace(repr(self._source.name), "'tf_object_detection'", 1)

    def _classes_of_records(self) -> Classes:
        classes = classes_of_pairs(set(self._every_pair()))
        if not classes.ids:
            raise self._source.no_task(_LACKING.format(f"{_ID_KEYS[0]} or {_TEXT_KEYS[0]}"))
        if self._source.class_names and not classes.by_text:
            # The API's ids start at 1, though some writers start at 0.
            return classes_of_pairs(enumerate(self._source.class_names, min(1, *classes.by_id)))
        return classes

    def decode(self, features: Features, path: str, where: str) -> dict[str, Any]:
        classes = self._by_file[path]
        boxes = corner_rows(features, _CORNER_KEYS)
        if len(boxes) and (boxes[:, 2:] > _LARGEST_FRACTION).all():
            raise Unusable(
                "boxes not normalised",
                f"a box is {boxes[0].tolist()}, which looks like pixels. Divide x by the image's "
                "width and y by its height, as the API expects.",
            )
        example: dict[str, Any] = {
            "image": self._images.decode(features),
            "boxes": boxes,
            "labels": [self._label(classes, *pair, where) for pair in _pairs(features)],
            "weight": np.ones(len(boxes), np.float32),
            "_size": self._images.declared_size(features),
        }
        for name, key in _STRINGS.items():
            if len(values := features.get(key, [])):
                example[name] = values[0] if isinstance(values, list) else str(values.item(0))
        for name in _PER_BOX:
            if len(values := features.get(key := f"image/object/{name}", [])):
                example[name] = numbers(values, key, None).ravel()
        if self._with_masks:
            example |= self._masks(features, classes, len(boxes), where)
        return example

    def details(self) -> dict[str, Any]:
        return {
            "category_ids": self._source.final_ids(self._ids),
            "label_map": next(iter(self._label_maps()), None),
            "unread_features": sorted(self._source.sampled_schema.keys() - _USED_KEYS),
        }

    def how_read(self) -> list[str]:
        origin = ", ".join(self._label_maps()[:3]) or "the records"
        skipped = () if self._with_masks else (*_MASK_KEYS, _MASK_CLASS_KEY)
        unread = [k for k in self._source.sampled_schema if k not in _USED_KEYS or k in skipped]
        rest = [f"These features were not read: {listed(unread)}."] if unread else []
        return [f"It read the Object Detection API's features, with classes from {origin}.", *rest]

    def _label_maps(self) -> list[str]:
        return [*dict.fromkeys(each.path for each in self._by_file.values() if each.path)]

    def _label(self, classes: Classes, number: int | None, text: str, where: str) -> str:
        by_id = None if number is None else classes.by_id.get(number)
        by_text = classes.by_text.get(text)
        if classes.path and by_text and number is not None and by_id != by_text:
            message = (
                f"the class {text!r} has id {number} here, and {classes.ids[by_text]} in "
                f"{classes.path}. The text was used; check that the label map is right."
            )
            self._notice(where, "class id differs from label map", message)
        # Unknown digits must not pass for a dense id.
        if text:
            return by_text or (f"text {text}" if text[0].isdigit() else text)
        return by_id or f"id {number}"

    def _masks(
        self, features: Features, classes: Classes, count: int, where: str
    ) -> dict[str, Any]:
        values = _first(features, _MASK_KEYS)
        if not len(values):
            return {}
        found = "PNG_MASKS" if isinstance(values, list) else "NUMERICAL_MASKS"
        if self._mask_type not in ("DEFAULT", found):
            message = f"the config says {self._mask_type}, but the records hold {found}."
            self._notice(where, "wrong mask type", f"{message} They were read as they are.")
        if not isinstance(values, list):
            size = (self._images.shape(features) or (0, 0))[:2]
            if values.size != count * size[0] * size[1] or min(size) < 1:
                raise Unusable(
                    "bad mask",
                    f"its masks have {values.size:,} numbers, for {count} boxes and a declared "
                    f"height and width of {size}. Write the record again.",
                )
            values = (values > 0).reshape(count, *size)
        ids = numbers(features.get(_MASK_CLASS_KEY, []), _MASK_CLASS_KEY, None).tolist()
        final = [self._final_ids.get(classes.by_id.get(number, ""), -1) for number in ids]
        return {"masks": values, "mask_classes": final}

    @functools.cached_property
    def _final_ids(self) -> dict[str, int]:
        """The id that each class has in the store, once the user's options have chosen."""
        source, own = self._source, list(self._ids)
        example: dict[str, Any] = {"labels": own}
        choice = ClassChoice.of(source, Checker(source.schema, source.class_names or own).leader)
        names = (choice.class_names(own) if choice and choice.keeps(example) else None) or own
        ids = {name: number for number, name in enumerate(names)}
        pairs = zip(own, example["labels"], strict=True)
        return {name: each if isinstance(each, int) else ids.get(each, -1) for name, each in pairs}

    def _notice(self, where: str, kind: str, message: str) -> None:
        if message not in self._noticed:
            self._noticed.add(message)
            self._source.report(where, kind, message, "kept")

    def _every_pair(self) -> Iterator[tuple[int | None, str]]:
        for path in self._source.record_files:
            for features in self._source.skim(path):
                with contextlib.suppress(Unusable):
                    yield from _pairs(features)


def _first(features: Features, keys: Sequence[str]) -> Any:
    return next((features[key] for key in keys if len(features.get(key, []))), [])


def _pairs(features: Features) -> list[tuple[int | None, str]]:
    """Returns the id and the text of each box's class. Either may be absent."""
    ids = numbers(_first(features, _ID_KEYS), _ID_KEYS[0], None).astype(int).ravel().tolist()
    values = _first(features, _TEXT_KEYS)
    texts = [text_of(text).strip() for text in values] if isinstance(values, list) else []
    if ids and texts and len(ids) != len(texts):
        message = (
            f"it has {len(ids)} class ids and {len(texts)} class texts. Give one of each a box."
        )
        raise Unusable("misaligned field", message)
    return [(number, text or "") for number, text in itertools.zip_longest(ids, texts)]
