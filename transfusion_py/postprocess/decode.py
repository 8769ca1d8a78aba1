"""Turns proposals into boxes, in float32."""

import numpy as np
from numba import float32, float64, int64
from numpy.typing import NDArray

from transfusion_py.kernels.jit import kernel, reads, writes
from transfusion_py.kernels.simd import fma

OUTPUT_STRIDE = 4  # pillars to a cell of bbox_pred0
# Beyond these a proposal is a numerical accident, and is dropped with those that hold NaN.
MAX_SIZE_M = 100.0
MAX_DISTANCE_M = 10_000.0

Tensor = NDArray[np.float32]


@kernel(
    reads(float32, 2),
    reads(float32, 2),
    reads(float32, 2),
    reads(float32),
    reads(float32),
    float32,
    writes(float64, 2),
    writes(int64),
    writes(float64),
)
def decode(
    class_scores: Tensor,
    regressions: Tensor,
    directions: Tensor,
    grid: Tensor,
    yaw_norm_thresholds: Tensor,
    score_threshold: np.float32,
    geometry: NDArray[np.float64],
    classes: NDArray[np.int64],
    scores: NDArray[np.float64],
) -> int:
    """Write the proposals that pass, in their own order, and return how many.

    `grid` is the least x and y, then the pillar's size in x and y. exp and atan2 are taken in
    float64 and rounded, so that every machine gets the same bits.
    """
    count = 0
    for p in range(class_scores.shape[1]):
        best = 0
        for k in range(1, len(class_scores)):
            if class_scores[k, p] > class_scores[best, p]:
                best = k
        score, sin, cos = class_scores[best, p], directions[0, p], directions[1, p]
        norm = np.sqrt(fma(sin, sin, cos * cos))
        if not (score_threshold < score < np.inf and yaw_norm_thresholds[best] <= norm < np.inf):
            continue
        sane = np.True_
        for axis in range(3):
            centre = regressions[axis, p]
            if axis < 2:
                centre = fma(centre * np.float32(OUTPUT_STRIDE), grid[2 + axis], grid[axis])
            size = np.float32(np.exp(np.float64(regressions[3 + axis, p])))
            geometry[count, axis], geometry[count, 3 + axis] = centre, size
            sane &= (abs(centre) <= MAX_DISTANCE_M) & (size > 0) & (size <= MAX_SIZE_M)
        geometry[count, 6] = np.float32(np.arctan2(np.float64(sin), np.float64(cos)))
        classes[count], scores[count] = best, score
        count += int(sane)
    return count
