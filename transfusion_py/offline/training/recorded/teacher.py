"""Lets a model label a recording. Its boxes are kept, and an interrupted run goes on with them."""

import hashlib
import json
import logging
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from transfusion_py.errors import OutputError
from transfusion_py.network.models import Model, resolve_model
from transfusion_py.offline.evaluation.labels import parse_label
from transfusion_py.offline.recordings.atomic import PARTIAL_PREFIX
from transfusion_py.offline.recordings.guard import OutputGuard
from transfusion_py.offline.recordings.inputs import open_source
from transfusion_py.offline.recordings.jsonl import format_frame, read_frames
from transfusion_py.offline.recordings.outputs import Output, was_edited
from transfusion_py.offline.recordings.run_record import (
    FrameCounter,
    RunRecord,
    describe_input,
    read_record,
    record_path,
    writing_record,
)
from transfusion_py.offline.replay.job import Progress, ReplayJob, describe_pipeline, load_pipeline
from transfusion_py.offline.replay.plan import choose_distinct_names
from transfusion_py.offline.replay.selection import FrameNumbers
from transfusion_py.offline.replay.steps import Replay
from transfusion_py.offline.training.model_folder import LABELS_FOLDER
from transfusion_py.offline.training.recorded.recordings import (
    InputOptions,
    Recording,
    choose_stride,
    list_clouds,
)

log = logging.getLogger(__name__)

_KEY = "model_labelled"  # in the run record's settings: a hash of all that decides the boxes
_FRAME_PER_TRIAL = 1.5  # a whole frame takes this much longer than the network's trial run
_MIN_FRAME_S = 0.03
_MIN_FRAMES = 5
_COPYING_S = 2.0  # by which a copy of the labels may be newer than the copy of their record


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
        names = choose_distinct_names([path.absolute() for path in paths])
        recordings = []
        for path, name in zip(paths, names, strict=True):
            labels = folder.absolute() / LABELS_FOLDER / f"{name}.jsonl"
            recordings.append(Recording(path, str(labels), has_teacher=True))
            if not self.has_labelled(recordings[-1]):
                with open_source([path], self.options.reading):
                    _check_replaceable(labels, guard, force)
        return recordings

    def has_labelled(self, recording: Recording) -> bool:
        """Return whether an earlier run left this teacher's labels, even if corrected since."""
        labels = Path(recording.truth)
        record = read_record(labels) if labels.exists() else {}
        if not record:
            return False
        model, settings = self._describe_job(recording)
        if model.is_builtin and record["model"].get("name") == "builtin":
            # The built-in model of an earlier release will do, so that its runs still resume.
            for name in ("model", "model_parameters"):
                settings[name] = record["settings"].get(name)
        return bool(record["settings"].get(_KEY) == _hash_settings(settings))

    def label(
        self, recording: Recording, max_frames: int, max_seconds: float, progress: Progress
    ) -> None:
        """Write the labels as JSON Lines with a run record, or go on with an interrupted file.

        If the limits do not allow all selected clouds, every Nth is labelled.
        """
        path, labels, options = recording.path, Path(recording.truth), self.options
        if self.has_labelled(recording):
            log.info("%s was model-labelled earlier, in %s.", path, labels)
            return
        model, settings = self._describe_job(recording)
        key = _hash_settings(settings)
        with open_source([path], options.reading) as source, writing_record(labels) as write:
            pipeline = load_pipeline(source, self.model, options.parameters)
            clouds, selected = list_clouds(source, options.selection)
            frame_s = max(_FRAME_PER_TRIAL * pipeline.detector.network.trial_s, _MIN_FRAME_S)
            limit = min(max_frames, max(max_seconds / frame_s, _MIN_FRAMES))
            partial, stride = _find_partial_file(labels, key, choose_stride(len(selected), limit))
            numbers = selected[::stride]
            _append_frames(
                partial, numbers, Replay(pipeline, source, options.perturbation), progress
            )

            counter = FrameCounter()
            for frame in read_frames(partial, parse_label):
                counter.add(frame, {})
            origin = describe_input([path], source.topic, options.reading)
            if pipeline.mount:
                origin["frame_id"] = clouds[0].frame_id
            settings.update({_KEY: key, "stride": stride * options.selection.stride})
            record = RunRecord(input=origin, settings=settings)
            write({**record, **describe_pipeline(pipeline), **counter.results()})
            partial.replace(labels)
        log.info(
            "%s model-labelled %d of %d frames in %s.",
            model.name,
            len(numbers),
            len(selected),
            labels,
        )

    def _describe_job(self, recording: Recording) -> tuple[Model, dict[str, Any]]:
        """Return the model, and all settings that decide its boxes."""
        options = self.options
        model, _ = resolve_model(self.model, options.parameters)
        job = ReplayJob(
            (recording.path,),
            Output(Path(recording.truth)),
            self.model,
            options.parameters,
            options.reading,
            options.selection,
            options.perturb,
            options.seed if options.perturb else 0,
        )
        return model, job.settings(model)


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


def _find_partial_file(labels: Path, key: str, stride: int) -> tuple[Path, int]:
    """Return the file of unfinished labels and its stride. An interrupted run's stride is kept."""
    prefix = f"{PARTIAL_PREFIX}{key}-"
    for earlier in labels.parent.glob(f"{prefix}*"):
        return earlier, int(earlier.name.removeprefix(prefix))
    return labels.with_name(f"{prefix}{stride}"), stride


def _append_frames(partial: Path, numbers: list[int], replay: Replay, progress: Progress) -> None:
    """Add a line for each of these clouds that has none yet."""
    with partial.open("a+b") as file:
        file.seek(0)
        whole = [len(line) for line in file if line.endswith(b"\n")]
        del whole[len(numbers) - 1 :]  # one frame always runs, for the mount that the record holds
        file.truncate(sum(whole))
        done = len(whole)
        for step in replay.run(FrameNumbers(numbers[done:])):
            file.write(format_frame(step.frame).encode())
            file.flush()
            done += 1
            progress(done, len(numbers))
