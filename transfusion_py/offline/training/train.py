"""`train`: from the user's options to a model folder."""

import time
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager
from typing import Any, Protocol

import torch

from transfusion_py.network.hardware import count_usable_cores
from transfusion_py.network.published import ML_PACKAGE_FILE, REMAPPER_FILE
from transfusion_py.offline.evaluation.ab_test import ChangeFigures
from transfusion_py.offline.evaluation.learnt_frames import (
    LearntRecording,
    read_learnt_frames,
    write_learnt_frames,
)
from transfusion_py.offline.outputs import OutputGuard
from transfusion_py.offline.replay.job import Progress
from transfusion_py.offline.reports.tables import Table
from transfusion_py.offline.training.card import ModelCard
from transfusion_py.offline.training.checkpoint import Checkpoint, build_network, save_weights
from transfusion_py.offline.training.examples import ExampleLoader, ExampleSource
from transfusion_py.offline.training.finishing import (
    average_unless_worse,
    calibrate,
    drop_useless_scores,
)
from transfusion_py.offline.training.model_folder import (
    ModelFolder,
    build_remapping,
    write_parameters,
)
from transfusion_py.offline.training.network import TrainableNetwork
from transfusion_py.offline.training.options import TrainOptions
from transfusion_py.offline.training.recipe import MODEL_PARAMETERS, Recipe, build_model_config
from transfusion_py.offline.training.recorded.data import TrainingData, TrainingInputs
from transfusion_py.offline.training.recorded.recordings import is_self_labelled
from transfusion_py.offline.training.recorded.store import RecordedExamples
from transfusion_py.offline.training.simulated import SimulatedStreets
from transfusion_py.offline.training.start import (
    StartingModel,
    create_checkpoint,
    is_mature,
    resume_checkpoint,
)
from transfusion_py.offline.training.trainer import RoundResult, Trainer
from transfusion_py.offline.training.validation import HeldOutExamples

_EXPORT_S = 8.0  # This much of a run's time is kept for writing the model.
_REPORT_EVERY_S = 60.0


class Display(Protocol):
    """Shows a run's progress."""

    def note(self, text: str) -> None:
        """Show a line that is no result."""

    def show(self, tables: Iterable[Table], lines: Iterable[str] = ()) -> None:
        """Show tables, and then lines."""

    def progress_bar(self, title: str) -> AbstractContextManager[Progress]:
        """Return a context that yields a function for the steps done and their total."""


def train(options: TrainOptions, display: Display) -> ModelCard:
    """Train a model into `options.output`, or resume the run there, and return the model's card."""
    torch.set_num_threads(options.threads)
    start = StartingModel.load(options.start_name, options.seed or 0)
    with OutputGuard(options.list_read_files(), options.force) as guard:
        # All is checked before anything is written.
        folder = ModelFolder(options.output, guard)
        inputs = TrainingInputs.find(options, guard) if options.data else None
        stored = resume_checkpoint(folder.checkpoint_path, options, start, inputs)
        state = stored or create_checkpoint(options, start)
        folder.check_files(has_run=folder.checkpoint_path.exists())
        users_remapping = folder.read_users_remapping()

        data = _prepare_data(inputs, state, folder, display) if inputs else None
        remapping = build_remapping(
            has_ground_truth=bool(data and not data.survey.is_model_labelled)
        )
        config = build_model_config(**{**state.parameters, **(users_remapping or remapping)})

        trainer = Trainer(config, state, folder.checkpoint_path, options.began)
        network, changes = _fit(trainer, start, data, options, display)

        learnt = read_learnt_frames(start.folder) if start.folder else []
        learnt += data.list_learnt_frames() if data else []
        card = ModelCard(options.start_name, state, data, changes)
        # A user's own remapper file stays in the folder, in place of this one.
        _write_model(folder, network, card, remapping, learnt)
    return card


def _prepare_data(
    inputs: TrainingInputs, state: Checkpoint, folder: ModelFolder, display: Display
) -> TrainingData:
    """Label the recordings, store them as examples, and show what they hold."""
    if inputs.teacher:
        with display.progress_bar("Labelling") as progress:
            inputs.label(inputs.teacher, state.recipe.minutes, progress)
    with display.progress_bar("Preparing") as progress:
        data = inputs.prepare(folder.examples_path, state.parameters, state.recipe, progress)
    state.origin["data"] = inputs.key  # A later run resumes only on the same data.
    display.show([data.build_table()], [*data.describe(), ""])
    return data


def _fit(
    trainer: Trainer,
    start: StartingModel,
    data: TrainingData | None,
    options: TrainOptions,
    display: Display,
) -> tuple[TrainableNetwork, ChangeFigures | None]:
    """Train and finish the network. Return it with the figures before and after, if they mean any."""
    state = trainer.state
    start_config = build_model_config(**{**state.parameters, **start.remapping})
    start_network = build_network(start_config, state.start_weights).to(trainer.device)
    start_is_mature = is_mature(state.start_weights)
    with ExampleLoader(max(count_usable_cores() - options.threads, 1)) as loader:
        held_out = HeldOutExamples(state.recipe, data, loader)
        baseline = held_out.measure_baseline(start_network) if data else None
        reserve_s = held_out.estimate_last_seconds(baseline, calibrates=not start_is_mature)

        rounds = loader.load_rounds(
            _choose_source(state.recipe, data), state.recipe, state.rounds_done
        )
        pending_rounds = trainer.run(rounds, held_out.validate, reserve_s + _EXPORT_S)
        _run_rounds(pending_rounds, trainer, data, options, display)

        network = trainer.build_best_network()
        if not start_is_mature:
            calibrate(network, held_out.simulate_for_calibration())
        elif data:
            network = average_unless_worse(network, start_network, held_out.validate)

    # To agree with labels that the starting model has made proves nothing.
    if not (data and baseline) or (
        start.folder and is_self_labelled(data.list_model_labels_of_test(), start.folder)
    ):
        return network, None
    # Among a model's labels, the objects that it has missed would make right boxes look false.
    if data.split.validates_on_ground_truth:
        drop_useless_scores(network, held_out.detect_in_validation(network), baseline.on_validation)
    return network, held_out.compare(network, baseline)


def _choose_source(recipe: Recipe, data: TrainingData | None) -> ExampleSource:
    count = recipe.examples_per_scene
    simulated = SimulatedStreets(count)
    if data is None:
        return simulated
    return RecordedExamples(
        data.store, data.split.training, count, simulated, recipe.simulated_share
    )


def _run_rounds(
    results: Iterator[RoundResult],
    trainer: Trainer,
    data: TrainingData | None,
    options: TrainOptions,
    display: Display,
) -> None:
    """Train, since each round runs when its result is read. Report validations and the loss."""
    state, reported = trainer.state, time.monotonic()
    if state.share_done < 1:
        display.note(f"Training on {trainer.device}, after round {state.rounds_done}.")
    else:
        display.note(f"The training ended earlier. For more, use --from {options.output}.")
    is_truth = data is None or data.split.validates_on_ground_truth
    measure = "AP" if is_truth else "agreement with the labels"
    try:
        with display.progress_bar("Training") as progress:
            for loss, ap in results:
                progress(int(100 * state.share_done), 100)
                if ap is not None or time.monotonic() - reported > _REPORT_EVERY_S:
                    line = f"Round {state.rounds_done} ({state.share_done:.0%}): loss {loss:.3f}"
                    display.note(line if ap is None else f"{line}, held-out {measure} {ap:.3f}")
                    reported = time.monotonic()
    except KeyboardInterrupt:
        display.note("Stopped. The same command goes on from the checkpoint.")
        raise


def _write_model(
    folder: ModelFolder,
    network: TrainableNetwork,
    card: ModelCard,
    remapping: dict[str, Any],
    learnt: list[LearntRecording],
) -> None:
    with folder.replacing_model() as staging:
        save_weights(network, staging)
        network.cpu().export(staging)
        write_parameters({**MODEL_PARAMETERS, **card.state.parameters}, staging / ML_PACKAGE_FILE)
        write_parameters(remapping, staging / REMAPPER_FILE)
        if learnt:
            write_learnt_frames(staging, learnt)
        card.write(staging)
