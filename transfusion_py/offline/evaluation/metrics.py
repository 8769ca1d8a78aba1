"""The two definitions of average precision, Autoware's and nuScenes', and their greedy matching."""

from dataclasses import dataclass
from typing import Any, NamedTuple, TypedDict

import numpy as np
from numba import float64, int64
from numpy.typing import NDArray
from scipy.sparse import csr_matrix, hstack, identity
from scipy.sparse.csgraph import min_weight_full_bipartite_matching

from transfusion_py.geometry import Indices, Values
from transfusion_py.geometry.boxes import HEIGHT, LENGTH, WIDTH, YAW, Label, X, Y, Z
from transfusion_py.geometry.overlap import compute_intersection_area
from transfusion_py.kernels.jit import helper, kernel, reads

CENTRE_BEV, CENTRE_3D, PLANE, IOU_2D, IOU_3D = range(5)
UNMATCHED = -1


_CORNERS = ((0.5, 0.5), (-0.5, 0.5), (-0.5, -0.5), (0.5, -0.5))

RECALLS = np.linspace(0, 1, 101)
ERROR_DISTANCE_M = 2.0  # errors and the best threshold are taken from the matches at this distance
# AP ignores recalls and precisions up to 0.1. This is the index of recall 0.11 in RECALLS.
_FIRST_RECALL = 11
_MIN_PRECISION = 0.1
_DISTANCES_M = (0.5, 1.0, 2.0, 4.0)


def match(
    found: Values,
    found_groups: Indices,
    truth: Values,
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
def _find_corner(box: Values, i: int) -> tuple[Any, Any]:
    """Return the x and y of corner `i`, counted anticlockwise from the front left."""
    forwards, leftwards = _CORNERS[i % 4]
    ahead, left = forwards * box[LENGTH], leftwards * box[WIDTH]
    cos, sin = np.cos(box[YAW]), np.sin(box[YAW])
    return box[X] + ahead * cos - left * sin, box[Y] + ahead * sin + left * cos


@kernel(reads(float64), reads(float64))
def _measure_plane_distance(found: Values, truth: Values) -> Any:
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
def _compute_shape_cost(a: Values, b: Values, measure: int) -> Any:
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
    found: Values,
    found_groups: Indices,
    truth: Values,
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


class Mode(NamedTuple):
    """A matching mode: a distance or IoU of `matching`, and the thresholds that AP averages."""

    measure: int
    thresholds: tuple[float, ...]


class BestF1(TypedDict):
    """The score threshold with the highest F1, and the precision and recall there."""

    score_threshold: float
    F1: float
    precision: float
    recall: float


@dataclass(frozen=True, eq=False)
class Metric:
    """A definition of AP, with its own limits on the boxes. Its first mode gives the mAP.

    Attributes:
        definition: The definition in words, for the user.
        ranges: The maximum range of each class in metres, indexed by label.
        min_points: The minimum number of points in a true box.
        max_detections: The maximum number of detections per frame.
    """

    name: str
    definition: str
    modes: dict[str, Mode]
    ranges: Values
    is_nuscenes: bool = False
    min_points: int = 0
    max_detections: int | None = None

    def rank_scores(self, scores: Values) -> NDArray[np.int64]:
        """Return the rows by falling score.

        As in nuscenes-devkit, nuScenes' metric puts the later of two equal scores first.
        """
        if self.is_nuscenes:
            return np.argsort(scores, kind="stable")[::-1]
        return np.argsort(-scores, kind="stable")

    def compute_curve(self, credits: Values, hits: NDArray[np.bool_], truth: int) -> Values:
        """Return the precision at RECALLS, for detections by falling score and `truth` true boxes.

        A true positive's credit is 1 for AP. For APH it is less if the heading is wrong.
        """
        if not len(hits):
            return np.zeros_like(RECALLS)
        earned = np.cumsum(credits)
        precision = earned / np.maximum(earned + np.cumsum(~hits), 1e-300)
        if not self.is_nuscenes:
            precision = np.maximum.accumulate(precision[::-1])[::-1]
        return np.interp(RECALLS, earned / truth, precision, right=0)


_NUSCENES_RANGES = np.full(256, 50.0)
_NUSCENES_RANGES[[Label.MOTORCYCLE, Label.BICYCLE, Label.PEDESTRIAN]] = 40.0

METRICS = {
    "autoware": Metric(
        "autoware",
        "AP and APH of autoware_perception_evaluation (with its precision envelope), "
        "by bird's-eye centre distance, averaged over 0.5, 1, 2 and 4 m",
        {
            "center_distance_bev": Mode(CENTRE_BEV, _DISTANCES_M),
            "center_distance": Mode(CENTRE_3D, _DISTANCES_M),
            "plane_distance": Mode(PLANE, (2.0, 4.0)),
            "iou_2d": Mode(IOU_2D, (0.5,)),
            "iou_3d": Mode(IOU_3D, (0.5,)),
        },
        np.full(256, np.inf),
    ),
    "nuscenes": Metric(
        "nuscenes",
        "AP of nuScenes (no precision envelope), "
        "by bird's-eye centre distance, averaged over 0.5, 1, 2 and 4 m",
        {"center_distance_bev": Mode(CENTRE_BEV, _DISTANCES_M)},
        _NUSCENES_RANGES,
        is_nuscenes=True,
        min_points=1,
        max_detections=500,
    ),
}


def compute_ap(curve: Values) -> float:
    """Return the area under a curve above recall 0.1 and precision 0.1, scaled to reach 1."""
    area = np.maximum(curve[_FIRST_RECALL:] - _MIN_PRECISION, 0).mean() / (1 - _MIN_PRECISION)
    return round(float(area), 13)  # so that a perfect result is exactly 1


def compute_ap_influence(hits: NDArray[np.bool_], truth: int) -> Values:
    """Return about how much AP each detection adds, given which of them, best first, are true.

    A true positive adds its own step of recall, and raises the precision of those after it. A false
    positive lowers that. The precision envelope is ignored, so this serves only to estimate noise.
    """
    ranks, found = np.arange(1, len(hits) + 1), np.cumsum(hits)
    precision = found / ranks
    counts = hits & (found >= RECALLS[_FIRST_RECALL] * truth) & (precision > _MIN_PRECISION)
    if not counts.any():
        return np.zeros(len(hits))

    def sum_from_here(values: Values) -> Values:
        return np.cumsum((values * counts / ranks)[::-1])[::-1]

    own_step = np.maximum(precision[np.maximum(ranks - 1, counts.argmax())] - _MIN_PRECISION, 0)
    influence = np.where(hits, own_step + sum_from_here(1 - precision), -sum_from_here(precision))
    return influence / (truth * (1 - _MIN_PRECISION) * (1 - RECALLS[_FIRST_RECALL - 1]))


def compute_mean_error(
    errors: Values, scores: Values, hits: NDArray[np.bool_], truth: int
) -> float:
    """Return nuScenes' mean error of the true positives: a running mean, averaged over recall."""
    if not hits.any():
        return 1.0
    score_at = np.interp(RECALLS, np.cumsum(hits) / truth, scores, right=0)
    running = np.cumsum(errors) / np.arange(1, len(errors) + 1)
    error_at = np.interp(score_at[::-1], scores[hits][::-1], running[::-1])[::-1]
    reached = int(np.flatnonzero(score_at).max(initial=0))
    return float(error_at[_FIRST_RECALL : reached + 1].mean()) if reached >= _FIRST_RECALL else 1.0


def find_best_f1(scores: Values, hits: NDArray[np.bool_], truth: int) -> BestF1 | None:
    """Return the highest F1, or None if there is no true positive.

    The threshold lies halfway to the next lower score.
    """
    if not hits.any():
        return None
    found, kept = np.cumsum(hits), np.arange(1, len(hits) + 1)
    next_lower = np.append(scores[1:], min(scores[-1] * 0.999, scores[-1] - 1e-6))
    f1 = np.where(next_lower < scores, 2 * found / (kept + truth), 0)  # equal scores go together
    best = int(f1.argmax())
    return {
        "score_threshold": float(scores[best] + next_lower[best]) / 2,
        "F1": float(f1[best]),
        "precision": float(found[best] / kept[best]),
        "recall": float(found[best] / truth),
    }


def angle_between(first: Values, second: Values) -> Values:
    """Return the angles between headings, in radians from 0 to pi."""
    return abs((first - second + np.pi) % (2 * np.pi) - np.pi)


def assign_sparsely(gains: csr_matrix) -> tuple[Indices, Indices]:
    """Return the rows and columns of the pairs with the greatest sum of gains, one to one."""
    # The solver matches every row, and reads a weight of 0 as no edge. So all weights are raised by
    # 1, and each row gets a column of its own, which stands for having no partner.
    raised = gains.copy()
    raised.data += 1
    weights = hstack([raised, identity(gains.shape[0])], format="csr")
    rows, columns = min_weight_full_bipartite_matching(weights, maximize=True)
    has_partner = columns < gains.shape[1]
    return rows[has_partner], columns[has_partner]
