"""Transforms the boxes of two detection sets into one level tf frame on the vehicle."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

import numpy as np

from transfusion_py.errors import PoseError, UnlinkedError
from transfusion_py.geometry.boxes import Boxes, BoxesAtStamp
from transfusion_py.geometry.transforms import BASE_FRAME, Transform
from transfusion_py.offline.evaluation.detection_sets import DetectionSet
from transfusion_py.offline.recordings.source import CloudSource, RecordedCloud
from transfusion_py.sensor.frames import SENSOR_FRAME, CloudFrames
from transfusion_py.sensor.tf import TransformBuffer

WORLD_FRAMES = ("map", "odom", "world")


def align_frames(
    first: BoxesAtStamp, second: BoxesAtStamp, sets: tuple[DetectionSet, DetectionSet]
) -> tuple[BoxesAtStamp, BoxesAtStamp]:
    """Return both frames with their boxes in the tf frame in which the first set's network ran.

    Boxes without a frame id are assumed to be in the tf frame of the other set. Raises PoseError if
    the two tf frames differ, and neither tf nor a sensor mount links them.
    """
    if sets[1].is_in_cloud_frame:  # the run record names that frame, if the run had a mount
        second = replace(second, frame_id=str(sets[0].record.get("input", {}).get("frame_id", "")))
    first_id, second_id = (frame.frame_id.lstrip("/") for frame in (first, second))
    first_id, second_id = first_id or second_id, second_id or first_id
    target = next((name for name in (first_id, second_id) if name not in WORLD_FRAMES), BASE_FRAME)
    if first_id != second_id:
        first, second = _move_to_frame(target, first, sets), _move_to_frame(target, second, sets)
    elif first_id != target:
        with suppress(PoseError):  # they match anyway, and only their ranges are wrong
            move = _look_up_transform(sets, target, first_id, second.stamp_ns, clamp=True)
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


def move_to_network_frame(
    frame: BoxesAtStamp,
    owner: DetectionSet,
    cloud: RecordedCloud,
    source: CloudSource,
    frames: CloudFrames,
) -> Boxes:
    """Transform the boxes of `frame` into the tf frame in which the network sees `cloud`.

    `frames` holds the detector's tf frames and its sensor mount.

    `owner` is the set that `frame` comes from. Raises PoseError if no transform links the two.
    """
    boxes, output_id = frame.boxes, frames.output_frame_id
    boxes_id = (
        cloud.frame_id if owner.is_in_cloud_frame else frame.frame_id.lstrip("/") or output_id
    )
    if (own_mount := owner.detector_frames.network_from_cloud) is not None:
        boxes = owner.detector_frames.to_network_frame(boxes).transformed(np.linalg.inv(own_mount))
        boxes_id = cloud.frame_id

    def look_up_from_boxes(target: str) -> Transform:
        if target.lstrip("/") == boxes_id.lstrip("/"):
            return np.eye(4)
        tf = [source.poses]
        return _look_up_transform([owner], target, boxes_id, cloud.stamp_ns, clamp=True, more_tf=tf)

    try:
        if (mount := frames.network_from_cloud) is None or not frames.mount:
            return boxes.transformed(look_up_from_boxes(output_id))
        with suppress(UnlinkedError):
            return boxes.transformed(mount @ look_up_from_boxes(cloud.frame_id))
        return boxes.transformed(look_up_from_boxes(frames.network_frame_id))
    except PoseError as error:
        raise PoseError(
            f"The boxes of {owner.name} are in '{frame.frame_id}' and the clouds in "
            f"'{cloud.frame_id}'. {error} Use a bag that holds /tf, or give the sensor's --mount."
        ) from error


def _look_up_transform(
    sets: Sequence[DetectionSet],
    target: str,
    source: str,
    stamp_ns: int,
    *,
    clamp: bool = False,
    more_tf: Sequence[TransformBuffer] = (),
) -> Transform:
    """Return the transform from `source` to `target`, using the sets' tf and sensor mounts."""
    buffers = [*more_tf, *(buffer for side in reversed(sets) for buffer in side.tf)]

    def look_up_in_tf(target: str, source: str) -> Transform:
        if target == source:
            return np.eye(4)
        failure: PoseError = UnlinkedError(f"There is no tf to bring '{source}' into '{target}'.")
        for buffer in buffers:
            try:
                return buffer.lookup(target, source, stamp_ns, clamp=clamp)
            except PoseError as error:
                failure = error if isinstance(failure, UnlinkedError) else failure
        raise failure

    try:
        return look_up_in_tf(target, source)
    except UnlinkedError:
        for side in sets:
            base, mount = (
                side.detector_frames.network_frame_id,
                side.detector_frames.network_from_cloud,
            )
            sensor = str(side.record.get("input", {}).get("frame_id", SENSOR_FRAME)).lstrip("/")
            if mount is not None and source == sensor:
                return look_up_in_tf(target, base) @ mount
            if mount is not None and target == sensor:
                return np.linalg.inv(mount) @ look_up_in_tf(base, source)
        raise


def _move_to_frame(target: str, frame: BoxesAtStamp, sets: Sequence[DetectionSet]) -> BoxesAtStamp:
    source = frame.frame_id.lstrip("/")
    if source == target:
        return frame
    return _apply_transform(frame, target, _look_up_transform(sets, target, source, frame.stamp_ns))


def _apply_transform(frame: BoxesAtStamp, frame_id: str, transform: Transform) -> BoxesAtStamp:
    return replace(frame, frame_id=frame_id, boxes=frame.boxes.transformed(transform))
