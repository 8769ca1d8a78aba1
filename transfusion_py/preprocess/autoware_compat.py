"""The C++ node's float32 poses and lossy shuffle, for `sampling_mode: autoware_compat`."""

import math
from functools import lru_cache
from typing import Any

import numpy as np
from numba import float32, int32, int64
from numpy.typing import NDArray

from transfusion_py.geometry import Points
from transfusion_py.geometry.transforms import Transform
from transfusion_py.kernels.jit import compile_late_kernels, late_kernel, reads, writes
from transfusion_py.network.spec import POINTS_PER_PILLAR

_CUDA_BLOCK = 256
_NEXT, _AFTER_NEXT = [1, 2, 0], [2, 0, 1]


def compute_relative_pose(world_from_current: Transform, world_from_sweep: Transform) -> Transform:
    """Return current_from_sweep in float32, as Eigen does. That loses centimetres at 100 km."""
    with np.errstate(all="ignore"):
        current = np.linalg.inv(world_from_current).astype(np.float32)
        sweep = np.linalg.inv(world_from_sweep).astype(np.float32)
        r = sweep[:3, :3]
        cofactors = (
            r[_NEXT][:, _NEXT] * r[_AFTER_NEXT][:, _AFTER_NEXT]
            - r[_NEXT][:, _AFTER_NEXT] * r[_AFTER_NEXT][:, _NEXT]
        )
        inverse = cofactors.T * (np.float32(1) / _sum_three(cofactors[:, 0] * r[:, 0]))
        shift = _multiply_matrices(-inverse, sweep[:3, 3:])
        result = np.eye(4)
        result[:3, :3] = _multiply_matrices(current[:3, :3], inverse)
        result[:3, 3:] = _multiply_matrices(current[:3, :3], shift) + current[:3, 3:]
    return result


def _sum_three(terms: Any) -> Any:
    """Add three terms in Eigen's order."""
    return terms[0] + (terms[1] + terms[2])


def _multiply_matrices(a: NDArray[np.float32], b: NDArray[np.float32]) -> Any:
    return _sum_three(a.T[:, :, None] * b[:, None, :])


@lru_cache(maxsize=2)
def make_shuffle_table(capacity: int) -> NDArray[np.int32]:
    """Return a fixed permutation of all row indices below `capacity`, used by a cloud or not.

    The C++ node has another random permutation, so the two keep the same share of the points, but
    not the same points.
    """
    compile_late_kernels(__name__)
    return np.random.default_rng(0).permutation(capacity).astype(np.int32)


def shuffle(rows: Points, capacity: int, offset: int) -> tuple[Points, int]:
    """Return the rows that the C++ node would voxelize, and how many of them come from `rows`.

    That node draws len(rows) entries from a table that spans the whole capacity, so most draws hit
    unused rows of zeros. Those all fall into one pillar, so only the first 20 are returned.
    """
    out = np.zeros((len(rows) + POINTS_PER_PILLAR, rows.shape[1]), np.float32)
    real, zeros = _draw_rows(rows, make_shuffle_table(capacity), offset, out)
    untouched = max(0, capacity - math.ceil(len(rows) / _CUDA_BLOCK) * _CUDA_BLOCK)
    return out[: real + min(zeros + untouched, POINTS_PER_PILLAR)], real


@late_kernel(reads(float32, 2), reads(int32), int64, writes(float32, 2))
def _draw_rows(rows: Points, table: NDArray[np.int32], offset: int, out: Points) -> tuple[int, int]:
    """Copy the drawn rows to `out`. Return how many were real, and how many were unused ones."""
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
