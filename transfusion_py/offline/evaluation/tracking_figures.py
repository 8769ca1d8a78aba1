"""The tracking figures of an evaluation, for each class: identities and velocities."""

from collections.abc import Sequence
from typing import TypedDict

import numpy as np

from transfusion_py.geometry.boxes import Label
from transfusion_py.offline.evaluation import mot
from transfusion_py.offline.evaluation.identities import number_by_id, number_recordings
from transfusion_py.offline.evaluation.metrics import Values
from transfusion_py.offline.evaluation.pairing import Pair, split_by_recording
from transfusion_py.offline.evaluation.scoring import PooledBoxes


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
