"""Builds a frame's pillars on the CPU or the GPU, with or without the C++ node's shuffle."""

from collections.abc import Callable
from dataclasses import replace

from transfusion_py.config import Config
from transfusion_py.preprocess import autoware_compat
from transfusion_py.preprocess.cuda.start import start_voxelizer
from transfusion_py.preprocess.decode import DecodedCloud
from transfusion_py.preprocess.densify import DensifiedCloud, PosedSweep
from transfusion_py.preprocess.pillars import Pillars, Voxelizer


class PillarBuilder:
    """Turns a densified cloud into pillars, as `preprocess_device` and `sampling_mode` say."""

    def __init__(self, config: Config, reuse_buffers: bool) -> None:
        self._config = config
        self._voxelize: Callable[[DensifiedCloud], Pillars]
        if config.preprocess_device == "cuda":
            self._voxelize = start_voxelizer(config, reuse_buffers)
        else:
            self._voxelize = Voxelizer(config, reuse_buffers)
        if config.autoware_compat:
            # The table is cached. Build it now, so that no frame waits for it.
            autoware_compat.make_shuffle_table(config.cloud_capacity)

    def __call__(self, densified: DensifiedCloud, sampling_offset: int) -> Pillars:
        """Return the pillars. `sampling_offset` is the start index in the shuffle table."""
        if not (self._config.autoware_compat and densified.count):
            return self._voxelize(densified)
        capacity = self._config.cloud_capacity
        drawn, real = autoware_compat.shuffle(densified.rows, capacity, sampling_offset)
        shuffled = PosedSweep(DecodedCloud.from_rows(drawn), 0.0, None)
        pillars = self._voxelize(DensifiedCloud([shuffled], in_place=True))
        return replace(pillars, lost_in_shuffle=densified.count - real)
