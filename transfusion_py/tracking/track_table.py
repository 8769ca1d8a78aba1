"""The state of all tracks, as one numpy array of records that the kernels share.

With it come the steps of a Kalman filter for one axis: position, velocity and acceleration.

Tracks are kept in the network's frame of the newest cloud. A vector in the ground plane is a complex
number, x + iy, so that multiplying by exp(i * angle) turns it.
"""

from typing import Any

import numba
import numpy as np
from numpy.typing import NDArray

from transfusion_py.geometry import Values
from transfusion_py.geometry.boxes import Label
from transfusion_py.kernels.jit import helper, reads, writes

# The motion models. Each track runs a Kalman filter for each.
STANDING, CRUISING, MANOEUVRING = range(3)
MODELS = 3
# numba would compile a helper once for each plain integer that it is called with.
POSITION, VELOCITY, ACCELERATION = np.arange(3)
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
        ("detected_centre", np.complex128),  # of the latest detection
        # track_update.py
        ("class_votes", np.float64, (len(Label),)),
        ("label", np.uint8),
        ("oriented", np.bool_),  # as `Boxes.oriented`
        ("is_covered", np.bool_),  # True if the track is unseen and a detection overlaps it.
        ("score_sum", np.float64),
        ("hit_sum", np.float64),  # as `score_sum`, if every detection scored 1
        ("score_weight", np.float64),
        ("last_score", np.float64),
        ("mean_score", np.float64),
        ("best_score", np.float64),  # which fades with time
        ("seen_s", np.float64),  # the time in which it has been detected
        # The part of `seen_s` that counts as evidence: see `_count_detection`.
        ("evidence_s", np.float64),
        ("unseen_s", np.float64),  # the time since its last detection
    ],
    align=True,
)
TRACKS_TYPE = writes(numba.from_dtype(TRACK))
# The geometry, the scores and the labels.
DETECTION_TYPES = reads(numba.float64, 2), reads(numba.float64), reads(numba.uint8)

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


@helper
def predict_covariance(covariance: Values, dt: float, fading: float) -> None:
    """Predict a covariance `dt` seconds ahead. The acceleration is multiplied by `fading`."""
    for k in range(3):
        covariance[POSITION, k] += dt * (covariance[VELOCITY, k] + dt / 2 * covariance[2, k])
        covariance[VELOCITY, k] += dt * covariance[ACCELERATION, k]
        covariance[ACCELERATION, k] *= fading
    for k in range(3):
        covariance[k, POSITION] += dt * (covariance[k, VELOCITY] + dt / 2 * covariance[k, 2])
        covariance[k, VELOCITY] += dt * covariance[k, ACCELERATION]
        covariance[k, ACCELERATION] *= fading


@helper
def add_process_noise(covariance: Values, dt: float, acceleration: float, jerk: float) -> None:
    """Add `dt` seconds of white noise in acceleration and in jerk.

    Each is given as the standard deviation that it adds in one second: in m/s, and in m/s².
    """
    a, j = acceleration**2 * dt, jerk**2 * dt
    covariance[0, 0] += a * dt**2 / 3 + j * dt**4 / 20
    covariance[1, 1] += a + j * dt**2 / 3
    covariance[2, 2] += j
    covariance[0, 1] = covariance[1, 0] = covariance[0, 1] + a * dt / 2 + j * dt**3 / 8
    covariance[0, 2] = covariance[2, 0] = covariance[0, 2] + j * dt**2 / 6
    covariance[1, 2] = covariance[2, 1] = covariance[1, 2] + j * dt / 2


@helper
def correct_covariance(covariance: Values, innovation_variance: float) -> None:
    """Shrink a covariance for one measurement of the position."""
    column = covariance[0, 0], covariance[1, 0], covariance[2, 0]
    for i in range(3):
        for k in range(3):
            covariance[i, k] -= column[i] * column[k] / innovation_variance


@helper
def compute_student_density(squared_distance: float, determinant: float) -> float:
    """Return the density of a 2D Student's t distribution with four degrees of freedom.

    Its tails are heavier than a Gaussian's, as those of a detector's errors are.
    """
    return float(1 / (2 * np.pi * np.sqrt(determinant) * (1 + squared_distance / 4) ** 3))
