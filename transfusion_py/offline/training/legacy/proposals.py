"""The first stage's boxes: their anchors, duplicate removal, and features for the second stage."""

from typing import NamedTuple

import torch
from torch import Tensor

from transfusion_py.offline.training.legacy.box_coding import BoxTensors
from transfusion_py.offline.training.legacy.grid import Grid
from transfusion_py.offline.training.legacy.ground_map import GroundMap

RANK_LAST_PENALTY = 30.0  # Subtracting this from a cell's logit ranks the cell behind all others.
NUM_POINT_FEATURES = 11
NUM_BOX_FEATURES = 8  # Each class adds one more feature.

# A weaker box is a duplicate if its centre lies within this share of the stronger box's width.
_DUPLICATE_REACH = 0.5
_FEATURE_LIMIT = 4.0


class Proposals(NamedTuple):
    """The boxes that the first stage found, with one row per box."""

    frame: Tensor  # the index of the box's frame in the batch
    boxes: BoxTensors
    heat: Tensor  # the heat map's logit for each class

    def take(self, rows: Tensor) -> "Proposals":
        """Return the proposals in these rows."""
        return Proposals(self.frame[rows], self.boxes.take(rows), self.heat[rows])


class HeadOutputs(NamedTuple):
    """The second stage's outputs, one row for each proposal."""

    logits: Tensor  # one for each class, then one for the background
    values: Tensor  # the corrected box, encoded relative to the proposal's


def build_anchors(
    frame: Tensor, row: Tensor, column: Tensor, ground: GroundMap, grid: Grid
) -> BoxTensors:
    """Return a box of 1 m on the ground in the middle of each of these cells, facing +x."""
    centre = (torch.stack([column, row], 1).float() + 0.5) * grid.cell_m + grid.edge_m
    z = ground.height_at(frame, 2 * row, 2 * column)[:, None]
    zero = torch.zeros_like(z)
    return BoxTensors(centre, z, torch.cat([zero] * 3, 1), torch.cat([zero, zero + 1], 1))


def select_distinct_boxes(logits: Tensor, boxes: BoxTensors, count: int) -> Tensor:
    """Return the rows of each group's best `count` boxes. Duplicates are ranked last.

    `logits` is groups x candidates, where a group is a frame or a tile. `boxes` has the same order.
    """
    groups, candidates = map(int, logits.shape)
    x, y = (axis.reshape(groups, candidates) for axis in boxes.centre.unbind(1))
    reach = (boxes.log_size[:, 1].exp() * _DUPLICATE_REACH).reshape(groups, 1, candidates)
    dx, dy = x[:, :, None] - x[:, None], y[:, :, None] - y[:, None]
    is_beaten = (dx * dx + dy * dy < reach * reach) & (logits[:, :, None] < logits[:, None])
    best = (logits - RANK_LAST_PENALTY * is_beaten.float().amax(2)).topk(count).indices
    first_rows = torch.arange(groups, device=logits.device)[:, None] * candidates
    return (best + first_rows).reshape(-1)


def compute_box_features(proposals: Proposals) -> Tensor:
    """Return each proposal's size, yaw, yaw relative to the line of sight, distance and heat."""
    boxes = proposals.boxes
    (sin, cos), (ray_cos, ray_sin, distance) = boxes.direction.unbind(1), _find_rays(boxes)
    aspect = [sin * ray_cos - cos * ray_sin, cos * ray_cos + sin * ray_sin, distance * 0.03]
    heat = proposals.heat.clamp(min=-8) * 0.25
    return torch.cat([boxes.log_size, boxes.direction, torch.stack(aspect, 1), heat], 1)


def compute_point_features(boxes: BoxTensors, points: Tensor) -> Tensor:
    """Return the points' features, relative to their boxes.

    They give a point's position along the box's axes, along the line of sight, and as a share of
    the box's size, and its time lag. `points` is boxes x points x 5. The result's last axis has
    NUM_POINT_FEATURES.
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
