"""Step 3: picks the heat map's peaks, and reads a first box at each."""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from transfusion_py.offline.training.layers import build_linear_block
from transfusion_py.offline.training.legacy import box_coding
from transfusion_py.offline.training.legacy.backbone import (
    FINE_CHANNELS,
    MIDDLE_CHANNELS,
    FeatureMaps,
)
from transfusion_py.offline.training.legacy.grid import Grid
from transfusion_py.offline.training.legacy.ground_map import GroundMap
from transfusion_py.offline.training.legacy.layers import gather_rows
from transfusion_py.offline.training.legacy.pillar_features import Pillars
from transfusion_py.offline.training.legacy.proposals import (
    RANK_LAST_PENALTY,
    Proposals,
    build_anchors,
    select_distinct_boxes,
)

_CANDIDATES_PER_PROPOSAL = 2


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
        inputs = FINE_CHANNELS + MIDDLE_CHANNELS + 2
        self.head = nn.Sequential(
            build_linear_block(inputs, 128),
            build_linear_block(128, 128),
            nn.Linear(128, box_coding.NUM_VALUES),
        )

    def forward(self, maps: FeatureMaps, tiles: Tiles, pillars: Pillars, count: int) -> Proposals:
        """Return the best `count` proposals of each tile."""
        logits, cells = self._find_peaks(maps.heat, count * _CANDIDATES_PER_PROPOSAL)
        in_frame = tiles.locate_in_frames(cells)
        anchors = build_anchors(*in_frame, GroundMap(pillars.ground), self._grid)
        boxes = box_coding.decode(self.predict_values(maps, cells), anchors)
        best = select_distinct_boxes(logits, boxes, count)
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
        ranked = torch.where(is_person | is_peak, best, best - RANK_LAST_PENALTY)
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
