"""Finds the ground in a cloud, and with it the sensor's height, roll and pitch."""

from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from transfusion_py.errors import AmbiguousGroundError, GroundError
from transfusion_py.geometry import transforms
from transfusion_py.geometry.ceiling import choose_floor, may_be_ceiling
from transfusion_py.geometry.planes import (
    MAX_TILT_DEG,
    OFF_PLANE_M,
    ON_PLANE_M,
    Plane,
    Points,
    refine_plane,
    search_plane,
)

# Roll, pitch and yaw of a level camera's optical frame: z forward, x right, y down.
OPTICAL_ANGLES = (-90.0, 0.0, -90.0)

_MAX_RANGE_M = 45.0
_MAX_POINTS = 60_000
_VOXEL_M = 0.2
_OPTICAL_CONE_DEG = 75.0  # a depth camera's points all lie within this angle of its z axis
_FAR_ALONG_Z_M = 8.0

_CELL_M = 0.5
# A grid cell is "bare" if nothing stands on its ground up to this height. Ceilings are higher.
_HEADROOM_M = 1.6
_MIN_BARE_CELLS = 60
_MIN_BARE_SHARE = 0.5  # at least this share of the cells with points on the plane is bare
_MAX_BELOW_SHARE = 0.25  # at most this share of the nearby points lies under the ground
_MIN_SPREAD_M = 0.6
# At least this share of the points near a ceiling lies right on it. In tree crowns, a third does.
_MIN_FLAT_SHARE = 0.42


class Ground(NamedTuple):
    """The pose of a cloud's frame over the ground, in metres and degrees.

    The ground does not show a yaw. It is 0, or ±90 for a frame whose z axis looks ahead.
    """

    height: float
    roll: float
    pitch: float
    yaw: float = 0.0

    @property
    def tilt(self) -> float:
        """The angle between the frame's z axis and the vertical, from 0 to 180."""
        return float(np.degrees(np.arccos(np.cos(np.radians([self.roll, self.pitch])).prod())))

    @property
    def is_optical(self) -> bool:
        """Whether the frame has a camera's axes: z forward, x right, y down."""
        return self.yaw == OPTICAL_ANGLES[2]

    @property
    def is_upside_down(self) -> bool:
        """Whether the sensor hangs with its z axis pointing at the ground."""
        return self.tilt > 90 and not self.yaw


class _FitSettings(NamedTuple):
    """The settings of a ground fit, which trade time against accuracy.

    Attributes:
        trials: The number of planes that RANSAC tries.
        scoring_points: The number of points on which each of these planes is scored.
        bands_m: For each refinement pass, the maximum distance of a ground point from the plane.
        scales_m: The scales that `refine_plane` uses in every pass.
    """

    trials: int
    scoring_points: int
    bands_m: tuple[float, ...]
    scales_m: tuple[float, ...]


_THOROUGH = _FitSettings(3000, 1000, (0.3, 0.2), (0.1, 0.05, 0.03, 0.02, 0.015, 0.015))
_QUICK = _FitSettings(150, 200, (0.25,), (0.1, 0.05, 0.03))


def find_ground(rows: NDArray[Any], *, quick: bool = False) -> Ground:
    """Return the pose of the cloud's frame over the ground.

    The ground is a wide, bare plane with many points on it and next to none under it. Between a
    floor and a ceiling, the sensor is taken to be upright unless objects stand on the other plane.

    Args:
        rows: N points whose first three columns are x, y and z in metres.
        quick: Fit roughly, to check a known mount. It is meant for a sample of 1,000 points.

    Raises:
        GroundError: No plane can be trusted, or the floor cannot be told from the ceiling. The
            text is a clause in lower case, for use inside a message.
    """
    points, settings = _thin_points(rows), _QUICK if quick else _THOROUGH
    if len(points) < _MIN_BARE_CELLS:
        raise GroundError(f"there are too few points within {_MAX_RANGE_M:.0f} m")
    if has_optical_axes(points):
        return _fit_ground_along_y(points, settings)
    try:
        plane = _fit_bare_plane(points, settings)
    except GroundError:
        if not _reaches_far_along_z(points):
            raise
        with suppress(GroundError):
            return _fit_ground_along_y(points, settings)
        raise
    # A frame whose origin lies on an upright plane is a vehicle's, and that plane is its road.
    if plane.is_inverted or (plane.origin_height > ON_PLANE_M and not quick):
        plane = _rule_out_ceiling(points, plane, settings)
    return _to_ground(plane)


def has_optical_axes(points: NDArray[Any]) -> bool:
    """Return whether the points lie in a cone around +z, as those of a depth camera do."""
    x, y, z = points[:, :3].T
    in_cone = np.hypot(x, y) < z * np.tan(np.radians(_OPTICAL_CONE_DEG))
    return len(points) >= _MIN_BARE_CELLS and bool(in_cone.mean() > 0.98)


def _reaches_far_along_z(points: Points) -> bool:
    """Return whether points lie far along both +z and -z, as in a 360° scan in a camera's axes."""
    z = points[:, 2]
    return bool(min((z < -_FAR_ALONG_Z_M).mean(), (z > _FAR_ALONG_Z_M).mean()) > 0.05)


def _to_ground(plane: Plane, yaw: float = 0.0) -> Ground:
    x, y, z = plane.up
    roll, pitch = np.degrees([np.arctan2(y, z), -np.arcsin(x)]).tolist()
    return Ground(plane.origin_height, roll, pitch, yaw)


def _thin_points(rows: NDArray[Any]) -> Points:
    """Keep one point per voxel, so that the vehicle or a near wall does not outvote the road."""
    if len(rows) > _MAX_POINTS:
        rows = rows[np.random.default_rng(0).integers(len(rows), size=_MAX_POINTS)]
    points = rows[:, :3].astype(np.float64)
    points = points[np.einsum("ij,ij->i", points, points) < _MAX_RANGE_M**2]
    keys = np.floor(points / _VOXEL_M) @ (1, 2**12, 2**24)
    return points[np.unique(keys, return_index=True)[1]]


def _fit_ground_along_y(points: Points, settings: _FitSettings) -> Ground:
    """Find the ground in a frame whose z axis looks ahead, and whose y axis points down or up."""
    rotation = transforms.from_euler(0, 0, 0, *OPTICAL_ANGLES)[:3, :3]
    points = points @ rotation.T
    plane = _fit_bare_plane(points, settings)
    if plane.is_inverted:
        plane = _rule_out_ceiling(points, plane, settings)
    yaw = -OPTICAL_ANGLES[2] if plane.is_inverted else OPTICAL_ANGLES[2]
    return _to_ground(Plane(plane.up @ rotation, plane.origin_height), yaw)


def _fit_bare_plane(points: Points, settings: _FitSettings, facing: Plane | None = None) -> Plane:
    """Find the best plane, perhaps one `facing` another, and check that it can be a ground."""
    candidates = points if facing is None else points[points @ facing.up > 0]
    plane = search_plane(candidates, settings.trials, settings.scoring_points, facing)
    if plane is None:
        raise GroundError(f"no surface lies within {MAX_TILT_DEG:.0f}° of level, as at a wall")
    for band_m in settings.bands_m:
        plane = refine_plane(plane, _select_bare_points(points, plane, band_m), settings.scales_m)
    return plane


def _select_bare_points(points: Points, plane: Plane, band_m: float) -> Points:
    """Return the points near the plane that have nothing standing on them.

    Raises GroundError if they are too few or too narrow a strip, or if much lies under them.
    """
    levelled = plane.level_points(points)
    xy, heights = levelled[:, :2], levelled[:, 2]
    _, cells = np.unique(np.floor(xy / _CELL_M) @ (1, 2**12), return_inverse=True)
    on_plane = abs(heights) < band_m
    is_crossed = np.bincount(cells, on_plane) > 0
    is_covered = np.bincount(cells, ~on_plane & (abs(heights) < _HEADROOM_M)) > 0
    bare = on_plane & ~is_covered[cells]

    if (is_crossed & ~is_covered).sum() < max(_MIN_BARE_CELLS, _MIN_BARE_SHARE * is_crossed.sum()):
        raise GroundError(
            "no level surface is bare and wide enough: is the ground removed or hidden?"
        )
    ground = points[bare]
    centred = ground - ground.mean(axis=0)
    if np.linalg.eigvalsh(centred.T @ centred / len(ground))[1] < _MIN_SPREAD_M**2:
        raise GroundError("the only level surface is a narrow strip")
    distances = np.hypot(*xy.T)
    nearby = distances <= np.median(distances[bare])
    if (below := (heights[nearby] < -2 * OFF_PLANE_M).mean()) > _MAX_BELOW_SHARE:
        raise GroundError(f"{below:.0%} of the points nearby lie under the best plane")
    return ground


def _rule_out_ceiling(points: Points, plane: Plane, settings: _FitSettings) -> Plane:
    """Return the floor, which is `plane` or one opposite it. Raises GroundError if in doubt."""
    opposite = _find_opposite_plane(points, plane, settings)
    if opposite is not None:
        upright, inverted = (opposite, plane) if plane.is_inverted else (plane, opposite)
        return choose_floor(points, upright, inverted)
    if plane.is_inverted and may_be_ceiling(points, plane):
        raise AmbiguousGroundError(
            f"the only level surface lies {abs(plane.origin_height):.1f} m from the sensor towards "
            "+z, so it is either a ceiling, or the ground under a sensor that hangs upside down"
        )
    return plane


def _find_opposite_plane(points: Points, plane: Plane, settings: _FitSettings) -> Plane | None:
    """Return a plane on the sensor's other side that faces this one, as a ceiling faces a floor."""
    if (points @ plane.up > 0).sum() < _MIN_BARE_CELLS:
        return None
    try:
        opposite = _fit_bare_plane(points, settings, facing=plane)
    except GroundError:
        return None
    distances = abs(opposite.measure_heights(points))
    is_flat = (distances < ON_PLANE_M / 2).sum() > _MIN_FLAT_SHARE * (distances < OFF_PLANE_M).sum()
    return opposite if is_flat and opposite.is_inverted != plane.is_inverted else None
