"""The dense network as a whole."""

from collections.abc import Sequence
from functools import partial

import numpy as np
import torch
from torch import Tensor

from transfusion_py.config import Config
from transfusion_py.offline.training.examples import Variation
from transfusion_py.offline.training.legacy.backbone import DenseBackbone
from transfusion_py.offline.training.legacy.dense_loss import compute_loss
from transfusion_py.offline.training.legacy.pillar_features import compute_pillar_features
from transfusion_py.offline.training.legacy.point_sampler import PointSampler
from transfusion_py.offline.training.legacy.proposals import HeadOutputs, Proposals
from transfusion_py.offline.training.legacy.proposer import DenseProposer, Tiles
from transfusion_py.offline.training.legacy.refiner import DenseRefiner
from transfusion_py.offline.training.legacy.samples import build_sample
from transfusion_py.offline.training.legacy.tiles import TiledFrames
from transfusion_py.offline.training.legacy.two_stage import TwoStageNetwork
from transfusion_py.offline.training.network import Loss
from transfusion_py.offline.training.recipe import Recipe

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

    def run_stages(
        self, voxels: Tensor, num_points: Tensor, coors: Tensor
    ) -> tuple[Proposals, HeadOutputs, Tensor]:
        """Run both stages on one frame."""
        pillars = compute_pillar_features(voxels, num_points, coors, self.grid)
        maps = self.backbone(pillars.features, coors[:, 1:].long(), 1, self.grid.pillars)
        origin = torch.zeros(1, dtype=torch.long, device=voxels.device)
        proposals = self.proposer(maps, Tiles(origin, origin, origin), pillars, _PROPOSALS)
        points = self.sampler(proposals, pillars)
        return proposals, self.refiner(proposals, points), points.is_real.amax(1, keepdim=True)

    def split_into_batches(
        self, examples: Sequence[Variation], recipe: Recipe, rng: np.random.Generator
    ) -> list[Loss]:
        """Cut tiles from the examples, and shuffle them into batches."""
        built = (build_sample(example.build(), self.config) for example in examples)
        if not (samples := [sample for sample in built if sample is not None]):
            return []
        frames = TiledFrames(samples, self.grid, self.calibration.device)
        tiles = frames.cut_batches(recipe.tiles_per_frame, recipe.tiles_per_step, rng)
        return [partial(compute_loss, self, frames, batch) for batch in tiles]
