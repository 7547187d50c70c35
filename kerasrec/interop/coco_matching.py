"""pycocotools' matching of guessed boxes to true ones, one image and one class at a time.

Its public way holds a dict for every box of a dataset, visits every class in every image, and
prints as it goes.
"""

from typing import NamedTuple

import numpy as np
from pycocotools.cocoeval import COCOeval, Params

_PARAMS = Params("bbox")
OVERLAPS, RECALLS = _PARAMS.iouThrs, _PARAMS.recThrs
# Of one class in one image.
MOST_GUESSES = _PARAMS.maxDets[-1]


class Matches(NamedTuple):
    """Both are `[overlaps, guesses]`: the position of a true box or -1, and if that is a crowd."""

    partners: np.ndarray
    is_ignored: np.ndarray


def match(
    guesses: np.ndarray, truths: np.ndarray, is_crowd: np.ndarray, overlaps: np.ndarray = OVERLAPS
) -> Matches:
    """Matches `xyxy` boxes at each of these IoUs. The guesses come surest first."""
    shape = (len(overlaps), len(guesses))
    if not (len(guesses) and len(truths)):
        return Matches(np.full(shape, -1), np.zeros(shape, bool))
    judge = COCOeval(iouType="bbox")
    judge.params.iouThrs, judge.params.maxDets = overlaps, [len(guesses)]
    judge._dts[0, 0] = [{**each, "score": -each["id"]} for each in _annotations(guesses)]
    judge._gts[0, 0] = [
        {**each, "iscrowd": flag, "ignore": flag}
        for each, flag in zip(_annotations(truths), is_crowd.tolist(), strict=True)
    ]
    judge.ious = {(0, 0): judge.computeIoU(0, 0)}
    found = judge.evaluateImg(0, 0, (0, 0), len(guesses))
    return Matches(found["dtMatches"].astype(int) - 1, found["dtIgnore"])


def _annotations(boxes: np.ndarray) -> list[dict]:
    """An id of 0 would mean no match. The area only sorts boxes into small, medium and large."""
    sized = np.hstack([boxes[:, :2], boxes[:, 2:] - boxes[:, :2]]).tolist()
    return [{"id": number, "bbox": box, "area": 0} for number, box in enumerate(sized, 1)]
