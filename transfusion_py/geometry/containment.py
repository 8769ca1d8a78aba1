"""Counts the points inside boxes."""

import numpy as np
from numba import float32, float64
from numpy.typing import NDArray

from transfusion_py.geometry.boxes import Boxes, X, Y, Z
from transfusion_py.kernels.jit import kernel, reads

_STRIP_M = 2.0  # the plane is cut into strips that each cover this much of x
_STRIPS = 256  # the strip index wraps around at this number, so every x has a strip


def count_points(boxes: Boxes, points: NDArray[np.float32]) -> NDArray[np.int64]:
    """Count the points in each upright box, its faces included."""
    rows = np.ascontiguousarray(points, np.float32)
    return _count_points_by_strip(np.ascontiguousarray(boxes.geometry), rows)


@kernel(reads(float64, 2), reads(float32, 2))
def _count_points_by_strip(
    geometry: NDArray[np.float64], points: NDArray[np.float32]
) -> NDArray[np.int64]:
    """Count the points in each box. A point is tested only against the boxes that touch its strip."""
    listed, lengths = np.empty((_STRIPS, len(geometry)), np.int32), np.zeros(_STRIPS, np.int64)
    reaches, turns = np.empty(len(geometry)), np.empty((len(geometry), 2))
    for i, (x, _, _, length, width, _, yaw) in enumerate(geometry):
        reaches[i], turns[i] = np.hypot(length, width) / 2 + 1e-6, (np.cos(yaw), np.sin(yaw))
        first, last = int((x - reaches[i]) // _STRIP_M), int((x + reaches[i]) // _STRIP_M)
        for strip in range(first, min(last + 1, first + _STRIPS)):
            listed[strip % _STRIPS, lengths[strip % _STRIPS]] = i
            lengths[strip % _STRIPS] += 1
    counts = np.zeros(len(geometry), np.int64)
    for p in range(len(points)):
        strip = int(np.floor(points[p, X] / _STRIP_M)) % _STRIPS
        for k in range(lengths[strip]):
            i = listed[strip, k]
            dy = points[p, Y] - geometry[i, Y]
            if abs(dy) > reaches[i]:
                continue
            x, _, z, length, width, height, _ = geometry[i]
            dx, cos, sin = points[p, X] - x, turns[i, 0], turns[i, 1]
            if (
                abs(dx * cos + dy * sin) <= length / 2
                and abs(dy * cos - dx * sin) <= width / 2
                and abs(points[p, Z] - z) <= height / 2
            ):
                counts[i] += 1
    return counts
