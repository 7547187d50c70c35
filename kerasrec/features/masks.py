"""Instance masks, stored as COCO's compressed run lengths. Empty bytes mean no mask."""

import math
import mmap
from collections.abc import Mapping, Sequence
from typing import Any

import cv2
import numpy as np
from pycocotools import mask as coco

from kerasrec.augment.packed_masks import EMPTY, PackedMasks, Patch
from kerasrec.core.errors import brief
from kerasrec.core.problems import Unusable

# pycocotools allocates memory for every fifth of a pixel of an outline.
_LONGEST_OUTLINE = 1_000_000


def encode(
    mask: Any,
    given_size: tuple[int, ...],
    stored_size: tuple[int, ...],
    drawn_size: tuple[float, ...],
) -> bytes:
    """Encodes an array, PNG bytes, a COCO run-length dict, `{"polygons": rings}` or None.

    Sizes are height and width: of the image as it came, as it is stored, and as it was annotated.
    Rings are flat x, y lists, in pixels unless the dict has `"relative": True`.
    """
    if mask is None:
        return b""
    if isinstance(mask, Mapping) and "polygons" in mask:
        frame = (1, 1) if mask.get("relative") else drawn_size
        return _filled(mask["polygons"], np.divide(stored_size, frame)[::-1], stored_size)
    if isinstance(mask, Mapping):
        size = tuple(mask["size"]) if isinstance(mask.get("size"), list | tuple) else ()
        _check_size(size, given_size, drawn_size)
        height, width = map(int, size)
        counts = _compressed(mask.get("counts"), height, width)
        if size == stored_size:
            return counts
        mask = np.array(decode([counts], height, width))[0]
    elif isinstance(mask, bytes):
        mask = cv2.imdecode(np.frombuffer(mask or b"?", np.uint8), cv2.IMREAD_UNCHANGED)
        if mask is None:
            raise Unusable("bad mask", "a mask is not a readable PNG. Export it again.")
        mask = np.atleast_3d(mask)[..., :3].max(axis=2)
    try:
        pixels = (np.asarray(mask) > 0).astype(np.uint8)
    except (TypeError, ValueError):
        raise Unusable("bad mask", f"a mask is {brief(mask)}. Give an array.") from None
    _check_size(pixels.shape, given_size, drawn_size)
    if pixels.shape != stored_size:
        pixels = cv2.resize(pixels, stored_size[::-1], interpolation=cv2.INTER_NEAREST_EXACT)
    return bytes(coco.encode(np.asfortranarray(pixels))["counts"])


def _filled(rings: Any, scale: np.ndarray, size: tuple[int, ...]) -> bytes:
    try:
        # Two points or fewer enclose nothing, and pycocotools would take them for a box.
        given = [np.array(ring, float) for ring in rings]
        points = [ring.reshape(-1, 2) * scale for ring in given if ring.size > 4]
        outline = sum(np.abs(np.diff(ring, axis=0, prepend=0)).sum() for ring in points)
    except (TypeError, ValueError, OverflowError):
        outline = np.nan
    if not outline <= _LONGEST_OUTLINE:
        raise Unusable(
            "bad mask",
            f"a polygon is {brief(rings)}. Give x, y pairs, with an outline of at most "
            f"{_LONGEST_OUTLINE:,} pixels.",
        )
    if not points:
        return b""
    parts = coco.frPyObjects([ring.ravel().tolist() for ring in points], *size)
    return bytes(coco.merge(parts)["counts"])


def _compressed(counts: Any, height: int, width: int) -> bytes:
    if isinstance(counts, str):
        counts = counts.encode(errors="replace")
    if isinstance(counts, bytes) and _covered(counts) == height * width:
        return counts
    are_runs = isinstance(counts, list) and all(isinstance(n, int) and n >= 0 for n in counts)
    if not are_runs or sum(counts) != height * width:
        raise Unusable("bad mask", "a mask's runs do not add up to its size. Export it again.")
    runs = {"counts": counts, "size": [height, width]}
    return bytes(coco.frPyObjects(runs, height, width)["counts"])


def decode(encoded: Sequence[bytes], height: int, width: int) -> PackedMasks:
    return PackedMasks([_patch(counts, height) for counts in encoded], height, width)


def _patch(counts: bytes, height: int) -> Patch:
    """Decodes only what lies within the mask's bounds. Runs go down one column after another."""
    edges = np.cumsum(_runs(counts) if counts else [])
    # The first and the last pixel of each run of ones.
    ends = edges[: len(edges) // 2 * 2].reshape(-1, 2) - (0, 1)
    columns, rows = np.divmod(ends[ends[:, 0] <= ends[:, 1]], height)
    if not len(rows):
        return EMPTY
    wraps = (columns[:, 0] != columns[:, 1]).any()
    top, bottom = (0, height) if wraps else (int(rows.min()), int(rows.max()) + 1)
    left, down = int(columns[0, 0]), bottom - top
    across = int(columns[-1, 1]) + 1 - left
    edges = ((columns - left) * down + rows + (-top, 1 - top)).ravel()
    runs = np.diff(np.concatenate([[0], edges, [across * down]]))
    down_columns = np.repeat(np.arange(len(runs), dtype=np.uint8) & 1, runs)
    bits = np.packbits(cv2.transpose(down_columns.reshape(across, down)), None)
    return Patch(top, left, down, across, bits)


def batch_of(rows: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """Draws each row's `PackedMasks` into a uint8 array of `[rows, *shape]`.

    Nearly all of it is padding. Freshly mapped pages are zero, and take neither time nor memory
    until they are written. They are also aligned, so TensorFlow does not copy them.
    """
    memory = mmap.mmap(-1, len(rows) * math.prod(shape), access=mmap.ACCESS_COPY)
    batch = np.frombuffer(memory, np.uint8).reshape(len(rows), *shape)
    for zeros, masks in zip(batch, rows, strict=True):
        masks.draw(zeros)
    return batch


def _runs(counts: bytes) -> np.ndarray:
    # pycocotools's own decoder trusts the runs, and warns on every call under NumPy 2.
    codes = np.frombuffer(counts, np.uint8).astype(np.int64) - 48
    ends = np.flatnonzero((codes & 0x20) == 0)
    starts = np.concatenate([[0], ends[:-1] + 1])
    shifts = 5 * (np.arange(len(codes)) - np.repeat(starts, ends - starts + 1))
    runs = np.add.reduceat((codes & 0x1F) << shifts, starts)
    runs -= ((codes[ends] & 0x10) > 0) << (shifts[ends] + 5)
    # From the fourth on, each is a difference from the run two places earlier.
    runs[1::2], runs[2::2] = np.cumsum(runs[1::2]), np.cumsum(runs[2::2])
    return np.asarray(runs)


def _covered(counts: bytes) -> int | None:
    try:
        runs = _runs(counts)
    except (ValueError, IndexError):
        return None
    return int(runs.sum()) if runs.min() >= 0 else None


def _check_size(
    found: tuple[Any, ...], expected: tuple[int, ...], drawn: tuple[float, ...]
) -> None:
    if found not in (expected, drawn):
        message = f"a mask has shape {found}, and its image {expected}. Make them agree."
        raise Unusable("bad mask", message)
