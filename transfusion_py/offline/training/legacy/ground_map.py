"""A rough map of the ground's height, from which the dense and sparse networks measure heights."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from transfusion_py.offline.training.legacy.grid import Grid
from transfusion_py.offline.training.legacy.layers import look_up, zeros_at_run_time

_SQUARE = 8  # pillars along the side of one square of the map
_SKY_M = 20.0  # This height is above every point.


class GroundMap(NamedTuple):
    """The ground's height on a grid of 2 m squares.

    A square holds the z of the lowest point in it or in its neighbours, or 0 if there is none.
    """

    heights: Tensor  # frames x rows x columns

    @classmethod
    def from_lowest_points(
        cls, lowest: Tensor, frame: Tensor, row: Tensor, column: Tensor, grid: Grid, frames: int
    ) -> "GroundMap":
        """Build the map from the z of each pillar's lowest point."""
        side = grid.pillars
        places = (frame * side + row) * side + column
        depth = zeros_at_run_time(lowest, frames * side**2).scatter(0, places, _SKY_M - lowest)
        depth = functional.max_pool2d(depth.reshape(frames, 1, side, side), _SQUARE)
        depth = functional.max_pool2d(depth, 3, 1, 1)
        heights = torch.where(depth > 0, _SKY_M - depth, depth)
        return cls(heights.reshape(frames, side // _SQUARE, side // _SQUARE))

    def height_at(self, frame: Tensor, row: Tensor, column: Tensor) -> Tensor:
        """Return the ground's z under pillars."""
        side = int(self.heights.shape[1])
        return look_up(self.heights, (frame * side + row // _SQUARE) * side + column // _SQUARE)
