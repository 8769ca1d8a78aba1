"""Finds the ground's height, to tell a cloud in the sensor's frame from one in the vehicle's."""

import numpy as np
from numpy.typing import NDArray

from transfusion_py.config import Config

_SQUARE_M = 2
_REACH_M = 24
_LEAST_SQUARES = 30
TOLERANCE_M = 0.9


def ground_height(points: NDArray[np.float32]) -> float | None:
    """A low quantile of the lowest point in each 2 m square nearby. None if too few have one."""
    near = points[(abs(points[:, 0]) < _REACH_M) & (abs(points[:, 1]) < _REACH_M)]
    column, row = ((near[:, axis] + _REACH_M) // _SQUARE_M for axis in (0, 1))
    side = 2 * _REACH_M // _SQUARE_M + 1
    lowest = np.full(side * side, np.inf, np.float32)
    np.minimum.at(lowest, (row * side + column).astype(int), near[:, 2])
    lowest = lowest[np.isfinite(lowest)]
    return float(np.quantile(lowest, 0.35)) if len(lowest) >= _LEAST_SQUARES else None


def ground_advice(height: float, config: Config) -> str | None:
    """What to do if the ground is not near z = 0, where models expect it."""
    if abs(height) <= TOLERANCE_M:
        return None
    x, y, z, *angles = config.mount or (0.0,) * 6
    mount = ",".join(f"{value:g}" for value in (x, y, round(z - height, 1), *angles))
    return (
        f"The ground lies at z = {height:.1f} m, but models expect it near 0: the cloud seems to be "
        f"in the sensor's frame. Use --mount {mount} (mount:={mount} in a launch), "
        "or set model_frame_id to base_link if tf knows the sensor."
    )
