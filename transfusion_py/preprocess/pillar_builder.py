"""Builds a frame's pillars on the CPU or the GPU, with or without the C++ node's shuffle."""

from collections.abc import Callable
from typing import Generic, TypeVar

from transfusion_py.config import Config
from transfusion_py.preprocess import autoware_compat
from transfusion_py.preprocess.cuda.start import start_voxelizer
from transfusion_py.preprocess.decode import DecodedCloud
from transfusion_py.preprocess.densify import DensifiedCloud, PosedSweep
from transfusion_py.preprocess.frame_stats import AnyPillars
from transfusion_py.preprocess.pillars import Pillars, Voxelizer

P = TypeVar("P", bound=AnyPillars)


def select_voxelizer(config: Config, reuse_buffers: bool) -> Callable[[DensifiedCloud], Pillars]:
    """Return what builds TransFusion's pillars on the `preprocess_device`."""
    if config.preprocess_device == "cuda":
        return start_voxelizer(config, reuse_buffers)
    return Voxelizer(config, reuse_buffers)


class PillarBuilder(Generic[P]):
    """Turns a densified cloud into pillars, after the shuffle if `sampling_mode` asks for it."""

    def __init__(self, config: Config, voxelize: Callable[[DensifiedCloud], P]) -> None:
        self._config, self._voxelize = config, voxelize
        if config.autoware_compat:
            # The table is cached. Build it now, so that no frame waits for it.
            autoware_compat.make_shuffle_table(config.cloud_capacity)

    def __call__(self, densified: DensifiedCloud, sampling_offset: int) -> P:
        """Return the pillars. `sampling_offset` is the start index in the shuffle table."""
        if not (self._config.autoware_compat and densified.count):
            return self._voxelize(densified)
        capacity = self._config.cloud_capacity
        drawn, real = autoware_compat.shuffle(densified.rows, capacity, sampling_offset)
        shuffled = PosedSweep(DecodedCloud.from_rows(drawn), 0.0, None)
        pillars = self._voxelize(DensifiedCloud([shuffled], in_place=True))
        pillars.lost_in_shuffle = densified.count - real
        return pillars
