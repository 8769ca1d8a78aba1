"""The dense network's first stage: a 2D backbone draws a heat map, and a box is read at each peak.

Boxes are encoded as in `network/small/proposals.py`.
"""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from transfusion_py.network.small.proposals import AXIS, HEADING, LOG_SIZE, NUM_VALUES, OFFSET, RISE
from transfusion_py.offline.training.layers import build_linear_block
from transfusion_py.offline.training.legacy.pillars import (
    NUM_FEATURES,
    Grid,
    look_up_ground,
    zeros_at_run_time,
)

_MIN_AXIS = 1e-3  # If the axis vector is shorter, it is ignored and the anchor's axis is kept.

_FINE_CHANNELS, _MIDDLE_CHANNELS = 16, 64
_PILLAR_CHANNELS = 8

_PROPOSALS, _CANDIDATES = 224, 448
_RANK_LAST_PENALTY = 30.0  # Subtracting this from a cell's logit ranks the cell behind all others.
# A weaker box is a duplicate if its centre lies within this share of the stronger box's width.
_DUPLICATE_REACH = 0.5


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

    boxes: BoxTensors
    heat: Tensor  # the heat map's logit for each class


class FeatureMaps(NamedTuple):
    """The backbone's results, each 1 x channels x rows x columns."""

    heat: Tensor  # class logits, with a stride of 2 pillars
    fine: Tensor  # features with a stride of 2 pillars
    middle: Tensor  # features with a stride of 4 pillars


class DenseBackbone(nn.Module):
    """A U-Net over the bird's-eye view of one frame."""

    def __init__(self, classes: int) -> None:
        super().__init__()
        self.pillar = nn.Sequential(
            build_linear_block(NUM_FEATURES, 32), nn.Linear(32, _PILLAR_CHANNELS)
        )
        self.fine = _convolution_block(4 * _PILLAR_CHANNELS, 32)
        self.middle = nn.Sequential(_convolution_block(32, 48, 2), _convolution_block(48, 48))
        self.coarse = nn.Sequential(_convolution_block(48, 96, 2), _convolution_block(96, 96))
        self.coarse_more = nn.Sequential(
            _convolution_block(96, 96, dilation=2), _convolution_block(96, 96)
        )
        self.coarse_up = _convolution_block(96, 48, size=1)
        self.middle_out = _convolution_block(48, _MIDDLE_CHANNELS)
        self.middle_up = _convolution_block(_MIDDLE_CHANNELS, 32, size=1)
        self.fine_out = _convolution_block(32, _FINE_CHANNELS)
        self.heat = nn.Conv2d(_FINE_CHANNELS, classes, 1)

    def forward(self, features: Tensor, coors: Tensor, side: int) -> FeatureMaps:
        """Compute the feature maps of a grid of `side` x `side` pillars."""
        # One cell of the canvas holds 2 x 2 pillars, stacked along the channels (space to depth).
        row, column = coors[:, 2].long(), coors[:, 3].long()
        within = (row - row // 2 * 2) * 2 + column - column // 2 * 2
        slots = (row // 2 * (side // 2) + column // 2) * 4 + within
        encoded = self.pillar(features)
        canvas = zeros_at_run_time(encoded, side * side, _PILLAR_CHANNELS)
        canvas = canvas.index_put((slots,), encoded)
        fine = self.fine(canvas.reshape(1, side // 2, side // 2, -1).permute(0, 3, 1, 2))
        middle = self.middle(fine)
        coarse = self.coarse(middle)
        coarse = coarse + self.coarse_more(coarse)
        middle = self.middle_out(middle + _upsample(self.coarse_up(coarse)))
        fine = self.fine_out(fine + _upsample(self.middle_up(middle)))
        return FeatureMaps(self.heat(fine), fine, middle)


def _convolution_block(
    inputs: int, outputs: int, stride: int = 1, size: int = 3, dilation: int = 1
) -> nn.Sequential:
    """Build a padded convolution with its batch norm and ReLU."""
    padding = size // 2 * dilation
    layer = nn.Conv2d(inputs, outputs, size, stride, padding, dilation, bias=False)
    return nn.Sequential(layer, nn.BatchNorm2d(outputs), nn.ReLU(inplace=True))


def _upsample(maps: Tensor) -> Tensor:
    return functional.interpolate(maps, scale_factor=2.0)


class Cells(NamedTuple):
    """Cells of the heat map."""

    row: Tensor
    column: Tensor

    def build_anchors(self, ground: Tensor, grid: Grid) -> BoxTensors:
        """Return a box of 1 m on the ground in the middle of each cell, facing +x."""
        centre = (torch.stack([self.column, self.row], 1).float() + 0.5) * grid.cell_m + grid.edge_m
        z = look_up_ground(ground, 2 * self.row, 2 * self.column)[:, None]
        zero = torch.zeros_like(z)
        return BoxTensors(centre, z, torch.cat([zero] * 3, 1), torch.cat([zero, zero + 1], 1))


class DenseProposer(nn.Module):
    """The first stage's box head. As in CenterPoint, it regresses a box at the centre's cell."""

    def __init__(self, grid: Grid) -> None:
        super().__init__()
        self._grid = grid
        inputs = _FINE_CHANNELS + _MIDDLE_CHANNELS + 2
        self.head = nn.Sequential(
            build_linear_block(inputs, 128),
            build_linear_block(128, 128),
            nn.Linear(128, NUM_VALUES),
        )

    def forward(self, maps: FeatureMaps, ground: Tensor) -> Proposals:
        """Return the best proposals."""
        logits, cells = self._find_peaks(maps.heat)
        boxes = decode(self.predict_values(maps, cells), cells.build_anchors(ground, self._grid))
        best = _select_distinct_boxes(logits, boxes)
        return Proposals(boxes.take(best), _read_cells(maps.heat, cells).index_select(0, best))

    def predict_values(self, maps: FeatureMaps, cells: Cells) -> Tensor:
        """Return the boxes at these cells, encoded relative to their anchors."""
        halved = Cells(cells.row // 2, cells.column // 2)
        corner = torch.stack([cells.row - 2 * halved.row, cells.column - 2 * halved.column], 1)
        inputs = [
            _read_cells(maps.fine, cells),
            _read_cells(maps.middle, halved),
            corner.float() - 0.5,
        ]
        values: Tensor = self.head(torch.cat(inputs, 1))
        return values

    def _find_peaks(self, heat: Tensor) -> tuple[Tensor, Cells]:
        best = heat.amax(1, keepdim=True)
        # People may stand in neighbouring cells, so their cells need not be local maxima.
        is_person = best == heat[:, self._grid.class_names.index("PEDESTRIAN"), None]
        is_peak = best == functional.max_pool2d(best, 3, 1, 1)
        ranked = torch.where(is_person | is_peak, best, best - _RANK_LAST_PENALTY)
        logits, places = ranked.reshape(-1).topk(_CANDIDATES)
        row = places // self._grid.cells
        return logits, Cells(row, places - row * self._grid.cells)


def _read_cells(maps: Tensor, cells: Cells) -> Tensor:
    _, channels, side, _ = map(int, maps.shape)
    return maps.reshape(channels, -1).index_select(1, cells.row * side + cells.column).T


def _select_distinct_boxes(logits: Tensor, boxes: BoxTensors) -> Tensor:
    """Return the rows of the best boxes. Duplicates are ranked last."""
    (x, y), reach = boxes.centre.unbind(1), boxes.log_size[:, 1].exp() * _DUPLICATE_REACH
    dx, dy = x[:, None] - x, y[:, None] - y
    is_beaten = (dx * dx + dy * dy < reach * reach) & (logits[:, None] < logits)
    return (logits - _RANK_LAST_PENALTY * is_beaten.float().amax(1)).topk(_PROPOSALS).indices
