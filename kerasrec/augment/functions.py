"""Users' own functions of `(example, rng)` as steps. They get copies, and are checked."""

import inspect
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from kerasrec.augment.packed_masks import PackedMasks
from kerasrec.augment.reach import Reach
from kerasrec.augment.scene import Companion, Example, Scene
from kerasrec.augment.step import Context, Step
from kerasrec.core.errors import OptionError


class FunctionStep(Step):
    is_function = True

    def __init__(self, function: Callable[..., Any]) -> None:
        self.function = function
        try:
            inspect.signature(function).bind("example", "rng")
        except (TypeError, ValueError) as error:
            raise OptionError(
                f"{self.name} must take (example, rng) and return the example: {error}."
            ) from None

    @property
    def name(self) -> str:
        named = getattr(self.function, "func", self.function)
        return getattr(named, "__name__", type(named).__name__)

    def reach_after(self, before: Reach) -> Reach:
        return before.resized_by(self.name)

    def call(
        self,
        example: Example,
        rng: np.random.Generator,
        companions: Sequence[Companion],
        scene: Scene | None = None,
    ) -> Example:
        """Calls the function on a copy. Fields that it leaves out and need not give are kept."""
        given = {
            key: np.array(value, order="C")
            if isinstance(value, np.ndarray | PackedMasks)
            else value
            for key, value in example.items()
            if key[0] != "_"
        }
        result = self.function(given, rng)
        if not isinstance(result, dict):
            raise ValueError(f"it must return the example (a dict), not {type(result).__name__}")
        required = [key for each in companions for key in each.required_keys(example)]
        for key in [scene.rules.image_key, *required] if scene else required:
            if key not in result:
                raise ValueError(f"the example that it returned has no {key!r}")
        after = {key: result.get(key, value) for key, value in example.items()}
        after["id"] = example["id"]
        if scene:
            scene.take_image(after[scene.rules.image_key])
            # The function may have returned an array that it keeps.
            scene.owns_image = False
            after[scene.rules.image_key] = scene.image
            scene.example = after
        for companion in companions:
            companion.accept(example, after, scene)
        return after

    def apply(self, scene: Scene, context: Context) -> None:
        scene.draw()
        rng = np.random.default_rng(context.random.getrandbits(64))
        self.call(dict(scene.example), rng, scene.rules.companions, scene)
