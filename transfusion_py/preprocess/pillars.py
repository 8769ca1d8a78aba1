"""Voxelization on the CPU: sorts points into pillars, which are numbered in raster order.

Memory access limits the speed, so each step touches as little as it can. Points are counted in a
grid of bytes, a cell's pillar is found by counting bits, and only the kept points are copied.
A slot is one of the 20 rows that a pillar has for its points.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
from numba import float32, int32, int64, uint8, uint32, uint64
from numpy.typing import NDArray

from transfusion_py.config import Config
from transfusion_py.geometry import Points
from transfusion_py.kernels import simd
from transfusion_py.kernels.jit import (
    compile_late_kernels,
    helper,
    late_kernel,
    reads,
    writes,
)
from transfusion_py.network.spec import (
    COLUMN,
    COORS,
    COORS_COLUMNS,
    MAX_PILLARS,
    NUM_POINTS,
    POINT_COLUMNS,
    POINTS_PER_PILLAR,
    ROW,
    VOXELS,
    Tensors,
)
from transfusion_py.preprocess.decode import ROW_BYTES
from transfusion_py.preprocess.densify import DensifiedCloud

if TYPE_CHECKING:
    from transfusion_py.geometry.ground_map import GroundMap

_PILLAR_BYTES = POINTS_PER_PILLAR * ROW_BYTES
_SLOT_BITS = 5  # a point's cell and slot are packed into one integer, the slot in the lowest bits
_BLOCK = 256  # cells are computed for this many points at a time
_AHEAD = 40  # a point's memory is prefetched this many points before it is written


@dataclass
class Pillars:
    """The network's three input tensors by name, with counts of the points that were left out.

    Attributes:
        host_tensors: The tensors, or None if they were built on the GPU.
        found: The number of cells that hold a point. It may exceed MAX_PILLARS.
        out_of_range: The number of points outside the grid.
        beyond_full: The number of points whose pillar was full.
        lost_in_shuffle: The number of points that the shuffle of `autoware_compat` did not draw.
        device_tensors: The tensors on the GPU, or None if they were built on the CPU.
        ground: None, as TransFusion needs no ground.
    """

    host_tensors: Tensors | None
    found: int
    out_of_range: int
    beyond_full: int
    lost_in_shuffle: int = 0
    device_tensors: dict[str, Any] | None = None
    ground: "GroundMap | None" = None

    @cached_property
    def tensors(self) -> Tensors:
        """The tensors on the host. Those on the GPU are copied only if someone asks."""
        if self.device_tensors is None:
            assert self.host_tensors is not None
            return self.host_tensors
        return {name: tensor.copy_to_host() for name, tensor in self.device_tensors.items()}

    @property
    def kept(self) -> int:
        """The number of pillars in the tensors."""
        return min(self.found, MAX_PILLARS)


def build_grid_table(config: Config) -> NDArray[np.float32]:
    """Return the grid for the kernels, as four rows: minimum, maximum, cell size and last cell.

    Indices are clamped to the last cell, because a float32 just below the maximum can round up.
    """
    bounds, (width, height) = config.point_cloud_range, config.grid_size
    return np.array(
        [bounds[:3], bounds[3:], config.voxel_size, (width - 1, height - 1, 0)], np.float32
    )


def drop_farthest_cells(rows: Points, config: Config) -> Points:
    """Return the points of the MAX_PILLARS occupied cells that are nearest to the origin."""
    low, high, size, last = build_grid_table(config)
    rows = rows[((rows[:, :3] > low) & (rows[:, :3] < high)).all(axis=1)]
    places = np.minimum((rows[:, :2] - low[:2]) / size[:2], last[:2]).astype(np.int64)
    _, firsts, cells = np.unique(places @ (1, 2**32), return_index=True, return_inverse=True)
    is_kept = np.zeros(len(firsts), np.bool_)
    is_kept[np.argsort(np.hypot(*rows[firsts, :2].T), kind="stable")[:MAX_PILLARS]] = True
    return rows[is_kept[cells]]


class Voxelizer:
    """Builds pillars on one grid. With `reuse`, each result's voxels replace the last one's."""

    def __init__(self, config: Config, reuse: bool) -> None:
        compile_late_kernels(__name__)
        self._grid, self._spreads = build_grid_table(config), config.pillar_sampling == "spread"
        self._width, self._cells = config.grid_size[0], config.grid_size[0] * config.grid_size[1]
        words = self._cells // 64 + 1  # with one more cell, which takes the points out of range
        self._counts = np.zeros(64 * words, np.uint8)
        self._occupied = np.empty((words, 2), np.uint64)
        self._kept = np.empty(0, np.uint32)
        self._voxels = _allocate_voxels(MAX_PILLARS) if reuse else None
        self._dirty_slots = np.zeros(MAX_PILLARS, np.uint8)

    def __call__(self, densified: DensifiedCloud) -> Pillars:
        rows = densified.rows
        if len(self._kept) < 2 * len(rows) + 2:
            self._kept = np.empty(len(rows) * 5 // 2 + 2, np.uint32)
        self._counts.fill(0)
        stored, outside = _count_points(rows, self._grid, self._cells, self._counts, self._kept)
        found = _number_pillars(self._counts, self._occupied)

        count = min(found, MAX_PILLARS)
        num_points, coors = np.empty(count, np.int32), np.zeros((count, COORS_COLUMNS), np.int32)
        _write_counts_and_cells(self._counts, self._occupied, self._width, num_points, coors)
        if self._voxels is None:
            voxels = _allocate_voxels(count)
        else:
            voxels = self._voxels[:count]
            _clear_stale_slots(voxels, num_points, self._dirty_slots)
        _copy_points(rows, self._kept, stored, self._occupied, voxels)
        if self._spreads:
            _resample_full_pillars(
                rows, self._grid, self._cells, self._counts, self._occupied, voxels
            )
        # A reused buffer is read-only, because `_clear_stale_slots` relies on its content.
        voxels.flags.writeable = self._voxels is None
        tensors = {VOXELS: voxels, NUM_POINTS: num_points, COORS: coors}
        return Pillars(tensors, found, outside, len(rows) - outside - stored)


def _allocate_voxels(count: int) -> NDArray[np.float32]:
    return np.zeros((count, POINTS_PER_PILLAR, POINT_COLUMNS), np.float32)


@helper
def _find_cells(
    rows: Points,
    start: int,
    grid: Points,
    outside_cell: int,
    cells: NDArray[np.uint32],
    spare: Points,
) -> int:
    """Fill `cells` for the rows from `start` on, and count them. `spare` has room for eight rows."""
    count = min(len(cells), len(rows) - start)
    whole = count - count % 8
    for i in range(0, whole, 8):
        at = (start + i) * ROW_BYTES
        for line in range(3):
            simd.prefetch(rows, at + 64 * line + simd.AHEAD_BYTES)
        simd.locate8(cells, 4 * i, rows, at, grid, outside_cell)
    if whole < count:
        for i in range(whole, count):
            simd.copy16(spare, (i - whole) * ROW_BYTES, rows, (start + i) * ROW_BYTES)
        simd.locate8(cells, 4 * whole, spare, 0, grid, outside_cell)
    return count


@late_kernel(reads(float32, 2), reads(float32, 2), uint32, writes(uint8), writes(uint32))
def _count_points(
    rows: Points,
    grid: NDArray[np.float32],
    outside_cell: int,
    counts: NDArray[np.uint8],
    kept: NDArray[np.uint32],
) -> tuple[int, int]:
    """Count each cell's points, and list its first 20 in `kept`.

    Each point has two entries there: its row index, then its packed cell and slot.
    A point of a full cell is listed too and then overwritten, which saves a branch.
    Return the numbers of the listed points and of those out of range.
    """
    counts[outside_cell] = POINTS_PER_PILLAR
    entry, outside, cells = np.uint64(0), 0, np.empty(_BLOCK, np.uint32)
    spare = np.zeros((8, POINT_COLUMNS), np.float32)
    for start in range(0, len(rows), _BLOCK):
        for i in range(_find_cells(rows, start, grid, outside_cell, cells, spare)):
            cell = cells[i]
            slot = counts[cell]
            room = np.uint8(slot < POINTS_PER_PILLAR)
            kept[entry] = start + i
            kept[entry + np.uint64(1)] = cell << _SLOT_BITS | slot
            counts[cell] = slot + room
            entry += np.uint64(2 * room)
            outside += int(cell == outside_cell)
    counts[outside_cell] = 0
    return int(entry) // 2, outside


@late_kernel(reads(uint8), writes(uint64, 2))
def _number_pillars(counts: NDArray[np.uint8], occupied: NDArray[np.uint64]) -> int:
    """Store for each 64 cells a bit mask of the occupied ones, and the number of earlier pillars.

    Return the number of all pillars.
    """
    pillars = 0
    for word in range(len(occupied)):
        bits = simd.nonzero_bytes(counts, 64 * word)
        occupied[word, 0], occupied[word, 1] = bits, pillars
        pillars += simd.count_ones(bits)
    return pillars


@late_kernel(reads(uint8), reads(uint64, 2), uint32, writes(int32), writes(int32, 2))
def _write_counts_and_cells(
    counts: NDArray[np.uint8],
    occupied: NDArray[np.uint64],
    width: int,
    num_points: NDArray[np.int32],
    coors: NDArray[np.int32],
) -> None:
    pillar, row, row_start = 0, 0, 0
    for word in range(len(occupied)):
        bits = occupied[word, 0]
        while bits and pillar < len(coors):
            cell = 64 * word + simd.lowest_one(bits)
            while cell - row_start >= width:
                row, row_start = row + 1, row_start + width
            num_points[pillar] = counts[np.uint32(cell)]
            coors[pillar, ROW], coors[pillar, COLUMN] = row, cell - row_start
            bits &= bits - np.uint64(1)
            pillar += 1


@late_kernel(writes(float32, 3), reads(int32), writes(uint8))
def _clear_stale_slots(
    voxels: NDArray[np.float32], num_points: NDArray[np.int32], dirty: NDArray[np.uint8]
) -> None:
    """Zero the slots that an earlier frame filled and this one will not."""
    zeros = np.zeros(4, np.float32)
    for p in range(len(voxels)):
        later = np.uint32(min(p + 16, len(voxels) - 1))
        simd.prefetch(voxels, later * _PILLAR_BYTES + num_points[later] * ROW_BYTES)
        simd.prefetch(voxels, later * _PILLAR_BYTES + dirty[later] * ROW_BYTES - 1)
        for slot in range(num_points[p], dirty[p]):
            simd.copy16(voxels, p * _PILLAR_BYTES + slot * ROW_BYTES, zeros, 0)
            simd.copy16(voxels, p * _PILLAR_BYTES + slot * ROW_BYTES + 4, zeros, 0)
        dirty[p] = num_points[p]


@helper
def _find_pillar(cell: Any, occupied: NDArray[np.uint64]) -> Any:
    """Return an occupied cell's pillar, which is the number of occupied cells before it."""
    one, word_at = np.uint64(1), 16 * np.int64(cell >> np.uint64(6))
    bits, before = (
        simd.load(occupied, word_at, np.uint64),
        simd.load(occupied, word_at + 8, np.int64),
    )
    return before + simd.count_ones(bits & ((one << (cell & np.uint64(63))) - one))


@late_kernel(reads(float32, 2), writes(uint32), int64, reads(uint64, 2), writes(float32, 3))
def _copy_points(
    rows: Points,
    kept: NDArray[np.uint32],
    stored: int,
    occupied: NDArray[np.uint64],
    voxels: NDArray[np.float32],
) -> None:
    """Copy each kept point to its slot. Addresses are computed and prefetched some points ahead."""
    end = len(voxels) * _PILLAR_BYTES
    for k in range(stored + _AHEAD):
        if k < stored:
            packed = np.uint64(kept[np.uint32(2 * k + 1)])
            cell, slot = packed >> np.uint64(_SLOT_BITS), packed & np.uint64(2**_SLOT_BITS - 1)
            pillar = _find_pillar(cell, occupied)
            offset = min(pillar * _PILLAR_BYTES + np.int64(slot) * ROW_BYTES, end)
            kept[np.uint32(2 * k + 1)] = offset
            simd.prefetch(voxels, offset + 16)
            simd.prefetch(rows, kept[np.uint32(2 * k)] * ROW_BYTES + 16)
        if k >= _AHEAD:
            source = kept[np.uint32(2 * (k - _AHEAD))] * ROW_BYTES
            target = kept[np.uint32(2 * (k - _AHEAD) + 1)]
            if target < end:  # otherwise its pillar is beyond MAX_PILLARS
                simd.copy16(voxels, target, rows, source)
                simd.copy16(voxels, target + 4, rows, source + 4)


@late_kernel(
    reads(float32, 2), reads(float32, 2), uint32, reads(uint8), reads(uint64, 2), writes(float32, 3)
)
def _resample_full_pillars(
    rows: Points,
    grid: NDArray[np.float32],
    outside_cell: int,
    counts: NDArray[np.uint8],
    occupied: NDArray[np.uint64],
    voxels: NDArray[np.float32],
) -> None:
    """Refill the full pillars evenly: of a pillar's n points, slot k gets number k * n // 20."""
    pillars, totals = np.full(len(rows), -1, np.int32), np.zeros(len(voxels), np.int64)
    cells = np.empty(_BLOCK, np.uint32)
    spare = np.zeros((8, POINT_COLUMNS), np.float32)
    for start in range(0, len(rows), _BLOCK):
        for i in range(_find_cells(rows, start, grid, outside_cell, cells, spare)):
            if counts[cells[i]] == POINTS_PER_PILLAR:
                pillar = _find_pillar(np.uint64(cells[i]), occupied)
                if pillar < len(voxels):
                    pillars[start + i] = pillar
                    totals[pillar] += 1
    seen, filled = np.zeros(len(voxels), np.int64), np.zeros(len(voxels), np.int64)
    for i, pillar in enumerate(pillars):
        if pillar >= 0:
            if seen[pillar] == filled[pillar] * totals[pillar] // POINTS_PER_PILLAR:
                for column in range(POINT_COLUMNS):
                    voxels[pillar, filled[pillar], column] = rows[i, column]
                filled[pillar] += 1
            seen[pillar] += 1
