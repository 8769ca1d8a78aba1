"""Judges each track as a whole, and gives every box of it a score.

The scores stay on the detector's own scale, so that the user's thresholds keep their meaning with
any model. A false track that comes and goes scores less than its best detections. A frame in which
a lasting object was missed still scores above 0.
"""

import numpy as np

from transfusion_py.offline.labelling.fusion import Indices, Values
from transfusion_py.offline.labelling.scene import Scene
from transfusion_py.offline.labelling.smoothing import smooth_values
from transfusion_py.offline.labelling.track_fitting import Track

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
