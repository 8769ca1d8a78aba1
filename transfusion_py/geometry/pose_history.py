"""Poses over time, looked up as tf2 does."""

import math
import threading
from array import array
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from transfusion_py.errors import PoseError
from transfusion_py.geometry.transforms import (
    NS_PER_S,
    Transform,
    from_quaternion,
    pose_of,
    stamp_ns,
)

# (target frame, source frame, stamp in ns) -> target_from_source, or PoseError.
PoseLookup = Callable[[str, str, int], Transform]

_OTHER_CLOCK_S = 3600
_POSE_SIZE = 7


def clock_hint(gap_s: float) -> str:
    """What to tell a user whose cloud lies this far outside the poses' time span."""
    if gap_s < _OTHER_CLOCK_S:
        return ""
    return " The lidar and tf seem to use different clocks: set the driver to stamp with ROS time."


class Sample(NamedTuple):
    """One pose of a frame in its parent: x, y, z and a quaternion x, y, z, w."""

    parent: str
    child: str
    stamp_ns: int
    pose: Sequence[float]
    static: bool = False


@dataclass
class _Edge:
    """One frame's poses in its parent, in time order."""

    parent: str
    static: bool
    stamps: "array[int]" = field(default_factory=lambda: array("q"))
    poses: "array[float]" = field(default_factory=lambda: array("d"))

    def insert(self, stamp: int, pose: Sequence[float], keep_ns: int | None) -> None:
        at = bisect_left(self.stamps, stamp)
        if at < len(self.stamps) and self.stamps[at] == stamp:
            return  # tf2 keeps the first sample of a stamp
        self.stamps.insert(at, stamp)
        self.poses[_POSE_SIZE * at : _POSE_SIZE * at] = array("d", pose)
        if keep_ns is not None:
            stale = bisect_left(self.stamps, self.stamps[-1] - keep_ns)
            del self.stamps[:stale], self.poses[: _POSE_SIZE * stale]

    def at(self, stamp: int, child: str, clamp: bool) -> Transform:
        if clamp:
            stamp = min(max(stamp, self.stamps[0]), self.stamps[-1])
        i = 0 if self.static else bisect_left(self.stamps, stamp)
        if self.static or (i < len(self.stamps) and self.stamps[i] == stamp):
            return from_quaternion(self.pose(i))
        if i in (0, len(self.stamps)):
            gap = abs(stamp - self.stamps[-1 if i else 0]) / NS_PER_S
            raise PoseError(
                f"The cloud's stamp {stamp / NS_PER_S:.3f} is {gap:.3f} s "
                f"{'after the last' if i else 'before the first'} pose of '{child}' "
                f"in '{self.parent}'.{clock_hint(gap)}"
            )
        share = (stamp - self.stamps[i - 1]) / (self.stamps[i] - self.stamps[i - 1])
        return from_quaternion(_between(self.pose(i - 1), self.pose(i), share))

    def pose(self, i: int) -> Sequence[float]:
        return self.poses[_POSE_SIZE * i : _POSE_SIZE * (i + 1)]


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


class PoseHistory:
    """A tree of frames over time. It interpolates and never extrapolates. Safe across threads."""

    def __init__(self, keep_s: float | None = None) -> None:
        self._keep_ns = None if keep_s is None else round(keep_s * NS_PER_S)
        self._edges: dict[str, _Edge] = {}
        self._lock = threading.Lock()

    def add(
        self, parent: str, child: str, stamp: int, pose: Sequence[float], *, static: bool = False
    ) -> None:
        """Note a pose of `child` in `parent`. As in tf2, one that is no pose is ignored."""
        parent, child = parent.lstrip("/"), child.lstrip("/")
        norm = math.hypot(*pose[3:])
        if parent == child or not math.isfinite(sum(pose)) or abs(norm - 1) > 0.01:
            return
        with self._lock:
            edge = self._edges.get(child)
            if edge is None or static or edge.static or edge.parent != parent:
                edge = self._edges[child] = _Edge(parent, static)
            edge.insert(stamp, (*pose[:3], *(q / norm for q in pose[3:])), self._keep_ns)

    def add_message(self, transform: Any, *, static: bool) -> None:
        """Note a geometry_msgs/TransformStamped."""
        header, pose = transform.header, pose_of(transform.transform)
        self.add(
            header.frame_id, transform.child_frame_id, stamp_ns(header.stamp), pose, static=static
        )

    def lookup(self, target: str, source: str, stamp: int, *, clamp: bool = False) -> Transform:
        """The transform that takes points from `source` into `target` at that time.

        With `clamp`, the first and the last pose stand for all times before and after.
        """
        with self._lock:
            up, down = self._lineage(source.lstrip("/")), self._lineage(target.lstrip("/"))
            common = next((frame for frame in up if frame in down), None)
            if common is None:
                known = sorted({*self._edges, *(edge.parent for edge in self._edges.values())})
                raise PoseError(
                    f"No transform links '{source}' to '{target}' "
                    f"(frames in tf: {', '.join(known) or 'none'})."
                )
            from_source = self._chain(up[: up.index(common)], stamp, clamp)
            from_target = self._chain(down[: down.index(common)], stamp, clamp)
        return np.linalg.inv(from_target) @ from_source

    def samples_around(self, stamp: int) -> list[Sample]:
        """All that a lookup at this time can need: each frame's poses just before and after it."""
        with self._lock:
            return [
                Sample(edge.parent, child, edge.stamps[i], tuple(edge.pose(i)), edge.static)
                for child, edge in self._edges.items()
                for i in range(
                    max(bisect_right(edge.stamps, stamp) - 1, 0),
                    min(bisect_left(edge.stamps, stamp) + 1, len(edge.stamps)),
                )
            ]

    def _lineage(self, frame: str) -> list[str]:
        frames = [frame]
        while (edge := self._edges.get(frames[-1])) and edge.parent not in frames:
            frames.append(edge.parent)
        return frames

    def _chain(self, children: list[str], stamp: int, clamp: bool) -> Transform:
        transform = np.eye(4)
        for child in children:
            transform = self._edges[child].at(stamp, child, clamp) @ transform
        return transform
