"""Pre-processing: from a cloud to the pillars that a model takes."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np
from numpy.typing import ArrayLike, NDArray

from transfusion_py.config import Config
from transfusion_py.preprocess.decode import Rows
from transfusion_py.preprocess.densify import Sweep
from transfusion_py.preprocess.features import canvas_index, compute_slot_features
from transfusion_py.preprocess.frame_stats import (
    AnyPillars,
    FrameStats,
    SkipReason,
    find_autoware_skip_reason,
    find_skip_reason,
)
from transfusion_py.preprocess.pillar_builder import PillarBuilder, select_voxelizer
from transfusion_py.preprocess.pillars import Pillars
from transfusion_py.sensor.frames import CloudFrames
from transfusion_py.sensor.sensor import PreparedCloud
from transfusion_py.sensor.streams import SensorsByStream, Stream

if TYPE_CHECKING:
    from transfusion_py.geometry.ground_map import GroundMap

T = TypeVar("T", bound="ModelInputs")

_MAX_GROUND_REACH_M = 128.0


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
        build_pillars: PillarBuilder[Any],
        config: Config,
        sampling_offset: int | None = None,
    ) -> T:
        """Build the pillars of a cloud that a `Sensor` has prepared."""
        offset = config.sampling_offset if sampling_offset is None else sampling_offset
        config.check_sampling_offset(offset)
        pillars = build_pillars(cloud.densified, offset)
        skip = cloud.skip or find_skip_reason(cloud.densified, pillars, config)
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
    def points(self) -> Rows:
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

    @property
    def device_inputs(self) -> dict[str, Any] | None:
        """The three input tensors on the GPU, or None unless `preprocess_device` is `cuda`."""
        return self.pillars.device_tensors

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
        return compute_slot_features(self.pillars, self._config)

    @cached_property
    def canvas_index(self) -> NDArray[np.uint32]:
        """The index of the pillar in each grid cell, or 65,536 for an empty cell.

        The array is flat: the cell in column x and row y is at `y * width + x`.
        """
        return canvas_index(self.pillars, self._config)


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
        self._build_pillars = PillarBuilder(
            self.config, select_voxelizer(self.config, reuse_buffers)
        )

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
        return PreprocessResult.build(cloud, self._build_pillars, self.config, sampling_offset)
