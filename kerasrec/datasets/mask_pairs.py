"""Which images are the segmentation masks of others."""

import re
from collections.abc import Sequence

from kerasrec.core.paths import Listing, stem
from kerasrec.datasets.image_matching import holds_images

_MASK_FOLDER = re.compile(r"masks?|labels?|gt|ground_?truths?|annotations?|seg\w*|trimaps?", re.I)
_MASK_SUFFIX = re.compile(r"[_.-](mask|seg\w*|gt|label)(_[0-9]+)?$", re.I)


def masks_among(listing: Listing, images: Sequence[str]) -> list[str]:
    """Returns those of these names of images that are the masks of others among them."""
    masks = [name for name in images if _in_mask_folder(name) or _MASK_SUFFIX.search(stem(name))]
    others = set(images) - set(masks) if masks else set()
    stems = {stem(name) for name in others if any(map(holds_images, name.split("/")[:-1]))}
    beside = {name.rpartition(".")[0] for name in others}
    return [
        name
        for name in masks
        if _MASK_SUFFIX.sub("", stem(name)) in stems
        or _MASK_SUFFIX.sub("", name.rpartition(".")[0]) in beside
    ]


def _in_mask_folder(name: str) -> bool:
    return any(map(_MASK_FOLDER.fullmatch, name.split("/")[:-1]))
