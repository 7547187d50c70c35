"""A conformance check for builders, yours included."""

from collections import Counter
from itertools import islice
from typing import Any

import numpy as np

from kerasrec import loading
from kerasrec.builders import Builder, StoredBuilder, state_of
from kerasrec.preparing.fingerprint import digest

__all__ = ["check_builder"]

_IMAGE_SIZE = (48, 64)


def check_builder(source: loading.Source, *, fit: bool = True, **options: Any) -> None:
    """Raises `AssertionError` unless a builder keeps kerasrec's promises.

    For every split it checks that the length is exact, shapes are static, each example comes once
    an epoch, source order matches `examples()`, and a seed repeats its batches. It checks that
    `generate` repeats itself, and then takes a real `fit` step. It reads the data several times.

    ```python
    kerasrec.testing.check_builder("topics")
    ```

    Args:
        source: Anything that `kerasrec.builder` takes.
        fit: Whether to train a tiny model for one step.
        **options: Source options.
    """
    builder = loading.builder(source, **options)
    for split in builder.info.splits:
        _check_split(builder, split)
    _check_generate_repeats(builder)
    if fit:
        _check_fit(builder)


def _require(holds: object, fault: str) -> None:
    # Not `assert`, which `python -O` removes.
    if not holds:
        raise AssertionError(fault)


def _dataset(builder: Builder, split: str, **options: Any) -> Any:
    fixed: dict[str, Any] = {"repeat": 1, "drop_remainder": False, "training": False, "shard": None}
    if builder.info.task == "detection":
        fixed |= {"target_format": "dict", "max_boxes": None, "extra_fields": []}
    else:
        fixed |= {"label_mode": "int", "length_buckets": False}
    if state_of(builder).form.layout.get("channels"):
        fixed["image_size"] = _IMAGE_SIZE
    return builder.as_dataset(split, augment=None, preprocess=None, **fixed, **options)


def _check_split(builder: Builder, split: str) -> None:
    import tensorflow as tf

    count = builder.info.splits[split].num_examples
    labels: list[Any] = [each.get("labels", each.get("label")) for each in builder.examples(split)]
    _require(len(labels) == count, f"{split}: info counts {count}, examples() {len(labels)}")
    batch_size = min(max(count // 3, 2), 128)

    def epoch(dataset: Any) -> tuple[list[str], list[Any]]:
        rows: list[str] = []
        seen_labels: list[Any] = []
        steps = 0
        for inputs, targets in dataset.as_numpy_iterator():
            steps += 1
            parts = zip(*tf.nest.flatten((inputs, targets)), strict=True)
            rows += [digest(*row) for row in parts]
            is_dict = isinstance(targets, dict)
            seen_labels += [row[row >= 0] for row in targets["labels"]] if is_dict else [*targets]
        _require(steps == len(dataset), f"{split}: len is {len(dataset)}, but {steps} batches came")
        return rows, seen_labels

    plain = _dataset(builder, split, batch_size=batch_size, shuffle=False)
    for spec in tf.nest.flatten(plain.element_spec):
        _require(spec.shape[1:].is_fully_defined(), f"{split}: {spec} is not static")
    in_order, ordered_labels = epoch(plain)
    _require(len(in_order) == count, f"{split}: {len(in_order)} of {count} examples came")
    _require(
        all(map(np.array_equal, labels, ordered_labels)),
        f"{split}: the labels of shuffle=False differ from those of examples()",
    )

    shuffled = _dataset(builder, split, batch_size=batch_size, shuffle=True, seed=1)
    first, second = epoch(shuffled)[0], epoch(shuffled)[0]
    for rows in (first, second):
        _require(Counter(rows) == Counter(in_order), f"{split}: an example did not come once")
    _require(first != second or len(set(first)) < 12, f"{split}: two epochs had the same order")
    again = _dataset(builder, split, batch_size=batch_size, shuffle=True, seed=1, cache=False)
    _require(epoch(again)[0] == first, f"{split}: one seed gave different batches")


def _check_generate_repeats(builder: Builder) -> None:
    if isinstance(builder, StoredBuilder):
        return
    for split in state_of(builder).source.plan.splits:
        first, second = (list(map(digest, islice(builder.generate(split), 200))) for _ in range(2))
        _require(first == second, f"{split}: `generate` gave other examples on a second run")


def _check_fit(builder: Builder) -> None:
    import keras

    dataset = _dataset(builder, next(iter(builder.info.splits)), batch_size=4)
    if dataset.element_spec[0].dtype.name == "string":
        import tensorflow as tf

        dataset = dataset.map(lambda texts, labels: (tf.strings.length(texts)[:, None], labels))
    spec, targets = dataset.element_spec
    inputs = keras.Input(spec.shape[1:])
    features = keras.layers.Flatten()(inputs) / 255
    outputs: Any
    loss: Any
    if isinstance(targets, dict):
        rows = targets["labels"].shape[1]
        boxes = keras.layers.Reshape((rows, 4))(keras.layers.Dense(rows * 4)(features))
        outputs = {"boxes": boxes, "labels": keras.layers.Dense(rows)(features)}
        loss = dict.fromkeys(outputs, "mean_absolute_error")
    else:
        outputs = keras.layers.Dense(max(builder.info.num_classes, 2))(features)
        loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
    model = keras.Model(inputs, outputs)
    model.compile("sgd", loss)
    history = model.fit(dataset.take(1), verbose=0, shuffle=False).history
    _require(np.isfinite(history["loss"][0]), f"a fit step gave the loss {history['loss'][0]}")
