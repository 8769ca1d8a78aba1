"""Reads one recording and its labels as training examples, by the detector's own pre-processing."""

from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from transfusion_py.config import Config
from transfusion_py.errors import InputError
from transfusion_py.geometry.boxes import BoxesAtStamp
from transfusion_py.offline.recordings.source import CloudSource, RecordedCloud
from transfusion_py.offline.replay.frames import Replay
from transfusion_py.offline.replay.job import Progress
from transfusion_py.offline.replay.stored_boxes import (
    LabelledFrame,
    list_clouds,
    pair_with_clouds,
    read_labelled,
)
from transfusion_py.offline.training.examples import Example
from transfusion_py.offline.training.recorded.label_check import LabelCheck
from transfusion_py.offline.training.recorded.label_filter import BoxFilter
from transfusion_py.offline.training.recorded.labelled_area import LabelledAreaFinder
from transfusion_py.offline.training.recorded.recordings import (
    DataOptions,
    Recording,
    choose_stride,
)
from transfusion_py.offline.training.recorded.survey import RecordingSurvey
from transfusion_py.offline.training.recorded.truth import read_truth
from transfusion_py.preprocess.layout import TIME_LAG


class RecordedExample(NamedTuple):
    """An example, and where it came from."""

    cloud: RecordedCloud
    example: Example
    is_model_labelled: bool


class ExampleReader:
    """One pass over one recording. `survey` is complete when `read` has ended."""

    def __init__(
        self, recording: Recording, source: CloudSource, options: DataOptions, config: Config
    ) -> None:
        self._source, self._selection = source, options.selection
        self._truth = read_truth(recording, options.labels)
        self._replay = Replay.without_model(config, source, options.perturbation)
        self.survey = RecordingSurvey(recording.path.resolve().name, Path(recording.truth).name)
        self._filter = BoxFilter(config.class_names, self.survey)
        self._check = LabelCheck(self._truth, self.survey.name, is_teachers=recording.has_teacher)
        self._area_finder = LabelledAreaFinder(self._truth, options.fov_deg)

    def read(self, limit: int, progress: Progress) -> Iterator[RecordedExample]:
        """Yield at most `limit` examples, spread evenly over the labelled clouds.

        Raises InputError if there is none, or if the labels do not fit the points.
        """
        survey, labels = self.survey, self._choose_frames(limit)
        for frame in read_labelled(self._replay, self._truth, labels):
            progress(survey.frames, len(labels))
            is_model_labelled = frame.labels.labelled_by == "model"
            survey.frames += 1
            survey.model_labelled_frames += is_model_labelled
            example = self._build_example(frame, is_model_labelled)
            yield RecordedExample(frame.step.cloud, example, is_model_labelled)
        if not survey.frames:
            raise InputError(f"--perturb has dropped every frame of {survey.name}. Drop fewer.")
        for reason, count in self._replay.refusals.items():
            survey.left_out[f"refused as {reason}"] = count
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

    def _build_example(self, frame: LabelledFrame, is_model_labelled: bool) -> Example:
        prepared, boxes = frame.prepared, frame.labels.boxes.upright()
        sweep = prepared.points[prepared.points[:, TIME_LAG] == 0]
        filtered = self._filter(boxes, sweep, is_model_labelled)
        self._check.add(filtered.certain, sweep, prepared.frames.mount, is_model_labelled)
        self._area_finder.add(boxes.centres[:, :2])
        return Example(prepared.points, filtered.to_learn, filtered.ignored)
