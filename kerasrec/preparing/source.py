"""What preparing needs of a dataset: a plan, and the examples of each of its parts."""

import abc
import dataclasses
import functools
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, ClassVar, Generic, Self, TypeVar

from kerasrec.core import paths
from kerasrec.core.declared_options import options_model
from kerasrec.core.errors import brief, load_line
from kerasrec.core.pipeline_options import Preset
from kerasrec.core.problems import Action, Problem
from kerasrec.core.source_options import (
    CLASS_OPTIONS,
    GROUP,
    SPLIT_OPTIONS,
    ClassOptions,
    SourceOptions,
    SplitOptions,
)
from kerasrec.features.schema import Schema
from kerasrec.records.store import Store

Part = TypeVar("Part")

# Files are stamped by a clock that runs up to this far behind.
_CLOCK_TICK_NS = 20_000_000


@dataclasses.dataclass(frozen=True)
class Plan(Generic[Part]):
    """What a source holds, as far as that is known before its examples are read.

    Attributes:
        task: The name of a task in `features.schema`.
        splits: The parts of each split, such as tables or class folders, in reading order.
        class_names: The classes that the source declares, in its own order.
        box_format: The format of its boxes, by Keras's name.
        count: About how many examples there are, if that is cheap to know.
        settings: What the source has found out for its task's features, by the settings' names.
    """

    task: str
    splits: Mapping[str, Sequence[Part]]
    class_names: Sequence[str] | None = None
    box_format: str = "xyxy"
    count: int | None = None
    settings: Mapping[str, Any] = dataclasses.field(default_factory=dict)


class Source(SourceOptions, abc.ABC, Generic[Part]):
    """One look at a dataset. It may remember what it finds, since another look is a new object.

    Annotated class attributes are its options, as in a builder.

    Attributes:
        version: Raise it whenever the same files would give other examples or problems, so that
            the stores that the earlier reader made are made again.
        tasks: The tasks that it may hold.
        options: The options as they enter the store's key.
        problems: What `report` has recorded and preparing has not yet taken.
        id_names: Names of class ids, which `read` may learn as it goes.
        users_builder: The user's object that yields the examples, whose code is then an input.
        was_recognised: Whether its format was found from a bare path, and not named by the user.
        final_class_names: The store's classes, from when they are fitted.
    """

    name: ClassVar[str]
    version: ClassVar[int | str] = 1
    tasks: ClassVar[tuple[str, ...]]

    def __init__(self, options: Mapping[str, Any]) -> None:
        self.given_options, self.options = dict(options), dict(options)
        vars(self).update(options)
        self.seen_at = time.time_ns() - _CLOCK_TICK_NS
        self.problems: list[Problem] = []
        self.id_names: dict[int, str] = {}
        self.users_builder: object = None
        self.was_recognised = False
        self.class_options = ClassOptions(**options.get(CLASS_OPTIONS, {}))
        self.split_options = SplitOptions.model_construct(**options.get(SPLIT_OPTIONS, {}))
        self.final_class_names: list[str] = []
        self.known_listings: dict[str, paths.Listing] = {}

    @abc.abstractmethod
    def scan(self) -> Plan[Part]:
        """Finds the task, the splits and their parts. It runs only when a store is to be made."""

    @abc.abstractmethod
    def read(self, part: Part) -> Iterable[Any]:
        """The examples of one part, as plain dicts."""

    @functools.cached_property
    def plan(self) -> Plan[Part]:
        return self.scan()

    @functools.cached_property
    def schema(self) -> Schema:
        """The features of its examples, with the settings that the options give them."""
        found = {"box_format": self.plan.box_format, **self.plan.settings}
        return Schema.of_task(self.plan.task, {**self.options, **found})

    def schema_to_store(self) -> Schema:
        """`schema`, with what only the examples can tell. Reading follows at once."""
        return self.schema

    def examples(self, split: str) -> Iterator[Any]:
        """Reads a split. Extend it to report what belongs to no one part."""
        for part in self.plan.splits[split]:
            yield from self.read(part)

    def watched_files(self) -> Iterable[str]:
        """Every file whose change must rebuild the store. It runs at each load, so be quick."""
        for listing in self.listings():
            yield from map(listing.full, listing.names)

    def files_in_key(self) -> Iterable[str]:
        """The watched files, and those that are not read but give a problem or a question."""
        return self.watched_files()

    @property
    def may_ask(self) -> bool:
        """Whether reading may end in a question, which a store of the named format would skip."""
        return False

    def finish(self) -> None:
        """Reports, or raises for, what shows only once every split has been read."""

    def details(self) -> dict[str, Any]:
        """JSON data for `info.details`, asked for once everything has been read."""
        return {}

    def how_read(self) -> list[str]:
        """A few sentences for `info.how_read`, asked for once everything has been read."""
        return []

    @property
    def task_is_guessed(self) -> bool:
        """Whether nothing but the look of the labels says that they are classes."""
        return False

    @property
    def label_title(self) -> str:
        """The title of the one column that holds the labels, if there is one."""
        return ""

    @property
    def named_classes(self) -> list[str]:
        """Every class that the user's options name, which is therefore meant as a class."""
        chosen = self.class_options
        return [*(self.class_names or ()), *(chosen.classes or ()), *(chosen.class_map or ())]

    def load_line(self, **changes: object) -> str:
        """The call of `load` that names this source and its options, with these changes."""
        fields = options_model(type(self)).model_fields.items()
        given = {name: self.given_options[name] for name, _ in fields}
        options = {name: given[name] for name, field in fields if given[name] != field.default}
        options |= self.class_options.given | self.split_options.given
        return load_line(self.name, **{**options, **changes})

    def column_names(self) -> Sequence[str]:
        """What `group_by` may name, in a format that has columns or features."""
        return ()

    def group_among(self, values: Mapping[Any, Any]) -> dict[str, Any]:
        """What to add to an example, if `group_by` names one of the values that it came with."""
        column = self.split_options.group_column
        return {GROUP: values[column]} if column is not None and column in values else {}

    def preset(self, store: Store | None) -> Preset:
        """Pipeline options that the source itself sets. `store` is None until it is open."""
        return Preset()

    def warn_about(self, store: Store) -> None:
        """Gives the warnings that are due on opening the store. Each comes once in a process."""

    def report(
        self,
        where: str,
        kind: str,
        message: str,
        action: Action = "example left out",
        label: str | int | None = None,
    ) -> None:
        """Records a problem in the split that is being read. `on_error` decides the rest."""
        self.problems.append(Problem(where, kind, message, action, label=label))

    @property
    def kind(self) -> str:
        """The name of the class that does the reading."""
        return type(self if self.users_builder is None else self.users_builder).__qualname__

    def look_again(self) -> Self:
        other = type(self)(self.given_options)
        other.was_recognised = self.was_recognised
        return other

    @functools.cached_property
    def paths_by_split(self) -> dict[str | None, list[str]]:
        return {} if self.path is None else paths.by_split(self.path)

    def copy_folders(self) -> list[str]:
        """The folders of what was unpacked or downloaded for it."""
        return []

    def listing(self, path: str) -> paths.Listing:
        if path not in self.known_listings:
            self.known_listings[path] = paths.Listing(path, self.split_options.exclude_file)
        return self.known_listings[path]

    def listings(self) -> list[paths.Listing]:
        return [self.listing(path) for group in self.paths_by_split.values() for path in group]

    def __repr__(self) -> str:
        place = "" if self.path is None else f" of {brief(self.path, 200)}"
        return f"<{self.name} builder{place}>"
