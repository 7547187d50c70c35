"""What a chain needs to know of each step, and what it hands to one."""

import random
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from kerasrec.augment.reach import Reach
from kerasrec.augment.scene import Scene
from kerasrec.interop.tracebacks import public_entry


class Extent(NamedTuple):
    """The size of every image at some point of a chain or, if not `exact`, a bound on it."""

    height: int
    width: int
    exact: bool = True


class Context:
    """The randomness of one example. Those of one thread may share the memory of a generator."""

    # The next example to mix in, after the steps that came before the one that asks.
    other_scene: Callable[[], Scene]

    def __init__(self, seed: int = 0, sharing: "Context | None" = None) -> None:
        # Single draws from it cost a tenth of NumPy's.
        self.random = random.Random(seed)
        self._sharing = sharing

    def generator(self) -> np.random.Generator:
        """A generator seeded from `random`, good until the next call."""
        self._generator.bit_generator.state = {
            "bit_generator": "PCG64",
            "state": {"state": self.random.getrandbits(128), "inc": 0x5851F42D4C957F2D},
            "has_uint32": 0,
            "uinteger": 0,
        }
        return self._generator

    @cached_property
    def _generator(self) -> np.random.Generator:
        if self._sharing:
            return self._sharing._generator
        return np.random.Generator(np.random.PCG64(0))


class Step:
    """A step holds only its settings, so any number of threads and datasets can share it."""

    is_random = True
    composes = False  # it only adds to the scene's pending geometry
    paints_later = False  # it leaves its work on the image to `Scene.paint_later`
    resizes = False  # it is there to set the size
    is_function = False  # it is a user's own, and may change any value of an example
    partners = 0  # how many other examples it mixes in
    mixing = "blend"  # how it mixes them: see `Companion.follows`
    box_copies = 1  # the least room that batches leave for the boxes that it makes of one
    copies_boxes = False  # it may need more, which only `reach_after` can tell
    mirrors = False  # it gives boxes to the mirror images in a reflecting border
    flips = False  # it may mirror the whole image
    gives_floats: bool | None = None  # whether values leave 0..255; None leaves that as it was
    min_visibility: float | None = None

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        if "__init__" in vars(cls):
            cls.__init__ = public_entry(cls.__init__)  # type: ignore[method-assign]

    @property
    def name(self) -> str:
        return type(self).__name__

    def apply(self, scene: Scene, context: Context) -> None:
        raise NotImplementedError

    def needs_pixels(self, scene: Scene) -> bool:
        """Whether `apply` would draw this scene's image."""
        return bool(self.partners) or not (self.composes or self.paints_later)

    def extent_after(self, before: Extent | None) -> Extent | None:
        return before

    def reach_after(self, before: Reach) -> Reach:
        extent = self.extent_after(None)
        after = before.sized((extent.height, extent.width)) if extent else before
        return after.times(self.partners + 1)

    def for_classes(self, names: Sequence[str]) -> "Step":
        """The step to run on boxes of these classes. Raises `OptionError` if it names others."""
        return self

    def for_masks(self, ignore_id: int) -> "Step":
        """The step to run on semantic masks, which must hold this wherever it uncovers them."""
        return self

    def check(self, has_boxes: bool, has_masks: bool = False) -> None:
        """Raises `OptionError` if the step cannot serve this kind of example."""

    def check_points(self) -> None:
        """Raises `OptionError` if keypoints cannot follow the step."""

    def __repr__(self) -> str:
        settings = (f"{key}={value!r}" for key, value in vars(self).items() if key[0] != "_")
        return f"{self.name}({', '.join(settings)})"
