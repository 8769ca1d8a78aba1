"""The base class of both networks: a module with TransFusion's three inputs and three outputs."""

from abc import abstractmethod
from pathlib import Path

import torch
from torch import Tensor
from torch.nn import functional

from transfusion_py.config import Config
from transfusion_py.network.spec import OUTPUT_STRIDE, OUTPUTS, Tensors
from transfusion_py.offline.training.examples import Example
from transfusion_py.offline.training.export import export_six_tensors
from transfusion_py.offline.training.layers import compute_scores, fold_batch_norms
from transfusion_py.offline.training.legacy import box_coding
from transfusion_py.offline.training.legacy.grid import Grid
from transfusion_py.offline.training.legacy.proposals import HeadOutputs, Proposals
from transfusion_py.offline.training.network import TrainableNetwork


class TwoStageNetwork(TrainableNetwork):
    """A detector whose first stage proposes boxes, and whose second refines them by their points.

    `forward` is what is exported. The losses call the same submodules, on batches.
    """

    def __init__(self, config: Config) -> None:
        super().__init__(config)
        self.grid = Grid.from_config(config)

    @abstractmethod
    def run_stages(
        self, voxels: Tensor, num_points: Tensor, coors: Tensor
    ) -> tuple[Proposals, HeadOutputs, Tensor]:
        """Return a frame's proposals, their refinement, and a column: 1 if a box has points."""

    def forward(self, voxels: Tensor, num_points: Tensor, coors: Tensor) -> tuple[Tensor, ...]:
        """Return cls_score0, bbox_pred0 and dir_cls_pred0, padded with zeros to `num_proposals`."""
        proposals, outputs, has_points = self.run_stages(voxels, num_points, coors)
        boxes = box_coding.decode(outputs.values, proposals.boxes)
        scores = compute_scores(*outputs, self.calibration) * has_points
        centre = (boxes.centre - self.grid.edge_m) / (OUTPUT_STRIDE * self.grid.pillar_m)
        velocity = torch.zeros_like(centre)
        regressions = torch.cat([centre, boxes.z, boxes.log_size, velocity], 1)
        padding = (0, self.config.num_proposals - int(scores.shape[0]))
        return tuple(
            functional.pad(part.T, padding)[None] for part in (scores, regressions, boxes.direction)
        )

    def detect(self, example: Example) -> Tensors | None:
        """Run the network on an example's pillars."""
        prepared = example.preprocess(self.config)
        if prepared.skipped:
            return None
        inputs = {name: self.to_tensor(a.copy()) for name, a in prepared.onnx_inputs().items()}
        with torch.no_grad():
            outputs = self.eval()(**inputs)
        return {name: output.cpu().numpy() for name, output in zip(OUTPUTS, outputs, strict=True)}

    def export(self, folder: Path) -> None:
        """Write one graph with TransFusion's six tensors."""
        export_six_tensors(fold_batch_norms(self), folder)
