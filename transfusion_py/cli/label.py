"""The command `transfusion label`."""

from dataclasses import replace
from pathlib import Path
from typing import Annotated

import typer

from transfusion_py.cli import options, terminal
from transfusion_py.cli.many_inputs import run_many
from transfusion_py.errors import OutputError


@options.takes_input(without=["track"])
def label(
    *,
    inputs: Annotated[
        list[Path],
        typer.Argument(
            metavar="INPUT...", help="Bags, cloud files or their folder, or a data set."
        ),
    ],
    out: Annotated[
        Path,
        typer.Option("-o", "--output", help="X.jsonl. For many bags, a folder."),
    ],
    model: options.Model = None,
    parse_options: options.OptionParser,
    force: options.Force = False,
    jobs: Annotated[
        int | None, typer.Option(min=1, help="Process this many bags at once. -o is then a folder.")
    ] = None,
    ray: Annotated[
        str | None, typer.Option(metavar="ADDRESS", help="Process the bags on this Ray cluster.")
    ] = None,
) -> None:
    """Label recorded clouds with a model, more exactly than detect.

    The model runs on several transformed copies of each cloud, and every object is tracked forwards
    and backwards in time. After an interruption, the same command resumes where it stopped.
    """
    from transfusion_py.cli import reads
    from transfusion_py.offline.labelling.label_job import LabelJob
    from transfusion_py.offline.outputs import OutputGuard
    from transfusion_py.offline.recordings.inputs import is_one_input
    from transfusion_py.offline.recordings.results import Output
    from transfusion_py.offline.replay.plan import plan_jobs

    job = LabelJob(tuple(inputs), Output(out), model, parse_options())
    read = [*inputs, *job.options.files]
    read += reads.list_model_files(model, job.options.parameters)
    with OutputGuard(read, force) as guard:
        if is_one_input(inputs) and job.output.is_jsonl:
            job = replace(job, output=guard.check_results(job.output))
            with terminal.progress_bar("Labelling") as progress:
                record = job.run(progress)
            terminal.show_run(str(out), record)
            print("These boxes are model-labelled. To correct some, see: transfusion export --help")
        elif is_one_input(inputs) and not (jobs or ray):
            raise OutputError(
                f"Labels are written as JSON Lines, so -o must end in .jsonl, but it is {out}. "
                "For other formats, run transfusion export on that file."
            )
        elif job.output.is_jsonl:
            raise OutputError(
                f"These inputs are separate recordings, so -o must be a folder, not {out}."
            )
        else:
            run_many(*plan_jobs(job, False, guard, force), jobs or 1, ray)
