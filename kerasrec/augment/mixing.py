"""Steps that make one example out of several.

The other examples are drawn from the whole split, by the example's own seed, and each goes
through the steps that come before the mixing one.
"""

import math
from typing import Annotated

import cv2
import numpy as np

from kerasrec.augment.arguments import Fraction, Size, SizeLike, number, repeated
from kerasrec.augment.geometry import fit
from kerasrec.augment.reach import Reach
from kerasrec.augment.scene import Scene
from kerasrec.augment.step import Context, Extent, Step
from kerasrec.core.errors import OptionError
from kerasrec.core.validation import checked_arguments, must_be

Alpha = Annotated[float, must_be("a number from 0.001 to 1,000", number(0.001, 1000))]


class Mosaic(Step):
    """Puts four examples around a random point, each scaled and cropped to its tile.

    It is for detection and segmentation.

    Args:
        size: The size of the result. The default is the dataset's `image_size`.
        p: The probability that the step acts.
        min_visibility: A box is dropped once less than this share of it is left.

    Example:
        ```python
        step = kerasrec.augment.Mosaic(64, p=0.5)
        dataset = kerasrec.load("shapes_detection", augment=step)
        ```
    """

    composes = True
    partners = 3
    mixing = "tile"

    @checked_arguments
    def __init__(
        self,
        size: SizeLike | None = None,
        *,
        p: Fraction = 1.0,
        min_visibility: Fraction | None = None,
    ) -> None:
        self.size: Size | None = None if size is None else repeated(size, 2)
        self.p = p
        self.min_visibility = min_visibility

    def check(self, has_boxes: bool, has_masks: bool = False) -> None:
        if not (has_boxes or has_masks):
            raise OptionError(
                "Mosaic needs boxes or masks. For classification use MixUp or CutMix."
            )

    def extent_after(self, before: Extent | None) -> Extent | None:
        return Extent(*self.size) if self.size else before

    def reach_after(self, before: Reach) -> Reach:
        after = before.sized(self.size or before.final_size).times(self.partners + 1)
        return after if self.p >= 1 else after.either(before)

    def apply(self, scene: Scene, context: Context) -> None:
        random = context.random
        if random.random() >= self.p:
            return
        height, width = self.size or scene.rules.size
        x = round(width * random.uniform(0.3, 0.7))
        y = round(height * random.uniform(0.3, 0.7))
        tiles = [
            (left, top, right, bottom)
            for top, bottom in ((0, y), (y, height))
            for left, right in ((0, x), (x, width))
            if left < right and top < bottom
        ]
        random.shuffle(tiles)
        parts = [scene, *(context.other_scene() for _ in tiles[1:])]
        dtype = np.result_type(*(part.dtype for part in parts))
        canvas = np.empty((height, width, scene.image.shape[2]), dtype)
        for part, (left, top, right, bottom) in zip(parts, tiles, strict=True):
            anchor = (random.random(), random.random())
            fit(part, (bottom - top, right - left), "crop", anchor=anchor)
            part.draw(canvas[top:bottom, left:right])
        scene.set_image(canvas)
        for companion in scene.rules.companions:
            companion.tile(scene, list(zip(parts, tiles, strict=True)))


class MixUp(Step):
    """Blends two images. Classification gets soft labels; detection keeps the boxes of both.

    Args:
        alpha: The weight is drawn from Beta(alpha, alpha). The default is 0.2 for
            classification, and 32 for detection, where both images must stay visible.
        p: The probability that the step acts.

    Example:
        ```python
        step = kerasrec.augment.MixUp(alpha=0.4)
        dataset = kerasrec.load("shapes", augment=step, label_mode="categorical")
        ```
    """

    partners = 1

    @checked_arguments
    def __init__(self, alpha: Alpha | None = None, *, p: Fraction = 1.0) -> None:
        self.alpha = alpha
        self.p = p

    def apply(self, scene: Scene, context: Context) -> None:
        if context.random.random() >= self.p:
            return
        alpha = self.alpha or (32.0 if scene.rules.objects else 0.2)
        weight = context.random.betavariate(alpha, alpha)
        # The example keeps the larger share, so that each still leads once an epoch.
        weight = max(weight, 1 - weight)
        other, image, other_image = _pair(scene, context)
        blend = cv2.addWeighted(image, weight, other_image, 1 - weight, 0)
        scene.set_image(blend.reshape(image.shape))
        for companion in scene.rules.companions:
            companion.blend(scene, other, weight)


class CutMix(Step):
    """Pastes a rectangle of another image. A soft label follows the areas, and a mask the pixels.

    Args:
        alpha: The rectangle's share of the area is drawn from Beta(alpha, alpha).
        p: The probability that the step acts.

    Example:
        ```python
        step = kerasrec.augment.CutMix(p=0.5)
        dataset = kerasrec.load("shapes", augment=step, label_mode="categorical")
        ```
    """

    partners = 1
    mixing = "paste"

    @checked_arguments
    def __init__(self, alpha: Alpha = 1.0, *, p: Fraction = 1.0) -> None:
        self.alpha = alpha
        self.p = p

    def check(self, has_boxes: bool, has_masks: bool = False) -> None:
        if has_boxes:
            raise OptionError("CutMix is for classification. With boxes use Mosaic or MixUp.")

    def apply(self, scene: Scene, context: Context) -> None:
        random = context.random
        if random.random() >= self.p:
            return
        # Cropping or padding afterwards would change the areas that the label reports.
        fit(scene, scene.rules.size, scene.rules.resize)
        other, image, other_image = _pair(scene, context)
        reach = math.sqrt(random.betavariate(self.alpha, self.alpha)) / 2
        rows, columns = (
            slice(round(max(centre - reach, 0) * side), round(min(centre + reach, 1) * side))
            for centre, side in ((random.random(), scene.height), (random.random(), scene.width))
        )
        image, patch = image.copy(), other_image[rows, columns]
        image[rows, columns] = patch
        scene.set_image(image)
        for companion in scene.rules.companions:
            companion.paste(scene, other, (rows, columns), 1 - patch.size / image.size)


def _pair(scene: Scene, context: Context) -> tuple[Scene, np.ndarray, np.ndarray]:
    """Another scene, and the images of both at one size and dtype."""
    other = context.other_scene()
    fit(other, (scene.height, scene.width), scene.rules.resize)
    image, other_image = scene.draw(), other.draw()
    dtype = np.result_type(image, other_image)
    return other, image.astype(dtype, copy=False), other_image.astype(dtype, copy=False)
