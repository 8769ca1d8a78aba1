"""The pillar features and the scatter index of PointPillars, for users who run those layers."""

import numpy as np
from numba import float32, int32
from numpy.typing import NDArray

from transfusion_py.config import Config
from transfusion_py.kernels.jit import late_kernel, reads, writes
from transfusion_py.network.spec import COLUMN, COORS, INPUTS, MAX_PILLARS, POINTS_PER_PILLAR, ROW
from transfusion_py.preprocess.layout import INTENSITY, TIME_LAG
from transfusion_py.preprocess.pillars import Pillars

_FROM_MEAN, _FROM_CENTRE_AGAIN, _FEATURES = 5, 8, 11


def compute_slot_features(pillars: Pillars, config: Config) -> NDArray[np.float32]:
    """Compute 11 features for each point of each pillar.

    They are the offset from the pillar's centre (3), the intensity, the time lag, the offset from
    the mean of its points (3), and the offset from the centre once more (3).
    """
    size = np.array(config.voxel_size)
    first_centre = np.array(config.point_cloud_range[:3]) + size / 2
    features = np.zeros((MAX_PILLARS, POINTS_PER_PILLAR, _FEATURES), np.float32)
    grid = np.array([size, first_centre], np.float32)
    voxels, num_points, coors = (pillars.tensors[name] for name in INPUTS)
    _compute_features(voxels, num_points, coors, grid, features)
    return features


def canvas_index(pillars: Pillars, config: Config) -> NDArray[np.uint32]:
    """Return each grid cell's pillar index in row-major order, or MAX_PILLARS for an empty cell."""
    width, height = config.grid_size
    index = np.full(width * height, MAX_PILLARS, np.uint32)
    coors = pillars.tensors[COORS]
    index[coors[:, ROW] * width + coors[:, COLUMN]] = np.arange(len(coors))
    return index


@late_kernel(
    reads(float32, 3), reads(int32), reads(int32, 2), reads(float32, 2), writes(float32, 3)
)
def _compute_features(
    voxels: NDArray[np.float32],
    num_points: NDArray[np.int32],
    coors: NDArray[np.int32],
    grid: NDArray[np.float32],
    features: NDArray[np.float32],
) -> None:
    for p in range(len(voxels)):
        count = min(num_points[p], POINTS_PER_PILLAR)
        for axis in range(3):
            centre = np.float32(coors[p, COLUMN - axis]) * grid[0, axis] + grid[1, axis]
            total = np.float32(0)
            for slot in range(count):
                total += voxels[p, slot, axis]
            mean = total / np.float32(count)
            for slot in range(count):
                value = voxels[p, slot, axis]
                features[p, slot, axis] = features[p, slot, _FROM_CENTRE_AGAIN + axis] = (
                    value - centre
                )
                features[p, slot, _FROM_MEAN + axis] = value - mean
        for slot in range(count):
            for column in (INTENSITY, TIME_LAG):
                features[p, slot, column] = voxels[p, slot, column]
