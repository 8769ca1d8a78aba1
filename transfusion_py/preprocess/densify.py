"""Remembers past sweeps, and lays them behind the current one in its frame."""

from bisect import bisect_left
from collections import OrderedDict, deque
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np
from numba import float32
from numpy.typing import ArrayLike, NDArray

from transfusion_py.config import Config
from transfusion_py.errors import PoseError
from transfusion_py.geometry import transforms
from transfusion_py.geometry.frames import Poses
from transfusion_py.geometry.transforms import Transform
from transfusion_py.kernels import simd
from transfusion_py.kernels.jit import kernel, reads, writes
from transfusion_py.preprocess import autoware_compat
from transfusion_py.preprocess.decode import ROW_BYTES, DecodedCloud, Rows
from transfusion_py.preprocess.layout import COLUMNS, TIME_LAG

MAX_STREAMS = 16


@dataclass(frozen=True)
class Sweep:
    """A past cloud that the caller brings, with its age and its way into the current frame."""

    points: Any
    time_lag_s: float
    current_from_sweep: ArrayLike | None = None


@dataclass(frozen=True)
class Stream:
    """Says that a cloud continues a sequence, whose past sweeps the preprocessor remembers."""

    id: Hashable
    stamp_ns: int
    world_from_cloud: ArrayLike | None = None
    reset: bool = False


@dataclass(frozen=True)
class _StreamOfBase(Stream):
    """Its `world_from_cloud` is still that of the mount's base, because the mount is being found."""


def stream_of(stream_id: Hashable, stamp_ns: int, poses: Poses) -> Stream | None:
    """The stream for a cloud with these poses. Without a place in the world, it stands alone."""
    if poses.world_from_base is not None:
        return _StreamOfBase(stream_id, stamp_ns, poses.world_from_base)
    if poses.world_from_cloud is not None:
        return Stream(stream_id, stamp_ns, poses.world_from_cloud)
    return None


class PosedSweep(NamedTuple):
    """A sweep, ready to be gathered. Without a transform its rows stay as they are."""

    cloud: DecodedCloud
    lag_s: float
    transform: Transform | None

    def transformed(self, move: Transform | None) -> "PosedSweep":
        """The sweep, with one more transform after its own."""
        if move is None:
            return self
        return self._replace(transform=move if self.transform is None else move @ self.transform)


class _Remembered(NamedTuple):
    cloud: DecodedCloud
    stamp_ns: int
    world_from_cloud: Transform


class SweepCache:
    """Autoware's densification state, once for each stream."""

    def __init__(self, config: Config) -> None:
        self._config = config
        self._streams: OrderedDict[Hashable, deque[_Remembered]] = OrderedDict()

    def forget(self, stream_id: Hashable) -> None:
        """Empty one stream's cache."""
        self._streams.pop(stream_id, None)

    def past(self, stream_id: Hashable) -> list[DecodedCloud]:
        """A stream's remembered clouds, newest first."""
        return [sweep.cloud for sweep in self._streams.get(stream_id, ())]

    def advance(
        self, cloud: DecodedCloud, stream: Stream, mount: Transform | None
    ) -> list[PosedSweep]:
        """Remember this cloud. Return it and its past sweeps, newest first."""
        config = self._config
        if config.densification_num_past_frames == 0:
            return [PosedSweep(cloud, 0.0, None)]
        if stream.world_from_cloud is None:
            raise PoseError(
                f"The stream {stream.id!r} has no pose for this cloud. Pass world_from_cloud, "
                "or set densification_num_past_frames to 0."
            )
        pose = transforms.check_transform(stream.world_from_cloud, "world_from_cloud")
        if isinstance(stream, _StreamOfBase) and mount is not None:
            pose = pose @ mount
        now = _Remembered(cloud, int(stream.stamp_ns), pose)
        past = self._past_of(stream.id)
        if config.autoware_compat:
            sweeps = [now, *past]
            moves = [autoware_compat.relative_pose(pose, old.world_from_cloud) for old in sweeps]
            placed = [
                PosedSweep(s.cloud, _lag(now, s), m) for s, m in zip(sweeps, moves, strict=True)
            ]
        else:
            if past and not _follows(now, past[0]):
                past.clear()
            from_world = np.linalg.inv(pose)
            placed = [PosedSweep(cloud, 0.0, None)]
            placed += [
                PosedSweep(s.cloud, _lag(now, s), from_world @ s.world_from_cloud) for s in past
            ]
        past.appendleft(now)
        return placed

    def _past_of(self, stream_id: Hashable) -> deque[_Remembered]:
        if stream_id not in self._streams:
            self._streams[stream_id] = deque(maxlen=self._config.densification_num_past_frames)
        self._streams.move_to_end(stream_id)
        if len(self._streams) > MAX_STREAMS:
            self._streams.popitem(last=False)
        return self._streams[stream_id]


def _follows(now: _Remembered, last: _Remembered) -> bool:
    return now.stamp_ns >= last.stamp_ns and now.cloud.frame_id == last.cloud.frame_id


def _lag(now: _Remembered, then: _Remembered) -> float:
    """Each stamp becomes seconds before they are subtracted, as in the C++ node."""
    return float(now.stamp_ns) / 1e9 - float(then.stamp_ns) / 1e9


def young_enough(sweeps: Sequence[PosedSweep], max_age_s: float) -> list[PosedSweep]:
    """The sweeps within the age limit; 0 is no limit."""
    if not max_age_s:
        return list(sweeps)
    # Stamps near 1.7e9 s make lags 0.2 µs coarse: a sweep just at the limit must not flicker.
    return [sweep for sweep in sweeps if sweep.lag_s <= max_age_s + 1e-6]


def fitting(sweeps: Sequence[PosedSweep], capacity: int) -> Sequence[PosedSweep]:
    """The sweeps before the first that would bring the count of rows to the capacity."""
    totals = list(accumulate(len(sweep.cloud.rows) for sweep in sweeps))
    return sweeps[: bisect_left(totals, capacity)]


class DensifiedCloud:
    """The sweeps' rows as one array. It is made at first need, which on a GPU may never come."""

    def __init__(
        self, sweeps: Sequence[PosedSweep], in_place: bool = False, read_only: bool = False
    ) -> None:
        self.sweeps = sweeps
        self.count = sum(len(sweep.cloud.rows) for sweep in sweeps)
        self._in_place, self._read_only = in_place, read_only

    @cached_property
    def rows(self) -> Rows:
        """Moved, and with their lags. `in_place`, they go into the first sweep's spare room."""
        sweeps, start = self.sweeps, 0
        if self._in_place and self._fits_first_sweep():
            first, *sweeps = sweeps
            out, start = first.cloud.storage[: self.count], len(first.cloud.rows)
        else:
            out = np.empty((self.count, len(COLUMNS)), np.float32)
        for sweep in sweeps:
            end = start + len(sweep.cloud.rows)
            _write(sweep, out[start:end])
            start = end
        out.flags.writeable = not self._read_only
        return out

    @property
    def own_rows(self) -> Rows:
        """Those of the current sweep."""
        own = self.sweeps[0]
        return own.cloud.rows if own.transform is None else self.rows[: len(own.cloud.rows)]

    def _fits_first_sweep(self) -> bool:
        if not self.sweeps or self.sweeps[0].transform is not None:
            return False
        return len(self.sweeps[0].cloud.storage) >= self.count


def _write(sweep: PosedSweep, out: Rows) -> None:
    if sweep.transform is None:
        out[:] = sweep.cloud.rows
        if sweep.lag_s:
            out[:, TIME_LAG] = sweep.lag_s
        return
    with np.errstate(over="ignore"):
        columns, lag = np.ascontiguousarray(sweep.transform.T, np.float32), np.float32(sweep.lag_s)
    _move(sweep.cloud.rows, columns, lag, out)


@kernel(reads(float32, 2), reads(float32, 2), float32, writes(float32, 2))
def _move(rows: Rows, columns: NDArray[np.float32], lag: np.float32, out: Rows) -> None:
    """The products are fused in the order of the C++ node's CUDA kernel."""
    for i in range(len(rows)):
        simd.prefetch(rows, i * ROW_BYTES + simd.AHEAD_BYTES)
        simd.prefetch(out, i * ROW_BYTES + simd.AHEAD_BYTES)
        simd.transform(out, rows, i * ROW_BYTES, columns)
        out[i, TIME_LAG] = rows[i, TIME_LAG] + lag
