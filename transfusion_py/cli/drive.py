"""The command `transfusion drive`."""

from pathlib import Path
from typing import Annotated

import typer

from transfusion_py.cli import options, terminal


@options.takes_input(without=[*options.PARAMETERS, *options.PERTURBATIONS])
def drive(
    *,
    bag: Annotated[Path, typer.Argument(help="The recording to play.")],
    out: Annotated[
        list[Path] | None,
        typer.Option(
            "-o",
            "--output",
            help="X.jsonl or a bag: one for each output topic, or one bag for all.",
        ),
    ] = None,
    parse_options: options.OptionParser,
    input_topic: Annotated[
        list[str] | None,
        typer.Option(
            help="The node's cloud topic. Repeatable. [default: /sensing/lidar/pointcloud]"
        ),
    ] = None,
    output_topic: Annotated[
        list[str] | None,
        typer.Option(
            help="A node's objects topic. Repeat it to record two nodes. [default: /objects]"
        ),
    ] = None,
    timeout: Annotated[
        float,
        typer.Option(
            min=0, callback=options.require_finite, help="Seconds to wait for each answer."
        ),
    ] = 10.0,
    wait: Annotated[
        float,
        typer.Option(
            min=0, callback=options.require_finite, help="Seconds to wait for the nodes to appear."
        ),
    ] = 60.0,
    resend: Annotated[
        int, typer.Option(min=0, help="How many times to resend an unanswered cloud.")
    ] = 0,
    rate: Annotated[
        float | None,
        typer.Option(
            min=0,
            callback=options.require_finite,
            help="The maximum playback speed. 1 is the speed of the recording.",
        ),
    ] = None,
    storage: Annotated[
        options.Storage, typer.Option(help="The output bag's format.")
    ] = options.Storage.mcap,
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
        outputs=[Output(path, storage.value) for path in out or ()],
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
