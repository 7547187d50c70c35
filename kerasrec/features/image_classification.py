"""Image classification: an image and one label."""

from collections.abc import Collection, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from kerasrec.core.problems import LeftOut, Problem, Unusable
from kerasrec.features.class_targets import ClassTargets
from kerasrec.features.image_records import (
    Decoder,
    ImageChecker,
    ImageFacts,
    ImageForm,
    Stored,
    unusable_image,
)
from kerasrec.features.labels import LabelRule
from kerasrec.features.task import Arrays, Checked, Example, Layout, Targets
from kerasrec.records import writing


class ImageClassificationChecker(ImageChecker):
    keys = ("image", "label")

    def check(
        self, examples: Sequence[Example], rule: LabelRule, problems: list[Problem]
    ) -> Checked:
        ids, digests, labels, images = [], [], [], []
        left_out: LeftOut = {}
        for example in examples:
            label = None
            try:
                self.require_keys(example)
                label = rule.clean(example["label"])
                picture = self.open(example, problems)
            except Unusable as fault:
                problems.append(unusable_image(example, fault, label))
                left_out |= fault.files
                continue
            if self.exif != "stored":
                picture.turn_upright()
            picture.shrink(self.max_side)
            ids.append(example["id"])
            digests.append(picture.digest)
            labels.append(label)
            images.append(Stored.of(picture))
        ones = np.ones(len(ids), np.int32)
        facts = ImageFacts.of(images)
        hashes = np.array(digests, np.uint64)
        return Checked(ids, hashes, ones, labels, ones, images, facts, left_out)

    def columns(self, checked: Checked, labels: np.ndarray, layout: Layout) -> dict[str, pa.Array]:
        return {"label": pa.array(labels), **self.image_columns(checked.content, layout)}

    def tfds_features(self, layout: Layout, num_classes: int) -> dict[str, Any]:
        return {"label": writing.tfds_label(num_classes), **self.image_features(layout)}


class ImageClassificationForm(ImageForm):
    default_size = 224
    default_resize = "stretch"
    options = ImageForm.options | {"label_mode"}

    def target_features(self, whole: bool) -> dict[str, Any]:
        import tensorflow as tf

        return {"label": tf.io.FixedLenFeature([], tf.int64)}

    def target_decoder(self, parsed: Arrays, fields: Collection[str] | None) -> Decoder:
        labels = parsed["label"].tolist()
        return lambda position: {"label": labels[position]}

    def targets(self, options: Any, size: tuple[int, ...], chain: Any) -> Targets:
        return ClassTargets(self.num_classes, options.label_mode, chain.soft_labels)

    @property
    def has_rows(self) -> bool:
        return self.layout["encoding"] != "encoded" and not self.layout["linked"]

    def parse_rows(self, serialized: Any) -> dict[str, Any]:
        import tensorflow as tf

        features = {"image": tf.io.FixedLenFeature([], tf.string), **self.target_features(False)}
        parsed = tf.io.parse_example(serialized, features)
        values = tf.io.decode_raw(parsed["image"], self.layout["encoding"])
        return {
            "input": tf.reshape(values, [-1, *self.layout["shape"]]),
            "label": tf.cast(parsed["label"], tf.int32),
        }
