"""A schema names the features of an example. A task is a schema that has a name."""

import re
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from kerasrec.core.declared_options import options_model
from kerasrec.core.errors import OptionError, brief
from kerasrec.features.boxes import Boxes
from kerasrec.features.class_label import ClassLabel
from kerasrec.features.feature import Feature
from kerasrec.features.image import Image
from kerasrec.features.mask import Mask
from kerasrec.features.multi_label import MultiLabel
from kerasrec.features.tensor import Tensor
from kerasrec.features.text import Text
from kerasrec.features.text_pair import PAIRS, TextPair
from kerasrec.features.values import Values
from kerasrec.records.manifest import FeatureEntry

# By the name that manifests give them.
KINDS: dict[str, type[Feature]] = {
    kind.__name__: kind
    for kind in (Boxes, ClassLabel, Image, Mask, MultiLabel, Tensor, Text, TextPair, Values)
}
# The inputs and the targets of each task.
TASKS: dict[str, tuple[dict[str, type[Feature]], dict[str, type[Feature]]]] = {
    "text_classification": ({"text": Text}, {"label": ClassLabel}),
    "image_classification": ({"image": Image}, {"label": ClassLabel}),
    "text_multilabel": ({"text": Text}, {"labels": MultiLabel}),
    "image_multilabel": ({"image": Image}, {"labels": MultiLabel}),
    "text_regression": ({"text": Text}, {"value": Values}),
    "image_regression": ({"image": Image}, {"value": Values}),
    "detection": ({"image": Image}, {"boxes": Boxes}),
    "segmentation": ({"image": Image}, {"mask": Mask}),
}
# The task of a builder that declares its own features.
CUSTOM = "custom"
MOST_FEATURES = 1000


class Schema(NamedTuple):
    task: str
    inputs: Mapping[str, Feature]
    targets: Mapping[str, Feature]

    @classmethod
    def of_task(cls, task: str, options: Mapping[str, Any]) -> "Schema":
        """Each feature takes the options that have the names of its settings."""

        def made(kind: type[Feature]) -> Feature:
            kind = TextPair if kind is Text and options.get(PAIRS) else kind
            settings = options_model(kind).model_fields.keys() & options.keys()
            return kind(**{name: options[name] for name in settings})

        inputs, targets = ({n: made(kind) for n, kind in role.items()} for role in TASKS[task])
        return cls(task, inputs, targets)

    @classmethod
    def declared(cls, owner: str, inputs: Any, targets: Any) -> "Schema":
        """Checks the `inputs` and `targets` of the builder class that is named `owner`."""
        targets = {} if targets is None else targets
        for role, features in (("inputs", inputs), ("targets", targets)):
            if not isinstance(features, Mapping) or (role == "inputs" and not features):
                raise OptionError(
                    f"{owner}.{role} must be a dict of features by name, such as "
                    f'{{"photo": kerasrec.features.Image()}}. Received: {brief(features)}.'
                )
            for name, feature in features.items():
                _check_feature(f"{owner}.{role}", name, feature)
        # Letter case aside, since a name may become that of a file.
        names = [name.lower() for name in (*inputs, *targets)]
        if len(names) > MOST_FEATURES:
            raise OptionError(
                f"{owner} has over {MOST_FEATURES:,} features. Join some in a Tensor."
            )
        for name in (name for name in names if names.count(name) > 1):
            raise OptionError(f"{owner} has two features named {name!r}. Rename one of them.")
        return cls(CUSTOM, dict(inputs), dict(targets))

    @property
    def features(self) -> dict[str, Feature]:
        return {**self.inputs, **self.targets}

    def entries(self) -> list[FeatureEntry]:
        kinds = [
            {n: type(each) for n, each in role.items()} for role in (self.inputs, self.targets)
        ]
        return _entries(self.task, *kinds)


def entries_of_task(task: str) -> list[FeatureEntry]:
    """The features of a version 1 store, whose manifest names only its task."""
    return _entries(task, *TASKS[task])


def sized_name(entries: Sequence[FeatureEntry]) -> str | None:
    """The feature whose sizes go into a store's index: the first text, or else the boxes."""
    sized = [entry for entry in entries if KINDS[entry.kind].has_sizes]
    sized.sort(key=lambda entry: KINDS[entry.kind].lies_on_image)
    return sized[0].name if sized else None


def pipeline_options_of(entries: Sequence[FeatureEntry]) -> set[str]:
    """Those options that apply only to some kinds of feature, and do apply to these."""
    return set().union(*(KINDS[entry.kind].fitted_class.options for entry in entries))


def _entries(
    task: str, inputs: Mapping[str, type[Feature]], targets: Mapping[str, type[Feature]]
) -> list[FeatureEntry]:
    leader = next((name for name, kind in targets.items() if kind.has_classes), None)
    return [
        FeatureEntry(
            name=name,
            kind=kind.__name__,
            is_target=name in targets,
            prefix="" if task in TASKS else f"{name}.",
            leads=name == leader,
        )
        for name, kind in {**inputs, **targets}.items()
    ]


def _check_feature(where: str, name: Any, feature: Any) -> None:
    if name == "id" or not (isinstance(name, str) and re.fullmatch(r"[A-Za-z]\w{,63}", name, re.A)):
        raise OptionError(
            f"{where} has the name {brief(name)}. A feature's name is an ASCII letter and then up "
            'to 63 letters, digits or underscores, and "id" is taken.'
        )
    if type(feature) not in KINDS.values():
        is_class = any(feature is kind for kind in KINDS.values())
        remedy = f"Call it: {feature.__name__}(...)" if is_class else "Use one of kerasrec.features"
        raise OptionError(f"{where}[{name!r}] is {brief(feature)}, not a feature. {remedy}.")
