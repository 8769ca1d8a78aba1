"""The sparse network as a whole."""

from torch import Tensor, nn

from transfusion_py.config import Config
from transfusion_py.offline.training.model.layers import look_up
from transfusion_py.offline.training.model.proposals import HeadOutputs, Proposals
from transfusion_py.offline.training.model.sparse.backbone import BackboneFeatures, SparseBackbone
from transfusion_py.offline.training.model.sparse.cells import Level, build_levels
from transfusion_py.offline.training.model.sparse.pillar_features import (
    Pillars,
    compute_pillar_features,
)
from transfusion_py.offline.training.model.sparse.point_sampler import PointSampler
from transfusion_py.offline.training.model.sparse.proposer import SparseProposer, gather_context
from transfusion_py.offline.training.model.sparse.refiner import SparseRefiner
from transfusion_py.offline.training.model.two_stage import TwoStageNetwork

_PROPOSALS = 224  # per frame
_BATCH_NORM_MOMENTUM = 0.04  # a batch has few frames, and lidars differ much from each other


class SparseNetwork(TwoStageNetwork):
    """Sparse convolutions propose boxes, and a PointNet refines them."""

    def __init__(self, config: Config) -> None:
        super().__init__(config)
        classes = len(config.class_names)
        self.backbone = SparseBackbone(classes)
        self.proposer = SparseProposer(self.grid)
        self.sampler = PointSampler(self.grid)
        self.refiner = SparseRefiner(classes)
        for module in self.modules():
            if isinstance(module, nn.BatchNorm1d):
                module.momentum = _BATCH_NORM_MOMENTUM

    def detect(
        self, voxels: Tensor, num_points: Tensor, coors: Tensor
    ) -> tuple[Proposals, HeadOutputs, Tensor]:
        """Run both stages on one frame."""
        pillars = compute_pillar_features(voxels, num_points, coors, self.grid, frames=1)
        levels = build_levels(pillars, self.grid, frames=1, exact=False)
        features = self.backbone(pillars.features, levels)
        proposals, cells = self.proposer(features, levels, pillars.ground, _PROPOSALS)
        outputs, has_points = self.refine(proposals, cells, features, levels, pillars)
        # A frame with very few cells fills its proposals from the padding.
        return proposals, outputs, has_points * look_up(levels[0].is_active, cells)[:, None]

    def refine(
        self,
        proposals: Proposals,
        cells: Tensor,
        features: BackboneFeatures,
        levels: list[Level],
        pillars: Pillars,
    ) -> tuple[HeadOutputs, Tensor]:
        """Run the second stage. Also return a column with 1 for each proposal that has points."""
        points = self.sampler(proposals, pillars)
        ground_z = self.proposer.build_anchors(levels[0], cells, pillars.ground).z
        outputs = self.refiner(proposals, points, gather_context(features, levels, cells), ground_z)
        return outputs, points.weights.amax(1, keepdim=True)
