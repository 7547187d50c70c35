"""The target of both classification tasks."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from kerasrec.core.errors import OptionError
from kerasrec.features.task import Arrays, Example, Field, Targets


class ClassTargets(Targets):
    """Labels as Keras's `label_mode` gives them. `soft` labels are shares of each class."""

    def __init__(self, num_classes: int, label_mode: str, soft: bool = False) -> None:
        if label_mode == "binary" and num_classes != 2:
            raise OptionError(
                f'label_mode="binary" needs 2 classes, and the data has {num_classes}. '
                'Use "int" or "categorical".'
            )
        if soft and label_mode == "int":
            raise OptionError(
                "MixUp and CutMix give each image a share of two classes, which an int cannot "
                'hold. Pass label_mode="categorical" and use a categorical loss.'
            )
        self._num_classes, self._mode, self._soft = num_classes, label_mode, soft
        self.fields = {"label": Field((num_classes,), np.float32) if soft else Field((), np.int32)}

    def collate(self, examples: Sequence[Example]) -> Arrays:
        labels = np.array([example["label"] for example in examples])
        if not self._soft:
            is_id = np.isin(labels, np.arange(self._num_classes)) & (labels.ndim == 1)
            for position in np.argwhere(~is_id)[:1, 0]:
                example = examples[position]
                raise OptionError(
                    f"A step gave {example['id']} the label {example['label']!r}. Return a class "
                    f"id from 0 to {self._num_classes - 1}."
                )
        return {"label": labels.astype(self.fields["label"].dtype)}

    def finish(self, tensors: Mapping[str, Any]) -> Any:
        import tensorflow as tf

        labels = tensors["label"]
        if self._mode == "binary":
            return labels[..., 1:] if self._soft else tf.cast(labels[..., None], tf.float32)
        if self._mode == "categorical" and not self._soft:
            return tf.one_hot(labels, self._num_classes)
        return labels
