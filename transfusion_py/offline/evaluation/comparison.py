"""Decides whether two detectors agree on the same frames, and names typical faults of a port."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import TypedDict

import numpy as np
from numpy.typing import NDArray

from transfusion_py.config import Config
from transfusion_py.errors import InputError
from transfusion_py.geometry import transforms
from transfusion_py.geometry.boxes import Boxes
from transfusion_py.offline.evaluation import tolerances
from transfusion_py.offline.evaluation.differences import (
    GATE_M,
    Differences,
    FramePairs,
    measure_nearest_distances,
)
from transfusion_py.offline.evaluation.pairing import Pair
from transfusion_py.offline.recordings.detection_sets import pair_recordings, read_detection_set
from transfusion_py.offline.recordings.labels import parse_label
from transfusion_py.offline.recordings.run_record import Spread

_BASELINE_ADVICE = (
    "Check that the baseline is a second run of A, on the same input. "
    "Set cloud_capacity just above the densified point count on both nodes, so that the C++ node "
    "keeps nearly all points, and record A and its baseline again."
)

_SAMPLE_FRAMES = 30
_SAMPLE_OBJECTS = 200
_MIN_OFFSET_M = 0.2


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
        findings=recognise_faults(differences),
        checks=checks,
        frames={"paired": len(frames.pairs), "only_a": frames.only_a, "only_b": frames.only_b},
        missing_recordings=frames.missing_recordings,
        objects=_count_objects(differences),
        latency={"a": set_a.record.get("timings", {}), "b": set_b.record.get("timings", {})},
    )
    return Comparison(figures, differences)


def _read_differences(a: str, b: str, score_threshold: float | None) -> Differences:
    recordings = pair_recordings(a, b, second_is_truth=False)
    frames = FramePairs(missing_recordings=list(recordings.alone))
    thresholds = []
    for first, second in recordings.pairs:
        sets = [
            read_detection_set(text, parse_label, needs_scores=True) for text in (first, second)
        ]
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


def recognise_faults(differences: Differences) -> dict[str, str]:
    """Return a sentence for each fault that is found, keyed by its name in the JSON."""
    found = dict(_find_shape_faults(differences))
    if ids := differences.frames.frame_ids:
        found["frame_ids"] = f"Different frame ids: A is in '{ids[0]}' and B in '{ids[1]}'."
    pairs = differences.frames.pairs
    if late := _find_delayed_side(pairs):
        found["one_frame_delay"] = f"A one-frame delay: {late} shows the other's previous frame."
    elif (offset := _find_offset(pairs)) is not None:
        x, y, z = offset.round(2) + 0.0
        found["constant_offset"] = f"A constant offset: B lies at A + ({x:g}, {y:g}, {z:g}) m."
    return found


def _find_shape_faults(differences: Differences) -> Iterator[tuple[str, str]]:
    turns = differences.gaps["heading_deg"]
    if _is_mostly_true(abs(turns - 90) < 20):
        yield "quarter_turn", "Headings are a quarter turn off, as in Autoware before October 2024."
    if _is_mostly_true(turns > 160):
        yield "half_turn", "Headings are a half turn off: front and back are exchanged."
    a, b = (boxes.sizes[:, :2] for boxes in differences.paired)
    oblong = a.max(axis=1) > 1.3 * a.min(axis=1)
    if _is_mostly_true((2 * abs(a - b[:, ::-1]).sum(axis=1) < abs(a - b).sum(axis=1))[oblong]):
        yield "exchanged_sizes", "Length and width are exchanged."


def _is_mostly_true(flags: NDArray[np.bool_]) -> bool:
    return bool(2 * flags.sum() > len(flags))


def _sample_indices(count: int) -> range:
    return range(0, count, max(1, count // _SAMPLE_FRAMES))


def _measure_mean_distance(frames: Sequence[tuple[Boxes, Boxes]]) -> float:
    """Return the mean distance to the other detector's nearest box, each clipped to GATE_M."""
    nearest = [measure_nearest_distances(a, b) for a, b in frames if len(a)]
    return float(np.concatenate(nearest).mean()) if nearest else GATE_M


def _find_delayed_side(pairs: Sequence[Pair]) -> str | None:
    """Return "A" or "B" if that detector lags one frame behind the other, and else None."""
    steps = [(pairs[i], pairs[i + 1]) for i in _sample_indices(len(pairs) - 1)]
    in_step = _measure_mean_distance([(now.first.boxes, now.second.boxes) for _, now in steps])
    delayed = {
        "B": _measure_mean_distance(
            [(before.first.boxes, now.second.boxes) for before, now in steps]
        ),
        "A": _measure_mean_distance(
            [(now.first.boxes, before.second.boxes) for before, now in steps]
        ),
    }
    side = min(delayed, key=lambda name: delayed[name])
    return side if in_step > 0.02 and delayed[side] < 0.6 * in_step else None


def _find_offset(pairs: Sequence[Pair]) -> NDArray[np.float64] | None:
    """Return the x, y and z by which B's boxes are shifted from A's, or None if they are not.

    The vector from every box of A to every box of B votes, so an offset beyond GATE_M is found too.
    """
    frames = [
        (pairs[i].first.boxes[:_SAMPLE_OBJECTS], pairs[i].second.boxes[:_SAMPLE_OBJECTS])
        for i in _sample_indices(len(pairs))
    ]
    steps = np.concatenate([(b.centres[:, None] - a.centres).reshape(-1, 3) for a, b in frames])
    if not len(steps):
        return None
    cells = (steps[:, :2] / 0.5).round()
    values, votes = np.unique(cells[:, 0] + 1j * cells[:, 1], return_counts=True)
    winner = values[votes.argmax()]
    near = steps[abs(cells - (winner.real, winner.imag)).max(axis=1) <= 1]
    offset = np.median(near, axis=0)
    shifted = _measure_mean_distance(
        [(a.transformed(transforms.from_euler(*offset)), b) for a, b in frames]
    )
    sideways = np.hypot(*offset[:2]) > _MIN_OFFSET_M and shifted < 0.7 * _measure_mean_distance(
        frames
    )
    upwards = abs(offset[2]) > _MIN_OFFSET_M and _is_mostly_true(
        abs(near[:, 2] / offset[2] - 1) < 0.5
    )
    return offset if sideways or (upwards and shifted < GATE_M / 2) else None
