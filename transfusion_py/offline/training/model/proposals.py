"""The third step: the heat map's peaks, each with a first box."""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from transfusion_py.offline.training.grid import Grid
from transfusion_py.offline.training.model import coding
from transfusion_py.offline.training.model.backbone import FINE_CHANNELS, MIDDLE_CHANNELS, Maps
from transfusion_py.offline.training.model.coding import BoxTensors
from transfusion_py.offline.training.model.layers import dense, rows_of
from transfusion_py.offline.training.model.pillar_features import Pillars

_CANDIDATES_PER_PROPOSAL = 2
_PENALTY = 30.0  # on a logit: puts a cell behind all others
_SAME_OBJECT = 0.5  # of a box's width: a nearer centre is a duplicate


class Cells(NamedTuple):
    """Cells of the heat map, each in one tile."""

    tile: Tensor
    row: Tensor
    column: Tensor


class Tiles(NamedTuple):
    """Where tiles lie: in which frame, and from which cell of its heat map on."""

    frame: Tensor
    top: Tensor
    left: Tensor

    def in_frame(self, cells: Cells) -> Cells:
        """The cells as those of whole frames."""
        frame, top, left = (part.index_select(0, cells.tile) for part in self)
        return Cells(frame, top + cells.row, left + cells.column)


class Proposals(NamedTuple):
    """What the first stage found, one a row."""

    frame: Tensor
    boxes: BoxTensors
    heat: Tensor  # a logit for each class


class Proposer(nn.Module):
    """Reads a box from the backbone's maps at any cell, and picks the cells that are worth it."""

    def __init__(self, grid: Grid) -> None:
        super().__init__()
        self._grid = grid
        inputs = FINE_CHANNELS + MIDDLE_CHANNELS + 2
        self.head = nn.Sequential(
            dense(inputs, 128), dense(128, 128), nn.Linear(128, coding.VALUES)
        )

    def forward(self, maps: Maps, tiles: Tiles, pillars: Pillars, count: int) -> Proposals:
        """The best `count` proposals of each tile."""
        logits, cells = self._peaks(maps.heat, count * _CANDIDATES_PER_PROPOSAL)
        in_frame = tiles.in_frame(cells)
        boxes = coding.decode(self.values_at(maps, cells), self.anchors(in_frame, pillars))
        best = _without_duplicates(logits, boxes, count)
        heat = _at(maps.heat, cells).index_select(0, best)
        return Proposals(in_frame.tile.index_select(0, best), boxes.take(best), heat)

    def values_at(self, maps: Maps, cells: Cells) -> Tensor:
        """The boxes at these cells, coded from their `anchors`."""
        halved = Cells(cells.tile, cells.row // 2, cells.column // 2)
        corner = torch.stack([cells.row - 2 * halved.row, cells.column - 2 * halved.column], 1)
        inputs = [_at(maps.fine, cells), _at(maps.middle, halved), corner.float() - 0.5]
        values: Tensor = self.head(torch.cat(inputs, 1))
        return values

    def anchors(self, in_frame: Cells, pillars: Pillars) -> BoxTensors:
        """A box of 1 m on the ground in the middle of each cell, facing +x."""
        frame, row, column = in_frame
        centre = (
            torch.stack([column, row], 1).float() + 0.5
        ) * self._grid.cell_m + self._grid.edge_m
        z = pillars.ground_at(frame, 2 * row, 2 * column)[:, None]
        zero = torch.zeros_like(z)
        return BoxTensors(centre, z, torch.cat([zero] * 3, 1), torch.cat([zero, zero + 1], 1))

    def _peaks(self, heat: Tensor, count: int) -> tuple[Tensor, Cells]:
        tiles, _, side, _ = map(int, heat.shape)
        best = heat.amax(1, keepdim=True)
        # People stand in neighbouring cells, so theirs need be no peaks.
        is_person = best == heat[:, self._grid.class_names.index("PEDESTRIAN"), None]
        is_peak = best == functional.max_pool2d(best, 3, 1, 1)
        ranked = torch.where(is_person | is_peak, best, best - _PENALTY)
        logits, places = ranked.reshape(tiles, -1).topk(count)
        tile = torch.arange(tiles, device=heat.device)[:, None].expand(tiles, count).reshape(-1)
        row = places.reshape(-1) // side
        return logits, Cells(tile, row, places.reshape(-1) - row * side)


def _without_duplicates(logits: Tensor, boxes: BoxTensors, count: int) -> Tensor:
    """The rows of each tile's best boxes. One that lies on a better one goes to the end."""
    tiles, candidates = map(int, logits.shape)
    x, y = (axis.reshape(tiles, candidates) for axis in boxes.centre.unbind(1))
    reach = (boxes.log_size[:, 1].exp() * _SAME_OBJECT).reshape(tiles, 1, candidates)
    dx, dy = x[:, :, None] - x[:, None], y[:, :, None] - y[:, None]
    is_beaten = (dx * dx + dy * dy < reach * reach) & (logits[:, :, None] < logits[:, None])
    best = (logits - _PENALTY * is_beaten.float().amax(2)).topk(count).indices
    first_rows = torch.arange(tiles, device=logits.device)[:, None] * candidates
    return (best + first_rows).reshape(-1)


def _at(maps: Tensor, cells: Cells) -> Tensor:
    tiles, channels, side, _ = map(int, maps.shape)
    place = cells.row * side + cells.column
    if tiles == 1:  # spares the exported graph a transpose of each whole map
        return maps.reshape(channels, -1).index_select(1, place).T
    return rows_of(maps.permute(0, 2, 3, 1).reshape(-1, channels), cells.tile * side * side + place)
