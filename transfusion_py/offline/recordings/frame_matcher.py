"""Finds the frame of boxes that belongs to a cloud, or to another set's frame."""

import re
from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Sequence

from transfusion_py.errors import InputError
from transfusion_py.geometry.boxes import BoxesAtStamp
from transfusion_py.offline.recordings.detection_sets import DetectionSet

TOLERANCE_NS = 75_000_000

# No lidar is this fast, so stamps that lie closer together are not in nanoseconds.
_MIN_PERIOD_NS = 2_000_000
_UNITS_NS = {"microseconds": 10**3, "milliseconds": 10**6, "seconds": 10**9}
_FOLDERS_AND_SUFFIX = re.compile(r"^.*[/\\]|(\.(pcd|bin|npy|txt))+$", re.IGNORECASE)


class FrameMatcher:
    """Finds a frame by file name if both it and the query have one, else by the nearest stamp.

    A name or a stamp may repeat, as in a bag that was played in a loop. The second request for it
    then gets the second frame.
    """

    def __init__(self, frames: Sequence[BoxesAtStamp], tolerance_ns: int = TOLERANCE_NS) -> None:
        self._frames = frames
        self._by_name: dict[str, list[int]] = defaultdict(list)
        self._by_stamp: dict[int, list[int]] = defaultdict(list)
        for i, frame in enumerate(frames):
            self._by_stamp[frame.stamp_ns].append(i)
            if frame.file:
                self._by_name[strip_file_name(frame.file)].append(i)
        self._stamps = sorted(self._by_stamp)
        # Stamps that are really frame numbers must match exactly.
        self._tolerance_ns = 0 if _lie_too_close(self._stamps) else tolerance_ns
        self._requests: Counter[str | int] = Counter()

    def __call__(self, stamp_ns: int, file: str | None) -> int | None:
        """Return the index of the frame for this stamp and file, or None if there is none."""
        if file and (named := self._by_name.get(strip_file_name(file))):
            return self._take_next(strip_file_name(file), named)
        if (near := _find_nearest(self._stamps, stamp_ns, self._tolerance_ns)) is None:
            return None
        found = self._take_next(stamp_ns, self._by_stamp[self._stamps[near]])
        if found is not None and file and self._frames[found].file:
            return None  # it belongs to another file
        return found

    def _take_next(self, key: str | int, indices: list[int]) -> int | None:
        turn = self._requests[key]
        self._requests[key] += 1
        return indices[turn] if turn < len(indices) else None


def strip_file_name(file: str) -> str:
    """Return a file's name without folders and suffix, which moving or converting may change."""
    return _FOLDERS_AND_SUFFIX.sub("", file)


def is_paired_by_name(first: DetectionSet, second: DetectionSet) -> bool:
    """Return whether the frames of two sets pair by their file names, and not by their stamps."""
    return all(any(frame.file for frame in side.frames) for side in (first, second))


def check_stamps(first: DetectionSet, second: DetectionSet) -> None:
    """Raise InputError if two sets pair by stamp, but one's stamps are not in nanoseconds.

    Frame numbers, or small stamps in a larger unit, would all pair with the first frame.
    """
    if is_paired_by_name(first, second) or not (first.frames and second.frames):
        return
    for suspect, other in ((first, second), (second, first)):
        own, others = (sorted({frame.stamp_ns for frame in s.frames}) for s in (suspect, other))
        if cause := _explain_stamps(own, len(suspect.frames), others):
            shown = ", ".join(str(frame.stamp_ns) for frame in suspect.frames[:3])
            raise InputError(
                f"The stamps of {suspect.name} ({shown}{', ...' * (len(suspect.frames) > 3)}) {cause}, "
                f"but 'stamp_ns' must be the cloud's stamp in nanoseconds ({other.span}). "
                "Correct them. For cloud files, you can instead give each line the key 'file', as "
                'in "file": "000003.npy".'
            )


def _explain_stamps(stamps: list[int], frames: int, others: list[int]) -> str | None:
    """Say what is wrong with a set's distinct stamps, compared with another set's, or None."""
    if len(stamps) == 1 < min(frames, len(others)):
        return "are all the same"
    if _lie_too_close(others):  # if both sides count frames, equal numbers pair
        return None
    reached = _count_matched_stamps(stamps, 1, others)
    if reached > 1 and not _lie_too_close(stamps):
        return None
    reached_by_unit = {
        unit: _count_matched_stamps(stamps, ns, others) for unit, ns in _UNITS_NS.items()
    }
    unit = max(reached_by_unit, key=reached_by_unit.__getitem__)
    is_other_unit = reached <= 1 and reached < reached_by_unit[unit]
    if _lie_too_close(stamps) and (not is_other_unit or (unit == "seconds" and stamps[0] < 10**6)):
        return "seem to be frame numbers, or in another unit"
    return f"seem to be in {unit}" if is_other_unit else None


def _count_matched_stamps(stamps: list[int], unit_ns: int, others: list[int]) -> int:
    """Return how many of the other stamps get a partner, if these stamps are in the given unit."""
    tolerance_ns = TOLERANCE_NS if unit_ns == 1 else max(_MIN_PERIOD_NS, unit_ns)
    return len({_find_nearest(others, stamp * unit_ns, tolerance_ns) for stamp in stamps} - {None})


def _lie_too_close(stamps: Sequence[int]) -> bool:
    """Return whether sorted, distinct stamps are too dense, or too near 0, to be nanoseconds."""
    if len(stamps) > 1:
        return (stamps[-1] - stamps[0]) / (len(stamps) - 1) < _MIN_PERIOD_NS
    return any(0 < stamp < _MIN_PERIOD_NS for stamp in stamps)


def _find_nearest(stamps: Sequence[int], stamp: int, tolerance_ns: int) -> int | None:
    """Return the index of the sorted stamp that is nearest, if one is near enough."""
    after = bisect_left(stamps, stamp)
    neighbours = range(max(after - 1, 0), min(after + 1, len(stamps)))
    near = [i for i in neighbours if abs(stamps[i] - stamp) <= tolerance_ns]
    return min(near, key=lambda i: abs(stamps[i] - stamp), default=None)
