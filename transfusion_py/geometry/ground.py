"""Finds the ground in a cloud of any orientation, and with it the sensor's height, roll and pitch.

The ground is a wide, bare plane with next to nothing under it. So are walls and ceilings. A wall is
known by the depth of the scene before it, since scenes are wider than they are high, and a ceiling
by the objects that stand on the plane opposite.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from transfusion_py.errors import AmbiguousGroundError, GroundError
from transfusion_py.geometry import Points, transforms
from transfusion_py.geometry.ground_map import CELL_M, estimate_ground
from transfusion_py.geometry.planes import (
    OFF_PLANE_M,
    ON_PLANE_M,
    Plane,
    choose_floor,
    count_square_walls,
    find_vertical,
    may_be_ceiling,
    measure_angle,
    measure_standing_share,
    refine_plane,
    search_planes,
)

_MAX_RANGE_M = 45.0
_MAX_POINTS = 60_000
_VOXEL_M = 0.2
_OPTICAL_CONE_DEG = 75.0  # a depth camera's points all lie within this angle of its z axis
_BANDS_M = 0.3, 0.2  # for each refinement, how far a ground point may be from the plane
_SCALES_M = 0.1, 0.05, 0.03, 0.02, 0.015, 0.015

# A grid cell is "bare" if nothing stands on its ground up to this height. Ceilings are higher.
_HEADROOM_M = 1.6
_MIN_BARE_CELLS = 40
_MIN_BARE_SHARE = 0.5  # at least this share of the cells with points on the plane is bare
_MAX_BELOW_SHARE = 0.25  # at most this share of the points lies under the ground
_MIN_SPREAD_M = 0.6
# At least this share of the points near a ceiling lies right on it. In tree crowns, a third does.
_MIN_FLAT_SHARE = 0.42
# A surface holds so many times more points than the layer over it, unlike a slice through objects.
_MIN_CONTRAST, _MIN_UPRIGHT_CONTRAST = 2.5, 1.5
_MIN_SMOOTH_SHARE = 0.55  # or, on uneven land, this share of its nearest points lies right on it

_UPRIGHT_DEG = 47.0  # a roll and a pitch of 30° together make 41°
_UPRIGHT_BONUS = 0.3  # most sensors are upright, so any other plane must score better by this
_LOW_M = 2.5  # most of a scene is no higher than this
_WALL_LOW_SHARE, _WALL_SPREAD_M = 0.5, 1.8  # a plane with less of both is a wall
_PLAIN_LOW_SHARE = 0.7
_MIN_SCORE, _MIN_SIDEWAYS_SCORE = 1.8, 2.1  # with twice the share of what stands on the plane
_RAMP_DEG = 4.0, 16.0  # a plane with such a tilt may be a ramp before a level sensor
_FAR_RATIO, _LOW_SENSOR_M = 3.5, 0.8  # a sensor sees the ground within so many times its height
_MIN_WALLS = 4  # fewer patches of walls and posts prove nothing
_ONE_SIDED = 0.6  # the mean direction to the near ground is this long if it spans half a circle
_SECTORS = 36

_NEAR_M, _MIN_NEAR_CELLS = 24.0, 20
_XY_PLANE = Plane(np.array([0.0, 0.0, 1.0]), 0.0)


class Ground(NamedTuple):
    """The pose of a cloud's frame over the ground, in metres and degrees.

    The ground does not show a yaw. It is 0 for an upright sensor, and else turns the view ahead.
    """

    height: float
    roll: float
    pitch: float
    yaw: float = 0.0

    @property
    def tilt(self) -> float:
        """The angle between the frame's z axis and the vertical, from 0 to 180."""
        return float(np.degrees(np.arccos(np.cos(np.radians([self.roll, self.pitch])).prod())))


class _Candidate(NamedTuple):
    """A plane that may be the ground, and how much it looks like it."""

    plane: Plane
    score: float


def find_ground(rows: NDArray[Any]) -> Ground:
    """Return the pose of the cloud's frame over the ground, from rows that begin with x, y and z.

    Raises:
        GroundError: No plane can be trusted, or the floor cannot be told from the ceiling. The
            text is a clause in lower case, for use inside a message.
    """
    points = _thin_points(rows)
    if len(points) < _MIN_BARE_CELLS:
        raise GroundError(f"there are too few points within {_MAX_RANGE_M:.0f} m")
    candidates = sorted(_find_candidates(points), key=lambda candidate: -candidate.score)
    # A level cloud may show far more of a wall or a ceiling than of its floor.
    if not (candidates and _is_upright(candidates[0].plane)) and _has_floor_at_zero(points):
        return Ground(0.0, 0.0, 0.0)
    if not candidates:
        raise GroundError("no surface is bare and wide enough, as if the ground were hidden")
    plane, *others = (candidate.plane for candidate in candidates)
    # A frame whose origin lies on an upright plane is a vehicle's, and that plane is its road.
    if not _lies_at_origin(plane):
        # A hanging sensor's points may end at the roofs of cars, but no higher.
        max_bottom_m = max(1.0, (plane.origin_height - _LOW_M) * plane.is_inverted)
        if 0.08 < _find_flat_bottom(points) < max_bottom_m:
            raise GroundError("the points end above z = 0, as if the ground were removed or unseen")
        plane = _rule_out_ceiling(points, plane, others)
        _rule_out_bare_wall(points, plane, candidates[0].score)
    return _to_ground(points, _rule_out_ramp(points, plane))


def measure_near_ground(points: NDArray[np.float32]) -> Ground | None:
    """Return the origin's pose over the ground of a cloud that is nearly level, or else None.

    It takes a hundredth of the time of `find_ground`, and so serves to check a mount.
    """
    ground = estimate_ground(points, _NEAR_M)
    rows, columns = np.nonzero(ground.is_seen)
    if len(rows) < _MIN_NEAR_CELLS:
        return None
    near = points[::7][(abs(points[::7, :2]) < _NEAR_M).all(axis=1)]
    heights = near[:, 2] - ground.height_at(near)
    on, over, under = (abs(heights) < 0.15).sum(), (heights > 0.5).sum(), (heights < -0.5).sum()
    if on < 0.01 * len(near) or under > min(0.15 * on, 0.25 * over):
        return None  # that is a roof, or the cloud is upside down
    x, y = ((cells + 0.5) * CELL_M - ground.reach_m for cells in (columns, rows))
    order = np.argsort(x * x + y * y)[:400]
    cells = np.column_stack([x, y, ground.heights[rows, columns]])[order]
    nearest_z = float(np.median(cells[:_MIN_NEAR_CELLS, 2]))
    slope_x, slope_y, z = np.linalg.lstsq(cells * (1, 1, 0) + (0, 0, 1), cells[:, 2], rcond=None)[0]
    # Seen from afar, a gentle slope would put the ground under the origin too high or too low.
    z = nearest_z if abs(nearest_z) < abs(z) < 1 else z
    return Ground(-float(z), *np.degrees(np.arctan([-slope_y, slope_x])).tolist())


def has_optical_axes(points: NDArray[Any]) -> bool:
    """Return whether the points lie in a cone around +z, as those of a depth camera do."""
    x, y, z = points[:, :3].T
    in_cone = np.hypot(x, y) < z * np.tan(np.radians(_OPTICAL_CONE_DEG))
    return len(points) >= _MIN_BARE_CELLS and bool(in_cone.mean() > 0.98)


def _thin_points(rows: NDArray[Any]) -> Points:
    """Keep one point per voxel, so that the vehicle or a near wall does not outvote the road."""
    if len(rows) > _MAX_POINTS:
        rows = rows[np.random.default_rng(0).integers(len(rows), size=_MAX_POINTS)]
    points = rows[:, :3].astype(np.float64)
    points = points[np.einsum("ij,ij->i", points, points) < _MAX_RANGE_M**2]
    keys = np.floor(points / _VOXEL_M) @ (1, 2**12, 2**24)
    return points[np.unique(keys, return_index=True)[1]]


def _is_upright(plane: Plane) -> bool:
    return bool(plane.up[2] > np.cos(np.radians(_UPRIGHT_DEG)))


def _lies_at_origin(plane: Plane) -> bool:
    return _is_upright(plane) and plane.origin_height <= ON_PLANE_M


def _is_sideways(plane: Plane) -> bool:
    return bool(abs(plane.up[2]) < np.cos(np.radians(_UPRIGHT_DEG)))


def _find_candidates(points: Points) -> Iterator[_Candidate]:
    for plane in search_planes(points):
        for band_m in _BANDS_M:
            if (bare := _select_bare_points(points, plane, band_m)) is None:
                break
            plane = refine_plane(plane, bare, _SCALES_M)
        if bare is not None and (score := _score_plane(points, plane, bare)) is not None:
            yield _Candidate(plane, score)


def _select_bare_points(points: Points, plane: Plane, band_m: float) -> Points | None:
    """Return the points near the plane that have nothing standing on them, or None if too few."""
    levelled = plane.level_points(points)
    xy, heights = levelled[:, :2], levelled[:, 2]
    _, cells = np.unique(np.floor(xy / CELL_M) @ (1, 2**12), return_inverse=True)
    on_plane = abs(heights) < band_m
    is_crossed = np.bincount(cells, on_plane) > 0
    is_covered = np.bincount(cells, ~on_plane & (abs(heights) < _HEADROOM_M)) > 0
    if (is_crossed & ~is_covered).sum() < max(_MIN_BARE_CELLS, _MIN_BARE_SHARE * is_crossed.sum()):
        return None
    return points[on_plane & ~is_covered[cells]]


def _score_plane(points: Points, plane: Plane, bare: Points) -> float | None:
    """Return how much a plane looks like the ground, or None if it cannot be."""
    x, y, heights = plane.level_points(points).T
    distances = np.hypot(x, y)
    _, narrow, wide = _measure_spreads(bare)
    low_share = (abs(heights) < _LOW_M).mean()
    # The vehicle's own roof has the road under it. The ground may fall away in the distance.
    is_below = heights < -2 * OFF_PLANE_M
    nearby = distances <= np.median(np.hypot(*plane.level_points(bare)[:, :2].T))
    below_share = max(is_below[nearby].mean(), (heights < -2 * OFF_PLANE_M - distances / 10).mean())
    if narrow < _MIN_SPREAD_M or below_share > _MAX_BELOW_SHARE:
        return None
    on_plane, over_it = abs(heights) < ON_PLANE_M, abs(heights - 2 * ON_PLANE_M) < ON_PLANE_M
    contrast = on_plane.sum() / max(over_it.sum(), 1)
    nearest = bare[np.argsort(np.linalg.norm(bare, axis=1))[:200]]
    is_smooth = (abs(plane.measure_heights(nearest)) < ON_PLANE_M / 3).mean() > _MIN_SMOOTH_SHARE
    if not is_smooth and contrast < (
        _MIN_UPRIGHT_CONTRAST if _is_upright(plane) else _MIN_CONTRAST
    ):
        return None
    if low_share < _WALL_LOW_SHARE and narrow < _WALL_SPREAD_M:
        return None
    if not _is_upright(plane) and plane.origin_height < -OFF_PLANE_M:
        return None
    if (
        plane.origin_height < -ON_PLANE_M
        and (heights < -OFF_PLANE_M).sum() > (heights > OFF_PLANE_M).sum()
    ):
        return None  # the sensor and what stands are both on its other side
    if _is_sideways(plane):
        # A level lidar that is far from a wall sees it as a strip, or else sees the floor too.
        is_strip = narrow < min(_WALL_SPREAD_M, wide / 3)
        is_empty = (heights > OFF_PLANE_M).mean() < 0.01 and plane.origin_height < _LOW_M
        if is_strip or is_empty or low_share < _WALL_LOW_SHARE:
            return None
        is_plain = plane.origin_height < _LOW_M and low_share > _PLAIN_LOW_SHARE
        if not is_plain and _find_flat_bottom(points) > -3.5:  # upright, with its ground removed
            return None
    # Of a road and a ramp, the sensor stands on the one that lies near it and all around it.
    nearness = 1 / (distances + 3) ** 2
    sectors = ((np.arctan2(y, x) / (2 * np.pi) + 0.5) * _SECTORS).astype(int)
    around = len(np.unique(sectors[on_plane])) / len(np.unique(sectors))
    near_share = nearness[on_plane].sum() / nearness.sum()
    width = np.log2(min(narrow, 4.0)) / 4
    is_over_it = plane.origin_height > -OFF_PLANE_M
    bonus = _UPRIGHT_BONUS * (_is_upright(plane) if is_over_it else -1)
    under_share = (heights < -OFF_PLANE_M - distances / 10).mean()
    return float(low_share + 1.5 * near_share + around / 2 + width + bonus - 3 * under_share)


def _measure_spreads(points: Points) -> Points:
    """Return the standard deviations along the principal axes, the least first."""
    return np.sqrt(np.linalg.eigvalsh(np.cov(points.T, bias=True)).clip(0))


def _find_flat_bottom(points: Points) -> float:
    """Return the z at which the points end in a wide, level cut, or -inf if they do not."""
    bottom_m = float(np.quantile(points[:, 2], 0.005))
    lowest = points[points[:, 2] < bottom_m + 0.5]
    return bottom_m if _measure_spreads(lowest)[1] > _WALL_SPREAD_M else -np.inf


def _has_floor_at_zero(points: Points) -> bool:
    """Tell whether the points end in a surface at z = 0, and not just at the rim of a view."""
    z = points[:, 2]
    on, over = ((abs(z - height) < ON_PLANE_M / 2).sum() for height in (0, ON_PLANE_M))
    return bool(
        (z < -ON_PLANE_M).mean() < 0.002 and on > max(_MIN_NEAR_CELLS, _MIN_CONTRAST * over)
    )


def _rule_out_ceiling(points: Points, plane: Plane, others: list[Plane]) -> Plane:
    """Return the floor, which is `plane` or one opposite it. Raises GroundError if in doubt."""
    opposite = next((other for other in others if _is_opposite(points, other, plane)), None)
    if opposite is not None and _lies_at_origin(opposite):
        return opposite
    if opposite is not None:
        # Of a sensor on its side, the plane that scores better is preferred.
        is_second = _is_upright(opposite) and not _is_upright(plane)
        return choose_floor(points, *((opposite, plane) if is_second else (plane, opposite)))
    if not _is_upright(plane) and may_be_ceiling(points, plane):
        raise AmbiguousGroundError(
            f"the only wide surface lies {abs(plane.origin_height):.1f} m from the sensor, and is "
            "either a ceiling, or the ground under a sensor that is not upright"
        )
    return plane


def _is_opposite(points: Points, other: Plane, plane: Plane) -> bool:
    """Tell whether a flat plane faces another across the sensor, as a ceiling faces a floor."""
    if other.up @ plane.up > -np.cos(np.radians(_UPRIGHT_DEG)) or other.origin_height < -ON_PLANE_M:
        return False
    distances = abs(other.measure_heights(points))
    flat, near = (distances < ON_PLANE_M / 2).sum(), (distances < OFF_PLANE_M).sum()
    return bool(flat > _MIN_FLAT_SHARE * near)


def _rule_out_bare_wall(points: Points, plane: Plane, score: float) -> None:
    """Raise GroundError if the plane may be a wall or an awning, as next to nothing stands on it."""
    share = measure_standing_share(points, plane)
    if score + 2 * share < (_MIN_SIDEWAYS_SCORE if _is_sideways(plane) else _MIN_SCORE):
        raise GroundError(
            f"the widest surface lies {abs(plane.origin_height):.1f} m from the sensor, and so "
            "little stands on it that it may be a wall or a ceiling"
        )


def _rule_out_ramp(points: Points, plane: Plane) -> Plane:
    """Return the ground under the sensor, if the plane is a ramp or a bank to one side of it."""
    ground = points[abs(plane.measure_heights(points)) < ON_PLANE_M]
    xy = plane.level_points(ground)[:, :2]
    distances = np.hypot(*xy.T)
    near = np.argsort(distances)[: max(30, len(ground) // 5)]
    foot = ground[near[:20]].mean(axis=0)
    standing = points[plane.measure_heights(points) > OFF_PLANE_M]
    is_ramp = _RAMP_DEG[0] < measure_angle(plane.up, _XY_PLANE.up) < _RAMP_DEG[1]
    foot_m = distances[near[:20]].mean()
    if is_ramp and abs(foot[2]) < 1 and _is_road_frame(standing, plane, foot_m):
        return _XY_PLANE
    if np.linalg.norm((xy / distances[:, None].clip(0.1))[near].mean(axis=0)) < _ONE_SIDED:
        return plane
    vertical = find_vertical(standing, plane)
    if (slope_deg := measure_angle(vertical, plane.up)) < _RAMP_DEG[0]:
        return plane
    # The sensor stands either before the slope or on it. Halfway, models work well in both cases.
    up = vertical + (plane.up - vertical) * min(0.5, _RAMP_DEG[0] / slope_deg)
    up /= np.linalg.norm(up)
    return Plane(up, float(-up @ foot))


def _is_road_frame(standing: Points, ramp: Plane, distance_m: float) -> bool:
    """Tell whether the cloud's frame lies level on the road, with a ramp that begins so far away.

    A tilted sensor in that place would see the ground nearer by, and the walls aslant.
    """
    lean_deg = measure_angle(find_vertical(standing, _XY_PLANE), _XY_PLANE.up)
    own, rival = (count_square_walls(standing, plane) for plane in (_XY_PLANE, ramp))
    if ramp.origin_height < 1 and distance_m > _FAR_RATIO * max(ramp.origin_height, _LOW_SENSOR_M):
        return lean_deg < _RAMP_DEG[0] and rival < own + _MIN_WALLS
    # A sensor could be there too, unless the walls speak clearly and the ramp is not very near.
    is_clear = lean_deg < _RAMP_DEG[0] / 2 and own >= max(rival, _MIN_WALLS)
    return is_clear and distance_m > _FAR_RATIO * max(ramp.origin_height / 2, _LOW_SENSOR_M)


def _to_ground(points: Points, plane: Plane) -> Ground:
    x, y, z = plane.up
    roll, pitch = np.degrees([np.arctan2(y, z), -np.arcsin(x.clip(-1, 1))]).tolist()
    roll = 0.0 if abs(pitch) > 89.8 else roll  # there, a roll is the same as a yaw
    if _is_upright(plane):
        return Ground(plane.origin_height, roll, pitch)
    # The ground's x axis is the sensor's horizontal axis that points most nearly into its view.
    # With a view all around it is z for a camera's axes, -x if a pitch has turned it over, or x.
    rotation = transforms.from_euler(0, 0, 0, roll, pitch)[:3, :3]
    view = (points / np.linalg.norm(points, axis=1, keepdims=True).clip(1e-6)).mean(axis=0)
    view -= plane.up * (view @ plane.up)
    if np.linalg.norm(view) < 0.4:
        is_pitched_over = abs(x) > max(0.1, 2 * abs(y))
        view = np.eye(3)[2] if _is_sideways(plane) else np.eye(3)[0] * (1 - 2 * is_pitched_over)
    axis = abs(view).argmax()
    ahead = rotation[:, axis] * np.sign(view[axis])
    return Ground(
        plane.origin_height, roll, pitch, -float(np.degrees(np.arctan2(ahead[1], ahead[0])))
    )
