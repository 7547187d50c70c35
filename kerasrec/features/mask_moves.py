"""What steps do to a semantic mask. It is never interpolated, and what is uncovered is ignored."""

from collections.abc import Sequence

import numpy as np

from kerasrec.augment.resample import resample
from kerasrec.augment.scene import Dense, Example, Scene, Tile
from kerasrec.augment.warp import Warp
from kerasrec.core.errors import brief, listed


class MaskMoves(Dense):
    class_names: list[str]

    def warp(self, scene: Scene, warp: Warp) -> None:
        mask = scene.example[self.name]
        moved = np.empty((scene.height, scene.width), mask.dtype)
        resample(mask[:, :, None], warp, moved[:, :, None], is_mask=True, uncovered=self.ignore_id)
        scene.example[self.name] = moved

    def remap(self, scene: Scene, origins: np.ndarray, is_shown: np.ndarray) -> None:
        if not is_shown.any() and np.ptp(scene.image, axis=(0, 1)).any():
            raise ValueError("it changes the values of segmentation masks, so they cannot follow")
        mask, (x, y) = scene.example[self.name], origins.astype(np.intp).transpose(2, 0, 1)
        moved = mask[y.clip(0, mask.shape[0] - 1), x.clip(0, mask.shape[1] - 1)]
        moved[~is_shown] = self.ignore_id
        scene.example[self.name] = moved

    def follows(self, mixing: str) -> bool:
        return mixing in ("tile", "paste")

    def tile(self, scene: Scene, parts: Sequence[tuple[Scene, Tile]]) -> None:
        dtype = scene.example[self.name].dtype
        canvas = np.full((scene.height, scene.width), self.ignore_id, dtype)
        for part, (left, top, right, bottom) in parts:
            canvas[top:bottom, left:right] = part.example[self.name]
        scene.example[self.name] = canvas

    def paste(self, scene: Scene, other: Scene, region: tuple[slice, slice], weight: float) -> None:
        mask = scene.example[self.name] = scene.example[self.name].copy()
        mask[region] = other.example[self.name][region]

    def accept(self, before: Example, after: Example, scene: Scene | None) -> None:
        assert scene is not None
        mask, size = np.asarray(after[self.name]), (scene.height, scene.width)
        if mask.dtype.kind not in "buif" or mask.shape not in (size, (*size, 1)):
            found = f"shape {mask.shape}" if mask.ndim else brief(after[self.name])
            raise ValueError(
                f"{self.name!r} has {found}, but must have the image's {size}. Change both together"
            )
        count = len(self.class_names)
        is_valid = ((mask >= 0) & (mask < count)) | (mask == self.ignore_id)
        if mask.dtype.kind == "f":
            is_valid &= mask % 1 == 0
        if not is_valid.all():
            raise ValueError(
                f"{self.name!r} must hold class ids from 0 to {count - 1}, or {self.ignore_id} "
                f"where it is ignored, not {listed(np.unique(mask[~is_valid]).tolist(), 5)}. Move "
                "a mask by nearest neighbour"
            )
        after[self.name] = np.ascontiguousarray(mask.reshape(size), before[self.name].dtype)
