"""Answers "is this better?": two sets of detections on the same frames, class by class."""

import math
from collections.abc import Iterable, Sequence
from itertools import groupby
from statistics import fmean
from typing import Literal, TypedDict

import numpy as np

from transfusion_py.errors import InputError
from transfusion_py.geometry.boxes import Label
from transfusion_py.offline.evaluation.evaluation import Evaluation, Unanswered
from transfusion_py.offline.evaluation.identities import (
    count_sightings,
    number_recordings,
    number_true_objects,
)
from transfusion_py.offline.evaluation.matching import UNMATCHED, Indices
from transfusion_py.offline.evaluation.metrics import Values, average_precision
from transfusion_py.offline.evaluation.pairing import Pair
from transfusion_py.offline.evaluation.scoring import Scorer

BETTER, WORSE, TRADE, SAME = "better", "worse", "a trade", "the same"
TOO_FEW = "too few objects to tell"

Measure = Literal["AP", "precision", "recall", "false_positives_per_frame"]
MEASURES: tuple[Measure, ...] = ("AP", "precision", "recall", "false_positives_per_frame")

_TOWARDS_BETTER = np.array([1, 1, 1, -1])
_NEGLIGIBLE = np.array([0.005, 0.005, 0.005, 0.05])
_LEAST_SIGHTINGS, _LEAST_STRETCHES = 20, 3
_RESAMPLES = 400


class Change(TypedDict):
    """One measure. None where it has no meaning, as a recall without ground truth."""

    value: float | None
    other: float | None
    change: float | None
    interval: list[float] | None  # holds 95 % of the resampled changes


class ClassChange(TypedDict):
    """Precision, recall and false positives are those of all boxes as given, within 2 m."""

    verdict: str
    truth: int
    AP: Change
    precision: Change
    recall: Change
    false_positives_per_frame: Change


class Changes(TypedDict):
    """The verdict over all classes, and what it rests on."""

    verdict: str
    frames: int
    stretches: int
    classes: dict[str, ClassChange]


class Against(Changes):
    """The JSON's `against`."""

    other: str
    unanswered: Unanswered  # by the other


def against(ours: Evaluation, other: Evaluation, other_name: str) -> Against:
    """Both are scored on the frames that both have, and in the region that both cover."""
    rules, own_pairs, other_pairs = ours.options, [], []
    theirs = {(pair.sets[1].name, pair.number): pair for pair in other.whole_pairs}
    for pair in ours.whole_pairs:
        if (twin := theirs.get((pair.sets[1].name, pair.number))) is not None:
            regions = ours.regions[pair.sets], other.regions[twin.sets]
            inside = regions[0].contains(pair.second.boxes) & regions[1].contains(twin.second.boxes)
            own_pairs.append(rules.select_boxes(pair, inside, regions))
            other_pairs.append(rules.select_boxes(twin, inside, regions))
    if not own_pairs:
        raise InputError(f"{other_name} has none of the same frames. Detect in the same input.")
    found = compare_scorers(
        rules.build_scorer(own_pairs),
        rules.build_scorer(other_pairs),
        [pair.second.stamp_ns for pair in own_pairs],
        _recording_lengths(own_pairs),
    )
    return {"other": other_name, **found, "unanswered": other.figures["unanswered"]}


def compare_scorers(
    ours: Scorer, other: Scorer, stamps_ns: Sequence[int], lengths: Sequence[int]
) -> Changes:
    """Two scorers of the same frames, which come from recordings of these lengths."""
    stretch_of = _stretches(lengths)
    count = int(stretch_of[-1]) + 1
    draws = np.random.default_rng(0).multinomial(count, np.full(count, 1 / count), _RESAMPLES)
    weights = count_sightings(
        ours.truth, number_true_objects(ours.truth, number_recordings(lengths)), stamps_ns
    )
    pools = ours.found, other.found, ours.truth
    classes = {}
    for label in np.unique(np.concatenate([pool.boxes.labels for pool in pools])):
        enough = weights[ours.truth.boxes.labels == label].sum() >= _LEAST_SIGHTINGS
        classes[Label(label).name] = _class_change(
            _ClassMatches(ours, label),
            _ClassMatches(other, label),
            stretch_of,
            draws,
            can_tell=bool(enough) and count >= _LEAST_STRETCHES,
        )
    verdict = _together(row["verdict"] for row in classes.values())
    return Changes(verdict=verdict, frames=len(stretch_of), stretches=count, classes=classes)


def _recording_lengths(pairs: Sequence[Pair]) -> list[int]:
    return [len(list(run)) for _, run in groupby(pairs, lambda pair: pair.sets[1].name)]


def _stretches(lengths: Sequence[int]) -> Indices:
    """Each frame's stretch. Neighbouring frames show the same objects, so they are drawn together."""
    frames = sum(lengths)
    size = max(1, min(math.isqrt(frames), frames // 5))
    is_first = np.concatenate([np.arange(length) % size == 0 for length in lengths])
    return np.cumsum(is_first) - 1


class _ClassMatches:
    """Frames are matched on their own, so one matching serves every resampling."""

    def __init__(self, scorer: Scorer, label: int) -> None:
        own = scorer.found.boxes.labels == label
        self._metric, self._frames = scorer.metric, scorer.found.frames[own]
        self._hits_at = scorer.matches(scorer.headline)[:, own] != UNMATCHED
        self._hits = scorer.hits[own]
        self.true_frames = scorer.truth.frames[scorer.truth.boxes.labels == label]

    def measures(self, times: Indices) -> Values:
        """The MEASURES, if each frame counts so many times. NaN where one has no meaning."""
        repeats, truth = times[self._frames], int(times[self.true_frames].sum())
        found, hits = repeats.sum(), repeats[self._hits].sum()
        ap = recall = np.nan
        if truth:
            ranked = np.repeat(self._hits_at, repeats, axis=1)
            curves = [self._metric.curve(row.astype(np.float64), row, truth) for row in ranked]
            ap, recall = fmean(map(average_precision, curves)), hits / truth
        precision = hits / found if found else np.nan
        return np.array([ap, precision, recall, (found - hits) / times.sum()])


def _class_change(
    ours: _ClassMatches, other: _ClassMatches, stretch_of: Indices, draws: Indices, can_tell: bool
) -> ClassChange:
    once = np.ones(len(stretch_of), np.int64)
    values, others = ours.measures(once), other.measures(once)
    resampled = np.array(
        [ours.measures(d[stretch_of]) - other.measures(d[stretch_of]) for d in draws]
    )
    intervals = np.array([_interval(column, draws.shape[1]) for column in resampled.T])
    rows = [
        Change(
            value=_known(value),
            other=_known(theirs),
            change=_known(value - theirs),
            interval=None if np.isnan(interval).any() else interval.tolist(),
        )
        for value, theirs, interval in zip(values, others, intervals, strict=True)
    ]
    ap, precision, recall, false_positives = rows
    return ClassChange(
        verdict=_verdict(values - others, intervals) if can_tell else TOO_FEW,
        truth=len(ours.true_frames),
        AP=ap,
        precision=precision,
        recall=recall,
        false_positives_per_frame=false_positives,
    )


def _interval(resampled: Values, stretches: int) -> Values:
    known = resampled[~np.isnan(resampled)]
    if stretches < _LEAST_STRETCHES or not len(known):
        return np.full(2, np.nan)
    return np.percentile(known, [2.5, 97.5])


def _verdict(differences: Values, intervals: Values) -> str:
    """A change counts if its interval leaves out 0, and it is not negligible."""
    low, high = intervals.T
    counts = ((low > 0) | (high < 0)) & (abs(differences) >= _NEGLIGIBLE)
    gains = (differences * _TOWARDS_BETTER)[counts]
    if len(gains):
        return _together(BETTER if gain > 0 else WORSE for gain in gains)
    may_matter = abs(intervals).max(axis=1) > 2 * _NEGLIGIBLE
    return TOO_FEW if may_matter.any() else SAME


def _together(verdicts: Iterable[str]) -> str:
    given = set(verdicts)
    if TRADE in given or {BETTER, WORSE} <= given:
        return TRADE
    return next((verdict for verdict in (BETTER, WORSE, SAME) if verdict in given), TOO_FEW)


def _known(value: float) -> float | None:
    return None if math.isnan(value) else float(value)
