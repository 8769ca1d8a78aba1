"""Estimates where a track is and how it moves, with interacting multiple models (IMM).

Three Kalman filters run in parallel, for an object that stands, that cruises, and that manoeuvres
(brakes, starts or turns). Each is weighted by how well it has predicted the detections. So a parked
car gets no velocity from the noise of its boxes, and a braking car is still followed closely.

Each filter treats the axes along and across the track's heading separately, because a vehicle's
motion and its boxes' errors are both much greater along the heading.
"""

import numpy as np
from numba import float64
from numpy.typing import NDArray

from transfusion_py.geometry.transforms import Transform
from transfusion_py.kernels.jit import helper, kernel
from transfusion_py.tracking.track_table import (
    ACCELERATION,
    ACROSS,
    ALONG,
    CRUISING,
    MANOEUVRING,
    MODELS,
    POSITION,
    STANDING,
    TRACKS_TYPE,
    VELOCITY,
    Track,
    TrackTable,
    add_process_noise,
    compute_student_density,
    correct_covariance,
    is_pedestrian,
    predict_covariance,
    squared_length,
)

Variances = tuple[float, float]  # along and across the heading

# How often an object changes from one model to another, in 1/s.
_START_RATE = 0.05
_STOP_RATE = 1.0  # at low speed
_MANOEUVRE_RATE = 0.3
_CALM_RATE = 0.5
_STOP_SPEED = 0.7  # m/s; an object that is much faster does not stop within one frame

# The process noise, as the standard deviations that one second adds. So an acceleration is given
# as a change of speed (m/s), and a jerk as a change of acceleration (m/s²).
_STANDING_DRIFT = 0.06  # m; a box's centre wanders as the view of the object changes
_CRUISING_ACCELERATION = 0.2  # m/s
_VEHICLE_JERK = 2.5  # m/s²
_VEHICLE_SIDE_JERK_PER_SPEED = 0.3  # m/s² for each m/s; a vehicle cannot turn on the spot
_PEDESTRIAN_ACCELERATION = 1.0  # m/s
_ACCELERATION_LASTS_S = 1.0

# Standard deviations of a standing object's speed and acceleration, if it starts to move now.
_START_SPEED = 0.3  # m/s
_START_ACCELERATION = 1.5  # m/s²

# The initial state of a new track. The speeds are standard deviations, in m/s.
_NEW_STANDING = 0.6  # the probability that it stands
_NEW_VEHICLE_SPEED = 8.0
# The model MANOEUVRING starts with this, so that it can follow oncoming traffic on a motorway.
_NEW_FAST_SPEED = 25.0
_NEW_SIDE_SPEED = 1.0
_NEW_PEDESTRIAN_SPEED = 1.2

_OUTLIER_FROM = 4.0  # the squared Mahalanobis distance from which a detection counts for less


@helper
def _get_initial_speed_error(track: Track, model: int, axis: int) -> float:
    """Return the standard deviation of a new track's speed, for a model that moves."""
    if is_pedestrian(track):
        return _NEW_PEDESTRIAN_SPEED
    if axis == ACROSS:
        return _NEW_SIDE_SPEED
    return _NEW_FAST_SPEED if model == MANOEUVRING else _NEW_VEHICLE_SPEED


@helper
def start_motion(track: Track, position: complex, noise: Variances, speed_error: float) -> None:
    """Start a new track's filters. `speed_error` is the uncertainty of the ego speed, in m/s."""
    for model in range(MODELS):
        track.means[model, POSITION] = position
        track.model_weights[model] = _NEW_STANDING if model == STANDING else (1 - _NEW_STANDING) / 2
        for axis in range(2):
            covariance = track.covariances[model, axis]
            covariance[POSITION, POSITION] = noise[axis]
            if model != STANDING:
                covariance[VELOCITY, VELOCITY] = _get_initial_speed_error(track, model, axis) ** 2
            if model == MANOEUVRING:
                covariance[VELOCITY, VELOCITY] += speed_error**2
    track.mean[POSITION] = position


@helper
def _combine_models(track: Track) -> None:
    """Set the track's mean from its models."""
    for k in range(3):
        track.mean[k] = 0
        for model in range(MODELS):
            track.mean[k] += track.model_weights[model] * track.means[model, k]


@helper
def _find_change_rate(track: Track, old: int, new: int) -> float:
    """Return how often such an object changes from the old model to the new one, in 1/s."""
    if old == STANDING:
        return _START_RATE if new == MANOEUVRING else 0.0
    if new == STANDING:
        return _STOP_RATE / (1 + squared_length(track.means[old, VELOCITY]) / _STOP_SPEED**2) ** 2
    return _MANOEUVRE_RATE if new == MANOEUVRING else _CALM_RATE


@helper
def _mix_models(track: Track, mixed: Track, dt: float, flows: NDArray[np.float64]) -> None:
    """Do the IMM mixing step: write to `mixed` each model's blend of the models' states."""
    for old in range(MODELS):
        flows[old, old] = track.model_weights[old]
        for new in range(MODELS):
            if new != old:
                chance = min(_find_change_rate(track, old, new) * dt, 0.4)
                flows[old, new] = chance * track.model_weights[old]
                flows[old, old] -= flows[old, new]
    for new in range(MODELS):
        weight = flows[0, new] + flows[1, new] + flows[2, new]
        mixed.model_weights[new] = weight
        for k in range(3):
            mixed.means[new, k] = 0
            for old in range(MODELS):
                mixed.means[new, k] += flows[old, new] / weight * track.means[old, k]
        into, source, turn = mixed.covariances, track.covariances, track.heading.conjugate()
        for old in range(MODELS):
            share = flows[old, new] / weight
            gaps = (
                (track.means[old, POSITION] - mixed.means[new, POSITION]) * turn,
                (track.means[old, VELOCITY] - mixed.means[new, VELOCITY]) * turn,
                (track.means[old, ACCELERATION] - mixed.means[new, ACCELERATION]) * turn,
            )
            for i in range(3):
                for k in range(3):
                    along = share * (source[old, ALONG, i, k] + gaps[i].real * gaps[k].real)
                    across = share * (source[old, ACROSS, i, k] + gaps[i].imag * gaps[k].imag)
                    into[new, ALONG, i, k] = along + (into[new, ALONG, i, k] if old else 0.0)
                    into[new, ACROSS, i, k] = across + (into[new, ACROSS, i, k] if old else 0.0)


@helper
def _predict_model(track: Track, model: int, dt: float, half_turn: complex) -> None:
    """Predict one model `dt` seconds ahead. `half_turn` is the track's rotation in half of it."""
    mean, fading = track.means[model], 0.0
    if model == MANOEUVRING:
        fading = 1 / (1 + dt / _ACCELERATION_LASTS_S)
    else:
        mean[ACCELERATION] = 0
    if model == STANDING:
        mean[VELOCITY] = 0
    mean[VELOCITY] *= half_turn
    mean[POSITION] += dt * (mean[VELOCITY] + dt / 2 * mean[ACCELERATION])
    mean[VELOCITY] = mean[VELOCITY] * half_turn + dt * mean[ACCELERATION]
    mean[ACCELERATION] *= fading * half_turn * half_turn
    for axis in range(2):
        covariance = track.covariances[model, axis]
        if model != MANOEUVRING:  # the terms that this model holds at 0 have no variance
            for k in range(VELOCITY if model == STANDING else ACCELERATION, 3):
                for i in range(3):
                    covariance[i, k] = covariance[k, i] = 0
        covariance[POSITION, POSITION] += _STANDING_DRIFT**2 * dt
        if model == STANDING:
            covariance[VELOCITY, VELOCITY] = _START_SPEED**2
            covariance[ACCELERATION, ACCELERATION] = _START_ACCELERATION**2
            continue
        acceleration, jerk = _CRUISING_ACCELERATION, 0.0
        if model == MANOEUVRING and is_pedestrian(track):
            acceleration = _PEDESTRIAN_ACCELERATION
        elif model == MANOEUVRING:
            jerk = _VEHICLE_JERK
            if axis == ACROSS:
                speed = np.sqrt(squared_length(mean[VELOCITY]))
                jerk = min(jerk, _VEHICLE_SIDE_JERK_PER_SPEED * (1 + speed))
        predict_covariance(covariance, dt, fading)
        add_process_noise(covariance, dt, acceleration, jerk)


@kernel(TRACKS_TYPE, float64)
def predict_motion(tracks: TrackTable, dt: float) -> TrackTable:
    """Return the tracks `dt` seconds later, in the frame that they were in."""
    predicted, flows = tracks.copy(), np.empty((MODELS, MODELS))
    for i in range(len(tracks)):
        _mix_models(tracks[i], predicted[i], dt, flows)
        half_turn = np.exp(0.5j * tracks[i].yaw_rate * dt)
        for model in range(MODELS):
            _predict_model(predicted[i], model, dt, half_turn)
        _combine_models(predicted[i])
    return predicted


def transform_tracks(tracks: TrackTable, transform: Transform) -> None:
    """Transform the tracks in place into another frame that is nearly level."""
    turn = complex(transform[0, 0] + transform[1, 1], transform[1, 0] - transform[0, 1])
    turn /= abs(turn)
    old = tracks["mean"][:, POSITION]
    x, y, z = transform[:3, :3] @ (old.real, old.imag, tracks["z"]) + transform[:3, 3:]
    shift = x + 1j * y - old * turn
    for name in ("heading", "means", "mean"):
        tracks[name] *= turn
    tracks["means"][:, :, POSITION] += shift[:, None]
    tracks["mean"][:, POSITION] += shift
    tracks["z"] = z


@helper
def shift_track(track: Track, shift: complex) -> None:
    """Move a track's centre without giving it a velocity."""
    for model in range(MODELS):
        track.means[model, POSITION] += shift
    track.mean[POSITION] += shift


@helper
def _compare_with_model(
    track: Track, model: int, position: complex, noise: Variances
) -> tuple[complex, float, float]:
    """Return the innovation along the track's axes, its squared Mahalanobis distance and density."""
    gap = (position - track.means[model, POSITION]) * track.heading.conjugate()
    along = track.covariances[model, ALONG, POSITION, POSITION] + noise[ALONG]
    across = track.covariances[model, ACROSS, POSITION, POSITION] + noise[ACROSS]
    squared_distance = gap.real**2 / along + gap.imag**2 / across
    return gap, squared_distance, compute_student_density(squared_distance, along * across)


@helper
def compute_density(track: Track, position: complex, noise: Variances) -> float:
    """Return how likely a track's detection is to lie at this position, per m²."""
    density = 0.0
    for model in range(MODELS):
        density += (
            track.model_weights[model] * _compare_with_model(track, model, position, noise)[2]
        )
    return density


@helper
def correct_motion(track: Track, position: complex, noise: Variances) -> None:
    """Update a track's filters, and their weights, with a measured position."""
    total = compute_density(track, position, noise)
    for model in range(MODELS):
        gap, squared_distance, density = _compare_with_model(track, model, position, noise)
        # No weight reaches zero, from which a model could never come back.
        track.model_weights[model] = track.model_weights[model] * density / total + 1e-12
        distrust = max(1.0, squared_distance / _OUTLIER_FROM)
        along, across = track.covariances[model, ALONG], track.covariances[model, ACROSS]
        along_variance = along[POSITION, POSITION] + distrust * noise[ALONG]
        across_variance = across[POSITION, POSITION] + distrust * noise[ACROSS]
        for k in range(3):
            track.means[model, k] += track.heading * complex(
                along[k, POSITION] / along_variance * gap.real,
                across[k, POSITION] / across_variance * gap.imag,
            )
        correct_covariance(along, along_variance)
        correct_covariance(across, across_variance)
    total = track.model_weights[STANDING] + track.model_weights[CRUISING]
    total += track.model_weights[MANOEUVRING]
    for model in range(MODELS):
        track.model_weights[model] /= total
    _combine_models(track)


@helper
def combine_variances(track: Track, k: np.int64) -> Variances:
    """Return the variances of the POSITION or the VELOCITY over all models."""
    along = across = 0.0
    for model in range(MODELS):
        gap = (track.means[model, k] - track.mean[k]) * track.heading.conjugate()
        along += track.model_weights[model] * (track.covariances[model, ALONG, k, k] + gap.real**2)
        across += track.model_weights[model] * (
            track.covariances[model, ACROSS, k, k] + gap.imag**2
        )
    return along, across
