"""Groups clouds into frames: one whole sweep of each lidar.

The first lidar sets the beat. Each of its sweeps opens a frame, which takes the sweep of every other
lidar that is nearest in time, and waits for those at most half a period. While the first lidar is
silent, the next one sets the beat. A single lidar's whole sweeps pass straight through.

Time is the caller's: the node's steady clock, or the times at which a bag recorded its messages.
"""

from collections import deque
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import pairwise
from statistics import median
from typing import Any, Generic, NamedTuple, Protocol, TypeVar

import numpy as np

from transfusion_py.errors import CloudError
from transfusion_py.geometry import Points
from transfusion_py.geometry.transforms import NS_PER_S, strip_slash
from transfusion_py.sensor.frames import StampedCloud
from transfusion_py.sensor.monitor import sample_cloud
from transfusion_py.sensor.point_checks import SECTORS, SectorCheck, find_sectors

CLOUDS_TO_LEARN = 12  # whether a driver publishes parts of a turn shows in its first clouds

_USUAL_PERIOD_NS = NS_PER_S // 10  # until a lidar's own is known
_MAX_TURN_NS = 45 * NS_PER_S // 100
_SILENT_PERIODS = 1.5  # a lidar is silent once it is half a period overdue
_MISSES_TO_NAME = 3
_MAX_LIDARS = 16


class _Stamped(Protocol):
    @property
    def stamp_ns(self) -> int: ...

    @property
    def frame_id(self) -> str | None: ...


Cloud = TypeVar("Cloud", bound=_Stamped)


class MergedFrame(NamedTuple):
    """The clouds of one frame.

    Attributes:
        clouds: The first of them gives the frame its stamp.
        frame_id: The first lidar's frame, even if that lidar is silent.
        absent: The lidars that have been late or silent for several frames.
    """

    clouds: list[Any]
    frame_id: str
    absent: tuple[str, ...] = ()


def join_clouds(
    frame_id: str, clouds: Sequence[StampedCloud], absent: tuple[str, ...]
) -> StampedCloud:
    """Return a frame's clouds as the one that a `Sensor` takes."""
    first, *others = clouds
    if strip_slash(first.frame_id) not in (frame_id, ""):  # the first lidar is silent
        first, others = replace(first, points=None, frame_id=frame_id), list(clouds)
    return replace(first, others=tuple(others), absent=absent)


class _TurnAssembler(Generic[Cloud]):
    """Joins the clouds of one frame id into whole sweeps.

    They are parts if each covers another sector, or if they come in bursts, as those of several
    lidars with one frame id do.
    """

    def __init__(self) -> None:
        self.parts: list[Cloud] = []
        self._sectors: list[set[int]] = []  # of each part
        self._sector_check, self._has_sectors = SectorCheck(), False
        self._first_stamps: list[int] = []
        self._burst_size, self._burst_gap_ns = 1, 0
        self.is_learning = True

    @property
    def joins_parts(self) -> bool:
        """Whether a sweep consists of several clouds."""
        return self._has_sectors or self._burst_size > 1

    def add(self, cloud: Cloud, load: Callable[[], Any]) -> list[list[Cloud]]:
        """Take the next cloud, and return the sweeps that are whole now, each newest part first."""
        points = _sample(load) if self.is_learning or self._has_sectors else np.empty((0, 3))
        if self.is_learning:
            self._learn(cloud.stamp_ns, points)
        sectors = set(find_sectors(points, SECTORS).tolist())
        sweeps = [self.take()] if self.parts and self._begins_sweep(cloud, sectors) else []
        self.parts.append(cloud)
        self._sectors.append(sectors)
        if self._has_sectors and self._burst_size == 1:
            is_whole = len(set().union(*self._sectors)) == SECTORS
        else:
            is_whole = len(self.parts) >= self._burst_size
        return [*sweeps, self.take()] if is_whole else sweeps

    def take(self) -> list[Cloud]:
        """Return the parts that have come so far, the newest first, and forget them."""
        parts, self.parts, self._sectors = self.parts, [], []
        return parts[::-1]

    def _learn(self, stamp_ns: int, points: Points) -> None:
        self._has_sectors |= bool(self._sector_check.update(points))
        self._first_stamps.append(stamp_ns)
        self.is_learning = len(self._first_stamps) < CLOUDS_TO_LEARN
        gaps = abs(np.diff(self._first_stamps))
        longest = int(gaps.max(initial=0))
        sizes = np.diff(np.flatnonzero(gaps > longest / 4), prepend=-1)  # the first may be cut
        is_regular = len(sizes) >= 2 and len(set(sizes[1:])) == 1 and longest < _MAX_TURN_NS / 2
        is_burst = is_regular and (len(sizes) > 2 or sizes[0] == sizes[1])
        self._burst_size, self._burst_gap_ns = int(sizes[-1]) if is_burst else 1, longest // 4

    def _begins_sweep(self, cloud: Cloud, sectors: set[int]) -> bool:
        if self._burst_size > 1:
            return abs(cloud.stamp_ns - self.parts[-1].stamp_ns) > self._burst_gap_ns
        seen = set().union(*self._sectors[:-1])
        has_come_round = len(sectors & seen) > 0.8 * len(sectors)
        return has_come_round or not 0 <= cloud.stamp_ns - self.parts[0].stamp_ns < _MAX_TURN_NS


class _Lidar(Generic[Cloud]):
    """One lidar's latest sweeps, and when they came."""

    def __init__(self, topic: str, now_ns: int) -> None:
        self.topic, self.frame_id = topic, ""
        self.assembler = _TurnAssembler[Cloud]()
        self.sweeps: deque[list[Cloud]] = deque(maxlen=4)
        self.heard_ns = now_ns
        self.misses = 0  # the frames in a row that it had no sweep for in time
        self._stamps: deque[int] = deque(maxlen=8)

    @property
    def name(self) -> str:
        return f"'{self.frame_id}' on {self.topic}" if self.frame_id else self.topic

    @property
    def period_ns(self) -> float:
        gaps = [now - before for before, now in pairwise(self._stamps) if now > before]
        return median(gaps) if gaps else _USUAL_PERIOD_NS

    @property
    def silent_from_ns(self) -> float:
        return self.heard_ns + _SILENT_PERIODS * self.period_ns

    def add_sweep(self, sweep: list[Cloud], now_ns: int) -> None:
        self.sweeps.append(sweep)
        self._stamps.append(sweep[0].stamp_ns)
        self.heard_ns = now_ns

    def find_sweep(self, stamp_ns: int, periods: float) -> list[Cloud]:
        """Return the sweep nearest to a stamp, or no clouds if it is so many periods away."""
        nearest = min(self.sweeps, key=lambda sweep: abs(sweep[0].stamp_ns - stamp_ns), default=[])
        is_near = nearest and abs(nearest[0].stamp_ns - stamp_ns) <= periods * self.period_ns
        return nearest if is_near else []


class Merger(Generic[Cloud]):
    """Turns the clouds of one or more topics into frames. Use it from one thread.

    With `splits_and_joins`, it also tells lidars on one topic apart, and joins the parts of a turn.
    """

    def __init__(self, topics: Sequence[str], *, splits_and_joins: bool) -> None:
        self._splits_and_joins = splits_and_joins
        self._lidars = [_Lidar[Cloud](topic, 0) for topic in topics]
        self._former_names: set[tuple[str, str]] = set()  # topic and frame id
        self._heard_ns: int | None = None  # when the last cloud of any lidar came
        self.restart()

    @property
    def merges(self) -> bool:
        """Whether a frame may consist of several clouds."""
        return len(self._lidars) > 1 or self._lidars[0].assembler.joins_parts

    @property
    def is_waiting(self) -> bool:
        """Whether `poll` may give a frame even if no further cloud comes."""
        return self._open is not None or self._find_stand_in() is not None

    def restart(self) -> None:
        """Forget the clouds, to take them again. What they have shown of the lidars is final."""
        self._open: tuple[_Lidar[Cloud], list[Cloud], float] | None = None  # and its deadline
        self._last_stamp_ns: int | None = None
        has_run, self._heard_ns = self._heard_ns is not None, None
        for lidar in self._lidars:
            lidar.sweeps.clear()
            lidar.assembler.take()
            lidar.assembler.is_learning &= not has_run
            lidar.misses = 0

    def add(
        self, topic: str, cloud: Cloud, load: Callable[[], Any], now_ns: int
    ) -> list[MergedFrame]:
        """Take a cloud, whose points `load` gives. Return the frames that are ready."""
        self._skip_pause(now_ns)
        frames = self.poll(now_ns - 1)
        lidar = self._find_lidar(topic, cloud, now_ns)
        for sweep in lidar.assembler.add(cloud, load) if self._splits_and_joins else [[cloud]]:
            lidar.add_sweep(sweep, now_ns)
            if lidar is self._find_leader(now_ns):
                frames += self._close_frame()
                self._open_frame(lidar, now_ns)
        return frames + self.poll(now_ns)

    def poll(self, now_ns: int) -> list[MergedFrame]:
        """Return the frame that is complete, or that has waited long enough."""
        if self._open is None and (stand_in := self._find_stand_in()):
            earlier = self._lidars[: self._lidars.index(stand_in)]
            if all(lidar.silent_from_ns < now_ns for lidar in earlier):
                self._open_frame(stand_in, stand_in.heard_ns)
        if self._open is None:
            return []
        leader, sweep, deadline_ns = self._open
        is_complete = all(
            lidar.find_sweep(sweep[0].stamp_ns, 0.5) or lidar.silent_from_ns < now_ns
            for lidar in self._lidars
            if lidar is not leader
        )
        return self._close_frame() if is_complete or now_ns >= deadline_ns else []

    def finish(self) -> list[MergedFrame]:
        """Return the frames that are left at the end of a recording."""
        frames, first = self._close_frame(), self._lidars[0]
        if stand_in := self._find_stand_in():
            frames += self.poll(int(max(first.silent_from_ns, stand_in.silent_from_ns)) + NS_PER_S)
        if len(self._lidars) == 1 and (parts := first.assembler.take()):
            frames.append(MergedFrame(parts, first.frame_id))
        return frames

    def _skip_pause(self, now_ns: int) -> None:
        """Take no lidar for silent because all have been, as when a bag is played slowly."""
        last_ns, self._heard_ns = self._heard_ns, now_ns
        period_ns = min(lidar.period_ns for lidar in self._lidars)
        for lidar in self._lidars:
            if last_ns is None:
                lidar.heard_ns = now_ns
            elif now_ns - last_ns > 1.1 * period_ns:
                was_heard = lidar.silent_from_ns >= last_ns
                lidar.heard_ns = now_ns - int(lidar.period_ns) if was_heard else lidar.heard_ns

    def _find_lidar(self, topic: str, cloud: Cloud, now_ns: int) -> _Lidar[Cloud]:
        """Return a cloud's lidar. A new frame id is a new lidar, or an old one's new name."""
        frame_id = strip_slash(cloud.frame_id)
        on_topic = [lidar for lidar in self._lidars if lidar.topic == topic]
        if known := [lidar for lidar in on_topic if frame_id in (lidar.frame_id, "")]:
            return known[0]
        lidar = on_topic[0]
        is_too_soon = lidar.find_sweep(
            cloud.stamp_ns, 0.4 * min(_USUAL_PERIOD_NS / lidar.period_ns, 1)
        )
        is_back = (topic, frame_id) in self._former_names
        is_new = is_too_soon or is_back or len(on_topic) > 1
        if self._splits_and_joins and lidar.frame_id and is_new and len(self._lidars) < _MAX_LIDARS:
            added = _Lidar[Cloud](topic, now_ns)
            self._lidars.insert(self._lidars.index(lidar) if is_back else len(self._lidars), added)
            lidar = added
        elif len(self._former_names) < _MAX_LIDARS:
            self._former_names.add((topic, lidar.frame_id))
        lidar.frame_id = frame_id
        return lidar

    def _find_leader(self, now_ns: int) -> _Lidar[Cloud] | None:
        return next((lidar for lidar in self._lidars if lidar.silent_from_ns >= now_ns), None)

    def _find_stand_in(self) -> _Lidar[Cloud] | None:
        """Return the first further lidar whose latest sweep is too new for the last frame."""
        return next((lidar for lidar in self._lidars[1:] if self._has_new_sweep(lidar)), None)

    def _has_new_sweep(self, lidar: _Lidar[Cloud]) -> bool:
        if not lidar.sweeps or self._last_stamp_ns is None:
            return bool(lidar.sweeps)
        return lidar.sweeps[-1][0].stamp_ns - self._last_stamp_ns > lidar.period_ns / 2

    def _open_frame(self, leader: _Lidar[Cloud], now_ns: int) -> None:
        sweep, last_ns = leader.sweeps[-1], self._last_stamp_ns
        # The first lidar may come back with a sweep whose frame a stand-in has given already.
        is_late = last_ns is not None and abs(sweep[0].stamp_ns - last_ns) < leader.period_ns / 2
        if not (is_late and leader.misses):
            self._open = leader, sweep, now_ns + leader.period_ns / 2

    def _close_frame(self) -> list[MergedFrame]:
        if self._open is None:
            return []
        (leader, sweep, _), self._open = self._open, None
        stamp_ns, clouds = sweep[0].stamp_ns, list(sweep)
        for lidar in self._lidars:
            is_in_time = lidar is leader or lidar.find_sweep(stamp_ns, 0.6)
            lidar.misses = 0 if is_in_time else lidar.misses + 1
            if lidar is not leader:
                clouds += lidar.find_sweep(stamp_ns, _SILENT_PERIODS)
                # A sweep far ahead is from before the clock went back, or on another clock.
                if lidar.sweeps and lidar.sweeps[-1][0].stamp_ns - stamp_ns > NS_PER_S:
                    lidar.sweeps.clear()
        self._last_stamp_ns = stamp_ns
        absent = tuple(lidar.name for lidar in self._lidars if lidar.misses >= _MISSES_TO_NAME)
        return [MergedFrame(clouds, self._lidars[0].frame_id or leader.frame_id, absent)]


def _sample(load: Callable[[], Any]) -> Points:
    with suppress(CloudError):  # its frame is refused later
        return sample_cloud(load()).points
    return np.empty((0, 3))
