"""Autoware's two kinds of non-maximum suppression (NMS), which remove duplicate boxes.

Both take the boxes sorted with the best first. A box can only remove boxes that come after it.
"""

import numpy as np
from numba import float32, float64, uint8
from numpy.typing import NDArray

from transfusion_py.geometry.boxes import Label, X, Y
from transfusion_py.geometry.overlap import Geometry, iou_2d
from transfusion_py.kernels.jit import kernel, reads

_PEDESTRIAN = int(Label.PEDESTRIAN)


@kernel(reads(float64, 2), float32)
def circle_nms(geometry: Geometry, distance: np.float32) -> NDArray[np.bool_]:
    """Return a mask of the boxes that have no better, kept box of any class within the distance."""
    keep = np.ones(len(geometry), np.bool_)
    x, y = geometry[:, X].astype(np.float32), geometry[:, Y].astype(np.float32)
    for i in range(len(geometry)):
        if keep[i]:
            for j in range(i + 1, len(geometry)):
                dx, dy = x[j] - x[i], y[j] - y[i]
                if dx * dx + dy * dy < distance * distance:
                    keep[j] = False
    return keep


@kernel(reads(float64, 2), reads(uint8), float64, float64)
def iou_nms(
    geometry: Geometry, labels: NDArray[np.uint8], search_distance: float, threshold: float
) -> NDArray[np.bool_]:
    """Return a mask of the boxes that overlap no better box by more than the threshold.

    This is not greedy: a box that was removed still removes others. A pedestrian is compared
    with pedestrians only.
    """
    keep = np.ones(len(geometry), np.bool_)
    for i in range(len(geometry)):
        for j in range(i):
            dx, dy = geometry[j, X] - geometry[i, X], geometry[j, Y] - geometry[i, Y]
            if (
                dx * dx + dy * dy <= search_distance * search_distance
                and (labels[i] == _PEDESTRIAN) == (labels[j] == _PEDESTRIAN)
                and iou_2d(geometry[i], geometry[j]) > threshold
            ):
                keep[i] = False
                break
    return keep
