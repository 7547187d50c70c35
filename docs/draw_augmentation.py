"""Draws the pictures of augmentation.md from the built-in datasets.

Usage: python docs/draw_augmentation.py [FOLDER]
"""

import sys
from pathlib import Path
from typing import Any

import cv2
import numpy as np

import kerasrec
from kerasrec import augment

COUNT = 6
SIZE = (96, 128)
WHITE = (255, 255, 255)
WITH_BOXES = {
    "original": None,
    "resize": augment.Resize(96, mode="pad", fill=128),
    "center_crop": augment.CenterCrop((64, 96)),
    "random_crop": augment.RandomCrop((64, 96)),
    "random_resized_crop": augment.RandomResizedCrop(96, scale=(0.3, 1)),
    "random_flip": augment.RandomFlip(horizontal=0.5, vertical=0.5),
    "random_affine": augment.RandomAffine(scale=0.3, translate=0.1, rotate=25, shear=5),
    "color_jitter": augment.ColorJitter(0.4, 0.4, 0.4, 0.2),
    "mosaic": augment.Mosaic(),
    "mix_up_boxes": augment.MixUp(),
    "image_augmentor": augment.image_augmentor(
        output_shape=SIZE,
        zoom_size=[120, 160],
        flip_prob=[0, 0.5],
        color_jitter_prob=0.5,
        rotate=[0.5, -10, 10],
    ),
}
WITH_LABELS = {"mix_up": augment.MixUp(alpha=2), "cut_mix": augment.CutMix()}


def first_batch(name: str, **options: Any) -> Any:
    # Batches that were read ahead would only be thrown away.
    options |= {"prefetch": 0, "parallelism": 1}
    dataset = kerasrec.load(name, batch_size=COUNT, shuffle=False, seed=1, **options)
    return next(dataset.as_numpy_iterator())


def with_boxes(**options: Any) -> list[np.ndarray]:
    images, targets = first_batch("shapes_detection", bounding_box_format="xyxy", **options)
    if "preprocess" in options:
        images = 128 + 40 * images
    tiles = list(images.clip(0, 255).astype(np.uint8))
    for tile, boxes, labels in zip(tiles, targets["boxes"], targets["labels"], strict=True):
        for x0, y0, x1, y1 in np.rint(boxes[labels >= 0]).astype(int):
            cv2.rectangle(tile, (x0, y0), (x1 - 1, y1 - 1), WHITE)
    return tiles


def with_labels(step: Any) -> list[np.ndarray]:
    images, labels = first_batch(
        "shapes", augment=step, image_size=96, dtype="uint8", label_mode="categorical"
    )
    names = kerasrec.builder("shapes").info.class_names
    tiles = []
    for image, weights in zip(images, labels, strict=True):
        tile = np.pad(image, ((0, 32), (0, 0), (0, 0)), constant_values=255)
        for line, index in enumerate(np.flatnonzero(weights)):
            text, place = f"{weights[index]:.2f} {names[index]}", (2, 109 + 14 * line)
            cv2.putText(tile, text, place, cv2.FONT_HERSHEY_SIMPLEX, 0.4, 0, 1, cv2.LINE_AA)
        tiles.append(tile)
    return tiles


def save(tiles: list[np.ndarray], path: Path) -> None:
    row = np.hstack([np.pad(t, ((0, 0), (0, 4), (0, 0)), constant_values=255) for t in tiles])
    cv2.imwrite(str(path), row[:, :-4, ::-1], [cv2.IMWRITE_JPEG_QUALITY, 80])


def main(folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    for name, step in WITH_BOXES.items():
        save(with_boxes(augment=step), folder / f"{name}.jpg")
    save(with_boxes(preprocess=augment.Normalize(0.25, 0.2)), folder / "normalize.jpg")
    for name, step in WITH_LABELS.items():
        save(with_labels(step), folder / f"{name}.jpg")


if __name__ == "__main__":
    main(Path(sys.argv[1]) if len(sys.argv) > 1 else Path(__file__).parent / "images")
