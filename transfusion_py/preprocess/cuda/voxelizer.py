"""Keeps sweeps on the GPU, and builds their pillars there."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
from numba import cuda

from transfusion_py.config import Config
from transfusion_py.preprocess.cuda import kernels
from transfusion_py.preprocess.decode import Decoded
from transfusion_py.preprocess.densify import Placed
from transfusion_py.preprocess.pillars import MAX_PILLARS, POINTS_PER_PILLAR, Pillars, grid_table

_LAUNCH = (2, 2) if kernels.SIMULATED else (512, 256)  # blocks, and threads in each


class DevicePillars(Pillars):
    """Pillars on the GPU. They are copied to the host only if someone asks for them there."""

    def __init__(
        self, tensors: dict[str, Any], found: int, out_of_range: int, beyond_full: int
    ) -> None:
        self.found, self.out_of_range, self.beyond_full = found, out_of_range, beyond_full
        self.on_device: dict[str, Any] = {
            name: tensor[: self.kept] for name, tensor in tensors.items()
        }

    @cached_property
    def tensors(self) -> dict[str, Any]:  # type: ignore[override]
        return {name: tensor.copy_to_host() for name, tensor in self.on_device.items()}


class CudaVoxelizer:
    """The counterpart of `gather` and `Voxelizer`. A sweep is uploaded once, however often used."""

    def __init__(self, config: Config, reuse: bool) -> None:
        self._run = {
            f: cuda.jit(signature)(f)[_LAUNCH] for f, signature in kernels.SIGNATURES.items()
        }
        self._uploaded: WeakKeyDictionary[Decoded, Any] = WeakKeyDictionary()
        self._grid, self._width = cuda.to_device(grid_table(config)), config.grid_size[0]
        chunks = -(-config.grid_size[0] * config.grid_size[1] // kernels.CHUNK)
        sizes = (
            chunks * kernels.CHUNK,
            chunks,
            -(-chunks // kernels.GROUP),
            3,
            MAX_PILLARS * POINTS_PER_PILLAR,
        )
        self._counts, self._chunks, self._groups, self._totals, self._slots = (
            cuda.device_array(size, np.int32) for size in sizes
        )
        self._rows = cuda.device_array((config.cloud_capacity + POINTS_PER_PILLAR, 5), np.float32)
        self._cells = cuda.device_array(len(self._rows), np.int32)
        self._tensors = _new_tensors() if reuse else None

    def __call__(self, sweeps: Sequence[Placed]) -> DevicePillars:
        run, tensors, end = self._run, self._tensors or _new_tensors(), 0
        run[kernels.reset](self._counts, self._groups, self._totals)
        for cloud, lag_s, transform in sweeps:
            if not len(cloud.rows):
                continue
            if cloud not in self._uploaded:
                self._uploaded[cloud] = cuda.to_device(cloud.rows)
            start, end = end, end + len(cloud.rows)
            matrix = tuple(
                (np.eye(4) if transform is None else transform)[:3].astype(np.float32).flat
            )
            motion = matrix, transform is not None, np.float32(lag_s)
            part = self._rows[start:end], self._cells[start:end]
            run[kernels.place](self._uploaded[cloud], *motion, self._grid, *part, self._counts)
        sums = self._counts, self._chunks, self._groups
        run[kernels.total](*sums, self._totals)
        run[kernels.number](
            *sums, self._width, self._slots, tensors["num_points"], tensors["coors"]
        )
        run[kernels.choose](self._cells[:end], self._counts, self._slots)
        run[kernels.fill](self._rows, self._slots, self._totals, tensors["voxels"])
        found, inside, fitting = self._totals.copy_to_host().tolist()  # which waits for all of it
        return DevicePillars(tensors, found, end - inside, inside - fitting)


def _new_tensors() -> dict[str, Any]:
    return {
        "voxels": cuda.device_array((MAX_PILLARS, POINTS_PER_PILLAR, 5), np.float32),
        "num_points": cuda.device_array(MAX_PILLARS, np.int32),
        "coors": cuda.device_array((MAX_PILLARS, 4), np.int32),
    }
