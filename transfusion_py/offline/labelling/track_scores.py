"""Judges each track as a whole, gives every box of it a score, and selects the labels.

The scores stay on the detector's own scale, so that the user's thresholds keep their meaning with
any model. A false track that comes and goes scores less than its best detections. A frame in which
a lasting object was missed still scores above 0.
"""

from dataclasses import replace

import numpy as np

from transfusion_py.config import Config
from transfusion_py.geometry import Indices, Points, Values
from transfusion_py.geometry.boxes import LENGTH, YAW, Boxes, Z
from transfusion_py.geometry.overlap import count_points
from transfusion_py.offline.labelling.scene import SURE_SCORE, Scene
from transfusion_py.offline.labelling.track_fitting import Track, smooth_values
from transfusion_py.postprocess.postprocessor import iou_nms
from transfusion_py.postprocess.score_thresholds import ScoreThresholds

# A track's score comes from its best detections: as many as there are frames in this time.
_BEST_S = 1.0
# The weight of the mean score over the track's life, in which a miss counts as 0.
_MEAN_SHARE = 0.3
# A factor on the odds of a moving track. Most false tracks are posts and shrubs, which stand still.
_MOVING_ODDS = 2.5
_MOVING_M = 2.0  # A track that travels this far gets half of that bonus.

_NEARBY_S = 0.4
# The weight of the detections just before and after a frame in that frame's score.
_NEARBY_SHARE = 0.3
_MIN_NEARBY = 0.01

_HALF_ODDS_POINTS = 3.5  # a box with this many points has half the odds
# A box is less accurate if it has few points or is far away, even if the object is certain. Each
# pair is the maximum share that a score loses, and the number of points or the range at which it
# loses half of that.
_SPARSE_LOSS, _SPARSE_POINTS = 0.35, 30.0
_FAR_LOSS, _FAR_M = 0.4, 40.0

_GROUND_M = 0.2  # points this close to a box's floor may be the road, and show no object
_SURFACE_M = 0.1  # points lie on an object's surface, so those just outside its box count for it
_TRACK_ODDS_FACTOR = 2.2  # A whole track must have this many times the odds of the score threshold.


def score_track(scene: Scene, track: Track) -> float:
    """Return how likely a track is to be a real object, from 0 to 1."""
    scores, seen = track.detection_scores, np.flatnonzero(track.detection_scores)
    count = min(max(round(_BEST_S / scene.period_s), 2), len(scene.times))
    best = np.sort(scores[seen])[-count:].sum() / count
    mean = scores.sum() / max(seen[-1] - seen[0] + 1, count)
    travel = np.hypot(*np.ptp(track.geometry[seen, :2], axis=0))
    # A track that hops from post to post travels too, but it is often missed on the way.
    steadiness = len(seen) / max(seen[-1] - seen[0] + 1, 2 * count)
    moving = travel**4 / (travel**4 + _MOVING_M**4) * steadiness**2
    score = best ** (1 - _MEAN_SHARE) * mean**_MEAN_SHARE
    return float(_scale_odds(score, 1 + (_MOVING_ODDS - 1) * moving))


def score_frames(scene: Scene, track: Track, track_score: float) -> Values:
    """Return a score for each frame of a track, from the whole track and the detections nearby."""
    weights = np.full(len(track.frames), scene.period_s)
    nearby = smooth_values(
        scene.times[track.frames], track.detection_scores, weights, 1 / _NEARBY_S
    )
    nearby = np.maximum(nearby, _MIN_NEARBY)
    return np.asarray(track_score ** (1 - _NEARBY_SHARE) * nearby**_NEARBY_SHARE)


def discount_sparse_and_far(scores: Values, points: Indices, ranges: Values) -> Values:
    """Lower the scores of boxes that hold few points or are far away. An empty box scores 0."""
    scores = _scale_odds(scores, points**2 / (points**2 + _HALF_ODDS_POINTS**2))
    scores *= 1 - _SPARSE_LOSS * _SPARSE_POINTS / (points + _SPARSE_POINTS)
    return np.asarray(scores * (1 - _FAR_LOSS * ranges**2 / (ranges**2 + _FAR_M**2)))


def _scale_odds(scores: Values, factors: Values) -> Values:
    scores = np.minimum(scores, 0.999)
    return np.asarray(scores * factors / (1 - scores + scores * factors))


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

    def select(self, boxes: Boxes, points: Points) -> Boxes:
        """Return a frame's labels, best first, each with its number of points.

        `boxes` and `points` must be in the same coordinate frame.
        """
        config, bodies = self._config, boxes.geometry.copy()
        bodies[:, Z] += _GROUND_M / 2
        bodies[:, LENGTH:YAW] += 2 * _SURFACE_M, 2 * _SURFACE_M, -_GROUND_M
        on_bodies = count_points(replace(boxes, geometry=bodies), points)
        scores = discount_sparse_and_far(boxes.scores, on_bodies, boxes.ranges)
        # A box without a track, and so without a velocity, passes if it would as a detection.
        lowest = np.minimum(boxes.scores, self._thresholds.look_up(boxes) + 0.001)
        scores = np.where(np.isnan(boxes.velocities[:, 0]), np.maximum(scores, lowest), scores)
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
