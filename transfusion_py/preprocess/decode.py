"""Decodes a cloud's bytes into float32 rows of x, y, z, intensity and time lag."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numba import boolean, float32, float64, int64, uint8
from numpy.typing import NDArray

from transfusion_py.config import Config
from transfusion_py.errors import CloudError
from transfusion_py.kernels import simd
from transfusion_py.kernels.jit import helper, kernel, reads, writes
from transfusion_py.kernels.simd import load
from transfusion_py.preprocess import layout as point_field
from transfusion_py.preprocess.layout import (
    DATATYPE,
    INTENSITY,
    OFFSET,
    TIME_LAG,
    PointLayout,
    read_layout,
)

Rows = NDArray[np.float32]
ROW_BYTES = 20

_SLACK = 1.05  # the next cloud may be a little larger, and should fit the same storage


@dataclass(frozen=True, eq=False)
class DecodedCloud:
    """The valid points of one cloud, with counts of what decoding has dropped or changed.

    Attributes:
        rows: N x 5 values: x, y, z, intensity and time lag.
        storage: The buffer that starts with `rows`. It may have room for more.
        given: The number of points before any were dropped.
        intensities_changed: The number of intensities that were clipped or truncated.
        has_lag: Whether the cloud has a time lag column, and so is densified already.
        frame_id: The message's frame id, or None for an array.
        has_fillers: Whether `rows` includes the filler rows. These are the non-finite and all-zero
            points that drivers send for beams without a return.
    """

    rows: Rows
    storage: Rows
    given: int
    intensities_changed: int
    has_lag: bool
    frame_id: str | None
    has_fillers: bool = False

    @classmethod
    def from_rows(cls, rows: Rows) -> "DecodedCloud":
        """Wrap points that need no decoding."""
        return cls(rows, rows, len(rows), 0, has_lag=True, frame_id=None)


class PointTimes(NamedTuple):
    """A field of point times. A value less `origin`, times `unit_s`, is the time after the stamp."""

    offset: int
    datatype: int
    origin: float
    unit_s: float


def decode_cloud(
    layout: PointLayout,
    scale: float,
    *,
    drop_zero: bool,
    keep_fillers: bool = False,
    times: PointTimes | None = None,
    storage: Rows | None = None,
    room: int = 0,
) -> DecodedCloud:
    """Decode a cloud. Raises CloudError if a time lag is not finite.

    Args:
        layout: The cloud.
        scale: The factor for the intensity. With 0 it is neither scaled nor clipped.
        drop_zero: Drop the points whose x, y and z are 0.
        keep_fillers: Keep those and the non-finite ones, as the C++ node does.
        times: Write these in place of the time lag, for de-skewing.
        storage: A buffer to reuse, if it is large enough.
        room: The number of spare rows that the buffer must have.
    """
    if storage is None or len(storage) < layout.size + room:
        storage = np.empty((int(layout.size * _SLACK) + room, len(point_field.COLUMNS)), np.float32)
    data, columns, clock = layout.data, layout.columns, (0.0, 1.0)
    if times:
        columns, clock = np.vstack([columns[:TIME_LAG], times[:2]]), times[2:]
    options = drop_zero, np.float32(scale), *clock, storage
    if scale and layout.is_usual and not keep_fillers:
        counts = _read_usual_rows(data, layout.size, layout.point_step, columns, *options)
    else:
        shape = np.array([layout.height, layout.width, layout.row_step, layout.point_step])
        counts = _read_rows(data, shape, columns, layout.big_endian, keep_fillers, *options)
    count, changed, bad_lags = counts
    if bad_lags and scale and not (times or keep_fillers):
        raise CloudError("The time_lag column holds NaN or infinity. Give seconds, 0 for now.")
    has_lag, frame_id = layout.has("time_lag"), layout.frame_id
    return DecodedCloud(storage[:count], storage, layout.size, changed, has_lag, frame_id)


def read_raw_points(points: Any, config: Config) -> Rows:
    """Read the valid points, with only the columns that the cloud has, and unscaled intensity."""
    layout = read_layout(points, config.intensity_field)
    rows = decode_cloud(layout, 0, drop_zero=config.drop_zero_points).rows
    return np.ascontiguousarray(rows[:, : layout.column_count])


@helper
def _read_value(data: NDArray[np.uint8], at: int, datatype: int) -> Any:
    if datatype == point_field.FLOAT32:
        return load(data, at, np.float32)
    if datatype == point_field.UINT8:
        return np.float32(load(data, at, np.uint8))
    if datatype == point_field.UINT16:
        return np.float32(load(data, at, np.uint16))
    if datatype == point_field.FLOAT64:
        return np.float32(load(data, at, np.float64))
    if datatype == point_field.INT8:
        return np.float32(load(data, at, np.int8))
    if datatype == point_field.INT16:
        return np.float32(load(data, at, np.int16))
    if datatype == point_field.INT32:
        return np.float32(load(data, at, np.int32))
    if datatype == point_field.UINT32:
        return np.float32(load(data, at, np.uint32))
    if datatype == point_field.INT64:
        return np.float32(load(data, at, np.int64))
    if datatype == point_field.UINT64:
        return np.float32(load(data, at, np.uint64))
    return np.float32(0)


@helper
def _read_big_endian_value(
    data: NDArray[np.uint8], at: int, datatype: int, scratch: NDArray[np.uint8]
) -> Any:
    size = (0, 1, 1, 2, 2, 4, 4, 4, 8, 8, 8)[datatype]
    for i in range(size):
        scratch[i] = data[at + size - 1 - i]
    return _read_value(scratch, 0, datatype)


@helper
def _read_time(data: NDArray[np.uint8], at: int, datatype: int, origin: float, unit: float) -> Any:
    """Read a time. float32 cannot hold a date, so the origin is taken off first."""
    if datatype == point_field.FLOAT32:
        value = np.float64(load(data, at, np.float32))
    elif datatype == point_field.UINT32:
        value = np.float64(load(data, at, np.uint32))
    elif datatype == point_field.FLOAT64:
        value = load(data, at, np.float64)
    elif datatype in (point_field.INT64, point_field.UINT64):
        value = np.float64(load(data, at, np.int64))
    else:
        value = np.float64(_read_value(data, at, datatype))
    return np.float32((value - origin) * unit)


@helper
def _clip_intensity(value: Any) -> Any:
    """Make an intensity a whole number from 0 to 255, as in training. NaN becomes 0."""
    value = value if value > 0 else np.float32(0)
    return np.trunc(value if value < 255 else np.float32(255))


@kernel(
    reads(uint8),
    reads(int64),
    reads(int64, 2),
    boolean,
    boolean,
    boolean,
    float32,
    float64,
    float64,
    writes(float32, 2),
)
def _read_rows(
    data: NDArray[np.uint8],
    shape: NDArray[np.int64],
    columns: NDArray[np.int64],
    big_endian: bool,
    keep_fillers: bool,
    drop_zero: bool,
    scale: np.float32,
    time_origin: float,
    time_unit: float,
    rows: Rows,
) -> tuple[int, int, int]:
    """Read any layout. With a scale of 0, intensity stays as it is.

    Each point is written to the next free row, which is kept only if the point is valid. Return
    the numbers of kept rows, of changed intensities, and of time lags that are not finite.
    """
    height, width, row_step, point_step = shape
    scratch = np.empty(8, np.uint8)
    count = changed = bad_lags = 0
    for line in range(height):
        for i in range(width):
            for c in range(5):
                at, datatype = (
                    line * row_step + i * point_step + columns[c, OFFSET],
                    columns[c, DATATYPE],
                )
                rows[count, c] = (
                    _read_big_endian_value(data, at, datatype, scratch)
                    if big_endian
                    else _read_value(data, at, datatype)
                )
            if not big_endian:  # `at` and `datatype` are those of the last column
                rows[count, TIME_LAG] = _read_time(data, at, datatype, time_origin, time_unit)
            finite, zero = simd.finite_and_zero(rows, count * ROW_BYTES)
            if keep_fillers or (finite and not (zero and drop_zero)):
                if scale:
                    scaled = rows[count, INTENSITY] * scale
                    rows[count, INTENSITY] = _clip_intensity(scaled)
                    changed += int(rows[count, INTENSITY] != scaled)
                bad_lags += int(not np.isfinite(rows[count, TIME_LAG]))
                count += 1
    return count, changed, bad_lags


@kernel(
    reads(uint8),
    int64,
    int64,
    reads(int64, 2),
    boolean,
    float32,
    float64,
    float64,
    writes(float32, 2),
)
def _read_usual_rows(
    data: NDArray[np.uint8],
    size: int,
    point_step: int,
    columns: NDArray[np.int64],
    drop_zero: bool,
    scale: np.float32,
    time_origin: float,
    time_unit: float,
    rows: Rows,
) -> tuple[int, int, int]:
    """Do what `_read_rows` does, several times faster, for a layout that `is_usual`."""
    intensity_at, lag_at = columns[INTENSITY, OFFSET], columns[TIME_LAG, OFFSET]
    intensity_type, lag_type = columns[INTENSITY, DATATYPE], columns[TIME_LAG, DATATYPE]
    count, changed, bad_lags = np.uint64(0), 0, 0
    for at in range(0, size * point_step, point_step):
        simd.prefetch(data, at + simd.AHEAD_BYTES)
        simd.prefetch(rows, np.int64(count) * ROW_BYTES + simd.AHEAD_BYTES)
        finite, zero = simd.finite_and_zero(data, at)
        if not finite or (zero and drop_zero):
            continue
        simd.copy16(rows, np.int64(count) * ROW_BYTES, data, at)
        if intensity_type == point_field.UINT8:
            scaled = np.float32(load(data, at + intensity_at, np.uint8)) * scale
        elif intensity_type == point_field.FLOAT32:
            scaled = load(data, at + intensity_at, np.float32) * scale
        else:
            scaled = np.float32(load(data, at + intensity_at, np.uint16)) * scale
        lag = np.float32(0)
        if lag_type != point_field.ABSENT:
            lag = _read_time(data, at + lag_at, lag_type, time_origin, time_unit)
        byte = _clip_intensity(scaled)
        rows[count, INTENSITY], rows[count, TIME_LAG] = byte, lag
        changed += int(byte != scaled)
        bad_lags += int(not np.isfinite(lag))
        count += np.uint64(1)
    return int(count), changed, bad_lags
