"""Finds where a cloud keeps its values, and proves that all of them lie inside its bytes."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from transfusion_py.config.parameters import MAX_POINTS
from transfusion_py.errors import CloudError

# PointField's datatype codes.
INT8, UINT8, INT16, UINT16, INT32, UINT32, FLOAT32, FLOAT64, INT64, UINT64 = range(1, 11)
ABSENT = 0
CODES = {
    name: code
    for code, name in enumerate(("i1", "u1", "i2", "u2", "i4", "u4", "f4", "f8", "i8", "u8"), 1)
}
_DTYPES = {code: name for name, code in CODES.items()}
_SIZES = {code: int(name[1]) for name, code in CODES.items()}

COLUMNS = ("x", "y", "z", "intensity", "time_lag")
INTENSITY, TIME_LAG = 3, 4
MAX_LAG_S = 10.5  # a hundred sweeps at 10 Hz. A column with more holds something else
OFFSET, DATATYPE = 0, 1  # the indices within a row of `PointLayout.columns`
# Random places in the point list, from 0 to 1. A fixed stride could hit one beam every time.
SAMPLE_PLACES = np.sort(np.random.default_rng(0).random(2048))
NO_INTENSITY = "none"  # the value of `intensity_field` for a sensor that measures no intensity
_INTENSITY_NAMES = (
    "intensity",
    "i",
    "intensities",
    "scalar_intensity",
    "reflectivity",
    "reflectance",
)


class _Field(NamedTuple):
    name: str
    offset: int
    datatype: int


@dataclass(frozen=True)
class PointLayout:
    """A cloud's bytes, not copied, and how to read the five columns from them."""

    data: NDArray[np.uint8]
    height: int
    width: int
    row_step: int
    point_step: int
    columns: NDArray[np.int64]  # 5 x (offset, datatype), in the order of COLUMNS
    big_endian: bool
    fields: list[_Field]
    frame_id: str | None  # an array has none

    @property
    def size(self) -> int:
        """The number of points, usable or not."""
        return self.height * self.width

    @property
    def column_count(self) -> int:
        """The number of COLUMNS up to the last that the cloud has."""
        return max((i + 1 for i, name in enumerate(COLUMNS) if self.has(name)), default=3)

    @property
    def field_names(self) -> list[str]:
        """The names of all fields, used or not."""
        return [field.name for field in self.fields]

    @property
    def is_usual(self) -> bool:
        """Whether the kernel can read it in place: packed points that start with x, y, z as float32."""
        x, y, z, (_, intensity), _ = self.columns.tolist()
        return (
            [x, y, z] == [[0, FLOAT32], [4, FLOAT32], [8, FLOAT32]]
            and intensity in (UINT8, UINT16, FLOAT32)
            and self.point_step >= 16
            and (self.height == 1 or self.row_step == self.width * self.point_step)
            and not self.big_endian
        )

    def read_field(self, name: str, places: NDArray[np.float64]) -> NDArray[np.float64]:
        """Read a field at places from 0 to 1 in the point list, or all of it if it is shorter.

        The result is empty if the cloud has no such field, or if it cannot be read.
        """
        field = next((field for field in self.fields if field.name == name), None)
        if field is None or not self.size or field.datatype not in _SIZES:
            return np.empty(0)
        if not 0 <= field.offset <= self.point_step - _SIZES[field.datatype]:
            return np.empty(0)
        is_long = self.size > len(places)
        indices = (places * self.size).astype(np.intp) if is_long else np.arange(self.size)
        table = self.view_field(field.offset, field.datatype)
        values = table[0, indices] if self.height == 1 else table[np.divmod(indices, self.width)]
        with np.errstate(invalid="ignore"):
            return values.astype(np.float64)

    def view_field(self, offset: int, datatype: int) -> NDArray[Any]:
        """Return a field of all points as height x width, without a copy."""
        kind = (">" if self.big_endian else "<") + _DTYPES[datatype]
        shape, strides = (self.height, self.width), (self.row_step, self.point_step)
        return np.ndarray(shape, kind, self.data, offset, strides)

    def find_field_name(self, column: int) -> str:
        """Return the field that is read as this one of COLUMNS, or "" if there is none."""
        place = tuple(self.columns[column].tolist())
        return next((f.name for f in self.fields if (f.offset, f.datatype) == place), "")

    def has(self, column: str) -> bool:
        """Tell whether the cloud has this one of COLUMNS."""
        return bool(self.columns[COLUMNS.index(column), DATATYPE] != ABSENT)


def read_layout(points: Any, intensity_field: str = "") -> PointLayout:
    """Read the layout of a PointCloud2 (rclpy's or rosbags'), a structured array or a plain one."""
    if hasattr(points, "point_step"):
        return _read_message_layout(points, intensity_field)
    try:
        table = np.asarray(points)
    except (TypeError, ValueError) as error:
        raise CloudError(
            f"The points are not an array ({error}). Pass N rows of 3, 4 or 5."
        ) from error
    if table.dtype.names is None:
        table, fields = _read_plain_array(table)
        intensity_field = NO_INTENSITY if intensity_field == NO_INTENSITY else ""
    else:
        table, fields = _read_structured_array(table)
    if len(table) > MAX_POINTS:
        raise _make_size_error(len(table))
    step = table.itemsize * int(np.prod(table.shape[1:]))
    columns = _locate_columns(fields, step, intensity_field, len(table))
    data = np.frombuffer(table.reshape(-1).view(np.uint8).data, np.uint8)
    return PointLayout(data, 1, len(table), 0, step, columns, False, fields, None)


def _read_plain_array(table: NDArray[Any]) -> tuple[NDArray[Any], list[_Field]]:
    if table.ndim != 2 or table.shape[1] not in (3, 4, 5) or table.dtype.kind not in "fiu":
        raise CloudError(
            f"The points have the shape {table.shape} and the type {table.dtype}. "
            "Pass numbers in N rows of x, y, z, then perhaps intensity and time_lag."
        )
    with np.errstate(over="ignore"):
        table = np.ascontiguousarray(table, np.float32)
    return table, [_Field(COLUMNS[i], 4 * i, FLOAT32) for i in range(table.shape[1])]


def _read_structured_array(table: NDArray[Any]) -> tuple[NDArray[Any], list[_Field]]:
    kinds = {name: table.dtype[name] for name in table.dtype.names or ()}
    numeric = {name: kind for name, kind in kinds.items() if kind.base.kind in "fiu"}
    table = table.reshape(-1)
    readable = all(k.base.isnative and k.base.str[1:] in CODES for k in numeric.values())
    if table.dtype.hasobject or not readable:
        source = table
        table = np.empty(len(source), [(name, "f8", kind.shape) for name, kind in numeric.items()])
        for name in numeric:
            table[name] = source[name]
    places: Any = table.dtype.fields or {}
    fields = [
        _Field(name, places[name][1], CODES[places[name][0].base.str[1:]]) for name in numeric
    ]
    return np.ascontiguousarray(table), fields


def _read_message_layout(message: Any, intensity_field: str) -> PointLayout:
    height, width, step = int(message.height), int(message.width), int(message.point_step)
    row_step = int(message.row_step) if height > 1 else 0
    try:
        data = np.frombuffer(message.data, np.uint8)
    except (TypeError, ValueError, BufferError):
        data = np.array(message.data, np.uint8)
    fields = [_Field(f.name, int(f.offset), int(f.datatype)) for f in message.fields]
    if min(height, width) <= 0:
        height = width = 0
    columns = _locate_columns(fields, step, intensity_field, height * width)
    if height > 1 and row_step < width * step:
        raise CloudError(
            f"The cloud's row_step is {row_step}, but {width} points of {step} bytes "
            f"need {width * step}. Fix its publisher."
        )
    needed = (height - 1) * row_step + width * step if height else 0
    if height * width > MAX_POINTS and len(data) >= needed:
        raise _make_size_error(height * width)
    if len(data) < needed:
        raise CloudError(
            f"The cloud has {len(data)} bytes, but {height} x {width} points of {step} bytes "
            f"need {needed}. It was cut short; check its publisher or recorder."
        )
    big_endian, frame_id = bool(message.is_bigendian), str(message.header.frame_id)
    return PointLayout(data, height, width, row_step, step, columns, big_endian, fields, frame_id)


def _make_size_error(points: int) -> CloudError:
    return CloudError(f"The cloud has {points} points. Thin it to {MAX_POINTS} or fewer.")


def _locate_columns(
    fields: list[_Field], step: int, intensity_field: str, size: int
) -> NDArray[np.int64]:
    """Pick the five columns by name, in any letter case. An empty cloud needs no fields."""
    by_name = {field.name.lower(): field for field in reversed(fields)}
    by_name.update({field.name: field for field in reversed(fields)})
    intensity = intensity_field or next((n for n in _INTENSITY_NAMES if n in by_name), None)
    if intensity == NO_INTENSITY:
        intensity = None
    columns = np.zeros((len(COLUMNS), 2), np.int64)
    for i, name in enumerate(("x", "y", "z", intensity, "time_lag")):
        field = by_name.get(name, by_name.get(name.lower())) if name else None
        if field is None:
            if size and name and name != "time_lag":
                found = ", ".join(field.name for field in fields) or "none"
                advice = (
                    "Set intensity_field to one of them"
                    if i == INTENSITY
                    else "It needs x, y and z"
                )
                raise CloudError(
                    f"The cloud has no field '{name}' (its fields: {found}). {advice}."
                )
        elif field.datatype not in _SIZES:
            raise CloudError(
                f"The cloud's field '{field.name}' has the datatype {field.datatype}, "
                "which is not a number type of PointField. Fix its publisher."
            )
        elif size and not 0 <= field.offset <= step - _SIZES[field.datatype]:
            raise CloudError(
                f"The cloud's field '{field.name}' takes {_SIZES[field.datatype]} bytes at offset "
                f"{field.offset}, but point_step is {step}. Fix its publisher."
            )
        else:
            columns[i] = field.offset, field.datatype
    return columns
