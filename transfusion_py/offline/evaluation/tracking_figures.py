"""The figures over time: MOTA, IDF1, AMOTA, velocities, and how often a heading, class or id changes.

MOTA, id switches and IDF1 follow py-motmetrics, and AMOTA follows nuscenes-devkit. Both libraries
keep a row of a data frame for every event; this module keeps only the pairs of nearby boxes.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple, TypedDict

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import linear_sum_assignment
from scipy.sparse import csr_matrix
from scipy.spatial import KDTree

from transfusion_py.geometry import Indices, Values
from transfusion_py.geometry.boxes import NO_ID, UNCOUNTED, Label, label_name
from transfusion_py.offline.evaluation.metrics import (
    ERROR_DISTANCE_M,
    angle_between,
    assign_sparsely,
)
from transfusion_py.offline.evaluation.pairing import Pair, split_by_recording
from transfusion_py.offline.evaluation.scoring import PooledBoxes, number_by_id, number_recordings

MIN_POINTS, MAX_RANGE_M, MAX_DISTANCE_M = 5, 40.0, 1.0

_AMOTA_RECALLS = np.linspace(0.1, 1, 40).round(12)
_FORBIDDEN = 1e6  # a cost so high that the assignment makes as many allowed pairs as it can


class TrackingFigures(TypedDict):
    """The `tracking.<CLASS>` section of `evaluate --json`. Boxes match within 2 m."""

    truth: int
    MOTA: float
    IDF1: float
    id_switches: int
    AMOTA: float
    velocity_error: float | None  # the median, in m/s; None if no velocities can be compared
    velocity_error_p95: float | None


class TrackScorer:
    """Matches tracks to true objects over time, in the recordings where both sides have ids."""

    def __init__(self, pairs: Sequence[Pair]) -> None:
        recordings = list(filter(_has_ids_on_both_sides, split_by_recording(pairs)))
        pairs = [pair for recording in recordings for pair in recording]
        numbers = number_recordings(list(map(len, recordings)))
        self._found = PooledBoxes.from_frames([pair.first.boxes for pair in pairs])
        self._truth = PooledBoxes.from_frames([pair.second.boxes for pair in pairs])
        self._tracks = number_by_id(self._found, numbers, per_class=False)
        self._objects = number_by_id(self._truth, numbers, per_class=True)
        self._has_same_reference = np.array([has_same_reference(pair) for pair in pairs], np.bool_)
        # The velocity error of each matched box in m/s, by class name.
        self.velocity_errors: dict[str, Values] = {}
        self.figures: dict[str, TrackingFigures] = {}
        if self._found.boxes.has_ids:
            scores, tracks = self._found.boxes.scores, self._tracks
            self._track_scores = (np.bincount(tracks, scores) / np.bincount(tracks))[tracks]
            for label in map(Label, np.unique(self._truth.boxes.labels)):
                self._score_class(label)

    def _score_class(self, label: Label) -> None:
        is_found, is_true = (pool.boxes.labels == label for pool in (self._found, self._truth))
        found, truth = self._found.part(is_found), self._truth.part(is_true)
        counts = len(truth.boxes), len(found.boxes)
        links = find_links(truth, self._objects[is_true], found, self._tracks[is_found])
        matches = match_tracks(links)

        comparable = matches.select(self._has_same_reference[matches.frames])
        gaps = (
            found.boxes.velocities[comparable.track_rows]
            - truth.boxes.velocities[comparable.true_rows]
        )
        errors = np.hypot(gaps[:, 0], gaps[:, 1])
        errors = self.velocity_errors[label.name] = errors[~np.isnan(errors)]
        median, p95 = np.percentile(errors, [50, 95]).tolist() if len(errors) else (None, None)
        self.figures[label.name] = TrackingFigures(
            truth=len(truth.boxes),
            MOTA=compute_mota(matches, *counts),
            IDF1=compute_idf1(links, *counts),
            id_switches=int(find_switches(matches).sum()),
            AMOTA=compute_amota(links, matches, len(truth.boxes), self._track_scores[is_found]),
            velocity_error=median,
            velocity_error_p95=p95,
        )


def has_same_reference(pair: Pair) -> bool:
    """Return whether the velocities of both frames are over the ground, or both sensor-relative."""
    return pair.first.velocity_relative_to == pair.second.velocity_relative_to


def _has_ids_on_both_sides(recording: Sequence[Pair]) -> bool:
    """Return whether a recording is scored. A tracker that found nothing in it is scored too."""
    found = [pair.first.boxes for pair in recording if len(pair.first.boxes)]
    is_tracked = not found or any(boxes.has_ids for boxes in found)
    return is_tracked and any(pair.second.boxes.has_ids for pair in recording)


class StepFigures(TypedDict):
    """The fraction of steps in which the heading, the class or the id changes.

    A step is one true object in two consecutive frames.
    """

    steps: int
    heading_flips: float
    class_changes: float
    id_changes: float | None  # None for detections without ids


class Steadiness(StepFigures):
    """The `steadiness` section of `evaluate --json`: for all objects, and by true class."""

    classes: dict[str, StepFigures]


def measure_steadiness(pairs: Sequence[Pair]) -> Steadiness | None:
    """Count the changes of heading, class and id. Return None if there is no step.

    A step is a true object in two consecutive frames. In both it has 5 points or more, lies within
    40 m, and has a box of any class within 1 m; the nearest such box counts. The ground truth needs
    ids, but the detections do not. A heading flips if it turns by over 90° more than the object
    does.
    """
    if not any(pair.second.boxes.has_ids for pair in pairs):
        return None
    found = PooledBoxes.from_frames([pair.first.boxes for pair in pairs])
    truth = PooledBoxes.from_frames([pair.second.boxes for pair in pairs])
    points = truth.boxes.points
    is_clear = ((points >= MIN_POINTS) | (points == UNCOUNTED)) & ~truth.boxes.doubtful
    truth = truth.part(is_clear & (truth.boxes.ranges < MAX_RANGE_M) & (truth.boxes.ids != NO_ID))
    if not (len(truth.boxes) and len(found.boxes)):
        return None
    distances, nearest = KDTree(_stack_frames(found)).query(
        _stack_frames(truth), distance_upper_bound=MAX_DISTANCE_M
    )
    truth, boxes = truth.part(np.isfinite(distances)), found.boxes[nearest[np.isfinite(distances)]]

    recordings = number_recordings(list(map(len, split_by_recording(pairs))))
    objects = number_by_id(truth, recordings, per_class=True)
    order = np.lexsort((truth.frames, objects))
    is_step = (np.diff(objects[order]) == 0) & (np.diff(truth.frames[order]) == 1)
    before, after = order[:-1][is_step], order[1:][is_step]
    if not len(before):
        return None

    heading_errors = boxes.yaws - truth.boxes.yaws
    flips = angle_between(heading_errors[before], heading_errors[after]) > np.pi / 2
    new_class = boxes.labels[before] != boxes.labels[after]
    new_id = boxes.ids[before] != boxes.ids[after]
    has_id = (boxes.ids[before] != NO_ID) | (boxes.ids[after] != NO_ID)

    def summarize(steps: NDArray[np.bool_]) -> StepFigures:
        return StepFigures(
            steps=int(steps.sum()),
            heading_flips=float(flips[steps].mean()),
            class_changes=float(new_class[steps].mean()),
            id_changes=float(new_id[steps & has_id].mean()) if has_id[steps].any() else None,
        )

    labels = truth.boxes.labels[before]
    classes = {
        label_name(label): summarize(labels == label) for label in np.unique(labels).tolist()
    }
    return {**summarize(np.ones(len(before), np.bool_)), "classes": classes}


def _stack_frames(pool: PooledBoxes) -> NDArray[np.float64]:
    """Return each box's x and y, and a third coordinate that keeps different frames apart."""
    return np.column_stack([pool.boxes.centres[:, :2], pool.frames * 2 * ERROR_DISTANCE_M])


class Links(NamedTuple):
    """Pairs of a true box and a track's box that lie within 2 m in one frame, in frame order.

    Attributes:
        frames: The frame number of each pair.
        true_rows, track_rows: The row of the true box, and that of the track's box.
        objects: The object number of the true box.
        tracks: The track number of the track's box.
        distances: The bird's-eye distance between the two centres, in metres.
    """

    frames: Indices
    true_rows: Indices
    track_rows: Indices
    objects: Indices
    tracks: Indices
    distances: Values

    def select(self, which: NDArray[Any]) -> "Links":
        """Return some of the links."""
        return Links._make(column[which] for column in self)


def find_links(truth: PooledBoxes, objects: Indices, found: PooledBoxes, tracks: Indices) -> Links:
    """Return every pair of boxes of one frame whose centres are less than 2 m apart, from above."""
    true_tree, found_tree = KDTree(_stack_frames(truth)), KDTree(_stack_frames(found))
    near = true_tree.sparse_distance_matrix(found_tree, ERROR_DISTANCE_M, output_type="ndarray")
    near = near[near["v"] < ERROR_DISTANCE_M]
    near = near[np.lexsort((near["j"], near["i"], truth.frames[near["i"]]))]
    rows, columns = near["i"], near["j"]
    return Links(truth.frames[rows], rows, columns, objects[rows], tracks[columns], near["v"])


def match_tracks(links: Links) -> Links:
    """Return the links that CLEAR MOT matches.

    An object keeps its last track while that stays within 2 m. The others are assigned anew.
    """
    is_contested = _count_equal(links.true_rows) + _count_equal(links.track_rows) > 2
    is_matched = ~is_contested
    last_track: dict[int, int] = {}
    done = 0
    for frame in np.unique(links.frames[is_contested]):
        start, end = np.searchsorted(links.frames, [frame, frame + 1])
        earlier = done + np.flatnonzero(is_matched[done:start])
        last_track.update(
            zip(links.objects[earlier].tolist(), links.tracks[earlier].tolist(), strict=True)
        )
        done = start
        contested = start + np.flatnonzero(is_contested[start:end])
        is_matched[contested[_match_frame(links.select(contested), last_track)]] = True
    return links.select(is_matched)


def _match_frame(links: Links, last_track: dict[int, int]) -> list[int]:
    """Return the indices of the matched links, among those of one frame that share a box."""
    pairs = list(zip(links.objects.tolist(), links.tracks.tolist(), strict=True))
    kept_by_track: dict[int, int] = {}
    for i, (true_object, track) in enumerate(pairs):
        if last_track.get(true_object) == track:
            kept_by_track.setdefault(track, i)
    kept = list(kept_by_track.values())
    kept_objects = {pairs[i][0] for i in kept}
    free = [
        i
        for i, (true_object, track) in enumerate(pairs)
        if true_object not in kept_objects and track not in kept_by_track
    ]
    if not free:
        return kept
    _, rows = np.unique(links.objects[free], return_inverse=True)
    _, columns = np.unique(links.tracks[free], return_inverse=True)
    link_at = np.full((rows.max() + 1, columns.max() + 1), -1)
    link_at[rows, columns] = free
    costs = np.where(link_at < 0, _FORBIDDEN, links.distances[link_at])
    return kept + [i for i in link_at[linear_sum_assignment(costs)].tolist() if i >= 0]


def find_switches(matches: Links) -> NDArray[np.bool_]:
    """Return which matches are id switches: the object's previous match was another track."""
    order = np.argsort(matches.objects, kind="stable")
    is_switch = np.zeros(len(order), np.bool_)
    is_switch[order[1:]] = (np.diff(matches.objects[order]) == 0) & (
        np.diff(matches.tracks[order]) != 0
    )
    return is_switch


def compute_mota(matches: Links, true_count: int, found_count: int) -> float:
    """Return 1 - (misses + false positives + id switches) / true boxes. It can be negative."""
    unmatched = true_count + found_count - 2 * len(matches.frames)
    return float(1 - (unmatched + find_switches(matches).sum()) / true_count)


def compute_idf1(links: Links, true_count: int, found_count: int) -> float:
    """Return the F1 of the boxes when each object may have only one track, for its whole life."""
    if not len(links.frames):
        return 0.0
    _, rows = np.unique(links.objects, return_inverse=True)
    _, columns = np.unique(links.tracks, return_inverse=True)
    shared_frames = csr_matrix((np.ones(len(rows)), (rows, columns)))
    matched = shared_frames[assign_sparsely(shared_frames)].sum()
    return float(2 * matched / (true_count + found_count))


def compute_amota(links: Links, matches: Links, true_count: int, scores: Values) -> float:
    """Return the mean, over 40 recalls from 0.1 to 1, of a MOTA that forgives the misses.

    `scores` has, for each found box, the mean score of its track. A recall that no score threshold
    reaches counts as 0.
    """
    hit_scores = np.sort(scores[matches.track_rows[~find_switches(matches)]])[::-1]
    if not len(hit_scores):
        return 0.0
    recalls = np.arange(1, len(hit_scores) + 1) / true_count
    thresholds = np.interp(_AMOTA_RECALLS[recalls[-1] >= _AMOTA_RECALLS], recalls, hit_scores)
    total = 0.0
    for threshold, times in zip(*np.unique(thresholds, return_counts=True), strict=True):
        is_kept = scores >= threshold
        kept = match_tracks(links.select(is_kept[links.track_rows]))
        false_positives = is_kept.sum() - len(kept.frames)
        total += times * max(1 - false_positives / (~find_switches(kept)).sum(), 0.0)
    return float(total / len(_AMOTA_RECALLS))


def _count_equal(rows: Indices) -> Indices:
    """Return how often each entry's value occurs."""
    return np.asarray(np.bincount(rows)[rows])
