"""Runs one evaluation: reads detections and ground truth, pairs their frames and scores them."""

from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import TypedDict, cast

import numpy as np
from numpy.typing import NDArray

from transfusion_py.errors import InputError
from transfusion_py.geometry.boxes import UNCOUNTED, Boxes
from transfusion_py.offline.evaluation.figures import MetricFigures, compute_figures
from transfusion_py.offline.evaluation.input_warnings import find_warnings
from transfusion_py.offline.evaluation.metrics import Metric
from transfusion_py.offline.evaluation.pairing import Pair, pair_frames
from transfusion_py.offline.evaluation.region import Region, RegionFigures, summarize_regions
from transfusion_py.offline.evaluation.scoring import Scorer, lies_on_doubtful_box
from transfusion_py.offline.evaluation.tracking_figures import (
    Steadiness,
    TrackingFigures,
    TrackScorer,
    measure_steadiness,
)
from transfusion_py.offline.recordings.detection_sets import (
    DetectionSet,
    pair_recordings,
    read_detection_set,
)
from transfusion_py.offline.recordings.labels import (
    LabelTable,
    LabelUse,
    parse_label,
    summarize_tables,
)
from transfusion_py.offline.replay.stored_boxes import CloudInput

FRAME_COUNTS = ("paired", "skipped_by_detector", "only_truth", "only_detections", "without_pose")


class UnansweredFrames(TypedDict):
    """The frames that should have detections, and have none.

    Attributes:
        frames: The number of such frames.
        of: The number of frames that should have detections.
        share: `frames / of`.
        recordings: The recordings that only one of the two folders has.
    """

    frames: int
    of: int
    share: float
    recordings: list[str]


class Figures(MetricFigures, total=False):
    """What `evaluate --json` prints."""

    max_range: float | None
    min_points: int
    region: RegionFigures
    truth_with_too_few_points: int
    doubtful_truth: int
    model_labelled_frames: int
    frames: dict[str, int]
    unanswered: UnansweredFrames
    labels: dict[str, LabelUse]
    # The fraction of objects with an unknown class name, in the input where it is higher.
    unknown_label_share: float
    # Present only if both the detections and the ground truth have ids.
    tracking: dict[str, TrackingFigures]
    # Present only if the ground truth has ids.
    steadiness: Steadiness
    warnings: list[str]


@dataclass(frozen=True)
class EvaluationOptions:
    """The user's choice of what to score, and how.

    Attributes:
        max_range: Only boxes within this many metres are scored.
        min_points: True boxes with fewer points are left out.
        labels: The values of `--labels`.
        fov_deg: The whole field of view that is scored, in degrees, centred on +x.
        clouds: The detector's input, if the run record does not name it.
    """

    metric: Metric
    max_range: float | None = None
    min_points: int = 0
    labels: Sequence[str] = ()
    fov_deg: float | None = None
    clouds: CloudInput = field(default_factory=CloudInput)

    def has_enough_points(self, truth: Boxes) -> NDArray[np.bool_]:
        """Return which true boxes have enough points. A box without a point count passes."""
        min_points = max(self.min_points, self.metric.min_points)
        return np.asarray((truth.points >= min_points) | (truth.points == UNCOUNTED))

    def select_boxes(
        self, pair: Pair, keeps_found: NDArray[np.bool_], keeps_truth: NDArray[np.bool_]
    ) -> Pair:
        """Return the pair with only the boxes that count, among those that the masks keep."""
        found, truth = (
            pair.first.boxes[keeps_found & (pair.first.status == "ok")],
            pair.second.boxes,
        )
        if (limit := self.metric.max_detections) and len(found) > limit:
            found = found[np.sort(np.argsort(-found.scores, kind="stable")[:limit])]
        is_sure = self.has_enough_points(truth) & ~truth.doubtful
        if truth.doubtful.any():
            found = found[~lies_on_doubtful_box(found, truth[is_sure], truth[truth.doubtful])]
        first, second = (
            replace(pair.first, boxes=found),
            replace(pair.second, boxes=truth[keeps_truth & is_sure]),
        )
        return Pair(first, second, pair.sets, pair.number)

    def build_scorer(self, pairs: Sequence[Pair]) -> Scorer:
        """Build a scorer for pairs whose boxes have been selected."""
        found, truth = [pair.first.boxes for pair in pairs], [pair.second.boxes for pair in pairs]
        return Scorer.from_frames(found, truth, self.metric)


@dataclass(frozen=True)
class Evaluation:
    """The figures of an evaluation, and the boxes that they were computed from.

    Attributes:
        regions: The scored region of each recording, keyed by `Pair.sets`.
        whole_pairs: The paired frames with all their boxes.
        pairs: The paired frames with only the boxes that are scored.
    """

    figures: Figures
    options: EvaluationOptions
    regions: dict[tuple[DetectionSet, DetectionSet], Region]
    whole_pairs: list[Pair]
    pairs: list[Pair]
    scorer: Scorer


def evaluate(detections: str, truth: str, options: EvaluationOptions) -> Evaluation:
    """Score detections against ground truth.

    Each input is JSON Lines, `BAG`, `BAG:/topic`, a data set, or a folder of them. Raises
    InputError if an input cannot be read, no frames pair, or no ground truth is left to score.
    """
    tables = {detections: LabelTable(options.labels)}
    tables[truth] = LabelTable(options.labels)
    recordings = pair_recordings(detections, truth, second_is_truth=True)
    whole_pairs, pairs, regions, warnings, counts = [], [], {}, [], Counter[str]()
    for found_name, true_name in recordings.pairs:
        sets = (
            read_detection_set(found_name, tables[detections], needs_scores=True),
            read_detection_set(true_name, tables[truth]),
        )
        regions[sets] = Region.from_sets(*sets, options.metric, options.max_range, options.fov_deg)
        recording = pair_frames(*sets, counts)
        whole_pairs += recording
        pairs += _select_and_count(recording, regions[sets], options, counts)
        labellers = sets[1].find_labellers()
        counts["model_labelled"] += sum(labellers[pair.number] == "model" for pair in recording)
        warnings += find_warnings(recording, options.min_points, options.clouds)
    warnings += filter(None, (table.describe_unknown_names(name) for name, table in tables.items()))

    scorer, labels = options.build_scorer(pairs), summarize_tables(*tables.values())
    if not len(scorer.truth.boxes):
        raise InputError(
            f"No truth is left to score in {truth} (labels seen: {', '.join(labels) or 'none':.200}). "
            "Check --labels, --max-range, --fov and --min-points, and that the boxes lie around the "
            f"origin. {' '.join(warnings[:2])}".strip()
        )
    figures: Figures = {
        **cast(
            Figures, compute_figures(scorer, max(region.reach_m for region in regions.values()))
        ),
        "max_range": options.max_range,
        "min_points": options.min_points,
        "region": summarize_regions(
            list(regions.values()), counts["truth_outside"], counts["detections_outside"]
        ),
        "truth_with_too_few_points": counts["too_few_points"],
        "doubtful_truth": counts["doubtful"],
        "model_labelled_frames": counts["model_labelled"],
        "frames": {name: counts[name] for name in FRAME_COUNTS},
        "unanswered": _count_unanswered(counts, recordings.alone),
        "labels": labels,
        "unknown_label_share": max(table.measure_unknown_share() for table in tables.values()),
        "warnings": warnings,
    }
    if tracking := TrackScorer(pairs).figures:
        figures["tracking"] = tracking
    if steadiness := measure_steadiness(pairs):
        figures["steadiness"] = steadiness
    return Evaluation(figures, options, regions, whole_pairs, pairs, scorer)


def _select_and_count(
    pairs: list[Pair], region: Region, options: EvaluationOptions, counts: Counter[str]
) -> list[Pair]:
    """Return the pairs with only the boxes that count, and add the others to `counts` by reason."""
    keeps_found = [region.contains(pair.first.boxes) for pair in pairs]
    truth = Boxes.concatenate(pair.second.boxes for pair in pairs)
    inside, enough = region.contains(truth), options.has_enough_points(truth)
    counts["too_few_points"] += int((~enough).sum())
    counts["truth_outside"] += int((enough & ~inside).sum())
    counts["doubtful"] += int((enough & inside & truth.doubtful).sum())
    counts["detections_outside"] += int((~np.concatenate(keeps_found)).sum())
    keeps_truth = np.split(inside, np.cumsum([len(pair.second.boxes) for pair in pairs]))
    return list(map(options.select_boxes, pairs, keeps_found, keeps_truth))


def _count_unanswered(counts: Counter[str], alone: dict[str, str]) -> UnansweredFrames:
    """Count the frames without detections. `alone` has the recordings of only one folder."""
    unpaired = counts["only_truth"] - counts["excused"] + counts["without_pose"]
    for entry in alone.values():
        frames = 1
        with suppress(InputError):  # such as a bag of clouds
            frames = len(read_detection_set(entry, parse_label).frames)
        unpaired += frames
    missing, expected = unpaired + counts["skipped_by_detector"], unpaired + counts["paired"]
    return UnansweredFrames(
        frames=missing, of=expected, share=missing / expected, recordings=list(alone)
    )
