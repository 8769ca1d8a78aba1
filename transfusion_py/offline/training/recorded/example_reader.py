"""Reads one recording and its labels as training examples, by the detector's own pre-processing."""

from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from transfusion_py.config import Config
from transfusion_py.errors import CloudError, FrameError, InputError
from transfusion_py.geometry.boxes import BoxesAtStamp
from transfusion_py.offline.evaluation.alignment import move_to_network_frame
from transfusion_py.offline.evaluation.frame_matcher import pair_with_clouds
from transfusion_py.offline.recordings.source import CloudSource, RecordedCloud
from transfusion_py.offline.replay.feed import CloudFeeder, adapt_config
from transfusion_py.offline.replay.job import Progress
from transfusion_py.offline.replay.selection import FrameNumbers
from transfusion_py.offline.training.examples import Example
from transfusion_py.offline.training.recorded.label_check import LabelCheck
from transfusion_py.offline.training.recorded.label_filter import BoxFilter
from transfusion_py.offline.training.recorded.labelled_area import LabelledAreaFinder
from transfusion_py.offline.training.recorded.recordings import (
    InputOptions,
    Recording,
    choose_stride,
    list_clouds,
)
from transfusion_py.offline.training.recorded.survey import RecordingSurvey
from transfusion_py.offline.training.recorded.truth import read_truth
from transfusion_py.preprocess.layout import TIME_LAG
from transfusion_py.sensor.sensor import Sensor


class RecordedExample(NamedTuple):
    """An example, and where it came from."""

    cloud: RecordedCloud
    example: Example
    is_model_labelled: bool


class ExampleReader:
    """One pass over one recording. `survey` is complete when `read` has ended."""

    def __init__(
        self, recording: Recording, source: CloudSource, options: InputOptions, config: Config
    ) -> None:
        self._source, self._selection = source, options.selection
        self._truth = read_truth(recording, options.labels)
        self._sensor = Sensor(adapt_config(source, config), clouds_to_check=0)
        self._feeder = CloudFeeder(self._sensor, source, options.perturbation)
        self.survey = RecordingSurvey(recording.path.resolve().name, Path(recording.truth).name)
        self._filter = BoxFilter(config.class_names, self.survey)
        self._check = LabelCheck(self._truth, self.survey.name, is_teachers=recording.has_teacher)
        self._area_finder = LabelledAreaFinder(self._truth, options.fov_deg)

    def read(self, limit: int, progress: Progress) -> Iterator[RecordedExample]:
        """Yield at most `limit` examples, spread evenly over the labelled clouds.

        Raises InputError if there is none, or if the labels do not fit the points.
        """
        survey, first_refusal = self.survey, ""
        labels = self._choose_frames(limit)
        numbers = list(labels)
        for done, cloud in enumerate(self._feeder.select(FrameNumbers(numbers))):
            progress(done, len(numbers))
            frame = labels[numbers[done]]
            try:
                example = self._build_example(cloud, frame)
            except FrameError as error:
                survey.left_out[f"refused as {error.reason}"] += 1
                first_refusal = first_refusal or str(error)
            else:
                survey.frames += 1
                survey.model_labelled_frames += frame.labelled_by == "model"
                yield RecordedExample(cloud, example, frame.labelled_by == "model")
        if not survey.frames:
            raise InputError(f"Every frame of {survey.name} was refused. {first_refusal}")
        self._check.finish()
        survey.area = self._area_finder.find_area()

    def _choose_frames(self, limit: int) -> dict[int, BoxesAtStamp]:
        """Return the labels to use, by their cloud's number. A person's labels are dropped last."""
        clouds, selected = list_clouds(self._source, self._selection)
        labels = pair_with_clouds(self._truth, clouds, selected, self.survey.name)
        numbers: list[int] = []
        for labeller in ("person", "model"):
            own = [number for number, frame in labels.items() if frame.labelled_by == labeller]
            if (room := max(limit, 1) - len(numbers)) > 0:
                numbers += own[:: choose_stride(len(own), room)]
        self.survey.clouds = len(selected)
        self.survey.left_out["without ground truth"] = len(selected) - len(labels)
        self.survey.left_out["to save time and room"] = len(labels) - len(numbers)
        return {number: labels[number] for number in sorted(numbers)}

    def _build_example(self, cloud: RecordedCloud, frame: BoxesAtStamp) -> Example:
        loaded = self._feeder.load(cloud)
        prepared = self._sensor.process(loaded.cloud)
        if prepared.skip:
            raise CloudError(prepared.skip.advice)
        boxes = move_to_network_frame(frame, self._truth, cloud, self._source, prepared.frames)
        boxes = loaded.perturb_boxes(boxes, prepared.frames).upright()
        sweep = prepared.points[prepared.points[:, TIME_LAG] == 0]
        is_model_labelled = frame.labelled_by == "model"
        filtered = self._filter(boxes, sweep, is_model_labelled)
        self._check.add(filtered.certain, sweep, prepared.frames.mount, is_model_labelled)
        self._area_finder.add(boxes.centres[:, :2])
        return Example(prepared.points, filtered.to_learn, filtered.ignored)
