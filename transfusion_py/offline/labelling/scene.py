"""Collects the detections of consecutive frames in one coordinate frame, fixed to the scene."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import accumulate, pairwise
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from transfusion_py.config import Config
from transfusion_py.geometry.boxes import Boxes
from transfusion_py.geometry.transforms import NS_PER_S, Transform
from transfusion_py.offline.labelling.fusion import Indices, Values
from transfusion_py.tracking.tracker import Tracker

_MIN_PERIOD_S = 0.001  # closer stamps would make the smoother's equations unsolvable


class DetectedFrame(NamedTuple):
    """What the network has found in one cloud."""

    number: int  # The index among the clouds that are labelled, from 0.
    stamp_ns: int
    sequence: str | None  # the drive or scene of a data set, as in `RecordedCloud`
    world_from_network: Transform | None
    boxes: Boxes  # fused from all views, the weak ones included, in the network's frame


@dataclass(frozen=True, eq=False)
class Scene:
    """Consecutive frames without a break in time, with all their detections in one table.

    The scene's coordinate frame is the network's frame at the first cloud. Without poses, the
    sensor's motion is estimated from the objects. The scene's frame then drifts, and on a motorway
    it moves with the traffic.

    Attributes:
        frames: The F frames, in order.
        times: Each frame's time, in seconds since the first.
        scene_from_network: Each frame's pose in the scene, as F x 4 x 4.
        detections: The boxes of all frames, in the scene's coordinates, sorted by time.
        frame_indices: For each detection, the index of its frame.
        forward_tracks: For each detection, its track's serial number when tracking forwards.
        backward_tracks: For each detection, its track's serial number when tracking backwards.
    """

    frames: Sequence[DetectedFrame]
    times: Values
    scene_from_network: NDArray[np.float64]
    detections: Boxes
    frame_indices: Indices
    forward_tracks: Indices
    backward_tracks: Indices

    @property
    def has_poses(self) -> bool:
        """Whether the scene's frame is known to stand still on the ground."""
        return self.frames[0].world_from_network is not None

    @property
    def period_s(self) -> float:
        """The mean time from one frame to the next."""
        return float(self.times[-1] / (len(self.times) - 1)) if len(self.times) > 1 else 0.1

    @property
    def sensor_positions(self) -> Values:
        """The origin of the network's frame in the scene, as F x 3."""
        return self.scene_from_network[:, :3, 3]


def build_scenes(frames: Sequence[DetectedFrame], config: Config) -> Iterator[Scene]:
    """Track forwards and backwards, and yield the scenes. Each tracker restart begins a new one."""
    tracker = Tracker(config)
    steps, serials = _run_tracker(tracker, frames, 1)
    starts = [i for i, step in enumerate(steps) if step is None]
    for start, end in pairwise([*starts, len(frames)]):
        part = frames[start:end]
        inverses = [np.linalg.inv(step) for step in steps[start + 1 : end] if step is not None]
        poses = np.array(list(accumulate([np.eye(4), *inverses], np.matmul)))
        # The backward run reuses the sensor's motion that the forward run has found.
        posed = [
            frame._replace(world_from_network=pose) for frame, pose in zip(part, poses, strict=True)
        ]
        _, backwards = _run_tracker(tracker, posed[::-1], -1)
        periods = np.diff([frame.stamp_ns for frame in part]) / NS_PER_S
        yield Scene(
            part,
            np.cumsum([0, *np.maximum(periods, _MIN_PERIOD_S)]),
            poses,
            Boxes.concatenate(f.boxes.transformed(p) for f, p in zip(part, poses, strict=True)),
            np.repeat(np.arange(len(part)), [len(frame.boxes) for frame in part]),
            np.concatenate(serials[start:end]),
            np.concatenate(backwards[::-1]),
        )


def _run_tracker(
    tracker: Tracker, frames: Sequence[DetectedFrame], direction: int
) -> tuple[list[Transform | None], list[Indices]]:
    """Return each frame's `last_step` and `last_serials`. `direction` -1 lets time run backwards."""
    steps, serials, sequence = [], [], None
    tracker.reset()
    for frame in frames:
        if frame.sequence != sequence:
            tracker.reset()
        sequence = frame.sequence
        tracker.update(frame.boxes, direction * frame.stamp_ns, frame.world_from_network)
        steps.append(tracker.last_step)
        serials.append(tracker.last_serials)
    return steps, serials
