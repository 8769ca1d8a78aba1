"""The node's two diagnostic statuses, as plain values. Nothing here needs ROS."""

import threading
from collections import Counter, deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from statistics import median
from time import monotonic
from typing import NamedTuple

from transfusion_py.config import Config
from transfusion_py.preprocess.frame_stats import FrameStats

OK, WARN, ERROR = range(3)
WARN_AFTER_S, ERROR_AFTER_S = 1.5, 4.0

# Skips that say nothing bad of the input.
_HARMLESS = ("no_subscriber", "overloaded")
_PERIODS_TO_JUDGE = 9
_RECENT_S, _LEAST_RECENT = 4.0, 10  # the frames that a share is taken of
_WARN_SHARE, _ERROR_SHARE = 0.2, 0.5
# One frame may take this long, or so many times as long as the slowest of the last ones.
_STALL_AFTER_S, _STALL_FACTOR, _FRAMES_TO_JUDGE = 3.0, 2.5, 20


class Status(NamedTuple):
    """What goes into a DiagnosticStatus."""

    level: int
    message: str
    values: dict[str, str]


class ProcessingTime:
    """The C++ node's `processing_time_status`, with its keys and its levels."""

    def __init__(self, config: Config) -> None:
        self._limit_ms = config.max_allowed_processing_time_ms
        self._patience_ms = config.max_acceptable_consecutive_delay_ms
        self._in_time_ns: int | None = None
        self.last_ms: float | None = None  # of the last published frame

    def status(self, now_ns: int) -> Status:
        """Judge the last published frame, by the node's clock."""
        if (took := self.last_ms) is None:
            return Status(OK, "No inference has run yet.", {})
        in_time = took <= self._limit_ms
        if in_time or self._in_time_ns is None or now_ns < self._in_time_ns:  # /clock may go back
            self._in_time_ns = now_ns
        delay_ms = (now_ns - self._in_time_ns) / 1e6
        bearable = delay_ms <= self._patience_ms
        values = {
            "is_processing_time_ms_in_expected_range": str(in_time),
            "processing_time_ms": f"{took:g}",
            "is_consecutive_processing_delay_in_range": str(bearable),
            "consecutive_processing_delay_ms": f"{delay_ms:g}",
        }
        if in_time:
            return Status(OK, "OK", values)
        text = f"Processing takes {took - self._limit_ms:g} ms more than the limit of {self._limit_ms:g} ms."
        if bearable:
            return Status(WARN, text, values)
        return Status(ERROR, f"{text} The delay persists.", values)


class Health:
    """Accounts for every frame: received = published + skipped + pending. Safe across threads."""

    def __init__(self, trial_s: float = 0.0, clock: Callable[[], float] = monotonic) -> None:
        self._clock, self._lock = clock, threading.Lock()
        self._received = self._published = self._gaps = 0
        self._skipped: Counter[str] = Counter()
        self._heard_s = clock()
        self._losses = _Losses()
        self._warning = ""
        self._stamp_ns: int | None = None
        self._periods: deque[int] = deque(maxlen=_PERIODS_TO_JUDGE)
        self._working_since_s: float | None = None
        self._frame_times = deque([trial_s], maxlen=_FRAMES_TO_JUDGE)
        self._has_ended = False

    def received(self, stamp_ns: int | None) -> None:
        """Count a cloud, and a gap in the stamps, which means that the transport lost some."""
        with self._lock:
            self._received += 1
            self._heard_s = self._clock()
            if stamp_ns is not None and self._stamp_ns is not None and stamp_ns > self._stamp_ns:
                period = stamp_ns - self._stamp_ns
                if len(self._periods) >= 3 and period > 1.5 * median(self._periods):
                    self._gaps += 1
                self._periods.append(period)
            self._stamp_ns = stamp_ns

    @contextmanager
    def working(self) -> Iterator[None]:
        """The detecting thread is in this block while it has a frame in hand."""
        self._working_since_s = started_s = self._clock()
        try:
            yield
        finally:
            with self._lock:
                self._working_since_s = None
                self._frame_times.append(self._clock() - started_s)

    def thread_ended(self) -> None:
        """The detecting thread is no more."""
        self._has_ended = True

    def published(self, warning: str = "") -> None:
        """Count a result, with what is doubtful about it, if anything."""
        with self._lock:
            self._published += 1
            self._warning = warning
            self._losses.add(self._clock(), None)

    def skipped(self, reason: str) -> None:
        """Count a frame that gives no result."""
        with self._lock:
            self._skipped[reason] += 1
            if reason == "no_subscriber":
                self._warning = ""
            self._losses.add(self._clock(), reason)

    def stall(self) -> str | None:
        """What is wrong with the detecting thread. A model that has always been slow is no stall."""
        if self._has_ended:
            return "The detecting thread has ended. Restart the node, and report its log."
        with self._lock:
            since_s, slowest_s = self._working_since_s, max(self._frame_times)
        busy_s = 0.0 if since_s is None else self._clock() - since_s
        if busy_s < max(_STALL_AFTER_S, _STALL_FACTOR * slowest_s):
            return None
        return f"The detector has not answered for {busy_s:.0f} s. If that lasts, restart the node."

    def status(self) -> Status:
        """The worst that can be said now."""
        stall = self.stall()
        with self._lock:
            silent_s = self._clock() - self._heard_s
            troubles = [
                (silent_s, f"No cloud has come for {silent_s:.0f} s."),
                *self._losses.troubles(),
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
            return Status(level, text, {name: str(n) for name, n in self._counts().items()})

    def _counts(self) -> dict[str, int]:
        skipped = sum(self._skipped.values())
        return {
            "frames_received": self._received,
            "frames_published": self._published,
            "frames_skipped": skipped,
            "frames_pending": self._received - self._published - skipped,
            **{f"skipped_{reason}": count for reason, count in sorted(self._skipped.items())},
            "stamp_gaps": self._gaps,
        }


class _Losses:
    """The frames that were lost to a fault, among the recent ones."""

    def __init__(self) -> None:
        self._recent: deque[tuple[float, bool]] = deque()  # when, and whether it was lost
        self._now_s, self._reason = 0.0, ""
        self._all_since_s: float | None = None
        self._many_since_s: float | None = None

    def add(self, now_s: float, reason: str | None) -> None:
        is_lost = reason is not None and reason not in _HARMLESS
        self._now_s = now_s
        self._recent.append((now_s, is_lost))
        while self._recent[0][0] < now_s - _RECENT_S and len(self._recent) > _LEAST_RECENT:
            self._recent.popleft()
        if reason and is_lost:
            self._reason = reason
            if self._all_since_s is None:
                self._all_since_s = now_s
        elif reason != "overloaded":
            self._all_since_s = None
        if self._share() <= _WARN_SHARE:
            self._many_since_s = None
        elif self._many_since_s is None:
            self._many_since_s = now_s

    def troubles(self) -> Iterator[tuple[float, str]]:
        """Each with the seconds that it counts for."""
        if self._all_since_s is not None:
            seconds = self._now_s - self._all_since_s
            yield seconds, f"Every frame is skipped ({self._reason}), for {seconds:.0f} s now."
            if seconds >= ERROR_AFTER_S:
                return
        if self._many_since_s is not None:
            seconds, share = self._now_s - self._many_since_s, self._share()
            if share <= _ERROR_SHARE:
                seconds = min(seconds, WARN_AFTER_S)
            yield seconds, f"{share:.0%} of the recent frames are skipped ({self._reason})."

    def _share(self) -> float:
        return sum(is_lost for _, is_lost in self._recent) / len(self._recent)


def warning_about(stats: FrameStats) -> str:
    """What is doubtful about a result, if anything."""
    found, kept = stats["pillars_found"], stats["pillars_kept"]
    if found > kept:
        return f"Overflow: {found} pillars, of which {kept} are kept. Crop or thin the cloud."
    if stats["sweeps_over_capacity"]:
        return "Overflow: a past sweep is left out. Raise cloud_capacity."
    return ""
