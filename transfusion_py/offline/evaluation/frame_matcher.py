"""Finds the frame of boxes that belongs to a cloud, or to another set's frame."""

import re
from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Sequence

from transfusion_py.geometry.boxes import BoxesAtStamp

TOLERANCE_NS = 75_000_000

_FOLDERS_AND_SUFFIX = re.compile(r"^.*[/\\]|(\.(pcd|bin|npy|txt))+$", re.IGNORECASE)


def cloud_name(file: str) -> str:
    """A file's name without what changes when it is moved or converted."""
    return _FOLDERS_AND_SUFFIX.sub("", file)


def nearest(stamps: Sequence[int], stamp: int, tolerance_ns: int) -> int | None:
    """The index of the sorted stamp that is nearest, if one is near enough."""
    after = bisect_left(stamps, stamp)
    neighbours = range(max(after - 1, 0), min(after + 1, len(stamps)))
    near = [i for i in neighbours if abs(stamps[i] - stamp) <= tolerance_ns]
    return min(near, key=lambda i: abs(stamps[i] - stamp), default=None)


class FrameMatcher:
    """By file name where both sides have one, else by the nearest stamp.

    A name or a stamp may repeat, as in a looping bag: its second asking gets its second frame.
    """

    def __init__(self, frames: Sequence[BoxesAtStamp], tolerance_ns: int = TOLERANCE_NS) -> None:
        self._frames, self._tolerance_ns = frames, tolerance_ns
        self._by_name: dict[str, list[int]] = defaultdict(list)
        self._by_stamp: dict[int, list[int]] = defaultdict(list)
        for i, frame in enumerate(frames):
            self._by_stamp[frame.stamp_ns].append(i)
            if frame.file:
                self._by_name[cloud_name(frame.file)].append(i)
        self._stamps = sorted(self._by_stamp)
        self._asked: Counter[str | int] = Counter()

    def goes_by_name(self, file: str | None) -> bool:
        """Whether a frame or cloud of this file is found by its name."""
        return bool(file and self._by_name)

    def __call__(self, stamp_ns: int, file: str | None) -> int | None:
        """The frame's index."""
        if file and (named := self._by_name.get(cloud_name(file))):
            return self._next(cloud_name(file), named)
        if (near := nearest(self._stamps, stamp_ns, self._tolerance_ns)) is None:
            return None
        found = self._next(stamp_ns, self._by_stamp[self._stamps[near]])
        if found is not None and file and self._frames[found].file:
            return None  # it is another file's
        return found

    def _next(self, key: str | int, indices: list[int]) -> int | None:
        turn = self._asked[key]
        self._asked[key] += 1
        return indices[turn] if turn < len(indices) else None
