"""The state of all tracks, as one numpy array of records that the kernels share.

Tracks are kept in the network's frame of the newest cloud. A vector in the ground plane is a complex
number, x + iy, so that multiplying by exp(i * angle) turns it.
"""

from typing import Any

import numba
import numpy as np
from numpy.typing import NDArray

from transfusion_py.geometry.boxes import Label
from transfusion_py.kernels.jit import helper, writes

# The motion models. Each track runs a Kalman filter for each.
STANDING, CRUISING, MANOEUVRING = range(3)
MODELS = 3
POSITION, VELOCITY, ACCELERATION = range(3)
ALONG, ACROSS = range(2)  # a track's own axes

TRACK = np.dtype(
    [
        ("id", np.int64),  # NO_ID until the track is first published
        # motion_filter.py
        ("means", np.complex128, (MODELS, 3)),  # position, velocity and acceleration
        # their covariances, along and across the heading
        ("covariances", np.float64, (MODELS, 2, 3, 3)),
        ("model_weights", np.float64, (MODELS,)),  # probabilities, which sum to 1
        ("mean", np.complex128, (3,)),  # the weighted mean of the models
        # box_filter.py
        ("heading", np.complex128),  # of length 1
        ("yaw_rate", np.float64),  # rad/s; always 0 for a person
        ("yaw_variance", np.float64),
        ("yaw_rate_variance", np.float64),
        ("yaw_covariance", np.float64),  # between the yaw and its rate
        # The votes for this end as the front, minus the votes for the other end.
        ("front_votes", np.float64),
        ("z", np.float64),
        ("size", np.float64, (3,)),
        ("size_weight", np.float64),
        # track_score.py
        ("class_votes", np.float64, (len(Label),)),
        ("label", np.uint8),
        ("oriented", np.bool_),  # as `Boxes.oriented`
        ("is_covered", np.bool_),  # True if the track is unseen and a better detection overlaps it.
        ("score_sum", np.float64),
        ("score_weight", np.float64),
        ("last_score", np.float64),
        ("mean_score", np.float64),
        ("seen_s", np.float64),  # the time in which it has been detected
        # The part of `seen_s` that counts as evidence: see `count_detection`.
        ("evidence_s", np.float64),
        ("unseen_s", np.float64),  # the time since its last detection
    ],
    align=True,
)
TRACKS_TYPE = writes(numba.from_dtype(TRACK))

Track = Any  # one record
TrackTable = NDArray[Any]

_PEDESTRIAN = int(Label.PEDESTRIAN)


@helper
def is_pedestrian(track: Track) -> bool:
    """Tell whether a track is a person, who can move in any direction whichever way they face."""
    return bool(track.label == _PEDESTRIAN)


@helper
def squared_length(vector: complex) -> float:
    """Return x² + y²."""
    return vector.real**2 + vector.imag**2
