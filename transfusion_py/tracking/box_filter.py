"""Estimates a track's heading, size and z, and turns a detection into a position measurement."""

import numpy as np

from transfusion_py.geometry import Values
from transfusion_py.geometry.boxes import LENGTH, WIDTH, YAW, X, Y, Z
from transfusion_py.kernels.jit import helper
from transfusion_py.tracking.motion_filter import (
    Variances,
    combine_variances,
    shift_track,
)
from transfusion_py.tracking.track_table import (
    ACROSS,
    POSITION,
    VELOCITY,
    Track,
    is_pedestrian,
    squared_length,
)

# The standard deviation of a confident detection's centre is a constant plus a share of its size.
_CENTRE_ERROR_M = 0.04
_CENTRE_ERROR_PER_M = 0.022
# This share of the difference between the detection's and the track's size adds to that error.
_SIZE_MISMATCH_ERROR = 0.2
_LOW_SCORE_ERROR = 0.3  # the variances double at about this score
# How far a box's near faces are trusted over its centre when its size is wrong, from 0 to 1.
_NEAR_FACE = 0.5

# Standard deviations of headings, in radians.
_VEHICLE_YAW_ERROR = 0.06
_PEDESTRIAN_YAW_ERROR = 0.6
_STANDING_YAW_DRIFT = 0.03  # in one second
_MOVING_YAW_DRIFT = 0.04
_PEDESTRIAN_YAW_DRIFT = 0.4
_SLIP = 0.15  # between the heading and the direction of travel

_YAW_RATE_DRIFT = 0.2  # rad/s in one second
_TURNING_SPEED = 2.0  # m/s; a slower vehicle turns less
_TURN_LASTS_S = 4.0

_MAX_FRONT_VOTES = 10.0
_VOTES_TO_TURN_ROUND = 2.0
_MOTION_VOTE = 2.0
_REVERSING_SPEED = 2.0  # m/s; a faster vehicle is taken to drive forwards
_WALKING_SPEED = 0.5  # m/s

_SIZE_MEMORY_S = 1.5
_Z_MEMORY_S = 0.15


@helper
def start_box(track: Track, detection: Values, score: float) -> None:
    """Give a new track its first detection's box."""
    track.heading = np.exp(1j * detection[YAW])
    track.yaw_variance = _find_yaw_noise(track, score)
    track.front_votes = track.size_weight = score
    track.detected_centre, track.z = complex(detection[X], detection[Y]), detection[Z]
    for k in range(3):
        track.size[k] = detection[LENGTH + k]


@helper
def _find_yaw_noise(track: Track, score: float) -> float:
    error = _PEDESTRIAN_YAW_ERROR if is_pedestrian(track) else _VEHICLE_YAW_ERROR
    return error**2 * (1 + _LOW_SCORE_ERROR / (score + 0.01))


@helper
def _find_centre_shift(track: Track, longer: float, wider: float) -> complex:
    """Return how far a box's centre moves if the box grows while its visible faces stay fixed."""
    away = track.mean[POSITION] * track.heading.conjugate()
    along = min(max(away.real / track.size[0], -1.0), 1.0) * longer
    across = min(max(away.imag / track.size[1], -1.0), 1.0) * wider
    return complex(_NEAR_FACE / 2 * complex(along, across) * track.heading)


@helper
def measure_position(track: Track, detection: Values, score: float) -> tuple[complex, Variances]:
    """Return where a detection puts the track's centre, and that measurement's variances.

    A lidar sees an object's near faces, and the detector guesses the rest. So a box that is too long
    has its centre too far away, which must not look like motion.
    """
    longer, wider = detection[LENGTH] - track.size[0], detection[WIDTH] - track.size[1]
    centre = complex(detection[X], detection[Y]) - _find_centre_shift(track, longer, wider)
    factor = 1 + _LOW_SCORE_ERROR / (score + 0.01)
    along = factor * (_CENTRE_ERROR_M + _CENTRE_ERROR_PER_M * track.size[0]) ** 2
    across = factor * (_CENTRE_ERROR_M + _CENTRE_ERROR_PER_M * track.size[1]) ** 2
    along += (_SIZE_MISMATCH_ERROR * longer) ** 2
    across += (_SIZE_MISMATCH_ERROR * wider) ** 2
    return centre, (along, across)


@helper
def predict_heading(track: Track, dt: float) -> None:
    """Predict a track's heading and yaw rate `dt` seconds ahead. Only moving vehicles turn."""
    drift, agility = _PEDESTRIAN_YAW_DRIFT, 0.0
    if not is_pedestrian(track):
        agility = min(squared_length(track.mean[VELOCITY]) / _TURNING_SPEED**2, 1.0)
        drift = _STANDING_YAW_DRIFT + _MOVING_YAW_DRIFT * agility
    fading = 1 / (1 + dt / (0.1 + agility * _TURN_LASTS_S))
    track.heading *= np.exp(1j * track.yaw_rate * dt)
    track.yaw_rate *= fading
    track.yaw_variance += dt * (2 * track.yaw_covariance + dt * track.yaw_rate_variance + drift**2)
    track.yaw_covariance = fading * (track.yaw_covariance + dt * track.yaw_rate_variance)
    track.yaw_rate_variance = (
        fading**2 * track.yaw_rate_variance + agility * _YAW_RATE_DRIFT**2 * dt
    )


@helper
def _correct_yaw_axis(track: Track, direction: complex, noise: float) -> float:
    """Update the heading with a direction whose sign is ignored. Return the cosine between them."""
    relative = direction * track.heading.conjugate()
    gap = np.arctan2(relative.imag if relative.real >= 0 else -relative.imag, abs(relative.real))
    distrust = max(1.0, gap**2 / (track.yaw_variance + noise) / 4)
    variance = track.yaw_variance + distrust * noise
    gain, rate_gain = track.yaw_variance / variance, track.yaw_covariance / variance
    track.heading *= np.exp(1j * gain * gap)
    track.yaw_rate += rate_gain * gap
    track.yaw_rate_variance -= rate_gain * track.yaw_covariance
    track.yaw_covariance *= 1 - gain
    track.yaw_variance *= 1 - gain
    return float(np.cos(gap) if relative.real >= 0 else -np.cos(gap))


@helper
def correct_heading(
    track: Track, detection: Values, score: float, frames: float, is_over_ground: bool
) -> None:
    """Update the heading with a detection, and with the direction of travel.

    The box's axis is filtered. Which end is the front is decided by vote, because detectors often
    mistake it. `frames` is this detection's weight, in frames of a 10 Hz lidar.
    """
    votes = score * _correct_yaw_axis(
        track, np.exp(1j * detection[YAW]), _find_yaw_noise(track, score)
    )
    # Without poses, a slower car on a motorway may seem to drive backwards.
    if is_over_ground or is_pedestrian(track):
        velocity, variances = track.mean[VELOCITY], combine_variances(track, VELOCITY)
        min_speed = _WALKING_SPEED if is_pedestrian(track) else _REVERSING_SPEED
        squared_speed = squared_length(velocity)
        if squared_speed > min_speed**2 + 2 * (variances[0] + variances[1]):
            noise = _SLIP**2 + variances[ACROSS] / squared_speed
            votes += _MOTION_VOTE * _correct_yaw_axis(track, velocity, noise)
    track.front_votes = min(track.front_votes + frames * votes, _MAX_FRONT_VOTES)
    if track.front_votes < -_VOTES_TO_TURN_ROUND:
        track.heading, track.front_votes = -track.heading, -track.front_votes


@helper
def correct_size(track: Track, detection: Values, score: float, dt: float) -> None:
    """Update the track's size and z. Detections with higher scores count for more."""
    track.size_weight = track.size_weight / (1 + dt / _SIZE_MEMORY_S) + score
    gain = score / track.size_weight
    longer, wider = detection[LENGTH] - track.size[0], detection[WIDTH] - track.size[1]
    shift_track(track, _find_centre_shift(track, gain * longer, gain * wider))
    for k in range(3):
        track.size[k] += gain * (detection[LENGTH + k] - track.size[k])
    track.detected_centre = complex(detection[X], detection[Y])
    since_s = dt + track.unseen_s
    track.z += max(gain, since_s / (since_s + _Z_MEMORY_S)) * (detection[Z] - track.z)
