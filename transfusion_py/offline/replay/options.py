"""The options of an input, which every command takes, and the choice of its clouds by them."""

import math
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field
from itertools import chain, pairwise
from pathlib import Path
from typing import Any, Protocol

from transfusion_py.errors import ConfigError, InputError, Throttle
from transfusion_py.geometry.transforms import NS_PER_S
from transfusion_py.offline.recordings.source import CloudSource, ReadOptions, RecordedCloud
from transfusion_py.offline.replay.perturb import Perturbation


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


@dataclass(frozen=True)
class InputOptions:
    """How a recording is read, which of its clouds are used, and how they are prepared.

    Attributes:
        parameters: The parameters that the user has given.
        perturb: The values of `--perturb`, which draw their random numbers with `seed`.
        parameter_files: The files that `parameters` were read from.
    """

    parameters: Mapping[str, Any] = field(default_factory=dict)
    reading: ReadOptions = field(default_factory=ReadOptions)
    selection: TimeWindow = field(default_factory=TimeWindow)
    perturb: tuple[str, ...] = ()
    seed: int = 0
    parameter_files: tuple[Path, ...] = field(default=(), kw_only=True, compare=False)

    def __post_init__(self) -> None:
        Perturbation(self.perturb)  # a wrong one is refused here, and not for each of many bags

    @property
    def files(self) -> list[Path]:
        """The files that these options name, which no output may replace."""
        return [*self.reading.files, *self.parameter_files]

    @property
    def perturbation(self) -> Perturbation | None:
        """What `--perturb` does to each cloud."""
        return Perturbation(self.perturb, self.seed) if self.perturb else None

    def count_frames(self, source: CloudSource) -> int | None:
        """Return how many clouds will be selected, if that is known without reading them."""
        return source.count if self.selection == TimeWindow() else None


def add_elapsed_times(clouds: Iterator[RecordedCloud]) -> Iterator[tuple[RecordedCloud, int]]:
    """Yield each cloud with the nanoseconds since the first one. These never decrease.

    The clouds' stamps are used where they are plausible. Across a stamp that is not, the recorder's
    clock is used, with one warning for each kind of bad stamp.
    """
    anchor, anchor_ns = None, 0  # the last cloud whose stamp is trusted
    previous, elapsed_ns, period_ns = None, 0, 0
    once = Throttle()
    for number, (cloud, following) in enumerate(pairwise(chain(clouds, [None]))):
        assert cloud is not None
        if anchor is None or previous is None:
            anchor = cloud
        elif _is_plausible_step(anchor, cloud, period_ns) and not _is_spike(
            anchor, cloud, following
        ):
            period_ns = cloud.stamp_ns - anchor.stamp_ns
            anchor, anchor_ns = cloud, anchor_ns + period_ns
            elapsed_ns = max(elapsed_ns, anchor_ns)
        else:
            elapsed_ns += max(cloud.recorded_ns - previous.recorded_ns, 0)
            kind, text = _describe_bad_stamp(number, previous, cloud)
            once.warn(kind, f"{text} --start and --duration go by the recorder's clock there.")
            if _is_restart(anchor, cloud, following, period_ns):
                anchor, anchor_ns = cloud, elapsed_ns
        previous = cloud
        yield cloud, elapsed_ns


def _is_plausible_step(earlier: RecordedCloud, later: RecordedCloud, period_ns: int) -> bool:
    """Tell whether the step between two stamps is plausible.

    The margin is wide, because the recorder's clock runs too fast in a bag that was converted.
    """
    expected_ns = max(later.recorded_ns - earlier.recorded_ns, period_ns)
    return 0 < later.stamp_ns - earlier.stamp_ns <= NS_PER_S + 10 * expected_ns


def _is_spike(anchor: RecordedCloud, cloud: RecordedCloud, following: RecordedCloud | None) -> bool:
    """Tell whether a stamp jumps ahead, and the next one returns to the old time."""
    return following is not None and anchor.stamp_ns < following.stamp_ns < cloud.stamp_ns


def _is_restart(
    anchor: RecordedCloud, cloud: RecordedCloud, following: RecordedCloud | None, period_ns: int
) -> bool:
    """Tell whether the next cloud continues from this odd stamp, as after a restart."""
    if following is None or _is_plausible_step(anchor, following, period_ns):
        return False
    # Before any period is known, the step that was just taken may be the usual one.
    return _is_plausible_step(cloud, following, period_ns or abs(cloud.stamp_ns - anchor.stamp_ns))


def _describe_bad_stamp(
    number: int, previous: RecordedCloud, cloud: RecordedCloud
) -> tuple[str, str]:
    """Return the kind of a bad stamp, and a sentence about it."""
    stamp, before = (f"{c.stamp_ns / NS_PER_S:.3f}" for c in (cloud, previous))
    if cloud.stamp_ns == previous.stamp_ns:
        return "repeated", f"Cloud {number} repeats the stamp {stamp} of the one before it."
    if 0 in (cloud.stamp_ns, previous.stamp_ns):
        return "zero", f"Cloud {number - 1 if cloud.stamp_ns else number} has the stamp 0."
    kind = "back" if cloud.stamp_ns < previous.stamp_ns else "wild"
    return kind, f"The stamps jump from {before} to {stamp} at cloud {number}."
