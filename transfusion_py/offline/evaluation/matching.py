"""Matches detections to ground truth greedily, by centre distance, plane distance or IoU."""

from typing import Any

import numpy as np
from numba import float64, int64
from numpy.typing import NDArray

from transfusion_py.geometry.boxes import HEIGHT, LENGTH, WIDTH, YAW, X, Y, Z
from transfusion_py.geometry.overlap import Geometry, compute_intersection_area
from transfusion_py.kernels.jit import helper, kernel, reads

CENTRE_BEV, CENTRE_3D, PLANE, IOU_2D, IOU_3D = range(5)
UNMATCHED = -1

Indices = NDArray[np.int64]

_CORNERS = ((0.5, 0.5), (-0.5, 0.5), (-0.5, -0.5), (0.5, -0.5))


def match(
    found: Geometry,
    found_groups: Indices,
    truth: Geometry,
    truth_groups: Indices,
    measure: int,
    thresholds: tuple[float, ...],
) -> Indices:
    """Return, for each threshold and each detection, the row of its true box or UNMATCHED.

    In their given order, the detections each take the best true box that is still free and passes
    the threshold. Only boxes of one group, such as a class in a frame, can match.
    """
    order, truth_order = (
        np.argsort(groups, kind="stable") for groups in (found_groups, truth_groups)
    )
    limits = np.array(thresholds, np.float64)
    if measure in (IOU_2D, IOU_3D):  # as costs, of which less is better
        limits = -limits
    grouped = _match_greedily(
        found[order],
        found_groups[order],
        truth[truth_order],
        truth_groups[truth_order],
        measure,
        limits,
    )
    matches = np.empty_like(grouped)
    matches[:, order] = np.append(truth_order, UNMATCHED)[grouped]
    return matches


@helper
def _find_corner(box: Geometry, i: int) -> tuple[Any, Any]:
    """Return the x and y of corner `i`, counted anticlockwise from the front left."""
    forwards, leftwards = _CORNERS[i % 4]
    ahead, left = forwards * box[LENGTH], leftwards * box[WIDTH]
    cos, sin = np.cos(box[YAW]), np.sin(box[YAW])
    return box[X] + ahead * cos - left * sin, box[Y] + ahead * sin + left * cos


@helper
def _measure_plane_distance(found: Geometry, truth: Geometry) -> Any:
    """Return the RMS error at the two corners of the true box that are nearest the origin.

    The corners of the two boxes are paired in the rotation that fits best.
    """
    gaps, ranges = np.empty((4, 4)), np.empty(4)
    for i in range(4):
        x, y = _find_corner(truth, i)
        ranges[i] = np.hypot(x, y)
        for turn in range(4):
            other_x, other_y = _find_corner(found, i + turn)
            gaps[turn, i] = np.hypot(other_x - x, other_y - y)
    best = gaps[gaps.sum(axis=1).argmin()]
    first = ranges.argmin()
    ranges[first] = np.inf
    return np.sqrt((best[first] ** 2 + best[ranges.argmin()] ** 2) / 2)


@helper
def _compute_shape_cost(a: Geometry, b: Geometry, measure: int) -> Any:
    """Return the plane distance, or the negative IoU, so that less is always better."""
    if measure == PLANE:
        return _measure_plane_distance(a, b)
    shared, size_a, size_b = (
        compute_intersection_area(a, b),
        a[LENGTH] * a[WIDTH],
        b[LENGTH] * b[WIDTH],
    )
    if measure == IOU_3D:
        top = min(a[Z] + a[HEIGHT] / 2, b[Z] + b[HEIGHT] / 2)
        bottom = max(a[Z] - a[HEIGHT] / 2, b[Z] - b[HEIGHT] / 2)
        shared *= max(0.0, top - bottom)
        size_a, size_b = size_a * a[HEIGHT], size_b * b[HEIGHT]
    return -shared / (size_a + size_b - shared) if shared > 0 else 0.0


@kernel(reads(float64, 2), reads(int64), reads(float64, 2), reads(int64), int64, reads(float64))
def _match_greedily(
    found: Geometry,
    found_groups: Indices,
    truth: Geometry,
    truth_groups: Indices,
    measure: int,
    limits: NDArray[np.float64],
) -> Indices:
    """Match boxes that are sorted by group. `limits` has the maximum cost for each threshold."""
    matches = np.full((len(limits), len(found)), UNMATCHED)
    taken, costs = np.zeros((len(limits), len(truth)), np.bool_), np.empty(len(truth))
    start, widest = 0, max(limits.max(), 0.0)
    for i in range(len(found)):
        while start < len(truth) and truth_groups[start] < found_groups[i]:
            start += 1
        end = start
        while end < len(truth) and truth_groups[end] == found_groups[i]:
            squared = (found[i, X] - truth[end, X]) ** 2 + (found[i, Y] - truth[end, Y]) ** 2
            sides = found[i, LENGTH] + found[i, WIDTH] + truth[end, LENGTH] + truth[end, WIDTH]
            reach = widest + sides / 2
            if squared > reach * reach:  # as most pairs are
                costs[end] = np.inf
            elif measure in (CENTRE_BEV, CENTRE_3D):
                rise = found[i, Z] - truth[end, Z] if measure == CENTRE_3D else 0.0
                costs[end] = np.sqrt(squared + rise * rise)
            else:
                costs[end] = _compute_shape_cost(found[i], truth[end], measure)
            end += 1
        for t in range(len(limits)):
            min_cost = limits[t]
            for j in range(start, end):
                if costs[j] < min_cost and not taken[t, j]:
                    min_cost, matches[t, i] = costs[j], j
            if matches[t, i] != UNMATCHED:
                taken[t, matches[t, i]] = True
    return matches
