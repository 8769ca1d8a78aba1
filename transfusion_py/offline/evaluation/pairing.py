"""Gives each truth frame its detections, and keeps the boxes that are to be scored."""

import logging
from bisect import bisect_left
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from transfusion_py.errors import InputError, PoseError
from transfusion_py.geometry import transforms
from transfusion_py.geometry.boxes import UNCOUNTED, Boxes, Frame
from transfusion_py.offline.evaluation.metrics import Metric
from transfusion_py.offline.evaluation.sides import Side, in_one_frame

log = logging.getLogger(__name__)

TOLERANCE_NS = 75_000_000


class Pair(NamedTuple):
    """Two sides' frames of one moment, with their boxes in one frame of reference."""

    first: Frame  # detections, or A
    second: Frame  # truth, or B
    sides: tuple[Side, Side]


@dataclass(frozen=True)
class Limits:
    """The user's choice of what to score."""

    max_range: float | None = None
    min_points: int = 0


def nearest(stamps: Sequence[int], stamp: int, tolerance_ns: int) -> int | None:
    """The index of the sorted stamp that is nearest, if one is near enough."""
    after = bisect_left(stamps, stamp)
    near = [
        i
        for i in (after - 1, after)
        if 0 <= i < len(stamps) and abs(stamps[i] - stamp) <= tolerance_ns
    ]
    return min(near, key=lambda i: abs(stamps[i] - stamp), default=None)


def pair_frames(detections: Side, truth: Side, counts: Counter[str]) -> list[Pair]:
    """The truth frames that have detections. `counts` learns what became of all frames."""
    stamps, sides = [frame.stamp_ns for frame in detections.frames], (detections, truth)
    pairs, used, failure = [], set(), None
    for frame in truth.frames:
        i = nearest(stamps, frame.stamp_ns, TOLERANCE_NS) if frame.status == "ok" else None
        if i is None:
            counts["only_truth"] += 1
            continue
        while i in used and stamps[i + 1 : i + 2] == [stamps[i]]:  # a looping bag repeats stamps
            i += 1
        used.add(i)
        try:
            pairs.append(Pair(*in_one_frame(detections.frames[i], frame, sides), sides))
        except PoseError as error:
            counts["without_pose"] += 1
            failure = error
    if failure and not pairs:
        raise InputError(
            f"The boxes of {detections.name} and {truth.name} are in different frames. {failure} "
            "Use a bag that holds /tf, or detect with model_frame_id."
        )
    if not pairs:
        raise InputError(
            f"No frames lie within 75 ms of each other: {detections.span}, and {truth.span}. "
            "Are they of the same recording?"
        )
    counts["paired"] += len(pairs)
    counts["skipped_by_detector"] += sum(pair.first.status != "ok" for pair in pairs)
    counts["only_detections"] += len(stamps) - len(used)
    return pairs


def limited(pair: Pair, metric: Metric, limits: Limits) -> Pair:
    """The pair with only the boxes that count. A skipped frame has no detections."""
    (found, truth), (detector, labels) = (pair.first.boxes, pair.second.boxes), pair.sides
    least = max(limits.min_points, metric.least_points)
    truth = truth[(truth.points >= least) | (truth.points == UNCOUNTED)]
    if pair.first.status != "ok":
        found = Boxes.of()
    elif labels.data_set:
        found = labels.data_set.labelled_part(found)
    found, truth = (_in_range(boxes, detector, metric, limits) for boxes in (found, truth))
    if metric.most_detections and len(found) > metric.most_detections:
        found = found[np.sort(np.argsort(-found.scores, kind="stable")[: metric.most_detections])]
    return pair._replace(
        first=replace(pair.first, boxes=found), second=replace(pair.second, boxes=truth)
    )


def _in_range(boxes: Boxes, detector: Side, metric: Metric, limits: Limits) -> Boxes:
    keep = boxes.ranges < (
        metric.ranges[boxes.labels] if limits.max_range is None else limits.max_range
    )
    if config := detector.config:
        seen = boxes.moved(transforms.from_euler(*config.mount)) if config.mount else boxes
        places, grid = seen.geometry[:, :2], config.point_cloud_range
        keep &= ((places > grid[:2]) & (places < grid[3:5])).all(axis=1)
    return boxes[keep]
