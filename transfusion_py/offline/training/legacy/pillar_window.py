"""The pillars around each proposal, among which the second stage chooses its points."""

import torch
from torch import Tensor, nn

from transfusion_py.offline.training.legacy.grid import Grid
from transfusion_py.offline.training.legacy.layers import gather_rows
from transfusion_py.offline.training.legacy.proposals import Proposals

MARGIN = 32  # A map is padded with this many empty pillars, so that no window reaches outside it.
GOLDEN_RATIO = 0.6180339887  # the fractions of its multiples spread evenly between 0 and 1

# The points with the lowest costs are sampled. Costs are in metres of distance from the box.
GROUND_COST = 0.9  # for a pillar of bare ground
ABSENT_COST = 1000.0  # for an empty pillar, or for padding in a pillar
# The maximum noise on a cost, per metre of the box's length. It lets some surrounding points in.
_JITTER = 0.3

_LONG_M = 6.2  # For a longer box, the window takes every second pillar, and so is twice as wide.


class PillarWindow(nn.Module):
    """A fixed pattern of pillars around each box. `offsets` holds N x 2 row and column offsets."""

    def __init__(self, grid: Grid, offsets: Tensor) -> None:
        super().__init__()
        self._grid, self._side = grid, grid.pillars + 2 * MARGIN
        row, column = offsets.unbind(1)
        # The wide window is staggered, so that a thin wall cannot fall between its rows.
        wide = (2 * row + column % 2) * self._side + 2 * column + row % 2
        self.offsets = nn.Buffer(torch.stack([row * self._side + column, wide]), persistent=False)
        places = torch.stack([column, row, torch.ones_like(row)]).float()
        self.places = nn.Buffer(places, persistent=False)
        jitter = (torch.arange(len(row)).double() * GOLDEN_RATIO % 1).float() * _JITTER
        self.jitter = nn.Buffer(jitter, persistent=False)

    def forward(self, proposals: Proposals) -> tuple[Tensor, Tensor]:
        """Return each window's indices into a flattened map with a MARGIN, and their costs."""
        grid, side, boxes = self._grid, self._side, proposals.boxes
        sizes = boxes.log_size[:, :2].exp()
        place = (boxes.centre - grid.edge_m) / grid.pillar_m
        middle = place.clamp(0, grid.pillars - 1).floor()
        column, row = (middle.long() + MARGIN).unbind(1)
        start = (proposals.frame * side + row) * side + column
        is_long = (sizes[:, 0] > _LONG_M).long()
        window = start[:, None] + gather_rows(self.offsets, is_long)

        sin, cos = boxes.direction.unbind(1)
        dx, dy = ((middle + 0.5 - place) * grid.pillar_m).unbind(1)
        step = (is_long.float() + 1) * grid.pillar_m
        ahead = torch.stack([step * cos, step * sin, dx * cos + dy * sin], 1) @ self.places
        left = torch.stack([-step * sin, step * cos, dy * cos - dx * sin], 1) @ self.places
        outside = torch.maximum(ahead.abs() - sizes[:, :1] / 2, left.abs() - sizes[:, 1:] / 2)
        return window, outside.clamp(min=0) + sizes[:, :1] * self.jitter
