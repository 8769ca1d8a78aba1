"""Step 4: samples the points in and around each proposal. This step has no weights.

Each pillar and each point gets a cost, in metres of distance from the box. The pillars with the
lowest costs are taken, and then the points with the lowest costs among them. Each further point of
a pillar costs more, so that the sample spreads over neighbouring pillars.
"""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from transfusion_py.network.spec import POINTS_PER_PILLAR
from transfusion_py.offline.training.legacy.grid import Grid
from transfusion_py.offline.training.legacy.layers import gather_rows, look_up
from transfusion_py.offline.training.legacy.pillar_features import Pillars
from transfusion_py.offline.training.legacy.pillar_window import (
    ABSENT_COST,
    GOLDEN_RATIO,
    GROUND_COST,
    PillarWindow,
)
from transfusion_py.offline.training.legacy.proposals import Proposals

POINTS = 128  # per proposal
_PILLARS = 56
_WINDOW = 28  # pillars along a side
_TURN_COST = 0.07  # A point costs this much more for each point of its pillar that ranks before it.


class SampledPoints(NamedTuple):
    """The points of each proposal. Each tensor starts with proposals x POINTS."""

    rows: Tensor  # x, y, z, intensity and time lag
    is_real: Tensor  # 1 for a point, and 0 for padding
    fullness: Tensor  # How full the point's pillar is, from 0 to 1.


class PointSampler(nn.Module):
    """Takes POINTS points for each proposal."""

    def __init__(self, grid: Grid) -> None:
        super().__init__()
        steps = torch.arange(_WINDOW) - _WINDOW // 2
        self.window = PillarWindow(grid, torch.cartesian_prod(steps, steps))
        self.slot_costs = nn.Buffer(_build_slot_costs(), persistent=False)

    def forward(self, proposals: Proposals, pillars: Pillars) -> SampledPoints:
        """Sample the points of these proposals."""
        window, distances = self.window(proposals)
        numbers = look_up(pillars.numbers, window).long()
        absent = pillars.standing.new_full([1], ABSENT_COST)
        pillar_costs = torch.cat([absent, (1 - pillars.standing) * GROUND_COST])
        gains, best = (-distances - look_up(pillar_costs, numbers)).topk(_PILLARS)
        rows = (numbers.gather(1, best) - 1).clamp(min=0)
        counts = look_up(pillars.num_points, rows).long()

        gains = gains[:, :, None] - gather_rows(self.slot_costs, counts)
        gains, best = gains.reshape(-1, _PILLARS * POINTS_PER_PILLAR).topk(POINTS, sorted=False)
        pillar = best // POINTS_PER_PILLAR
        slots = (rows.gather(1, pillar) - pillar) * POINTS_PER_PILLAR + best
        return SampledPoints(
            gather_rows(pillars.voxels.reshape(-1, 5), slots),
            (gains > -ABSENT_COST / 2).float(),
            counts.gather(1, pillar).float() / POINTS_PER_PILLAR,
        )


def _build_slot_costs() -> Tensor:
    """Return a table of costs, by a pillar's number of points and a point's index in it.

    The points with the lowest costs are spread evenly over the indices.
    """
    costs = torch.full((POINTS_PER_PILLAR + 1, POINTS_PER_PILLAR), ABSENT_COST)
    for count in range(1, POINTS_PER_PILLAR + 1):
        turns = ((torch.arange(count) + 0.5) * GOLDEN_RATIO % 1).argsort().argsort()
        costs[count, :count] = turns * _TURN_COST
    return costs
