"""The dense network's second stage: classifies each proposal by its points, and corrects its box.

To sample these, each pillar and each point gets a cost, in metres of distance from the box. The
pillars with the lowest costs are taken, and then the points with the lowest costs among them. Each
further point of a pillar costs more, so that the sample spreads over neighbouring pillars.
"""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from transfusion_py.network.small.proposals import NUM_VALUES
from transfusion_py.network.spec import POINTS_PER_PILLAR
from transfusion_py.offline.training.layers import build_linear_block, training_precision
from transfusion_py.offline.training.legacy.first_stage import BoxTensors, Proposals
from transfusion_py.offline.training.legacy.pillars import (
    MARGIN,
    Grid,
    Pillars,
    gather_rows,
    look_up,
)

_GOLDEN_RATIO = 0.6180339887  # the fractions of its multiples spread evenly between 0 and 1

# The points with the lowest costs are sampled. Costs are in metres of distance from the box.
_GROUND_COST = 0.9  # for a pillar of bare ground
_ABSENT_COST = 1000.0  # for an empty pillar, or for padding in a pillar
# The maximum noise on a cost, per metre of the box's length. It lets some surrounding points in.
_JITTER = 0.3

_LONG_M = 6.2  # For a longer box, the window takes every second pillar, and so is twice as wide.

POINTS = 128  # per proposal
_PILLARS = 56
_WINDOW = 28  # pillars along a side
_TURN_COST = 0.07  # A point costs this much more for each point of its pillar that ranks before it.

_POINT_FEATURES = 13
_BOX_FEATURES = 8  # Each class adds one more feature.
_FEATURE_LIMIT = 4.0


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
        jitter = (torch.arange(len(row)).double() * _GOLDEN_RATIO % 1).float() * _JITTER
        self.jitter = nn.Buffer(jitter, persistent=False)

    def forward(self, proposals: Proposals) -> tuple[Tensor, Tensor]:
        """Return each window's indices into a flattened map with a MARGIN, and their costs."""
        grid, side, boxes = self._grid, self._side, proposals.boxes
        sizes = boxes.log_size[:, :2].exp()
        place = (boxes.centre - grid.edge_m) / grid.pillar_m
        middle = place.clamp(0, grid.pillars - 1).floor()
        column, row = (middle.long() + MARGIN).unbind(1)
        start = row * side + column
        is_long = (sizes[:, 0] > _LONG_M).long()
        window = start[:, None] + gather_rows(self.offsets, is_long)

        sin, cos = boxes.direction.unbind(1)
        dx, dy = ((middle + 0.5 - place) * grid.pillar_m).unbind(1)
        step = (is_long.float() + 1) * grid.pillar_m
        ahead = torch.stack([step * cos, step * sin, dx * cos + dy * sin], 1) @ self.places
        left = torch.stack([-step * sin, step * cos, dy * cos - dx * sin], 1) @ self.places
        outside = torch.maximum(ahead.abs() - sizes[:, :1] / 2, left.abs() - sizes[:, 1:] / 2)
        return window, outside.clamp(min=0) + sizes[:, :1] * self.jitter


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
        absent = pillars.standing.new_full([1], _ABSENT_COST)
        pillar_costs = torch.cat([absent, (1 - pillars.standing) * _GROUND_COST])
        gains, best = (-distances - look_up(pillar_costs, numbers)).topk(_PILLARS)
        rows = (numbers.gather(1, best) - 1).clamp(min=0)
        counts = look_up(pillars.num_points, rows).long()

        gains = gains[:, :, None] - gather_rows(self.slot_costs, counts)
        gains, best = gains.reshape(-1, _PILLARS * POINTS_PER_PILLAR).topk(POINTS, sorted=False)
        pillar = best // POINTS_PER_PILLAR
        slots = (rows.gather(1, pillar) - pillar) * POINTS_PER_PILLAR + best
        return SampledPoints(
            gather_rows(pillars.voxels.reshape(-1, 5), slots),
            (gains > -_ABSENT_COST / 2).float(),
            counts.gather(1, pillar).float() / POINTS_PER_PILLAR,
        )


def _build_slot_costs() -> Tensor:
    """Return a table of costs, by a pillar's number of points and a point's index in it.

    The points with the lowest costs are spread evenly over the indices.
    """
    costs = torch.full((POINTS_PER_PILLAR + 1, POINTS_PER_PILLAR), _ABSENT_COST)
    for count in range(1, POINTS_PER_PILLAR + 1):
        turns = ((torch.arange(count) + 0.5) * _GOLDEN_RATIO % 1).argsort().argsort()
        costs[count, :count] = turns * _TURN_COST
    return costs


class DenseRefiner(nn.Module):
    """A PointNet in two passes. In the second, each point also gets the first's pooled features."""

    def __init__(self, classes: int) -> None:
        super().__init__()
        box_features = _BOX_FEATURES + classes
        self.first = nn.Sequential(
            build_linear_block(_POINT_FEATURES, 32), build_linear_block(32, 64)
        )
        self.summary = nn.Sequential(
            build_linear_block(64 + box_features, 128), nn.Linear(128, 64, bias=False)
        )
        self.own = nn.Sequential(nn.Linear(64, 64, bias=False), nn.BatchNorm1d(64))
        self.second = build_linear_block(64, 128)
        self.head = nn.Sequential(
            build_linear_block(64 + 2 * 128 + box_features, 256), build_linear_block(256, 256)
        )
        self.logits = nn.Linear(256, classes + 1)
        self.values = nn.Linear(256, NUM_VALUES)

    def forward(self, proposals: Proposals, points: SampledPoints) -> tuple[Tensor, Tensor]:
        """Return the logits of the classes and then of the background, and the encoded boxes."""
        extra = torch.stack([points.fullness, torch.ones_like(points.fullness)], 2)
        features = torch.cat([_compute_point_features(proposals.boxes, points.rows), extra], 2)
        features, box_features = (
            features * points.is_real[:, :, None],
            _compute_box_features(proposals),
        )
        with training_precision(self):
            hidden = self._pool_points(features, box_features).float()
        return self.logits(hidden), self.values(hidden)

    def _pool_points(self, features: Tensor, box_features: Tensor) -> Tensor:
        first = self.first(features.reshape(-1, _POINT_FEATURES))
        first_peak = first.reshape(-1, POINTS, 64).amax(1)
        summary = self.summary(torch.cat([first_peak, box_features], 1))
        informed = (self.own(first).reshape(-1, POINTS, 64) + summary[:, None]).relu()
        second = self.second(informed.reshape(-1, 64)).reshape(-1, POINTS, 128)
        hidden: Tensor = self.head(
            torch.cat([first_peak, second.amax(1), second.mean(1), box_features], 1)
        )
        return hidden


def _compute_box_features(proposals: Proposals) -> Tensor:
    """Return each proposal's size, yaw, yaw relative to the line of sight, distance and heat."""
    boxes = proposals.boxes
    (sin, cos), (ray_cos, ray_sin, distance) = boxes.direction.unbind(1), _find_rays(boxes)
    aspect = [sin * ray_cos - cos * ray_sin, cos * ray_cos + sin * ray_sin, distance * 0.03]
    heat = proposals.heat.clamp(min=-8) * 0.25
    return torch.cat([boxes.log_size, boxes.direction, torch.stack(aspect, 1), heat], 1)


def _compute_point_features(boxes: BoxTensors, points: Tensor) -> Tensor:
    """Return the points' features, relative to their boxes.

    They give a point's position along the box's axes, along the line of sight, and as a share of
    the box's size, and its time lag. `points` is boxes x points x 5.
    """
    (sin, cos), (ray_cos, ray_sin, _) = boxes.direction.unbind(1), _find_rays(boxes)
    length, width, height = boxes.log_size.exp().unbind(1)
    zero = torch.zeros_like(sin)
    one = zero + 1
    # What x, y, z, intensity and time lag add to each feature.
    weights = [
        [cos, sin, zero, zero, zero],
        [-sin, cos, zero, zero, zero],
        [2 * cos / length, 2 * sin / length, zero, zero, zero],
        [-2 * sin / width, 2 * cos / width, zero, zero, zero],
        [3 * ray_cos, 3 * ray_sin, zero, zero, zero],
        [-3 * ray_sin, 3 * ray_cos, zero, zero, zero],
        [zero, zero, one, zero, zero],
        [zero, zero, 4 / height, zero, zero],
        [zero, zero, zero, zero, 8 * one],
    ]
    matrix = torch.stack([weight for row in weights for weight in row], 1)
    origin = torch.cat([boxes.centre, boxes.z, zero[:, None], zero[:, None]], 1)
    linear = (points - origin[:, None]) @ matrix.reshape(-1, len(weights), 5).transpose(1, 2)
    from_axes = linear[:, :, 2:4].abs()  # 1 on the box's faces
    return torch.cat([linear, from_axes], 2).clamp(-_FEATURE_LIMIT, _FEATURE_LIMIT)


def _find_rays(boxes: BoxTensors) -> tuple[Tensor, ...]:
    """Return the cosine and sine of each box's bearing from the origin, and its distance."""
    distance = ((boxes.centre * boxes.centre).sum(1, keepdim=True) + 1).sqrt()
    return torch.cat([boxes.centre / distance, distance], 1).unbind(1)
