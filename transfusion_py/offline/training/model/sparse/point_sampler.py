"""Step 5: samples the points in and around each proposal. This step has no weights.

Shapes are fixed, so that the graph needs no loop. Each pillar and each point gets a cost, in metres
of distance from the box. The cheapest pillars of a window are taken, and then their cheapest points.
"""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from transfusion_py.network.spec import POINT_COLUMNS, POINTS_PER_PILLAR
from transfusion_py.offline.training.grid import Grid
from transfusion_py.offline.training.model.layers import gather_rows, look_up, zeros_at_run_time
from transfusion_py.offline.training.model.pillar_window import (
    ABSENT_COST,
    GOLDEN_RATIO,
    GROUND_COST,
    MARGIN,
    PillarWindow,
)
from transfusion_py.offline.training.model.proposals import Proposals
from transfusion_py.offline.training.model.sparse.pillar_features import Pillars

POINTS = 96  # per proposal
_PILLARS = 44
_WINDOW_RADIUS = 14  # pillars

# Points of a past sweep cost more, because they show a moving object at its old position.
_PAST_COST = 0.3


class SampledPoints(NamedTuple):
    """The points of each proposal. A proposal with too few points repeats its first one."""

    rows: Tensor  # proposals x POINTS x 5: x, y, z, intensity and time lag
    weights: Tensor  # proposals x POINTS; 1 for a sampled point, and 0 for a repeat


class PointSampler(nn.Module):
    """Samples POINTS points for each proposal. It skips a point that repeats the one before it."""

    def __init__(self, grid: Grid) -> None:
        super().__init__()
        self._side = grid.pillars + 2 * MARGIN
        steps = torch.arange(-_WINDOW_RADIUS, _WINDOW_RADIUS + 1)
        offsets = torch.cartesian_prod(steps, steps)
        radii = offsets.float().norm(dim=1)
        # TopK is faster if the likely winners come first.
        nearest_first = radii.argsort(stable=True)[: int((radii < _WINDOW_RADIUS).sum())]
        self.window = PillarWindow(grid, offsets[nearest_first])
        is_before = torch.ones(POINTS_PER_PILLAR, POINTS_PER_PILLAR).triu(1)
        self.is_before = nn.Buffer(is_before, persistent=False)

    def forward(self, proposals: Proposals, pillars: Pillars) -> SampledPoints:
        """Sample the points of these proposals."""
        rows, gains = self._choose_pillars(proposals, pillars)
        gains = gains[:, :, None] - self._compute_slot_costs(pillars, rows)
        gains, best = gains.reshape(-1, _PILLARS * POINTS_PER_PILLAR).topk(POINTS, sorted=False)
        is_real = gains > -ABSENT_COST / 2
        best = best * is_real.long()
        pillar = best // POINTS_PER_PILLAR
        slots = (rows.gather(1, pillar) - pillar) * POINTS_PER_PILLAR + best
        points = gather_rows(pillars.voxels.reshape(-1, POINT_COLUMNS), slots)
        return SampledPoints(points, is_real.float())

    def _choose_pillars(self, proposals: Proposals, pillars: Pillars) -> tuple[Tensor, Tensor]:
        """Return the rows of each proposal's cheapest pillars, and the negatives of their costs."""
        side, frames = self._side, int(pillars.ground.heights.shape[0])
        places = (pillars.frame * side + pillars.row + MARGIN) * side + pillars.column + MARGIN
        numbers = torch.arange(1, places.shape[0] + 1, device=places.device).int()
        number_map = zeros_at_run_time(numbers, frames * side**2).scatter(0, places, numbers)
        window, distances = self.window(proposals)
        numbers = look_up(number_map, window).long()
        absent = distances.new_full([1], -ABSENT_COST)
        own_gains = torch.cat([absent, (pillars.is_standing - 1) * GROUND_COST])
        gains, best = (look_up(own_gains, numbers) - distances).topk(_PILLARS)
        return (numbers.gather(1, best) - 1).clamp(min=0), gains

    def _compute_slot_costs(self, pillars: Pillars, rows: Tensor) -> Tensor:
        """Return the cost of each of the 20 entries for points, for the pillars in these rows.

        A pillar's points get costs that spread evenly from 0 to 1, so all pillars are thinned alike.
        """
        own_costs = pillars.is_skipped * ABSENT_COST + pillars.is_past * _PAST_COST
        costs = gather_rows(own_costs.T.contiguous(), rows)
        turns = ((costs < ABSENT_COST).float() @ self.is_before) * GOLDEN_RATIO
        return costs + (turns - turns.floor())
