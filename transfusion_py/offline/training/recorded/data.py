"""Turns the user's recordings into stored examples, by the detector's own pre-processing."""

import logging
import math
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

from pydantic import TypeAdapter, ValidationError

from transfusion_py.config import Config
from transfusion_py.errors import InputError
from transfusion_py.geometry.boxes import BoxesAtStamp
from transfusion_py.network.files import replacing, set_aside
from transfusion_py.offline.evaluation.learnt_frames import LearntRecording
from transfusion_py.offline.outputs import OutputGuard, is_listed_folder, record_files
from transfusion_py.offline.recordings.inputs import open_source
from transfusion_py.offline.recordings.source import CloudSource, RecordedCloud
from transfusion_py.offline.replay.job import Progress
from transfusion_py.offline.replay.loop import Replay
from transfusion_py.offline.replay.stored_boxes import (
    LabelledFrame,
    list_clouds,
    pair_with_clouds,
    read_labelled,
)
from transfusion_py.offline.reports.tables import Table
from transfusion_py.offline.training.examples import Example
from transfusion_py.offline.training.model_folder import SURVEY_FILE
from transfusion_py.offline.training.options import DataOptions, TrainOptions
from transfusion_py.offline.training.recipe import Recipe
from transfusion_py.offline.training.recorded.labels import (
    BoxFilter,
    LabelCheck,
    LabelledAreaFinder,
    read_truth,
)
from transfusion_py.offline.training.recorded.recordings import (
    Recording,
    Teacher,
    assign_truth,
    choose_stride,
    compute_data_key,
)
from transfusion_py.offline.training.recorded.store import (
    ExampleStore,
    Split,
    StoredFrame,
    split_frames,
)
from transfusion_py.offline.training.recorded.survey import (
    RecordingSurvey,
    Survey,
    describe_recordings,
    describe_split,
    tabulate_objects,
)
from transfusion_py.preprocess.layout import TIME_LAG

log = logging.getLogger(__name__)

# Limits on the total number of frames that are used. Each takes a few MB on disk during the run.
_FRAMES_PER_MINUTE, _MIN_FRAMES, _MAX_FRAMES = 100, 50, 2000
_TEACHERS_SHARE = 0.4  # The teacher model gets this share of the run's minutes for labelling.

_SURVEY = TypeAdapter(Survey)


@dataclass(frozen=True)
class TrainingData:
    """The prepared examples of a run."""

    recordings: list[Recording]
    survey: Survey
    store: ExampleStore
    split: Split

    def build_table(self) -> Table:
        """Return each recording's number of frames, and of objects by class."""
        return tabulate_objects(self.survey)

    def describe(self) -> list[str]:
        """Return lines that say what is used, what is ignored, and how the frames are split."""
        return [
            *describe_recordings(self.survey),
            describe_split(self.survey, self.split),
        ]

    def list_model_labels_of_test(self) -> set[str]:
        """Return the files from which test frames have labels that no person has checked."""
        frames = [frame for frame in self.split.test if frame.is_model_labelled]
        return {self.recordings[frame.recording].truth for frame in frames}

    def list_learnt_frames(self) -> list[LearntRecording]:
        """Return each recording's training frames, so that `evaluate` can warn about them."""
        learnt = []
        for index, recording in enumerate(self.recordings):
            frames = [(f.stamp_ns, f.file) for f in self.split.training if f.recording == index]
            learnt.append(LearntRecording.describe(recording.path, recording.truth, frames))
        return learnt


@dataclass(frozen=True)
class TrainingInputs:
    """The recordings of a run, before they are read. Call `label`, and then `prepare`."""

    recordings: list[Recording]
    options: DataOptions
    teacher: Teacher | None = None

    @classmethod
    def find(cls, options: TrainOptions, guard: OutputGuard) -> "TrainingInputs":
        """Pair each recording with its labels, or with the file that the teacher will write."""
        if not options.teacher:
            return cls(assign_truth(options.data, options.truths), options.data_options)
        teacher = Teacher(options.teacher, options.data_options)
        recordings = teacher.plan(options.data, options.output, guard, options.force)
        return cls(recordings, options.data_options, teacher)

    @property
    def is_labelled(self) -> bool:
        """Whether the labels of every recording exist."""
        return not self.teacher or all(map(self.teacher.has_labelled, self.recordings))

    @cached_property
    def key(self) -> str:
        """A hash of the recordings, their labels and the options. The labels must exist."""
        return compute_data_key(self.recordings, self.options)

    def label(self, teacher: Teacher, minutes: float | None, progress: Progress) -> None:
        """Let the teacher label what it has not labelled yet."""
        frames = _choose_frame_limit(minutes) // len(self.recordings)
        seconds = _TEACHERS_SHARE * 60 * (minutes or math.inf) / len(self.recordings)
        for recording in self.recordings:
            teacher.label(recording, frames, seconds, progress)

    def prepare(
        self, folder: Path, own_parameters: Mapping[str, Any], recipe: Recipe, progress: Progress
    ) -> TrainingData:
        """Store examples in `folder` for a model with these parameters, unless an earlier run has.

        Raises InputError, and leaves the folder as it was, if the labels are unusable.
        """
        config = self.options.configure({**own_parameters, "auto_setup": recipe.auto_setup})
        survey = self._read_survey(folder, config)
        if survey is None:
            if folder.exists() and not is_listed_folder(folder, SURVEY_FILE):
                set_aside(folder)
            with replacing(folder) as partial:
                partial.mkdir()
                survey = self._store_examples(partial, config, recipe.minutes, progress)
                self._check_objects(split_frames(survey.frames, recipe.own_validation))
                (partial / SURVEY_FILE).write_bytes(_SURVEY.dump_json(survey))
                record_files(partial, partial.iterdir())
        areas = [recording.area for recording in survey.recordings]
        store = ExampleStore(folder, areas, survey.pillar_sampling)
        return TrainingData(
            self.recordings, survey, store, split_frames(survey.frames, recipe.own_validation)
        )

    def _read_survey(self, folder: Path, config: Config) -> Survey | None:
        with suppress(OSError, ValidationError):
            survey = _SURVEY.validate_json((folder / SURVEY_FILE).read_bytes())
            stored = survey.key, survey.past_sweeps, survey.auto_setup
            is_same = stored == (self.key, config.densification_num_past_frames, config.auto_setup)
            if is_same and ExampleStore(folder).holds(survey.frames):
                return survey
        return None

    def _store_examples(
        self, folder: Path, config: Config, minutes: float | None, progress: Progress
    ) -> Survey:
        """Write every recording's examples into `folder`, and return their list and counts."""
        store = ExampleStore(folder)
        survey = Survey(
            key=self.key,
            class_names=config.class_names,
            recordings=[],
            frames=[],
            pillar_sampling=config.pillar_sampling,
            past_sweeps=config.densification_num_past_frames,
            auto_setup=config.auto_setup,
        )
        limit = _choose_frame_limit(minutes) // len(self.recordings)
        for index, recording in enumerate(self.recordings):
            with open_source([recording.path], self.options.reading) as source:
                reader = ExampleReader(recording, source, self.options, config)
                for cloud, example, is_model_labelled in reader.read(limit, progress):
                    frame = StoredFrame(
                        number=len(survey.frames),
                        recording=index,
                        scene=cloud.sequence,
                        stamp_ns=cloud.stamp_ns,
                        objects=len(example.truth),
                        is_model_labelled=is_model_labelled,
                        file=cloud.file,
                    )
                    store.save(frame, example)
                    survey.frames.append(frame)
            survey.recordings.append(reader.survey)
        return survey

    def _check_objects(self, split: Split) -> None:
        for frames, purpose in (
            (split.training, "to learn from"),
            (split.test, "that are held out"),
        ):
            if not any(frame.objects for frame in frames):
                problem = (
                    f"The frames {purpose} have no clear object of the model's classes. "
                    "Give more data, or choose another time range with --start and --duration."
                )
                if not self.teacher:
                    raise InputError(problem)
                log.warning("%s", problem)


def _choose_frame_limit(minutes: float | None) -> int:
    affordable = _FRAMES_PER_MINUTE * (minutes or math.inf)
    return int(min(max(affordable, _MIN_FRAMES), _MAX_FRAMES))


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
        self._filter = BoxFilter(config.class_names)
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
        survey.objects, survey.ignored = self._filter.objects, self._filter.ignored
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
