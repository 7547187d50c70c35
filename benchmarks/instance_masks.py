"""COCO-like polygons served at 640, batch 16: instance masks against the boxes alone."""

import json
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks import data
from benchmarks.data import Places
from benchmarks.harness import Comparison, Contender, Epoch, Row

BATCH, SIDE, COUNT = 16, 640, 320


def coco_file(places: Places) -> Path:
    """About 7 polygons an image, of COCO's sizes. One image in 80 has from 40 to 60."""
    from PIL import Image

    path = places.work / f"polygons-{data.photo_folder(places).name}.json"
    if path.exists():
        return path
    rng = np.random.default_rng(0)
    images: list[dict[str, Any]] = []
    annotations: list[dict[str, Any]] = []
    for number, (photo, _) in enumerate(data.labelled_photos(places)[:COUNT]):
        with Image.open(photo) as image:
            size = np.array(image.size)
        images.append({"id": number, "file_name": f"{photo.parent.name}/{photo.name}"})
        for _ in range(rng.geometric(1 / 6.5) if number % 80 else rng.integers(40, 61)):
            # As in COCO, an object covers a twentieth of its image on average, and most far less.
            radii = size * min(rng.lognormal(-2.6, 0.85), 0.5)
            angles = np.linspace(0, 2 * np.pi, 24, endpoint=False)
            outline = np.column_stack([np.cos(angles), np.sin(angles)]) * radii
            ring = rng.uniform(radii, size - radii + 1e-9) + outline * rng.uniform(0.7, 1, (24, 1))
            annotations.append(
                {
                    "image_id": number,
                    "category_id": int(rng.integers(10)),
                    "bbox": [*ring.min(axis=0), *np.ptp(ring, axis=0)],
                    "segmentation": [ring.ravel().round(2).tolist()],
                }
            )
    categories = [{"id": number, "name": f"class{number}"} for number in range(10)]
    content = {"images": images, "annotations": annotations, "categories": categories}
    with data.making(path) as unfinished:
        unfinished.write_text(json.dumps(content))
    return path


def ours(fields: list[str], is_augmented: bool, cache: Any, places: Places) -> Epoch:
    import kerasrec
    from kerasrec import augment

    steps = [augment.RandomFlip(), augment.RandomAffine(scale=0.2, translate=0.1, rotate=10)]
    dataset = kerasrec.load(
        "coco_json",
        path=coco_file(places),
        images=data.photo_folder(places),
        data_dir=places.work,
        image_size=SIDE,
        batch_size=BATCH,
        extra_fields=fields,
        augment=steps if is_augmented else None,
        cache=cache,
    )
    # The harness compares what the contenders have in common. The masks are made all the same.
    return lambda: ((x, {"boxes": y["boxes"], "labels": y["labels"]}) for x, y in dataset)


def row(places: Places) -> Row:
    contenders: dict[str, Contender] = {}
    comparisons = []
    for title, is_augmented, cache in (
        ("cache=False", False, False),
        ("cached", False, "auto"),
        ("cached, flip and affine", True, "auto"),
    ):
        boxes, masks = f"boxes alone, {title}", f"with masks, {title}"
        contenders[boxes] = partial(ours, [], is_augmented, cache)
        contenders[masks] = partial(ours, ["masks"], is_augmented, cache)
        comparisons.append(Comparison(f"Instance masks, {title}", masks, [boxes]))
    count = min(len(data.labelled_photos(places)), COUNT)
    return Row(f"Instance masks at {SIDE}, batch {BATCH}", count, contenders, comparisons)
