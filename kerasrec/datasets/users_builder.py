"""A user's own builder as a source."""

import functools
import inspect
import itertools
from collections.abc import Iterable, Mapping
from typing import Any, Self

from kerasrec.core.errors import DataError, OptionError, listed
from kerasrec.core.source_options import (
    CLASS_OPTIONS,
    SPLIT_OPTIONS,
    ImageOptions,
    SourceOptions,
    TextOptions,
)
from kerasrec.features.feature import Feature
from kerasrec.features.schema import CUSTOM, Schema
from kerasrec.features.text_pair import PAIRS
from kerasrec.preparing.source import Plan, Source

# The attributes by which a task's builder sets its features, with each one's name in the feature.
_TASK_SETTINGS = {
    "bounding_box_format": "box_format",
    "ignore_id": "ignore_id",
    **{name: name for name in (*TextOptions.__annotations__, *ImageOptions.__annotations__)},
}


class UsersBuilder(Source[str]):
    """Each split is one part, which `generate` reads."""

    def __init__(self, builder: Any, task: str, options: Mapping[str, Any]) -> None:
        # The builder's other options may have any names, those of a source's methods included.
        shared = options.keys() & {*SourceOptions.__annotations__, CLASS_OPTIONS, SPLIT_OPTIONS}
        super().__init__({name: options[name] for name in shared})
        self.options = dict(options)
        self._builder, self._task = builder, task
        self.users_builder = builder
        self._begun: dict[str, Iterable[Any]] = {}
        vars(self).update(name=builder.name or type(builder).__name__, version=builder.version)
        if task == CUSTOM:
            # However the builder came by its features' settings, they decide what is stored.
            vars(self)["version"] = f"{builder.version} {self.schema}"

    def scan(self) -> Plan[str]:
        given = self._builder.splits
        names = [given] if isinstance(given, str) else list(given)
        if len(set(names)) < len(names):
            raise OptionError(f"The splits {listed(names)} name one split twice.")
        box_format = getattr(self._builder, "bounding_box_format", "xyxy")
        settings = {
            "value_names": getattr(self._builder, "value_names", None),
            **{name: getattr(self._builder, name, None) for name in ("keypoint_names", "flip_idx")},
            "colors": getattr(self._builder, "mask_colors", None),
        }
        return Plan(
            self._task, {name: [name] for name in names}, box_format=box_format, settings=settings
        )

    @functools.cached_property
    def schema(self) -> Schema:
        builder, owner = self._builder, type(self._builder).__name__
        # Not `getattr` with a default, which would hide an error in a property.
        found = [inspect.getattr_static(builder, role, None) for role in ("inputs", "targets")]
        if self._task != CUSTOM:
            values = [each for role in found if isinstance(role, dict) for each in role.values()]
            if any(isinstance(each, Feature) for each in values):
                raise OptionError(
                    f"{owner} declares features, but its base class has fixed ones. Subclass "
                    "kerasrec.Builder instead."
                )
            return super().schema
        schema = Schema.declared(owner, found[0] and builder.inputs, found[1] and builder.targets)
        for attribute, setting in _TASK_SETTINGS.items():
            value = getattr(builder, attribute, None)
            own = [vars(f)[setting] for f in schema.features.values() if setting in vars(f)]
            if isinstance(value, str | int) and own and value not in own:
                raise OptionError(
                    f"{owner}.{attribute} = {value!r} would have no effect, since its features "
                    f"have their own settings. Give one of them {setting}={value!r}, or remove it."
                )
        return schema

    def schema_to_store(self) -> Schema:
        if self._task != CUSTOM and "text" in self.schema.inputs and self._begins_with_a_pair():
            return Schema.of_task(self._task, {**self.options, **self.plan.settings, PAIRS: True})
        return self.schema

    def _begins_with_a_pair(self) -> bool:
        """Looks at the first example. `read` goes on from there, so `generate` runs only once."""
        for split in self.plan.splits:
            examples = iter(self.read(split))
            head = list(itertools.islice(examples, 1))
            self._begun[split] = itertools.chain(head, examples)
            for first in head:
                # A pandas row has `keys`, and is no Mapping.
                if hasattr(first, "keys") and "text_pair" in first.keys():  # noqa: SIM118
                    return first["text_pair"] is not None
                return isinstance(first, tuple) and getattr(first, "text_pair", None) is not None
        return False

    def watched_files(self) -> Iterable[str]:
        yield from super().watched_files()
        for feature in self.schema.features.values() if self._task == CUSTOM else ():
            yield from feature.watched_files()

    def read(self, part: str) -> Iterable[Any]:
        if part in self._begun:
            return self._begun.pop(part)
        examples: Iterable[Any] | None = self._builder.generate(part)
        if examples is None:
            name = type(self._builder).__name__
            raise DataError(f"{name}.generate returned None. Yield examples.")
        return examples

    def look_again(self) -> Self:
        return type(self)(self._builder, self._task, self.options)
