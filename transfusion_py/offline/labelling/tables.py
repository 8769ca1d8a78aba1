"""Writes CSV: a row for each box, or a row that says when, where and how each track moved."""

import csv
import logging
import math
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from transfusion_py.config import Config
from transfusion_py.errors import InputError, PoseError
from transfusion_py.geometry import Values
from transfusion_py.geometry.boxes import (
    GEOMETRY,
    NO_ID,
    UNCOUNTED,
    Boxes,
    BoxesAtStamp,
    label_name,
)
from transfusion_py.geometry.transforms import NS_PER_S, Transform, strip_slash
from transfusion_py.network.files import replacing
from transfusion_py.offline.recordings.detection_sets import DetectionSet
from transfusion_py.offline.replay.stored_boxes import CloudInput, open_clouds
from transfusion_py.sensor.frames import CloudFrames, StampedCloud
from transfusion_py.sensor.poses import PoseSource

COLUMNS = (
    *("stamp_ns", "frame_id", "file", "labelled_by", "id", "label", "score", *GEOMETRY),
    *("roll", "pitch", "vx", "vy", "velocity_relative_to", "points", "doubtful", "vz"),
)

# A spreadsheet runs a cell that starts with one of these signs. Depending on its language, it
# also starts a cell after a semicolon or a tab, even inside quotes.
_FORMULA_START = re.compile(r"(^|[;\t\r\n])(?=[\s\"]*[=+\-@])")

log = logging.getLogger(__name__)

# A path is measured in steps of at least this length. Otherwise the jitter of a parked car's box
# would add up to a journey.
_MIN_STEP_M = 1.0
_UNKNOWN = np.full((4, 4), np.nan)

# One box. `frame` is the number of its frame. Its place and speed are given twice: in the world, and
# in the detector's level frame. What is unknown is NaN.
_MOTION = np.dtype([(name, np.float64) for name in ("x", "y", "speed")])
_SAMPLE = np.dtype(
    [(name, np.int64) for name in ("id", "label", "frame")]
    + [("score", np.float64), ("world", _MOTION), ("level", _MOTION)]
)


def write_csv(path: Path, frames: Iterable[BoxesAtStamp]) -> None:
    """Write the frames' boxes in their own frame of reference. Missing values stay empty."""
    _write_rows(path, COLUMNS, (row for frame in frames for row in _format_rows(frame)))


def write_track_csv(path: Path, tracks: Iterable["TrackRow"]) -> None:
    """Write a row for each track, to the millimetre and the millisecond."""
    _write_rows(path, TrackRow._fields, (map(_format_cell, track) for track in tracks))


def _write_rows(path: Path, columns: Iterable[str], rows: Iterable[Iterable[Any]]) -> None:
    with (
        replacing(path) as partial,
        partial.open("w", encoding="utf-8", errors="backslashreplace", newline="") as file,
    ):
        writer = csv.writer(file)
        writer.writerow(columns)
        writer.writerows(rows)


def _format_rows(frame: BoxesAtStamp) -> Iterator[list[Any]]:
    boxes = frame.boxes
    head = [
        frame.stamp_ns,
        _escape_formulas(frame.frame_id),
        _escape_formulas(frame.file or ""),
        frame.labelled_by,
    ]
    for box, tilt, points, is_doubtful, vz in zip(
        boxes, boxes.tilts, boxes.points, boxes.doubtful, boxes.velocities[:, 2], strict=True
    ):
        motion = [_format_number(box.vx), _format_number(box.vy), frame.velocity_relative_to]
        yield [
            *head,
            box.id,
            box.label,
            *map(_format_number, (*box[1:], *tilt)),
            *(motion if box.vx is not None else [None] * len(motion)),
            None if points == UNCOUNTED else points,
            str(is_doubtful).lower(),
            None if box.vx is None else _format_number(vz),
        ]


def _format_cell(value: Any) -> Any:
    if isinstance(value, float):
        return "" if np.isnan(value) else f"{value:.3f}"
    return _escape_formulas(value) if isinstance(value, str) else value


def _format_number(value: Any) -> str:
    return "" if value is None else np.format_float_positional(value, 6, trim="0")


def _escape_formulas(text: str) -> str:
    """Put an apostrophe wherever a spreadsheet could take text for a formula."""
    return _FORMULA_START.sub(r"\1'", text.replace("\0", ""))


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


def list_tracks(name: str, found: DetectionSet, clouds: CloudInput) -> Iterator[TrackRow]:
    """Yield a row for each id. `clouds` may name the recording that has the poses."""
    frames = [frame for frame in found.frames if (frame.boxes.ids != NO_ID).any()]
    if not frames:
        return
    detector, world_id = (
        found.detector_frames,
        (found.config or Config()).densification_world_frame_id,
    )
    poses = _find_poses(found, frames, clouds)
    level_from_output = (
        np.eye(4) if detector.network_from_output is None else detector.network_from_output
    )
    (sensor_x, sensor_y), parts = level_from_output[:2, 3], []
    for number, (frame, world_from_level) in enumerate(zip(frames, poses, strict=True)):
        if strip_slash(frame.frame_id) == world_id:  # as the node sends tracks
            moves = np.eye(4), np.linalg.inv(world_from_level)
        else:
            moves = world_from_level @ level_from_output, level_from_output
        parts.append(_list_samples(frame.boxes[frame.boxes.ids != NO_ID], number, *moves))
    samples = np.concatenate(parts)
    samples = samples[np.argsort(samples["id"], kind="stable")]

    seconds = np.array([(frame.stamp_ns - found.frames[0].stamp_ns) / NS_PER_S for frame in frames])
    for track in np.split(samples, np.flatnonzero(np.diff(samples["id"])) + 1):
        first_frame, times = frames[track["frame"][0]], seconds[track["frame"]]
        distances = np.hypot(track["level"]["x"] - sensor_x, track["level"]["y"] - sensor_y)
        nearest = np.nan_to_num(distances, nan=np.inf).argmin()
        if (is_placed := ~np.isnan(track["world"]["x"])).mean() >= 0.5:
            frame_id, motion, motion_times = world_id, track["world"][is_placed], times[is_placed]
        else:
            is_levelled = detector.network_from_output is not None
            frame_id = detector.network_frame_id if is_levelled else first_frame.frame_id
            motion, motion_times = track["level"], times
        places, speeds = motion[["x", "y"]].tolist(), _list_speeds(motion, motion_times)
        yield TrackRow(
            recording=name,
            id=int(track["id"][0]),
            label=label_name(int(np.bincount(track["label"]).argmax())),
            frames=len(track),
            score=track["score"].mean(),
            first_stamp_ns=first_frame.stamp_ns,
            first_s=times[0],
            last_s=times[-1],
            frame_id=frame_id,
            first_x=places[0][0],
            first_y=places[0][1],
            last_x=places[-1][0],
            last_y=places[-1][1],
            path_length=_measure_path(places),
            median_speed=float(np.median(speeds)),
            top_speed=speeds.max(),
            nearest_distance=distances[nearest],
            nearest_s=math.nan if math.isnan(distances[nearest]) else times[nearest],
        )


def _list_samples(
    boxes: Boxes, frame: int, world_from_boxes: Transform, level_from_boxes: Transform
) -> NDArray[np.void]:
    samples = np.empty(len(boxes), _SAMPLE)
    samples["id"], samples["label"], samples["score"] = boxes.ids, boxes.labels, boxes.scores
    samples["frame"] = frame
    for motion, move in (
        (samples["world"], world_from_boxes),
        (samples["level"], level_from_boxes),
    ):
        motion["x"], motion["y"] = move[:2, :3] @ boxes.centres.T + move[:2, 3:]
        motion["speed"] = np.hypot(*move[:2, :3] @ boxes.velocities.T)
    return samples


def _list_speeds(motion: NDArray[np.void], times: Values) -> Values:
    """Return the stored speeds, or else those from frame to frame, or else one NaN."""
    speeds = motion["speed"][~np.isnan(motion["speed"])]
    if not len(speeds):
        steps, durations = np.hypot(np.diff(motion["x"]), np.diff(motion["y"])), np.diff(times)
        speeds = steps[durations > 0] / durations[durations > 0]
    return speeds if len(speeds) else np.array([np.nan])


def _measure_path(places: Sequence[tuple[float, float]]) -> float:
    length, reached = 0.0, places[0]
    for place in places:
        if (step := math.dist(reached, place)) >= _MIN_STEP_M:
            length, reached = length + step, place
    return length + math.dist(reached, places[-1])


def _find_poses(
    found: DetectionSet, frames: Sequence[BoxesAtStamp], clouds: CloudInput
) -> list[Transform]:
    """Return the pose of the detector's level frame for each frame that was tracked with one."""
    poses = [_UNKNOWN] * len(frames)
    if all(frame.velocity_relative_to == "sensor" for frame in frames):
        return poses
    config = (found.config or Config()).replace(
        densification_num_past_frames=0, mount=found.detector_frames.mount
    )
    try:
        with open_clouds(found, clouds) as source:
            found.name_frames(source)
            source.adapt_to(config)
            locate, first = PoseSource(config, wants_pose=True).locate, next(source.clouds(), None)
            unplaced = CloudFrames.from_config(config, first.frame_id if first else None)
            cloud = StampedCloud(
                None,
                frame_id=unplaced.cloud_frame_id,
                tf=source.poses.as_of(clamp=True),
                pose_topic=source.topic_poses and source.topic_poses.as_of(clamp=True),
                is_pose_topic_given=source.is_pose_topic_given,
            )
            for i, frame in enumerate(frames):
                if frame.velocity_relative_to == "ground":
                    location = locate(replace(cloud, stamp_ns=frame.stamp_ns))
                    pose = unplaced.add_transforms(location).world_from_network
                    poses[i] = _UNKNOWN if pose is None else pose
    except (InputError, PoseError):
        if clouds.name:
            raise
    if all(pose is _UNKNOWN for pose in poses):
        log.warning(
            "The poses of %s were not found, so its tracks stay in the frame that they are stored "
            "in. If the sensor moves, name its recording with --clouds INPUT.",
            found.name,
        )
    return poses
