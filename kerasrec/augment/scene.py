"""One example on its way through a chain, with the work on its image that is not yet done."""

import abc
import copy
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from kerasrec.augment.arguments import Size
from kerasrec.augment.resample import Paint, resampler
from kerasrec.augment.warp import Matrix, Warp
from kerasrec.core.errors import brief

Example = dict[str, Any]
# Left, top, right and bottom, in whole pixels.
Tile = tuple[int, int, int, int]
# One pass over an image: the work, its result's shape and dtype, and whether it can also write
# that result as float32.
Stroke = tuple[Paint, tuple[int, int, int], np.dtype, bool]


class Companion:
    """A value beside an example's image. A step draws once, and each companion follows by itself.

    As it stands, it is a value that no warp moves and that cannot be mixed.
    """

    name: str

    def warp(self, scene: "Scene", warp: Warp) -> None:
        """Follows the image through a warp whose result has the scene's size."""

    def follows(self, mixing: str) -> bool:
        """Whether it can follow a step that mixes examples by "blend" or by "tile".

        Whatever can be blended can also be pasted, and some values follow only "paste".
        """
        return False

    def blend(self, scene: "Scene", other: "Scene", weight: float) -> None:
        """The scene's image now holds this share of itself, and the rest of the other's."""
        raise NotImplementedError

    def paste(
        self, scene: "Scene", other: "Scene", region: tuple[slice, slice], weight: float
    ) -> None:
        """The scene's image now holds this region of the other's, and this share of itself."""
        self.blend(scene, other, weight)

    def tile(self, scene: "Scene", parts: Sequence[tuple["Scene", Tile]]) -> None:
        """The scene's image now holds these parts side by side. The first is its own."""
        raise NotImplementedError

    def required_keys(self, example: Example) -> list[str]:
        """The keys that a user's function must return."""
        return [self.name]

    def accept(self, before: Example, after: Example, scene: "Scene | None") -> None:
        """Checks and tidies, in `after`, what a user's function gave. Raises `ValueError`."""


class Objects(Companion, abc.ABC):
    """The companion that holds boxes, as pixel `xyxy` under its name, with "labels" and "masks"."""

    class_names: list[str]

    @abc.abstractmethod
    def place(self, scene: "Scene", boxes: Sequence[Any], shares: Sequence[float]) -> None:
        """Sets the boxes after a step that kept these shares of them, and drops the lost."""

    @abc.abstractmethod
    def select(self, scene: "Scene", indices: np.ndarray) -> None:
        """Keeps these objects, in this order."""

    @abc.abstractmethod
    def add(self, scene: "Scene", others: Sequence["Scene"]) -> None:
        """Appends the objects of scenes that have been brought into this one's frame."""

    @abc.abstractmethod
    def remap(self, scene: "Scene", origins: np.ndarray, height: int, width: int) -> None:
        """Follows a move that is known only by the x and y from which each pixel came."""

    @abc.abstractmethod
    def has_points(self, scene: "Scene") -> bool:
        """Whether the example has keypoints, which a step that calls `place` must also move."""

    @abc.abstractmethod
    def remap_points(self, scene: "Scene", origins: np.ndarray, height: int, width: int) -> None:
        """Like `remap`, for the keypoints alone."""


class Dense(Companion):
    """A companion with a class id for each pixel, and `ignore_id` wherever a step uncovers one."""

    ignore_id: int

    def remap(self, scene: "Scene", origins: np.ndarray, is_shown: np.ndarray) -> None:
        """Follows a move that is known only by the x and y from which each shown pixel came."""
        raise NotImplementedError


@dataclass(frozen=True)
class Rules:
    """What holds for every example of a chain."""

    size: Size
    resize: str
    min_visibility: float
    image_key: str
    companions: Sequence[Companion]
    objects: Objects | None
    dense: Sequence[Dense] = ()


class Scene:
    """`height`, `width` and `dtype` are those of the image after the steps so far.

    The arrays in `example` lag behind. `settle` takes the companions through the pending `warp`,
    and leaves the image's part of it among the `strokes`, which `draw` paints. The arrays may
    belong to the caller, so steps replace them and never write into them.
    """

    __slots__ = (
        *("example", "height", "may_decode_small", "owns_image"),
        *("rules", "strokes", "warp", "width"),
    )

    def __init__(self, example: Example, rules: Rules, may_decode_small: bool = False) -> None:
        self.example = dict(example)
        self.may_decode_small = may_decode_small
        self.rules = rules
        self.height, self.width, _ = example[rules.image_key].shape
        self.warp: Warp | None = None
        self.strokes: tuple[Stroke, ...] = ()
        self.owns_image = False

    @property
    def dtype(self) -> np.dtype:
        if not self.strokes:
            return self.image.dtype
        _, _, dtype, _ = self.strokes[-1]
        return dtype

    @property
    def image(self) -> Any:
        """The image before the pending work: an array, or one that reads a region when sliced."""
        return self.example[self.rules.image_key]

    @image.setter
    def image(self, image: Any) -> None:
        self.example[self.rules.image_key] = image

    @property
    def boxes(self) -> Any:
        """Pixel `xyxy`, or None if the dataset has no boxes."""
        return self.example[self.rules.objects.name] if self.rules.objects else None

    def fork(self) -> "Scene":
        """A scene that can take other steps from here."""
        self.owns_image = False
        other = copy.copy(self)
        other.example, other.warp = dict(self.example), copy.copy(self.warp)
        return other

    def move(
        self, matrix: Matrix, height: int, width: int, fill: tuple[float, ...] | None = None
    ) -> Warp:
        """Adds a geometric step. `fill` is the colour of what it uncovers, if it can."""
        if fill and self.warp and self.warp.fill not in (None, fill):
            self.settle()
        warp = self.warp = self.warp or Warp(self.height, self.width)
        warp.then(matrix, height, width)
        warp.fill = fill or warp.fill
        self.height, self.width = height, width
        return warp

    def settle(self) -> None:
        """Brings all but the image up to date."""
        warp = self.warp
        if not warp:
            return
        if self.strokes:
            _, shape, dtype, _ = self.strokes[-1]
        else:
            image = self.image
            shape, dtype = image.shape, image.dtype
        after = (self.height, self.width, shape[2])
        paint = resampler(shape, warp, after, may_decode_small=self.may_decode_small)
        self.strokes += ((paint, after, dtype, False),)
        for companion in self.rules.companions:
            companion.warp(self, warp)
        self.warp = None

    def paint_later(self, paint: Paint, dtype: Any = None, widens: bool = False) -> None:
        """Adds a pass that keeps the size. It is given an array, and must not write into that.

        `widens` says that it can write a uint8 result straight into float32.
        """
        self.settle()
        if not (self.strokes or isinstance(self.image, np.ndarray)):
            paint = _decoding_first(paint)
        shape = (self.height, self.width, self.image.shape[2])
        self.strokes += ((paint, shape, np.dtype(dtype or self.dtype), widens),)

    def draw(self, out: np.ndarray | None = None) -> np.ndarray:
        """Brings the example up to date and returns its image, which lies in `out` if given."""
        if self.warp:
            self.settle()
        key, strokes = self.rules.image_key, self.strokes
        image = self.example[key]
        for stroke in strokes:
            paint, shape, dtype, widens = stroke
            if out is not None and stroke is strokes[-1] and (widens or out.dtype == dtype):
                drawn = out
            else:
                drawn = np.empty(shape, dtype)
            paint(image, drawn)
            image = drawn
        if strokes:
            self.strokes, self.owns_image = (), True
        elif not isinstance(image, np.ndarray):
            image = image[:, :]
        if out is not None and image is not out:
            out[...] = image
        self.example[key] = image
        return image

    def writable_image(self) -> np.ndarray:
        """The image, for code that might write into it."""
        image = self.draw()
        if not self.owns_image:
            image = self.image = image.copy()
            self.owns_image = True
        return image

    def set_image(self, image: np.ndarray) -> None:
        """Takes a new array as the image of a scene that has been drawn."""
        self.image = image
        self.height, self.width = image.shape[:2]
        self.owns_image = True

    def take_image(self, image: Any) -> None:
        """Like `set_image`, for what other people's code returns."""
        given, image = image, np.asarray(image)
        if image.dtype.kind not in "uif":
            raise ValueError(f"the image must be an array of numbers, not {brief(given)}")
        channels = self.image.shape[2]
        if image.ndim == 2 and channels == 1:
            image = image[:, :, None]
        if image.shape[2:] != (channels,) or not image.size:
            raise ValueError(
                f"it gave an image of shape {image.shape}, not (height, width, {channels}). To "
                "change between grey and colour, use the option `channels`"
            )
        if image.dtype.kind == "f":
            image = image.astype(np.float32, copy=False)
        elif image.dtype != np.uint8:
            fits = image.min() >= 0 and image.max() <= 255
            image = image.astype(np.uint8 if fits else np.float32)
        self.set_image(np.ascontiguousarray(image))
        self.owns_image = image.flags.writeable


def _decoding_first(paint: Paint) -> Paint:
    return lambda image, out: paint(image[:, :], out)
