"""The base class of both networks: a module with TransFusion's three inputs and three outputs."""

from abc import ABC, abstractmethod

import torch
from torch import Tensor, nn
from torch.nn import functional

from transfusion_py.config import Config
from transfusion_py.network.spec import OUTPUT_STRIDE
from transfusion_py.offline.training.grid import Grid
from transfusion_py.offline.training.model import box_coding
from transfusion_py.offline.training.model.proposals import HeadOutputs, Proposals

_MIN_CHANCE = 1e-4  # keeps a logit finite, in half precision too


class TwoStageNetwork(nn.Module, ABC):
    """A detector whose first stage proposes boxes, and whose second refines them by their points.

    `forward` is what is exported. The losses call the same submodules, on batches.
    """

    def __init__(self, config: Config) -> None:
        super().__init__()
        self.config, self.grid = config, Grid.from_config(config)
        # For each class, the slope and the offset that calibrate the logit of its score.
        self.calibration = nn.Buffer(torch.tensor([[1.0, 0.0]] * len(config.class_names)))

    @abstractmethod
    def detect(
        self, voxels: Tensor, num_points: Tensor, coors: Tensor
    ) -> tuple[Proposals, HeadOutputs, Tensor]:
        """Return a frame's proposals, their refinement, and a column: 1 if a box has points."""

    def forward(self, voxels: Tensor, num_points: Tensor, coors: Tensor) -> tuple[Tensor, ...]:
        """Return cls_score0, bbox_pred0 and dir_cls_pred0, padded with zeros to `num_proposals`."""
        proposals, outputs, has_points = self.detect(voxels, num_points, coors)
        boxes = box_coding.decode(outputs.values, proposals.boxes)
        scores = self._compute_scores(outputs) * has_points
        centre = (boxes.centre - self.grid.edge_m) / (OUTPUT_STRIDE * self.grid.pillar_m)
        velocity = torch.zeros_like(centre)
        regressions = torch.cat([centre, boxes.z, boxes.log_size, velocity], 1)
        padding = (0, self.config.num_proposals - int(scores.shape[0]))
        return tuple(
            functional.pad(part.T, padding)[None] for part in (scores, regressions, boxes.direction)
        )

    def _compute_scores(self, outputs: HeadOutputs) -> Tensor:
        """Return each box's calibrated score for its likeliest class, and 0 for the others."""
        chances = outputs.logits.softmax(1)[:, :-1]
        is_likeliest = (chances == chances.amax(1, keepdim=True)).float()
        chances = chances * outputs.values[:, box_coding.QUALITY, None].sigmoid()
        chances = chances.clamp(_MIN_CHANCE, 1 - 10 * _MIN_CHANCE)
        slope, offset = self.calibration.unbind(1)
        return ((chances / (1 - chances)).log() * slope + offset).sigmoid() * is_likeliest
