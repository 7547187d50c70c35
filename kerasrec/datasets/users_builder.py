"""A user's own builder as a source."""

import functools
from collections.abc import Iterable, Mapping
from typing import Any, Self

from kerasrec.core.errors import DataError, OptionError, listed
from kerasrec.core.source_options import SourceOptions
from kerasrec.features.schema import CUSTOM, Schema
from kerasrec.preparing.source import Plan, Source


class UsersBuilder(Source[str]):
    """Each split is one part, which `generate` reads."""

    def __init__(self, builder: Any, task: str, options: Mapping[str, Any]) -> None:
        # The builder's other options may have any names, those of a source's methods included.
        super().__init__({name: options[name] for name in SourceOptions.__annotations__})
        self.options = dict(options)
        self._builder, self._task = builder, task
        self.users_builder = builder
        vars(self).update(name=builder.name or type(builder).__name__, version=builder.version)

    def scan(self) -> Plan[str]:
        given = self._builder.splits
        names = [given] if isinstance(given, str) else list(given)
        if len(set(names)) < len(names):
            raise OptionError(f"The splits {listed(names)} name one split twice.")
        box_format = getattr(self._builder, "bounding_box_format", "xyxy")
        return Plan(self._task, {name: [name] for name in names}, box_format=box_format)

    @functools.cached_property
    def schema(self) -> Schema:
        if self._task != CUSTOM:
            return super().schema
        inputs, targets = (getattr(self._builder, role, None) for role in ("inputs", "targets"))
        return Schema.declared(type(self._builder).__name__, inputs, targets)

    def watched_files(self) -> Iterable[str]:
        yield from super().watched_files()
        for feature in self.schema.features.values() if self._task == CUSTOM else ():
            yield from feature.watched_files()

    def read(self, part: str) -> Iterable[Any]:
        examples: Iterable[Any] | None = self._builder.generate(part)
        if examples is None:
            name = type(self._builder).__name__
            raise DataError(f"{name}.generate returned None. Yield examples.")
        return examples

    def look_again(self) -> Self:
        return type(self)(self._builder, self._task, self.options)
