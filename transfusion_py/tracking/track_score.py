"""Computes a track's score and class, and decides how long it is kept without detections.

The score stays on the scale of the detector's own scores, so that the user's thresholds keep their
meaning with any model. It is the recent mean of the track's detections, in which a miss counts as
0. Its odds are lowered, most of all while the track is new, and are raised if it moves.

The constants here and in the filters were tuned on simulated drives. Real drives only decided how
many false positives to trade for recall.
"""

import numpy as np

from transfusion_py.kernels.jit import helper
from transfusion_py.tracking.motion_filter import combine_variances
from transfusion_py.tracking.track_table import VELOCITY, Track, squared_length

_SCORE_MEMORY_S = 1.2
_MISS_WEIGHT = 0.7  # a miss counts for less than a detection, since the object may be hidden
# The weight of the newest detection in the score, on top of its weight in the mean.
_NEWEST_SHARE = 0.15

# Factors on the odds.
_NEW_ODDS = 0.17
_LASTING_ODDS = 0.7
_HALF_GROWN_S = 2.0  # after this time the factor is halfway between those two
_MOVING_ODDS = 3.0  # posts and shrubs, which are most false positives, do not move
_UNSEEN_FADE_S = 0.08  # the odds fall by a factor of e in this time
_MOVING_SPEED = 0.5  # m/s
# If neither the object nor the sensor moves, the detector repeats its results and its mistakes.
# Such detections count as evidence only for this long.
_MAX_SAME_VIEW_S = 2.0

_CLASS_MEMORY_S = 3.0
_LEAD_TO_CHANGE_CLASS = 2.5  # another class needs this many times the votes

# A track is kept without detections for the minimum time, plus _UNSEEN_PER_SEEN seconds for each
# second in which it was detected, up to the maximum.
_MIN_UNSEEN_S = 0.4
_MAX_UNSEEN_S = 2.0
_UNSEEN_PER_SEEN = 3.0


@helper
def count_frames(dt: float) -> float:
    """Return the weight of a frame `dt` seconds after the last, in frames of a 10 Hz lidar.

    Frames that follow each other closely count less, because they repeat each other.
    """
    return min(dt, 0.2) / 0.1


@helper
def start_score(track: Track, score: float, label: int, oriented: bool) -> None:
    """Give a new track its first detection's score and class."""
    track.score_sum, track.score_weight, track.last_score = score, 1.0, score
    track.mean_score = score
    track.class_votes[label], track.label, track.oriented = score, label, oriented


@helper
def _add_to_mean(track: Track, score: float, weight: float) -> None:
    kept = 1 / (1 + 0.1 * weight / _SCORE_MEMORY_S)
    track.score_sum = kept * track.score_sum + weight * score
    track.score_weight = kept * track.score_weight + weight
    track.mean_score = track.score_sum / track.score_weight


@helper
def count_detection(
    track: Track, score: float, label: int, oriented: bool, dt: float, sensor_speed: float
) -> None:
    """Add a detection to a track's score and to its vote on the class. The speed is in m/s."""
    frames = count_frames(dt)
    _add_to_mean(track, score, frames)
    track.last_score, track.unseen_s = score, 0.0
    track.seen_s += 0.1 * frames
    is_new_view = max(sensor_speed, abs(track.mean[VELOCITY])) > _MOVING_SPEED
    if is_new_view or track.evidence_s < _MAX_SAME_VIEW_S:
        track.evidence_s += 0.1 * frames
    for k in range(len(track.class_votes)):
        track.class_votes[k] /= 1 + dt / _CLASS_MEMORY_S
    track.class_votes[label] += frames * score
    if track.class_votes[label] > _LEAD_TO_CHANGE_CLASS * track.class_votes[track.label]:
        track.label, track.oriented = label, oriented


@helper
def count_miss(track: Track, dt: float) -> None:
    """Note that a frame had no detection for a track."""
    _add_to_mean(track, 0.0, _MISS_WEIGHT * count_frames(dt))
    track.unseen_s += dt


@helper
def compute_score(track: Track) -> float:
    """Return a track's score, from 0 to 1."""
    if track.is_covered:
        return 0.0
    mean = min(track.mean_score + _NEWEST_SHARE * (track.last_score - track.mean_score), 0.999)
    grown = track.evidence_s / (track.evidence_s + _HALF_GROWN_S)
    along, across = combine_variances(track, VELOCITY)
    squared_speed = squared_length(track.mean[VELOCITY])
    moving = squared_speed / (squared_speed + _MOVING_SPEED**2 + 4 * (along + across))
    odds = mean / (1 - mean) * (_NEW_ODDS + grown * (_LASTING_ODDS - _NEW_ODDS))
    odds *= (1 + grown * moving * (_MOVING_ODDS - 1)) * np.exp(-track.unseen_s / _UNSEEN_FADE_S)
    return float(odds / (1 + odds))


@helper
def is_lost(track: Track) -> bool:
    """Tell whether a track has been unseen for too long. An older track is kept for longer."""
    allowed_s = min(_MIN_UNSEEN_S + _UNSEEN_PER_SEEN * track.seen_s, _MAX_UNSEEN_S)
    return bool(track.unseen_s > allowed_s)
