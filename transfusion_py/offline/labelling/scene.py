"""Collects the detections of consecutive frames in a scene, and decides which show one object.

The tracker runs over the scene twice, forwards and backwards in time. The two runs are merged into
pieces of track (tracklets). Pieces that continue each other across a gap are then joined.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import accumulate, pairwise
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from transfusion_py.config import Config
from transfusion_py.geometry import Indices, Values
from transfusion_py.geometry.boxes import LENGTH, Boxes, Label
from transfusion_py.geometry.transforms import NS_PER_S, Transform
from transfusion_py.tracking.tracker import Tracker

SURE_SCORE = 0.35  # a detection that scores less may be dropped, and a label is doubtful

_MIN_PERIOD_S = 0.001  # closer stamps would make the smoother's equations unsolvable
# Two frames link if this share of their sure detections is found again in the other: in that step
# alone, and also in the steps around it.
_MIN_LINKED_SHARE, _MIN_LINKED_SHARE_NEARBY, _NEARBY_STEPS = 0.4, 0.7, 3
_ASSUMED_LINKS = 2  # so that one object that comes or goes on an empty road cuts no scene

_NONE = -1
_MIN_SCORE_SUM = 0.1  # a piece whose scores sum to less is clutter, and is dropped to save time

_END_FIT_S = 1.0  # the velocity at each end of a piece is fitted over this many seconds
_MAX_OVERLAP_S = 0.5
_MAX_MOVING_GAP_S = 3.0
_MAX_STANDING_GAP_S = 10.0
_STANDING_SPEED = 0.6  # m/s
# The allowed distance between a piece's predicted position and the start of the next piece is a sum:
# a constant, and terms per metre of object length, per second of gap and per metre travelled in the gap.
_MISS_M = 0.4
_MISS_PER_LENGTH = 0.2
_MISS_PER_S = 0.5
_MISS_PER_TRAVEL = 0.1
_MAX_LENGTH_RATIO = 2.0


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


def is_small_class(labels: NDArray[np.uint8]) -> NDArray[np.bool_]:
    """Return which labels are people or riders. Detectors confuse these with each other."""
    return labels >= Label.MOTORCYCLE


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


def link_detections(scene: Scene) -> list[Indices]:
    """Return each object's rows of `scene.detections`, sorted by time, with at most one per frame."""
    scores = scene.detections.scores
    pieces = [rows for rows in _merge_tracking_runs(scene) if scores[rows].sum() > _MIN_SCORE_SUM]
    tracks = []
    for chain in _build_chains(len(pieces), _list_joins(scene, pieces)):
        rows = np.concatenate([pieces[i] for i in chain])
        rows = rows[np.argsort(-scores[rows], kind="stable")]
        _, best_of_each_frame = np.unique(scene.frame_indices[rows], return_index=True)
        tracks.append(rows[best_of_each_frame])
    return tracks


def _merge_tracking_runs(scene: Scene) -> list[Indices]:
    """Merge the forward and the backward tracks into pieces. Links that both runs made come first.

    A tracker is unreliable at the start of a track. That start is the end of the track in the other
    run, so each run corrects the other.
    """
    both = np.concatenate([_list_links(scene.forward_tracks), _list_links(scene.backward_tracks)])
    links, votes = np.unique(both, axis=0, return_counts=True)
    gaps = np.diff(scene.frame_indices[links]).ravel()
    strengths = scene.detections.scores[links].min(axis=1) / gaps
    return _build_chains(len(scene.detections), links[np.lexsort((-strengths, -votes))])


def _list_links(track_numbers: Indices) -> Indices:
    """Return N x 2 rows: each detection, and the next one of its track."""
    rows = np.argsort(track_numbers, kind="stable")
    return np.column_stack([rows[:-1], rows[1:]])[np.diff(track_numbers[rows]) == 0]


def _build_chains(count: int, links: Indices) -> list[Indices]:
    """Build chains of the items 0 to `count` - 1 from N x 2 links, which are sorted best first.

    A link is skipped if it would give an item a second successor or a second predecessor.
    """
    successors, has_predecessor = [_NONE] * count, [False] * count
    for first, second in links.tolist():
        if successors[first] == _NONE and not has_predecessor[second]:
            successors[first], has_predecessor[second] = second, True
    chains = []
    for first in range(count):
        if not has_predecessor[first]:
            chain = [first]
            while successors[chain[-1]] != _NONE:
                chain.append(successors[chain[-1]])
            chains.append(np.array(chain))
    return chains


class _Ends(NamedTuple):
    """The state of each piece at its start or its end. Vectors are complex numbers, x + iy."""

    times: Values
    positions: np.ndarray
    velocities: np.ndarray


def _list_joins(scene: Scene, pieces: list[Indices]) -> Indices:
    """Return N x 2 pairs of a piece and a later one that may continue it, best first."""
    boxes = scene.detections
    starts, ends = _fit_ends(scene, pieces, 0), _fit_ends(scene, pieces, -1)
    best = np.array([rows[boxes.scores[rows].argmax()] for rows in pieces], np.int64)
    lengths, is_small = boxes.geometry[best, LENGTH], is_small_class(boxes.labels[best])
    joins = []
    for i, (time, position, velocity) in enumerate(zip(*ends, strict=True)):
        gaps = starts.times - time
        stands = np.maximum(abs(starts.velocities), abs(velocity)) < _STANDING_SPEED
        travel = np.where(stands, 0, (velocity + starts.velocities) / 2 * gaps)
        misses = abs(starts.positions - position - travel)
        misses += np.where(stands, 0, abs((starts.velocities - velocity) * gaps) / 4)
        allowed = _MISS_M + _MISS_PER_LENGTH * np.minimum(lengths, lengths[i])
        allowed += np.where(stands, 0, _MISS_PER_S * abs(gaps) + _MISS_PER_TRAVEL * abs(travel))
        fits = (misses < allowed) & (is_small == is_small[i])
        fits &= (gaps > -_MAX_OVERLAP_S) & (starts.times > starts.times[i]) & (ends.times > time)
        fits &= gaps < np.where(stands, _MAX_STANDING_GAP_S, _MAX_MOVING_GAP_S)
        fits &= is_small | (abs(np.log(lengths / lengths[i])) < np.log(_MAX_LENGTH_RATIO))
        joins += [(misses[j] / allowed[j] + abs(gaps[j]), i, j) for j in np.flatnonzero(fits)]
    return np.array([pair for _, *pair in sorted(joins)], np.int64).reshape(-1, 2)


def _fit_ends(scene: Scene, pieces: list[Indices], end: int) -> _Ends:
    """Fit a straight line to the start (`end` 0) or the end (`end` -1) of each piece."""
    ends = _Ends(np.zeros(len(pieces)), *np.zeros((2, len(pieces)), complex))
    for i, rows in enumerate(pieces):
        times = scene.times[scene.frame_indices[rows]]
        ends.times[i] = times[end]
        is_near = abs(times - times[end]) <= _END_FIT_S
        times, near = times[is_near] - times[end], rows[is_near]
        weights, places = scene.detections.scores[near], scene.detections.centres[near] @ (1, 1j, 0)
        mean_time, mean_place = weights @ times / weights.sum(), weights @ places / weights.sum()
        levers = weights * (times - mean_time)
        # The small term keeps the velocity of a short and weak piece near 0.
        ends.velocities[i] = levers @ (places - mean_place) / (levers @ (times - mean_time) + 1e-3)
        ends.positions[i] = mean_place - ends.velocities[i] * mean_time
    return ends
