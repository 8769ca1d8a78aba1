"""The two queues in which a cloud waits in the node: first for its pose, then for the detector."""

import threading
from collections import deque
from collections.abc import Callable
from time import monotonic
from typing import NamedTuple

from transfusion_py.errors import FrameError
from transfusion_py.sensor.frames import StampedCloud
from transfusion_py.sensor.sensor import Sensor

POSE_TIMEOUT_S = 0.5
_MAX_WAITING = 64
_TOO_SLOW = "Detection is slower than the sensor, so clouds are passed over."

# Called with a skipped frame's reason, and with a message for the log.
SkipCallback = Callable[[str, str], None]


class ReceivedCloud(NamedTuple):
    """A cloud, the time at which the node received it, and how long it then waited for its pose."""

    cloud: StampedCloud
    received_s: float
    pose_wait_ms: float = 0.0


class PoseFilter:
    """Holds clouds until tf has their poses, as tf2's MessageFilter does. It never blocks."""

    def __init__(
        self,
        sensor: Sensor,
        on_ready: Callable[[ReceivedCloud], None],
        on_skip: SkipCallback,
    ) -> None:
        self._sensor = sensor
        self._on_ready, self._on_skip = on_ready, on_skip
        self._waiting: list[ReceivedCloud] = []

    def __len__(self) -> int:
        return len(self._waiting)

    def add(self, received: ReceivedCloud) -> None:
        """Take a cloud, and pass it on at once if its poses are known."""
        self._waiting.append(received)
        self.retry()

    def retry(self) -> None:
        """Pass on the clouds whose poses have come, and stop waiting for those that are overdue."""
        waiting: list[ReceivedCloud] = []
        for received in self._waiting:
            if self._sensor.poses.must_wait(received.cloud):
                waiting.append(received)
                continue
            while waiting:  # clouds must stay in order, so the earlier ones cannot wait any longer
                self._pass_on(waiting.pop(0))
            self._pass_on(received)
        deadline_s = monotonic() - POSE_TIMEOUT_S
        while len(waiting) > _MAX_WAITING or (waiting and waiting[0].received_s <= deadline_s):
            self._pass_on(waiting.pop(0))
        self._waiting = waiting

    def _pass_on(self, received: ReceivedCloud) -> None:
        try:
            cloud = self._sensor.locate(received.cloud)
        except FrameError as error:
            self._on_skip(error.reason, str(error))
            return
        waited_ms = 1e3 * (monotonic() - received.received_s)
        self._on_ready(ReceivedCloud(cloud, received.received_s, waited_ms))


class LatestCloudQueue:
    """Hands the newest cloud to the worker thread, with older ones that can be its past sweeps."""

    def __init__(self, past_sweeps: int, on_skip: SkipCallback) -> None:
        self._clouds: deque[ReceivedCloud] = deque(maxlen=past_sweeps + 1)
        self._on_skip = on_skip
        self._changed = threading.Condition()
        self._closed, self._frames_taken = False, 0

    def put(self, received: ReceivedCloud) -> None:
        """Add a cloud. If the one before it has not been taken, that one counts as skipped."""
        with self._changed:
            if self._clouds:
                # The first frame also sets the sensor up, so it says nothing of the speed.
                self._on_skip("overloaded", _TOO_SLOW if self._frames_taken > 1 else "")
            self._clouds.append(received)
            self._changed.notify()

    def take(self) -> list[ReceivedCloud]:
        """Wait for clouds and take all of them, oldest first. After `close`, return none."""
        with self._changed:
            self._changed.wait_for(lambda: self._clouds or self._closed)
            clouds = [] if self._closed else list(self._clouds)
            self._clouds.clear()
            self._frames_taken += 1
            return clouds

    def close(self) -> None:
        """Wake the thread that waits in `take`, and make every later `take` return at once."""
        with self._changed:
            self._closed = True
            self._changed.notify()
