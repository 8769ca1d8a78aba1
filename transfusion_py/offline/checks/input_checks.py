"""Checks an input for `doctor`, and works out the options with which `detect` reads it well."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from itertools import islice, product
from pathlib import Path

import numpy as np

from transfusion_py.config import Config
from transfusion_py.errors import FrameError, GroundError, PoseError, UnlinkedError
from transfusion_py.geometry import transforms
from transfusion_py.geometry.ground import Ground, find_ground
from transfusion_py.geometry.transforms import BASE_FRAME, NS_PER_S, Transform
from transfusion_py.offline.checks import cloud_facts
from transfusion_py.offline.checks.check import FAIL, NOTE, OK, WARN, Check
from transfusion_py.offline.checks.detect_command import DetectCommand
from transfusion_py.offline.checks.ego_points import Points, suggest_ego_crop
from transfusion_py.offline.checks.lidar_topic import pick_lidar_topic
from transfusion_py.offline.checks.trial_run import CLOUDS_TO_CHECK, run_trial
from transfusion_py.offline.recordings.bag_source import WORLD_FRAMES
from transfusion_py.offline.recordings.bags.reader import Bag, is_bag
from transfusion_py.offline.recordings.cloud_files import (
    UNDO_KITTI_SCALE,
    ColumnsError,
    has_kitti_scale,
)
from transfusion_py.offline.recordings.inputs import open_source
from transfusion_py.offline.recordings.source import CloudSource, RecordedCloud
from transfusion_py.offline.replay.options import add_elapsed_times
from transfusion_py.preprocess.column_checks import find_peak, suggest_intensity_option
from transfusion_py.preprocess.decode import read_raw_points
from transfusion_py.preprocess.frame_stats import FAR_M, advise_on_far_cloud
from transfusion_py.preprocess.layout import INTENSITY, NO_INTENSITY, read_layout
from transfusion_py.sensor import mount
from transfusion_py.sensor.point_checks import check_units


class InputChecker:
    """Checks the first clouds of a command's input, and adds to the command the options it needs."""

    def __init__(self, command: DetectCommand) -> None:
        self._command = command
        self._level_frame: str | None = None  # where the ground is level, if that is known
        self._mount: Transform | None = None

    def run(self) -> Iterator[Check]:
        """Yield each check as soon as it is done. After a failure there are no more."""
        for check in self._run_all():
            yield check
            if check.level == FAIL:
                return

    def _run_all(self) -> Iterator[Check]:
        path = self._command.path
        if path.exists() and is_bag(path):
            yield self._check_topics(path)
        else:
            yield from self._check_files(path)
        with open_source([path], self._command.reading) as source:
            clouds = list(islice(source.clouds(), CLOUDS_TO_CHECK))
            try:
                usable = _drop_unusable_start(clouds)
            except FrameError as error:
                yield Check(FAIL, "layout", str(error))
                return
            first = usable[0]
            usable = [cloud for cloud in usable if cloud.frame_id == first.frame_id]
            yield cloud_facts.check_layout(first)
            yield self._check_intensity(first)
            has_one_frame = len({cloud.frame_id.lstrip("/") for cloud in clouds} - {""}) < 2
            yield self._check_ground(usable, source, may_mount=has_one_frame)
            yield from self._check_ego_points(usable, source)
            if first.sequence is not None:
                yield cloud_facts.check_rate(usable)
                yield self._check_poses(usable, source)
            if first.record:
                yield cloud_facts.check_clock(first.stamp_ns, first.record.recorded_ns)
        yield from self._try_command(clouds)

    def _check_topics(self, path: Path) -> Check:
        command = self._command
        with Bag(path) as bag:
            topic = command.reading.topic or pick_lidar_topic(bag)
            command.reading = replace(command.reading, topic=topic)
            return cloud_facts.list_topics(bag)

    def _check_files(self, path: Path) -> Iterator[Check]:
        command = self._command
        with open_source([path], command.reading) as source:
            try:
                for cloud in islice(source.clouds(), 1):
                    cloud.load()
            except ColumnsError as error:
                command.reading = replace(command.reading, columns=tuple(error.columns.split(",")))
                yield Check(NOTE, "columns", str(error))
            except FrameError:
                return  # the check of the layout reports it

    def _check_intensity(self, cloud: RecordedCloud) -> Check:
        points, parameters = cloud.load(), self._command.parameters
        layout = read_layout(points)
        if layout.intensity_name is None:
            parameters["intensity_field"] = NO_INTENSITY
            text = "There is none, so 0 is used. If another field holds it, set intensity_field."
            return Check(NOTE, "intensity", text)
        peak = find_peak(read_raw_points(points, Config())[:, INTENSITY])
        if has_kitti_scale(cloud.file or "") and peak > 2 * 255:
            parameters["intensity_scale"] = UNDO_KITTI_SCALE
            text = f"It reaches {peak / 255:.4g}, but a .bin file's is taken to run from 0 to 1."
            return Check(NOTE, "intensity", text)
        text = f"The field '{layout.intensity_name}' reaches {peak:.4g}."
        if not (better := suggest_intensity_option(layout, peak, 1.0)):
            return Check(OK, "intensity", text)
        parameters.update([better])
        if other := parameters.get("intensity_field"):  # it may need a scale of its own
            values = read_raw_points(points, Config(intensity_field=other))[:, INTENSITY]
            if scale := suggest_intensity_option(
                read_layout(points, other), find_peak(values), 1.0
            ):
                parameters.update([scale])
        return Check(NOTE, "intensity", f"{text} Models expect 0 to 255.")

    def _check_ground(
        self, clouds: list[RecordedCloud], source: CloudSource, *, may_mount: bool
    ) -> Check:
        """Check whether the ground is at z = 0 already, or needs tf or a mount to get there."""
        first, parameters = clouds[0], self._command.parameters
        points = load_points(first, first.frame_id, source)
        if wrong_units := check_units(points.astype(np.float64)):
            return Check(FAIL, "units", wrong_units)
        try:
            ground = _find_typical_ground(clouds, source)
            text = mount.describe_ground(ground)
        except GroundError as error:
            ground, text = None, f"It cannot be found: {error}."
        if ground and mount.is_level(ground):
            self._level_frame = first.frame_id
            return Check(OK, "ground", text)
        with suppress(FrameError):
            if mount.is_level(find_ground(load_points(first, BASE_FRAME, source))):
                self._level_frame = BASE_FRAME
                if not source.parameters:
                    parameters["model_frame_id"] = BASE_FRAME
                return Check(NOTE, "ground", f"{text} In {BASE_FRAME}, through tf, it is at z = 0.")
        if (distance := float(np.median(np.linalg.norm(points, axis=1)))) > FAR_M:
            return Check(FAIL, "ground", advise_on_far_cloud(distance))
        if ground is None or ground.height < -mount.MAX_DEPTH_M or not may_mount:
            return Check(NOTE, "ground", text)
        found = mount.compute_mount(ground)
        parameters["mount"] = mount.format_mount(found)
        self._level_frame, self._mount = BASE_FRAME, transforms.from_euler(*found)
        return Check(NOTE, "ground", f"{text} The cloud needs a mount.")

    def _check_ego_points(
        self, clouds: list[RecordedCloud], source: CloudSource
    ) -> Iterator[Check]:
        if self._level_frame is None:
            return
        if box := suggest_ego_crop(_load_readable(clouds, self._level_frame, source, self._mount)):
            self._command.parameters["ego_crop"] = f"[{mount.format_mount(box)}]"
            text = "Some points ride along with the sensor. ego_crop keeps boxes off the vehicle."
            yield Check(NOTE, "ego vehicle", text)

    def _check_poses(self, clouds: list[RecordedCloud], source: CloudSource) -> Check:
        """Find a world frame with a pose for every cloud. Only the first clouds may lack one."""
        frames, failure = [clouds[0].frame_id], ""
        if self._mount is not None:
            frames.insert(0, BASE_FRAME)
        for world, frame in product(WORLD_FRAMES, frames):
            has_pose = []
            for cloud in clouds:
                try:
                    source.get_tf(cloud).lookup(world, frame, cloud.stamp_ns)
                    has_pose.append(True)
                except PoseError as error:
                    has_pose.append(False)
                    if not (failure and isinstance(error, UnlinkedError)):
                        failure = str(error)
            if 2 * (count := sum(has_pose)) >= len(clouds) and all(has_pose[-count:]):
                if world != "map":
                    self._command.parameters["densification_world_frame_id"] = world
                text = f"{count} of the first {len(clouds)} clouds have a pose of '{frame}' in '{world}'."
                return Check(OK, "tf", text)
        self._command.parameters["densification_num_past_frames"] = "0"
        return Check(NOTE, "tf", f"{failure} So each cloud is used alone, without past sweeps.")

    def _try_command(self, clouds: list[RecordedCloud]) -> Iterator[Check]:
        """Run the command on the first clouds, and report whatever it would still warn of."""
        command = self._command
        trial = run_trial(command.path, command.reading, command.build_config(), 0.0)
        if all(trial.refusals):
            yield Check(FAIL, "clouds", f"Every cloud would be refused. {trial.refusals[0]}")
            return
        first_good = trial.refusals.index(None)
        if first_good and not any(trial.refusals[first_good:]):
            times_ns = [elapsed_ns for _, elapsed_ns in add_elapsed_times(iter(clouds))]
            command.start_s = round(
                sum(times_ns[first_good - 1 : first_good + 1]) / 2 / NS_PER_S, 3
            )
            text = f"{first_good} clouds at the start cannot be used, so --start leaves them out."
            yield Check(NOTE, "start", f"{text} {trial.refusals[0]}")
            trial = run_trial(
                command.path, command.reading, command.build_config(), command.start_s
            )
        for warning in trial.warnings:
            yield Check(WARN, "clouds", warning)
        if refusals := [text for text in trial.refusals if text]:
            text = f"{len(refusals)} of the first {len(trial.refusals)} would be skipped."
            yield Check(WARN, "clouds", f"{text} {refusals[0]}")


def _drop_unusable_start(clouds: list[RecordedCloud]) -> list[RecordedCloud]:
    """Return the clouds from the first that has a usable point. Raises FrameError if none has."""
    failure = FrameError("There are no clouds. Check the recording.")
    for number, cloud in enumerate(clouds):
        try:
            if len(read_raw_points(cloud.load(), Config())):
                return clouds[number:]
            failure = FrameError("The first clouds have no usable point. Check the lidar.")
        except FrameError as error:
            failure = error
    raise failure


def _load_readable(
    clouds: list[RecordedCloud], frame_id: str, source: CloudSource, move: Transform | None = None
) -> list[Points]:
    """Return the points, in this frame, of each cloud that can be read and moved there."""
    readable = []
    for cloud in clouds:
        with suppress(FrameError):
            readable.append(load_points(cloud, frame_id, source, move))
    return readable


def _find_typical_ground(clouds: list[RecordedCloud], source: CloudSource) -> Ground:
    """Return the ground that `mount: auto` would find. Raises GroundError if no cloud shows one."""
    fits, failure = [], GroundError("no cloud can be read")
    for points in _load_readable(clouds[: mount.CLOUDS_TO_FIT], "", source):
        try:
            fits.append(find_ground(points))
        except GroundError as error:
            failure = error
    if not fits:
        raise failure
    return mount.select_typical_fit(fits)


def load_points(
    cloud: RecordedCloud, frame_id: str, source: CloudSource, mount: Transform | None = None
) -> Points:
    """Return a cloud's x, y and z in `frame_id`: moved by the mount if there is one, else by tf.

    Raises FrameError if the cloud is broken, or tf lacks the transform.
    """
    points, move = read_raw_points(cloud.load(), Config())[:, :3], mount
    if move is None:
        if frame_id in ("", cloud.frame_id):
            return points
        move = source.get_tf(cloud, clamp=True).lookup(frame_id, cloud.frame_id, cloud.stamp_ns)
    return np.asarray(points @ move[:3, :3].T + move[:3, 3], np.float32)
