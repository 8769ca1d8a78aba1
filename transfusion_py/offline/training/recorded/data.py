"""Turns the user's recordings into stored examples, split into training and held-out frames."""

import logging
import math
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from pydantic import TypeAdapter, ValidationError

from transfusion_py.config import Config
from transfusion_py.errors import InputError
from transfusion_py.network.files import replacing, set_aside
from transfusion_py.offline.evaluation.learnt_frames import LearntRecording
from transfusion_py.offline.outputs import is_listed_folder, record_files
from transfusion_py.offline.recordings.inputs import open_source
from transfusion_py.offline.replay.job import Progress
from transfusion_py.offline.reports.tables import Table
from transfusion_py.offline.training.model_folder import SURVEY_FILE
from transfusion_py.offline.training.recorded import summary
from transfusion_py.offline.training.recorded.data_key import compute_data_key, matches_version_1
from transfusion_py.offline.training.recorded.example_reader import ExampleReader
from transfusion_py.offline.training.recorded.recordings import DataOptions, Recording
from transfusion_py.offline.training.recorded.split import Split, split_frames
from transfusion_py.offline.training.recorded.store import ExampleStore, StoredFrame
from transfusion_py.offline.training.recorded.survey import Survey
from transfusion_py.offline.training.recorded.teacher import Teacher

log = logging.getLogger(__name__)

# Limits on the total number of frames that are used. Each takes a few MB on disk during the run.
_FRAMES_PER_MINUTE, _MIN_FRAMES, _MAX_FRAMES = 100, 50, 2000
_TEACHERS_SHARE = 0.4  # The teacher model gets this share of the run's minutes for labelling.

_SURVEY = TypeAdapter(Survey)


@dataclass(frozen=True)
class TrainingData:
    """The prepared examples of a run."""

    survey: Survey
    store: ExampleStore
    split: Split

    def build_table(self) -> Table:
        """Return each recording's number of frames, and of objects by class."""
        return summary.build_table(self.survey)

    def describe(self) -> list[str]:
        """Return lines that say what is used, what is ignored, and how the frames are split."""
        return [
            *summary.describe_recordings(self.survey),
            summary.describe_split(self.survey, self.split),
        ]


@dataclass(frozen=True)
class TrainingInputs:
    """The recordings of a run, before they are read. Call `label`, and then `prepare`."""

    recordings: list[Recording]
    options: DataOptions
    teacher: Teacher | None = None

    @cached_property
    def key(self) -> str:
        """A hash of the recordings, their labels and the options. The labels must exist."""
        return compute_data_key(self.recordings, self.options)

    def has_key(self, key: str) -> bool:
        """Return whether a checkpoint's data hash, of any version, matches these inputs."""
        if self.teacher and not all(
            map(self.teacher.has_labelled, self._list_teacher_recordings())
        ):
            return False
        return key == self.key or matches_version_1(key, self.recordings, self.options)

    def label(self, minutes: float | None, progress: Progress) -> None:
        """Let the teacher, if there is one, label what it has not labelled yet."""
        if self.teacher:
            frames = _choose_frame_limit(minutes) // len(self.recordings)
            taught = self._list_teacher_recordings()
            seconds = _TEACHERS_SHARE * 60 * (minutes or math.inf) / len(taught)
            for recording in taught:
                self.teacher.label(recording, frames, seconds, progress)

    def prepare(
        self,
        folder: Path,
        config: Config,
        minutes: float | None,
        progress: Progress,
        *,
        own_validation: bool = True,
    ) -> TrainingData:
        """Store examples for a network of `config` in `folder`, unless an earlier run has.

        `minutes` limits their number. See `split_frames` for `own_validation`. Raises InputError,
        and leaves the folder as it was, if the labels are unusable.
        """
        survey = self._read_survey(folder)
        if survey is None:
            if folder.exists() and not is_listed_folder(folder, SURVEY_FILE):
                set_aside(folder)
            with replacing(folder) as partial:
                partial.mkdir()
                survey = self._store_examples(partial, config, minutes, progress)
                self._check_objects(split_frames(survey.frames, own_validation))
                (partial / SURVEY_FILE).write_bytes(_SURVEY.dump_json(survey))
                record_files(partial, partial.iterdir())
        areas = [recording.area for recording in survey.recordings]
        store = ExampleStore(folder, areas, survey.pillar_sampling)
        return TrainingData(survey, store, split_frames(survey.frames, own_validation))

    def list_learnt_frames(self, split: Split) -> list[LearntRecording]:
        """Return each recording's training frames, so that `evaluate` can warn about them."""
        return [
            LearntRecording(
                recording.path,
                recording.truth,
                [
                    (frame.stamp_ns, frame.file)
                    for frame in split.training
                    if frame.recording == index
                ],
            )
            for index, recording in enumerate(self.recordings)
        ]

    def _list_teacher_recordings(self) -> list[Recording]:
        return [recording for recording in self.recordings if recording.has_teacher]

    def _read_survey(self, folder: Path) -> Survey | None:
        with suppress(OSError, ValidationError):
            survey = _SURVEY.validate_json((folder / SURVEY_FILE).read_bytes())
            if survey.key == self.key and ExampleStore(folder).holds(survey.frames):
                return survey
        return None

    def _store_examples(
        self, folder: Path, config: Config, minutes: float | None, progress: Progress
    ) -> Survey:
        config, store = self.options.apply_to(config), ExampleStore(folder)
        survey = Survey(self.key, config.class_names, [], [], config.pillar_sampling)
        limit = _choose_frame_limit(minutes) // len(self.recordings)
        for index, recording in enumerate(self.recordings):
            with open_source([recording.path], self.options.reading) as source:
                reader = ExampleReader(recording, source, self.options, config)
                for cloud, example, is_model_labelled in reader.read(limit, progress):
                    frame = StoredFrame(
                        len(survey.frames),
                        index,
                        cloud.sequence,
                        cloud.stamp_ns,
                        len(example.truth),
                        is_model_labelled,
                        cloud.file,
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
