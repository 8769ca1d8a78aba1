"""Pre-processing: from a cloud to the pillars that the network takes."""

from collections import OrderedDict
from collections.abc import Hashable, Iterable
from typing import Any

from numpy.typing import ArrayLike

from transfusion_py.config import Config
from transfusion_py.errors import CloudError
from transfusion_py.geometry.frames import StampedCloud
from transfusion_py.geometry.mount import MountEstimator
from transfusion_py.geometry.transforms import check_optional_transform
from transfusion_py.preprocess import densify
from transfusion_py.preprocess.densify import DensifiedCloud, Stream, Sweep, SweepHistory
from transfusion_py.preprocess.frame_stats import count_frame_stats, find_skip_reason
from transfusion_py.preprocess.pillar_builder import PillarBuilder
from transfusion_py.preprocess.result import PreprocessResult
from transfusion_py.preprocess.sweep_collector import PastSweeps, SweepCollector

MAX_STREAMS = 16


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
        self.collector = SweepCollector(self.config, reuse_buffers)
        self._reuse_buffers = reuse_buffers
        self._build_pillars = PillarBuilder(self.config, reuse_buffers)
        self._streams: OrderedDict[Hashable, tuple[MountEstimator, SweepHistory]] = OrderedDict()
        self._default_estimator = MountEstimator(self.config)
        self.last_estimator = self._default_estimator  # the mount estimator of the last call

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
        past: PastSweeps = list(sweeps or ())
        if past and stream:
            raise CloudError("Both sweeps and a stream were given. Pass one or the other.")
        estimator, stamp_ns, pose = self._default_estimator, 0, None
        if stream:
            (estimator, past), stamp_ns = self._open_stream(stream), int(stream.stamp_ns)
            if self.config.densification_num_past_frames:
                pose = check_optional_transform(stream.world_from_cloud, "world_from_cloud")
        move = check_optional_transform(model_from_cloud, "model_from_cloud")
        cloud = StampedCloud(points, stamp_ns, model_from_cloud=move, world_from_cloud=pose)
        self.last_estimator = estimator
        return self.prepare(cloud, estimator, past, sampling_offset)

    def prepare(
        self,
        cloud: StampedCloud,
        mount_estimator: MountEstimator,
        past: PastSweeps,
        sampling_offset: int | None = None,
    ) -> PreprocessResult:
        """Prepare one frame, for a caller that keeps the sensor's mount and past sweeps itself."""
        config = self.config
        offset = config.sampling_offset if sampling_offset is None else sampling_offset
        config.check_sampling_offset(offset)

        collected = self.collector.collect(cloud, mount_estimator, past)
        recent = densify.drop_old_sweeps(collected.sweeps, config.densification_max_age_s)
        used = [
            sweep.transformed(collected.frames.network_from_cloud)
            for sweep in densify.limit_to_capacity(recent, config.cloud_capacity)
        ]
        if isinstance(past, SweepHistory):  # the history keeps the rows, so they must not change
            densified = DensifiedCloud(used, self._reuse_buffers, read_only=self._reuse_buffers)
        else:
            densified = DensifiedCloud(used, in_place=True)
        pillars = self._build_pillars(densified, offset)

        skip = find_skip_reason(densified, pillars, config)
        stats = count_frame_stats(
            collected, len(recent), densified, pillars, config.sampling_mode, offset
        )
        return PreprocessResult(collected.frames, skip, densified, pillars, stats, config)

    def _open_stream(self, stream: Stream) -> tuple[MountEstimator, SweepHistory]:
        """Return a stream's mount estimator and past sweeps, which are created at its first use.

        Beyond MAX_STREAMS, the least recently used stream is forgotten.
        """
        if stream.id not in self._streams:
            has_own_mount = self.config.mount == "auto"
            estimator = MountEstimator(self.config) if has_own_mount else self._default_estimator
            self._streams[stream.id] = estimator, SweepHistory(self.config)
        self._streams.move_to_end(stream.id)
        if len(self._streams) > MAX_STREAMS:
            self._streams.popitem(last=False)
        estimator, history = self._streams[stream.id]
        if stream.reset:
            history.clear()
        return estimator, history
