"""A whole `fit` of a small model, from JPEG files to the end of the third epoch.

Every pass starts with nothing stored or cached, so it pays for kerasrec's checking and storing, and
for building and tracing the model. Only the imports are left out, for every contender alike.
"""

import math
import statistics
import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks import data, harness
from benchmarks.data import Places
from benchmarks.harness import Comparison, Contender, Epoch, Result, Row

BATCH, SIDE, EPOCHS, CLASSES = 32, 128, 3, 10
# From the folder of photos, their number, and an empty folder to work in.
Loading = Callable[[Path, int, str], Any]


def ours(photos: Path, count: int, work: str) -> Any:
    import kerasrec
    from kerasrec.augment import RandomFlip

    options: dict[str, Any] = {"image_size": SIDE, "augment": RandomFlip(), "batch_size": BATCH}
    return kerasrec.load(photos, data_dir=work, **options)


def with_keras(cached: str | None, photos: Path, count: int, work: str) -> Any:
    """Cached batches, as in Keras's guides, are not shuffled again, which is less work."""
    import keras
    import tensorflow as tf

    dataset = keras.utils.image_dataset_from_directory(
        photos,
        image_size=(SIDE, SIDE),
        batch_size=None if cached == "images" else BATCH,
        verbose=False,
    )
    if cached == "images":
        dataset = dataset.cache().shuffle(count).batch(BATCH)
    elif cached == "batches":
        dataset = dataset.cache()
    flipped = dataset.map(lambda x, y: (tf.image.random_flip_left_right(x), y), tf.data.AUTOTUNE)
    return flipped.prefetch(tf.data.AUTOTUNE)


def _small_model() -> Any:
    import keras
    from keras import layers

    convolutions = [layers.Conv2D(width, 3, 2, activation="relu") for width in (16, 32, 64)]
    start = [keras.Input((SIDE, SIDE, 3)), layers.Rescaling(1 / 255)]
    end = [layers.GlobalAveragePooling2D(), layers.Dense(CLASSES, "softmax")]
    model = keras.Sequential([*start, *convolutions, *end])
    model.compile("adam", "sparse_categorical_crossentropy")
    return model


def whole_fits(loading: Loading, places: Places) -> Epoch:
    import keras

    photos, count = data.photo_folder(places), len(data.labelled_photos(places))

    def fit() -> Iterator[Any]:
        with tempfile.TemporaryDirectory(dir=places.work) as work:
            model = _small_model()
            model.fit(loading(photos, count, work), epochs=EPOCHS, shuffle=False, verbose=0)
        if (steps := int(model.optimizer.iterations)) != EPOCHS * math.ceil(count / BATCH):
            raise RuntimeError(f"The fit took {steps} steps, which are not {EPOCHS} epochs.")
        yield np.empty((EPOCHS * count, 0)), 0

    def epoch() -> Iterator[Any]:
        keras.backend.clear_session()
        return fit()

    return epoch


def row(places: Places) -> Row:
    keras = "image_dataset_from_directory"
    peers: dict[str, Loading] = {
        keras: partial(with_keras, None),
        f"{keras}, .cache() of batches": partial(with_keras, "batches"),
        f"{keras}, .cache() of images, shuffled": partial(with_keras, "images"),
    }
    contenders: dict[str, Contender] = {
        name: partial(whole_fits, loading) for name, loading in {"kerasrec": ours, **peers}.items()
    }
    title = "A whole `fit` of three epochs"
    comparisons = [
        Comparison(title, "kerasrec", [*peers]),
        Comparison(f"{title}, against no cache", "kerasrec", [keras]),
    ]
    count = EPOCHS * len(data.labelled_photos(places))
    heading = f"{title}, from files on disk: resize to {SIDE} and flip, batch {BATCH}"
    return Row(heading, count, contenders, comparisons, most_rounds=3)


def report(row: Row, results: dict[str, Result]) -> str:
    """The usual table, and the same figures as times."""
    lines = [
        f"- {name}: {row.examples / statistics.median(result.rates):.1f} s, and "
        f"{row.examples / result.first_rate:.1f} s for a process's first"
        for name, result in results.items()
    ]
    return harness.report(row, results) + "\n".join(lines) + "\n"
