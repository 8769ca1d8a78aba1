"""Runs one frame from the network's outputs to its final boxes."""

from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from transfusion_py.config import Config
from transfusion_py.geometry.boxes import GEOMETRY, Boxes, Label
from transfusion_py.network.spec import BOX_VALUES, DIRECTION_VALUES
from transfusion_py.postprocess.box_decoder import Tensor, decode
from transfusion_py.postprocess.nms import circle_nms, iou_nms
from transfusion_py.postprocess.remap import remap, remapping_rules

# What the C++ node uses when a threshold is 0.
_FALLBACK_SCORE, _FALLBACK_CIRCLE_M = 0.2, 0.5


class Postprocessor:
    """Decodes, filters, sorts, removes duplicates twice and remaps."""

    def __init__(self, config: Config) -> None:
        self._config = config
        score, circle = config.score_threshold, config.circle_nms_dist_threshold
        if config.autoware_compat:
            score, circle = score or _FALLBACK_SCORE, circle or _FALLBACK_CIRCLE_M
        self._circle = np.float32(circle)
        self._grid = np.array(config.point_cloud_range[:2] + config.voxel_size[:2], np.float32)
        self._yaw_thresholds = np.array(config.yaw_norm_thresholds, np.float32)
        labels = _labels_of_classes(config)
        self._labels = np.array(labels, np.uint8)
        self._distances = np.array(config.distance_bin_upper_limits, np.float64)
        self._score_thresholds = _score_table(labels, score, config)
        self._rules = remapping_rules(config)

    def __call__(self, cls_score0: Tensor, bbox_pred0: Tensor, dir_cls_pred0: Tensor) -> Boxes:
        """Take the three tensors by their names. Boxes come in falling score."""
        config = self._config
        geometry, labels, scores = self._decoded(cls_score0, bbox_pred0, dir_cls_pred0)
        order = np.argsort(-scores, kind="stable")
        order = order[circle_nms(geometry[order], self._circle)]
        limits = config.iou_nms_search_distance_2d, config.iou_nms_threshold
        order = order[iou_nms(geometry[order], labels[order], *limits)]
        boxes = Boxes.from_arrays(geometry[order], labels[order], scores[order])
        return replace(boxes, labels=remap(boxes.geometry, boxes.labels, self._rules))

    def _decoded(self, *outputs: Tensor) -> tuple[NDArray[Any], NDArray[Any], NDArray[Any]]:
        """Geometry, labels and scores of the proposals that pass the thresholds."""
        class_scores, regressions, directions = (
            np.ascontiguousarray(t[0], np.float32) for t in outputs
        )
        classes, proposals = class_scores.shape
        right = (BOX_VALUES, proposals), (DIRECTION_VALUES, proposals)
        if (regressions.shape, directions.shape) != right or not 0 < classes <= len(self._labels):
            raise ValueError(
                f"Tensors of the shapes {[t.shape for t in outputs]} cannot be decoded."
            )
        geometry, scores = np.empty((proposals, len(GEOMETRY))), np.empty(proposals)
        best = np.empty(proposals, np.int64)
        thresholds = self._yaw_thresholds, self._distances, self._score_thresholds
        count = decode(
            class_scores, regressions, directions, self._grid, *thresholds, geometry, best, scores
        )
        return geometry[:count], self._labels[best[:count]], scores[:count]


def _labels_of_classes(config: Config) -> list[Label]:
    """A label for each yaw threshold. A class with an unknown name, or with none, is UNKNOWN."""
    classes = len(config.yaw_norm_thresholds)
    names = [*config.class_names, *[""] * classes][:classes]
    return [Label.__members__.get(name, Label.UNKNOWN) for name in names]


def _score_table(labels: list[Label], score_threshold: float, config: Config) -> Tensor:
    """A row for each class, with a threshold for each distance and one for beyond the last."""
    table = np.full((len(labels), len(config.distance_bin_upper_limits) + 1), score_threshold)
    for row, label in zip(table, labels, strict=True):
        if own := config.class_scores.get(label.name):
            row[:] = *own, np.inf
    return table.astype(np.float32)
