"""Large photos are served within the cache's budget, and with no hidden work."""

import functools
import io
import tracemalloc

import numpy as np
import pytest
from PIL import Image
from tensorflow.python.eager.polymorphic_function.concrete_function import ConcreteFunction

import kerasrec
from kerasrec import augment
from kerasrec.pipeline.datasets import pipeline_of
from tests.builders import Numbered, Painted, Photos

COUNT, SIDE = 16, 1500
PHOTO_BYTES = 3 * SIDE * SIDE


@functools.cache
def photo(kind):
    file = io.BytesIO()
    Image.new("RGB", (SIDE, SIDE), (200, 100, 0)).save(file, kind)
    return file.getvalue()


class Large(kerasrec.ImageClassificationBuilder):
    kind: str = "JPEG"
    padding: int = 0

    def generate(self, split):
        for number in range(COUNT):
            yield photo(self.kind) + bytes(self.padding + number), number % 2


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"kind": "PNG"},
        {"kind": "PNG", "cache": False},
        {"cache": "disk"},
        {"padding": PHOTO_BYTES // 2},
        {"padding": PHOTO_BYTES // 2, "augment": None},
        {"augment": augment.MixUp(), "label_mode": "categorical"},
    ],
    ids=str,
)
def test_a_batch_of_large_photos_is_never_in_memory_at_once(options):
    usual = {"augment": augment.RandomResizedCrop(32), "cache": 2 * PHOTO_BYTES + 9999}
    pipeline = pipeline_of(kerasrec.load(Large, image_size=32, batch_size=COUNT, **usual | options))
    assert pipeline.loader.traced_parse
    tracemalloc.start()
    try:
        arrays = pipeline.load(0, 0, 1)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    np.testing.assert_allclose(arrays["image"].mean(axis=(0, 1, 2)), (200, 100, 0), atol=3)
    assert peak < 7 * PHOTO_BYTES


@pytest.mark.parametrize(
    ("photos", "options", "calls", "cached"),
    [(100, {}, 32, COUNT), (25, {}, 32, 2), (4, {}, 13, 0), (4, {"parallelism": 20}, 20, 0)],
)
def test_the_images_in_hand_count_against_the_budget(monkeypatch, photos, options, calls, cached):
    monkeypatch.setattr("kerasrec.pipeline.loader.usable_cores", lambda: 32)
    steps = augment.RandomResizedCrop(32)
    dataset = kerasrec.load(Large, augment=steps, cache=photos * PHOTO_BYTES, **options)
    list(dataset)
    # 64 MiB, or nearly ten of these photos, may be in hand beside the budget.
    assert (pipeline_of(dataset).loader.calls, pipeline_of(dataset).loader.cached) == (
        calls,
        cached,
    )


@pytest.mark.parametrize(
    "source", [Photos, Painted, Numbered, "shapes"], ids=lambda s: getattr(s, "__name__", s)
)
def test_parsing_binds_to_its_traced_signature(monkeypatch, source):
    """On a miss TensorFlow prints every record into an error, drops it, and takes this way."""
    misses, fallback = [], ConcreteFunction._call_with_flat_signature

    def counted(function, *arguments):
        misses.append(function)
        return fallback(function, *arguments)

    monkeypatch.setattr(ConcreteFunction, "_call_with_flat_signature", counted)
    assert list(kerasrec.load(source, cache=False))
    assert misses == []
