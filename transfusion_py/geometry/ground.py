"""Finds the ground in a cloud, and with it the sensor's height, roll and pitch."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from transfusion_py.errors import GroundError

Points = NDArray[np.float64]

_REACH_M = 45.0
_MOST_POINTS = 60_000
_VOXEL_M = 0.2
_TRIALS, _JUDGES = 3000, 1000  # planes through three points, and the points that judge each
_BATCH = 64  # planes judged at a time; all together would take 60 MB
_MOST_TILT_DEG = 47.0  # a roll and a pitch of 30° together make 41°
_HEIGHTS_M = (-1.5, 10.0)  # a vehicle's frame may lie a little under the road
_ON_PLANE_M, _OFF_PLANE_M = 0.12, 0.35

_SQUARE_M = 0.5
_HEADROOM_M = 2.5  # a square with nothing else this far above its ground is bare
_LEAST_BARE_SQUARES = 60
_LEAST_BARE_SHARE = 0.5  # of the squares that the plane runs through
_MOST_BELOW_SHARE = 0.25  # of the points
_LEAST_SPREAD_M = 0.6


class Ground(NamedTuple):
    """How the cloud's frame stands over the ground, in metres and degrees."""

    height: float
    roll: float
    pitch: float

    @property
    def tilt(self) -> float:
        """The angle between the frame's z axis and the vertical."""
        return float(np.degrees(np.arccos(np.cos(np.radians([self.roll, self.pitch])).prod())))


class _Plane(NamedTuple):
    up: Points  # a unit vector
    origin_height: float

    def levelled(self, points: Points) -> Points:
        """The points along two directions in the plane, and above it."""
        left = np.cross(self.up, (1, 0, 0))
        left /= np.linalg.norm(left)
        axes = np.array([np.cross(left, self.up), left, self.up])
        return points @ axes.T + (0, 0, self.origin_height)


def find_ground(rows: NDArray[np.float32]) -> Ground:
    """The ground under the frame's origin. Raises GroundError if the fit is doubtful.

    The ground is the plane with many points on it and next to none under it. That tells up from
    down, so the sensor may hang upside down.
    """
    points = _thinned(rows)
    if len(points) < _LEAST_BARE_SQUARES:
        raise GroundError(f"there are too few points within {_REACH_M:.0f} m")
    plane = _best_plane(points)
    for band_m in (0.3, 0.2):
        plane = _refined(plane, _bare_ground(points, plane, band_m))
    up = plane.up
    roll, pitch = np.degrees([np.arctan2(up[1], up[2]), -np.arcsin(up[0])]).tolist()
    return Ground(plane.origin_height, roll, pitch)


def _thinned(rows: NDArray[np.float32]) -> Points:
    """One point a voxel, so that the ego vehicle and a near wall do not outvote the road."""
    rng = np.random.default_rng(0)
    if len(rows) > _MOST_POINTS:
        rows = rows[rng.integers(len(rows), size=_MOST_POINTS)]
    points = rows[:, :3].astype(np.float64)
    points = points[np.linalg.norm(points, axis=1) < _REACH_M]
    keys = np.floor(points / _VOXEL_M) @ (1, 2**12, 2**24)
    return points[np.unique(keys, return_index=True)[1]]


def _best_plane(points: Points) -> _Plane:
    rng = np.random.default_rng(0)
    nearness = 1 / (np.linalg.norm(points, axis=1) + 3) ** 2
    drawn = points[rng.choice(len(points), 3 * _TRIALS + _JUDGES, p=nearness / nearness.sum())]
    (a, b, c), judges = drawn[_JUDGES:].reshape(3, -1, 3), drawn[:_JUDGES]
    normals = np.cross(b - a, c - a)
    normals /= np.linalg.norm(normals, axis=1, keepdims=True) + 1e-12
    offsets = -(normals * a).sum(axis=1)
    level = abs(normals[:, 2]) > np.cos(np.radians(_MOST_TILT_DEG))
    # Each plane is tried with either side up.
    normals, offsets = (np.concatenate([v[level], -v[level]]) for v in (normals, offsets))
    possible = (offsets > _HEIGHTS_M[0]) & (offsets < _HEIGHTS_M[1])
    if not possible.any():
        raise GroundError(f"no surface lies within {_MOST_TILT_DEG:.0f}° of level, as at a wall")
    normals, offsets = normals[possible], offsets[possible]
    batches = [slice(i, i + _BATCH) for i in range(0, len(normals), _BATCH)]
    scores = np.concatenate([_scores(normals[b], offsets[b], judges) for b in batches])
    # A ceiling is as flat as a floor, so of the two the usual way up wins.
    hangs = (normals[:, 2] * offsets < 0) & (abs(offsets) > _OFF_PLANE_M)
    best = np.where(hangs, np.minimum(scores, 0.6 * scores), scores).argmax()
    plane = _Plane(normals[best], float(offsets[best]))
    return plane if _is_upwards(plane, points) else _Plane(-plane.up, -plane.origin_height)


def _scores(normals: Points, offsets: Points, judges: Points) -> Points:
    """Points on a plane count for it, and points under it twice against it."""
    heights = (normals @ judges.T + offsets[:, None]).astype(np.float32)
    on, under = (abs(heights) < _ON_PLANE_M).sum(axis=1), (heights < -_OFF_PLANE_M).sum(axis=1)
    return np.asarray(on - 2.0 * under)


def _is_upwards(plane: _Plane, points: Points) -> bool:
    """Things stand on the ground's upper side. If there are none, that is the sensor's side."""
    heights = points @ plane.up + plane.origin_height
    above, below = (heights > _OFF_PLANE_M).sum(), (heights < -_OFF_PLANE_M).sum()
    if plane.origin_height > -_HEIGHTS_M[0]:  # too far to be the other way round
        return True
    if above or below:
        return bool(above >= below)
    if abs(plane.origin_height) > _ON_PLANE_M:
        return plane.origin_height > 0
    return bool(plane.up[2] > 0)


def _bare_ground(points: Points, plane: _Plane, band_m: float) -> Points:
    """The points near the plane that have nothing standing on them."""
    levelled = plane.levelled(points)
    heights = levelled[:, 2]
    _, squares = np.unique(np.floor(levelled[:, :2] / _SQUARE_M) @ (1, 2**12), return_inverse=True)
    on_plane = abs(heights) < band_m
    is_covered = np.bincount(squares, ~on_plane & (abs(heights) < _HEADROOM_M)) > 0
    bare = on_plane & ~is_covered[squares]

    bare_squares, all_squares = (len(np.unique(squares[which])) for which in (bare, on_plane))
    if bare_squares < max(_LEAST_BARE_SQUARES, _LEAST_BARE_SHARE * all_squares):
        raise GroundError(
            "no level surface is bare and wide enough: is the ground removed or hidden?"
        )
    if np.linalg.eigvalsh(np.cov(levelled[bare, :2].T)).min() < _LEAST_SPREAD_M**2:
        raise GroundError("the only level surface is a narrow strip")
    nearby = np.hypot(*levelled[:, :2].T) <= np.quantile(np.hypot(*levelled[bare, :2].T), 0.5)
    if (below := (heights[nearby] < -2 * _OFF_PLANE_M).mean()) > _MOST_BELOW_SHARE:
        raise GroundError(f"{below:.0%} of the points nearby lie under the best plane")
    return points[bare]


def _refined(plane: _Plane, ground: Points) -> _Plane:
    """Roads are cambered and have kerbs, so the ground counts more the nearer and flatter it is."""
    distances = np.hypot(*plane.levelled(ground)[:, :2].T)
    reach = 1.1 * np.quantile(distances, 0.01) + 0.5
    nearness = 1 / (1 + (distances / reach) ** 6)
    for scale_m in (0.1, 0.05, 0.03, 0.02, 0.015, 0.015):
        heights = ground @ plane.up + plane.origin_height
        weights = nearness / (1 + (heights / scale_m) ** 2) ** 2
        centre = np.average(ground, axis=0, weights=weights)
        normal = np.linalg.eigh(np.cov(ground.T, aweights=weights))[1][:, 0]
        up = normal * np.sign(normal @ plane.up)
        plane = _Plane(up, float(-up @ centre))
    return plane
