"""The owner of all that outlives a frame, but for the tracks: poses, mount, past sweeps, checks."""

import math
from collections import OrderedDict
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from numbers import Real
from time import perf_counter
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from transfusion_py.config import Config
from transfusion_py.errors import CloudError, PoseError
from transfusion_py.geometry import transforms
from transfusion_py.preprocess import densify
from transfusion_py.preprocess.crop import crop_ego_points
from transfusion_py.preprocess.decode import CloudDecoder, DecodedCloud, Rows
from transfusion_py.preprocess.densify import DensifiedCloud, PosedSweep, Sweep, SweepHistory
from transfusion_py.preprocess.frame_stats import (
    FrameStats,
    SkipReason,
    count_points_and_sweeps,
    find_skip_reason,
)
from transfusion_py.sensor.frames import CloudFrames, StampedCloud
from transfusion_py.sensor.monitor import SensorMonitor, sample_cloud
from transfusion_py.sensor.mount import Mount, MountEstimator
from transfusion_py.sensor.point_checks import MIN_POINTS
from transfusion_py.sensor.poses import PoseSource

MAX_STREAMS = 16


@dataclass(frozen=True, eq=False)
class PreparedCloud:
    """One frame's points with its past sweeps, in the network's frame. Any model starts from it.

    Attributes:
        densified: The points, by sweep.
        frames: The frames of the cloud, the network and the boxes.
        skip: The reason not to run a network on it, if there is one.
        stats: The counts of points and sweeps. Those of pillars are 0, and left to the model.
        started_s: When the work on this frame began, by `perf_counter`.
    """

    densified: DensifiedCloud
    frames: CloudFrames
    skip: SkipReason | None
    stats: FrameStats
    started_s: float

    @property
    def points(self) -> Rows:
        """The points of all sweeps, the current one first: x, y, z, intensity and time lag."""
        return self.densified.finite_rows


class Sensor:
    """Turns one lidar's clouds, in their order, into densified points in the network's frame.

    `process` is the one call that a cloud needs. The node calls `must_wait` and `locate` before
    it, from a second thread; everything else must stay on one.

    Args:
        config: The parameters.
        wants_pose: Look poses up even if no past sweep needs them.
        reuse_buffers: Let a cloud reuse the memory of a sweep that is no longer needed, because
            new memory costs a page fault for every 200 points.
        clouds_to_check: The monitor checks only so many of the first clouds.
    """

    def __init__(
        self,
        config: Config,
        *,
        wants_pose: bool = False,
        reuse_buffers: bool = False,
        clouds_to_check: float = math.inf,
    ) -> None:
        self.config = config
        self.poses = PoseSource(config, wants_pose=wants_pose)
        self.mount_estimator = MountEstimator(config)
        self.monitor = SensorMonitor(config)
        self._decode = CloudDecoder(config)
        self._history = SweepHistory(config)
        self._reuse_buffers, self._clouds_to_check = reuse_buffers, clouds_to_check
        self._spare_buffer: Rows | None = None

    @property
    def mount(self) -> Mount:
        """The mount in use: x, y, z (m), roll, pitch, yaw (degrees). Empty if there is none yet."""
        return self.mount_estimator.mount

    def reset(self) -> None:
        """Start a new scene: forget the earlier clouds and their poses, but keep the mount."""
        self._history.clear()
        self.poses.reset()
        self.monitor.reset()

    def must_wait(self, cloud: StampedCloud) -> bool:
        """Tell whether tf lacks a transform for this cloud that may still come."""
        try:
            self.poses.locate(cloud, may_wait=True)
        except PoseError:
            return True
        return False

    def locate(self, cloud: StampedCloud) -> StampedCloud:
        """Check the next cloud's header, and return it with its transforms. Raises FrameError."""
        if cloud.is_located:
            return cloud
        if self._clouds_to_check == math.inf:
            self.monitor.check_header(cloud.stamp_ns, cloud.frame_id)
        return replace(self.poses.locate(cloud), is_located=True)

    def process(self, cloud: StampedCloud, sweeps: Sequence[Sweep] = ()) -> PreparedCloud:
        """Decode, level and densify the next cloud. Raises FrameError.

        `sweeps` are the past sweeps of a cloud that is alone.
        """
        started_s, config = perf_counter(), self.config
        cloud = self.locate(cloud)
        sample = sample_cloud(cloud.points) if self._clouds_to_check else None
        if sample:
            self.monitor.check_points(sample)  # first, because it may explain a refusal
        collected, frames = self._collect_sweeps(cloud, sweeps)
        if sample:
            self._clouds_to_check -= len(sample.points) >= MIN_POINTS
            self.monitor.check_ego_crop(sample, frames)
            if not self.mount_estimator.is_searching:
                self.monitor.check_ground(sample, frames)

        recent = densify.drop_old_sweeps(collected, config.densification_max_age_s)
        used = [
            sweep.transformed(frames.network_from_cloud)
            for sweep in densify.limit_to_capacity(recent, config.cloud_capacity)
        ]
        if self._is_remembered(cloud):  # the history keeps the rows, so they must not change
            way_in = "stream"
            densified = DensifiedCloud(used, self._reuse_buffers, read_only=self._reuse_buffers)
        else:
            way_in = "sweeps" if sweeps else "densified" if collected[0].cloud.has_lag else "single"
            densified = DensifiedCloud(used, in_place=True)
        stats = count_points_and_sweeps(way_in, collected, len(recent), densified, config)
        skip = find_skip_reason(densified, None, config)
        return PreparedCloud(densified, frames, skip, stats, started_s)

    def pass_over(self, cloud: StampedCloud) -> None:
        """Use a cloud only as a past sweep, and to find the mount. Raises FrameError."""
        cloud = self.locate(cloud)
        if self._is_remembered(cloud) or self.mount_estimator.is_searching:
            self._collect_sweeps(cloud, ())

    def _is_remembered(self, cloud: StampedCloud) -> bool:
        return cloud.has_pose and self.config.densification_num_past_frames > 0

    def _collect_sweeps(
        self, cloud: StampedCloud, given: Sequence[Sweep]
    ) -> tuple[list[PosedSweep], CloudFrames]:
        """Decode and remember a cloud. List it and its past sweeps, in its own frame."""
        remembered = self._history.clouds
        room = len(remembered[0].rows) if remembered and self._reuse_buffers else 0
        decoded = self._decode(cloud.points, room, self._spare_buffer)
        if given or self._is_remembered(cloud):
            _check_is_one_sweep(decoded)
        frames = self._find_frames(cloud, decoded)
        decoded = self._select_rows(cloud.points, decoded, frames)
        sweeps = self._history.add(decoded, cloud.stamp_ns, frames.world_from_cloud)
        sweeps += [self._decode_sweep(sweep, frames) for sweep in given]
        if self._reuse_buffers:
            unused = [old for old in (decoded, *remembered) if old not in self._history.clouds]
            self._spare_buffer = unused[0].storage if unused else None
        return sweeps, frames

    def _find_frames(self, cloud: StampedCloud, decoded: DecodedCloud) -> CloudFrames:
        config = self.config
        frame_id = decoded.frame_id if cloud.frame_id is None else cloud.frame_id
        _check_reaches_model_frame(cloud, (frame_id or "").lstrip("/"), config)
        if cloud.model_from_cloud is None:
            self.mount_estimator.add_cloud(decoded.rows)
        frames = CloudFrames.from_config(config, frame_id, self.mount_estimator.mount)
        return frames.add_transforms(cloud)

    def _select_rows(self, points: Any, cloud: DecodedCloud, frames: CloudFrames) -> DecodedCloud:
        """Apply `ego_crop`. In `autoware_compat` mode, first bring back the filler rows."""
        if self.config.autoware_compat:
            cloud = self._decode.restore_fillers(points, cloud)
        box = self.config.ego_crop
        return crop_ego_points(cloud, box, frames.network_from_cloud) if box else cloud

    def _decode_sweep(self, sweep: Sweep, frames: CloudFrames) -> PosedSweep:
        lag, transform = sweep.time_lag_s, sweep.current_from_sweep
        if not (isinstance(lag, Real) and math.fabs(lag) <= float(np.finfo(np.float32).max)):
            raise CloudError(f"A sweep's time_lag_s is {lag!r}. Give its age in seconds.")
        if transform is not None:
            transform = transforms.check_transform(transform, "current_from_sweep")
        cloud = self._decode(sweep.points)
        _check_is_one_sweep(cloud)
        return PosedSweep(self._select_rows(sweep.points, cloud, frames), float(lag), transform)


@dataclass(frozen=True)
class Stream:
    """Marks a cloud as the next of a sequence, whose past sweeps are remembered.

    Attributes:
        id: The sequence's name. Each has its own past sweeps, and its own mount.
        stamp_ns: The cloud's time in nanoseconds.
        world_from_cloud: The cloud's 4 x 4 pose in a fixed frame, in metres.
        reset: Whether to forget the past sweeps first.
    """

    id: Hashable
    stamp_ns: int
    world_from_cloud: ArrayLike | None = None
    reset: bool = False


class SensorsByStream:
    """The sensors of a `Detector` or a `Preprocessor`: one for each stream, and one for no stream.

    Beyond MAX_STREAMS, the least recently used stream is forgotten.
    """

    def __init__(self, config: Config, *, reuse_buffers: bool, clouds_to_check: int) -> None:
        self._build_sensor = partial(
            Sensor, config, reuse_buffers=reuse_buffers, clouds_to_check=clouds_to_check
        )
        self._streams: OrderedDict[Hashable, Sensor] = OrderedDict()
        self.last = self._unnamed = self._build_sensor()  # the sensor of the last call

    def process(
        self,
        points: Any,
        sweeps: Iterable[Sweep],
        stream: Stream | None,
        model_from_cloud: ArrayLike | None,
    ) -> PreparedCloud:
        """Hand a cloud to its stream's sensor. The arguments are those of a `Preprocessor`."""
        past = list(sweeps or ())
        if past and stream:
            raise CloudError("Both sweeps and a stream were given. Pass one or the other.")
        move = transforms.check_optional_transform(model_from_cloud, "model_from_cloud")
        self.last = sensor = self._open_stream(stream) if stream else self._unnamed
        if not stream:
            return sensor.process(StampedCloud(points, is_alone=True, model_from_cloud=move), past)
        pose = None
        if sensor.config.densification_num_past_frames:
            pose = transforms.check_optional_transform(stream.world_from_cloud, "world_from_cloud")
            if pose is None:
                raise PoseError(
                    "The stream has no pose for this cloud. Pass world_from_cloud, "
                    "or set densification_num_past_frames to 0."
                )
        stamp_ns = int(stream.stamp_ns)
        prepared = sensor.process(
            StampedCloud(points, stamp_ns, model_from_cloud=move, world_from_cloud=pose)
        )
        prepared.stats["way_in"] = "stream"
        return prepared

    def _open_stream(self, stream: Stream) -> Sensor:
        sensor = self._streams.pop(stream.id, None) or self._build_sensor()
        self._streams[stream.id] = sensor
        if len(self._streams) > MAX_STREAMS:
            self._streams.popitem(last=False)
        if stream.reset:
            sensor.reset()
        return sensor


def _check_is_one_sweep(cloud: DecodedCloud) -> None:
    if cloud.has_lag:
        raise CloudError(
            "Points with a time_lag column are densified already. "
            "Pass them without sweeps or a stream (densification_num_past_frames 0), or drop it."
        )


def _check_reaches_model_frame(cloud: StampedCloud, frame_id: str, config: Config) -> None:
    """Refuse a cloud with no transform into the network's frame, or with two that may disagree."""
    target = config.model_frame_id.lstrip("/")
    if cloud.model_from_cloud is not None and config.mount and not target:
        raise PoseError(
            "Both a mount and model_from_cloud were given, but no model_frame_id that says where "
            "the boxes belong. Leave one of the two out, or set model_frame_id."
        )
    has_transform = cloud.model_from_cloud is not None or config.mount
    if target and frame_id not in ("", target) and not has_transform:
        raise PoseError(
            f"The cloud is in '{frame_id}', but model_frame_id is '{target}', and no transform "
            "between them was given. Pass model_from_cloud, set a mount, or unset model_frame_id."
        )
