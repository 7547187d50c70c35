"""Steps for `augment=` and `preprocess=`.

A step is one transformation of an example. Consecutive geometric steps are combined, so the image
is resampled only once. Boxes, masks and the other fields of each object stay aligned with it.
"""

from kerasrec.augment.color import ColorJitter, Normalize
from kerasrec.augment.geometry import (
    CenterCrop,
    RandomAffine,
    RandomCrop,
    RandomFlip,
    RandomResizedCrop,
    Resize,
)
from kerasrec.augment.mixing import CutMix, MixUp, Mosaic
from kerasrec.augment.preset import image_augmentor

__all__ = [
    "CenterCrop",
    "ColorJitter",
    "CutMix",
    "MixUp",
    "Mosaic",
    "Normalize",
    "RandomAffine",
    "RandomCrop",
    "RandomFlip",
    "RandomResizedCrop",
    "Resize",
    "image_augmentor",
]
