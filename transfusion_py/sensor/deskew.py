"""De-skewing: moves each point of a raw sweep to where the sensor saw it from at the cloud's stamp.

| Driver | Field | Unit | Origin |
|---|---|---|---|
| Ouster | `t` | ns | the stamp |
| Velodyne | `time` | s | the stamp, which may be the sweep's start or its end |
| Hesai, RoboSense | `timestamp` | s | the epoch |
| Livox | `timestamp`, `offset_time` | ns | the epoch; the stamp |

Drivers and their forks differ, so the unit and the origin are read off the values. Autoware's
`time_stamp` is left alone, because Autoware corrects its clouds itself and keeps that field.
"""

from typing import Any

import numpy as np
from numba import float32
from numpy.typing import NDArray

from transfusion_py.geometry import Points
from transfusion_py.geometry.transforms import NS_PER_S
from transfusion_py.kernels import simd
from transfusion_py.kernels.jit import kernel, reads, writes
from transfusion_py.preprocess.decode import ROW_BYTES, PointTimes
from transfusion_py.preprocess.layout import SAMPLE_PLACES, TIME_LAG, PointLayout
from transfusion_py.sensor.frames import CloudFrames, Pose

TIME_FIELDS = ("t", "time", "timestamp", "offset_time")

_UNITS_S = (1.0, 1e-3, 1e-6, 1e-9)
_MAX_SWEEP_S = 0.3  # only one unit gives a sweep between a thousandth of this and this
_MAX_OFFSET_S = 0.5  # a time that is further from the stamp is a filler
_STEPS = 1000  # motions are worked out for so many times on either side of the stamp
_TIMES_S = np.arange(-_STEPS, _STEPS + 1) * _MAX_OFFSET_S / _STEPS
_POWERS = np.column_stack([np.ones_like(_TIMES_S), _TIMES_S, _TIMES_S**2 / 2]).astype(np.float32)
_MAX_SPEED, _MAX_TURN_RATE = 100.0, 8.0  # m/s and rad/s. Anything faster is a jump of the poses


def has_point_times(points: Any) -> bool:
    """Tell whether a PointCloud2 or a structured array has a field that may hold point times."""
    names = getattr(getattr(points, "dtype", None), "names", None) or ()
    names = names or [field.name for field in getattr(points, "fields", ())]
    return any(name in TIME_FIELDS for name in names)


def find_point_times(layout: PointLayout, stamp_ns: int) -> PointTimes | None:
    """Return how to read a raw sweep's point times, or None if it has none that can be trusted."""
    field = next((field for field in layout.fields if field.name in TIME_FIELDS), None)
    if field is None or layout.big_endian or layout.has("time_lag"):
        return None
    values = layout.read_field(field.name, SAMPLE_PLACES[::8])
    values = np.sort(values[np.isfinite(values) & (values != 0)])  # a beam without a return has 0
    if len(values) < 2:
        return None
    first, last = values[len(values) // 100], values[-1 - len(values) // 100]
    units = [unit for unit in _UNITS_S if 1e-3 < (last - first) * unit / _MAX_SWEEP_S <= 1]
    if not units:
        return None
    middle = (first + last) / 2
    origins = 0.0, stamp_ns / NS_PER_S / units[0]
    # On a clock of their own, the times still take the shear out of the sweep.
    origin = next((at for at in origins if abs(middle - at) * units[0] < _MAX_SWEEP_S), middle)
    return PointTimes(field.offset, field.datatype, float(origin), units[0])


def find_twist(motion: tuple[Pose, Pose] | None, frames: CloudFrames) -> NDArray[np.float32]:
    """Return the constant velocity and turn rate, in the cloud's frame, between two poses.

    Both are 0 without poses, and if no vehicle moves that fast.
    """
    start, end = map(frames.place, motion) if motion else (None, None)
    if motion is None or start is None or end is None:
        return np.zeros((2, 3), np.float32)
    seconds = (motion[1].stamp_ns - motion[0].stamp_ns) / NS_PER_S
    start_from_end = np.linalg.solve(start, end)
    rotation, shift = start_from_end[:3, :3], start_from_end[:3, 3]
    sines = (rotation - rotation.T)[[2, 0, 1], [1, 2, 0]] / 2
    angle = np.arctan2(np.linalg.norm(sines), (np.trace(rotation) - 1) / 2)
    turn = sines / np.sinc(angle / np.pi)
    twist = np.array([shift - np.cross(turn, shift) / 2, turn]) / seconds
    is_possible = np.linalg.norm(twist[0]) < _MAX_SPEED and angle / abs(seconds) < _MAX_TURN_RATE
    return twist.astype(np.float32) if is_possible else np.zeros((2, 3), np.float32)


def deskew(rows: Points, twist: NDArray[np.float32]) -> None:
    """Move points whose last column holds their time after the stamp, and set that column to 0."""
    (wx, wy, wz), rate = twist[1].tolist(), np.zeros((4, 4), np.float32)
    rate[:3, :3], rate[3, :3] = [[0, wz, -wy], [-wz, 0, wx], [wy, -wx, 0]], twist[0]
    # The exponential of the rate, to second order, gives the transposed motion at each time.
    terms = np.array([np.eye(4), rate, rate @ rate], np.float32).reshape(3, 16)
    _move_by_time(rows, (_POWERS @ terms).reshape(-1, 4, 4))


@kernel(writes(float32, 2), reads(float32, 3))
def _move_by_time(rows: Points, motions: NDArray[np.float32]) -> None:
    for i in range(len(rows)):
        simd.prefetch(rows, i * ROW_BYTES + simd.AHEAD_BYTES)
        time_s = rows[i, TIME_LAG]
        time_s = time_s if abs(time_s) < np.float32(_MAX_OFFSET_S) else np.float32(0)
        step = np.uint32(time_s * np.float32(_STEPS / _MAX_OFFSET_S) + np.float32(_STEPS + 0.5))
        simd.transform(rows, rows, i * ROW_BYTES, motions[step])
        rows[i, TIME_LAG] = 0
