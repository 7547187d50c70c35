"""Small builders whose examples can be told apart in a batch."""

import io
import os
import subprocess
import sys
import textwrap
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

import kerasrec

ROOT = Path(__file__).parent.parent


class Texts(kerasrec.TextClassificationBuilder):
    rows: Any

    @property
    def splits(self):
        return list(self.rows) if isinstance(self.rows, dict) else ["train"]

    def generate(self, split):
        yield from self.rows[split] if isinstance(self.rows, dict) else self.rows


class Numbered(kerasrec.TextClassificationBuilder):
    """Example n has the tokens [n + 1] * (n % 20 + 1) and the label n % 3."""

    splits = ("train", "test")
    count: int = 100

    def generate(self, split):
        first = 0 if split == "train" else self.count
        for number in range(first, first + (self.count if split == "train" else 10)):
            yield {"text": [number + 1] * (number % 20 + 1), "label": number % 3}


class Photos(kerasrec.ImageClassificationBuilder):
    """Smooth JPEGs of differing sizes; the label is the example's number."""

    count: int = 12

    def generate(self, split):
        for number in range(self.count):
            coarse = np.random.default_rng(number).integers(0, 256, (6, 6, 3), np.uint8)
            file = io.BytesIO()
            Image.fromarray(coarse).resize((150 + number, 110)).save(file, "JPEG")
            yield {"image": file.getvalue(), "label": number}


class Painted(kerasrec.DetectionBuilder):
    """80x40 images; image n has n % 4 boxes, and a box of class c fills channel c."""

    def generate(self, split):
        for number in range(10):
            image = np.zeros((40, 80, 3), np.uint8)
            boxes = [
                [4 + 24 * c + number, 4 + 2 * c, 16 + 24 * c + number, 24 + number]
                for c in range(number % 4)
            ]
            for channel, (left, top, right, bottom) in enumerate(boxes):
                image[top:bottom, left:right, channel] = 255
            labels = list(range(len(boxes)))
            weights = [number + label / 4 for label in labels]
            yield {
                "image": image,
                "boxes": boxes,
                "labels": labels,
                "weight": weights,
                "frame": number,
            }


def numbers_of(dataset):
    """The numbers of one pass over a `Numbered` dataset."""
    return [number - 1 for inputs, _ in dataset for number in inputs.numpy()[:, 0].tolist()]


def start_python(code, *arguments, **environment):
    return subprocess.Popen(
        [sys.executable, "-c", textwrap.dedent(code), *map(str, arguments)],
        cwd=ROOT,
        env={**os.environ, **environment},
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    )


def output_of(process):
    out, errors = process.communicate(timeout=400)
    assert process.returncode == 0, errors[-3000:]
    return out.strip()
