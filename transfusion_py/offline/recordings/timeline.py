"""When each cloud came, counted from the first, even if some stamps are zero, wild or repeated."""

import logging
from collections.abc import Iterator
from itertools import chain, pairwise

from transfusion_py.geometry.transforms import NS_PER_S
from transfusion_py.offline.recordings.source import RecordedCloud

log = logging.getLogger(__name__)


def add_elapsed_times(clouds: Iterator[RecordedCloud]) -> Iterator[tuple[RecordedCloud, int]]:
    """Each cloud with its nanoseconds since the first. They never fall.

    Stamps count wherever they are plausible. Across one that is not, the recorder's clock does.
    """
    anchor, anchor_ns = None, 0  # the last cloud whose stamp is trusted
    previous, elapsed_ns, period_ns = None, 0, 0
    warned: set[str] = set()
    for number, (cloud, following) in enumerate(pairwise(chain(clouds, [None]))):
        assert cloud is not None
        if anchor is None or previous is None:
            anchor = cloud
        elif _follows(anchor, cloud, period_ns) and not _is_spike(anchor, cloud, following):
            period_ns = cloud.stamp_ns - anchor.stamp_ns
            anchor, anchor_ns = cloud, anchor_ns + period_ns
            elapsed_ns = max(elapsed_ns, anchor_ns)
        else:
            elapsed_ns += max(cloud.recorded_ns - previous.recorded_ns, 0)
            kind, text = _oddity(number, previous, cloud)
            if kind not in warned:
                warned.add(kind)
                log.warning("%s --start and --duration go by the recorder's clock there.", text)
            if _starts_anew(anchor, cloud, following, period_ns):
                anchor, anchor_ns = cloud, elapsed_ns
        previous = cloud
        yield cloud, elapsed_ns


def _follows(earlier: RecordedCloud, later: RecordedCloud, period_ns: int) -> bool:
    """A bag may have been converted in a rush, so the recorder's step is only a rough guide."""
    expected_ns = max(later.recorded_ns - earlier.recorded_ns, period_ns)
    return 0 < later.stamp_ns - earlier.stamp_ns <= NS_PER_S + 10 * expected_ns


def _is_spike(anchor: RecordedCloud, cloud: RecordedCloud, following: RecordedCloud | None) -> bool:
    return following is not None and anchor.stamp_ns < following.stamp_ns < cloud.stamp_ns


def _starts_anew(
    anchor: RecordedCloud, cloud: RecordedCloud, following: RecordedCloud | None, period_ns: int
) -> bool:
    if following is None or _follows(anchor, following, period_ns):
        return False
    # Before any period is known, the step that was just taken may be the usual one.
    return _follows(cloud, following, period_ns or abs(cloud.stamp_ns - anchor.stamp_ns))


def _oddity(number: int, previous: RecordedCloud, cloud: RecordedCloud) -> tuple[str, str]:
    stamp, before = (f"{c.stamp_ns / NS_PER_S:.3f}" for c in (cloud, previous))
    if cloud.stamp_ns == previous.stamp_ns:
        return "repeated", f"Cloud {number} repeats the stamp {stamp} of the one before it."
    if 0 in (cloud.stamp_ns, previous.stamp_ns):
        return "zero", f"Cloud {number - 1 if cloud.stamp_ns else number} has the stamp 0."
    kind = "back" if cloud.stamp_ns < previous.stamp_ns else "wild"
    return kind, f"The stamps jump from {before} to {stamp} at cloud {number}."
