"""Features that fit nothing, and hold new values to what a `Pin` says was fitted before.

Each has the name of the feature that it stands in for, since that name is its kind.
"""

import math
import re
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from kerasrec.augment.scene import Example
from kerasrec.core.declared_options import options_model
from kerasrec.core.errors import OptionError, brief, listed
from kerasrec.core.problems import Problem, Unusable
from kerasrec.features import (
    boxes,
    class_label,
    image,
    image_levels,
    keypoints,
    mask,
    multi_label,
    tensor,
    text,
    text_pair,
    values,
)
from kerasrec.features.feature import Feature, FoundClasses, Layout
from kerasrec.features.image_levels import USUAL_BITS, Levels
from kerasrec.features.labels import LabelRule, Refused
from kerasrec.features.pinned_masks import pixel_meanings
from kerasrec.features.pins import Pin
from kerasrec.records.manifest import FeatureEntry

_FIXED_SETTINGS = ("max_side", "exif", "max_tokens")
# The names that values get where nothing names them.
_NUMBERED = re.compile(r"(value|column) \d+")


def pinned(pin: Pin, own: Feature | None = None) -> Feature:
    """`own` is the feature that the new source has. It says how that source gives its values."""
    kind: Any = _KINDS[pin.entry.kind]
    feature = object.__new__(kind)
    fields, fixed = options_model(kind).model_fields, fixed_settings(pin)
    defaults = {name: field.default for name, field in fields.items()}
    given = vars(own) if own else {n: pin.settings[n] for n in pin.settings.keys() & fields.keys()}
    for name, value in fixed.items() if own else ():
        if given[name] not in (value, defaults[name]):
            raise contradiction(name, given[name], value)
    vars(feature).update(defaults | given | fixed, pin=pin)
    return feature


def fixed_settings(pin: Pin) -> dict[str, Any]:
    """The settings that new data must share, by the names that they have as options."""
    kind, layout = pin.entry.kind, pin.layout
    fixed = {n: value for n, value in pin.settings.items() if n in _FIXED_SETTINGS}
    if kind in ("Text", "TextPair"):
        tokenizer = {} if layout["tokenizer"] == "ids" else {"tokenizer": layout["tokenizer"]}
        return fixed | tokenizer | ({"max_length": n} if (n := layout["max_length"]) else {})
    if kind == "Tensor":
        return {"shape": tuple(layout["shape"]), "dtype": layout["dtype"]}
    return {"ignore_id": layout["ignore_id"]} if kind == "Mask" else fixed


def contradiction(name: str, given: Any, fixed: Any, remedy: str = "") -> OptionError:
    return OptionError(
        f"{name}={brief(given, 120)} contradicts `like`, which has {brief(fixed, 120)}. Leave out "
        f"one of the two.{remedy}"
    )


class _Pinned(Feature):
    if TYPE_CHECKING:
        pin: Pin

    def named(self, entry: FeatureEntry, class_names: Sequence[str] | None = None) -> Self:
        named = super().named(entry, class_names)
        named.rule = LabelRule(self.pin.class_names) if self.has_classes else named.rule
        return named

    def snapshot(self, example: Example) -> int:
        size, names = super().snapshot(example), vars(self).get("class_names")
        # The ids of the leading target are named by its `ClassChoice`.
        if names and not (self.entry.leads or self.has_late_labels):
            self.relabel(example, _naming(LabelRule(names)))
        return size


def _naming(own: LabelRule) -> Callable[[Any], Any]:
    def name_of(label: Any) -> Any:
        try:
            return (own.declared or ())[int(own.clean(label))]
        except Unusable as fault:
            return label if isinstance(label, str) else Refused(fault.kind, fault.message)

    return name_of


class ClassLabel(_Pinned, class_label.ClassLabel):
    pass


class MultiLabel(_Pinned, multi_label.MultiLabel):
    pass


class Tensor(_Pinned, tensor.Tensor):
    pass


class _PinnedText(_Pinned, text.Text):
    @property
    def _pretrained_name(self) -> str:
        """Nothing is fetched, as the pin holds the definition."""
        return ""

    def join(self, features: Sequence[Feature]) -> None:
        super().join(features)
        self._definition = self.pin.definition

    def check(self, example: Example, values: Example, problems: list[Problem]) -> Any:
        checked, layout = super().check(example, values, problems), self.pin.layout
        for each in checked if isinstance(checked, tuple) else [checked]:
            if isinstance(each, bytes) == (layout["tokenizer"] == "ids"):
                kind = "token ids" if isinstance(each, bytes) else "strings"
                raise Unusable("bad text", f"the texts in training were {kind}. Give it so too.")
            if not isinstance(each, bytes) and each.max() >= (size := layout["vocabulary_size"]):
                message = (
                    f"it has the token id {each.max()}, and those in training end at {size - 1}."
                )
                raise Unusable("unknown token", f"{message} Tokenize it as those were.")
        return checked

    def fit(self, facts: list[Any], train_sizes: np.ndarray, tallies: Iterable[Any]) -> Layout:
        keys = ("tokenizer", "max_length", "vocabulary_size", "pad_id")
        return Layout({key: self.pin.layout[key] for key in keys}, self.pin.assets)


class Text(_PinnedText):
    pass


class TextPair(_PinnedText, text_pair.TextPair):
    pass


class Values(_Pinned, values.Values):
    def join(self, features: Sequence[Feature]) -> None:
        wanted, own = self.pin.layout["value_names"], self.value_names
        are_numbered = all(map(_NUMBERED.fullmatch, wanted)) or all(
            map(_NUMBERED.fullmatch, own or ())
        )
        self._order = _order("values", wanted, own, by_place=are_numbered or len(wanted) == 1)
        self.value_names = own or wanted

    def check(self, example: Example, values: Example, problems: list[Problem]) -> Any:
        row = super().check(example, values, problems)
        row = [(row if isinstance(row, list) else [row])[n] for n in self._order]
        return row if self.pin.layout["value_shape"] else row[0]

    def doubts(self, facts: list[Any]) -> list[tuple[str, str]]:
        self.value_names = self.pin.layout["value_names"]
        return super().doubts(facts)

    def fit(self, facts: list[Any], train_sizes: np.ndarray, tallies: Iterable[Any]) -> Layout:
        return Layout({key: self.pin.layout[key] for key in ("value_shape", "value_names")})


class Boxes(_Pinned, boxes.Boxes):
    def join(self, features: Sequence[Feature]) -> None:
        super().join(features)
        wanted, own = self.pin.layout.get("keypoint_names"), self.keypoint_names
        self._order: Any = slice(None)
        if wanted:
            are_numbered = keypoints.placeholders(len(wanted)) in (wanted, own)
            self._order = _order("keypoints", wanted, own, by_place=are_numbered)
            self.keypoint_names, self.names_tell_pairs = wanted, False
            self.flip_idx = self.pin.layout["flip_idx"] or (self.flip_idx if are_numbered else None)

    def _checked_points(self, *arguments: Any) -> np.ndarray | None:
        points = super()._checked_points(*arguments)
        return None if points is None else points[:, self._order]


def _order(things: str, wanted: list[str], own: list[str] | None, by_place: bool) -> list[int]:
    """Where the new data has each of the wanted things."""
    if own and sorted(own) == sorted(wanted):
        return [own.index(name) for name in wanted]
    if own and not (by_place and len(own) == len(wanted)):
        raise OptionError(
            f"`like` has the {things} {listed(wanted)}, and this data has {listed(own)}. Give the "
            "same ones, in any order."
        )
    return [*range(len(wanted))]


class Mask(_Pinned, mask.Mask):
    def join(self, features: Sequence[Feature]) -> None:
        self._has_own_colors = bool(self.colors)
        self.colors = self.colors or dict(self.pin.settings.get("colors", ()))
        super().join(features)

    def find_classes(
        self, facts: list[Any], declared: Sequence[str], mapped: Collection[str]
    ) -> FoundClasses:
        pin = self.pin
        # Unless the new source names its classes otherwise, a pixel value means what it meant.
        is_alike = [*declared] in ([], pin.class_names, pin.settings.get("names"))
        kinds = {key[0] for tally in facts for key in tally.keys.distinct}
        by_value = is_alike and not self._has_own_colors and kinds != {"object"}
        found = super().find_classes(
            facts, () if by_value and "colour" in kinds else declared, mapped
        )
        census, names = self._census, found.names or declared
        if by_value:
            census.meanings |= pixel_meanings(pin, census, mapped)
            census.how_read, census.doubts = ["The masks' values mean what they do in `like`."], []
        if self.entry.leads:
            return found._replace(names=None) if by_value else found
        name_of = _naming(LabelRule(names)) if names else lambda label: label
        census.meanings |= {k: name_of(n) for k, n in census.meanings.items() if type(n) is int}
        return found._replace(names=None)


class Image(_Pinned, image.Image):
    def check(self, example: Example, values: Example, problems: list[Problem]) -> Any:
        given = as_trained(example[self.name], self.pin.layout)
        checked = super().check({**example, self.name: given}, values, problems)
        require_alike(checked.image.shape, checked.levels.top, self.pin.layout)
        return checked

    def doubts(self, facts: list[Any]) -> list[tuple[str, str]]:
        return [each for each in super().doubts(facts) if not each[0].endswith("-bit images")]

    def fit(self, facts: list[Any], train_sizes: np.ndarray, tallies: Iterable[Any]) -> Layout:
        like = self.pin.layout
        # As if one of the earlier images were among these, which settles the scale and encoding.
        levels = image_levels.table_of([Levels(top=(1 << like.get("bits", USUAL_BITS)) - 1)])
        earlier = facts[0]._replace(
            encodings={like["encoding"]}, has_jpegs=like["encoding"] == "encoded", levels=levels
        )
        layout = super().fit([*facts, earlier], train_sizes, tallies)
        if channels := like["channels"]:
            shape = layout.description["shape"]
            layout.description |= {"channels": channels, "shape": shape and [*shape[:2], channels]}
        return layout


def as_trained(given: Any, layout: Mapping[str, Any]) -> Any:
    """An array in the shape and on the scale of the fitted images. Any other image is itself."""
    if not hasattr(given, "__array__") or (pixels := np.asarray(given)).dtype.kind not in "buif":
        return given
    shape = layout["shape"]
    if shape and 1 in (pixels.ndim, len(shape)) and pixels.size == math.prod(shape):
        pixels = pixels.reshape(shape)
    has_own_scale = pixels.dtype in (np.uint8, np.uint16, bool)
    if layout["encoding"] == "float32" or has_own_scale or not pixels.size:
        return pixels
    least, most = pixels.min(), pixels.max()
    if not 0 <= least <= most <= 255 or (most <= 1 and (pixels % 1).any()):
        raise Unusable(
            "bad image",
            f"the image has values from {least:g} to {most:g}, and those in training ran from 0 "
            "to 255. Give it on that scale.",
        )
    return np.rint(pixels).astype(np.uint8)


def require_alike(shape: tuple[int, ...], top: int, layout: Mapping[str, Any]) -> None:
    """Raises `Unusable` for an image of this shape and largest 16-bit value, if it does not fit."""
    if top >> (bits := layout.get("bits", USUAL_BITS)):
        raise Unusable(
            "bad image",
            f"the image has values up to {top:,}, and those in training were read as {bits}-bit, "
            f"with {(1 << bits) - 1:,} as white. Give it on that scale.",
        )
    if layout["channels"] is None and [*shape] != layout["shape"]:
        wanted = f"a flat vector of {layout['shape'][0]:,} numbers"
    elif layout["channels"] and len(shape) == 1:
        wanted = "an array of shape (height, width, channels)"
    else:
        return
    raise Unusable("bad image", f"the image has the shape {shape}. Give {wanted}, as in training.")


_KINDS = {
    kind.__name__: kind
    for kind in (Boxes, ClassLabel, Image, Mask, MultiLabel, Tensor, Text, TextPair, Values)
}
