"""CUDA kernels whose results equal the CPU kernels', whatever order their threads run in.

They use only grid-stride loops and atomics, and no result depends on which thread came first.
`slots` has 20 entries per pillar, each with the row index of one of its points. `members` lists the
row indices of all points, pillar by pillar.
"""

from typing import Any

import numpy as np
from numba import config, cuda

from transfusion_py.network.spec import COLUMN, MAX_PILLARS, POINT_COLUMNS, POINTS_PER_PILLAR, ROW
from transfusion_py.preprocess.layout import INTENSITY, TIME_LAG

SIMULATED = bool(config.ENABLE_CUDASIM)
NOTHING = 2**31 - 1  # a point without a cell, or a slot without a point
CHUNK = 64  # cells that one thread numbers
GROUP = 96  # chunks whose pillars are added up together
# The entries of `totals` count the pillars, the points in range, the points that fit into their
# pillars, and the entries of `members`.
FOUND, INSIDE, FITTING, LISTED = range(4)
MIN, MAX, SIZE, LAST = range(4)  # the rows of `grid`

if SIMULATED:  # numba's simulator has no libdevice, and its fma rounds twice

    def fma(a: Any, b: Any, c: Any) -> Any:
        return np.float32(np.float64(a) * np.float64(b) + np.float64(c))

    multiply, add = np.multiply, np.add
else:  # the compiler would fuse a plain * and +
    from numba.cuda import libdevice

    fma, multiply, add = libdevice.fmaf, libdevice.fmul_rn, libdevice.fadd_rn


def reset_buffers(counts: Any, groups: Any, totals: Any, slots: Any) -> None:
    """Zero the counts, and mark every slot as empty."""
    for i in range(cuda.grid(1), len(slots), cuda.gridsize(1)):
        slots[i] = NOTHING
    for i in range(cuda.grid(1), len(counts), cuda.gridsize(1)):
        counts[i] = 0
        if i < len(groups):
            groups[i] = 0
        if i < len(totals):
            totals[i] = 0


def place_points(
    sweep: Any, matrix: Any, moves: Any, lag: Any, grid: Any, rows: Any, cells: Any, counts: Any
) -> None:
    """Transform one sweep into its part of `rows`, and count its points in their cells."""
    for i in range(cuda.grid(1), len(sweep), cuda.gridsize(1)):
        x, y, z = sweep[i, 0], sweep[i, 1], sweep[i, 2]
        inside = True
        for r in range(3):
            value = sweep[i, r]
            if moves:
                turned = fma(
                    matrix[4 * r + 2], z, fma(matrix[4 * r], x, multiply(matrix[4 * r + 1], y))
                )
                value = add(turned, matrix[4 * r + 3])
            rows[i, r] = value
            inside = inside and grid[MIN, r] < value < grid[MAX, r]
        rows[i, INTENSITY] = sweep[i, INTENSITY]
        rows[i, TIME_LAG] = sweep[i, TIME_LAG] + lag if moves or lag != 0 else sweep[i, TIME_LAG]
        cells[i] = NOTHING
        if inside:
            ix = min(int((rows[i, 0] - grid[MIN, 0]) / grid[SIZE, 0]), int(grid[LAST, 0]))
            iy = min(int((rows[i, 1] - grid[MIN, 1]) / grid[SIZE, 1]), int(grid[LAST, 1]))
            cells[i] = iy * (int(grid[LAST, 0]) + 1) + ix
            cuda.atomic.add(counts, cells[i], 1)


def count_pillars(counts: Any, chunks: Any, groups: Any, totals: Any) -> None:
    """Count the pillars in each chunk and group, and total the pillars and their points."""
    for chunk in range(cuda.grid(1), len(chunks), cuda.gridsize(1)):
        pillars, points, fitting = 0, 0, 0
        for cell in range(chunk * CHUNK, (chunk + 1) * CHUNK):
            pillars += min(counts[cell], 1)
            points += counts[cell]
            fitting += min(counts[cell], POINTS_PER_PILLAR)
        chunks[chunk] = pillars
        if pillars:
            cuda.atomic.add(groups, chunk // GROUP, pillars)
            cuda.atomic.add(totals, FOUND, pillars)
            cuda.atomic.add(totals, INSIDE, points)
            cuda.atomic.add(totals, FITTING, fitting)


def number_pillars(
    counts: Any, chunks: Any, groups: Any, width: Any, sizes: Any, num_points: Any, coors: Any
) -> None:
    """Number the pillars in raster order. Each cell's count is replaced by its pillar's index."""
    for chunk in range(cuda.grid(1), len(chunks), cuda.gridsize(1)):
        if chunks[chunk] == 0:
            continue
        pillar = 0
        for group in range(chunk // GROUP):
            pillar += groups[group]
        for earlier in range(chunk // GROUP * GROUP, chunk):
            pillar += chunks[earlier]
        for cell in range(chunk * CHUNK, (chunk + 1) * CHUNK):
            if counts[cell] == 0:
                continue
            if pillar < MAX_PILLARS:
                num_points[pillar] = min(counts[cell], POINTS_PER_PILLAR)
                coors[pillar, 0] = coors[pillar, 1] = 0
                coors[pillar, ROW], coors[pillar, COLUMN] = cell // width, cell % width
                sizes[pillar] = counts[cell]
            counts[cell] = pillar
            pillar += 1


def select_first_points(cells: Any, pillar_of_cell: Any, slots: Any) -> None:
    """Put the indices of each pillar's first rows into its slots, in order.

    A slot keeps the lowest index that reaches it, and passes the other on to the next slot.
    """
    for i in range(cuda.grid(1), len(cells), cuda.gridsize(1)):
        if cells[i] == NOTHING or pillar_of_cell[cells[i]] >= MAX_PILLARS:
            continue
        first, row = pillar_of_cell[cells[i]] * POINTS_PER_PILLAR, i
        for slot in range(first, first + POINTS_PER_PILLAR):
            if row == NOTHING or row > slots[first + POINTS_PER_PILLAR - 1]:
                break
            row = max(row, cuda.atomic.min(slots, slot, row))


def reserve_members(sizes: Any, totals: Any, ends: Any) -> None:
    """Give each pillar a range in the list of members, and set `ends` to the range's start."""
    for pillar in range(cuda.grid(1), min(totals[FOUND], MAX_PILLARS), cuda.gridsize(1)):
        ends[pillar] = cuda.atomic.add(totals, LISTED, sizes[pillar])


def list_members(cells: Any, pillar_of_cell: Any, ends: Any, members: Any) -> None:
    """List the indices of each pillar's rows in its range, in any order."""
    for i in range(cuda.grid(1), len(cells), cuda.gridsize(1)):
        if cells[i] != NOTHING and pillar_of_cell[cells[i]] < MAX_PILLARS:
            members[cuda.atomic.add(ends, pillar_of_cell[cells[i]], 1)] = i


def select_spread_points(
    cells: Any, pillar_of_cell: Any, sizes: Any, ends: Any, members: Any, slots: Any
) -> None:
    """Put row number k * n // 20 of a full pillar's n rows into its slot k.

    Each row finds its number by counting the pillar's rows with a lower index.
    """
    for i in range(cuda.grid(1), len(cells), cuda.gridsize(1)):
        if cells[i] == NOTHING or pillar_of_cell[cells[i]] >= MAX_PILLARS:
            continue
        pillar, rank = pillar_of_cell[cells[i]], 0
        for member in range(ends[pillar] - sizes[pillar], ends[pillar]):
            if members[member] < i:
                rank += 1
        span = max(sizes[pillar], POINTS_PER_PILLAR)
        slot = (rank * POINTS_PER_PILLAR + span - 1) // span
        if slot * span // POINTS_PER_PILLAR == rank:
            slots[pillar * POINTS_PER_PILLAR + slot] = i


def fill_voxels(rows: Any, slots: Any, totals: Any, voxels: Any) -> None:
    """Copy each slot's row into the voxels, or zeros for an empty slot."""
    used = min(totals[FOUND], MAX_PILLARS) * POINTS_PER_PILLAR
    for i in range(cuda.grid(1), used, cuda.gridsize(1)):
        pillar, slot = i // POINTS_PER_PILLAR, i % POINTS_PER_PILLAR
        for column in range(POINT_COLUMNS):
            voxels[pillar, slot, column] = 0 if slots[i] == NOTHING else rows[slots[i], column]


_ROWS, _INTS = "float32[:, ::1]", "int32[::1]"
# With these signatures, the kernels compile before the first cloud.
SIGNATURES = {
    reset_buffers: f"void({_INTS}, {_INTS}, {_INTS}, {_INTS})",
    place_points: f"void({_ROWS}, UniTuple(float32, 12), boolean, float32, {_ROWS}, {_ROWS}, "
    f"{_INTS}, {_INTS})",
    count_pillars: f"void({_INTS}, {_INTS}, {_INTS}, {_INTS})",
    number_pillars: f"void({_INTS}, {_INTS}, {_INTS}, int32, {_INTS}, {_INTS}, int32[:, ::1])",
    select_first_points: f"void({_INTS}, {_INTS}, {_INTS})",
    reserve_members: f"void({_INTS}, {_INTS}, {_INTS})",
    list_members: f"void({_INTS}, {_INTS}, {_INTS}, {_INTS})",
    select_spread_points: f"void({_INTS}, {_INTS}, {_INTS}, {_INTS}, {_INTS}, {_INTS})",
    fill_voxels: f"void({_ROWS}, {_INTS}, {_INTS}, float32[:, :, ::1])",
}
