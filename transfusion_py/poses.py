"""Rigid transforms as 4 x 4 float64 matrices, and a buffer that looks them up as tf2 does."""

import math
import threading
from array import array
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from transfusion_py.errors import PoseError

Transform = NDArray[Any]  # 4 x 4, float64
# (target frame, source frame, stamp in ns) -> target_from_source, or PoseError.
PoseLookup = Callable[[str, str, int], Transform]

BASE_FRAME = "base_link"
NS_PER_S = 1_000_000_000
_OTHER_CLOCK_S = 3600
_POSE_SIZE = 7


def stamp_ns(stamp: Any) -> int:
    """A builtin_interfaces/Time in nanoseconds."""
    return int(stamp.sec) * NS_PER_S + int(stamp.nanosec)


def from_quaternion(pose: Sequence[float]) -> Transform:
    """The transform of x, y, z and a unit quaternion x, y, z, w."""
    tx, ty, tz, x, y, z, w = pose
    return np.array(
        [
            [1 - 2 * (y * y + z * z), 2 * (x * y - z * w), 2 * (x * z + y * w), tx],
            [2 * (x * y + z * w), 1 - 2 * (x * x + z * z), 2 * (y * z - x * w), ty],
            [2 * (x * z - y * w), 2 * (y * z + x * w), 1 - 2 * (x * x + y * y), tz],
            [0.0, 0.0, 0.0, 1.0],
        ]
    )


def from_euler(
    x: float = 0, y: float = 0, z: float = 0, roll: float = 0, pitch: float = 0, yaw: float = 0
) -> Transform:
    """The transform that turns about the fixed x, y and z axes (degrees), then shifts."""
    a, b, c = (math.radians(angle) / 2 for angle in (roll, pitch, yaw))
    return (
        from_quaternion((x, y, z, 0, 0, math.sin(c), math.cos(c)))
        @ from_quaternion((0, 0, 0, 0, math.sin(b), 0, math.cos(b)))
        @ from_quaternion((0, 0, 0, math.sin(a), 0, 0, math.cos(a)))
    )


def pose_of(transform: Any) -> tuple[float, ...]:
    """A geometry_msgs/Transform as the seven numbers of `from_quaternion`."""
    t, q = transform.translation, transform.rotation
    return t.x, t.y, t.z, q.x, q.y, q.z, q.w


def checked(value: ArrayLike, name: str) -> Transform:
    """A caller's transform as our own float64 copy, or the reason why it is none."""
    try:
        matrix = np.array(value, np.float64)
    except (TypeError, ValueError):
        raise PoseError(f"{name} is not numeric. Pass a 4 x 4 matrix.") from None
    if matrix.shape != (4, 4):
        raise PoseError(f"{name} has the shape {matrix.shape}. Pass a 4 x 4 matrix.")
    if not np.isfinite(matrix).all():
        raise PoseError(f"{name} holds NaN or infinity. Check the source of the poses.")
    if abs(matrix[3] - (0, 0, 0, 1)).max() > 1e-6 or abs(np.linalg.det(matrix[:3, :3])) < 1e-6:
        raise PoseError(
            f"{name} is no transform. It needs a rotation and a last row of 0, 0, 0, 1."
        )
    return matrix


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


class PoseBuffer:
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
