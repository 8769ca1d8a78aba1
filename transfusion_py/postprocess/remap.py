"""Changes labels by the area of the footprint. For example, a very large car becomes a truck."""

import math

import numpy as np
from numba import float64, uint8
from numpy.typing import NDArray

from transfusion_py.config import Config
from transfusion_py.geometry.boxes import LENGTH, WIDTH
from transfusion_py.kernels.jit import kernel, reads


def build_remapping_rules(config: Config) -> NDArray[np.float64]:
    """Return the three remapping matrices as one array: allowed, minimum area and maximum area.

    In each matrix, the row is the old label and the column is the new one.
    """
    side = math.isqrt(len(config.allow_remapping_by_area_matrix))
    matrices = config.allow_remapping_by_area_matrix, config.min_area_matrix, config.max_area_matrix
    rules = np.array(matrices, np.float64).reshape(3, side, side)
    return np.where(np.isfinite(rules), rules, np.finfo(np.float64).max)


@kernel(reads(float64, 2), reads(uint8), reads(float64, 3))
def remap(
    geometry: NDArray[np.float64], labels: NDArray[np.uint8], rules: NDArray[np.float64]
) -> NDArray[np.uint8]:
    """Return each box's new label: the first that a rule allows for its area, or else its own."""
    allowed, min_area, max_area = rules
    remapped = labels.copy()
    for i, old in enumerate(labels):
        area = np.float32(geometry[i, LENGTH] * geometry[i, WIDTH])
        if old >= len(allowed):
            continue
        for new in range(len(allowed)):
            if allowed[old, new] != 0 and min_area[old, new] <= area <= max_area[old, new]:
                remapped[i] = new
                break
    return remapped
