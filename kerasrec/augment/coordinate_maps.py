"""A map of pixel coordinates, which other libraries move as a mask to show where pixels went."""

import numpy as np

# Keeps coordinates apart from any value that a step fills a mask with.
OFFSET = 1024


def coordinate_map(height: int, width: int, *, is_marked: bool = False) -> np.ndarray:
    """Float32 [height, width, 2]: the x and y of each pixel's centre, plus an offset.

    A marked map has a third channel of the offset alone, which shows where a fill was blended in.
    """
    grid = np.full((height, width, 2 + is_marked), OFFSET, np.float32)
    grid[:, :, 0] = np.arange(width) + (OFFSET + 0.5)
    grid[:, :, 1] = np.arange(height)[:, None] + (OFFSET + 0.5)
    return grid
