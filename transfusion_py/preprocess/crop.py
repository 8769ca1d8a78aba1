"""Drops the points that lie on the vehicle itself, for the parameter `ego_crop`."""

from dataclasses import replace

import numpy as np
from numba import float32, float64
from numpy.typing import NDArray

from transfusion_py.geometry.transforms import Transform
from transfusion_py.kernels.jit import kernel, reads, writes
from transfusion_py.preprocess.decode import DecodedCloud, Rows


def crop_ego_points(
    cloud: DecodedCloud, box: tuple[float, ...], network_from_cloud: Transform | None
) -> DecodedCloud:
    """Remove the points inside a box of the network's frame. The rows are changed in place."""
    move = np.eye(4) if network_from_cloud is None else network_from_cloud
    count = _keep_points_outside(cloud.rows, np.ascontiguousarray(move), np.reshape(box, (2, 3)))
    return replace(cloud, rows=cloud.rows[:count])


@kernel(writes(float32, 2), reads(float64, 2), reads(float64, 2))
def _keep_points_outside(rows: Rows, move: Transform, corners: NDArray[np.float64]) -> int:
    count = 0
    for i in range(len(rows)):
        x, y, z = rows[i, 0], rows[i, 1], rows[i, 2]
        inside = True
        for axis in range(3):
            value = move[axis, 0] * x + move[axis, 1] * y + move[axis, 2] * z + move[axis, 3]
            inside &= corners[0, axis] <= value <= corners[1, axis]
        if not inside:
            for column in range(rows.shape[1]):
                rows[count, column] = rows[i, column]
            count += 1
    return count
