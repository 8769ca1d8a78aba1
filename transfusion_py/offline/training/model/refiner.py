"""The fifth step: judges each proposal by its own points, and corrects its box.

The backbone's cells are half a metre wide, in which a post, a shrub and a person look alike.
"""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from transfusion_py.offline.training.model import coding
from transfusion_py.offline.training.model.layers import dense, training_precision
from transfusion_py.offline.training.model.proposals import Proposals
from transfusion_py.offline.training.model.surroundings import POINTS, Surroundings

_POINT_FEATURES = 13
_BOX_FACTS = 8
_FEATURE_LIMIT = 4.0


class HeadOutputs(NamedTuple):
    """What the second stage says of each proposal."""

    logits: Tensor  # of each class, and last of the background
    values: Tensor  # the box, coded from the proposal's


class Refiner(nn.Module):
    """A PointNet in two passes: in the second, each point knows what the first found in all."""

    def __init__(self, classes: int) -> None:
        super().__init__()
        facts = _BOX_FACTS + classes
        self.first = nn.Sequential(dense(_POINT_FEATURES, 32), dense(32, 64))
        self.summary = nn.Sequential(dense(64 + facts, 128), nn.Linear(128, 64, bias=False))
        self.own = nn.Sequential(nn.Linear(64, 64, bias=False), nn.BatchNorm1d(64))
        self.second = dense(64, 128)
        self.head = nn.Sequential(dense(64 + 2 * 128 + facts, 256), dense(256, 256))
        self.logits = nn.Linear(256, classes + 1)
        self.values = nn.Linear(256, coding.VALUES)

    def forward(self, proposals: Proposals, points: Surroundings) -> HeadOutputs:
        """Judge the proposals."""
        sight = _line_of_sight(proposals)
        features, facts = _point_features(proposals, sight, points), _box_facts(proposals, sight)
        with training_precision(self):
            hidden = self._summed_up(features, facts).float()
        return HeadOutputs(self.logits(hidden), self.values(hidden))

    def _summed_up(self, features: Tensor, facts: Tensor) -> Tensor:
        first = self.first(features.reshape(-1, _POINT_FEATURES))
        first_peak = first.reshape(-1, POINTS, 64).amax(1)
        summary = self.summary(torch.cat([first_peak, facts], 1))
        informed = (self.own(first).reshape(-1, POINTS, 64) + summary[:, None]).relu()
        second = self.second(informed.reshape(-1, 64)).reshape(-1, POINTS, 128)
        hidden: Tensor = self.head(
            torch.cat([first_peak, second.amax(1), second.mean(1), facts], 1)
        )
        return hidden


def _line_of_sight(proposals: Proposals) -> Tensor:
    """Cosine and sine of each box's bearing, and its distance."""
    centre = proposals.boxes.centre
    distance = ((centre * centre).sum(1, keepdim=True) + 1).sqrt()
    return torch.cat([centre / distance, distance], 1)


def _box_facts(proposals: Proposals, sight: Tensor) -> Tensor:
    boxes = proposals.boxes
    (sin, cos), (sight_cos, sight_sin, distance) = boxes.direction.unbind(1), sight.unbind(1)
    aspect = [sin * sight_cos - cos * sight_sin, cos * sight_cos + sin * sight_sin, distance * 0.03]
    heat = proposals.heat.clamp(min=-8) * 0.25
    return torch.cat([boxes.log_size, boxes.direction, torch.stack(aspect, 1), heat], 1)


def _point_features(proposals: Proposals, sight: Tensor, points: Surroundings) -> Tensor:
    """Each point as the box sees it, as the sensor sees it, and as a share of the box's size."""
    boxes = proposals.boxes
    (sin, cos), (sight_cos, sight_sin, _) = boxes.direction.unbind(1), sight.unbind(1)
    length, width, height = boxes.log_size.exp().unbind(1)
    zero = torch.zeros_like(sin)
    one = zero + 1
    # What x, y, z, intensity and lag add to each feature.
    weights = [
        [cos, sin, zero, zero, zero],
        [-sin, cos, zero, zero, zero],
        [2 * cos / length, 2 * sin / length, zero, zero, zero],
        [-2 * sin / width, 2 * cos / width, zero, zero, zero],
        [3 * sight_cos, 3 * sight_sin, zero, zero, zero],
        [-3 * sight_sin, 3 * sight_cos, zero, zero, zero],
        [zero, zero, one, zero, zero],
        [zero, zero, 4 / height, zero, zero],
        [zero, zero, zero, zero, 8 * one],
    ]
    matrix = torch.stack([weight for row in weights for weight in row], 1).reshape(
        -1, len(weights), 5
    )
    origin = torch.cat([boxes.centre, boxes.z, zero[:, None], zero[:, None]], 1)
    linear = (points.rows - origin[:, None]) @ matrix.transpose(1, 2)
    from_axes = linear[:, :, 2:4].abs()  # 1 on the box's faces
    extra = torch.stack([points.fullness, torch.ones_like(points.fullness)], 2)
    features = torch.cat([linear, from_axes, extra], 2).clamp(-_FEATURE_LIMIT, _FEATURE_LIMIT)
    return features * points.is_real[:, :, None]
