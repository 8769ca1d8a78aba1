"""Recognises stamps that come from different clocks, by the gap between them."""

# A lidar that is synchronised by PTP or GPS may leave out UTC's leap seconds.
_SECONDS_AHEAD_OF_UTC = {"TAI, as PTP sends it,": 37.0, "GPS time": 18.0}
_TOLERANCE_S = 1.5  # for transport, and for the time that a cloud waits for its pose
_UNRELATED_CLOCKS_S = 3600


def name_time_scale(gap_s: float) -> str | None:
    """Return a clause that names the time scale (TAI or GPS) with this offset to UTC, or None."""
    for name, offset_s in _SECONDS_AHEAD_OF_UTC.items():
        if abs(abs(gap_s) - offset_s) <= _TOLERANCE_S:
            return f"{name} is {offset_s:.0f} s ahead of UTC"
    return None


def explain_clock_gap(*gaps_s: float) -> str:
    """Return a sentence to append to an error, if one of the gaps points to two clocks, else ""."""
    advice = "Set the lidar's driver to stamp with ROS time"
    for gap_s in gaps_s:
        if scale := name_time_scale(gap_s):
            return (
                f" The lidar and ROS seem to use different clocks: {scale}. {advice}, or to "
                "correct its stamps by that offset."
            )
    if min(map(abs, gaps_s)) >= _UNRELATED_CLOCKS_S:
        return f" The lidar and tf seem to use different clocks. {advice}."
    return ""
