"""The one loop over a recording's frames, with the order and the tf that the node would have."""

import logging
from collections import Counter, deque
from collections.abc import Generator, Iterator
from contextlib import closing, suppress
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from numpy.typing import NDArray

from transfusion_py.config import Config
from transfusion_py.errors import FrameError, InputError, SetupError, SharedMountError
from transfusion_py.geometry import Points
from transfusion_py.geometry.boxes import Boxes, BoxesAtStamp
from transfusion_py.geometry.transforms import Transform
from transfusion_py.network.session import OutOfMemoryError
from transfusion_py.offline.recordings.source import CloudSource, RecordedCloud, read_ahead
from transfusion_py.offline.replay.options import CloudSelector
from transfusion_py.offline.replay.perturb import Perturbation
from transfusion_py.pipeline import Pipeline, PipelineResult
from transfusion_py.sensor.frames import CloudFrames, StampedCloud
from transfusion_py.sensor.merging import join_clouds
from transfusion_py.sensor.sensor import PreparedCloud, Sensor

log = logging.getLogger(__name__)

_SPARE_SWEEPS = 8  # this many extra past sweeps are kept, in case some are refused


class DroppedError(FrameError):
    """The perturbation `frame-drop` has removed the frame."""

    reason = "dropped"


@dataclass(frozen=True, eq=False)
class PerturbedFrames:
    """The frames of a cloud, and the transform by which `--perturb` has moved its points, if any."""

    frames: CloudFrames
    perturbed_from_cloud: Transform | None = None

    def perturb_boxes(self, boxes: Boxes) -> Boxes:
        """Move boxes of the network's frame as the points were moved."""
        move = self._find_network_move()
        return boxes if move is None else boxes.transformed(move)

    def restore_boxes(self, boxes: Boxes) -> Boxes:
        """Move published boxes back to where the unperturbed ground truth has them."""
        if self.perturbed_from_cloud is None or (move := self._find_network_move()) is None:
            return boxes
        if self.frames.network_from_output is not None:  # in the cloud's frame, boxes may lean
            return boxes.transformed(np.linalg.inv(self.perturbed_from_cloud)).rounded()
        return boxes.transformed(np.linalg.inv(move)).upright().rounded()

    def restore_obstacles(self, result: PipelineResult) -> NDArray[np.void]:
        """Return a result's obstacles where the unperturbed cloud has them."""
        move = self._find_network_move()
        return result.find_obstacles(None if move is None else np.linalg.inv(move))

    def restore_pose(self) -> Transform | None:
        """Return the pose of the cloud as it was recorded, if it has one."""
        pose, move = self.frames.world_from_cloud, self.perturbed_from_cloud
        return pose if pose is None or move is None else pose @ move

    def _find_network_move(self) -> Transform | None:
        move = self.frames.network_from_cloud
        if move is None or self.perturbed_from_cloud is None:
            return self.perturbed_from_cloud
        return move @ self.perturbed_from_cloud @ np.linalg.inv(move)


@dataclass(frozen=True, eq=False)
class ReplayStep:
    """One selected cloud, and what has become of it.

    Attributes:
        number: The cloud's place in the recording, from 0.
        frame: Its line of output: the status, and the boxes if a model runs.
        perturbed: Its frames. Those of a refused cloud follow from the parameters alone.
        prepared: The points that a model gets, or None if the cloud was refused. They may be
            overwritten at the next step.
        result: The pipeline's result, if a model has run.
        refusal: The error, if the frame was refused.
    """

    number: int
    cloud: RecordedCloud
    frame: BoxesAtStamp
    perturbed: PerturbedFrames
    prepared: PreparedCloud | None = None
    result: PipelineResult | None = None
    refusal: str | None = None


class Replay:
    """Runs a pipeline over a recording, or a sensor alone where no model is needed.

    Attributes:
        refusals: How many frames were refused, by reason.
        warns: Whether the first refusal for each reason is logged.
    """

    def __init__(
        self,
        stage: Pipeline | Sensor,
        source: CloudSource,
        perturbation: Perturbation | None = None,
    ) -> None:
        self.pipeline = stage if isinstance(stage, Pipeline) else None
        self.sensor = stage.sensor if isinstance(stage, Pipeline) else stage
        self.source, self.refusals = source, Counter[str]()
        self._stage, self._perturbation = stage, perturbation
        self._sequence: str | None = None
        self._first_refusal = ""
        self._perturbed_from_cloud: Transform | None = None  # of the last cloud
        self.warns = source.count != 1  # a lone cloud's error ends the run, and is shown then
        source.adapt_to(self.sensor.config)
        if self._is_tracking and source.assumes_period:
            log.warning(
                "The clouds have no stamps, so they are taken to be 0.1 s apart, and all velocities "
                "depend on that. If the period is another, give --stamps SECONDS, names or FILE."
            )

    @classmethod
    def without_model(
        cls, config: Config, source: CloudSource, perturbation: Perturbation | None = None
    ) -> "Replay":
        """Prepare the clouds as a detector with these parameters would, without checking them."""
        config = adapt_config(source, config)
        return cls(
            Sensor(config, wants_pose=config.tracking, clouds_to_check=0), source, perturbation
        )

    @property
    def _is_tracking(self) -> bool:
        return self.pipeline is not None and self.pipeline.is_tracking

    def run(self, selector: CloudSelector) -> Generator[ReplayStep, None, None]:
        """Yield a step for each selected cloud. Raises InputError at the end if all were refused."""
        count, self.refusals = 0, Counter()
        with closing(self._select(selector)) as selected:
            for number, cloud in selected:
                count += 1
                yield self._process(number, cloud)
        if count and self.refusals.total() == count:
            first = self._first_refusal
            raise InputError(first if count == 1 else f"Every frame was refused. {first}")

    def run_with_obstacles(self, selector: CloudSelector) -> Iterator[ReplayStep]:
        """Do as `run` does, and give each frame its obstacles. One that was not detected in has none."""
        from transfusion_py.postprocess.obstacles import OBSTACLE

        for step in self.run(selector):
            obstacles = np.zeros(0, OBSTACLE)
            if step.result:
                obstacles = step.perturbed.restore_obstacles(step.result)
            yield replace(step, frame=replace(step.frame, obstacles=obstacles))

    def read_points(self, selector: CloudSelector) -> Iterator[tuple[ReplayStep, PreparedCloud]]:
        """Yield only the steps on whose points a model can run. The others count as refused."""
        for step in self.run(selector):
            if step.prepared and not step.prepared.skip:
                yield step, step.prepared
            elif step.prepared and step.prepared.skip and not step.refusal:
                self.refuse(step.prepared.skip.reason, step.prepared.skip.advice)

    def refuse(self, reason: str, text: str) -> None:
        """Count the current frame as refused, and warn of the first for each reason."""
        if not self.refusals:
            self._first_refusal = text
        self.refusals[reason] += 1
        if self.refusals[reason] == 1 and self.warns:
            log.warning("Skipping a frame, and any like it, as %s: %s", reason, text)

    def _select(self, selector: CloudSelector) -> Generator[tuple[int, RecordedCloud], None, None]:
        """Yield the selected clouds with their numbers. The others go to the sensor as past sweeps."""
        past_frames = self.sensor.config.densification_num_past_frames
        passed: deque[RecordedCloud] = deque(maxlen=past_frames + _SPARE_SWEEPS)
        with closing(read_ahead(self.source.clouds())) as clouds:
            for number, (cloud, is_selected) in enumerate(selector.select(clouds)):
                if is_selected:
                    while passed:
                        self._pass_over(passed.popleft())
                    yield number, cloud
                elif self.sensor.mount_estimator.is_searching:  # the first clouds give the mount
                    self._pass_over(cloud)
                elif past_frames and cloud.sequence is not None:
                    passed.append(cloud)
        self.sensor.mount_estimator.finish_search()

    def _pass_over(self, recorded: RecordedCloud) -> None:
        with suppress(FrameError):
            self.sensor.pass_over(self._load(recorded))

    def _process(self, number: int, recorded: RecordedCloud) -> ReplayStep:
        frames = CloudFrames.from_config(self.sensor.config, recorded.frame_id)
        frame = BoxesAtStamp(
            recorded.stamp_ns,
            frames.output_frame_id,
            Boxes.empty(),
            points=0,
            pillars=0,
            file=recorded.file,
            tracks=Boxes.empty() if self._is_tracking else None,
        )
        try:
            cloud = self._load(recorded)
            prepared = self.sensor.process(cloud)
            result = (
                self.pipeline.detect_prepared(prepared, cloud.stamp_ns) if self.pipeline else None
            )
        except SharedMountError as error:
            raise InputError(str(error)) from error
        except OutOfMemoryError as error:
            raise SetupError(str(error)) from error
        except FrameError as error:
            if not isinstance(error, DroppedError):
                self.refuse(error.reason, str(error))
            frame = replace(frame, status=error.reason)
            return ReplayStep(number, recorded, frame, PerturbedFrames(frames), refusal=str(error))
        perturbed = PerturbedFrames(prepared.frames, self._perturbed_from_cloud)
        skip = result.prepared.skip if result else prepared.skip
        refusal = skip.advice if skip and skip.is_misuse else None
        if skip and refusal:
            self.refuse(skip.reason, refusal)
        status, frame_id = skip.reason if skip else "ok", prepared.frames.output_frame_id
        frame = replace(frame, status=status, frame_id=frame_id)
        frame = _add_boxes(frame, result, perturbed) if result else frame
        return ReplayStep(number, recorded, frame, perturbed, prepared, result, refusal)

    def _load(self, recorded: RecordedCloud) -> StampedCloud:
        """Read a cloud, and give it the sources of its poses. Raises FrameError."""
        if recorded.sequence != self._sequence:
            self._stage.reset()
            self._sequence = recorded.sequence
        source, perturbation = self.source, self._perturbation
        topic_poses = source.topic_poses
        cloud = StampedCloud(
            recorded.load(),
            recorded.stamp_ns,
            recorded.frame_id,
            source.get_tf(recorded),
            is_alone=recorded.sequence is None,
            pose_topic=topic_poses and topic_poses.as_of(recorded.recorded_ns),
            is_pose_topic_given=source.is_pose_topic_given,
            perturb=partial(self._perturb, perturbation, recorded.stamp_ns)
            if perturbation
            else None,
        )
        if (merged := recorded.merged) is None:
            return cloud
        clouds = [cloud]
        for other in merged.clouds[1:]:
            with suppress(FrameError):  # one lidar's broken cloud costs the others nothing
                clouds.append(StampedCloud(other.load(), other.stamp_ns, other.frame_id))
        return join_clouds(merged.frame_id, clouds, merged.absent)

    def _perturb(
        self, perturbation: Perturbation, stamp_ns: int, rows: Points
    ) -> tuple[Points, Transform]:
        sweep = perturbation(np.ascontiguousarray(rows), stamp_ns)
        if sweep.dropped:
            raise DroppedError("The perturbation frame-drop has removed this frame.")
        has_moved = not np.array_equal(sweep.transform, np.eye(4))
        self._perturbed_from_cloud = sweep.transform if has_moved else None
        return sweep.points, sweep.pose_correction


def adapt_config(source: CloudSource, config: Config) -> Config:
    """Add the parameters that a source needs, unless the user has set them or given a mount."""
    if source.forced_parameters:
        return config.replace(**source.forced_parameters)
    if config.mount:
        return config
    given = config.as_dict(only_given=True)
    return config.replace(**{k: v for k, v in source.parameters.items() if not given.get(k)})


def _add_boxes(
    frame: BoxesAtStamp, result: PipelineResult, perturbed: PerturbedFrames
) -> BoxesAtStamp:
    """Add a result's boxes and tracks to its line, with a perturbation of the points undone."""
    frame = replace(
        frame,
        boxes=perturbed.restore_boxes(result.boxes),
        status=result.skipped or "ok",
        points=result.stats["points_densified"],
        pillars=result.prepared.num_pillars,
        world_from_cloud=perturbed.restore_pose(),
    )
    if result.tracks is None or (published := result.published_tracks) is None:
        return frame
    tracks = perturbed.restore_boxes(result.tracks)
    if result.velocity_relative_to == "sensor":  # unlike the world frame, this one is perturbed
        published = replace(published, boxes=tracks)
    return replace(
        frame,
        tracks=tracks,
        velocity_relative_to=result.velocity_relative_to,
        published_tracks=published,
    )
