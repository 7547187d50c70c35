"""One class for each example."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import xxhash

from kerasrec.augment.chain import Chain
from kerasrec.augment.scene import Example, Scene
from kerasrec.core.errors import OptionError
from kerasrec.core.pipeline_options import PipelineOptions
from kerasrec.core.problems import Problem
from kerasrec.core.source_options import ClassNames
from kerasrec.features.feature import Arrays, Batcher, Column, Feature, Field, Fitted, Getters
from kerasrec.features.labels import NOT_CHOSEN, Label, Labels, check_class_ids
from kerasrec.features.sample import Caption, Sample
from kerasrec.records import writing


class FittedClassLabel(Fitted):
    options = frozenset({"label_mode"})

    def to_records(self, content: None, labels: Labels | None) -> dict[str, pa.Array]:
        assert labels is not None
        return {self.name: pa.array(labels.ids)}

    def tfds_features(self) -> dict[str, Any]:
        return {self.name: writing.tfds_label(len(self.class_names))}

    def spec(self) -> dict[str, Any]:
        import tensorflow as tf

        return {self.name: tf.io.FixedLenFeature([], tf.int64)}

    def getters(self, parsed: Arrays) -> Getters:
        return {self.name: parsed[self.name].tolist().__getitem__}

    def batcher(self, options: PipelineOptions, chain: Chain | None) -> Batcher:
        return _ClassBatcher(self, options, is_soft=bool(chain and chain.mixes))

    def follows(self, mixing: str) -> bool:
        return mixing == "blend" and self.entry.is_target

    def blend(self, scene: Scene, other: Scene, weight: float) -> None:
        own, others = (self.shares(each.example[self.name]) for each in (scene, other))
        scene.example[self.name] = weight * own + (1 - weight) * others

    def shares(self, label: Any) -> np.ndarray:
        """A class id, or a label that is mixed already, as a float32 share of each class."""
        if np.ndim(label):
            return label
        shares = np.zeros(len(self.class_names), np.float32)
        shares[int(label)] = 1
        return shares

    def accept(self, before: Example, after: Example, scene: Scene | None) -> None:
        count = len(self.class_names)
        if np.ndim(before[self.name]):
            after[self.name] = np.asarray(after[self.name], np.float32).reshape(count)
        else:
            check_class_ids(after[self.name], 0, count)


class ClassLabel(Feature):
    """One class, given as a name or as an id from 0.

    A batch holds `int32 [B]`. For a target, `label_mode` may ask for one-hot or binary labels,
    which `MixUp` and `CutMix` then mix. The first target with classes gives `info.class_names`,
    and `validation_split` keeps its classes in proportion.

    Args:
        class_names: The name of each id, or a file of one name a line. By default the names that
            occur are sorted.

    Example:
        ```python
        kerasrec.features.ClassLabel(["flat", "house"])
        ```
    """

    class_names: ClassNames | None = None

    fitted_class = FittedClassLabel
    has_classes = True

    def __init__(self, class_names: Sequence[str] | str | None = None) -> None:
        super().__init__(class_names=class_names)

    def relabel(self, example: Example, choose: Callable[[Any], Any]) -> bool:
        if self.name in example:
            example[self.name] = choose(example[self.name])
        return example.get(self.name) is not NOT_CHOSEN

    def check(self, example: Example, values: Example, problems: list[Problem]) -> Label:
        return self.rule.clean(example[self.name])

    def label_of(self, example: Example, values: Example) -> Label | None:
        return values.get(self.name)

    def collect(self, values: list[Label]) -> Column:
        return Column(None, labels=Labels.of(values, np.ones(len(values), np.int32)))

    def digests(self, values: list[Label]) -> Iterable[int]:
        return (xxhash.xxh3_64_intdigest(ascii(label).encode()) for label in values)


class _ClassBatcher(Batcher):
    """Labels as Keras's `label_mode` gives them. Soft labels are shares of each class."""

    feature: FittedClassLabel

    def __init__(self, feature: FittedClassLabel, options: PipelineOptions, is_soft: bool) -> None:
        super().__init__(feature, options)
        self._mode = options.label_mode if feature.entry.is_target else "int"
        self._count, self._is_soft = len(feature.class_names), is_soft
        if self._mode == "binary" and self._count != 2:
            holder = f"`{self.name}`" if feature.prefix else "the data"
            raise OptionError(
                f'label_mode="binary" needs 2 classes, and {holder} has {self._count}. '
                'Use "int" or "categorical".'
            )
        if is_soft and self._mode == "int":
            raise OptionError(
                "MixUp and CutMix give each image a share of two classes, which an int cannot "
                'hold. Pass label_mode="categorical" and use a categorical loss.'
            )
        self.fields = {
            self.name: Field((self._count,), np.float32) if is_soft else Field((), np.int32)
        }
        self.is_as_stored = not is_soft

    def rows(self, parsed: Mapping[str, Any]) -> dict[str, Any]:
        import tensorflow as tf

        return {self.name: tf.cast(parsed[self.name], tf.int32)}

    def collate(self, examples: Sequence[Example]) -> Arrays:
        if not self._is_soft:
            return super().collate(examples)
        shares = [self.feature.shares(example[self.name]) for example in examples]
        return {self.name: np.array(shares, np.float32)}

    def finish(self, tensors: Mapping[str, Any]) -> Any:
        import tensorflow as tf

        labels = tensors[self.name]
        if self._mode == "binary":
            return labels[..., 1:] if self._is_soft else tf.cast(labels[..., None], tf.float32)
        if self._mode == "categorical" and not self._is_soft:
            return tf.one_hot(labels, self._count)
        return labels

    def show(self, values: Sequence[Any], samples: Sequence[Sample]) -> None:
        for value, sample in zip(values, samples, strict=True):
            if self._mode == "binary":
                value = np.array([1 - value[0], value[0]])
            shares = self.feature.shares(value)
            present = [n for n in np.argsort(-shares).tolist() if shares[n] > 0]
            for n in present:
                lead = self.feature.lead + (f"{shares[n]:.0%} " if len(present) > 1 else "")
                sample.captions.append(Caption(lead, self.feature.class_names[n], f"class {n}"))
