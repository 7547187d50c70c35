"""Decodes the records of the TF Object Detection API."""

import itertools
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from kerasrec.core.problems import Unusable
from kerasrec.datasets.annotations.detection_files import glimpse
from kerasrec.datasets.foreign import od_classes, record_roles
from kerasrec.datasets.foreign import record_values as rv
from kerasrec.datasets.foreign.record_boxes import corner_rows
from kerasrec.datasets.foreign.record_images import ImageDecoder
from kerasrec.datasets.foreign.record_source import RecordSource
from kerasrec.records import schema
from kerasrec.records.features import Features, read_features

_IMAGE_KEYS = {"image": "image/encoded", "height": "image/height", "width": "image/width"}
_CORNER_KEYS = [f"image/object/bbox/{corner}" for corner in record_roles.CORNERS]
# The second of each is what TF-Slim's Pascal VOC converters write.
_ID_KEYS = ("image/object/class/label", "image/object/bbox/label")
_TEXT_KEYS = ("image/object/class/text", "image/object/bbox/label_text")
_MASK_KEYS = ("image/object/mask", "image/segmentation/object")
_MASK_CLASS_KEY = "image/segmentation/object/class"
_STRINGS = {"filename": "image/filename", "source_id": "image/source_id", "key": "image/key/sha256"}
_PER_BOX = ("area", "is_crowd", "difficult", "group_of", "weight")
# A box may overhang its image, but not by this much on both axes.
_LARGEST_FRACTION = 3
_USED_KEYS = {
    *(*_IMAGE_KEYS.values(), *_CORNER_KEYS, *_ID_KEYS, *_TEXT_KEYS, *_MASK_KEYS, _MASK_CLASS_KEY),
    *(*_STRINGS.values(), *(f"image/object/{name}" for name in _PER_BOX), "image/format"),
}


def have_objects(sample: Iterable[Features]) -> bool:
    """Whether these are the API's records. ImageNet's have boxes too, but label the image."""
    keys = {key for features in sample for key in features}
    is_labelled = keys & {_ID_KEYS[0], _TEXT_KEYS[0]} or "image/class/label" not in keys
    return bool(is_labelled) and {_IMAGE_KEYS["image"], _CORNER_KEYS[0]} <= keys


def label_maps_near(builder: RecordSource) -> list[str]:
    """The .pbtxt files among or beside the records that hold `item` blocks."""
    paths = builder._companions(r"(?!graph\.).*\.pbtxt|label_?map\.txt")
    return [path for path in paths if re.search(rb"\bitem\s*:?\s*[{<\[]", glimpse(path))]


class ObjectDecoder:
    """As in the API, a box's class text wins over its id."""

    task = "detection"
    box_format = "rel_xyxy"

    def __init__(
        self,
        builder: RecordSource,
        label_maps: Sequence[str],
        with_masks: bool = True,
        mask_type: str = "DEFAULT",
    ) -> None:
        self._builder, self._label_maps = builder, list(label_maps)
        self._with_masks, self._mask_type = with_masks, mask_type
        self._schema = schema.infer(builder._sample)
        if any(each.is_feature_list for each in self._schema.values()):
            cause = "they are SequenceExamples"
            raise record_roles.no_task(self._schema, builder._files[0], cause, can_be_named=False)
        if _IMAGE_KEYS["image"] not in self._schema:
            raise self._not_od_records(_IMAGE_KEYS["image"])
        self._images = ImageDecoder(builder._sample, _IMAGE_KEYS, {})
        if label_maps:
            self._classes = od_classes.from_label_maps(label_maps)
        else:
            self._classes = od_classes.from_pairs(set(self._every_pair()))
            if not self._classes.ids:
                raise self._not_od_records(f"{_ID_KEYS[0]} or {_TEXT_KEYS[0]}")
        self.class_names: list[str] | None = list(self._classes.ids)
        if builder.class_names and not self._classes.by_text:
            # The API's ids start at 1, though some writers start at 0.
            first = min(1, *self._classes.by_id)
            self._classes = od_classes.from_pairs(enumerate(builder.class_names, first))
        self._dense = {name: n for n, name in enumerate(builder.class_names or self.class_names)}
        self._noticed: set[str] = set()

    def decode(self, features: Features, where: str) -> dict[str, Any]:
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
            "labels": [self._label(number, text, where) for number, text in _pairs(features)],
            "weight": np.ones(len(boxes), np.float32),
            "_size": self._images.declared_size(features),
        }
        for name, key in _STRINGS.items():
            if len(values := features.get(key, [])):
                example[name] = values[0] if isinstance(values, list) else str(values.item(0))
        for name in _PER_BOX:
            if len(values := features.get(key := f"image/object/{name}", [])):
                example[name] = rv.numbers(values, key, None).ravel()
        if self._with_masks:
            example |= self._masks(features, len(boxes), where)
        return example

    def details(self) -> dict[str, Any]:
        return {
            "category_ids": [self._classes.ids.get(name) for name in self._dense],
            "label_map": next(iter(self._label_maps), None),
            "unread_features": sorted(self._schema.keys() - _USED_KEYS),
        }

    def _label(self, number: int | None, text: str, where: str) -> str:
        by_id = None if number is None else self._classes.by_id.get(number)
        by_text = self._classes.by_text.get(text)
        if self._label_maps and by_text and number is not None and by_id != by_text:
            message = (
                f"the class {text!r} has id {number} here, and {self._classes.ids[by_text]} in "
                f"{self._label_maps[0]}. The text was used; check that the label map is right."
            )
            self._notice(where, "class id differs from label map", message)
        # Unknown digits must not pass for a dense id.
        if text:
            return by_text or (f"text {text}" if text[0].isdigit() else text)
        return by_id or f"id {number}"

    def _masks(self, features: Features, count: int, where: str) -> dict[str, Any]:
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
        ids = rv.numbers(features.get(_MASK_CLASS_KEY, []), _MASK_CLASS_KEY, None).tolist()
        classes = [self._dense.get(self._classes.by_id.get(number, ""), -1) for number in ids]
        return {"masks": values, "mask_classes": classes}

    def _notice(self, where: str, kind: str, message: str) -> None:
        if message not in self._noticed:
            self._noticed.add(message)
            self._builder.report(where, kind, message, "kept")

    def _every_pair(self) -> Iterator[tuple[int | None, str]]:
        for path in self._builder._files:
            # Faults are reported when the records are read for their examples.
            for _, features in read_features(path, lambda fault: None):
                try:
                    yield from _pairs(features)
                except Unusable:
                    continue

    def _not_od_records(self, missing: str) -> Exception:
        cause = f"they have no {missing}, as TF Object Detection API records do"
        return record_roles.no_task(self._schema, self._builder._files[0], cause, False)


def _first(features: Features, keys: Sequence[str]) -> Any:
    return next((features[key] for key in keys if len(features.get(key, []))), [])


def _pairs(features: Features) -> list[tuple[int | None, str]]:
    """The id and the text of each box's class; either may be absent."""
    ids = rv.numbers(_first(features, _ID_KEYS), _ID_KEYS[0], None).astype(int).ravel().tolist()
    values = _first(features, _TEXT_KEYS)
    texts = [rv.text_of(text).strip() for text in values] if isinstance(values, list) else []
    if ids and texts and len(ids) != len(texts):
        message = (
            f"it has {len(ids)} class ids and {len(texts)} class texts. Give one of each a box."
        )
        raise Unusable("misaligned field", message)
    return [(number, text or "") for number, text in itertools.zip_longest(ids, texts)]
