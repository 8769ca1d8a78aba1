"""Keeps sweeps on the GPU, and builds their pillars there."""

import math
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
from numba import cuda

from transfusion_py.config import Config
from transfusion_py.network.spec import (
    COORS,
    INPUTS,
    MAX_PILLARS,
    NUM_POINTS,
    POINT_COLUMNS,
    POINTS_PER_PILLAR,
    VOXELS,
)
from transfusion_py.preprocess.cuda import kernels
from transfusion_py.preprocess.decode import DecodedCloud
from transfusion_py.preprocess.densify import DensifiedCloud, PosedSweep
from transfusion_py.preprocess.pillars import Pillars, build_grid_table

_LAUNCH = (2, 2) if kernels.SIMULATED else (512, 256)  # blocks, and threads in each


class CudaVoxelizer:
    """Builds the same pillars as `Voxelizer`, on the GPU. Each sweep is uploaded only once."""

    def __init__(self, config: Config, reuse: bool) -> None:
        self._run = {f: cuda.jit(types)(f)[_LAUNCH] for f, types in kernels.SIGNATURES.items()}
        self._spreads = config.pillar_sampling == "spread"
        self._uploaded: WeakKeyDictionary[DecodedCloud, Any] = WeakKeyDictionary()
        self._grid, self._width = cuda.to_device(build_grid_table(config)), config.grid_size[0]
        chunks = math.ceil(math.prod(config.grid_size) / kernels.CHUNK)
        rows = config.cloud_capacity + POINTS_PER_PILLAR
        self._counts, self._chunks = _allocate_ints(chunks * kernels.CHUNK), _allocate_ints(chunks)
        self._groups, self._totals = (
            _allocate_ints(math.ceil(chunks / kernels.GROUP)),
            _allocate_ints(4),
        )
        self._sizes, self._ends = _allocate_ints(MAX_PILLARS), _allocate_ints(MAX_PILLARS)
        self._slots = _allocate_ints(min(MAX_PILLARS, rows) * POINTS_PER_PILLAR)
        self._cells, self._members = _allocate_ints(rows), _allocate_ints(rows)
        self._rows = cuda.device_array((rows, POINT_COLUMNS), np.float32)
        self._tensors = _allocate_tensors() if reuse else None

    def __call__(self, densified: DensifiedCloud) -> Pillars:
        run, tensors, end = self._run, self._tensors or _allocate_tensors(), 0
        run[kernels.reset_buffers](self._counts, self._groups, self._totals, self._slots)
        for sweep in densified.sweeps:
            end = self._add_sweep(sweep, end)
        sums = self._counts, self._chunks, self._groups
        run[kernels.count_pillars](*sums, self._totals)
        run[kernels.number_pillars](
            *sums, self._width, self._sizes, tensors[NUM_POINTS], tensors[COORS]
        )
        self._select_points(self._cells[:end])
        run[kernels.fill_voxels](self._rows, self._slots, self._totals, tensors[VOXELS])
        found, inside, fitting, _ = self._totals.copy_to_host().tolist()  # waits for the kernels
        kept = {name: tensor[: min(found, MAX_PILLARS)] for name, tensor in tensors.items()}
        return Pillars(None, found, end - inside, inside - fitting, device_tensors=kept)

    def _add_sweep(self, sweep: PosedSweep, start: int) -> int:
        """Put a sweep into the rows from `start` on, and return where it ends."""
        cloud, end = sweep.cloud, start + len(sweep.cloud.rows)
        if end == start:
            return end
        if cloud not in self._uploaded:
            self._uploaded[cloud] = cuda.to_device(cloud.rows)
        matrix = np.eye(4) if sweep.transform is None else sweep.transform
        self._run[kernels.place_points](
            self._uploaded[cloud],
            tuple(matrix[:3].astype(np.float32).flat),
            sweep.transform is not None,
            np.float32(sweep.lag_s),
            self._grid,
            self._rows[start:end],
            self._cells[start:end],
            self._counts,
        )
        return end

    def _select_points(self, cells: Any) -> None:
        run, pillar_of_cell = self._run, self._counts
        if self._spreads:
            lists = self._ends, self._members
            run[kernels.reserve_members](self._sizes, self._totals, self._ends)
            run[kernels.list_members](cells, pillar_of_cell, *lists)
            run[kernels.select_spread_points](
                cells, pillar_of_cell, self._sizes, *lists, self._slots
            )
        else:
            run[kernels.select_first_points](cells, pillar_of_cell, self._slots)


def _allocate_ints(count: int) -> Any:
    return cuda.device_array(count, np.int32)


def _allocate_tensors() -> dict[str, Any]:
    return {
        name: cuda.device_array((MAX_PILLARS, *shape), kind)
        for name, (kind, shape) in INPUTS.items()
    }
