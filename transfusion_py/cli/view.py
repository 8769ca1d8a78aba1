"""The command `transfusion view`."""

from collections.abc import Generator, Iterable
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from transfusion_py.cli import options, terminal

if TYPE_CHECKING:
    from transfusion_py.offline.recordings.source import CloudSource
    from transfusion_py.offline.reports.scenes import ShownFrame


@options.takes_input()
def view(
    *,
    path: Annotated[
        Path,
        typer.Argument(
            metavar="INPUT", help="A bag, cloud files, a data set, or the X.jsonl of detect."
        ),
    ],
    detections: Annotated[
        list[str] | None,
        typer.Option(metavar="D", help="Boxes to show. Repeatable. [default: detect on the fly]"),
    ] = None,
    truth: Annotated[str | None, typer.Option(metavar="T", help="True boxes to show.")] = None,
    clouds: options.Clouds = None,
    save: Annotated[
        Path | None,
        typer.Option(metavar="F.rrd", help="Write a Rerun recording. Needs no display."),
    ] = None,
    out: Annotated[
        Path | None,
        typer.Option(
            "-o",
            "--output",
            metavar="F.png|F.gif",
            help="Draw one frame from above, or an animation. Needs no Rerun.",
        ),
    ] = None,
    frame: Annotated[int, typer.Option(min=0, help="The frame for -o F.png, from 0.")] = 0,
    reach: Annotated[
        float,
        typer.Option(
            min=1, max=1000, help="How many metres ahead and behind the image of -o shows."
        ),
    ] = 55.0,
    min_score: Annotated[
        float, typer.Option(min=0, max=1, help="Hide boxes below this score.")
    ] = 0.0,
    parse_options: options.OptionParser,
    model: options.Model = None,
) -> None:
    """Show clouds and boxes: in 3D, as a picture or as an animation."""
    options.check_suffix(save, ".rrd")
    if out and out.suffix.lower() not in (".png", ".gif"):
        raise typer.BadParameter(f"{out} must end in .png, or in .gif for an animation.")
    is_animation = out is not None and out.suffix.lower() == ".gif"
    if is_animation and frame:
        raise typer.BadParameter(
            "--frame is for a picture. An animation takes --start and --duration."
        )
    from transfusion_py.offline.outputs import OutputGuard
    from transfusion_py.offline.recordings.detection_sets import DetectionSet, list_set_files
    from transfusion_py.offline.recordings.inputs import open_source
    from transfusion_py.offline.recordings.run_record import read_record
    from transfusion_py.offline.replay.stored_boxes import CloudInput, open_clouds
    from transfusion_py.offline.reports.picture import write_animation, write_picture
    from transfusion_py.offline.reports.rerun_player import play_in_rerun
    from transfusion_py.offline.reports.scenes import SceneReader

    given, stored = parse_options(), detections or []
    is_result = path.suffix.lower() == ".jsonl"
    if is_result:
        stored = [str(path), *stored]
    elif clouds:
        raise typer.BadParameter(f"--clouds is for X.jsonl, but {path} has the clouds itself.")
    if stored and given.parameters.get("tracking"):
        raise typer.BadParameter(
            "--track follows what the model detects, but X.jsonl and --detections show stored boxes. "
            "Leave one out. `detect --track` stores tracks."
        )
    read = [path, *given.files, *list_set_files([*stored, truth, clouds])]

    def build_caption(reader: SceneReader) -> str:
        name = path.resolve().name
        facts = {
            **reader.describe_detections(),
            "Input": name if is_animation else f"{name}, frame {frame}",
            "Shown": f"scores of {min_score:g} and more" if min_score else "all boxes",
        }
        return "   ".join(f"{subject}: {text}." for subject, text in facts.items())

    def open_input() -> "CloudSource":
        if not is_result:
            return open_source([path], given.reading)
        if not path.exists():
            raise typer.BadParameter(f"There is nothing at {path}.")
        results = DetectionSet(str(path), [], read_record(path))
        return open_clouds(results, CloudInput(clouds, given.reading))

    with OutputGuard(read) as guard, open_input() as source:
        if out:
            guard.check_sealed(out)
        recording = save and guard.check_recorded(save, redo=True)
        # Each output gets a reader of its own, so that its tracks start afresh.
        open_reader = partial(SceneReader, source, stored, truth, model, given, min_score)
        total = given.count_frames(source)
        if out:
            reader = open_reader()
            if is_animation:
                with closing(_show_progress(reader.read_all(), "Drawing", total)) as scenes:
                    write_animation(out, scenes, reach, partial(build_caption, reader))
            else:
                scene = reader.read_one(frame)
                write_picture(out, scene, reach, build_caption(reader))
            print(f"Wrote {out}.")
        if save or not out:
            with closing(_show_progress(open_reader().read_all(), "Playing", total)) as scenes:
                play_in_rerun(scenes, recording)
            if save:
                print(f"Wrote {save}. Open it with: rerun {save}")


def _show_progress(
    scenes: Iterable["ShownFrame"], title: str, total: int | None
) -> Generator["ShownFrame", None, None]:
    with terminal.progress_bar(title) as progress:
        for done, scene in enumerate(scenes, 1):
            yield scene
            progress(done, total)
