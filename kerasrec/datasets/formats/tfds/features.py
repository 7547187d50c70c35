"""Which features of a TFDS dataset make an example of which task."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from kerasrec.core.errors import OptionError, ambiguous, listed, unknown
from kerasrec.datasets.record_keys import answer_in, pair_among
from kerasrec.datasets.tasks import full_name
from kerasrec.records.features import plain_lists

_NAMES_A_FILE = re.compile(r"(^|[/_])(id|idx|(file_?)?name|path|url)$", re.IGNORECASE)
_USUAL_NAMES = {
    "image": ("image", "img"),
    "text": ("text", "sentence"),
    "boxes": ("bbox", "boxes"),
    "label": ("label", "type", "category"),
    "mask": ("segmentation_mask", "mask", "segmentation_label", "annotation", "label"),
}
_TARGET_NAMES = ("label", "labels", "tags", "target", "targets", "score", "rating", "value")
_FIELD_NAMES = {"is_difficult": "difficult", "is_truncated": "truncated"}


class _Leaf(NamedTuple):
    feature: Any
    # "image", "text", "boxes", "label", "integer", "number", "vector", "array" or "other".
    kind: str
    # The number of sequences that it lies in.
    depth: int


class Schema:
    """Turns the serialised records of one dataset into examples, leaving images encoded.

    Args:
        given: The user's `feature_keys`.
        asked: The user's `task`.
        line: Makes the call of `load` with changed options, for a question.
        group: The user's `group_by`. A feature of that name is not guessed to play a role.

    Attributes:
        task: The task that the features fit.
        keys: The feature that plays each role.
        class_names: The names of the label's ids, where TFDS has them.
        box_format: The format of the boxes, by Keras's name.
        unread: The features that give nothing to an example.
    """

    def __init__(
        self,
        info: Any,
        given: Mapping[str, str],
        asked: str | None,
        line: Callable[..., str],
        group: Any,
    ) -> None:
        self._info, self._given, self._line = info, given, line
        self._asked = asked or ("segmentation" if "mask" in given else None)
        self._leaves = dict(_leaves_of(info.features, "", 0))
        self.group = group if group in self._leaves else None
        needed = [*given.values(), *(info.supervised_keys or ()), *pair_among([*self._leaves])]
        if group not in needed:
            self._leaves.pop(group, None)
        # Such an array may as well be a depth map, so it is the image only if something says so.
        named = [*_USUAL_NAMES["image"], given.get("image"), *(info.supervised_keys or ())[:1]]
        for key, leaf in self._leaves.items():
            if leaf.kind == "array" and key in named:
                self._leaves[key] = leaf._replace(kind="image")
        for key in given.values():
            if key not in self._leaves:
                raise unknown(f"feature of {info.name}:", key, self._leaves)
        self._target, self.keys = self._roles()
        self.task = full_name(self._target, "text" in self.keys)
        label = self._leaves.get(self.keys.get("mask") or self.keys.get("label", ""))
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
        is_said = self._asked or "label" in self._given or self._info.supervised_keys
        if is_said or "boxes" in self.keys:
            return []
        leaves = ((key, self._leaves[key].kind) for key in self.unread)
        return [
            key for key, kind in leaves if kind == "label" or (kind != "text" and answer_in(key))
        ]

    def example(self, payload: bytes) -> dict[str, Any]:
        record = defaultdict(list, plain_lists(payload, self._wanted))
        example = {}
        for role in self.keys.keys() & {"image", "mask", "text", "text_pair"}:
            key = self.keys[role]
            if role.startswith("text") or _is_image_file(self._leaves[key].feature):
                example[role] = next(iter(record[key]), b"")
            else:
                example[role] = self._info.features.deserialize_example_np(payload)[key]
        if self._target == "segmentation":
            return example
        if self._target != "detection":
            values = record[self.keys["label"]]
            if self._target == "multilabel":
                return {**example, "labels": [*values]}
            value = [*values] if len(values) > 1 else next(iter(values), None)
            return {**example, "value" if self._target == "regression" else "label": value}
        boxes = np.array(record[self.keys["boxes"]]).reshape(-1, 4)
        if self._info.name == "kitti":
            # TFDS measures these boxes from the bottom of the image.
            boxes[:, [0, 2]] = 1 - boxes[:, [2, 0]]
        labels = record[self.keys["label"]] if "label" in self.keys else [0] * len(boxes)
        fields = {name: record[key] for name, key in self._fields.items()}
        return {**fields, **example, "boxes": boxes, "labels": labels}

    def _roles(self) -> tuple[str, dict[str, str]]:
        given, pair = dict(self._given), list(self._info.supervised_keys or ())
        if len(pair) == 2 and all(isinstance(k, str) and k in self._leaves for k in pair):
            source, answer = (self._leaves[key] for key in pair)
            is_class = answer.kind in ("label", "integer") and not answer.depth
            is_asked = "boxes" in given or self._asked == "detection"
            if is_class and source.kind in ("image", "text") and not is_asked:
                given.setdefault("label", pair[1])
                if not given.keys() & {"image", "text"}:
                    given[source.kind] = pair[0]
        images, boxes = self._of_kind("image", 0), self._of_kind("boxes", 1)
        has_one_label = "label" in given and not self._leaves[given["label"]].depth
        is_likely = "boxes" in given or (
            images and boxes and not has_one_label and "text" not in given
        )
        if self._asked == "detection" or (is_likely and not self._asked):
            keys = {"image": self._one("image", images, given)}
            keys["boxes"] = self._one("boxes", boxes, given)
            beside = self._beside(keys["boxes"], "label", "integer", "text")
            labels = [k for k in beside if self._leaves[k].kind == "label" or _is_usual("label", k)]
            if labels or "label" in given:
                keys["label"] = self._one("label", labels, given, beside)
            return "detection", keys
        keys = self._inputs(given, images)
        if "mask" in self._given and "text" in keys:
            raise OptionError("A mask needs an image. Name one in `feature_keys`.")
        found = self._targets(keys, pair[1] if len(pair) == 2 else None)
        target = self._asked or self._only_task(found, given)
        role = "mask" if target == "segmentation" else "label"
        if given.get("label") in found["segmentation"][1]:
            given.setdefault("mask", given["label"])
        if target != "classification" and "label" not in self._given:
            given.pop("label", None)
        return target, {**keys, role: self._one(role, found[target][0], given, found[target][1])}

    def _inputs(self, given: Mapping[str, str], images: list[str]) -> dict[str, str]:
        if images and "text" not in given:
            photos = [key for key in images if not _is_mask(key) and key != given.get("mask")]
            return {"image": self._one("image", photos or images, given, images)}
        texts = self._of_kind("text", 0)
        prose = [key for key in texts if not _NAMES_A_FILE.search(key)]
        if "text_pair" in given:
            first = self._one("text", [k for k in prose if k != given["text_pair"]], given, texts)
            return {"text": first, "text_pair": self._one("text_pair", [], given, texts)}
        if "text" not in given and len(prose) == 2:
            if pair := pair_among(prose):
                return {"text": pair[0], "text_pair": pair[1]}
            choices = {repr(key): {"text": key} for key in prose}
            choices["both as a pair"] = {"text": prose[0], "text_pair": prose[1]}
            raise ambiguous(
                f"In the TFDS dataset {self._info.name}, any of {listed(prose)} may be the text.",
                {
                    f"To read {what}": self._line(feature_keys={**self._given, **keys})
                    for what, keys in choices.items()
                },
            )
        return {"text": self._one("text", prose, given, texts)}

    def _targets(
        self, inputs: Mapping[str, str], supervised: Any
    ) -> dict[str, tuple[list[str], list[str]]]:
        """For each task, the features that are likely its target, and all that could be."""

        def free(depth: int, *kinds: str) -> list[str]:
            found = (key for kind in kinds for key in self._of_kind(kind, depth))
            return [key for key in found if key not in inputs.values()]

        def named(keys: list[str]) -> list[str]:
            return [k for k in keys if k == supervised] or [k for k in keys if k in _TARGET_NAMES]

        classes, lists = free(0, "label", "integer", "text"), free(1, "label", "integer", "text")
        numbers = free(0, "number", "vector", "integer")
        pixels = free(0, "image", "array") if "image" in inputs else []
        masks = [key for key in pixels if key == supervised] or [*filter(_is_mask, pixels)]
        return {
            "classification": (
                free(0, "label") or [key for key in classes if _is_usual("label", key)],
                classes,
            ),
            "multilabel": (named(lists) or free(1, "label"), lists),
            "regression": (named(numbers) or free(0, "number"), numbers),
            "segmentation": (masks, pixels),
        }

    def _only_task(
        self, found: Mapping[str, tuple[list[str], list[str]]], given: Mapping[str, str]
    ) -> str:
        if "label" in given:
            fitting = (task for task, (_, possible) in found.items() if given["label"] in possible)
            return next(fitting, "classification")
        tasks = [task for task, (likely, _) in found.items() if likely]
        said = [t for t in tasks if found[t][0] == [*(self._info.supervised_keys or ())[1:2]]]
        if "classification" in tasks or not tasks:
            return "classification"
        if len(said or tasks) > 1:
            raise ambiguous(
                f"The TFDS dataset {self._info.name} has targets for several tasks.",
                {f"To learn {listed(found[t][0], 3)}": self._line(task=t) for t in tasks},
            )
        return (said or tasks)[0]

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
        raise OptionError(
            f"The TFDS dataset {self._info.name} does not clearly fit {self._asked or 'a task'}: "
            f"{fault}. Its features are {listed(self._leaves, 40)}. "
            f"If one fits, name it, as in feature_keys={{{role!r}: ...}}."
        )


def _is_mask(key: str) -> bool:
    return _is_usual("mask", key) or answer_in(key) == "masks"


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
        elif isinstance(feature, features.Tensor) and np.dtype(feature.np_dtype).kind == "f":
            kind = "vector" if feature.shape[0] else kind
        yield key, _Leaf(feature, kind, depth)
