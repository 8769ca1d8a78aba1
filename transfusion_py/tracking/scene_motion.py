"""Estimates how the whole scene moves relative to the sensor, from one frame to the next.

The transform between two frames is called a step. Poses give the step, but the localisation may
jump. Without poses, a turning vehicle shifts all objects together, by metres in one frame. In both
cases the step can be estimated from the objects themselves.

This is not odometry. On a motorway the scene is the other traffic, and not the ground. That does no
harm, because the estimate only serves to match objects and to give velocities relative to the
sensor.
"""

import math

import numpy as np
from numba import float64
from numpy.typing import NDArray

from transfusion_py.geometry import Values
from transfusion_py.geometry.boxes import Boxes
from transfusion_py.geometry.transforms import Transform
from transfusion_py.kernels.jit import kernel, reads, writes
from transfusion_py.tracking.scene_alignment import ANGLE, Alignment, SceneAligner
from transfusion_py.tracking.track_table import (
    ACCELERATION,
    POSITION,
    VELOCITY,
    TrackTable,
    add_process_noise,
    correct_covariance,
    predict_covariance,
)

# Standard deviations of the rates at the start, for x and y (m/s) and the angle (rad/s).
_FIRST_RATES = np.array([12.0, 12.0, 0.3])
# Standard deviations that one second adds to the rates, and to the rates' change.
_ACCELERATION = 0.8
_JERK = 1.5
_TURN_ACCELERATION = 0.05
_TURN_JERK = 0.3
_ACCELERATION_LASTS_S = 1.0
_TURN_LASTS_S = 2.0  # The turn rate decays in this time while no objects can be aligned.

# Standard deviations of a step from poses: x and y in metres, and the angle in radians.
_POSE_ERRORS = np.array([0.02, 0.02, 0.001])
# A step from poses is checked against the objects if it is this far, plus 3 sigma, from the
# prediction.
_MIN_JUMP = np.array([0.15, 0.15, 0.01])
# No vehicle exceeds these limits. Rising and tilting are measured in the vehicle's own frame.
_MAX_SPEED = 100.0  # m/s
_MAX_RISE_SPEED = 5.0  # m/s
_MAX_TILT_RATE = 1.0  # rad/s

_MIN_SUPPORT = 2.5  # With fewer tracks, the scene's motion cannot be told from their own motion.


class SceneMotion:
    """Three Kalman filters: for the scene's shift along x and y, and its turn about the sensor."""

    def __init__(self) -> None:
        # A row for each filter: the last step, its rate, and that rate's change.
        self._means = np.zeros((3, 3))
        self._covariances = _build_covariances(_FIRST_RATES**2)
        self._aligner = SceneAligner()

    @property
    def speed(self) -> float:
        """How fast the scene moves past the sensor, in m/s."""
        return math.hypot(*self._means[:ANGLE, VELOCITY])

    @property
    def speed_error(self) -> float:
        """The standard deviation of the scene's speed, in m/s."""
        return math.sqrt(self._covariances[0, VELOCITY, VELOCITY])

    @property
    def turn_rate(self) -> float:
        """How fast the scene turns about the sensor, in rad/s."""
        return float(self._means[ANGLE, VELOCITY])

    def compute_velocities(self, positions: NDArray[np.complex128]) -> NDArray[np.complex128]:
        """Return the velocities, relative to the sensor, of points that move with the scene."""
        vx, vy, turn_rate = self._means[:, VELOCITY].tolist()
        return complex(vx, vy) + 1j * turn_rate * positions

    def compute_velocity_variances(self, positions: NDArray[np.complex128]) -> Values:
        """Return the variances of `compute_velocities`, each in its most uncertain direction."""
        x, y, turn = self._covariances[:, VELOCITY, VELOCITY].tolist()
        return max(x, y) + turn * np.abs(positions) ** 2

    def find_step(
        self, tracks: TrackTable, detections: Boxes, dt: float, by_poses: Transform | None
    ) -> Transform:
        """Return the transform from the last frame into this one, `dt` seconds later.

        `tracks` are predicted to this time, but still in the last frame. `by_poses` is the transform
        that the poses give, if there are any. It is returned unless the localisation has jumped.
        """
        _predict_filters(self._means, self._covariances, dt)
        expected = self._means[:, POSITION].copy()
        variances = self._covariances[:, POSITION, POSITION].copy()
        if by_poses is None:
            fit = self._aligner.align(tracks, detections, expected, variances, _MIN_SUPPORT)
            return self._accept_fit(fit, dt)

        reported = np.array([*by_poses[:2, 3], math.atan2(by_poses[1, 0], by_poses[0, 0])])
        is_possible = _is_possible_step(by_poses, dt)
        if not is_possible or (abs(reported - expected) > _MIN_JUMP + 3 * variances**0.5).any():
            # Either the localisation has jumped or the vehicle has really moved. Even one object
            # shows which.
            fit = self._aligner.align(tracks, detections, expected, variances, 0.5)
            as_reported = self._aligner.align(tracks, detections, reported, _POSE_ERRORS**2, 0.5)
            if not is_possible or (
                fit and (not as_reported or fit.evidence > as_reported.evidence)
            ):
                return self._accept_fit(fit, dt)
            self._covariances[:, VELOCITY, VELOCITY] += ((reported - expected) / dt) ** 2
        _correct_filters(
            self._means, self._covariances, reported, 1 / (1 / variances + 1 / _POSE_ERRORS**2)
        )
        return by_poses

    def _accept_fit(self, fit: Alignment | None, dt: float) -> Transform:
        """Return the step that was fitted to the objects, or the prediction if `fit` is None."""
        if fit:
            _correct_filters(self._means, self._covariances, fit.step, fit.variances)
        else:
            # The tracks absorb this step's error, so it does not carry over to the next step.
            rate_variances = np.minimum(self._covariances[:, VELOCITY, VELOCITY], _FIRST_RATES**2)
            self._covariances = _build_covariances(rate_variances)
            self._means[:, ACCELERATION] = 0
            self._means[ANGLE, VELOCITY] /= 1 + dt / _TURN_LASTS_S
        x, y, angle = self._means[:, POSITION].tolist()
        cos, sin = math.cos(angle), math.sin(angle)
        return np.array([[cos, -sin, 0, x], [sin, cos, 0, y], [0, 0, 1, 0], [0, 0, 0, 1]])


def _build_covariances(rate_variances: Values) -> Values:
    covariances = np.zeros((3, 3, 3))
    covariances[:, POSITION, POSITION] = _POSE_ERRORS**2
    covariances[:, VELOCITY, VELOCITY] = rate_variances
    return covariances


def _is_possible_step(step: Transform, dt: float) -> bool:
    return bool(
        math.hypot(step[0, 3], step[1, 3]) <= _MAX_SPEED * dt
        and abs(step[2, 3]) <= _MAX_RISE_SPEED * dt
        and math.atan2(math.hypot(step[2, 0], step[2, 1]), step[2, 2]) <= _MAX_TILT_RATE * dt
    )


@kernel(writes(float64, 2), writes(float64, 3), float64)
def _predict_filters(means: Values, covariances: Values, dt: float) -> None:
    fading = 1 / (1 + dt / _ACCELERATION_LASTS_S)
    for axis, mean in enumerate(means):
        mean[POSITION] = dt * (mean[VELOCITY] + dt / 2 * mean[ACCELERATION])
        mean[VELOCITY] += dt * mean[ACCELERATION]
        mean[ACCELERATION] *= fading
        predict_covariance(covariances[axis], dt, fading)
        if axis == ANGLE:
            add_process_noise(covariances[axis], dt, _TURN_ACCELERATION, _TURN_JERK)
        else:
            add_process_noise(covariances[axis], dt, _ACCELERATION, _JERK)


@kernel(writes(float64, 2), writes(float64, 3), reads(float64), reads(float64))
def _correct_filters(means: Values, covariances: Values, step: Values, variances: Values) -> None:
    """Set the steps and their variances to these. The rates follow through their covariances."""
    for axis, covariance in enumerate(covariances):
        before, change = covariance[POSITION, POSITION], step[axis] - means[axis, POSITION]
        for k in range(3):
            means[axis, k] += covariance[k, POSITION] / before * change
        if variances[axis] < before:
            correct_covariance(covariance, before**2 / (before - variances[axis]))
