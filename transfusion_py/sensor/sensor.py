"""The owner of all that outlives a frame, but for the tracks: poses, mount, past sweeps, checks."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from numbers import Real
from time import perf_counter

import numpy as np

from transfusion_py.config import Config
from transfusion_py.errors import CloudError, PoseError
from transfusion_py.geometry import Points, transforms
from transfusion_py.geometry.transforms import Transform
from transfusion_py.kernels.jit import compile_late_kernels
from transfusion_py.preprocess import densify
from transfusion_py.preprocess.autoware_compat import make_shuffle_table
from transfusion_py.preprocess.decode import DecodedCloud, crop_ego_points
from transfusion_py.preprocess.densify import DensifiedCloud, PosedSweep, Sweep, SweepHistory
from transfusion_py.preprocess.frame_stats import (
    FrameStats,
    SkipReason,
    count_points_and_sweeps,
    find_skip_reason,
)
from transfusion_py.preprocess.layout import PointLayout, read_layout
from transfusion_py.sensor.deskew import deskew, find_twist
from transfusion_py.sensor.frames import CloudFrames, Location, PerturbPoints, StampedCloud
from transfusion_py.sensor.monitor import CloudSample, SensorMonitor, sample_cloud
from transfusion_py.sensor.mount import MIN_POINTS, Mount, MountEstimator
from transfusion_py.sensor.point_checks import check_time_lags
from transfusion_py.sensor.pose_check import PoseCheck
from transfusion_py.sensor.poses import PoseSource
from transfusion_py.sensor.reader import CloudReader
from transfusion_py.sensor.setup_record import SetupRecord
from transfusion_py.sensor.tf import TransformBuffer

_MAX_LIDARS = 8  # of so many frame ids, each keeps the mount that was found for it


@dataclass(frozen=True, eq=False)
class PreparedCloud:
    """One frame's points with its past sweeps, in the network's frame. Any model starts from it.

    Attributes:
        densified: The points, by sweep.
        frames: The frames of the cloud, the network and the boxes.
        stats: The counts of points and sweeps. Those of pillars are 0, and left to the model.
        started_s: When the work on this frame began, by `perf_counter`.
        config: The sensor's parameters.
    """

    densified: DensifiedCloud
    frames: CloudFrames
    stats: FrameStats
    started_s: float
    config: Config

    @cached_property
    def skip(self) -> SkipReason | None:
        """The reason not to run a network on it, if there is one."""
        return find_skip_reason(self.densified, None, self.config)

    @property
    def points(self) -> Points:
        """The points of all sweeps, the current one first: x, y, z, intensity and time lag."""
        return self.densified.finite_rows


class Sensor:
    """Turns one lidar's clouds, in their order, into densified points in the network's frame.

    `process` is the one call that a cloud needs. The node calls `poses.must_wait` and `locate`
    before it, from a second thread; everything else must stay on one.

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
        self.setup = SetupRecord(config)
        self._estimators: dict[str | None, MountEstimator] = {}
        self._reader = CloudReader(config)
        self._pose_check = PoseCheck()
        self._history = SweepHistory(config)
        self._reuse_buffers, self._clouds_to_check = reuse_buffers, clouds_to_check
        self._spare_buffer: Points | None = None
        self._world_frame_id = ""
        if config.autoware_compat:  # now, so that no frame waits for it
            make_shuffle_table(config.cloud_capacity)
        if config.ego_crop:
            compile_late_kernels(crop_ego_points.__module__)

    @property
    def mount(self) -> Mount:
        """The mount in use: x, y, z (m), roll, pitch, yaw (degrees). Empty if there is none."""
        return self.mount_estimator.mount

    def reset(self) -> None:
        """Start a new scene: forget the earlier clouds and their poses, but keep the mount."""
        self._history.clear()
        for part in (self.poses, self.monitor, self.mount_estimator, self._pose_check):
            part.reset()

    def locate(self, cloud: StampedCloud) -> StampedCloud:
        """Check the next cloud's header, and return it with its transforms. Raises FrameError."""
        if cloud.location:
            return cloud
        cloud, others = self._place_others(cloud)
        if self._clouds_to_check == math.inf:  # a `Detector`'s clouds need not be a sequence
            self.monitor.check_header(cloud.stamp_ns, cloud.frame_id)
        return replace(cloud, location=replace(self.poses.locate(cloud), others=others))

    def process(
        self, cloud: StampedCloud, sweeps: Sequence[Sweep] = (), *, is_checked: bool = True
    ) -> PreparedCloud:
        """Decode, de-skew, crop, densify and level the next cloud. Raises FrameError.

        `sweeps` are the past sweeps that a caller gives for a cloud of no sequence. A cloud that
        `is_checked` is shown to the monitor.
        """
        started_s, is_checked = perf_counter(), is_checked and self._clouds_to_check > 0
        cloud = self.locate(cloud)
        location = cloud.location
        assert location
        decoded, layout, has_times = self._reader.read(cloud, location, *self._offer_buffer())

        sample = sample_cloud(decoded.rows) if is_checked else None
        if sample:
            self.monitor.check_units(sample)  # first, because it may explain a refusal
        frames = self._update_mount_and_frames(cloud, location, decoded, is_checked=is_checked)
        if sample:
            self._check_sample(cloud, sample, frames)

        doubt = self._find_doubt_about_pose(decoded, cloud.stamp_ns, frames)
        if doubt:
            frames = replace(frames, world_from_cloud=None)
        if has_times or location.others:
            deskew(decoded.rows, find_twist(None if doubt else location.motion, frames))
        self._report(location, frames, decoded, doubt, is_deskewed=has_times and not doubt)

        if cloud.perturb:
            layout, decoded, frames = self._perturb(cloud.perturb, layout, decoded, frames)
        decoded = self._select_rows(layout, decoded, frames)
        collected = self._add_past_sweeps(decoded, cloud.stamp_ns, frames, sweeps)
        # Until here, the points are in the cloud's frame. The mount levels them as they are joined.
        densified, stats = self._densify(collected, frames, has_given_sweeps=bool(sweeps))
        return PreparedCloud(densified, frames, stats, started_s, self.config)

    def pass_over(self, cloud: StampedCloud) -> None:
        """Use a cloud only as a past sweep, and for `mount: auto`. Raises FrameError."""
        cloud = self.locate(cloud)
        has_pose = cloud.location is not None and cloud.location.pose is not None
        is_wanted = has_pose and self.config.densification_num_past_frames
        if is_wanted or self.mount_estimator.is_searching:
            self.process(cloud, is_checked=False)

    def _place_others(
        self, cloud: StampedCloud
    ) -> tuple[StampedCloud, tuple[tuple[StampedCloud, Transform], ...]]:
        """Find the further clouds in tf, and name the lidars that are left out."""
        placed, unplaced = [], ""
        for other in cloud.others:
            try:
                move = (cloud.tf or TransformBuffer()).lookup(
                    cloud.frame_id or "", other.frame_id or "", other.stamp_ns
                )
            except PoseError as error:
                unplaced += (
                    f"The lidar '{other.frame_id}' is left out, as tf does not place it. {error} "
                )
            else:
                placed.append((other, move))
        self.monitor.report("unplaced lidars", unplaced.strip())
        absent = f"Late or silent: {', '.join(cloud.absent)}. The frames go on without."
        self.monitor.report("absent lidars", absent if cloud.absent else "")
        is_first_silent = cloud.points is None and bool(cloud.others)
        if is_first_silent and not placed:  # its frame is of no use to tf
            return cloud.others[0], ()
        return cloud, tuple(placed)

    def _offer_buffer(self) -> tuple[Points | None, int]:
        """Return memory for the next cloud, and the number of rows to leave free for the past sweep."""
        remembered = self._history.clouds
        room = len(remembered[0].rows) if remembered and self._reuse_buffers else 0
        return self._spare_buffer, room

    def _update_mount_and_frames(
        self, cloud: StampedCloud, location: Location, decoded: DecodedCloud, *, is_checked: bool
    ) -> CloudFrames:
        """Find or check the mount, and return the cloud's frames."""
        config, move, rows = self.config, location.model_from_cloud, decoded.rows
        frame_id = decoded.frame_id if cloud.frame_id is None else cloud.frame_id
        _check_reaches_model_frame(move, transforms.strip_slash(frame_id), config)
        is_given = bool(config.mount or config.model_frame_id) or move is not None
        is_in_metres = "units" not in self.monitor.warnings
        if config.sets_itself_up and not is_given:
            self.mount_estimator = self._choose_estimator(frame_id)
            if is_in_metres:
                self.mount_estimator.adapt(rows, location.calibrations, is_alone=cloud.is_alone)
        elif move is None:
            self.mount_estimator.search(rows)
        mount = self.mount if move is None or config.mount else ()
        frames = CloudFrames.from_config(config, frame_id, mount).add_transforms(location)
        if is_checked and is_in_metres and (is_given or not config.sets_itself_up):
            self.mount_estimator.check(rows, frames.network_from_cloud, frames.network_frame_id)
        return frames

    def _choose_estimator(self, frame_id: str | None) -> MountEstimator:
        name = transforms.strip_slash(frame_id)
        if name not in self._estimators and len(self._estimators) == _MAX_LIDARS:
            self._estimators.clear()
        self._estimators[name] = self._estimators.get(name) or MountEstimator(self.config)
        return self._estimators[name]

    def _check_sample(self, cloud: StampedCloud, sample: CloudSample, frames: CloudFrames) -> None:
        self._clouds_to_check -= len(sample.points) >= MIN_POINTS
        self.monitor.check_view(sample, frames.network_from_cloud)
        self.monitor.check_frozen(cloud, sample)
        self.monitor.check_ego_crop(sample, self._find_crop_frame(frames))

    def _find_doubt_about_pose(
        self, cloud: DecodedCloud, stamp_ns: int, frames: CloudFrames
    ) -> str:
        """Return why the pose must be set aside, or "" if the scene does not contradict it."""
        if not self.config.sets_itself_up or frames.world_from_cloud is None:
            return ""
        return self._pose_check.update(cloud.rows, stamp_ns, frames)

    def _report(
        self,
        location: Location,
        frames: CloudFrames,
        decoded: DecodedCloud,
        doubt: str,
        *,
        is_deskewed: bool,
    ) -> None:
        """Hand the parts' warnings to the monitor, and their choices to the record."""
        report = self.monitor.report
        report("intensity", self._reader.intensity.warning)
        report("ground", self.mount_estimator.warning)
        report("poses", doubt)
        report("missing poses", location.missing)
        if decoded.has_lag:
            report("time_lag", check_time_lags(decoded.rows))
        if self.config.sets_itself_up and len(decoded.rows) >= MIN_POINTS:
            self.setup.update(
                frames, location, self.mount_estimator.source, self._reader.intensity, is_deskewed
            )

    def _perturb(
        self, perturb: PerturbPoints, layout: PointLayout, cloud: DecodedCloud, frames: CloudFrames
    ) -> tuple[PointLayout, DecodedCloud, CloudFrames]:
        rows, correction = perturb(cloud.rows[:, : layout.column_count])
        if frames.world_from_cloud is not None and correction is not None:
            frames = replace(frames, world_from_cloud=frames.world_from_cloud @ correction)
        layout = read_layout(rows)
        decoded = self._reader.decode(layout, scale=1.0)
        return layout, replace(decoded, frame_id=cloud.frame_id), frames

    def _find_crop_frame(self, frames: CloudFrames) -> Transform | None:
        """Return the transform into the frame of `ego_crop`. A mount that was found is left out."""
        return None if frames.mount and not self.config.mount else frames.network_from_cloud

    def _select_rows(
        self, layout: PointLayout, cloud: DecodedCloud, frames: CloudFrames
    ) -> DecodedCloud:
        """Apply `ego_crop`. In `autoware_compat` mode, first bring back the filler rows."""
        if self.config.autoware_compat and len(cloud.rows) < cloud.given == layout.size:
            rows = self._reader.decode(layout, keep_fillers=True).rows
            cloud = replace(cloud, rows=rows, storage=rows, has_fillers=True)
        box = self.config.ego_crop
        return crop_ego_points(cloud, box, self._find_crop_frame(frames)) if box else cloud

    def _add_past_sweeps(
        self, cloud: DecodedCloud, stamp_ns: int, frames: CloudFrames, given: Sequence[Sweep]
    ) -> list[PosedSweep]:
        """Remember a cloud. List it and its past sweeps, in its own frame."""
        remembered, pose = self._history.clouds, frames.world_from_cloud
        if given or (pose is not None and self.config.densification_num_past_frames):
            _check_is_one_sweep(cloud)
        if pose is None or frames.world_frame_id != self._world_frame_id:
            self._history.clear()
        self._world_frame_id = frames.world_frame_id
        sweeps = self._history.add(cloud, stamp_ns, pose)
        sweeps += [self._read_sweep(sweep, frames) for sweep in given]
        if self._reuse_buffers:
            unused = [old for old in (cloud, *remembered) if old not in self._history.clouds]
            self._spare_buffer = unused[0].storage if unused else None
        return sweeps

    def _read_sweep(self, sweep: Sweep, frames: CloudFrames) -> PosedSweep:
        lag, transform = sweep.time_lag_s, sweep.current_from_sweep
        if not (isinstance(lag, Real) and math.fabs(lag) <= float(np.finfo(np.float32).max)):
            raise CloudError(f"A sweep's time_lag_s is {lag!r}. Give its age in seconds.")
        transform = transforms.check_optional_transform(transform, "current_from_sweep")
        layout = self._reader.intensity.read_layout(sweep.points, is_alone=False)
        decoded = self._reader.decode(layout)
        _check_is_one_sweep(decoded)
        return PosedSweep(self._select_rows(layout, decoded, frames), float(lag), transform)

    def _densify(
        self, sweeps: list[PosedSweep], frames: CloudFrames, *, has_given_sweeps: bool
    ) -> tuple[DensifiedCloud, FrameStats]:
        """Join the sweeps that are recent enough and that fit, in the network's frame."""
        config = self.config
        recent = densify.drop_old_sweeps(sweeps, config.densification_max_age_s)
        used = [
            sweep.transformed(frames.network_from_cloud)
            for sweep in densify.limit_to_capacity(recent, config.cloud_capacity)
        ]
        if self._history.clouds:  # the history keeps the rows, so they must not change
            way_in = "stream"
            densified = DensifiedCloud(used, self._reuse_buffers, read_only=self._reuse_buffers)
        else:
            way_in = "densified" if sweeps[0].cloud.has_lag else "single"
            way_in = "sweeps" if has_given_sweeps else way_in
            densified = DensifiedCloud(used, in_place=True)
        return densified, count_points_and_sweeps(way_in, sweeps, len(recent), densified, config)


def _check_is_one_sweep(cloud: DecodedCloud) -> None:
    if cloud.has_lag:
        raise CloudError(
            "Points with a time_lag column are densified already. "
            "Pass them without sweeps or a stream (densification_num_past_frames 0), or drop it."
        )


def _check_reaches_model_frame(move: Transform | None, frame_id: str, config: Config) -> None:
    """Refuse a cloud with no transform into the network's frame, or with two that may disagree."""
    target = config.model_frame_id
    if move is not None and config.mount and not target:
        raise PoseError(
            "Both a mount and model_from_cloud were given, but no model_frame_id that says where "
            "the boxes belong. Leave one of the two out, or set model_frame_id."
        )
    has_transform = move is not None or config.mount
    if target and frame_id not in ("", target) and not has_transform:
        raise PoseError(
            f"The cloud is in '{frame_id}', but model_frame_id is '{target}', and no transform "
            "between them was given. Pass model_from_cloud, set a mount, or unset model_frame_id."
        )
