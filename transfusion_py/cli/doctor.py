"""`transfusion doctor`."""

from pathlib import Path
from typing import Annotated

import typer

from transfusion_py.cli import options, terminal


def doctor(
    path: Annotated[
        Path | None, typer.Argument(metavar="[INPUT]", help="A bag, cloud files or a data set.")
    ] = None,
    topic: options.Topic = None,
    tf_topics: options.TfTopics = None,
    columns: options.Columns = None,
    stamps: options.Stamps = None,
    poses: options.Poses = None,
    model: options.Model = None,
) -> None:
    """Check this machine, and an input. Ends with the command that will work."""
    from transfusion_py.offline.checks.machine import check_machine

    print("Machine")
    healthy = terminal.show_checks(check_machine(model))
    if not healthy:
        raise typer.Exit(terminal.CHECK_FAILED)
    if path is None:
        print("\nTry:\n  transfusion simulate -o drive && transfusion detect drive -o drive.jsonl")
        return
    from transfusion_py.offline.checks.input_checks import Examination

    print(f"\n{path}")
    examination = Examination(path, options.reading(topic, tf_topics, columns, stamps, poses))
    if not terminal.show_checks(examination.checks()):
        raise typer.Exit(terminal.CHECK_FAILED)
    print(f"\nRun:\n  {examination.command(model)}")
