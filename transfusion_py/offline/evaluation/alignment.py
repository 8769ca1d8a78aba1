"""Brings the boxes of two detection sets into one level frame that moves with the vehicle."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

import numpy as np

from transfusion_py.errors import PoseError, UnlinkedError
from transfusion_py.geometry.boxes import Boxes, BoxesAtStamp
from transfusion_py.geometry.frames import SENSOR_FRAME, CloudFrames
from transfusion_py.geometry.transform_buffer import TransformBuffer
from transfusion_py.geometry.transforms import BASE_FRAME, Transform
from transfusion_py.offline.evaluation.detection_sets import DetectionSet
from transfusion_py.offline.recordings.source import CloudSource, RecordedCloud

WORLD_FRAMES = ("map", "odom", "world")


def in_one_frame(
    first: BoxesAtStamp, second: BoxesAtStamp, sets: tuple[DetectionSet, DetectionSet]
) -> tuple[BoxesAtStamp, BoxesAtStamp]:
    """The frame is the one where the first set's network ran, as far as that is known.

    Raises PoseError if the two frames differ and neither tf nor a mount links them.
    """
    if sets[1].is_in_cloud_frame:  # which the record names if a mount may have changed it
        second = replace(second, frame_id=str(sets[0].record.get("input", {}).get("frame_id", "")))
    first_id, second_id = (frame.frame_id.lstrip("/") for frame in (first, second))
    first_id, second_id = first_id or second_id, second_id or first_id
    target = next((name for name in (first_id, second_id) if name not in WORLD_FRAMES), BASE_FRAME)
    if first_id != second_id:
        first, second = _into(target, first, sets), _into(target, second, sets)
    elif first_id != target:
        with suppress(PoseError):  # only their ranges depend on it
            move = look_up(sets, target, first_id, second.stamp_ns, clamp=True)
            first, second = _moved(first, target, move), _moved(second, target, move)
    frames = sets[0].detector_frames
    if (level := frames.network_from_output) is not None:
        return _moved(first, frames.network_frame_id, level), _moved(
            second, frames.network_frame_id, level
        )
    return first, second


def in_network_frame(
    frame: BoxesAtStamp,
    owner: DetectionSet,
    cloud: RecordedCloud,
    source: CloudSource,
    frames: CloudFrames,
) -> Boxes:
    """A set's boxes where a detector with these `frames` has the cloud's points. Raises PoseError."""
    boxes, output_id = frame.boxes, frames.output_frame_id
    boxes_id = (
        cloud.frame_id if owner.is_in_cloud_frame else frame.frame_id.lstrip("/") or output_id
    )
    if (own_mount := owner.detector_frames.network_from_cloud) is not None:
        boxes = owner.detector_frames.to_network_frame(boxes).transformed(np.linalg.inv(own_mount))
        boxes_id = cloud.frame_id

    def way_into(target: str) -> Transform:
        if target.lstrip("/") == boxes_id.lstrip("/"):
            return np.eye(4)
        tf = [source.poses]
        return look_up([owner], target, boxes_id, cloud.stamp_ns, clamp=True, more_tf=tf)

    if (mount := frames.network_from_cloud) is None or not frames.mount:
        return boxes.transformed(way_into(output_id))
    try:
        return boxes.transformed(mount @ way_into(cloud.frame_id))
    except UnlinkedError:
        return boxes.transformed(way_into(frames.network_frame_id))


def look_up(
    sets: Sequence[DetectionSet],
    target: str,
    source: str,
    stamp_ns: int,
    *,
    clamp: bool = False,
    more_tf: Sequence[TransformBuffer] = (),
) -> Transform:
    """The way from `source` into `target`, through the sets' tf, their mounts, or both."""
    histories = [*more_tf, *(history for one in reversed(sets) for history in one.tf)]

    def by_tf(target: str, source: str) -> Transform:
        if target == source:
            return np.eye(4)
        failure: PoseError = UnlinkedError(f"There is no tf to bring '{source}' into '{target}'.")
        for history in histories:
            try:
                return history.lookup(target, source, stamp_ns, clamp=clamp)
            except PoseError as error:
                failure = error if isinstance(failure, UnlinkedError) else failure
        raise failure

    try:
        return by_tf(target, source)
    except UnlinkedError:
        for one in sets:
            base, mount = (
                one.detector_frames.network_frame_id,
                one.detector_frames.network_from_cloud,
            )
            sensor = str(one.record.get("input", {}).get("frame_id", SENSOR_FRAME)).lstrip("/")
            if mount is not None and source == sensor:
                return by_tf(target, base) @ mount
            if mount is not None and target == sensor:
                return np.linalg.inv(mount) @ by_tf(base, source)
        raise


def _into(target: str, frame: BoxesAtStamp, sets: Sequence[DetectionSet]) -> BoxesAtStamp:
    source = frame.frame_id.lstrip("/")
    if source == target:
        return frame
    return _moved(frame, target, look_up(sets, target, source, frame.stamp_ns))


def _moved(frame: BoxesAtStamp, frame_id: str, transform: Transform) -> BoxesAtStamp:
    return replace(frame, frame_id=frame_id, boxes=frame.boxes.transformed(transform))
