"""Carries out `transfusion train`: checks its outputs, prepares the data, and shows the progress."""

import time
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from transfusion_py.cli import reads, terminal
from transfusion_py.errors import InputError
from transfusion_py.offline.outputs import OutputGuard
from transfusion_py.offline.recordings.inputs import is_data_set
from transfusion_py.offline.recordings.labels import list_label_files
from transfusion_py.offline.training.model_folder import (
    ModelFolder,
    find_starting_folder,
    find_weights_file,
)
from transfusion_py.offline.training.pytorch import require_pytorch
from transfusion_py.offline.training.recipe import build_model_config
from transfusion_py.offline.training.recorded.data import TrainingData, TrainingInputs
from transfusion_py.offline.training.recorded.recordings import is_version_1
from transfusion_py.offline.training.recorded.recordings import DataOptions, assign_truth
from transfusion_py.offline.training.recorded.teacher import Teacher

if TYPE_CHECKING:  # these import PyTorch
    from transfusion_py.offline.training.checkpoint import Checkpoint
    from transfusion_py.offline.training.request import TrainingRequest
    from transfusion_py.offline.training.run import TrainingRun

_REPORT_EVERY_S = 60.0


@dataclass(frozen=True)
class TrainCommand:
    """The options of `train`, and the steps that carry it out.

    Attributes:
        paths: The recordings of `--data`.
        truths: The values of `--truth`.
        start_name: The model to start from, as `--from` names it.
    """

    paths: list[Path]
    truths: list[str]
    parameter_files: list[Path]
    input_options: DataOptions
    start_name: str
    rounds: int | None
    minutes: float | None
    seed: int | None
    threads: int
    force: bool

    def run(self, out: Path, teacher: str | None, began: float) -> None:
        """Train into the folder `out`. `minutes` counts from `began`, a `time.monotonic` value."""
        start = find_starting_folder(self.start_name)
        taught = [path for path in self.paths if teacher or not (self.truths or is_data_set(path))]
        if taught and not teacher:
            raise InputError(
                f"{taught[0]} has no labels. Make some with `transfusion label`, correct a few frames "
                "with `transfusion export --pick 30`, and train on that folder. Or give --truth, or "
                "a larger model as --teacher."
            )
        with self._build_guard(start, teacher) as guard:
            folder, inputs = ModelFolder(out, guard), None
            if self.paths:
                recordings = assign_truth([p for p in self.paths if p not in taught], self.truths)
                labeller = Teacher(teacher, self.input_options) if teacher else None
                if labeller:
                    recordings += labeller.plan(taught, out, guard, self.force)
                inputs = TrainingInputs(recordings, self.input_options, labeller)
            require_pytorch()
            from transfusion_py.offline.training.request import TrainingRequest

            limits = self.rounds, self.minutes, self.seed, self.threads
            request = TrainingRequest(build_model_config(), start, inputs, *limits)
            stored = request.find_checkpoint(folder.checkpoint_path, self.force)
            folder.check_files(has_run=folder.checkpoint_path.exists())
            _train(request, stored, folder, self.start_name, began)

    def _build_guard(self, start: Path | None, teacher: str | None) -> OutputGuard:
        options = self.input_options
        read = [*self.paths, *self.parameter_files, *reads.list_set_files(self.truths)]
        read += [*options.reading.files, *list_label_files(options.labels)]
        if start:
            read.append(find_weights_file(start))
        if teacher:
            read += reads.list_model_files(teacher, options.parameters)
        return OutputGuard(read, self.force)


def _train(
    request: "TrainingRequest",
    stored: "Checkpoint | None",
    folder: ModelFolder,
    start_name: str,
    began: float,
) -> None:
    from transfusion_py.offline.training.run import TrainingRun

    data = _prepare_data(request, stored, folder)
    state = stored or request.create_checkpoint()
    with TrainingRun(request, state, data, folder, began) as run:
        if state.share_done < 1:
            device = run.trainer.learner.device
            terminal.note(f"Training on {device}, after round {state.rounds_done}.")
        else:
            terminal.note(f"The training ended earlier. For more, use --from {folder.path}.")
        has_truth = data is None or data.split.validates_on_ground_truth
        try:
            _train_with_progress(run, "AP" if has_truth else "agreement with the labels")
        except KeyboardInterrupt:
            terminal.note("Stopped. The same command goes on from the checkpoint.")
            raise
        card = run.finish(start_name)
    terminal.show(card.build_tables(), card.explain_result())
    print(f"Wrote the model to {folder.path}. Try it with: transfusion model check {folder.path}")


def _prepare_data(
    request: "TrainingRequest", stored: "Checkpoint | None", folder: ModelFolder
) -> TrainingData | None:
    """Label and prepare the recordings, and show what they hold. This makes the first writes."""
    from transfusion_py.offline.training.request import get_data_key

    new_recipe = request.choose_recipe()  # this also refuses a damaged starting model
    if (inputs := request.inputs) is None:
        return None
    minutes = (stored.recipe if stored else new_recipe).minutes
    # A run that an early release began has already trained on the would-be validation frames.
    own_validation = not (stored and is_version_1(get_data_key(stored) or ""))
    if inputs.teacher:
        with terminal.progress_bar("Labelling") as progress:
            inputs.label(minutes, progress)
    with terminal.progress_bar("Preparing") as progress:
        data = inputs.prepare(
            folder.examples_path, request.config, minutes, progress, own_validation=own_validation
        )
    terminal.show([data.build_table()], [*data.describe(), ""])
    return data


def _train_with_progress(run: "TrainingRun", score_name: str) -> None:
    reported = time.monotonic()
    with terminal.progress_bar("Training") as progress:
        for done, share, loss, score in run.train():
            progress(int(100 * share), 100)
            if score is not None or time.monotonic() - reported > _REPORT_EVERY_S:
                checked = "" if score is None else f", held-out {score_name} {score:.3f}"
                terminal.note(f"Round {done} ({share:.0%}): loss {loss:.3f}{checked}")
                reported = time.monotonic()
