"""From the user's inputs to examples that are split: all that happens before training."""

import logging
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from transfusion_py.errors import InputError
from transfusion_py.offline.replay.job import Progress
from transfusion_py.offline.replay.plan import distinct_names
from transfusion_py.offline.training.model_folder import EXAMPLES_FOLDER, LABELS_FOLDER
from transfusion_py.offline.training.recorded.data_key import matches_version_1
from transfusion_py.offline.training.recorded.preparing import prepare
from transfusion_py.offline.training.recorded.recordings import InputOptions, Recording
from transfusion_py.offline.training.recorded.split import Split, split
from transfusion_py.offline.training.recorded.store import Store
from transfusion_py.offline.training.recorded.survey import Survey
from transfusion_py.offline.training.recorded.teacher import Teacher

log = logging.getLogger(__name__)

_MOST_FRAMES = 2000  # of all recordings together. Each takes a few MB on disk while the run lasts
_FRAMES_A_MINUTE = 100  # more than a short run could learn from
_LEAST_FRAMES = 50
_TEACHERS_SHARE = 0.4  # of the minutes


@dataclass(frozen=True)
class Data:
    """The user's examples."""

    survey: Survey
    store: Store
    split: Split
    had_key: Callable[[str], bool]  # tells whether an earlier release gave this data a key

    @classmethod
    def of(
        cls,
        recordings: Sequence[Recording],
        options: InputOptions,
        out: Path,
        minutes: float | None,
        progress: Progress,
    ) -> "Data":
        """Prepare them in the model folder `out`."""
        folder = out / EXAMPLES_FOLDER
        survey = prepare(recordings, options, folder, _most_frames(minutes), progress)
        views = [found.view for found in survey.recordings]
        parts = split(survey.entries)
        if lack := parts.lack_of_objects():
            if not recordings[0].has_teacher:
                raise InputError(lack)
            log.warning("%s", lack)
        had_key = partial(matches_version_1, recordings=recordings, options=options)
        return cls(survey, Store(folder, views, survey.pillar_sampling), parts, had_key)


def model_labelled(
    paths: Sequence[Path],
    model: str,
    options: InputOptions,
    out: Path,
    minutes: float | None,
    force: bool,
    progress: Progress,
) -> list[Recording]:
    """The inputs, each with the boxes that a teacher finds in it."""
    seconds = _TEACHERS_SHARE * 60 * (minutes or math.inf)
    frames = _most_frames(minutes) // len(paths)
    teacher = Teacher(model, options, frames, seconds / len(paths), force)
    recordings = []
    for path, name in zip(paths, distinct_names([path.absolute() for path in paths]), strict=True):
        labels = out.absolute() / LABELS_FOLDER / f"{name}.jsonl"
        teacher.label(path, labels, progress)
        recordings.append(Recording(path, str(labels), has_teacher=True))
    return recordings


def _most_frames(minutes: float | None) -> int:
    affordable = _FRAMES_A_MINUTE * (minutes or math.inf)
    return int(min(max(affordable, _LEAST_FRAMES), _MOST_FRAMES))
