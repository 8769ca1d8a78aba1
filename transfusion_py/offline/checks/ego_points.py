"""Finds the points that ride along with the sensor, which are returns from the vehicle itself."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from transfusion_py.offline.viewing.points import Points

_VOXEL_M = 0.25
_LEAST_CLOUDS = 5
_STEADY_SHARE = 0.5  # of the clouds
_ABOVE_GROUND_M = 0.4
_AROUND_M, _AHEAD_M, _ASIDE_M = 2.0, 4.5, 1.3  # where a vehicle may be, from the frame's origin
_SCENE_M = 30.0
_MOST_STEADY_SCENE = 0.3  # of its points. With more the vehicle stands, and all seems to ride along
_LEAST_POINTS = 1  # in a cloud
_MARGIN_M = 0.3


def ego_box(clouds: Sequence[Points]) -> tuple[float, ...] | None:
    """An `ego_crop` for level clouds. None if nothing rides along, or the vehicle stands."""
    if len(clouds) < _LEAST_CLOUDS:
        return None
    raised = [points[_is_raised_and_near(points)] for points in clouds]
    points, is_steady = np.concatenate(raised), _is_steady(raised)
    x, y, _ = abs(points).T
    is_near = (np.hypot(x, y) < _AROUND_M) | ((x < _AHEAD_M) & (y < _ASIDE_M))
    if is_near.all() or is_steady[~is_near].mean() > _MOST_STEADY_SCENE:
        return None
    riding = points[is_near & is_steady].astype(np.float64)
    if len(riding) < _LEAST_POINTS * len(clouds):
        return None
    corners = np.concatenate([riding.min(axis=0) - _MARGIN_M, riding.max(axis=0) + _MARGIN_M])
    return tuple((corners.round(1) + 0.0).tolist())


def _is_raised_and_near(points: Points) -> NDArray[np.bool_]:
    x, y, z = points.T
    return np.asarray((z > _ABOVE_GROUND_M) & (z < _SCENE_M) & (np.hypot(x, y) < _SCENE_M))


def _is_steady(clouds: Sequence[Points]) -> NDArray[np.bool_]:
    """For the points of all clouds: whether half of the clouds have a point in the same voxel."""
    keys = [np.floor(points / _VOXEL_M).astype(np.int64) @ (1, 2**12, 2**24) for points in clouds]
    voxels, seen = np.unique(np.concatenate([np.unique(own) for own in keys]), return_counts=True)
    return np.isin(np.concatenate(keys), voxels[seen >= _STEADY_SHARE * len(clouds)])
