"""Scores paired frames: by class, by way of matching and by range."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from transfusion_py.errors import InputError
from transfusion_py.geometry.boxes import Boxes, Label
from transfusion_py.offline.evaluation import metrics
from transfusion_py.offline.evaluation.labels import LabelTable
from transfusion_py.offline.evaluation.matching import UNMATCHED, Indices, match
from transfusion_py.offline.evaluation.metrics import Metric, Mode, Values
from transfusion_py.offline.evaluation.pairing import Limits, Pair, limited, pair_frames
from transfusion_py.offline.evaluation.sides import paired_names, read_side

BANDS = {"0-25 m": (0, 25), "25-50 m": (25, 50), "50-90 m": (50, 90), "over 90 m": (90, np.inf)}
FRAME_COUNTS = ("paired", "skipped_by_detector", "only_truth", "only_detections", "without_pose")

_ALWAYS_SHOWN = {Label.CAR, Label.TRUCK, Label.BUS, Label.BICYCLE, Label.PEDESTRIAN}


class Pool(NamedTuple):
    """The boxes of all frames, each with its frame's number."""

    boxes: Boxes
    frames: Indices

    @classmethod
    def of(cls, by_frame: Sequence[Boxes]) -> "Pool":
        """Pool the boxes of frames in order."""
        return cls(
            Boxes.joined(by_frame), np.repeat(np.arange(len(by_frame)), list(map(len, by_frame)))
        )

    def part(self, which: NDArray[Any]) -> "Pool":
        """Some of the boxes."""
        return Pool(self.boxes[which], self.frames[which])


class Scorer:
    """Detections, best first, and their truth."""

    def __init__(self, found: Pool, truth: Pool, metric: Metric) -> None:
        self.found, self.truth, self.metric = found, truth, metric
        self._matches: dict[Mode, Indices] = {}
        self.headline = next(iter(metric.modes.values()))

    def matches(self, mode: Mode) -> Indices:
        """For each of the mode's thresholds and each detection, its truth's index."""
        if mode not in self._matches:
            found, truth = (
                (p.boxes.geometry, p.frames * 256 + p.boxes.labels)
                for p in (self.found, self.truth)
            )
            self._matches[mode] = match(*found, *truth, *mode)
        return self._matches[mode]

    @property
    def near_matches(self) -> Indices:
        """Each detection's truth within 2 m."""
        return np.asarray(
            self.matches(self.headline)[self.headline.thresholds.index(metrics.ERROR_DISTANCE_M)]
        )

    def curves(self, label: int, mode: Mode, with_heading: bool = False) -> list[Values]:
        """A class's precision at each recall, for each threshold. Empty without truth."""
        truth, ours = (
            int((self.truth.boxes.labels == label).sum()),
            self.found.boxes.labels == label,
        )
        curves = []
        for matched in self.matches(mode)[:, ours] if truth else ():
            hits = matched != UNMATCHED
            credits = hits.astype(np.float64)
            if with_heading:
                yaws = self.found.boxes.geometry[ours, 6], self.truth.boxes.geometry[matched, 6]
                credits *= (1 - metrics.turn_between(*yaws) / np.pi).round(10)
            curves.append(self.metric.curve(credits, hits, truth))
        return curves

    def errors(self, label: int | None = None) -> dict[str, Values]:
        """Of the matches within 2 m, in rank order."""
        hits = (self.near_matches != UNMATCHED) & (
            label is None or self.found.boxes.labels == label
        )
        ours, true = (
            self.found.boxes.geometry[hits],
            self.truth.boxes.geometry[self.near_matches[hits]],
        )
        shared = np.minimum(ours[:, 3:6], true[:, 3:6]).prod(1)
        union = ours[:, 3:6].prod(1) + true[:, 3:6].prod(1) - shared
        return {
            "translation": np.hypot(*(ours[:, :2] - true[:, :2]).T),
            "scale": 1 - shared / np.maximum(union, 1e-300),
            "orientation": metrics.turn_between(ours[:, 6], true[:, 6]),
        }

    def precisions(self, labels: Iterable[Label], mode: Mode) -> dict[str, Any]:
        """mAP and each class's AP; under Autoware's metric APH too. None stands for no truth."""
        kinds = {"AP": False} if self.metric.is_nuscenes else {"AP": False, "APH": True}
        classes: dict[str, dict[str, Any]] = {}
        for label in labels:
            figures: dict[str, Any] = {
                "truth": int((self.truth.boxes.labels == label).sum()),
                "detections": int((self.found.boxes.labels == label).sum()),
            }
            for kind, with_heading in kinds.items():
                values = list(
                    map(metrics.average_precision, self.curves(label, mode, with_heading))
                )
                at = {f"{t:g}": value for t, value in zip(mode.thresholds, values, strict=False)}
                figures.update({kind: _mean(values), f"{kind}_at": at})
            classes[label.name] = figures
        means = {
            f"m{kind}": _mean([figures[kind] for figures in classes.values()]) for kind in kinds
        }
        return {**means, "truth": len(self.truth.boxes), "classes": classes}

    def details(self, label: Label) -> dict[str, Any]:
        """A class's best threshold and its errors."""
        truth, ours = (
            int((self.truth.boxes.labels == label).sum()),
            self.found.boxes.labels == label,
        )
        ranked = self.found.boxes.scores[ours], self.near_matches[ours] != UNMATCHED, truth
        errors = self.errors(label)
        turns = np.minimum(errors["orientation"], np.pi - errors["orientation"])
        details = {
            "best_F1": metrics.best_f1(*ranked),
            "median_axis_error_deg": float(np.degrees(np.median(turns))) if len(turns) else None,
        }
        if self.metric.is_nuscenes:
            for name, values in errors.items():
                details[f"{name}_error"] = metrics.mean_error(values, *ranked) if truth else None
        return details

    def within(self, near: float, far: float) -> "Scorer":
        """Only the boxes in a band of range, to be matched anew."""
        found, truth = (
            p.part((p.boxes.ranges >= near) & (p.boxes.ranges < far))
            for p in (self.found, self.truth)
        )
        return Scorer(found, truth, self.metric)


@dataclass(frozen=True)
class Evaluation:
    """The figures, as `--json` prints them, and what a report needs besides."""

    figures: dict[str, Any]
    pairs: list[Pair]
    scorer: Scorer


def evaluate(
    detections: str, truth: str, metric: Metric, limits: Limits, labels: Iterable[str] = ()
) -> Evaluation:
    """Read both sides, or two folders of them, and score."""
    table, pairs = LabelTable(labels), []
    counts: Counter[str] = Counter()
    for ours, true in paired_names(detections, truth):
        frames = pair_frames(read_side(ours, table), read_side(true, table), counts)
        pairs += [limited(pair, metric, limits) for pair in frames]
    scorer = scorer_of(
        [pair.first.boxes for pair in pairs], [pair.second.boxes for pair in pairs], metric
    )
    if not len(scorer.truth.boxes):
        raise InputError(
            f"No truth is left to score in {truth} (labels seen: {', '.join(table.used()) or 'none':.200}). "
            "Check --labels, --max-range and --min-points, and that the boxes lie around the origin."
        )
    context = {
        "max_range": limits.max_range,
        "min_points": limits.min_points,
        "frames": {name: counts[name] for name in FRAME_COUNTS},
        "labels": table.used(),
    }
    return Evaluation({**figures_of(scorer), **context}, pairs, scorer)


def scorer_of(found: Sequence[Boxes], truth: Sequence[Boxes], metric: Metric) -> Scorer:
    """A scorer for each frame's detections and truth."""
    pool = Pool.of(found)
    return Scorer(pool.part(metric.ranking(pool.boxes.scores)), Pool.of(truth), metric)


def figures_of(scorer: Scorer) -> dict[str, Any]:
    """Every figure of the metric. The mean leaves out classes without truth."""
    metric = scorer.metric
    present = {
        Label(label)
        for pool in (scorer.found, scorer.truth)
        for label in np.unique(pool.boxes.labels)
    }
    labels = sorted(present | _ALWAYS_SHOWN)
    modes = {name: scorer.precisions(labels, mode) for name, mode in metric.modes.items()}
    headline = next(iter(modes.values()))
    classes = {
        label.name: {**headline["classes"][label.name], **scorer.details(label)} for label in labels
    }
    bands = {name: scorer.within(*band) for name, band in BANDS.items()}
    return {
        "metric": metric.name,
        "definition": metric.definition,
        **headline,
        "classes": classes,
        "modes": modes,
        "ranges": {
            name: band.precisions(labels, scorer.headline)
            for name, band in bands.items()
            if len(band.truth.boxes)
        },
    }


def _mean(values: Sequence[float | None]) -> float | None:
    known = [value for value in values if value is not None]
    return sum(known) / len(known) if known else None
