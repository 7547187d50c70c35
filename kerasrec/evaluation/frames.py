"""Where the pixels of a batch's image lie in the image that the user has.

An image has three sizes. The *original* is the file's, in the orientation that `exif` gives it.
The *stored* one is that after `max_side`, and the steps lead from there to the batch's.
"""

import functools
import random
from collections.abc import Iterator
from typing import Any, NamedTuple

import cv2
import numpy as np

from kerasrec.augment import albumentations_facts
from kerasrec.augment.albumentations_bridge import AlbumentationsStep
from kerasrec.augment.arguments import Size
from kerasrec.augment.chain import Chain
from kerasrec.augment.keras_bridge import KerasStep
from kerasrec.augment.resample import resample
from kerasrec.augment.scene import Dense, Example, Rules, Scene
from kerasrec.augment.step import Context, Step
from kerasrec.augment.warp import IDENTITY, Matrix, Rect, Warp, inverse, overlap
from kerasrec.core.errors import OptionError
from kerasrec.features.box_moves import BoxMoves

# A step of another library is watched as it moves this many marks a side, or else the next.
_MARKS = (6, 48)
# One that may be random must do the same this often.
_TRIALS = 8
_MOST_SIZES_KEPT = 4096


class Frame(NamedTuple):
    """One image's sizes as (height, width), and the way from its original to the batch's.

    Attributes:
        matrix: Takes the original's pixels to the batch's.
        window: The part of the batch's image that shows the picture, as `xyxy`.
    """

    original: Size
    stored: Size
    size: Size
    matrix: Matrix
    window: Rect

    def boxes_back(self, boxes: np.ndarray) -> np.ndarray:
        """The batch's pixel `xyxy` as float64 `[N, 4]` in the original, cut to the picture.

        A box that lies wholly in the padding is left with no area.
        """
        left, top, right, bottom = self.window
        cut = np.reshape(boxes, (-1, 4)).astype(np.float64)
        cut = cut.clip((left, top) * 2, (right, bottom) * 2)
        corners = self.points_back(cut[:, [0, 1, 2, 1, 2, 3, 0, 3]].reshape(-1, 4, 2))
        moved = np.concatenate([corners.min(axis=1), corners.max(axis=1)], axis=1)
        return moved.clip(0, self.original[::-1] * 2)

    def points_back(self, points: np.ndarray) -> np.ndarray:
        """The batch's `[..., 2]` of x and y in the original."""
        matrix = np.reshape(inverse(self.matrix), (2, 3))
        return np.asarray(points @ matrix[:, :2].T + matrix[:, 2])

    def mask_back(self, ids: np.ndarray, unseen: int) -> np.ndarray:
        """Ids that cover the batch's image, at any resolution, at the original's size.

        What a crop has kept from the model is `unseen`, which the dtype must hold.
        """
        height, width = self.size
        warp = Warp(*ids.shape)
        warp.then((width / ids.shape[1], 0, 0, 0, height / ids.shape[0], 0), height, width)
        warp.window = self.window
        warp.then(inverse(self.matrix), *self.original)
        ids = ids.astype(np.int32) if ids.itemsize > 4 else np.ascontiguousarray(ids)
        mask = np.empty(self.original, ids.dtype)
        resample(ids[:, :, None], warp, mask[:, :, None], is_mask=True, uncovered=unseen)
        return mask

    @property
    def enlargement(self) -> np.ndarray:
        """By how much the original's x and y exceed the stored ones. Areas go by the product."""
        return np.divide(self.original, self.stored)[::-1]

    def stored_boxes_back(self, boxes: np.ndarray) -> np.ndarray:
        """Stored pixel `xyxy`, as `examples()` gives them, in the original."""
        return np.asarray(np.reshape(boxes, (-1, 4)) * np.tile(self.enlargement, 2))

    def stored_mask_back(self, mask: np.ndarray) -> np.ndarray:
        """A stored mask, as `examples()` gives it, at the original's size."""
        if mask.shape == self.original:
            return mask
        return cv2.resize(mask, self.original[::-1], interpolation=cv2.INTER_NEAREST_EXACT)


class _Move(NamedTuple):
    """What one step does to an image of one size. Without a `window`, it cuts only at the edge."""

    matrix: Matrix
    size: Size
    window: Rect | None = None


class Frames:
    """The frames of the images that go through one chain, which must be that of no training.

    Raises `OptionError` where a step moves pixels in a way that the image's size does not tell.
    """

    def __init__(self, chain: Chain) -> None:
        self._rules: Rules = chain.rules
        self._steps = [_watchable(step) for step in chain.steps if _moves(step)]
        self._proven: set[Step] = set()
        self._move = functools.lru_cache(_MOST_SIZES_KEPT)(self._find_move)
        self._frame = functools.lru_cache(_MOST_SIZES_KEPT)(self._find_frame)

    def of(self, stored: Any, original: Any = None) -> Frame:
        """The frame of an image whose shapes begin so. No `original` means that it is as stored."""
        sizes = (stored, stored if original is None else original)
        return self._frame(*((int(size[0]), int(size[1])) for size in sizes))

    def _find_frame(self, stored: Size, original: Size) -> Frame:
        warp, size = Warp(*original), stored
        warp.then((stored[1] / original[1], 0, 0, 0, stored[0] / original[0], 0), *stored)
        for step in self._steps:
            matrix, size, window = self._move(step, size)
            warp.then(matrix, *size)
            warp.window = overlap(warp.window, window or warp.window)
        return Frame(original, stored, size, warp.matrix, warp.window)

    def _find_move(self, step: Step, size: Size) -> _Move:
        if step.partners:
            raise _unknown(step, "makes one image of several")
        watch = self._still if step.is_function else self._told if step.composes else self._marked
        count = _TRIALS if step.is_random and step not in self._proven else 1
        first, *others = (watch(step, size, context) for context in _contexts(count))
        for other in others:
            if other.size != first.size or not np.allclose(other.matrix, first.matrix, atol=1e-3):
                raise _unknown(step, "moves the pixels at random")
        self._proven.add(step)
        return first

    def _scene(self, image: np.ndarray, marks: "_Marks | None" = None, **values: Any) -> Scene:
        rules = Rules(self._rules.size, self._rules.resize, 0, "image", (), marks)
        return Scene({"id": "", "image": image, **values}, rules)

    def _told(self, step: Step, size: Size, context: Context) -> _Move:
        """A built-in step tells its matrix, and touches no pixel."""
        scene = self._scene(np.broadcast_to(np.uint8(0), (*size, 1)))
        warp = Warp(*size)

        class Noting(Scene):
            # A scene would draw, and so forget its warp, where the colour of padding changes.
            def move(self, matrix: Matrix, height: int, width: int, fill: Any = None) -> Warp:
                warp.then(matrix, height, width)
                self.height, self.width = height, width
                return warp

        scene = Noting(scene.example, scene.rules)
        step.apply(scene, context)
        return _Move(warp.matrix, (scene.height, scene.width), warp.window)

    def _marked(self, step: Step, size: Size, context: Context) -> _Move:
        """Another library's step moves a grid of boxes, as it moved the boxes of training."""
        for count in _MARKS:
            boxes = _grid(size, count)
            marks, labels = _Marks(len(boxes)), np.arange(len(boxes))
            scene = self._scene(np.zeros((*size, 3), np.uint8), marks, boxes=boxes, labels=labels)
            try:
                step.apply(scene, context)
            except Exception as error:
                raise _unknown(step, f"cannot say where pixels go ({error})") from None
            after = scene.example
            is_whole = after.get("_visible", np.ones(len(after["boxes"]))) > 0.9999
            before, moved = boxes[after["labels"][is_whole]], after["boxes"][is_whole]
            centres, landed = ((b[:, :2] + b[:, 2:]).astype(float) / 2 for b in (before, moved))
            centres = np.column_stack([centres, np.ones(len(centres))])
            if len(centres) >= 3 and np.linalg.matrix_rank(centres) == 3:
                matrix = np.linalg.lstsq(centres, landed, rcond=None)[0]
                if np.abs(centres @ matrix - landed).max() > 1:
                    raise _unknown(step, "bends the image")
                # Boxes are float32, so what should be 0 is only nearly so.
                matrix[np.abs(matrix) < [[1e-5], [1e-5], [1e-3]]] = 0
                return _Move(tuple(matrix.T.ravel().tolist()), (scene.height, scene.width))
        raise _unknown(step, f"leaves too little of an image of {size[0]} x {size[1]}")

    def _still(self, step: Step, size: Size, context: Context) -> _Move:
        """A function may go by what an image shows, so it is only known if it moves nothing."""
        if step not in self._proven:
            scene = Scene(self._made_up(size, context.generator()), self._rules)
            before = dict(scene.example)
            try:
                step.apply(scene, context)
            except Exception as error:
                raise _unknown(step, f"fails on an image without labels ({error!r})") from None
            if (scene.height, scene.width) != size or self._has_moved(before, scene.example):
                raise _unknown(step, "is a function that moves the pixels")
        return _Move(IDENTITY, size)

    def _made_up(self, size: Size, rng: np.random.Generator) -> Example:
        """Noise within a plain margin, which tempts a function that trims."""
        (height, width), rules = size, self._rules
        features: list[Any] = [each for each in (rules.objects, *rules.dense) if each]
        channels = features[0].image.layout["channels"] if features else 3
        image = np.full((height, width, channels), rng.choice([0, 255]), np.uint8)
        inner = image[height // 5 : -(height // 4) or None, width // 4 : -(width // 5) or None]
        inner[...] = rng.integers(0, 256, inner.shape, np.uint8)
        example: Example = {"id": "", rules.image_key: image}
        for each in features:
            if isinstance(each, Dense):
                count = min(len(getattr(each, "class_names", ())), 2)
                example[each.name] = rng.integers(0, count, size).astype(np.int32)
            else:
                corners = np.sort(rng.uniform(0, (width, height), (4, 2, 2)), axis=1)
                example[each.name] = corners.reshape(4, 4).astype(np.float32)
                example["labels"] = np.zeros(4, np.int32)
        return example

    def _has_moved(self, before: Example, after: Example) -> bool:
        """To drop a box or to give a class another id is no move."""
        if objects := self._rules.objects:
            gaps = np.abs(after[objects.name][:, None] - before[objects.name]).max(axis=2)
            if (gaps.min(axis=1) > 1).any():
                return True
        return any(
            len(np.unique(after[each.name][before[each.name] == value])) > 1
            for each in self._rules.dense
            for value in (0, 1)
        )


class _Marks(BoxMoves):
    """Boxes whose labels tell them apart."""

    name, keypoints = "boxes", None

    def __init__(self, count: int) -> None:
        self.per_object, self.class_names = {}, [""] * count


class _Extreme(random.Random):
    """Its first draws are all near one end, so that a step takes even an unlikely branch."""

    def __init__(self, end: float) -> None:
        super().__init__(0)
        self._draws = iter([end] * 64)

    def random(self) -> float:
        return next(self._draws, None) or super().random()

    def getrandbits(self, k: int) -> int:
        return super().getrandbits(k)


def _contexts(count: int) -> Iterator[Context]:
    ends = {1: 1e-9, 2: 1 - 1e-9}
    for trial in range(count):
        context = Context()
        context.random = _Extreme(ends[trial]) if trial in ends else random.Random(trial)
        yield context


def _moves(step: Step) -> bool:
    bridge_moves = isinstance(step, AlbumentationsStep | KerasStep) and step.moves
    return bool(step.composes or step.is_function or step.partners or bridge_moves)


def _watchable(step: Step) -> Step:
    """The step without the filters that would drop marks, and the borders that would copy them."""
    if isinstance(step, AlbumentationsStep):
        step = AlbumentationsStep(step.transform, {})
        for leaf in filter(
            albumentations_facts.mirrors, albumentations_facts.leaves(step.transform)
        ):
            leaf.border_mode = cv2.BORDER_CONSTANT
    return step


def _grid(size: Size, count: int) -> np.ndarray:
    """`count` by `count` boxes with gaps between them."""
    starts = np.indices((count, count)).reshape(2, -1).T + 0.25
    return (np.hstack([starts, starts + 0.5]) / count * (size[::-1] * 2)).astype(np.float32)


def _unknown(step: Step, cause: str) -> OptionError:
    return OptionError(
        f"{step.name} in `preprocess` {cause}, so boxes and masks cannot be brought back to the "
        "original image. Move it to `augment`, or use a fixed step such as Resize or CenterCrop."
    )
