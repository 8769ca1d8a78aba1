"""Measures the time since the first cloud, even across stamps that are zero, repeat or jump."""

import logging
from collections.abc import Iterator
from itertools import chain, pairwise

from transfusion_py.geometry.transforms import NS_PER_S
from transfusion_py.offline.recordings.source import RecordedCloud

log = logging.getLogger(__name__)


def add_elapsed_times(clouds: Iterator[RecordedCloud]) -> Iterator[tuple[RecordedCloud, int]]:
    """Yield each cloud with the nanoseconds since the first one. These never decrease.

    The clouds' stamps are used where they are plausible. Across a stamp that is not, the recorder's
    clock is used, with one warning for each kind of bad stamp.
    """
    anchor, anchor_ns = None, 0  # the last cloud whose stamp is trusted
    previous, elapsed_ns, period_ns = None, 0, 0
    warned: set[str] = set()
    for number, (cloud, following) in enumerate(pairwise(chain(clouds, [None]))):
        assert cloud is not None
        if anchor is None or previous is None:
            anchor = cloud
        elif _is_plausible_step(anchor, cloud, period_ns) and not _is_spike(
            anchor, cloud, following
        ):
            period_ns = cloud.stamp_ns - anchor.stamp_ns
            anchor, anchor_ns = cloud, anchor_ns + period_ns
            elapsed_ns = max(elapsed_ns, anchor_ns)
        else:
            elapsed_ns += max(cloud.recorded_ns - previous.recorded_ns, 0)
            kind, text = _describe_bad_stamp(number, previous, cloud)
            if kind not in warned:
                warned.add(kind)
                log.warning("%s --start and --duration go by the recorder's clock there.", text)
            if _is_restart(anchor, cloud, following, period_ns):
                anchor, anchor_ns = cloud, elapsed_ns
        previous = cloud
        yield cloud, elapsed_ns


def _is_plausible_step(earlier: RecordedCloud, later: RecordedCloud, period_ns: int) -> bool:
    """Tell whether the step between two stamps is plausible.

    The margin is wide, because the recorder's clock runs too fast in a bag that was converted.
    """
    expected_ns = max(later.recorded_ns - earlier.recorded_ns, period_ns)
    return 0 < later.stamp_ns - earlier.stamp_ns <= NS_PER_S + 10 * expected_ns


def _is_spike(anchor: RecordedCloud, cloud: RecordedCloud, following: RecordedCloud | None) -> bool:
    """Tell whether a stamp jumps ahead, and the next one returns to the old time."""
    return following is not None and anchor.stamp_ns < following.stamp_ns < cloud.stamp_ns


def _is_restart(
    anchor: RecordedCloud, cloud: RecordedCloud, following: RecordedCloud | None, period_ns: int
) -> bool:
    """Tell whether the next cloud continues from this odd stamp, as after a restart."""
    if following is None or _is_plausible_step(anchor, following, period_ns):
        return False
    # Before any period is known, the step that was just taken may be the usual one.
    return _is_plausible_step(cloud, following, period_ns or abs(cloud.stamp_ns - anchor.stamp_ns))


def _describe_bad_stamp(
    number: int, previous: RecordedCloud, cloud: RecordedCloud
) -> tuple[str, str]:
    """Return the kind of a bad stamp, and a sentence about it."""
    stamp, before = (f"{c.stamp_ns / NS_PER_S:.3f}" for c in (cloud, previous))
    if cloud.stamp_ns == previous.stamp_ns:
        return "repeated", f"Cloud {number} repeats the stamp {stamp} of the one before it."
    if 0 in (cloud.stamp_ns, previous.stamp_ns):
        return "zero", f"Cloud {number - 1 if cloud.stamp_ns else number} has the stamp 0."
    kind = "back" if cloud.stamp_ns < previous.stamp_ns else "wild"
    return kind, f"The stamps jump from {before} to {stamp} at cloud {number}."
