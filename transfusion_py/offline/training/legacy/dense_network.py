"""The dense network as a whole: how it detects, what it loses on a frame, and its graph."""

from collections.abc import Sequence
from functools import cache, partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from transfusion_py.config import Config
from transfusion_py.geometry.boxes import Boxes, Label
from transfusion_py.network.published import ONNX_FILE
from transfusion_py.network.small.proposals import QUALITY
from transfusion_py.network.spec import OUTPUT_STRIDE, OUTPUTS, PILLAR_AXIS, Tensors, make_pillars
from transfusion_py.offline.training.examples import Example, Variation
from transfusion_py.offline.training.export import export_graph
from transfusion_py.offline.training.layers import calibrate_chances, fold_batch_norms
from transfusion_py.offline.training.legacy.first_stage import (
    BoxTensors,
    Cells,
    DenseBackbone,
    DenseProposer,
    FeatureMaps,
    Proposals,
    decode,
    encode,
)
from transfusion_py.offline.training.legacy.pillars import Grid, Pillars, compute_pillar_features
from transfusion_py.offline.training.legacy.second_stage import DenseRefiner, PointSampler
from transfusion_py.offline.training.network import Loss, TrainableNetwork, compute_box_loss
from transfusion_py.offline.training.recipe import Recipe
from transfusion_py.preprocessor import Preprocessor, PreprocessResult

_OBJECTS_PER_FRAME = 50.0  # a fixed divisor, so that an empty frame weighs no more than a full one
_BOX_HEAT = 0.3  # Cells with a higher target are trained to regress their object's box.
_DOUBT_MARGIN_M = 0.6  # The loss is also masked this far around an ignored box.
_NOWHERE = Boxes.from_arrays([(1e4, 1e4, 0, 1, 1, 1, 0)], [Label.CAR])
_MATCH_MARGIN_M = 0.3  # a proposal belongs to the object whose box, grown by this, holds its centre


class _Truth(NamedTuple):
    """A frame's objects. The last lies far from the grid, so that there always is one."""

    boxes: BoxTensors
    classes: Tensor
    scores: Tensor
    loss_mask: Tensor  # for each cell of the heat map, whether a false positive there is penalised


class DenseNetwork(TrainableNetwork):
    """Dense convolutions propose boxes, and a PointNet refines them. It has TransFusion's tensors."""

    def __init__(self, config: Config) -> None:
        super().__init__(config)
        self.grid = Grid.from_config(config)
        self.backbone = DenseBackbone(len(config.class_names))
        self.proposer = DenseProposer(self.grid)
        self.sampler = PointSampler(self.grid)
        self.refiner = DenseRefiner(len(config.class_names))

    def forward(self, voxels: Tensor, num_points: Tensor, coors: Tensor) -> tuple[Tensor, ...]:
        """Return cls_score0, bbox_pred0 and dir_cls_pred0, padded with zeros to `num_proposals`."""
        pillars = compute_pillar_features(voxels, num_points, coors, self.grid)
        maps = self.backbone(pillars.features, coors, self.grid.pillars)
        proposals = self.proposer(maps, pillars.ground)
        points = self.sampler(proposals, pillars)
        logits, values = self.refiner(proposals, points)

        has_points = points.is_real.amax(1, keepdim=True)
        chances, quality = logits.softmax(1)[:, :-1], values[:, QUALITY, None].sigmoid()
        is_likeliest = (chances == chances.amax(1, keepdim=True)).float()
        scores = calibrate_chances(chances * quality, self.calibration) * is_likeliest * has_points
        boxes = decode(values, proposals.boxes)
        centre = (boxes.centre - self.grid.edge_m) / (OUTPUT_STRIDE * self.grid.pillar_m)
        velocity = torch.zeros_like(centre)
        regressions = torch.cat([centre, boxes.z, boxes.log_size, velocity], 1)
        padding = (0, self.config.num_proposals - int(scores.shape[0]))
        return tuple(
            functional.pad(part.T, padding)[None] for part in (scores, regressions, boxes.direction)
        )

    def preprocess(self, example: Example) -> PreprocessResult:
        """Return an example's pillars. They are valid until the next call."""
        return _get_preprocessor(self.config, example.pillar_sampling)(example.rows)

    def detect(self, example: Example) -> Tensors | None:
        """Run the network on an example's pillars."""
        prepared = self.preprocess(example)
        if prepared.skipped:
            return None
        inputs = {name: self.to_tensor(a.copy()) for name, a in prepared.onnx_inputs().items()}
        with torch.no_grad():
            outputs = self.eval()(**inputs)
        return {name: output.cpu().numpy() for name, output in zip(OUTPUTS, outputs, strict=True)}

    def export(self, folder: Path) -> None:
        """Write one graph with TransFusion's six tensors."""
        folded, example = fold_batch_norms(self), make_pillars(np.arange(3), Config())
        export_graph(folded, folded.forward, example, OUTPUTS, folder / ONNX_FILE, PILLAR_AXIS)

    def split_into_batches(
        self, examples: Sequence[Variation], recipe: Recipe, rng: np.random.Generator
    ) -> list[Loss]:
        """Make each example a batch of its own."""
        built = (examples[i].build() for i in rng.permutation(len(examples)))
        usable = (example for example in built if not self.preprocess(example).skipped)
        return [partial(self._compute_loss, example) for example in usable]

    def _compute_loss(self, example: Example) -> Tensor:
        """Return the losses of the two stages. The second trains on what the first proposes now."""
        inputs = self.preprocess(example).onnx_inputs().values()
        voxels, num_points, coors = (self.to_tensor(array.copy()) for array in inputs)
        pillars = compute_pillar_features(voxels, num_points, coors, self.grid)
        # One frame is too little for new statistics, so the first stage's batch norms keep theirs.
        maps = self.backbone.eval()(pillars.features, coors, self.grid.pillars)
        with torch.no_grad():
            proposals = self.proposer.eval()(maps, pillars.ground)

        numbers = torch.arange(self.grid.cells, device=voxels.device)
        cells = Cells(*torch.cartesian_prod(numbers, numbers).unbind(1))
        anchors = cells.build_anchors(pillars.ground, self.grid)
        truth = self._build_truth(example, anchors.centre)
        first = self._compute_first_stage_loss(truth, maps, cells, anchors)
        second = self._compute_second_stage_loss(truth, proposals, pillars)
        return torch.stack([first, second]) / _OBJECTS_PER_FRAME

    def _build_truth(self, example: Example, places: Tensor) -> _Truth:
        is_on_grid = abs(example.truth.centres[:, :2]).max(axis=1) < -self.grid.edge_m
        truth = Boxes.concatenate([example.truth[is_on_grid], _NOWHERE])
        ignored = Boxes.concatenate([example.ignored, example.truth[~is_on_grid], _NOWHERE])
        _, is_ignored = _find_owners(places, self._convert_boxes(ignored), _DOUBT_MARGIN_M)
        return _Truth(
            self._convert_boxes(truth),
            self.to_tensor(np.array([self.grid.class_names.index(box.label) for box in truth])),
            self.to_tensor(truth.scores).float(),
            self.to_tensor(example.labelled(places.cpu().double().numpy())) & ~is_ignored,
        )

    def _convert_boxes(self, boxes: Boxes) -> BoxTensors:
        centre, z, size, yaw = self.to_tensor(boxes.geometry).float().split([2, 1, 3, 1], 1)
        return BoxTensors(
            centre, z, size.clamp(min=0.1).log(), torch.cat([yaw.sin(), yaw.cos()], 1)
        )

    def _compute_first_stage_loss(
        self, truth: _Truth, maps: FeatureMaps, cells: Cells, anchors: BoxTensors
    ) -> Tensor:
        heat, owners = _draw_heat_map(anchors.centre, truth.boxes)
        wanted = functional.one_hot(truth.classes[owners], maps.heat.shape[1]) * heat[:, None]
        by_cell = _compute_focal_loss(maps.heat[0].flatten(1).T, wanted).sum(1)
        heat_loss = (by_cell * (truth.loss_mask | (heat > _BOX_HEAT))).sum()

        (asked,) = (heat > _BOX_HEAT).nonzero().unbind(1)
        heat, owners = heat[asked], owners[asked]
        values = self.proposer.predict_values(maps, Cells(cells.row[asked], cells.column[asked]))
        box_loss = compute_box_loss(values, encode(truth.boxes.take(owners), anchors.take(asked)))
        return heat_loss + (box_loss * heat / owners.bincount(heat)[owners]).sum()

    def _compute_second_stage_loss(
        self, truth: _Truth, proposals: Proposals, pillars: Pillars
    ) -> Tensor:
        grid, centres = self.grid, proposals.boxes.centre
        logits, values = self.refiner(proposals, self.sampler(proposals, pillars))
        rows, is_object = _find_owners(centres, truth.boxes, _MATCH_MARGIN_M)
        # The last class is the background, which gets the probability that an object does not.
        scores = truth.scores[rows] * is_object
        wanted = functional.one_hot(truth.classes[rows], logits.shape[1]) * scores[:, None]
        wanted[:, -1] = 1 - scores
        column, row = ((centres - grid.edge_m) / grid.cell_m).clamp(0, grid.cells - 1).long().T
        carries_loss = is_object | truth.loss_mask[row * grid.cells + column]
        class_loss = functional.cross_entropy(logits, wanted, reduction="none")
        targets = encode(truth.boxes.take(rows), proposals.boxes)
        box_loss = compute_box_loss(values, targets * is_object[:, None])
        return (class_loss * carries_loss).sum() + (box_loss * is_object).sum()


@cache
def _get_preprocessor(config: Config, pillar_sampling: str) -> Preprocessor:
    return Preprocessor(config.replace(pillar_sampling=pillar_sampling), reuse_buffers=True)


def _locate(places: Tensor, boxes: BoxTensors) -> tuple[Tensor, Tensor]:
    """Return how far ahead and left of each box each x, y position lies, as positions x boxes."""
    sin, cos = boxes.direction.T
    axes = torch.stack([cos, sin]), torch.stack([-sin, cos])
    ahead, left = (places @ axis - (boxes.centre.T * axis).sum(0) for axis in axes)
    return ahead, left


def _find_owners(places: Tensor, boxes: BoxTensors, margin_m: float) -> tuple[Tensor, Tensor]:
    """Return the row of the box nearest to each x, y position, and whether it contains it.

    Boxes are grown by `margin_m`, and distances are measured as shares of a box's size.
    """
    (ahead, left), reach = _locate(places, boxes), boxes.log_size.exp() / 2 + margin_m
    share, nearest = torch.maximum(ahead.abs() / reach[:, 0], left.abs() / reach[:, 1]).min(1)
    return nearest, share < 1


def _draw_heat_map(places: Tensor, boxes: BoxTensors) -> tuple[Tensor, Tensor]:
    """Return each cell's heat, from a Gaussian bump at each object, and the object that gives it."""
    (ahead, left), (length, width, _) = _locate(places, boxes), boxes.log_size.exp().T
    along_m, across_m = (0.15 * length).clamp(min=0.4), (0.25 * width).clamp(min=0.4)
    squared_sigmas, owners = ((ahead / along_m) ** 2 + (left / across_m) ** 2).min(1)
    heat = 0.99 * (-squared_sigmas / 2).exp()
    centres = (ahead**2 + left**2)[:, :-1].argmin(0)
    heat[centres], owners[centres] = 1, torch.arange(len(centres), device=places.device)
    return heat, owners


def _compute_focal_loss(logits: Tensor, wanted: Tensor) -> Tensor:
    """Return CenterNet's focal loss, which reduces the penalty for cells near a centre."""
    chance, log_chance = logits.sigmoid(), functional.logsigmoid(logits)
    positive_loss = -(1 - chance).square() * log_chance
    negative_loss = -(1 - wanted).square().square() * chance.square() * (log_chance - logits)
    return torch.where(wanted == 1, positive_loss, negative_loss)
