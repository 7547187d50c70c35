"""Follows image sizes through albumentations transforms, to bound the boxes that they make."""

import functools
import itertools
import math
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import numpy as np

from kerasrec.augment import albumentations_facts as facts
from kerasrec.augment.mirrored_tiles import Motion, most_tiles, most_tiles_shrunk_to_fit
from kerasrec.augment.reach import Reach


def reach_after(transform: Any, before: Reach, forced: bool = False) -> Reach:
    """`forced` is for a transform whose parent has chosen it, whatever its own probability."""
    kind = facts.base_kind(transform)
    if not facts.holds_others(transform):
        after = _resized(transform, _copied(transform, before))
    elif kind in ("OneOf", "OneOrOther"):
        after = _any_of(
            before, (reach_after(child, before, True) for child in transform.transforms)
        )
    elif kind in ("SomeOf", "RandomOrder"):
        after = _after_some(transform, before)
    else:
        after = before
        for child in transform.transforms:
            after = reach_after(child, after)
    # These two draw against their probability even when they are chosen.
    is_certain = transform.p >= 1 or (forced and kind not in ("SomeOf", "RandomOrder"))
    return after if is_certain or kind == "OneOrOther" else after.either(before)


def _any_of(before: Reach, choices: Iterable[Reach]) -> Reach:
    return functools.reduce(Reach.either, list(choices) or [before])


def _after_some(transform: Any, before: Reach) -> Reach:
    """Any child may meet any size that the others can leave."""
    met = replace(before, boxes=1)
    results = [reach_after(child, met) for child in transform.transforms]
    for _ in range(transform.n - 1):
        wider = replace(_any_of(met, [met, *results]), boxes=1)
        if wider.guessed_after == met.guessed_after and np.array_equal(wider.sizes, met.sizes):
            break
        met = wider
        results = [reach_after(child, met) for child in transform.transforms]
    copies = sorted((result.boxes for result in results), reverse=True)
    most = math.prod(copies[:1] * transform.n if transform.replace else copies[: transform.n])
    return replace(_any_of(met, results if transform.n else []), boxes=before.boxes * most)


def _copied(leaf: Any, before: Reach) -> Reach:
    kind, name = facts.base_kind(leaf), f"albumentations.{type(leaf).__name__}"
    if kind in ("Mosaic", "RandomGridShuffle"):
        return before.times(math.prod(leaf.grid_yx if kind == "Mosaic" else leaf.grid))
    if not facts.mirrors(leaf):
        return before
    least, most = before.sizes[:, 0], before.sizes[:, 1]
    aspect = ((least[:, 0] / most[:, 1]).min(), (most[:, 0] / least[:, 1]).max())
    needs_size = True
    if kind == "SafeRotate":
        copies: float = most_tiles_shrunk_to_fit(_radians(leaf.limit), aspect)
    elif kind == "Rotate":
        same, still = (1.0, 1.0), (0.0, 0.0)
        motion = Motion(_radians(leaf.limit), same, same, still, still, still, still, aspect)
        copies = most_tiles(motion, one_scale=True, pixel=None)
    elif kind in ("Affine", "ShiftScaleRotate"):
        motion = _motion(leaf, least[:, 0].min(), least[:, 1].min(), aspect)
        copies = most_tiles(motion, leaf.keep_ratio, 1 / least.min() if leaf.fit_output else None)
        in_pixels = any(map(any, (leaf.translate_px or {}).values()))
        needs_size = not motion.is_upright or leaf.fit_output or in_pixels
    else:
        copies = _padded_tiles(leaf, least, most).prod(axis=1).max()
    if math.isinf(copies):
        flat = f"its scale or shear lets {name} flatten an image. Narrow those ranges"
        return before.times(1, flat)
    doubt = None
    if facts.is_users(leaf):
        doubt = f"{name} is a subclass, which may mirror further than {kind}. Use {kind} itself"
    elif needs_size and before.guessed_after:
        doubt = (
            f"how often {name} mirrors an image depends on its size, which is not known after "
            f"{before.guessed_after}. Put a step of one size, such as Resize, between them"
        )
    return before.times(int(copies), doubt)


def _radians(degrees: Iterable[float], sign: int = 1) -> tuple[float, float]:
    return _range(sign * math.radians(each) for each in degrees)


def _range(values: Iterable[float]) -> tuple[float, float]:
    ordered = sorted(values)
    return ordered[0], ordered[-1]


def _motion(leaf: Any, height: float, width: float, aspect: tuple[float, float]) -> Motion:
    """`height` and `width` are the least, for which a shift in pixels goes furthest."""
    scales, shears, shifts = [], [], []
    for axis, side in (("x", width), ("y", height)):
        scales.append(_range([*leaf.scale[axis], *[1] * leaf.balanced_scale]))
        shears.append(_radians(leaf.shear[axis], -1))
        if leaf.translate_px is not None:
            shift = [pixels / side for pixels in leaf.translate_px[axis]]
        else:
            shift = leaf.translate_percent[axis] if leaf.translate_percent else []
        # Shifts are rounded towards 0.
        shifts.append(_range([0, *shift]))
    return Motion._make([_radians(leaf.rotate), *scales, *shears, *shifts, aspect])


def _margins(leaf: Any) -> np.ndarray:
    """Of a `Pad`: (top, left) and (bottom, right)."""
    return np.resize(leaf.padding, 4).reshape(2, 2)[:, ::-1]


def _padded(leaf: Any, sizes: np.ndarray) -> np.ndarray:
    kind = facts.base_kind(leaf)
    if kind == "Pad":
        return sizes + _margins(leaf).sum(axis=0)
    if kind == "Crop":
        return np.maximum(sizes, (leaf.y_max, leaf.x_max))
    if kind != "PadIfNeeded":
        return np.maximum(sizes, (leaf.height, leaf.width))
    divisors = (leaf.pad_height_divisor or 1, leaf.pad_width_divisor or 1)
    return np.maximum(
        np.ceil(sizes / divisors) * divisors, (leaf.min_height or 1, leaf.min_width or 1)
    )


def _padded_tiles(leaf: Any, least: np.ndarray, most: np.ndarray) -> np.ndarray:
    """The most rows and columns of tiles for each range of sizes."""
    kind = facts.base_kind(leaf)
    if kind == "Pad":
        return 1 + np.ceil(_margins(leaf)[:, None] / least).sum(axis=0)
    added = _padded(leaf, least) - least
    if kind == "PadIfNeeded":
        divisors = np.array([leaf.pad_height_divisor or 1, leaf.pad_width_divisor or 1])
        # Just past a multiple, nearly a whole divisor is added.
        added = np.where(most > least + added, np.maximum(added, divisors - 1), added)
    position = leaf.position if kind == "PadIfNeeded" else leaf.pad_position
    if position == "random" or kind == "Crop":
        return 1 + np.ceil(added / least) + (added > 0)
    first = added // 2 if position == "center" else 0
    return 1 + np.ceil(first / least) + np.ceil((added - first) / least)


def _resized(leaf: Any, before: Reach) -> Reach:
    kind, name, sizes = facts.base_kind(leaf), f"albumentations.{type(leaf).__name__}", before.sizes
    if facts.is_users(leaf):
        return before if kind == "ImageOnlyTransform" else before.resized_by(name)
    extent = facts.extent_after(leaf, None, forced=True)
    if extent and extent.exact:
        return before.sized((extent.height, extent.width))
    if kind in ("Pad", "PadIfNeeded"):
        return before.resized(_padded(leaf, sizes))
    if kind in ("LongestMaxSize", "SmallestMaxSize"):
        return before.resized(*_scaled_to(leaf, sizes, np.fmin if "Longest" in kind else np.fmax))
    if kind == "RandomScale":
        # In short stretches, since both sides take the same scale.
        scales = itertools.pairwise(1 + np.linspace(*_range(leaf.scale_limit), 33))
        return before.resized(*(sizes * [[low - 1e-6], [high]] for low, high in scales))
    if kind == "RandomCropFromBorders":
        kept = (1 - leaf.crop_top - leaf.crop_bottom, 1 - leaf.crop_left - leaf.crop_right)
        return before.resized(sizes * (kept, (1, 1)) - [[1], [0]])
    if kind in facts.TRANSPOSING:
        return before.resized(sizes, sizes[:, :, ::-1])
    return before.resized_by(name) if facts.resizes(leaf) and kind != "SafeRotate" else before


def _scaled_to(leaf: Any, sizes: np.ndarray, choose: np.ufunc) -> Iterable[np.ndarray]:
    """A side ends up shortest when it is at its least and the other side at its most."""
    if leaf.max_size is None:
        targets = [np.array(leaf.max_size_hw, float)]
    else:
        targets = [np.array([side, side]) for side in np.ravel(leaf.max_size)]
    others = sizes[:, ::-1, ::-1]
    return (choose(target, sizes * target[::-1] / others) for target in targets)
