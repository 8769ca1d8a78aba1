"""Follows how the whole scene moves past the sensor, from one frame to the next.

With poses that is known, but the localisation may jump. Without poses, a vehicle that turns swings
all objects together, by metres in one frame. In both cases the objects themselves show the step.

This is no odometry. On a motorway the scene is the other traffic, and not the ground. That does no
harm, because the estimate only serves to match objects and to give velocities relative to the sensor.
"""

import math

import numpy as np
from numba import float64
from numpy.typing import NDArray

from transfusion_py.geometry.boxes import Boxes
from transfusion_py.geometry.transforms import Transform
from transfusion_py.kernels.jit import kernel, reads, writes
from transfusion_py.tracking.kalman import add_process_noise, correct_covariance, predict_covariance
from transfusion_py.tracking.scene_alignment import (
    ANGLE,
    PAIR_COLUMNS,
    list_pairs,
    propose_steps,
    refine_step,
)
from transfusion_py.tracking.track_table import ACCELERATION, POSITION, VELOCITY, TrackTable

Values = NDArray[np.float64]

# Standard deviations of the rates at the start, for x and y (m/s) and the angle (rad/s).
_FIRST_RATES = np.array([12.0, 12.0, 0.3])
# Standard deviations that one second adds to the rates, and to the rates' change.
_ACCELERATION = 0.5
_JERK = 1.5
_TURN_ACCELERATION = 0.05
_TURN_JERK = 0.3
_ACCELERATION_LASTS_S = 1.0

_POSE_ERRORS = np.array([0.02, 0.02, 0.001])  # of one step, in metres and radians
_LEAST_JUMP = np.array([0.15, 0.15, 0.01])
# What no vehicle does. Rising and tilting are measured in the vehicle's own frame.
_MOST_SPEED = 100.0  # m/s
_MOST_RISE_SPEED = 5.0  # m/s
_MOST_TILT_RATE = 1.0  # rad/s

_LANDMARKS = 40  # the surest tracks; more would cost time and add little
_MOST_PAIRS = 6000
_LEAST_SUPPORT = 2.5  # fewer tracks cannot tell the scene's motion from their own
_SEARCH_FROM_M = 0.5  # the step's standard deviation from which several starts are tried
_SEARCH_STARTS = 40
_BLURS = np.array([0.012, 0.005, 0.002, 0.0, 0.0])  # radians


class SceneMotion:
    """Three Kalman filters: for the scene's shift along x and y, and for its turn about the sensor."""

    def __init__(self) -> None:
        self._means = np.zeros(
            (3, 3)
        )  # a row for each: the last step, its rate, and the rate's change
        self._covariances = np.zeros((3, 3, 3))
        self._covariances[:, POSITION, POSITION] = _POSE_ERRORS**2
        self._covariances[:, VELOCITY, VELOCITY] = _FIRST_RATES**2
        self._pairs = np.empty((_MOST_PAIRS, PAIR_COLUMNS))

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
        """Return the variances of `compute_velocities`, in the direction in which they are greatest."""
        x, y, turn = self._covariances[:, VELOCITY, VELOCITY].tolist()
        return max(x, y) + turn * np.abs(positions) ** 2

    def find_step(
        self, tracks: TrackTable, detections: Boxes, dt: float, by_poses: Transform | None
    ) -> Transform:
        """Return the transform from the last frame into this one, `dt` seconds later.

        `tracks` are predicted to this time, but still in the last frame. `by_poses` is the transform
        that the poses give, if there are any. It is returned unless the localisation has jumped.
        """
        _predict(self._means, self._covariances, dt)
        expected = self._means[:, POSITION].copy()
        variances = self._covariances[:, POSITION, POSITION].copy()
        if by_poses is None:
            step, step_variances, _ = self._align(tracks, detections, expected, variances)
        else:
            reported = np.array([*by_poses[:2, 3], math.atan2(by_poses[1, 0], by_poses[0, 0])])
            is_possible = _is_possible_step(by_poses, dt)
            if is_possible and (abs(reported - expected) < _LEAST_JUMP + 3 * variances**0.5).all():
                self._accept_pose(reported)
                return by_poses
            step, step_variances, likelihood = self._align(tracks, detections, expected, variances)
            if (
                is_possible
                and self._align(tracks, detections, reported, _POSE_ERRORS**2)[2] >= likelihood
            ):
                self._covariances[:, VELOCITY, VELOCITY] += (reported - expected) ** 2 / dt**2
                self._accept_pose(reported)
                return by_poses
        _correct(self._means, self._covariances, step, step_variances)
        x, y, cos, sin = step[0], step[1], math.cos(step[ANGLE]), math.sin(step[ANGLE])
        return np.array([[cos, -sin, 0, x], [sin, cos, 0, y], [0, 0, 1, 0], [0, 0, 0, 1]])

    def _accept_pose(self, step: Values) -> None:
        variances = 1 / (1 / self._covariances[:, POSITION, POSITION] + 1 / _POSE_ERRORS**2)
        _correct(self._means, self._covariances, step, variances)

    def _align(
        self, tracks: TrackTable, detections: Boxes, expected: Values, variances: Values
    ) -> tuple[Values, Values, float]:
        """Return the step near `expected` that the objects show, its variances and its likelihood."""
        merits = tracks["score_sum"] / (1 + 10 * tracks["unseen_s"])
        landmarks = np.argsort(-merits, kind="stable")[:_LANDMARKS]
        columns, errors = (
            (detections.geometry, detections.scores, detections.labels),
            variances**0.5,
        )
        pairs = self._pairs[
            : list_pairs(tracks, landmarks, *columns, expected, errors, self._pairs)
        ]
        starts = [expected.copy()]
        if errors[:ANGLE].max() > _SEARCH_FROM_M:
            starts += list(propose_steps(pairs, expected[ANGLE], _SEARCH_STARTS))
        best = expected, variances, 0.0
        for step in starts:
            refined = np.empty(3)
            likelihood, support = refine_step(pairs, expected, variances, step, refined, _BLURS)
            if support >= _LEAST_SUPPORT and likelihood > best[2]:
                best = step, refined, likelihood
        return best


def _is_possible_step(step: Transform, dt: float) -> bool:
    return bool(
        math.hypot(step[0, 3], step[1, 3]) <= _MOST_SPEED * dt
        and abs(step[2, 3]) <= _MOST_RISE_SPEED * dt
        and math.atan2(math.hypot(step[2, 0], step[2, 1]), step[2, 2]) <= _MOST_TILT_RATE * dt
    )


@kernel(writes(float64, 2), writes(float64, 3), float64)
def _predict(means: Values, covariances: Values, dt: float) -> None:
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
def _correct(means: Values, covariances: Values, step: Values, variances: Values) -> None:
    """Set the steps and their variances to these. The rates follow through their covariances."""
    for axis, covariance in enumerate(covariances):
        before, change = covariance[POSITION, POSITION], step[axis] - means[axis, POSITION]
        for k in range(3):
            means[axis, k] += covariance[k, POSITION] / before * change
        if variances[axis] < before:
            correct_covariance(covariance, before**2 / (before - variances[axis]))
