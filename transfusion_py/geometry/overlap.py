"""The overlap and the IoU of two rotated boxes, seen from above."""

from typing import Any

import numpy as np
from numba import float64
from numpy.typing import NDArray

from transfusion_py.geometry.boxes import LENGTH, WIDTH, YAW, X, Y
from transfusion_py.kernels.jit import helper, kernel, reads

Geometry = NDArray[np.float64]  # a row of `Boxes.geometry`, or several

# As in Autoware, the IoU is 0 if an area or the union is below these limits (square metres).
_MIN_AREA = 1e-6
_MIN_UNION = 0.01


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
def compute_intersection_area(a: Geometry, b: Geometry) -> float:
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
def iou_2d(a: Geometry, b: Geometry) -> float:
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
