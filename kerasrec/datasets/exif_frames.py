"""Whether the boxes of one export were drawn on its rotated photos upright, or as they are stored.

One tool treats all its photos alike, so a photo whose boxes fit only one way settles the rest.
"""

from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from kerasrec.core import files
from kerasrec.core.boxes import to_xyxy
from kerasrec.core.errors import listed
from kerasrec.features.box_checks import Judgement, judge_frame

_HEAD_BYTES = 4096
_ORIENTATION_TAG = 0x0112


class Verdict(NamedTuple):
    """The value of `exif` for each rotated photo with boxes, and what the user must be told."""

    frames: Mapping[str, str]
    message: str = ""


def rotation_of(path: str) -> tuple[int, tuple[int, int]] | None:
    """The EXIF orientation and the stored size of a rotated photo, from its header alone."""
    try:
        with files.open_binary(path) as file:
            if b"exif" not in file.read(_HEAD_BYTES).lower():
                return None
            with Image.open(file, formats=["JPEG", "PNG"]) as image:
                tag = image.getexif().get(_ORIENTATION_TAG)
                return (int(tag), image.size) if tag and tag in range(2, 9) else None
    except Exception:  # The checks report a damaged image.
        return None


def decide(examples: Iterable[Mapping[str, Any]], box_format: str) -> Verdict:
    judged: dict[str, Judgement] = {}
    names = {}
    for example in examples:
        if example["boxes"] and (rotation := rotation_of(image := example["image"])):
            boxes = to_xyxy(np.array(example["boxes"]), box_format, 1, 1)
            judged[image] = judge_frame(*rotation, boxes, example["_size"])
            names[image] = example["id"]

    def having(evidence: str, frame: str | None = None) -> list[str]:
        own = (i for i, j in judged.items() if j.evidence == evidence and frame in (None, j.frame))
        return [names[image] for image in own]

    frames = {image: each.frame for image, each in judged.items()}
    upright, stored, unsure = having("boxes", "upright"), having("boxes", "stored"), having("none")
    if stored and (against := upright + having("size")):
        message = (
            f"its rotated photos disagree: {listed(against, 3)} had boxes drawn upright, and "
            f"{listed(stored, 3)} on the stored pixels. So each photo was judged alone"
        )
        if unsure:
            message += f", though the boxes of {listed(unsure, 3)} fit either way"
        return Verdict(frames, f'{message}. Check them, or pass exif="upright" or exif="stored".')
    if upright or (stored and unsure):
        frame, other = ("upright", "stored") if upright else ("stored", "upright")
        settled = {image: frame for image, each in judged.items() if each.evidence == "none"}
        message = (
            f"the boxes of {listed(upright or stored, 3)} fit only the {frame} pixels, so those of "
            f'all its photos with an EXIF rotation were taken as drawn there. Pass exif="{other}" '
            f'if not, or exif="{frame}" to confirm.'
        )
        return Verdict(frames | settled, message)
    if not unsure:
        return Verdict(frames)
    taken = {each.frame for each in judged.values() if each.evidence == "none"}
    how = f"the {taken.pop()} pixels" if len(taken) == 1 else "the pixels of the declared size"
    message = (
        f"the boxes fit either way on its photos with an EXIF rotation, {listed(unsure, 3)}. They "
        f'were taken as drawn on {how}; pass exif="upright" or exif="stored" to settle it.'
    )
    return Verdict(frames, message)
