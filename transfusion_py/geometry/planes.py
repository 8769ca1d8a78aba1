"""Fits planes to points, and tells a floor from a ceiling or a wall by what stands on it.

A floor and a ceiling are both flat, and have everything else on one side. But cars and people stand
on the floor, and the sensor sees over them. Walls and pillars reach both planes, and tell nothing.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from transfusion_py.errors import AmbiguousGroundError
from transfusion_py.geometry import Points

ON_PLANE_M = 0.12  # nearer than this, a point lies on a plane
OFF_PLANE_M = 0.35  # further than this, it clearly lies above or below

_MAX_HEIGHT_M = 12.0
_MAX_DEPTH_M = 1.5  # a vehicle's frame may lie a little under the road
_TRIALS, _SCORING_POINTS = 3000, 1000
_BLOCKS = 50  # the trials are scored in so many parts, which each fit into the cache
_MAX_PLANES, _MIN_SUPPORT = 7, 0.02  # a room has six
_PATCH_M, _MIN_PATCH_POINTS = (1.2, 1.2, 2.5), 6  # walls and posts are looked for in such boxes
_SQUARE_SINE = 0.04  # a wall that leans by less stands at right angles

_STEP_DEG = 2  # the size of a pixel of the range image
_MIN_OBJECT_POINTS, _BARE_SHARE = 20, 0.05
_GRAZING_RATIO = 1.35  # along a wall, the range may grow by this much within one pixel
_FIXTURE_DEPTH_M = 1.1  # ducts, lamps and most beams reach no further down from a ceiling
_MAX_OBJECT_HEIGHT_M = 2.0
_CLEAR_MAJORITY = 3
_INDOOR_WALL_SHARE = 0.85  # indoors, at least this share of the directions in view shows a wall
# An unseen floor lies at most this far under an upright sensor. Longer walls are houses outdoors.
_MAX_HIDDEN_FLOOR_M = 4.0
_MAX_CURVED_CEILING_RADIUS_M = 12.0  # a road's camber is far flatter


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

    @property
    def rotation(self) -> Points:
        """The least rotation that turns `up` into +z, after half a turn about x if it is inverted."""
        flip = np.array([1, -1, -1]) if self.is_inverted else np.ones(3)
        x, y, z = (self.up * flip).tolist()
        k = 1 / (1 + z)
        rows = [(1 - x * x * k, -x * y * k, -x), (-x * y * k, 1 - y * y * k, -y), (x, y, z)]
        return np.array(rows) * flip

    def measure_heights(self, points: Points) -> Points:
        """Return each point's height above the plane."""
        return points @ self.up + self.origin_height

    def level_points(self, points: Points) -> Points:
        """Return the points in a frame where this plane is z = 0, centred under the old origin."""
        return points @ self.rotation.T + (0, 0, self.origin_height)


def search_planes(points: Points) -> Iterator[Plane]:
    """Yield the planes with many points on them and few under them, the best first.

    RANSAC tries planes through three random points. Near points are drawn more often, and the
    points of a plane do not count for later ones.
    """
    rng = np.random.default_rng(0)
    weights = 1 / (np.linalg.norm(points, axis=1) + 3) ** 2
    drawn = points[
        rng.choice(len(points), 3 * _TRIALS + _SCORING_POINTS, p=weights / weights.sum())
    ]
    a, b, c = drawn[_SCORING_POINTS:].reshape(3, -1, 3)
    normals = np.cross(b - a, c - a)
    areas = np.linalg.norm(normals, axis=1, keepdims=True)
    normals /= areas + 1e-12
    planes = np.column_stack([normals, -(normals * a).sum(axis=1)])
    planes = planes[(abs(planes[:, 3]) < _MAX_HEIGHT_M) & (areas[:, 0] > 1e-6)]
    columns = np.vstack([drawn[:_SCORING_POINTS].T, np.ones(_SCORING_POINTS)]).astype(np.float32)
    blocks = (
        _sort_by_side(block @ columns) for block in np.array_split(planes.astype("f4"), _BLOCKS)
    )
    above, below, is_on = map(np.concatenate, zip(*blocks, strict=True))
    sides = _choose_upper_sides(planes, above, below)
    planes, under = planes * sides[:, None], np.where(sides > 0, below, above)
    on = is_on.sum(axis=1, dtype=np.int16)
    for _ in range(_MAX_PLANES):
        scores = np.where(on >= _MIN_SUPPORT * _SCORING_POINTS, on - under, -np.inf)
        if not np.isfinite(scores).any():
            return
        best = scores.argmax()
        yield Plane(planes[best, :3], float(planes[best, 3]))
        taken = abs(planes[best] @ columns) < 2 * ON_PLANE_M
        on -= (is_on & taken).sum(axis=1, dtype=np.int16)
        is_on &= ~taken


def _sort_by_side(
    heights: Points,
) -> tuple[NDArray[np.int16], NDArray[np.int16], NDArray[np.bool_]]:
    """Count the points above and below each plane, and mark those on it. A row is one plane."""
    above, below = (heights > OFF_PLANE_M), (heights < -OFF_PLANE_M)
    return above.sum(1, np.int16), below.sum(1, np.int16), abs(heights) < ON_PLANE_M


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


def find_vertical(points: Points, plane: Plane) -> Points:
    """Return the direction that the walls and posts among these points share.

    As far as they leave it open, it keeps to the plane's normal.
    """
    normals, lean = _find_wall_normals(points, plane), np.zeros(2)
    for scale in (0.2, 0.1, 0.05, 0.03, 0.02, 0.02):  # least squares, with ever less of outliers
        weighted = normals[:, :2].T / (1 + ((normals @ (*lean, 1)) / scale) ** 2)
        lean = np.linalg.solve(weighted @ normals[:, :2] + np.eye(2) / 2, -weighted @ normals[:, 2])
    return plane.rotation.T @ (*lean, 1) / np.hypot(np.hypot(*lean), 1)


def count_square_walls(points: Points, plane: Plane) -> int:
    """Count the patches of walls and posts that stand at right angles to a plane."""
    return int((abs(_find_wall_normals(points, plane)[:, 2]) < _SQUARE_SINE).sum())


def _find_wall_normals(points: Points, plane: Plane) -> Points:
    """Return the normals of the patches that are steep to a plane, in the frame that it levels."""
    levelled = plane.level_points(points)
    keys = np.floor(levelled / _PATCH_M) @ (1, 2**12, 2**24)
    _, patches, counts = np.unique(keys, return_inverse=True, return_counts=True)
    rows, moments = np.column_stack([levelled, np.ones(len(points))]), np.zeros((len(counts), 4, 4))
    np.add.at(moments, patches, rows[:, :, None] * rows[:, None] / counts[patches, None, None])
    moments = moments[counts >= _MIN_PATCH_POINTS]
    variances, axes = np.linalg.eigh(moments[:, :3, :3] - moments[:, :3, 3:] * moments[:, 3:, :3])
    spreads = np.sqrt(variances.clip(0))
    is_wall = (spreads[:, 0] < 0.05) & (spreads[:, 1] > 0.2) & (abs(axes[:, 2, 0]) < 0.45)
    is_post = (
        (spreads[:, 2] > 0.25) & (spreads[:, 2] > 2.5 * spreads[:, 1]) & (abs(axes[:, 2, 2]) > 0.9)
    )
    is_post &= spreads[:, 1] > 0.04  # a thinner line may be one column of the lidar's own pattern
    return np.concatenate([axes[is_wall | is_post, :, 0], axes[is_post, :, 1]])


def measure_angle(a: Points, b: Points) -> float:
    """Return the angle between two unit vectors, in degrees."""
    return float(np.degrees(np.arccos(np.clip(a @ b, -1, 1))))


def _choose_upper_sides(
    planes: Points, above: NDArray[np.int16], below: NDArray[np.int16]
) -> Points:
    """Return +1 for each plane whose normal points to its upper side, and -1 for the others.

    The upper side is the sensor's. But a vehicle's frame may lie on or under the road, so near the
    origin it is the side on which things stand, and with nothing on either side that of +z.
    """
    offsets = planes[:, 3]
    evidence = np.select(
        [abs(offsets) > _MAX_DEPTH_M, above != below, abs(offsets) > ON_PLANE_M],
        [offsets, above - below, offsets],
        planes[:, 2],
    )
    return np.where(evidence > 0, 1.0, -1.0)


def choose_floor(points: Points, upright: Plane, inverted: Plane) -> Plane:
    """Return the floor, of two planes that have the sensor between them.

    `upright` is the floor if the sensor is upright, and `inverted` if it hangs upside down. The
    first is preferred. Raises AmbiguousGroundError if objects seem to stand on the second, but are
    too few or too low to be sure.
    """
    if _is_curved_ceiling(points, inverted):
        return upright
    if _is_curved_ceiling(points, upright):
        return inverted
    gap = upright.origin_height + inverted.origin_height
    # Higher up, a point may as well be the underside of a car that stands on the other plane.
    top_m = min(_MAX_OBJECT_HEIGHT_M, 0.6 * gap)
    for_upright = _measure_standing_objects(points, upright, (0.5, top_m), _GRAZING_RATIO)
    for_inverted = _measure_standing_objects(
        points, inverted, (_FIXTURE_DEPTH_M, top_m), _GRAZING_RATIO
    )
    # A low object may be a beam of the ceiling, and counts less.
    upright_votes = np.where(for_upright > _FIXTURE_DEPTH_M, 1, 0.4).sum()
    if len(for_inverted) < max(_MIN_OBJECT_POINTS, upright_votes):
        return upright
    # An object that spans less than a third of the gap may be a truss of a high roof.
    if (for_inverted > gap / 3).sum() > _CLEAR_MAJORITY * max(_MIN_OBJECT_POINTS, upright_votes):
        return inverted
    raise AmbiguousGroundError(
        "the floor cannot be told from the ceiling: the sensor is either upright at "
        f"{max(upright.origin_height, 0):.1f} m, or hangs upside down at "
        f"{max(inverted.origin_height, 0):.1f} m"
    )


def may_be_ceiling(points: Points, plane: Plane) -> bool:
    """Return whether a plane may be the ceiling of a room whose floor is out of view.

    It may if it is curved, or if walls surround the sensor and few objects stand on the plane.
    """
    if _is_curved_ceiling(points, plane):
        return True
    x, y, heights = plane.level_points(points).T
    behind_m = np.quantile(heights, 0.99) - plane.origin_height
    if behind_m > _MAX_HIDDEN_FLOOR_M:
        return False
    columns = _to_pixels(np.arctan2(y, x)) // 3
    is_wall = heights > max(0.8 * plane.origin_height, OFF_PLANE_M)
    if len(np.unique(columns[is_wall])) < _INDOOR_WALL_SHARE * len(np.unique(columns)):
        return False
    standing = _measure_standing_objects(points, plane, (0.75, _MAX_OBJECT_HEIGHT_M), 1.0)
    has_no_roof = bool(behind_m < _MAX_OBJECT_HEIGHT_M)  # under one, everything would seem tall
    is_bare = has_no_roof and measure_standing_share(points, plane) < _BARE_SHARE
    return len(standing) < _MIN_OBJECT_POINTS or is_bare


def measure_standing_share(points: Points, plane: Plane) -> float:
    """Return the share of the points over a plane that lie on low things, such as cars and people.

    Near points count most. The result is 1 if the plane is empty.
    """
    levelled = plane.level_points(points)
    heights = levelled[:, 2]
    _, columns = np.unique(np.floor(levelled[:, :2]) @ (1, 2**12), return_inverse=True)
    is_low = (np.bincount(columns, heights < 1) > 0) & (np.bincount(columns, heights > 2.3) == 0)
    weights = (heights > OFF_PLANE_M) / (np.linalg.norm(points, axis=1) + 1) ** 2
    return float(np.average(is_low[columns], weights=weights)) if weights.any() else 1.0


def _is_curved_ceiling(points: Points, plane: Plane) -> bool:
    """Return whether the plane only touches a surface that curves around the sensor."""
    levelled = plane.level_points(points)
    x, y, heights = levelled[abs(levelled[:, 2]) < OFF_PLANE_M].T
    terms = np.column_stack([x * x / 2, x * y, y * y / 2, x, y, np.ones_like(x)])
    xx, xy, yy = np.linalg.lstsq(terms, heights, rcond=None)[0][:3]
    return bool(np.linalg.eigvalsh([[xx, xy], [xy, yy]])[-1] > 1 / _MAX_CURVED_CEILING_RADIUS_M)


def _measure_standing_objects(
    points: Points, plane: Plane, band_m: tuple[float, float], behind_ratio: float
) -> Points:
    """Return the heights, within a band, of the points that the sensor sees over but not under.

    The sensor sees over a point if a higher ray reaches further than `behind_ratio` times the
    point's range, plus one metre.
    """
    x, y, heights = plane.level_points(points).T
    ranges = np.hypot(x, y)
    rows = _to_pixels(np.arctan2(heights - plane.origin_height, ranges))
    columns = _to_pixels(np.arctan2(y, x))
    furthest = np.zeros((rows.max() + 1, columns.max() + 1))
    np.maximum.at(furthest, (rows, columns), ranges)

    furthest_below = np.maximum.accumulate(furthest)[rows, columns]
    furthest_above = np.maximum.accumulate(furthest[::-1])[::-1][rows, columns]
    is_standing = (furthest_above > behind_ratio * ranges + 1) & (furthest_below < ranges + 1)
    return heights[is_standing & (heights > band_m[0]) & (heights < band_m[1])]


def _to_pixels(angles: Points) -> NDArray[np.intp]:
    return ((np.degrees(angles) + 180) / _STEP_DEG).astype(np.intp)
