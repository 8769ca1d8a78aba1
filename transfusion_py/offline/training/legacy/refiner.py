"""Step 5, the second stage: classifies each proposal by its own points, and corrects its box."""

import torch
from torch import Tensor, nn

from transfusion_py.offline.training.layers import build_linear_block, training_precision
from transfusion_py.offline.training.legacy import box_coding
from transfusion_py.offline.training.legacy.point_sampler import POINTS, SampledPoints
from transfusion_py.offline.training.legacy.proposals import (
    NUM_BOX_FEATURES,
    NUM_POINT_FEATURES,
    HeadOutputs,
    Proposals,
    compute_box_features,
    compute_point_features,
)

_POINT_FEATURES = NUM_POINT_FEATURES + 2


class DenseRefiner(nn.Module):
    """A PointNet in two passes. In the second, each point also gets the first's pooled features."""

    def __init__(self, classes: int) -> None:
        super().__init__()
        box_features = NUM_BOX_FEATURES + classes
        self.first = nn.Sequential(
            build_linear_block(_POINT_FEATURES, 32), build_linear_block(32, 64)
        )
        self.summary = nn.Sequential(
            build_linear_block(64 + box_features, 128), nn.Linear(128, 64, bias=False)
        )
        self.own = nn.Sequential(nn.Linear(64, 64, bias=False), nn.BatchNorm1d(64))
        self.second = build_linear_block(64, 128)
        self.head = nn.Sequential(
            build_linear_block(64 + 2 * 128 + box_features, 256), build_linear_block(256, 256)
        )
        self.logits = nn.Linear(256, classes + 1)
        self.values = nn.Linear(256, box_coding.NUM_VALUES)

    def forward(self, proposals: Proposals, points: SampledPoints) -> HeadOutputs:
        """Classify and correct the proposals."""
        extra = torch.stack([points.fullness, torch.ones_like(points.fullness)], 2)
        features = torch.cat([compute_point_features(proposals.boxes, points.rows), extra], 2)
        features, box_features = (
            features * points.is_real[:, :, None],
            compute_box_features(proposals),
        )
        with training_precision(self):
            hidden = self._pool_points(features, box_features).float()
        return HeadOutputs(self.logits(hidden), self.values(hidden))

    def _pool_points(self, features: Tensor, box_features: Tensor) -> Tensor:
        first = self.first(features.reshape(-1, _POINT_FEATURES))
        first_peak = first.reshape(-1, POINTS, 64).amax(1)
        summary = self.summary(torch.cat([first_peak, box_features], 1))
        informed = (self.own(first).reshape(-1, POINTS, 64) + summary[:, None]).relu()
        second = self.second(informed.reshape(-1, 64)).reshape(-1, POINTS, 128)
        hidden: Tensor = self.head(
            torch.cat([first_peak, second.amax(1), second.mean(1), box_features], 1)
        )
        return hidden
