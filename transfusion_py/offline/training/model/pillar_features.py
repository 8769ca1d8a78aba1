"""The first step: fixed features of each pillar, and maps to find pillars and the ground by."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from transfusion_py.network.spec import POINTS_PER_PILLAR
from transfusion_py.offline.training.grid import Grid
from transfusion_py.offline.training.model.layers import rows_of, zeros_at_run_time

_HEIGHT_BINS, _BINS_PER_M = 18, 5.0
FEATURES = _HEIGHT_BINS + 14
MARGIN = 32  # empty pillars around the map of numbers, so that no window leaves it

_GROUND_SQUARE = 8  # pillars
_SKY_M = 20.0  # above every point
_STANDING_M = (0.25, 3.0)  # a pillar that reaches into this band may be part of a road user


class Pillars(NamedTuple):
    """The pillars of one frame or of several. Their numbers start at 1, and 0 stands for none."""

    voxels: Tensor
    num_points: Tensor
    features: Tensor
    standing: Tensor  # 1 where more than ground is in the pillar, else 0
    numbers: Tensor  # frames x rows x columns, with a MARGIN
    ground: Tensor  # frames x rows x columns, in squares of 2 m

    @classmethod
    def joined(cls, frames: Sequence["Pillars"]) -> "Pillars":
        """Several frames' pillars, numbered through."""
        renumbered, before = [], 0
        for frame in frames:
            numbers = torch.where(frame.numbers > 0, frame.numbers + before, 0)
            renumbered.append(frame._replace(numbers=numbers))
            before += len(frame.voxels)
        return cls(*(torch.cat(parts) for parts in zip(*renumbered, strict=True)))

    def ground_at(self, frame: Tensor, row: Tensor, column: Tensor) -> Tensor:
        """The ground's height under pillars."""
        return _ground_at(self.ground, frame, row, column)


def describe(voxels: Tensor, num_points: Tensor, coors: Tensor, grid: Grid) -> Pillars:
    """One frame's pillars. Heights count from the ground nearby, and intensity is left out."""
    # With the slots first, every sum and maximum runs along whole rows, which is much faster.
    x, y, z, _, lag = (
        voxels.reshape(-1, POINTS_PER_PILLAR * 5).T.reshape(-1, 5, voxels.shape[0]).unbind(1)
    )
    row, column, count = coors[:, 2].long(), coors[:, 3].long(), num_points.float()
    used = torch.arange(POINTS_PER_PILLAR, device=voxels.device).float()[:, None] < count
    mean_x, mean_y, mean_z = (values.sum(0) / count for values in (x, y, z))
    z = torch.where(used, z, z[:1])
    lowest = z.amin(0)
    ground = _ground_map(lowest, row * grid.pillars + column, grid)
    base = _ground_at(ground, torch.zeros_like(row), row, column)

    height = z - base
    bins = (height * _BINS_PER_M).clamp(0, _HEIGHT_BINS - 1).T.long()
    # TensorRT takes no scatter with more indices than data, so the spare bins are cut afterwards.
    empty = torch.zeros_like(bins, dtype=z.dtype)
    occupied = empty.scatter(1, bins, torch.ones_like(empty))[:, :_HEIGHT_BINS]
    low, high = lowest - base, height.amax(0)
    fresh = (used & (lag.abs() < 0.01)).float()
    fresh_count = fresh.sum(0)
    distance = (mean_x * mean_x + mean_y * mean_y + 1).sqrt()
    measures = [
        low.clamp(max=4) * 0.5,
        high.clamp(max=4) * 0.5,
        (mean_z - base).clamp(max=4) * 0.5,
        (high - low).clamp(max=1),
        (height * fresh).amax(0).clamp(max=4) * 0.5,
        base * 0.5,
        ((mean_x - grid.edge_m) / grid.pillar_m - column.float()) * 2 - 1,
        ((mean_y - grid.edge_m) / grid.pillar_m - row.float()) * 2 - 1,
        count.log() * 0.5,
        fresh_count / count,
        fresh_count.clamp(max=1),
        mean_x / distance,
        mean_y / distance,
        distance * 0.03,
    ]
    features = torch.cat([occupied, torch.stack(measures).T], 1)
    standing = ((high > _STANDING_M[0]) & (low < _STANDING_M[1])).float()
    return Pillars(voxels, num_points, features, standing, _number_map(row, column, grid), ground)


def _ground_map(lowest: Tensor, places: Tensor, grid: Grid) -> Tensor:
    """For each square, the lowest point in it or its neighbours; 0 where there is none."""
    depth = zeros_at_run_time(lowest, grid.pillars**2).scatter(0, places, _SKY_M - lowest)
    depth = functional.max_pool2d(depth.reshape(1, 1, grid.pillars, -1), _GROUND_SQUARE)
    depth = functional.max_pool2d(depth, 3, 1, 1)
    squares = grid.pillars // _GROUND_SQUARE
    return torch.where(depth > 0, _SKY_M - depth, depth).reshape(1, squares, squares)


def _ground_at(ground: Tensor, frame: Tensor, row: Tensor, column: Tensor) -> Tensor:
    squares = int(ground.shape[1])
    square = (frame * squares + row // _GROUND_SQUARE) * squares + column // _GROUND_SQUARE
    return rows_of(ground.reshape(-1), square)


def _number_map(row: Tensor, column: Tensor, grid: Grid) -> Tensor:
    side = grid.pillars + 2 * MARGIN
    numbers = torch.arange(1, row.shape[0] + 1, device=row.device).int()
    places = (row + MARGIN) * side + column + MARGIN
    return (
        zeros_at_run_time(numbers, side * side).scatter(0, places, numbers).reshape(1, side, side)
    )
