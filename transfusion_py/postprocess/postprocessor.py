"""Runs one frame from the network's outputs to its final boxes."""

from dataclasses import replace

import numpy as np

from transfusion_py.config import Config
from transfusion_py.geometry.boxes import Boxes, Label
from transfusion_py.postprocess.decode import Tensor, decode
from transfusion_py.postprocess.nms import circle_nms, iou_nms
from transfusion_py.postprocess.remap import remap, remapping_rules

# What the C++ node uses when a threshold is 0.
_FALLBACK_SCORE, _FALLBACK_CIRCLE_M = 0.2, 0.5


class Postprocessor:
    """Decodes, filters, sorts, removes duplicates twice and remaps."""

    def __init__(self, config: Config) -> None:
        self._config = config
        compat = config.autoware_compat
        self._score_threshold = np.float32(config.score_threshold or compat * _FALLBACK_SCORE)
        self._circle = np.float32(config.circle_nms_dist_threshold or compat * _FALLBACK_CIRCLE_M)
        self._grid = np.array(config.point_cloud_range[:2] + config.voxel_size[:2], np.float32)
        self._yaw_thresholds = np.array(config.yaw_norm_thresholds, np.float32)
        self._rules = remapping_rules(config)
        # A class with an unknown name, or with none, is UNKNOWN.
        labels = [Label.__members__.get(name, Label.UNKNOWN) for name in config.class_names]
        self._labels = np.array(labels + [Label.UNKNOWN] * len(self._yaw_thresholds), np.uint8)

    def __call__(self, cls_score0: Tensor, bbox_pred0: Tensor, dir_cls_pred0: Tensor) -> Boxes:
        """Take the three tensors by their names. Boxes come in falling score."""
        tensors = [
            np.ascontiguousarray(t[0], np.float32) for t in (cls_score0, bbox_pred0, dir_cls_pred0)
        ]
        classes, proposals = tensors[0].shape
        fits = tensors[1].shape == (8, proposals) and tensors[2].shape == (2, proposals)
        if not (fits and 0 < classes <= len(self._yaw_thresholds)):
            raise ValueError(
                f"Tensors of the shapes {[t.shape for t in tensors]} cannot be decoded."
            )
        geometry, scores = np.empty((proposals, 7)), np.empty(proposals)
        best = np.empty(proposals, np.int64)
        thresholds = self._yaw_thresholds, self._score_threshold
        count = decode(
            tensors[0], tensors[1], tensors[2], self._grid, *thresholds, geometry, best, scores
        )

        order = np.argsort(-scores[:count], kind="stable")
        order = order[circle_nms(geometry[order], self._circle)]
        limits = self._config.iou_nms_search_distance_2d, self._config.iou_nms_threshold
        order = order[iou_nms(geometry[order], self._labels[best[order]], *limits)]
        boxes = Boxes.of(geometry[order], self._labels[best[order]], scores[order])
        return replace(boxes, labels=remap(boxes.geometry, boxes.labels, self._rules))
