"""All that was fitted for one feature, as plain data."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

import pydantic

from kerasrec.features.feature import Feature, Fitted, Statistics
from kerasrec.features.schema import CUSTOM, KINDS, TASKS, entries_of_task
from kerasrec.features.text import FittedText
from kerasrec.records.manifest import FeatureEntry

# The attributes of a feature that bear on new values, and that no layout tells.
_SETTINGS = ("max_side", "exif", "saw_pillow", "max_tokens", "box_format")


class Pin(pydantic.BaseModel):
    """It enters the key of a store that is made `like` it.

    Attributes:
        vocabulary: The tokens of a fitted tokenizer.
        definition: The JSON of a pretrained one.
    """

    model_config = pydantic.ConfigDict(extra="forbid")

    entry: FeatureEntry
    class_names: list[str]
    layout: dict[str, Any]
    vocabulary: list[str] | None = None
    definition: str = ""

    @classmethod
    def of(cls, fitted: Fitted) -> "Pin":
        definition = fitted.definition if isinstance(fitted, FittedText) else ""
        return cls(
            entry=fitted.entry,
            class_names=fitted.class_names,
            layout=json.loads(json.dumps(fitted.layout)),
            vocabulary=None if definition else fitted.vocabulary,
            definition=definition,
        )

    @property
    def settings(self) -> dict[str, Any]:
        return self.entry.settings

    @property
    def assets(self) -> dict[str, bytes]:
        """The files that `Feature.fit` gave."""
        if self.definition:
            return {"tokenizer.json": self.definition.encode()}
        if self.vocabulary is None:
            return {}
        return {"vocabulary.json": json.dumps(self.vocabulary, ensure_ascii=False).encode()}


def fitted_from(
    pins: Sequence[Pin], statistics: Sequence[Mapping[str, Statistics]]
) -> list[Fitted]:
    """Features that need no store."""
    files = {pin.entry.prefix + name: data for pin in pins for name, data in pin.assets.items()}
    features = [
        KINDS[p.entry.kind].fitted_class(p.entry, p.layout, p.class_names, files.__getitem__)
        for p in pins
    ]
    image = min((f for f in features if f.is_image), key=lambda f: f.is_flat, default=None)
    for feature, own in zip(features, statistics, strict=True):
        feature.image, feature.statistics = image, dict(own)
    return features


def settings_of(feature: Feature) -> dict[str, Any]:
    """What a store keeps in the feature's entry."""
    own = {name: vars(feature)[name] for name in _SETTINGS if name in vars(feature)}
    if colors := vars(feature).get("colors"):
        own["colors"] = [[label, [*rgb]] for label, rgb in colors.items()]
    return own


def task_of(entries: Sequence[FeatureEntry]) -> str:
    own = [(each.name, each.kind.removesuffix("Pair"), each.prefix) for each in entries]
    schemas = {task: [(e.name, e.kind, "") for e in entries_of_task(task)] for task in TASKS}
    return next((task for task, schema in schemas.items() if schema == own), CUSTOM)
