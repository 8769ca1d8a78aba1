"""Reads a cloud's bytes in place into float32 rows of x, y, z, intensity and time lag."""

import logging
from dataclasses import dataclass
from typing import Any

import numpy as np
from numba import boolean, float32, int64, uint8
from numpy.typing import NDArray

from transfusion_py.config import Config
from transfusion_py.errors import CloudError
from transfusion_py.kernels import simd
from transfusion_py.kernels.jit import helper, kernel, reads, writes
from transfusion_py.kernels.simd import load
from transfusion_py.preprocess import layout as pf
from transfusion_py.preprocess.layout import Layout, layout_of

log = logging.getLogger(__name__)

Rows = NDArray[np.float32]
ROW_BYTES = 20

_ENOUGH_TO_JUDGE = 100  # points, before their intensities say anything about the sensor


@dataclass(frozen=True, eq=False)
class Decoded:
    """The rows of one cloud that may enter, and what reading them did."""

    rows: Rows
    storage: Rows  # starts with the rows, and may have room for more
    given: int
    intensities_changed: int
    has_lag: bool
    frame_id: str

    @classmethod
    def of(cls, rows: Rows) -> "Decoded":
        """Rows that are ready as they are."""
        return cls(rows, rows, len(rows), 0, has_lag=True, frame_id="")


class Decoder:
    """Decodes clouds, and says once if their intensity needs a setting."""

    def __init__(self, config: Config) -> None:
        self._config = config
        self._advised: set[str] = set()

    def __call__(self, points: Any, room: int = 0, spare: Rows | None = None) -> Decoded:
        """Decode a cloud, with room for so many rows behind its own: into `spare`, if it fits."""
        layout = layout_of(points, self._config.intensity_field)
        self._check_intensity(layout, points)
        storage = spare
        if storage is None or len(storage) < layout.size + room:
            storage = np.empty((layout.size * 21 // 20 + room, len(pf.COLUMNS)), np.float32)
        count, changed, bad_lags = _read(
            layout, self._config, self._config.intensity_scale, storage
        )
        if bad_lags:
            raise CloudError("The time_lag column holds NaN or infinity. Give seconds, 0 for now.")
        return Decoded(
            storage[:count], storage, layout.size, changed, layout.has("time_lag"), layout.frame_id
        )

    def _check_intensity(self, layout: Layout, points: Any) -> None:
        if layout.size and not layout.has("intensity"):
            text = f"The cloud has no intensity (its fields: {', '.join(layout.field_names)})"
            if self._config.autoware_compat:
                raise CloudError(f"{text}. Set intensity_field, or sampling_mode to clean.")
            if "missing" not in self._advised:
                self._advised.add("missing")
                log.warning(
                    "%s, so 0 is used. If another field holds it, set intensity_field.", text
                )
        elif layout.size >= _ENOUGH_TO_JUDGE and "range" not in self._advised:
            self._advised.add("range")
            peak = intensity_peak(raw_rows(points, self._config)[:, 3])
            scale = self._config.intensity_scale
            if better := better_intensity(layout, peak, scale):
                log.warning(
                    "The field '%s' reaches %.4g, but models expect 0 to 255. Set %s to %s "
                    "(intensity_field and intensity_scale say what is read, and how).",
                    *(layout.intensity_name, peak * scale, *better),
                )


def raw_rows(points: Any, config: Config) -> Rows:
    """The rows that may enter, with only the columns that the cloud has, and intensity as it is."""
    layout = layout_of(points, config.intensity_field)
    columns = 5 if layout.has("time_lag") else 4 if layout.has("intensity") else 3
    rows = np.empty((layout.size, len(pf.COLUMNS)), np.float32)
    return np.ascontiguousarray(rows[: _read(layout, config, 0, rows)[0], :columns])


def _read(layout: Layout, config: Config, scale: float, rows: Rows) -> tuple[int, int, int]:
    data, columns, options = (
        layout.data,
        layout.columns,
        (config.drop_zero_points, np.float32(scale)),
    )
    if scale and layout.is_usual:
        return _read_usual_rows(data, layout.size, layout.point_step, columns, *options, rows)
    shape = np.array([layout.height, layout.width, layout.row_step, layout.point_step])
    return _read_rows(data, shape, columns, layout.big_endian, *options, rows)


def intensity_peak(values: NDArray[np.float32]) -> float:
    """The greatest finite intensity."""
    return float(values[np.isfinite(values)].max(initial=0))


def better_intensity(layout: Layout, peak: float, scale: float) -> tuple[str, str] | None:
    """The parameter to set, and its value, if the scaled intensity is far from 0 to 255."""
    if peak == 0 or 1 < peak * scale <= 256:
        return None
    if (
        peak > 256
        and "reflectivity" in layout.field_names
        and layout.intensity_name != "reflectivity"
    ):
        return "intensity_field", "reflectivity"  # an Ouster's intensity counts photons
    return "intensity_scale", f"{255 if peak <= 1 else 1 if peak <= 256 else 255 / peak:.3g}"


@helper
def _value(data: NDArray[np.uint8], at: int, datatype: int) -> Any:
    if datatype == pf.FLOAT32:
        return load(data, at, np.float32)
    if datatype == pf.UINT8:
        return np.float32(load(data, at, np.uint8))
    if datatype == pf.UINT16:
        return np.float32(load(data, at, np.uint16))
    if datatype == pf.FLOAT64:
        return np.float32(load(data, at, np.float64))
    if datatype == pf.INT8:
        return np.float32(load(data, at, np.int8))
    if datatype == pf.INT16:
        return np.float32(load(data, at, np.int16))
    if datatype == pf.INT32:
        return np.float32(load(data, at, np.int32))
    if datatype == pf.UINT32:
        return np.float32(load(data, at, np.uint32))
    if datatype == pf.INT64:
        return np.float32(load(data, at, np.int64))
    if datatype == pf.UINT64:
        return np.float32(load(data, at, np.uint64))
    return np.float32(0)


@helper
def _swapped_value(
    data: NDArray[np.uint8], at: int, datatype: int, scratch: NDArray[np.uint8]
) -> Any:
    size = (0, 1, 1, 2, 2, 4, 4, 4, 8, 8, 8)[datatype]
    for i in range(size):
        scratch[i] = data[at + size - 1 - i]
    return _value(scratch, 0, datatype)


@helper
def _as_byte(value: Any) -> Any:
    """Intensity as the network was trained on it. NaN becomes 0."""
    value = value if value > 0 else np.float32(0)
    return np.trunc(value if value < 255 else np.float32(255))


@kernel(reads(uint8), reads(int64), reads(int64, 2), boolean, boolean, float32, writes(float32, 2))
def _read_rows(
    data: NDArray[np.uint8],
    shape: NDArray[np.int64],
    columns: NDArray[np.int64],
    big_endian: bool,
    drop_zero: bool,
    scale: np.float32,
    rows: Rows,
) -> tuple[int, int, int]:
    """Read any layout. With a scale of 0, intensity stays as it is.

    Each point is written to the next free row, which is taken only if the point may enter. Return
    the rows taken, the intensities changed, and the lags that are not finite.
    """
    height, width, row_step, point_step = shape
    scratch = np.empty(8, np.uint8)
    count = changed = bad_lags = 0
    for line in range(height):
        for i in range(width):
            for c in range(5):
                at, datatype = line * row_step + i * point_step + columns[c, 0], columns[c, 1]
                rows[count, c] = (
                    _swapped_value(data, at, datatype, scratch)
                    if big_endian
                    else _value(data, at, datatype)
                )
            finite, zero = simd.finite_and_zero(rows, count * ROW_BYTES)
            if finite and not (zero and drop_zero):
                if scale:
                    scaled = rows[count, 3] * scale
                    rows[count, 3] = _as_byte(scaled)
                    changed += rows[count, 3] != scaled
                bad_lags += not np.isfinite(rows[count, 4])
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
    """The same for a layout that `is_usual`, several times faster."""
    intensity_at, lag_at = columns[3, 0], columns[4, 0]
    is_byte, has_lag = columns[3, 1] == pf.UINT8, columns[4, 1] != pf.ABSENT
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
        byte = _as_byte(scaled)
        rows[count, 3], rows[count, 4] = byte, lag
        changed += byte != scaled
        bad_lags += lag - lag != 0
        count += np.uint64(1)
    return int(count), changed, bad_lags
