"""Kernels that cast one lidar's rays at the ground and at the solids.

The rays form a table, with a column for each azimuth in the world frame and a row for each beam.
Each solid is tested only against the rays between its corners, as a rasteriser would.
"""

from typing import Any

import numpy as np
from numba import float32, float64, int64
from numpy.typing import NDArray

from transfusion_py.geometry import Values
from transfusion_py.kernels.jit import helper, kernel, reads, writes
from transfusion_py.offline.simulation import shapes as col
from transfusion_py.offline.simulation.terrain import (
    Terrain,
    bound_height,
    get_grass_height,
    get_height,
)

MAX_RANGE = 98.0  # under half a street's period, so that nothing is seen twice
GROUND, NO_RETURN = -1, -2
STRIDE_RATE = 2 * np.pi * 0.9  # rad/s: a walker takes two steps in a little over a second
_MISS = (np.inf, -np.inf)
# Quantiles of an exponential distribution. A look-up is faster than a logarithm.
_DEPTHS = -0.5 * np.log((np.arange(1024) + 0.5) / 1024)

Vector = tuple[Any, Any, Any]


@helper
def _hash_uniform(seed: int, a: int, b: int) -> Any:
    """Hash the arguments to a number from 0 to 1, with the SplitMix64 finaliser."""
    h = np.uint64(seed) + np.uint64(a * 1_000_003 + b + 7) * np.uint64(0x9E3779B97F4A7C15)
    h = (h ^ (h >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    h = (h ^ (h >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return np.int64(h >> np.uint64(40)) / 2.0**24


@kernel(
    reads(float64, 2),
    reads(float64, 2),
    reads(float64),
    reads(float64, 2),
    float64,
    int64,
    writes(float32, 2),
    writes(int64, 2),
)
def cast_ground(
    terrain: Terrain,
    origins: Values,
    azimuths: Values,
    rises: Values,
    reach: float,
    seed: int,
    ranges: NDArray[np.float32],
    hits: NDArray[np.int64],
) -> None:
    """Fill in where the rays meet the ground, by walking outwards along each azimuth.

    `origins` has the lidar's position for each column. `rises` has the tangents of the beams'
    elevations in rising order: for each column, or once for all if the lidar is upright. Returns
    from the ground fade out at about `reach` metres.
    """
    top = bound_height(terrain)
    for a in range(len(azimuths)):
        cos, sin, rise = np.cos(azimuths[a]), np.sin(azimuths[a]), rises[a % len(rises)]
        x0, y0, z0 = origins[a]
        beam, near, near_z = 0, 0.0, get_height(terrain, x0, y0) - z0
        while near < MAX_RANGE and beam < len(rise):
            if rise[beam] > 0 and z0 + near * rise[beam] > top:  # the rest go into the sky
                break
            far = near + 0.15 + 0.025 * near
            x, y = x0 + far * cos, y0 + far * sin
            far_z = get_height(terrain, x, y) - z0
            while beam < len(rise) and far * rise[beam] <= far_z:
                above, below = near * rise[beam] - near_z, far_z - far * rise[beam]
                distance = near + (far - near) * above / max(above + below, 1e-9)
                blade = get_grass_height(terrain, x, y) * _hash_uniform(seed, a, beam) ** 2
                distance -= min(blade / max(-rise[beam], 0.03), distance / 3)
                ranges[a, beam] = distance * np.sqrt(1 + rise[beam] ** 2)
                seen = distance < reach * (0.6 + 0.8 * _hash_uniform(seed + 1, a, beam))
                hits[a, beam] = GROUND if seen else NO_RETURN
                beam += 1
            near, near_z = far, far_z


@helper
def _clip_span(span: tuple[Any, Any], start: Any, rate: Any, limit: Any) -> tuple[Any, Any]:
    """Return the part of an interval of t in which start + rate * t <= limit."""
    if rate > 0:
        return span[0], min(span[1], (limit - start) / rate)
    if rate < 0:
        return max(span[0], (limit - start) / rate), span[1]
    return span if start <= limit else _MISS


@helper
def _intersect_round(halves: Vector, is_ellipsoid: bool, o: Vector, d: Vector) -> tuple[Any, Any]:
    """Return where a ray from `o` along `d` enters and leaves an ellipsoid or a cylinder.

    The cylinder is upright.
    """
    hx, hy, hz = halves
    wx, wy, wz = 1 / (hx * hx), 1 / (hy * hy), 1 / (hz * hz) if is_ellipsoid else 0.0
    a = wx * d[0] * d[0] + wy * d[1] * d[1] + wz * d[2] * d[2]
    b = wx * o[0] * d[0] + wy * o[1] * d[1] + wz * o[2] * d[2]
    c = wx * o[0] * o[0] + wy * o[1] * o[1] + wz * o[2] * o[2] - 1
    if b * b <= a * c:
        return _MISS
    root = np.sqrt(b * b - a * c)
    span = (-b - root) / a, (root - b) / a
    return span if is_ellipsoid else _clip_span(_clip_span(span, o[2], d[2], hz), -o[2], -d[2], hz)


@helper
def _intersect_prism(
    halves: Vector, taper: Vector, corner: Any, o: Vector, d: Vector
) -> tuple[Any, Any]:
    """Return where a ray from `o` along `d` enters and leaves a box with tapered sides."""
    (hx, hy, hz), (front, back, inset) = halves, taper
    up, climb = (o[2] + hz) / (2 * hz), d[2] / (2 * hz)
    span = _clip_span((0.0, np.inf), o[0] + front * up, d[0] + front * climb, hx)
    span = _clip_span(span, back * up - o[0], back * climb - d[0], hx)
    span = _clip_span(span, o[1] + inset * up, d[1] + inset * climb, hy)
    span = _clip_span(span, inset * up - o[1], inset * climb - d[1], hy)
    span = _clip_span(_clip_span(span, o[2], d[2], hz), -o[2], -d[2], hz)
    if corner > 0 and span[0] < span[1]:
        limit = hx + hy - corner
        for start, rate in ((o[0] + o[1], d[0] + d[1]), (o[0] - o[1], d[0] - d[1])):
            span = _clip_span(_clip_span(span, start, rate, limit), -start, -rate, limit)
    return span


@helper
def _bound_bearings(x: Any, y: Any, hx: Any, hy: Any) -> tuple[Any, Any]:
    """Return the minimum and maximum bearing of a rectangle that is centred on (x, y)."""
    if abs(x) <= hx and abs(y) <= hy:
        return -np.pi, np.pi
    # Seen from outside, the outermost corners follow from the side on which the rectangle lies.
    dx, dy = np.sign(y) * hx, -np.sign(x) * hy
    first_x, last_x = (dx, -dx) if abs(y) > hy else (-np.sign(x) * hx, -np.sign(x) * hx)
    first_y, last_y = (dy, -dy) if abs(x) > hx else (-np.sign(y) * hy, -np.sign(y) * hy)
    min_bearing, max_bearing = (
        np.arctan2(y + first_y, x + first_x),
        np.arctan2(y + last_y, x + last_x),
    )
    return min_bearing, max_bearing if max_bearing >= min_bearing else max_bearing + 2 * np.pi


@kernel(reads(float64), float64, float64, float64)
def _bound_times(times: Values, bearing: Any, radius: Any, distance: Any) -> tuple[Any, Any]:
    """Return the middle and half the length of the time in which the lidar passes over a circle."""
    turn = len(times)
    if radius < 0.7 * distance:
        # Both are in columns. For x up to 0.7, 0.18 x is an upper bound of arcsin(x) / (2 pi).
        centre, half = bearing * turn / (2 * np.pi), 0.18 * turn * radius / distance + 2
        first, last = times[int(centre - half + turn) % turn], times[int(centre + half) % turn]
        middle = times[int(centre) % turn]
        if (middle - first) * (last - middle) >= 0:  # the sweep does not begin in between
            return (first + last) / 2, abs(last - first) / 2
    return (times.min() + times.max()) / 2, (times.max() - times.min()) / 2


@kernel(
    reads(int64),
    reads(float64, 2),
    reads(int64),
    reads(float64, 2),
    reads(float64),
    reads(float64),
    reads(float64, 2),
    reads(float32, 3),
    float64,
    int64,
    writes(float32, 2),
    writes(int64, 2),
)
def cast_solids(
    order: NDArray[np.int64],
    solids: Values,
    owners: NDArray[np.int64],
    objects: Values,
    azimuths: Values,
    times: Values,
    rises: Values,
    rays: NDArray[np.float32],
    divergence: float,
    seed: int,
    ranges: NDArray[np.float32],
    hits: NDArray[np.int64],
) -> None:
    """Shorten every ray that a solid stops, and note the solid's number in `hits`.

    The solids are tested in `order`, and testing near ones first skips the rays that they block.
    A row of `objects` has the lidar's position and velocity in that object's frame (x, y, z, vx,
    vy), then its yaw with cosine and sine, its slope, and the size and phase of its stride.
    `times` has the seconds after the stamp at which each column fires, for a whole turn.
    """
    step, whole_turn, latest = azimuths[1] - azimuths[0], len(times), np.abs(times).max()
    for i in order:
        s = solids[i]
        ahead, left, up, vx, vy, yaw, cos, sin, slope, stride, phase = objects[owners[i]]
        speed, reach = np.sqrt(vx * vx + vy * vy), s[col.HALF_X] + s[col.HALF_Y] + abs(s[col.LEAN])
        ox, oy = ahead - s[col.X], left - s[col.Y]
        distance = np.sqrt(ox * ox + oy * oy)
        if distance - reach > MAX_RANGE:
            continue
        time = half_time = 0.0
        if latest > 0 and speed > 0:
            bearing = (np.arctan2(-oy, -ox) + yaw - azimuths[0]) % (2 * np.pi)
            time, half_time = _bound_times(times, bearing, reach + speed * latest + 0.5, distance)
        swing = s[col.SWING] * stride * np.sin(phase + STRIDE_RATE * time) if s[col.SWING] else 0.0
        turn = s[col.TURN]
        turn_cos, turn_sin = (np.cos(turn), np.sin(turn)) if turn else (1.0, 0.0)

        # The columns and beams that can reach the solid. A beam is a cone, so it also returns
        # from what its centre just misses.
        margin = divergence * distance / 2
        slack = margin + speed * half_time + abs(swing) * s[col.HALF_Z]
        hx, hy = s[col.HALF_X] + abs(s[col.LEAN]) / 2 + slack, s[col.HALF_Y] + slack
        ox, oy = ox + vx * time - swing * (s[col.PIVOT] - s[col.Z]), oy + vy * time
        ox, oy = turn_cos * ox + turn_sin * oy, turn_cos * oy - turn_sin * ox
        near = max(np.sqrt(max(abs(ox) - hx, 0.0) ** 2 + max(abs(oy) - hy, 0.0) ** 2), 1e-3)
        far = np.sqrt((abs(ox) + hx) ** 2 + (abs(oy) + hy) ** 2)
        middle = s[col.Z] + slope * s[col.X] - up
        half = s[col.HALF_Z] + margin + abs(slope) * max(hx, hy)
        low, high = middle - half, middle + half
        low, high = low / (near if low < 0 else far), high / (far if high < 0 else near)
        first, last = np.searchsorted(rises[0], low), np.searchsorted(rises[0], high)
        if first == last and len(rises) == 1:
            continue
        min_bearing, max_bearing = _bound_bearings(-ox, -oy, hx, hy)
        start = int(((min_bearing + yaw + turn - azimuths[0]) % (2 * np.pi)) / step) - 1
        start %= whole_turn
        kind, corner, shear = s[col.KIND], s[col.CORNER], s[col.LEAN] / (2 * s[col.HALF_Z])
        halves = s[col.HALF_X] + margin, s[col.HALF_Y] + margin, s[col.HALF_Z] + margin / 2
        taper = s[col.FRONT], s[col.BACK], s[col.SIDE]

        for column in range(
            start, start + min(int((max_bearing - min_bearing) / step) + 4, whole_turn)
        ):
            a = column - whole_turn if column >= whole_turn else column
            if a >= len(azimuths):
                continue
            if len(rises) > 1:
                first, last = np.searchsorted(rises[a], low), np.searchsorted(rises[a], high)
            # The rays, in the frame in which the solid stands upright at the origin.
            ox, oy = ahead + vx * times[a], left + vy * times[a] - s[col.Y]
            oz = up - slope * ox
            ox, oz = ox - s[col.X] - swing * (s[col.PIVOT] - oz), oz - s[col.Z]
            origin = (turn_cos * ox + turn_sin * oy - shear * oz, turn_cos * oy - turn_sin * ox, oz)
            for beam in range(first, last):
                if ranges[a, beam] < near:
                    continue
                x, y, z = rays[0, a, beam], rays[1, a, beam], rays[2, a, beam]
                dx, dy = cos * x + sin * y, cos * y - sin * x
                dz = z - slope * dx
                dx += swing * dz
                dx, dy = turn_cos * dx + turn_sin * dy, turn_cos * dy - turn_sin * dx
                direction = (dx - shear * dz, dy, dz)
                if kind == col.PRISM:
                    enter, leave = _intersect_prism(halves, taper, corner, origin, direction)
                else:
                    enter, leave = _intersect_round(
                        halves, kind == col.ELLIPSOID, origin, direction
                    )
                if not 0 < enter < min(leave, ranges[a, beam]):
                    continue
                ray = a * ranges.shape[1] + beam
                if s[col.OPACITY] < 1 and _hash_uniform(seed + 2, ray, i) >= s[col.OPACITY]:
                    continue
                depth = _DEPTHS[int(_hash_uniform(seed + 3, ray, i) * len(_DEPTHS))]
                stop = enter + s[col.DEPTH] * depth
                if stop < min(leave + 0.05, ranges[a, beam]):
                    ranges[a, beam] = stop
                    darkness = s[col.DARKNESS] * min(1.0, 0.55 + stop / 66)
                    hits[a, beam] = NO_RETURN if _hash_uniform(seed + 4, ray, i) < darkness else i
