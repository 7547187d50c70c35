"""A VOC train split through letterbox, flip, affine, brightness and contrast at 416, batch 16.

A pass is one epoch, with each image once, and includes the start of its iterator.
"""

import os
from functools import partial
from typing import Any

import numpy as np

from benchmarks import data
from benchmarks.data import Places
from benchmarks.harness import Comparison, Contender, Epoch, Row

BATCH, SIDE = 16, 416


def _transforms() -> tuple[list[Any], list[Any]]:
    """The fixed transforms and the random ones."""
    os.environ["NO_ALBUMENTATIONS_UPDATE"] = "1"
    import albumentations as A

    letterbox = [A.LongestMaxSize(SIDE), A.PadIfNeeded(SIDE, SIDE, position="top_left")]
    affine = A.Affine(
        scale=(0.8, 1.2), translate_percent=(-0.1, 0.1), rotate=(-10, 10), keep_ratio=True, p=1
    )
    return letterbox, [A.HorizontalFlip(p=0.5), affine, A.RandomBrightnessContrast(p=1)]


def builder_of(places: Places) -> Any:
    import warnings

    import kerasrec

    builder = kerasrec.builder(data.voc_folder(places), data_dir=places.work)
    with warnings.catch_warnings(action="ignore"):
        builder.prepare()
    return builder


def train_count(places: Places) -> int:
    return int(builder_of(places).info.splits["train"].num_examples)


def steps(built_in: bool) -> list[Any]:
    from kerasrec import augment

    if not built_in:
        return [step for group in _transforms() for step in group]
    return [
        augment.Resize(SIDE, mode="pad"),
        augment.RandomFlip(),
        augment.RandomAffine(scale=(0.8, 1.2), translate=0.1, rotate=10),
        augment.ColorJitter(brightness=0.2, contrast=0.2),
    ]


def ours(built_in: bool, cache: Any, places: Places) -> Epoch:
    options = {"image_size": SIDE, "batch_size": BATCH, "cache": cache}
    dataset = builder_of(places).as_dataset(augment=steps(built_in), **options)
    return lambda: dataset


def per_example(cached: str, places: Places) -> Epoch:
    import cv2
    import tensorflow as tf

    fixed, random = _transforms()
    import albumentations as A

    cv2.setNumThreads(1)
    builder, auto = builder_of(places), tf.data.AUTOTUNE
    most = max(split.statistics["most_boxes"] for split in builder.info.splits.values())
    by_name = {path.name: str(path) for path in data.voc_folder(places).rglob("*.jpg")}
    examples = list(builder.examples())
    paths = [by_name[os.path.basename(each["id"])] for each in examples]
    rows = [np.column_stack([each["boxes"], each["labels"]]) for each in examples]
    del examples

    def through(transforms: list[Any]) -> Any:
        compose = A.Compose(transforms, A.BboxParams("pascal_voc", min_visibility=0.2, clip=True))

        def apply(image: np.ndarray, boxes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            result = compose(image=image, bboxes=boxes)
            return result["image"], np.asarray(result["bboxes"], np.float32).reshape(-1, 5)

        return lambda image, boxes: tf.numpy_function(apply, [image, boxes], [tf.uint8, tf.float32])

    def finish(image: Any, boxes: Any) -> Any:
        boxes = tf.pad(boxes, [[0, most - tf.shape(boxes)[0]], [0, 0]], constant_values=-1)
        targets = {
            "boxes": tf.gather(boxes, [1, 0, 3, 2], axis=1),
            "labels": tf.cast(boxes[:, 4], tf.int32),
        }
        return image, targets

    boxes = tf.RaggedTensor.from_row_lengths(
        np.concatenate(rows).astype(np.float32), [*map(len, rows)]
    )
    dataset = tf.data.Dataset.from_tensor_slices((paths, boxes))
    if not cached:
        dataset = dataset.shuffle(len(paths))
    dataset = dataset.map(
        lambda path, own: (tf.io.decode_jpeg(tf.io.read_file(path), 3), own), auto
    )
    if cached == "letterboxed":
        dataset, fixed = dataset.map(through(fixed), auto), []
    if cached:
        dataset = dataset.cache().shuffle(len(paths))
    dataset = dataset.map(through(fixed + random), auto).map(finish).batch(BATCH)
    dataset = dataset.map(lambda x, y: (tf.cast(x, tf.float32), y), auto).prefetch(auto)
    return lambda: dataset


def row(places: Places) -> Row:
    usual, decoded, letterboxed = (
        "per-example numpy_function",
        "the same, .cache() after decoding",
        "the same, .cache() after the letterbox",
    )
    contenders: dict[str, Contender] = {
        "kerasrec, albumentations, cache=False": partial(ours, False, False),
        usual: partial(per_example, ""),
        "kerasrec, albumentations": partial(ours, False, "auto"),
        "kerasrec, built-in steps": partial(ours, True, "auto"),
        decoded: partial(per_example, "decoded"),
        letterboxed: partial(per_example, "letterboxed"),
    }
    bridged, built_in = "kerasrec, albumentations", "kerasrec, built-in steps"
    comparisons = [
        Comparison("albumentations, `cache=False`", f"{bridged}, cache=False", [usual], True),
        Comparison("albumentations, later epochs", bridged, [decoded, letterboxed], True),
        Comparison("albumentations, later epochs, against no cache", bridged, [usual]),
        Comparison("Built-in steps, later epochs", built_in, [decoded, letterboxed], True),
        Comparison("Built-in steps, later epochs, against no cache", built_in, [usual]),
    ]
    count = train_count(places)
    return Row(
        "Detection at 416, five transforms, batch 16", count, contenders, comparisons, [decoded]
    )
