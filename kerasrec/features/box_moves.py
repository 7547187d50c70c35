"""What steps do to boxes, and to the labels, masks, keypoints and fields that go with them."""

import itertools
from collections.abc import Sequence
from typing import Any

import cv2
import numpy as np

from kerasrec.augment.packed_masks import PackedMasks
from kerasrec.augment.scene import Example, Objects, Scene, Tile
from kerasrec.augment.warp import Matrix, Warp, inverse, overlap
from kerasrec.features import keypoint_moves
from kerasrec.features.keypoint_moves import KeypointMoves
from kerasrec.features.labels import check_class_ids

# The per-object field that holds the share of each box still in view. Absent means all of it.
_VISIBLE = "_visible"


class BoxMoves(Objects):
    # The further fields that have one value a box. An example need not have each.
    per_object: dict[str, str]
    # None if it has none, though a plain field or another feature may have their name.
    keypoints: KeypointMoves | None

    def required_keys(self, example: Example) -> list[str]:
        return [self.name, "labels", *(key for key in self.per_object if key in example)]

    def _object_keys(self, example: Example) -> list[str]:
        return self.required_keys(example) + [_VISIBLE] * (_VISIBLE in example)

    def has_points(self, scene: Scene) -> bool:
        return self.keypoints is not None and "keypoints" in scene.example

    def remap_points(self, scene: Scene, origins: np.ndarray, height: int, width: int) -> None:
        if self.keypoints and (points := scene.example.get("keypoints")) is not None:
            scene.example["keypoints"] = self.keypoints.remapped(points, origins, height, width)

    def warp(self, scene: Scene, warp: Warp) -> None:
        example = scene.example
        if self.keypoints and "keypoints" in example:
            example["keypoints"] = self.keypoints.warped(example["keypoints"], warp)
        self.place(scene, *warp.move_boxes(example[self.name].tolist()))
        if "masks" in example:
            masks = PackedMasks.of(example["masks"])
            example["masks"] = masks.warped(warp, scene.height, scene.width)

    def remap(self, scene: Scene, origins: np.ndarray, height: int, width: int) -> None:
        shown = cv2.inRange(origins, (0, 0), (width, height))
        if not shown.any() and np.ptp(scene.image, axis=(0, 1)).any():
            raise ValueError(
                "it changes the values of segmentation masks, so boxes cannot follow it"
            )
        self.remap_points(scene, origins, height, width)
        matrix = _fitted_matrix(origins, shown)
        left, top, across, down = cv2.boundingRect(shown)
        inner = origins[top : top + down, left : left + across]
        upright = (inner[:, :, 0] == inner[:1, :, 0]).all() and (
            inner[..., 1] == inner[:, :1, 1]
        ).all()
        example = scene.example
        boxes = example[self.name].tolist()
        if "masks" in example:
            x, y = (origins[:, :, axis].astype(np.intp) * (shown > 0) for axis in (0, 1))
            masks = PackedMasks.of(example["masks"])
            layers = (layer[y, x] & shown for layer in masks.layers())
            example["masks"] = masks.from_layers(layers, scene.height, scene.width)
        if matrix and upright:
            # Arithmetic keeps fractions of a pixel, and boxes too small to hold a pixel's centre.
            warp = Warp(height, width)
            warp.then((matrix[0], 0, matrix[2], 0, matrix[4], matrix[5]), scene.height, scene.width)
            warp.window = overlap(warp.window, (left, top, left + across, top + down))
            self.place(scene, *warp.move_boxes(boxes))
            return
        zoom = abs(matrix[0] * matrix[4] - matrix[1] * matrix[3]) if matrix else 1
        found, shares = [], []
        for x0, y0, x1, y1 in boxes:
            inside = cv2.inRange(origins, (x0, y0), (x1, y1))
            left, top, across, down = cv2.boundingRect(inside)
            found.append((left, top, left + across, top + down))
            shares.append(min(cv2.countNonZero(inside) / max((x1 - x0) * (y1 - y0) * zoom, 1), 1))
        self.place(scene, found, shares)

    def place(self, scene: Scene, boxes: Sequence[Any], shares: Sequence[float]) -> None:
        example = scene.example
        # NumPy takes far longer to find the shape of nested lists than to read them.
        corners = itertools.chain.from_iterable(boxes)
        example[self.name] = np.fromiter(corners, np.float32, 4 * len(boxes)).reshape(-1, 4)
        if min(shares, default=1) > 0.9999:
            return
        visible = np.array(shares, np.float32)
        if _VISIBLE in example:
            visible *= example[_VISIBLE]
        example[_VISIBLE] = visible
        least = max(scene.rules.min_visibility - 1e-6, 1e-6)
        kept = [
            index
            for index, ((x0, y0, x1, y1), share, seen) in enumerate(
                zip(boxes, shares, visible.tolist(), strict=True)
            )
            # A cut that leaves less than a pixel leaves nothing to learn from.
            if seen >= least and (share > 0.9999 or (x1 - x0 >= 1 and y1 - y0 >= 1))
        ]
        if len(kept) < len(boxes):
            self.select(scene, np.array(kept, np.intp))

    def select(self, scene: Scene, indices: np.ndarray) -> None:
        for key in self._object_keys(scene.example):
            scene.example[key] = scene.example[key][indices]

    def add(self, scene: Scene, others: Sequence[Scene]) -> None:
        parts = [each.example for each in (scene, *others)]
        for part in parts:
            part.setdefault(_VISIBLE, np.ones(len(part[self.name]), np.float32))
        for key in self._object_keys(scene.example):
            join: Any = PackedMasks.joined if key == "masks" else np.concatenate
            scene.example[key] = join([part[key] for part in parts])

    def follows(self, mixing: str) -> bool:
        return True

    def blend(self, scene: Scene, other: Scene, weight: float) -> None:
        self.add(scene, [other])

    def tile(self, scene: Scene, parts: Sequence[tuple[Scene, Tile]]) -> None:
        for part, (left, top, _, _) in parts:
            example = part.example
            example[self.name] = example[self.name] + np.array((left, top) * 2, np.float32)
            if self.has_points(part):
                example["keypoints"] = keypoint_moves.shifted(example["keypoints"], left, top)
            if "masks" in example:
                masks = PackedMasks.of(example["masks"])
                example["masks"] = masks.shifted(top, left, scene.height, scene.width)
        self.add(scene, [part for part, _ in parts[1:]])

    def accept(self, before: Example, after: Example, scene: Scene | None) -> None:
        assert scene is not None
        boxes = np.asarray(after[self.name], np.float32)
        boxes = boxes if boxes.size else boxes.reshape(0, 4)
        if boxes.shape[1:] != (4,):
            raise ValueError(f"{self.name!r} must have shape (n, 4), not {boxes.shape}")
        if not np.isfinite(boxes).all() or (boxes[:, 2:] < boxes[:, :2]).any():
            raise ValueError(f"{self.name!r} must be finite pixel xyxy, with x0 <= x1 and y0 <= y1")
        check_class_ids(after["labels"], 1, len(self.class_names))
        for key in self.required_keys(before)[1:]:
            each = (scene.height, scene.width) if key == "masks" else before[key].shape[1:]
            shape = (len(boxes), *each)
            values = np.asarray(after[key], before[key].dtype)
            if values.shape != shape and (values.size or boxes.size):
                raise ValueError(
                    f"{key!r} has shape {values.shape}, but must have {shape} to go with the boxes "
                    "and the image. Change all of them together"
                )
            after[key] = values.reshape(shape)
        if self.keypoints and "keypoints" in after:
            if self._left_points_behind(before, after, scene):
                raise ValueError(
                    "it changed the image and moved the boxes, but not 'keypoints'. Move them too "
                    "or, if they stay, change the image and the boxes in separate steps"
                )
            points = after["keypoints"]
            after["keypoints"] = self.keypoints.accepted(points, scene.height, scene.width)
        if len(boxes) != len(before[self.name]):
            after.pop(_VISIBLE, None)
        self.place(scene, *Warp(scene.height, scene.width).move_boxes(boxes.tolist()))

    def _left_points_behind(self, before: Example, after: Example, scene: Scene) -> bool:
        points, corner = before["keypoints"], (scene.width, scene.height) * 2
        if not (points.any() and np.array_equal(points, after["keypoints"])):
            return False
        old, new = (np.clip(each[self.name], 0, corner) for each in (before, after))
        return not (
            np.allclose(old, new, atol=0.5)
            or np.array_equal(before[scene.rules.image_key], scene.image)
        )


def _fitted_matrix(origins: np.ndarray, shown: np.ndarray) -> Matrix | None:
    """The affine move nearest to the map, or None if too little of the picture is left to tell."""
    rows, columns = np.nonzero(shown)
    # A prime stride falls evenly on rows and columns.
    stride = 13 if len(rows) > 20_000 else 1
    rows, columns = rows[::stride], columns[::stride]
    points = np.column_stack([columns + 0.5, rows + 0.5, np.ones(len(rows))])
    if len(points) < 3:
        return None
    a, d, b, e, c, f = np.linalg.lstsq(points, origins[rows, columns])[0].ravel().tolist()
    return inverse((a, b, c, d, e, f)) if abs(a * e - b * d) > 1e-9 else None
