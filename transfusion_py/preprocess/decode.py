"""Decodes a cloud's bytes into float32 rows of x, y, z, intensity and time lag, and crops them."""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from numba import boolean, float32, float64, int64, uint8
from numpy.typing import NDArray

from transfusion_py.config import Config
from transfusion_py.errors import CloudError
from transfusion_py.geometry import Indices, Points
from transfusion_py.geometry.transforms import Transform
from transfusion_py.kernels import simd
from transfusion_py.kernels.jit import helper, kernel, late_kernel, reads, writes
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

ROW_BYTES = 20

_SLACK = 1.05  # the next cloud may be a little larger, and should fit the same storage
_USUAL_TIME_TYPES = (
    point_field.ABSENT,
    *(point_field.CODES[t] for t in ("f4", "f8", "u4", "i8", "u8")),
)
_GATHERED_COLUMNS = np.array([(4 * i, point_field.FLOAT32) for i in range(TIME_LAG + 1)])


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

    rows: Points
    storage: Points
    given: int
    intensities_changed: int
    has_lag: bool
    frame_id: str | None
    has_fillers: bool = False

    @classmethod
    def from_rows(cls, rows: Points) -> "DecodedCloud":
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
    storage: Points | None = None,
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
    columns, clock = layout.columns, (0.0, 1.0)
    if times:
        columns, clock = np.vstack([columns[:TIME_LAG], times[:2]]), times[2:]
    data, point_step = layout.data, layout.point_step
    if not (layout.is_usual and columns[TIME_LAG, DATATYPE] in _USUAL_TIME_TYPES):
        _gather_columns(layout, columns, *clock, storage[: layout.size])
        data, point_step = storage.reshape(-1).view(np.uint8), ROW_BYTES
        columns, clock = _GATHERED_COLUMNS, (0.0, 1.0)
    options = keep_fillers, drop_zero, np.float32(scale), *clock
    count, changed, bad_lags = _read_rows(data, layout.size, point_step, columns, *options, storage)
    if bad_lags and scale and not (times or keep_fillers):
        raise CloudError("The time_lag column holds NaN or infinity. Give seconds, 0 for now.")
    has_lag, frame_id = layout.has("time_lag"), layout.frame_id
    return DecodedCloud(storage[:count], storage, layout.size, changed, has_lag, frame_id)


def read_raw_points(points: Any, config: Config) -> Points:
    """Read the valid points, with only the columns that the cloud has, and unscaled intensity."""
    layout = read_layout(points, config.intensity_field)
    rows = decode_cloud(layout, 0, drop_zero=config.drop_zero_points).rows
    return np.ascontiguousarray(rows[:, : layout.column_count])


def _gather_columns(
    layout: PointLayout, columns: Indices, time_origin: float, time_unit: float, rows: Points
) -> None:
    """Copy the five columns of a cloud in an unusual layout into rows, which the kernel can read."""
    table = rows.reshape(layout.height, layout.width, len(columns))
    with np.errstate(all="ignore"):
        for column, (offset, datatype) in enumerate(columns.tolist()):
            values = layout.view_field(offset, datatype) if datatype and layout.size else 0
            if column == TIME_LAG and datatype:  # float32 cannot hold a date
                values = (np.asarray(values, np.float64) - time_origin) * time_unit
            table[..., column] = values


@helper
def _read_time(data: NDArray[np.uint8], at: int, datatype: int, origin: float, unit: float) -> Any:
    """Read a time. float32 cannot hold a date, so the origin is taken off first."""
    if datatype == point_field.FLOAT32:
        value = np.float64(load(data, at, np.float32))
    elif datatype == point_field.UINT32:
        value = np.float64(load(data, at, np.uint32))
    elif datatype == point_field.FLOAT64:
        value = load(data, at, np.float64)
    else:
        value = np.float64(load(data, at, np.int64))
    return np.float32((value - origin) * unit)


@kernel(
    reads(uint8),
    int64,
    int64,
    reads(int64, 2),
    boolean,
    boolean,
    float32,
    float64,
    float64,
    writes(float32, 2),
)
def _read_rows(
    data: NDArray[np.uint8],
    size: int,
    point_step: int,
    columns: Indices,
    keep_fillers: bool,
    drop_zero: bool,
    scale: np.float32,
    time_origin: float,
    time_unit: float,
    rows: Points,
) -> tuple[int, int, int]:
    """Read the valid points of a layout that `is_usual`. `data` may be the bytes of `rows`.

    Return the numbers of rows, of changed intensities, and of time lags that are not finite.
    """
    intensity_at, lag_at = columns[INTENSITY, OFFSET], columns[TIME_LAG, OFFSET]
    intensity_type, lag_type = columns[INTENSITY, DATATYPE], columns[TIME_LAG, DATATYPE]
    count, changed, bad_lags = np.uint64(0), 0, 0
    for at in range(0, size * point_step, point_step):
        simd.prefetch(data, at + simd.AHEAD_BYTES)
        simd.prefetch(rows, np.int64(count) * ROW_BYTES + simd.AHEAD_BYTES)
        finite, zero = simd.finite_and_zero(data, at)
        if (not finite or (zero and drop_zero)) and not keep_fillers:
            continue
        simd.copy16(rows, np.int64(count) * ROW_BYTES, data, at)
        if intensity_type == point_field.UINT8:
            intensity = np.float32(load(data, at + intensity_at, np.uint8))
        elif intensity_type == point_field.FLOAT32:
            intensity = load(data, at + intensity_at, np.float32)
        else:
            intensity = np.float32(load(data, at + intensity_at, np.uint16))
        if scale:  # It becomes a whole number from 0 to 255, as in training. NaN becomes 0.
            scaled = intensity * scale
            intensity = scaled if scaled > 0 else np.float32(0)
            intensity = np.trunc(intensity if intensity < 255 else np.float32(255))
            changed += intensity != scaled
        lag = np.float32(0)
        if lag_type != point_field.ABSENT:
            lag = _read_time(data, at + lag_at, lag_type, time_origin, time_unit)
        rows[count, INTENSITY], rows[count, TIME_LAG] = intensity, lag
        bad_lags += not np.isfinite(lag)
        count += np.uint64(1)
    return int(count), changed, bad_lags


def crop_ego_points(
    cloud: DecodedCloud, box: tuple[float, ...], network_from_cloud: Transform | None
) -> DecodedCloud:
    """Remove the points inside a box of the network's frame. The rows are changed in place."""
    move = np.eye(4) if network_from_cloud is None else network_from_cloud
    count = _keep_points_outside(cloud.rows, np.ascontiguousarray(move), np.reshape(box, (2, 3)))
    return replace(cloud, rows=cloud.rows[:count])


@late_kernel(writes(float32, 2), reads(float64, 2), reads(float64, 2))
def _keep_points_outside(rows: Points, move: Transform, corners: NDArray[np.float64]) -> int:
    count = 0
    for i in range(len(rows)):
        x, y, z = rows[i, 0], rows[i, 1], rows[i, 2]
        inside = True
        for axis in range(3):
            value = move[axis, 0] * x + move[axis, 1] * y + move[axis, 2] * z + move[axis, 3]
            inside &= corners[0, axis] <= value <= corners[1, axis]
        if not inside:
            for column in range(rows.shape[1]):
                rows[count, column] = rows[i, column]
            count += 1
    return count
