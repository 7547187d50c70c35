"""A conformance check for builders, yours included."""

from collections import Counter
from itertools import islice
from typing import Any

import numpy as np

from kerasrec import loading
from kerasrec.builders import Builder, StoredBuilder, state_of
from kerasrec.core.pipeline_options import PipelineOptions
from kerasrec.interop.tracebacks import public_entry
from kerasrec.preparing.fingerprint import digest

__all__ = ["check_builder"]

_IMAGE_SIZE = (48, 64)
_TARGET_OPTIONS = ("label_mode", "length_buckets", "target_format", "max_boxes", "extra_fields")


@public_entry
def check_builder(source: loading.Source, *, fit: bool = True, **options: Any) -> None:
    """Raises `AssertionError` unless a builder keeps kerasrec's promises.

    For every split it checks that the length is exact, shapes are static, each example comes once
    an epoch, source order matches `examples()`, and a seed repeats its batches. It checks that
    `generate` repeats itself, and then takes a real `fit` step. It reads the data several times.

    Args:
        source: Anything that `kerasrec.builder` takes.
        fit: Whether to train a tiny model for one step.
        **options: Source options.

    Example:
        ```python
        kerasrec.testing.check_builder("topics")
        ```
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
    """With the options that change targets at their defaults, whatever a config says."""
    fixed: dict[str, Any] = {"repeat": 1, "drop_remainder": False, "training": False, "shard": None}
    fixed |= {name: PipelineOptions.model_fields[name].default for name in _TARGET_OPTIONS}
    if any(each.layout.get("channels") for each in state_of(builder).reader.features):
        fixed["image_size"] = _IMAGE_SIZE
    return builder.as_dataset(split, augment=None, preprocess=None, **fixed, **options)


def _check_split(builder: Builder, split: str) -> None:
    import tensorflow as tf

    from kerasrec.pipeline.datasets import pipeline_of

    count = builder.info.splits[split].num_examples
    # A mask is resized on its way to a batch, which may lose a small class.
    features = builder.info.features.items()
    with_classes = [name for name, each in features if each.class_names and each.kind != "Mask"]
    labels = [[_class_ids(each, name) for name in with_classes] for each in builder.examples(split)]
    _require(len(labels) == count, f"{split}: info counts {count}, examples() {len(labels)}")
    batch_size = min(max(count // 3, 2), 128)

    def epoch(dataset: Any) -> tuple[list[str], list[Any]]:
        rows: list[str] = []
        seen_labels: list[Any] = []
        steps, pipeline = 0, pipeline_of(dataset)
        assert pipeline is not None
        for batch in dataset.as_numpy_iterator():
            steps += 1
            for parts in zip(*tf.nest.flatten(batch), strict=True):
                rows.append(digest(*parts))
                row = pipeline.loader.preprocessor.unpacked(tf.nest.pack_sequence_as(batch, parts))
                seen_labels.append([_class_ids(row, name) for name in with_classes])
        _require(steps == len(dataset), f"{split}: len is {len(dataset)}, but {steps} batches came")
        return rows, seen_labels

    plain = _dataset(builder, split, batch_size=batch_size, shuffle=False)
    for spec in tf.nest.flatten(plain.element_spec):
        _require(spec.shape[1:].is_fully_defined(), f"{split}: {spec} is not static")
    in_order, ordered_labels = epoch(plain)
    _require(len(in_order) == count, f"{split}: {len(in_order)} of {count} examples came")
    _require(
        labels == ordered_labels,
        f"{split}: the labels of shuffle=False differ from those of examples()",
    )

    shuffled = _dataset(builder, split, batch_size=batch_size, shuffle=True, seed=1)
    first, second = epoch(shuffled)[0], epoch(shuffled)[0]
    for rows in (first, second):
        _require(Counter(rows) == Counter(in_order), f"{split}: an example did not come once")
    _require(first != second or len(set(first)) < 12, f"{split}: two epochs had the same order")
    again = _dataset(builder, split, batch_size=batch_size, shuffle=True, seed=1, cache=False)
    _require(epoch(again)[0] == first, f"{split}: one seed gave different batches")


def _class_ids(values: dict[str, Any], name: str) -> list[int]:
    """From an example or a row of a batch. Boxes keep theirs under "labels", padded with -1."""
    value = values[name]
    if np.ndim(value) == 1:
        # Several labels are ids in an example, and multi-hot in a batch.
        value = np.flatnonzero(value) if value.dtype.kind == "f" else value
    elif isinstance(value, dict) or np.ndim(value):
        value = (value if isinstance(value, dict) else values)["labels"]
    return [number for number in np.ravel(value).tolist() if number >= 0]


def _check_generate_repeats(builder: Builder) -> None:
    if isinstance(builder, StoredBuilder):
        return
    for split in state_of(builder).source.plan.splits:
        first, second = (list(map(digest, islice(builder.generate(split), 200))) for _ in range(2))
        _require(first == second, f"{split}: `generate` gave other examples on a second run")


def _check_fit(builder: Builder) -> None:
    """One layer learns every target from every input. With no targets, it learns the inputs."""
    import keras
    import tensorflow as tf

    def as_numbers(inputs: Any, targets: Any = None) -> tuple[Any, Any]:
        def flat(part: Any) -> Any:
            columns = [
                tf.strings.length(each) if each.dtype == tf.string else each
                for each in tf.nest.flatten(part)
            ]
            shapes = [(-1, each.shape[1:].num_elements()) for each in columns]
            rows = map(tf.reshape, columns, shapes)
            return tf.concat([tf.cast(each, tf.float32) for each in rows], axis=1)

        return flat(inputs) / 255, flat(inputs)[:, :1] if targets is None else flat(targets)

    dataset = _dataset(builder, next(iter(builder.info.splits)), batch_size=4).take(1)
    dataset = dataset.map(tf.autograph.experimental.do_not_convert(as_numbers))
    model = keras.Sequential(
        [keras.layers.Dense(4), keras.layers.Dense(dataset.element_spec[1].shape[1])]
    )
    model.compile("sgd", "mean_absolute_error")
    history = model.fit(dataset, verbose=0, shuffle=False).history
    _require(np.isfinite(history["loss"][0]), f"a fit step gave the loss {history['loss'][0]}")
