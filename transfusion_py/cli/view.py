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
    track: options.Track = False,
    model: options.Model = None,
    params: options.ParamFiles = None,
    assignments: options.Assignments = None,
    mount: options.Mount = None,
    topic: options.Topic = None,
    tf_topics: options.TfTopics = None,
    columns: options.Columns = None,
    stamps: options.Stamps = None,
    poses: options.Poses = None,
) -> None:
    """Play clouds and boxes in 3D in Rerun, or draw one frame as a picture."""
    options.check_suffix(save, ".rrd")
    options.check_suffix(out, ".png")
    if track and detections:
        raise typer.BadParameter(
            "--track follows what the model detects, but --detections shows stored boxes. "
            "Leave one out. `detect --track` stores tracks."
        )
    from transfusion_py.cli import reads
    from transfusion_py.offline.recordings.guard import OutputGuard
    from transfusion_py.offline.recordings.inputs import open_source
    from transfusion_py.offline.viewing.picture import PICTURE, write_picture
    from transfusion_py.offline.viewing.rerun_player import RERUN_FILE, play_in_rerun
    from transfusion_py.offline.viewing.scenes import Scenes

    given, stored = options.parameters(params, assignments, mount, track=track), detections or []
    guard = OutputGuard([path, *(params or ()), *reads.of_sets([*stored, truth])])
    for output, kind in ((out, PICTURE), (save, RERUN_FILE)):
        if output:
            guard.check(output, kind)
    with open_source([path], options.reading(topic, tf_topics, columns, stamps, poses)) as source:
        scenes = Scenes(source, stored, truth, model, given, min_score)
        if out:
            scene = scenes.one(frame)
            facts = {**scenes.facts(), "Input": f"{path.resolve().name}, frame {frame}"}
            facts["Shown"] = f"scores of {min_score:g} and more" if min_score else "all boxes"
            write_picture(scene, reach, facts, out)
            print(f"Wrote {out}.")
        if save or not out:
            with terminal.progress_bar("Playing") as progress:
                play_in_rerun(scenes.all(), save, lambda done: progress(done, source.count))
            if save:
                print(f"Wrote {save}. Open it with: rerun {save}")
