"""Runs steps on examples. A result depends on the example and its seed, and on nothing else."""

import collections
import itertools
import math
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, Literal

import numpy as np

from kerasrec.augment.arguments import Size
from kerasrec.augment.geometry import RandomFlip, Resize
from kerasrec.augment.preset import ImageAugmentor
from kerasrec.augment.reach import Reach
from kerasrec.augment.scene import Companion, Dense, Example, Objects, Rules, Scene
from kerasrec.augment.specs import implied_options, parse_steps
from kerasrec.augment.step import Context, Step
from kerasrec.core.errors import KerasrecError, OptionError, StoreError, brief
from kerasrec.interop.tracebacks import CodeError
from kerasrec.interop.warning_place import warn

Partner = Callable[[np.random.Generator], Example]
# A scene, its randomness, how many steps it has taken, and its place in the batch.
_Planned = tuple[Scene, Context, int, np.ndarray]

DEFAULT_MIN_VISIBILITY = 0.2
MOST_EXAMPLES_MIXED = 64
# Past this, the padding alone would make batches too large to hold.
MOST_BOX_FACTOR = 2000
_timings_lock = threading.Lock()


def size_given(steps: Sequence[Any]) -> Size | None:
    """The (height, width) that these steps give, if known. Functions are taken to keep it."""
    return implied_options(parse_steps(list(steps), "steps")).get("image_size")


class _Resample(Step):
    """Ends the pending geometry, so that its time and its errors go under one name."""

    name = "resample"
    is_random = False

    def __init__(self, paints_later: bool) -> None:
        self.paints_later = paints_later

    def apply(self, scene: Scene, context: Context) -> None:
        if self.paints_later:
            scene.settle()
        else:
            scene.draw()


class Chain:
    """`augment` (in training), the fit to `size`, then `preprocess`.

    An example has its image under `image_key`, and the `companions` follow what is done to that.
    `statistics` are those of each stored split, and tell the sizes of the images that will come.

    Attributes:
        steps: all that run, in order, with the fit to `size` among them and at the end.
        fixed_steps: the leading ones that `prepare` runs, and whose result is cached.
        preprocess_alone: outside training, a `preprocess` that gives the same with no `augment`.
        is_random: whether results can depend on the seed.
        mixes: whether a step asks for other examples.
        float_output: whether a step takes values out of 0..255.
        box_factor: the most boxes in a result, in multiples of the most in one example.
        timings: None, or a dict to which the seconds spent are added by step name.
    """

    def __init__(
        self,
        augment: Any,
        preprocess: Any,
        *,
        training: bool,
        size: Size,
        resize: Literal["stretch", "pad", "crop"],
        image_key: str = "image",
        companions: Sequence[Companion] = (),
        statistics: Sequence[Mapping[str, Any]] = (),
    ) -> None:
        augment, preprocess = parse_steps(augment, "augment"), parse_steps(preprocess, "preprocess")
        objects = next((each for each in companions if isinstance(each, Objects)), None)
        dense = [each for each in companions if isinstance(each, Dense)]
        self.preprocess_alone = list(preprocess)
        _check(augment, preprocess, companions, objects is not None, bool(dense))
        if objects:
            augment = [step.for_classes(objects.class_names) for step in augment]
            preprocess = [step.for_classes(objects.class_names) for step in preprocess]
        if dense:
            augment = [step.for_masks(dense[0].ignore_id) for step in augment]
            preprocess = [step.for_masks(dense[0].ignore_id) for step in preprocess]
        fit = Resize(size, resize)
        sized = max((at + 1 for at, step in enumerate(preprocess) if step.resizes), default=0)
        if not training:
            if preset := _preset_of(augment, fit):
                fit = preset.plain
                self.preprocess_alone.insert(sized, preset.plain_alone())
            augment = []
        chosen: list[Step] = augment + preprocess
        self.is_random = any(step.is_random for step in chosen)
        self.mixes = any(step.partners for step in chosen)
        self.float_output = _float_step(chosen) is not None
        self.box_factor = math.prod(step.box_copies * (step.partners + 1) for step in chosen)
        self.timings: dict[str, float] | None = None

        thresholds = [step.min_visibility for step in chosen if step.min_visibility is not None]
        visibility = max(thresholds, default=DEFAULT_MIN_VISIBILITY)
        self.size = fit.size
        self.rules = Rules(fit.size, resize, visibility, image_key, companions, objects, dense)
        steps = [*augment, *preprocess[:sized], fit, *preprocess[sized:]]
        self.steps = steps if steps[-1] is fit else [*steps, fit]
        if objects and any(step.copies_boxes for step in steps):
            stored = Reach.of_store(statistics, fit.size)
            self.box_factor = _box_factor(steps, stored, self.box_factor)
        fixed = _count_worth_caching(steps)
        # If the fixed part is one resize, then this is its size, and it runs again with the rest.
        self._shrinks_to = fit.size if steps[:fixed] == [fit] else None
        if dense and not fixed and isinstance(steps[0], Resize):
            # Sharing a resample with later steps would shrink both image and mask in every epoch.
            fixed, self._shrinks_to = 1, steps[0].size
        self.fixed_steps = steps[:fixed]
        if not (objects or dense) and _flips_then_stretches(steps, fit):
            # A flip gives the same after a stretch, and the cache then holds small images.
            self.fixed_steps, self._shrinks_to = [fit], fit.size
        self._fixed = _with_resamples(self.fixed_steps, then_draw=True)
        rest = steps if self._shrinks_to else steps[fixed:]
        # A function may change the size unannounced. Fitting twice costs nothing.
        self._rest = _with_resamples(rest if rest[-1:] == [fit] else [*rest, fit], then_draw=False)

    @property
    def fixed_settings(self) -> list[Any]:
        """All but `fixed_steps` that decides what `prepare` gives. It is in the cache's key."""
        rules = self.rules
        settings = [self._shrinks_to, rules.size, rules.resize, rules.min_visibility]
        return settings if self.fixed_steps else []

    def prepare(self, example: Example) -> Example:
        """Runs the leading fixed steps. Keep the result whole: it may hold one more field."""
        height, width = example[self.rules.image_key].shape[:2]
        # An enlarged image would only crowd the cache.
        if not self._fixed or (self._shrinks_to and height * width <= math.prod(self._shrinks_to)):
            return example
        # Only here does a step see the JPEG with or without a cache, so the pixels stay the same.
        scene = Scene(example, self.rules, may_decode_small=True)
        self._apply(self._fixed, scene, Context())
        return scene.example

    def run(
        self, examples: Iterable[Example], seeds: Sequence[int], out: np.ndarray, partner: Partner
    ) -> Iterator[Example]:
        """Finishes prepared examples: writes their images into `out` and yields the rest.

        Work on pixels empties the processor's caches, and Python then runs several times slower,
        holding the GIL. So all that needs no pixel is done first, for many examples in a row.
        """
        shared = Context()
        planned: collections.deque[_Planned] = collections.deque()
        # The examples that wait may take half as much memory as the batch does.
        most_held, held = out.nbytes // 2 if self.timings is None else 0, 0
        for example, seed, slot in zip(examples, seeds, out, strict=False):
            context = Context(int(seed), shared) if self.is_random else shared
            scene = Scene(example, self.rules)
            planned.append((scene, context, self._plan(scene, context), slot))
            held += sum([getattr(value, "nbytes", 0) for value in example.values()])
            if held >= most_held:
                yield from self._drawn(planned, partner)
                held = 0
        yield from self._drawn(planned, partner)

    def _plan(self, scene: Scene, context: Context) -> int:
        """Takes the leading steps that need no pixel, and returns their number."""
        if self.timings is not None:
            return 0
        for position, step in enumerate(self._rest):
            if step.needs_pixels(scene):
                return position
            try:
                step.apply(scene, context)
            except Exception as error:
                raise _failure(step.name, scene.example, error) from error
        try:
            scene.settle()
        except Exception as error:
            raise _failure(_Resample.name, scene.example, error) from error
        return len(self._rest)

    def _drawn(self, planned: "collections.deque[_Planned]", partner: Partner) -> Iterator[Example]:
        while planned:
            scene, context, taken, slot = planned.popleft()
            if taken < len(self._rest):
                self._apply(self._rest, scene, context, partner, taken)
            yield self._finish(scene, slot)

    def _apply(
        self,
        steps: list[Step],
        scene: Scene,
        context: Context,
        partner: Partner | None = None,
        first: int = 0,
    ) -> None:
        for position, step in enumerate(steps[first:], first):
            if step.partners and partner:
                context.other_scene = self._supplier(steps[:position], context, partner)
            started = self._clock() if self.timings is not None else 0.0
            try:
                step.apply(scene, context)
                if self.timings is not None and step.paints_later:
                    scene.draw()
            except Exception as error:
                raise _failure(step.name, scene.example, error) from error
            if self.timings is not None:
                self._record(step.name, started)

    def _supplier(self, steps: list[Step], context: Context, partner: Partner) -> Any:
        def other_scene() -> Scene:
            scene = Scene(partner(context.generator()), self.rules)
            self._apply(steps, scene, context, partner)
            # A mixing step among those has put its own supplier there.
            context.other_scene = other_scene
            return scene

        return other_scene

    def _finish(self, scene: Scene, slot: np.ndarray) -> Example:
        started = self._clock() if self.timings is not None else 0.0
        example = scene.example
        if slot.dtype == np.uint8 and scene.dtype != np.uint8:
            raise KerasrecError(
                f"The steps gave a float image for example {brief(example['id'])}, which "
                "dtype='uint8' cannot hold. Return uint8 from them, or use dtype='float32'."
            )
        try:
            scene.draw(slot)
        except Exception as error:
            raise _failure(_Resample.name, example, error) from error
        del example[self.rules.image_key]
        if self.timings is not None:
            self._record(_Resample.name, started)
        return example

    def _clock(self) -> float:
        """Stands still for time already recorded, so a mixing step is not charged for others."""
        return time.perf_counter() - getattr(_recorded, "seconds", 0.0)

    def _record(self, name: str, started: float) -> None:
        seconds = self._clock() - started
        _recorded.seconds = getattr(_recorded, "seconds", 0.0) + seconds
        with _timings_lock:
            if self.timings is not None:
                self.timings[name] = self.timings.get(name, 0.0) + seconds


_recorded = threading.local()


def check_without_image(steps: Sequence[Step]) -> None:
    for step in steps:
        if not step.is_function:
            raise OptionError(
                f"{step.name} is for images, and this dataset has none. Use a function of "
                "(example, rng) that returns the example, such as with a new 'text'."
            )


def run_without_image(
    steps: Sequence[Any], companions: Sequence[Companion], example: Example, seed: int
) -> Example:
    rng = np.random.default_rng(seed)
    for step in steps:
        try:
            example = step.call(example, rng, companions)
        except Exception as error:
            raise _failure(step.name, example, error) from error
    return example


class StepError(CodeError):
    """A step failed on one example."""


def _failure(name: str, example: Example, error: Exception) -> KerasrecError:
    # A damaged store is no fault of the step, and a partner's failure has been named already.
    if isinstance(error, StoreError | StepError):
        return type(error)(*error.args)
    return StepError(
        f"Step {name} failed on example {brief(example.get('id'), 200)}: "
        f"{type(error).__name__}: {error}"
    )


def _check(
    augment: list[Step],
    preprocess: list[Step],
    companions: Sequence[Companion],
    has_boxes: bool,
    has_masks: bool,
) -> None:
    if step := _float_step(augment):
        raise OptionError(
            f"{step.name} is in `augment`, which runs only in training, so validation would see "
            "other values. Move it to `preprocess`, which runs on every split."
        )
    for step in augment + preprocess:
        step.check(has_boxes, has_masks)
        ways = ("paste", "blend") if step.mixing == "paste" else (step.mixing,)
        for companion in companions if step.partners else ():
            if not any(map(companion.follows, ways)):
                is_dense = isinstance(companion, Dense)
                remedy = "Use CutMix or Mosaic." if is_dense else "Leave out the step."
                raise OptionError(
                    f"{step.name} makes one example of several, and `{companion.name}` cannot be "
                    f"mixed in that way. {remedy}"
                )
    if math.prod(step.partners + 1 for step in augment + preprocess) > MOST_EXAMPLES_MIXED:
        raise OptionError(
            f"These steps would mix more than {MOST_EXAMPLES_MIXED} examples into each one."
        )


def _box_factor(steps: list[Step], reach: Reach, least: int) -> int:
    """Never under `least`, so that the shape of a batch depends on the images only if it must."""
    for step in steps:
        reach = step.reach_after(reach)
    factor, doubt = max(reach.boxes, least), reach.doubt
    if factor > max(MOST_BOX_FACTOR, least):
        factor = least
        doubt = (
            f"they may make {reach.boxes:,} boxes of one. Zoom out or pad less, or resize small "
            "images first"
        )
    if doubt:
        warn(
            f"`max_boxes` may be too small for these steps, and boxes past it are cut: {doubt}, "
            "or use a constant border. A larger `max_boxes` keeps more boxes."
        )
    return factor


def _float_step(steps: list[Step]) -> Step | None:
    """The step that leaves values outside 0..255 at the end, if there is one."""
    last = next((step for step in reversed(steps) if step.gives_floats is not None), None)
    return last if last and last.gives_floats else None


def _preset_of(augment: list[Step], fit: Resize) -> ImageAugmentor | None:
    """A preset's own resize holds, padding colour and all, unless the options ask for another."""
    presets = (step for step in augment if isinstance(step, ImageAugmentor))
    return next((s for s in presets if (s.size, s.plain.mode) == (fit.size, fit.mode)), None)


def _count_worth_caching(steps: list[Step]) -> int:
    """Counts the leading fixed steps, short of floats and of a resample that later steps share."""
    count = 0
    while count < len(steps) and not (steps[count].is_random or steps[count].gives_floats):
        count += 1
    while 0 < count < len(steps) and steps[count].composes and steps[count - 1].composes:
        count -= 1
    return count


def _flips_then_stretches(steps: list[Step], fit: Resize) -> bool:
    """Whether the first resample does nothing but flip the image and stretch it to its size."""
    geometry = [*itertools.takewhile(lambda step: step.composes, steps)]
    are_flips = {type(step) for step in geometry[:-1]} == {RandomFlip}
    return are_flips and geometry[-1] is fit and fit.mode == "stretch"


def _with_resamples(steps: list[Step], then_draw: bool) -> list[Step]:
    result: list[Step] = []
    for step in steps:
        # Mixing steps draw for themselves, once they have fitted the other example.
        if result and result[-1].composes and not (step.composes or step.partners):
            result.append(_Resample(step.paints_later))
        result.append(step)
    return [*result, _Resample(paints_later=False)] if result and then_draw else result
