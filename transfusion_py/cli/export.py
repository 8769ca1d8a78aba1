"""The command `transfusion export`."""

import shlex
from collections import Counter
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from transfusion_py.cli import options, terminal

if TYPE_CHECKING:
    from transfusion_py.geometry.boxes import BoxesAtStamp


@options.takes_input(without=["track", *options.PERTURBATIONS])
def export(
    *,
    boxes: Annotated[
        str,
        typer.Argument(help="Labels, detections or ground truth, in any form that evaluate takes."),
    ],
    out: Annotated[Path, typer.Option("-o", "--output", help="The folder to write, or X.csv.")],
    export_format: Annotated[
        Literal["sustech", "openpcdet", "labelcloud", "csv", "tracks"],
        typer.Option(
            "--format", help="A labelling tool's folder, or a table of boxes or of tracks."
        ),
    ],
    pick: Annotated[
        int | None,
        typer.Option(min=1, metavar="N", help="Keep the N frames that are most worth correcting."),
    ] = None,
    min_score: Annotated[
        float, typer.Option(min=0, max=1, help="Leave out boxes below this score.")
    ] = 0.0,
    clouds: options.Clouds = None,
    parse_options: options.OptionParser,
    force: options.Force = False,
) -> None:
    """Write boxes for a labelling tool, or as a table."""
    from transfusion_py.offline.labelling.export_job import ExportJob
    from transfusion_py.offline.outputs import OutputGuard
    from transfusion_py.offline.recordings.detection_sets import list_set_files, split_topic
    from transfusion_py.offline.recordings.label_tools.export_notes import (
        CHECKED_FILE,
        SETTINGS_FILE,
    )
    from transfusion_py.offline.recordings.label_tools.tool_folder import TOOLS
    from transfusion_py.offline.replay.options import InputOptions

    job = ExportJob(boxes, pick, min_score, clouds, parse_options())
    if is_table := export_format == "csv":
        options.check_suffix(out, ".csv")
        if clouds or job.options != InputOptions():
            raise typer.BadParameter(
                "csv writes the boxes as they are stored, and reads no clouds. Leave out --clouds, "
                "--mount, -p and the other options for clouds.",
                param_hint="--format",
            )
    if export_format == "tracks":
        options.check_suffix(out, ".csv")
        if pick or replace(job.options, reading=InputOptions().reading) != InputOptions():
            raise typer.BadParameter(
                "tracks sums up whole tracks, with the mount of their run. Leave out --pick, "
                "--mount, -p and the options that select frames.",
                param_hint="--format",
            )
    read = [*list_set_files([boxes]), *job.options.files]
    with OutputGuard([*read, split_topic(clouds)[0]] if clouds else read, force) as guard:
        if export_format == "tracks":
            labels = Counter(row.label for row in job.write_tracks(guard.check_recorded(out)))
            print(f"{out}: {terminal.format_counts(dict(labels.most_common()), 'road users')}")
            return
        if is_table:
            print(_summarize(out, job.write_table(guard.check_recorded(out))))
            return
        tool, target = TOOLS[export_format], guard.check_folder(out, SETTINGS_FILE)
        with terminal.progress_bar("Exporting") as progress:
            frames = job.write_folder(target, tool, progress)
    print(_summarize(out, frames))
    print(f"For {tool.title}: {tool.how_to_open.format(folder=shlex.quote(str(target)))}")
    if any(frame.labelled_by == "model" for frame in frames):
        print(
            "A frame stays model-labelled until you change a box in it, or confirm it in "
            f"{out / CHECKED_FILE}."
        )


def _summarize(out: Path, frames: list["BoxesAtStamp"]) -> str:
    objects = sum(len(frame.boxes) for frame in frames)
    doubtful = sum(int(frame.boxes.doubtful.sum()) for frame in frames)
    return f"{out}: {len(frames)} frames, {objects} objects" + (
        f" ({doubtful} doubtful)" if doubtful else ""
    )
