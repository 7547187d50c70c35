"""Infers the task of someone's records from a sample, and decodes each record for it."""

import contextlib
import functools
import math
import re
from collections.abc import Iterable, Mapping, Sequence
from statistics import median_low
from typing import Annotated, Any

import numpy as np
import pydantic

from kerasrec.core.errors import DataError, KerasrecError, OptionError, ambiguous
from kerasrec.core.mask_options import MaskOptions
from kerasrec.core.paths import Listing
from kerasrec.core.problems import Unusable
from kerasrec.core.source_options import ImageOptions, TextOptions
from kerasrec.core.validation import Positive
from kerasrec.datasets.accounting import names_image_files
from kerasrec.datasets.formats.tf_object_detection.decoder import ObjectDecoder, have_objects
from kerasrec.datasets.formats.tf_object_detection.label_maps import (
    classes_of_pairs,
    label_maps_near,
)
from kerasrec.datasets.formats.tfrecords import targets
from kerasrec.datasets.formats.tfrecords.boxes import BoxDecoder
from kerasrec.datasets.formats.tfrecords.names import Numbering, listed_names, pairs_in
from kerasrec.datasets.formats.tfrecords.roles import ROLES, assign
from kerasrec.datasets.record_files import first_record_file
from kerasrec.datasets.record_images import ImageDecoder
from kerasrec.datasets.record_keys import account_of
from kerasrec.datasets.record_source import Decoder, RecordSource
from kerasrec.datasets.record_values import (
    are_whole,
    column,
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
from kerasrec.datasets.tasks import TaskName, full_name, require
from kerasrec.features.labels import LabelRule
from kerasrec.features.schema import TASKS
from kerasrec.features.text_pair import PAIRS
from kerasrec.records.features import Features

_OF_NUMBERS = ("classification", "multilabel", "regression")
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


class TfRecords(RecordSource, TextOptions, ImageOptions, MaskOptions):
    """Anyone's TFRecord files of images or texts with their targets, with no schema given.

    Attributes:
        feature_keys: The feature of a role, as in `{"image": "x", "label": "y"}`. None rules a
            role out.
        dtypes: The dtype of a role's raw bytes, as in `{"image": "uint8"}`.
        image_shape: The shape of raw pixels. Without it or a shape feature they are flat vectors.
        box_columns: The order of the numbers of each box, as in
            `["xmin", "ymin", "xmax", "ymax", "label"]`.
    """

    name = "tfrecords"
    version = 3
    tasks = tuple(TASKS)

    feature_keys: Annotated[dict[str, str | None], _by_role(ROLES)] = {}
    dtypes: Annotated[dict[str, Dtype], _by_role(_RAW_ROLES)] = {}
    image_shape: Shape | None = None
    box_columns: list[str] | None = None
    task: TaskName | None = None

    @classmethod
    def recognise(cls, listing: Listing) -> int:
        return 2 if first_record_file(listing) else 0

    def find(self, listing: Listing) -> Mapping[str, Sequence[str]]:
        made_by_tft = (name for name in listing.names if re.search(r"transform\w+/", name))
        self.pass_over("that belong to TF Transform", map(listing.full, made_by_tft))
        return super().find(listing)

    def watched_files(self) -> Iterable[str]:
        return [*self.record_files, *self.names_files(), *label_maps_near(self)]

    @functools.cached_property
    def _decoder(self) -> Decoder:
        is_overridden = self.feature_keys or self.dtypes or self.image_shape or self.box_columns
        if not is_overridden and self.task in (None, "detection") and have_objects(self.sample):
            return ObjectDecoder(self, label_maps_near(self))
        return _InferredDecoder(self)

    def settings(self) -> dict[str, Any]:
        return {PAIRS: isinstance(self._decoder, _InferredDecoder) and self._decoder.has_pairs}

    def names_files(self) -> list[str]:
        found = self.companions(_NAMES_FILE, "transform_fn/assets/")
        return [path for path in found if not names_image_files(path)]


class InputDecoder:
    """Reads the image or the texts of a record, under the features that `keys` gives each role."""

    def __init__(self, source: TfRecords, keys: dict[str, str]) -> None:
        sample, dtypes = source.sample, dict(source.dtypes)
        self._keys, self._dtypes, self._images = keys, dtypes, None
        if "text" in keys:
            raws = raw_column(sample, keys["text"])
            if "text" not in dtypes and not mostly(is_text, raws):
                found = fitting_dtype(raws, ("int64", "int32"), lambda v: are_whole(v, 1 << 24))
                dtypes |= {"text": found} if found else {}
        else:
            self._images = ImageDecoder(sample, keys, dtypes, source.image_shape)
            dtypes |= {"image": self._images.dtype} if self._images.dtype else {}

    @classmethod
    def for_role(cls, source: TfRecords, role: str) -> "InputDecoder":
        """For records that need have no labels. `role` is "image" or "text"."""
        unwanted = dict.fromkeys({"image", "text", "label", "label_name", "boxes"} - {role})
        given = {**source.feature_keys, "mask": None, **unwanted}
        return cls(source, assign(source, given, None, needs_label=False))

    def inputs(self, features: Features) -> dict[str, Any]:
        if self._images:
            return {"image": self._images.decode(features)}
        return {r: self._text(features, r) for r in ("text", "text_pair") if r in self._keys}

    def _text(self, features: Features, role: str) -> Any:
        key, dtype = self._keys[role], self._dtypes.get("text")
        values = features.get(key, [])
        if isinstance(values, list) and not dtype:
            return b" ".join(values)
        return numbers(values, key, dtype)


class _InferredDecoder(InputDecoder):
    def __init__(self, source: TfRecords) -> None:
        self._source, sample, given = source, source.sample, dict(source.feature_keys)
        if source.image_shape and not given.keys() & {"image", "text"}:
            given["text"] = None
        super().__init__(source, assign(source, given, source.task))
        keys, dtypes = self._keys, self._dtypes
        self.has_pairs = "text_pair" in keys
        self._boxes, self.box_format = None, "xyxy"
        if self._images and keys.keys() & {"boxes", "xmin"}:
            self._boxes = BoxDecoder(sample, keys, dtypes, source.box_columns)
            self.box_format = self._boxes.box_format
        elif found := dtypes.get("label") or label_dtype(raw_column(sample, keys.get("label"))):
            dtypes["label"] = found
        self._target = "detection" if self._boxes else self._target_of_label()
        self.task = full_name(self._target, "text" in keys)
        require(source.task, [self.task], f"the records of {source.record_files[0]}")
        for option, is_used in (("image_shape", self._images), ("box_columns", "boxes" in keys)):
            if getattr(source, option) and not is_used:
                raise OptionError(
                    f"`{option}` does not apply: these records were read as {self.task} with "
                    f"feature_keys={keys}. Leave it out, or name other features."
                )
        self._box_ids: set[int] = set()
        self._numbering: Numbering | None = None
        # The name of each id, by record file.
        self._listed: Mapping[str, dict[int, str]] = {}
        rows = targets.rows_of(column(sample, keys.get("label")), dtypes.get("label"))
        self._width = targets.flags_width(rows) if self._target == "multilabel" else 0
        has_ids = "label" in dtypes or not raw_column(sample, keys.get("label"))
        if self._target == "segmentation" or (has_ids and self._target != "regression"):
            self._find_names()
        distinct = [*{id(names): names for names in self._listed.values()}.values()]
        self._is_joined = any(names != distinct[0] for names in distinct)
        self.class_names = [
            *dict.fromkeys(n for each in distinct for n in self._in_order(each))
        ] or None
        if self._width and not (self.class_names or source.class_names):
            self.class_names = [*map(str, range(self._width))]
        if self._is_joined and self._target == "segmentation":
            raise DataError(
                "The records' files of names differ, and masks hold ids. Load them apart."
            )
        # Rows of different lengths list ids, even where they happen to be [0, 1].
        lengths = [len(each) for each in column(sample, keys.get("label"))]
        self._may_be_hot = len(set(lengths)) < 2 or (
            min(lengths) > 1 and mostly(median_low(lengths).__eq__, lengths)
        )

    def _target_of_label(self) -> str:
        """The value of `task=` that was given, or else the one that the label's values allow."""
        source, key, pixels = self._source, self._keys["label"], 0
        with contextlib.suppress(Unusable):
            if self._images:
                pixels = math.prod(targets.shape_of(self._images.decode(source.sample[0])))
        found = targets.tasks_of(column(source.sample, key), self._dtypes.get("label"), pixels)
        found = [each for each in found if self._images or each != "segmentation"] or ["multilabel"]
        # Numbers may be meant in any of these ways, but a mask is one or is not.
        if source.task in (*found, *(() if found == ["segmentation"] else _OF_NUMBERS)):
            return str(source.task)
        if len(found) > 1:
            raise ambiguous(
                f"{source.record_files[0]}: {key!r} holds several whole numbers in each record.",
                {f"For {each}": source.load_line(task=each) for each in found},
            )
        return found[0]

    def _find_names(self) -> None:
        source, keys = self._source, self._keys
        if "label_name" in keys and self._target == "classification":
            self._numbering = Numbering(source, keys["label"], keys["label_name"])
        elif "label_name" in keys and self._target != "segmentation":
            self._listed = self._names_beside_boxes()
        else:
            try:
                self._listed = listed_names(source.record_files, source.names_files())
            except KerasrecError:
                # `class_names` is the remedy for a file of names that cannot be used.
                if not source.class_names:
                    raise
        if self._boxes and source.class_names:
            # Wholly other names stand for the records' own ids, which have gaps that ours lack.
            given = LabelRule(source.class_names)
            if all(given.find(n) is None for each in self._listed.values() for n in each.values()):
                self._listed = {}

    def _names_beside_boxes(self) -> dict[str, dict[int, str]]:
        source, keys = self._source, (self._keys["label"], self._keys["label_name"])
        pairs = {
            path: {pair for features in source.skim(path) for pair in pairs_in(features, *keys)}
            for path in source.record_files
        }
        shared = classes_of_pairs(set().union(*pairs.values())).by_id
        own = {path: classes_of_pairs(each).by_id for path, each in pairs.items()}
        is_alike = all(each.items() <= shared.items() for each in own.values())
        return {path: shared if is_alike else own[path] or shared for path in own if shared}

    def _in_order(self, names: Mapping[int, str]) -> list[str]:
        ids = sorted(names) if self._boxes or self._is_joined else range(max(names) + 1)
        return [names.get(number, str(number)) for number in ids]

    def decode(self, features: Features, path: str, where: str) -> dict[str, Any]:
        inputs = self.inputs(features)
        if self._images is None or self._boxes is None:
            return inputs | self._answer(features, path, where, inputs.get("image"))
        boxes, labels = self._boxes.decode(features)
        return {
            **inputs,
            "boxes": boxes,
            "labels": [self._box_label(label, path) for label in labels],
            "_size": self._images.declared_size(features),
        }

    def how_read(self) -> list[str]:
        unread = [key for key in self._source.sampled_schema if key not in self._keys.values()]
        said = account_of(self._keys, unread)
        if self._listed and "label_name" not in self._keys:
            said.append(f"The class names come from {', '.join(self._source.names_files()[:3])}.")
        return said

    def details(self) -> dict[str, Any]:
        details: dict[str, Any] = {
            "features": {key: str(each) for key, each in self._source.sampled_schema.items()},
            "feature_keys": self._keys,
            "dtypes": self._dtypes,
        }
        if self._boxes:
            by_name = {str(number): number for number in self._box_ids}
            for names in reversed([*self._listed.values()]):
                by_name |= {name: number for number, name in reversed(names.items())}
            ids = [by_name.get(name) for name in self._source.final_class_names] if by_name else []
            details |= {
                "box_columns": self._boxes.columns,
                **({"category_ids": ids} if ids else {}),
            }
        return details

    def _answer(self, features: Features, path: str, where: str, image: Any) -> dict[str, Any]:
        key, dtype = self._keys["label"], self._dtypes.get("label")
        if self._target == "segmentation":
            return {"mask": targets.mask_of(required(features, key), key, dtype, image)}
        if self._target == "regression":
            return {"value": targets.value_of(required(features, key), key, dtype)}
        if self._target == "classification":
            return {"label": self._label(features, path, where)}
        labels = targets.labels_of(features.get(key, []), key, dtype, self._width)
        return {"labels": [self._name(n, path) if self._is_joined else n for n in labels]}

    def _label(self, features: Features, path: str, where: str) -> Any:
        key = self._keys["label"]
        label = label_of(required(features, key), key, self._dtypes.get("label"), self._may_be_hot)
        if not _is_id(label):
            return label
        if self._numbering:
            name = text_of(b"".join(raw_column([features], self._keys["label_name"]))).strip()
            return self._numbering.class_of(int(label), name, path, where)
        return self._name(int(label), path) if self._is_joined else label

    def _box_label(self, label: Any, path: str) -> Any:
        """A class id becomes a name, so that the classes are numbered densely."""
        if not _is_id(label):
            return label
        if self.class_names:
            return self._name(int(label), path)
        if self._source.class_names:
            return int(label)
        self._box_ids.add(int(label))
        return str(int(label))

    def _name(self, number: int, path: str) -> str:
        return self._listed[path].get(number, f"id {number}")


def _is_id(label: Any) -> bool:
    return not isinstance(label, str) and float(label).is_integer() and label >= 0
