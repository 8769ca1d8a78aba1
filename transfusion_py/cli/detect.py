"""The commands `transfusion detect` and `label`, which run a model on one input or on many."""

from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from transfusion_py.cli import options, terminal
from transfusion_py.errors import OutputError
from transfusion_py.kernels import pausing_garbage_collection

if TYPE_CHECKING:
    from transfusion_py.offline.replay.job import ReplayJob

Inputs = Annotated[
    list[Path],
    typer.Argument(metavar="INPUT...", help="Bags, cloud files or their folder, or a data set."),
]
Jobs = Annotated[
    int | None, typer.Option(min=1, help="Process this many bags at once. -o is then a folder.")
]
Ray = Annotated[
    str | None, typer.Option(metavar="ADDRESS", help="Process the bags on this Ray cluster.")
]


@options.takes_input()
def detect(
    *,
    inputs: Inputs,
    out: Annotated[
        Path,
        typer.Option("-o", "--output", help="X.jsonl, or a bag to write. For many bags, a folder."),
    ],
    model: options.Model = None,
    parse_options: options.OptionParser,
    storage: Annotated[
        options.Storage | None, typer.Option(help="The output bag's format. [default: mcap]")
    ] = None,
    with_input: Annotated[
        bool, typer.Option("--with-input", help="Add clouds, tf and markers to a written bag.")
    ] = False,
    force: options.Force = False,
    jobs: Jobs = None,
    ray: Ray = None,
) -> None:
    """Detect objects in recorded clouds, without ROS."""
    with pausing_garbage_collection():
        from transfusion_py.offline.recordings.inputs import is_one_input
        from transfusion_py.offline.recordings.results import Output
        from transfusion_py.offline.replay.job import ReplayJob

    output = Output(out, storage or "mcap", with_input)
    job = ReplayJob(tuple(inputs), output, model, parse_options())
    if out.suffix.lower() == ".csv":
        terminal.note(
            f"Warning: {out} will be a folder, not a table. For CSV, detect into X.jsonl and run: "
            "transfusion export X.jsonl --format csv -o X.csv"
        )
    if is_one_input(inputs) and (output.is_jsonl or not (jobs or ray)):
        _run_one(job, force, "Detecting")
    else:
        _run_many(job, force, bool(storage or with_input), jobs, ray)


@options.takes_input(without=["track"])
def label(
    *,
    inputs: Inputs,
    out: Annotated[Path, typer.Option("-o", "--output", help="X.jsonl. For many bags, a folder.")],
    model: options.Model = None,
    parse_options: options.OptionParser,
    force: options.Force = False,
    jobs: Jobs = None,
    ray: Ray = None,
) -> None:
    """Label recorded clouds with a model, more exactly than detect.

    The model runs on several transformed copies of each cloud, and every object is tracked forwards
    and backwards in time. After an interruption, the same command resumes where it stopped.
    """
    from transfusion_py.offline.labelling.label_job import LabelJob
    from transfusion_py.offline.recordings.inputs import is_one_input
    from transfusion_py.offline.recordings.results import Output

    job = LabelJob(tuple(inputs), Output(out), model, parse_options())
    if is_one_input(inputs) and job.output.is_jsonl:
        _run_one(job, force, "Labelling")
        print("These boxes are model-labelled. To correct some, see: transfusion export --help")
    elif is_one_input(inputs) and not (jobs or ray):
        raise OutputError(
            f"Labels are written as JSON Lines, so -o must end in .jsonl, but it is {out}. "
            "For other formats, run transfusion export on that file."
        )
    else:
        _run_many(job, force, False, jobs, ray)


def _run_one(job: "ReplayJob", force: bool, title: str) -> None:
    with job.guard_inputs(force) as guard, terminal.progress_bar(title) as progress:
        record = replace(job, output=guard.check_results(job.output)).run(progress)
    terminal.show_run(str(job.output.path), record)


def _run_many(
    job: "ReplayJob", force: bool, as_bags: bool, jobs: int | None, ray: str | None
) -> None:
    """Run the job for each of its inputs, locally or on a Ray cluster. Exit if any has failed."""
    from transfusion_py.offline.replay import fleet

    if job.output.is_jsonl:
        raise OutputError(
            f"These inputs are separate recordings, so -o must be a folder, not {job.output.path}."
        )
    with job.guard_inputs(force) as guard, terminal.progress_bar("Bags") as progress:
        todo, settled = fleet.plan_jobs(job, as_bags, guard, force)
        failures, total = [], len(todo) + len(settled)
        running = (
            fleet.run_on_ray(todo, ray) if ray and todo else fleet.run_on_processes(todo, jobs or 1)
        )
        for done, outcome in enumerate(chain(settled, running), 1):
            (source,), target = outcome.job.inputs, outcome.job.output.path
            for level, text in outcome.messages:
                terminal.note_at(level, f"{source}: {text}")
            if outcome.was_finished:
                print(f"{target}: finished earlier")
            elif outcome.record:
                terminal.show_run(str(target), {**outcome.record, "timings": {}})
            else:
                failures.append(f"  {source}: {outcome.error}")
            progress(done, total)
    if failures:
        terminal.note(f"Error: {len(failures)} of {total} inputs failed.")
        terminal.note("\n".join(sorted(failures)))
        raise typer.Exit(terminal.BAD_INPUT)
