"""Reads a cloud's bytes in place into float32 rows of x, y, z, intensity and time lag."""

import logging
from dataclasses import dataclass
from typing import Any

import numpy as np
from numba import boolean, float32, int64, uint8
from numpy.typing import NDArray

from transfusion_py.config import Config
from transfusion_py.errors import CloudError
from transfusion_py.jit import helper, kernel, load, reads, writes
from transfusion_py.preprocess import layout as pf
from transfusion_py.preprocess.layout import Layout, layout_of

log = logging.getLogger(__name__)

Rows = NDArray[np.float32]

_ENOUGH_TO_JUDGE = 100  # points, before their intensities say anything about the sensor


@dataclass(frozen=True)
class Decoded:
    """The rows of one cloud that may enter, and what reading them did."""

    rows: Rows
    given: int
    intensities_changed: int
    has_lag: bool
    frame_id: str


class Decoder:
    """Decodes clouds, and says once if their intensity needs a setting."""

    def __init__(self, config: Config) -> None:
        self._config = config
        self._advised: set[str] = set()

    def __call__(self, points: Any) -> Decoded:
        config = self._config
        layout = layout_of(points, config.intensity_field)
        rows = _rows_of(layout, config)
        if layout.has("time_lag") and not np.isfinite(rows[:, 4]).all():
            raise CloudError("The time_lag column holds NaN or infinity. Give seconds, 0 for now.")
        self._check_intensity(layout, rows)
        changed = _quantise_intensity(rows, np.float32(config.intensity_scale))
        return Decoded(rows, layout.size, changed, layout.has("time_lag"), layout.frame_id)

    def _check_intensity(self, layout: Layout, rows: Rows) -> None:
        if layout.size and not layout.has("intensity"):
            text = f"The cloud has no intensity (its fields: {', '.join(layout.field_names)})"
            if self._config.autoware_compat:
                raise CloudError(f"{text}. Set intensity_field, or sampling_mode to clean.")
            if "missing" not in self._advised:
                self._advised.add("missing")
                log.warning(
                    "%s, so 0 is used. If another field holds it, set intensity_field.", text
                )
        elif len(rows) >= _ENOUGH_TO_JUDGE and "range" not in self._advised:
            self._advised.add("range")
            peak, scale = intensity_peak(rows[:, 3]), self._config.intensity_scale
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
    return np.ascontiguousarray(_rows_of(layout, config)[:, :columns])


def _rows_of(layout: Layout, config: Config) -> Rows:
    rows = np.empty((layout.size, len(pf.COLUMNS)), np.float32)
    count = _read_rows(
        layout.data,
        layout.height,
        layout.width,
        layout.row_step,
        layout.point_step,
        layout.columns,
        layout.big_endian,
        config.drop_zero_points,
        rows,
    )
    return rows[:count]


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
def _enters(x: Any, y: Any, z: Any, drop_zero: bool) -> Any:
    finite = np.isfinite(x) & np.isfinite(y) & np.isfinite(z)
    return finite & ((x != 0) | (y != 0) | (z != 0) | (not drop_zero))


@kernel(
    reads(uint8), int64, int64, int64, int64, reads(int64, 2), boolean, boolean, writes(float32, 2)
)
def _read_rows(
    data: NDArray[np.uint8],
    height: int,
    width: int,
    row_step: int,
    point_step: int,
    columns: NDArray[np.int64],
    big_endian: bool,
    drop_zero: bool,
    rows: Rows,
) -> int:
    """Write each point to the next free row, which is taken only if the point may enter."""
    x_at, y_at, z_at, intensity_at, lag_at = columns[:, 0]
    intensity_type, lag_type = columns[3:, 1]
    usual = not big_endian and (columns[:3, 1] == pf.FLOAT32).all()
    scratch = np.empty(8, np.uint8)
    count = np.uint64(0)
    for line in range(height):
        for i in range(width):
            at = line * row_step + i * point_step
            if usual:
                rows[count, 0] = load(data, at + x_at, np.float32)
                rows[count, 1] = load(data, at + y_at, np.float32)
                rows[count, 2] = load(data, at + z_at, np.float32)
                rows[count, 3] = _value(data, at + intensity_at, intensity_type)
                rows[count, 4] = _value(data, at + lag_at, lag_type)
            elif big_endian:
                for c in range(5):
                    rows[count, c] = _swapped_value(
                        data, at + columns[c, 0], columns[c, 1], scratch
                    )
            else:
                for c in range(5):
                    rows[count, c] = _value(data, at + columns[c, 0], columns[c, 1])
            count += np.uint64(_enters(rows[count, 0], rows[count, 1], rows[count, 2], drop_zero))
    return int(count)


@kernel(writes(float32, 2), float32)
def _quantise_intensity(rows: Rows, scale: np.float32) -> int:
    """Make intensity the byte that the network was trained on; count what that changed."""
    changed = 0
    for i in range(len(rows)):
        scaled = rows[i, 3] * scale
        byte = np.trunc(min(scaled, np.float32(255))) if scaled > 0 else np.float32(0)
        changed += byte != scaled
        rows[i, 3] = byte
    return changed
