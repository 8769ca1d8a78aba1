"""Sorts rows into pillars: vertical columns on a grid, numbered in raster order."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numba import float32, int32, int64, uint8, uint32
from numpy.typing import NDArray

from transfusion_py.config import Config
from transfusion_py.jit import helper, kernel, reads, writes
from transfusion_py.preprocess.buffers import Buffers
from transfusion_py.preprocess.decode import Rows

POINTS_PER_PILLAR = 20
MAX_PILLARS = 65_536


@dataclass(frozen=True)
class Pillars:
    """The network's three inputs, and what did not get into them."""

    voxels: NDArray[np.float32]
    num_points: NDArray[np.int32]
    coors: NDArray[np.int32]
    found: int
    out_of_range: int
    beyond_full: int


class Voxelizer:
    """Builds pillars on one grid. Not for two threads at once."""

    def __init__(self, config: Config, outputs: Buffers) -> None:
        self._bounds = np.array(config.point_cloud_range, np.float32)
        self._size = np.array(config.voxel_size, np.float32)
        self._width, self._height = config.grid_size
        self._cells = self._width * self._height
        # One more cell takes the points out of range; the rest pads to whole 8-byte words.
        self._counts = np.zeros((self._cells + 8) // 8 * 8, np.uint8)
        self._pillar_of_cell = np.empty(self._cells, np.uint32)
        self._scratch = Buffers(reuse=True)
        self._outputs = outputs

    def sees_any(self, rows: Rows) -> bool:
        """Whether any row lies in range."""
        return _any_inside(rows, self._bounds)

    def __call__(self, rows: Rows) -> Pillars:
        cells = self._scratch.take("cells", (len(rows),), np.uint32)
        kept = self._scratch.take("kept", (len(rows), 2), np.uint32)
        outside = _find_cells(rows, self._bounds, self._size, self._width, self._height, cells)
        self._counts.fill(0)
        stored, found = _count(cells, self._cells, self._counts, kept)

        count = min(found, MAX_PILLARS)
        voxels = self._outputs.take("voxels", (count, POINTS_PER_PILLAR, 5), np.float32)
        num_points = self._outputs.take("num_points", (count,), np.int32)
        coors = self._outputs.take("coors", (count, 4), np.int32)
        _number(self._counts, self._width, self._pillar_of_cell, num_points, coors)
        voxels.fill(0)
        _fill(rows, cells, kept[:stored], self._pillar_of_cell, voxels)
        return Pillars(voxels, num_points, coors, found, outside, len(rows) - outside - stored)


@helper
def _inside(x: Any, y: Any, z: Any, bounds: NDArray[np.float32]) -> Any:
    """Both ends are open, and NaN is outside."""
    above = (x > bounds[0]) & (y > bounds[1]) & (z > bounds[2])
    return above & (x < bounds[3]) & (y < bounds[4]) & (z < bounds[5])


@kernel(reads(float32, 2), reads(float32))
def _any_inside(rows: Rows, bounds: NDArray[np.float32]) -> bool:
    for i in range(len(rows)):  # noqa: SIM110 - numba has no generators
        if _inside(rows[i, 0], rows[i, 1], rows[i, 2], bounds):
            return True
    return False


@kernel(reads(float32, 2), reads(float32), reads(float32), int64, int64, writes(uint32))
def _find_cells(
    rows: Rows,
    bounds: NDArray[np.float32],
    size: NDArray[np.float32],
    width: int,
    height: int,
    cells: NDArray[np.uint32],
) -> int:
    """Give each row its cell, or the one past the last. Return how many got that one."""
    outside = 0
    for i in range(len(rows)):
        x, y = rows[i, 0], rows[i, 1]
        if _inside(x, y, rows[i, 2], bounds):
            # The largest float32 below the bound rounds to one cell past the grid.
            ix = min(int((x - bounds[0]) / size[0]), width - 1)
            iy = min(int((y - bounds[1]) / size[1]), height - 1)
            cells[i] = iy * width + ix
        else:
            cells[i] = width * height
            outside += 1
    return outside


@kernel(reads(uint32), int64, writes(uint8), writes(uint32, 2))
def _count(
    cells: NDArray[np.uint32], nowhere: int, counts: NDArray[np.uint8], kept: NDArray[np.uint32]
) -> tuple[int, int]:
    """List the row and slot of each cell's first points. Return how many, and in how many cells."""
    counts[nowhere] = POINTS_PER_PILLAR
    stored, found = np.uint64(0), 0
    for i in range(len(cells)):
        slot = counts[cells[i]]
        room = slot < POINTS_PER_PILLAR
        kept[stored, 0] = i
        kept[stored, 1] = slot
        counts[cells[i]] = slot + room
        stored += np.uint64(room)
        found += slot == 0
    counts[nowhere] = 0
    return int(stored), found


@kernel(reads(uint8), int64, writes(uint32), writes(int32), writes(int32, 2))
def _number(
    counts: NDArray[np.uint8],
    width: int,
    pillar_of_cell: NDArray[np.uint32],
    num_points: NDArray[np.int32],
    coors: NDArray[np.int32],
) -> None:
    """Number the occupied cells in raster order, stepping over eight empty ones at a time."""
    words = counts.view(np.uint64)
    pillar = 0
    for word in range(len(words)):
        if words[word] == 0:
            continue
        for cell in range(8 * word, 8 * word + 8):
            if counts[cell] == 0:
                continue
            pillar_of_cell[cell] = pillar
            if pillar < len(coors):
                num_points[pillar] = counts[cell]
                coors[pillar, 0] = coors[pillar, 1] = 0
                coors[pillar, 2], coors[pillar, 3] = divmod(cell, width)
            pillar += 1


@kernel(reads(float32, 2), reads(uint32), reads(uint32, 2), reads(uint32), writes(float32, 3))
def _fill(
    rows: Rows,
    cells: NDArray[np.uint32],
    kept: NDArray[np.uint32],
    pillar_of_cell: NDArray[np.uint32],
    voxels: NDArray[np.float32],
) -> None:
    for k in range(len(kept)):
        row, slot = kept[k, 0], kept[k, 1]
        pillar = pillar_of_cell[cells[row]]
        if pillar < len(voxels):
            for c in range(5):
                voxels[pillar, slot, c] = rows[row, c]
