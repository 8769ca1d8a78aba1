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
_FIRST_RECALL = 11
_LEAST_PRECISION = 0.1
_DISTANCES_M = (0.5, 1.0, 2.0, 4.0)


class Mode(NamedTuple):
    """A way to match, with the thresholds over which AP is averaged."""

    measure: int
    thresholds: tuple[float, ...]


class BestF1(TypedDict):
    """The working point at which precision and recall are best together."""

    score_threshold: float
    F1: float
    precision: float
    recall: float


@dataclass(frozen=True, eq=False)
class Metric:
    """A definition. Its first mode gives the headline."""

    name: str
    definition: str
    modes: dict[str, Mode]
    ranges: Values  # by label
    is_nuscenes: bool = False
    min_points: int = 0
    max_detections: int | None = None

    def ranking(self, scores: Values) -> NDArray[np.int64]:
        """Best first. nuscenes-devkit puts the later of two equal scores first."""
        if self.is_nuscenes:
            return np.argsort(scores, kind="stable")[::-1]
        return np.argsort(-scores, kind="stable")

    def curve(self, credits: Values, hits: NDArray[np.bool_], truth: int) -> Values:
        """Precision at RECALLS. Each ranked detection earns a credit: 1 for AP, less for APH."""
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


def average_precision(curve: Values) -> float:
    """The area above recall 0.1 and precision 0.1, scaled to reach 1."""
    area = np.maximum(curve[_FIRST_RECALL:] - _LEAST_PRECISION, 0).mean() / (1 - _LEAST_PRECISION)
    return round(float(area), 13)  # so that a perfect result is exactly 1


def mean_error(errors: Values, scores: Values, hits: NDArray[np.bool_], truth: int) -> float:
    """nuScenes' mean of the hits' errors: a running mean, averaged over the recalls reached."""
    if not hits.any():
        return 1.0
    score_at = np.interp(RECALLS, np.cumsum(hits) / truth, scores, right=0)
    running = np.cumsum(errors) / np.arange(1, len(errors) + 1)
    error_at = np.interp(score_at[::-1], scores[hits][::-1], running[::-1])[::-1]
    reached = int(np.flatnonzero(score_at).max(initial=0))
    return float(error_at[_FIRST_RECALL : reached + 1].mean()) if reached >= _FIRST_RECALL else 1.0


def best_f1(scores: Values, hits: NDArray[np.bool_], truth: int) -> BestF1 | None:
    """The best F1, and a score_threshold that gives it: halfway to the next lower score."""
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
    """The angle between headings, from 0 to pi."""
    return abs((first - second + np.pi) % (2 * np.pi) - np.pi)
