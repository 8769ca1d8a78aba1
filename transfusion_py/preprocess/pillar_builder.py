"""Chooses how a frame's pillars are built: on which device, and with or without Autoware's shuffle."""

from collections.abc import Callable
from dataclasses import replace

from transfusion_py.config import Config
from transfusion_py.preprocess import autoware_compat
from transfusion_py.preprocess.cuda.start import start_voxelizer
from transfusion_py.preprocess.decode import DecodedCloud
from transfusion_py.preprocess.densify import DensifiedCloud, PosedSweep
from transfusion_py.preprocess.pillars import Pillars, Voxelizer


class PillarBuilder:
    """From densified rows to pillars."""

    def __init__(self, config: Config, reuse_buffers: bool) -> None:
        self._config = config
        self._voxelize: Callable[[DensifiedCloud], Pillars]
        if config.preprocess_device == "cuda":
            self._voxelize = start_voxelizer(config, reuse_buffers)
        else:
            self._voxelize = Voxelizer(config, reuse_buffers)
        if config.autoware_compat:
            autoware_compat.shuffle_table(config.cloud_capacity)  # so that no frame waits for it

    def __call__(self, densified: DensifiedCloud, sampling_offset: int) -> Pillars:
        if not (self._config.autoware_compat and densified.count):
            return self._voxelize(densified)
        capacity = self._config.cloud_capacity
        drawn, real = autoware_compat.shuffle(densified.rows, capacity, sampling_offset)
        pillars = self._voxelize(
            DensifiedCloud([PosedSweep(DecodedCloud.from_rows(drawn), 0.0, None)], in_place=True)
        )
        return replace(pillars, lost_in_shuffle=densified.count - real)
