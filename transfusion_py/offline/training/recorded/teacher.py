"""Lets a model label a recording, as `transfusion label` does. The labels are kept in the model folder."""

import hashlib
import json
import logging
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from transfusion_py.errors import InputError, OutputError
from transfusion_py.network.models import Model, resolve_model
from transfusion_py.offline.evaluation.labels import parse_label
from transfusion_py.offline.labelling.label_job import LabelJob
from transfusion_py.offline.recordings.atomic import PARTIAL_PREFIX, replacing
from transfusion_py.offline.recordings.guard import OutputGuard
from transfusion_py.offline.recordings.inputs import open_source
from transfusion_py.offline.recordings.jsonl import read_frames
from transfusion_py.offline.recordings.outputs import Output, was_edited
from transfusion_py.offline.recordings.run_record import read_record, record_path
from transfusion_py.offline.replay.job import Progress, ReplayJob, load_pipeline
from transfusion_py.offline.replay.plan import choose_distinct_names
from transfusion_py.offline.training.model_folder import LABELS_FOLDER
from transfusion_py.offline.training.recorded.labelling_plan import LabellingPlan, plan_labelling
from transfusion_py.offline.training.recorded.recordings import InputOptions, Recording, list_clouds

log = logging.getLogger(__name__)

_KEY = "model_labelled"  # in the run record's settings: a hash of all that decides the boxes
_FRAME_PER_TRIAL = 1.5  # a whole frame takes this much longer than the network's trial run
_MIN_FRAME_S = 0.015
_COPYING_S = 2.0  # by which a copy of the labels may be newer than the copy of their record


@dataclass(frozen=True)
class _TeacherJob(LabelJob):
    """A labelling job whose run record shows that a teacher wrote the labels, and for what."""

    key: str = ""

    def settings(self, model: Model) -> dict[str, Any]:
        """Return the settings of `label`, and the key."""
        return {**super().settings(model), _KEY: self.key}


@dataclass(frozen=True)
class Teacher:
    """A model that labels recordings, and the options to read them with."""

    model: str
    options: InputOptions

    def plan(
        self, paths: Sequence[Path], folder: Path, guard: OutputGuard, force: bool
    ) -> list[Recording]:
        """Give each input a file for its labels in the model folder. Writes nothing.

        Raises InputError if an input cannot be opened, and OutputError if labels would be lost.
        """
        recordings = _name_labels(paths, folder)
        for recording in recordings:
            if not self.has_labelled(recording):
                with open_source([recording.path], self.options.reading):
                    _check_replaceable(Path(recording.truth), guard, force)
        return recordings

    def has_labelled(self, recording: Recording) -> bool:
        """Return whether an earlier run left this teacher's labels, even if corrected since."""
        labels = Path(recording.truth)
        record = read_record(labels) if labels.exists() else {}
        if not record:
            return False
        job = self._build_job(recording)
        model, _ = resolve_model(job.model, job.parameters)
        settings = job.settings(model)
        if model.is_builtin and record["model"].get("name") == "builtin":
            # The built-in model of an earlier release will do, so that its runs still resume.
            for name in ("model", "model_parameters"):
                settings[name] = record["settings"].get(name)
        return bool(record["settings"].get(_KEY) == _hash_settings(settings))

    def label(
        self, recording: Recording, max_frames: int, max_seconds: float, progress: Progress
    ) -> None:
        """Write the labels as JSON Lines with a run record, or go on with an interrupted file.

        If the limits do not allow all selected clouds, stretches of them are labelled. A slow
        teacher uses one view.
        """
        path, labels, job = recording.path, Path(recording.truth), self._build_job(recording)
        if self.has_labelled(recording):
            log.info("%s was model-labelled earlier, in %s.", path, labels)
            return
        with open_source([path], job.reading) as source:
            detector = load_pipeline(source, job.model, job.parameters).detector
            _, selected = list_clouds(source, job.selection)
        key = _hash_settings(job.settings(detector.model))
        view_s = max(_FRAME_PER_TRIAL * detector.network.trial_s, _MIN_FRAME_S)
        # The plan depends on a timing, so it is stored for a run that has to resume.
        plan_file = labels.with_name(f"{PARTIAL_PREFIX}{key}-{labels.stem:.100}.plan")
        if not plan_file.exists():
            with replacing(plan_file) as partial:
                plan = plan_labelling(len(selected), max_frames, max_seconds, view_s)
                partial.write_text(json.dumps(plan))
        plan = LabellingPlan(*json.loads(plan_file.read_text()))
        numbers = plan.choose_clouds(selected) if plan.frames < len(selected) else None
        try:
            _TeacherJob(**vars(job), views=plan.views, cloud_numbers=numbers, key=key).run(progress)
        except InputError:  # there is nothing to resume
            plan_file.unlink()
            raise
        for finished in labels.parent.glob(f"{PARTIAL_PREFIX}{key}-*"):  # also an early release's
            finished.unlink()
        log.info(
            "%s model-labelled %d of %d frames, in %s each, into %s.",
            detector.model.name,
            plan.frames,
            len(selected),
            "one view" if plan.views == 1 else f"{plan.views} views",
            labels,
        )

    def _build_job(self, recording: Recording) -> ReplayJob:
        """Return the job of `detect` with the same options, whose settings make the labels' key."""
        options = self.options
        return ReplayJob(
            (recording.path,),
            Output(Path(recording.truth)),
            self.model,
            options.parameters,
            options.reading,
            options.selection,
            options.perturb,
            options.seed if options.perturb else 0,
        )


def check_labels_replaceable(
    paths: Sequence[Path], folder: Path, guard: OutputGuard, force: bool
) -> None:
    """Raise OutputError unless a teacher that is not trained yet may write its labels here."""
    for recording in _name_labels(paths, folder):
        _check_replaceable(Path(recording.truth), guard, force)


def _name_labels(paths: Sequence[Path], folder: Path) -> list[Recording]:
    names = choose_distinct_names([path.absolute() for path in paths])
    return [
        Recording(path, str(folder.absolute() / LABELS_FOLDER / f"{name}.jsonl"), has_teacher=True)
        for path, name in zip(paths, names, strict=True)
    ]


def _hash_settings(settings: dict[str, Any]) -> str:
    """Hash the settings. Stored labels hold this hash, so it must stay the same in every release."""
    return hashlib.sha256(json.dumps(settings, sort_keys=True).encode()).hexdigest()[:16]


def _check_replaceable(labels: Path, guard: OutputGuard, force: bool) -> None:
    """Raise OutputError unless the file is missing, or `force` is set and nobody has edited it."""
    if labels.is_file() and not _is_as_written(labels):
        raise OutputError(
            f"{labels} is not as a teacher wrote it, and may hold your corrections. Not even "
            f"--force replaces that. Train on it with --truth {labels}, or train into another folder."
        )
    if labels.exists() and not force:
        raise OutputError(
            f"{labels} holds the labels of another teacher, input or setting. Train into "
            "another folder, or replace them with --force."
        )
    Output(labels).checked(guard)


def _is_as_written(labels: Path) -> bool:
    record = read_record(labels)
    if _KEY not in record.get("settings", {}) or was_edited(labels):
        return False
    if "output_sha256" in record:
        return True
    # The first releases stored no hash. They wrote the record last, with the number of boxes.
    is_newer = labels.stat().st_mtime > record_path(labels).stat().st_mtime + _COPYING_S
    counts = [len(frame.boxes) for frame in read_frames(labels, parse_label)]
    stored_counts = record["frames"], sum(record.get("objects", {}).values())
    return not is_newer and (len(counts), sum(counts)) == stored_counts
