"""Decides whether two detectors agree on the same frames. It needs no labels."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from transfusion_py.config import Config
from transfusion_py.errors import InputError
from transfusion_py.geometry.boxes import label_name
from transfusion_py.offline.comparison import findings, tolerances
from transfusion_py.offline.comparison.differences import Differences, FramePairs
from transfusion_py.offline.evaluation.labels import unfolded
from transfusion_py.offline.evaluation.scoring import BANDS
from transfusion_py.offline.evaluation.sides import paired_names, read_side
from transfusion_py.offline.recordings.run_record import spread

_CURE = (
    "Set cloud_capacity just above the densified point count on both nodes, so that the C++ node "
    "keeps nearly all points, and record A and its baseline again."
)


@dataclass(frozen=True)
class Comparison:
    """The figures, as `--json` prints them, and what a report needs besides."""

    figures: dict[str, Any]
    differences: Differences


def compare(
    a: str,
    b: str,
    baseline: str | None = None,
    chosen: Mapping[str, float] | None = None,
    score_threshold: float | None = None,
) -> Comparison:
    """Compare B with A. Tolerances are the defaults, then the baseline's, then those chosen."""
    differences = _differences(a, b, score_threshold)
    allowed, hopeless = dict(tolerances.DEFAULTS), []
    if baseline:
        own = _differences(a, baseline, score_threshold)
        allowed, hopeless = tolerances.from_baseline(own), tolerances.meaningless(own)
    allowed.update(chosen or {})
    checks = {
        name: {
            "value": value,
            "tolerance": allowed[name],
            "passed": value is None or value <= allowed[name],
        }
        for name, value in tolerances.measure(differences).items()
    }
    frames = differences.frames
    failed = [name for name, check in checks.items() if not check["passed"]]
    failed += ["frame ids"] if frames.frame_ids else []
    verdict, reason = _verdict(failed, hopeless, bool(baseline))
    (only_a, marginal_a), (only_b, marginal_b) = differences.alone("a"), differences.alone("b")
    labels = zip(
        *(boxes.labels[differences.relabelled].tolist() for boxes in differences.paired),
        strict=True,
    )
    figures = {
        "agree": verdict == "agree",
        "verdict": verdict,
        "reason": reason,
        "findings": findings.recognise(differences),
        "checks": checks,
        "frames": {"paired": len(frames.pairs), "only_a": frames.only_a, "only_b": frames.only_b},
        "objects": {
            "paired": len(differences.in_a),
            "only_a": int(only_a.sum()),
            "only_b": int(only_b.sum()),
            "marginal_a": int(marginal_a.sum()),
            "marginal_b": int(marginal_b.sum()),
            "relabelled": int(differences.relabelled.sum()),
        },
        "label_changes": dict(
            Counter(f"{label_name(x)} to {label_name(y)}" for x, y in labels).most_common()
        ),
        "differences": _breakdown(differences),
        "latency": {
            name: side.record.get("timings", {})
            for name, side in zip("ab", frames.pairs[0].sides, strict=True)
        },
    }
    return Comparison(figures, differences)


def _differences(a: str, b: str, score_threshold: float | None) -> Differences:
    frames, sides = FramePairs([]), []
    for first, second in paired_names(a, b):
        sides = [read_side(first, unfolded), read_side(second, unfolded)]
        frames.add(*sides)
    if not frames.pairs:
        raise InputError(
            f"There is nothing to compare: no stamp has objects on both sides. {sides[0].span}, and "
            f"{sides[1].span}. Feed both detectors the same clouds, and check that neither skips all."
        )
    if score_threshold is None:
        score_threshold = max((side.config or Config()).score_threshold for side in sides)
    differences = Differences(frames, score_threshold)
    if not (len(differences.in_a) or any(differences.alone(side)[0].any() for side in "ab")):
        raise InputError(
            f"There is nothing to compare: neither {a} nor {b} clearly finds an object. "
            "Use a recording with road users in it."
        )
    return differences


def _verdict(failed: list[str], hopeless: list[str], has_baseline: bool) -> tuple[str, str]:
    if hopeless:
        return "inconclusive", (
            f"A disagrees with its own baseline so much ({', '.join(hopeless)}) that anything would "
            f"pass. {_CURE}"
        )
    if failed:
        beyond = "by more than A does" if has_baseline else "beyond the tolerances"
        return "differ", f"B differs from A {beyond} in: {', '.join(failed)}."
    if has_baseline:
        return "agree", "B differs from A no more than A does."
    return "agree", "B equals A within the tolerances."


def _breakdown(differences: Differences) -> dict[str, Any]:
    """The paired objects' differences: of all, by A's class and by A's range."""
    a = differences.paired[0]

    def summary(which: NDArray[np.bool_]) -> dict[str, Any]:
        return {
            "objects": int(which.sum()),
            **{n: spread(gaps[which]) for n, gaps in differences.gaps.items()},
        }

    bands = {name: (a.ranges >= near) & (a.ranges < far) for name, (near, far) in BANDS.items()}
    return {
        "all": summary(np.ones(len(a), np.bool_)),
        "classes": {
            label_name(label): summary(a.labels == label) for label in np.unique(a.labels).tolist()
        },
        "ranges": {name: summary(which) for name, which in bands.items() if which.any()},
    }
