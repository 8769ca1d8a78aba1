"""Selects the clouds of a recording in which to detect."""

import math
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from typing import Protocol

from transfusion_py.errors import ConfigError, InputError
from transfusion_py.geometry.transforms import NS_PER_S
from transfusion_py.offline.recordings.source import RecordedCloud
from transfusion_py.offline.recordings.timeline import add_elapsed_times


class CloudSelector(Protocol):
    """Selects clouds from a sequence. Those that it leaves out can still be past sweeps."""

    def select(self, clouds: Iterator[RecordedCloud]) -> Iterator[tuple[RecordedCloud, bool]]:
        """Yield each cloud up to the last that can be selected, and whether it is selected."""


@dataclass(frozen=True)
class FrameNumbers:
    """Selects clouds by their numbers, counted from 0."""

    numbers: Collection[int]

    def select(self, clouds: Iterator[RecordedCloud]) -> Iterator[tuple[RecordedCloud, bool]]:
        """Yield each cloud up to the highest number, and whether it is selected."""
        chosen = set(self.numbers)
        for number, cloud in zip(range(max(chosen, default=-1) + 1), clouds, strict=False):
            yield cloud, number in chosen


@dataclass(frozen=True)
class TimeWindow:
    """Selects every Nth cloud of a time window, given in seconds from the first cloud."""

    start_s: float = 0.0
    duration_s: float | None = None
    stride: int = 1

    def __post_init__(self) -> None:
        times = self.start_s, self.duration_s or 0
        if not all(0 <= time < math.inf for time in times) or self.stride < 1:
            raise ConfigError("start and duration must be 0 or more, and stride 1 or more.")

    def select(self, clouds: Iterator[RecordedCloud]) -> Iterator[tuple[RecordedCloud, bool]]:
        """Yield each cloud up to the window's end, and whether it is selected."""
        start_ns, end_ns = round(self.start_s * NS_PER_S), math.inf
        if self.duration_s is not None:
            end_ns = start_ns + round(self.duration_s * NS_PER_S)
        elapsed_ns, inside = None, 0
        for cloud, elapsed_ns in add_elapsed_times(clouds):
            if elapsed_ns >= end_ns:
                break
            if elapsed_ns < start_ns:
                yield cloud, False
            else:
                yield cloud, inside % self.stride == 0
                inside += 1
        if elapsed_ns is None:
            raise InputError("The input holds no clouds. Check it; a bag may have another --topic.")
        if not inside:
            raise InputError(
                f"No cloud lies between --start and --duration; they were read up to "
                f"{elapsed_ns / NS_PER_S:.1f} s after the first. Widen the window."
            )
