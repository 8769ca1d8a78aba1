"""The dense network as a whole: how it detects, what it loses on a batch of tiles, and its graph."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from transfusion_py.config import Config
from transfusion_py.network.published import ONNX_FILE
from transfusion_py.network.small.proposals import QUALITY
from transfusion_py.network.spec import OUTPUT_STRIDE, OUTPUTS, PILLAR_AXIS, Tensors, make_pillars
from transfusion_py.offline.training.examples import Example, Variation
from transfusion_py.offline.training.export import export_graph
from transfusion_py.offline.training.layers import calibrate_chances, fold_batch_norms
from transfusion_py.offline.training.legacy.boxes import Proposals, build_anchors, decode, encode
from transfusion_py.offline.training.legacy.first_stage import (
    Cells,
    DenseBackbone,
    DenseProposer,
    FeatureMaps,
    Tiles,
)
from transfusion_py.offline.training.legacy.pillars import Grid, GroundMap, compute_pillar_features
from transfusion_py.offline.training.legacy.second_stage import DenseRefiner, PointSampler
from transfusion_py.offline.training.legacy.tiles import (
    MIN_HEAT_FOR_BOX_LOSS,
    NO_OBJECT,
    TILE_CELLS,
    TiledFrames,
    build_sample,
    crop_maps,
)
from transfusion_py.offline.training.network import Loss, TrainableNetwork, compute_box_loss
from transfusion_py.offline.training.recipe import Recipe

_PROPOSALS_PER_FRAME, _PROPOSALS_PER_TILE = 224, 20
_OBJECTS_PER_TILE = 8.0  # a fixed divisor, so that an empty batch weighs no more than a full one
_MATCH_MARGIN_M = 0.3  # a proposal belongs to the object whose box, grown by this, holds its centre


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
        maps = self.backbone(pillars.features, coors[:, 1:].long(), 1, self.grid.pillars)
        origin = torch.zeros(1, dtype=torch.long, device=voxels.device)
        proposals = self.proposer(
            maps, Tiles(origin, origin, origin), pillars, _PROPOSALS_PER_FRAME
        )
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
        folded, example = fold_batch_norms(self), make_pillars(np.arange(3), Config())
        export_graph(folded, folded.forward, example, OUTPUTS, folder / ONNX_FILE, PILLAR_AXIS)

    def split_into_batches(
        self, examples: Sequence[Variation], recipe: Recipe, rng: np.random.Generator
    ) -> list[Loss]:
        """Cut tiles from the examples, and shuffle them into batches."""
        built = (build_sample(example.build(), self.config) for example in examples)
        if not (samples := [sample for sample in built if sample is not None]):
            return []
        frames = TiledFrames(samples, self.grid, self.calibration.device)
        tiles = frames.cut_batches(recipe.tiles_per_frame, recipe.tiles_per_step, rng)
        return [partial(self._compute_loss, frames, batch) for batch in tiles]

    def _compute_loss(self, frames: TiledFrames, tiles: Tiles) -> Tensor:
        """Return the losses of the two stages. The second trains on what the first proposes now."""
        maps = self.backbone(*frames.crop_pillars(tiles), len(tiles.frame), 2 * TILE_CELLS)
        first = self._compute_first_stage_loss(frames, tiles, maps)
        with torch.no_grad():
            proposals = self.proposer.eval()(maps, tiles, frames.pillars, _PROPOSALS_PER_TILE)
        self.proposer.train(self.training)
        second = self._compute_second_stage_loss(frames, proposals)
        return torch.stack([first, second]) / (_OBJECTS_PER_TILE * len(tiles.frame))

    def _compute_first_stage_loss(
        self, frames: TiledFrames, tiles: Tiles, maps: FeatureMaps
    ) -> Tensor:
        truth, grid = frames.truth, self.grid
        heat, owners = crop_maps(frames.heat, tiles), crop_maps(frames.owners, tiles)
        rows = tiles.frame[:, None, None] * truth.per_frame + owners.clamp(min=0)
        corners = torch.stack([tiles.left, tiles.top], 1) * grid.cell_m + grid.edge_m
        places = truth.boxes.centre[rows] - corners[:, None, None]
        room = torch.minimum(places, TILE_CELLS * grid.cell_m - places).amin(3)
        is_cut_off = (owners != NO_OBJECT) & (room < 0.3 * truth.boxes.log_size[rows, 0].exp())

        wanted = functional.one_hot(truth.classes[rows], maps.heat.shape[1]) * heat[..., None]
        loss_mask = crop_maps(truth.loss_mask, tiles) & ~is_cut_off
        by_cell = _compute_focal_loss(maps.heat.permute(0, 2, 3, 1), wanted).sum(3)
        heat_loss = (by_cell * loss_mask).sum()

        cells = Cells(*((heat > MIN_HEAT_FOR_BOX_LOSS) & ~is_cut_off).nonzero().unbind(1))
        if len(cells.tile) < 2:  # too few for a batch norm
            return heat_loss
        anchors = build_anchors(
            *tiles.locate_in_frames(cells), GroundMap(frames.pillars.ground), grid
        )
        targets = encode(truth.boxes.take(rows[cells]), anchors)
        weights = heat[cells] / frames.heat_sums[rows[cells]]
        box_loss = compute_box_loss(self.proposer.predict_values(maps, cells), targets)
        return heat_loss + box_loss @ weights

    def _compute_second_stage_loss(self, frames: TiledFrames, proposals: Proposals) -> Tensor:
        truth, grid, centres = frames.truth, self.grid, proposals.boxes.centre
        logits, values = self.refiner(proposals, self.sampler(proposals, frames.pillars))
        rows, is_object = truth.match(proposals.frame, centres, _MATCH_MARGIN_M)
        # The last class is the background, which gets the probability that an object does not.
        scores = truth.scores[rows] * is_object
        wanted = functional.one_hot(truth.classes[rows], logits.shape[1]) * scores[:, None]
        wanted[:, -1] = 1 - scores
        column, row = ((centres - grid.edge_m) / grid.cell_m).clamp(0, grid.cells - 1).long().T
        carries_loss = is_object | truth.loss_mask[proposals.frame, row, column]
        class_loss = functional.cross_entropy(logits, wanted, reduction="none")
        targets = encode(truth.boxes.take(rows), proposals.boxes)
        box_loss = compute_box_loss(values, targets * is_object[:, None])
        return (class_loss * carries_loss).sum() + (box_loss * is_object).sum()


def _compute_focal_loss(logits: Tensor, wanted: Tensor) -> Tensor:
    """Return CenterNet's focal loss, which reduces the penalty for cells near a centre."""
    chance, log_chance = logits.sigmoid(), functional.logsigmoid(logits)
    positive_loss = -(1 - chance).square() * log_chance
    negative_loss = -(1 - wanted).square().square() * chance.square() * (log_chance - logits)
    return torch.where(wanted == 1, positive_loss, negative_loss)
