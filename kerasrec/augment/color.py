"""Steps that change the values of pixels, each in one pass over the image."""

import math
from typing import Annotated

import cv2
import numpy as np

from kerasrec.augment.arguments import Fraction, Numbers, a_range, number, one_or, repeated, spread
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
_GREY, _CHROMA, _QUARTER_TURN = (
    (_FROM_YIQ @ part @ _TO_YIQ).ravel().tolist()
    for part in (np.diag([1, 0, 0]), np.diag([0, 1, 1]), [[0, 0, 0], [0, 0, 1], [0, -1, 0]])
)


class ColorJitter(Step):
    """Changes brightness, contrast, saturation and hue by random amounts.

    Each amount is (min, max), or one number for that much either way.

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
        image = scene.draw()
        gain = brightness * contrast
        offset = (brightness - gain) * _mean_grey(image) if contrast != 1 else 0.0
        if image.shape[2] == 1:
            result = cv2.addWeighted(image, gain, image, 0, offset)
        else:
            cos, sin = saturation * math.cos(angle), saturation * math.sin(angle)
            mix = [
                gain * (grey + cos * chroma + sin * turned)
                for grey, chroma, turned in zip(_GREY, _CHROMA, _QUARTER_TURN, strict=True)
            ]
            rows = [[*mix[start : start + 3], offset] for start in (0, 3, 6)]
            result = cv2.transform(image, np.array(rows, np.float32))
        scene.set_image(result.reshape(image.shape))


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
        image = scene.draw()
        channels = image.shape[2]
        if max(len(self.mean), len(self.std)) > channels:
            raise ValueError("the image has one channel, so give one `mean` and one `std`")
        means, stds = (self.mean * 3)[:channels], (self.std * 3)[:channels]
        matrix = np.zeros((channels, channels + 1), np.float32)
        for channel, (mean, std) in enumerate(zip(means, stds, strict=True)):
            matrix[channel, channel], matrix[channel, -1] = 1 / (self.max_value * std), -mean / std
        result = image.astype(np.float32)
        cv2.transform(result, matrix, result)
        scene.set_image(result)
