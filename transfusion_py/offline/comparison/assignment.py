"""Pairs two detectors' objects in one frame, blind to class and order."""

from collections import defaultdict

import numpy as np
from scipy.optimize import linear_sum_assignment
from scipy.sparse import csr_matrix
from scipy.sparse.csgraph import min_weight_full_bipartite_matching
from scipy.spatial import KDTree

from transfusion_py.geometry.boxes import Boxes
from transfusion_py.offline.evaluation.matching import Indices
from transfusion_py.offline.evaluation.metrics import Values

GATE_M = 2.0

_MOST_DENSE_PAIRS = 300 * 300
_NEIGHBOURS = 24  # that an object of a crowded frame may pair with
_STEPS_PER_M = 10_000  # the sparse solver can stall on costs that differ very little


def assign_boxes(a: Boxes, b: Boxes) -> tuple[Indices, Indices]:
    """The pairs within the gate that make the least sum, where an object alone costs half the gate."""
    if len(a) * len(b) <= _MOST_DENSE_PAIRS:
        return _among_all(a, b)
    equal_a, equal_b = _equal_boxes(a, b)
    rest_a, rest_b = np.delete(np.arange(len(a)), equal_a), np.delete(np.arange(len(b)), equal_b)
    rows, columns = _among_neighbours(a[rest_a], b[rest_b])
    return np.concatenate([equal_a, rest_a[rows]]), np.concatenate([equal_b, rest_b[columns]])


def measure_nearest_distances(a: Boxes, b: Boxes) -> Values:
    """From each centre of `a` to the nearest of `b`, seen from above, up to the gate."""
    gaps, _ = KDTree(_places(b)).query(_places(a), distance_upper_bound=GATE_M)
    return np.asarray(np.minimum(gaps, GATE_M))


def _places(boxes: Boxes) -> Values:
    return boxes.centres[:, :2]


def _traits(boxes: Boxes) -> Values:
    """Objects on one spot are told apart by these, so that order never decides."""
    _, _, z = boxes.centres.T
    return np.column_stack([z, boxes.sizes, boxes.yaws, boxes.scores, boxes.labels])


def _among_all(a: Boxes, b: Boxes) -> tuple[Indices, Indices]:
    steps = _places(a)[:, None] - _places(b)
    gaps = np.hypot(steps[..., 0], steps[..., 1])
    unlike = np.minimum(abs(_traits(a)[:, None] - _traits(b)).sum(axis=2), 100) * 1e-9
    rows, columns = linear_sum_assignment(np.where(gaps <= GATE_M, gaps + unlike, GATE_M + 1e-6))
    near = gaps[rows, columns] <= GATE_M
    return rows[near], columns[near]


def _equal_boxes(a: Boxes, b: Boxes) -> tuple[Indices, Indices]:
    free = defaultdict(list)
    for column, box in enumerate(b):
        free[box].append(column)
    pairs = [(row, free[box].pop()) for row, box in enumerate(a) if free.get(box)]
    rows, columns = np.array(pairs, np.int64).reshape(-1, 2).T
    return rows, columns


def _among_neighbours(a: Boxes, b: Boxes) -> tuple[Indices, Indices]:
    """Memory grows with the objects, not with their pairs. Each of `a` may also stay alone."""
    if not (len(a) and len(b)):
        return np.zeros(0, np.int64), np.zeros(0, np.int64)
    ours, theirs = (np.column_stack([_places(x), 1e-3 * _traits(x)]) for x in (a, b))
    gaps, neighbours = KDTree(theirs).query(ours, _NEIGHBOURS, distance_upper_bound=GATE_M + 1e-4)
    rows, ranks = np.nonzero(np.isfinite(gaps))
    everyone = np.arange(len(a))
    costs_m = np.concatenate([gaps[rows, ranks], np.full(len(a), GATE_M + 1e-3)])
    edges = np.append(rows, everyone), np.append(neighbours[rows, ranks], len(b) + everyone)
    graph = csr_matrix((1 + (costs_m * _STEPS_PER_M).round(), edges))
    rows, columns = min_weight_full_bipartite_matching(graph)
    has_partner = columns < len(b)
    return rows[has_partner], columns[has_partner]
