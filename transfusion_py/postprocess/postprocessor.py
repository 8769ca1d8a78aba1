"""Turns one frame's network outputs into its final boxes."""

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from transfusion_py.config import Config
from transfusion_py.geometry.boxes import GEOMETRY, Boxes, Label
from transfusion_py.network.spec import BOX_VALUES, DIRECTION_VALUES
from transfusion_py.postprocess.box_decoder import Tensor, decode_proposals
from transfusion_py.postprocess.nms import circle_nms, iou_nms
from transfusion_py.postprocess.remap import build_remapping_rules, remap
from transfusion_py.postprocess.score_thresholds import ScoreThresholds

# A box below the user's threshold is still of use to a tracker, down to this score.
WEAK_SCORE = 0.02

_FALLBACK_CIRCLE_M = 0.5  # what the C++ node uses when `circle_nms_dist_threshold` is 0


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

    def __call__(self, class_scores: Tensor, regressions: Tensor, directions: Tensor, /) -> Boxes:
        """Return the detections in the network's frame, with the highest score first.

        The arguments are the network's outputs, as `spec.unpack_outputs` gives them.
        """
        boxes = self._decode(self._class_thresholds, class_scores, regressions, directions)
        return self._suppress_and_remap(boxes, np.argsort(-boxes.scores, kind="stable"))

    def find_candidates(
        self, class_scores: Tensor, regressions: Tensor, directions: Tensor, /
    ) -> Boxes:
        """Return what a tracker gets: the detections, followed by the weak boxes.

        A weak box misses the user's threshold, but scores above WEAK_SCORE. It never removes a
        detection as its duplicate, even where its own class has the higher threshold.
        """
        thresholds = np.minimum(self._class_thresholds, np.float32(WEAK_SCORE))
        boxes = self._decode(thresholds, class_scores, regressions, directions)
        is_weak = ~self._thresholds.find_passing(boxes)
        return self._suppress_and_remap(boxes, np.lexsort((-boxes.scores, is_weak)))

    def _decode(self, score_thresholds: Tensor, *outputs: Tensor) -> Boxes:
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
