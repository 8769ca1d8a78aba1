"""The dense network's boxes, as tensors. They are encoded as in `network/small/proposals.py`."""

from typing import NamedTuple

import torch
from torch import Tensor

from transfusion_py.network.small.proposals import AXIS, HEADING, LOG_SIZE, OFFSET, RISE
from transfusion_py.offline.training.legacy.pillars import Grid, GroundMap

_MIN_AXIS = 1e-3  # If the axis vector is shorter, it is ignored and the anchor's axis is kept.


class BoxTensors(NamedTuple):
    """Boxes as tensors, with one row per box."""

    centre: Tensor  # x, y
    z: Tensor  # one column
    log_size: Tensor  # The logarithms of length, width and height.
    direction: Tensor  # sine and cosine of the yaw

    def take(self, rows: Tensor) -> "BoxTensors":
        """Return the boxes in these rows."""
        return BoxTensors(*(part.index_select(0, rows) for part in self))


def encode(boxes: BoxTensors, anchors: BoxTensors) -> Tensor:
    """Return the ten values that `decode` turns back into `boxes`."""
    sin, cos = anchors.direction.unbind(1)
    dx, dy = (boxes.centre - anchors.centre).unbind(1)
    own_sin, own_cos = boxes.direction.unbind(1)
    turn_sin, turn_cos = own_sin * cos - own_cos * sin, own_cos * cos + own_sin * sin
    offset = torch.stack([dx * cos + dy * sin, dy * cos - dx * sin], 1)
    turns = torch.stack([2 * turn_sin * turn_cos, turn_cos**2 - turn_sin**2, turn_sin, turn_cos], 1)
    return torch.cat([offset, boxes.z - anchors.z, boxes.log_size - anchors.log_size, turns], 1)


def decode(values: Tensor, anchors: BoxTensors) -> BoxTensors:
    """Return the boxes that a head's values describe, one for each anchor."""
    sin, cos = anchors.direction.unbind(1)
    ahead, left = values[:, OFFSET].unbind(1)
    turn_sin, turn_cos = _decode_direction(values).unbind(1)
    return BoxTensors(
        anchors.centre + torch.stack([ahead * cos - left * sin, ahead * sin + left * cos], 1),
        anchors.z + values[:, RISE : RISE + 1],
        (anchors.log_size + values[:, LOG_SIZE]).clamp(-3.0, 3.5),
        torch.stack([sin * turn_cos + cos * turn_sin, cos * turn_cos - sin * turn_sin], 1),
    )


def _decode_direction(values: Tensor) -> Tensor:
    """Return the sine and cosine of half the doubled angle, turned towards the likelier front."""
    axis = values[:, AXIS]
    # Scaled to a length near 1, so that no square underflows in half precision.
    scale = axis.abs().amax(1, keepdim=True)
    scaled = axis / scale.clamp(min=_MIN_AXIS)
    sin, cos = torch.where(scale > _MIN_AXIS, scaled, axis.new_tensor([0.0, 1.0])).unbind(1)
    length = (sin * sin + cos * cos).sqrt()
    # There are two formulas for the half angle. Each loses precision where the other is accurate.
    near_zero, near_quarter = (
        torch.stack([sin, length + cos], 1),
        torch.stack([length - cos, sin], 1),
    )
    halved = torch.where(cos[:, None] > 0, near_zero, near_quarter)
    halved = halved / (halved * halved).sum(1, keepdim=True).sqrt()
    backwards = (halved * values[:, HEADING]).sum(1, keepdim=True) < 0
    return torch.where(backwards, -halved, halved)


class Proposals(NamedTuple):
    """The boxes that the first stage found, with one row per box."""

    frame: Tensor  # the index of the box's frame in the batch
    boxes: BoxTensors
    heat: Tensor  # the heat map's logit for each class


def build_anchors(
    frame: Tensor, row: Tensor, column: Tensor, ground: GroundMap, grid: Grid
) -> BoxTensors:
    """Return a box of 1 m on the ground in the middle of each of these cells, facing +x."""
    centre = (torch.stack([column, row], 1).float() + 0.5) * grid.cell_m + grid.edge_m
    z = ground.height_at(frame, 2 * row, 2 * column)[:, None]
    zero = torch.zeros_like(z)
    return BoxTensors(centre, z, torch.cat([zero] * 3, 1), torch.cat([zero, zero + 1], 1))
