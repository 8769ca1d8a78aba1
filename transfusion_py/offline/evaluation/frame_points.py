"""Loads the point cloud of each frame of boxes, transformed into the boxes' tf frame."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from transfusion_py.config import Config
from transfusion_py.errors import FrameError, InputError
from transfusion_py.geometry.boxes import BoxesAtStamp
from transfusion_py.geometry.transforms import Transform
from transfusion_py.offline.evaluation.detection_sets import split_topic
from transfusion_py.offline.evaluation.frame_matcher import FrameMatcher
from transfusion_py.offline.evaluation.pairing import Pair
from transfusion_py.offline.recordings.inputs import open_source
from transfusion_py.offline.recordings.run_record import get_recorded_input
from transfusion_py.offline.recordings.source import CloudSource, RecordedCloud
from transfusion_py.preprocess.decode import read_raw_points

Points = NDArray[np.float32]


def load_points(
    cloud: RecordedCloud, frame_id: str, source: CloudSource, mount: Transform | None = None
) -> Points:
    """Return a cloud's x, y and z in `frame_id`: moved by the mount if there is one, else by tf.

    Raises FrameError if the cloud is broken, or tf lacks the transform.
    """
    points, move = read_raw_points(cloud.load(), Config())[:, :3], mount
    if move is None:
        if frame_id in ("", cloud.frame_id):
            return points
        move = source.get_tf(cloud, clamp=True).lookup(frame_id, cloud.frame_id, cloud.stamp_ns)
    return np.asarray(points @ move[:3, :3].T + move[:3, 3], np.float32)


def load_pair_points(pairs: Sequence[Pair], clouds: str | None) -> dict[int, Points]:
    """Return the points of one recording's pairs, by a pair's index, where there is a cloud for it.

    `clouds` is `INPUT` or `INPUT:/topic`. Without it, the run record names the input. Raises
    InputError if that is unknown or cannot be read.
    """
    first, second = pairs[0].sets
    paths, reading = get_recorded_input(first.record or second.record)
    if clouds:
        path, topic = split_topic(clouds)
        paths, reading = [path], replace(reading, topic=topic)
    if not paths:
        raise InputError("no run record names the input.")
    frames = [replace(p.first, frame_id=p.first.frame_id or p.second.frame_id) for p in pairs]
    with open_source(paths, reading) as source:
        source.adapt_to(first.config or Config())
        return _load_nearest_clouds(frames, source, first.detector_frames.network_from_cloud)


def _load_nearest_clouds(
    frames: Sequence[BoxesAtStamp], source: CloudSource, mount: Transform | None
) -> dict[int, Points]:
    matcher = FrameMatcher(frames)
    nearest: dict[int, tuple[int, Points]] = {}
    for cloud in source.clouds():
        if (i := matcher(cloud.stamp_ns, cloud.file)) is not None:
            gap_ns = abs(frames[i].stamp_ns - cloud.stamp_ns)
            if i not in nearest or gap_ns < nearest[i][0]:
                with suppress(FrameError):
                    nearest[i] = gap_ns, load_points(cloud, frames[i].frame_id, source, mount)
        elif len(nearest) == len(frames):
            break
    return {i: points for i, (_, points) in nearest.items()}
