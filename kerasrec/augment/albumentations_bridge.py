"""albumentations transforms as steps.

Transforms are called directly, without `Compose`, whose checks and conversions cost more than
most transforms. Boxes travel in albumentations' inner form with two more columns: the object's
index, by which all its fields follow, and the share of it that is still in view. For transforms
that may read it, the class comes before those two, in the column where albumentations has it.
"""

import copy
import math
import os
from collections.abc import Iterator, Sequence
from types import ModuleType
from typing import Any

import numpy as np

from kerasrec.augment import albumentations_facts as facts
from kerasrec.augment import albumentations_points as points
from kerasrec.augment import albumentations_strokes as strokes
from kerasrec.augment.albumentations_reach import reach_after
from kerasrec.augment.coordinate_maps import coordinate_map
from kerasrec.augment.packed_masks import PackedMasks, Patch
from kerasrec.augment.reach import Reach
from kerasrec.augment.scene import Objects, Scene
from kerasrec.augment.step import Context, Extent, Step
from kerasrec.core.errors import OptionError, brief, unknown

_CLASS, _INDEX, _SHARE = 4, -2, -1
_LIMITS = ("min_area", "min_visibility", "min_width", "min_height", "max_accept_ratio")


def library() -> ModuleType:
    # Without this, importing it looks online for a newer release.
    os.environ.setdefault("NO_ALBUMENTATIONS_UPDATE", "1")
    import albumentations

    return albumentations


def albumentations_steps(transform: Any, limits: dict[str, Any] | None = None) -> Iterator[Step]:
    """One step for each child of a plain `Compose`, so that the fixed ones can be cached."""
    processor = transform.processors.get("bboxes")
    if processor and limits is None:
        limits = {name: getattr(processor.params, name) for name in _LIMITS}
    if type(transform) in (library().Compose, library().Sequential) and transform.p >= 1:
        for child in transform.transforms:
            yield from albumentations_steps(child, limits)
    else:
        yield AlbumentationsStep(transform, limits or {})


class AlbumentationsStep(Step):
    """`limits` are the box filters of the `BboxParams` that the transform came with."""

    mixing = "tile"

    def __init__(self, transform: Any, limits: dict[str, Any]) -> None:
        self.transform = copy.deepcopy(transform)
        self.limits = limits
        leaves = list(facts.leaves(transform))
        for leaf in leaves:
            facts.check_usable(leaf)
        self.is_random = not facts.is_fixed(transform)
        self.resizes = any(map(facts.resizes, leaves))
        self.gives_floats = facts.gives_floats(leaves)
        self.box_copies = math.prod(map(facts.box_copies, leaves))
        self.copies_boxes = any(map(facts.copies_boxes, leaves))
        self.mirrors = any(map(facts.mirrors, leaves))
        self.flips = any(map(points.flips, leaves))
        self.paints_later = strokes.can_wait(transform)
        self.min_visibility = limits.get("min_visibility")
        self._mosaics = {
            leaf.metadata_key: math.prod(leaf.grid_yx) - 1
            for leaf in leaves
            if isinstance(leaf, library().Mosaic)
        }
        self.partners = sum(self._mosaics.values())
        self.moves = not all(isinstance(leaf, library().ImageOnlyTransform) for leaf in leaves)
        self._with_classes = any(map(facts.reads_classes, leaves))
        self._is_users = any(map(facts.is_users, leaves))
        self._takes_layers = all(map(facts.only_moves_masks, leaves))
        self._clipper = _Clipper(columns=6 + self._with_classes)
        self._filters = any(value for name, value in limits.items() if name != "min_visibility")
        self._is_plain = strokes.moves_boxes_plainly(transform) and not self._filters
        # Transforms keep their generators on themselves, so each call borrows a copy.
        self._idle: list[Any] = []

    @property
    def name(self) -> str:
        return f"albumentations.{type(self.transform).__name__}"

    def __repr__(self) -> str:
        return f"albumentations.{self.transform!r}"

    def extent_after(self, before: Extent | None) -> Extent | None:
        return facts.extent_after(self.transform, before)

    def reach_after(self, before: Reach) -> Reach:
        return reach_after(self.transform, before)

    def for_classes(self, names: Sequence[str]) -> Step:
        if not self._with_classes:
            return self
        # A step of its own, since datasets with other classes may share this one.
        step = AlbumentationsStep(self.transform, self.limits)
        # By identity, since one transform may be held twice.
        for leaf in {id(leaf): leaf for leaf in facts.leaves(step.transform)}.values():
            if isinstance(leaf, library().ConstrainedCoarseDropout) and leaf.bbox_labels:
                leaf.bbox_labels = [_class_id(leaf, label, names) for label in leaf.bbox_labels]
        return step

    def for_masks(self, ignore_id: int) -> Step:
        step = AlbumentationsStep(self.transform, self.limits)
        for leaf in facts.leaves(step.transform):
            facts.keep_ids(leaf, ignore_id)
        return step

    def check(self, has_boxes: bool, has_masks: bool = False) -> None:
        for leaf in facts.leaves(self.transform):
            if not has_boxes and facts.needs_boxes(leaf, has_masks):
                raise OptionError(f"albumentations.{type(leaf).__name__} needs boxes.")
            if not has_masks and facts.needs_masks(leaf):
                raise OptionError(
                    f"albumentations.{type(leaf).__name__} needs inputs that examples do not "
                    "have: a segmentation mask. Call it from a function of (example, rng) that "
                    "supplies one."
                )

    def check_points(self) -> None:
        for leaf in facts.leaves(self.transform):
            points.check(leaf)

    def needs_pixels(self, scene: Scene) -> bool:
        return not (self.paints_later and scene.dtype == np.uint8)

    def apply(self, scene: Scene, context: Context) -> None:
        needs_pixels = self.needs_pixels(scene)
        objects = scene.rules.objects if self.moves else None
        dense = scene.rules.dense if self.moves else ()
        has_more = dense or (objects and ("masks" in scene.example or objects.has_points(scene)))
        if self._is_plain and not (needs_pixels or has_more):
            transform = self._borrowed(context)
            strokes.call_with_boxes(transform, scene, objects)
            self._idle.append(transform)
            return
        image: Any = scene.writable_image() if needs_pixels else strokes.image_of(scene)
        scale = self._float_scale(image)
        data = {"image": image / scale if scale != 1 else image}
        if dense:
            if "masks" in scene.example and objects:
                raise ValueError("it cannot carry instance masks beside a semantic mask")
            data["mask"] = _stacked_masks(scene)
        if objects:
            self._add_objects(data, scene)
            if objects.has_points(scene):
                data[points.MAP] = coordinate_map(scene.height, scene.width)
        elif self._with_classes and scene.rules.objects:
            # A transform that changes only pixels may still choose them by the boxes.
            data["bboxes"] = self._rows(scene, 0)
        for key, count in self._mosaics.items():
            data[key] = [self._partner(scene, context) for _ in range(count)]
        transform = self._borrowed(context)
        given = _placement(data)
        data = transform(**data) if needs_pixels else strokes.call(transform, data, scene)
        self._idle.append(transform)
        if needs_pixels:
            scene.take_image(data["image"] * scale if scale != 1 else data["image"])
        for channel, mask in enumerate(dense):
            moved = {mask.name: np.atleast_3d(data["mask"])[:, :, channel]}
            mask.accept(scene.example, moved, scene)
            scene.example |= moved
        if objects and points.MAP in data:
            must_move = self._is_users and not (
                _placement(data) == given or np.array_equal(scene.image, image)
            )
            if (origins := points.origins(data, image.shape[:2], must_move)) is not None:
                objects.remap_points(scene, origins, *image.shape[:2])
        if objects and "masks" in scene.example:
            self._take_masks(data.get("masks"), scene)
        if objects and (self._filters or self._mosaics or _placement(data) != given):
            self._take_objects(data, objects, scene, transform)

    def _borrowed(self, context: Context) -> Any:
        """A copy of the transform with this example's randomness. It goes back to `_idle`."""
        try:
            transform = self._idle.pop()
        except IndexError:
            transform = self._new_copy()
        if self.is_random:
            # Seeding the usual way would give every child the same draws.
            transform.set_random_state(context.generator(), context.random)
        return transform

    def _float_scale(self, image: np.ndarray) -> float:
        """albumentations clips floats to 0..1, so others are divided by this on the way."""
        if image.dtype == np.uint8 or self.gives_floats is not None:
            return 1
        if image.min() < 0:
            if not self.moves:
                raise ValueError("it would clip negative values; put it before any normalising")
            return 1
        return 1 if (brightest := float(image.max())) <= 1 else max(brightest, 255)

    def _new_copy(self) -> Any:
        albumentations = library()
        transform = copy.deepcopy(self.transform)
        limits = {**self.limits, "check_each_transform": False}
        parameters = albumentations.BboxParams("albumentations", **limits)
        # Building a `Compose` hands the box settings to the transforms that read them.
        # `NoOp` keeps it from warning that none of them moves boxes.
        albumentations.Compose([transform, albumentations.NoOp()], parameters)
        points.teach(transform)
        for part in facts.parts(transform):
            if facts.base_kind(part) == "Morphological":
                # It moves nothing, and its own code thickens the boxes into one another or fails.
                part._key2func["bboxes"] = albumentations.NoOp().apply_to_bboxes
            elif isinstance(part, albumentations.BaseCompose):
                part.check_each_transform = (self._clipper,)
        return transform

    def _add_objects(self, data: dict[str, Any], scene: Scene) -> None:
        example = scene.example
        data["bboxes"] = self._rows(scene, 0)
        if len(example.get("masks", ())):
            masks = example["masks"] = PackedMasks.of(example["masks"])
            data["masks"] = np.array([*masks.layers()] if self._takes_layers else masks)

    def _partner(self, scene: Scene, context: Context) -> dict[str, Any]:
        """Another example for a mosaic. Its objects join the scene's."""
        objects = scene.rules.objects
        if objects and "masks" in scene.example:
            raise ValueError("it cannot carry instance masks; the built-in Mosaic can")
        other = context.other_scene()
        image = other.writable_image()
        data = {"image": image / scale if (scale := self._float_scale(image)) != 1 else image}
        if scene.rules.dense:
            data["mask"] = _stacked_masks(other)
        if objects:
            data["bboxes"] = self._rows(other, len(scene.boxes))
            objects.add(scene, [other])
        return data

    def _take_masks(self, moved: np.ndarray | None, scene: Scene) -> None:
        example, size = scene.example, (scene.height, scene.width)
        if moved is None:
            example["masks"] = PackedMasks([], *size)
        elif self._takes_layers:
            example["masks"] = example["masks"].from_layers(moved, *size)
        else:
            example["masks"] = PackedMasks.of(moved)

    def _take_objects(
        self, data: dict[str, Any], objects: Objects, scene: Scene, transform: Any
    ) -> None:
        example, height, width = scene.example, scene.height, scene.width
        rows = self._clipper.filter(data["bboxes"])
        if self._filters:
            processor = next(facts.leaves(transform)).processors["bboxes"]
            rows = self._clipper.filter(processor.filter(rows, {"height": height, "width": width}))
        indices = rows[:, _INDEX].tolist()
        if indices != list(range(len(scene.boxes))):
            objects.select(scene, rows[:, _INDEX].astype(np.intp))
        boxes = (rows[:, :4] * (width, height, width, height)).tolist()
        if self._with_classes:
            example["labels"] = _classes(rows, len(objects.class_names), example["labels"].dtype)
        if "masks" in example and (
            self.box_copies > 1 or (self.copies_boxes and len(set(indices)) < len(indices))
        ):
            example["masks"] = _split_masks(example["masks"], boxes)
        objects.place(scene, boxes, rows[:, _SHARE].tolist())

    def _rows(self, scene: Scene, first_index: int) -> np.ndarray:
        boxes = scene.boxes
        rows = np.ones((len(boxes), self._clipper.columns))
        rows[:, :4] = boxes
        rows[:, :4] /= (scene.width, scene.height, scene.width, scene.height)
        rows[:, _INDEX] = np.arange(first_index, first_index + len(boxes))
        if self._with_classes:
            rows[:, _CLASS] = scene.example["labels"]
        return rows


def _stacked_masks(scene: Scene) -> np.ndarray:
    """A copy of the semantic mask. Several are its channels."""
    masks = [scene.example[each.name] for each in scene.rules.dense]
    return np.dstack(masks) if len(masks) > 1 else np.array(masks[0])


def _placement(data: dict[str, Any]) -> tuple[Any, ...]:
    """By value, since a transform may move boxes in place."""
    return data["image"].shape, data["bboxes"].tobytes() if "bboxes" in data else None


def _class_id(leaf: Any, label: str | float, names: Sequence[str]) -> int:
    where = f"`bbox_labels` of albumentations.{type(leaf).__name__}"
    if isinstance(label, str):
        if label not in names:
            raise unknown(f"class in {where}", label, names)
        return names.index(label)
    if label not in range(len(names)):
        raise OptionError(
            f"The {where} has {label!r}, but class ids run from 0 to {len(names) - 1}. Give one "
            f"of those, or a name from {brief(list(names), 200)}."
        )
    return int(label)


def _classes(rows: np.ndarray, count: int, dtype: np.dtype) -> np.ndarray:
    """A transform may change them, as when a mirrored left hand becomes a right one."""
    ids = rows[:, _CLASS]
    if not ((ids >= 0) & (ids < count) & (ids % 1 == 0)).all():
        raise ValueError(
            f"the fifth column of the boxes must hold class ids from 0 to {count - 1}, "
            f"not {brief(ids.tolist())}"
        )
    return ids.astype(dtype)


def _split_masks(masks: PackedMasks, boxes: list[list[float]]) -> PackedMasks:
    """A mirrored object is in its mask several times; each box keeps its own part."""
    parts = []
    for patch, (x0, y0, x1, y1) in zip(masks.patches, boxes, strict=True):
        top, left = max(int(y0) - patch.top, 0), max(int(x0) - patch.left, 0)
        bottom, right = max(math.ceil(y1) - patch.top, 0), max(math.ceil(x1) - patch.left, 0)
        pixels = patch.pixels[top:bottom, left:right]
        parts.append(Patch.of(pixels, patch.top + top, patch.left + left))
    return PackedMasks(parts, *masks.shape[1:])


class _Clipper:
    """Stands in for albumentations' box processor, which forgets how much of a box was cut."""

    data_fields = ("bboxes",)

    def __init__(self, columns: int) -> None:
        self.columns = columns

    def filter(self, rows: np.ndarray, shape: object = None) -> np.ndarray:
        if not len(rows):
            return np.empty((0, self.columns))
        if rows.shape[1] != self.columns:
            raise ValueError("it dropped the columns after the fourth from the boxes")
        clipped = rows.copy()
        np.clip(rows[:, :4], 0, 1, out=clipped[:, :4])
        whole, left = ((r[:, 2] - r[:, 0]) * (r[:, 3] - r[:, 1]) for r in (rows, clipped))
        clipped[:, _SHARE] *= left / np.maximum(whole, 1e-30)
        return clipped[left > 0]
