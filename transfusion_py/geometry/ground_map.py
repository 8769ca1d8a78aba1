"""The ground's height under every point of a level cloud.

1. A cell of 0.5 m is a seed if it looks like bare ground: it is flat, no neighbour is much lower,
   and its surface goes on beside it. The feet of objects, and their mirror images under a wet road,
   are not flat.
2. Tiles of 2 m are visited from the origin outwards. A tile takes the height of its seeds if a
   slope leads there from the ground found so far. Tiles without such seeds are interpolated.
3. The seeds that lie on this rough surface add the detail, such as kerbs.

The result does not depend on the order of the points.
"""

import math
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from numba import float32, int64, uint8, uint32, uint64
from numpy.typing import NDArray

from transfusion_py.geometry import Floats
from transfusion_py.kernels.jit import helper, kernel, reads, writes

CELL_M = 0.5


_TILE = 4  # cells along a tile's side
_MAX_SLOPE = 0.18
_MAX_START_M = 0.7  # A level cloud's ground is no higher than this at the origin.
_START_CELLS = 24  # The seeds within this many cells of the origin give the ground's height there.

# A cell's points are marked in 64 layers, one bit each, which repeat every 8 m.
_LAYERS_PER_M = 8
_OWN_LAYERS, _CLEAR_LAYERS = 2, 14  # A flat cell has two layers, and nothing for 1.75 m above them.
_STEP_M, _SAME_SURFACE_M = 0.15, 0.1  # between neighbouring cells

_GATE_M, _MAX_GATE_M = 0.2, 2.0  # how far a tile may be from its prediction, besides the slope
_ROOF_M = 0.75  # A surface that is this far above other points nearby is a roof or a ceiling.
# A tile with this many seeds is larger than a car's roof. It may be a platform of this height.
_PLATFORM_SEEDS, _PLATFORM_M = 9, 1.15
_DETAIL_BELOW_M, _DETAIL_ABOVE_M = 0.5, 0.2  # how far a seed may be from the rough surface
_SMOOTHING_PASSES = 4


class GroundMap(NamedTuple):
    """The ground's z on a square grid around the origin, with rows along y and columns along x.

    Attributes:
        heights: The z of each cell. Where no ground was seen, it is continued from the nearest.
        is_seen: Whether bare ground was seen in each cell.
    """

    heights: Floats
    is_seen: NDArray[np.bool_]

    @property
    def reach_m(self) -> float:
        """The distance from the origin to the grid's edges."""
        return len(self.heights) * CELL_M / 2

    def height_at(self, points: NDArray[Any]) -> Floats:
        """Return the ground's z under rows of x and y. Beyond the grid, it is that of the edge."""
        cells = ((points[:, :2] + self.reach_m) / CELL_M).clip(0, len(self.heights) - 1)
        column, row = cells.astype(np.intp).T
        return self.heights[row, column]


def estimate_ground(rows: NDArray[np.float32], reach_m: float = 64.0) -> GroundMap:
    """Estimate the ground within `reach_m` along x and y, from rows that begin with x, y and z."""
    tiles = 2 * math.ceil(reach_m / (_TILE * CELL_M))
    shape = tiles * _TILE, tiles * _TILE
    lowest, layers = np.full(shape, np.inf, np.float32), np.zeros(shape, np.uint64)
    _mark_cells(rows, lowest, layers)
    seeds = np.full(shape, np.inf, np.float32)
    _find_seeds(lowest, layers, seeds)

    # Both have a border of one tile, which is never visited.
    rough, gaps = np.zeros((tiles + 2,) * 2, np.float32), np.full((tiles + 2,) * 2, -1, np.float32)
    _follow_ground(lowest, layers, seeds, _order_tiles(tiles), _find_start(seeds), rough, gaps)
    _fill_gaps(rough, gaps, _SMOOTHING_PASSES)

    ground = GroundMap(np.empty(shape, np.float32), np.zeros(shape, np.bool_))
    _add_detail(rough, seeds, lowest, ground.heights, ground.is_seen.view(np.uint8))
    return ground


@cache
def _order_tiles(side: int) -> NDArray[np.int64]:
    """Return the row and the column of every tile, the nearest to the origin first."""
    places = np.indices((side, side)).reshape(2, -1).T
    return places[np.argsort(((places - (side - 1) / 2) ** 2).sum(1), kind="stable")]


def _find_start(seeds: Floats) -> np.float32:
    """Return the ground's height near the origin. Roofs and ceilings are seeds too, so aim low."""
    first = max(len(seeds) // 2 - _START_CELLS, 0)
    near = seeds[first : len(seeds) - first, first : len(seeds) - first]
    near = np.sort(near[near < _MAX_START_M])
    return near[len(near) // 3] if len(near) > _START_CELLS else np.float32(0)


@helper
def _find_layer(z: np.float32) -> np.uint64:
    return np.uint64(np.int64(np.floor(z * np.float32(_LAYERS_PER_M))) & 63)


@kernel(reads(float32, 2), writes(float32, 2), writes(uint64, 2))
def _mark_cells(rows: NDArray[np.float32], lowest: Floats, layers: NDArray[np.uint64]) -> None:
    side = np.float32(len(lowest))
    for i in range(len(rows)):
        x = rows[i, 0] * np.float32(1 / CELL_M) + side / np.float32(2)
        y = rows[i, 1] * np.float32(1 / CELL_M) + side / np.float32(2)
        z = rows[i, 2]
        if (x >= 0) & (x < side) & (y >= 0) & (y < side) & (abs(z) < 1000):
            row, column = np.uint32(y), np.uint32(x)
            lowest[row, column] = min(lowest[row, column], z)
            layers[row, column] |= np.uint64(1) << _find_layer(z)


@helper
def _get_layers_above(layers: np.uint64, lowest: np.float32) -> np.uint64:
    """Return a cell's layers, counted from the first one above the surface at `lowest`."""
    first = _find_layer(lowest)
    turned = (layers >> first) | (layers << ((np.uint64(64) - first) & np.uint64(63)))
    return turned >> np.uint64(_OWN_LAYERS)


@kernel(reads(float32, 2), reads(uint64, 2), writes(float32, 2))
def _find_seeds(lowest: Floats, layers: NDArray[np.uint64], seeds: Floats) -> None:
    must_be_clear = np.uint64((1 << _CLEAR_LAYERS) - 1)
    side = len(lowest)
    columns = np.empty(side, np.int64)  # a row's cells that have points
    for row in range(1, side - 1):
        count = 0
        for column in range(1, side - 1):
            columns[uint32(count)] = column
            count += layers[uint32(row), uint32(column)] != 0
        for column in columns[:count]:
            z = lowest[row, column]
            if _get_layers_above(layers[row, column], z) & must_be_clear:
                continue
            lower = alike = 0
            for r in range(row - 1, row + 2):
                for c in range(column - 1, column + 2):
                    lower += lowest[r, c] < z - _STEP_M
                    alike += abs(lowest[r, c] - z) < _SAME_SURFACE_M
            if lower == 0 and alike >= 3:
                seeds[row, column] = z


@helper
def _predict_tile(rough: Floats, gaps: Floats, row: int, column: int) -> tuple[float, float]:
    """Return the mean height of a tile's visited neighbours, and how far the nearest ground is."""
    total = weights = 0.0
    gap = np.inf
    for r in range(row - 1, row + 2):
        for c in range(column - 1, column + 2):
            if gaps[r, c] >= 0:
                weight = 1 / (1 + gaps[r, c]) ** 2
                total, weights = total + weight * rough[r, c], weights + weight
                gap = min(gap, gaps[r, c])
    return total / weights, gap + _TILE * CELL_M


@helper
def _has_points(layers: NDArray[np.uint64], row: int, column: int) -> bool:
    marks = np.uint64(0)
    for r in range(_TILE):
        for c in range(_TILE):
            marks |= layers[uint32(row * _TILE + r), uint32(column * _TILE + c)]
    return bool(marks)


@helper
def _is_roof(lowest: Floats, row: int, column: int, z: float, ground_z: float) -> bool:
    """Tell whether a tile or its neighbours have points between the ground and a surface at `z`."""
    for r in range(max(row - 1, 0) * _TILE, min((row + 2) * _TILE, len(lowest))):
        for c in range(max(column - 1, 0) * _TILE, min((column + 2) * _TILE, len(lowest))):
            if ground_z - _GATE_M < lowest[r, c] < z - _ROOF_M:
                return True
    return False


@kernel(
    reads(float32, 2),
    reads(uint64, 2),
    reads(float32, 2),
    reads(int64, 2),
    float32,
    writes(float32, 2),
    writes(float32, 2),
)
def _follow_ground(
    lowest: Floats,
    layers: NDArray[np.uint64],
    seeds: Floats,
    order: NDArray[np.int64],
    start_z: np.float32,
    rough: Floats,
    gaps: Floats,
) -> None:
    """Write each tile's height, and its distance from the nearest tile in which ground was seen."""
    found = np.empty(_TILE * _TILE, np.float32)  # a tile's acceptable seeds, the lowest first
    for i in range(len(order)):
        row, column = order[i, 0], order[i, 1]
        z, gap = _predict_tile(rough, gaps, row + 1, column + 1) if i else (float(start_z), 2.0)
        gate = min(_GATE_M + _MAX_SLOPE * gap, _MAX_GATE_M)
        count = occupied = 0
        has_points = _has_points(layers, row, column)
        for r in range(row * _TILE, (row + has_points) * _TILE):
            for c in range(column * _TILE, (column + 1) * _TILE):
                seed = seeds[r, c]
                occupied += lowest[r, c] < z + _MAX_GATE_M
                if abs(seed - z) > max(gate, _PLATFORM_M):
                    continue
                if seed < z - _ROOF_M and _get_layers_above(layers[r, c], seed):
                    continue  # a mirror image lies under its object
                place = count
                while place and found[place - 1] > seed:
                    found[place] = found[place - 1]
                    place -= 1
                found[place], count = seed, count + 1
        rise = found[count // 3] - z if count else np.inf
        if count >= _PLATFORM_SEEDS or abs(rise) < _GATE_M:
            is_ground = count > 0
        elif rise < 0:
            is_ground = count > 1 and -rise < gate
        else:  # On a slope most cells are bare. In a car park, only a few roofs and bonnets are.
            is_bare = count > 1 and 2 * count > occupied
            is_ground = is_bare and rise < gate and not _is_roof(lowest, row, column, z + rise, z)
        if is_ground:
            z, gap = z + rise, 0.0
        rough[row + 1, column + 1], gaps[row + 1, column + 1] = z, gap


@kernel(writes(float32, 2), reads(float32, 2), int64)
def _fill_gaps(rough: Floats, gaps: Floats, passes: int) -> None:
    """Bring each tile without ground nearer to its neighbours' mean, and fill the border."""
    last = len(rough) - 1
    for turn in range(passes + 1):
        for i in range(last + 1):
            rough[0, i], rough[last, i] = rough[1, i], rough[last - 1, i]
        for i in range(last + 1):
            rough[i, 0], rough[i, last] = rough[i, 1], rough[i, last - 1]
        for row in range(1, last if turn < passes else 0):
            for column in range(1, last):
                if gaps[row, column] > 0:
                    along_y = rough[row - 1, column] + rough[row + 1, column]
                    along_x = rough[row, column - 1] + rough[row, column + 1]
                    rough[row, column] = (along_x + along_y) * np.float32(0.25)


@helper
def _find_tile_before(cell: int) -> tuple[np.uint32, np.float32]:
    """Return the last tile whose centre lies before a cell's, and the cell's way to the next."""
    shifted = np.uint32(cell + _TILE // 2)
    return shifted // np.uint32(_TILE), (
        np.float32(shifted % _TILE) + np.float32(0.5)
    ) / np.float32(_TILE)


@kernel(
    reads(float32, 2), reads(float32, 2), reads(float32, 2), writes(float32, 2), writes(uint8, 2)
)
def _add_detail(
    rough: Floats, seeds: Floats, lowest: Floats, heights: Floats, is_seen: NDArray[np.uint8]
) -> None:
    """Interpolate between the tiles' centres. A cell with points then takes the seeds around it."""
    side = len(heights)
    line = np.empty(len(rough), np.float32)
    for row in range(side):
        tile, share = _find_tile_before(row)
        for i in range(len(rough)):
            line[i] = rough[tile, i] + share * (rough[tile + 1, i] - rough[tile, i])
        for column in range(side):
            tile, share = _find_tile_before(column)
            heights[row, column] = line[tile] + share * (line[tile + 1] - line[tile])
        for column in range(side):
            above = seeds[row, column] - heights[row, column]
            is_seen[row, column] = (above > -_DETAIL_BELOW_M) & (above < _DETAIL_ABOVE_M)

    for row in range(1, side - 1):
        for column in range(1, side - 1):
            if lowest[uint32(row), uint32(column)] == np.inf:
                continue
            total, count = 0.0, 0
            for r in range(row - 1, row + 2):
                for c in range(column - 1, column + 2):
                    total += seeds[r, c] if is_seen[r, c] else 0.0
                    count += is_seen[r, c]
            if is_seen[row, column]:
                heights[row, column] = seeds[row, column]
            elif count:
                heights[row, column] = total / count
