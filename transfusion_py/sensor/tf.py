"""A tree of frames over time, in which transforms are looked up as in tf2's Buffer.

When a recording is read, all of its tf is known in advance, which is never so in the live node. To
give the same results, each pose is kept with the time at which it was received, and a lookup says
when its cloud was received. Later tf may then supply a pose that was missing, but changes none.
"""

import math
import sys
import threading
from bisect import bisect_right
from itertools import pairwise
from typing import Any, NamedTuple, Protocol

import numpy as np

from transfusion_py.errors import UnlinkedError
from transfusion_py.geometry.transforms import (
    NS_PER_S,
    StampedTransform,
    Transform,
    from_quaternion,
    read_pose,
    stamp_ns,
    strip_slash,
)
from transfusion_py.sensor.pose_series import PoseSeries

RESTART_NS = 300_000_000  # if a frame's stamps go back by more than this, time has started again


class Link(NamedTuple):
    """One step up a tf tree: the parent frame, and whether the child is fixed in it."""

    frame: str
    is_static: bool


class Tf(Protocol):
    """The tf that is known when a cloud comes: the node's listener, or a recording's."""

    def lookup(self, target: str, source: str, stamp_ns: int) -> Transform:
        """Return target_from_source. Raises PoseError, or UnlinkedError if no time would do."""

    def list_ancestors(self, frame: str, stamp_ns: int) -> list[Link]:
        """List the links from a frame up to the root of its tree."""

    def list_children(self) -> list[str]:
        """List the frames that have a parent."""


def read_transform_message(transform: Any, static: bool) -> StampedTransform:
    """Convert a geometry_msgs/TransformStamped."""
    header, pose = transform.header, read_pose(transform.transform)
    return StampedTransform(
        header.frame_id, transform.child_frame_id, stamp_ns(header.stamp), pose, static
    )


class TransformBuffer:
    """Holds the poses of all frames. It interpolates, never extrapolates, and is thread-safe.

    With `keep_s` it follows live tf, and keeps only the last so many seconds of each frame.
    """

    def __init__(self, keep_s: float | None = None) -> None:
        self._keep_ns = None if keep_s is None else round(keep_s * NS_PER_S)
        # Each child frame's series. A new one begins with each static pose, and when time restarts.
        self._series: dict[str, list[PoseSeries]] = {}
        self._delay_ns: int | None = None  # from the first moving pose's stamp to its arrival
        self._lock = threading.Lock()

    def add(self, transform: StampedTransform, received_ns: int = 0) -> None:
        """Add a pose. As in tf2, one with NaN or without a unit quaternion is ignored."""
        parent, child = sys.intern(strip_slash(transform.parent)), strip_slash(transform.child)
        position, rotation = transform.pose[:3], transform.pose[3:]
        norm = math.hypot(*rotation)
        if parent == child or not math.isfinite(sum(transform.pose)) or abs(norm - 1) > 0.01:
            return
        pose = (*position, *(part / norm for part in rotation))
        transform = StampedTransform(parent, child, transform.stamp_ns, pose, transform.static)
        with self._lock:
            series = self._series.setdefault(child, [])
            if series and _continues_series(series[-1], transform):
                series[-1].insert(transform, received_ns)
            else:
                series.append(PoseSeries(transform, received_ns))
            if self._keep_ns is not None:
                del series[:-1]
                series[0].drop_before(series[0].last_stamp_ns - self._keep_ns)
            if self._delay_ns is None and not transform.static:
                self._delay_ns = received_ns - transform.stamp_ns

    def lookup(
        self,
        target: str,
        source: str,
        stamp: int,
        *,
        known_ns: int | None = None,
        clamp: bool = False,
    ) -> Transform:
        """Return the transform that takes points from `source` into `target`. Raises PoseError.

        `known_ns` is when the cloud was received. By default it is estimated from the stamp. With
        `clamp`, the first and the last pose also hold for all earlier and later times.
        """
        checks_clocks = known_ns is not None and not clamp
        with self._lock:
            known_ns = self._estimate_receive_time(stamp, known_ns)
            up, down = (
                self._list_frames_up(strip_slash(name), stamp, known_ns)
                for name in (source, target)
            )
            common = next((frame for frame in up if frame in down), None)
            if common is None:
                raise self._make_unlinked_error(target, up)
            poses = [np.eye(4), np.eye(4)]
            for side, frames in enumerate((up, down)):
                for child in frames[: frames.index(common)]:
                    series = self._choose_series(child, stamp, known_ns)
                    if checks_clocks:
                        series.check_clocks(stamp, known_ns)
                    pose = from_quaternion(series.interpolate(stamp, known_ns, clamp))
                    poses[side] = pose @ poses[side]
        common_from_source, common_from_target = poses
        return np.linalg.inv(common_from_target) @ common_from_source

    def list_ancestors(self, frame: str, stamp: int, known_ns: int | None = None) -> list[Link]:
        """List the links from a frame up to the root of its tree."""
        with self._lock:
            known_ns = self._estimate_receive_time(stamp, known_ns)
            return [
                Link(parent, self._choose_series(child, stamp, known_ns).static)
                for child, parent in pairwise(self._list_frames_up(frame, stamp, known_ns))
            ]

    def list_children(self) -> list[str]:
        """List the frames that have a parent."""
        with self._lock:
            return list(self._series)

    def as_of(self, known_ns: int | None = None, *, clamp: bool = False) -> Tf:
        """Return tf as it stood for a cloud that was received then. See `lookup`."""
        return _KnownTf(self, known_ns, clamp)

    def list_poses_around(self, stamp: int, known_ns: int | None = None) -> list[StampedTransform]:
        """List each frame's poses just before and after a stamp, which is all a lookup needs."""
        with self._lock:
            known_ns = self._estimate_receive_time(stamp, known_ns)
            chosen = [self._choose_series(child, stamp, known_ns) for child in self._series]
            return [pose for series in chosen for pose in series.list_neighbours(stamp, known_ns)]

    def _estimate_receive_time(self, stamp: int, known_ns: int | None) -> int:
        if self._keep_ns is not None:
            return sys.maxsize
        return stamp + (self._delay_ns or 0) if known_ns is None else known_ns

    def _choose_series(self, child: str, stamp: int, known_ns: int) -> PoseSeries:
        """Choose the series of a frame that was current when the cloud was received."""
        series = self._series[child]
        now = max(bisect_right(series, known_ns, key=lambda one: one.first_received_ns) - 1, 0)
        if series[now].static:
            return series[now]
        # Near a restart, several series cover the stamp. Take the one received nearest the cloud.
        moving = [one for one in series[max(now - 1, 0) : now + 2] if not one.static]
        nearest = min(moving, key=lambda one: abs(one.find_receive_time(stamp) - known_ns))
        if not nearest.covers(stamp) and series[now + 1 :] and series[now + 1].static:
            return series[now + 1]
        return nearest

    def _list_frames_up(self, frame: str, stamp: int, known_ns: int) -> list[str]:
        """List a frame, its parent, and so on up to the root."""
        frames = [frame]
        while frames[-1] in self._series:
            parent = self._choose_series(frames[-1], stamp, known_ns).find_parent(stamp, known_ns)
            if parent in frames:
                break
            frames.append(parent)
        return frames

    def _make_unlinked_error(self, target: str, ancestors: list[str]) -> UnlinkedError:
        frames = sorted({*self._series, *(one[-1].last_parent for one in self._series.values())})
        return UnlinkedError(
            f"No transform links '{ancestors[0]}' to '{target}' "
            f"(frames in tf: {', '.join(frames) or 'none'})."
        )


class _KnownTf(NamedTuple):
    buffer: TransformBuffer
    known_ns: int | None
    clamp: bool

    def lookup(self, target: str, source: str, stamp_ns: int) -> Transform:
        return self.buffer.lookup(
            target, source, stamp_ns, known_ns=self.known_ns, clamp=self.clamp
        )

    def list_ancestors(self, frame: str, stamp_ns: int) -> list[Link]:
        return self.buffer.list_ancestors(frame, stamp_ns, self.known_ns)

    def list_children(self) -> list[str]:
        return self.buffer.list_children()


def _continues_series(series: PoseSeries, transform: StampedTransform) -> bool:
    if series.static or transform.static:
        return False
    return transform.stamp_ns >= series.last_stamp_ns - RESTART_NS
