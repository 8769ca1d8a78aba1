"""Decides, class by class, whether one set of detections is better than another.

"Ours" is the set that is evaluated, and "other" is the set given with `--against`. A sighting is
one true object seen for one second. A stretch is a block of consecutive frames; `intervals.py`
explains how both are used.
"""

import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple, TypedDict, cast

import numpy as np

from transfusion_py.errors import InputError
from transfusion_py.geometry import Values
from transfusion_py.geometry.boxes import Label
from transfusion_py.offline.evaluation.evaluation import Evaluation, UnansweredFrames
from transfusion_py.offline.evaluation.intervals import (
    MEASURES,
    ClassDifference,
    measure_difference,
    split_into_stretches,
)
from transfusion_py.offline.evaluation.pairing import Pair, split_by_recording
from transfusion_py.offline.evaluation.scoring import (
    Scorer,
    count_sightings,
    number_recordings,
    number_true_objects,
)

BETTER, WORSE, TRADE, SAME = "better", "worse", "a trade", "the same"
TOO_FEW = "too few objects to tell"

# A class with fewer sightings than this is not judged.
MIN_SIGHTINGS = 20

# The chance that any interval of a judged class misses the true change. The intervals are
# approximate, so this leaves room below the promised 1 false verdict in 20.
_RISK = 0.02
# These arrays have one entry for each of MEASURES: the sign of an improvement, the size of a change
# that is too small to matter, and the largest possible change.
# AP is sampled at recalls 0.01 apart, so one box can move it by 0.011.
_IMPROVEMENT_SIGNS = np.array([1, 1, 1, -1])
_NEGLIGIBLE = np.array([0.012, 0.005, 0.005, 0.05])
_LARGEST_CHANGE = np.array([1, 1, 1, np.inf])
_COLLAPSE = 1 / 3  # a class has collapsed if no more than this share of its recall or AP is left
# A collapse alone decides a class's verdict only if at least this many sightings are lost.
_MIN_LOST_SIGHTINGS = 5


class Change(TypedDict):
    """One measure, such as AP, for both sets of detections.

    A field is None where it is undefined, such as a recall without ground truth.

    Attributes:
        value: The measure for our detections.
        other: The measure for the other detections.
        change: `value - other`.
        interval: The confidence interval of the change. With a probability of 98 %, all intervals
            contain their true changes at once.
    """

    value: float | None
    other: float | None
    change: float | None
    interval: list[float] | None


class ClassChange(TypedDict):
    """The verdict and the measures of one class. `truth` is its number of true boxes.

    Precision, recall and false positives count the boxes of any score, matched within 2 m.
    """

    verdict: str
    truth: int
    AP: Change
    precision: Change
    recall: Change
    false_positives_per_frame: Change


class ChangeFigures(TypedDict):
    """The verdict over all classes, and what it rests on.

    Attributes:
        unjudged: The classes with too few objects for a verdict.
        collapsed: The classes that the other detector finds, and ours hardly does.
        collapsed_in_other: The classes that our detector finds, and the other hardly does.
        frames: The number of frames that were compared.
        stretches: The number of blocks of consecutive frames that the intervals are based on.
    """

    verdict: str
    unjudged: list[str]
    collapsed: list[str]
    collapsed_in_other: list[str]
    frames: int
    stretches: int
    classes: dict[str, ClassChange]


class AbTestFigures(ChangeFigures):
    """The `against` section of `evaluate --json`.

    Attributes:
        other: The name of the other detections.
        unanswered: The frames for which the other detector gave no result.
    """

    other: str
    unanswered: UnansweredFrames


class AbTest(NamedTuple):
    """The result of `--against`.

    The pairs and scorers hold only the frames and the region that both evaluations share.
    """

    figures: AbTestFigures
    pairs: list[Pair]
    other_pairs: list[Pair]
    scorer: Scorer
    other_scorer: Scorer


def compare_evaluations(ours: Evaluation, other: Evaluation, other_name: str) -> AbTest:
    """Compare two evaluations that have the same ground truth.

    Raises InputError if they share no frame.
    """
    options, pairs, other_pairs = ours.options, list[Pair](), list[Pair]()
    other_by_frame = {(pair.sets[1].name, pair.number): pair for pair in other.whole_pairs}
    for pair in ours.whole_pairs:
        if (twin := other_by_frame.get((pair.sets[1].name, pair.number))) is not None:
            regions = ours.regions[pair.sets], other.regions[twin.sets]
            inside = regions[0].contains(pair.second.boxes) & regions[1].contains(twin.second.boxes)
            for one, selected in ((pair, pairs), (twin, other_pairs)):
                found = regions[0].contains(one.first.boxes) & regions[1].contains(one.first.boxes)
                selected.append(options.select_boxes(one, found, inside))
    if not pairs:
        raise InputError(f"{other_name} has none of the same frames. Detect in the same input.")
    scorers = options.build_scorer(pairs), options.build_scorer(other_pairs)
    stamps_ns = [pair.second.stamp_ns for pair in pairs]
    changes = compare_scorers(*scorers, stamps_ns, list(map(len, split_by_recording(pairs))))
    figures: AbTestFigures = {
        "other": other_name,
        **changes,
        "unanswered": other.figures["unanswered"],
    }
    return AbTest(figures, pairs, other_pairs, *scorers)


def compare_scorers(
    ours: Scorer, other: Scorer, stamps_ns: Sequence[int], lengths: Sequence[int]
) -> ChangeFigures:
    """Compare two scorers that have the same ground truth.

    `stamps_ns` has each frame's stamp, and `lengths` the number of frames of each recording.
    """
    stretches, true_labels = split_into_stretches(len(stamps_ns)), ours.truth.boxes.labels
    objects = number_true_objects(ours.truth, number_recordings(lengths))
    weights = count_sightings(ours.truth, objects, stamps_ns)
    labels = np.unique(
        np.concatenate([ours.found.boxes.labels, other.found.boxes.labels, true_labels])
    )
    sightings = {label: weights[true_labels == label].sum() for label in map(Label, labels)}
    judged = [label for label, count in sightings.items() if count >= MIN_SIGHTINGS]
    risk = _RISK / (len(MEASURES) * max(len(judged), 1))  # Bonferroni's correction

    classes, collapsed, collapsed_in_other = {}, [], []
    for label, count in sightings.items():
        difference = measure_difference(ours, other, label, stamps_ns, objects, risk)
        truth = ours.truth_count(label)
        verdict = _judge_class(difference) if label in judged else TOO_FEW
        is_clear = count * abs(difference.ours[2] - difference.other[2]) >= _MIN_LOST_SIGHTINGS
        if _has_collapsed(difference.ours, difference.other, truth):
            collapsed.append(label.name)
            verdict = (
                _combine_verdicts([verdict, WORSE]) if is_clear or verdict == BETTER else verdict
            )
        elif _has_collapsed(difference.other, difference.ours, truth):
            collapsed_in_other.append(label.name)
            verdict = (
                _combine_verdicts([verdict, BETTER]) if is_clear or verdict == WORSE else verdict
            )
        classes[label.name] = _describe_class(difference, verdict, truth)

    verdict = _combine_verdicts(row["verdict"] for row in classes.values())
    is_open = any(classes[label.name]["verdict"] == TOO_FEW for label in judged)
    if (verdict == BETTER and collapsed) or (verdict == WORSE and collapsed_in_other):
        verdict = TRADE
    elif verdict == SAME and (is_open or collapsed or collapsed_in_other):
        verdict = TOO_FEW
    return ChangeFigures(
        verdict=verdict,
        unjudged=[name for name, row in classes.items() if row["verdict"] == TOO_FEW],
        collapsed=collapsed,
        collapsed_in_other=collapsed_in_other,
        frames=len(stretches),
        stretches=int(stretches[-1]) + 1,
        classes=classes,
    )


def _judge_class(difference: ClassDifference) -> str:
    """Return a class's verdict. Only significant changes that are not negligible count."""
    gains = (difference.ours - difference.other) * _IMPROVEMENT_SIGNS
    counts = difference.is_significant & (abs(gains) >= _NEGLIGIBLE)
    if counts.any():
        return _combine_verdicts(BETTER if gain > 0 else WORSE for gain in gains[counts])
    is_small = abs(gains) + difference.margins <= 2 * _NEGLIGIBLE
    return SAME if is_small[~np.isnan(gains)].all() else TOO_FEW


def _has_collapsed(values: Values, before: Values, truth: int) -> bool:
    """Return whether the recall or the AP fell to a third or less.

    A class of which only a box or two were found before does not count.
    """
    (ap, _, recall, _), (ap_before, _, recall_before, _) = values, before
    was_found = recall_before > 0 and round(recall_before * truth) >= min(3, truth / 2)
    return bool(
        was_found
        and (
            recall <= _COLLAPSE * recall_before
            or (ap_before >= 0.2 and ap <= _COLLAPSE * ap_before)
        )
    )


def _combine_verdicts(verdicts: Iterable[str]) -> str:
    given = set(verdicts)
    if TRADE in given or {BETTER, WORSE} <= given:
        return TRADE
    return next((verdict for verdict in (BETTER, WORSE, SAME) if verdict in given), TOO_FEW)


def _describe_class(difference: ClassDifference, verdict: str, truth: int) -> ClassChange:
    rows = np.transpose([*difference[:3], _LARGEST_CHANGE]).tolist()
    changes = {measure: _describe_change(*row) for measure, row in zip(MEASURES, rows, strict=True)}
    return cast(ClassChange, {"verdict": verdict, "truth": truth, **changes})


def _describe_change(value: float, other: float, margin: float, largest: float) -> Change:
    change = value - other
    interval = np.clip([change - margin, change + margin], -largest, largest).round(12).tolist()
    return Change(
        value=None if math.isnan(value) else value,
        other=None if math.isnan(other) else other,
        change=None if math.isnan(change) else change,
        interval=None if math.isnan(margin) else interval,
    )
