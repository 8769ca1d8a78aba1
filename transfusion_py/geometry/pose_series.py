"""The poses of one frame over a stretch of time in which its stamps do not start again."""

import math
from array import array
from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from transfusion_py.errors import PoseError
from transfusion_py.geometry.transforms import NS_PER_S

_OTHER_CLOCK_S = 3600
_POSE_SIZE = 7
_MOST_LATECOMERS = 64  # in a row, between two poses that were known


def clock_hint(gap_s: float) -> str:
    """What to tell a user whose cloud lies this far outside the poses' time span."""
    if gap_s < _OTHER_CLOCK_S:
        return ""
    return " The lidar and tf seem to use different clocks: set the driver to stamp with ROS time."


class StampedTransform(NamedTuple):
    """One pose of a frame in its parent: x, y, z and a quaternion x, y, z, w."""

    parent: str
    child: str
    stamp_ns: int
    pose: Sequence[float]
    static: bool = False


class PoseSeries:
    """Samples in the order of their stamps. As in tf2, each has a parent of its own."""

    def __init__(self, first: StampedTransform, heard_ns: int) -> None:
        self.child, self.static, self.since_ns = first.child, first.static, heard_ns
        self._stamps, self._heard, self._poses = array("q"), array("q"), array("d")
        self._parents: list[str] = []
        self.insert(first, heard_ns)

    @property
    def last_stamp_ns(self) -> int:
        """The greatest stamp."""
        return self._stamps[-1]

    @property
    def last_parent(self) -> str:
        """The parent at the greatest stamp."""
        return self._parents[-1]

    def insert(self, sample: StampedTransform, heard_ns: int) -> None:
        """Add a sample. As in tf2, the first of a stamp stands."""
        at = bisect_left(self._stamps, sample.stamp_ns)
        if at == len(self._stamps) or self._stamps[at] != sample.stamp_ns:
            self._stamps.insert(at, sample.stamp_ns)
            self._heard.insert(at, heard_ns)
            self._parents.insert(at, sample.parent)
            self._poses[_POSE_SIZE * at : _POSE_SIZE * at] = array("d", sample.pose)

    def forget_before(self, stamp_ns: int) -> None:
        """Drop the older samples."""
        stale = bisect_left(self._stamps, stamp_ns)
        del self._stamps[:stale], self._heard[:stale], self._parents[:stale]
        del self._poses[: _POSE_SIZE * stale]

    def covers(self, stamp_ns: int) -> bool:
        """Whether it has a pose for this time."""
        return self.static or self._stamps[0] <= stamp_ns <= self._stamps[-1]

    def parent_at(self, stamp_ns: int, known_ns: int) -> str:
        """The parent at this time, or else at the nearest time that it covers."""
        return self._parents[self._bracket(stamp_ns, known_ns)[0]]

    def heard_near(self, stamp_ns: int) -> int:
        """When the pose for this time, or the nearest one, was heard."""
        return self._heard[min(bisect_left(self._stamps, stamp_ns), len(self._stamps) - 1)]

    def samples_around(self, stamp_ns: int, known_ns: int) -> list[StampedTransform]:
        """The one or two samples that the pose at this time is made of."""
        return [self._sample(i) for i in sorted(set(self._bracket(stamp_ns, known_ns)))]

    def pose_at(self, stamp_ns: int, known_ns: int, clamp: bool) -> Sequence[float]:
        """The interpolated pose. With `clamp`, the ends stand for all times beyond them."""
        before, after = map(self._sample, self._bracket(stamp_ns, known_ns))
        if not (clamp or self.covers(stamp_ns)):
            gap_s = abs(stamp_ns - before.stamp_ns) / NS_PER_S
            side = "after the last" if stamp_ns > before.stamp_ns else "before the first"
            raise PoseError(
                f"The cloud's stamp {stamp_ns / NS_PER_S:.3f} is {gap_s:.3f} s {side} pose of "
                f"'{self.child}' in '{before.parent}'.{clock_hint(gap_s)}"
            )
        if before.stamp_ns == after.stamp_ns or before.parent != after.parent:
            return before.pose
        share = (stamp_ns - before.stamp_ns) / (after.stamp_ns - before.stamp_ns)
        return _between(before.pose, after.pose, share)

    def _bracket(self, stamp_ns: int, known_ns: int) -> tuple[int, int]:
        """The samples on both sides of a stamp. Those heard by `known_ns` count, if they suffice."""
        last = len(self._stamps) - 1
        before = max(bisect_right(self._stamps, stamp_ns) - 1, 0)
        after = min(bisect_left(self._stamps, stamp_ns), last)
        if self.static or not self.covers(stamp_ns):
            return before, before
        backwards = range(before, max(before - _MOST_LATECOMERS, -1), -1)
        onwards = range(after, min(after + _MOST_LATECOMERS, last + 1))
        known_before = next((i for i in backwards if self._heard[i] <= known_ns), None)
        known_after = next((i for i in onwards if self._heard[i] <= known_ns), None)
        if known_before is None or known_after is None:
            return before, after
        return known_before, known_after

    def _sample(self, i: int) -> StampedTransform:
        pose = tuple(self._poses[_POSE_SIZE * i : _POSE_SIZE * (i + 1)])
        return StampedTransform(self._parents[i], self.child, self._stamps[i], pose, self.static)


def _between(first: Sequence[float], second: Sequence[float], share: float) -> list[float]:
    """Linear in position, and along the shorter arc in rotation."""
    a, b = np.array(first), np.array(second)
    cosine = float(a[3:] @ b[3:])
    angle = math.acos(min(abs(cosine), 1.0))
    weights = np.array([1 - share, share])
    if angle > 1e-8:
        weights = np.sin(weights * angle) / math.sin(angle)
    rotation = weights[0] * a[3:] + math.copysign(weights[1], cosine) * b[3:]
    return [*((1 - share) * a[:3] + share * b[:3]), *rotation]
