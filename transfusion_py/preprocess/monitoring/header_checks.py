"""Checks of the stamps and frame ids of a sensor's clouds. Each returns a warning, or ""."""

from collections import deque

from transfusion_py.errors import SharedMountError
from transfusion_py.geometry.transforms import NS_PER_S

_WINDOW = 20  # the number of recent clouds that a check considers
_MIN_STALLS = 2


class StampCheck:
    """Notices stamps that repeat, or keep going back. One jump back is a bag that starts again."""

    def __init__(self) -> None:
        self._last: tuple[int, str] | None = None  # the previous stamp and frame id
        self._went_back = False
        self._stalls: deque[bool] = deque(maxlen=_WINDOW)

    def update(self, stamp_ns: int, frame_id: str) -> str:
        """Take the next cloud's header, and return the warning that now holds."""
        if self._last and self._last[1] == frame_id:  # two lidars may share their stamps
            step_ns = stamp_ns - self._last[0]
            self._stalls.append(step_ns == 0 or (step_ns < 0 and self._went_back))
            self._went_back = step_ns < 0
        self._last = stamp_ns, frame_id
        if sum(self._stalls) < _MIN_STALLS:
            return ""
        return (
            f"The clouds' stamps do not advance (one is {stamp_ns / NS_PER_S:.3f} s), but poses, past "
            "sweeps and tracks need each cloud's own time. Set the lidar's driver to stamp with ROS "
            "time, or with simulated time check that /clock runs."
        )


class FrameIdCheck:
    """Notices clouds of more than one frame, as when several lidars publish on one topic."""

    def __init__(self) -> None:
        self._first = ""
        self._recent: deque[str] = deque(maxlen=_WINDOW)

    def update(self, frame_id: str) -> str:
        """Take the next cloud's frame id, and return the warning that now holds."""
        if frame_id:
            self._first = self._first or frame_id
            self._recent.append(frame_id)
        if len(frames := set(self._recent)) < 2:
            return ""
        return (
            f"The clouds come in the frames {_join_names(frames)}, as if several lidars shared one "
            "topic, so each result holds only what one of them sees. Concatenate their clouds, or "
            "give each lidar its own topic."
        )

    def refuse_shared_mount(self) -> None:
        """Raise SharedMountError unless the recent clouds are all in the first cloud's frame."""
        if len(frames := {self._first, *self._recent}) > 1:
            raise SharedMountError(
                f"The clouds come in the frames {_join_names(frames)}, but a mount describes one "
                "sensor. Concatenate their clouds, or give each lidar its own topic and mount."
            )


def _join_names(names: set[str]) -> str:
    *others, last = (f"'{name}'" for name in sorted(names))
    return f"{', '.join(others)} and {last}"
