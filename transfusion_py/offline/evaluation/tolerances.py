"""The tolerances of `compare`: how far two detectors may differ and still agree."""

import math

from transfusion_py.offline.evaluation.differences import Differences
from transfusion_py.offline.recordings.run_record import compute_spread

# The first five are fractions of frames or objects. The rest are differences of matched objects.
# fp16 moves a centre by up to 0.12 m along each axis, which passes. A mismatch of one confident
# object in twenty fails.
DEFAULTS = {
    "frames_unpaired": 0.02,
    "unmatched": 0.04,
    "confident_unmatched": 0.025,
    "relabelled": 0.04,
    "confident_relabelled": 0.025,
    "position_m_median": 0.2,
    "position_m_p95": 0.35,
    "size_m_median": 0.1,
    "size_m_p95": 0.3,
    "heading_deg_median": 3.0,
    "heading_deg_p95": 10.0,
    "score_median": 0.03,
    "score_p95": 0.08,
}
# Tolerances as wide as these would pass a gross fault too, so a baseline must not need them.
_MAX_USEFUL = {
    "frames_unpaired": 0.5,
    "unmatched": 0.85,
    "confident_unmatched": 0.6,
    "relabelled": 0.5,
    "confident_relabelled": 0.5,
    "position_m_median": 0.9,
    "size_m_median": 1.2,
    "heading_deg_median": 75.0,
    "score_median": 0.45,
}
# The margin on a baseline's differences. A third run may differ a little more than the second.
_SLACK = 1.5


def measure_checks(differences: Differences) -> dict[str, float | None]:
    """Return the value of each check, or None if there are no objects to measure it on."""
    values: dict[str, float | None] = dict.fromkeys(DEFAULTS)
    values.update(
        {
            name: part / whole
            for name, (part, whole) in differences.count_mismatches().items()
            if whole
        }
    )
    for name, gaps in differences.gaps.items():
        values.update(
            {
                f"{name}_{kind}": value
                for kind, value in compute_spread(gaps).items()
                if kind != "max"
            }
        )
    return values


def find_failed_checks(differences: Differences) -> dict[str, float]:
    """Return the checks that fail under the default tolerances, with their values."""
    values = measure_checks(differences).items()
    return {name: value for name, value in values if value and value > DEFAULTS[name]}


def widen_to_baseline(baseline: Differences) -> dict[str, float]:
    """Return the default tolerances, widened so that a third run of A would pass.

    A fraction may exceed the baseline's by three standard errors. A difference in position, size,
    heading or score may be 1.5 times the baseline's.
    """
    tolerances, shares = dict(DEFAULTS), baseline.count_mismatches()
    for name, value in measure_checks(baseline).items():
        if value and name in shares:
            needed = min(1.0, value + 3 * math.sqrt(2 * value * (1 - value) / shares[name][1]))
        else:
            needed = (value or 0.0) * _SLACK
        if name == "heading_deg_p95" and needed > DEFAULTS[name]:
            # A flips some headings from run to run, and chance decides whether that is over 5 %.
            needed = 180.0
        tolerances[name] = max(DEFAULTS[name], needed)
    return tolerances


def find_noisy_checks(baseline: Differences) -> list[str]:
    """Return the checks in which two runs of A differ so much that anything would pass."""
    values = measure_checks(baseline)
    if not len(baseline.in_a):
        return ["unmatched"]
    margins = {name: _SLACK if name.endswith("_median") else 1.0 for name in _MAX_USEFUL}
    noisy = [
        name for name, limit in _MAX_USEFUL.items() if (values[name] or 0) * margins[name] >= limit
    ]
    return noisy + baseline.frames.list_mismatches()
