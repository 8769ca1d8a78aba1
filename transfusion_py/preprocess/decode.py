"""Decodes a cloud's bytes into float32 rows of x, y, z, intensity and time lag."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numba import boolean, float32, int64, uint8
from numpy.typing import NDArray

from transfusion_py.config import Config
from transfusion_py.errors import CloudError
from transfusion_py.kernels import simd
from transfusion_py.kernels.jit import helper, kernel, reads, writes
from transfusion_py.kernels.simd import load
from transfusion_py.preprocess import layout as point_field
from transfusion_py.preprocess.column_checks import ColumnChecks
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


class CloudDecoder:
    """Decodes clouds, and warns of intensities or time lags that look wrong."""

    def __init__(self, config: Config) -> None:
        self._config = config
        self._checks = ColumnChecks(config)

    def __call__(self, points: Any, room: int = 0, spare: Rows | None = None) -> DecodedCloud:
        """Decode a cloud into a buffer with `room` extra rows, reusing `spare` if that fits."""
        layout = read_layout(points, self._config.intensity_field)
        self._checks.check(layout, lambda: read_raw_points(points, self._config))
        storage = spare
        if storage is None or len(storage) < layout.size + room:
            storage = np.empty(
                (int(layout.size * _SLACK) + room, len(point_field.COLUMNS)), np.float32
            )
        count, changed, bad_lags = _decode_points(
            layout, self._config, self._config.intensity_scale, storage
        )
        if bad_lags:
            raise CloudError("The time_lag column holds NaN or infinity. Give seconds, 0 for now.")
        return DecodedCloud(
            storage[:count], storage, layout.size, changed, layout.has("time_lag"), layout.frame_id
        )

    def restore_fillers(self, points: Any, decoded: DecodedCloud) -> DecodedCloud:
        """Return a cloud's rows with the non-finite and all-zero ones, as the C++ node reads them.

        `decoded` is the same cloud without these filler rows.
        """
        if len(decoded.rows) == decoded.given:
            return decoded
        layout = read_layout(points, self._config.intensity_field)
        rows = np.empty((layout.size, len(point_field.COLUMNS)), np.float32)
        _decode_points(layout, self._config, self._config.intensity_scale, rows, keep_fillers=True)
        return replace(decoded, rows=rows, storage=rows, has_fillers=True)


def read_raw_points(points: Any, config: Config) -> Rows:
    """Read the valid points, with only the columns that the cloud has, and unscaled intensity."""
    layout = read_layout(points, config.intensity_field)
    columns = max(
        (i + 1 for i, name in enumerate(point_field.COLUMNS) if layout.has(name)), default=3
    )
    rows = np.empty((layout.size, len(point_field.COLUMNS)), np.float32)
    count, _, _ = _decode_points(layout, config, 0, rows)
    return np.ascontiguousarray(rows[:count, :columns])


def _decode_points(
    layout: PointLayout, config: Config, scale: float, rows: Rows, keep_fillers: bool = False
) -> tuple[int, int, int]:
    data, columns = layout.data, layout.columns
    options = config.drop_zero_points, np.float32(scale)
    if scale and layout.is_usual and not keep_fillers:
        return _read_usual_rows(data, layout.size, layout.point_step, columns, *options, rows)
    shape = np.array([layout.height, layout.width, layout.row_step, layout.point_step])
    return _read_rows(data, shape, columns, layout.big_endian, keep_fillers, *options, rows)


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
            finite, zero = simd.finite_and_zero(rows, count * ROW_BYTES)
            if keep_fillers or (finite and not (zero and drop_zero)):
                if scale:
                    scaled = rows[count, INTENSITY] * scale
                    rows[count, INTENSITY] = _clip_intensity(scaled)
                    changed += int(rows[count, INTENSITY] != scaled)
                bad_lags += int(not np.isfinite(rows[count, TIME_LAG]))
                count += 1
    return count, changed, bad_lags


@kernel(reads(uint8), int64, int64, reads(int64, 2), boolean, float32, writes(float32, 2))
def _read_usual_rows(
    data: NDArray[np.uint8],
    size: int,
    point_step: int,
    columns: NDArray[np.int64],
    drop_zero: bool,
    scale: np.float32,
    rows: Rows,
) -> tuple[int, int, int]:
    """Do what `_read_rows` does, several times faster, for a layout that `is_usual`."""
    intensity_at, lag_at = columns[INTENSITY, OFFSET], columns[TIME_LAG, OFFSET]
    is_byte = columns[INTENSITY, DATATYPE] == point_field.UINT8
    has_lag = columns[TIME_LAG, DATATYPE] != point_field.ABSENT
    count, changed, bad_lags = np.uint64(0), 0, 0
    for at in range(0, size * point_step, point_step):
        simd.prefetch(data, at + simd.AHEAD_BYTES)
        simd.prefetch(rows, np.int64(count) * ROW_BYTES + simd.AHEAD_BYTES)
        finite, zero = simd.finite_and_zero(data, at)
        if not finite or (zero and drop_zero):
            continue
        simd.copy16(rows, np.int64(count) * ROW_BYTES, data, at)
        if is_byte:
            scaled = np.float32(load(data, at + intensity_at, np.uint8)) * scale
        else:
            scaled = load(data, at + intensity_at, np.float32) * scale
        lag = load(data, at + lag_at, np.float32) if has_lag else np.float32(0)
        byte = _clip_intensity(scaled)
        rows[count, INTENSITY], rows[count, TIME_LAG] = byte, lag
        changed += int(byte != scaled)
        bad_lags += int(not np.isfinite(lag))
        count += np.uint64(1)
    return int(count), changed, bad_lags
