"""`transfusion train`."""

import time
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from transfusion_py.cli import options, terminal

if TYPE_CHECKING:
    from transfusion_py.offline.recordings.guard import OutputGuard
    from transfusion_py.offline.training.checkpoint import Checkpoint
    from transfusion_py.offline.training.model_folder import ModelFolder
    from transfusion_py.offline.training.recorded.data import TrainingData, TrainingInputs
    from transfusion_py.offline.training.recorded.recordings import InputOptions
    from transfusion_py.offline.training.request import TrainingRequest
    from transfusion_py.offline.training.run import TrainingRun

_REPORT_EVERY_S = 60.0


def train(
    out: Annotated[
        Path,
        typer.Option("-o", "--output", help="The model folder. A checkpoint in it is resumed."),
    ],
    inputs: Annotated[
        list[Path] | None,
        typer.Option(
            "--data", metavar="INPUT", help="Any input of detect. Repeatable. [default: simulated]"
        ),
    ] = None,
    truth: Annotated[
        list[str] | None,
        typer.Option(help="The boxes of each --data, in any form that evaluate takes."),
    ] = None,
    teacher: Annotated[
        str | None, typer.Option(metavar="MODEL", help="Let this model label all --data.")
    ] = None,
    start_from: Annotated[
        str | None,
        typer.Option(
            "--from",
            metavar="MODEL",
            help="builtin, a folder that train wrote, or none. [default: builtin with --data]",
        ),
    ] = None,
    minutes: Annotated[
        float | None,
        typer.Option(
            min=0.01,
            callback=options.require_finite,
            help="For the whole run. [default: 30 with --data]",
        ),
    ] = None,
    rounds: Annotated[
        int | None, typer.Option(min=1, help="Each takes new examples. [default: the recipe's]")
    ] = None,
    seed: Annotated[int | None, typer.Option(min=0, help="[default: the recipe's]")] = None,
    threads: Annotated[
        int, typer.Option(min=1, help="For PyTorch. More change the last bits.")
    ] = 1,
    params: options.ParamFiles = None,
    assignments: options.Assignments = None,
    mount: options.Mount = None,
    topic: options.Topic = None,
    tf_topics: options.TfTopics = None,
    columns: options.Columns = None,
    stamps: options.Stamps = None,
    poses: options.Poses = None,
    start: options.Start = 0.0,
    duration: options.Duration = None,
    stride: Annotated[int, typer.Option(min=1, help="Learn from every Nth cloud.")] = 1,
    perturb: options.Perturb = None,
    labels: options.Labels = None,
    fov: options.Fov = None,
    force: options.Force = False,
) -> None:
    """Train the small network on your own recordings, or on simulated streets."""
    began = time.monotonic()
    from transfusion_py.offline.replay.selection import TimeWindow
    from transfusion_py.offline.training.model_folder import ModelFolder, find_starting_folder
    from transfusion_py.offline.training.pytorch import require_pytorch
    from transfusion_py.offline.training.recipe import build_model_config
    from transfusion_py.offline.training.recorded.recordings import InputOptions

    input_options = InputOptions(
        options.collect_parameters(params, assignments, mount),
        options.build_read_options(topic, tf_topics, columns, stamps, poses),
        TimeWindow(start, duration, stride),
        tuple(perturb or ()),
        seed or 0,
        tuple(labels or ()),
        fov,
    )
    paths, truths = inputs or [], truth or []
    if truths and teacher:
        raise typer.BadParameter("Give --truth or --teacher, not both.")
    if not paths and (truths or teacher or input_options != InputOptions(seed=input_options.seed)):
        raise typer.BadParameter("These options are about recordings. Name one with --data.")
    if len({path.resolve() for path in paths}) < len(paths):
        raise typer.BadParameter("An input is given twice, and would be held out against itself.")
    start_name = start_from or ("builtin" if paths else "none")
    starting = find_starting_folder(start_name)

    guard = _build_guard([*paths, *(params or ())], truths, teacher, starting, input_options, force)
    folder = ModelFolder(out, guard)
    planned = (
        _plan_inputs(paths, truths, teacher, input_options, out, guard, force) if paths else None
    )
    require_pytorch()
    from transfusion_py.offline.training.request import TrainingRequest

    request = TrainingRequest(
        build_model_config(), starting, planned, rounds, minutes, seed, threads
    )
    _run(request, folder, start_name, force, began)


def _build_guard(
    paths: list[Path],
    truths: list[str],
    teacher: str | None,
    starting: Path | None,
    input_options: "InputOptions",
    force: bool,
) -> "OutputGuard":
    from transfusion_py.cli import reads
    from transfusion_py.offline.evaluation.labels import list_label_files
    from transfusion_py.offline.recordings.guard import OutputGuard
    from transfusion_py.offline.training.model_folder import find_weights_file

    read = [*paths, *reads.list_set_files(truths), *input_options.reading.files]
    read += list_label_files(input_options.labels)
    if starting:
        read.append(find_weights_file(starting))
    if teacher:
        read += reads.list_model_files(teacher, input_options.parameters)
    return OutputGuard(read, force)


def _plan_inputs(
    paths: list[Path],
    truths: list[str],
    teacher_name: str | None,
    input_options: "InputOptions",
    out: Path,
    guard: "OutputGuard",
    force: bool,
) -> "TrainingInputs":
    from transfusion_py.offline.training.recorded.data import TrainingInputs
    from transfusion_py.offline.training.recorded.recordings import assign_truth
    from transfusion_py.offline.training.recorded.teacher import Teacher

    if teacher_name is None:
        return TrainingInputs(assign_truth(paths, truths), input_options)
    teacher = Teacher(teacher_name, input_options)
    return TrainingInputs(teacher.plan(paths, out, guard, force), input_options, teacher)


def _run(
    request: "TrainingRequest", folder: "ModelFolder", start_name: str, force: bool, began: float
) -> None:
    from transfusion_py.offline.training.run import TrainingRun

    stored = request.find_checkpoint(folder.checkpoint_path, force)
    data = _prepare_data(request, stored, folder)
    state = stored or request.create_checkpoint()
    with TrainingRun(request, state, data, folder, began) as run:
        if state.share_done < 1:
            device = run.trainer.learner.device
            terminal.note(f"Training on {device}, after round {state.rounds_done}.")
        else:
            terminal.note(f"The training ended earlier. For more, use --from {folder.path}.")
        try:
            _train_with_progress(run)
        except KeyboardInterrupt:
            terminal.note("Stopped. The same command goes on from the checkpoint.")
            raise
        card = run.finish(start_name)
    terminal.show(card.build_tables(), card.explain_result())
    print(f"Wrote the model to {folder.path}. Try it with: transfusion model check {folder.path}")


def _prepare_data(
    request: "TrainingRequest", stored: "Checkpoint | None", folder: "ModelFolder"
) -> "TrainingData | None":
    """Label and prepare the recordings, and show what they hold. This makes the first writes."""
    from transfusion_py.offline.training.recorded.data_key import is_version_1
    from transfusion_py.offline.training.request import get_data_key

    new_recipe = request.choose_recipe()  # this also refuses a damaged starting model
    if (inputs := request.inputs) is None:
        return None
    minutes = (stored.recipe if stored else new_recipe).minutes
    # A run that an early release began has already learnt from what would be validation frames.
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


def _train_with_progress(run: "TrainingRun") -> None:
    reported = time.monotonic()
    with terminal.progress_bar("Training") as progress:
        for done, share, loss, score in run.train():
            progress(int(100 * share), 100)
            if score is not None or time.monotonic() - reported > _REPORT_EVERY_S:
                checked = "" if score is None else f", held-out AP {score:.3f}"
                terminal.note(f"Round {done} ({share:.0%}): loss {loss:.3f}{checked}")
                reported = time.monotonic()
