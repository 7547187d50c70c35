"""From a folder of photos to a model's answers, at 224 x 224 and batch 64."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

from benchmarks import data
from benchmarks.data import Places
from benchmarks.harness import Comparison, Contender, Epoch, Row

BATCH, SIDE, CLASSES = 64, 224, 10


def _model() -> Any:
    """So small that the inputs set the pace, as they do beside an accelerator."""
    import keras

    layers = [
        keras.Input((SIDE, SIDE, 3)),
        keras.layers.Conv2D(8, 8, strides=8),
        keras.layers.GlobalAveragePooling2D(),
        keras.layers.Dense(CLASSES, activation="softmax"),
    ]
    return keras.Sequential(layers)


def ours(places: Places) -> Epoch:
    import kerasrec

    folder, model = data.photo_folder(places), _model()
    like = kerasrec.load(folder, image_size=SIDE, batch_size=BATCH, data_dir=places.work)

    def epoch() -> Iterator[Any]:
        answers = kerasrec.predict(model, folder, like=like)
        yield np.array([each.score for each in answers], np.float32), np.zeros(0)

    return epoch


def with_tf_data(places: Places, *, decodes_small: bool, is_antialiased: bool = False) -> Epoch:
    """TensorFlow's default is the fast, inexact DCT. Without antialiasing it does less again."""
    import tensorflow as tf

    folder, model, auto = data.photo_folder(places), _model(), tf.data.AUTOTUNE
    names = [f"class{number}" for number in range(CLASSES)]

    # Traced once, and not at every pass.
    @tf.function(input_signature=[tf.TensorSpec((), tf.string)])
    def image_of(path: Any) -> Any:
        jpeg = tf.io.read_file(path)
        if decodes_small:
            # The decoder halves a photo for as long as it stays larger than the model's input.
            side = tf.reduce_min(tf.io.extract_jpeg_shape(jpeg)[:2])
            halvings = tf.reduce_sum(tf.cast(side >= SIDE * np.int32([2, 4, 8]), tf.int32))
            decoders = [partial(tf.io.decode_jpeg, jpeg, 3, ratio=2**n) for n in range(4)]
            pixels = tf.switch_case(halvings, decoders)
        else:
            pixels = tf.io.decode_jpeg(jpeg, 3)
        return tf.image.resize(pixels, (SIDE, SIDE), antialias=is_antialiased)

    def epoch() -> Iterator[Any]:
        paths = sorted(map(str, folder.glob("*/*.jpg")))
        dataset = tf.data.Dataset.from_tensor_slices(paths).map(image_of, auto)
        scores = model.predict(dataset.batch(BATCH).prefetch(auto), verbose=0)
        _ = dict(zip(paths, (names[best] for best in scores.argmax(axis=1)), strict=True))
        yield scores.max(axis=1), np.zeros(0)

    return epoch


def row(places: Places) -> Row:
    contenders: dict[str, Contender] = {
        "kerasrec.predict": ours,
        "tf.data into model.predict": partial(with_tf_data, decodes_small=False),
        "tf.data, decoding small": partial(with_tf_data, decodes_small=True),
        "tf.data, decoding small, antialiased": partial(
            with_tf_data, decodes_small=True, is_antialiased=True
        ),
    }
    ours_name, *peers = contenders
    return Row(
        "Predicting on a folder of photos, batch 64",
        len(data.labelled_photos(places)),
        contenders,
        [Comparison("Predicting on photos", ours_name, peers)],
        never_best=peers[2:],
    )
