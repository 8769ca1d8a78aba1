"""Gives each frame of ground truth its detections, and counts the frames that have none."""

import logging
from collections import Counter
from collections.abc import Iterable
from itertools import groupby
from typing import NamedTuple

from transfusion_py.errors import InputError, PoseError
from transfusion_py.geometry.boxes import BoxesAtStamp
from transfusion_py.offline.evaluation.alignment import in_one_frame
from transfusion_py.offline.evaluation.detection_sets import DetectionSet
from transfusion_py.offline.evaluation.frame_matcher import FrameMatcher

log = logging.getLogger(__name__)


class Pair(NamedTuple):
    """Two sets' frames of one moment, with their boxes in one frame of reference."""

    first: BoxesAtStamp  # detections, or A
    second: BoxesAtStamp  # ground truth, or B
    sets: tuple[DetectionSet, DetectionSet]
    number: int = 0  # of the second, in its set


def split_by_recording(pairs: Iterable[Pair]) -> list[list[Pair]]:
    """Split pairs that follow each other in time into one list for each recording."""
    return [list(recording) for _, recording in groupby(pairs, lambda pair: pair.sets)]


def pair_frames(detections: DetectionSet, truth: DetectionSet, counts: Counter[str]) -> list[Pair]:
    """The frames of ground truth that have detections. `counts` learns what became of all frames."""
    find, sets = FrameMatcher(detections.frames), (detections, truth)
    partners = [
        find(frame.stamp_ns, frame.file) if frame.status == "ok" else None for frame in truth.frames
    ]
    pairs, failure = [], None
    for number, (frame, partner) in enumerate(zip(truth.frames, partners, strict=True)):
        if partner is not None:
            try:
                pairs.append(
                    Pair(*in_one_frame(detections.frames[partner], frame, sets), sets, number)
                )
            except PoseError as error:
                counts["without_pose"] += 1
                failure = error
    by_name = any(find.goes_by_name(frame.file) for frame in truth.frames)
    if not pairs:
        raise InputError(_why_no_pairs(detections, truth, failure, by_name))
    is_in_sensor_frame = detections.detector_frames.network_from_output is not None
    names_frame = truth.is_in_cloud_frame or any(frame.frame_id for frame in truth.frames)
    if is_in_sensor_frame and not names_frame:
        log.warning(
            "%s names no frame, so its boxes are taken to be in the sensor's, as those of %s are. "
            "If they stand on level ground, detect with -p model_frame_id:=base_link.",
            truth.name,
            detections.name,
        )
    counts["paired"] += len(pairs)
    counts["skipped_by_detector"] += sum(pair.first.status != "ok" for pair in pairs)
    counts["only_truth"] += partners.count(None)
    counts["only_detections"] += len(detections.frames) - len(set(partners) - {None})
    counts["not_asked"] += _not_asked(detections, truth, partners, by_name)
    return pairs


def _why_no_pairs(
    detections: DetectionSet, truth: DetectionSet, failure: PoseError | None, by_name: bool
) -> str:
    if failure:
        return (
            f"The boxes of {detections.name} and {truth.name} are in different frames. {failure} "
            "Use a bag that holds /tf, or detect with model_frame_id."
        )
    if by_name:
        ours, true = (next(f.file for f in one.frames if f.file) for one in (detections, truth))
        return (
            f"No file is in both {detections.name}, which has {ours}, and {truth.name}, which has "
            f"{true}. Are they of the same recording? To pair by stamp, remove the key 'file'."
        )
    return (
        f"No frames lie within 75 ms of each other: {detections.span}, and {truth.span}. "
        "Are they of the same recording?"
    )


def _not_asked(
    detections: DetectionSet, truth: DetectionSet, partners: list[int | None], by_name: bool
) -> int:
    """The unpaired frames that the run left out on purpose, or that are no ground truth."""
    if by_name:  # their stamps need not agree, so their order stands for time
        times = list(range(len(partners)))
        paired = [time for time in times if partners[time] is not None]
        first, last = paired[0], paired[-1]
    else:
        times = [frame.stamp_ns for frame in truth.frames]
        first, last = detections.frames[0].stamp_ns, detections.frames[-1].stamp_ns
    unpaired = [
        time
        for time, frame, partner in zip(times, truth.frames, partners, strict=True)
        if partner is None and frame.status == "ok"
    ]
    before, after = sum(time < first for time in unpaired), sum(time > last for time in unpaired)

    settings, left_out = detections.record.get("settings", {}), 0
    stride = settings["stride"] if isinstance(settings.get("stride"), int) else 1
    if settings.get("start_s"):
        left_out += before
    if stride > 1:
        left_out += len(unpaired) - before - after
    left_out += after if settings.get("duration_s") is not None else min(after, stride - 1)
    lost_since = max(detections.record.get("frames", 0) - len(detections.frames), 0)
    return max(left_out - lost_since, 0) + sum(frame.status != "ok" for frame in truth.frames)
