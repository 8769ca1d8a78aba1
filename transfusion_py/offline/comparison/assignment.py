"""Pairs two detectors' boxes in one frame by distance, whatever their class and order."""

from collections import defaultdict

import numpy as np
from scipy.optimize import linear_sum_assignment
from scipy.sparse import csr_matrix
from scipy.sparse.csgraph import min_weight_full_bipartite_matching
from scipy.spatial import KDTree

from transfusion_py.geometry.boxes import Boxes
from transfusion_py.offline.evaluation.matching import Indices
from transfusion_py.offline.evaluation.metrics import Values

GATE_M = 2.0  # boxes that lie farther apart are never paired

_MAX_DENSE_PAIRS = 300 * 300  # a frame with more possible pairs uses the sparse solver
_NEIGHBOURS = 24  # the sparse solver pairs a box only with one of this many nearest boxes
_STEPS_PER_M = 10_000  # costs are rounded, because the sparse solver can stall on tiny differences


def assign_boxes(a: Boxes, b: Boxes) -> tuple[Indices, Indices]:
    """Return the paired rows of `a` and of `b`, such that the sum of their distances is smallest.

    A box that stays unpaired adds half of GATE_M to that sum.
    """
    if len(a) * len(b) <= _MAX_DENSE_PAIRS:
        return _assign_densely(a, b)
    equal_a, equal_b = _pair_equal_boxes(a, b)
    rest_a, rest_b = np.delete(np.arange(len(a)), equal_a), np.delete(np.arange(len(b)), equal_b)
    rows, columns = _assign_sparsely(a[rest_a], b[rest_b])
    return np.concatenate([equal_a, rest_a[rows]]), np.concatenate([equal_b, rest_b[columns]])


def measure_nearest_distances(a: Boxes, b: Boxes) -> Values:
    """Return the x-y distance from each box of `a` to the nearest box of `b`, capped at GATE_M."""
    gaps, _ = KDTree(_get_xy(b)).query(_get_xy(a), distance_upper_bound=GATE_M)
    return np.asarray(np.minimum(gaps, GATE_M))


def _get_xy(boxes: Boxes) -> Values:
    return boxes.centres[:, :2]


def _stack_features(boxes: Boxes) -> Values:
    """Return the values that break ties between boxes at the same x and y, whatever their order."""
    _, _, z = boxes.centres.T
    return np.column_stack([z, boxes.sizes, boxes.yaws, boxes.scores, boxes.labels])


def _assign_densely(a: Boxes, b: Boxes) -> tuple[Indices, Indices]:
    steps = _get_xy(a)[:, None] - _get_xy(b)
    gaps = np.hypot(steps[..., 0], steps[..., 1])
    tie_breaks = (
        np.minimum(abs(_stack_features(a)[:, None] - _stack_features(b)).sum(axis=2), 100) * 1e-9
    )
    rows, columns = linear_sum_assignment(
        np.where(gaps <= GATE_M, gaps + tie_breaks, GATE_M + 1e-6)
    )
    near = gaps[rows, columns] <= GATE_M
    return rows[near], columns[near]


def _pair_equal_boxes(a: Boxes, b: Boxes) -> tuple[Indices, Indices]:
    free = defaultdict(list)
    for column, box in enumerate(b):
        free[box[:]].append(column)
    pairs = [(row, free[box[:]].pop()) for row, box in enumerate(a) if free.get(box[:])]
    rows, columns = np.array(pairs, np.int64).reshape(-1, 2).T
    return rows, columns


def _assign_sparsely(a: Boxes, b: Boxes) -> tuple[Indices, Indices]:
    """Assign among each box's nearest neighbours, so that memory does not grow with all pairs.

    Each box of `a` also gets a column of its own, which stands for having no partner.
    """
    if not (len(a) and len(b)):
        return np.zeros(0, np.int64), np.zeros(0, np.int64)
    ours, theirs = (np.column_stack([_get_xy(x), 1e-3 * _stack_features(x)]) for x in (a, b))
    gaps, neighbours = KDTree(theirs).query(ours, _NEIGHBOURS, distance_upper_bound=GATE_M + 1e-4)
    rows, ranks = np.nonzero(np.isfinite(gaps))
    all_rows = np.arange(len(a))
    costs_m = np.concatenate([gaps[rows, ranks], np.full(len(a), GATE_M + 1e-3)])
    edges = np.append(rows, all_rows), np.append(neighbours[rows, ranks], len(b) + all_rows)
    graph = csr_matrix((1 + (costs_m * _STEPS_PER_M).round(), edges))
    rows, columns = min_weight_full_bipartite_matching(graph)
    has_partner = columns < len(b)
    return rows[has_partner], columns[has_partner]
