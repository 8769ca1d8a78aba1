"""Kernels that test ground rectangles for overlap, in a world that repeats every `PERIOD`."""

from typing import Any

import numpy as np
from numba import boolean, float64, int64
from numpy.typing import NDArray

from transfusion_py.kernels.jit import helper, kernel, reads, writes
from transfusion_py.offline.simulation.terrain import PERIOD

Array = NDArray[np.float64]


@helper
def _wrap(difference: float) -> Any:
    return difference - PERIOD * np.rint(difference / PERIOD)


@helper
def _measure_gap(pose: Array, half_length: Any, half_width: Any, other: Array, size: Array) -> Any:
    """Return a lower bound on the distance between two rectangles, negative if they overlap."""
    dx, dy = _wrap(other[0] - pose[0]), _wrap(other[1] - pose[1])
    other_length, other_width = size[0] / 2, size[1] / 2
    rough = max(abs(dx), abs(dy)) - half_length - half_width - other_length - other_width
    if rough > 0:
        return rough
    # Two rectangles are apart exactly if one of their four axes separates them.
    cos, sin = abs(np.cos(other[2] - pose[2])), abs(np.sin(other[2] - pose[2]))
    ax, ay, bx, by = np.cos(pose[2]), np.sin(pose[2]), np.cos(other[2]), np.sin(other[2])
    return max(
        abs(dx * ax + dy * ay) - half_length - other_length * cos - other_width * sin,
        abs(dy * ax - dx * ay) - half_width - other_length * sin - other_width * cos,
        abs(dx * bx + dy * by) - other_length - half_length * cos - half_width * sin,
        abs(dy * bx - dx * by) - other_width - half_length * sin - half_width * cos,
    )


@kernel(reads(float64, 2), reads(float64, 2), reads(float64, 3), reads(float64, 2), int64, float64)
def collides(
    trajectory: Array, sizes: Array, others: Array, other_sizes: Array, skip: int, closing_m: float
) -> bool:
    """Return whether an object meets any other one, except number `skip`.

    `trajectory` and `sizes` hold the object's pose and its length and width at each step. `others`
    holds a trajectory for each other object, or one pose if they all stand still. No gap shrinks by
    more than `closing_m` in a step, so the steps in which it cannot close are not tested.
    """
    last = others.shape[1] - 1
    for other in range(len(others)):
        step = len(trajectory) if other == skip else 0
        while step < len(trajectory):
            half_length, half_width = sizes[step, 0] / 2, sizes[step, 1] / 2
            pose = others[other, min(step, last)]
            gap = _measure_gap(trajectory[step], half_length, half_width, pose, other_sizes[other])
            if gap < 0:
                return True
            step += 1 + int(gap / closing_m)
    return False


@kernel(reads(float64, 2), reads(float64, 2), writes(boolean))
def drop_overlapping(poses: Array, sizes: Array, kept: NDArray[np.bool_]) -> None:
    """Clear `kept` for each rectangle that overlaps an earlier one that is kept."""
    for i in range(len(poses)):
        for j in range(i):
            length, width = sizes[i, 0], sizes[i, 1]
            if kept[j] and _measure_gap(poses[i], length / 2, width / 2, poses[j], sizes[j]) < 0:
                kept[i] = False
                break
