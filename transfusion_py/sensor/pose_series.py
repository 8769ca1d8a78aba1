"""The poses of one tf frame over time, as tf2's TimeCache holds them, and the clocks of stamps."""

import math
from array import array
from bisect import bisect_left, bisect_right
from collections.abc import Sequence

import numpy as np

from transfusion_py.errors import PoseError
from transfusion_py.geometry.transforms import NS_PER_S, StampedTransform

_POSE_SIZE = 7
_MAX_LATE_POSES = 64  # how far to search past poses that arrived after the cloud

# A lidar that is synchronised by PTP or GPS may leave out UTC's leap seconds.
_SECONDS_AHEAD_OF_UTC = {"TAI, as PTP sends it,": 37.0, "GPS time": 18.0}
_TOLERANCE_S = 1.5  # for transport, and for the time that a cloud waits for its pose
_UNRELATED_CLOCKS_S = 3600


class PoseSeries:
    """One frame's poses, sorted by stamp, each with the time at which it was received.

    As in tf2, the parent may change from one pose to the next. `known_ns` is the time at which the
    cloud was received: poses that had come by then are preferred to later ones.
    """

    def __init__(self, first: StampedTransform, received_ns: int) -> None:
        self.child, self.static, self.first_received_ns = first.child, first.static, received_ns
        self._stamps, self._received, self._poses = array("q"), array("q"), array("d")
        self._parents: list[str] = []
        self.insert(first, received_ns)

    @property
    def last_stamp_ns(self) -> int:
        """The newest pose's stamp."""
        return self._stamps[-1]

    @property
    def last_parent(self) -> str:
        """The newest pose's parent."""
        return self._parents[-1]

    def insert(self, transform: StampedTransform, received_ns: int) -> None:
        """Add a pose. As in tf2, a second pose with the same stamp is ignored."""
        at = bisect_left(self._stamps, transform.stamp_ns)
        if at == len(self._stamps) or self._stamps[at] != transform.stamp_ns:
            self._stamps.insert(at, transform.stamp_ns)
            self._received.insert(at, received_ns)
            self._parents.insert(at, transform.parent)
            self._poses[_POSE_SIZE * at : _POSE_SIZE * at] = array("d", transform.pose)

    def drop_before(self, stamp_ns: int) -> None:
        """Drop the poses with older stamps."""
        stale = bisect_left(self._stamps, stamp_ns)
        del self._stamps[:stale], self._received[:stale], self._parents[:stale]
        del self._poses[: _POSE_SIZE * stale]

    def covers(self, stamp_ns: int) -> bool:
        """Tell whether there is a pose for this time."""
        return self.static or self._stamps[0] <= stamp_ns <= self._stamps[-1]

    def find_parent(self, stamp_ns: int, known_ns: int) -> str:
        """Return the parent at this time, or else at the nearest time that has a pose."""
        return self._parents[self._find_neighbours(stamp_ns, known_ns)[0]]

    def find_receive_time(self, stamp_ns: int) -> int:
        """Return when the pose for this time, or the nearest one, was received."""
        return self._received[self._find_next_index(stamp_ns)]

    def list_neighbours(self, stamp_ns: int, known_ns: int) -> list[StampedTransform]:
        """List the one or two poses from which the pose at this time is interpolated."""
        return [self._get_pose(i) for i in sorted(set(self._find_neighbours(stamp_ns, known_ns)))]

    def interpolate(self, stamp_ns: int, known_ns: int, clamp: bool) -> Sequence[float]:
        """Return the pose at this time. Raises PoseError outside the series, unless `clamp`."""
        before, after = map(self._get_pose, self._find_neighbours(stamp_ns, known_ns))
        if not (clamp or self.covers(stamp_ns)):
            gap_s = abs(stamp_ns - before.stamp_ns) / NS_PER_S
            side = "after the last" if stamp_ns > before.stamp_ns else "before the first"
            hint = explain_clock_gap(gap_s, (stamp_ns - self.last_stamp_ns) / NS_PER_S)
            raise PoseError(
                f"The cloud's stamp {stamp_ns / NS_PER_S:.3f} is {gap_s:.3f} s {side} pose of "
                f"'{self.child}' in '{before.parent}'.{hint}"
            )
        if before.stamp_ns == after.stamp_ns or before.parent != after.parent:
            return before.pose
        fraction = (stamp_ns - before.stamp_ns) / (after.stamp_ns - before.stamp_ns)
        return _interpolate_poses(before.pose, after.pose, fraction)

    def check_clocks(self, stamp_ns: int, known_ns: int) -> None:
        """Raise PoseError if the cloud's clock and that of these poses differ by the leap seconds.

        In a long recording the lookup would succeed, but return the pose of another moment.
        """
        if self.static or not self.first_received_ns:
            return
        offsets_s = [
            (self._received[i] - self._stamps[i] - (known_ns - stamp_ns)) / NS_PER_S
            for i in (0, self._find_next_index(stamp_ns))
        ]
        if all(map(name_time_scale, offsets_s)):
            raise PoseError(
                f"The cloud was recorded together with poses of '{self.child}' whose stamps are "
                f"{abs(offsets_s[1]):.0f} s from its own.{explain_clock_gap(offsets_s[1])}"
            )

    def _find_next_index(self, stamp_ns: int) -> int:
        return min(bisect_left(self._stamps, stamp_ns), len(self._stamps) - 1)

    def _find_neighbours(self, stamp_ns: int, known_ns: int) -> tuple[int, int]:
        """Return the indices of the poses on both sides of a stamp."""
        last = len(self._stamps) - 1
        before, after = (
            max(bisect_right(self._stamps, stamp_ns) - 1, 0),
            self._find_next_index(stamp_ns),
        )
        if self.static or not self.covers(stamp_ns):
            return before, before
        backwards = range(before, max(before - _MAX_LATE_POSES, -1), -1)
        onwards = range(after, min(after + _MAX_LATE_POSES, last + 1))
        known_before = next((i for i in backwards if self._received[i] <= known_ns), None)
        known_after = next((i for i in onwards if self._received[i] <= known_ns), None)
        if known_before is None or known_after is None:
            return before, after
        return known_before, known_after

    def _get_pose(self, i: int) -> StampedTransform:
        pose = tuple(self._poses[_POSE_SIZE * i : _POSE_SIZE * (i + 1)])
        return StampedTransform(self._parents[i], self.child, self._stamps[i], pose, self.static)


def _interpolate_poses(
    first: Sequence[float], second: Sequence[float], fraction: float
) -> list[float]:
    """Interpolate the position linearly, and the rotation along the shorter arc (slerp)."""
    a, b = np.array(first), np.array(second)
    cosine = float(a[3:] @ b[3:])
    angle = math.acos(min(abs(cosine), 1.0))
    weights = np.array([1 - fraction, fraction])
    if angle > 1e-8:
        weights = np.sin(weights * angle) / math.sin(angle)
    rotation = weights[0] * a[3:] + math.copysign(weights[1], cosine) * b[3:]
    return [*((1 - fraction) * a[:3] + fraction * b[:3]), *rotation]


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
