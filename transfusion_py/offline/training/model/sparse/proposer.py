"""Step 4: picks the cells that lie nearest to objects' centres, and regresses a box at each."""

import torch
from torch import Tensor, nn

from transfusion_py.offline.training.grid import Grid
from transfusion_py.offline.training.model import box_coding
from transfusion_py.offline.training.model.box_coding import BoxTensors
from transfusion_py.offline.training.model.ground_map import GroundMap
from transfusion_py.offline.training.model.layers import build_linear_block, gather_rows, look_up
from transfusion_py.offline.training.model.proposals import (
    RANK_LAST_PENALTY,
    Proposals,
    build_anchors,
    select_distinct_boxes,
)
from transfusion_py.offline.training.model.sparse.backbone import (
    FINE_CHANNELS,
    MIDDLE_CHANNELS,
    BackboneFeatures,
    gather_numbered,
)
from transfusion_py.offline.training.model.sparse.cells import Level

CONTEXT_CHANNELS = FINE_CHANNELS + MIDDLE_CHANNELS
# Boxes are regressed at this many cells per frame, before duplicates are removed.
_CANDIDATES = 416
# These may stand in neighbouring cells, so their cells need not be local maxima.
_SMALL_CLASSES = ("BICYCLE", "PEDESTRIAN")


class SparseProposer(nn.Module):
    """The first stage's box head. As in VoxelNeXt, an object's centre need not lie in its cell."""

    def __init__(self, grid: Grid) -> None:
        super().__init__()
        self._grid = grid
        is_small = torch.tensor([float(name in _SMALL_CLASSES) for name in grid.class_names])
        self.is_small = nn.Buffer(is_small, persistent=False)
        self.head = nn.Sequential(
            build_linear_block(CONTEXT_CHANNELS, 128),
            build_linear_block(128, 128),
            nn.Linear(128, box_coding.NUM_VALUES),
        )

    def forward(
        self, features: BackboneFeatures, levels: list[Level], ground: GroundMap, count: int
    ) -> tuple[Proposals, Tensor]:
        """Return each frame's best `count` boxes, and the cells at which they were read."""
        logits, cells = self._find_peaks(features.heat, levels[0], int(ground.heights.shape[0]))
        values = self.head(gather_context(features, levels, cells))
        boxes = box_coding.decode(values, self.build_anchors(levels[0], cells, ground))
        best = select_distinct_boxes(logits, boxes, count)
        cells = look_up(cells, best)
        frame, heat = look_up(levels[0].frame, cells), gather_rows(features.heat, cells)
        return Proposals(frame, boxes.take(best), heat), cells

    def build_anchors(self, level: Level, cells: Tensor, ground: GroundMap) -> BoxTensors:
        """Return the anchor boxes that the head's values at these cells are relative to."""
        frame, row, column = (look_up(part, cells) for part in level[:3])
        return build_anchors(frame, row, column, ground, self._grid)

    def _find_peaks(self, heat: Tensor, level: Level, frames: int) -> tuple[Tensor, Tensor]:
        """Return the logits of each frame's highest peaks, frames x candidates, and their rows."""
        by_class = heat.T
        best = by_class.amax(0)
        is_small = self.is_small @ (by_class == best).float() > 0
        lowest = best.new_full([1], -RANK_LAST_PENALTY)
        around = look_up(torch.cat([lowest, best]), level.neighbours.T).amax(0)
        ranked = torch.where(is_small | (best == around), best, best - RANK_LAST_PENALTY)
        is_own = (level.frame == torch.arange(frames, device=heat.device)[:, None]).float()
        logits, cells = (ranked - 3 * RANK_LAST_PENALTY * (1 - is_own * level.is_active)).topk(
            _CANDIDATES
        )
        return logits, cells.reshape(-1)


def gather_context(features: BackboneFeatures, levels: list[Level], cells: Tensor) -> Tensor:
    """Return the backbone's features at these cells of the finest level, CONTEXT_CHANNELS wide."""
    middle = gather_numbered(features.middle, look_up(levels[1].parents, cells))
    return torch.cat([gather_rows(features.fine, cells), middle], 1)
