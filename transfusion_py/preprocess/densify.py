"""Densification: remembers past sweeps, and joins them to the current one in its frame."""

from bisect import bisect_left
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np
from numba import float32
from numpy.typing import ArrayLike, NDArray

from transfusion_py.config import Config
from transfusion_py.geometry import Points
from transfusion_py.geometry.transforms import Transform
from transfusion_py.kernels import simd
from transfusion_py.kernels.jit import kernel, reads, writes
from transfusion_py.preprocess import autoware_compat
from transfusion_py.preprocess.decode import ROW_BYTES, DecodedCloud
from transfusion_py.preprocess.layout import COLUMNS, TIME_LAG


@dataclass(frozen=True)
class Sweep:
    """A past cloud that the caller passes together with the current one.

    Attributes:
        points: The cloud, in any form that the current one may have.
        time_lag_s: How much older it is than the current cloud, in seconds.
        current_from_sweep: The 4 x 4 transform into the current cloud's frame. None is the
            identity.
    """

    points: Any
    time_lag_s: float
    current_from_sweep: ArrayLike | None = None


class PosedSweep(NamedTuple):
    """A decoded sweep with its time lag, and the transform that its points still need, if any."""

    cloud: DecodedCloud
    lag_s: float
    transform: Transform | None

    def transformed(self, move: Transform | None) -> "PosedSweep":
        """Return the sweep with one more transform after its own."""
        if move is None:
            return self
        return self._replace(transform=move if self.transform is None else move @ self.transform)


class _PastSweep(NamedTuple):
    cloud: DecodedCloud
    stamp_ns: int
    world_from_cloud: Transform


class SweepHistory:
    """The past sweeps of one sensor, kept as Autoware's densification keeps them."""

    def __init__(self, config: Config) -> None:
        self._autoware_compat = config.autoware_compat
        self._past: deque[_PastSweep] = deque(maxlen=config.densification_num_past_frames)

    @property
    def clouds(self) -> list[DecodedCloud]:
        """The remembered clouds, newest first."""
        return [sweep.cloud for sweep in self._past]

    def clear(self) -> None:
        """Forget all sweeps."""
        self._past.clear()

    def add(self, cloud: DecodedCloud, stamp_ns: int, pose: Transform | None) -> list[PosedSweep]:
        """Remember a cloud. Return it and its past sweeps in its own frame, newest first."""
        past = self._past
        if past.maxlen == 0 or pose is None:
            return [PosedSweep(cloud, 0.0, None)]
        now = _PastSweep(cloud, stamp_ns, pose)
        if self._autoware_compat:  # the C++ node moves the current sweep too, by a near identity
            older, sweeps = [now, *past], []
            moves = [
                autoware_compat.compute_relative_pose(pose, old.world_from_cloud) for old in older
            ]
        else:
            if past and not _continues_history(now, past[0]):
                past.clear()
            older, sweeps = list(past), [PosedSweep(cloud, 0.0, None)]
            cloud_from_world = np.linalg.inv(pose)
            moves = [cloud_from_world @ old.world_from_cloud for old in older]
        for old, move in zip(older, moves, strict=True):
            sweeps.append(PosedSweep(old.cloud, _compute_lag(now, old), move))
        past.appendleft(now)
        return sweeps


def _continues_history(now: _PastSweep, last: _PastSweep) -> bool:
    return now.stamp_ns >= last.stamp_ns and now.cloud.frame_id == last.cloud.frame_id


def _compute_lag(now: _PastSweep, then: _PastSweep) -> float:
    """Compute the lag as the C++ node does, which turns each stamp into seconds first."""
    return float(now.stamp_ns) / 1e9 - float(then.stamp_ns) / 1e9


def drop_old_sweeps(sweeps: Sequence[PosedSweep], max_age_s: float) -> list[PosedSweep]:
    """Return the sweeps within the age limit. A limit of 0 keeps all."""
    if not max_age_s:
        return list(sweeps)
    # With stamps near 1.7e9 s, lags have steps of 0.2 µs. The margin keeps a sweep at the limit.
    return [sweep for sweep in sweeps if sweep.lag_s <= max_age_s + 1e-6]


def limit_to_capacity(sweeps: Sequence[PosedSweep], capacity: int) -> Sequence[PosedSweep]:
    """Return as many of the first sweeps as together hold fewer than `capacity` points."""
    totals = list(accumulate(len(sweep.cloud.rows) for sweep in sweeps))
    return sweeps[: bisect_left(totals, capacity)]


class DensifiedCloud:
    """The points of several sweeps as one array.

    The array is built when it is first read, because pre-processing on a GPU does not need it. With
    `in_place`, the past sweeps are written into the spare room behind the current one.
    """

    def __init__(
        self, sweeps: Sequence[PosedSweep], in_place: bool = False, read_only: bool = False
    ) -> None:
        self.sweeps = sweeps
        self.count = sum(len(sweep.cloud.rows) for sweep in sweeps)
        self._in_place, self._read_only = in_place, read_only

    @classmethod
    def from_rows(cls, rows: Points, transform: Transform | None = None) -> "DensifiedCloud":
        """Wrap points that are densified already, and that may still need a transform."""
        return cls([PosedSweep(DecodedCloud.from_rows(rows), 0.0, transform)], in_place=True)

    @cached_property
    def rows(self) -> Points:
        """All points in the network's frame: x, y, z, intensity and time lag."""
        sweeps, start = self.sweeps, 0
        if self._in_place and self._fits_first_sweep():
            first, *sweeps = sweeps
            out, start = first.cloud.storage[: self.count], len(first.cloud.rows)
        else:
            out = np.empty((self.count, len(COLUMNS)), np.float32)
        for sweep in sweeps:
            end = start + len(sweep.cloud.rows)
            write_sweep(sweep, out[start:end])
            start = end
        out.flags.writeable = not self._read_only
        return out

    @cached_property
    def own_rows(self) -> Points:
        """The current sweep's points in the network's frame, without filler rows."""
        own = self.sweeps[0]
        rows = own.cloud.rows if own.transform is None else self.rows[: len(own.cloud.rows)]
        if own.cloud.has_fillers:
            xyz = own.cloud.rows[:, :3]
            return rows[np.isfinite(xyz).all(axis=1) & xyz.any(axis=1)]
        return rows

    @cached_property
    def finite_rows(self) -> Points:
        """`rows`, without the non-finite filler rows that `autoware_compat` counts."""
        if any(sweep.cloud.has_fillers for sweep in self.sweeps):
            return self.rows[np.isfinite(self.rows).all(axis=1)]
        return self.rows

    def _fits_first_sweep(self) -> bool:
        if not self.sweeps or self.sweeps[0].transform is not None:
            return False
        return len(self.sweeps[0].cloud.storage) >= self.count


def write_sweep(sweep: PosedSweep, out: Points) -> None:
    """Write a sweep's rows, transformed and with its lag added."""
    if sweep.transform is None:
        out[:] = sweep.cloud.rows
        if sweep.lag_s:
            out[:, TIME_LAG] = sweep.lag_s
        return
    with np.errstate(over="ignore"):
        columns, lag = np.ascontiguousarray(sweep.transform.T, np.float32), np.float32(sweep.lag_s)
    _transform_rows(sweep.cloud.rows, columns, lag, out)


@kernel(reads(float32, 2), reads(float32, 2), float32, writes(float32, 2))
def _transform_rows(
    rows: Points, columns: NDArray[np.float32], lag: np.float32, out: Points
) -> None:
    """Transform points and add the lag. Products are fused as in the C++ node's CUDA kernel."""
    for i in range(len(rows)):
        simd.prefetch(rows, i * ROW_BYTES + simd.AHEAD_BYTES)
        simd.prefetch(out, i * ROW_BYTES + simd.AHEAD_BYTES)
        simd.transform(out, rows, i * ROW_BYTES, columns)
        out[i, TIME_LAG] = rows[i, TIME_LAG] + lag
