"""Step 2 of the dense network: a 2D backbone that turns pillar features into a heat map per class."""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from transfusion_py.offline.training.layers import build_linear_block, training_precision
from transfusion_py.offline.training.legacy.layers import zeros_at_run_time
from transfusion_py.offline.training.legacy.pillar_features import NUM_FEATURES

FINE_CHANNELS, MIDDLE_CHANNELS = 16, 64
_PILLAR_CHANNELS = 8


class FeatureMaps(NamedTuple):
    """The backbone's results, each tiles x channels x rows x columns."""

    heat: Tensor  # class logits, with a stride of 2 pillars
    fine: Tensor  # features with a stride of 2 pillars
    middle: Tensor  # features with a stride of 4 pillars


class DenseBackbone(nn.Module):
    """A U-Net over the bird's-eye view.

    Its batch consists of tiles, which are square parts of the pillar grid. A whole frame is one tile.
    """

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
        self.middle_out = _convolution_block(48, MIDDLE_CHANNELS)
        self.middle_up = _convolution_block(MIDDLE_CHANNELS, 32, size=1)
        self.fine_out = _convolution_block(32, FINE_CHANNELS)
        self.heat = nn.Conv2d(FINE_CHANNELS, classes, 1)
        assert self.heat.bias is not None
        nn.init.constant_(self.heat.bias, -5.0)

    def forward(self, features: Tensor, places: Tensor, tiles: int, side: int) -> FeatureMaps:
        """Compute the feature maps of `tiles` tiles, each of `side` x `side` pillars.

        `features` and `places` have one row for each pillar. `places` holds its tile, row and column.
        """
        with training_precision(self):
            maps = self._compute_maps(features, places, tiles, side)
        return FeatureMaps(*(part.float() for part in maps))

    def _compute_maps(self, features: Tensor, places: Tensor, tiles: int, side: int) -> FeatureMaps:
        encoded = self.pillar(features)
        canvas = zeros_at_run_time(encoded, tiles * side * side, _PILLAR_CHANNELS)
        canvas = canvas.index_put((_find_canvas_slots(places, side),), encoded)
        canvas = canvas.reshape(tiles, side // 2, side // 2, -1).permute(0, 3, 1, 2)
        fine = self.fine(canvas)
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


def _find_canvas_slots(places: Tensor, side: int) -> Tensor:
    """Return each pillar's flat index on the canvas.

    One canvas cell holds 2 x 2 pillars, which are stacked along the channels (space to depth).
    """
    tile, row, column = torch.unbind(places, 1)
    cell_row, cell_column = row // 2, column // 2
    within = (row - 2 * cell_row) * 2 + column - 2 * cell_column
    return ((tile * (side // 2) + cell_row) * (side // 2) + cell_column) * 4 + within


def _upsample(maps: Tensor) -> Tensor:
    return functional.interpolate(maps, scale_factor=2.0)
