"""Notices poses that the scene contradicts, and names their likely cause.

What stands in an earlier cloud is moved as the poses say, and looked for in the current one, on a
grid seen from above. If much of it is missed, another motion is searched for that finds it. Other
traffic can look like such a motion: in a convoy, the scene hardly moves at all. So a motion counts
against the poses only if traffic along the road cannot explain it.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numba import float32, float64, int64, uint8
from numpy.typing import NDArray

from transfusion_py.geometry import Points, transforms
from transfusion_py.geometry.transforms import NS_PER_S, Transform
from transfusion_py.kernels.jit import kernel, reads, writes
from transfusion_py.sensor.frames import CloudFrames

_CELL_M, _SIDE = 0.25, 256
_LOW_M, _HIGH_M = 0.4, 3.5  # the points between these heights are used
_MIN_EXTENT_M = 0.3  # a cell holds something that stands if its points span this height
_POINTS = 16_000
_SHIFTS = 24  # the search reaches this many cells each way
_TURNS_DEG = (-6.0, -4.0, -2.5, -1.2, 0.0, 1.2, 2.5, 4.0, 6.0)
_VOTERS = 100

# Two clouds are compared once the poses are this far apart, or this time has passed.
_STEP_M, _STEP_DEG, _STEP_S = 0.8, 3.0, 1.0
_MAX_GAP_S = 2.0
_MIN_CELLS = 15  # so many cells must be found by the other motion alone,
_MIN_SHARE, _MAJORITY = 0.2, 4  # which is this share of all, and this many times the reverse
_MIN_SECTORS = 3  # of 16. One lorry that passes is not the scene
_MAX_SPEED = 70.0  # m/s
_REST = 4  # so many clouds go unchecked after the scene has borne the poses out
_DOUBT_LASTS = 5  # for so many comparisons that neither contradict nor confirm the poses


class _View(NamedTuple):
    """The centres of the cells in which something stands, in the network's frame of one cloud."""

    stamp_ns: int
    world_frame_id: str
    world_from_network: Transform
    cells: Points


class PoseCheck:
    """Compares one sensor's poses with its clouds."""

    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        """Forget the earlier cloud, and any doubt."""
        self._earlier: _View | None = None
        self._doubt, self._doubt_left, self._rest = "", 0, 0
        self._last_pose: Transform | None = None

    def update(self, rows: Points, stamp_ns: int, frames: CloudFrames) -> str:
        """Take the next cloud that has a pose. Return why its pose must be set aside, or ""."""
        pose, earlier = frames.world_from_network, self._earlier
        if pose is None or self._rest:
            self._rest = max(self._rest - 1, 0)
            return ""
        is_held, self._last_pose = np.array_equal(pose, self._last_pose), pose  # type: ignore[arg-type]
        if earlier and earlier.world_frame_id != frames.world_frame_id:
            self.reset()
        seconds = (stamp_ns - earlier.stamp_ns) / NS_PER_S if earlier else 0.0
        if self._earlier is None or earlier is None or not 0 < seconds <= _MAX_GAP_S:
            cells, _ = _find_standing_cells(rows, frames)
            self._earlier = _View(stamp_ns, frames.world_frame_id, pose, cells)
            return self._doubt
        step = np.linalg.solve(pose, earlier.world_from_network)
        is_far = _measure_shift(step) >= _STEP_M or _measure_angle(step) >= _STEP_DEG
        is_due = is_far or seconds >= _STEP_S
        if not (is_due or is_held):
            return self._doubt
        cells, is_near = _find_standing_cells(rows, frames)
        is_contradicted = self._compare(earlier, pose, step, seconds, is_near)
        if self._rest:
            self._earlier = None
        elif is_due or is_contradicted:
            self._earlier = _View(stamp_ns, frames.world_frame_id, pose, cells)
        return self._doubt

    def _compare(
        self,
        earlier: _View,
        pose: Transform,
        step: Transform,
        seconds: float,
        is_near: NDArray[np.uint8],
    ) -> bool:
        """Raise or lower the doubt, and tell whether the scene contradicts this step."""
        cells = earlier.cells
        is_found = _look_up_cells(cells, step, is_near)
        is_borne_out = (~is_found).sum() < max(_MIN_CELLS, _MIN_SHARE * len(cells))
        if not is_borne_out:
            other = _search_step(cells[~is_found], step, is_near)
            by_other = _look_up_cells(cells, other, is_near)
            is_borne_out = by_other.sum() <= is_found.sum()
            if _fits_better(cells, by_other, is_found):
                if cause := _name_cause(step, other, seconds, earlier.world_from_network, pose):
                    self._doubt_left = _DOUBT_LASTS
                    self._doubt = self._doubt or (
                        f"The scene contradicts the poses: {cause} They are set aside while it "
                        "does, so each cloud is used alone, and velocities are relative to the sensor."
                    )
                    return True
                return False
        # A pose that is held looks right until the scene has moved on.
        if is_borne_out and not self._doubt and (_measure_shift(step) > 0 or seconds >= _STEP_S):
            self._rest = _REST
        if self._doubt and _measure_shift(step) >= _STEP_M:  # right poses and wrong ones differ now
            self._doubt_left -= 1
            is_confirmed = _fits_better(cells, is_found, _look_up_cells(cells, np.eye(4), is_near))
            self._doubt_left -= is_confirmed
            self._doubt = self._doubt if self._doubt_left > 0 else ""
        return False


def _measure_shift(step: Transform) -> float:
    return float(np.linalg.norm(step[:3, 3]))


def _measure_angle(step: Transform) -> float:
    return math.degrees(math.acos(min(max((np.trace(step) - 2) / 2, -1), 1)))


def _fits_better(cells: Points, is_found: NDArray[np.bool_], by_rival: NDArray[np.bool_]) -> bool:
    """Tell whether one motion clearly finds more than its rival, in several directions."""
    won, lost = cells[is_found & ~by_rival], (by_rival & ~is_found).sum()
    if len(won) < max(_MIN_CELLS, _MIN_SHARE * len(cells), _MAJORITY * lost):
        return False
    sectors = np.bincount(((np.arctan2(won[:, 1], won[:, 0]) / np.pi + 1) * 8).astype(int))
    return bool((sectors >= 2).sum() >= _MIN_SECTORS)


def _name_cause(
    step: Transform, seen: Transform, seconds: float, before: Transform, now: Transform
) -> str:
    """Say how the poses' step differs from the one that is `seen`, or "" if traffic may do that."""
    given_m, seen_m = _measure_shift(step), _measure_shift(seen)
    if given_m > max(_MAX_SPEED * seconds, 2 * _SHIFTS * _CELL_M):
        unit = "millimetres" if given_m > 300 * max(seen_m, 0.1) else "centimetres"
        return (
            f"they move {given_m:.0f} m where the scene moves {seen_m:.1f} m. Are they in {unit}, "
            "or inverted, or has the localisation jumped?"
        )
    if seen_m < 2 * _CELL_M and _measure_angle(seen) < 2:
        return ""
    if given_m < 1e-6:
        return (
            "they stand still while the scene moves. Publish them at least as often as the clouds."
        )
    cosine = step[:3, 3] @ seen[:3, 3] / (given_m * max(seen_m, 1e-9))
    is_same_length = abs(given_m - seen_m) < 0.2 * given_m + _CELL_M
    is_along_road = abs(cosine) > 0.9 and _measure_angle(np.linalg.solve(seen, step)) < 2
    if given_m < _STEP_M / 2 or (is_along_road and not (cosine < 0 and is_same_length)):
        return ""
    misreadings: dict[str, Callable[[Transform], Transform]] = {
        "they seem to be inverted. Give the sensor's pose in the world.": np.linalg.inv,
        "their quaternions seem to have w first. Give x, y, z, w.": _move_w_last,
    }
    for cause, mend in misreadings.items():
        error = np.linalg.solve(seen, np.linalg.solve(mend(now), mend(before)))
        is_cure = _measure_shift(error) < 2 * _CELL_M and _measure_angle(error) < 1.5
        if is_cure and (cosine > -0.9 or _measure_angle(step) > 1.5):  # else it may be turned too
            return cause
    turn = math.degrees(math.acos(min(max(cosine, -1), 1)))
    return (
        f"they lead {turn:.0f}° away from the scene's own motion. Are they those of a frame that is "
        "turned against the lidar's, such as an IMU's, or are they inverted?"
    )


def _move_w_last(pose: Transform) -> Transform:
    x, y, z, first, *rest = transforms.to_quaternion(pose)
    return transforms.from_quaternion((x, y, z, *rest, first))


def _find_standing_cells(rows: Points, frames: CloudFrames) -> tuple[Points, NDArray[np.uint8]]:
    """Return the centres of the standing cells, and a grid that marks them and their neighbours."""
    move = np.eye(4) if frames.network_from_cloud is None else frames.network_from_cloud
    is_near, cells = np.zeros((_SIDE + 4 * _SHIFTS,) * 2, np.uint8), np.empty((_POINTS, 3))
    step = len(rows) // _POINTS | 1  # an odd step meets every beam
    count = _mark_cells(rows, step, np.ascontiguousarray(move), cells, is_near)
    return cells[:count].copy(), is_near


def _to_indices(points: Points, step: Transform) -> NDArray[np.int64]:
    """Return the row and the column of moved points. Beyond the grid they lie in its empty rim."""
    moved = points @ step[:2, :3].T + step[:2, 3]
    indices = moved / _CELL_M + _SIDE / 2 + 2 * _SHIFTS
    return indices.clip(_SHIFTS, _SIDE + 3 * _SHIFTS - 1).astype(np.int64)


def _look_up_cells(cells: Points, step: Transform, is_near: NDArray[np.uint8]) -> NDArray[np.bool_]:
    return np.asarray(is_near[tuple(_to_indices(cells, step).T)] > 0)


def _search_step(cells: Points, step: Transform, is_near: NDArray[np.uint8]) -> Transform:
    """Return the level motion that finds most of these cells."""
    voters = cells[:: len(cells) // _VOTERS + 1]
    own_deg = math.degrees(math.atan2(step[1, 0], step[0, 0]))
    best, most = np.eye(4), -1
    for turn_deg in sorted((own_deg, -own_deg, *_TURNS_DEG), key=abs):
        cos, sin = math.cos(math.radians(turn_deg)), math.sin(math.radians(turn_deg))
        turn = np.array([[cos, -sin, 0, 0], [sin, cos, 0, 0], [0, 0, 1, 0], [0, 0, 0, 1]])
        votes = np.zeros((2 * _SHIFTS,) * 2, np.uint8)
        _count_votes(_to_indices(voters, turn), is_near, votes)
        if (count := int(votes.max())) > most:
            peak = np.array(np.divmod(votes.argmax(), len(votes)))
            # The peak is flat, since each cell also marks its neighbours.
            top = np.argwhere(votes >= 0.9 * count)
            turn[:2, 3] = (top[abs(top - peak).max(axis=1) <= 2].mean(axis=0) - _SHIFTS) * _CELL_M
            best, most = turn, count
    return best


@kernel(reads(float32, 2), int64, reads(float64, 2), writes(float64, 2), writes(uint8, 2))
def _mark_cells(
    rows: Points, step: int, move: Transform, cells: Points, is_near: NDArray[np.uint8]
) -> int:
    """List the cells whose points span a height, mark the area around them, and count them."""
    spans = np.zeros((_SIDE, _SIDE, 2), np.uint8)  # the lowest and highest point, in steps of 2 cm
    count = 0
    for i in range(0, len(rows), step):
        x, y, z = rows[i, 0], rows[i, 1], rows[i, 2]
        height = move[2, 0] * x + move[2, 1] * y + move[2, 2] * z + move[2, 3]
        row = (move[0, 0] * x + move[0, 1] * y + move[0, 2] * z + move[0, 3]) / _CELL_M + _SIDE / 2
        column = (
            move[1, 0] * x + move[1, 1] * y + move[1, 2] * z + move[1, 3]
        ) / _CELL_M + _SIDE / 2
        if not (_LOW_M < height < _HIGH_M and 0 <= row < _SIDE and 0 <= column < _SIDE):
            continue
        r, c, level = int(row), int(column), int(height * 50)
        low, high = int(spans[r, c, 0]), int(spans[r, c, 1])
        was_standing = high - low >= _MIN_EXTENT_M * 50
        low, high = min(low, level) if low else level, max(high, level)
        spans[r, c, 0], spans[r, c, 1] = low, high
        if high - low >= _MIN_EXTENT_M * 50 and not was_standing and count < len(cells):
            cells[count, 0], cells[count, 1] = (
                (row - _SIDE / 2) * _CELL_M,
                (column - _SIDE / 2) * _CELL_M,
            )
            cells[count, 2] = 0
            count += 1
            for near_row in range(r + 2 * _SHIFTS - 1, r + 2 * _SHIFTS + 2):
                for near_column in range(c + 2 * _SHIFTS - 1, c + 2 * _SHIFTS + 2):
                    is_near[near_row, near_column] = 1
    return count


@kernel(reads(int64, 2), reads(uint8, 2), writes(uint8, 2))
def _count_votes(
    voters: NDArray[np.int64], is_near: NDArray[np.uint8], votes: NDArray[np.uint8]
) -> None:
    for i in range(len(voters)):
        row, column = voters[i, 0] - _SHIFTS, voters[i, 1] - _SHIFTS
        for down in range(len(votes)):
            counts, marks = votes[down], is_near[row + down, column : column + len(votes)]
            for across in range(len(marks)):
                counts[across] += marks[across]
