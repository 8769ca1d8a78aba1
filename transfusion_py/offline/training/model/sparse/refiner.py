"""Step 6, the second stage: classifies each proposal by its own points, and corrects its box.

The backbone's cells are half a metre wide. At that size a post, a shrub and a person look alike.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional

from transfusion_py.offline.training.model import box_coding
from transfusion_py.offline.training.model.layers import build_linear_block, training_precision
from transfusion_py.offline.training.model.proposals import (
    NUM_BOX_FEATURES,
    NUM_POINT_FEATURES,
    HeadOutputs,
    Proposals,
    compute_box_features,
    compute_point_features,
)
from transfusion_py.offline.training.model.sparse.point_sampler import POINTS, SampledPoints
from transfusion_py.offline.training.model.sparse.proposer import CONTEXT_CHANNELS

_FIRST_CHANNELS, _SECOND_CHANNELS = 64, 128  # per point, in the first and second pass
_CONTEXT_OUTPUTS = 32


class SparseRefiner(nn.Module):
    """A PointNet in two passes. In the second, each point also gets the first's pooled features."""

    def __init__(self, classes: int) -> None:
        super().__init__()
        first, second = _FIRST_CHANNELS, _SECOND_CHANNELS
        box_features = NUM_BOX_FEATURES + classes + 1 + _CONTEXT_OUTPUTS
        self.context = build_linear_block(CONTEXT_CHANNELS, _CONTEXT_OUTPUTS)
        # A batch norm over all points is slow to train, so the norms come after the pooling.
        self.first = nn.Sequential(
            nn.Linear(NUM_POINT_FEATURES, 32), nn.ReLU(inplace=True), nn.Linear(32, first)
        )
        self.first_norm = nn.BatchNorm1d(first)
        self.summary = nn.Sequential(
            build_linear_block(first + box_features, 128), nn.Linear(128, first)
        )
        self.second = nn.Linear(first, second, bias=False)
        self.second_norm = nn.BatchNorm1d(first + second)
        self.head = nn.Sequential(
            build_linear_block(2 * first + second + box_features, 256), build_linear_block(256, 256)
        )
        self.logits = nn.Linear(256, classes + 1)
        self.values = nn.Linear(256, box_coding.NUM_VALUES)

    def forward(
        self, proposals: Proposals, points: SampledPoints, context: Tensor, ground_z: Tensor
    ) -> HeadOutputs:
        """Classify and correct the proposals.

        `context` has the backbone's features at each proposal, and `ground_z` the ground's z there.
        """
        point_features = compute_point_features(proposals.boxes, points.rows)
        box_features = [compute_box_features(proposals), proposals.boxes.z - ground_z]
        shares = points.weights / points.weights.sum(1, keepdim=True).clamp(min=1)
        with training_precision(self):
            box_features.append(self.context(context))
            first = self.first(point_features.reshape(-1, NUM_POINT_FEATURES))
            first = first.reshape(-1, POINTS, _FIRST_CHANNELS)
            first_peak = self.first_norm(self._pool_maximum(first))
            summary = self.summary(torch.cat([first_peak, *box_features], 1))
            informed = (first + summary[:, None]).relu_()
            mean = (shares[:, None] @ informed)[:, 0]
            second = self.second(informed.reshape(-1, _FIRST_CHANNELS))
            second_peak = self._pool_maximum(second.reshape(-1, POINTS, _SECOND_CHANNELS))
            pooled = self.second_norm(torch.cat([mean, second_peak], 1))
            hidden = self.head(torch.cat([first_peak, pooled, *box_features], 1)).float()
        return HeadOutputs(self.logits(hidden), self.values(hidden))

    def _pool_maximum(self, features: Tensor) -> Tensor:
        """Return the maximum over each proposal's points."""
        if not self.training:
            return features.amax(1)
        # The same result, with a faster backward pass.
        as_image = features.detach()[:, None].permute(0, 3, 1, 2)
        _, winners = functional.max_pool2d(as_image, (1, POINTS), return_indices=True)
        return features.gather(1, winners.reshape(len(features), 1, -1))[:, 0]
