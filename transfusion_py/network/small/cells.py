"""Groups a cloud's points into pillars and cells, with the tables that sparse convolutions need.

A pillar is 0.25 m wide. A fine cell has 2 x 2 pillars, and is active if something stands in one of
them. A middle cell has 2 x 2 fine cells, and a coarse cell 2 x 2 middle ones.

Every point counts, and their order changes nothing. No feature counts points, so a lidar that
reports every point twice gives the same features. Intensity differs too much between lidars to be used.
"""

from typing import Any, NamedTuple

import numpy as np
from numba import boolean, float32, int32
from numpy.typing import NDArray

from transfusion_py.geometry import Floats, Indices
from transfusion_py.geometry.ground_map import CELL_M, GroundMap
from transfusion_py.kernels.jit import helper, kernel, reads, writes

PILLAR_M = CELL_M / 2
PAST_LAG_S = 0.01  # a point with a longer time lag is from a past sweep
LAG = 4  # the column of a point's time lag

# The columns of `Pillars.table`. Heights are in millimetres above the ground.
LAST_POINT, COUNT, SUM_X, SUM_Y, BINS, LOW, HIGH, IS_STANDING = range(8)
_STEPS = 32  # A point's place in its pillar is summed in whole steps, whose sum has no rounding.

# The lowest height bin is the ground, and the highest holds all that is above any road user.
_HEIGHT_BINS, _BIN_M, _GROUND_TOP_M = 16, 0.2, 0.25
STANDING_BINS = 0x7FFE_7FFE  # in the current sweep's bits, and in the past sweeps'
PILLAR_FEATURES = 2 * _HEIGHT_BINS + 8

# A point this far under the ground is a reflection. The ground is less certain with distance.
_BURIED_M, _BURIED_SLOPE = 0.3, 0.02
# Ground that is this high may be the only row of points on a far object.
_DOUBTFUL_GROUND_M, _DOUBTFUL_GROUND_SLOPE = 0.3, 0.01


class Pillars(NamedTuple):
    """A frame's points by pillar. Pillars are numbered from 1, and 0 stands for none.

    Attributes:
        points: Rows of x, y, z, intensity and time lag.
        numbers: The number of the pillar at each row and column of the grid.
        table: A row of sums for each number.
        previous: For each point, the index of the one before it in the same pillar, or -1.
        out_of_range: The number of points outside the grid, or under the ground.
    """

    points: Floats
    ground: GroundMap
    numbers: Indices
    table: Indices
    previous: Indices
    out_of_range: int

    @property
    def count(self) -> int:  # type: ignore[override]
        """The number of pillars that hold a point."""
        return len(self.table) - 1


class BackboneInputs(NamedTuple):
    """The inputs of the backbone's graph. Tables number the cells from 1, and 0 stands for none.

    Attributes:
        features: For each fine cell, the features of its four pillars.
        fine_neighbours: For each fine cell, the 3 x 3 cells around it. The other levels' are alike.
        middle_children: For each middle cell, the four fine cells in it.
        fine_corners: For each fine cell, its index in the flattened `middle_children`.
    """

    features: Any
    fine_neighbours: Any
    middle_neighbours: Any
    coarse_neighbours: Any
    middle_children: Any
    coarse_children: Any
    fine_corners: Any
    middle_corners: Any


class Cells(NamedTuple):
    """A frame's active cells.

    Attributes:
        anchors: For each fine cell, the x and y of its middle and the ground's z there.
        centroids: For each fine cell, the mean x and y of the pillars that stand in it.
    """

    inputs: BackboneInputs
    anchors: Floats
    centroids: Floats


def build_pillars(points: Floats, ground: GroundMap, z_range: tuple[float, float]) -> Pillars:
    """Group the points that lie over the ground's grid into pillars.

    `z_range` counts from the ground, so that a hill does not leave it.
    """
    side = 2 * len(ground.heights)
    numbers = np.zeros((side, side), np.int32)
    table = np.empty((min(len(points), side * side) + 1, IS_STANDING + 1), np.int32)
    previous = np.empty(len(points), np.int32)
    count, used = _fill_pillars(points, ground.heights, *z_range, numbers, table, previous)
    return Pillars(points, ground, numbers, table[: count + 1], previous, len(points) - used)


def build_cells(pillars: Pillars) -> Cells:
    """Return the cells of all three levels. It also fills the pillars' column IS_STANDING."""
    heights = pillars.ground.heights
    is_active = np.zeros(heights.shape, np.bool_)
    _mark_standing(pillars.numbers, heights, pillars.table, is_active)
    fine = _Level.from_mask(is_active)
    middle = fine.build_parents()
    coarse = middle.build_parents()

    count = len(fine.places)
    features = np.zeros((count, 4 * PILLAR_FEATURES), np.float32)
    anchors, centroids = np.empty((count, 3), np.float32), np.empty((count, 2), np.float32)
    _describe_cells(
        fine.places, pillars.numbers, pillars.table, heights, features, anchors, centroids
    )
    (middle_children, fine_corners), (coarse_children, middle_corners) = (
        middle.link_children(fine),
        coarse.link_children(middle),
    )
    inputs = BackboneInputs(
        features,
        fine.list_neighbours(),
        middle.list_neighbours(),
        coarse.list_neighbours(),
        middle_children,
        coarse_children,
        fine_corners,
        middle_corners,
    )
    return Cells(inputs, anchors, centroids)


class _Level(NamedTuple):
    """The active cells of one size, row by row."""

    places: Indices  # each cell's row and column
    numbers: Indices  # the number at each row and column, with an empty border

    @classmethod
    def from_mask(cls, is_active: NDArray[np.bool_]) -> "_Level":
        side = len(is_active)
        row, column = np.divmod(np.flatnonzero(is_active).astype(np.int32), np.int32(side))
        numbers = np.zeros((side + 2, side + 2), np.int32)
        numbers[row + 1, column + 1] = np.arange(1, len(row) + 1, dtype=np.int32)
        return cls(np.column_stack([row, column]), numbers)

    def build_parents(self) -> "_Level":
        side = len(self.numbers) // 2 - 1
        is_active = np.zeros((side, side), np.bool_)
        is_active[self.places[:, 0] >> 1, self.places[:, 1] >> 1] = True
        return _Level.from_mask(is_active)

    def list_neighbours(self) -> Indices:
        return _read_squares(self.numbers, self.places, np.int32(3))

    def link_children(self, finer: "_Level") -> tuple[Indices, Indices]:
        """Return each cell's four children, and each child's index in that table."""
        children = _read_squares(finer.numbers, 2 * self.places + 1, np.int32(2))
        corners = np.empty(len(finer.places) + 1, np.int32)
        corners[children.ravel()] = np.arange(children.size, dtype=np.int32)
        return children, corners[1:]


@kernel(reads(int32, 2), reads(int32, 2), int32)
def _read_squares(numbers: Indices, corners: Indices, side: np.int32) -> Indices:
    """Return the numbers in the square that begins at each row and column."""
    squares = np.empty((len(corners), side * side), np.int32)
    for i in range(len(corners)):
        for down in range(side):
            for right in range(side):
                squares[i, down * side + right] = numbers[
                    corners[i, 0] + down, corners[i, 1] + right
                ]
    return squares


@kernel(
    reads(float32, 2),
    reads(float32, 2),
    float32,
    float32,
    writes(int32, 2),
    writes(int32, 2),
    writes(int32),
)
def _fill_pillars(
    points: Floats,
    ground: Floats,
    min_z: float,
    max_z: float,
    numbers: Indices,
    table: Indices,
    previous: Indices,
) -> tuple[int, int]:
    """Add each point to its pillar. Return the numbers of pillars and of points in them."""
    side, count, used = np.float32(len(numbers)), 0, 0
    for i in range(len(points)):
        x, y, z = points[i, 0], points[i, 1], points[i, 2]
        along_x = x * np.float32(1 / PILLAR_M) + side / np.float32(2)
        along_y = y * np.float32(1 / PILLAR_M) + side / np.float32(2)
        is_inside = (along_x >= 0) & (along_x < side) & (along_y >= 0) & (along_y < side)
        if not is_inside:
            continue
        steps_x, steps_y = (
            np.uint32(along_x * np.float32(_STEPS)),
            np.uint32(along_y * np.float32(_STEPS)),
        )
        row, column = steps_y // np.uint32(_STEPS), steps_x // np.uint32(_STEPS)
        height = z - ground[row >> np.uint32(1), column >> np.uint32(1)]
        buried = -np.float32(_BURIED_M) - np.float32(_BURIED_SLOPE) * max(abs(x), abs(y))
        if not max(buried, min_z) <= height < max_z:
            continue
        millimetres = np.int32(height * np.float32(1000))
        pillar = np.uint32(numbers[row, column])
        if pillar == 0:
            count += 1
            pillar = np.uint32(count)
            numbers[row, column] = pillar
            table[pillar, LAST_POINT] = -1
            table[pillar, COUNT] = table[pillar, BINS] = 0
            table[pillar, SUM_X] = table[pillar, SUM_Y] = 0
            table[pillar, LOW] = table[pillar, HIGH] = millimetres
        bins_up = (height - np.float32(_GROUND_TOP_M - _BIN_M)) * np.float32(1 / _BIN_M)
        bit = np.int32(min(max(bins_up, np.float32(0)), np.float32(_HEIGHT_BINS - 1)))
        previous[i], table[pillar, LAST_POINT] = table[pillar, LAST_POINT], i
        table[pillar, COUNT] += 1
        table[pillar, SUM_X] += steps_x % np.uint32(_STEPS)
        table[pillar, SUM_Y] += steps_y % np.uint32(_STEPS)
        table[pillar, BINS] |= 1 << (
            bit + _HEIGHT_BINS * (abs(points[i, LAG]) > np.float32(PAST_LAG_S))
        )
        table[pillar, LOW] = min(table[pillar, LOW], millimetres)
        table[pillar, HIGH] = max(table[pillar, HIGH], millimetres)
        used += 1
    return count, used


@kernel(reads(int32, 2), reads(float32, 2), writes(int32, 2), writes(boolean, 2))
def _mark_standing(
    numbers: Indices, ground: Floats, table: Indices, is_active: NDArray[np.bool_]
) -> None:
    """Mark the pillars that may be a part of a road user, and their cells."""
    middle = len(numbers) // 2
    for row in range(len(numbers)):
        for column in range(len(numbers)):
            pillar = numbers[row, column]
            if pillar:
                distance = PILLAR_M * np.sqrt(
                    np.float32((row - middle) ** 2 + (column - middle) ** 2)
                )
                is_doubtful = (
                    ground[row >> 1, column >> 1]
                    > _DOUBTFUL_GROUND_M + _DOUBTFUL_GROUND_SLOPE * distance
                )
                is_standing = (table[pillar, BINS] & STANDING_BINS != 0) | (
                    is_doubtful & (table[pillar, LOW] < 1000)
                )
                table[pillar, IS_STANDING] = is_standing
                is_active[row >> 1, column >> 1] |= is_standing


@helper
def _describe_pillar(
    sums: Indices, x: float, y: float, ground_z: float, out: Floats
) -> tuple[float, float]:
    """Write the features of the pillar whose corner is at x and y. Return its points' mean."""
    for bit in range(2 * _HEIGHT_BINS):
        out[bit] = (sums[BINS] >> bit) & 1
    share_x = (sums[SUM_X] / sums[COUNT] + 0.5) / _STEPS
    share_y = (sums[SUM_Y] / sums[COUNT] + 0.5) / _STEPS
    x, y = x + share_x * PILLAR_M, y + share_y * PILLAR_M
    distance = np.sqrt(x * x + y * y + 1)
    first = 2 * _HEIGHT_BINS
    out[first], out[first + 1] = min(sums[LOW], 4000) * 0.0005, min(sums[HIGH], 4000) * 0.0005
    out[first + 2], out[first + 3], out[first + 4] = ground_z / 2, 2 * share_x - 1, 2 * share_y - 1
    out[first + 5], out[first + 6], out[first + 7] = x / distance, y / distance, distance * 0.03
    return x, y


@kernel(
    reads(int32, 2),
    reads(int32, 2),
    reads(int32, 2),
    reads(float32, 2),
    writes(float32, 2),
    writes(float32, 2),
    writes(float32, 2),
)
def _describe_cells(
    places: Indices,
    numbers: Indices,
    table: Indices,
    ground: Floats,
    features: Floats,
    anchors: Floats,
    centroids: Floats,
) -> None:
    edge = -len(ground) * CELL_M / 2
    for i in range(len(places)):
        row, column = places[i, 0], places[i, 1]
        x, y, z = edge + column * CELL_M, edge + row * CELL_M, ground[row, column]
        anchors[i, 0], anchors[i, 1], anchors[i, 2] = x + CELL_M / 2, y + CELL_M / 2, z
        sum_x = sum_y = standing = 0.0
        for corner in range(4):
            down, right = corner // 2, corner % 2
            pillar = numbers[2 * row + down, 2 * column + right]
            if pillar:
                sums, out = table[pillar], features[i, corner * PILLAR_FEATURES :]
                mean_x, mean_y = _describe_pillar(
                    sums, x + right * PILLAR_M, y + down * PILLAR_M, z, out
                )
                if sums[IS_STANDING]:
                    sum_x, sum_y, standing = sum_x + mean_x, sum_y + mean_y, standing + 1
        centroids[i, 0], centroids[i, 1] = sum_x / standing, sum_y / standing
