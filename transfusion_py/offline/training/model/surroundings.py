"""The fourth step: picks the points in and around each proposal.

Shapes are fixed, so that the graph needs no loop: the best pillars of a window are taken, and then
the best of their points. Near the box is better than far, and a pillar's points take turns with
those of its neighbours.
"""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from transfusion_py.network.spec import POINTS_PER_PILLAR
from transfusion_py.offline.training.grid import Grid
from transfusion_py.offline.training.model.layers import rows_of
from transfusion_py.offline.training.model.pillar_features import MARGIN, Pillars
from transfusion_py.offline.training.model.proposals import Proposals

POINTS = 128  # of a proposal
_PILLARS = 56
_WINDOW = 28  # pillars along a side
_LONG_M = 6.2  # a longer box gets a window of every other pillar, which is twice as wide

# What counts against a point, as metres of distance from the box.
_GROUND_M = 0.9  # for a pillar of bare ground
_TURN_M = 0.07  # for each point of its own pillar that comes before it
_CHANCE = 0.3  # at most, for each metre of the box's length: lets some of its surroundings in
_ABSENT_M = 1000.0

_GOLDEN_RATIO = 0.6180339887  # its multiples spread evenly between 0 and 1


class Surroundings(NamedTuple):
    """Proposals x POINTS."""

    rows: Tensor  # x, y, z, intensity and time lag
    is_real: Tensor  # 1, or 0 for a filler
    fullness: Tensor  # of the point's pillar, from 0 to 1


class PointPicker(nn.Module):
    """It has no weights, only tables."""

    def __init__(self, grid: Grid) -> None:
        super().__init__()
        self._grid = grid
        steps = torch.arange(_WINDOW) - _WINDOW // 2
        row, column = (axis.reshape(-1) for axis in torch.meshgrid(steps, steps, indexing="ij"))
        side = grid.pillars + 2 * MARGIN
        # The wide window is staggered, so that a thin wall cannot fall between its rows.
        wide = (2 * row + column % 2) * side + 2 * column + row % 2
        self.offsets = nn.Buffer(torch.stack([row * side + column, wide]), persistent=False)
        places = torch.stack([column, row, torch.ones_like(row)]).float()
        self.places = nn.Buffer(places, persistent=False)
        chance = (torch.arange(_WINDOW**2).double() * _GOLDEN_RATIO % 1).float() * _CHANCE
        self.chance = nn.Buffer(chance, persistent=False)
        self.slot_costs = nn.Buffer(_slot_costs(), persistent=False)

    def forward(self, proposals: Proposals, pillars: Pillars) -> Surroundings:
        """The points of each proposal."""
        numbers, distances = self._window(proposals, pillars)
        absent = pillars.standing.new_full([1], _ABSENT_M)
        pillar_costs = torch.cat([absent, (1 - pillars.standing) * _GROUND_M])
        gains, best = (-distances - rows_of(pillar_costs, numbers)).topk(_PILLARS)
        rows = (numbers.gather(1, best).long() - 1).clamp(min=0)
        counts = rows_of(pillars.num_points, rows).long()

        gains = gains[:, :, None] - rows_of(self.slot_costs, counts)
        gains, best = gains.reshape(-1, _PILLARS * POINTS_PER_PILLAR).topk(POINTS, sorted=False)
        pillar = best // POINTS_PER_PILLAR
        slots = (rows.gather(1, pillar) - pillar) * POINTS_PER_PILLAR + best
        return Surroundings(
            rows_of(pillars.voxels.reshape(-1, 5), slots),
            (gains > -_ABSENT_M / 2).float(),
            counts.gather(1, pillar).float() / POINTS_PER_PILLAR,
        )

    def _window(self, proposals: Proposals, pillars: Pillars) -> tuple[Tensor, Tensor]:
        """The numbers of the pillars around each box, and how far outside it they lie."""
        grid, boxes = self._grid, proposals.boxes
        sizes = boxes.log_size[:, :2].exp()
        place = (boxes.centre - grid.edge_m) / grid.pillar_m
        middle = place.clamp(0, grid.pillars - 1).floor()
        column, row = (middle.long() + MARGIN).unbind(1)
        side = grid.pillars + 2 * MARGIN
        start = (proposals.frame * side + row) * side + column
        is_long = (sizes[:, 0] > _LONG_M).long()
        numbers = rows_of(
            pillars.numbers.reshape(-1), start[:, None] + rows_of(self.offsets, is_long)
        )

        sin, cos = boxes.direction.unbind(1)
        dx, dy = ((middle + 0.5 - place) * grid.pillar_m).unbind(1)
        step = (is_long.float() + 1) * grid.pillar_m
        ahead = torch.stack([step * cos, step * sin, dx * cos + dy * sin], 1) @ self.places
        left = torch.stack([-step * sin, step * cos, dy * cos - dx * sin], 1) @ self.places
        outside = torch.maximum(ahead.abs() - sizes[:, :1] / 2, left.abs() - sizes[:, 1:] / 2)
        return numbers, outside.clamp(min=0) + sizes[:, :1] * self.chance


def _slot_costs() -> Tensor:
    """For each number of points in a pillar, its slots' costs: the cheapest are spread over all."""
    costs = torch.full((POINTS_PER_PILLAR + 1, POINTS_PER_PILLAR), _ABSENT_M)
    for count in range(1, POINTS_PER_PILLAR + 1):
        turns = ((torch.arange(count) + 0.5) * _GOLDEN_RATIO % 1).argsort().argsort()
        costs[count, :count] = turns * _TURN_M
    return costs
