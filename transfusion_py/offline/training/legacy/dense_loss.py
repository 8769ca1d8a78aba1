"""The dense network's loss on a batch of tiles."""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from transfusion_py.offline.training.legacy import box_coding
from transfusion_py.offline.training.legacy.backbone import FeatureMaps
from transfusion_py.offline.training.legacy.ground_map import GroundMap
from transfusion_py.offline.training.legacy.loss import compute_second_stage_loss
from transfusion_py.offline.training.legacy.proposals import build_anchors
from transfusion_py.offline.training.legacy.proposer import Cells, Tiles
from transfusion_py.offline.training.legacy.tiles import (
    MIN_HEAT_FOR_BOX_LOSS,
    NO_OBJECT,
    TILE_CELLS,
    TiledFrames,
    crop_maps,
)
from transfusion_py.offline.training.network import compute_box_loss

_PROPOSALS_PER_TILE = 20
_OBJECTS_PER_TILE = 8.0  # a fixed divisor, so that an empty batch weighs no more than a full one


def compute_loss(network: Any, frames: TiledFrames, tiles: Tiles) -> Tensor:
    """Return the losses of the two stages. The second trains on what the first proposes now."""
    maps = network.backbone(*frames.crop_pillars(tiles), len(tiles.frame), 2 * TILE_CELLS)
    first = _compute_first_stage_loss(network, frames, tiles, maps)
    with torch.no_grad():
        proposals = network.proposer.eval()(maps, tiles, frames.pillars, _PROPOSALS_PER_TILE)
    network.proposer.train(network.training)
    outputs = network.refiner(proposals, network.sampler(proposals, frames.pillars))
    second = compute_second_stage_loss(outputs, proposals, frames.truth, network.grid)
    return torch.stack([first, second]) / (_OBJECTS_PER_TILE * len(tiles.frame))


def _compute_first_stage_loss(
    network: Any, frames: TiledFrames, tiles: Tiles, maps: FeatureMaps
) -> Tensor:
    truth, grid = frames.truth, network.grid
    heat, owners = crop_maps(frames.heat, tiles), crop_maps(frames.owners, tiles)
    rows = tiles.frame[:, None, None] * truth.per_frame + owners.clamp(min=0)
    corners = torch.stack([tiles.left, tiles.top], 1) * grid.cell_m + grid.edge_m
    places = truth.boxes.centre[rows] - corners[:, None, None]
    room = torch.minimum(places, TILE_CELLS * grid.cell_m - places).amin(3)
    is_cut_off = (owners != NO_OBJECT) & (room < 0.3 * truth.boxes.log_size[rows, 0].exp())

    wanted = functional.one_hot(truth.classes[rows], maps.heat.shape[1]) * heat[..., None]
    loss_mask = crop_maps(truth.loss_mask, tiles) & ~is_cut_off
    by_cell = _compute_focal_loss(maps.heat.permute(0, 2, 3, 1), wanted).sum(3)
    heat_loss = (by_cell * loss_mask).sum()

    cells = Cells(*((heat > MIN_HEAT_FOR_BOX_LOSS) & ~is_cut_off).nonzero().unbind(1))
    if len(cells.tile) < 2:  # too few for a batch norm
        return heat_loss
    anchors = build_anchors(*tiles.locate_in_frames(cells), GroundMap(frames.pillars.ground), grid)
    targets = box_coding.encode(truth.boxes.take(rows[cells]), anchors)
    weights = heat[cells] / frames.heat_sums[rows[cells]]
    box_loss = compute_box_loss(network.proposer.predict_values(maps, cells), targets)
    return heat_loss + box_loss @ weights


def _compute_focal_loss(logits: Tensor, wanted: Tensor) -> Tensor:
    """Return CenterNet's focal loss, which reduces the penalty for cells near a centre."""
    chance, log_chance = logits.sigmoid(), functional.logsigmoid(logits)
    positive_loss = -(1 - chance).square() * log_chance
    negative_loss = -(1 - wanted).square().square() * chance.square() * (log_chance - logits)
    return torch.where(wanted == 1, positive_loss, negative_loss)
