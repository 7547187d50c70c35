"""Steps that move pixels. Each only adds a matrix to the scene; the chain resamples once.

Steps that can cut a box take `min_visibility`: a box is dropped once less than this share of it
is left, measured over the whole chain. The chain uses the highest value given, or 0.2.
"""

import math
from typing import Annotated, Literal

from kerasrec.augment.arguments import (
    Color,
    Fraction,
    Numbers,
    Size,
    SizeLike,
    a_range,
    repeated,
    spread,
)
from kerasrec.augment.resample import BLACK
from kerasrec.augment.scene import Scene
from kerasrec.augment.step import Context, Extent, Step
from kerasrec.core.validation import checked_arguments

Interpolation = Literal["bilinear", "bicubic", "nearest"]


def fit(
    scene: Scene,
    size: Size,
    mode: str,
    fill: tuple[float, ...] = BLACK,
    anchor: tuple[float, float] = (0.5, 0.5),
) -> None:
    """Brings a scene to `size`. `anchor` is how much of a crop falls on the left and the top."""
    height, width = size
    if scene.height == height and scene.width == width:
        return
    new_height, new_width = size
    if mode != "stretch":
        scale = (min if mode == "pad" else max)(height / scene.height, width / scene.width)
        new_height = max(round(scene.height * scale), 1)
        new_width = max(round(scene.width * scale), 1)
    left = int(max(new_width - width, 0) * anchor[0])
    top = int(max(new_height - height, 0) * anchor[1])
    matrix = (new_width / scene.width, 0, -left, 0, new_height / scene.height, -top)
    scene.move(matrix, height, width, fill if new_height < height or new_width < width else None)


class Sized(Step):
    """A geometric step whose result always has one size."""

    composes = True
    resizes = True

    def __init__(self, size: SizeLike, min_visibility: Fraction | None = None) -> None:
        self.size: Size = repeated(size, 2)
        self.min_visibility = min_visibility

    def extent_after(self, before: Extent | None) -> Extent:
        return Extent(*self.size)


class Resize(Sized):
    """Resizes every image to one size.

    Args:
        size: The size of the result, as one number or as (height, width).
        mode: `"stretch"` ignores the aspect ratio, `"pad"` keeps it and pads the bottom or the
            right, and `"crop"` keeps it and crops around the centre.
        interpolation: `"bilinear"`, `"bicubic"` or `"nearest"`. It also serves the neighbouring
            geometric steps, since they share one resample.
        fill: The colour of padding, as one number or as (red, green, blue).
        min_visibility: A box is dropped once less than this share of it is left.

    Example:
        ```python
        step = kerasrec.augment.Resize((48, 64), mode="pad")
        dataset = kerasrec.load("shapes", preprocess=step)
        ```
    """

    is_random = False

    @checked_arguments
    def __init__(
        self,
        size: SizeLike,
        mode: Literal["stretch", "pad", "crop"] = "stretch",
        *,
        interpolation: Interpolation = "bilinear",
        fill: Color = 0,
        min_visibility: Fraction | None = None,
    ) -> None:
        super().__init__(size, min_visibility)
        self.mode = mode
        self.interpolation = interpolation
        self.fill = repeated(fill, 3)

    def apply(self, scene: Scene, context: Context) -> None:
        fit(scene, self.size, self.mode, self.fill)
        if scene.warp and self.interpolation != "bilinear":
            scene.warp.interpolation = self.interpolation


class _Crop(Sized):
    @checked_arguments
    def __init__(
        self, size: SizeLike, *, fill: Color = 0, min_visibility: Fraction | None = None
    ) -> None:
        super().__init__(size, min_visibility)
        self.fill = repeated(fill, 3)

    def apply(self, scene: Scene, context: Context) -> None:
        height, width = self.size
        spare_x, spare_y = scene.width - width, scene.height - height
        matrix = (1, 0, -self._start(spare_x, context), 0, 1, -self._start(spare_y, context))
        scene.move(matrix, height, width, self.fill if min(spare_x, spare_y) < 0 else None)

    def _start(self, spare: int, context: Context) -> int:
        raise NotImplementedError


class CenterCrop(_Crop):
    """Cuts a region out of the centre. A smaller image is padded evenly.

    Args:
        size: The size of the result, as one number or as (height, width).
        fill: The colour of padding, as one number or as (red, green, blue).
        min_visibility: A box is dropped once less than this share of it is left.

    Example:
        ```python
        step = kerasrec.augment.CenterCrop(24)
        dataset = kerasrec.load("shapes", preprocess=step)
        ```
    """

    is_random = False

    def _start(self, spare: int, context: Context) -> int:
        return int(spare / 2)


class RandomCrop(_Crop):
    """Cuts a region out of a random place. A smaller image is padded by random amounts.

    Args:
        size: The size of the result, as one number or as (height, width).
        fill: The colour of padding, as one number or as (red, green, blue).
        min_visibility: A box is dropped once less than this share of it is left.

    Example:
        ```python
        step = kerasrec.augment.RandomCrop(24)
        dataset = kerasrec.load("shapes", augment=step)
        ```
    """

    def _start(self, spare: int, context: Context) -> int:
        return min(spare, 0) + int(context.random.random() * (abs(spare) + 1))


class RandomResizedCrop(Sized):
    """Cuts out a random region and resizes it to `size`, as in training on ImageNet.

    Args:
        size: The size of the result, as one number or as (height, width).
        scale: The (min, max) share of the image's area that the region covers.
        ratio: The (min, max) of the region's width over its height.
        min_visibility: A box is dropped once less than this share of it is left.

    Example:
        ```python
        step = kerasrec.augment.RandomResizedCrop(32, scale=(0.5, 1))
        dataset = kerasrec.load("shapes", augment=step)
        ```
    """

    @checked_arguments
    def __init__(
        self,
        size: SizeLike,
        scale: Annotated[Numbers, a_range(0, 1)] = (0.08, 1.0),
        ratio: Annotated[Numbers, a_range(0.01, 100)] = (3 / 4, 4 / 3),
        *,
        min_visibility: Fraction | None = None,
    ) -> None:
        super().__init__(size, min_visibility)
        self.scale = spread(scale)
        self.ratio = spread(ratio)

    def apply(self, scene: Scene, context: Context) -> None:
        random = context.random
        narrowest, widest = self.ratio
        for _ in range(10):
            area = scene.height * scene.width * random.uniform(*self.scale)
            ratio = narrowest * (widest / narrowest) ** random.random()
            width, height = round(math.sqrt(area * ratio)), round(math.sqrt(area / ratio))
            if 0 < width <= scene.width and 0 < height <= scene.height:
                break
        else:
            # The largest region of an allowed shape.
            width = max(min(scene.width, round(scene.height * widest)), 1)
            height = max(min(scene.height, round(scene.width / narrowest)), 1)
        left = int(random.random() * (scene.width - width + 1))
        top = int(random.random() * (scene.height - height + 1))
        zoom_x, zoom_y = self.size[1] / width, self.size[0] / height
        scene.move((zoom_x, 0, -left * zoom_x, 0, zoom_y, -top * zoom_y), *self.size)


class RandomFlip(Step):
    """Mirrors images at random.

    Args:
        horizontal: The probability of swapping left and right.
        vertical: The probability of swapping top and bottom.

    Example:
        ```python
        step = kerasrec.augment.RandomFlip(horizontal=0.5, vertical=0.5)
        dataset = kerasrec.load("shapes", augment=step)
        ```
    """

    composes = True

    @checked_arguments
    def __init__(self, horizontal: Fraction = 0.5, vertical: Fraction = 0.0) -> None:
        self.horizontal = horizontal
        self.vertical = vertical

    @property
    def flips(self) -> bool:  # type: ignore[override]
        return bool(self.horizontal or self.vertical)

    def apply(self, scene: Scene, context: Context) -> None:
        a, c = (-1, scene.width) if context.random.random() < self.horizontal else (1, 0)
        e, f = (-1, scene.height) if context.random.random() < self.vertical else (1, 0)
        if c or f:
            scene.move((a, 0, c, 0, e, f), scene.height, scene.width)


class RandomAffine(Step):
    """Scales, shears and rotates around the centre, then shifts. The size stays the same.

    Each amount is drawn from a range (min, max). One number covers both directions, so `rotate=10`
    means (-10, 10).

    Args:
        scale: The zoom. 0.2 means (0.8, 1.2).
        translate: The shift, as a share of the width and of the height. Each axis has its own draw.
        rotate: The angle in degrees, anticlockwise.
        shear: The angle in degrees. Each axis has its own draw.
        fill: The colour of what is uncovered, as one number or as (red, green, blue).
        p: The probability that the step acts.
        min_visibility: A box is dropped once less than this share of it is left.

    Example:
        ```python
        step = kerasrec.augment.RandomAffine(scale=0.2, rotate=15)
        dataset = kerasrec.load("shapes", augment=step)
        ```
    """

    composes = True

    @checked_arguments
    def __init__(
        self,
        *,
        scale: Annotated[Numbers, a_range(0.01, 100, reach=0.99)] = 0.0,
        translate: Annotated[Numbers, a_range(-1, 1, reach=1)] = 0.0,
        rotate: Annotated[Numbers, a_range(-360, 360, reach=360)] = 0.0,
        shear: Annotated[Numbers, a_range(-80, 80, reach=80)] = 0.0,
        fill: Color = 0,
        p: Fraction = 1.0,
        min_visibility: Fraction | None = None,
    ) -> None:
        self.scale = spread(scale, around=1)
        self.translate = spread(translate)
        self.rotate = spread(rotate)
        self.shear = spread(shear)
        self.fill = repeated(fill, 3)
        self.p = p
        self.min_visibility = min_visibility

    def apply(self, scene: Scene, context: Context) -> None:
        if context.random.random() >= self.p:
            return
        uniform = context.random.uniform
        scale, angle = uniform(*self.scale), math.radians(uniform(*self.rotate))
        cos, sin = scale * math.cos(angle), scale * math.sin(angle)
        shear_x = math.tan(math.radians(uniform(*self.shear)))
        shear_y = math.tan(math.radians(uniform(*self.shear)))
        # One shear after the other keeps the area, so the matrix can always be inverted.
        both = 1 + shear_x * shear_y
        a, b = cos + sin * shear_y, cos * shear_x + sin * both
        d, e = cos * shear_y - sin, cos * both - sin * shear_x
        x, y = scene.width / 2, scene.height / 2
        c = x - a * x - b * y + uniform(*self.translate) * scene.width
        f = y - d * x - e * y + uniform(*self.translate) * scene.height
        scene.move((a, b, c, d, e, f), scene.height, scene.width, self.fill)
