"""Matches the detections of many frames to their ground truth, and computes curves and errors."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from transfusion_py.geometry.boxes import Boxes
from transfusion_py.offline.evaluation import metrics
from transfusion_py.offline.evaluation.matching import UNMATCHED, Indices, match
from transfusion_py.offline.evaluation.metrics import Metric, Mode, Values

LABELS = 256  # the number of values that a box's label can have


class PooledBoxes(NamedTuple):
    """The boxes of many frames in one array, each with its frame's number."""

    boxes: Boxes
    frames: Indices

    @classmethod
    def from_frames(cls, by_frame: Sequence[Boxes]) -> "PooledBoxes":
        """Pool the boxes of frames, which are numbered from 0 in this order."""
        counts = [len(boxes) for boxes in by_frame]
        return cls(Boxes.concatenate(by_frame), np.repeat(np.arange(len(by_frame)), counts))

    @property
    def groups(self) -> Indices:
        """For each box, a number that only the boxes of its class in its frame share."""
        return self.frames * LABELS + self.boxes.labels

    def part(self, which: NDArray[Any]) -> "PooledBoxes":
        """Return the boxes that a mask or a list of rows selects."""
        return PooledBoxes(self.boxes[which], self.frames[which])

    def select_range(self, near: float, far: float) -> "PooledBoxes":
        """Return the boxes between two distances from the origin, in metres."""
        ranges = self.boxes.ranges
        return self.part((ranges >= near) & (ranges < far))


class Scorer:
    """Matches detections to ground truth, and computes AP and errors from the matches.

    Attributes:
        found: The detections, which must be sorted by falling score.
        truth: The ground-truth boxes.
        headline: The metric's first matching mode, which gives the reported AP.
    """

    def __init__(self, found: PooledBoxes, truth: PooledBoxes, metric: Metric) -> None:
        self.found, self.truth, self.metric = found, truth, metric
        self.headline = next(iter(metric.modes.values()))
        self._matches: dict[Mode, Indices] = {}

    @classmethod
    def from_frames(
        cls, found: Sequence[Boxes], truth: Sequence[Boxes], metric: Metric
    ) -> "Scorer":
        """Build a scorer from each frame's detections and ground truth."""
        pool = PooledBoxes.from_frames(found)
        return cls(
            pool.part(metric.rank_scores(pool.boxes.scores)), PooledBoxes.from_frames(truth), metric
        )

    def matches(self, mode: Mode) -> Indices:
        """Return the matched true box or UNMATCHED, for each threshold and each detection."""
        if mode not in self._matches:
            found, truth = self.found, self.truth
            self._matches[mode] = match(
                found.boxes.geometry, found.groups, truth.boxes.geometry, truth.groups, *mode
            )
        return self._matches[mode]

    @property
    def near_matches(self) -> Indices:
        """Each detection's true box within 2 m, or UNMATCHED."""
        row = self.headline.thresholds.index(metrics.ERROR_DISTANCE_M)
        return np.asarray(self.matches(self.headline)[row])

    @property
    def hits(self) -> NDArray[np.bool_]:
        """Which detections are true positives within 2 m."""
        return np.asarray(self.near_matches != UNMATCHED)

    @property
    def is_found(self) -> NDArray[np.bool_]:
        """Which true boxes have a detection within 2 m."""
        return np.isin(np.arange(len(self.truth.boxes)), self.near_matches)

    def truth_count(self, label: int) -> int:
        """Return the number of true boxes of a class."""
        return int((self.truth.boxes.labels == label).sum())

    def count_errors(self, frames: int) -> Indices:
        """Return two rows: the misses of each frame, and its false positives, within 2 m."""
        wrong = self.truth.frames[~self.is_found], self.found.frames[~self.hits]
        return np.array([np.bincount(numbers, minlength=frames) for numbers in wrong])

    def compute_curves(self, label: int, mode: Mode, with_heading: bool = False) -> list[Values]:
        """Return a class's precision-recall curve for each threshold, or [] without truth.

        `with_heading` gives the curves of APH, in which a wrong heading lessens a true positive.
        """
        if not (truth := self.truth_count(label)):
            return []
        own, curves = self.found.boxes.labels == label, []
        for matched in self.matches(mode)[:, own]:
            hits = matched != UNMATCHED
            credits = hits.astype(np.float64)
            if with_heading:
                turns = metrics.angle_between(
                    self.found.boxes.yaws[own], self.truth.boxes.yaws[matched]
                )
                credits *= (1 - turns / np.pi).round(10)
            curves.append(self.metric.compute_curve(credits, hits, truth))
        return curves

    def ap(self, label: int) -> float | None:
        """Return a class's AP, averaged over the match distances. None without ground truth."""
        values = list(map(metrics.compute_ap, self.compute_curves(label, self.headline)))
        return sum(values) / len(values) if values else None

    def measure_errors(self, label: int | None = None) -> dict[str, Values]:
        """Return nuScenes' three errors for each true positive within 2 m, best score first."""
        hits = self.hits if label is None else self.hits & (self.found.boxes.labels == label)
        ours, true = self.found.boxes[hits], self.truth.boxes[self.near_matches[hits]]
        shared = np.minimum(ours.sizes, true.sizes).prod(1)
        union = ours.sizes.prod(1) + true.sizes.prod(1) - shared
        dx, dy, _ = (ours.centres - true.centres).T
        return {
            "translation": np.hypot(dx, dy),
            "scale": 1 - shared / np.maximum(union, 1e-300),
            "orientation": metrics.angle_between(ours.yaws, true.yaws),
        }

    def select_range(self, near: float, far: float) -> "Scorer":
        """Return a scorer of only the boxes between two distances, which it matches anew."""
        found, truth = (pool.select_range(near, far) for pool in (self.found, self.truth))
        return Scorer(found, truth, self.metric)
