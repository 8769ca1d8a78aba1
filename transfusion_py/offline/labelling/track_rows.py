"""Sums up each track of a recording in one row: when and where it was, and how it moved."""

import logging
import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from transfusion_py.config import Config
from transfusion_py.errors import InputError, PoseError
from transfusion_py.geometry.boxes import NO_ID, BoxesAtStamp, Values, label_name
from transfusion_py.geometry.transforms import BASE_FRAME, NS_PER_S, Transform
from transfusion_py.offline.recordings.detection_sets import DetectionSet
from transfusion_py.offline.replay.stored_boxes import CloudInput, look_up_transform, open_clouds

log = logging.getLogger(__name__)

# A path is measured in steps of at least this length. Otherwise the jitter of a parked car's box
# would add up to a journey.
_MIN_STEP_M = 1.0

# One box in the table's frame. `frame` is the number of its frame, and `distance` is from the sensor.
_SAMPLE = np.dtype(
    [(name, np.int64) for name in ("id", "label", "frame")]
    + [(name, np.float64) for name in ("score", "x", "y", "speed", "distance")]
)


class TrackRow(NamedTuple):
    """One track. Times are in seconds from the recording's first frame, and lengths in metres."""

    recording: str
    id: int
    label: str
    frames: int
    score: float
    first_stamp_ns: int
    first_s: float
    last_s: float
    frame_id: str
    first_x: float
    first_y: float
    last_x: float
    last_y: float
    path_length: float
    median_speed: float
    top_speed: float
    nearest_distance: float
    nearest_s: float


class _Placement(NamedTuple):
    """The table's frame, and for each frame the transform into it and the sensor's x and y there."""

    frame_id: str
    transforms: Sequence[Transform]
    sensors: Sequence[Values]


def list_tracks(name: str, found: DetectionSet, clouds: CloudInput) -> Iterator[TrackRow]:
    """Yield a row for each id. `clouds` may name the recording that has the poses."""
    frames = [frame for frame in found.frames if (frame.boxes.ids != NO_ID).any()]
    if not frames:
        return
    placement = _place_frames(found, frames, clouds)
    # In a run with poses, a frame without one has velocities that are relative to the sensor.
    has_poses = any(frame.velocity_relative_to == "ground" for frame in frames)
    parts = []
    for number, (frame, move, sensor) in enumerate(zip(frames, *placement[1:], strict=True)):
        boxes, part = frame.boxes, np.empty(len(frame.boxes), _SAMPLE)
        places = boxes.centres @ move[:2, :3].T + move[:2, 3]
        part["id"], part["label"], part["score"] = boxes.ids, boxes.labels, boxes.scores
        part["frame"], part["x"], part["y"] = number, *places.T
        part["distance"] = np.hypot(*(places - sensor).T)
        is_comparable = frame.velocity_relative_to == "ground" or not has_poses
        part["speed"] = np.hypot(*move[:2, :3] @ boxes.velocities.T) if is_comparable else np.nan
        parts.append(part)
    samples = np.concatenate(parts)
    samples = samples[samples["id"] != NO_ID]
    samples = samples[np.argsort(samples["id"], kind="stable")]
    seconds = np.array([(frame.stamp_ns - found.frames[0].stamp_ns) / NS_PER_S for frame in frames])
    for track in np.split(samples, np.flatnonzero(np.diff(samples["id"])) + 1):
        first, last, times = track[0], track[-1], seconds[track["frame"]]
        speeds, nearest = _list_speeds(track, times), track["distance"].argmin()
        yield TrackRow(
            recording=name,
            id=int(first["id"]),
            label=label_name(int(np.bincount(track["label"]).argmax())),
            frames=len(track),
            score=track["score"].mean(),
            first_stamp_ns=frames[first["frame"]].stamp_ns,
            first_s=times[0],
            last_s=times[-1],
            frame_id=placement.frame_id,
            first_x=first["x"],
            first_y=first["y"],
            last_x=last["x"],
            last_y=last["y"],
            path_length=_measure_path(track[["x", "y"]].tolist()),
            median_speed=float(np.median(speeds)),
            top_speed=speeds.max(),
            nearest_distance=track["distance"][nearest],
            nearest_s=times[nearest] if track["distance"][nearest] >= 0 else math.nan,
        )


def _list_speeds(track: np.ndarray, times: Values) -> Values:
    """Return the stored speeds, or else those from frame to frame, or else one NaN."""
    speeds = track["speed"][~np.isnan(track["speed"])]
    if not len(speeds):
        steps, durations = np.hypot(np.diff(track["x"]), np.diff(track["y"])), np.diff(times)
        speeds = steps[durations > 0] / durations[durations > 0]
    return speeds if len(speeds) else np.array([np.nan])


def _measure_path(places: Sequence[tuple[float, float]]) -> float:
    length, reached = 0.0, places[0]
    for place in places:
        if (step := math.dist(reached, place)) >= _MIN_STEP_M:
            length, reached = length + step, place
    return length + math.dist(reached, places[-1])


def _place_frames(
    found: DetectionSet, frames: Sequence[BoxesAtStamp], clouds: CloudInput
) -> _Placement:
    """Place the frames in the world if there are poses, and else in the detector's level frame."""
    config = found.config or Config()
    world, more_tf = config.densification_world_frame_id.lstrip("/"), []
    if clouds.name:
        with open_clouds(found, clouds) as source:
            source.adapt_to(config)
            more_tf.append(source.poses)

    def locate(frame_id: str, frame: BoxesAtStamp) -> Transform:
        source_id = frame_id.lstrip("/") or BASE_FRAME
        return look_up_transform(
            [found], world, source_id, frame.stamp_ns, clamp=True, more_tf=more_tf
        )

    if any(frame.frame_id.lstrip("/") == world for frame in frames):  # as the node sends tracks
        return _place_published(frames, world, _find_sensor_frame_id(found, clouds), locate)
    if any(frame.velocity_relative_to == "ground" for frame in frames):
        try:
            poses = [locate(frame.frame_id, frame) for frame in frames]
            return _Placement(world, poses, [pose[:2, 3] for pose in poses])
        except PoseError:
            log.warning(
                "The poses of %s were not found, so its places and paths are relative to the "
                "sensor. If the sensor moves, name its recording with --clouds INPUT.",
                found.name,
            )
    level = found.detector_frames.network_from_output
    frame_id = frames[0].frame_id if level is None else found.detector_frames.network_frame_id
    level = np.eye(4) if level is None else level
    return _Placement(frame_id, [level] * len(frames), [level[:2, 3]] * len(frames))


def _place_published(
    frames: Sequence[BoxesAtStamp],
    world: str,
    sensor_id: str,
    locate: Callable[[str, BoxesAtStamp], Transform],
) -> _Placement:
    """Place frames that are in the world already, but for those whose pose was missing."""
    transforms, sensors = [], []
    for frame in frames:
        move, sensor = np.full((4, 4), np.nan), np.full(2, np.nan)
        with suppress(PoseError):
            move = locate(frame.frame_id, frame)
            sensor = locate(sensor_id, frame)[:2, 3]
        transforms.append(move)
        sensors.append(sensor)
    return _Placement(world, transforms, sensors)


def _find_sensor_frame_id(found: DetectionSet, clouds: CloudInput) -> str:
    """Return the frame that the detections were published in."""
    if found.detector_frames.model_frame_id:
        return found.detector_frames.model_frame_id
    with suppress(InputError, StopIteration), open_clouds(found, clouds) as source:
        source.adapt_to(found.config or Config())
        return next(source.clouds()).frame_id
    return BASE_FRAME
