"""Step 1: fixed features of each pillar. This step has no weights.

No feature counts points, so a lidar that reports every point twice gives the same features.
Intensity is not used, because it differs too much between lidars.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from transfusion_py.network.spec import COLUMN, POINT_COLUMNS, POINTS_PER_PILLAR, ROW
from transfusion_py.offline.training.grid import Grid
from transfusion_py.offline.training.model.ground_map import GroundMap
from transfusion_py.offline.training.model.layers import zeros_at_run_time

# The lowest height bin is the ground, and the highest holds all that is above any road user.
_HEIGHT_BINS, _BIN_M, _GROUND_TOP_M = 16, 0.2, 0.25
NUM_FEATURES = 2 * _HEIGHT_BINS + 8
_PAST_LAG_S = 0.01  # a point with a longer time lag is from a past sweep

# Where no ground is seen, as around a far car, the lowest point may be a part of the object.
_DOUBTFUL_GROUND_M, _DOUBTFUL_GROUND_SLOPE = 0.3, 0.01


class Pillars(NamedTuple):
    """The pillars of a batch of frames, with one row per pillar.

    A slot is one of the 20 entries for points that a pillar has in `voxels`.
    """

    voxels: Tensor  # N x 20 x 5, as the network gets them
    frame: Tensor
    row: Tensor
    column: Tensor
    features: Tensor  # N x NUM_FEATURES
    mean_xy: Tensor  # N x 2, in metres
    is_standing: Tensor  # 1 where the pillar may be a part of a road user, else 0
    is_skipped: Tensor  # 20 x N; 1 for a slot that is unused, or repeats the point before it
    is_past: Tensor  # 20 x N; 1 for a point of a past sweep
    ground: GroundMap


def compute_pillar_features(
    voxels: Tensor, num_points: Tensor, coors: Tensor, grid: Grid, frames: int
) -> Pillars:
    """Compute each pillar's features. The first column of `coors` is its frame's index."""
    # With the slots first, every sum and maximum runs along whole rows, which is much faster.
    by_slot = voxels.reshape(-1, POINTS_PER_PILLAR * POINT_COLUMNS).T.contiguous()
    x, y, z, _, lag = by_slot.reshape(POINTS_PER_PILLAR, POINT_COLUMNS, -1).unbind(1)
    places = coors.T.long()
    frame, row, column = places[0], places[ROW], places[COLUMN]
    count = num_points.float()
    slots = torch.arange(POINTS_PER_PILLAR, device=voxels.device).float()[:, None]
    is_unused = (slots + 1 - count).clamp(0, 1)

    # Unused slots hold zeros. They now repeat the first point, which changes no maximum.
    z, lag = z + is_unused * z[:1], lag + is_unused * lag[:1]
    is_past = (lag.abs() > _PAST_LAG_S).float()
    lowest, highest = z.amin(0), z.amax(0)
    ground = GroundMap.from_lowest_points(lowest, frame, row, column, grid, frames)
    base = ground.height_at(frame, row, column)
    occupancy = _mark_height_bins(z, base, is_past)

    mean_x, mean_y = x.sum(0) / count, y.sum(0) / count
    distance = (mean_x * mean_x + mean_y * mean_y + 1).sqrt()
    low, high = lowest - base, highest - base
    measures = [
        low.clamp(max=4) * 0.5,
        high.clamp(max=4) * 0.5,
        base * 0.5,
        ((mean_x - grid.edge_m) / grid.pillar_m - column.float()) * 2 - 1,
        ((mean_y - grid.edge_m) / grid.pillar_m - row.float()) * 2 - 1,
        mean_x / distance,
        mean_y / distance,
        distance * 0.03,
    ]
    features = torch.cat([occupancy, torch.stack(measures).T], 1)

    standing_bins = occupancy.new_tensor([0, *[1] * (_HEIGHT_BINS - 2), 0] * 2)
    reaches_up = (occupancy @ standing_bins[:, None])[:, 0]
    hides_ground = (base > _DOUBTFUL_GROUND_M + _DOUBTFUL_GROUND_SLOPE * distance) & (low < 1)
    is_standing = (reaches_up + hides_ground.float()).clamp(max=1)

    key = x - 0.37 * y + z  # This hash is equal for equal points, and hardly ever for others.
    repeats = torch.cat([torch.zeros_like(key[:1]), (key[1:] == key[:-1]).float()])
    mean_xy, is_skipped = torch.stack([mean_x, mean_y], 1), torch.maximum(is_unused, repeats)
    return Pillars(
        voxels, frame, row, column, features, mean_xy, is_standing, is_skipped, is_past, ground
    )


def _mark_height_bins(z: Tensor, base: Tensor, is_past: Tensor) -> Tensor:
    """Return a row for each pillar, with 1 for each height bin that has a point.

    The newest sweep's bins come first, and then those of the past sweeps.
    """
    bins = ((z - (base + (_GROUND_TOP_M - _BIN_M))) * (1 / _BIN_M)).clamp(0, _HEIGHT_BINS - 1)
    first_bins = torch.arange(z.shape[1], device=z.device) * (2 * _HEIGHT_BINS)
    places = ((bins + _HEIGHT_BINS * is_past).long() + first_bins).reshape(-1)
    # ONNX Runtime scatters twice as fast along a single axis.
    empty = zeros_at_run_time(z, z.shape[1] * 2 * _HEIGHT_BINS)
    return empty.scatter(0, places, torch.ones_like(z).reshape(-1)).reshape(-1, 2 * _HEIGHT_BINS)
