"""The recordings to learn from, each with its ground truth or a teacher's labels, and their hash.

A teacher labels as `transfusion label` does, into the folder of the model that is being trained.

The hash, or data key, lets a checkpoint resume only with the same data. So the key of given data
must never change. To change what is hashed, begin a new version, and move this one to `legacy`.
"""

import json
import logging
import math
from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

from transfusion_py.errors import InputError, OutputError
from transfusion_py.network.files import PARTIAL_PREFIX, replacing
from transfusion_py.network.models import BUILTIN_FOLDER, find_model, resolve_model
from transfusion_py.network.published import ONNX_FILE
from transfusion_py.offline.labelling.label_job import LabelJob
from transfusion_py.offline.labelling.views import VIEWS
from transfusion_py.offline.outputs import OutputGuard
from transfusion_py.offline.recordings.bags.reader import is_bag
from transfusion_py.offline.recordings.detection_sets import (
    find_truth,
    is_folder_of_results,
    split_topic,
)
from transfusion_py.offline.recordings.inputs import (
    fingerprint_input,
    is_data_set,
    open_source,
)
from transfusion_py.offline.recordings.labels import list_label_files
from transfusion_py.offline.recordings.results import Output
from transfusion_py.offline.recordings.run_record import hash_values, is_unchanged, read_record
from transfusion_py.offline.replay.fleet import choose_distinct_names
from transfusion_py.offline.replay.job import Progress, load_pipeline
from transfusion_py.offline.replay.stored_boxes import list_clouds
from transfusion_py.offline.training.model_folder import LABELS_FOLDER
from transfusion_py.offline.training.options import DataOptions

KEY_PREFIX = "3:"  # the version of the data key
# A run reads all of a bag anyway, but only some of a huge data set's cloud files.
_MAX_BYTES_READ_WHOLE = 16 << 30

_MIN_FRAMES = 5
_ENOUGH_FRAMES = 150  # a teacher that cannot label this many in all views uses one view
# Consecutive frames are labelled in segments of this length. Tracking needs consecutive frames, and
# training needs different locations.
_SEGMENT_FRAMES = 40

log = logging.getLogger(__name__)

_FRAME_TO_TRIAL_RATIO = 1.5  # the time of a whole frame over that of the network's trial run
_MIN_FRAME_S = 0.015


class Recording(NamedTuple):
    """One input, and its boxes in any form that `evaluate` takes."""

    path: Path
    truth: str
    has_teacher: bool = False  # whether `truth` is what this run's teacher found in the clouds


def assign_truth(paths: Sequence[Path], truths: Sequence[str]) -> list[Recording]:
    """Pair the inputs with the `--truth` values, in order. Raises InputError if they do not pair.

    A data set needs no `--truth`, because it contains its own labels.
    """
    if len(truths) == 1 and is_folder_of_results(truths[0]):
        truths = [truths[0] for path in paths if not is_data_set(path)]
    if len(truths) == len(paths):
        return [Recording(p, find_truth(p, truth)) for p, truth in zip(paths, truths, strict=True)]
    unlabelled = [path for path in paths if not is_data_set(path)]
    if len(truths) != len(unlabelled):
        raise InputError(
            f"The inputs that bring no labels are: {', '.join(map(str, unlabelled)) or 'none'}. "
            f"--truth names: {', '.join(truths) or 'nothing'}. Give one --truth for each of those "
            "--data, in the same order."
        )
    given = dict(zip(unlabelled, truths, strict=True))
    return [Recording(path, find_truth(path, given.get(path, str(path)))) for path in paths]


def choose_stride(count: int, limit: float) -> int:
    """Return the smallest stride that leaves no more than `limit` of `count` frames."""
    return max(1, math.ceil(count / max(limit, 1)))


def compute_data_key(recordings: Sequence[Recording], options: DataOptions) -> str:
    """Hash the contents of the recordings and of their ground truth, and the options.

    Options at their defaults are left out, so that a new option changes no earlier key.
    """
    contents = []
    for recording in recordings:
        truth, topic = split_topic(recording.truth)
        paths = [recording.path, truth, *options.reading.files, *list_label_files(options.labels)]
        max_bytes = math.inf if is_bag(recording.path) else _MAX_BYTES_READ_WHOLE
        fingerprint = fingerprint_input(paths, max_bytes)
        contents.append([fingerprint.clouds + fingerprint.times, fingerprint.texts, topic])
    files = list(map(str, options.reading.files))
    changed = {
        name: value for name, value in find_changed_options(options).items() if value not in files
    }
    return KEY_PREFIX + hash_values([changed, contents])


def flatten_options(options: DataOptions) -> dict[str, Any]:
    """Return all options but the detector's parameters, by name."""
    values = asdict(options)
    del values["parameters"], values["parameter_files"]
    values["seed"] = options.seed if options.perturb else 0
    return {**values.pop("reading"), **values.pop("selection"), **values}


def find_changed_options(options: DataOptions) -> dict[str, Any]:
    """Return the options that are not at their defaults, by name."""
    defaults = flatten_options(DataOptions())
    changed = {
        name: value for name, value in flatten_options(options).items() if value != defaults[name]
    }
    return {**changed, "parameters": dict(options.parameters)}


class LabellingPlan(NamedTuple):
    """How many frames to label, and how many augmented views of each the network sees."""

    views: int
    frames: int

    def choose_clouds(self, selected: Sequence[int]) -> tuple[int, ...]:
        """Return `frames` of these cloud numbers, in segments that are spread evenly over them."""
        segments = max(self.frames // _SEGMENT_FRAMES, 1)
        gap = (len(selected) - self.frames) / max(segments - 1, 1)
        return tuple(
            selected[i + math.floor(gap * (i * segments // self.frames))]
            for i in range(self.frames)
        )


def plan_labelling(
    clouds: int, max_frames: int, max_seconds: float, view_s: float
) -> LabellingPlan:
    """Plan the labelling of `clouds` clouds by a teacher that takes `view_s` seconds per view."""
    wanted, affordable_views = min(clouds, max(max_frames, 1)), max_seconds / view_s
    views = len(VIEWS) if affordable_views >= len(VIEWS) * min(wanted, _ENOUGH_FRAMES) else 1
    return LabellingPlan(views, int(min(wanted, max(affordable_views / views, _MIN_FRAMES))))


@dataclass(frozen=True)
class Teacher:
    """A model that labels recordings, with the options for reading those recordings."""

    model: str
    options: DataOptions

    def plan(
        self, paths: Sequence[Path], folder: Path, guard: OutputGuard, force: bool
    ) -> list[Recording]:
        """Choose a label file in the model folder for each input. Nothing is written yet.

        Raises InputError if an input cannot be opened, and OutputError if labels would be lost.
        """
        recordings = _assign_label_files(paths, folder)
        for recording in recordings:
            if not self.has_labelled(recording):
                with open_source([recording.path], self.options.reading):
                    _check_replaceable(Path(recording.truth), guard, force)
        return recordings

    def has_labelled(self, recording: Recording) -> bool:
        """Return whether this teacher has labelled the recording before. Corrected labels count too."""
        job = self._build_job(recording)
        if not (job.output.path.exists() and (record := read_record(job.output.path))):
            return False
        model, _ = resolve_model(job.model, job.options.parameters)
        ignored = ["views", "cloud_numbers", "model_labelled"]  # the plan, and a hash of 0.1
        if model.is_builtin and record["model"].get("name") == "builtin":
            # Accept labels from an earlier release's built-in model, so that its runs still resume.
            ignored += ["model", "model_parameters"]
        return job.has_settings_of(record, model, ignored) and job.has_input_of(record)

    def label(
        self, recording: Recording, max_frames: int, max_seconds: float, progress: Progress
    ) -> None:
        """Write the labels as JSON Lines with a run record, or resume an interrupted run.

        If `max_frames` and `max_seconds` do not allow all selected clouds, evenly spread runs of
        consecutive clouds are labelled. A slow teacher detects in only one view of each cloud, which
        means without test-time augmentation.
        """
        path, labels, job = recording.path, Path(recording.truth), self._build_job(recording)
        if self.has_labelled(recording):
            log.info("%s was model-labelled earlier, in %s.", path, labels)
            return
        with open_source([path], job.options.reading) as source:
            detector = load_pipeline(source, job.model, job.options.parameters).detector
            _, selected = list_clouds(source, job.options.selection)
        key = hash_values([job.settings(detector.model), fingerprint_input([path])])
        view_s = max(_FRAME_TO_TRIAL_RATIO * detector.network.trial_s, _MIN_FRAME_S)
        # The plan depends on a timing, so it is stored for a run that has to resume.
        plan_file = labels.with_name(f"{PARTIAL_PREFIX}{key}-{labels.stem:.100}.plan")
        if not plan_file.exists():
            with replacing(plan_file) as partial:
                plan = plan_labelling(len(selected), max_frames, max_seconds, view_s)
                partial.write_text(json.dumps(plan))
        plan = LabellingPlan(*json.loads(plan_file.read_text()))
        numbers = plan.choose_clouds(selected) if plan.frames < len(selected) else None
        try:
            replace(job, views=plan.views, cloud_numbers=numbers).run(progress)
        except InputError:  # there is nothing to resume
            plan_file.unlink()
            raise
        plan_file.unlink()
        log.info(
            "%s model-labelled %d of %d frames, in %s each, into %s.",
            detector.model.name,
            plan.frames,
            len(selected),
            "one view" if plan.views == 1 else f"{plan.views} views",
            labels,
        )

    def _build_job(self, recording: Recording) -> LabelJob:
        options = replace(self.options, seed=self.options.seed if self.options.perturb else 0)
        return LabelJob((recording.path,), Output(Path(recording.truth)), self.model, options)


def is_self_labelled(labels: Iterable[str], start: Path) -> bool:
    """Tell whether any of these model-labelled files may come from the model in the folder `start`.

    Only a run record that names another model rules that out.
    """
    own = find_model(start).sha256 if (start / ONNX_FILE).exists() else None
    models = [read_record(Path(name)).get("model", {}) for name in labels]
    has_builtin = any(model.get("name") == "builtin" for model in models)  # of any release
    if has_builtin and start == BUILTIN_FOLDER:
        return True
    return any(model.get("sha256") in (None, own) for model in models)


def _assign_label_files(paths: Sequence[Path], folder: Path) -> list[Recording]:
    names = choose_distinct_names([path.absolute() for path in paths])
    return [
        Recording(path, str(folder.absolute() / LABELS_FOLDER / f"{name}.jsonl"), has_teacher=True)
        for path, name in zip(paths, names, strict=True)
    ]


def _check_replaceable(labels: Path, guard: OutputGuard, force: bool) -> None:
    """Raise OutputError unless the file is missing, or `force` is set and nobody has edited it."""
    if labels.is_file() and not is_unchanged(labels):
        raise OutputError(
            f"{labels} was edited or was not written by a teacher, so it may hold your corrections. "
            f"Not even --force replaces it. Train on it with --truth {labels}, or train into "
            "another folder."
        )
    if labels.exists() and not force:
        raise OutputError(
            f"{labels} holds labels that were made with another teacher, input or setting. Train "
            "into another folder, or replace them with --force."
        )
    guard.check_results(Output(labels))
