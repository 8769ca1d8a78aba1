"""The losses that both networks share: the box loss and the second stage's loss."""

from torch import Tensor
from torch.nn import functional

from transfusion_py.offline.training.grid import Grid
from transfusion_py.offline.training.model import box_coding
from transfusion_py.offline.training.model.box_coding import HEADING, OFFSET, QUALITY
from transfusion_py.offline.training.model.ground_truth import GroundTruth
from transfusion_py.offline.training.model.proposals import HeadOutputs, Proposals

_BOX_WEIGHTS = (1.0, 1.0, 0.5, 1.0, 0.7, 0.7, 0.7, 0.7)  # one for each value before HEADING
_HEADING_WEIGHT, _QUALITY_WEIGHT = 0.5, 0.5
_MATCH_MARGIN_M = 0.3  # a proposal belongs to the object whose box, grown by this, holds its centre
# A box's quality target is the share of these distances that its centre's error is below.
_QUALITY_DISTANCES_M = (0.5, 1.0, 2.0)


def compute_box_loss(values: Tensor, targets: Tensor) -> Tensor:
    """Return each box's loss: its L1 error, its choice of the front, and its predicted quality."""
    errors = values[:, : HEADING.start] - targets[:, : HEADING.start]
    heading = functional.softplus(-(values[:, HEADING] * targets[:, HEADING]).sum(1))
    distance = errors[:, OFFSET].detach().norm(dim=1, keepdim=True)
    true_quality = (5 * (1 - distance / values.new_tensor(_QUALITY_DISTANCES_M))).sigmoid().mean(1)
    quality = functional.binary_cross_entropy_with_logits(
        values[:, QUALITY], true_quality, reduction="none"
    )
    l1 = errors.abs() @ values.new_tensor(_BOX_WEIGHTS)
    return l1 + _HEADING_WEIGHT * heading + _QUALITY_WEIGHT * quality


def compute_second_stage_loss(
    outputs: HeadOutputs, proposals: Proposals, truth: GroundTruth, grid: Grid
) -> Tensor:
    """Return the sum of the proposals' class losses and, where they lie on an object, box losses."""
    centres = proposals.boxes.centre
    rows, is_object = truth.match(proposals.frame, centres, _MATCH_MARGIN_M)
    # The last class is the background, which gets the probability that an object does not.
    scores = truth.scores[rows] * is_object
    wanted = functional.one_hot(truth.classes[rows], outputs.logits.shape[1]) * scores[:, None]
    wanted[:, -1] = 1 - scores
    column, row = ((centres - grid.edge_m) / grid.cell_m).clamp(0, grid.cells - 1).long().T
    carries_loss = is_object | truth.loss_mask[proposals.frame, row, column]
    class_loss = functional.cross_entropy(outputs.logits, wanted, reduction="none")
    targets = box_coding.encode(truth.boxes.take(rows), proposals.boxes)
    box_loss = compute_box_loss(outputs.values, targets * is_object[:, None])
    return (class_loss * carries_loss).sum() + (box_loss * is_object).sum()
