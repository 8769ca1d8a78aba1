"""Decides which detections are of one object: merges the two tracking runs, and joins broken tracks."""

from typing import NamedTuple

import numpy as np

from transfusion_py.geometry.boxes import LENGTH
from transfusion_py.offline.labelling.fusion import Indices, Values, is_small_class
from transfusion_py.offline.labelling.scene import Scene

_NONE = -1
_LEAST_SCORE_SUM = 0.1  # a piece of track with less is clutter, and not worth the time to join it

_END_S = 1.0  # a piece's velocity at one end is fitted to this much of it
_MOST_OVERLAP_S = 0.5
_MOST_MOVING_GAP_S = 3.0
_MOST_STANDING_GAP_S = 10.0
_STANDING_SPEED = 0.6  # m/s
# How far two pieces may miss each other: a part for any pair, for each metre of the object's length,
# for each second of the gap, and for each metre travelled in it.
_MISS_M = 0.4
_MISS_PER_LENGTH = 0.2
_MISS_PER_S = 0.5
_MISS_PER_TRAVEL = 0.1
_MOST_LENGTH_RATIO = 2.0


def link_detections(scene: Scene) -> list[Indices]:
    """Return each object's rows of `scene.detections`, in the order of time and one to a frame."""
    scores = scene.detections.scores
    pieces = [rows for rows in _merge_runs(scene) if scores[rows].sum() > _LEAST_SCORE_SUM]
    tracks = []
    for chain in _build_chains(len(pieces), _list_joins(scene, pieces)):
        rows = np.concatenate([pieces[i] for i in chain])
        rows = rows[np.argsort(-scores[rows], kind="stable")]
        _, best_of_each_frame = np.unique(scene.frame_indices[rows], return_index=True)
        tracks.append(rows[best_of_each_frame])
    return tracks


def _merge_runs(scene: Scene) -> list[Indices]:
    """Chain the detections by the links on which both runs agree, and then by the others.

    A tracker is unsure of a track that has just begun, so each run mends the other's starts.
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
    """Chain items by these links, best first. An item gets one successor and one predecessor."""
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
    """The first or the last moment of each piece. Positions and velocities are x + iy."""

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
        fits &= (gaps > -_MOST_OVERLAP_S) & (starts.times > starts.times[i]) & (ends.times > time)
        fits &= gaps < np.where(stands, _MOST_STANDING_GAP_S, _MOST_MOVING_GAP_S)
        fits &= is_small | (abs(np.log(lengths / lengths[i])) < np.log(_MOST_LENGTH_RATIO))
        joins += [(misses[j] / allowed[j] + abs(gaps[j]), i, j) for j in np.flatnonzero(fits)]
    return np.array([pair for _, *pair in sorted(joins)], np.int64).reshape(-1, 2)


def _fit_ends(scene: Scene, pieces: list[Indices], end: int) -> _Ends:
    """Fit a straight line to the start (`end` 0) or the end (`end` -1) of each piece."""
    ends = _Ends(np.zeros(len(pieces)), *np.zeros((2, len(pieces)), complex))
    for i, rows in enumerate(pieces):
        times = scene.times[scene.frame_indices[rows]]
        ends.times[i] = times[end]
        is_near = abs(times - times[end]) <= _END_S
        times, near = times[is_near] - times[end], rows[is_near]
        weights, places = scene.detections.scores[near], scene.detections.centres[near] @ (1, 1j, 0)
        mean_time, mean_place = weights @ times / weights.sum(), weights @ places / weights.sum()
        levers = weights * (times - mean_time)
        # The small term keeps the velocity of a short and weak piece near 0.
        ends.velocities[i] = levers @ (places - mean_place) / (levers @ (times - mean_time) + 1e-3)
        ends.positions[i] = mean_place - ends.velocities[i] * mean_time
    return ends
