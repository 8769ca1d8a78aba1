"""Decides the levels and messages of the node's two diagnostic statuses. It needs no ROS."""

import threading
from collections import Counter, deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from statistics import median
from time import monotonic
from typing import NamedTuple

from transfusion_py.config import Config

OK, WARN, ERROR = range(3)
WARN_AFTER_S, ERROR_AFTER_S = 1.5, 4.0
REPEAT_AFTER_S = 5.0  # each kind of warning is logged at most this often

# These reasons to skip a frame do not mean that anything is wrong with the input.
_HARMLESS = ("no_subscriber", "overloaded")
_PERIOD_WINDOW = 9  # the sensor's period is the median of this many gaps between stamps
# The share of skipped frames is taken over the last 4 s, and over at least 10 frames.
_RECENT_S, _MIN_RECENT_FRAMES = 4.0, 10
_WARN_SHARE, _ERROR_SHARE = 0.2, 0.5
# A frame has stalled after 3 s, if that is also 2.5 times the slowest of the last 20 frames.
_STALL_AFTER_S, _STALL_FACTOR, _FRAME_TIME_WINDOW = 3.0, 2.5, 20


class Status(NamedTuple):
    """The level, message and key-value pairs of a DiagnosticStatus."""

    level: int
    message: str
    values: dict[str, str]


class ProcessingTimeMonitor:
    """Computes `processing_time_status`, with the same keys and levels as the C++ node."""

    def __init__(self, config: Config) -> None:
        self._limit_ms = config.max_allowed_processing_time_ms
        self._max_delay_ms = config.max_acceptable_consecutive_delay_ms
        self._in_time_ns: int | None = None
        self.last_ms: float | None = None  # the processing time of the last published frame

    def get_status(self, now_ns: int) -> Status:
        """Return the status of the last published frame. `now_ns` is the node's ROS time."""
        if (took := self.last_ms) is None:
            return Status(OK, "No inference has run yet.", {})
        in_time = took <= self._limit_ms
        if in_time or self._in_time_ns is None or now_ns < self._in_time_ns:  # /clock may go back
            self._in_time_ns = now_ns
        delay_ms = (now_ns - self._in_time_ns) / 1e6
        is_acceptable = delay_ms <= self._max_delay_ms
        values = {
            "is_processing_time_ms_in_expected_range": str(in_time),
            "processing_time_ms": f"{took:g}",
            "is_consecutive_processing_delay_in_range": str(is_acceptable),
            "consecutive_processing_delay_ms": f"{delay_ms:g}",
        }
        if in_time:
            return Status(OK, "OK", values)
        text = f"Processing takes {took - self._limit_ms:g} ms more than the limit of {self._limit_ms:g} ms."
        if is_acceptable:
            return Status(WARN, text, values)
        return Status(ERROR, f"{text} The delay persists.", values)


class HealthMonitor:
    """Computes `detector_status`, and counts the frames: received = published + skipped + pending.

    It is thread-safe. `trial_s` is the time that the network took at start-up.
    """

    def __init__(self, trial_s: float = 0.0, clock: Callable[[], float] = monotonic) -> None:
        self._clock, self._lock = clock, threading.Lock()
        self._received = self._published = self._gaps = 0
        self._skipped: Counter[str] = Counter()
        self._last_cloud_s = clock()
        self._skips = _SkipHistory()
        self._warning = ""
        self._stamp_ns: int | None = None
        self._periods: deque[int] = deque(maxlen=_PERIOD_WINDOW)
        self._working_since_s: float | None = None
        self._frame_times = deque([trial_s], maxlen=_FRAME_TIME_WINDOW)
        self._has_ended = False

    def count_received(self, stamp_ns: int | None) -> None:
        """Count a cloud, and a gap in the stamps, which means that the transport lost some."""
        with self._lock:
            self._received += 1
            self._last_cloud_s = self._clock()
            if stamp_ns is not None and self._stamp_ns is not None and stamp_ns > self._stamp_ns:
                period = stamp_ns - self._stamp_ns
                if len(self._periods) >= 3 and period > 1.5 * median(self._periods):
                    self._gaps += 1
                self._periods.append(period)
            self._stamp_ns = stamp_ns

    @contextmanager
    def time_frame(self) -> Iterator[None]:
        """Time the block in which the worker processes one frame, so that a stall is noticed."""
        self._working_since_s = started_s = self._clock()
        try:
            yield
        finally:
            with self._lock:
                self._working_since_s = None
                self._frame_times.append(self._clock() - started_s)

    def mark_thread_ended(self) -> None:
        """Record that the worker's thread has ended."""
        self._has_ended = True

    def count_published(self, warning: str = "") -> None:
        """Count a published frame. A warning about it is shown until the next frame."""
        with self._lock:
            self._published += 1
            self._warning = warning
            self._skips.add(self._clock(), None)

    def count_skipped(self, reason: str, cause: str = "") -> None:
        """Count a frame that gives no result. `cause` explains the reason to the user."""
        with self._lock:
            self._skipped[reason] += 1
            if reason == "no_subscriber":
                self._warning = ""
            self._skips.add(self._clock(), reason, cause)

    def describe_stall(self) -> str | None:
        """Return a message if the worker has ended or hangs, but not if the model is just slow."""
        if self._has_ended:
            return "The detecting thread has ended. Restart the node, and report its log."
        with self._lock:
            since_s, slowest_s = self._working_since_s, max(self._frame_times)
        busy_s = 0.0 if since_s is None else self._clock() - since_s
        if busy_s < max(_STALL_AFTER_S, _STALL_FACTOR * slowest_s):
            return None
        return f"The detector has not answered for {busy_s:.0f} s. If that lasts, restart the node."

    def get_status(self) -> Status:
        """Return the status, whose message names the trouble that has lasted longest."""
        stall = self.describe_stall()
        with self._lock:
            silent_s = self._clock() - self._last_cloud_s
            troubles = [
                (silent_s, f"No cloud has come for {silent_s:.0f} s."),
                *self._skips.list_troubles(),
            ]
            seconds, text = max(troubles)
            if stall:
                level, text = ERROR, stall
            elif seconds >= ERROR_AFTER_S:
                level = ERROR
            elif seconds >= WARN_AFTER_S:
                level = WARN
            elif self._warning:
                level, text = WARN, self._warning
            else:
                level, text = OK, "OK."
            return Status(level, text, {name: str(n) for name, n in self._collect_counts().items()})

    def _collect_counts(self) -> dict[str, int]:
        skipped = sum(self._skipped.values())
        return {
            "frames_received": self._received,
            "frames_published": self._published,
            "frames_skipped": skipped,
            "frames_pending": self._received - self._published - skipped,
            **{f"skipped_{reason}": count for reason, count in sorted(self._skipped.items())},
            "stamp_gaps": self._gaps,
        }


class _SkipHistory:
    """Remembers which of the recent frames were skipped because of a fault."""

    def __init__(self) -> None:
        self._recent: deque[tuple[float, bool]] = deque()  # when, and whether it was lost
        self._now_s, self._reason, self._cause = 0.0, "", ""
        self._all_since_s: float | None = None  # since when every frame is skipped
        self._many_since_s: float | None = None  # since when more than _WARN_SHARE are skipped

    def add(self, now_s: float, reason: str | None, cause: str = "") -> None:
        is_lost = reason is not None and reason not in _HARMLESS
        self._now_s = now_s
        self._recent.append((now_s, is_lost))
        while self._recent[0][0] < now_s - _RECENT_S and len(self._recent) > _MIN_RECENT_FRAMES:
            self._recent.popleft()
        if reason and is_lost:
            self._reason, self._cause = reason, f" {cause}" if cause else ""
            if self._all_since_s is None:
                self._all_since_s = now_s
        elif reason != "overloaded":
            self._all_since_s = None
        if self._compute_share() <= _WARN_SHARE:
            self._many_since_s = None
        elif self._many_since_s is None:
            self._many_since_s = now_s

    def list_troubles(self) -> Iterator[tuple[float, str]]:
        """Yield a duration in seconds, which decides the level, and a message for each trouble."""
        if self._all_since_s is not None:
            seconds = self._now_s - self._all_since_s
            yield (
                seconds,
                f"Every frame is skipped ({self._reason}), for {seconds:.0f} s now.{self._cause}",
            )
            if seconds >= ERROR_AFTER_S:
                return
        if self._many_since_s is not None:
            seconds, share = self._now_s - self._many_since_s, self._compute_share()
            if share <= _ERROR_SHARE:
                seconds = min(seconds, WARN_AFTER_S)
            yield (
                seconds,
                f"{share:.0%} of the recent frames are skipped ({self._reason}).{self._cause}",
            )

    def _compute_share(self) -> float:
        return sum(is_lost for _, is_lost in self._recent) / len(self._recent)
