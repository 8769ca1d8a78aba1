"""Poses over time, looked up as tf2 does.

A recording holds its own future. So each pose is kept with the time at which it was heard, and a
lookup says from when it looks: later tf may supply a pose that was missing, but changes none.
"""

import math
import sys
import threading
from bisect import bisect_right
from collections.abc import Callable
from typing import Any

import numpy as np

from transfusion_py.errors import UnlinkedError
from transfusion_py.geometry.pose_series import PoseSeries, StampedTransform
from transfusion_py.geometry.transforms import (
    NS_PER_S,
    Transform,
    from_quaternion,
    read_pose,
    stamp_ns,
)

# (target frame, source frame, stamp in ns) -> target_from_source, or PoseError.
PoseLookup = Callable[[str, str, int], Transform]

RESTART_NS = 300_000_000  # a frame's stamps going back by more mean that time started again


def read_transform_message(transform: Any, static: bool) -> StampedTransform:
    """A geometry_msgs/TransformStamped."""
    header = transform.header
    pose = read_pose(transform.transform)
    return StampedTransform(
        header.frame_id, transform.child_frame_id, stamp_ns(header.stamp), pose, static
    )


class TransformBuffer:
    """A tree of frames over time. It interpolates and never extrapolates. Safe across threads.

    With `keep_s` it follows live tf, and keeps only so much of each frame's latest track.
    """

    def __init__(self, keep_s: float | None = None) -> None:
        self._keep_ns = None if keep_s is None else round(keep_s * NS_PER_S)
        self._tracks: dict[str, list[PoseSeries]] = {}  # by child, in the order in which they began
        self._delay_ns: int | None = None  # from a moving frame's stamp until it was heard
        self._lock = threading.Lock()

    def add(self, sample: StampedTransform, heard_ns: int = 0) -> None:
        """Note a pose. As in tf2, one that is no pose is ignored."""
        parent, child = sys.intern(sample.parent.lstrip("/")), sample.child.lstrip("/")
        position, rotation = sample.pose[:3], sample.pose[3:]
        norm = math.hypot(*rotation)
        if parent == child or not math.isfinite(sum(sample.pose)) or abs(norm - 1) > 0.01:
            return
        pose = (*position, *(part / norm for part in rotation))
        sample = sample._replace(parent=parent, child=child, pose=pose)
        with self._lock:
            tracks = self._tracks.setdefault(child, [])
            if tracks and _continues(tracks[-1], sample):
                tracks[-1].insert(sample, heard_ns)
            else:
                tracks.append(PoseSeries(sample, heard_ns))
            if self._keep_ns is not None:
                del tracks[:-1]
                tracks[0].forget_before(tracks[0].last_stamp_ns - self._keep_ns)
            if self._delay_ns is None and not sample.static:
                self._delay_ns = heard_ns - sample.stamp_ns

    def lookup(
        self,
        target: str,
        source: str,
        stamp: int,
        *,
        known_ns: int | None = None,
        clamp: bool = False,
    ) -> Transform:
        """The transform that takes points from `source` into `target` at that time.

        `known_ns` is when the cloud was heard; without it, that is reckoned from the stamp. With
        `clamp`, the first and the last pose stand for all times before and after.
        """
        with self._lock:
            known_ns = self._known(stamp, known_ns)
            up, down = (
                self._lineage(name.lstrip("/"), stamp, known_ns) for name in (source, target)
            )
            common = next((frame for frame in up if frame in down), None)
            if common is None:
                raise UnlinkedError(
                    f"No transform links '{source}' to '{target}' "
                    f"(frames in tf: {', '.join(self._frames()) or 'none'})."
                )
            from_source = self._chain(up[: up.index(common)], stamp, known_ns, clamp)
            from_target = self._chain(down[: down.index(common)], stamp, known_ns, clamp)
        return np.linalg.inv(from_target) @ from_source

    def samples_around(self, stamp: int, known_ns: int | None = None) -> list[StampedTransform]:
        """All that a lookup at this time can need: each frame's poses just before and after it."""
        with self._lock:
            known_ns = self._known(stamp, known_ns)
            tracks = [self._track(child, stamp, known_ns) for child in self._tracks]
            return [sample for track in tracks for sample in track.samples_around(stamp, known_ns)]

    def _known(self, stamp: int, known_ns: int | None) -> int:
        if self._keep_ns is not None:
            return sys.maxsize
        return stamp + (self._delay_ns or 0) if known_ns is None else known_ns

    def _track(self, child: str, stamp: int, known_ns: int) -> PoseSeries:
        tracks = self._tracks[child]
        now = max(bisect_right(tracks, known_ns, key=lambda track: track.since_ns) - 1, 0)
        if tracks[now].static:
            return tracks[now]
        # Around a restart, a cloud belongs to the track that had its stamp nearest to its own time.
        moving = [track for track in tracks[max(now - 1, 0) : now + 2] if not track.static]
        nearest = min(moving, key=lambda track: abs(track.heard_near(stamp) - known_ns))
        if not nearest.covers(stamp) and tracks[now + 1 :] and tracks[now + 1].static:
            return tracks[now + 1]
        return nearest

    def _lineage(self, frame: str, stamp: int, known_ns: int) -> list[str]:
        frames = [frame]
        while frames[-1] in self._tracks:
            parent = self._track(frames[-1], stamp, known_ns).parent_at(stamp, known_ns)
            if parent in frames:
                break
            frames.append(parent)
        return frames

    def _chain(self, children: list[str], stamp: int, known_ns: int, clamp: bool) -> Transform:
        transform = np.eye(4)
        for child in children:
            pose = self._track(child, stamp, known_ns).pose_at(stamp, known_ns, clamp)
            transform = from_quaternion(pose) @ transform
        return transform

    def _frames(self) -> list[str]:
        parents = (tracks[-1].last_parent for tracks in self._tracks.values())
        return sorted({*self._tracks, *parents})


def _continues(track: PoseSeries, sample: StampedTransform) -> bool:
    if track.static or sample.static:
        return False
    return sample.stamp_ns >= track.last_stamp_ns - RESTART_NS
