"""Gathers what `transfusion view` shows of each frame: its points, its boxes and its pose."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import islice
from typing import Any, NamedTuple

from transfusion_py.config import Config
from transfusion_py.config.files import MODEL
from transfusion_py.errors import FrameError, InputError, PoseError
from transfusion_py.geometry.boxes import Boxes, BoxesAtStamp
from transfusion_py.geometry.transforms import Transform
from transfusion_py.offline.evaluation.alignment import move_to_network_frame
from transfusion_py.offline.evaluation.detection_sets import DetectionSet, read_detection_set
from transfusion_py.offline.evaluation.frame_matcher import FrameMatcher
from transfusion_py.offline.evaluation.frame_points import Points, load_points
from transfusion_py.offline.evaluation.labels import LabelTable, parse_label
from transfusion_py.offline.recordings.provenance import describe_runs
from transfusion_py.offline.recordings.source import CloudSource, RecordedCloud
from transfusion_py.offline.replay.feed import adapt_config
from transfusion_py.offline.replay.job import describe_pipeline, load_pipeline
from transfusion_py.offline.replay.selection import TimeWindow
from transfusion_py.offline.replay.steps import Replay, ReplayStep
from transfusion_py.preprocess.decode import read_raw_points
from transfusion_py.sensor.frames import CloudFrames, StampedCloud
from transfusion_py.sensor.mount import MountEstimator
from transfusion_py.sensor.poses import PoseSource

TRUTH = "ground truth"


class Scene(NamedTuple):
    """One cloud with its boxes, in the network's coordinate frame.

    The ground is level in that frame if the parameters allow. A set of boxes is one file of
    detections, or the ground truth.
    """

    stamp_ns: int
    points: Points
    boxes: dict[str, Boxes]  # by the name of their set. A set that lacks this frame is absent
    world_from_scene: Transform | None = None  # None if the pose is unknown
    sequence: str | None = None  # the drive or scene that the frame belongs to
    skipped: str | None = None  # the reason, if a detector has skipped this frame


class _SceneParts(NamedTuple):
    """A cloud with its stored or newly detected boxes, before they are moved into one frame."""

    cloud: RecordedCloud
    stored: dict[str, BoxesAtStamp]  # by the name of their set
    step: ReplayStep | None  # the detector's result, or None if stored detections are shown


class SceneReader:
    """Reads a source's frames with stored `detections`, or else detects in them with `model`."""

    def __init__(
        self,
        source: CloudSource,
        detections: Sequence[str],
        truth: str | None,
        model: str | None,
        parameters: Mapping[str, Any],
        min_score: float,
    ) -> None:
        self._source, self._min_score = source, min_score
        self._sets = {name: read_detection_set(name, parse_label) for name in detections}
        self._pipeline = None if detections else load_pipeline(source, model, parameters)
        if self._pipeline:
            config, self._mount_estimator = (
                self._pipeline.config,
                self._pipeline.sensor.mount_estimator,
            )
        else:
            config = adapt_config(source, _choose_config(self._sets[detections[0]], parameters))
            config = config.replace(densification_num_past_frames=0)
            source.adapt_to(config)
            source.intensity_scale = None  # intensity is not drawn, so it is not checked
            self._mount_estimator = MountEstimator(config)
        self._config = config
        self._poses = PoseSource(config.replace(densification_num_past_frames=0), wants_pose=True)
        if truth:
            self._sets[TRUTH] = read_detection_set(truth, LabelTable())

    def read_all(self, window: TimeWindow) -> Iterator[Scene]:
        """Yield the window's frames, except those whose cloud cannot be read.

        Raises InputError if none can.
        """
        refusal, has_scene = None, False
        for parts in self._gather_parts(window):
            try:
                yield self._build_scene(parts)
                has_scene = True
            except FrameError as error:
                refusal = refusal or error
        if not has_scene:
            raise InputError(f"No frame can be shown. {refusal}")

    def read_one(self, index: int, window: TimeWindow) -> Scene:
        """Return the window's frame of this number, from 0. Raises InputError or FrameError."""
        # Tracks need every earlier frame. Otherwise a stride jumps from frame 0 straight to this one.
        jump = 1 if self._pipeline and self._pipeline.is_tracking else max(index, 1)
        parts = self._gather_parts(replace(window, stride=window.stride * jump))
        if (found := next(islice(parts, index // jump, None), None)) is None:
            raise InputError(f"There is no frame {index}. Choose a lower --frame; the first is 0.")
        return self._build_scene(found)

    def describe_detections(self) -> dict[str, str]:
        """Return the model, the input and the settings of the boxes that are shown, in words."""
        if self._pipeline is None:
            return describe_runs(one.record for name, one in self._sets.items() if name != TRUTH)
        settings = {"model_parameters": self._pipeline.detector.model.own_parameters()}
        return describe_runs([{**describe_pipeline(self._pipeline), "settings": settings}])

    def _gather_parts(self, window: TimeWindow) -> Iterator[_SceneParts]:
        matchers = {name: FrameMatcher(one.frames) for name, one in self._sets.items()}
        for cloud, is_selected, step in self._read_clouds(window):
            # A matcher counts repeated stamps, so it must also see the clouds that are passed over.
            found = {name: find(cloud.stamp_ns, cloud.file) for name, find in matchers.items()}
            if is_selected:
                stored = {n: self._sets[n].frames[i] for n, i in found.items() if i is not None}
                yield _SceneParts(cloud, stored, step)

    def _read_clouds(
        self, window: TimeWindow
    ) -> Iterator[tuple[RecordedCloud, bool, ReplayStep | None]]:
        if self._pipeline is None:
            return ((*pair, None) for pair in window.select(self._source.clouds()))
        return (
            (step.cloud, True, step) for step in Replay(self._pipeline, self._source).run(window)
        )

    def _build_scene(self, parts: _SceneParts) -> Scene:
        cloud, estimator = parts.cloud, self._mount_estimator
        if self._pipeline is None and estimator.is_searching:
            estimator.add_cloud(read_raw_points(cloud.load(), Config()))
        frames = CloudFrames.from_config(self._config, cloud.frame_id, estimator.mount)
        boxes = {"detections": _get_detected_boxes(parts.step)} if parts.step else {}
        for name, frame in parts.stored.items():
            try:
                boxes[name] = move_to_network_frame(
                    frame, self._sets[name], cloud, self._source, frames
                )
            except PoseError as error:
                raise InputError(str(error)) from error
        for name in boxes.keys() - {TRUTH}:
            boxes[name] = boxes[name][boxes[name].scores >= self._min_score]
        points = load_points(cloud, frames.output_frame_id, self._source, frames.network_from_cloud)
        lines = [parts.step.frame] if parts.step else parts.stored.values()
        skipped = next((line.status for line in lines if line.status != "ok"), None)
        pose = self._find_pose(cloud, frames)
        return Scene(cloud.stamp_ns, points, boxes, pose, cloud.sequence, skipped)

    def _find_pose(self, cloud: RecordedCloud, frames: CloudFrames) -> Transform | None:
        with suppress(PoseError):
            tf, is_alone = self._source.get_tf(cloud, clamp=True), cloud.sequence is None
            located = self._poses.locate(
                StampedCloud(None, cloud.stamp_ns, cloud.frame_id, tf, is_alone)
            )
            return frames.add_transforms(located).world_from_network
        return None


def _get_detected_boxes(step: ReplayStep) -> Boxes:
    if (result := step.result) is None:
        return Boxes.empty()
    return result.network_boxes if result.network_tracks is None else result.network_tracks


def _choose_config(detections: DetectionSet, given: Mapping[str, Any]) -> Config:
    """Show stored boxes in the frame in which they were found, unless the user names another."""
    parameters = {name: value for name, value in given.items() if name != MODEL}
    if run := detections.config:
        parameters.setdefault("densification_world_frame_id", run.densification_world_frame_id)
        if not parameters.keys() & {"mount", "model_frame_id"}:
            parameters.update(mount=run.mount, model_frame_id=run.model_frame_id)
    return Config(**parameters)
