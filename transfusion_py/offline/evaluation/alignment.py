"""Transforms the boxes of two detection sets into one level tf frame on the vehicle."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

from transfusion_py.errors import PoseError
from transfusion_py.geometry.boxes import BoxesAtStamp
from transfusion_py.geometry.transforms import BASE_FRAME, Transform
from transfusion_py.offline.recordings.bag_source import WORLD_FRAMES
from transfusion_py.offline.recordings.detection_sets import DetectionSet
from transfusion_py.offline.replay.stored_boxes import look_up_transform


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
    source = frame.frame_id.lstrip("/")
    if source == target:
        return frame
    return _apply_transform(frame, target, look_up_transform(sets, target, source, frame.stamp_ns))


def _apply_transform(frame: BoxesAtStamp, frame_id: str, transform: Transform) -> BoxesAtStamp:
    return replace(frame, frame_id=frame_id, boxes=frame.boxes.transformed(transform))
