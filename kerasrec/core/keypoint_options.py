"""The option that says which keypoints change places in a mirror."""

from typing import Annotated

import pydantic

from kerasrec.core.validation import Whole

MOST_KEYPOINTS = 2000


def _each_once(order: list[int]) -> list[int]:
    if not order or sorted(order) != list(range(len(order))):
        raise ValueError("should hold each keypoint's index once, counted from 0, as in [0, 2, 1]")
    return order


FlipIndices = Annotated[list[Whole], pydantic.AfterValidator(_each_once)]
