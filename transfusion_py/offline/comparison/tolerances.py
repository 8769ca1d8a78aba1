"""How far two detectors may differ and still agree."""

import math
from collections.abc import Iterable

from transfusion_py.errors import ConfigError
from transfusion_py.offline.comparison.differences import Differences
from transfusion_py.offline.recordings.run_record import spread

# Shares of frames or objects, then differences of the paired objects. fp16 moves a centre by up to
# 0.12 m along each axis, which passes. One confident object in twenty does not.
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
# A baseline that asks for this much would pass a gross fault too.
_MEANINGLESS = {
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
_SLACK = 1.5  # a third run strays from the first about as far as the second does, not exactly


def measure(differences: Differences) -> dict[str, float | None]:
    """The value of each check, or None where there is nothing to take it from."""
    values: dict[str, float | None] = dict.fromkeys(DEFAULTS)
    values.update(
        {name: part / whole for name, (part, whole) in differences.shares().items() if whole}
    )
    for name, gaps in differences.gaps.items():
        values.update(
            {f"{name}_{kind}": value for kind, value in spread(gaps).items() if kind != "max"}
        )
    return values


def find_failed_checks(differences: Differences) -> dict[str, float]:
    """The checks that fail under the default tolerances, with their values."""
    values = measure(differences).items()
    return {name: value for name, value in values if value and value > DEFAULTS[name]}


def from_baseline(baseline: Differences) -> dict[str, float]:
    """The defaults, widened to what A's two runs need. A share gains three standard errors."""
    tolerances, shares = dict(DEFAULTS), baseline.shares()
    for name, value in measure(baseline).items():
        if value and name in shares:
            needed = min(1.0, value + 3 * math.sqrt(2 * value * (1 - value) / shares[name][1]))
        else:
            needed = (value or 0.0) * _SLACK
        if name == "heading_deg_p95" and needed > DEFAULTS[name]:
            # A turns some boxes round, and chance decides if they reach one in twenty.
            needed = 180.0
        tolerances[name] = max(DEFAULTS[name], needed)
    return tolerances


def meaningless(baseline: Differences) -> list[str]:
    """The checks on which A strays so far from itself that anything would pass."""
    values = measure(baseline)
    if not len(baseline.in_a):
        return ["unmatched"]
    margins = {name: _SLACK if name.endswith("_median") else 1.0 for name in _MEANINGLESS}
    hopeless = [
        name for name, most in _MEANINGLESS.items() if (values[name] or 0) * margins[name] >= most
    ]
    return hopeless + baseline.frames.mismatches()


def parse(assignments: Iterable[str]) -> dict[str, float]:
    """From `name=value`."""
    chosen = {}
    for text in assignments:
        name, _, value = text.replace(":=", "=").partition("=")
        try:
            chosen[name] = float(value)
        except ValueError:
            chosen[name] = math.nan
        if name not in DEFAULTS or not 0 <= chosen[name] < math.inf:
            raise ConfigError(
                f"--tolerance {text} is wrong. Write name=value, with a value of 0 or more "
                f"and one of these names: {', '.join(DEFAULTS)}."
            )
    return chosen
