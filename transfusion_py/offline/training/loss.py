"""How wrong the network is on a batch of tiles."""

import torch
from torch import Tensor
from torch.nn import functional

from transfusion_py.offline.training import network as net
from transfusion_py.offline.training.tiles import TILE, Tiles

# Offset x, y; z; three sizes; the axis; the heading.
_BOX_WEIGHTS = (1.0, 1.0, 0.5, 1.0, 0.7, 0.7, 0.7, 0.7, 0.15, 0.15)
_OBJECTS_PER_TILE = 8.0  # a fixed divisor: an empty batch must not weigh more than a full one


def loss(network: net.Network, batch: Tiles) -> Tensor:
    """Three parts: the heat map's focal loss, the boxes' L1 loss, and the guess at their error."""
    maps = network(batch.features, batch.slots, len(batch.heat), TILE)
    chance, log_chance = maps.heat.sigmoid(), functional.logsigmoid(maps.heat)
    missed = (1 - chance).square() * log_chance
    imagined = (1 - batch.heat).square().square() * chance.square() * (log_chance - maps.heat)
    heat = -torch.where(batch.heat == 1, missed, imagined * batch.counts).sum()

    values = network.answer(maps, *batch.queries.unbind(1))
    errors = values[:, : net.QUALITY.start] - batch.targets
    boxes = (errors.abs() @ errors.new_tensor(_BOX_WEIGHTS)) @ batch.weights
    closeness = (-errors[:, net.OFFSET].detach().square().sum(1) / 0.5).exp()
    quality = functional.binary_cross_entropy_with_logits(
        values[:, net.QUALITY.start], closeness, batch.weights, reduction="sum"
    )
    return torch.stack([heat, boxes, 0.5 * quality]) / (_OBJECTS_PER_TILE * len(batch.heat))
