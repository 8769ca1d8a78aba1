"""The small network in PyTorch: how it detects, what it loses on a batch, and its two graphs."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn import functional

from transfusion_py.config import Config
from transfusion_py.network.published import ONNX_FILE, REFINER_FILE
from transfusion_py.network.small import stages
from transfusion_py.network.small.cells import BackboneInputs
from transfusion_py.network.small.proposals import (
    HEADING,
    MIN_HEAT,
    NUM_VALUES,
    OFFSET,
    QUALITY,
    BackboneOutputs,
    Proposals,
    build_anchor_boxes,
    select_proposals,
)
from transfusion_py.network.small.sampling import RefinerInputs, describe_proposals
from transfusion_py.network.spec import Tensors
from transfusion_py.offline.training import layers
from transfusion_py.offline.training.examples import Example, Variation
from transfusion_py.offline.training.export import export_graph
from transfusion_py.offline.training.layers import BackboneFeatures
from transfusion_py.offline.training.recipe import Recipe
from transfusion_py.offline.training.targets import NEAR_M, TrainingFrame, join_targets

_BATCH_NORM_MOMENTUM = 0.04  # a batch has few frames, and lidars differ much from each other
_OBJECTS_PER_FRAME = 50.0  # a fixed divisor, so that an empty batch weighs no more than a full one
_BOX_HEAT = 0.2  # Cells with a higher target are trained to regress their object's box.
_REFINED_PER_FRAME = 136  # The second stage trains on this many proposals, drawn at random.
_CAR_SHARE = 0.4  # of a car in that draw, where the rarer and harder classes have 1

_BOX_WEIGHTS = (1.0, 1.0, 0.5, 1.0, 0.7, 0.7, 0.7, 0.7)  # one for each value before HEADING
_HEADING_WEIGHT, _QUALITY_WEIGHT, _SPREAD_WEIGHT = 0.5, 0.5, 0.1
_USUAL_SPREAD, _MIN_SPREAD = 0.25, 0.07  # An error whose spread is their sum keeps its weight.
# A box's quality target is the share of these distances that its centre's error is below.
_QUALITY_DISTANCES_M = (0.5, 1.0, 2.0)

Loss = Callable[[], Tensor]  # computes one batch's loss, for each of the two stages


class TrainableNetwork(nn.Module, ABC):
    """What the trainer needs of a network."""

    def __init__(self, config: Config) -> None:
        super().__init__()
        self.config = config
        # For each class, the slope and the offset that calibrate the logit of its score.
        self.calibration = nn.Buffer(torch.tensor([[1.0, 0.0]] * len(config.class_names)))

    @abstractmethod
    def detect(self, example: Example) -> Tensors | None:
        """Return TransFusion's three outputs by name, or None if the frame would be skipped."""

    @abstractmethod
    def split_into_batches(
        self, examples: Sequence[Variation], recipe: Recipe, rng: np.random.Generator
    ) -> list[Loss]:
        """Shuffle one round's examples into batches."""

    @abstractmethod
    def export(self, folder: Path) -> None:
        """Write the ONNX files."""

    def to_tensor(self, array: NDArray[Any]) -> Tensor:
        """Return an array on the network's device."""
        return torch.from_numpy(array).to(self.calibration.device)


class SmallNetwork(TrainableNetwork):
    """Sparse convolutions propose boxes, and a PointNet refines them."""

    def __init__(self, config: Config) -> None:
        super().__init__(config)
        self.backbone = layers.Backbone(len(config.class_names))
        self.proposer = layers.Proposer()
        self.refiner = layers.Refiner(len(config.class_names))
        self.scores = layers.Scores(config.class_names)
        for module in self.modules():
            if isinstance(module, nn.BatchNorm1d):
                module.momentum = _BATCH_NORM_MOMENTUM

    def propose(self, *cells: Tensor) -> tuple[Tensor, ...]:
        """The backbone's graph: from the fields of `BackboneInputs` to those of `BackboneOutputs`."""
        return self._read_boxes(self.backbone(BackboneInputs(*cells)))

    def refine(self, *proposals: Tensor) -> tuple[Tensor, ...]:
        """The refiner's graph: from the fields of `RefinerInputs` to scores and encoded boxes."""
        inputs = RefinerInputs(*proposals)
        logits, values = self.refiner(inputs)
        return self.scores(logits, values, inputs.boxes, self.calibration), values

    def _read_boxes(self, features: BackboneFeatures) -> tuple[Tensor, ...]:
        cells = (features.heat.amax(1) > MIN_HEAT).nonzero()[:, 0]
        context = features.gather_context(cells)
        return features.heat, cells, self.proposer(context), context

    def detect(self, example: Example) -> Tensors:
        """Run the detector's own steps, with PyTorch in place of ONNX Runtime."""

        def run(graph: Callable[..., tuple[Tensor, ...]], inputs: Sequence[Any]) -> list[Any]:
            with torch.no_grad():
                return [output.cpu().numpy() for output in graph(*map(self.to_tensor, inputs))]

        self.eval()
        pillars = stages.group_points(example.rows, self.config)
        graphs = partial(run, self.propose), partial(run, self.refine)
        return stages.run_stages(pillars, self.config, *graphs).outputs

    def export(self, folder: Path) -> None:
        """Write the two graphs."""
        folded = layers.fold_batch_norms(self)
        cells, proposals = stages.make_trial_inputs(layers.CONTEXT_CHANNELS, self.config)
        export_graph(
            folded,
            folded.refine,
            proposals._asdict(),
            stages.REFINER_OUTPUTS,
            folder / REFINER_FILE,
        )
        export_graph(
            folded, folded.propose, cells._asdict(), BackboneOutputs._fields, folder / ONNX_FILE
        )

    def split_into_batches(
        self, examples: Sequence[Variation], recipe: Recipe, rng: np.random.Generator
    ) -> list[Loss]:
        """Shuffle the examples into batches of whole frames."""
        steps = max(len(examples) // recipe.frames_per_step, 1)
        return [
            partial(self.compute_loss, [examples[i] for i in batch], rng)
            for batch in np.array_split(rng.permutation(len(examples)), steps)
        ]

    def compute_loss(self, examples: Sequence[Variation], rng: np.random.Generator) -> Tensor:
        """Return the losses of the two stages. The second trains on what the first proposes now."""
        frames = [TrainingFrame(example.build(), self.config) for example in examples]
        inputs = stack_cells([frame.cells.inputs for frame in frames])
        features = self.backbone(BackboneInputs(*map(self.to_tensor, inputs)))
        first = self._compute_first_stage_loss(frames, features)
        second = self._compute_second_stage_loss(frames, features, rng)
        return torch.stack([first, second]) / (_OBJECTS_PER_FRAME * len(frames))

    def _compute_first_stage_loss(
        self, frames: Sequence[TrainingFrame], features: BackboneFeatures
    ) -> Tensor:
        parts = [frame.assign_cells() for frame in frames]
        targets = join_targets(parts)
        logits, wanted = features.heat[: len(targets.weights)], self.to_tensor(targets.chances)
        # The quality focal loss of Li and others, 2020: the focal loss for targets between 0 and 1.
        entropy = functional.binary_cross_entropy_with_logits(logits, wanted, reduction="none")
        by_cell = ((logits.sigmoid() - wanted).square() * entropy).sum(1)
        heat_loss = by_cell @ self.to_tensor(targets.weights)

        cells = np.flatnonzero(targets.chances.sum(axis=1) > _BOX_HEAT)
        if len(cells) < 2:  # too few for a batch norm
            return heat_loss
        boxes, weights = [], []
        for frame, part in zip(frames, parts, strict=True):
            heat = part.chances.sum(axis=1)
            asked = heat > _BOX_HEAT
            objects, anchors = part.objects[asked], build_anchor_boxes(frame.cells.anchors[asked])
            boxes.append(frame.encode_objects(objects, anchors))
            weights.append(heat[asked] / np.bincount(objects, heat[asked])[objects])  # 1 an object
        values = self.proposer(features.gather_context(self.to_tensor(cells)))
        box_loss = compute_box_loss(values, self.to_tensor(np.concatenate(boxes)))
        return heat_loss + box_loss @ self.to_tensor(np.concatenate(weights, dtype=np.float32))

    def _compute_second_stage_loss(
        self, frames: Sequence[TrainingFrame], features: BackboneFeatures, rng: np.random.Generator
    ) -> Tensor:
        found = list(self._list_proposals(frames, features))
        inputs, parts, boxes = [], [], []
        drawn = _draw_proposals([proposals for proposals, _ in found], self.config, rng)
        for frame, proposals, (_, box_cells) in zip(frames, drawn, found, strict=True):
            inputs.append(describe_proposals(frame.pillars, proposals, box_cells))
            parts.append(part := frame.assign_proposals(proposals.boxes))
            is_object = part.objects >= 0
            boxes.append(frame.encode_objects(part.objects[is_object], proposals.boxes[is_object]))
        batch = RefinerInputs(
            *(self.to_tensor(np.concatenate(a)) for a in zip(*inputs, strict=True))
        )
        cells = batch.context  # The context itself is gathered in PyTorch, for its gradient.
        if len(cells) < 2:
            return features.heat.new_zeros(())
        logits, values = self.refiner(batch._replace(context=features.gather_context(cells)))

        targets = join_targets(parts)
        chances, weights = self.to_tensor(targets.chances), self.to_tensor(targets.weights)
        # The last class is the background, which gets the probability that an object does not.
        wanted = torch.cat([chances, 1 - chances.sum(1, keepdim=True)], 1)
        class_loss = functional.cross_entropy(logits, wanted, reduction="none") @ weights
        on_objects = values[self.to_tensor(targets.objects >= 0)]
        box_loss = compute_box_loss(on_objects, self.to_tensor(np.concatenate(boxes)))
        return class_loss + box_loss.sum()

    def _list_proposals(
        self, frames: Sequence[TrainingFrame], features: BackboneFeatures
    ) -> Iterator[tuple[Proposals, NDArray[np.int64]]]:
        """Yield each frame's proposals, and the batch's cell of each of the backbone's boxes."""
        self.proposer.eval()
        with torch.no_grad():
            heat, cells, values, context = (
                t.detach().cpu().numpy() for t in self._read_boxes(features)
            )
        self.proposer.train(self.training)
        first = 0
        for frame in frames:
            last = first + len(frame.cells.anchors)
            own = slice(*np.searchsorted(cells, [first, last]))
            own_part = BackboneOutputs(
                heat[first:last], cells[own] - first, values[own], context[own]
            )
            yield select_proposals(frame.cells, own_part, self.config.class_names), cells[own]
            first = last


def compute_box_loss(values: Tensor, targets: Tensor) -> Tensor:
    """Return each box's loss: its L1 error, its choice of the front, and its predicted quality."""
    errors = values[:, : HEADING.start] - targets[:, : HEADING.start]
    heading = functional.softplus(-(values[:, HEADING] * targets[:, HEADING]).sum(1))
    distance = errors[:, OFFSET].detach().norm(dim=1, keepdim=True)
    true_quality = (5 * (1 - distance / values.new_tensor(_QUALITY_DISTANCES_M))).sigmoid().mean(1)
    quality = functional.binary_cross_entropy_with_logits(
        values[:, QUALITY], true_quality, reduction="none"
    )
    l1 = _weigh_errors(errors.abs(), values[:, NUM_VALUES:])
    return l1 + _HEADING_WEIGHT * heading + _QUALITY_WEIGHT * quality


def _weigh_errors(errors: Tensor, log_spreads: Tensor) -> Tensor:
    """Return the L1 loss. With spreads, it is the likelihood of a Laplace distribution.

    Otherwise the many boxes that can only be guessed drown those that could be exact.
    """
    weights = errors.new_tensor(_BOX_WEIGHTS)
    if not log_spreads.shape[1]:
        return errors @ weights
    spreads = _MIN_SPREAD + _USUAL_SPREAD * log_spreads.clamp(max=3).exp()
    relative = spreads / (_MIN_SPREAD + _USUAL_SPREAD)
    of_spreads = errors.detach() / spreads + relative.log()
    return (errors / relative.detach()) @ weights + _SPREAD_WEIGHT * of_spreads.sum(1)


def _draw_proposals(
    by_frame: Sequence[Proposals], config: Config, rng: np.random.Generator
) -> list[Proposals]:
    """Draw a batch's proposals. Near ones with a high heat, which teach most, are likelier.

    The draw depends only on the second stage's inputs, so it does not bias that stage's scores.
    """
    heat, boxes = (
        np.concatenate([getattr(p, name) for p in by_frame]) for name in ("heat", "boxes")
    )
    by_class = [_CAR_SHARE if name == "CAR" else 1.0 for name in config.class_names]
    weights = (by_class / (1 + np.exp(-heat))).max(axis=1)
    weights *= np.where(np.hypot(*boxes[:, :2].T) < NEAR_M, 2, 1)
    count = min(_REFINED_PER_FRAME * len(by_frame), _round_size(len(weights), up=False))
    is_drawn = np.zeros(len(weights), np.bool_)
    is_drawn[np.argsort(rng.exponential(size=len(weights)) / weights)[:count]] = True
    masks = np.split(is_drawn, np.cumsum([len(proposals.boxes) for proposals in by_frame]))
    return [
        proposals.take(np.flatnonzero(mask))
        for proposals, mask in zip(by_frame, masks, strict=False)
    ]


def stack_cells(frames: Sequence[BackboneInputs]) -> BackboneInputs:
    """Join the cells of several frames, and pad each level with cells that have no neighbours."""
    counts = np.array([[len(table) for table in frame[1:4]] for frame in frames])
    fine, middle, coarse = (counts.cumsum(axis=0) - counts).T.tolist()
    sizes = [_round_size(max(total, 2), up=True) for total in counts.sum(axis=0).tolist()]

    def join(tables: Sequence[NDArray[Any]], size: int) -> NDArray[Any]:
        padding = np.zeros((size - sum(map(len, tables)), *tables[0].shape[1:]), tables[0].dtype)
        return np.concatenate([*tables, padding])

    def join_numbers(name: str, firsts: list[int], size: int) -> NDArray[np.int32]:
        tables = [getattr(frame, name) for frame in frames]
        return join([t + (t > 0) * np.int32(n) for t, n in zip(tables, firsts, strict=True)], size)

    def join_corners(name: str, firsts: list[int], size: int) -> NDArray[np.int32]:
        return join([getattr(f, name) + 4 * n for f, n in zip(frames, firsts, strict=True)], size)

    return BackboneInputs(
        join([frame.features for frame in frames], sizes[0]),
        join_numbers("fine_neighbours", fine, sizes[0]),
        join_numbers("middle_neighbours", middle, sizes[1]),
        join_numbers("coarse_neighbours", coarse, sizes[2]),
        join_numbers("middle_children", fine, sizes[1]),
        join_numbers("coarse_children", middle, sizes[2]),
        join_corners("fine_corners", middle, sizes[0]),
        join_corners("middle_corners", coarse, sizes[1]),
    )


def _round_size(rows: int, *, up: bool) -> int:
    """Round a number of rows to one of a few sizes, as PyTorch compiles a MatMul for each shape."""
    step = 1 << max(rows.bit_length() - 4, 0)
    return (rows + (step - 1) * up) // step * step
