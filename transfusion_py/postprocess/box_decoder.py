"""Turns the network's proposals into boxes. It computes in float32, as the C++ node does."""

import numpy as np
from numba import float32, float64, int64
from numpy.typing import NDArray

from transfusion_py.geometry.boxes import LENGTH, YAW, X, Y
from transfusion_py.kernels.jit import kernel, reads, writes
from transfusion_py.kernels.simd import fma
from transfusion_py.network.spec import OUTPUT_STRIDE

# A proposal beyond these limits is a numerical error. It is dropped, like one that holds NaN.
MAX_SIZE_M = 100.0
MAX_DISTANCE_M = 10_000.0

Tensor = NDArray[np.float32]


@kernel(
    reads(float32, 2),
    reads(float32, 2),
    reads(float32, 2),
    reads(float32),
    reads(float32),
    reads(float64),
    reads(float32, 2),
    writes(float64, 2),
    writes(int64),
    writes(float64),
)
def decode_proposals(
    class_scores: Tensor,
    regressions: Tensor,
    directions: Tensor,
    grid: Tensor,
    yaw_norm_thresholds: Tensor,
    distances: NDArray[np.float64],
    score_thresholds: Tensor,
    geometry: NDArray[np.float64],
    classes: NDArray[np.int64],
    scores: NDArray[np.float64],
) -> int:
    """Decode the proposals that pass the thresholds, and return how many there are.

    They are written to `geometry`, `classes` and `scores`, in the proposals' order. `grid` is the
    minimum x and y of the range, then the pillar's size in x and y. `score_thresholds` has a row
    for each class, and a column for each of the `distances` and one for beyond the last. exp and
    atan2 are computed in float64 and rounded, so that every machine gets the same bits.
    """
    count = 0
    for p in range(class_scores.shape[1]):
        best = 0
        for k in range(1, len(class_scores)):
            if class_scores[k, p] > class_scores[best, p]:
                best = k
        score, sin, cos = class_scores[best, p], directions[0, p], directions[1, p]
        norm = np.sqrt(fma(sin, sin, cos * cos))
        if not (0 < score < np.inf and yaw_norm_thresholds[best] <= norm < np.inf):
            continue
        sane = np.True_
        for axis in range(3):
            centre = regressions[axis, p]
            if axis < 2:
                centre = fma(centre * np.float32(OUTPUT_STRIDE), grid[2 + axis], grid[axis])
            size = np.float32(np.exp(np.float64(regressions[LENGTH + axis, p])))
            geometry[count, axis], geometry[count, LENGTH + axis] = centre, size
            sane &= (abs(centre) <= MAX_DISTANCE_M) & (size > 0) & (size <= MAX_SIZE_M)
        geometry[count, YAW] = np.float32(np.arctan2(np.float64(sin), np.float64(cos)))
        classes[count], scores[count] = best, score
        band, distance = 0, np.hypot(geometry[count, X], geometry[count, Y])
        for limit in distances:
            band += limit <= distance
        if sane and score > score_thresholds[best, band]:
            count += 1
    return count
