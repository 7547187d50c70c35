"""Infers the task of someone's records from a sample, and decodes each record for it."""

import functools
import re
from collections import Counter
from collections.abc import Iterable, Mapping
from typing import Annotated, Any

import numpy as np
import pydantic

from kerasrec.core.errors import DataError, OptionError, brief, listed
from kerasrec.core.paths import Listing
from kerasrec.core.source_options import ImageOptions, TextOptions
from kerasrec.core.validation import Positive
from kerasrec.datasets.annotation_files import numbered_lines
from kerasrec.datasets.formats.tf_object_detection.decoder import (
    ObjectDecoder,
    have_objects,
    label_maps_near,
)
from kerasrec.datasets.formats.tfrecords.boxes import BoxDecoder
from kerasrec.datasets.formats.tfrecords.roles import ROLES, assign
from kerasrec.datasets.record_images import ImageDecoder
from kerasrec.datasets.record_source import Decoder, RecordSource, first_record_file
from kerasrec.datasets.record_values import (
    are_whole,
    fitting_dtype,
    is_text,
    label_dtype,
    label_of,
    mostly,
    numbers,
    raw_column,
    required,
    text_of,
)
from kerasrec.features.labels import MOST_CLASSES
from kerasrec.records.features import Features

_RAW_ROLES = ("image", "text", "label", "shape", "boxes")
# TF-Slim's and TFRecorder's files, and their usual likes.
_NAMES_FILE = r"(labels|classes|label\.labels)\.txt|vocab_compute_and_apply_vocabulary_vocabulary"


def _by_role(roles: tuple[str, ...]) -> pydantic.AfterValidator:
    def check(given: dict[str, Any]) -> dict[str, Any]:
        for role in sorted(given.keys() - set(roles)):
            raise ValueError(f"has the unknown role {role!r}; the roles are {', '.join(roles)}")
        return given

    return pydantic.AfterValidator(check)


def _dtype_name(value: Any) -> str:
    try:
        dtype = np.dtype(getattr(value, "as_numpy_dtype", value))
    except (TypeError, ValueError, SyntaxError):
        dtype = np.dtype(object)
    if value is None or dtype.kind not in "biuf":
        raise ValueError('should name numeric dtypes, such as "uint8" or "float32"')
    return str(dtype)


def _as_shape(value: Any) -> Any:
    return (value,) if isinstance(value, int) else value


Dtype = Annotated[str, pydantic.BeforeValidator(_dtype_name)]
Shape = Annotated[
    tuple[Positive, ...],
    pydantic.Field(min_length=1, max_length=3),
    pydantic.BeforeValidator(_as_shape),
]


class TfRecords(RecordSource, TextOptions, ImageOptions):
    """Anyone's TFRecord files of images, texts or boxes, with no schema given.

    Attributes:
        feature_keys: The feature of a role, as in `{"image": "x", "label": "y"}`. None rules a
            role out.
        dtypes: The dtype of a role's raw bytes, as in `{"image": "uint8"}`.
        image_shape: The shape of raw pixels. Without it or a shape feature they are flat vectors.
        box_columns: The order of the numbers of each box, as in
            `["xmin", "ymin", "xmax", "ymax", "label"]`.
    """

    name = "tfrecords"
    tasks = ("text_classification", "image_classification", "detection")

    feature_keys: Annotated[dict[str, str | None], _by_role(ROLES)] = {}
    dtypes: Annotated[dict[str, Dtype], _by_role(_RAW_ROLES)] = {}
    image_shape: Shape | None = None
    box_columns: list[str] | None = None

    @classmethod
    def recognise(cls, listing: Listing) -> int:
        return 2 if first_record_file(listing) else 0

    def watched_files(self) -> Iterable[str]:
        return [*self.record_files, *self.names_files(), *label_maps_near(self)]

    @functools.cached_property
    def _decoder(self) -> Decoder:
        is_overridden = self.feature_keys or self.dtypes or self.image_shape or self.box_columns
        if not is_overridden and have_objects(self.sample):
            return ObjectDecoder(self, label_maps_near(self))
        return _InferredDecoder(self)

    def names_files(self) -> list[str]:
        return self.companions(_NAMES_FILE, "transform_fn/assets/")


class _InferredDecoder:
    def __init__(self, source: TfRecords) -> None:
        self._source, sample, dtypes = source, source.sample, dict(source.dtypes)
        given = dict(source.feature_keys)
        if source.image_shape and not given.keys() & {"image", "text"}:
            given["text"] = None
        self._keys = keys = assign(source, given)
        self._images, self._boxes, self.box_format = None, None, "xyxy"
        if "text" in keys:
            self.task = "text_classification"
            raws = raw_column(sample, keys["text"])
            if "text" not in dtypes and not mostly(is_text, raws):
                found = fitting_dtype(raws, ("int64", "int32"), lambda v: are_whole(v, 1 << 24))
                dtypes |= {"text": found} if found else {}
        else:
            self.task = "image_classification"
            self._images = ImageDecoder(sample, keys, dtypes, source.image_shape)
            dtypes |= {"image": self._images.dtype} if self._images.dtype else {}
        if self._images and keys.keys() & {"boxes", "xmin"}:
            self.task = "detection"
            self._boxes = BoxDecoder(sample, keys, dtypes, source.box_columns)
            self.box_format = self._boxes.box_format
        elif found := dtypes.get("label") or label_dtype(raw_column(sample, keys.get("label"))):
            dtypes["label"] = found
        self._dtypes = dtypes
        for option, is_used in (("image_shape", self._images), ("box_columns", "boxes" in keys)):
            if getattr(source, option) and not is_used:
                raise OptionError(
                    f"`{option}` does not apply: these records were read as {self.task} with "
                    f"feature_keys={keys}. Leave it out, or name other features."
                )
        are_ids = "label" in dtypes or not raw_column(sample, keys.get("label"))
        wants_names = are_ids and "label_name" not in keys and not source.class_names
        self._listed = _listed_names(source.names_files()) if wants_names else {}
        self.class_names = self._declared() if self._listed else None
        self._box_ids: set[int] = set()
        self._named: set[tuple[int, str]] = set()

    def _declared(self) -> list[str]:
        ids = sorted(self._listed) if self._boxes else range(max(self._listed) + 1)
        return [self._listed.get(number, str(number)) for number in ids]

    def decode(self, features: Features, where: str) -> dict[str, Any]:
        if self._images is None:
            return {"text": self._text(features), "label": self._label(features, where)}
        image = self._images.decode(features)
        if self._boxes is None:
            return {"image": image, "label": self._label(features, where)}
        boxes, labels = self._boxes.decode(features)
        return {
            "image": image,
            "boxes": boxes,
            "labels": [*map(self._box_label, labels)],
            "_size": self._images.declared_size(features),
        }

    def details(self) -> dict[str, Any]:
        details: dict[str, Any] = {
            "features": {key: str(each) for key, each in self._source.sampled_schema.items()},
            "feature_keys": self._keys,
            "dtypes": self._dtypes,
        }
        if self._boxes:
            ids = sorted(self._listed or self._box_ids)
            details |= {
                "box_columns": self._boxes.columns,
                **({"category_ids": ids} if ids else {}),
            }
        return details

    def _text(self, features: Features) -> Any:
        key, dtype = self._keys["text"], self._dtypes.get("text")
        values = features.get(key, [])
        if isinstance(values, list) and not dtype:
            return b" ".join(values)
        return numbers(values, key, dtype)

    def _label(self, features: Features, where: str) -> Any:
        key = self._keys["label"]
        label = label_of(required(features, key), key, self._dtypes.get("label"))
        if "label_name" in self._keys and isinstance(label, int):
            for raw in raw_column([features], self._keys["label_name"]):
                self._note_name(label, text_of(raw).strip(), where)
        return label

    def _note_name(self, label: int, name: str, where: str) -> None:
        if not name or (label, name.casefold()) in self._named:
            return
        self._named.add((label, name.casefold()))
        names = self._source.id_names
        if label in names:
            message = (
                f"the class id {label} is {brief(name)} here, and {brief(names[label])} in an "
                "earlier record. The id was used; check that every file numbers the classes alike."
            )
            self._source.report(where, "class id with several names", message, "kept")
        else:
            # ImageNet has two classes called "crane".
            names[label] = f"{name} ({label})" if name in names.values() else name

    def _box_label(self, label: Any) -> Any:
        """A class id becomes a name, so that the classes are numbered densely."""
        if isinstance(label, str) or not float(label).is_integer() or label < 0:
            return label
        if self._source.class_names:
            return int(label)
        number = int(label)
        self._box_ids.add(number)
        return self._listed.get(number, f"id {number}") if self._listed else str(number)


def _listed_names(paths: list[str]) -> Mapping[int, str]:
    """Returns the name of each id, from files of `id:name` lines or of one name a line."""
    found = [_names_in(path) for path in paths]
    if any(names != found[0] for names in found):
        raise OptionError(
            f"{', '.join(paths)} give different class names. Pass the right ones as `class_names=`."
        )
    return found[0] if found else {}


def _names_in(path: str) -> dict[int, str]:
    lines = numbered_lines(path)
    pairs = [re.fullmatch(r"([0-9]{1,9})\s*:\s*(.+)", line) for _, line in lines]
    remedy = "Correct it, or pass `class_names=`."
    if not any(pairs):
        repeated = [name for name, n in Counter(line for _, line in lines).items() if n > 1]
        if repeated:
            raise DataError(
                f"{path} should name each class once, but repeats {listed(repeated, 3)}. {remedy}"
            )
        return dict(enumerate(line for _, line in lines))
    names: dict[int, str] = {}
    seen = set()
    for (number, line), pair in zip(lines, pairs, strict=True):
        if not pair or int(pair[1]) in names or int(pair[1]) >= MOST_CLASSES:
            raise DataError(
                f"{path}:{number}: {brief(line)} is not `id:name` with a new id. {remedy}"
            )
        names[int(pair[1])] = f"{pair[2]} ({pair[1]})" if pair[2] in seen else pair[2]
        seen.add(pair[2])
    return names
