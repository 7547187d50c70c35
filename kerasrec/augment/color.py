"""Steps that change the values of pixels, each in one pass over the image."""

import functools
import math
from typing import Annotated

import cv2
import numpy as np

from kerasrec.augment.arguments import Fraction, Numbers, a_range, number, one_or, repeated, spread
from kerasrec.augment.resample import Paint
from kerasrec.augment.scene import Scene
from kerasrec.augment.step import Context, Step
from kerasrec.core.errors import OptionError
from kerasrec.core.validation import checked_arguments, must_be

Factor = Annotated[Numbers, a_range(0, 10, reach=9)]
Mean = Annotated[Numbers, one_or(3, number(), "one number or three")]
Deviation = Annotated[Numbers, one_or(3, number(1e-12), "one number or three, above 0")]

_LUMA = (0.299, 0.587, 0.114)
_TO_YIQ = np.array([_LUMA, (0.5959, -0.2746, -0.3213), (0.2115, -0.5227, 0.3112)])
_FROM_YIQ = np.linalg.inv(_TO_YIQ)
# A colour is its grey part plus its chroma. Hue turns the chroma towards its quarter turn.
_GREY_CHROMA_AND_TURN = (np.diag([1, 0, 0]), np.diag([0, 1, 1]), [[0, 0, 0], [0, 0, 1], [0, -1, 0]])
# Those three for each entry of a 3 x 4 matrix, whose last column is for the offset.
_PARTS = np.column_stack(
    [np.pad(_FROM_YIQ @ part @ _TO_YIQ, [(0, 0), (0, 1)]).ravel() for part in _GREY_CHROMA_AND_TURN]
).tolist()


class ColorJitter(Step):
    """Changes brightness, contrast, saturation and hue by random amounts.

    Each amount is drawn from a range (min, max). One number covers both directions, so `hue=0.1`
    means (-0.1, 0.1).

    Args:
        brightness: A factor on every value. 0.2 means (0.8, 1.2).
        contrast: A factor on the distance from the image's mean grey.
        saturation: A factor on the distance from the pixel's own grey.
        hue: A share of the colour wheel, at most 0.5.
        p: The probability that the step acts.

    Example:
        ```python
        step = kerasrec.augment.ColorJitter(brightness=0.2, hue=0.05)
        dataset = kerasrec.load("shapes", augment=step)
        ```
    """

    paints_later = True

    @checked_arguments
    def __init__(
        self,
        brightness: Factor = 0.0,
        contrast: Factor = 0.0,
        saturation: Factor = 0.0,
        hue: Annotated[Numbers, a_range(-0.5, 0.5, reach=0.5)] = 0.0,
        *,
        p: Fraction = 1.0,
    ) -> None:
        self.brightness = spread(brightness, around=1)
        self.contrast = spread(contrast, around=1)
        self.saturation = spread(saturation, around=1)
        self.hue = spread(hue)
        self.p = p

    def apply(self, scene: Scene, context: Context) -> None:
        if context.random.random() >= self.p:
            return
        uniform = context.random.uniform
        brightness, contrast = uniform(*self.brightness), uniform(*self.contrast)
        saturation, angle = uniform(*self.saturation), math.tau * uniform(*self.hue)
        gain = brightness * contrast
        matrix = None
        if scene.image.shape[2] == 3:
            cos, sin = saturation * math.cos(angle), saturation * math.sin(angle)
            mix = [gain * (grey + cos * chroma + sin * turned) for grey, chroma, turned in _PARTS]
            matrix = np.array(mix, np.float32).reshape(3, 4)

        def paint(image: np.ndarray, out: np.ndarray) -> None:
            offset = (brightness - gain) * _mean_grey(image) if contrast != 1 else 0.0
            if matrix is None:
                cv2.addWeighted(image, gain, image, 0, offset, out)
            else:
                matrix[:, 3] = offset
                cv2.transform(image, matrix, out)

        scene.paint_later(paint)


def _mean_grey(image: np.ndarray) -> float:
    red, green, blue, _ = cv2.sumElems(image)
    total = red if image.shape[2] == 1 else _LUMA[0] * red + _LUMA[1] * green + _LUMA[2] * blue
    return total / (image.shape[0] * image.shape[1])


class Normalize(Step):
    """Gives float32 `(image / max_value - mean) / std`. It belongs in `preprocess`.

    Args:
        mean: One number, or one for each channel. The default is ImageNet's.
        std: One number, or one for each channel. The default is ImageNet's.
        max_value: What the image is divided by first.

    Example:
        ```python
        step = kerasrec.augment.Normalize(mean=0.5, std=0.25)
        dataset = kerasrec.load("shapes", preprocess=step)
        ```
    """

    is_random = False
    gives_floats = True
    paints_later = True

    @checked_arguments
    def __init__(
        self,
        mean: Mean = (0.485, 0.456, 0.406),
        std: Deviation = (0.229, 0.224, 0.225),
        *,
        max_value: Annotated[float, must_be("a number above 0", number(1e-12))] = 255.0,
    ) -> None:
        self.mean: tuple[float, ...] = repeated(mean, 1)
        self.std: tuple[float, ...] = repeated(std, 1)
        self.max_value = max_value
        if max_value == 255 and max(self.mean) > 1:
            raise OptionError(
                "`mean` must be at most 1, as it is taken from image / 255 (or else pass "
                f"max_value=1). Received: mean={mean}."
            )

    def apply(self, scene: Scene, context: Context) -> None:
        channels = scene.image.shape[2]
        if max(len(self.mean), len(self.std)) > channels:
            raise ValueError("the image has one channel, so give one `mean` and one `std`")
        scene.paint_later(_normalizer(self.mean, self.std, self.max_value, channels), np.float32)


@functools.lru_cache(16)
def _normalizer(
    means: tuple[float, ...], stds: tuple[float, ...], max_value: float, channels: int
) -> Paint:
    matrix = np.zeros((channels, channels + 1), np.float32)
    for channel, mean, std in zip(range(channels), means * 3, stds * 3, strict=False):
        matrix[channel, channel], matrix[channel, -1] = 1 / (max_value * std), -mean / std

    def paint(image: np.ndarray, out: np.ndarray) -> None:
        out[...] = image
        cv2.transform(out, matrix, out)

    return paint
