"""Reads a store's records back through its features."""

import functools
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from kerasrec.augment.scene import Example
from kerasrec.core.errors import StoreError
from kerasrec.features.feature import Arrays, Fitted, Getters, strings
from kerasrec.features.schema import KINDS, TASKS, entries_of_task, sized_name
from kerasrec.interop.forks import refuse_if_forked
from kerasrec.interop.tf_options import leave_gpus_to_keras
from kerasrec.records.claims import claim
from kerasrec.records.columns import cut_out
from kerasrec.records.gathering import Gathered
from kerasrec.records.manifest import Manifest
from kerasrec.records.store import Store

Parse = Callable[[Any], dict[str, Any]]

# A larger string goes around TensorFlow's parser, which would copy it three times.
_LARGEST_PARSED_RECORD = 16 << 10


def fitted_features(manifest: Manifest, read_asset: Callable[[str], bytes]) -> list[Fitted]:
    """The inputs and then the targets. Each gets the entries and files under its own prefix."""
    features = []
    for entry in manifest.features or entries_of_task(manifest.task):
        layout = _under(entry.prefix, manifest.layout)
        names = manifest.class_names if entry.leads else layout.get("class_names", ())
        feature = KINDS[entry.kind].fitted_class(entry, layout, names, read_asset)
        for name, split in manifest.splits.items():
            own = _under(entry.prefix, split.statistics) | {"num_examples": split.num_examples}
            feature.statistics[name] = (
                own | {"class_counts": split.class_counts} if entry.leads else own
            )
        features.append(feature)
    images = sorted((each for each in features if each.is_image), key=lambda each: each.is_flat)
    for feature in features:
        feature.image = images[0] if images else None
    return features


def _under(prefix: str, values: Mapping[str, Any]) -> dict[str, Any]:
    return {key.removeprefix(prefix): v for key, v in values.items() if key.startswith(prefix)}


def parse_example(serialized: Any, spec: Mapping[str, Any]) -> dict[str, Any]:
    """Parses a vector of records. A ragged value comes flat, with its "/splits" beside it."""
    import tensorflow as tf

    parsed = {}
    for key, value in tf.io.parse_example(serialized, spec).items():
        if isinstance(value, tf.RaggedTensor):
            parsed[key], parsed[f"{key}/splits"] = value.values, value.row_splits
        else:
            parsed[key] = value
    return parsed


def example_maker(parsed: Arrays, parts: Iterator[Getters]) -> Callable[[int], Example]:
    """Decodes the example at one position, so that no more than one need be in memory."""
    ids, getters = parsed["id"], [pair for part in parts for pair in part.items()]

    def example(position: int) -> Example:
        made = {"id": ids[position].decode()}
        for key, get in getters:
            made[key] = get(position)
        return made

    return example


class StoreReader:
    """A store with its fitted features.

    Attributes:
        sized: The name of the feature whose sizes the store's index holds, if any.
        has_image: Whether any feature is an image.
        source: For an earlier store of images, the `Source` that can tell what it did not keep.
    """

    source: Any = None

    def __init__(self, store: Store) -> None:
        manifest = store.manifest
        kinds = {entry.kind for entry in manifest.features}
        if not kinds <= KINDS.keys() or not (kinds or manifest.task in TASKS):
            raise StoreError(
                f"{store.path} holds the task {manifest.task!r}, with features that this version "
                "does not know. Upgrade kerasrec."
            )
        self.store = store
        self.features = fitted_features(manifest, store.asset)
        self.sized = sized_name([each.entry for each in self.features])
        self.has_image = self.features[0].image is not None

    @property
    def title(self) -> str:
        """The task in words or, if it has no name, its features."""
        if self.store.manifest.task in TASKS:
            return self.store.manifest.task.replace("_", " ")
        inputs, targets = (
            ", ".join(each.name for each in self.features if each.entry.is_target is role)
            for role in (False, True)
        )
        return f"({inputs}) to ({targets})" if targets else f"({inputs})"

    @property
    def subject(self) -> str:
        """What the store holds, for a message."""
        kinds = ", ".join(dict.fromkeys(each.entry.kind for each in self.features))
        return f"{self.title} data" if self.store.manifest.task in TASKS else f"data of {kinds}"

    def fetch(self, numbers: np.ndarray, parse: Parse, held: Sequence[memoryview] = ()) -> Arrays:
        """Parses the records with these numbers, and reads them unless they are `held`."""
        store = self.store
        is_large = store.first_bytes[-1] > _LARGEST_PARSED_RECORD * store.first_numbers[-1]
        key = is_large and next(filter(None, (each.bulky_key for each in self.features)), None)
        if not key:
            return self.parsed([*map(bytes, held)] or self.records(numbers), parse)
        records, bulky = [], np.empty(len(numbers), object)
        for position, view in enumerate(held or store.views(numbers)):
            record, bulky[position] = cut_out(view, key.encode())
            records.append(record)
        return {**self.parsed(records, parse), key: bulky}

    def records(self, numbers: np.ndarray) -> list[bytes] | Gathered:
        return self.store.gathered(numbers) or self.store.read(numbers)

    def parsed(self, records: list[bytes] | Gathered, parse: Parse) -> Arrays:
        import tensorflow as tf

        refuse_if_forked()
        leave_gpus_to_keras()
        with tf.device("/CPU:0"):
            if isinstance(records, Gathered):
                # TensorFlow converts a long string several times faster if it comes in an array.
                data = tf.convert_to_tensor(np.array(records.data, object), tf.string)
                parsed = parse(tf.strings.substr(data, records.starts, records.lengths))
            else:
                parsed = parse(tf.convert_to_tensor(np.array(records, object), tf.string))
        # A view of a numeric tensor saves the copy that `.numpy()` makes.
        return {
            name: tensor.numpy() if tensor.dtype == tf.string else np.asarray(memoryview(tensor))
            for name, tensor in parsed.items()
        }

    def examples(self, numbers: np.ndarray) -> Iterator[Example]:
        """The examples with these numbers, in this order and in `generate`'s form."""

        def examples(_claim: object) -> Iterator[Example]:
            for parsed in self._whole_blocks(numbers):
                example = example_maker(parsed, (each.getters(parsed) for each in self.features))
                yield from map(example, range(len(parsed["id"])))

        return examples(claim(self.store.path))

    def link_faults(self) -> list[StoreError]:
        """Reads all that records point at in the user's files. Gives one error a changed file."""
        count = self.store.first_numbers[-1] if self.store.manifest.linked_files else 0
        faults: dict[str, StoreError] = {}
        for parsed in self._whole_blocks(np.arange(count)):
            for feature in self.features:
                faults = feature.link_faults(parsed) | faults
        return list(faults.values())

    def ids(self, numbers: np.ndarray) -> list[str]:
        """The id of each of these records."""
        parse = functools.partial(parse_example, spec=strings("id"))
        blocks = (self.fetch(block, parse)["id"] for block in self.store.blocks(numbers))
        return [each.decode() for block in blocks for each in block]

    def whole(self, numbers: np.ndarray) -> Arrays:
        """The ids of these records, and all that the features' `getters` need."""
        return self.fetch(numbers, self._parse_whole)

    def _whole_blocks(self, numbers: np.ndarray) -> Iterator[Arrays]:
        return map(self.whole, self.store.blocks(numbers))

    def _parse_whole(self, records: Any) -> dict[str, Any]:
        spec = {key: kind for feature in self.features for key, kind in feature.spec().items()}
        return parse_example(records, strings("id") | spec)
