"""`transfusion simulate`."""

from pathlib import Path
from typing import Annotated

import typer

from transfusion_py.cli import options, terminal
from transfusion_py.errors import OutputError


def simulate(
    out: Annotated[
        Path, typer.Option("-o", "--output", help="The bag. OUT.truth.jsonl goes beside it.")
    ],
    frames: Annotated[int, typer.Option(min=1, help="Sweeps, at 10 Hz.")] = 30,
    seed: Annotated[int, typer.Option(min=0, help="Picks the street.")] = 0,
    beams: Annotated[int, typer.Option(min=4, max=256, help="Of the lidar.")] = 64,
    height: Annotated[
        float,
        typer.Option(min=0.3, max=10, callback=options.finite, help="Of the lidar, in metres."),
    ] = 1.9,
    storage: Annotated[
        options.Storage, typer.Option(help="The bag's format.")
    ] = options.Storage.mcap,
    force: options.Force = False,
) -> None:
    """Record a drive down a simulated street: clouds, /tf and truth."""
    from transfusion_py.offline.recordings.guard import OutputGuard
    from transfusion_py.offline.recordings.outputs import is_jsonl
    from transfusion_py.offline.simulation.lidar import standard_rig
    from transfusion_py.offline.simulation.recorder import DRIVE, TRUTH, record_drive, truth_path

    if is_jsonl(out):
        raise OutputError(f"A drive is a bag, so -o must name a folder, not {out}.")
    guard = OutputGuard([], force)
    bag = guard.check(out, DRIVE)
    guard.check(truth_path(bag), TRUTH)
    with terminal.progress_bar("Simulating") as progress:
        drive = record_drive(bag, standard_rig(beams, height), frames, seed, storage.value)
        for done, _ in enumerate(drive, 1):
            progress(done, frames)
    print(f"{out}: {frames} frames, with their truth in {truth_path(bag).name}")
