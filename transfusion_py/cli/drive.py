"""The commands `transfusion simulate` and `drive`, which record a drive and play one to a node."""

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
        float, typer.Option(min=0.3, max=10, help="The lidar's height in metres.")
    ] = 1.9,
    pitch: Annotated[
        float,
        typer.Option(
            min=-60,
            max=60,
            help="Tilts the lidar down by this many degrees. The clouds stay in base_link.",
        ),
    ] = 0.0,
    speed: Annotated[
        float | None,
        typer.Option(
            min=0,
            max=40,
            metavar="M_PER_S",
            help="A constant speed. 0 is a fixed sensor at a junction.",
            show_default="moves with the traffic",
        ),
    ] = None,
    storage: Annotated[options.Storage, typer.Option(help="The bag's format.")] = "mcap",
    force: options.Force = False,
) -> None:
    """Record a simulated drive: clouds, /tf and ground truth."""
    options.check_numbers({"height": height, "pitch": pitch, "speed": speed})
    from transfusion_py.offline.outputs import OutputGuard
    from transfusion_py.offline.recordings.bags.reader import METADATA_FILE
    from transfusion_py.offline.recordings.jsonl import is_jsonl
    from transfusion_py.offline.simulation.lidar import build_standard_rig
    from transfusion_py.offline.simulation.recorder import get_truth_path, record_drive

    if is_jsonl(out):
        raise OutputError(f"A drive is a bag, so -o must name a folder, not {out}.")
    with OutputGuard([], force) as guard, terminal.progress_bar("Simulating") as progress:
        bag = guard.check_folder(out, METADATA_FILE)
        guard.check_listed(get_truth_path(bag), bag)
        rig = build_standard_rig(beams, height, pitch)
        drive = record_drive(bag, rig, frames, seed, storage, speed)
        for done, _ in enumerate(drive, 1):
            progress(done, frames)
    print(f"{out}: {frames} frames, with their truth in {get_truth_path(bag).name}")


@options.takes_input(without=[*options.PARAMETERS, *options.PERTURBATIONS])
def drive(
    *,
    bag: Annotated[Path, typer.Argument(help="The recording to play.")],
    out: Annotated[
        list[Path] | None,
        typer.Option(
            "-o",
            "--output",
            metavar="PATH",
            help="X.jsonl or a bag: one for each output topic, or one bag for all.",
        ),
    ] = None,
    parse_options: options.OptionParser,
    input_topic: Annotated[
        list[str] | None,
        typer.Option(
            metavar="TOPIC",
            help="The node's cloud topic. Repeatable. [default: /sensing/lidar/pointcloud]",
        ),
    ] = None,
    output_topic: Annotated[
        list[str] | None,
        typer.Option(
            metavar="TOPIC",
            help="A node's objects topic. Repeat it to record two nodes. [default: /objects]",
        ),
    ] = None,
    timeout: Annotated[float, typer.Option(min=0, help="Seconds to wait for each answer.")] = 10.0,
    wait: Annotated[
        float, typer.Option(min=0, help="Seconds to wait for the nodes to appear.")
    ] = 60.0,
    resend: Annotated[
        int, typer.Option(min=0, help="How many times to resend an unanswered cloud.")
    ] = 0,
    rate: Annotated[
        float | None,
        typer.Option(min=0, help="The maximum playback speed. 1 is the speed of the recording."),
    ] = None,
    storage: Annotated[options.Storage, typer.Option(help="The output bag's format.")] = "mcap",
    force: options.Force = False,
) -> None:
    """Play clouds to a running node, and record its objects.

    The node may be ours or the C++ one. Each cloud waits for the answer to the last.
    """
    from transfusion_py.offline.outputs import OutputGuard
    from transfusion_py.offline.recordings.results import CLOUD_TOPIC, OBJECTS_TOPIC, Output
    from transfusion_py.ros.installed import require_ros

    require_ros()
    from transfusion_py.offline.replay import playback

    plan = playback.DriveOptions(
        inputs=[bag],
        options=parse_options(),
        input_topics=input_topic or [CLOUD_TOPIC],
        output_topics=output_topic or [OBJECTS_TOPIC],
        outputs=[Output(path, storage) for path in out or ()],
        timeout_s=timeout,
        wait_s=wait,
        resends=resend,
        rate=rate,
    )
    with (
        OutputGuard([bag, *plan.options.files], force) as guard,
        terminal.progress_bar("Driving") as progress,
    ):
        results = playback.drive(plan, guard, progress)
    for name, result in results.items():
        terminal.show_run(name, result)
