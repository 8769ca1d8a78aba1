"""Carries out `transfusion train`: one run, or one for each generation of self-teaching."""

import time
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from transfusion_py.cli import reads, terminal
from transfusion_py.network.published import ONNX_FILE
from transfusion_py.offline.evaluation.labels import list_label_files
from transfusion_py.offline.recordings.guard import OutputGuard
from transfusion_py.offline.recordings.inputs import is_data_set
from transfusion_py.offline.training.model_folder import (
    ModelFolder,
    find_starting_folder,
    find_weights_file,
)
from transfusion_py.offline.training.pytorch import require_pytorch
from transfusion_py.offline.training.recipe import build_model_config
from transfusion_py.offline.training.recorded.data import TrainingData, TrainingInputs
from transfusion_py.offline.training.recorded.data_key import is_version_1
from transfusion_py.offline.training.recorded.recordings import InputOptions, assign_truth
from transfusion_py.offline.training.recorded.teacher import Teacher, check_labels_replaceable
from transfusion_py.offline.training.self_teaching import Generation, plan_generations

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
    input_options: InputOptions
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
        generations = [Generation(out, start, teacher, self.minutes)]
        if taught and not teacher:
            generations = plan_generations(out, start, self.minutes, self.rounds, self.force)
        for number, generation in enumerate(generations, 1):
            request, folder = self._plan_run(generation, taught, start if number > 1 else None)
            stored = request.find_checkpoint(folder.checkpoint_path, self.force)
            later = generations[number:]
            if later and stored and _has_model_of_its_checkpoint(folder, stored):
                continue
            for waiting in later:  # check the later generations' outputs before the first write
                guard = self._build_guard(start, None)
                ModelFolder(waiting.folder, guard)
                check_labels_replaceable(taught, waiting.folder, guard, self.force)
            if taught and not teacher:
                terminal.note(
                    f"There are no labels and no --teacher, so the model teaches itself: "
                    f"generation {number} of {len(generations)}."
                )
            _train(request, stored, folder, self.start_name, began, is_last=not later)
            began = time.monotonic()

    def _plan_run(
        self, generation: Generation, taught: list[Path], first_start: Path | None
    ) -> tuple["TrainingRequest", ModelFolder]:
        """Check and lock all outputs of one run. `taught` are the inputs that its teacher labels."""
        guard = self._build_guard(generation.start, generation.teacher)
        folder, inputs = ModelFolder(generation.folder, guard), None
        if self.paths:
            recordings = assign_truth([p for p in self.paths if p not in taught], self.truths)
            teacher = None
            if generation.teacher:
                teacher = Teacher(generation.teacher, self.input_options)
                recordings += teacher.plan(taught, generation.folder, guard, self.force)
            inputs = TrainingInputs(recordings, self.input_options, teacher)
        require_pytorch()
        from transfusion_py.offline.training.request import TrainingRequest

        limits = self.rounds, generation.minutes, self.seed, self.threads
        request = TrainingRequest(
            build_model_config(), generation.start, inputs, *limits, first_start
        )
        return request, folder

    def _build_guard(self, start: Path | None, teacher: str | None) -> OutputGuard:
        options = self.input_options
        read = [*self.paths, *self.parameter_files, *reads.list_set_files(self.truths)]
        read += [*options.reading.files, *list_label_files(options.labels)]
        if start:
            read.append(find_weights_file(start))
        if teacher:
            read += reads.list_model_files(teacher, options.parameters)
        return OutputGuard(read, self.force)


def _has_model_of_its_checkpoint(folder: ModelFolder, stored: "Checkpoint") -> bool:
    """Tell whether a run has ended and written its model. The examples are removed after that."""
    is_written = (folder.path / ONNX_FILE).exists() and not folder.examples_path.exists()
    return stored.share_done >= 1 and is_written


def _train(
    request: "TrainingRequest",
    stored: "Checkpoint | None",
    folder: ModelFolder,
    start_name: str,
    began: float,
    *,
    is_last: bool,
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
    if is_last:
        terminal.show(card.build_tables(), card.explain_result())
        print(
            f"Wrote the model to {folder.path}. Try it with: transfusion model check {folder.path}"
        )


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
