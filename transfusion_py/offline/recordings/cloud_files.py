"""Reads files that hold one sweep: PCD, KITTI's .bin, nuScenes' .pcd.bin and .npy.

The columns of .bin and .npy files have no names, so values that do not fit the usual ones are refused.
"""

import math
import tokenize
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from transfusion_py.config.parameters import MAX_POINTS
from transfusion_py.errors import CloudError, ConfigError
from transfusion_py.offline.recordings.files import raise_if_system_error
from transfusion_py.offline.recordings.pcd import read_pcd
from transfusion_py.preprocess.layout import COLUMNS, INTENSITY, MAX_LAG_S, TIME_LAG

SUFFIXES = (".pcd", ".bin", ".npy")
MAX_FILE_BYTES = 20 * MAX_POINTS
UNDO_KITTI_SCALE = "0.003921569"  # 1/255, rounded up so that no value is truncated to the one below
IGNORED = "_"  # the name of a column to skip

_WIDTHS = range(3, 17)
_SAMPLE_SIZE = 100_000  # the width is guessed from at most this many numbers
_MIN_NUMBERS = 400  # with fewer numbers, the guess is unreliable
_CLEARLY_BETTER = 0.75  # another width must reduce the variance to less than this share
_MAX_SWEEPS = 101
_KITTI_WIDTH, _NUSCENES_WIDTH = 4, 5  # nuScenes' fifth column is a ring
_MAX_REFLECTANCE = 2.0  # some sensors overshoot 1 a little
_NPY_ERRORS = (ValueError, EOFError, SyntaxError, TypeError, OverflowError, tokenize.TokenError)


class ColumnsError(CloudError):
    """A file's values do not fit the columns that its suffix implies. `columns` is a better guess."""

    def __init__(self, text: str, columns: Sequence[str]) -> None:
        self.columns = ",".join(columns)
        super().__init__(f"{text} Say what its columns are, as in --columns {self.columns}.")


def is_cloud_file(path: Path) -> bool:
    """Tell whether a path has the suffix of a cloud file."""
    return path.suffix.lower() in SUFFIXES and not path.is_dir()


def read_cloud_file(
    path: Path, columns: Sequence[str] = (), intensity_scale: float | None = None
) -> NDArray[Any]:
    """Read a file's points, as a structured array or as rows in the order of COLUMNS.

    `columns` names the columns of a .bin or .npy file. A .bin file's intensity is multiplied by 255.
    If the detector's `intensity_scale` is given as 1, a .bin file that is scaled already is refused.
    Raises CloudError with the cause and what to do.
    """
    try:
        if (size := path.stat().st_size) > MAX_FILE_BYTES:
            raise CloudError(
                f"{path} has {size} bytes, and the limit is {MAX_FILE_BYTES}. Thin it."
            )
        if path.suffix.lower() == ".pcd":
            return read_pcd(path)
        if path.suffix.lower() == ".npy":
            return _read_npy(path, columns)
        if path.name.lower().endswith(".pcd.bin"):
            return _read_bin(path, columns, _NUSCENES_WIDTH)
        return _scale_intensity(path, _read_bin(path, columns, _KITTI_WIDTH), intensity_scale)
    except CloudError:
        raise
    except (OSError, MemoryError) as error:
        raise_if_system_error(error, path)
        raise CloudError(f"Cannot read {path}: {error}. Check the path.") from error
    except ValueError as error:
        raise CloudError(f"Cannot read {path}: {error}. Export or copy it again.") from error


def _check_count(path: Path, points: int) -> None:
    if points > MAX_POINTS:
        raise CloudError(f"{path} has {points} points, and the limit is {MAX_POINTS}. Thin it.")


def _read_bin(path: Path, columns: Sequence[str], usual_width: int) -> NDArray[np.float32]:
    width, size = len(columns) or usual_width, path.stat().st_size
    _check_count(path, size // (4 * width))
    numbers = np.fromfile(path, "<f4")
    if not columns and (better := guess_other_width(numbers, width)):
        text = f"{path} seems to have rows of {better} float32, not of the usual {width}."
        raise ColumnsError(text, make_default_columns(better))
    if size % (4 * width):
        raise CloudError(
            f"The {size} bytes of {path} are not rows of {width} float32 (.bin has 4 and .pcd.bin "
            "has 5). Copy it again, or say what its columns are with --columns."
        )
    return select_columns(numbers.reshape(-1, width), columns or make_default_columns(width))


def _scale_intensity(
    path: Path, points: NDArray[np.float32], scale: float | None
) -> NDArray[np.float32]:
    if points.shape[1] > INTENSITY:
        peak = points[:, INTENSITY].max(initial=0, where=np.isfinite(points[:, INTENSITY]))
        if scale == 1 and peak > _MAX_REFLECTANCE:
            raise CloudError(
                f"The intensity of {path} reaches {peak:.4g}, but a .bin file's is taken to run from 0 "
                f"to 1, and is multiplied by 255. If it runs to 255, undo that with the scale 1/255: "
                f"-p intensity_scale:={UNDO_KITTI_SCALE}."
            )
        with np.errstate(all="ignore"):
            points[:, INTENSITY] *= 255
    return points


def _read_npy(path: Path, columns: Sequence[str]) -> NDArray[Any]:
    points = _load_npy_array(path)
    if points.dtype.names is not None:
        return points
    if (
        points.ndim == 2
        and len(points) in _WIDTHS
        and points.shape[1] > max(*_WIDTHS, len(columns))
    ):
        points = np.ascontiguousarray(points.T)  # it had one row for each field
    if points.ndim != 2 or points.shape[1] < 3:
        raise ValueError(f"its shape is {points.shape}, not N rows of x, y, z and perhaps more")
    width = points.shape[1]
    if columns and len(columns) != width:
        raise CloudError(
            f"{path} has {width} columns, but --columns names {len(columns)}. "
            "Name each of them, with _ for one to skip."
        )
    if columns:
        return select_columns(points, columns)
    if width > _WIDTHS[-1]:
        raise ValueError(f"its shape is {points.shape}, not N rows of x, y, z and a few more")
    if width > len(COLUMNS):
        raise ColumnsError(f"{path} has {width} columns.", make_default_columns(width))
    has_lag = width == len(COLUMNS) and points.dtype.kind in "fiu"
    if has_lag and (cause := explain_bad_time_lags(points[:, TIME_LAG])):
        text = f"The fifth column of {path} is taken as a time lag in seconds, but holds {cause}."
        raise ColumnsError(text, make_default_columns(width))
    return points


def _load_npy_array(path: Path) -> NDArray[Any]:
    """Load an array after checking its header. Mapping it checks its size, and never unpickles."""
    try:
        with path.open("rb") as file:
            is_first_version = np.lib.format.read_magic(file) == (1, 0)
            read_header = getattr(
                np.lib.format, f"read_array_header_{1 if is_first_version else 2}_0"
            )
            shape, _, kind = read_header(file)
        _check_count(path, math.prod(shape if kind.names else sorted(shape)[-1:]))
        return np.array(np.lib.format.open_memmap(path, "r"))
    except CloudError:
        raise
    except _NPY_ERRORS as error:
        raise ValueError(f"it is not a whole array of numbers ({error!s:.100})") from error


def parse_columns(names: str | Sequence[str]) -> tuple[str, ...]:
    """Parse the value of `--columns`. A name that is not in COLUMNS marks a column to skip.

    Raises ConfigError if x, y or z is missing, or if a name is repeated.
    """
    parts = names.split(",") if isinstance(names, str) else names
    columns = tuple(part.strip().lower() for part in parts)
    if any(columns.count(name) != 1 for name in "xyz") or max(map(columns.count, COLUMNS)) > 1:
        raise ConfigError(
            f"--columns {','.join(columns)} is wrong. Name each column once: x, y, z, perhaps "
            f"intensity and time_lag, and {IGNORED} for any other, as in x,y,z,intensity,_."
        )
    return columns


def make_default_columns(width: int) -> tuple[str, ...]:
    """Return `width` column names: x, y, z and intensity, and after them columns to skip."""
    return (*COLUMNS[: min(width, 4)], *[IGNORED] * (width - 4))


def select_columns(table: NDArray[Any], columns: Sequence[str]) -> NDArray[Any]:
    """Put the named columns in the order of COLUMNS. A missing intensity before a time lag is 0."""
    last = max(i for i, name in enumerate(COLUMNS) if name in columns)
    if tuple(columns[: last + 1]) == COLUMNS[: last + 1]:
        return table[:, : last + 1]
    points = np.zeros((len(table), last + 1), np.float32)
    for i, name in enumerate(COLUMNS):
        if name in columns:
            points[:, i] = table[:, columns.index(name)]
    return points


def guess_other_width(numbers: NDArray[np.float32], width: int) -> int | None:
    """Return the width of a flattened table, if it is clearly not `width`.

    At the right width, each column has its own range of values. At a wrong width, x, y, z and
    intensity mix in every column, which raises the variance within the columns.
    """
    if len(numbers) < _MIN_NUMBERS:
        return None
    with np.errstate(all="ignore"):
        sizes = np.log(abs(np.nan_to_num(numbers[:_SAMPLE_SIZE].astype(np.float64))).clip(0.1, 1e4))
    fitting = [other for other in _WIDTHS if len(numbers) % other == 0]
    mixing = {
        w: sizes[: len(sizes) // w * w].reshape(-1, w).var(axis=0).mean() for w in {*fitting, width}
    }
    min_mixing = min(mixing.values())
    if min_mixing >= _CLEARLY_BETTER * mixing[width]:
        return None
    # Each multiple of the right width does as well.
    return next(other for other in fitting if mixing[other] <= 1.05 * min_mixing)


def explain_bad_time_lags(values: NDArray[Any]) -> str | None:
    """Say why a column cannot hold the ages of a few sweeps. Return None if it can."""
    lags = np.unique(values[np.isfinite(values)])
    if len(lags) > 2 and (lags == lags.round()).all():
        return f"whole numbers from {lags[0]:g} to {lags[-1]:g}, like rings"
    if len(lags) and abs(lags).max() > MAX_LAG_S:
        return f"values up to {abs(lags).max():g}"
    if len(lags) > _MAX_SWEEPS:
        return f"{len(lags)} different values, not one for each sweep"
    return None
