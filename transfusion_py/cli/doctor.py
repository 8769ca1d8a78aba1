"""The command `transfusion doctor`."""

from collections.abc import Iterable
from itertools import tee
from pathlib import Path
from typing import Annotated

import typer

from transfusion_py.cli import options, terminal
from transfusion_py.offline.checks.check import WARN, Check


@options.takes_input(without=[*options.PARAMETERS, *options.WINDOW, *options.PERTURBATIONS])
def doctor(
    *,
    path: Annotated[
        Path | None, typer.Argument(metavar="[INPUT]", help="A bag, cloud files or a data set.")
    ] = None,
    parse_options: options.OptionParser,
    model: options.Model = None,
) -> None:
    """Check this machine and your recordings."""
    from transfusion_py.offline.checks.machine import check_machine

    print("Machine")
    machine_checks = _show_or_exit(check_machine(model))
    # These need libraries that the machine's checks have only now shown to be there.
    from transfusion_py.offline.checks.detect_command import DetectCommand, find_unused_name
    from transfusion_py.offline.checks.input_checks import InputChecker
    from transfusion_py.offline.checks.trial_run import collect_warnings

    if path is None:
        command = DetectCommand(Path(find_unused_name("drive")), model=model)
        command.name_provider(machine_checks)
        print(f"\nTry:\n  transfusion simulate -o {command.path} && {command.format()}")
        return

    print(f"\n{path}")
    command = DetectCommand(path, parse_options().reading, model)
    with collect_warnings():  # the trial run repeats each warning, and reports it as a check
        input_checks = _show_or_exit(InputChecker(command).run())
    command.name_provider(machine_checks)
    if any(check.level == WARN for check in input_checks):
        print("\nNo option cures what is marked `warn`. Mend that, and run the doctor again.")
        print(f"Until then, these are the best options for `detect`: {command.format_options()}")
    else:
        print(f"\nRun:\n  {command.format()}")


def _show_or_exit(checks: Iterable[Check]) -> list[Check]:
    """Print each check as it is done, and return them all. Exit if one has failed."""
    to_show, to_keep = tee(checks)
    if not terminal.show_checks(to_show):
        raise typer.Exit(terminal.CHECK_FAILED)
    return list(to_keep)
