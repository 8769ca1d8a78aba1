"""Files that hold one sweep: PCD, KITTI's .bin, nuScenes' .pcd.bin and .npy."""

import tokenize
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from transfusion_py.config.parameters import MAX_POINTS
from transfusion_py.errors import CloudError
from transfusion_py.offline.recordings.pcd import parse_pcd

SUFFIXES = (".pcd", ".bin", ".npy")
MAX_FILE_BYTES = 20 * MAX_POINTS


def is_cloud_file(path: Path) -> bool:
    """Whether the name is a cloud file's."""
    return path.suffix.lower() in SUFFIXES and not path.is_dir()


def read_cloud_file(path: Path) -> NDArray[Any]:
    """The points, with intensity from 0 to 255 where the format fixes its scale."""
    name = path.name.lower()
    try:
        if (size := path.stat().st_size) > MAX_FILE_BYTES:
            raise ValueError(f"it has {size} bytes, and the limit is {MAX_FILE_BYTES}")
        if name.endswith(".pcd"):
            return parse_pcd(path.read_bytes())
        if name.endswith(".npy"):
            return _npy(path)
        if name.endswith(".pcd.bin"):
            return _floats(path, 5, "nuScenes'")[:, :4]  # the fifth is a ring, not a lag
        points = _floats(path, 4, "KITTI's")
        with np.errstate(all="ignore"):
            points[:, 3] *= 255
        return points
    except OSError as error:
        raise CloudError(f"Cannot read {path}: {error.strerror}. Check the path.") from None
    except ValueError as error:
        raise CloudError(f"Cannot read {path}: {error}. Export or copy it again.") from None


def _floats(path: Path, columns: int, whose: str) -> NDArray[np.float32]:
    if (size := path.stat().st_size) % (4 * columns):
        raise ValueError(
            f"its {size} bytes are not {whose} rows of {columns} float32 "
            "(.bin has 4 and .pcd.bin has 5)"
        )
    return np.fromfile(path, "<f4").reshape(-1, columns)


def _npy(path: Path) -> NDArray[Any]:
    """Mapping the file proves its header's size, and never unpickles."""
    try:
        points = np.array(np.lib.format.open_memmap(path, "r"))
    except (
        ValueError,
        EOFError,
        SyntaxError,
        TypeError,
        OverflowError,
        tokenize.TokenError,
    ) as error:
        raise ValueError(f"it is no whole array of numbers ({error!s:.100})") from None
    if points.dtype.names is None and (points.ndim != 2 or points.shape[1] not in (3, 4, 5)):
        raise ValueError(f"its shape is {points.shape}, not N rows of 3, 4 or 5")
    return points
