"""The loss of the dense network's second stage."""

from torch import Tensor
from torch.nn import functional

from transfusion_py.offline.training.legacy import box_coding
from transfusion_py.offline.training.legacy.grid import Grid
from transfusion_py.offline.training.legacy.ground_truth import GroundTruth
from transfusion_py.offline.training.legacy.proposals import HeadOutputs, Proposals
from transfusion_py.offline.training.network import compute_box_loss

_MATCH_MARGIN_M = 0.3  # a proposal belongs to the object whose box, grown by this, holds its centre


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
