"""Decides which of the tracks' boxes in a frame become labels, and which of those are doubtful."""

from dataclasses import replace

import numpy as np

from transfusion_py.config import Config
from transfusion_py.geometry.boxes import LENGTH, YAW, Boxes, Z
from transfusion_py.geometry.containment import count_points
from transfusion_py.offline.labelling.scene import SURE_SCORE
from transfusion_py.offline.labelling.track_scores import discount_sparse_and_far
from transfusion_py.postprocess.nms import iou_nms
from transfusion_py.postprocess.score_thresholds import ScoreThresholds
from transfusion_py.preprocess.decode import Rows

_GROUND_M = 0.2  # points this close to a box's floor may be the road, and show no object
_SURFACE_M = 0.1  # points lie on an object's surface, so those just outside its box count for it
_TRACK_ODDS_FACTOR = 2.2  # A whole track must have this many times the odds of the score threshold.
# `crop_points` uses this many cells of 1 m along x and y. The grid wraps around, so it covers any
# position.
_CROP_CELLS = 256


class BoxSelector:
    """Filters boxes by the user's thresholds and by the number of points inside them."""

    def __init__(self, config: Config) -> None:
        self._config, self._thresholds = config, ScoreThresholds(config)
        lowest = self._thresholds.table.min(axis=1)  # each label's lowest threshold at any distance
        self._min_track_scores = (
            _TRACK_ODDS_FACTOR * lowest / (1 + (_TRACK_ODDS_FACTOR - 1) * lowest)
        )

    def may_pass(self, best_score: float) -> bool:
        """Tell whether a track with this best detection is worth fitting."""
        return bool(_TRACK_ODDS_FACTOR * best_score > self._min_track_scores.min())

    def is_real(self, label: int, track_score: float) -> bool:
        """Tell whether a track as a whole passes its class's threshold."""
        return bool(track_score > self._min_track_scores[label])

    def select(self, boxes: Boxes, points: Rows) -> Boxes:
        """Return a frame's labels, best first, each with its number of points.

        `boxes` and `points` must be in the same coordinate frame.
        """
        config, bodies = self._config, boxes.geometry.copy()
        bodies[:, Z] += _GROUND_M / 2
        bodies[:, LENGTH:YAW] += 2 * _SURFACE_M, 2 * _SURFACE_M, -_GROUND_M
        on_bodies = count_points(replace(boxes, geometry=bodies), points)
        scores = discount_sparse_and_far(boxes.scores, on_bodies, boxes.ranges)
        scores = scores.astype(np.float32).astype(float)
        boxes = replace(
            boxes, scores=scores, points=count_points(boxes, points), doubtful=scores < SURE_SCORE
        )
        min_xy, max_xy = np.reshape(config.point_cloud_range, (2, 3))[:, :2]
        is_kept = ((boxes.centres[:, :2] > min_xy) & (boxes.centres[:, :2] < max_xy)).all(axis=1)
        is_kept &= boxes.points >= max(config.min_points_per_box, 1)
        boxes = boxes[is_kept & self._thresholds.find_passing(boxes)]
        boxes = boxes[np.argsort(-boxes.scores, kind="stable")]
        limits = config.iou_nms_search_distance_2d, config.iou_nms_threshold
        return boxes[iou_nms(boxes.geometry, boxes.labels, *limits)]


def crop_points(points: Rows, boxes: Boxes, margin_m: float) -> Rows:
    """Return x, y and z of the points near the boxes: all within the margin, and some more."""
    is_near = np.zeros((_CROP_CELLS, _CROP_CELLS), np.bool_)
    reaches = abs(boxes.rotations()[:, :2, :2]) @ (boxes.sizes[:, :2, None] / 2 + 2 * margin_m)
    firsts, lasts = (np.floor(boxes.centres[:, :2] + s * reaches[:, :, 0]) for s in (-1, 1))
    for (x0, y0), (x1, y1) in zip(firsts.astype(int), lasts.astype(int), strict=True):
        rows, columns = np.arange(x0, x1 + 1) % _CROP_CELLS, np.arange(y0, y1 + 1) % _CROP_CELLS
        is_near[rows[:, None], columns] = True
    with np.errstate(invalid="ignore"):  # a point far beyond any range may land in any cell
        x, y = (np.floor(points[:, axis]).astype(np.int32) & (_CROP_CELLS - 1) for axis in (0, 1))
    return np.ascontiguousarray(points[np.flatnonzero(is_near.take(x * _CROP_CELLS + y)), :3])
