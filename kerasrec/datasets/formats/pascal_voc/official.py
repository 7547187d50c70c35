"""Tells Pascal VOC's own data from the many datasets that only borrow its layout."""

import re
from collections.abc import Sequence

from kerasrec.core import slashed
from kerasrec.core.paths import stem
from kerasrec.datasets.annotation_files import preview

CLASS_NAMES = (
    *("background", "aeroplane", "bicycle", "bird", "boat", "bottle", "bus", "car", "cat"),
    *("chair", "cow", "diningtable", "dog", "horse", "motorbike", "person", "pottedplant"),
    *("sheep", "sofa", "train", "tvmonitor"),
)
MASK_FOLDER = "SegmentationClass"


def is_official(masks: Sequence[str]) -> bool:
    return all(map(_is_official, masks[:: len(masks) // 8 + 1]))


def _is_official(mask: str) -> bool:
    root, is_in_folder, _ = mask.rpartition(f"/{MASK_FOLDER}")
    if not is_in_folder or re.fullmatch(r"20(0[7-9]|1[0-2])_[0-9]{6}", stem(mask)):
        return bool(is_in_folder)
    # The names of 2007 are plain numbers, as anyone's may be.
    xml = preview(slashed.join(root, "Annotations", f"{stem(mask)}.xml"))
    names = re.findall(r"<object>\s*<name>(.*?)</name>", xml)
    return "The VOC2007 Database" in xml and "<flickrid>" in xml and {*names} <= {*CLASS_NAMES}
