"""Decides whether two detectors agree on the same frames. It needs no labels."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, TypedDict

import numpy as np
from numpy.typing import NDArray

from transfusion_py.config import Config
from transfusion_py.errors import InputError
from transfusion_py.geometry.boxes import label_name
from transfusion_py.offline.comparison import findings, tolerances
from transfusion_py.offline.comparison.differences import Differences, FramePairs
from transfusion_py.offline.evaluation.figures import list_range_bands
from transfusion_py.offline.recordings.detection_sets import read_detection_set
from transfusion_py.offline.recordings.labels import parse_label
from transfusion_py.offline.recordings.result_folders import pair_recordings
from transfusion_py.offline.recordings.run_record import Spread, compute_spread

_BASELINE_ADVICE = (
    "Check that the baseline is a second run of A, on the same input. "
    "Set cloud_capacity just above the densified point count on both nodes, so that the C++ node "
    "keeps nearly all points, and record A and its baseline again."
)


class CheckFigures(TypedDict):
    """The result of one check. Its value is None if there are no objects to measure it on."""

    value: float | None
    tolerance: float
    passed: bool


class ComparisonFigures(TypedDict):
    """What `compare --json` prints."""

    agree: bool
    verdict: str
    reason: str
    findings: dict[str, str]
    checks: dict[str, CheckFigures]
    frames: dict[str, int]
    missing_recordings: list[str]
    objects: dict[str, int]
    label_changes: dict[str, int]
    differences: dict[str, Any]
    latency: dict[str, dict[str, Spread]]


@dataclass(frozen=True)
class Comparison:
    """The figures of a comparison, and the paired boxes that they were computed from."""

    figures: ComparisonFigures
    differences: Differences


def compare(
    a: str,
    b: str,
    baseline: str | None = None,
    chosen: Mapping[str, float] | None = None,
    score_threshold: float | None = None,
) -> Comparison:
    """Compare the detections `b` with `a`.

    `baseline` is a second run of `a`, which widens the default tolerances. `chosen` holds the
    user's tolerances by check name, and overrides both. `score_threshold` is the threshold that the
    detectors used; by default it comes from their run records. Raises InputError if an input cannot
    be read, or if there is nothing to compare.
    """
    differences = _read_differences(a, b, score_threshold)
    allowed, too_noisy = dict(tolerances.DEFAULTS), []
    if baseline:
        own = _read_differences(a, baseline, score_threshold)
        allowed, too_noisy = tolerances.widen_to_baseline(own), tolerances.find_noisy_checks(own)
    allowed.update(chosen or {})
    checks = {
        name: CheckFigures(
            value=value, tolerance=allowed[name], passed=value is None or value <= allowed[name]
        )
        for name, value in tolerances.measure_checks(differences).items()
    }
    frames = differences.frames
    failed = [
        name for name, check in checks.items() if not check["passed"]
    ] + frames.list_mismatches()
    verdict, reason = _decide_verdict(failed, too_noisy, bool(baseline))
    set_a, set_b = frames.pairs[0].sets
    figures = ComparisonFigures(
        agree=verdict == "agree",
        verdict=verdict,
        reason=reason,
        findings=findings.recognise_faults(differences),
        checks=checks,
        frames={"paired": len(frames.pairs), "only_a": frames.only_a, "only_b": frames.only_b},
        missing_recordings=frames.missing_recordings,
        objects=_count_objects(differences),
        label_changes=_count_label_changes(differences),
        differences=_summarize_gaps(differences),
        latency={"a": set_a.record.get("timings", {}), "b": set_b.record.get("timings", {})},
    )
    return Comparison(figures, differences)


def _read_differences(a: str, b: str, score_threshold: float | None) -> Differences:
    recordings = pair_recordings(a, b, second_is_truth=False)
    frames = FramePairs(missing_recordings=list(recordings.alone))
    thresholds = []
    for first, second in recordings.pairs:
        sets = read_detection_set(first, parse_label), read_detection_set(second, parse_label)
        frames.add(*sets)
        thresholds += [(side.config or Config()).score_threshold for side in sets]
    if not frames.pairs:
        raise InputError(
            f"There is nothing to compare: no stamp has objects on both sides. {sets[0].span}, and "
            f"{sets[1].span}. Feed both detectors the same clouds, and check that neither skips all."
        )
    differences = Differences(
        frames, max(thresholds) if score_threshold is None else score_threshold
    )
    if differences.is_empty:
        raise InputError(
            f"There is nothing to compare: neither {a} nor {b} clearly finds an object. "
            "Use a recording with road users in it."
        )
    return differences


def _count_objects(differences: Differences) -> dict[str, int]:
    (only_a, marginal_a), (only_b, marginal_b) = (
        differences.find_unpaired("a"),
        differences.find_unpaired("b"),
    )
    return {
        "paired": len(differences.in_a),
        "only_a": int(only_a.sum()),
        "only_b": int(only_b.sum()),
        "marginal_a": int(marginal_a.sum()),
        "marginal_b": int(marginal_b.sum()),
        "relabelled": int(differences.relabelled.sum()),
    }


def _count_label_changes(differences: Differences) -> dict[str, int]:
    in_a, in_b = (boxes.labels[differences.relabelled].tolist() for boxes in differences.paired)
    changes = (f"{label_name(a)} to {label_name(b)}" for a, b in zip(in_a, in_b, strict=True))
    return dict(Counter(changes).most_common())


def _decide_verdict(failed: list[str], too_noisy: list[str], has_baseline: bool) -> tuple[str, str]:
    if too_noisy:
        return "inconclusive", (
            f"A disagrees with its own baseline so much ({', '.join(too_noisy)}) that anything would "
            f"pass. {_BASELINE_ADVICE}"
        )
    if failed:
        beyond = "by more than A does" if has_baseline else "beyond the tolerances"
        return "differ", f"B differs from A {beyond} in: {', '.join(failed)}."
    if has_baseline:
        return "agree", "B differs from A no more than A does."
    return "agree", "B equals A within the tolerances."


def _summarize_gaps(differences: Differences) -> dict[str, Any]:
    """Summarize how far the paired objects differ: overall, by A's class and by A's range."""
    a = differences.paired[0]

    def summarize(which: NDArray[np.bool_]) -> dict[str, Any]:
        return {
            "objects": int(which.sum()),
            **{n: compute_spread(gaps[which]) for n, gaps in differences.gaps.items()},
        }

    in_band = {
        name: (a.ranges >= near) & (a.ranges < far)
        for name, (near, far) in list_range_bands().items()
    }
    return {
        "all": summarize(np.ones(len(a), np.bool_)),
        "classes": {
            label_name(label): summarize(a.labels == label)
            for label in np.unique(a.labels).tolist()
        },
        "ranges": {name: summarize(which) for name, which in in_band.items() if which.any()},
    }
