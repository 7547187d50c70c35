"""Holds new values to what a feature was once fitted to."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from kerasrec.core.problems import Unusable
from kerasrec.features.feature import Fault, Feature, Fitted
from kerasrec.features.schema import KINDS


def settings_of(fitted: Fitted) -> Mapping[str, Any]:
    return getattr(fitted, "settings", {})


def feature_like(fitted: Fitted) -> Feature:
    """A feature that checks values as they were checked for this one. It tokenizes no text."""
    kind, layout = KINDS[fitted.entry.kind], fitted.layout
    if fitted.entry.kind == "Tensor":
        return kind(shape=layout["shape"], dtype=layout["dtype"])
    return kind()


def as_trained(image: Any, layout: Mapping[str, Any]) -> Any:
    """An array in the shape and on the scale of the fitted images. Any other image is itself."""
    if not isinstance(image, np.ndarray) or image.dtype.kind not in "buif":
        return image
    shape = layout["shape"]
    if shape and 1 in (image.ndim, len(shape)) and image.size == math.prod(shape):
        image = image.reshape(shape)
    is_number = image.dtype.kind in "fi" or (image.dtype.kind == "u" and image.itemsize > 2)
    if layout["encoding"] == "float32" or not (is_number and image.size):
        return image
    least, most = image.min(), image.max()
    if not 0 <= least <= most <= 255 or (most <= 1 and (image % 1).any()):
        raise Unusable(
            "bad image",
            f"the image has values from {least:g} to {most:g}, and those in training ran from 0 "
            "to 255. Give it on that scale.",
        )
    return np.rint(image).astype(np.uint8)


def too_deep(top: int, bits: int) -> Fault:
    return "bad image", (
        f"the image has values up to {top:,}, and the images in training were read as {bits}-bit, "
        f"with {(1 << bits) - 1:,} as white. Give it on that scale."
    )
