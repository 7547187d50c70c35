"""Photos through a random resized crop to 224 and a flip, at batch 64."""

import ctypes
import gc
import importlib.util
import subprocess
import sys
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks import data, preparing
from benchmarks.data import Places
from benchmarks.harness import Comparison, Contender, Epoch, Row

BATCH, SIDE = 64, 224
AREAS, RATIOS = (0.08, 1.0), (3 / 4, 4 / 3)


def ours(cache: Any, places: Places) -> Epoch:
    import kerasrec
    from kerasrec.augment import RandomFlip, RandomResizedCrop

    steps = [RandomResizedCrop(SIDE, scale=AREAS, ratio=RATIOS), RandomFlip()]
    folder = data.photo_folder(places)
    dataset = kerasrec.load(
        folder, augment=steps, batch_size=BATCH, cache=cache, data_dir=places.work
    )
    return lambda: dataset


def our_first_epochs(places: Places) -> Epoch:
    """Each pass is the first of a new dataset, whose cache must get its memory from the system."""

    def epoch() -> Any:
        gc.collect()
        ctypes.CDLL(None).malloc_trim(0)
        return ours("auto", places)()

    return epoch


def our_persistent(places: Places) -> Epoch:
    """Over a cache that another process has filled. Only this one's first pass is timed."""
    from kerasrec.pipeline.datasets import pipeline_of

    def is_cached(epoch: Epoch) -> bool:
        pipeline = pipeline_of(epoch())
        return pipeline is not None and pipeline.loader.cached == len(pipeline.numbers)

    if is_cached(epoch := ours("persistent", places)):
        return epoch
    folders = [places.work, *([places.photos] if places.photos else [])]
    subprocess.run([sys.executable, "-m", __name__, *folders], check=True, stdout=sys.stderr)
    if not is_cached(epoch := ours("persistent", places)):
        raise RuntimeError("The persistent cache does not hold every photo.")
    return epoch


def _fill_persistent(work: Path, photos: Path | None = None) -> None:
    for _ in ours("persistent", Places(work, photos, None, Path()))():
        pass


def _window(shape: Any) -> Any:
    """y, x, height and width, drawn as `RandomResizedCrop` draws them."""
    import tensorflow as tf

    sides = tf.cast(shape[:2], tf.float32)
    area = tf.random.uniform([10, 1], *AREAS) * sides[0] * sides[1]
    ratio = tf.exp(tf.random.uniform([10, 1], *np.log(RATIOS).tolist()))
    tries = tf.concat([tf.sqrt(area * tf.concat([1 / ratio, ratio], 1)), [sides]], 0)
    size = tries[tf.argmax(tf.reduce_all(tries <= sides, 1))]
    return tf.cast(tf.concat([tf.random.uniform([2]) * (sides - size), size], 0), tf.int32)


def _sampled_window(shape: Any) -> Any:
    """The ImageNet recipe's one native op; its crops are an eighth smaller, so it does less."""
    import tensorflow as tf

    start, size, _ = tf.image.sample_distorted_bounding_box(
        shape,
        tf.zeros([1, 0, 4]),
        min_object_covered=0,
        aspect_ratio_range=RATIOS,
        area_range=AREAS,
        use_image_if_no_bounding_boxes=True,
    )
    return tf.concat([start[:2], size[:2]], 0)


def with_tf_data(way: str, window: Any, places: Places) -> Epoch:
    import tensorflow as tf

    auto = tf.data.AUTOTUNE

    def finish(crop: Any, label: Any) -> Any:
        image = tf.image.random_flip_left_right(tf.image.resize(crop, (SIDE, SIDE)))
        return image, tf.cast(label, tf.int32)

    def from_jpeg(jpeg: Any, label: Any) -> Any:
        return finish(
            tf.io.decode_and_crop_jpeg(jpeg, window(tf.io.extract_jpeg_shape(jpeg)), 3), label
        )

    def from_pixels(image: Any, label: Any) -> Any:
        box = window(tf.shape(image))
        return finish(tf.slice(image, [box[0], box[1], 0], [box[2], box[3], 3]), label)

    def crop_and_resize(image: Any, label: Any) -> Any:
        # One op crops, resizes and, with its corners swapped, flips.
        box = tf.cast(window(tf.shape(image)), tf.float32) / tf.cast(
            tf.tile(tf.shape(image)[:2], [2]), tf.float32
        )
        top, left, bottom, right = box[0], box[1], box[0] + box[2], box[1] + box[3]
        corners = tf.where(
            tf.random.uniform([]) < 0.5, [top, left, bottom, right], [top, right, bottom, left]
        )
        return tf.image.crop_and_resize(image[None], [corners], [0], (SIDE, SIDE))[0], label

    paths, labels = zip(*data.labelled_photos(places), strict=True)
    files = tf.data.Dataset.from_tensor_slices(([*map(str, paths)], [*labels]))
    if way == "files":
        dataset = files.shuffle(len(paths)).map(lambda p, y: from_jpeg(tf.io.read_file(p), y), auto)
    elif way == "tfds":
        import tensorflow_datasets as tfds

        builder = preparing.tfds_photos(places, places.work / f"tfds-{paths[0].parts[-3]}")
        decoders, config = (
            {"image": tfds.decode.SkipDecoding()},
            tfds.ReadConfig(try_autocache=False),
        )
        records = builder.as_dataset(
            split="train", as_supervised=True, decoders=decoders, read_config=config
        )
        dataset = records.shuffle(len(paths)).map(from_jpeg, auto)
    else:
        decoded = files.map(
            lambda p, y: (tf.io.decode_jpeg(tf.io.read_file(p), 3), y), auto
        ).cache()
        dataset = decoded.shuffle(len(paths)).map(
            from_pixels if way == "cache" else crop_and_resize, auto
        )
    dataset = dataset.batch(BATCH).prefetch(auto)
    return lambda: dataset


def with_keras(places: Places) -> Epoch:
    """It has no random resized crop: it resizes to 256, and a 224 crop is cut from that."""
    import keras
    import tensorflow as tf

    def crop(image: Any, label: Any) -> Any:
        return tf.image.random_flip_left_right(tf.image.random_crop(image, (SIDE, SIDE, 3))), label

    folder = data.photo_folder(places)
    dataset = keras.utils.image_dataset_from_directory(folder, batch_size=None, verbose=False)
    dataset = dataset.map(crop, tf.data.AUTOTUNE).batch(BATCH).prefetch(tf.data.AUTOTUNE)
    return lambda: dataset


def with_grain(places: Places) -> Epoch:
    import cv2
    import grain

    from kerasrec.core.machine import usable_cores

    cv2.setNumThreads(1)

    def load(photo: Any, rng: np.random.Generator) -> Any:
        image = cv2.imread(str(photo[0]), cv2.IMREAD_COLOR_RGB)
        sides = size = np.array(image.shape[:2])
        for _ in range(10):
            ratio = np.exp(rng.uniform(*np.log(RATIOS)))
            tried = np.sqrt(rng.uniform(*AREAS) * sides.prod() * np.array([1 / ratio, ratio]))
            if (tried <= sides).all():
                size = tried.astype(int)
                break
        y, x = rng.integers(0, sides - size + 1)
        crop = cv2.resize(image[y : y + size[0], x : x + size[1]], (SIDE, SIDE))
        return cv2.flip(crop, 1) if rng.random() < 0.5 else crop, np.int32(photo[1])

    dataset = (
        grain.MapDataset.source(data.labelled_photos(places)).seed(0).shuffle().random_map(load)
    )
    dataset = dataset.batch(BATCH).map(lambda batch: (batch[0].astype(np.float32), batch[1]))
    return lambda: dataset.to_iter_dataset(grain.ReadOptions(usable_cores(), 2 * usable_cores()))


def with_dali(places: Places) -> Epoch:
    from nvidia.dali import fn, pipeline_def, types

    from kerasrec.core.machine import usable_cores

    @pipeline_def(batch_size=BATCH, num_threads=usable_cores(), device_id=None)
    def graph() -> Any:
        jpegs, labels = fn.readers.file(
            file_root=str(data.photo_folder(places)), shuffle_after_epoch=True
        )
        crops = fn.decoders.image_random_crop(
            jpegs, random_area=AREAS, random_aspect_ratio=RATIOS, num_attempts=10
        )
        # A negative size flips in the same pass.
        width = SIDE - 2.0 * SIDE * fn.random.coin_flip()
        images = fn.resize(crops, resize_x=width, resize_y=SIDE, antialias=False, dtype=types.FLOAT)
        return images, labels

    pipeline, count = graph(), len(data.labelled_photos(places))
    pipeline.build()

    def epoch() -> Iterator[Any]:
        for _ in range(-(-count // BATCH)):
            images, labels = pipeline.run()
            yield np.asarray(images.as_tensor()), labels.as_array()[:, 0]

    return epoch


def row(places: Places) -> Row:
    slower: dict[str, Contender] = {
        "TFDS, decode_and_crop_jpeg": partial(with_tf_data, "tfds", _window),
        "image_dataset_from_directory": with_keras,
    }
    native = "tf.data, decode_and_crop_jpeg"
    close: dict[str, Contender] = {
        native: partial(with_tf_data, "files", _sampled_window),
        f"{native}, our own draw of the crop": partial(with_tf_data, "files", _window),
    }
    if importlib.util.find_spec("grain"):
        slower["Grain + OpenCV"] = with_grain
    if importlib.util.find_spec("nvidia") and importlib.util.find_spec("nvidia.dali"):
        slower["DALI on the CPU"] = with_dali
    uncached = close | slower
    fused = "tf.data, .cache() + crop_and_resize"
    cached: dict[str, Contender] = {
        "tf.data, .cache() + resize": partial(with_tf_data, "cache", _window),
        fused: partial(with_tf_data, "fused", _window),
    }
    persistent = 'kerasrec, cache="persistent", new processes'
    contenders = {
        "kerasrec, cache=False": partial(ours, False),
        "kerasrec, first epochs": our_first_epochs,
        persistent: our_persistent,
        **uncached,
        "kerasrec": partial(ours, "auto"),
        'kerasrec, cache="disk"': partial(ours, "disk"),
        **cached,
    }
    comparisons = [
        Comparison("Photos, `cache=False`", "kerasrec, cache=False", [*uncached], True),
        Comparison("Photos, the first epoch", "kerasrec, first epochs", [*uncached], True),
        Comparison(
            'Photos, a new process\'s first epoch with `cache="persistent"`',
            persistent,
            [*uncached],
        ),
        Comparison("Photos, later epochs", "kerasrec", [*cached], True),
        Comparison("Photos, later epochs, against no cache", "kerasrec", [*uncached]),
    ]
    title = "Photos: random resized crop to 224 and flip, batch 64"
    count = len(data.labelled_photos(places))
    return Row(
        title,
        count,
        dict(contenders),
        comparisons,
        never_best={*slower, fused},
        first_passes={persistent},
    )


if __name__ == "__main__":
    _fill_persistent(*map(Path, sys.argv[1:]))
