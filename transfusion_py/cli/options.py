"""The options that several commands share."""

import math
from collections.abc import Sequence
from enum import Enum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

if TYPE_CHECKING:
    from transfusion_py.offline.recordings.source import ReadOptions


class Storage(str, Enum):
    """A bag's file format."""

    mcap = "mcap"
    sqlite3 = "sqlite3"


def require_finite(value: float | None) -> float | None:
    """Refuse huge values and NaN in a float option. NaN would pass typer's range checks."""
    if value is not None and not (math.isfinite(value) and abs(value) < 1e12):
        raise typer.BadParameter(f"{value} is not a usable number. Give a finite one, below 1e12.")
    return value


Model = Annotated[
    str | None,
    typer.Option(
        help="autoware, builtin, a model folder or an .onnx file. "
        "[default: autoware if it is on disk, else builtin]"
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
Topic = Annotated[str | None, typer.Option(help="The bag's cloud topic, if it has several.")]
TfTopics = Annotated[
    list[str] | None,
    typer.Option(
        "--tf-topic",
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
    Path | None,
    typer.Option(
        metavar="FILE", help="The lidar's poses for cloud files, in KITTI's or TUM's form."
    ),
]
Start = Annotated[
    float, typer.Option(min=0, callback=require_finite, help="Skip this many seconds at the start.")
]
Duration = Annotated[
    float | None, typer.Option(min=0, callback=require_finite, help="Read only this many seconds.")
]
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
        callback=require_finite,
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


def build_read_options(
    topic: str | None,
    tf_topics: Sequence[str] | None,
    columns: str | None,
    stamps: str | None = None,
    poses: Path | None = None,
) -> "ReadOptions":
    """Parse the options that say how to read an input."""
    from transfusion_py.offline.recordings.source import ReadOptions

    return ReadOptions.parse(
        [topic] if topic else [], tf_topics or (), columns or (), stamps, poses
    )


def check_suffix(path: Path | None, suffix: str) -> None:
    """Refuse a path without the suffix, so that a mistyped option cannot name another kind of file."""
    if path and path.suffix.lower() != suffix:
        raise typer.BadParameter(f"{path} must end in {suffix}. Give it that suffix.")
