"""Casts one lidar's rays at the ground and the solids.

Each solid is tried only on the rays between its corners, as a rasteriser would.
"""

from typing import Any

import numpy as np
from numba import float32, float64, int64
from numpy.typing import NDArray

from transfusion_py.kernels.jit import helper, kernel, reads, writes
from transfusion_py.offline.simulation import solids as col
from transfusion_py.offline.simulation.terrain import Terrain, grass_at, height_at, slope_at

MAX_RANGE = 98.0  # under half a street's period, so that nothing is seen twice
GROUND, NO_RETURN = -1, -2
_MISS = (np.inf, -np.inf)

Table = NDArray[np.float64]


@helper
def _chance(seed: int, a: int, b: int) -> Any:
    """A uniform number that depends on its arguments alone (the SplitMix64 finaliser)."""
    h = np.uint64(seed) + np.uint64(a * 1_000_003 + b + 7) * np.uint64(0x9E3779B97F4A7C15)
    h = (h ^ (h >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    h = (h ^ (h >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return np.int64(h >> np.uint64(40)) / 2.0**24


@kernel(
    reads(float64, 2),
    reads(float64),
    reads(float64),
    reads(float64),
    float64,
    int64,
    writes(float32, 2),
    writes(int64, 2),
)
def cast_ground(
    terrain: Terrain,
    origin: Table,
    azimuths: Table,
    elevations: Table,
    reach: float,
    seed: int,
    ranges: NDArray[np.float32],
    hits: NDArray[np.int64],
) -> None:
    """Walk outwards along each azimuth; the beams meet the ground from the lowest up."""
    rises = np.tan(elevations)
    for a in range(len(azimuths)):
        cos, sin = np.cos(azimuths[a]), np.sin(azimuths[a])
        beam, near = 0, 0.0
        near_z = height_at(terrain, origin[0], origin[1]) - origin[2]
        while near < MAX_RANGE and beam < len(rises):
            far = near + 0.15 + 0.015 * near
            x, y = origin[0] + far * cos, origin[1] + far * sin
            far_z = height_at(terrain, x, y) - origin[2]
            while beam < len(rises) and far * rises[beam] <= far_z:
                above, below = near * rises[beam] - near_z, far_z - far * rises[beam]
                distance = near + (far - near) * above / max(above + below, 1e-9)
                blade = grass_at(terrain, x, y) * _chance(seed, a, beam) ** 2
                distance -= min(blade / max(-rises[beam], 0.03), distance / 3)
                ranges[a, beam] = distance * np.sqrt(1 + rises[beam] ** 2)
                seen = distance < reach * (0.6 + 0.8 * _chance(seed + 1, a, beam))
                hits[a, beam] = GROUND if seen else NO_RETURN
                beam += 1
            near, near_z = far, far_z


@helper
def _clip(span: tuple[Any, Any], start: Any, rate: Any, limit: Any) -> tuple[Any, Any]:
    """Narrow a span of t to where start + rate * t <= limit."""
    if rate > 0:
        return span[0], min(span[1], (limit - start) / rate)
    if rate < 0:
        return max(span[0], (limit - start) / rate), span[1]
    return span if start <= limit else _MISS


@helper
def _through(
    s: Table, margin: float, o: tuple[Any, Any, Any], d: tuple[Any, Any, Any]
) -> tuple[Any, Any]:
    """Where a ray from `o` along `d` enters and leaves the solid `s`, in the solid's own frame."""
    hx, hy, hz = s[col.HALF_X] + margin, s[col.HALF_Y] + margin, s[col.HALF_Z] + margin / 2
    span = _clip(_clip((0.0, np.inf), o[2], d[2], hz), -o[2], -d[2], hz)
    if s[col.KIND] != col.PRISM:
        w = 1 / hz**2 if s[col.KIND] == col.ELLIPSOID else 0.0
        a = (d[0] / hx) ** 2 + (d[1] / hy) ** 2 + w * d[2] ** 2
        b = o[0] * d[0] / hx**2 + o[1] * d[1] / hy**2 + w * o[2] * d[2]
        c = (o[0] / hx) ** 2 + (o[1] / hy) ** 2 + w * o[2] ** 2 - 1
        if b * b <= a * c:
            return _MISS
        root = np.sqrt(b * b - a * c)
        return max(span[0], (-b - root) / a), min(span[1], (root - b) / a)
    up, climb = (o[2] + hz) / (2 * hz), d[2] / (2 * hz)
    span = _clip(span, o[0] + s[col.FRONT] * up, d[0] + s[col.FRONT] * climb, hx)
    span = _clip(span, s[col.BACK] * up - o[0], s[col.BACK] * climb - d[0], hx)
    for side in (-1.0, 1.0):
        span = _clip(span, side * o[1] + s[col.SIDE] * up, side * d[1] + s[col.SIDE] * climb, hy)
    if s[col.CORNER] > 0 and span[0] < span[1]:
        for end in (-1.0, 1.0):
            for side in (-1.0, 1.0):
                limit = hx + hy - s[col.CORNER]
                span = _clip(span, end * o[0] + side * o[1], end * d[0] + side * d[1], limit)
    return span


@helper
def _bearings(x: Any, y: Any, hx: Any, hy: Any) -> tuple[Any, Any]:
    """The least and greatest bearing of a rectangle that is centred on (x, y)."""
    if abs(x) <= hx and abs(y) <= hy:
        return -np.pi, np.pi
    low = high = 0.0
    for cx in (x - hx, x + hx):
        for cy in (y - hy, y + hy):
            turn = np.arctan2(x * cy - y * cx, x * cx + y * cy)
            low, high = min(low, turn), max(high, turn)
    centre = np.arctan2(y, x)
    return centre + low, centre + high


@kernel(
    reads(float64, 2),
    reads(float64, 2),
    reads(int64),
    reads(float64, 2),
    reads(float64),
    reads(float64),
    reads(float64),
    reads(float32, 3),
    float64,
    int64,
    writes(float32, 2),
    writes(int64, 2),
)
def cast_solids(
    terrain: Terrain,
    solids: Table,
    owners: NDArray[np.int64],
    stands: Table,
    origin: Table,
    azimuths: Table,
    elevations: Table,
    rays: NDArray[np.float32],
    divergence: float,
    seed: int,
    ranges: NDArray[np.float32],
    hits: NDArray[np.int64],
) -> None:
    """Shorten every ray that a solid stops. `stands` has each thing's x, y, z and yaw."""
    step = azimuths[1] - azimuths[0]
    whole_turn = round(2 * np.pi / step)
    for i in range(len(solids)):
        s, (tx, ty, tz, yaw) = solids[i], stands[owners[i]]
        cos, sin, slope = np.cos(yaw), np.sin(yaw), slope_at(terrain, tx, ty, yaw)
        ahead = cos * (origin[0] - tx) + sin * (origin[1] - ty)
        ox, oy = ahead - s[col.X], cos * (origin[1] - ty) - sin * (origin[0] - tx) - s[col.Y]
        oz = origin[2] - tz - slope * ahead - s[col.Z]
        turn_cos, turn_sin = np.cos(s[col.TURN]), np.sin(s[col.TURN])
        ox, oy = turn_cos * ox + turn_sin * oy, turn_cos * oy - turn_sin * ox
        # A beam is a cone, so it also returns from what its centre just misses.
        margin = divergence * np.hypot(ox, oy) / 2
        hx, hy = s[col.HALF_X] + abs(s[col.LEAN]) / 2 + margin, s[col.HALF_Y] + margin
        near = max(np.hypot(max(abs(ox) - hx, 0.0), max(abs(oy) - hy, 0.0)), 1e-3)
        if near > MAX_RANGE:
            continue
        far = np.hypot(abs(ox) + hx, abs(oy) + hy)
        middle = tz + s[col.Z] + slope * s[col.X] - origin[2]
        half = s[col.HALF_Z] + margin + abs(slope) * max(hx, hy)
        low, high = middle - half, middle + half
        first = np.searchsorted(elevations, np.arctan2(low, near if low < 0 else far))
        last = np.searchsorted(elevations, np.arctan2(high, far if high < 0 else near))
        left, right = _bearings(-ox, -oy, hx, hy)
        start = int(((left + yaw + s[col.TURN] - azimuths[0]) % (2 * np.pi)) / step) - 1
        shear = s[col.LEAN] / (2 * s[col.HALF_Z])

        for column in range(start, start + min(int((right - left) / step) + 4, whole_turn)):
            a = column % whole_turn
            if a >= len(azimuths):
                continue
            for beam in range(first, last):
                if ranges[a, beam] < near:
                    continue
                x, y, z = rays[a, beam, 0], rays[a, beam, 1], rays[a, beam, 2]
                dx, dy = cos * x + sin * y, cos * y - sin * x
                dz = z - slope * dx
                dx, dy = turn_cos * dx + turn_sin * dy, turn_cos * dy - turn_sin * dx
                start_point, direction = (ox - shear * oz, oy, oz), (dx - shear * dz, dy, dz)
                enter, leave = _through(s, margin, start_point, direction)
                ray = a * len(elevations) + beam
                if not 0 < enter < leave or _chance(seed + 2, ray, i) >= s[col.OPACITY]:
                    continue
                stop = enter - 0.5 * s[col.DEPTH] * np.log(1 - _chance(seed + 3, ray, i))
                if stop < min(leave + 0.05, ranges[a, beam]):
                    ranges[a, beam] = stop
                    darkness = s[col.DARKNESS] * min(1.0, 0.55 + stop / 66)
                    hits[a, beam] = NO_RETURN if _chance(seed + 4, ray, i) < darkness else i
