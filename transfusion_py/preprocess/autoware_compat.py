"""The C++ node's two lossy steps, copied for `sampling_mode: autoware_compat`."""

import math
from functools import lru_cache
from typing import Any

import numpy as np
from numba import float32, int32, int64
from numpy.typing import NDArray

from transfusion_py.geometry.transforms import Transform
from transfusion_py.kernels.jit import kernel, reads, writes
from transfusion_py.network.spec import POINTS_PER_PILLAR
from transfusion_py.preprocess.decode import Rows

_CUDA_BLOCK = 256
_NEXT, _AFTER_NEXT = [1, 2, 0], [2, 0, 1]


def relative_pose(world_from_current: Transform, world_from_sweep: Transform) -> Transform:
    """current_from_sweep as Eigen computes it in float32, which loses centimetres at 100 km."""
    with np.errstate(all="ignore"):
        current = np.linalg.inv(world_from_current).astype(np.float32)
        sweep = np.linalg.inv(world_from_sweep).astype(np.float32)
        r = sweep[:3, :3]
        cofactors = (
            r[_NEXT][:, _NEXT] * r[_AFTER_NEXT][:, _AFTER_NEXT]
            - r[_NEXT][:, _AFTER_NEXT] * r[_AFTER_NEXT][:, _NEXT]
        )
        inverse = cofactors.T * (np.float32(1) / _sum(cofactors[:, 0] * r[:, 0]))
        shift = _product(-inverse, sweep[:3, 3:])
        result = np.eye(4)
        result[:3, :3] = _product(current[:3, :3], inverse)
        result[:3, 3:] = _product(current[:3, :3], shift) + current[:3, 3:]
    return result


def _sum(terms: Any) -> Any:
    return terms[0] + (terms[1] + terms[2])


def _product(a: NDArray[np.float32], b: NDArray[np.float32]) -> Any:
    return _sum(a.T[:, :, None] * b[:, None, :])


@lru_cache(maxsize=2)
def shuffle_table(capacity: int) -> NDArray[np.int32]:
    """The fixed permutation of all rows of the capacity, used or not."""
    return np.random.default_rng(0).permutation(capacity).astype(np.int32)


def shuffle(rows: Rows, capacity: int, offset: int) -> tuple[Rows, int]:
    """What the C++ node voxelizes in place of `rows`, and how many of those rows it holds.

    It draws len(rows) entries from a table that spans the whole capacity, so most draws hit
    unused, zero rows. Zero rows all fall in one pillar, so only the first 20 are written.
    """
    out = np.zeros((len(rows) + POINTS_PER_PILLAR, rows.shape[1]), np.float32)
    real, zeros = _draw(rows, shuffle_table(capacity), offset, out)
    untouched = max(0, capacity - math.ceil(len(rows) / _CUDA_BLOCK) * _CUDA_BLOCK)
    return out[: real + min(zeros + untouched, POINTS_PER_PILLAR)], real


@kernel(reads(float32, 2), reads(int32), int64, writes(float32, 2))
def _draw(rows: Rows, table: NDArray[np.int32], offset: int, out: Rows) -> tuple[int, int]:
    real = zeros = 0
    for j in range(offset, offset + len(rows)):
        source = table[j if j < len(table) else j - len(table)]
        if source < len(rows):
            for c in range(rows.shape[1]):
                out[real + zeros, c] = rows[source, c]
            real += 1
        elif zeros < POINTS_PER_PILLAR:
            zeros += 1
    return real, zeros
