"""Obstacles: the points of all that stands above the ground, thinned, with their boxes' labels."""

from typing import Any

import numpy as np
from numba import float32, int64, uint32, uint64
from numpy.typing import NDArray

from transfusion_py.geometry.boxes import HEIGHT, NO_ID, Boxes, Label, X, Y, Z
from transfusion_py.geometry.containment import find_boxes_around
from transfusion_py.geometry.ground_map import CELL_M, GroundMap
from transfusion_py.kernels.jit import helper, kernel, reads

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


def find_obstacle_points(rows: NDArray[np.float32], ground: GroundMap) -> NDArray[np.float32]:
    """Return the x, y and z of one point in each voxel that stands above the ground's grid."""
    return rows[_select_points(rows, ground.heights), :3]


def describe_obstacles(
    points: NDArray[np.float32], boxes: Boxes, output_from_network: NDArray[np.float64] | None
) -> Obstacles:
    """Give each point the label, id and velocity of the box that it lies in.

    The points and boxes are in the network's frame, and the result is in the output frame. Where
    boxes overlap, one with an id wins.
    """
    obstacles = np.zeros(len(points), OBSTACLE)
    obstacles["label"], obstacles["id"] = Label.UNKNOWN, NO_ID
    move = np.eye(4) if output_from_network is None else output_from_network
    places = np.ascontiguousarray(points[:, :Z])
    for some in (boxes[boxes.ids == NO_ID], boxes[boxes.ids != NO_ID]):
        geometry = some.geometry.astype(np.float32)
        owners = find_boxes_around(places, geometry, _BOX_MARGIN_M)
        inside = np.flatnonzero(owners >= 0)
        above_centre = points[inside, Z] - geometry[owners[inside], Z]
        inside = inside[abs(above_centre) <= geometry[owners[inside], HEIGHT] / 2 + _BOX_MARGIN_M]
        vx, vy = move[:2, :3] @ np.nan_to_num(some.velocities).T
        for name, values in {"label": some.labels, "id": some.ids, "vx": vx, "vy": vy}.items():
            obstacles[name][inside] = values[owners[inside]]
    obstacles["x"], obstacles["y"], obstacles["z"] = move[:3, :3] @ points.T + move[:3, 3:]
    return obstacles


@helper
def _find_slot(keys: NDArray[np.int64], x: float, y: float, z: float, kind: int) -> Any:
    """Return the place of a voxel in a hash table, which it enters if it is new."""
    key = (kind + 1) << 57 | int64(x + 2**18) << 38 | int64(y + 2**18) << 19 | int64(z + 2**18)
    mask = uint64(len(keys) - 1)
    slot = uint64(key * 0x2545_F491_4F6C_DD1D) >> uint64(32) & mask
    while keys[slot] != 0 and keys[slot] != key:
        slot = (slot + uint64(1)) & mask
    keys[slot] = key
    return slot


@kernel(reads(float32, 2), reads(float32, 2))
def _select_points(rows: NDArray[np.float32], ground: NDArray[np.float32]) -> NDArray[np.int64]:
    """Return the indices of the points that stand, are not lone, and are the first in their voxel."""
    side, standing, count = float32(len(ground)), np.empty(len(rows) + 1, np.int64), 0
    for i in range(len(rows)):
        x = rows[i, X] * float32(1 / CELL_M) + side / float32(2)
        y = rows[i, Y] * float32(1 / CELL_M) + side / float32(2)
        if (x >= 0) & (x < side) & (y >= 0) & (y < side):
            height = rows[i, Z] - ground[uint32(y), uint32(x)]
            standing[count] = i
            count += (height > MIN_HEIGHT_M) & (height < MAX_HEIGHT_M)

    size = 16
    while size < 1.5 * count:
        size *= 2
    keys, slots = np.zeros(size, np.int64), np.empty(count, np.uint32)
    first, has_company = np.zeros(size, np.int32), np.zeros(size, np.bool_)
    for n in range(count):
        i = standing[n]
        x, y, z = rows[i, X], rows[i, Y], rows[i, Z]
        squared, doublings = (x * x + y * y) / _NEAR_M**2, 0
        for step in range(4):
            doublings += squared > 4**step
        per_m = 1 / SPACING_M / (1 << doublings)
        slot = slots[n] = _find_slot(keys, x * per_m, y * per_m, z * per_m / 2, doublings)
        if first[slot] == 0:
            first[slot] = i + 1
        other = first[slot] - 1  # A second return from the same place is no company.
        has_company[slot] |= (x != rows[other, X]) | (y != rows[other, Y]) | (z != rows[other, Z])

    keys[:], first[:], kept = 0, 0, 0
    for n in range(count):
        if has_company[slots[n]]:
            i = standing[n]
            x, y, z = rows[i, X] / SPACING_M, rows[i, Y] / SPACING_M, rows[i, Z] / SPACING_M
            slot = _find_slot(keys, x, y, z, 0)
            standing[kept] = i
            kept += first[slot] == 0
            first[slot] = 1
    return standing[:kept]
