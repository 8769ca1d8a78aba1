"""Gathers what is to be shown of each frame: its points, and each set's boxes."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import islice
from typing import Any, NamedTuple

from transfusion_py.config import Config
from transfusion_py.config.files import MODEL
from transfusion_py.errors import FrameError, InputError, PoseError
from transfusion_py.geometry.boxes import Boxes, BoxesAtStamp
from transfusion_py.geometry.frames import CloudFrames
from transfusion_py.geometry.mount import MountEstimator
from transfusion_py.offline.evaluation.alignment import in_network_frame
from transfusion_py.offline.evaluation.detection_sets import DetectionSet, read_detection_set
from transfusion_py.offline.evaluation.frame_matcher import FrameMatcher
from transfusion_py.offline.evaluation.frame_points import Points, load_points
from transfusion_py.offline.evaluation.labels import LabelTable, parse_label
from transfusion_py.offline.recordings.provenance import describe_runs
from transfusion_py.offline.recordings.source import CloudSource, RecordedCloud
from transfusion_py.offline.replay.feed import adapt_config
from transfusion_py.offline.replay.job import describe_pipeline, load_pipeline
from transfusion_py.offline.replay.selection import TimeWindow
from transfusion_py.offline.replay.steps import Replay
from transfusion_py.preprocess.decode import read_raw_points

TRUTH = "ground truth"


class Scene(NamedTuple):
    """One frame, with the ground near z = 0 if the parameters say how."""

    stamp_ns: int
    points: Points
    boxes: dict[str, Boxes]  # by where they come from


class _Moment(NamedTuple):
    cloud: RecordedCloud
    stored: dict[str, BoxesAtStamp]  # by set
    detected: Boxes | None  # in the network's frame


class Scenes:
    """A source's frames with stored boxes, or with boxes detected on the way."""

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
            self._config, self._mount_estimator = (
                self._pipeline.config,
                self._pipeline.mount_estimator,
            )
        else:
            config = adapt_config(source, _config_to_show(self._sets[detections[0]], parameters))
            source.adapt_to(config)
            source.intensity_scale = None  # it is not drawn
            self._config, self._mount_estimator = config, MountEstimator(config)
        if truth:
            self._sets[TRUTH] = read_detection_set(truth, LabelTable())

    def all(self) -> Iterator[Scene]:
        """Every frame that can be read."""
        for moment in self._moments(1):
            with suppress(FrameError):
                yield self._scene(moment)

    def one(self, index: int) -> Scene:
        """One frame, by its number."""
        # A stride of `index` chooses frame 0 and then that frame, with its past sweep. Tracks need
        # every frame before it.
        stride = 1 if self._pipeline and self._pipeline.is_tracking else max(index, 1)
        if (moment := next(islice(self._moments(stride), index // stride, None), None)) is None:
            raise InputError(f"There is no frame {index}. Choose a lower --frame; the first is 0.")
        return self._scene(moment)

    def facts(self) -> dict[str, str]:
        """The model and the settings of the detections that are shown."""
        if self._pipeline is None:
            return describe_runs(one.record for name, one in self._sets.items() if name != TRUTH)
        settings = {"model_parameters": self._pipeline.detector.model.own_parameters()}
        return describe_runs([{**describe_pipeline(self._pipeline), "settings": settings}])

    def _moments(self, stride: int) -> Iterator[_Moment]:
        finders = {name: FrameMatcher(one.frames) for name, one in self._sets.items()}
        for cloud, is_chosen, detected in self._clouds(stride):
            found = {name: find(cloud.stamp_ns, cloud.file) for name, find in finders.items()}
            if is_chosen:
                stored = {n: self._sets[n].frames[i] for n, i in found.items() if i is not None}
                yield _Moment(cloud, stored, detected)

    def _clouds(self, stride: int) -> Iterator[tuple[RecordedCloud, bool, Boxes | None]]:
        if self._pipeline is None:
            for number, cloud in enumerate(self._source.clouds()):
                yield cloud, number % stride == 0, None
            return
        for step in Replay(self._pipeline, self._source).run(TimeWindow(stride=stride)):
            boxes = Boxes.empty()
            if result := step.result:
                boxes = (
                    result.network_boxes if result.network_tracks is None else result.network_tracks
                )
            yield step.cloud, True, boxes

    def _scene(self, moment: _Moment) -> Scene:
        cloud, estimator = moment.cloud, self._mount_estimator
        if self._pipeline is None and estimator.is_searching:
            estimator.add_cloud(read_raw_points(cloud.load(), Config()))
        frames = CloudFrames.from_config(self._config, cloud.frame_id, estimator.mount)
        boxes = {} if moment.detected is None else {"detections": moment.detected}
        for name, frame in moment.stored.items():
            try:
                boxes[name] = in_network_frame(frame, self._sets[name], cloud, self._source, frames)
            except PoseError as error:
                raise InputError(
                    f"The boxes of {self._sets[name].name} are in '{frame.frame_id}' and the clouds "
                    f"in '{cloud.frame_id}', and no tf links the two. Use a bag that holds /tf."
                ) from error
        for name in boxes.keys() - {TRUTH}:
            boxes[name] = boxes[name][boxes[name].scores >= self._min_score]
        points = load_points(cloud, frames.output_frame_id, self._source, frames.network_from_cloud)
        return Scene(cloud.stamp_ns, points, boxes)


def _config_to_show(detections: DetectionSet, given: Mapping[str, Any]) -> Config:
    """Stored boxes are shown in the frame where they were found, unless the user names another."""
    parameters = {name: value for name, value in given.items() if name != MODEL}
    if (run := detections.config) and not parameters.keys() & {"mount", "model_frame_id"}:
        parameters.update(mount=run.mount, model_frame_id=run.model_frame_id)
    return Config(**parameters)
