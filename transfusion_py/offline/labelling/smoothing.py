"""Smooths a track's values over time, and fills its gaps."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.linalg import solveh_banded

from transfusion_py.offline.labelling.fusion import Values

# This pulls the velocity weakly towards 0, so that a single measurement also gives a path.
_RATE_ERROR = 30.0
_OUTLIER_SIGMAS = 2.0


def smooth_values(times: Values, values: NDArray[Any], weights: Values, drift: float) -> Any:
    """Return values that stay near the measured ones and change slowly.

    This is a Whittaker smoother, which gives what a Kalman smoother would for a random walk.
    `weights` are inverse variances, 0 in a gap. `drift` is the change to expect in one second.
    """
    return _solve(_build_bands(times, weights, drift), values, weights)


def smooth_path(times: Values, positions: Values, weights: Values, acceleration: float) -> Values:
    """Return N x 3 positions that stay near the measured ones, with a velocity that changes slowly.

    `acceleration` is the change of speed to expect in one second. Outliers count for less. Before
    the first measurement and after the last, the path goes on at a constant velocity.
    """
    bands = _build_bands(times, np.zeros(len(times)), _RATE_ERROR)
    rates = 1 / np.diff(times)
    before, after = rates[:-1], rates[1:]
    here, stiffness = -(before + after), 2 / (acceleration**2 * (times[2:] - times[:-2]))
    bands[0, :-2] += stiffness * before**2
    bands[0, 1:-1] += stiffness * here**2
    bands[0, 2:] += stiffness * after**2
    bands[1, :-2] += stiffness * before * here
    bands[1, 1:-1] += stiffness * here * after
    bands[2, :-2] += stiffness * before * after
    penalty, trust = bands[0].copy(), weights
    for _ in range(3):
        bands[0] = penalty + trust
        path = _solve(bands, positions, trust)
        squared_sigmas = weights * ((path - positions)[:, :2] ** 2).sum(axis=1)
        trust = weights / (1 + squared_sigmas / (2 * _OUTLIER_SIGMAS**2))
    return np.asarray(path)


def differentiate(times: Values, positions: Values) -> Values:
    """Return the velocities along a path. They are NaN if it has only one position."""
    if len(times) < 2:
        return np.full_like(positions, np.nan)
    return np.asarray(np.gradient(positions, times, axis=0))


def _build_bands(times: Values, weights: Values, drift: float) -> Values:
    """Return the normal equations of a random walk, as the diagonal and two bands below it."""
    stiffness, bands = 1 / (drift**2 * np.diff(times)), np.zeros((3, len(times)))
    bands[0] = weights
    bands[0, :-1] += stiffness
    bands[0, 1:] += stiffness
    bands[1, :-1] = -stiffness
    return bands


def _solve(bands: Values, values: NDArray[Any], weights: Values) -> Any:
    return solveh_banded(bands, (values.T * weights).T, lower=True, check_finite=False)
