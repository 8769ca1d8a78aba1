"""One evaluation: reads both sides, pairs their frames, keeps what counts and scores it."""

from collections import Counter
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import TypedDict, cast

import numpy as np
from numpy.typing import NDArray

from transfusion_py.errors import InputError
from transfusion_py.geometry.boxes import UNCOUNTED, Boxes
from transfusion_py.offline.evaluation.detection_sets import read_detection_set
from transfusion_py.offline.evaluation.figures import MetricFigures, compute_figures
from transfusion_py.offline.evaluation.input_warnings import find_warnings
from transfusion_py.offline.evaluation.labels import LabelTable, LabelUse, parse_label
from transfusion_py.offline.evaluation.metrics import ERROR_DISTANCE_M, Metric
from transfusion_py.offline.evaluation.pairing import Pair, pair_frames
from transfusion_py.offline.evaluation.region import Region, RegionFigures, region_figures
from transfusion_py.offline.evaluation.result_folders import pair_recordings
from transfusion_py.offline.evaluation.scoring import Scorer
from transfusion_py.offline.evaluation.steadiness import Steadiness, measure_steadiness
from transfusion_py.offline.evaluation.tracking_figures import TrackingFigures, TrackScorer

FRAME_COUNTS = ("paired", "skipped_by_detector", "only_truth", "only_detections", "without_pose")


class Unanswered(TypedDict):
    """The frames that should have detections, and have none."""

    frames: int
    of: int
    share: float
    recordings: list[str]  # that only one of two folders has


class Figures(MetricFigures, total=False):
    """What `evaluate --json` prints."""

    max_range: float | None
    min_points: int
    region: RegionFigures
    truth_with_too_few_points: int
    frames: dict[str, int]
    unanswered: Unanswered
    labels: dict[str, LabelUse]
    doubtful_truth: int
    tracking: dict[str, TrackingFigures]  # only if both sides have ids
    steadiness: Steadiness  # only if the ground truth has ids
    warnings: list[str]


@dataclass(frozen=True)
class EvaluationOptions:
    """The user's choice of what to score, and how."""

    metric: Metric
    max_range: float | None = None
    min_points: int = 0
    labels: Sequence[str] = ()

    def region_of(self, pair: Pair) -> Region:
        """Where a pair is scored."""
        return Region.of(*pair.sets, self.metric, self.max_range)

    def has_enough_points(self, truth: Boxes) -> NDArray[np.bool_]:
        """Which true boxes count. Those whose points are unknown do."""
        least = max(self.min_points, self.metric.least_points)
        return np.asarray((truth.points >= least) | (truth.points == UNCOUNTED))

    def limited(
        self, pair: Pair, keeps_truth: NDArray[np.bool_], regions: Iterable[Region]
    ) -> Pair:
        """The pair with only the boxes that count. A skipped frame has no detections."""
        found = pair.first.boxes if pair.first.status == "ok" else Boxes.empty()
        for region in regions:
            found = found[region.holds(found)]
        if (most := self.metric.most_detections) and len(found) > most:
            found = found[np.sort(np.argsort(-found.scores, kind="stable")[:most])]
        truth = pair.second.boxes
        if truth.doubtful.any():
            found = found[~_lies_on_doubtful_box(found, truth)]
        truth = truth[keeps_truth & self.has_enough_points(truth) & ~truth.doubtful]
        return pair._replace(
            first=replace(pair.first, boxes=found), second=replace(pair.second, boxes=truth)
        )

    def scorer_of(self, pairs: Sequence[Pair]) -> Scorer:
        """Of pairs that are limited already."""
        found, truth = [pair.first.boxes for pair in pairs], [pair.second.boxes for pair in pairs]
        return Scorer.from_frames(found, truth, self.metric)


@dataclass(frozen=True)
class Evaluation:
    """The figures, and what they were made of."""

    figures: Figures
    rules: EvaluationOptions
    whole_pairs: list[Pair]
    pairs: list[Pair]  # with only the boxes that count
    scorer: Scorer


def evaluate(detections: str, truth: str, rules: EvaluationOptions) -> Evaluation:
    """Read both sides, or two folders of them, and score."""
    table, whole_pairs = LabelTable(rules.labels), []
    counts: Counter[str] = Counter()
    recordings = pair_recordings(detections, truth, second_is_truth=True)
    for ours, true in recordings.pairs:
        whole_pairs += pair_frames(
            read_detection_set(ours, table), read_detection_set(true, table), counts
        )

    pairs = []
    regions: dict[Region, None] = {}
    for pair in whole_pairs:
        region, true_boxes = rules.region_of(pair), pair.second.boxes
        inside, enough = region.holds(true_boxes), rules.has_enough_points(true_boxes)
        pairs.append(rules.limited(pair, inside, [region]))
        regions[region] = None
        counts["truth_outside"] += int((enough & ~inside).sum())
        counts["too_few_points"] += int((~enough).sum())
        counts["doubtful"] += int((enough & inside & true_boxes.doubtful).sum())
        counts["detections_outside"] += int((~region.holds(pair.first.boxes)).sum())
    scorer = rules.scorer_of(pairs)
    if not len(scorer.truth.boxes):
        raise InputError(
            f"No truth is left to score in {truth} (labels seen: {', '.join(table.used()) or 'none':.200}). "
            "Check --labels, --max-range and --min-points, and that the boxes lie around the origin."
        )
    figures: Figures = {
        **cast(Figures, compute_figures(scorer, max(region.reach_m for region in regions))),
        "max_range": rules.max_range,
        "min_points": rules.min_points,
        "region": region_figures(
            list(regions), counts["truth_outside"], counts["detections_outside"]
        ),
        "truth_with_too_few_points": counts["too_few_points"],
        "frames": {name: counts[name] for name in FRAME_COUNTS},
        "unanswered": _unanswered(counts, recordings.alone),
        "labels": table.used(),
        "doubtful_truth": counts["doubtful"],
        "warnings": find_warnings(whole_pairs),
    }
    if tracking := TrackScorer(pairs).figures:
        figures["tracking"] = tracking
    if steadiness := measure_steadiness(pairs):
        figures["steadiness"] = steadiness
    return Evaluation(figures, rules, whole_pairs, pairs, scorer)


def _lies_on_doubtful_box(found: Boxes, truth: Boxes) -> NDArray[np.bool_]:
    """Return which detections have a doubtful box within 2 m, and no nearer sure one of their class.

    The doubtful box may be of any class, since its class is in doubt too.
    """
    distances = np.linalg.norm(found.centres[:, None, :2] - truth.centres[:, :2], axis=2)
    is_sure_match = (found.labels[:, None] == truth.labels) & ~truth.doubtful
    to_sure = distances.min(axis=1, where=is_sure_match, initial=ERROR_DISTANCE_M)
    return np.asarray(distances[:, truth.doubtful].min(axis=1) < to_sure)


def _unanswered(counts: Counter[str], alone: dict[str, str]) -> Unanswered:
    unpaired = counts["only_truth"] - counts["not_asked"] + counts["without_pose"]
    for entry in alone.values():
        frames = 1
        with suppress(InputError):  # such as a bag of clouds
            frames = len(read_detection_set(entry, parse_label).frames)
        unpaired += frames
    missing, asked = unpaired + counts["skipped_by_detector"], unpaired + counts["paired"]
    return Unanswered(frames=missing, of=asked, share=missing / asked, recordings=list(alone))
