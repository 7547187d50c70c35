"""Small images as bytes, and what the tests of packed formats ask of a builder."""

import io
import warnings

import numpy as np
from PIL import Image

import kerasrec
from tests.datasets.formats.painted import BOX, HEIGHT, OTHER_BOX, WIDTH

BOXES = [BOX, OTHER_BOX]


def encoded(pixels, form="PNG"):
    file = io.BytesIO()
    Image.fromarray(pixels).save(file, form)
    return file.getvalue()


def photo(seed, form="PNG"):
    """White boxes on dark patches."""
    patches = np.random.default_rng(seed).integers(0, 128, (HEIGHT // 8, WIDTH // 8, 3), np.uint8)
    pixels = patches.repeat(8, axis=0).repeat(8, axis=1)
    pixels[mask() > 0] = 255
    return encoded(pixels, form)


def mask():
    ids = np.zeros((HEIGHT, WIDTH), np.uint8)
    for number, (left, top, right, bottom) in enumerate(BOXES, 1):
        ids[top:bottom, left:right] = number
    return ids


def built(source, **options):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", kerasrec.DataWarning)
        builder = kerasrec.builder(source, **options)
        builder.prepare()
    return builder


def sizes(builder):
    return {name: split.num_examples for name, split in builder.info.splits.items()}


def kinds(builder):
    return sorted(problem.kind for problem in builder.info.problems)


def column(builder, key, split="train"):
    return [np.asarray(example[key]).tolist() for example in builder.examples(split)]


def offered(error, **names):
    """The builder of each line that an error offers."""
    lines = [line.strip() for line in str(error.value).splitlines() if "kerasrec.load(" in line]
    return [
        eval(line.replace("kerasrec.load", "built"), {"built": built, **names}) for line in lines
    ]
