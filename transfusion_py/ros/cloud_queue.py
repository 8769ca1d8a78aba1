"""A cloud's way from the subscription to the detecting thread: first its pose, then its turn."""

import threading
from collections import deque
from collections.abc import Callable
from time import monotonic
from typing import NamedTuple

from transfusion_py.errors import PoseError
from transfusion_py.geometry.frames import Frames, Poses
from transfusion_py.geometry.transform_buffer import PoseLookup

POSE_TIMEOUT_S = 0.5
_MOST_WAITING = 64

# Told a skipped frame's reason, and the words for the log if there are any.
OnSkip = Callable[[str, str], None]


class Arrival(NamedTuple):
    """A cloud as it came, and its poses once they are known."""

    data: bytes
    stamp_ns: int
    frame_id: str
    arrived_s: float
    poses: Poses = Poses()
    waited_ms: float = 0.0  # for them


class PoseWait:
    """Holds clouds until their poses come. It checks tf without blocking the executor."""

    def __init__(
        self,
        frames: Frames,
        lookup: PoseLookup,
        on_ready: Callable[[Arrival], None],
        on_skip: OnSkip,
    ) -> None:
        self._frames, self._lookup = frames, lookup
        self._on_ready, self._on_skip = on_ready, on_skip
        self._waiting: list[Arrival] = []

    def __len__(self) -> int:
        return len(self._waiting)

    def add(self, arrival: Arrival) -> None:
        """Take a cloud, and pass it on at once if its poses are there."""
        self._waiting.append(arrival)
        self.retry()

    def retry(self) -> None:
        """Pass on what has become ready, and give up what has waited too long."""
        failed: list[tuple[Arrival, PoseError]] = []
        for arrival in self._waiting:
            try:
                poses = self._frames.locate(arrival.frame_id, arrival.stamp_ns, self._lookup)
            except PoseError as error:
                failed.append((arrival, error))
                continue
            for _, failure in failed:  # clouds go on in order, so these have lost their turn
                self._on_skip(failure.reason, str(failure))
            failed.clear()
            waited_ms = 1e3 * (monotonic() - arrival.arrived_s)
            self._on_ready(arrival._replace(poses=poses, waited_ms=waited_ms))
        self._waiting = []
        for place, (arrival, failure) in enumerate(failed):
            is_crowded_out = place < len(failed) - _MOST_WAITING
            if is_crowded_out or monotonic() - arrival.arrived_s >= POSE_TIMEOUT_S:
                self._on_skip(failure.reason, str(failure))
            else:
                self._waiting.append(arrival)


class Mailbox:
    """The newest cloud, and as many before it as can still become its past sweeps."""

    def __init__(self, past_sweeps: int, on_skip: OnSkip) -> None:
        self._clouds: deque[Arrival] = deque(maxlen=past_sweeps + 1)
        self._on_skip = on_skip
        self._changed = threading.Condition()
        self._closed = False

    def put(self, arrival: Arrival) -> None:
        """Leave a cloud. One that is still there has been passed over."""
        with self._changed:
            if self._clouds:
                self._on_skip(
                    "overloaded", "Detection is slower than the sensor, so clouds are passed over."
                )
            self._clouds.append(arrival)
            self._changed.notify()

    def take(self) -> list[Arrival]:
        """Wait for clouds, and take all, oldest first. Nothing means that the box is closed."""
        with self._changed:
            self._changed.wait_for(lambda: self._clouds or self._closed)
            clouds = [] if self._closed else list(self._clouds)
            self._clouds.clear()
            return clouds

    def close(self) -> None:
        """End the waiting."""
        with self._changed:
            self._closed = True
            self._changed.notify()
