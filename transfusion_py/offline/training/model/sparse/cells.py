"""Step 2: lists the active cells of each level, with the tables that sparse convolutions need.

A cell of the first level covers 2 x 2 pillars. It is active if one of them has points above the
ground (`is_standing`). A cell of each further level covers 2 x 2 cells of the level before. Cells
and pillars are numbered from 1, and 0 stands for none.

TensorRT needs shapes that do not depend on values. So the exported graph has a capacity of cells
that follows from the number of pillars. It is nearly twice what a usual street needs. If a cloud
has more cells, those farthest to the left and right are left out.
"""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from transfusion_py.offline.training.grid import Grid
from transfusion_py.offline.training.model.layers import look_up, zeros_at_run_time
from transfusion_py.offline.training.model.sparse.pillar_features import Pillars

# For each level, (base, divisor): its capacity is base + number of pillars // divisor cells.
_CAPACITIES = ((2048, 4), (1024, 8), (640, 20))
# In training, each level has at least this many rows, so that proposals can always be chosen.
_MIN_ROWS = 512


class Level(NamedTuple):
    """The cells of one resolution, with one row per cell. The last rows may be padding."""

    frame: Tensor
    row: Tensor
    column: Tensor
    is_active: Tensor  # 1, or 0 for padding
    neighbours: Tensor  # cells x 9: the numbers of the 3 x 3 cells around it
    children: Tensor  # cells x 4: the numbers of the pillars or finer cells that it covers
    parents: Tensor  # for each pillar or finer cell, the number of the cell that covers it


def build_levels(pillars: Pillars, grid: Grid, frames: int, exact: bool) -> list[Level]:
    """Return the levels, finest first. With `exact`, as in training, each has room for all cells."""
    levels: list[Level] = []
    indices, side = (pillars.frame, pillars.row, pillars.column), grid.pillars
    is_present, activates = torch.ones_like(pillars.is_standing), pillars.is_standing
    for base_capacity, pillars_per_cell in _CAPACITIES:
        capacity = None if exact else base_capacity + pillars.voxels.shape[0] // pillars_per_cell
        side //= 2
        level = _build_level(indices, is_present, activates, frames, side, capacity)
        levels.append(level)
        indices = level.frame, level.row, level.column
        is_present = activates = level.is_active
    return levels


def _build_level(
    indices: tuple[Tensor, Tensor, Tensor],
    is_present: Tensor,
    activates: Tensor,
    frames: int,
    side: int,
    capacity: int | None,
) -> Level:
    """Group pillars or finer cells, at `indices`, into cells on a map of `side` x `side`.

    `is_present` is 0 for their padding rows, and `activates` is 1 for those that make a cell active.
    """
    frame, fine_row, fine_column = indices
    row, column = fine_row // 2, fine_column // 2
    cell = (frame * side + row) * side + column
    # Whatever is to be left out is scattered to index 0, which is then cut off.
    marks = zeros_at_run_time(activates, frames * side * side + 1 + cell.shape[0])
    marks = marks.scatter(0, (cell + 1) * activates.long(), activates)
    is_active = marks[1 : frames * side * side + 1].reshape(frames, side, side)
    if capacity is None:
        numbers = (is_active.reshape(-1).cumsum(0) * is_active.reshape(-1)).long()
        numbers, capacity = numbers.reshape(is_active.shape), _round_up(int(numbers.max()))
    else:
        numbers = _number_from_the_middle(is_active[0])[None]
        numbers = numbers * (numbers < capacity + 1).long()
    parents = look_up(numbers, cell) * is_present.long()

    # Invert the numbering: each pillar or finer cell writes its cell's position into that cell's
    # row.
    spare = cell.shape[0]  # TensorRT takes no scatter with more indices than data
    cells = zeros_at_run_time(cell, capacity + spare + 1).scatter(0, parents, cell + 1)
    cells = cells[1 : capacity + 1]
    corner = (fine_row - 2 * row) * 2 + fine_column - 2 * column
    fine_numbers = torch.arange(1, cell.shape[0] + 1, device=cell.device)
    children = zeros_at_run_time(cell, 4 * capacity + spare + 4)
    children = children.scatter(0, 4 * parents + corner, fine_numbers)[4 : 4 * capacity + 4]

    is_active, cells = cells > 0, (cells - 1).clamp(min=0)
    map_row = cells // side
    frame, column = map_row // side, cells - map_row * side
    row = map_row - frame * side
    neighbours = _find_neighbours(numbers, frame, row, column) * is_active.long()[:, None]
    return Level(
        frame, row, column, is_active.float(), neighbours, children.reshape(-1, 4), parents
    )


def _round_up(cells: int) -> int:
    """Round a number of rows up to one of a few sizes, as PyTorch compiles a MatMul per shape."""
    step = 1 << max(cells.bit_length() - 4, 0)
    return max(-(-cells // step) * step, _MIN_ROWS)


def _number_from_the_middle(is_active: Tensor) -> Tensor:
    """Number a map's active cells from 1, row by row, the rows nearest to the middle first.

    No sum in floating point exceeds a row's length, so the result is exact in half precision too.
    """
    side = int(is_active.shape[0])
    steps = torch.arange(side, device=is_active.device)
    in_row = (is_active @ (steps[:, None] < steps + 1).float()).int()
    turn = (4 * steps - (2 * side - 1)).abs()  # a row's distance from the middle, without ties
    before_row = ((turn < turn[:, None]).int() * in_row[:, -1]).sum(1, keepdim=True)
    return (before_row + in_row.long()) * is_active.long()


def _find_neighbours(numbers: Tensor, frame: Tensor, row: Tensor, column: Tensor) -> Tensor:
    side = int(numbers.shape[1]) + 2
    offsets = frame.new_tensor([down * side + right for down in range(3) for right in range(3)])
    corners = (frame * side + row) * side + column
    return look_up(functional.pad(numbers, (1, 1, 1, 1)), corners[:, None] + offsets)
