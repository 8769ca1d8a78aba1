"""Gathers what `transfusion view` shows of each frame: its points, its boxes and its pose."""

from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import islice
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from transfusion_py.errors import InputError, PoseError
from transfusion_py.geometry import Points
from transfusion_py.geometry.boxes import NO_ID, Boxes, BoxesAtStamp
from transfusion_py.geometry.ground_map import estimate_ground
from transfusion_py.geometry.transforms import NS_PER_S, Transform
from transfusion_py.offline.recordings.detection_sets import DetectionSet, read_detection_set
from transfusion_py.offline.recordings.frame_matcher import FrameMatcher
from transfusion_py.offline.recordings.labels import LabelTable, parse_label
from transfusion_py.offline.recordings.run_record import describe_runs
from transfusion_py.offline.recordings.source import CloudSource, RecordedCloud
from transfusion_py.offline.replay.job import describe_pipeline, load_pipeline
from transfusion_py.offline.replay.loop import Replay, ReplayStep
from transfusion_py.offline.replay.options import InputOptions, TimeWindow
from transfusion_py.offline.replay.stored_boxes import move_to_network_frame, replay_like
from transfusion_py.postprocess.obstacles import find_obstacle_points
from transfusion_py.sensor.sensor import PreparedCloud, Sensor

TRUTH = "ground truth"

# Maps (name of a set of boxes, track id) to N x 3 positions of the box's bottom, the oldest first.
Trails = dict[tuple[str, int], NDArray[np.float64]]

_TRAIL_NS = 2 * NS_PER_S


class ShownFrame(NamedTuple):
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
    obstacles: Points = np.zeros((0, 3), np.float32)  # those points that stand above the ground


class SceneReader:
    """Reads a source's frames with stored `detections`, or else detects in them with `model`."""

    def __init__(
        self,
        source: CloudSource,
        detections: Sequence[str],
        truth: str | None,
        model: str | None,
        options: InputOptions,
        min_score: float,
    ) -> None:
        self._window, self._min_score = options.selection, min_score
        self._sets = {name: read_detection_set(name, parse_label) for name in detections}
        if detections:
            # A sensor that tracks looks the poses up.
            given = {**options.parameters, "densification_num_past_frames": 0, "tracking": True}
            self._replay = replay_like(
                self._sets[detections[0]], source, given, options.perturbation
            )
            source.intensity_scale = None  # intensity is not drawn, so it is not checked
        else:
            pipeline = load_pipeline(source, model, options.parameters)
            pipeline.sensor = Sensor(pipeline.config, wants_pose=True)  # the viewer follows it
            self._replay = Replay(pipeline, source, options.perturbation)
        self._pipeline = self._replay.pipeline
        if truth:
            self._sets[TRUTH] = read_detection_set(truth, LabelTable())

    def read_all(self) -> Iterator[ShownFrame]:
        """Yield the selected frames, except those that are refused. Raises InputError if all are."""
        selector = _MatchingSelector(self._window, self._sets)
        for step in self._replay.run(selector):
            if step.prepared:
                yield self._build_scene(step, step.prepared, selector.matches)

    def read_one(self, index: int) -> ShownFrame:
        """Return the selected frame of this number, from 0. Raises InputError."""
        # Tracks need every earlier frame. Otherwise a stride jumps from frame 0 straight to this one.
        jump = 1 if self._pipeline and self._pipeline.is_tracking else max(index, 1)
        window = replace(self._window, stride=self._window.stride * jump)
        selector = _MatchingSelector(window, self._sets)
        if (step := next(islice(self._replay.run(selector), index // jump, None), None)) is None:
            raise InputError(f"There is no frame {index}. Choose a lower --frame; the first is 0.")
        if step.prepared is None:
            raise InputError(f"Frame {index} cannot be shown. {step.refusal}")
        return self._build_scene(step, step.prepared, selector.matches)

    def describe_detections(self) -> dict[str, str]:
        """Return the model, the input and the settings of the boxes that are shown, in words."""
        if self._pipeline is None:
            return describe_runs(one.record for name, one in self._sets.items() if name != TRUTH)
        settings = {"model_parameters": self._pipeline.detector.model.own_parameters()}
        return describe_runs([{**describe_pipeline(self._pipeline), "settings": settings}])

    def _build_scene(
        self, step: ReplayStep, prepared: PreparedCloud, stored: dict[str, BoxesAtStamp]
    ) -> ShownFrame:
        boxes = {}
        if result := step.result:
            tracks = result.network_tracks
            boxes["detections"] = result.network_boxes if tracks is None else tracks
        for name, frame in stored.items():
            try:
                boxes[name] = move_to_network_frame(
                    frame, self._sets[name], step, self._replay.source
                )
            except PoseError as error:
                raise InputError(str(error)) from error
        for name in boxes.keys() - {TRUTH}:
            boxes[name] = boxes[name][boxes[name].scores >= self._min_score]
        lines = [step.frame] if step.result else stored.values()
        skipped = next((line.status for line in lines if line.status != "ok"), None)
        points, pose = prepared.densified.own_rows[:, :3].copy(), prepared.frames.world_from_network
        ground = step.result.prepared.ground if step.result else estimate_ground(points)
        obstacles = find_obstacle_points(points, ground)
        stamp_ns, sequence = step.cloud.stamp_ns, step.cloud.sequence
        return ShownFrame(stamp_ns, points, boxes, pose, sequence, skipped, obstacles)


class _MatchingSelector:
    """Selects a window's clouds, and keeps the latest one's frame of each set in `matches`."""

    def __init__(self, window: TimeWindow, sets: dict[str, DetectionSet]) -> None:
        self._window, self._sets = window, sets
        self.matches: dict[str, BoxesAtStamp] = {}

    def select(self, clouds: Iterator[RecordedCloud]) -> Iterator[tuple[RecordedCloud, bool]]:
        """Yield each cloud, and whether it is selected."""
        matchers = {name: FrameMatcher(one.frames) for name, one in self._sets.items()}
        for cloud, is_selected in self._window.select(clouds):
            # A matcher counts repeated stamps, so it must also see the clouds that are passed over.
            found = {name: find(cloud.stamp_ns, cloud.file) for name, find in matchers.items()}
            self.matches = {n: self._sets[n].frames[i] for n, i in found.items() if i is not None}
            yield cloud, is_selected


class TrailRecorder:
    """Follows the boxes that have ids through scenes in order of time.

    With poses, a trail stays on the ground, so a parked car has none. Without them, it shows the
    motion relative to the sensor.
    """

    def __init__(self) -> None:
        self._positions: dict[tuple[str, int], deque[tuple[int, NDArray[np.float64]]]] = {}
        self._previous: ShownFrame | None = None

    def add_scene(self, scene: ShownFrame) -> Trails:
        """Add the next scene, and return the trails of its boxes in its own frame."""
        if not self._follows_previous_scene(scene):
            self._positions.clear()
        self._previous = scene
        self._forget_before(scene.stamp_ns - _TRAIL_NS)
        pose = np.eye(4) if scene.world_from_scene is None else scene.world_from_scene
        rotation, origin = pose[:3, :3], pose[:3, 3]
        trails = {}
        for name, all_boxes in scene.boxes.items():
            boxes = all_boxes[all_boxes.ids != NO_ID]
            bottoms = boxes.centres - boxes.sizes * (0, 0, 0.5)
            for track, position in zip(
                boxes.ids.tolist(), bottoms @ rotation.T + origin, strict=True
            ):
                positions = self._positions.setdefault((name, track), deque())
                positions.append((scene.stamp_ns, position))
                trails[name, track] = (
                    np.array([position for _, position in positions]) - origin
                ) @ rotation
        return trails

    def _follows_previous_scene(self, scene: ShownFrame) -> bool:
        previous = self._previous
        return (
            previous is not None
            and previous.stamp_ns < scene.stamp_ns
            and previous.sequence == scene.sequence
            and (previous.world_from_scene is None) == (scene.world_from_scene is None)
        )

    def _forget_before(self, stamp_ns: int) -> None:
        for positions in self._positions.values():
            while positions and positions[0][0] < stamp_ns:
                positions.popleft()
        self._positions = {
            key: positions for key, positions in self._positions.items() if positions
        }
