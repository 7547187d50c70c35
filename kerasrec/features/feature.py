"""The three classes that make up a kind of value, one for each stage of its life.

A `Feature` is what a builder declares, and it checks values. A `Fitted` feature knows what the
whole dataset decided, such as a vocabulary, and it writes and reads records. A `Batcher` is a
fitted feature under one set of pipeline options.

A feature's value is stored under its name. All else that it stores, in a record, in the manifest
or as a file, goes under its `prefix`, which is empty in the schemas of the tasks.
"""

import abc
import contextlib
import copy
import dataclasses
from collections.abc import (
    Callable,
    Collection,
    Iterable,
    Iterator,
    Mapping,
    MutableSequence,
    Sequence,
)
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, Self

import numpy as np

from kerasrec.augment.scene import Companion, Example
from kerasrec.core.declared_options import options_model
from kerasrec.core.errors import DataError, OptionError, StoreError, brief, listed, suggestion
from kerasrec.core.pipeline_options import PipelineOptions
from kerasrec.core.problems import Problem, Unusable
from kerasrec.core.validation import validated
from kerasrec.features.labels import Label, LabelRule, Labels
from kerasrec.features.likeness import Likeness
from kerasrec.features.sample import Plot, Sample
from kerasrec.interop.tracebacks import public_entry
from kerasrec.records.manifest import FeatureEntry

if TYPE_CHECKING:
    import pyarrow as pa

    from kerasrec.augment.chain import Chain
    from kerasrec.features.image_checks import Picture

Arrays = dict[str, np.ndarray]
# By key of an example, a function that gives its value at one position of a block of records.
Getters = dict[str, Callable[[int], Any]]
Statistics = dict[str, Any]
# The kind and the message of a problem.
Fault = tuple[str, str]

_UNCHANGING = {str, bytes, int, float, bool, type(None)}


class Field(NamedTuple):
    """The shape of one example's share of a batch array, and its dtype."""

    shape: tuple[int, ...]
    dtype: Any


class Packed(NamedTuple):
    """A field that is mostly padding, so each row is a small object until its batch is due."""

    row_bytes: int
    unpack: Callable[[np.ndarray], np.ndarray]


class Column(NamedTuple):
    """One feature's values in a chunk of examples.

    Attributes:
        content: What `Fitted.to_records` needs. It waits on disk.
        facts: A small summary for `fit` and `summarise`. It stays in memory.
        sizes: The number of tokens or boxes in each example, if the feature `has_sizes`.
        labels: The labels of each example, if the feature `has_classes`.
    """

    content: Any
    facts: Any = None
    sizes: np.ndarray | None = None
    labels: Labels | None = None


class FoundClasses(NamedTuple):
    """The class names, if none are declared, and whether class 0 is where no object lies."""

    names: Sequence[str] | None
    has_background: bool


class LateLabels(NamedTuple):
    """For each chunk, its labels, which of its examples are left out, and its problems."""

    labels: list[Labels]
    refused: list[np.ndarray]
    problems: list[list[Problem]]
    how_read: list[str]


@dataclasses.dataclass
class Layout:
    """What a feature decided once it had seen all the data."""

    description: dict[str, Any] = dataclasses.field(default_factory=dict)
    assets: dict[str, bytes] = dataclasses.field(default_factory=dict)
    linked_files: dict[str, int] = dataclasses.field(default_factory=dict)


class Feature(abc.ABC):
    """A kind of value with its settings, which are its annotated class attributes."""

    fitted_class: ClassVar[type["Fitted"]]
    has_classes: ClassVar[bool] = False
    has_sizes: ClassVar[bool] = False
    is_image: ClassVar[bool] = False
    # Whether its values are places in the schema's first image.
    lies_on_image: ClassVar[bool] = False
    # Whether it takes all its values together to tell the labels of any one.
    has_late_labels: ClassVar[bool] = False

    if TYPE_CHECKING:  # `named` sets these. They are no settings.
        name: str
        entry: FeatureEntry
        rule: LabelRule

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        if "__init__" in vars(cls):
            cls.__init__ = public_entry(cls.__init__)  # type: ignore[method-assign]

    def __init__(self, **settings: Any) -> None:
        vars(self).update(vars(validated(options_model(type(self)), settings)))

    def __repr__(self) -> str:
        fields = options_model(type(self)).model_fields.items()
        changed = [f"{n}={vars(self)[n]!r}" for n, f in fields if vars(self)[n] != f.default]
        return f"{type(self).__name__}({', '.join(changed)})"

    def named(self, entry: FeatureEntry, class_names: Sequence[str] | None = None) -> Self:
        """A copy that checks the values of this entry, with these classes in place of its own."""
        named = copy.copy(self)
        named.entry, named.name = entry, entry.name
        named.rule = LabelRule(class_names or vars(self).get("class_names"))
        return named

    def join(self, features: Sequence["Feature"]) -> None:  # noqa: B027
        """Meets all the features of its schema, just before any value is checked."""

    def keys(self) -> tuple[str, ...]:
        """The keys of an example that it reads, in the order in which a tuple gives them."""
        return (self.name,)

    def watched_files(self) -> list[str]:
        """Files that its settings name, and whose change must rebuild the store."""
        return []

    def snapshot(self, example: Example) -> int:
        """Copies, in place, values that `generate` may reuse. Returns a rough size in bytes."""
        value = example.get(self.name)
        if type(value) in _UNCHANGING:
            return 0
        value = example[self.name] = own_copy(value)
        return 8 * len(value) if isinstance(value, list) else getattr(value, "nbytes", 0)

    def relabel(self, example: Example, choose: Callable[[Any], Any]) -> bool:
        """If it has classes: replaces each label in place, and says if the example is wanted."""
        raise NotImplementedError

    @abc.abstractmethod
    def check(self, example: Example, values: Example, problems: list[Problem]) -> Any:
        """The example's checked value, or raises `Unusable`. `values` are those checked so far."""

    def align(self, value: Any, picture: "Picture", exif: str) -> None:
        """If it lies on an image: turns the picture to the frame that the value was drawn in."""
        raise NotImplementedError

    def rescale(self, value: Any, picture: "Picture") -> None:
        """If it lies on an image: brings an aligned value to the size at which that is stored."""
        raise NotImplementedError

    def place_of(self, example: Example) -> str:
        """Where to send the user: "_where" if the builder knows a better place than the id."""
        return str(example.get("_where") or example["id"])

    def explain(self, example: Example, fault: Unusable) -> str:
        return f"`{self.name}`: {fault.message}" if self.entry.prefix else fault.message

    def label_of(self, example: Example, values: Example) -> Label | None:
        """The class of an example that is left out, if that can be told."""
        return None

    @abc.abstractmethod
    def collect(self, values: list[Any]) -> Column:
        """Joins the checked values of a chunk."""

    @abc.abstractmethod
    def digests(self, values: list[Any]) -> Iterable[int]:
        """A 64-bit hash of each checked value, by which identical inputs are found."""

    def tally(self, content: Any, chosen: np.ndarray) -> Any:
        """What `fit` must know of the chosen examples of a chunk, such as counts of words."""
        raise NotImplementedError

    def find_classes(
        self, facts: list[Any], declared: Sequence[str], mapped: Collection[str]
    ) -> FoundClasses:
        """If it has late labels: works out what they are. `mapped` are `class_map`'s keys."""
        raise NotImplementedError

    def late_labels(self, facts: list[Any], choose: Callable[[Any], Any]) -> LateLabels:
        """After `find_classes`: the labels, with `choose` applied as in `relabel`."""
        raise NotImplementedError

    def misfits(self, facts: list[Any]) -> list[dict[int, Fault]]:
        """For each chunk, by position, the values that only all the others show to be unusable."""
        return []

    def with_class_ids(self, labels: Labels, class_ids: Mapping[Label, int]) -> Labels:
        """If it has classes: a chunk's labels as they are stored, once the classes are fitted."""
        return labels.fitted(class_ids)

    def magnitudes(self, facts: Any) -> np.ndarray | None:
        """A number for each example of a chunk, whose range a hold-out should cover evenly."""
        return None

    def side_tables(self, facts: Any) -> Arrays:
        """Arrays with a row for each example of a chunk, which `Store.side_table` gives back."""
        return {}

    def doubts(self, facts: list[Any]) -> list[tuple[str, str]]:
        """The kind and message of each sign, in all the values together, of a misreading."""
        return []

    def fit(self, facts: list[Any], train_sizes: np.ndarray, tallies: Iterable[Any]) -> Layout:
        """Decides how values are stored. Reading `tallies` runs `tally` over train."""
        return Layout()


def own_copy(value: Any) -> Any:
    """A copy of an array, a tensor or a container of them. Any other value is itself."""
    if isinstance(value, np.ndarray):
        return value.copy()
    if hasattr(value, "__array__") and not isinstance(value, np.generic):
        return np.asarray(value).copy()
    if isinstance(value, MutableSequence | tuple) and not isinstance(value, bytearray):
        return list(value) if {*map(type, value)} <= _UNCHANGING else [*map(own_copy, value)]
    return copy.copy(value) if isinstance(value, dict) else value


@contextlib.contextmanager
def naming(entry: FeatureEntry) -> Iterator[None]:
    """Says in an error which feature it is about, where a builder has declared its own."""
    try:
        yield
    except (DataError, OptionError) as error:
        if not entry.prefix:
            raise
        raise type(error)(f"`{entry.name}`: {error}") from None


def missing_key(example: Mapping[str, Any], key: str, wanted: Sequence[str]) -> Unusable:
    found = [name for name in map(str, example) if not name.startswith("_")]
    spare = [name for name in found if name not in wanted]
    near = suggestion(key, spare).replace("Did you mean", "Is it under")
    return Unusable(
        "missing key",
        f"the example has no {brief(key)}, only {listed(found)}.{near} "
        f"Yield a dict with {listed(wanted)}.",
    )


class Fitted(Companion, abc.ABC):
    """A feature of a prepared dataset. It needs neither the source nor the records.

    Attributes:
        layout: The `Layout.description` that `Feature.fit` gave.
        class_names: The name of each class id, if it has classes.
        statistics: What `summarise` gave for each split, with "num_examples".
        image: The schema's first image, if it has one. A flat vector yields to a real image.
        options: The pipeline options that mean something only with this feature.
        counted: What the counts of its classes count.
        likenesses: How duplicates are found among its values: one for each part that must match.
    """

    options: ClassVar[frozenset[str]] = frozenset()
    counted: ClassVar[str] = "examples"
    likenesses: ClassVar[tuple[Likeness, ...]] = (Likeness(),)
    is_image: ClassVar[bool] = False
    is_text: ClassVar[bool] = False

    def __init__(
        self,
        entry: FeatureEntry,
        layout: Mapping[str, Any],
        class_names: Sequence[str],
        read_asset: Callable[[str], bytes],
    ) -> None:
        self.entry, self.name, self.prefix = entry, entry.name, entry.prefix
        self.layout, self.class_names, self._read_asset = layout, list(class_names), read_asset
        self.statistics: dict[str, Statistics] = {}
        self.image: Fitted | None = None
        # What goes before anything that is said of it. A task's features need no introduction.
        self.lead = f"{self.name}: " if self.prefix else ""

    def read_asset(self, name: str) -> bytes:
        """One of the files that `Feature.fit` gave."""
        return self._read_asset(self.prefix + name)

    @property
    def is_flat(self) -> bool:
        """Whether it is an image that has lost its height and width."""
        return False

    @property
    def vocabulary(self) -> list[str] | None:
        """The token of each id, if it has tokens."""
        return None

    @abc.abstractmethod
    def to_records(self, content: Any, labels: Labels | None) -> dict[str, "pa.Array"]:
        """The keys that it adds to the records of a chunk."""

    @abc.abstractmethod
    def tfds_features(self) -> dict[str, Any]:
        """The same keys as TFDS describes them."""

    @property
    def class_key(self) -> str:
        """The record key that holds its class ids, if it has classes."""
        return self.name

    def summarise(self, facts: list[tuple[Any, np.ndarray]], sizes: np.ndarray) -> Statistics:
        """Figures for one split, from its chunks' facts and which examples of each it has."""
        return {}

    def class_weights(self, counts: Sequence[int]) -> dict[int, float]:
        """`info.class_weights`, from the counts of its classes in train."""
        share = sum(counts) / max(sum(map(bool, counts)), 1)
        return {number: share / count if count else 1.0 for number, count in enumerate(counts)}

    @abc.abstractmethod
    def spec(self) -> dict[str, Any]:
        """What `tf.io.parse_example` must read for `getters`."""

    @abc.abstractmethod
    def getters(self, parsed: Arrays) -> Getters:
        """Its values as `examples()` gives them."""

    @property
    def bulky_key(self) -> str | None:
        """A record key whose one string may be so large that it should bypass the parser."""
        return None

    def link_faults(self, parsed: Arrays) -> dict[str, StoreError]:
        """Reads what these records point at in the user's files, and names each changed file."""
        return {}

    def chain(self, options: PipelineOptions, others: Sequence["Fitted"]) -> "Chain | None":
        """The steps that run on it, if it is an image. The others follow along."""
        return None

    @abc.abstractmethod
    def batcher(self, options: PipelineOptions, chain: "Chain | None") -> "Batcher":
        """`chain` is its own, or else that of the first image."""

    @property
    def revealing_options(self) -> dict[str, Any]:
        """The pipeline options under which a sample shows all that is stored of it."""
        return {}

    def remark(self, statistics: Statistics) -> list[str]:
        """What a one-line account of a split says of it."""
        return []

    def figures(self, statistics: Statistics) -> dict[str, str]:
        """Its rows in the table of splits, by title."""
        return {}

    def plots(self, split: Statistics, sizes: np.ndarray | None) -> Sequence[Plot]:
        """Its plots for one split. Only one feature of a store has its `sizes` in the index."""
        return []

    def plots_of_records(self, read: Callable[[dict[str, Any]], Iterable[Arrays]]) -> list[Plot]:
        """Plots that no statistic holds. `read` parses a sample of one split by a spec."""
        return []


class Batcher(abc.ABC):
    """Makes one feature's share of a batch.

    Attributes:
        fields: The arrays that `collate` or `rows` gives. The cache may keep them.
        packed: Those of the fields for which `collate` gives a vector of objects.
        is_as_stored: Whether `rows` works, which needs no Python for each example.
        bytes_in_hand: About what one decoded example takes, where that is much.
    """

    fields: dict[str, Field]
    packed: Mapping[str, Packed] = {}
    is_as_stored = False
    bytes_in_hand = 0

    def __init__(self, feature: Any, options: PipelineOptions) -> None:
        self.feature, self.name, self.options = feature, feature.name, options

    def spec(self, for_rows: bool) -> dict[str, Any]:
        """What `tf.io.parse_example` must read for `rows`, or else for `getters`."""
        return self.feature.spec()

    def rows(self, parsed: Mapping[str, Any]) -> dict[str, Any]:
        """The tensors of `fields` from parsed records, by native ops alone."""
        raise NotImplementedError

    def getters(self, parsed: Arrays) -> Getters:
        """Its values as steps see them."""
        return self.feature.getters(parsed)

    def collate(self, examples: Sequence[Example]) -> Arrays:
        """Stacks the values of examples that the steps have finished."""
        values = [example[self.name] for example in examples]
        return {self.name: np.array(values, self.fields[self.name].dtype)}

    def finish(self, tensors: Mapping[str, Any]) -> Any:
        """What the model gets, from tensors of `fields` with any leading dimensions."""
        return tensors[self.name]

    def buckets(self, sizes: np.ndarray) -> np.ndarray | None:
        """A small number for each example, if a batch is to hold examples of the same one."""
        return None

    def narrowed(self, batch: Any) -> Any:
        """One finished batch without the padding that its bucket spares it, after `buckets`."""
        return batch

    @abc.abstractmethod
    def show(self, values: Sequence[Any], samples: Sequence[Sample]) -> None:
        """Adds to each sample what the model got for that example."""


def active_steps(options: PipelineOptions) -> list[Any]:
    """The steps that run on this split."""
    return [*(options.augment if options.training else ()), *options.preprocess]


def strings(*keys: str) -> dict[str, Any]:
    """The spec of record keys that hold one string each."""
    import tensorflow as tf

    return {key: tf.io.FixedLenFeature([], tf.string) for key in keys}
