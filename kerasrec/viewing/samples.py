"""Reads the batches of a dataset back into pixels, tokens and class names."""

import dataclasses
import math
from typing import Any

import numpy as np

from kerasrec.augment.chain import Chain
from kerasrec.core.boxes import to_xyxy
from kerasrec.features.text_classification import TextForm
from kerasrec.interop.op_errors import unwrapping
from kerasrec.pipeline.batching import Pipeline


@dataclasses.dataclass(frozen=True)
class ImageSample:
    """One image of a batch.

    Attributes:
        pixels: uint8 `[height, width, 3]`.
        shares: Its share of each class id that it belongs to; empty in detection.
        boxes: Pixel `xyxy`, without the padding.
        labels: The class id of each box.
        masks: One for each box, if the batch has them.
    """

    pixels: np.ndarray
    shares: dict[int, float]
    boxes: np.ndarray
    labels: list[int]
    masks: np.ndarray | None = None


@dataclasses.dataclass(frozen=True)
class TextSample:
    """One text of a batch, without its padding. A raw string has no ids, and given ids no text."""

    label: str
    text: str | None
    tokens: list[str] | None
    ids: list[int] | None


def first_examples(dataset: Any, count: int) -> list[tuple[Any, Any]]:
    """The first `(x, y)` rows that the model would get, as NumPy values."""
    import tensorflow as tf

    rows: list[tuple[Any, Any]] = []
    with unwrapping():
        for batch in dataset.as_numpy_iterator():
            columns = [values[: count - len(rows)].copy() for values in tf.nest.flatten(batch)]
            rows += [tf.nest.pack_sequence_as(batch, row) for row in zip(*columns, strict=True)]
            if len(rows) == count:
                break
    return rows


def text_samples(pipeline: Pipeline, rows: list[tuple[Any, Any]]) -> list[TextSample]:
    form = pipeline.form
    assert isinstance(form, TextForm)
    vocabulary = form.tokenizer.vocabulary if form.tokenizer else None
    samples = []
    for (inputs, target), stored in zip(rows, _stored_texts(pipeline, len(rows)), strict=True):
        label = caption(_shares(pipeline, target), form.store.manifest.class_names)
        if isinstance(inputs, bytes):
            samples.append(TextSample(label, inputs.decode(), None, None))
            continue
        ids = inputs[: len(np.trim_zeros(inputs != form.pad_id, "b"))].tolist()
        if vocabulary is None:
            samples.append(TextSample(label, None, None, ids))
            continue
        # After a step, or in a streamed order, the stored text is not what the model got.
        is_same = np.array_equal(form.inputs([stored])[0, : len(inputs)], inputs)
        text = stored if is_same else form.decode(ids)
        samples.append(TextSample(label, text, [vocabulary[n] for n in ids], ids))
    return samples


def _stored_texts(pipeline: Pipeline, count: int) -> list[str]:
    """The texts with which the latest pass over the dataset began."""
    epoch = pipeline.options.initial_epoch + (pipeline.clock.passes - 1) * (
        pipeline.options.repeat or 1
    )
    positions = np.resize(pipeline.sampler.positions(epoch), count)
    return [example["text"] for example in pipeline.form.read(pipeline.numbers[positions])]


def image_samples(pipeline: Pipeline, rows: list[tuple[Any, Any]]) -> list[ImageSample]:
    images = np.stack([image for image, _ in rows])
    if images.ndim == 2:
        images = _folded(images)
    elif pipeline.options.data_format == "channels_first":
        images = np.moveaxis(images, 1, -1)
    samples = []
    for pixels, (_, target) in zip(_viewable(pipeline, images), rows, strict=True):
        if "boxes" not in pipeline.loader.fields:
            samples.append(ImageSample(pixels, _shares(pipeline, target), np.empty((0, 4)), []))
            continue
        if pipeline.options.target_format == "array":
            target = {"boxes": target[:, :4], "labels": target[:, 4].astype(int)}
        real = target["labels"] >= 0
        boxes = to_xyxy(
            target["boxes"][real], pipeline.options.bounding_box_format, *pixels.shape[:2]
        )
        masks = target["masks"][real] if "masks" in target else None
        samples.append(ImageSample(pixels, {}, boxes, target["labels"][real].tolist(), masks))
    return samples


def caption(shares: dict[int, float], names: Any, between: str = " + ") -> str:
    """A class's name, or for a mixed image each name with its share."""
    if len(shares) == 1:
        return str(names[next(iter(shares))])
    return between.join(f"{share:.0%} {names[label]}" for label, share in shares.items())


def _shares(pipeline: Pipeline, target: Any) -> dict[int, float]:
    if pipeline.options.label_mode == "int":
        return {int(target): 1.0}
    if pipeline.options.label_mode == "binary":
        target = np.array([1 - target[0], target[0]])
    return {n: float(target[n]) for n in np.argsort(-target).tolist() if target[n] > 0}


def _folded(vectors: np.ndarray) -> np.ndarray:
    """Flat vectors as grey squares, which is the shape that flattened digits had."""
    length = vectors.shape[1]
    side = math.isqrt(length - 1) + 1
    padded = np.pad(vectors, [(0, 0), (0, side * side - length)], "minimum")
    return padded.reshape(-1, side, side, 1)


def _viewable(pipeline: Pipeline, images: np.ndarray) -> np.ndarray:
    if images.dtype != np.uint8:
        images = np.nan_to_num(images, posinf=0, neginf=0)
        black, white = _black_and_white(pipeline, images)
        images = np.rint((images - black) * (255 / (white - black))).clip(0, 255).astype(np.uint8)
    return images if images.shape[-1] == 3 else images.repeat(3, axis=-1)


def _black_and_white(pipeline: Pipeline, images: np.ndarray) -> tuple[Any, Any]:
    """The values that stand for black and for white in these images."""
    scaling = [step for step in pipeline.options.preprocess if step.gives_floats is not None]
    if scaling and pipeline.form.layout["encoding"] != "float32":
        black, white = _after(scaling, images.shape[1:])
        slack = (white - black) / 20
        # Scaling that differs from image to image has no one black and white.
        if ((slack > 0) & (images >= black - slack) & (images <= white + slack)).all():
            return black, white
    least, most = float(images.min()), float(images.max())
    if least >= 0 and most <= 255:
        return 0, 255 if most > 1 else 1
    return least, most if most > least else least + 1


def _after(steps: list[Any], shape: tuple[int, ...]) -> np.ndarray:
    """What these steps, of whichever library, make of a black image and of a white one."""
    size = (shape[0], shape[1])
    chain = Chain(
        [], steps, training=False, size=size, resize="stretch", num_classes=1, has_boxes=False
    )
    plain = [{"id": "", "image": np.full(shape, level, np.uint8), "label": 0} for level in (0, 255)]
    results = np.empty((2, *shape), np.float32)
    with np.errstate(all="ignore"):
        chain.run([*map(chain.prepare, plain)], [0, 0], results, lambda _: plain[0])
    return results[:, size[0] // 2, size[1] // 2]
