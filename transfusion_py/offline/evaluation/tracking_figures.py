"""The figures over time: identities, velocities, and how often a heading, class or id changes."""

from collections.abc import Sequence
from typing import TypedDict

import numpy as np
from numpy.typing import NDArray
from scipy.spatial import KDTree

from transfusion_py.geometry.boxes import NO_ID, UNCOUNTED, Label, Values, label_name
from transfusion_py.offline.evaluation import mot
from transfusion_py.offline.evaluation.metrics import angle_between
from transfusion_py.offline.evaluation.pairing import Pair, split_by_recording
from transfusion_py.offline.evaluation.scoring import PooledBoxes, number_by_id, number_recordings

MIN_POINTS, MAX_RANGE_M, MAX_DISTANCE_M = 5, 40.0, 1.0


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
        links = mot.find_links(truth, self._objects[is_true], found, self._tracks[is_found])
        matches = mot.match_tracks(links)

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
            MOTA=mot.compute_mota(matches, *counts),
            IDF1=mot.compute_idf1(links, *counts),
            id_switches=int(mot.find_switches(matches).sum()),
            AMOTA=mot.compute_amota(links, matches, len(truth.boxes), self._track_scores[is_found]),
            velocity_error=median,
            velocity_error_p95=p95,
        )


def measure_velocity_errors(pairs: Sequence[Pair]) -> Values:
    """Return the velocity error of every matched box of all classes, in m/s."""
    return np.concatenate([np.zeros(0), *TrackScorer(pairs).velocity_errors.values()])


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
    return np.column_stack([pool.boxes.centres[:, :2], pool.frames * 2 * MAX_DISTANCE_M])
