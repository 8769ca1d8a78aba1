"""How wrong each of the two stages is on a batch of tiles."""

import torch
from torch import Tensor
from torch.nn import functional

from transfusion_py.offline.training.batches import Round
from transfusion_py.offline.training.grid import Grid
from transfusion_py.offline.training.model import coding
from transfusion_py.offline.training.model.backbone import Maps
from transfusion_py.offline.training.model.proposals import Cells, Proposals, Tiles
from transfusion_py.offline.training.model.two_stage import TwoStageNetwork
from transfusion_py.offline.training.targets import BOX_HEAT, NOBODY, TILE_CELLS

_PROPOSALS_PER_TILE = 20
_OBJECTS_PER_TILE = 8.0  # a fixed divisor: an empty batch must not weigh more than a full one
_BOX_WEIGHTS = (1.0, 1.0, 0.5, 1.0, 0.7, 0.7, 0.7, 0.7)  # of the values before HEADING
_HEADING_WEIGHT = 0.5
_MATCH_MARGIN_M = 0.3  # a proposal stands for the object whose box, grown by this, holds its centre
_MATCH_DISTANCES_M = (0.5, 1.0, 2.0)


def loss(network: TwoStageNetwork, data: Round, tiles: Tiles) -> Tensor:
    """The second stage learns from what the first proposes now, and so from its mistakes."""
    maps = network.backbone(*data.pillars_of(tiles), len(tiles.frame), 2 * TILE_CELLS)
    first = _first_stage(network, data, tiles, maps)
    was_training = network.proposer.training
    with torch.no_grad():
        proposals = network.proposer.eval()(maps, tiles, data.pillars, _PROPOSALS_PER_TILE)
    network.proposer.train(was_training)
    second = _second_stage(network, data, proposals)
    return torch.stack([first, second]) / (_OBJECTS_PER_TILE * len(tiles.frame))


def _first_stage(network: TwoStageNetwork, data: Round, tiles: Tiles, maps: Maps) -> Tensor:
    objects, grid = data.objects, network.grid
    heat, owners = data.cells_of(data.heat, tiles), data.cells_of(data.owners, tiles)
    rows = tiles.frame[:, None, None] * objects.per_frame + owners.clamp(min=0)
    corners = torch.stack([tiles.left, tiles.top], 1) * grid.cell_m + grid.edge_m
    places = objects.boxes.centre[rows] - corners[:, None, None]
    room = torch.minimum(places, TILE_CELLS * grid.cell_m - places).amin(3)
    is_cut_off = (owners != NOBODY) & (room < 0.3 * objects.boxes.log_size[rows, 0].exp())

    wanted = functional.one_hot(objects.classes[rows], maps.heat.shape[1]) * heat[..., None]
    loss_mask = data.cells_of(data.loss_mask, tiles) & ~is_cut_off
    heat_loss = (_focal(maps.heat.permute(0, 2, 3, 1), wanted).sum(3) * loss_mask).sum()

    cells = Cells(*((heat > BOX_HEAT) & ~is_cut_off).nonzero().unbind(1))
    if len(cells.tile) < 2:  # too few for a batch norm
        return heat_loss
    anchors = network.proposer.anchors(tiles.in_frame(cells), data.pillars)
    targets = coding.encode(objects.boxes.take(rows[cells]), anchors)
    weights = heat[cells] / objects.heat_sums[rows[cells]]
    return heat_loss + _box_loss(network.proposer.values_at(maps, cells), targets) @ weights


def _focal(logits: Tensor, wanted: Tensor) -> Tensor:
    """CenterNet's focal loss: a cell near a centre is punished less for being hot."""
    chance, log_chance = logits.sigmoid(), functional.logsigmoid(logits)
    positive_loss = -(1 - chance).square() * log_chance
    negative_loss = -(1 - wanted).square().square() * chance.square() * (log_chance - logits)
    return torch.where(wanted == 1, positive_loss, negative_loss)


def _box_loss(values: Tensor, targets: Tensor) -> Tensor:
    """For each box: its L1 error, how it tells front from back, and how it guesses its error."""
    errors = values[:, : coding.HEADING.start] - targets[:, : coding.HEADING.start]
    towards_front = (values[:, coding.HEADING] * targets[:, coding.HEADING]).sum(1)
    distance = errors[:, coding.OFFSET].detach().norm(dim=1, keepdim=True)
    limits = values.new_tensor(_MATCH_DISTANCES_M)
    quality = (5 * (1 - distance / limits)).sigmoid().mean(1)
    guess = functional.binary_cross_entropy_with_logits(
        values[:, coding.QUALITY], quality, reduction="none"
    )
    heading = functional.softplus(-towards_front)
    return errors.abs() @ values.new_tensor(_BOX_WEIGHTS) + _HEADING_WEIGHT * heading + 0.5 * guess


def _second_stage(network: TwoStageNetwork, data: Round, proposals: Proposals) -> Tensor:
    verdicts = network.refiner(proposals, network.pick_points(proposals, data.pillars))
    rows, is_object = _match(proposals, data)
    background = verdicts.logits.shape[1] - 1
    classes = torch.where(is_object, data.objects.classes[rows], background)
    counts = is_object | _in_loss_mask(proposals, data, network.grid)
    class_loss = functional.cross_entropy(verdicts.logits, classes, reduction="none")
    targets = coding.encode(data.objects.boxes.take(rows), proposals.boxes)
    box_loss = _box_loss(verdicts.values, targets * is_object[:, None])
    return (class_loss * counts).sum() + (box_loss * is_object).sum()


def _match(proposals: Proposals, data: Round) -> tuple[Tensor, Tensor]:
    """Each proposal's nearest object, by that object's own size, and whether it lies in it."""
    objects = data.objects
    own = torch.arange(objects.per_frame, device=proposals.frame.device)
    rows = proposals.frame[:, None] * objects.per_frame + own
    dx, dy = (proposals.boxes.centre[:, None] - objects.boxes.centre[rows]).unbind(2)
    sin, cos = objects.boxes.direction[rows].unbind(2)
    reach = objects.boxes.log_size[rows, :2].exp() / 2 + _MATCH_MARGIN_M
    offsets = torch.stack([dx * cos + dy * sin, dy * cos - dx * sin], 2)
    share, nearest = (offsets.abs() / reach).amax(2).min(1)
    return rows.gather(1, nearest[:, None])[:, 0], share < 1


def _in_loss_mask(proposals: Proposals, data: Round, grid: Grid) -> Tensor:
    cells = ((proposals.boxes.centre - grid.edge_m) / grid.cell_m).clamp(0, grid.cells - 1).long()
    return data.loss_mask[proposals.frame, cells[:, 1], cells[:, 0]]
