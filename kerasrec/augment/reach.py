"""What images can be like at some point of a chain: their sizes, and how many boxes they have."""

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from kerasrec.augment.arguments import Size

_MOST_RANGES = 2000


@dataclass(frozen=True)
class Reach:
    """Bounds that hold for every example and every seed.

    Attributes:
        sizes: [n, 2, 2]; each image lies between one least and one most (height, width).
        final_size: the dataset's `image_size`.
        boxes: the most boxes in an image, in multiples of the most in a stored one.
        guessed_after: the step since which `sizes` is only a guess, if it is.
        doubt: why `boxes` is only a guess, if it is.
    """

    sizes: np.ndarray
    final_size: Size
    boxes: int = 1
    guessed_after: str | None = None
    doubt: str | None = None

    @classmethod
    def of_store(cls, statistics: Sequence[Mapping[str, Any]], final_size: Size) -> "Reach":
        """`statistics` are those of each split."""
        if not statistics:
            return cls(np.array([[final_size] * 2], float), final_size, guessed_after="decoding")
        return cls(_merged([_stored_sizes(split) for split in statistics]), final_size)

    def sized(self, size: Size) -> "Reach":
        return replace(self, sizes=np.array([[size] * 2], float), guessed_after=None)

    def resized(self, *choices: np.ndarray) -> "Reach":
        return replace(self, sizes=_merged(choices))

    def resized_by(self, name: str) -> "Reach":
        """After a step whose result can have any size."""
        return replace(self, guessed_after=name)

    def times(self, copies: int, doubt: str | None = None) -> "Reach":
        return replace(self, boxes=self.boxes * copies, doubt=self.doubt or doubt)

    def either(self, other: "Reach") -> "Reach":
        return Reach(
            _merged([self.sizes, other.sizes]),
            self.final_size,
            max(self.boxes, other.boxes),
            self.guessed_after or other.guessed_after,
            self.doubt or other.doubt,
        )


def _stored_sizes(split: Mapping[str, Any]) -> np.ndarray:
    listed = split["image_sizes"]
    if sum(height * width * count for height, width, count in listed) == split["pixels"]:
        return np.array([[size[:2]] * 2 for size in listed], float)
    # Only the commonest are listed. Small ranges keep tall images apart from wide ones.
    heights, widths = (
        itertools.pairwise(np.geomspace(least, most, 33).round())
        for least, most in (split["heights"], split["widths"])
    )
    return np.array(list(itertools.product(heights, widths))).transpose(0, 2, 1)


def _merged(choices: Sequence[np.ndarray]) -> np.ndarray:
    """Whole pixels, in ranges that are widened until there are few enough."""
    sizes, ratio = np.concatenate(choices).clip(1), 1.02
    while True:
        sizes = np.stack([np.floor(sizes[:, 0] + 1e-6), np.ceil(sizes[:, 1] - 1e-6)], axis=1)
        sizes = np.unique(sizes, axis=0)
        if len(sizes) <= _MOST_RANGES:
            return sizes
        powers = np.log(sizes) / np.log(ratio)
        sizes = ratio ** np.stack([np.floor(powers[:, 0]), np.ceil(powers[:, 1])], axis=1)
        ratio *= ratio
