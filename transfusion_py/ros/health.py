"""The node's two diagnostic statuses, as plain values. Nothing here needs ROS."""

import threading
from collections import Counter, deque
from collections.abc import Callable, Mapping
from statistics import median
from time import monotonic
from typing import Any, NamedTuple

from transfusion_py.config import Config

OK, WARN, ERROR = range(3)
WARN_AFTER_S, ERROR_AFTER_S = 1.5, 4.0

# Skips that say nothing bad of the input.
_HARMLESS = ("no_subscriber", "overloaded")
_PERIODS_TO_JUDGE = 9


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
        if in_time or self._in_time_ns is None:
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
        return (
            Status(WARN, text, values)
            if bearable
            else Status(ERROR, f"{text} The delay persists.", values)
        )


class Health:
    """Accounts for every frame: received = published + skipped + pending. Safe across threads."""

    def __init__(
        self, model: str, is_builtin: bool, provider: str, clock: Callable[[], float] = monotonic
    ) -> None:
        self._facts = {"model": model, "provider": provider}
        self._note = " The built-in model is running, which is not for driving." * is_builtin
        self._clock, self._lock = clock, threading.Lock()
        self._received = self._published = self._gaps = 0
        self._skipped: Counter[str] = Counter()
        self._heard_s = clock()
        self._failing: tuple[float, str] | None = None  # since when, and the latest reason
        self._doubt = ""
        self._stamp_ns: int | None = None
        self._periods: deque[int] = deque(maxlen=_PERIODS_TO_JUDGE)

    def received(self, stamp_ns: int | None) -> None:
        """Count a cloud, and a gap in the stamps, which means that the transport lost some."""
        with self._lock:
            self._received += 1
            self._heard_s = self._clock()
            if stamp_ns is not None and self._stamp_ns is not None and stamp_ns > self._stamp_ns:
                period = stamp_ns - self._stamp_ns
                self._gaps += len(self._periods) >= 3 and period > 1.5 * median(self._periods)
                self._periods.append(period)
            self._stamp_ns = stamp_ns

    def published(self, stats: Mapping[str, Any], too_few_pillars: bool) -> str:
        """Count a result. Return what is doubtful about it, if anything."""
        found, kept = stats["pillars_found"], stats["pillars_kept"]
        doubt = ""
        if too_few_pillars:
            doubt = f"Only {found} pillars, too few for Autoware's node. Is the lidar blocked?"
        elif found > kept:
            doubt = f"Overflow: {found} pillars, of which {kept} are kept. Crop or thin the cloud."
        elif stats["sweeps_over_capacity"]:
            doubt = "Overflow: a past sweep is left out. Raise cloud_capacity."
        with self._lock:
            self._published += 1
            self._failing, self._doubt = None, doubt
        return doubt

    def skipped(self, reason: str) -> None:
        """Count a frame that gives no result."""
        with self._lock:
            self._skipped[reason] += 1
            if reason not in _HARMLESS:
                self._failing = self._failing[0] if self._failing else self._clock(), reason
            elif reason == "no_subscriber":
                self._failing, self._doubt = None, ""

    def status(self) -> Status:
        """The worst that can be said now."""
        with self._lock:
            now, skipped = self._clock(), sum(self._skipped.values())
            troubles = [(now - self._heard_s, "No cloud has come for {:.0f} s.")]
            if self._failing:
                since, reason = self._failing
                troubles.append(
                    (
                        self._heard_s - since,
                        f"Every frame is skipped ({reason}), for {{:.0f}} s now.",
                    )
                )
            seconds, text = max(troubles)
            level, message = (WARN, self._doubt) if self._doubt else (OK, "OK.")
            if seconds >= WARN_AFTER_S:
                level, message = ERROR if seconds >= ERROR_AFTER_S else WARN, text.format(seconds)
            counts = {
                "frames_received": self._received,
                "frames_published": self._published,
                "frames_skipped": skipped,
                "frames_pending": self._received - self._published - skipped,
                **{f"skipped_{reason}": count for reason, count in sorted(self._skipped.items())},
                "stamp_gaps": self._gaps,
            }
        return Status(
            level, message + self._note, {**self._facts, **{k: str(n) for k, n in counts.items()}}
        )
