"""The dense network's first stage: a 2D backbone draws a heat map, and a box is read at each peak."""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from transfusion_py.network.small.proposals import NUM_VALUES
from transfusion_py.offline.training.layers import build_linear_block, training_precision
from transfusion_py.offline.training.legacy.boxes import (
    BoxTensors,
    Proposals,
    build_anchors,
    decode,
)
from transfusion_py.offline.training.legacy.pillars import (
    NUM_FEATURES,
    Grid,
    GroundMap,
    Pillars,
    gather_rows,
    zeros_at_run_time,
)

_FINE_CHANNELS, _MIDDLE_CHANNELS = 16, 64
_PILLAR_CHANNELS = 8

_CANDIDATES_PER_PROPOSAL = 2
_RANK_LAST_PENALTY = 30.0  # Subtracting this from a cell's logit ranks the cell behind all others.
# A weaker box is a duplicate if its centre lies within this share of the stronger box's width.
_DUPLICATE_REACH = 0.5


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
        self.middle_out = _convolution_block(48, _MIDDLE_CHANNELS)
        self.middle_up = _convolution_block(_MIDDLE_CHANNELS, 32, size=1)
        self.fine_out = _convolution_block(32, _FINE_CHANNELS)
        self.heat = nn.Conv2d(_FINE_CHANNELS, classes, 1)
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


class Cells(NamedTuple):
    """Cells of the heat map, each in one tile."""

    tile: Tensor
    row: Tensor
    column: Tensor


class Tiles(NamedTuple):
    """Square crops of frames: each one's frame, and its top row and left column in the heat map."""

    frame: Tensor
    top: Tensor
    left: Tensor

    def locate_in_frames(self, cells: Cells) -> Cells:
        """Convert cells from the coordinates of their tiles to those of their frames."""
        frame, top, left = (part.index_select(0, cells.tile) for part in self)
        return Cells(frame, top + cells.row, left + cells.column)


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

    def forward(self, maps: FeatureMaps, tiles: Tiles, pillars: Pillars, count: int) -> Proposals:
        """Return the best `count` proposals of each tile."""
        logits, cells = self._find_peaks(maps.heat, count * _CANDIDATES_PER_PROPOSAL)
        in_frame = tiles.locate_in_frames(cells)
        anchors = build_anchors(*in_frame, GroundMap(pillars.ground), self._grid)
        boxes = decode(self.predict_values(maps, cells), anchors)
        best = _select_distinct_boxes(logits, boxes, count)
        heat = _read_cells(maps.heat, cells).index_select(0, best)
        return Proposals(in_frame.tile.index_select(0, best), boxes.take(best), heat)

    def predict_values(self, maps: FeatureMaps, cells: Cells) -> Tensor:
        """Return the boxes at these cells, encoded relative to their anchors."""
        halved = Cells(cells.tile, cells.row // 2, cells.column // 2)
        corner = torch.stack([cells.row - 2 * halved.row, cells.column - 2 * halved.column], 1)
        inputs = [
            _read_cells(maps.fine, cells),
            _read_cells(maps.middle, halved),
            corner.float() - 0.5,
        ]
        values: Tensor = self.head(torch.cat(inputs, 1))
        return values

    def _find_peaks(self, heat: Tensor, count: int) -> tuple[Tensor, Cells]:
        tiles, _, side, _ = map(int, heat.shape)
        best = heat.amax(1, keepdim=True)
        # People may stand in neighbouring cells, so their cells need not be local maxima.
        is_person = best == heat[:, self._grid.class_names.index("PEDESTRIAN"), None]
        is_peak = best == functional.max_pool2d(best, 3, 1, 1)
        ranked = torch.where(is_person | is_peak, best, best - _RANK_LAST_PENALTY)
        logits, places = ranked.reshape(tiles, -1).topk(count)
        tile = torch.arange(tiles, device=heat.device)[:, None].expand(tiles, count).reshape(-1)
        row = places.reshape(-1) // side
        return logits, Cells(tile, row, places.reshape(-1) - row * side)


def _read_cells(maps: Tensor, cells: Cells) -> Tensor:
    tiles, channels, side, _ = map(int, maps.shape)
    place = cells.row * side + cells.column
    if tiles == 1:  # spares the exported graph a transpose of each whole map
        return maps.reshape(channels, -1).index_select(1, place).T
    return gather_rows(
        maps.permute(0, 2, 3, 1).reshape(-1, channels), cells.tile * side * side + place
    )


def _select_distinct_boxes(logits: Tensor, boxes: BoxTensors, count: int) -> Tensor:
    """Return the rows of each group's best `count` boxes. Duplicates are ranked last.

    `logits` is groups x candidates, where a group is a frame or a tile. `boxes` has the same order.
    """
    groups, candidates = map(int, logits.shape)
    x, y = (axis.reshape(groups, candidates) for axis in boxes.centre.unbind(1))
    reach = (boxes.log_size[:, 1].exp() * _DUPLICATE_REACH).reshape(groups, 1, candidates)
    dx, dy = x[:, :, None] - x[:, None], y[:, :, None] - y[:, None]
    is_beaten = (dx * dx + dy * dy < reach * reach) & (logits[:, :, None] < logits[:, None])
    best = (logits - _RANK_LAST_PENALTY * is_beaten.float().amax(2)).topk(count).indices
    first_rows = torch.arange(groups, device=logits.device)[:, None] * candidates
    return (best + first_rows).reshape(-1)
