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

SURE_SCORE = 0.35  # a detection that scores less may be dropped, and a label is doubtful

_MIN_PERIOD_S = 0.001  # closer stamps would make the smoother's equations unsolvable
# Two frames link if this share of their sure detections is found again in the other: in that step
# alone, and also in the steps around it.
_MIN_LINKED_SHARE, _MIN_LINKED_SHARE_NEARBY, _NEARBY_STEPS = 0.4, 0.7, 3
_ASSUMED_LINKS = 2  # so that one object that comes or goes on an empty road cuts no scene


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
    """Track forwards and backwards, and yield the scenes.

    A new one begins where the tracker restarts, and where two frames do not link, as those that
    were picked for labelling often do not. A scene may have a single frame.
    """
    tracker = Tracker(config)
    steps, serials = _run_tracker(tracker, frames, 1)
    restarts = [i for i, step in enumerate(steps) if step is None]
    for first, last in pairwise([*restarts, len(frames)]):
        run, forwards = frames[first:last], serials[first:last]
        inverses = [np.linalg.inv(step) for step in steps[first + 1 : last] if step is not None]
        poses = np.array(list(accumulate([np.eye(4), *inverses], np.matmul)))
        # The backward run reuses the sensor's motion that the forward run has found.
        posed = [
            frame._replace(world_from_network=pose) for frame, pose in zip(run, poses, strict=True)
        ]
        backwards = _run_tracker(tracker, posed[::-1], -1)[1][::-1]
        for start, end in pairwise([0, *_find_cuts(run, forwards, backwards), len(run)]):
            part, own_poses = run[start:end], np.linalg.inv(poses[start]) @ poses[start:end]
            periods = np.diff([frame.stamp_ns for frame in part]) / NS_PER_S
            yield Scene(
                part,
                np.cumsum([0, *np.maximum(periods, _MIN_PERIOD_S)]),
                own_poses,
                Boxes.concatenate(map(Boxes.transformed, (f.boxes for f in part), own_poses)),
                np.repeat(np.arange(len(part)), [len(frame.boxes) for frame in part]),
                np.concatenate(forwards[start:end]),
                np.concatenate(backwards[start:end]),
            )


def _find_cuts(
    frames: Sequence[DetectedFrame], forwards: Sequence[Indices], backwards: Sequence[Indices]
) -> list[int]:
    """Return the indices of the frames that do not link to the one before, in both runs."""
    tracks = [ahead + 1j * back for ahead, back in zip(forwards, backwards, strict=True)]
    sure = [own[f.boxes.scores >= SURE_SCORE] for own, f in zip(tracks, frames, strict=True)]
    counts = np.zeros((len(frames), 2))  # of the linked and of all sure detections, by step
    for i in range(1, len(frames)):
        is_linked = np.append(np.isin(sure[i - 1], tracks[i]), np.isin(sure[i], tracks[i - 1]))
        counts[i] = is_linked.sum(), len(is_linked)

    def measure_share(step: int, reach: int) -> float:
        linked, total = counts[max(step - reach, 0) : step + reach + 1].sum(axis=0) + _ASSUMED_LINKS
        return float(linked / total)

    return [
        i
        for i in range(1, len(frames))
        if measure_share(i, 0) < _MIN_LINKED_SHARE
        or measure_share(i, _NEARBY_STEPS) < _MIN_LINKED_SHARE_NEARBY
    ]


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
