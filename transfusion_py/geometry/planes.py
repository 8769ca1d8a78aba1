"""Fits nearly level planes to points: a RANSAC search, and a robust refinement."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

Points = NDArray[np.float64]  # N x 3, in metres

MAX_TILT_DEG = 47.0  # a roll and a pitch of 30° together make 41°
ON_PLANE_M = 0.12  # nearer than this, a point lies on a plane
OFF_PLANE_M = 0.35  # further than this, it clearly lies above or below

_MAX_HEIGHT_M = 10.0
_MAX_DEPTH_M = 1.5  # a vehicle's frame may lie a little under the road
_INVERTED_WEIGHT = 0.6  # a ceiling is as flat as a floor, so an upright sensor is preferred
_BATCH = 64  # planes scored at a time, which bounds the memory


class Plane(NamedTuple):
    """A plane that has an upper side.

    Attributes:
        up: The unit normal that points to the upper side.
        origin_height: The height of the frame's origin above the plane, in metres.
    """

    up: Points
    origin_height: float

    @property
    def is_inverted(self) -> bool:
        """Whether the frame's z axis points down if this plane is the ground."""
        return bool(self.up[2] < 0)

    def measure_heights(self, points: Points) -> Points:
        """Return each point's height above the plane."""
        return points @ self.up + self.origin_height

    def level_points(self, points: Points) -> Points:
        """Return the points in a frame where this plane is z = 0, centred under the old origin."""
        x, y, z = self.up.tolist()
        level = (y * y + z * z) ** 0.5
        axes = [(level, -x * y / level, -x * z / level), (0, z / level, -y / level), (x, y, z)]
        return points @ np.transpose(axes) + (0, 0, self.origin_height)


def search_plane(
    points: Points, trials: int, scoring_points: int, facing: Plane | None = None
) -> Plane | None:
    """Return the nearly level plane with the most points on it and the fewest under it.

    RANSAC tries `trials` planes, each through three random points, and scores them on a sample of
    `scoring_points` points. Near points are drawn more often. If `facing` is given, a plane must
    face it, as a ceiling faces a floor. The result is None if no plane qualifies.
    """
    rng = np.random.default_rng(0)
    weights = 1 / (np.linalg.norm(points, axis=1) + 3) ** 2
    drawn = points[rng.choice(len(points), 3 * trials + scoring_points, p=weights / weights.sum())]
    a, b, c = drawn[scoring_points:].reshape(3, -1, 3)
    normals = np.cross(b - a, c - a)
    normals /= np.linalg.norm(normals, axis=1, keepdims=True) + 1e-12
    offsets = -(normals * a).sum(axis=1)
    usable = abs(normals[:, 2]) > np.cos(np.radians(MAX_TILT_DEG))
    usable &= abs(offsets) < _MAX_HEIGHT_M
    if facing is not None:
        usable &= np.sign(offsets) * (normals @ facing.up) < -np.cos(np.radians(MAX_TILT_DEG))
    if not usable.any():
        return None
    normals, offsets = normals[usable], offsets[usable]
    on, above, below = _count_points_by_side(normals, offsets, drawn[:scoring_points])

    sides = np.sign(offsets) if facing else _choose_upper_sides(normals, offsets, above, below)
    normals, offsets = normals * sides[:, None], offsets * sides
    scores = on - 2.0 * np.where(sides > 0, below, above)
    scores = np.where(normals[:, 2] < 0, np.minimum(scores, _INVERTED_WEIGHT * scores), scores)
    best = scores.argmax()
    return Plane(normals[best], float(offsets[best]))


def refine_plane(plane: Plane, points: Points, scales_m: Sequence[float]) -> Plane:
    """Fit the plane again to points near it, by one round of weighted least squares per scale.

    Roads are cambered and have kerbs. So a point counts less the further it is from the origin,
    and the more its distance from the plane exceeds the round's scale.
    """
    distances = np.hypot(*plane.level_points(points)[:, :2].T)
    nearest = len(distances) // 100
    reach = 1.1 * np.partition(distances, nearest)[nearest] + 0.5
    nearness = 1 / (1 + (distances / reach) ** 6)
    for scale_m in scales_m:
        weights = nearness / (1 + (plane.measure_heights(points) / scale_m) ** 2) ** 2
        centre = weights @ points / weights.sum()
        centred = points - centre
        normal = np.linalg.eigh((centred.T * weights) @ centred)[1][:, 0]
        up = normal if normal @ plane.up > 0 else -normal
        plane = Plane(up, float(-up @ centre))
    return plane


def _count_points_by_side(normals: Points, offsets: Points, points: Points) -> NDArray[np.int64]:
    """Count the points on, clearly above and clearly below each plane. The result is 3 x planes."""
    planes = np.column_stack([normals, offsets]).astype(np.float32)
    columns = np.vstack([points.T, np.ones(len(points))]).astype(np.float32)
    counts = []
    for start in range(0, len(planes), _BATCH):
        heights = planes[start : start + _BATCH] @ columns
        sides = abs(heights) < ON_PLANE_M, heights > OFF_PLANE_M, heights < -OFF_PLANE_M
        counts.append([side.sum(axis=1, dtype=np.int16) for side in sides])
    return np.concatenate(counts, axis=1).astype(np.int64)


def _choose_upper_sides(
    normals: Points, offsets: Points, above: NDArray[np.int64], below: NDArray[np.int64]
) -> Points:
    """Return +1 for each plane whose normal points to its upper side, and -1 for the others.

    The upper side is the one on which things stand. With nothing on either side it is the sensor's
    side, and for a plane through the origin it is the side of +z.
    """
    evidence = np.select(
        [abs(offsets) > _MAX_DEPTH_M, above != below, abs(offsets) > ON_PLANE_M],
        [offsets, above - below, offsets],
        normals[:, 2],
    )
    return np.where(evidence > 0, 1.0, -1.0)
