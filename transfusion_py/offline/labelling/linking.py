"""Decides which detections belong to the same object.

The tracker has run over the scene twice, forwards and backwards in time. The two runs are merged into
pieces of track (tracklets). Pieces that continue each other across a gap are then joined.
"""

from typing import NamedTuple

import numpy as np

from transfusion_py.geometry.boxes import LENGTH
from transfusion_py.offline.labelling.fusion import Indices, Values, is_small_class
from transfusion_py.offline.labelling.scene import Scene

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
