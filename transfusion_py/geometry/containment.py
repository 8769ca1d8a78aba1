"""Which points lie inside which boxes."""

import numpy as np
from numba import float32, float64
from numpy.typing import NDArray

from transfusion_py.geometry.boxes import LENGTH, WIDTH, YAW, Boxes, X, Y, Z
from transfusion_py.kernels.jit import kernel, late_kernel, reads

_STRIP_M = 2.0  # the plane is cut into strips that each cover this much of x
_STRIPS = 256  # the strip index wraps around at this number, so every x has a strip


def count_points(boxes: Boxes, points: NDArray[np.float32]) -> NDArray[np.int64]:
    """Count the points in each upright box, its faces included."""
    rows = np.ascontiguousarray(points, np.float32)
    return _count_points_by_strip(np.ascontiguousarray(boxes.geometry), rows)


@late_kernel(reads(float64, 2), reads(float32, 2))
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


@kernel(reads(float32, 2), reads(float32, 2), float32)
def find_boxes_around(
    places: NDArray[np.float32], boxes: NDArray[np.float32], margin_m: float
) -> NDArray[np.int64]:
    """Return the index of the grown box that each x and y lies deepest in, or -1."""
    found, depths = np.full(len(places), -1), np.ones(len(places), np.float32)
    for b in range(len(boxes)):
        x, y, sin, cos = boxes[b, X], boxes[b, Y], np.sin(boxes[b, YAW]), np.cos(boxes[b, YAW])
        along = np.float32(1 / (boxes[b, LENGTH] / 2 + margin_m))
        across = np.float32(1 / (boxes[b, WIDTH] / 2 + margin_m))
        for i in range(len(places)):
            dx, dy = places[i, X] - x, places[i, Y] - y
            share = max(abs(dx * cos + dy * sin) * along, abs(dy * cos - dx * sin) * across)
            found[i] = b if share < depths[i] else found[i]
            depths[i] = min(share, depths[i])
    return found
