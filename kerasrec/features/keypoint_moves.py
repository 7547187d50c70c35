"""What steps do to keypoints. A mirror swaps left and right, and what leaves the image is zeros."""

from collections.abc import Sequence
from typing import NamedTuple

import cv2
import numpy as np

from kerasrec.augment.warp import Matrix, Rect, Warp
from kerasrec.core.errors import listed

# How far outside a frame the arithmetic alone may put a point that lies on its edge.
_ROUNDING = 1e-3
# Pixels that cover a frame evenly, in step with no grid.
_SAMPLES = np.arange(1, 2049)[:, None] * (0.7548776662466927, 0.5698402909980532) % 1


class KeypointMoves(NamedTuple):
    """`flip_idx` gives, for each point of a mirrored object, the point that it was."""

    names: Sequence[str]
    flip_idx: Sequence[int] | None

    @property
    def unknown_pairs(self) -> str:
        return (
            "it mirrors the image, and nothing says which keypoints are each other's left and "
            f"right: {listed(self.names, 6)}. Give `flip_idx`, the index of each one's partner "
            "(its own if it has none), as in flip_idx=[0, 2, 1] for a nose and two eyes. It is an "
            "option of `load` for COCO and YOLO, and an attribute of your own builder"
        )

    def warped(self, points: np.ndarray, warp: Warp) -> np.ndarray:
        shown = points[..., 2] > 0
        for matrix, window in (*warp.cuts, (warp.matrix, warp.window)):
            places = _through(matrix, points[..., :2])
            shown &= _within(places, window)
        return self._placed(points, places, shown, warp.matrix, warp.window)

    def remapped(
        self, points: np.ndarray, origins: np.ndarray, height: int, width: int
    ) -> np.ndarray:
        """Follows a move that is known only by the x and y from which each pixel came."""
        has_origin = cv2.inRange(origins, (0, 0), (width, height)) > 0
        frame = (0, 0, origins.shape[1], origins.shape[0])
        columns, rows = (_SAMPLES * frame[2:]).astype(np.intp).T
        sampled = has_origin[rows, columns]
        rows, columns = (
            (rows[sampled], columns[sampled]) if sampled.sum() > 200 else np.nonzero(has_origin)
        )
        pixels = np.column_stack([columns + 0.5, rows + 0.5, np.ones(len(rows))])
        back = np.linalg.lstsq(pixels, origins[rows, columns])[0]
        if len(rows) < 3 or abs(np.linalg.det(back[:2])) < 1e-9:
            return np.zeros_like(points)
        matrix = tuple(cv2.invertAffineTransform(back.T).ravel().tolist())
        error = abs(pixels @ back - origins[rows, columns]).max()
        places, shown = _through(matrix, points[..., :2]), points[..., 2] > 0
        # Taking the nearest pixel's origin is itself off by up to half a pixel.
        if error > 0.75:
            reach = 2 * max(float(np.linalg.norm(back[:2], 2)), 1)
            places[shown] = _searched(points[shown][:, :2], origins, matrix, reach)
        shown &= _within(places, frame, _ROUNDING if error < _ROUNDING else 0.5)
        x, y = np.clip(places[shown], 0, np.subtract(frame[2:], 1)).astype(np.intp).T
        shown[shown] = cv2.dilate(has_origin.view(np.uint8), None)[y, x]
        return self._placed(points, places, shown, matrix, frame)

    def accepted(self, points: np.ndarray, height: int, width: int) -> np.ndarray:
        """Checks what a user's function gave."""
        if not np.isfinite(points[~(points[..., 2] <= 0)]).all():
            raise ValueError("'keypoints' must be finite. Give a lost point a visibility of 0")
        return self.warped(np.nan_to_num(points, posinf=0, neginf=0), Warp(height, width))

    def _placed(
        self, points: np.ndarray, places: np.ndarray, shown: np.ndarray, matrix: Matrix, frame: Rect
    ) -> np.ndarray:
        moved = points.copy()
        moved[..., :2] = places.clip(frame[:2], frame[2:])
        moved[~shown] = 0
        a, b, _, d, e, _ = matrix
        if a * e - b * d > 0:
            return moved
        if self.flip_idx is None:
            raise ValueError(self.unknown_pairs)
        return moved[:, self.flip_idx]


def shifted(points: np.ndarray, left: int, top: int) -> np.ndarray:
    return points + np.array((left, top, 0), np.float32) * (points[..., 2:] > 0)


def _through(matrix: Matrix, places: np.ndarray) -> np.ndarray:
    a, b, c, d, e, f = matrix
    return np.asarray(places @ np.array(((a, d), (b, e)), np.float64) + (c, f))


def _within(places: np.ndarray, frame: Rect, slack: float = _ROUNDING) -> np.ndarray:
    return np.asarray((abs(places - places.clip(frame[:2], frame[2:])) <= slack).all(axis=-1))


def _searched(places: np.ndarray, origins: np.ndarray, matrix: Matrix, reach: float) -> np.ndarray:
    """Where a bent picture shows these places, or -1. `matrix` is its nearest affine move."""
    cells = (places / reach).astype(np.intp) + 1
    is_near = np.zeros(cells.max(axis=0, initial=0)[::-1] + 2, np.uint8)
    is_near[cells[:, 1], cells[:, 0]] = 1
    lookup = origins * np.float32(1 / reach) + np.float32(0.5)
    rows, columns = np.nonzero(
        cv2.remap(cv2.dilate(is_near, None), lookup, None, cv2.INTER_NEAREST)
    )
    pixels, sources = np.column_stack([columns, rows]) + 0.5, origins[rows, columns]
    found = np.full(places.shape, -1.0)
    for index, place in enumerate(places):
        distances = np.hypot(*(sources - place).T)
        if (least := distances.min(initial=np.inf)) <= reach / 2:
            # Each of the nearest pixels says where the place is, from its own origin.
            near = distances <= least + reach / 2
            offset = _through(matrix, place) - _through(matrix, sources[near])
            guesses = pixels[near] + offset
            # A fold shows a place twice.
            agree = abs(guesses - guesses[distances[near].argmin()]).max(axis=1) <= 3
            found[index] = np.median(guesses[agree], axis=0)
    return found
