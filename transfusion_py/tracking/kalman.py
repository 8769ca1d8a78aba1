"""The steps of a Kalman filter for one axis, whose state is position, velocity and acceleration."""

import numpy as np
from numpy.typing import NDArray

from transfusion_py.kernels.jit import helper
from transfusion_py.tracking.track_table import ACCELERATION, POSITION, VELOCITY

Covariance = NDArray[np.float64]  # 3 x 3


@helper
def predict_covariance(covariance: Covariance, dt: float, fading: float) -> None:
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
def add_process_noise(covariance: Covariance, dt: float, acceleration: float, jerk: float) -> None:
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
def correct_covariance(covariance: Covariance, innovation_variance: float) -> None:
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
