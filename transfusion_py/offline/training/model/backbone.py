"""The second step: convolutions over the pillars from above, up to a heat map of each class."""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from transfusion_py.offline.training.model.layers import (
    convolution,
    dense,
    training_precision,
    zeros_at_run_time,
)
from transfusion_py.offline.training.model.pillar_features import FEATURES

FINE_CHANNELS, MIDDLE_CHANNELS = 16, 64
_PILLAR_CHANNELS = 8


class Maps(NamedTuple):
    """The backbone's results, each tiles x channels x rows x columns."""

    heat: Tensor  # logits, in cells of two pillars
    fine: Tensor  # in the same cells
    middle: Tensor  # in cells of four pillars


class Backbone(nn.Module):
    """It works on square tiles of any size. A whole frame is one tile."""

    def __init__(self, classes: int) -> None:
        super().__init__()
        self.pillar = nn.Sequential(dense(FEATURES, 32), nn.Linear(32, _PILLAR_CHANNELS))
        self.fine = convolution(4 * _PILLAR_CHANNELS, 32)
        self.middle = nn.Sequential(convolution(32, 48, 2), convolution(48, 48))
        self.coarse = nn.Sequential(convolution(48, 96, 2), convolution(96, 96))
        self.coarse_more = nn.Sequential(convolution(96, 96, dilation=2), convolution(96, 96))
        self.coarse_up = convolution(96, 48, size=1)
        self.middle_out = convolution(48, MIDDLE_CHANNELS)
        self.middle_up = convolution(MIDDLE_CHANNELS, 32, size=1)
        self.fine_out = convolution(32, FINE_CHANNELS)
        self.heat = nn.Conv2d(FINE_CHANNELS, classes, 1)
        assert self.heat.bias is not None
        nn.init.constant_(self.heat.bias, -5.0)

    def forward(self, features: Tensor, places: Tensor, tiles: int, side: int) -> Maps:
        """`places` has each pillar's tile, row and column, in tiles of `side` pillars."""
        with training_precision(self):
            maps = self._maps(features, places, tiles, side)
        return Maps(*(part.float() for part in maps))

    def _maps(self, features: Tensor, places: Tensor, tiles: int, side: int) -> Maps:
        encoded = self.pillar(features)
        canvas = zeros_at_run_time(encoded, tiles * side * side, _PILLAR_CHANNELS)
        canvas = canvas.index_put((_canvas_slots(places, side),), encoded)
        canvas = canvas.reshape(tiles, side // 2, side // 2, -1).permute(0, 3, 1, 2)
        fine = self.fine(canvas)
        middle = self.middle(fine)
        coarse = self.coarse(middle)
        coarse = coarse + self.coarse_more(coarse)
        middle = self.middle_out(middle + _doubled(self.coarse_up(coarse)))
        fine = self.fine_out(fine + _doubled(self.middle_up(middle)))
        return Maps(self.heat(fine), fine, middle)


def _canvas_slots(places: Tensor, side: int) -> Tensor:
    """Where pillars go on a canvas whose cells each hold four pillars side by side."""
    tile, row, column = torch.unbind(places, 1)
    cell_row, cell_column = row // 2, column // 2
    within = (row - 2 * cell_row) * 2 + column - 2 * cell_column
    return ((tile * (side // 2) + cell_row) * (side // 2) + cell_column) * 4 + within


def _doubled(maps: Tensor) -> Tensor:
    return functional.interpolate(maps, scale_factor=2.0)
