"""The command `transfusion detect`."""

from dataclasses import replace
from pathlib import Path
from typing import Annotated

import typer

from transfusion_py.cli import options, terminal
from transfusion_py.cli.many_inputs import run_many
from transfusion_py.errors import OutputError


@options.takes_input()
def detect(
    *,
    inputs: Annotated[
        list[Path],
        typer.Argument(
            metavar="INPUT...", help="Bags, cloud files or their folder, or a data set."
        ),
    ],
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
    jobs: Annotated[
        int | None, typer.Option(min=1, help="Process this many bags at once. -o is then a folder.")
    ] = None,
    ray: Annotated[
        str | None, typer.Option(metavar="ADDRESS", help="Process the bags on this Ray cluster.")
    ] = None,
) -> None:
    """Detect objects in recorded clouds, without ROS."""
    from transfusion_py.cli import reads
    from transfusion_py.offline.outputs import OutputGuard
    from transfusion_py.offline.recordings.inputs import is_one_input
    from transfusion_py.offline.recordings.results import Output
    from transfusion_py.offline.replay.job import ReplayJob, run
    from transfusion_py.offline.replay.plan import plan_jobs

    job = ReplayJob(
        tuple(inputs),
        Output(out, (storage or options.Storage.mcap).value, with_input),
        model,
        parse_options(),
    )
    read = [*inputs, *job.options.files]
    read += reads.list_model_files(model, job.options.parameters)
    if out.suffix.lower() == ".csv":
        terminal.note(
            f"Warning: {out} will be a folder, not a table. For CSV, detect into X.jsonl and run: "
            "transfusion export X.jsonl --format csv -o X.csv"
        )
    with OutputGuard(read, force) as guard:
        if is_one_input(inputs) and (job.output.is_jsonl or not (jobs or ray)):
            job = replace(job, output=guard.check_results(job.output))
            with terminal.progress_bar("Detecting") as progress:
                record = run(job, progress)
            terminal.show_run(str(out), record)
        elif job.output.is_jsonl:
            raise OutputError(
                f"These inputs are separate recordings, so -o must be a folder, not {out}."
            )
        else:
            todo, settled = plan_jobs(job, bool(storage or with_input), guard, force)
            run_many(todo, settled, jobs or 1, ray)
