"""Multi-label and regression against classification, on the same texts and the same images."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from benchmarks import data
from benchmarks.data import Places
from benchmarks.harness import Comparison, Contender, Epoch, Row

# As in GoEmotions, which has 1.2 labels an example, and in EmoBank.
CLASSES, VALUES = 28, 3
Inputs = Callable[[Places], tuple[Any, dict[str, Any]]]


def _texts(places: Places) -> tuple[Any, dict[str, Any]]:
    return data.token_ids(places)[0], {"batch_size": 256}


def _photos(places: Places) -> tuple[Any, dict[str, Any]]:
    paths = [str(path) for path, _ in data.labelled_photos(places)]
    return paths, {"batch_size": 64, "image_size": 224}


def _targets(task: str, count: int) -> np.ndarray:
    rng = np.random.default_rng(0)
    if task == "multilabel":
        return rng.random((count, CLASSES)) < 1.2 / CLASSES
    return rng.normal(size=(count, VALUES)) if task == "regression" else np.arange(count) % CLASSES


def ours(inputs: Inputs, task: str, cache: Any, places: Places) -> Epoch:
    import kerasrec

    x, options = inputs(places)
    y = _targets(task, len(x))
    dataset = kerasrec.load(
        "arrays", x=x, y=y, task=task, cache=cache, data_dir=places.work, **options
    )
    # The harness compares what the contenders have in common. The targets are made all the same.
    return lambda: ((batch, {}) for batch, _ in dataset)


def _row(title: str, subject: str, inputs: Inputs, count: int) -> Row:
    contenders: dict[str, Contender] = {}
    comparisons = []
    for way, cache in (("cache=False", False), ("cached", "auto")):
        for task in ("classification", "multilabel", "regression"):
            name = f"{task}, {way}"
            contenders[name] = partial(ours, inputs, task, cache)
            if task != "classification":
                peers = [f"classification, {way}"]
                comparisons.append(Comparison(f"{subject}, {name}", name, peers))
    return Row(title, count, contenders, comparisons)


def texts_row() -> Row:
    return _row("Other targets for texts of 64 ids, batch 256", "Texts", _texts, data.TEXT_COUNT)


def photos_row(places: Places) -> Row:
    count = len(data.labelled_photos(places))
    return _row("Other targets for photos at 224, batch 64", "Photos", _photos, count)
