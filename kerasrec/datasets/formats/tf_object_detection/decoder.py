"""Turns the API's records into examples, with classes from a label map or from the records."""

import contextlib
import dataclasses
import itertools
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from kerasrec.core.errors import DataError, OptionError, brief, listed
from kerasrec.core.problems import Unusable
from kerasrec.datasets.annotation_files import preview
from kerasrec.datasets.formats.tf_object_detection.configs import parse
from kerasrec.datasets.record_images import ImageDecoder
from kerasrec.datasets.record_source import RecordSource
from kerasrec.datasets.record_values import CORNERS, corner_rows, numbers, text_of
from kerasrec.records.features import Features, read_features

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


def label_maps_near(source: RecordSource) -> list[str]:
    """Finds the .pbtxt files among or beside the records that hold `item` blocks."""
    paths = source.companions(r"(?!graph\.).*\.pbtxt|label_?map\.txt")
    return [path for path in paths if re.search(r"\bitem\s*:?\s*[{<\[]", preview(path))]


class ObjectDecoder:
    """As in the API, a box's class text wins over its id."""

    task = "detection"
    box_format = "rel_xyxy"

    def __init__(
        self,
        source: RecordSource,
        label_maps: Sequence[str],
        with_masks: bool = True,
        mask_type: str = "DEFAULT",
    ) -> None:
        self._source, self._label_maps = source, list(label_maps)
        self._with_masks, self._mask_type = with_masks, mask_type
        source.refuse_sequences()
        if _IMAGE_KEYS["image"] not in source.sampled_schema:
            raise source.no_task(_LACKING.format(_IMAGE_KEYS["image"]))
        self._images = ImageDecoder(source.sample, _IMAGE_KEYS, {})
        if label_maps:
            self._classes = _classes_of_label_maps(label_maps)
        else:
            self._classes = _classes_of_pairs(set(self._every_pair()))
            if not self._classes.ids:
                raise source.no_task(_LACKING.format(f"{_ID_KEYS[0]} or {_TEXT_KEYS[0]}"))
        self.class_names: list[str] | None = list(self._classes.ids)
        if source.class_names and not self._classes.by_text:
            # The API's ids start at 1, though some writers start at 0.
            first = min(1, *self._classes.by_id)
            self._classes = _classes_of_pairs(enumerate(source.class_names, first))
        self._dense = {name: n for n, name in enumerate(source.class_names or self.class_names)}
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
                example[name] = numbers(values, key, None).ravel()
        if self._with_masks:
            example |= self._masks(features, len(boxes), where)
        return example

    def details(self) -> dict[str, Any]:
        return {
            "category_ids": [self._classes.ids.get(name) for name in self._dense],
            "label_map": next(iter(self._label_maps), None),
            "unread_features": sorted(self._source.sampled_schema.keys() - _USED_KEYS),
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
        ids = numbers(features.get(_MASK_CLASS_KEY, []), _MASK_CLASS_KEY, None).tolist()
        classes = [self._dense.get(self._classes.by_id.get(number, ""), -1) for number in ids]
        return {"masks": values, "mask_classes": classes}

    def _notice(self, where: str, kind: str, message: str) -> None:
        if message not in self._noticed:
            self._noticed.add(message)
            self._source.report(where, kind, message, "kept")

    def _every_pair(self) -> Iterator[tuple[int | None, str]]:
        for path in self._source.record_files:
            # Faults are reported when the records are read for their examples.
            for _, features in read_features(path, lambda fault: None):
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


@dataclasses.dataclass
class Classes:
    """Class names in the order of their ids, and the ways in which records refer to them."""

    ids: dict[str, int | None] = dataclasses.field(default_factory=dict)
    by_id: dict[int, str] = dataclasses.field(default_factory=dict)
    by_text: dict[str, str] = dataclasses.field(default_factory=dict)

    def add(self, name: str, number: int | None, texts: Iterable[str]) -> None:
        self.ids.setdefault(name, number)
        if number is not None:
            self.by_id.setdefault(number, name)
        for text in filter(None, texts):
            self.by_text.setdefault(text, name)


def _classes_of_label_map(path: str) -> Classes:
    """Display names are preferred; items that share an id or a name are one class."""
    label_map, unknown = parse(path, "LabelMap")
    if strays := [name[0] for name in unknown if len(name) == 1]:
        raise DataError(
            f"{path}: a label map has only `item` blocks, but this has {listed(strays)}."
        )
    if not label_map.item:
        raise DataError(f"{path} has no `item`, so it is no label map. Pass one as `label_map=`.")
    shown = Counter(item.display_name.strip() for item in label_map.item)
    classes = Classes()
    for item in sorted(label_map.item, key=lambda item: item.id):
        if not isinstance(item.name, str) or not isinstance(item.display_name, str):
            raise DataError(f"{path}: the name of id {item.id} is not UTF-8. Correct its escapes.")
        name, display = item.name.strip(), item.display_name.strip()
        if not item.HasField("id") or item.id < 0 or not (name or display):
            raise DataError(
                f"{path}: the item {brief(' '.join(str(item).split()))} needs an `id` of 0 or more "
                "and a `name`. Correct it."
            )
        if item.id or "background" not in (name.lower(), display.lower()):
            own = display if display and (shown[display] == 1 or not name) else name
            own = classes.by_id.get(item.id) or classes.by_text.get(name) or own
            classes.add(own, item.id, (name, display))
    return classes


def _classes_of_label_maps(paths: Sequence[str]) -> Classes:
    """Exports often repeat one label map in each split's folder."""
    first, *others = map(_classes_of_label_map, paths)
    if any(other != first for other in others):
        raise OptionError(
            f"The label maps {', '.join(paths)} differ. Choose one with `label_map=`."
        )
    return first


def _classes_of_pairs(pairs: Iterable[tuple[int | None, str]]) -> Classes:
    """Each pair is a box's id and text. Texts decide, and an id that has none names itself."""
    classes, spellings = Classes(), dict[tuple[int | None, str], str]()
    # Those with no id go last.
    for number, text in sorted(pairs, key=lambda p: (p[0] is None, p[0] or 0, not p[1], p[1])):
        if text:
            name = classes.by_text.get(text) or spellings.setdefault(
                (number, text.casefold()), text
            )
            classes.add(name, number, [text])
        elif number is not None and number >= 0 and number not in classes.by_id:
            classes.add(str(number), number, [])
    return classes
