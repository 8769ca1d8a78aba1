"""`transfusion train`."""

import time
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from transfusion_py.cli import options, terminal
from transfusion_py.errors import SetupError

if TYPE_CHECKING:
    from transfusion_py.offline.recordings.guard import OutputGuard
    from transfusion_py.offline.training.recorded.data import Data
    from transfusion_py.offline.training.recorded.recordings import InputOptions
    from transfusion_py.offline.training.run import Request, Run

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
            min=0.01, callback=options.finite, help="For the whole run. [default: 30 with --data]"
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
    force: options.Force = False,
) -> None:
    """Train the small network on your own recordings, or on simulated streets."""
    began = time.monotonic()
    from transfusion_py.cli import reads
    from transfusion_py.offline.evaluation.labels import list_label_files
    from transfusion_py.offline.recordings.guard import OutputGuard
    from transfusion_py.offline.replay.selection import TimeWindow
    from transfusion_py.offline.training import model_folder
    from transfusion_py.offline.training.recipe import FINE_TUNING
    from transfusion_py.offline.training.recorded.recordings import InputOptions

    how = InputOptions(
        options.parameters(params, assignments, mount),
        options.reading(topic, tf_topics, columns, stamps, poses),
        TimeWindow(start, duration, stride),
        tuple(perturb or ()),
        seed or 0,
        tuple(labels or ()),
    )
    if truth and teacher:
        raise typer.BadParameter("Give --truth or --teacher, not both.")
    if not inputs and (truth or teacher or how != InputOptions(seed=how.seed)):
        raise typer.BadParameter("These options are about recordings. Name one with --data.")
    start_name = start_from or ("builtin" if inputs else "none")
    starting = model_folder.starting_folder(start_name)

    read = [
        *(inputs or ()),
        *how.reading.files,
        *(params or ()),
        *reads.of_sets(truth or ()),
        *list_label_files(how.labels),
    ]
    if starting:
        read.append(model_folder.weights_file_in(starting))
    if teacher:
        read += reads.of_model(teacher, how.parameters)
    guard = OutputGuard(read, force)
    model_folder.check_folder(out, guard)

    data = None
    if inputs:
        budget = minutes if minutes or rounds else FINE_TUNING.minutes
        data = _gather(inputs, truth or [], teacher, how, out, budget, force)
    try:
        from transfusion_py.offline.training.run import Request
    except ImportError as error:
        raise SetupError(
            f"Training needs {error.name}. Install it with: pip install 'transfusion_py[train]'"
        ) from error
    request = Request(out, starting, data, rounds, minutes, seed, threads, began)
    _run(request, start_name, guard, force)


def _gather(
    inputs: list[Path],
    truth: list[str],
    teacher: str | None,
    how: "InputOptions",
    out: Path,
    minutes: float | None,
    force: bool,
) -> "Data":
    from transfusion_py.offline.training.recorded.data import Data, model_labelled
    from transfusion_py.offline.training.recorded.recordings import with_truth

    if len({path.resolve() for path in inputs}) < len(inputs):
        raise typer.BadParameter("An input is given twice, and would be held out against itself.")
    if teacher:
        with terminal.progress_bar("Labelling") as progress:
            recordings = model_labelled(inputs, teacher, how, out, minutes, force, progress)
    else:
        recordings = with_truth(inputs, truth)
    with terminal.progress_bar("Preparing") as progress:
        data = Data.of(recordings, how, out, minutes, progress)
    terminal.show([data.survey.table()], [*data.survey.lines(data.split), ""])
    return data


def _run(request: "Request", start_name: str, guard: "OutputGuard", force: bool) -> None:
    from transfusion_py.offline.training.card import Card
    from transfusion_py.offline.training.run import Run, checkpoint_for

    state = checkpoint_for(request, guard, force)
    with Run(request, state) as run:
        if state.share_done < 1:
            device = run.trainer.learner.device
            terminal.note(f"Training on {device}, after round {state.rounds_done}.")
        else:
            terminal.note(f"The training ended earlier. For more, use --from {request.out}.")
        try:
            _learn(run)
        except KeyboardInterrupt:
            terminal.note("Stopped. The same command goes on from the checkpoint.")
            raise
        changes = run.finish()
    card = Card(
        start_name, state.recipe, state.rounds_done, state.seconds_used, request.data, changes
    )
    card.write(request.out)
    terminal.show(card.tables(), card.lines())
    print(f"Wrote the model to {request.out}. Try it with: transfusion model check {request.out}")


def _learn(run: "Run") -> None:
    reported = time.monotonic()
    with terminal.progress_bar("Training") as progress:
        for done, share, loss, score in run.learn():
            progress(int(100 * share), 100)
            if score is not None or time.monotonic() - reported > _REPORT_EVERY_S:
                checked = "" if score is None else f", held-out AP {score:.3f}"
                terminal.note(f"Round {done} ({share:.0%}): loss {loss:.3f}{checked}")
                reported = time.monotonic()
