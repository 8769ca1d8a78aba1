"""Runs one job for each of many inputs, and reports how each has ended."""

from itertools import chain
from typing import TYPE_CHECKING

import typer

from transfusion_py.cli import terminal

if TYPE_CHECKING:
    from transfusion_py.offline.replay.job import ReplayJob
    from transfusion_py.offline.replay.plan import JobOutcome


def run_many(
    todo: list["ReplayJob"], settled: list["JobOutcome"], workers: int, address: str | None
) -> None:
    """Run the jobs on local workers or on the Ray cluster at `address`. Exit if any has failed.

    `settled` holds the jobs that need no run, because they finished earlier or were refused.
    """
    from transfusion_py.offline.replay import fleet

    running = (
        fleet.run_on_ray(todo, address)
        if address and todo
        else fleet.run_on_processes(todo, workers)
    )
    failures, total = [], len(todo) + len(settled)
    with terminal.progress_bar("Bags") as progress:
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
