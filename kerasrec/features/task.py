"""The two halves of a task: `Checker` makes records, and `Form` reads them back."""

import abc
import dataclasses
import functools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, ClassVar, NamedTuple

import numpy as np
import pyarrow as pa

from kerasrec.core.errors import brief, listed, suggestion
from kerasrec.core.problems import LeftOut, Problem, Unusable
from kerasrec.features.labels import Label, LabelRule
from kerasrec.interop.forks import refuse_if_forked
from kerasrec.interop.tf_options import leave_gpus_to_keras
from kerasrec.records.claims import claim
from kerasrec.records.store import Store

Example = dict[str, Any]
Arrays = dict[str, np.ndarray]


class Field(NamedTuple):
    """The shape of one example's share of a batch array, and its dtype."""

    shape: tuple[int, ...]
    dtype: Any


@dataclasses.dataclass
class Checked:
    """The usable examples of one chunk of a source, in order.

    Attributes:
        ids: One an example.
        digests: Hashes of the inputs; equal for identical examples.
        sizes: The number of tokens or boxes in each.
        labels: One an example, or one a box.
        label_counts: How many of `labels` each example has.
        content: Whatever else `Checker.columns` needs.
        facts: A small summary for `Checker.settle`.
        left_out: The `Unusable.files` of the other examples.
    """

    ids: list[str]
    digests: np.ndarray
    sizes: np.ndarray
    labels: list[Label]
    label_counts: np.ndarray
    content: Any
    facts: Any
    left_out: LeftOut = dataclasses.field(default_factory=dict)


@dataclasses.dataclass
class Layout:
    """What a task decided after seeing all the data."""

    description: dict[str, Any]
    assets: dict[str, bytes] = dataclasses.field(default_factory=dict)
    linked_files: dict[str, int] = dataclasses.field(default_factory=dict)


class Checker(abc.ABC):
    """Turns what `generate` yields into record columns. It holds no state, and can be pickled."""

    # The keys that an example must have, in the order in which a tuple gives them.
    keys: ClassVar[tuple[str, ...]]
    # The builder's attributes that the constructor takes.
    options: ClassVar[tuple[str, ...]]

    @abc.abstractmethod
    def snapshot(self, example: Example) -> int:
        """Copies, in place, values that `generate` may reuse. Returns a rough size in bytes."""

    @abc.abstractmethod
    def check(
        self, examples: Sequence[Example], rule: LabelRule, problems: list[Problem]
    ) -> Checked:
        """Checks and repairs examples, adding to `problems`."""

    def survey(self, content: Any, chosen: np.ndarray) -> Any:
        """What `settle` must know about the chosen examples of a chunk."""
        raise NotImplementedError

    @abc.abstractmethod
    def settle(self, facts: list[Any], train_sizes: np.ndarray, surveys: Iterable[Any]) -> Layout:
        """Decides the layout of the records. Reading `surveys` runs `survey` over train."""

    @abc.abstractmethod
    def columns(self, checked: Checked, labels: np.ndarray, layout: Layout) -> dict[str, pa.Array]:
        """Every feature but "id". `labels` holds the class ids of `checked.labels`."""

    @abc.abstractmethod
    def tfds_features(self, layout: Layout, num_classes: int) -> dict[str, Any]:
        """The same features as TFDS describes them."""

    @abc.abstractmethod
    def statistics(
        self, facts: list[tuple[Any, np.ndarray]], sizes: np.ndarray, layout: Layout
    ) -> dict[str, Any]:
        """Figures for one split, from its chunks' facts and which examples of each it has."""

    def require_keys(self, example: Example) -> None:
        for key in self.keys:
            if key not in example:
                found = [name for name in map(str, example) if not name.startswith("_")]
                near = suggestion(key, found).replace("Did you mean", "Is it under")
                raise Unusable(
                    "missing key",
                    f"the example has no {brief(key)}, only {listed(found)}.{near} "
                    f"Yield a dict with {listed(self.keys)}.",
                )


def place_of(example: Example) -> str:
    """Where to send the user: "_where" if the builder knows a better place than the id."""
    return str(example.get("_where") or example["id"])


class Form(abc.ABC):
    """Reads a store's records back, as examples and as the arrays of a batch."""

    # The pipeline options that mean something for this task, beyond those that all tasks share.
    options: ClassVar[frozenset[str]]

    def __init__(self, store: Store) -> None:
        self.store = store
        self.layout = store.manifest.layout
        self.num_classes = len(store.manifest.class_names)

    @abc.abstractmethod
    def parse(self, serialized: Any, whole: bool = False) -> dict[str, Any]:
        """One `parse_example` over a vector of records, in a graph or eagerly.

        Without `whole` it may leave out what only `examples` needs.
        """

    @abc.abstractmethod
    def examples(self, parsed: Arrays) -> list[Example]:
        """Examples in `generate`'s form, from the values of `parse(..., whole=True)`."""

    @property
    def has_rows(self) -> bool:
        """Whether `parse_rows` works: records need no decoding, given that they share a shape."""
        return False

    def parse_rows(self, serialized: Any) -> dict[str, Any]:
        """Parses a vector of records straight into the "input" and "label" of a batch."""
        raise NotImplementedError

    def fetch(self, numbers: np.ndarray, parse: Callable[[Any], dict[str, Any]]) -> Arrays:
        """Reads and parses the records with these numbers."""
        return self.parsed(self.store.read(numbers), parse)

    def parsed(self, records: list[bytes], parse: Callable[[Any], dict[str, Any]]) -> Arrays:
        import tensorflow as tf

        refuse_if_forked()
        leave_gpus_to_keras()
        with tf.device("/CPU:0"):
            parsed = parse(tf.convert_to_tensor(np.array(records, object), tf.string))
        # A view of a numeric tensor saves the copy that `.numpy()` makes.
        return {
            name: tensor.numpy() if tensor.dtype == tf.string else np.asarray(memoryview(tensor))
            for name, tensor in parsed.items()
        }

    def read(self, numbers: np.ndarray) -> Iterator[Example]:
        """The examples with these numbers, in this order."""

        def examples(_claim: object) -> Iterator[Example]:
            parse = functools.partial(self.parse, whole=True)
            for block in self.store.blocks(numbers):
                yield from self.examples(self.fetch(block, parse))

        return examples(claim(self.store.path))


class Targets(abc.ABC):
    """What the model is to predict, under one set of pipeline options."""

    # The arrays that `collate` gives. They are small, and the cache may keep them.
    fields: Mapping[str, Field]

    @abc.abstractmethod
    def collate(self, examples: Sequence[Example]) -> Arrays:
        """Stacks the targets of examples."""

    @abc.abstractmethod
    def finish(self, tensors: Mapping[str, Any]) -> Any:
        """The `y` of a batch, from tensors of `fields` with any leading dimensions."""
