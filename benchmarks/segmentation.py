"""Images with semantic masks through resize, flip, affine and colour steps at 256, batch 16."""

import os
from functools import partial
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from benchmarks import data
from benchmarks.data import Places
from benchmarks.harness import Comparison, Contender, Epoch, Row

BATCH, SIDE, CLASSES, IGNORED = 16, 256, 21, 255
# Epochs in one pass, so that starting an iterator does not weigh on so small a set.
REPEAT = 4


def pairs(places: Places) -> list[tuple[str, str]]:
    """The images of the detection row, each with a mask of seeded discs."""
    images = sorted(data.voc_folder(places).rglob("*.jpg"))
    folder = places.work / f"masks-{len(images)}"
    if not folder.exists():
        rng = np.random.default_rng(0)
        with data.making(folder) as unfinished:
            unfinished.mkdir()
            for number, image in enumerate(images):
                mask = np.zeros_like(cv2.imread(str(image), cv2.IMREAD_GRAYSCALE))
                for label in rng.integers(1, CLASSES, 10).tolist():
                    centre = rng.integers(mask.shape[::-1]).tolist()
                    cv2.circle(mask, centre, int(rng.integers(20, 90)), label, cv2.FILLED)
                cv2.imwrite(str(unfinished / f"{number}.png"), mask)
    return [(str(image), str(Path(folder, f"{n}.png"))) for n, image in enumerate(images)]


def _transforms() -> tuple[Any, list[Any]]:
    """The fixed transform and the random ones."""
    os.environ["NO_ALBUMENTATIONS_UPDATE"] = "1"
    import albumentations as A

    amounts = {"scale": (0.8, 1.2), "translate_percent": (-0.1, 0.1), "rotate": (-10, 10)}
    affine = A.Affine(**amounts, keep_ratio=True, fill_mask=IGNORED, p=1)
    return A.Resize(SIDE, SIDE), [A.HorizontalFlip(p=0.5), affine, A.RandomBrightnessContrast(p=1)]


def ours(built_in: bool, places: Places) -> Epoch:
    import kerasrec
    from kerasrec import augment

    class Discs(kerasrec.SegmentationBuilder):
        files: list[tuple[str, str]]

        def generate(self, split: str) -> Any:
            yield from self.files

    if built_in:
        steps = [
            augment.Resize(SIDE),
            augment.RandomFlip(),
            augment.RandomAffine(scale=(0.8, 1.2), translate=0.1, rotate=10),
            augment.ColorJitter(brightness=0.2, contrast=0.2),
        ]
    else:
        resize, random = _transforms()
        steps = [resize, *random]
    builder = Discs(files=pairs(places), data_dir=places.work)
    dataset = builder.as_dataset(augment=steps, batch_size=BATCH, repeat=REPEAT)
    return lambda: dataset


def per_example(places: Places) -> Epoch:
    """The peer at its best: it caches resized uint8 pixels, and widens them batch by batch."""
    import tensorflow as tf

    resize, random = _transforms()
    import albumentations as A

    cv2.setNumThreads(1)
    files, auto = pairs(places), tf.data.AUTOTUNE

    def decoded(paths: Any) -> tuple[Any, Any]:
        image, mask = (tf.io.read_file(paths[n]) for n in (0, 1))
        return tf.io.decode_jpeg(image, 3), tf.io.decode_png(mask, 1)[..., 0]

    def through(transforms: list[Any]) -> Any:
        compose = A.Compose(transforms)

        def apply(image: np.ndarray, mask: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            result = compose(image=image, mask=mask)
            return result["image"], result["mask"]

        return lambda image, mask: tf.numpy_function(apply, [image, mask], [tf.uint8, tf.uint8])

    dataset = tf.data.Dataset.from_tensor_slices(files).map(decoded, auto)
    dataset = dataset.map(through([resize]), auto).cache().shuffle(len(files))
    dataset = dataset.map(through(random), auto).batch(BATCH)
    dataset = dataset.map(lambda x, y: (tf.cast(x, tf.float32), tf.cast(y, tf.int32)), auto)
    dataset = dataset.repeat(REPEAT).prefetch(auto)
    return lambda: dataset


def row(places: Places) -> Row:
    peer = "per-example numpy_function, .cache() after the resize"
    bridged, built_in = "kerasrec, albumentations", "kerasrec, built-in steps"
    contenders: dict[str, Contender] = {
        built_in: partial(ours, True),
        bridged: partial(ours, False),
        peer: per_example,
    }
    comparisons = [
        Comparison("Segmentation, built-in steps, later epochs", built_in, [peer]),
        Comparison("Segmentation, albumentations, later epochs", bridged, [peer]),
    ]
    title = f"Segmentation at {SIDE}, four transforms, batch {BATCH}"
    return Row(title, REPEAT * len(pairs(places)), contenders, comparisons)
