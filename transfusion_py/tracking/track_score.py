"""Computes how sure a track is, and decides whether it is published.

The score is a logistic regression on the track's history. It stays on the scale of the detector's
own scores, so that the user's thresholds keep their meaning with any model.
"""

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from transfusion_py.geometry import Values
from transfusion_py.geometry.boxes import Boxes, Label
from transfusion_py.postprocess.score_thresholds import ScoreThresholds
from transfusion_py.tracking.track_table import VELOCITY, TrackTable

# `python -m benchmarks.track_scores --write` fits these on simulated drives.
WEIGHTS = {
    "bias": -3.7,
    "mean_score": 0.74,
    "newest_score": 0.15,
    "score_if_unseen": -0.63,
    "best_score": 0.26,
    "hit_share": 0.63,
    "class_share": 2.33,
    "maturity": 1.49,
    "motion": 2.61,
    "is_unseen": -2.42,
    "unseen_s": -1.85,
}

NEAR_M = 20.0  # within this range, the track of every detection is published

# Any other track must have this many times the odds of its threshold, so that tracking adds no false
# positives. A missed person does more harm than a missed vehicle. The columns are for a track that
# has just had no detection above the threshold, and for one that has.
_ODDS_MARGINS = np.array([[15.0, 1.4], [2.0, 1.0]])  # rows: vehicles; people and two-wheelers
_BLINK_S = 0.15  # a detection counts for this long, so that one miss makes no track flicker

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
    tracks: TrackTable, boxes: Boxes, thresholds: ScoreThresholds
) -> NDArray[np.bool_]:
    """Return a mask of the tracks to publish. `boxes` has their boxes and scores."""
    was_detected = thresholds.find_passing(replace(boxes, scores=tracks["last_score"]))
    is_detected = was_detected & (tracks["unseen_s"] < _BLINK_S)
    is_small = boxes.labels >= Label.MOTORCYCLE
    margins = _ODDS_MARGINS[is_small.astype(np.intp), is_detected.astype(np.intp)]
    lowered = boxes.scores / (boxes.scores + margins * (1 - boxes.scores))
    return thresholds.find_passing(replace(boxes, scores=lowered))


def find_near(detections: Boxes, thresholds: ScoreThresholds) -> NDArray[np.bool_]:
    """Return a mask of the detections whose tracks are published, whatever their score."""
    return thresholds.find_passing(detections) & (detections.ranges < NEAR_M)
