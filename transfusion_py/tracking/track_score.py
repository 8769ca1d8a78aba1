"""Computes how sure a track is, and decides whether it is published.

The score is a logistic regression on the track's history. It stays on the scale of the detector's
own scores, so that the user's thresholds keep their meaning with any model.
"""

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from transfusion_py.geometry.boxes import Boxes, Label, Values
from transfusion_py.postprocess.score_thresholds import ScoreThresholds
from transfusion_py.tracking.track_table import VELOCITY, TrackTable

# `python -m benchmarks.track_scores --write` fits these on simulated drives.
WEIGHTS = {
    "bias": -1.0,
    "mean_score": 1.07,
    "newest_score": 0.13,
    "score_if_unseen": -0.48,
    "best_score": 0.13,
    "hit_share": 0.07,
    "class_share": 0.68,
    "maturity": 1.06,
    "motion": 1.43,
    "is_unseen": -1.86,
    "unseen_s": -1.54,
}

NEAR_M = 20.0  # within this range, the track of every detection is published

# Any other track must have this many times the odds of its threshold, so that tracking adds no false
# positives. A missed person does more harm than a missed vehicle. The columns are for a track that
# has no detection above the threshold in this frame, and for one that has.
_ODDS_MARGINS = np.array([[15.0, 1.4], [3.0, 1.0]])  # rows: vehicles; people and two-wheelers

_MATURE_S = 0.5  # after this much evidence, `maturity` is a half
_MOVING_SPEED = 0.5  # m/s; at this speed, if it is certain, `motion` is a half
_SUREST = 0.999


def describe_tracks(tracks: TrackTable, speed_variances: Values) -> Values:
    """Return the evidence for the tracks, with a row for each of the WEIGHTS."""
    scores = np.array([tracks["mean_score"], tracks["last_score"], tracks["best_score"]])
    scores = np.minimum(scores, _SUREST)
    mean, newest, best = np.log(scores / (1 - scores))
    votes, unseen_s = tracks["class_votes"], tracks["unseen_s"]
    maturity = tracks["evidence_s"] / (tracks["evidence_s"] + _MATURE_S)
    squared_speeds = abs(tracks["mean"][:, VELOCITY]) ** 2
    # Posts and shrubs, which are most false positives, do not move.
    motion = squared_speeds / (squared_speeds + _MOVING_SPEED**2 + 4 * speed_variances)
    return np.array(
        [
            np.ones(len(tracks)),
            mean,
            newest * (unseen_s == 0),
            mean * (unseen_s > 0),  # a sure track that vanishes is hidden, and a faint one missed
            best,
            tracks["hit_sum"] / tracks["score_weight"],
            votes[np.arange(len(tracks)), tracks["label"]] / votes.sum(axis=1),
            maturity,
            maturity * motion,
            unseen_s > 0,
            unseen_s,
        ]
    )


def compute_scores(evidence: Values) -> Values:
    """Return the scores, from 0 to 1, for what `describe_tracks` gives."""
    return np.asarray(0.5 + 0.5 * np.tanh(list(WEIGHTS.values()) @ evidence / 2))


def choose_published(
    tracks: Boxes, detections: Boxes, rows: NDArray[np.int64], thresholds: ScoreThresholds
) -> NDArray[np.bool_]:
    """Return a mask of the tracks to publish. `rows` has the track of each detection."""
    is_passing, is_detected = thresholds.find_passing(detections), np.zeros(len(tracks), np.intp)
    is_detected[rows[is_passing]] = 1
    margins = _ODDS_MARGINS[(tracks.labels >= Label.MOTORCYCLE).astype(np.intp), is_detected]
    lowered = tracks.scores / (tracks.scores + margins * (1 - tracks.scores))
    is_published = thresholds.find_passing(replace(tracks, scores=lowered))
    is_published[rows[is_passing & (detections.ranges < NEAR_M)]] = True
    return is_published
