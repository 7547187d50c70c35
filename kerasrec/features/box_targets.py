"""The target of detection: boxes, labels and further fields, padded to one length."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from kerasrec.core.boxes import from_xyxy
from kerasrec.core.errors import OptionError, unknown, warn
from kerasrec.features.task import Arrays, Example, Field, Targets


class BoxTargets(Targets):
    """Pads with -1, and masks with 0. Real boxes come first in each row."""

    def __init__(
        self,
        options: Any,
        size: tuple[int, ...],
        most_boxes: int,
        per_object: Mapping[str, str],
        per_image: Mapping[str, str],
    ) -> None:
        self._size, self._format = size, options.bounding_box_format
        self._as_array = options.target_format == "array"
        self._may_cut = options.max_boxes is not None and options.max_boxes < most_boxes
        # Where the copies in a reflecting border have no known bound, loading has warned of cuts.
        steps = [*(options.augment if options.training else ()), *options.preprocess]
        self._mirrors = any(step.mirrors for step in steps)
        # KerasHub's detectors fail on a box dimension of 0.
        self._rows = rows = options.max_boxes or max(most_boxes, 1)
        if self._may_cut:
            warn(
                f"max_boxes={rows}, but an image can have {most_boxes} boxes: those past the first "
                f"{rows} are cut. Raise `max_boxes`, or leave it out, to keep them all."
            )
        if self._as_array and options.extra_fields:
            raise OptionError('`extra_fields` are keys of the target: use target_format="dict".')
        fields = {"boxes": Field((rows, 4), np.float32), "labels": Field((rows,), np.int32)}
        self._per_image = [name for name in options.extra_fields if name not in per_object]
        for name in options.extra_fields:
            if name in per_object:
                fields[name] = Field(
                    (rows, *size) if name == "masks" else (rows,), per_object[name]
                )
            elif name in per_image:
                fields[name] = Field((), per_image[name])
            else:
                raise unknown("numeric field in `extra_fields`", name, [*per_object, *per_image])
        self.fields = fields

    def collate(self, examples: Sequence[Example]) -> Arrays:
        counts = np.array([len(example["labels"]) for example in examples])
        if counts.max() > self._rows and not self._may_cut:
            fullest = examples[int(counts.argmax())]
            excess = (
                f"The steps gave {fullest['id']} {counts.max()} boxes, and a "
                f"batch has room for {self._rows}."
            )
            if not self._mirrors:
                raise OptionError(f"{excess} Pass a larger `max_boxes`.")
            self._may_cut = True
            warn(f"{excess} The rest are cut. Pass a larger `max_boxes` to keep them.")
        is_real = np.arange(self._rows) < counts[:, None]
        arrays = {}
        for name, (shape, dtype) in self.fields.items():
            if name in self._per_image:
                arrays[name] = np.array([example[name] for example in examples], dtype)
            elif name == "masks":
                arrays[name] = np.zeros((len(examples), *shape), dtype)
                for row, example in zip(arrays[name], examples, strict=True):
                    row[: len(example[name])] = example[name][: self._rows]
            else:
                values = np.concatenate([example[name][: self._rows] for example in examples])
                if name == "boxes":
                    values = from_xyxy(values, self._format, *self._size)
                arrays[name] = np.full((len(examples), *shape), -1, dtype)
                arrays[name][is_real] = values
        return arrays

    def finish(self, tensors: Mapping[str, Any]) -> Any:
        import tensorflow as tf

        if self._as_array:
            classes = tf.cast(tensors["labels"][..., None], tf.float32)
            return tf.concat([tensors["boxes"], classes], axis=-1)
        return {name: tensors[name] for name in self.fields}
