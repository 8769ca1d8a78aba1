"""Obstacles: the points of all that stands above the ground, thinned, with their boxes' labels."""

from typing import Any

import numpy as np
from numba import boolean, float32, float64, from_dtype, int32, int64, uint8, uint32, uint64
from numpy.typing import NDArray

from transfusion_py.geometry import Indices, Points, Values
from transfusion_py.geometry.boxes import HEIGHT, LENGTH, NO_ID, WIDTH, YAW, Boxes, X, Y, Z
from transfusion_py.geometry.ground_map import CELL_M, GroundMap
from transfusion_py.kernels import simd
from transfusion_py.kernels.jit import helper, kernel, reads, writes

MIN_HEIGHT_M, MAX_HEIGHT_M = 0.15, 4.0  # above the ground
SPACING_M = 0.1

OBSTACLE = np.dtype(
    [
        ("x", "<f4"),
        ("y", "<f4"),
        ("z", "<f4"),
        ("label", "u1"),
        ("id", "<i4"),
        ("vx", "<f4"),
        ("vy", "<f4"),
    ],
    align=True,
)

Obstacles = NDArray[np.void]  # of the type OBSTACLE

_BOX_MARGIN_M = 0.1  # An object's points lie on its box's faces, and half of them just outside.
# A point is lone if no other shares its voxel. The voxel is SPACING_M wide up to this distance, and
# doubles whenever the distance does, so it always spans a few of the lidar's columns and beams.
_NEAR_M = 4.0
_STRIPS = 256  # of 1 m. They wrap around
_COLUMNS = round(CELL_M / SPACING_M)  # of voxels, along a side of the ground's cell
_IDENTITY = np.eye(4)


def find_obstacle_points(rows: Points, ground: GroundMap) -> Points:
    """Return the x, y and z of one point in each voxel that stands above the ground's grid."""
    return _thin_points(rows, _select_points(rows, ground.heights), len(ground.heights))


def describe_obstacles(
    points: Points, boxes: Boxes, output_from_network: NDArray[np.float64] | None
) -> Obstacles:
    """Give each point the label, id and velocity of the box that it lies in.

    The points and boxes are in the network's frame, and the result is in the output frame. Where
    boxes overlap, one with an id wins.
    """
    obstacles = np.zeros(len(points), OBSTACLE)  # with the label UNKNOWN
    move = _IDENTITY if output_from_network is None else np.ascontiguousarray(output_from_network)
    owners = _find_owners(points, np.ascontiguousarray(boxes.geometry), boxes.ids != NO_ID)
    labels, ids, velocities = map(np.ascontiguousarray, (boxes.labels, boxes.ids, boxes.velocities))
    _fill_in(points, owners, labels, ids, velocities, move, obstacles)
    return obstacles


@helper
def _find_strip(metres: float) -> Any:
    return int64(metres + 2**20) & (_STRIPS - 1)


@kernel(reads(float32, 2), reads(float64, 2), reads(boolean))
def _find_owners(points: Points, boxes: Values, has_id: NDArray[np.bool_]) -> NDArray[np.int32]:
    """Return the box that each point lies deepest in, or -1.

    Boxes are taken 64 at a time. Each strip of x and of y has a bit for those that touch it.
    """
    owners, ranks = np.full(len(points), -1, np.int32), np.full(len(points), 2, np.float32)
    turns = np.empty((len(boxes), 2))
    for first in range(0, len(boxes), 64):
        strips = np.zeros((2, _STRIPS), np.uint64)
        for b in range(first, min(first + 64, len(boxes))):
            turns[b, 0], turns[b, 1] = np.cos(boxes[b, YAW]), np.sin(boxes[b, YAW])
            reach = np.hypot(boxes[b, LENGTH], boxes[b, WIDTH]) / 2 + 2 * _BOX_MARGIN_M
            for axis in (X, Y):
                for step in range(int(min(2 * reach + 2, _STRIPS))):
                    strip = _find_strip(boxes[b, axis] - reach + step)
                    strips[axis, strip] |= uint64(1) << uint64(b - first)
        for i in range(len(points)):
            near = strips[X, _find_strip(points[i, X])] & strips[Y, _find_strip(points[i, Y])]
            while near:
                b, near = first + int64(simd.lowest_one(near)), near & (near - uint64(1))
                dx, dy = points[i, X] - boxes[b, X], points[i, Y] - boxes[b, Y]
                ahead, left = (
                    dx * turns[b, 0] + dy * turns[b, 1],
                    dy * turns[b, 0] - dx * turns[b, 1],
                )
                share = max(
                    abs(ahead) / (boxes[b, LENGTH] / 2 + _BOX_MARGIN_M),
                    abs(left) / (boxes[b, WIDTH] / 2 + _BOX_MARGIN_M),
                )
                is_level = abs(points[i, Z] - boxes[b, Z]) <= boxes[b, HEIGHT] / 2 + _BOX_MARGIN_M
                if share < 1 and is_level and share - has_id[b] < ranks[i]:
                    owners[i], ranks[i] = b, share - has_id[b]
    return owners


@helper
def _turn(move: Values, axis: int, x: float, y: float, z: float) -> Any:
    return move[axis, X] * x + move[axis, Y] * y + move[axis, Z] * z


@kernel(
    reads(float32, 2),
    reads(int32),
    reads(uint8),
    reads(int64),
    reads(float64, 2),
    reads(float64, 2),
    writes(from_dtype(OBSTACLE)),
)
def _fill_in(
    points: Points,
    owners: NDArray[np.int32],
    labels: NDArray[np.uint8],
    ids: Indices,
    velocities: Values,
    move: Values,
    obstacles: Obstacles,
) -> None:
    for i in range(len(points)):
        obstacle, b = obstacles[i], owners[i]
        x, y, z = points[i, X], points[i, Y], points[i, Z]
        obstacle["x"] = _turn(move, X, x, y, z) + move[X, 3]
        obstacle["y"] = _turn(move, Y, x, y, z) + move[Y, 3]
        obstacle["z"] = _turn(move, Z, x, y, z) + move[Z, 3]
        obstacle["id"] = NO_ID
        if b >= 0:
            obstacle["label"], obstacle["id"] = labels[b], ids[b]
            vx, vy, vz = velocities[b, X], velocities[b, Y], velocities[b, Z]
            if not np.isnan(vx):
                obstacle["vx"], obstacle["vy"] = (
                    _turn(move, X, vx, vy, vz),
                    _turn(move, Y, vx, vy, vz),
                )


@kernel(reads(float32, 2), reads(float32, 2))
def _select_points(rows: Points, ground: NDArray[np.float32]) -> NDArray[np.uint32]:
    """Return the indices of the points that stand above the ground, and are not lone."""
    side, standing, count = float32(len(ground)), np.empty(len(rows) + 1, np.uint32), 0
    for i in range(len(rows)):
        x = rows[i, X] * float32(1 / CELL_M) + side / float32(2)
        y = rows[i, Y] * float32(1 / CELL_M) + side / float32(2)
        if (x >= 0) & (x < side) & (y >= 0) & (y < side):
            height = rows[i, Z] - ground[uint32(y), uint32(x)]
            standing[count] = i
            count += (height > MIN_HEIGHT_M) & (height < MAX_HEIGHT_M)

    keys = np.empty(count, np.uint32)
    for n in range(count):
        x, y, z = rows[standing[n], X], rows[standing[n], Y], rows[standing[n], Z]
        squared, doublings = (x * x + y * y) / _NEAR_M**2, 0
        for step in range(4):
            doublings += squared > 4**step
        per_m = 1 / SPACING_M / (1 << doublings)
        column, row = int64(x * per_m + 2**18) & 511, int64(y * per_m + 2**18) & 511
        keys[n] = doublings << 27 | column << 18 | row << 9 | int64(z * per_m / 2 + 2**18) & 511

    size = 16
    while size < 1.25 * count:
        size *= 2
    # A hash table of each voxel's first point. All later ones are kept, and give it company.
    firsts, has_company = np.zeros(size, np.uint32), np.zeros(count, np.bool_)
    for n in range(count):
        slot = uint32(keys[n] * uint64(0x2545_F491_4F6C_DD1D) >> uint64(32)) & uint32(size - 1)
        while firsts[slot] and keys[firsts[slot] - 1] != keys[n]:
            slot = uint32(slot + 1) & uint32(size - 1)
        first = firsts[slot] - 1 if firsts[slot] else n
        i, other = standing[n], standing[first]
        # A second return from the same place is no company.
        differs = (rows[i, X] != rows[other, X]) | (rows[i, Y] != rows[other, Y])
        has_company[n] = differs | (rows[i, Z] != rows[other, Z])
        has_company[first] |= has_company[n]
        firsts[slot] = first + 1
    kept = 0
    for n in range(count):
        standing[kept] = standing[n]
        kept += has_company[n]
    return standing[:kept]


@kernel(reads(float32, 2), reads(uint32), int64)
def _thin_points(rows: Points, chosen: NDArray[np.uint32], side: int) -> Points:
    """Return the first chosen point of each voxel. `side` is the ground's number of cells.

    A cell gets a block of columns when its first point comes, and a column has a bit for each voxel.
    """
    blocks, used = np.zeros((side + 1) ** 2, np.uint32), uint32(0)
    columns = np.empty((min(len(chosen), len(blocks)) + 1, _COLUMNS**2), np.uint64)
    points, kept = np.empty((len(chosen) + 1, 3), np.float32), 0
    for i in chosen:
        x = uint64(max(rows[i, X] / SPACING_M + side * _COLUMNS // 2, 0))
        y = uint64(max(rows[i, Y] / SPACING_M + side * _COLUMNS // 2, 0))
        cell = y // uint64(_COLUMNS) * uint64(side + 1) + x // uint64(_COLUMNS)
        if not blocks[cell]:
            used = blocks[cell] = uint32(used + 1)
            columns[used] = 0
        column = y % uint64(_COLUMNS) * uint64(_COLUMNS) + x % uint64(_COLUMNS)
        bit = uint64(1) << uint64(int64(rows[i, Z] / SPACING_M + 2**18) & 63)
        points[kept, X], points[kept, Y], points[kept, Z] = rows[i, X], rows[i, Y], rows[i, Z]
        kept += not columns[blocks[cell], column] & bit
        columns[blocks[cell], column] |= bit
    return points[:kept]
