"""The dense network as a whole."""

import torch
from torch import Tensor

from transfusion_py.config import Config
from transfusion_py.offline.training.model.dense.backbone import DenseBackbone
from transfusion_py.offline.training.model.dense.pillar_features import compute_pillar_features
from transfusion_py.offline.training.model.dense.point_sampler import PointSampler
from transfusion_py.offline.training.model.dense.proposer import DenseProposer, Tiles
from transfusion_py.offline.training.model.dense.refiner import DenseRefiner
from transfusion_py.offline.training.model.proposals import HeadOutputs, Proposals
from transfusion_py.offline.training.model.two_stage import TwoStageNetwork

_PROPOSALS = 224  # per frame


class DenseNetwork(TwoStageNetwork):
    """Dense convolutions propose boxes, and a PointNet refines them."""

    def __init__(self, config: Config) -> None:
        super().__init__(config)
        classes = len(config.class_names)
        self.backbone = DenseBackbone(classes)
        self.proposer = DenseProposer(self.grid)
        self.sampler = PointSampler(self.grid)
        self.refiner = DenseRefiner(classes)

    def detect(
        self, voxels: Tensor, num_points: Tensor, coors: Tensor
    ) -> tuple[Proposals, HeadOutputs, Tensor]:
        """Run both stages on one frame."""
        pillars = compute_pillar_features(voxels, num_points, coors, self.grid)
        maps = self.backbone(pillars.features, coors[:, 1:].long(), 1, self.grid.pillars)
        origin = torch.zeros(1, dtype=torch.long, device=voxels.device)
        proposals = self.proposer(maps, Tiles(origin, origin, origin), pillars, _PROPOSALS)
        points = self.sampler(proposals, pillars)
        return proposals, self.refiner(proposals, points), points.is_real.amax(1, keepdim=True)
