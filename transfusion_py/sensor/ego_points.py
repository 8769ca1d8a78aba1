"""Finds the returns from the sensor's own vehicle, and the `ego_crop` that removes them.

Those returns stay in place while the street goes by. So do the returns of a car that drives along
at the same speed, so the steady points are split into clusters, and each is judged by its position.
"""

from collections.abc import Iterator, Sequence

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from transfusion_py.geometry import Points
from transfusion_py.geometry.transforms import Transform, apply

_VOXEL_M = 0.25
_MIN_CLOUDS = 5
_STEADY_SHARE = 0.5  # a voxel is steady if this share of the clouds has a point in it
_MIN_HEIGHT_M, _MAX_RANGE_M = 0.4, 30.0
_SCENE_FROM_M = 6.0  # points beyond this range belong neither to the vehicle nor to cars next to it
# If a larger share of those distant points is steady, the vehicle is standing still.
_MAX_STEADY_SCENE = 0.3
_MARGIN_M = 0.3

# In metres from the frame's origin, which is under the sensor or the rear axle.
_VEHICLE_EXTENT_M = (4.5, 1.5, 4.5)  # along x and y to either side, and up
_CORE_M = 1.5  # a steady cluster that comes this near is part of the vehicle
_MAX_OVERHANG_M = 2.7  # a boot begins no further back than this
_MAX_DECK_HEIGHT_M = 0.5  # a bonnet or a boot is low and flat, where another car shows a whole face


def suggest_ego_crop(
    clouds: Sequence[Points], level_from_crop: Transform | None = None
) -> tuple[float, ...] | None:
    """Return an `ego_crop` for a sensor's level clouds, whose ground lies at z = 0.

    `level_from_crop` leads from the frame of `ego_crop` into that of the clouds, if they differ.
    The result is None if the sensor does not see its vehicle, or if the vehicle stands still.
    """
    if len(clouds) < _MIN_CLOUDS:
        return None
    raised = [points[_is_raised_and_near(points)] for points in clouds]
    points, is_steady = np.concatenate(raised), _find_steady_points(raised)
    is_scene = np.hypot(*points[:, :2].T) > _SCENE_FROM_M
    if not is_scene.any() or is_steady[is_scene].mean() > _MAX_STEADY_SCENE:
        return None
    parts = [part for part in _split_clusters(points[is_steady]) if _is_own_vehicle(part)]
    if sum(map(len, parts)) < len(clouds):
        return None
    own = np.concatenate(parts).astype(np.float64)
    if level_from_crop is not None:
        own = apply(np.linalg.inv(level_from_crop), own).astype(np.float64)
    corners = np.concatenate([own.min(axis=0) - _MARGIN_M, own.max(axis=0) + _MARGIN_M])
    return tuple((corners.round(1) + 0.0).tolist())


def _is_raised_and_near(points: Points) -> NDArray[np.bool_]:
    x, y, z = points.T
    return np.asarray((z > _MIN_HEIGHT_M) & (z < _MAX_RANGE_M) & (np.hypot(x, y) < _MAX_RANGE_M))


def _find_steady_points(clouds: Sequence[Points]) -> NDArray[np.bool_]:
    """Return for the points of all clouds whether half of the clouds have one in the same voxel."""
    keys = [np.floor(points / _VOXEL_M).astype(np.int64) @ (1, 2**12, 2**24) for points in clouds]
    voxels, seen = np.unique(np.concatenate([np.unique(own) for own in keys]), return_counts=True)
    return np.isin(np.concatenate(keys), voxels[seen >= _STEADY_SHARE * len(clouds)])


def _split_clusters(points: Points) -> Iterator[Points]:
    """Yield the groups of points around the vehicle whose voxels touch."""
    reach = np.add(_VEHICLE_EXTENT_M, 1.0)
    points = points[(abs(points) < reach).all(axis=1)]
    voxels = tuple(((points + reach) / _VOXEL_M).astype(int).T)
    is_occupied = np.zeros((2 * reach / _VOXEL_M).astype(int) + 1, bool)
    is_occupied[voxels] = True
    labels, count = ndimage.label(is_occupied, structure=np.ones((3, 3, 3)))
    for label in range(1, count + 1):
        yield points[labels[voxels] == label]


def _is_own_vehicle(cluster: Points) -> bool:
    if (abs(cluster) > _VEHICLE_EXTENT_M).any():
        return False
    x, y, z = cluster.T
    is_deck = np.ptp(z) < _MAX_DECK_HEIGHT_M and x.max() > -_MAX_OVERHANG_M
    return bool(is_deck or np.hypot(x, y).min() < _CORE_M)
