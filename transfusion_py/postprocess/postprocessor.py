"""Turns one frame's network outputs into its final boxes, in float32 as the C++ node does.

Both of Autoware's kinds of non-maximum suppression (NMS) take the boxes sorted with the best first.
A box can only remove boxes that come after it.
"""

from dataclasses import replace

import numpy as np
from numba import float32, float64, int64, uint8
from numpy.typing import NDArray

from transfusion_py.config import Config
from transfusion_py.geometry import Floats, Values
from transfusion_py.geometry.boxes import GEOMETRY, LENGTH, YAW, Boxes, Label, X, Y
from transfusion_py.geometry.overlap import iou_2d
from transfusion_py.kernels.jit import kernel, reads, writes
from transfusion_py.kernels.simd import fma
from transfusion_py.network.spec import BOX_VALUES, DIRECTION_VALUES, OUTPUT_STRIDE
from transfusion_py.postprocess.score_thresholds import (
    ScoreThresholds,
    build_remapping_rules,
    remap,
)

# A box below the user's threshold is still of use to a tracker, down to this score.
WEAK_SCORE = 0.02

_FALLBACK_CIRCLE_M = 0.5  # what the C++ node uses when `circle_nms_dist_threshold` is 0

# A proposal beyond these limits is a numerical error. It is dropped, like one that holds NaN.
MAX_SIZE_M = 100.0
MAX_DISTANCE_M = 10_000.0


_PEDESTRIAN = int(Label.PEDESTRIAN)


class Postprocessor:
    """Decodes proposals, applies the thresholds, removes duplicates and remaps labels by size."""

    def __init__(self, config: Config) -> None:
        self._config = config
        circle = config.circle_nms_dist_threshold
        if config.autoware_compat:
            circle = circle or _FALLBACK_CIRCLE_M
        self._circle = np.float32(circle)
        self._grid = np.array(config.point_cloud_range[:2] + config.voxel_size[:2], np.float32)
        self._yaw_thresholds = np.array(config.yaw_norm_thresholds, np.float32)
        self._labels = np.array(_list_class_labels(config), np.uint8)
        self._thresholds = ScoreThresholds(config)
        self._class_thresholds = self._thresholds.table[self._labels]
        self._rules = build_remapping_rules(config)

    def __call__(self, class_scores: Floats, regressions: Floats, directions: Floats, /) -> Boxes:
        """Return the detections in the network's frame, with the highest score first.

        The arguments are the network's outputs, as `spec.unpack_outputs` gives them.
        """
        boxes = self._decode(self._class_thresholds, class_scores, regressions, directions)
        return self._suppress_and_remap(boxes, np.argsort(-boxes.scores, kind="stable"))

    def find_candidates(
        self, class_scores: Floats, regressions: Floats, directions: Floats, /
    ) -> Boxes:
        """Return what a tracker gets: the detections, followed by the weak boxes.

        A weak box misses the user's threshold, but scores above WEAK_SCORE. It never removes a
        detection as its duplicate, even where its own class has the higher threshold.
        """
        thresholds = np.minimum(self._class_thresholds, np.float32(WEAK_SCORE))
        boxes = self._decode(thresholds, class_scores, regressions, directions)
        is_weak = ~self._thresholds.find_passing(boxes)
        return self._suppress_and_remap(boxes, np.lexsort((-boxes.scores, is_weak)))

    def _decode(self, score_thresholds: Floats, *outputs: Floats) -> Boxes:
        """Return the proposals that pass these thresholds, which have a row for each class."""
        class_scores, regressions, directions = (
            np.ascontiguousarray(tensor[0], np.float32) for tensor in outputs
        )
        classes, proposals = class_scores.shape
        shapes = (BOX_VALUES, proposals), (DIRECTION_VALUES, proposals)
        if (regressions.shape, directions.shape) != shapes or not 0 < classes <= len(self._labels):
            raise ValueError(
                f"Tensors of the shapes {[tensor.shape for tensor in outputs]} cannot be decoded. "
                f"They need 1 to {len(self._labels)}, {BOX_VALUES} and {DIRECTION_VALUES} rows, "
                "and a column for each proposal."
            )
        geometry, scores = np.empty((proposals, len(GEOMETRY))), np.empty(proposals)
        best = np.empty(proposals, np.int64)
        thresholds = self._yaw_thresholds, self._thresholds.distances, score_thresholds
        count = decode_proposals(
            class_scores, regressions, directions, self._grid, *thresholds, geometry, best, scores
        )
        return Boxes.from_arrays(geometry[:count], self._labels[best[:count]], scores[:count])

    def _suppress_and_remap(self, boxes: Boxes, order: NDArray[np.int64]) -> Boxes:
        """Remove each box that duplicates one before it in `order`, and remap the labels."""
        order = order[circle_nms(boxes.geometry[order], self._circle)]
        limits = self._config.iou_nms_search_distance_2d, self._config.iou_nms_threshold
        kept = boxes[order[iou_nms(boxes.geometry[order], boxes.labels[order], *limits)]]
        return replace(kept, labels=remap(kept.geometry, kept.labels, self._rules))


def _list_class_labels(config: Config) -> list[Label]:
    """Return the label of each class of the network. An unknown or missing name gives UNKNOWN."""
    classes = len(config.yaw_norm_thresholds)
    names = [*config.class_names, *[""] * classes][:classes]
    return [Label.__members__.get(name, Label.UNKNOWN) for name in names]


@kernel(
    reads(float32, 2),
    reads(float32, 2),
    reads(float32, 2),
    reads(float32),
    reads(float32),
    reads(float64),
    reads(float32, 2),
    writes(float64, 2),
    writes(int64),
    writes(float64),
)
def decode_proposals(
    class_scores: Floats,
    regressions: Floats,
    directions: Floats,
    grid: Floats,
    yaw_norm_thresholds: Floats,
    distances: NDArray[np.float64],
    score_thresholds: Floats,
    geometry: NDArray[np.float64],
    classes: NDArray[np.int64],
    scores: NDArray[np.float64],
) -> int:
    """Decode the proposals that pass the thresholds, and return how many there are.

    They are written to `geometry`, `classes` and `scores`, in the proposals' order. `grid` is the
    minimum x and y of the range, then the pillar's size in x and y. `score_thresholds` has a row
    for each class, and a column for each of the `distances` and one for beyond the last. exp and
    atan2 are computed in float64 and rounded, so that every machine gets the same bits.
    """
    count = 0
    for p in range(class_scores.shape[1]):
        best = 0
        for k in range(1, len(class_scores)):
            if class_scores[k, p] > class_scores[best, p]:
                best = k
        score, sin, cos = class_scores[best, p], directions[0, p], directions[1, p]
        norm = np.sqrt(fma(sin, sin, cos * cos))
        if not (0 < score < np.inf and yaw_norm_thresholds[best] <= norm < np.inf):
            continue
        sane = np.True_
        for axis in range(3):
            centre = regressions[axis, p]
            if axis < 2:
                centre = fma(centre * np.float32(OUTPUT_STRIDE), grid[2 + axis], grid[axis])
            size = np.float32(np.exp(np.float64(regressions[LENGTH + axis, p])))
            geometry[count, axis], geometry[count, LENGTH + axis] = centre, size
            sane &= (abs(centre) <= MAX_DISTANCE_M) & (size > 0) & (size <= MAX_SIZE_M)
        geometry[count, YAW] = np.float32(np.arctan2(np.float64(sin), np.float64(cos)))
        classes[count], scores[count] = best, score
        band, distance = 0, np.hypot(geometry[count, X], geometry[count, Y])
        for limit in distances:
            band += limit <= distance
        if sane and score > score_thresholds[best, band]:
            count += 1
    return count


@kernel(reads(float64, 2), float32)
def circle_nms(geometry: Values, distance: np.float32) -> NDArray[np.bool_]:
    """Return a mask of the boxes that have no better, kept box of any class within the distance."""
    keep = np.ones(len(geometry), np.bool_)
    x, y = geometry[:, X].astype(np.float32), geometry[:, Y].astype(np.float32)
    for i in range(len(geometry)):
        if keep[i]:
            for j in range(i + 1, len(geometry)):
                dx, dy = x[j] - x[i], y[j] - y[i]
                if dx * dx + dy * dy < distance * distance:
                    keep[j] = False
    return keep


@kernel(reads(float64, 2), reads(uint8), float64, float64)
def iou_nms(
    geometry: Values, labels: NDArray[np.uint8], search_distance: float, threshold: float
) -> NDArray[np.bool_]:
    """Return a mask of the boxes that overlap no better box by more than the threshold.

    This is not greedy: a box that was removed still removes others. A pedestrian is compared
    with pedestrians only.
    """
    keep = np.ones(len(geometry), np.bool_)
    for i in range(len(geometry)):
        for j in range(i):
            dx, dy = geometry[j, X] - geometry[i, X], geometry[j, Y] - geometry[i, Y]
            if (
                dx * dx + dy * dy <= search_distance * search_distance
                and (labels[i] == _PEDESTRIAN) == (labels[j] == _PEDESTRIAN)
                and iou_2d(geometry[i], geometry[j]) > threshold
            ):
                keep[i] = False
                break
    return keep
