"""Scores JSON Lines frames with nuscenes-devkit's own functions."""

import math
from collections import defaultdict
from statistics import fmean

import numpy as np
from nuscenes.eval.common.config import config_factory
from nuscenes.eval.common.data_classes import EvalBoxes
from nuscenes.eval.common.utils import center_distance
from nuscenes.eval.detection.algo import accumulate, calc_ap, calc_tp
from nuscenes.eval.detection.data_classes import DetectionBox
from nuscenes.eval.tracking.algo import TrackingEvaluation
from nuscenes.eval.tracking.data_classes import TrackingBox


def eval_boxes(frames):
    boxes = EvalBoxes()
    for frame in frames:
        token = str(frame["stamp_ns"])
        boxes.add_boxes(token, [_box(token, item) for item in frame["objects"]])
    return boxes


def _box(token, item):
    return DetectionBox(
        token,
        (item["x"], item["y"], item["z"]),
        (item["width"], item["length"], item["height"]),
        (math.cos(item["yaw"] / 2), 0, 0, math.sin(item["yaw"] / 2)),
        detection_name=item["label"].lower(),
        detection_score=float(item.get("score", -1)),
    )


def figures(found, truth, label):
    curves = {
        d: accumulate(truth, found, label.lower(), center_distance, d) for d in (0.5, 1.0, 2.0, 4.0)
    }
    errors = {
        "translation_error": "trans_err",
        "scale_error": "scale_err",
        "orientation_error": "orient_err",
    }
    return {
        "AP": sum(calc_ap(curve, 0.1, 0.1) for curve in curves.values()) / 4,
        **{ours: calc_tp(curves[2.0], 0.1, theirs) for ours, theirs in errors.items()},
    }


def amota(found, truth, label):
    """The devkit's loader gives each box its track's mean score, so that is done here too."""
    scores = defaultdict(list)
    for item in (item for frame in found for item in frame["objects"]):
        scores[item["id"]].append(item["score"])
    config = config_factory("tracking_nips_2019")

    def tracks(frames):
        def tracking_box(item):
            return TrackingBox(
                translation=(item["x"], item["y"], item["z"]),
                tracking_id=str(item["id"]),
                tracking_name=item["label"].lower(),
                tracking_score=fmean(scores[item["id"]]) if "score" in item else -1.0,
            )

        return {"scene": {f["stamp_ns"]: list(map(tracking_box, f["objects"])) for f in frames}}

    settings = config.dist_th_tp, config.min_recall, config.num_thresholds, config.metric_worst
    evaluation = TrackingEvaluation(
        tracks(truth), tracks(found), label.lower(), center_distance, *settings, verbose=False
    )
    return np.nan_to_num(evaluation.accumulate().motar).mean()
