"""Tells a floor from a ceiling, by the objects that stand on one of them.

Both are flat, and have everything else on one side. But cars and people stand on the floor, and
the sensor sees over them. Walls and pillars reach both planes, and tell nothing.
"""

import numpy as np
from numpy.typing import NDArray

from transfusion_py.errors import AmbiguousGroundError
from transfusion_py.geometry.planes import OFF_PLANE_M, Plane, Points

_STEP_DEG = 2  # the size of a pixel of the range image
_MIN_OBJECT_POINTS = 20
_GRAZING_RATIO = 1.35  # along a wall, the range may grow by this much within one pixel
_FIXTURE_DEPTH_M = 1.1  # ducts, lamps and most beams reach no further down from a ceiling
_MAX_OBJECT_HEIGHT_M = 2.0
_CLEAR_MAJORITY = 3
_INDOOR_WALL_SHARE = 0.85  # indoors, at least this share of the directions in view shows a wall
# An unseen floor lies at most this far under an upright sensor. Longer walls are houses outdoors.
_MAX_HIDDEN_FLOOR_M = 4.0
_MAX_CURVED_CEILING_RADIUS_M = 12.0  # a road's camber is far flatter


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
    if np.quantile(heights, 0.99) > plane.origin_height + _MAX_HIDDEN_FLOOR_M:
        return False
    columns = _to_pixels(np.arctan2(y, x)) // 3
    is_wall = heights > max(0.8 * plane.origin_height, OFF_PLANE_M)
    if len(np.unique(columns[is_wall])) < _INDOOR_WALL_SHARE * len(np.unique(columns)):
        return False
    return (
        len(_measure_standing_objects(points, plane, (0.75, _MAX_OBJECT_HEIGHT_M), 1.0))
        < _MIN_OBJECT_POINTS
    )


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
