"""Gives each frame of ground truth its detections and its points, all in one level frame."""

import logging
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import groupby
from typing import NamedTuple

import numpy as np

from transfusion_py.errors import InputError, PoseError
from transfusion_py.geometry import Points, transforms
from transfusion_py.geometry.boxes import BoxesAtStamp
from transfusion_py.geometry.transforms import BASE_FRAME, Transform, strip_slash
from transfusion_py.offline.recordings.bag_source import WORLD_FRAMES
from transfusion_py.offline.recordings.detection_sets import DetectionSet
from transfusion_py.offline.recordings.frame_matcher import (
    FrameMatcher,
    check_stamps,
    is_paired_by_name,
)
from transfusion_py.offline.recordings.source import RecordedCloud
from transfusion_py.offline.replay.stored_boxes import (
    CloudInput,
    look_up_transform,
    open_clouds,
    replay_like,
)

log = logging.getLogger(__name__)


class Pair(NamedTuple):
    """The boxes of two sources at the same moment, transformed into one tf frame.

    Attributes:
        first: The detections, or detector A of a comparison.
        second: The ground truth, or detector B of a comparison.
        sets: The detection sets that `first` and `second` come from.
        number: The index of `second` in its set.
    """

    first: BoxesAtStamp
    second: BoxesAtStamp
    sets: tuple[DetectionSet, DetectionSet]
    number: int = 0


def split_by_recording(pairs: Iterable[Pair]) -> list[list[Pair]]:
    """Split the pairs of an evaluation into one list for each recording."""
    return [list(recording) for _, recording in groupby(pairs, lambda pair: pair.sets)]


def pair_frames(detections: DetectionSet, truth: DetectionSet, counts: Counter[str]) -> list[Pair]:
    """Return a pair for each frame of ground truth that has detections.

    Adds to `counts` how many frames were paired, skipped or unpaired. Raises InputError if no
    frame pairs, or if the stamps cannot be trusted.
    """
    check_stamps(truth, detections)
    matcher, sets = FrameMatcher(detections.frames), (detections, truth)
    partners = [
        matcher(frame.stamp_ns, frame.file) if frame.status == "ok" else None
        for frame in truth.frames
    ]
    pairs, pose_error = [], None
    for number, (frame, partner) in enumerate(zip(truth.frames, partners, strict=True)):
        if partner is not None:
            try:
                pairs.append(
                    Pair(*align_frames(detections.frames[partner], frame, sets), sets, number)
                )
            except PoseError as error:
                counts["without_pose"] += 1
                pose_error = error
    if not pairs:
        raise InputError(_explain_no_pairs(detections, truth, pose_error))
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
    counts["excused"] += _count_excused_frames(detections, truth, partners)
    return pairs


def _explain_no_pairs(
    detections: DetectionSet, truth: DetectionSet, pose_error: PoseError | None
) -> str:
    if pose_error:
        return (
            f"The boxes of {detections.name} and {truth.name} are in different frames. {pose_error} "
            "Use a bag that holds /tf, or detect with model_frame_id."
        )
    if is_paired_by_name(detections, truth):
        ours, true = (next(f.file for f in side.frames if f.file) for side in (detections, truth))
        return (
            f"No file is in both {detections.name}, which has {ours}, and {truth.name}, which has "
            f"{true}. Are they of the same recording? To pair by stamp, remove the key 'file'."
        )
    message = (
        f"No frames lie within 75 ms of each other: {detections.span}, and "
        f"{truth.span}. Are they of the same recording?"
    )
    if file := next((frame.file for frame in detections.frames if frame.file), None):
        message += (
            f" To pair by name, give each line of {truth.name} the key 'file', such as {file}."
        )
    return message


def _count_excused_frames(
    detections: DetectionSet, truth: DetectionSet, partners: list[int | None]
) -> int:
    """Count the unpaired frames that the run left out on purpose, or that hold no ground truth.

    The run record says whether `--start`, `--duration` or `--stride` was used.
    """
    if is_paired_by_name(detections, truth):
        # The stamps of the two sets need not agree, so the frame order is used as the time.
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
    removed_from_file = max(detections.record.get("frames", 0) - len(detections.frames), 0)
    return max(left_out - removed_from_file, 0) + sum(
        frame.status != "ok" for frame in truth.frames
    )


def align_frames(
    first: BoxesAtStamp, second: BoxesAtStamp, sets: tuple[DetectionSet, DetectionSet]
) -> tuple[BoxesAtStamp, BoxesAtStamp]:
    """Return both frames with their boxes in the tf frame in which the first set's network ran.

    Boxes without a frame id are assumed to be in the tf frame of the other set. Raises PoseError if
    the two tf frames differ, and neither tf nor a sensor mount links them.
    """
    if sets[1].is_in_cloud_frame:  # the run record names that frame, if the run had a mount
        second = replace(second, frame_id=str(sets[0].record.get("input", {}).get("frame_id", "")))
    first_id, second_id = (strip_slash(frame.frame_id) for frame in (first, second))
    first_id, second_id = first_id or second_id, second_id or first_id
    worlds = {*WORLD_FRAMES, *(s.config.densification_world_frame_id for s in sets if s.config)}
    target = next((name for name in (first_id, second_id) if name not in worlds), BASE_FRAME)
    if first_id != second_id:
        first, second = _move_to_frame(target, first, sets), _move_to_frame(target, second, sets)
    elif first_id != target:
        with suppress(PoseError):  # they match anyway, and only their ranges are wrong
            move = look_up_transform(sets, target, first_id, second.stamp_ns, clamp=True)
            first, second = (
                _apply_transform(first, target, move),
                _apply_transform(second, target, move),
            )
    frames = sets[0].detector_frames
    if (level := frames.network_from_output) is not None:
        first, second = (
            _apply_transform(f, frames.network_frame_id, level) for f in (first, second)
        )
    return first, second


def _move_to_frame(target: str, frame: BoxesAtStamp, sets: Sequence[DetectionSet]) -> BoxesAtStamp:
    source = strip_slash(frame.frame_id)
    if source == target:
        return frame
    return _apply_transform(frame, target, look_up_transform(sets, target, source, frame.stamp_ns))


def _apply_transform(frame: BoxesAtStamp, frame_id: str, transform: Transform) -> BoxesAtStamp:
    return replace(frame, frame_id=frame_id, boxes=frame.boxes.transformed(transform))


class _PairedClouds:
    """Selects each cloud that is nearer to a pair than any before it. `index` is that pair's."""

    def __init__(self, pairs: Sequence[Pair]) -> None:
        self._frames, self.index = [pair.first for pair in pairs], 0

    def select(self, clouds: Iterator[RecordedCloud]) -> Iterator[tuple[RecordedCloud, bool]]:
        """Yield each cloud up to the last that has a pair, and whether it is selected."""
        find_frame, gaps_ns = FrameMatcher(self._frames), dict[int, int]()
        for cloud in clouds:
            if (i := find_frame(cloud.stamp_ns, cloud.file)) is not None:
                gap_ns = abs(self._frames[i].stamp_ns - cloud.stamp_ns)
                gaps_ns[i], self.index = min(gap_ns, gaps_ns.get(i, gap_ns)), i
                yield cloud, gap_ns == gaps_ns[i]
            elif len(gaps_ns) == len(self._frames):
                return
            else:
                yield cloud, False


def load_pair_points(pairs: Sequence[Pair], clouds: CloudInput) -> dict[int, Points]:
    """Return the points of one recording's pairs, by a pair's index, where there is a cloud for it.

    Unless `clouds` does, the run record names the input. Raises
    InputError if that is unknown or cannot be read.
    """
    first, second = pairs[0].sets
    owner = first if first.record else second
    mount, points = first.detector_frames.network_from_cloud, {}
    with open_clouds(owner, clouds) as source:
        replay = replay_like(first, source, {"densification_num_past_frames": 0})
        replay.warns, selector = False, _PairedClouds(pairs)
        for step, prepared in replay.read_points(selector):
            cloud, pair, move = step.cloud, pairs[selector.index], mount
            frame_id = pair.first.frame_id or pair.second.frame_id or cloud.frame_id
            with suppress(PoseError):
                if move is None:
                    tf = source.get_tf(cloud, clamp=True)
                    move = tf.lookup(frame_id, cloud.frame_id, cloud.stamp_ns)
                if (levelled := prepared.frames.network_from_cloud) is not None:
                    move = move @ np.linalg.inv(levelled)
                points[selector.index] = transforms.apply(move, prepared.points)
    return points
