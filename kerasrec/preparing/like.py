"""`like=`: makes new data come out as earlier data did, and records what that needs."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

from kerasrec.augment.preset import ImageAugmentor
from kerasrec.augment.saving import same_steps
from kerasrec.augment.specs import parse_steps
from kerasrec.core.errors import KerasrecError, OptionError
from kerasrec.core.pipeline_options import PipelineOptions, Preset
from kerasrec.core.source_options import ClassOptions
from kerasrec.core.validation import validated
from kerasrec.features.feature import Feature, naming
from kerasrec.features.labels import Refused
from kerasrec.features.pinning import contradiction, fixed_settings, pinned
from kerasrec.features.pins import Pin, settings_of, task_of
from kerasrec.features.schema import CUSTOM, Schema, entries_of_task, pipeline_options_of
from kerasrec.pipeline.preprocessor import preprocessor_of
from kerasrec.preparing.class_choice import LIKE, ClassChoice
from kerasrec.preparing.source import Source
from kerasrec.records.manifest import FeatureEntry, Manifest

# A model works whatever these are, so `like` gives only their defaults.
_DEFAULTS_ONLY = ("max_boxes", "extra_fields", "length_buckets")


class Like:
    """What a builder takes from a `Preprocessor`.

    Attributes:
        pins: They decide what is stored.
        preset: The pipeline options, which decide only how it is served.
    """

    def __init__(self, like: Any) -> None:
        preprocessor = preprocessor_of(like)
        self.task, self.pins = preprocessor.task, [*map(Pin.of, preprocessor.features)]
        options, applying = preprocessor.options, pipeline_options_of([p.entry for p in self.pins])
        shared = {name: getattr(options, name) for name in ("preprocess", *sorted(applying))}
        images = [each for each in preprocessor.images if each.chain]
        found: dict[str, set[Any]] = {
            "image_size": {chain.size for chain in preprocessor.chains.values()},
            "resize": {chain.rules.resize for chain in preprocessor.chains.values()},
            "channels": {each.channels for each in images},
        }
        shared |= {name: each.pop() for name, each in found.items() if len(each) == 1}
        self.preset, self._columns = Preset(shared), preprocessor.details.get("columns", {})
        # One option cannot give several sizes, so then each image keeps its own in the store.
        for pin in self.pins if len(found["image_size"]) > 1 else ():
            if chain := preprocessor.chains.get(pin.entry.name):
                settings = pin.settings | {"size": [*chain.size]}
                pin.entry = pin.entry.model_copy(update={"settings": settings})

    def source_options(
        self, given: Mapping[str, Any], declared: Collection[str], tasks: Sequence[str]
    ) -> dict[str, Any]:
        """Checks the keywords of a builder that has these options and tasks, and completes them."""
        task, asked = self.task.rpartition("_")[2], given.get("task")
        if self.task not in tasks:
            raise _other_task(self.task, tasks)
        self._check_classes(given, declared)
        if self.task == CUSTOM:
            return dict(given)
        if asked not in (None, task, self.task):
            raise contradiction("task", asked, task)
        fixed = {name: v for pin in self.pins for name, v in fixed_settings(pin).items()}
        for name in sorted(fixed.keys() & given.keys()):
            if given[name] != fixed[name] and (name, given[name]) != ("max_length", None):
                raise contradiction(name, given[name], fixed[name])
        fixed["task"] = task
        return {**given, **{name: value for name, value in fixed.items() if name in declared}}

    def columns_in(self, source: Source) -> dict[str, Any]:
        """Options that read the same columns of a table, if it has them and none is given."""
        wanted = {f"{role}_column": names for role, names in self._columns.items()}
        wanted = {k: names for k, names in wanted.items() if source.options.get(k, "") is None}
        try:
            titles = {*source.column_names()} if wanted else set()
        except KerasrecError:
            return {}  # Reading will say what is wrong.

        def has(column: Any) -> bool:
            if isinstance(column, list):
                return all(map(has, column))
            # Two tables with no header are taken to be laid out alike.
            return column in titles if titles else isinstance(column, int)

        return {option: column for option, column in wanted.items() if has(column)}

    def _check_classes(self, given: Mapping[str, Any], declared: Collection[str]) -> None:
        """Two options would number the classes. A builder may have a `classes` of its own."""
        leader = next((pin for pin in self.pins if pin.entry.leads), None)
        remedy = " To give the new data's labels their classes, use `class_map`."
        for name in ["class_names", *({"classes"} - {*declared})]:
            names = validated(ClassOptions, {"classes": given.get(name)}).classes
            if leader and names not in (None, leader.class_names, leader.settings.get("names")):
                raise contradiction(name, names, leader.class_names, remedy)

    def check_serving(self, given: Mapping[str, Any]) -> dict[str, Any]:
        """Raises for a pipeline option that contradicts it. Returns those that it leaves open."""
        fixed = {k: v for k, v in self.preset.shared.items() if k not in _DEFAULTS_ONLY}
        options = validated(PipelineOptions, given)
        for name in sorted(fixed.keys() & given.keys()):
            value, wanted = getattr(options, name), fixed[name]
            if name == "preprocess":
                # A preset's resize was taken over from `augment`.
                own = [step for step in wanted if not isinstance(step, ImageAugmentor)]
                steps = parse_steps(value, name)
                is_same = value is None or same_steps(steps, wanted) or same_steps(steps, own)
            else:
                is_same = value in (None, wanted)
            if not is_same:
                raise contradiction(name, given[name], wanted)
        return {name: value for name, value in given.items() if name not in fixed}

    def under(self, config: Preset) -> Preset:
        """Its pipeline options with those of a config."""
        own = {split: self.check_serving(each) for split, each in config.per_split.items()}
        return Preset(self.check_serving(config.shared), own, config.split).over(self.preset)


def schema_to_store(source: Source) -> Schema:
    """The source's own, with each feature pinned if it is made `like` something."""
    schema, pins = source.schema_to_store(), source.options.get(LIKE)
    if not pins:
        return schema
    entries = [pin.entry for pin in pins]
    if (task := task_of(entries)) != schema.task:
        raise _other_task(task, [schema.task])
    wanted, found = _described(entries), _described(schema.entries())
    if sorted(wanted) != sorted(found):
        raise OptionError(
            f"`like` has {', '.join(wanted)}, and this data has {', '.join(found)}. Load data "
            "with the same features, or leave out `like`."
        )
    roles: tuple[dict[str, Feature], dict[str, Feature]] = ({}, {})
    for pin in pins:
        with naming(pin.entry):
            roles[pin.entry.is_target][pin.entry.name] = pinned(
                pin, schema.features[pin.entry.name]
            )
    return Schema(task, *roles)


def _described(entries: Sequence[FeatureEntry]) -> list[str]:
    return [f"the {'target' if e.is_target else 'input'} {e.name} ({e.kind})" for e in entries]


def _other_task(task: str, tasks: Sequence[str]) -> OptionError:
    def words(name: str) -> str:
        return "a builder's own features" if name == CUSTOM else name.replace("_", " ")

    return OptionError(
        f"`like` is for {words(task)}, and this data is for {' or '.join(map(words, tasks))}. "
        "Load data of the same task, or leave out `like`."
    )


def entry_to_store(feature: Feature, choice: ClassChoice | None) -> FeatureEntry:
    """A fitted feature's entry, with what a `Preprocessor` must know beside the layout."""
    pin = vars(feature).get("pin")
    settings = (pin.settings if pin else {}) | settings_of(feature)
    if choice and feature.entry.leads:
        settings |= choice.settings()
    if census := vars(feature).get("_census"):
        kept = vars(feature)["_labels"]
        ignored = [
            [*key]
            for key, meaning in census.meanings.items()
            if key not in kept and key[1] is not None and not isinstance(meaning, Refused)
        ]
        earlier = [each for each in settings.get("ignored", ()) if each not in ignored]
        settings["ignored"] = [*earlier, *ignored]
    return feature.entry.model_copy(update={"settings": settings})


def add_settings(manifest: Manifest, source: Source) -> None:
    """Tells a store that is from before they were recorded the settings of its source."""
    entries = manifest.features or entries_of_task(manifest.task)
    if any(entry.settings for entry in entries):
        return
    features = source.schema.features if manifest.task == CUSTOM else {}
    for entry in entries:
        if entry.name in features:
            entry.settings = settings_of(features[entry.name])
        elif entry.kind == "Image":
            entry.settings = {
                n: source.options[n] for n in ("max_side", "exif") if n in source.options
            }
        if entry.leads and source.class_options.class_map:
            entry.settings["labels"] = source.class_options.class_map
    manifest.features = entries
