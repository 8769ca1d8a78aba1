"""The overlap of two rotated boxes seen from above, and which points lie inside which boxes."""

from typing import Any

import numpy as np
from numba import float32, float64
from numpy.typing import NDArray

from transfusion_py.geometry import Values
from transfusion_py.geometry.boxes import LENGTH, WIDTH, YAW, Boxes, X, Y, Z
from transfusion_py.kernels.jit import helper, kernel, late_kernel, reads

# As in Autoware, the IoU is 0 if an area or the union is below these limits (square metres).
_MIN_AREA = 1e-6
_MIN_UNION = 0.01

_STRIP_M = 2.0  # the plane is cut into strips that each cover this much of x
_STRIPS = 256  # the strip index wraps around at this number, so every x has a strip


@helper
def _clip_polygon(
    polygon: Any, corners: int, axis: int, sign: float, limit: float, out: Any
) -> int:
    """Clip a polygon to the half-plane sign * coordinate <= limit (Sutherland and Hodgman).

    Writes the corners of the result to `out`, and returns their number.
    """
    kept = 0
    for i in range(corners):
        j = i + 1 if i + 1 < corners else 0
        here, there = limit - sign * polygon[i, axis], limit - sign * polygon[j, axis]
        if here >= 0:
            out[kept, 0], out[kept, 1] = polygon[i, 0], polygon[i, 1]
            kept += 1
        if (here > 0 > there) or (here < 0 < there):
            share = here / (here - there)
            for c in range(2):
                out[kept, c] = polygon[i, c] + share * (polygon[j, c] - polygon[i, c])
            kept += 1
    return kept


@kernel(reads(float64), reads(float64))
def compute_intersection_area(a: Values, b: Values) -> float:
    """Compute the area that both boxes cover. Working in `a`'s frame keeps far boxes precise."""
    dx, dy = b[X] - a[X], b[Y] - a[Y]
    reach = (np.sqrt(a[LENGTH] ** 2 + a[WIDTH] ** 2) + np.sqrt(b[LENGTH] ** 2 + b[WIDTH] ** 2)) / 2
    if not dx * dx + dy * dy < reach * reach:
        return 0.0
    x, y = dx * np.cos(a[YAW]) + dy * np.sin(a[YAW]), dy * np.cos(a[YAW]) - dx * np.sin(a[YAW])
    cos, sin = np.cos(b[YAW] - a[YAW]), np.sin(b[YAW] - a[YAW])
    # Each of the four clips adds at most 50 % more corners (4, 6, 9, 13, 19), so 20 rows are enough.
    first, second = np.empty((2, 20, 2))
    for i, (ahead, left) in enumerate(((0.5, 0.5), (-0.5, 0.5), (-0.5, -0.5), (0.5, -0.5))):
        first[i, 0] = x + ahead * b[LENGTH] * cos - left * b[WIDTH] * sin
        first[i, 1] = y + ahead * b[LENGTH] * sin + left * b[WIDTH] * cos
    corners = 4
    for axis in range(2):
        corners = _clip_polygon(first, corners, axis, 1.0, a[LENGTH + axis] / 2, second)
        corners = _clip_polygon(second, corners, axis, -1.0, a[LENGTH + axis] / 2, first)
    twice = 0.0
    for i in range(corners):
        j = i + 1 if i + 1 < corners else 0
        twice += first[i, 0] * first[j, 1] - first[j, 0] * first[i, 1]
    return abs(twice) / 2


@kernel(reads(float64), reads(float64))
def iou_2d(a: Values, b: Values) -> float:
    """Compute the intersection over union of two boxes, seen from above."""
    area_a, area_b, shared = (
        a[LENGTH] * a[WIDTH],
        b[LENGTH] * b[WIDTH],
        compute_intersection_area(a, b),
    )
    union = area_a + area_b - shared
    if min(area_a, area_b, shared) < _MIN_AREA or union < _MIN_UNION:
        return 0.0
    return float(min(1.0, shared / union))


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


@late_kernel(reads(float32, 2), reads(float32, 2), float32)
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
