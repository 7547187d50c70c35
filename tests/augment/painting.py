"""Examples whose objects are painted, so that pixels can say where the boxes should be."""

import numpy as np

from kerasrec.augment.chain import Chain
from kerasrec.features import Boxes, ClassLabel
from kerasrec.records.manifest import FeatureEntry


def fitted(kind, name, **layout):
    entry = FeatureEntry(name=name, kind=kind.__name__, is_target=True)
    return kind.fitted_class(entry, layout, ("red", "green", "blue"), None)


FIELDS = {"masks": "string", "object_area": "float32", "object_is_crowd": "int64"}
BOXES, LABEL = fitted(Boxes, "boxes", fields=FIELDS), fitted(ClassLabel, "label")


def painted(seed, height=90, width=140, count=3, masks=True):
    """Object i is a rectangle in channel i alone, so overlaps and blends stay readable."""
    rng = np.random.default_rng(seed)
    image = np.zeros((height, width, 3), np.uint8)
    boxes = np.zeros((count, 4), np.float32)
    for index in range(count):
        w, h = rng.integers(width // 5, width // 2), rng.integers(height // 5, height // 2)
        x, y = rng.integers(0, width - w + 1), rng.integers(0, height - h + 1)
        image[y : y + h, x : x + w, index] = 255
        boxes[index] = x, y, x + w, y + h
    labels = np.arange(count, dtype=np.int32)
    example = {
        "id": f"painted-{seed}",
        "image": image,
        "boxes": boxes,
        "labels": labels,
        "area": labels.astype(np.float32) + 0.5,
        # Too large for the float32 column in which albumentations would carry it.
        "is_crowd": labels.astype(np.int64) + 2**24 + 1,
        "image_id": 7,
    }
    if masks:
        example["masks"] = (image.transpose(2, 0, 1)[:count] > 0).astype(np.uint8)
    return read_only(example)


def plain(label=0, height=40, width=60, channels=3, value=None):
    """A classification example: noise, or one flat value."""
    image = np.random.default_rng(label).integers(0, 256, (height, width, channels), np.uint8)
    if value is not None:
        image[:] = value
    return read_only({"id": f"plain-{label}", "image": image, "label": label})


def read_only(example):
    for value in example.values():
        if isinstance(value, np.ndarray):
            value.flags.writeable = False
    return example


def chain_for(
    example,
    augment=None,
    preprocess=None,
    size=None,
    resize="stretch",
    training=True,
    statistics=None,
):
    return Chain(
        augment,
        preprocess,
        training=training,
        size=size or example["image"].shape[:2],
        resize=resize,
        companions=[BOXES if "boxes" in example else LABEL],
        statistics=[statistics or statistics_of([example["image"].shape[:2]])],
    )


def statistics_of(sizes, listed=None):
    """What a store says of a split with images of these sizes."""
    heights, widths = zip(*sizes, strict=True)
    return {
        "heights": [min(heights), max(heights)],
        "widths": [min(widths), max(widths)],
        "image_sizes": [[*size, 1] for size in sizes[:listed]],
        "pixels": sum(height * width for height, width in sizes),
    }


def run(example, augment=None, *, seeds=(0,), others=(), dtype=None, size=None, **options):
    """The example's result, image included, for each seed."""
    size = size or example["image"].shape[:2]
    chain = chain_for(example, augment, size=size, **options)
    pool = [chain.prepare(other) for other in others or [example]]
    dtype = dtype or (np.float32 if chain.float_output else example["image"].dtype)
    out = np.full((len(seeds), *size, example["image"].shape[2]), 77, dtype)
    examples = [chain.prepare(example)] * len(seeds)
    results = list(chain.run(examples, seeds, out, lambda rng: pool[rng.integers(len(pool))]))
    if "masks" in example:
        results = [{**result, "masks": np.array(result["masks"])} for result in results]
    if chain.mixes and "label" in example:
        results = [{**result, "label": LABEL.shares(result["label"])} for result in results]
    return [{**result, "image": image} for result, image in zip(results, out, strict=True)]


def bounds(pixels):
    rows, columns = np.nonzero(pixels)
    return np.array([columns.min(), rows.min(), columns.max() + 1, rows.max() + 1])


def assert_aligned(result):
    labels = result["labels"]
    assert (result["boxes"].dtype, labels.dtype) == (np.float32, np.int32)
    assert result["boxes"].shape == (len(labels), 4)
    np.testing.assert_array_equal(result["area"], labels + 0.5)
    np.testing.assert_array_equal(result["is_crowd"], labels.astype(np.int64) + 2**24 + 1)
    assert result["image_id"] == 7
    if "masks" in result:
        assert result["masks"].shape == (len(labels), *result["image"].shape[:2])
        assert result["masks"].dtype == np.uint8


def assert_on_paint(result, tolerance, mask_tolerance=None):
    """Each box, and each mask, lies on the pixels of its label's channel."""
    assert_aligned(result)
    for index, (box, label) in enumerate(zip(result["boxes"], result["labels"], strict=True)):
        if min(box[2:] - box[:2]) < 2 * tolerance + 1:
            continue
        paint = result["image"][:, :, label] > 127
        np.testing.assert_allclose(box, bounds(paint), atol=tolerance)
        if "masks" in result:
            found = bounds(result["masks"][index])
            np.testing.assert_allclose(box, found, atol=mask_tolerance or tolerance)


class Lazy:
    """An image that can only be sliced, and remembers each slice's shape."""

    def __init__(self, pixels):
        self._pixels, self.shape, self.dtype, self.reads = pixels, pixels.shape, pixels.dtype, []

    def __getitem__(self, region):
        part = self._pixels[region].copy()
        self.reads.append(part.shape[:2])
        return part
