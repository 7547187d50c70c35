"""Which features of a TFDS dataset make an example of which task."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from kerasrec.core.errors import OptionError, listed, unknown
from kerasrec.datasets.record_keys import answer_in
from kerasrec.records.features import plain_lists

_NAMES_A_FILE = re.compile(r"(^|[/_])(id|idx|(file_?)?name|path|url)$", re.IGNORECASE)
_USUAL_NAMES = {
    "image": ("image", "img"),
    "text": ("text", "sentence"),
    "boxes": ("bbox", "boxes"),
    "label": ("label", "type", "category"),
}
_FIELD_NAMES = {"is_difficult": "difficult", "is_truncated": "truncated"}


class _Leaf(NamedTuple):
    feature: Any
    # "image", "text", "boxes", "label", "integer", "number", "array" or "other".
    kind: str
    # The number of sequences that it lies in.
    depth: int


class Schema:
    """Turns the serialised records of one dataset into examples, leaving images encoded.

    Attributes:
        task: The task that the features fit.
        keys: The feature that plays each role.
        class_names: The names of the label's ids, where TFDS has them.
        box_format: The format of the boxes, by Keras's name.
        unread: The features that give nothing to an example.
    """

    def __init__(self, info: Any, given: Mapping[str, str]) -> None:
        self._info, self._given = info, given
        self._leaves = dict(_leaves_of(info.features, "", 0))
        # Such an array may as well be a depth map, so it is the image only if something says so.
        named = [*_USUAL_NAMES["image"], given.get("image"), *(info.supervised_keys or ())[:1]]
        for key, leaf in self._leaves.items():
            if leaf.kind == "array" and key in named:
                self._leaves[key] = leaf._replace(kind="image")
        for key in given.values():
            if key not in self._leaves:
                raise unknown(f"feature of {info.name}:", key, self._leaves)
        self.task, self.keys = self._roles()
        label = self._leaves.get(self.keys.get("label", ""))
        names = getattr(label.feature, "names", None) if label else None
        self.class_names = _distinct(names) if names else None
        self.box_format, self._fields = "rel_yxyx", {}
        if "boxes" in self.keys:
            boxes = self.keys["boxes"]
            declared = self._leaves[boxes].feature.bbox_format
            self.box_format = declared.value.lower() if declared else self.box_format
            self._fields = {
                _FIELD_NAMES.get(name, name): key
                for key in self._beside(boxes, "integer", "number")
                if key != self.keys.get("label")
                and re.fullmatch(r"(?!id$)[a-z]\w*", name := key.rpartition("/")[2], re.ASCII)
            }
            if label is None:
                self.class_names = [boxes.partition("/")[0]]
        self._wanted = {*self.keys.values(), *self._fields.values()}
        self.unread = [key for key in self._leaves if key not in self._wanted]

    def unread_answers(self) -> list[str]:
        """Other labels or masks, unless the user or the dataset itself has said what to learn."""
        if "boxes" in self.keys or "label" in self._given or self._info.supervised_keys:
            return []
        leaves = ((key, self._leaves[key].kind) for key in self.unread)
        return [
            key for key, kind in leaves if kind == "label" or (kind != "text" and answer_in(key))
        ]

    def example(self, payload: bytes) -> dict[str, Any]:
        record = defaultdict(list, plain_lists(payload, self._wanted))
        role = "text" if "text" in self.keys else "image"
        key = self.keys[role]
        if _is_image_file(self._leaves[key].feature) or role == "text":
            content = next(iter(record[key]), b"")
        else:
            content = self._info.features.deserialize_example_np(payload)[key]
        if "boxes" not in self.keys:
            return {role: content, "label": next(iter(record[self.keys["label"]]), None)}
        boxes = np.array(record[self.keys["boxes"]]).reshape(-1, 4)
        if self._info.name == "kitti":
            # TFDS measures these boxes from the bottom of the image.
            boxes[:, [0, 2]] = 1 - boxes[:, [2, 0]]
        labels = record[self.keys["label"]] if "label" in self.keys else [0] * len(boxes)
        fields = {name: record[key] for name, key in self._fields.items()}
        return {**fields, "image": content, "boxes": boxes, "labels": labels}

    def _roles(self) -> tuple[str, dict[str, str]]:
        given, pair = dict(self._given), list(self._info.supervised_keys or ())
        if len(pair) == 2 and all(isinstance(k, str) and k in self._leaves for k in pair):
            source, target = (self._leaves[key] for key in pair)
            is_class = target.kind in ("label", "integer") and not target.depth
            if is_class and source.kind in ("image", "text") and "boxes" not in given:
                given.setdefault("label", pair[1])
                if not given.keys() & {"image", "text"}:
                    given[source.kind] = pair[0]
        images, boxes = self._of_kind("image", 0), self._of_kind("boxes", 1)
        has_one_label = "label" in given and not self._leaves[given["label"]].depth
        if "boxes" in given or (images and boxes and not has_one_label and "text" not in given):
            keys = {"image": self._one("image", images, given)}
            keys["boxes"] = self._one("boxes", boxes, given)
            beside = self._beside(keys["boxes"], "label", "integer", "text")
            labels = [k for k in beside if self._leaves[k].kind == "label" or _is_usual("label", k)]
            if labels or "label" in given:
                keys["label"] = self._one("label", labels, given, beside)
            return "detection", keys
        texts = self._of_kind("text", 0)
        if "text" in given or not images:
            prose = [key for key in texts if not _NAMES_A_FILE.search(key)]
            task, keys = "text_classification", {"text": self._one("text", prose, given, texts)}
        else:
            task, keys = "image_classification", {"image": self._one("image", images, given)}
        possible = [*self._of_kind("label", 0), *self._of_kind("integer", 0), *texts]
        labels = self._of_kind("label", 0) or [key for key in possible if _is_usual("label", key)]
        return task, {**keys, "label": self._one("label", labels, given, possible)}

    def _of_kind(self, kind: str, depth: int) -> list[str]:
        return [k for k, leaf in self._leaves.items() if (leaf.kind, leaf.depth) == (kind, depth)]

    def _beside(self, key: str, *kinds: str) -> list[str]:
        found = [each for kind in kinds for each in self._of_kind(kind, 1)]
        return [each for each in found if each.rpartition("/")[0] == key.rpartition("/")[0]]

    def _one(
        self, role: str, likely: list[str], given: Mapping[str, str], possible: Sequence[str] = ()
    ) -> str:
        if role in given:
            if given[role] in (possible or likely):
                return given[role]
            fault = f"the feature {given[role]!r} cannot be the {role}"
        else:
            usual = [key for key in likely if _is_usual(role, key)]
            # With two texts, such as a question and a sentence, one alone is not the task.
            if len(best := likely if role == "text" else usual or likely) == 1:
                return best[0]
            fault = f"any of {listed(likely)} may be the {role}" if likely else f"no {role} is seen"
            if role == "label" and not likely and (task := self._other_task()):
                fault += f", and the data seems to be for {task}, which is another task"
        raise OptionError(
            f"The TFDS dataset {self._info.name} does not clearly fit text classification, image "
            f"classification or detection: {fault}. Its features are {listed(self._leaves, 40)}. "
            f"If one fits, name it, as in feature_keys={{{role!r}: ...}}."
        )

    def _other_task(self) -> str:
        leaves = self._leaves.items()
        if any(leaf.kind in ("image", "array") and answer_in(key) for key, leaf in leaves):
            return "segmentation"
        if self._of_kind("label", 1):
            return "multi-label classification"
        return "regression" if self._of_kind("number", 0) else ""


def _is_image_file(feature: Any) -> bool:
    # TFDS packs float images into the four channels of a PNG.
    return hasattr(feature, "encoding_format") and feature.np_dtype != np.float32


def _is_usual(role: str, key: str) -> bool:
    return key.rpartition("/")[2] in _USUAL_NAMES[role]


def _distinct(names: Sequence[str]) -> list[str]:
    """Some datasets give two classes one name, as ImageNet's readable names do for "crane"."""
    seen: dict[str, None] = {}
    for number, name in enumerate(map(str.strip, names)):
        seen[f"{name} ({number})" if name in seen else name] = None
    return list(seen)


def _leaves_of(feature: Any, key: str, depth: int) -> Iterator[tuple[str, _Leaf]]:
    from tensorflow_datasets import features

    if isinstance(feature, features.FeaturesDict):
        for name, inner in sorted(feature.items()):
            yield from _leaves_of(inner, f"{key}/{name}" if key else name, depth)
    elif isinstance(feature, features.Sequence):
        yield from _leaves_of(feature.feature, key, depth + 1)
    else:
        kind = "other"
        if isinstance(feature, features.Image):
            kind = "image" if _is_image_file(feature) else "array"
        elif isinstance(feature, features.BBoxFeature):
            kind = "boxes"
        elif isinstance(feature, features.ClassLabel):
            kind = "label"
        elif isinstance(feature, features.Tensor) and not feature.shape:
            by_code = {"O": "text", "U": "text", "S": "text", "f": "number"}
            kind = by_code.get(np.dtype(feature.np_dtype).kind, "integer")
        elif isinstance(feature, features.Tensor) and (
            len(feature.shape) > 1 or key in _USUAL_NAMES["image"]
        ):
            kind = "array"
        yield key, _Leaf(feature, kind, depth)
