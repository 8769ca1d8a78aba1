"""The sparse network's targets, and its loss on a batch of whole frames."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from transfusion_py.offline.training.model import box_coding
from transfusion_py.offline.training.model.ground_truth import GroundTruth
from transfusion_py.offline.training.model.loss import compute_box_loss, compute_second_stage_loss
from transfusion_py.offline.training.model.proposals import Proposals
from transfusion_py.offline.training.model.sparse.backbone import BackboneFeatures, gather_numbered
from transfusion_py.offline.training.model.sparse.cells import Level, build_levels
from transfusion_py.offline.training.model.sparse.pillar_features import (
    Pillars,
    compute_pillar_features,
)
from transfusion_py.offline.training.model.sparse.proposer import gather_context
from transfusion_py.offline.training.model.sparse.sparse_network import SparseNetwork
from transfusion_py.offline.training.samples import TrainingSample, unpack_voxels

_OBJECTS_PER_FRAME = 50.0  # a fixed divisor, so that an empty batch weighs no more than a full one
_OWNER_MARGIN_M = 0.25  # a cell belongs to the object whose box, grown by this, holds its points
# An object's heat has a standard deviation of this share of its length, and at least this many
# metres.
_SPREAD_OF_LENGTH, _MIN_SPREAD_M = 0.16, 0.3
_BOX_HEAT = 0.2  # Cells with a higher heat map target are trained to regress their object's box.

# The second stage trains on 72 of the best 160 proposals of a frame, drawn at random.
_REFINED_PER_FRAME, _PROPOSALS = 72, 160
# The weight of a car in that draw. The other classes are rarer and harder, and have weight 1.
_CAR_WEIGHT = 0.3


class CellTargets(NamedTuple):
    """The first stage's targets, for each cell of the finest level."""

    rows: Tensor  # The row of the nearest object in the ground truth.
    # 1 at the cell nearest to an object's centre, less at its other cells, and 0 elsewhere.
    heat: Tensor


def compute_loss(
    network: SparseNetwork, samples: Sequence[TrainingSample], rng: np.random.Generator
) -> Tensor:
    """Return the losses of the two stages. The second trains on what the first proposes now."""
    truth = GroundTruth.from_samples(samples, network.calibration.device)
    pillars = _stack_pillars(network, samples)
    levels = build_levels(pillars, network.grid, len(samples), exact=True)
    features = network.backbone(pillars.features, levels)
    first = _compute_first_stage_loss(network, features, levels, pillars, truth)

    with torch.no_grad():
        proposals, cells = network.proposer.eval()(features, levels, pillars.ground, _PROPOSALS)
    network.proposer.train(network.training)
    drawn = _draw_proposals(network, proposals, _REFINED_PER_FRAME * len(samples), rng)
    proposals = proposals.take(drawn)
    outputs, _ = network.refine(proposals, cells[drawn], features, levels, pillars)
    second = compute_second_stage_loss(outputs, proposals, truth, network.grid)
    return torch.stack([first, second]) / (_OBJECTS_PER_FRAME * len(samples))


def assign_cells(level: Level, pillars: Pillars, truth: GroundTruth) -> CellTargets:
    """Assign each cell to the object that its points lie on."""
    weighted = torch.cat([pillars.mean_xy, torch.ones_like(pillars.mean_xy[:, :1])], 1)
    sums = gather_numbered(weighted * pillars.is_standing[:, None], level.children).sum(1)
    places = sums[:, :2] / sums[:, 2:].clamp(min=1)
    rows, is_owned = truth.match(level.frame, places, _OWNER_MARGIN_M)
    is_owned &= level.is_active > 0

    squares = (places - truth.boxes.centre[rows]).square().sum(1).masked_fill(~is_owned, torch.inf)
    nearest = torch.full_like(truth.boxes.z[:, 0], torch.inf).scatter_reduce(
        0, rows, squares, "amin"
    )
    spread = (_SPREAD_OF_LENGTH * truth.boxes.log_size[rows, 0].exp()).clamp(min=_MIN_SPREAD_M)
    heat = ((nearest[rows] - squares) / (2 * spread.square())).exp()
    return CellTargets(rows, torch.where(is_owned, heat, 0))


def _stack_pillars(network: SparseNetwork, samples: Sequence[TrainingSample]) -> Pillars:
    num_points = np.concatenate([sample.num_points for sample in samples])
    voxels = unpack_voxels(np.concatenate([sample.points for sample in samples]), num_points)
    coors = np.concatenate([sample.coors + (i, 0, 0, 0) for i, sample in enumerate(samples)])  # noqa: RUF005
    inputs = [
        torch.from_numpy(a).to(network.calibration.device) for a in (voxels, num_points, coors)
    ]
    return compute_pillar_features(inputs[0], inputs[1], inputs[2], network.grid, len(samples))


def _compute_first_stage_loss(
    network: SparseNetwork,
    features: BackboneFeatures,
    levels: list[Level],
    pillars: Pillars,
    truth: GroundTruth,
) -> Tensor:
    level = levels[0]
    rows, heat = assign_cells(level, pillars, truth)
    wanted = functional.one_hot(truth.classes[rows], features.heat.shape[1]) * heat[:, None]
    is_asked = heat > _BOX_HEAT
    carries_loss = (
        truth.loss_mask[level.frame, level.row, level.column] | is_asked
    ) * level.is_active
    # The quality focal loss of Li and others, 2020: the focal loss for targets between 0 and 1.
    entropy = functional.binary_cross_entropy_with_logits(features.heat, wanted, reduction="none")
    heat_loss = ((features.heat.sigmoid() - wanted).square() * entropy).sum(1) @ carries_loss

    cells = is_asked.nonzero()[:, 0]
    if len(cells) < 2:  # too few for a batch norm
        return heat_loss
    rows, heat = rows[cells], heat[cells]
    anchors = network.proposer.build_anchors(level, cells, pillars.ground)
    values = network.proposer.head(gather_context(features, levels, cells))
    box_loss = compute_box_loss(values, box_coding.encode(truth.boxes.take(rows), anchors))
    return heat_loss + box_loss @ (heat / rows.bincount(heat)[rows])


def _draw_proposals(
    network: SparseNetwork, proposals: Proposals, count: int, rng: np.random.Generator
) -> Tensor:
    """Draw `count` proposals and return their rows. High scores, which teach most, are likelier.

    The draw depends only on the second stage's inputs, so it does not bias that stage's scores.
    """
    by_class = [_CAR_WEIGHT if name == "CAR" else 1.0 for name in network.grid.class_names]
    weights = (proposals.heat.sigmoid() * proposals.heat.new_tensor(by_class)).amax(1)
    noise = proposals.heat.new_tensor(rng.exponential(size=len(weights)))
    return (weights / noise).topk(count).indices
