"""The two definitions of average precision: Autoware's and nuScenes'."""

from dataclasses import dataclass
from typing import NamedTuple, TypedDict

import numpy as np
from numpy.typing import NDArray

from transfusion_py.geometry.boxes import Label
from transfusion_py.offline.evaluation import matching

Values = NDArray[np.float64]

RECALLS = np.linspace(0, 1, 101)
ERROR_DISTANCE_M = 2.0  # errors and the best threshold are taken from the matches at this distance
# AP ignores recalls and precisions up to 0.1. This is the index of recall 0.11 in RECALLS.
_FIRST_RECALL = 11
_MIN_PRECISION = 0.1
_DISTANCES_M = (0.5, 1.0, 2.0, 4.0)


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
            "center_distance_bev": Mode(matching.CENTRE_BEV, _DISTANCES_M),
            "center_distance": Mode(matching.CENTRE_3D, _DISTANCES_M),
            "plane_distance": Mode(matching.PLANE, (2.0, 4.0)),
            "iou_2d": Mode(matching.IOU_2D, (0.5,)),
            "iou_3d": Mode(matching.IOU_3D, (0.5,)),
        },
        np.full(256, np.inf),
    ),
    "nuscenes": Metric(
        "nuscenes",
        "AP of nuScenes (no precision envelope), "
        "by bird's-eye centre distance, averaged over 0.5, 1, 2 and 4 m",
        {"center_distance_bev": Mode(matching.CENTRE_BEV, _DISTANCES_M)},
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
