"""`transfusion view`."""

from pathlib import Path
from typing import Annotated

import typer

from transfusion_py.cli import options, terminal


def view(
    path: Annotated[
        Path, typer.Argument(metavar="INPUT", help="A bag, cloud files or a data set.")
    ],
    detections: Annotated[
        list[str] | None,
        typer.Option(metavar="D", help="Boxes to show. Repeatable. [default: detect on the fly]"),
    ] = None,
    truth: Annotated[str | None, typer.Option(metavar="T", help="True boxes to show.")] = None,
    save: Annotated[
        Path | None,
        typer.Option(metavar="F.rrd", help="Write a Rerun recording. Needs no display."),
    ] = None,
    out: Annotated[
        Path | None,
        typer.Option(
            "-o", "--output", metavar="F.png", help="Draw one frame from above. Needs no Rerun."
        ),
    ] = None,
    frame: Annotated[int, typer.Option(min=0, help="The frame for -o, from 0.")] = 0,
    reach: Annotated[
        float,
        typer.Option(
            min=1, max=1000, callback=options.finite, help="Metres ahead and behind, for -o."
        ),
    ] = 55.0,
    min_score: Annotated[
        float,
        typer.Option(min=0, max=1, callback=options.finite, help="Hide boxes that score less."),
    ] = 0.0,
    model: options.Model = None,
    params: options.ParamFiles = None,
    assignments: options.Assignments = None,
    mount: options.Mount = None,
    topic: options.Topic = None,
) -> None:
    """Play clouds and boxes in 3D in Rerun, or draw one frame as a picture."""
    options.check_suffix(save, ".rrd")
    options.check_suffix(out, ".png")
    from transfusion_py.offline.recordings.inputs import open_source
    from transfusion_py.offline.viewing.scenes import Scenes

    given = options.parameters(params, assignments, mount)
    with open_source([path], topic) as source:
        scenes = Scenes(source, detections or [], truth, model, given, min_score)
        if out:
            from transfusion_py.offline.viewing.picture import draw

            draw(scenes.one(frame), reach, out)
            print(f"Wrote {out}.")
        if save or not out:
            from transfusion_py.offline.viewing.rerun_player import play

            with terminal.progress_bar("Playing") as progress:
                play(scenes.all(), save, lambda done: progress(done, source.count))
            if save:
                print(f"Wrote {save}. Open it with: rerun {save}")
