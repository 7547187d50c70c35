"""Synthetic pictures of coloured shapes, to classify, detect or segment."""

import dataclasses
from collections.abc import Iterator
from typing import Any

import cv2
import numpy as np

from kerasrec.core import seeds
from kerasrec.core.mask_options import MaskOptions
from kerasrec.core.source_options import ImageOptions
from kerasrec.datasets.synthetic.base import SyntheticSource
from kerasrec.preparing.source import Plan

_SHAPES = ["circle", "cross", "square", "triangle"]


def _polygon(corners: int) -> np.ndarray:
    angles = (np.arange(corners) + 0.5) * 2 * np.pi / corners
    return np.column_stack([np.sin(angles), np.cos(angles)])


_ARM = np.array([(0.3, 0.3), (1, 0.3), (1, -0.3)])
_OUTLINES = {
    "circle": _polygon(24) * 0.9,
    "cross": np.concatenate([_ARM, _ARM[:, ::-1] * (1, -1), -_ARM, _ARM[:, ::-1] * (-1, 1)]),
    "square": _polygon(4),
    "triangle": _polygon(3),
}


def _background(rng: np.random.Generator, height: int, width: int) -> np.ndarray:
    corners = rng.integers(10, 90, (2, 2, 3), np.uint8)
    noise = rng.integers(0, 24, (height, width, 3), np.uint8)
    return np.asarray(cv2.resize(corners, (width, height)) + noise)


def _paint(
    rng: np.random.Generator, image: np.ndarray, shape: str, radius: float, taken: np.ndarray
) -> np.ndarray | None:
    """Paints a shape at a random place and returns its mask, unless that place is taken."""
    height, width = taken.shape
    centre = rng.uniform(radius + 1, (width - radius - 2, height - radius - 2))
    angle = rng.uniform(-0.3, 0.3)
    turn = np.array([[np.cos(angle), np.sin(angle)], [-np.sin(angle), np.cos(angle)]])
    outline = np.rint((_OUTLINES[shape] @ turn * radius + centre) * 16).astype(np.int32)
    mask = cv2.fillPoly(np.zeros((height, width), np.uint8), [outline], 1, shift=4).astype(bool)
    if (mask & taken).any():
        return None
    image[mask] = rng.permutation([rng.integers(190, 256), *rng.integers(60, 256, 2)])
    return np.asarray(mask)


class Shapes(SyntheticSource, ImageOptions):
    """Synthetic 32x32 pictures of one of four shapes: 3,000 train, 400 validation, 400 test."""

    name = "shapes"
    tasks = ("image_classification",)
    counts = {"train": 3000, "validation": 400, "test": 400}

    def read(self, part: str) -> Iterator[dict[str, Any]]:
        rng = np.random.default_rng(seeds.derive(self.name, part))
        for number in range(self.counts[part]):
            image, shape = _background(rng, 32, 32), _SHAPES[number % len(_SHAPES)]
            _paint(rng, image, shape, rng.uniform(7, 13), np.zeros((32, 32), bool))
            yield {"image": image, "label": shape}


class ShapesMultiLabel(SyntheticSource, ImageOptions):
    """Synthetic 48x48 pictures of up to three shapes: 3,000 train, 400 validation, 400 test."""

    name = "shapes_multilabel"
    tasks = ("image_multilabel",)
    counts = {"train": 3000, "validation": 400, "test": 400}

    def read(self, part: str) -> Iterator[dict[str, Any]]:
        rng = np.random.default_rng(seeds.derive(self.name, part))
        for _ in range(self.counts[part]):
            image, taken, labels = _background(rng, 48, 48), np.zeros((48, 48), bool), []
            for shape in rng.choice(_SHAPES, rng.choice(4, p=[0.05, 0.15, 0.3, 0.5])).tolist():
                mask = _paint(rng, image, shape, rng.uniform(7, 10), taken)
                if mask is not None:
                    taken |= mask
                    labels.append(shape)
            yield {"image": image, "labels": labels}


class ShapesDetection(SyntheticSource, ImageOptions):
    """Synthetic 128x96 pictures of up to four shapes, with masks: 400, 64 and 64 images."""

    name = "shapes_detection"
    tasks = ("detection",)
    counts = {"train": 400, "validation": 64, "test": 64}

    def read(self, part: str) -> Iterator[dict[str, Any]]:
        rng = np.random.default_rng(seeds.derive(self.name, part))
        for _ in range(self.counts[part]):
            image, taken = _background(rng, 96, 128), np.zeros((96, 128), bool)
            boxes, labels, masks = [], [], []
            for shape in rng.choice(_SHAPES, rng.integers(1, 5)).tolist():
                mask = _paint(rng, image, shape, rng.uniform(11, 24), taken)
                if mask is not None:
                    left, top, width, height = cv2.boundingRect(mask.astype(np.uint8))
                    taken[top : top + height, left : left + width] = True
                    boxes.append([left, top, left + width, top + height])
                    labels.append(shape)
                    masks.append(mask)
            yield {"image": image, "boxes": boxes, "labels": labels, "masks": masks}


class ShapesSegmentation(SyntheticSource, ImageOptions, MaskOptions):
    """Synthetic 64x48 pictures of shapes, with a class for each pixel: 800, 100 and 100 images."""

    name = "shapes_segmentation"
    tasks = ("segmentation",)
    counts = {"train": 800, "validation": 100, "test": 100}

    def scan(self) -> Plan[str]:
        return dataclasses.replace(super().scan(), class_names=["background", *_SHAPES])

    def read(self, part: str) -> Iterator[dict[str, Any]]:
        rng = np.random.default_rng(seeds.derive(self.name, part))
        for _ in range(self.counts[part]):
            image, mask = _background(rng, 48, 64), np.zeros((48, 64), np.uint8)
            for number in rng.integers(len(_SHAPES), size=4).tolist():
                covered = _paint(rng, image, _SHAPES[number], rng.uniform(7, 12), mask > 0)
                if covered is not None:
                    mask[covered] = number + 1
            yield {"image": image, "mask": mask}
