"""Judges each track as a whole, and gives every box of it a score.

The scores stay on the scale of the detector's own, so that the user's thresholds keep their meaning
with any model. A ghost that comes and goes scores less than its best detections, and a frame in
which a lasting object was missed scores more than nothing.
"""

import numpy as np

from transfusion_py.offline.labelling.fusion import Indices, Values
from transfusion_py.offline.labelling.scene import Scene
from transfusion_py.offline.labelling.smoothing import smooth_values
from transfusion_py.offline.labelling.track_fitting import Track

_BEST_S = 1.0  # a track is judged by its best detections, as many as this time has frames
_MEAN_SHARE = 0.3  # and by the mean over its life, in which a miss counts as 0
_MOVING_ODDS = 2.5  # posts and shrubs, which are most ghosts, do not move
_MOVING_M = 2.0  # of travel, at which half of those odds are earned

_NEARBY_S = 0.4
_NEARBY_SHARE = 0.3  # of the detections around a frame, in that frame's score
_LEAST_NEARBY = 0.01

_FEW_POINTS = 3.5  # a box with this many points has half the odds
# Even a sure object's box is less exact where it is poorly seen. These are the most that a score
# loses for few points and for range, and the points and the range at which it loses half of that.
_SPARSE_LOSS, _SPARSE_POINTS = 0.35, 30.0
_FAR_LOSS, _FAR_M = 0.4, 40.0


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
    nearby = np.maximum(nearby, _LEAST_NEARBY)
    return np.asarray(track_score ** (1 - _NEARBY_SHARE) * nearby**_NEARBY_SHARE)


def discount_poor_views(scores: Values, points: Indices, ranges: Values) -> Values:
    """Lower the scores of boxes that hold few points, or are far away. One without points scores 0."""
    scores = _scale_odds(scores, points**2 / (points**2 + _FEW_POINTS**2))
    scores *= 1 - _SPARSE_LOSS * _SPARSE_POINTS / (points + _SPARSE_POINTS)
    return np.asarray(scores * (1 - _FAR_LOSS * ranges**2 / (ranges**2 + _FAR_M**2)))


def _scale_odds(scores: Values, factors: Values) -> Values:
    scores = np.minimum(scores, 0.999)
    return np.asarray(scores * factors / (1 - scores + scores * factors))
