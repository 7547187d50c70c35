"""Photos and texts that are like no other number's, and the groups that a likeness finds."""

import functools

import cv2
import numpy as np
from PIL import Image

from kerasrec.features.likeness import Inputs


@functools.cache
def photo(number, size=(160, 120)):
    """It has detail at every scale."""
    rng = np.random.default_rng(number)
    layers = [cv2.resize(rng.normal(0, 24, (n, n, 3)), size) for n in (3, 6, 12, 24, 48)]
    return Image.fromarray((128 + sum(layers)).clip(0, 255).astype(np.uint8))


def essay(number, count=40):
    letters = np.random.default_rng(number).integers(ord("a"), ord("z") + 1, (count, 5), np.uint8)
    return " ".join(word.tobytes().decode() for word in letters)


def found(likeness, sketches, values, labels=None, origins=None):
    """The groups of two or more, and how many values were read to find them."""
    read = []

    def fetch(numbers):
        read.extend(numbers)
        return (values[number] for number in numbers)

    numbers = (np.array(each or [0] * len(values)) for each in (labels, origins))
    groups = {}
    for position, first in enumerate(likeness.groups(Inputs(sketches, fetch, *numbers)).tolist()):
        groups.setdefault(first, []).append(position)
    return [group for group in groups.values() if len(group) > 1], len(read)
