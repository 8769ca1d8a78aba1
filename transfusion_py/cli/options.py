"""The options that several commands share."""

import inspect
from collections.abc import Callable, Collection, Mapping, Sequence
from functools import partial, wraps
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

if TYPE_CHECKING:
    from transfusion_py.offline.replay.options import InputOptions

Command = Callable[..., None]
Storage = Literal["mcap", "sqlite3"]
OptionParser = Callable[[], "InputOptions"]

PARAMETERS, WINDOW = ("params", "assignments", "mount", "track"), ("start", "duration", "stride")
PERTURBATIONS = ("perturb", "seed")
ALL_BUT_READING = (*PARAMETERS, *WINDOW, *PERTURBATIONS)


def check_numbers(values: Mapping[str, Any]) -> None:
    """Refuse huge values and NaN in the options of these names. NaN passes typer's range checks."""
    for name, value in values.items():
        if isinstance(value, float) and not abs(value) < 1e12:
            problem = f"{value} is not a usable number. Give a finite one, below 1e12."
            raise typer.BadParameter(problem, param_hint=f"'--{name.replace('_', '-')}'")


Model = Annotated[
    str | None,
    typer.Option(
        "--model",
        metavar="MODEL",
        help="autoware, builtin, a model folder or an .onnx file. "
        "[default: autoware if it is on disk, else builtin]",
    ),
]
ParamFiles = Annotated[
    list[Path] | None,
    typer.Option(
        "--params", metavar="FILE", help="A ROS parameter file. Repeatable; later files win."
    ),
]
Assignments = Annotated[
    list[str] | None,
    typer.Option("-p", "--param", metavar="NAME:=VALUE", help="One parameter. Overrides --params."),
]
Mount = Annotated[
    str | None,
    typer.Option(
        metavar="X,Y,Z,ROLL,PITCH,YAW|auto",
        help="Where a sensor without tf sits in base_link, in metres and degrees. "
        "auto finds its height and tilt from the ground.",
    ),
]
Topics = Annotated[
    list[str] | None,
    typer.Option(
        "--topic",
        metavar="TOPIC",
        help="The bag's cloud topic. Repeat it to merge lidars. [default: its one lidar]",
    ),
]
TfTopics = Annotated[
    list[str] | None,
    typer.Option(
        "--tf-topic",
        metavar="TOPIC",
        help="A tf topic of the bag. Repeatable. [default: found by the clouds' namespace]",
    ),
]
Columns = Annotated[
    str | None,
    typer.Option(metavar="x,y,z,intensity,_", help="The columns of .bin and .npy files. _ skips."),
]
Stamps = Annotated[
    str | None,
    typer.Option(
        metavar="SECONDS|names|FILE",
        help="The times of cloud files: their period, their names, or a list. "
        "[default: names that are Unix times, else 0.1]",
    ),
]
Poses = Annotated[
    str | None,
    typer.Option(
        metavar="FILE|TOPIC",
        help="The lidar's poses: for cloud files, a file in KITTI's or TUM's form; for a bag, a "
        "topic of Odometry or PoseStamped.",
    ),
]
Start = Annotated[
    float, typer.Option(min=0, metavar="SECONDS", help="Skip this many seconds at the start.")
]
Duration = Annotated[
    float | None, typer.Option(min=0, metavar="SECONDS", help="Read only this many seconds.")
]
Stride = Annotated[int, typer.Option(min=1, metavar="N", help="Use every Nth cloud.")]
Seed = Annotated[int, typer.Option(help="The random seed of --perturb.")]
Perturb = Annotated[
    list[str] | None,
    typer.Option(metavar="NAME:VALUES", help="Degrade the clouds, as in dropout:0.3. Repeatable."),
]
Labels = Annotated[
    list[str] | None,
    typer.Option(metavar="NAME=CLASS|FILE", help="Map a label name to a class, or to none."),
]
Fov = Annotated[
    float | None,
    typer.Option(
        "--fov",
        metavar="DEGREES",
        min=1,
        max=360,
        help="The labelled field of view, centred on +x. [default: 360, or the data set's own]",
    ),
]
Track = Annotated[
    bool, typer.Option("--track", help="Follow objects over time. Short for -p tracking:=true.")
]
Force = Annotated[bool, typer.Option("--force", help="Replace an earlier output of this kind.")]
Json = Annotated[bool, typer.Option("--json", help="Print JSON for a program to read.")]
Report = Annotated[
    Path | None, typer.Option(metavar="F.html", help="Write an HTML report that opens offline.")
]
Clouds = Annotated[
    str | None,
    typer.Option(
        metavar="INPUT[:/topic]",
        help="The clouds that the boxes belong to. [default: the run record's input]",
    ),
]


def collect_parameters(
    files: Sequence[Path] | None,
    assignments: Sequence[str] | None,
    mount: str | None = None,
    *,
    track: bool = False,
) -> dict[str, Any]:
    """Return the user's parameters. -p overrides the files, and --mount and --track override -p."""
    from transfusion_py.config.files import parse_assignment, read_parameters

    given = {name: value for file in files or () for name, value in read_parameters(file).items()}
    given.update(map(parse_assignment, assignments or ()))
    if track:
        given["tracking"] = True
    return given if mount is None else {**given, "mount": mount}


def _parse_input_options(
    params: ParamFiles = None,
    assignments: Assignments = None,
    mount: Mount = None,
    track: Track = False,
    topics: Topics = None,
    tf_topics: TfTopics = None,
    columns: Columns = None,
    stamps: Stamps = None,
    poses: Poses = None,
    start: Start = 0.0,
    duration: Duration = None,
    stride: Stride = 1,
    perturb: Perturb = None,
    seed: Seed = 0,
) -> "InputOptions":
    from transfusion_py.offline.recordings.source import ReadOptions
    from transfusion_py.offline.replay.options import InputOptions, TimeWindow

    return InputOptions(
        collect_parameters(params, assignments, mount, track=track),
        ReadOptions.parse(topics or (), tf_topics or (), columns or (), stamps, poses),
        TimeWindow(start, duration, stride),
        tuple(perturb or ()),
        seed,
        parameter_files=tuple(params or ()),
    )


def takes_input(*, without: Collection[str] = ()) -> Callable[[Command], Command]:
    """Give a command the options of an input, but for those that make no sense in it.

    They take the place of its argument `parse_options`, a function that returns them as one record.
    Calling that imports the package's heavy libraries.
    """

    def decorate(command: Command) -> Command:
        shared = inspect.signature(_parse_input_options).parameters
        added = [option for name, option in shared.items() if name not in without]

        @wraps(command)
        def run(**arguments: Any) -> None:
            check_numbers(arguments)
            given = {option.name: arguments.pop(option.name) for option in added}
            command(**arguments, parse_options=partial(_parse_input_options, **given))

        own = inspect.signature(command).parameters
        options = [o for name in own for o in (added if name == "parse_options" else [own[name]])]
        named = [option.replace(kind=option.KEYWORD_ONLY) for option in options]
        run.__signature__ = inspect.Signature(named)  # type: ignore[attr-defined]
        run.__annotations__ = {option.name: option.annotation for option in named}
        return run

    return decorate


def check_suffix(path: Path | None, suffix: str) -> None:
    """Refuse a path without the suffix, so that a mistyped option cannot name another kind of file."""
    if path and path.suffix.lower() != suffix:
        raise typer.BadParameter(f"{path} must end in {suffix}. Give it that suffix.")
