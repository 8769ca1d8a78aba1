"""Pre-processing: from a cloud to the pillars that either kind of model takes, on the CPU or the GPU."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np
from numba import float32, int32
from numpy.typing import ArrayLike, NDArray

from transfusion_py.config import Config
from transfusion_py.geometry import Points
from transfusion_py.kernels.jit import late_kernel, reads, writes
from transfusion_py.network.spec import COLUMN, COORS, INPUTS, MAX_PILLARS, POINTS_PER_PILLAR, ROW
from transfusion_py.preprocess import autoware_compat
from transfusion_py.preprocess.cuda.start import start_voxelizer
from transfusion_py.preprocess.densify import DensifiedCloud, Sweep
from transfusion_py.preprocess.frame_stats import (
    AnyPillars,
    FrameStats,
    SkipReason,
    find_autoware_skip_reason,
    find_skip_reason,
)
from transfusion_py.preprocess.layout import INTENSITY, TIME_LAG
from transfusion_py.preprocess.pillars import Pillars, Voxelizer
from transfusion_py.sensor.frames import CloudFrames
from transfusion_py.sensor.sensor import PreparedCloud
from transfusion_py.sensor.streams import SensorsByStream, Stream

if TYPE_CHECKING:
    from transfusion_py.geometry.ground_map import GroundMap

T = TypeVar("T", bound="ModelInputs")

_MAX_GROUND_REACH_M = 128.0

_FROM_MEAN, _FROM_CENTRE_AGAIN, _FEATURES = 5, 8, 11

Voxelize = Callable[[DensifiedCloud], Any]  # gives the pillars of either kind of model


def shuffle_and_voxelize(
    voxelize: Voxelize, densified: DensifiedCloud, config: Config, sampling_offset: int
) -> Any:
    """Return a cloud's pillars. `autoware_compat` first shuffles it, from `sampling_offset` on."""
    if not (config.autoware_compat and densified.count):
        return voxelize(densified)
    drawn, real = autoware_compat.shuffle(densified.rows, config.cloud_capacity, sampling_offset)
    pillars = voxelize(DensifiedCloud.from_rows(drawn))
    pillars.lost_in_shuffle = densified.count - real
    return pillars


def select_voxelizer(config: Config, reuse_buffers: bool) -> Callable[[DensifiedCloud], Pillars]:
    """Return what builds TransFusion's pillars on the `preprocess_device`."""
    if config.preprocess_device == "cuda":
        return start_voxelizer(config, reuse_buffers)
    return Voxelizer(config, reuse_buffers)


@dataclass(frozen=True, eq=False)
class ModelInputs:
    """One frame, ready for a model of either kind. If `skipped` is set, do not run the model."""

    cloud: PreparedCloud = field(repr=False)
    pillars: AnyPillars = field(repr=False)
    skip: SkipReason | None
    _stats: FrameStats
    _config: Config = field(repr=False)

    @classmethod
    def build(
        cls: type[T],
        cloud: PreparedCloud,
        voxelize: Voxelize,
        config: Config,
        sampling_offset: int | None = None,
    ) -> T:
        """Build the pillars of a cloud that a `Sensor` has prepared."""
        offset = config.sampling_offset if sampling_offset is None else sampling_offset
        config.check_sampling_offset(offset)
        pillars = shuffle_and_voxelize(voxelize, cloud.densified, config, offset)
        skip = find_skip_reason(cloud.densified, pillars, config)
        stats: FrameStats = {
            **cloud.stats,
            "sampling_offset": offset,
            "points_lost_in_shuffle": pillars.lost_in_shuffle,
            "points_out_of_range": pillars.out_of_range,
            "points_beyond_full_pillar": pillars.beyond_full,
            "pillars_found": pillars.found,
            "pillars_kept": pillars.kept,
        }
        return cls(cloud, pillars, skip, stats, config)

    @property
    def frames(self) -> CloudFrames:
        """The frames of the cloud, the network and the boxes."""
        return self.cloud.frames

    @property
    def frame_id(self) -> str:
        """The frame of `points` and of the pillars."""
        return self.frames.network_frame_id

    @property
    def skipped(self) -> str | None:
        """The reason not to run the network, if there is one."""
        return self.skip.reason if self.skip else None

    @property
    def autoware_would_skip(self) -> str | None:
        """The reason why Autoware's C++ node would skip this frame, or None."""
        return find_autoware_skip_reason(self.pillars, self._config)

    @property
    def points(self) -> Points:
        """The points of the current and the past sweeps, as rows of x, y, z, intensity and time lag."""
        return self.cloud.points

    @property
    def num_pillars(self) -> int:
        """The number of pillars in the tensors."""
        return self.pillars.kept

    @cached_property
    def ground(self) -> "GroundMap":
        """The ground under `points`. For TransFusion, which needs none, it is estimated on demand."""
        from transfusion_py.geometry.ground_map import estimate_ground

        min_x, min_y, _, max_x, max_y, _ = self._config.point_cloud_range
        reach_m = min(max(-min_x, -min_y, max_x, max_y), _MAX_GROUND_REACH_M)
        return self.pillars.ground or estimate_ground(self.points, reach_m)

    def stats(self) -> FrameStats:
        """Return the counts of the points, pillars and sweeps that were used and left out."""
        return self._stats.copy()


class PreprocessResult(ModelInputs):
    """TransFusion's inputs for one frame."""

    pillars: Pillars

    def onnx_inputs(self) -> dict[str, NDArray[Any]]:
        """Return the network's three input tensors by name."""
        return dict(self.pillars.tensors)

    @cached_property
    def features(self) -> NDArray[np.float32]:
        """The PointPillars features of each point, as 65,536 pillars x 20 points x 11 values.

        The values are the offset from the pillar's centre (3), the intensity, the time lag, the
        offset from the mean of the pillar's points (3), and the offset from the centre again (3).
        Unused points and pillars are 0.
        """
        size = np.array(self._config.voxel_size)
        first_centre = np.array(self._config.point_cloud_range[:3]) + size / 2
        features = np.zeros((MAX_PILLARS, POINTS_PER_PILLAR, _FEATURES), np.float32)
        voxels, num_points, coors = (self.pillars.tensors[name] for name in INPUTS)
        grid = np.array([size, first_centre], np.float32)
        _compute_features(voxels, num_points, coors, grid, features)
        return features

    @cached_property
    def canvas_index(self) -> NDArray[np.uint32]:
        """The index of the pillar in each grid cell, or 65,536 for an empty cell.

        The array is flat: the cell in column x and row y is at `y * width + x`.
        """
        (width, height), coors = self._config.grid_size, self.pillars.tensors[COORS]
        index = np.full(width * height, MAX_PILLARS, np.uint32)
        index[coors[:, ROW] * width + coors[:, COLUMN]] = np.arange(len(coors))
        return index


class Preprocessor:
    """Turns clouds into the network's inputs. Give each thread its own instance.

    Args:
        config: The parameters. The default has Autoware's shipped values.
        reuse_buffers: Whether to reuse the output arrays, which saves time. The arrays of a result
            are then valid only until the next call, and some are read-only.

    Raises:
        SetupError: `preprocess_device` is `cuda`, and the GPU cannot be used.
    """

    def __init__(self, config: Config | None = None, *, reuse_buffers: bool = False) -> None:
        self.config = config or Config()
        self._sensors = SensorsByStream(
            self.config.replace(auto_setup=False), reuse_buffers=reuse_buffers, clouds_to_check=0
        )
        self._voxelize = select_voxelizer(self.config, reuse_buffers)

    def __call__(
        self,
        points: Any,
        *,
        sweeps: Iterable[Sweep] = (),
        stream: Stream | None = None,
        sampling_offset: int | None = None,
        model_from_cloud: ArrayLike | None = None,
    ) -> PreprocessResult:
        """Prepare one frame for the network.

        Args:
            points: An array of rows of x, y, z (m), and optionally intensity and time lag (s); a
                structured array; or a PointCloud2 of rclpy or rosbags.
            sweeps: Past clouds to add.
            stream: Marks the cloud as the next of a sequence. The preprocessor then remembers and
                adds the past sweeps itself. Do not pass it together with `sweeps`.
            sampling_offset: Overrides the parameter `sampling_offset` for this frame. Only the
                sampling mode `autoware_compat` uses it.
            model_from_cloud: The 4 x 4 transform from the cloud's frame into `model_frame_id`.

        Returns:
            The network's inputs with statistics, or the reason not to run the network.

        Raises:
            CloudError: The points cannot be read, or `mount="auto"` finds no ground.
            PoseError: A transform that the frame needs is missing or unusable.
        """
        cloud = self._sensors.process(points, sweeps, stream, model_from_cloud)
        return PreprocessResult.build(cloud, self._voxelize, self.config, sampling_offset)


@late_kernel(
    reads(float32, 3), reads(int32), reads(int32, 2), reads(float32, 2), writes(float32, 3)
)
def _compute_features(
    voxels: NDArray[np.float32],
    num_points: NDArray[np.int32],
    coors: NDArray[np.int32],
    grid: NDArray[np.float32],
    features: NDArray[np.float32],
) -> None:
    for p in range(len(voxels)):
        count = min(num_points[p], POINTS_PER_PILLAR)
        for axis in range(3):
            centre = np.float32(coors[p, COLUMN - axis]) * grid[0, axis] + grid[1, axis]
            total = np.float32(0)
            for slot in range(count):
                total += voxels[p, slot, axis]
            mean = total / np.float32(count)
            for slot in range(count):
                value = voxels[p, slot, axis]
                features[p, slot, axis] = features[p, slot, _FROM_CENTRE_AGAIN + axis] = (
                    value - centre
                )
                features[p, slot, _FROM_MEAN + axis] = value - mean
        for slot in range(count):
            for column in (INTENSITY, TIME_LAG):
                features[p, slot, column] = voxels[p, slot, column]
