"""Names the columns of .bin and .npy files, which have no header, and notices wrong names."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from transfusion_py.errors import ConfigError
from transfusion_py.preprocess.column_checks import MAX_LAG_S
from transfusion_py.preprocess.layout import COLUMNS

IGNORED = "_"

_WIDTHS = range(3, 17)
_SAMPLE_SIZE = 100_000  # the width is guessed from at most this many numbers
_MIN_NUMBERS = 400  # with fewer numbers, the guess is unreliable
_CLEARLY_BETTER = 0.75  # another width must reduce the variance to less than this share
_MAX_SWEEPS = 101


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
