"""Test-time augmentation: detects in views, which are mirrored and rotated copies of a cloud.

The views' boxes are fused, as in weighted box fusion.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from numba import boolean, float64, int64
from numpy.typing import NDArray

from transfusion_py.detector import Detector, load_runner
from transfusion_py.geometry import Indices, Points, Values, transforms
from transfusion_py.geometry.boxes import LENGTH, YAW, Boxes, Label, X, Y
from transfusion_py.geometry.overlap import iou_2d
from transfusion_py.geometry.transforms import Transform
from transfusion_py.kernels.jit import kernel, reads
from transfusion_py.network.spec import unpack_outputs
from transfusion_py.offline.labelling.scene import is_small_class
from transfusion_py.postprocess.postprocessor import WEAK_SCORE, Postprocessor
from transfusion_py.preprocess.densify import DensifiedCloud
from transfusion_py.preprocess.frame_stats import find_skip_reason
from transfusion_py.preprocessor import shuffle_and_voxelize

# Two views show the same object if the centres are this close, or if the boxes overlap this much.
_SAME_CENTRE_M = 0.5
_SAME_CENTRE_PER_LENGTH = 0.15
_SAME_OBJECT_IOU = 0.3


class View(NamedTuple):
    """One augmentation: an optional left-right mirroring, a rotation about z, and a scaling."""

    mirrored: bool
    turn_deg: float
    scale: float

    @property
    def view_from_network(self) -> Transform:
        """The 4 x 4 transform that makes the view."""
        stretch = np.diag([self.scale, -self.scale if self.mirrored else self.scale, self.scale, 1])
        return transforms.from_euler(yaw=self.turn_deg) @ stretch


# The first view is the unchanged cloud. The uneven angles put the points into other pillars, but
# keep a street nearly parallel to an axis, as in most models' training data.
VIEWS = (
    View(False, 0, 1.0),
    View(True, 187, 1.0),
    View(True, -11, 1.04),
    View(False, 166, 0.96),
    View(False, 19, 1.04),
    View(True, 23, 0.96),
)


class ViewDetector:
    """Runs a detector's network on the other views of a cloud, and fuses the boxes of all views."""

    def __init__(self, detector: Detector, views: Sequence[View] = VIEWS) -> None:
        self._config, self._views = detector.config, views
        self._runner = load_runner(
            detector.model, self._config, reuse_buffers=True, network=detector.network
        )
        self._postprocess = Postprocessor(self._config)

    def detect(self, points: Points, first_view: Boxes) -> Boxes:
        """Return the fused boxes of all views, the weak ones included, in the network's frame.

        `points` are the frame's densified rows, so every view has the past sweeps too.
        `first_view` are the boxes that were found in the cloud as it is.
        """
        found = {self._views[0]: first_view}
        for view in self._views[1:]:
            if (boxes := self._detect_in_view(points, view)) is not None:
                found[view] = boxes
        return fuse_views(
            list(found.values()), lambda centres: self._count_views(centres, [*found])
        )

    def _detect_in_view(self, points: Points, view: View) -> Boxes | None:
        """Return one view's boxes in the frame of `points`, or None if it must be skipped."""
        move = view.view_from_network
        cloud = DensifiedCloud.from_rows(points, move)
        pillars = shuffle_and_voxelize(
            self._runner.voxelize, cloud, self._config, self._config.sampling_offset
        )
        if find_skip_reason(cloud, pillars, self._config):
            return None
        outputs = unpack_outputs(self._runner.run(pillars).outputs)
        return self._postprocess.find_candidates(*outputs).transformed(np.linalg.inv(move))

    def _count_views(self, centres: NDArray[np.float64], views: list[View]) -> NDArray[np.int64]:
        """Count for each centre the views in which it lies on the network's grid."""
        min_xy, max_xy = np.reshape(self._config.point_cloud_range, (2, 3))[:, :2]
        positions = np.array([centres @ view.view_from_network[:2, :3].T for view in views])
        return np.asarray(((positions > min_xy) & (positions < max_xy)).all(axis=2).sum(axis=0))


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
