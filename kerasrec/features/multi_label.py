"""Any number of classes for each example."""

import itertools
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import xxhash

from kerasrec.augment.chain import Chain
from kerasrec.augment.scene import Example, Scene
from kerasrec.core.errors import DataError, OptionError, brief
from kerasrec.core.pipeline_options import PipelineOptions
from kerasrec.core.problems import Problem, Unusable
from kerasrec.core.source_options import ClassNames
from kerasrec.features.feature import (
    Arrays,
    Batcher,
    Column,
    Feature,
    Field,
    Fitted,
    Getters,
    Layout,
    Statistics,
)
from kerasrec.features.labels import NOT_CHOSEN, Label, Labels, check_class_ids
from kerasrec.features.sample import Caption, Histogram, Plot, Sample
from kerasrec.records import writing
from kerasrec.records.columns import offsets_of

_BITS = frozenset({0, 1, "0", "1", "0.0", "1.0"})
_GIVE_IDS = "Give the classes that are present, such as np.flatnonzero(vector)."


class _Given(NamedTuple):
    """An example's labels, and their number as they came if they could be a 0/1 vector, or 0."""

    labels: Sequence[Any]
    bits: int


def _given(value: Any) -> _Given:
    if type(value) is _Given:
        return value
    if value is None or (isinstance(value, float | np.floating) and np.isnan(value)):
        raise Unusable("no label", "the labels are missing. Give [] if the example has none.")
    if isinstance(value, Mapping):
        raise Unusable("bad label", f"the labels {brief(value)} are a dict. {_GIVE_IDS}")
    if not isinstance(value, list):
        value = [value]
    if any(type(each) in (bool, np.bool_) for each in value):
        raise Unusable("bad label", f"the labels {brief(value)} are true or false. {_GIVE_IDS}")
    try:
        return _Given(value, len(value) if len(value) > 1 and _BITS.issuperset(value) else 0)
    except TypeError:
        message = f"the labels {brief(value)} are nested. Give a flat list of names or ids."
        raise Unusable("bad label", message) from None


class FittedMultiLabel(Fitted):
    counted = "labels"

    def to_records(self, content: None, labels: Labels | None) -> dict[str, pa.Array]:
        assert labels is not None
        return {self.name: pa.LargeListArray.from_arrays(offsets_of(labels.lengths), labels.ids)}

    def tfds_features(self) -> dict[str, Any]:
        return {self.name: writing.tfds_sequence(writing.tfds_label(len(self.class_names)))}

    def summarise(self, facts: list[tuple[Any, np.ndarray]], sizes: np.ndarray) -> Statistics:
        return {
            "labels_per_example": float(sizes.mean()),
            "examples_by_label_count": np.bincount(sizes).tolist(),
        }

    def spec(self) -> dict[str, Any]:
        import tensorflow as tf

        return {self.name: tf.io.RaggedFeature(tf.int64, row_splits_dtype=tf.int64)}

    def getters(self, parsed: Arrays) -> Getters:
        ids, splits = parsed[self.name], parsed[f"{self.name}/splits"].tolist()
        return {self.name: lambda at: ids[splits[at] : splits[at + 1]].astype(np.int32)}

    def batcher(self, options: PipelineOptions, chain: Chain | None) -> Batcher:
        return _MultiHotBatcher(self, options)

    def follows(self, mixing: str) -> bool:
        return mixing == "blend"

    def blend(self, scene: Scene, other: Scene, weight: float) -> None:
        own, others = (self.shares(each.example[self.name]) for each in (scene, other))
        scene.example[self.name] = weight * own + (1 - weight) * others

    def shares(self, labels: np.ndarray) -> np.ndarray:
        """Class ids, or labels that are mixed already, as a float32 share of each class."""
        if labels.dtype.kind == "f":
            return labels
        shares = np.zeros(len(self.class_names), np.float32)
        shares[labels] = 1
        return shares

    def accept(self, before: Example, after: Example, scene: Scene | None) -> None:
        count, value = len(self.class_names), after[self.name]
        if before[self.name].dtype.kind == "f":
            after[self.name] = np.asarray(value, np.float32).reshape(count)
            return
        check_class_ids(value, 1, count)
        if len(value) == count > 2 and np.max(value) <= 1:
            raise ValueError(f"{self.name!r} seems to be a 0/1 vector, not class ids. {_GIVE_IDS}")
        after[self.name] = np.unique(np.asarray(value, np.int32))

    def class_weights(self, counts: Sequence[int]) -> dict[int, float]:
        raise OptionError(
            "Multi-label data has no `class_weights`: Keras's `class_weight` would weigh each "
            "example by its first label alone. Use keras.losses.BinaryFocalCrossentropy, or weigh "
            'each class in your loss by info.splits["train"].class_counts.'
        )

    def remark(self, statistics: Statistics) -> list[str]:
        return [f"{statistics['labels_per_example']:.2f} labels an example"]

    def figures(self, statistics: Statistics) -> dict[str, str]:
        counts = statistics["examples_by_label_count"]
        return {
            "labels an example": f"{statistics['labels_per_example']:.2f}",
            "most labels": f"{len(counts) - 1:,}",
            "with no label": f"{counts[0]:,}",
        }

    def plots(self, split: Statistics, sizes: np.ndarray | None) -> list[Plot]:
        counts = split["examples_by_label_count"]
        return [Histogram("Labels an example", np.repeat(range(len(counts)), counts), "labels")]


class MultiLabel(Feature):
    """Any number of classes, given as a list of names or of ids from 0.

    A batch holds multi-hot `float32 [B, C]`, which `MixUp` and `CutMix` mix. The list may be empty,
    a repeated label counts once, and a bare string is one label. A 0/1 vector is refused.

    Args:
        class_names: The name of each id, or a file of one name a line. By default the names that
            occur are sorted.

    Example:
        ```python
        kerasrec.features.MultiLabel(["balcony", "garden", "lift"])
        ```
    """

    class_names: ClassNames | None = None

    fitted_class = FittedMultiLabel
    has_classes = True

    def __init__(self, class_names: Sequence[str] | str | None = None) -> None:
        super().__init__(class_names=class_names)

    def snapshot(self, example: Example) -> int:
        value = example.get(self.name)
        if type(value) is list:
            example[self.name] = value.copy()
        elif hasattr(value, "__array__"):
            example[self.name] = np.asarray(value).tolist()
        elif isinstance(value, Iterable) and not isinstance(value, str | bytes | Mapping):
            example[self.name] = list(value)
        return 0

    def relabel(self, example: Example, choose: Callable[[Any], Any]) -> bool:
        try:
            labels, bits = _given(example[self.name])
        except (KeyError, Unusable):
            # That is for `check` to report.
            return True
        chosen = map(choose, _without_blanks(labels))
        example[self.name] = _Given([each for each in chosen if each is not NOT_CHOSEN], bits)
        return True

    def check(self, example: Example, values: Example, problems: list[Problem]) -> _Given:
        labels, bits = _given(example[self.name])
        return _Given([*map(self.rule.clean, _without_blanks(labels))], bits)

    def collect(self, values: list[_Given]) -> Column:
        labels = [*itertools.chain.from_iterable(each.labels for each in values)]
        lengths = np.array([len(each.labels) for each in values], np.int32)
        facts = Counter(each.bits for each in values), len(labels)
        return Column(None, facts, labels=Labels.of(labels, lengths))

    def digests(self, values: list[_Given]) -> Iterable[int]:
        sets = (sorted({*map(ascii, each.labels)}) for each in values)
        return (xxhash.xxh3_64_intdigest("".join(each).encode()) for each in sets)

    def with_class_ids(self, labels: Labels, class_ids: Mapping[Label, int]) -> Labels:
        # Only now, since two spellings may have proved to be one class.
        count = len(labels.lengths)
        rows = np.repeat(np.arange(count, dtype=np.int64), labels.lengths)
        pairs = np.unique(rows << 32 | labels.fitted(class_ids).ids)
        lengths = np.bincount(pairs >> 32, minlength=count).astype(np.int32)
        return Labels([], (pairs & 0xFFFFFFFF).astype(np.int32), lengths)

    def doubts(self, facts: list[Any]) -> list[tuple[str, str]]:
        """One [0, 1, 1] may be repeated ids, but many of one length are vectors."""
        widths = sum((bits for bits, _ in facts), Counter[int]())
        total = widths.total()
        del widths[0]
        for width, count in widths.most_common():
            seen = (
                f"{count:,} of the {total:,} examples have as `{self.name}` a list of {width} "
                "zeros and ones, which looks like a 0/1 vector"
            )
            if 2 * count > total and width > 2 if count < total else total > 1 or width > 2:
                raise DataError(f"{seen}, but labels are names or class ids. {_GIVE_IDS}")
            if width > 2 and width == len(self.rule.declared or range(width)):
                return [("doubtful classes", f"{seen}, and was read as class ids. {_GIVE_IDS}")]
        return []

    def fit(self, facts: list[Any], train_sizes: np.ndarray, tallies: Iterable[Any]) -> Layout:
        if not (self.rule.declared or any(count for _, count in facts)):
            raise DataError("No example has any label, so there are no classes. Check the source.")
        return Layout()


def _without_blanks(labels: Sequence[Any]) -> Iterable[Any]:
    """Splitting an empty string gives one empty string."""
    return [each for each in labels if not isinstance(each, str) or each.strip()]


class _MultiHotBatcher(Batcher):
    feature: FittedMultiLabel
    is_as_stored = True

    def __init__(self, feature: FittedMultiLabel, options: PipelineOptions) -> None:
        super().__init__(feature, options)
        self.fields = {self.name: Field((len(feature.class_names),), np.float32)}

    def rows(self, parsed: Mapping[str, Any]) -> dict[str, Any]:
        import tensorflow as tf

        count = len(self.feature.class_names)
        hot = tf.raw_ops.RaggedBincount(
            splits=parsed[f"{self.name}/splits"],
            values=parsed[self.name],
            size=tf.constant(count, tf.int64),
            weights=tf.constant([], tf.float32),
            binary_output=True,
        )
        return {self.name: tf.reshape(hot, [-1, count])}

    def collate(self, examples: Sequence[Example]) -> Arrays:
        shares = [self.feature.shares(example[self.name]) for example in examples]
        return {self.name: np.array(shares, np.float32)}

    def show(self, values: Sequence[Any], samples: Sequence[Sample]) -> None:
        lead, names = self.feature.lead, self.feature.class_names
        for shares, sample in zip(values, samples, strict=True):
            present = np.argsort(-shares, kind="stable")[: np.count_nonzero(shares)].tolist()
            for n in present:
                share = f"{shares[n]:.0%} " if shares[n] < 0.995 else ""
                sample.captions.append(Caption(lead + share, names[n], f"class {n}"))
            if not present:
                sample.captions.append(Caption(lead, "(no label)", "(no label)"))
