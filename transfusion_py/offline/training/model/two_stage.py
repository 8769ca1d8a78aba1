"""The built-in network: a small pillar detector, and a second stage that looks at points.

Like TransFusion-L it takes the peaks of a bird's-eye heat map as proposals, and has its six tensors.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional

from transfusion_py.config import Config
from transfusion_py.network.spec import OUTPUT_STRIDE
from transfusion_py.offline.training.grid import Grid
from transfusion_py.offline.training.model import coding
from transfusion_py.offline.training.model.backbone import Backbone
from transfusion_py.offline.training.model.pillar_features import describe
from transfusion_py.offline.training.model.proposals import Proposer, Tiles
from transfusion_py.offline.training.model.refiner import HeadOutputs, Refiner
from transfusion_py.offline.training.model.surroundings import PointPicker

REFINED = 224  # proposals of a frame; the rest of the output tensors is filled with a score of 0
_LEAST_CHANCE = 1e-4  # keeps a logit finite, in half precision too


class TwoStageNetwork(nn.Module):
    """`forward` is what is exported. Training calls the same steps, on tiles."""

    def __init__(self, config: Config) -> None:
        super().__init__()
        self.config = config
        self.grid, self._num_proposals = Grid.from_config(config), config.num_proposals
        classes = len(config.class_names)
        self.backbone = Backbone(classes)
        self.proposer = Proposer(self.grid)
        self.pick_points = PointPicker(self.grid)
        self.refiner = Refiner(classes)
        # By class, a slope and an offset for the logit of its score.
        self.calibration = nn.Buffer(torch.tensor([[1.0, 0.0]] * classes))

    def forward(self, voxels: Tensor, num_points: Tensor, coors: Tensor) -> tuple[Tensor, ...]:
        """Return cls_score0, bbox_pred0 and dir_cls_pred0."""
        grid = self.grid
        pillars = describe(voxels, num_points, coors, grid)
        maps = self.backbone(pillars.features, coors[:, 1:].long(), 1, grid.pillars)
        origin = torch.zeros(1, dtype=torch.long, device=voxels.device)
        proposals = self.proposer(maps, Tiles(origin, origin, origin), pillars, REFINED)
        points = self.pick_points(proposals, pillars)
        verdicts = self.refiner(proposals, points)
        boxes = coding.decode(verdicts.values, proposals.boxes)

        scores = self._scores(verdicts) * points.is_real.amax(1, keepdim=True)
        centre = (boxes.centre - grid.edge_m) / (OUTPUT_STRIDE * grid.pillar_m)
        velocity = torch.zeros_like(centre)
        regressions = torch.cat([centre, boxes.z, boxes.log_size, velocity], 1)
        filler = (0, self._num_proposals - REFINED)
        return tuple(
            functional.pad(t.T, filler)[None] for t in (scores, regressions, boxes.direction)
        )

    def _scores(self, verdicts: HeadOutputs) -> Tensor:
        """The chance that a box is an object, under its likeliest class. The others get 0."""
        chances = verdicts.logits.softmax(1)[:, :-1]
        is_likeliest = (chances == chances.amax(1, keepdim=True)).float()
        chances = chances * verdicts.values[:, coding.QUALITY, None].sigmoid()
        chances = chances.clamp(_LEAST_CHANCE, 1 - 10 * _LEAST_CHANCE)
        slope, offset = self.calibration.unbind(1)
        return ((chances / (1 - chances)).log() * slope + offset).sigmoid() * is_likeliest
