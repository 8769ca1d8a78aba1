"""Matches pooled detections to their ground truth, and gives each class's curves and errors."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from transfusion_py.geometry.boxes import Boxes
from transfusion_py.offline.evaluation import metrics
from transfusion_py.offline.evaluation.matching import UNMATCHED, Indices, match
from transfusion_py.offline.evaluation.metrics import Metric, Mode, Values

LABELS = 256  # that a box can have


class PooledBoxes(NamedTuple):
    """The boxes of all frames, each with its frame's number."""

    boxes: Boxes
    frames: Indices

    @classmethod
    def from_frames(cls, by_frame: Sequence[Boxes]) -> "PooledBoxes":
        """Pool the boxes of frames in order."""
        counts = [len(boxes) for boxes in by_frame]
        return cls(Boxes.concatenate(by_frame), np.repeat(np.arange(len(by_frame)), counts))

    @property
    def groups(self) -> Indices:
        """One number for each class in each frame."""
        return self.frames * LABELS + self.boxes.labels

    def part(self, which: NDArray[Any]) -> "PooledBoxes":
        """Some of the boxes."""
        return PooledBoxes(self.boxes[which], self.frames[which])

    def within(self, near: float, far: float) -> "PooledBoxes":
        """The boxes in a band of range."""
        ranges = self.boxes.ranges
        return self.part((ranges >= near) & (ranges < far))


class Scorer:
    """Detections, best first, and their ground truth."""

    def __init__(self, found: PooledBoxes, truth: PooledBoxes, metric: Metric) -> None:
        self.found, self.truth, self.metric = found, truth, metric
        self._matches: dict[Mode, Indices] = {}
        self.headline = next(iter(metric.modes.values()))

    @classmethod
    def from_frames(
        cls, found: Sequence[Boxes], truth: Sequence[Boxes], metric: Metric
    ) -> "Scorer":
        """A scorer for each frame's detections and ground truth."""
        pool = PooledBoxes.from_frames(found)
        return cls(
            pool.part(metric.ranking(pool.boxes.scores)), PooledBoxes.from_frames(truth), metric
        )

    def matches(self, mode: Mode) -> Indices:
        """For each of the mode's thresholds and each detection, the index of its true box."""
        if mode not in self._matches:
            found, truth = self.found, self.truth
            self._matches[mode] = match(
                found.boxes.geometry, found.groups, truth.boxes.geometry, truth.groups, *mode
            )
        return self._matches[mode]

    @property
    def near_matches(self) -> Indices:
        """Each detection's true box within 2 m."""
        row = self.headline.thresholds.index(metrics.ERROR_DISTANCE_M)
        return np.asarray(self.matches(self.headline)[row])

    @property
    def hits(self) -> NDArray[np.bool_]:
        """Which detections are true positives within 2 m."""
        return np.asarray(self.near_matches != UNMATCHED)

    def truth_count(self, label: int) -> int:
        """The true boxes of a class."""
        return int((self.truth.boxes.labels == label).sum())

    def curves(self, label: int, mode: Mode, with_heading: bool = False) -> list[Values]:
        """A class's precision at each recall, for each threshold. Empty without ground truth."""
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
            curves.append(self.metric.curve(credits, hits, truth))
        return curves

    def ap(self, label: int) -> float | None:
        """A class's headline AP. None without ground truth."""
        values = [metrics.average_precision(curve) for curve in self.curves(label, self.headline)]
        return sum(values) / len(values) if values else None

    def errors(self, label: int | None = None) -> dict[str, Values]:
        """Of the true positives within 2 m, in rank order."""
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

    def within(self, near: float, far: float) -> "Scorer":
        """Only the boxes in a band of range, to be matched anew."""
        return Scorer(self.found.within(near, far), self.truth.within(near, far), self.metric)
