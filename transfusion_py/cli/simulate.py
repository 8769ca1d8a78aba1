"""The command `transfusion simulate`."""

from pathlib import Path
from typing import Annotated

import typer

from transfusion_py.cli import options, terminal
from transfusion_py.errors import OutputError


def simulate(
    out: Annotated[
        Path, typer.Option("-o", "--output", help="The bag. OUT.truth.jsonl goes beside it.")
    ],
    frames: Annotated[int, typer.Option(min=1, help="The number of sweeps, at 10 Hz.")] = 30,
    seed: Annotated[int, typer.Option(min=0, help="Chooses the street and its traffic.")] = 0,
    beams: Annotated[int, typer.Option(min=4, max=256, help="The lidar's number of beams.")] = 64,
    height: Annotated[
        float,
        typer.Option(
            min=0.3, max=10, callback=options.require_finite, help="The lidar's height in metres."
        ),
    ] = 1.9,
    pitch: Annotated[
        float,
        typer.Option(
            min=-60,
            max=60,
            callback=options.require_finite,
            help="Tilts the lidar down by this many degrees. The clouds stay in base_link.",
        ),
    ] = 0.0,
    speed: Annotated[
        float | None,
        typer.Option(
            min=0,
            max=40,
            callback=options.require_finite,
            metavar="M_PER_S",
            help="A constant speed. 0 is a fixed sensor at a junction.",
            show_default="moves with the traffic",
        ),
    ] = None,
    storage: Annotated[
        options.Storage, typer.Option(help="The bag's format.")
    ] = options.Storage.mcap,
    force: options.Force = False,
) -> None:
    """Record a simulated drive: clouds, /tf and ground truth."""
    from transfusion_py.offline.outputs import OutputGuard
    from transfusion_py.offline.recordings.bags.reader import METADATA_FILE
    from transfusion_py.offline.recordings.results import is_jsonl
    from transfusion_py.offline.simulation.lidar import build_standard_rig
    from transfusion_py.offline.simulation.recorder import (
        get_truth_path,
        record_drive,
    )

    if is_jsonl(out):
        raise OutputError(f"A drive is a bag, so -o must name a folder, not {out}.")
    with OutputGuard([], force) as guard, terminal.progress_bar("Simulating") as progress:
        bag = guard.check_folder(out, METADATA_FILE)
        guard.check_listed(get_truth_path(bag), bag)
        rig = build_standard_rig(beams, height, pitch)
        drive = record_drive(bag, rig, frames, seed, storage.value, speed)
        for done, _ in enumerate(drive, 1):
            progress(done, frames)
    print(f"{out}: {frames} frames, with their truth in {get_truth_path(bag).name}")
