"""The command `transfusion doctor`."""

from itertools import tee
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from transfusion_py.cli import options, terminal
from transfusion_py.errors import InputError
from transfusion_py.offline.checks import FAIL, WARN, Check

if TYPE_CHECKING:
    from transfusion_py.offline.checks.input_checks import DetectCommand


@options.takes_input(without=[*options.PARAMETERS, *options.WINDOW, *options.PERTURBATIONS])
def doctor(
    *,
    paths: Annotated[
        list[Path] | None,
        typer.Argument(metavar="[INPUT]...", help="Bags, cloud files or data sets."),
    ] = None,
    parse_options: options.OptionParser,
    model: options.Model = None,
) -> None:
    """Check this machine and your recordings."""
    from transfusion_py.offline.checks.machine import check_machine

    print("Machine")
    if not terminal.show_checks(check_machine(model)):
        raise typer.Exit(terminal.CHECK_FAILED)
    # These need libraries that the machine's checks have only now shown to be there.
    from transfusion_py.offline.checks.input_checks import DetectCommand, find_unused_name
    from transfusion_py.offline.recordings.inputs import is_one_input

    reading = parse_options().reading
    if not paths:
        command = DetectCommand([Path(find_unused_name("drive"))], reading, model)
        print(f"\nTry:\n  transfusion simulate -o {command.paths[0]} && {command.format()}")
        return
    inputs = [paths] if is_one_input(paths) else [[path] for path in paths]
    passed = [_examine(DetectCommand(one, reading, model), len(inputs) > 1) for one in inputs]
    if not all(passed):
        raise typer.Exit(terminal.CHECK_FAILED)


def _examine(command: "DetectCommand", is_one_of_many: bool) -> bool:
    """Print one input's checks and its command. Return whether none has failed."""
    from transfusion_py.offline.checks.input_checks import check_input

    print(f"\n{command.paths[0]}")
    to_show, to_keep = tee(check_input(command))
    try:
        if not terminal.show_checks(to_show):
            return False
    except InputError as error:
        if not is_one_of_many:
            raise
        return terminal.show_checks([Check(FAIL, "input", str(error))])
    if any(check.level == WARN for check in to_keep):
        print("\nNo option cures what is marked `warn`. Mend that, and run the doctor again.")
    else:
        print(f"\nRun:\n  {command.format()}")
    return True
