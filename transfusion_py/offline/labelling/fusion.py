"""Fuses the boxes from several views of one cloud, as weighted box fusion does.

A view is a mirrored, rotated or scaled copy of the cloud: see views.py.
"""

from collections.abc import Callable, Sequence

import numpy as np
from numba import boolean, float64, int64
from numpy.typing import NDArray

from transfusion_py.geometry.boxes import LENGTH, YAW, Boxes, Label, X, Y
from transfusion_py.geometry.overlap import iou_2d
from transfusion_py.kernels.jit import kernel, reads
from transfusion_py.postprocess.postprocessor import WEAK_SCORE

Values = NDArray[np.float64]
Indices = NDArray[np.int64]

# Two views show the same object if the centres are this close, or if the boxes overlap this much.
_SAME_CENTRE_M = 0.5
_SAME_CENTRE_PER_LENGTH = 0.15
_SAME_OBJECT_IOU = 0.3


def is_small_class(labels: NDArray[np.uint8]) -> NDArray[np.bool_]:
    """Return which labels are people or riders. Detectors confuse these with each other."""
    return labels >= Label.MOTORCYCLE


def fuse_views(views: Sequence[Boxes], count_views: Callable[[Values], Indices]) -> Boxes:
    """Return one box for each object, best first. The views' boxes must be in one frame.

    Its score is the mean over the views that could have seen it, so a view that missed it counts
    as 0. `count_views` tells how many these are, for N x 3 centres.
    """
    boxes = Boxes.concatenate(views)
    order = np.argsort(-boxes.scores, kind="stable")
    view_numbers = np.repeat(np.arange(len(views)), [len(view) for view in views])[order]
    boxes = boxes[order]
    leaders = _group_boxes(boxes.geometry, is_small_class(boxes.labels), view_numbers, len(views))
    best, groups = np.unique(leaders, return_inverse=True)

    def add_up(values: Values) -> Values:
        return np.bincount(groups, boxes.scores * values, len(best)).astype(np.float64)

    totals = add_up(np.ones(len(boxes)))
    geometry = np.column_stack([add_up(column) for column in boxes.geometry.T]) / totals[:, None]
    # The axis is averaged over doubled angles, so that opposite headings agree. A vote then decides
    # which end is the front.
    axes = np.arctan2(add_up(np.sin(2 * boxes.yaws)), add_up(np.cos(2 * boxes.yaws))) / 2
    geometry[:, YAW] = axes + np.pi * (add_up(np.cos(boxes.yaws - axes[groups])) < 0)
    labels = np.argmax([add_up(boxes.labels == label) for label in Label], axis=0)
    view_counts = np.maximum(count_views(geometry[:, :LENGTH]), np.bincount(groups))
    fused = Boxes.from_arrays(geometry, labels, totals / view_counts)
    order = np.argsort(-fused.scores, kind="stable")
    return fused[order[fused.scores[order] > WEAK_SCORE]]


@kernel(reads(float64, 2), reads(boolean), reads(int64), int64)
def _group_boxes(
    geometry: Values, is_small: NDArray[np.bool_], views: Indices, view_count: int
) -> Indices:
    """Return for each box the index of its leader: the best box of the same object.

    The boxes must be sorted, best first. From every other view, a leader takes the nearest box that
    matches it.
    """
    leaders = np.full(len(geometry), -1)
    nearest, gaps = np.empty(view_count, np.int64), np.empty(view_count)
    for i in range(len(geometry)):
        if leaders[i] >= 0:
            continue
        leaders[i] = i
        for view in range(view_count):
            nearest[view], gaps[view] = i, (geometry[i, LENGTH] + 1) ** 2
        near = (_SAME_CENTRE_M + _SAME_CENTRE_PER_LENGTH * geometry[i, LENGTH]) ** 2
        for j in range(i + 1, len(geometry)):
            gap = (geometry[j, X] - geometry[i, X]) ** 2 + (geometry[j, Y] - geometry[i, Y]) ** 2
            if gap >= gaps[views[j]] or leaders[j] >= 0 or views[j] == views[i]:
                continue
            is_same_place = gap < near or iou_2d(geometry[i], geometry[j]) > _SAME_OBJECT_IOU
            if is_same_place and is_small[i] == is_small[j]:
                nearest[views[j]], gaps[views[j]] = j, gap
        for member in nearest:
            leaders[member] = i
    return leaders
