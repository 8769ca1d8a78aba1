"""The dense network's input: its grid, the ground's height, and hand-crafted features of pillars.

Nothing here has trained weights.
"""

from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from transfusion_py.config import Config
from transfusion_py.network.spec import POINTS_PER_PILLAR

MARGIN = 32  # A map is padded with this many empty pillars, so that no window reaches outside it.

_SQUARE = 8  # pillars along the side of one square of the map
_SKY_M = 20.0  # This height is above every point.

_HEIGHT_BINS, _BINS_PER_M = 18, 5.0
NUM_FEATURES = _HEIGHT_BINS + 14
_STANDING_M = (0.25, 3.0)  # a pillar that reaches into this band may be part of a road user


@dataclass(frozen=True)
class Grid:
    """A square of pillars around the origin. A cell of the heat map covers two by two of them."""

    pillars: int  # The number of pillars along each side.
    pillar_m: float
    class_names: tuple[str, ...]

    @classmethod
    def from_config(cls, config: Config) -> "Grid":
        """Return the grid that a model's parameters describe."""
        return cls(config.grid_size[0], config.voxel_size[0], config.class_names)

    @property
    def cells(self) -> int:
        """The number of the heat map's cells along each side."""
        return self.pillars // 2

    @property
    def cell_m(self) -> float:
        """The side of a cell, in metres."""
        return 2 * self.pillar_m

    @property
    def edge_m(self) -> float:
        """The minimum x and y of the grid, in metres."""
        return -self.pillars * self.pillar_m / 2


def _find_ground(lowest: Tensor, row: Tensor, column: Tensor, grid: Grid) -> Tensor:
    """Return the ground's height on a grid of 2 m squares, from the z of each pillar's lowest point.

    A square holds the z of the lowest point in it or in its neighbours, or 0 if there is none.
    """
    side = grid.pillars
    depth = zeros_at_run_time(lowest, side**2).scatter(0, row * side + column, _SKY_M - lowest)
    depth = functional.max_pool2d(depth.reshape(1, 1, side, side), _SQUARE)
    depth = functional.max_pool2d(depth, 3, 1, 1)
    return torch.where(depth > 0, _SKY_M - depth, depth).reshape(side // _SQUARE, -1)


def look_up_ground(ground: Tensor, row: Tensor, column: Tensor) -> Tensor:
    """Return the ground's z under these pillars."""
    return look_up(ground, row // _SQUARE * int(ground.shape[1]) + column // _SQUARE)


class Pillars(NamedTuple):
    """The pillars of a frame. Their numbers start at 1, and 0 stands for none."""

    voxels: Tensor  # pillars x POINTS_PER_PILLAR x 5
    num_points: Tensor
    features: Tensor  # pillars x NUM_FEATURES
    standing: Tensor  # 1 for a pillar that holds something above the ground, else 0
    numbers: Tensor  # each cell's pillar number, row by row, padded by MARGIN
    ground: Tensor  # the height of each 2 m square


def compute_pillar_features(
    voxels: Tensor, num_points: Tensor, coors: Tensor, grid: Grid
) -> Pillars:
    """Compute the features of one frame's pillars.

    Heights are measured from the nearby ground. Intensity is not used.
    """
    # Transpose to points x pillars. Sums and maxima then run over whole rows, which is much faster.
    x, y, z, _, lag = (
        voxels.reshape(-1, POINTS_PER_PILLAR * 5).T.reshape(-1, 5, voxels.shape[0]).unbind(1)
    )
    row, column, count = coors[:, 2].long(), coors[:, 3].long(), num_points.float()
    used = torch.arange(POINTS_PER_PILLAR, device=voxels.device).float()[:, None] < count
    mean_x, mean_y, mean_z = (values.sum(0) / count for values in (x, y, z))
    z = torch.where(used, z, z[:1])
    lowest = z.amin(0)
    ground = _find_ground(lowest, row, column, grid)
    base = look_up_ground(ground, row, column)

    height = z - base
    bins = (height * _BINS_PER_M).clamp(0, _HEIGHT_BINS - 1).T.long()
    # TensorRT refuses a scatter with more indices than data. So there is one bin for each point
    # slot, and the spare bins are cut off afterwards.
    empty = torch.zeros_like(bins, dtype=z.dtype)
    occupied = empty.scatter(1, bins, torch.ones_like(empty))[:, :_HEIGHT_BINS]
    low, high = lowest - base, height.amax(0)
    fresh = (used & (lag.abs() < 0.01)).float()  # 1 for the points of the current sweep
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
    return Pillars(
        voxels, num_points, features, standing, _build_number_map(row, column, grid), ground
    )


def _build_number_map(row: Tensor, column: Tensor, grid: Grid) -> Tensor:
    side = grid.pillars + 2 * MARGIN
    numbers = torch.arange(1, row.shape[0] + 1, device=row.device).int()
    places = (row + MARGIN) * side + column + MARGIN
    return zeros_at_run_time(numbers, side * side).scatter(0, places, numbers)


def zeros_at_run_time(values: Tensor, *shape: int) -> Tensor:
    """Return zeros that depend on `values`, so that the exporter does not store them in the file."""
    return (values.reshape(-1)[:1] * 0).expand(shape)


def gather_rows(table: Tensor, indices: Tensor) -> Tensor:
    """Return `table[indices]`, in a form that is exported as one Gather."""
    rows = table.index_select(0, indices.reshape(-1))
    return rows if indices.ndim == 1 else rows.reshape(*indices.shape, *table.shape[1:])


def look_up(table: Tensor, indices: Tensor) -> Tensor:
    """Return `table.flatten()[indices]`, exported as GatherElements: faster for scalars."""
    values = table.reshape(-1).gather(0, indices.reshape(-1))
    return values if indices.ndim == 1 else values.reshape(indices.shape)
