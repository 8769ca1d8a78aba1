"""An export's notes hold what a labelling tool cannot store, and show what a person has changed.

```text
checked.txt                the frames that the user confirms without changing them
transfusion/export.json    the transform back into the frame of the detections
transfusion/boxes.jsonl    each frame as it was exported: its stamp, scores, ids and marks
transfusion/past/NAME.npy  the past sweeps of a frame: x, y, z, intensity and time lag
```
"""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated, Literal

import numpy as np
from numpy.typing import NDArray
from pydantic import Field, FiniteFloat, TypeAdapter, ValidationError

from transfusion_py.errors import InputError, summarize_error
from transfusion_py.geometry.boxes import YAW, Boxes, BoxesAtStamp, Label, label_name
from transfusion_py.offline.recordings import jsonl
from transfusion_py.offline.recordings.files import read_rows
from transfusion_py.offline.recordings.label_tools.formats import ToolBox, format_class_name

FORMAT_VERSION = 1  # raise it only with a migration from every earlier one
NOTES_FOLDER, CHECKED_FILE = "transfusion", "checked.txt"
SETTINGS_FILE, BOXES_FILE = f"{NOTES_FOLDER}/export.json", f"{NOTES_FOLDER}/boxes.jsonl"

AppliedParameter = Literal["mount", "model_frame_id", "intensity_field", "intensity_scale"]

_ALL = "all"
_CHECKED_HEAD = f"""\
# A frame in which you add, remove or change a box counts as checked by a person.
# If a frame is right as it is, remove the # before its name. The word {_ALL} stands for every frame.
"""

_SAME_OBJECT_M = 1.0  # a box that is moved by less keeps its id, in a format that has no ids
_CANDIDATES = 16  # a box is paired with one of this many nearest, so that memory stays linear
_WEIGHTS = (1, 1, 1, 1e-3, 1e-3, 1e-3)  # of centre and size, which only breaks ties
_UNCHANGED = 5e-4  # metres or radians; the tools round less than this when they save


@dataclass(frozen=True)
class ExportSettings:
    """How the exported clouds relate to the recording that they came from."""

    cloud_frame_id: str  # the level frame of the exported clouds and labels
    boxes_frame_id: str  # the frame of the detections
    # The pose of the boxes' frame in the clouds' frame: x, y, z and a quaternion x, y, z, w.
    cloud_from_boxes: Annotated[list[FiniteFloat], Field(min_length=7, max_length=7)]
    applied_parameters: list[AppliedParameter]  # these must not be applied to the clouds again
    format_version: int = FORMAT_VERSION


def is_export(root: Path) -> bool:
    """Tell whether `transfusion export` wrote this folder."""
    return (root / SETTINGS_FILE).is_file()


def list_label_notes(root: Path) -> list[Path]:
    """List the notes that are read along with the labels."""
    return [
        path
        for name in (SETTINGS_FILE, BOXES_FILE, CHECKED_FILE)
        if (path := root / name).is_file()
    ]


def find_past_sweeps(root: Path, name: str) -> Path:
    """Return the path of a frame's past sweeps, which exists only if it had any."""
    return root / NOTES_FOLDER / "past" / f"{name}.npy"


def write_notes(root: Path, settings: ExportSettings, frames: Sequence[BoxesAtStamp]) -> None:
    """Write all notes but the past sweeps. Each frame's `file` names its exported cloud."""
    (root / NOTES_FOLDER).mkdir(exist_ok=True)
    (root / SETTINGS_FILE).write_bytes(TypeAdapter(ExportSettings).dump_json(settings, indent=1))
    (root / BOXES_FILE).write_text("".join(map(jsonl.format_frame, frames)))
    names = "".join(f"# {Path(str(frame.file)).stem}\n" for frame in frames)
    (root / CHECKED_FILE).write_text(_CHECKED_HEAD + names, "utf-8")


def read_settings(root: Path) -> ExportSettings:
    """Read an export's settings. Raises InputError."""
    path = root / SETTINGS_FILE
    try:
        settings = TypeAdapter(ExportSettings).validate_json(path.read_bytes())
    except (OSError, ValidationError) as error:
        raise InputError(
            f"{path} is damaged ({summarize_error(error, 120)}). Export the same boxes to a new "
            f"folder, and copy its folder {NOTES_FOLDER}/ here."
        ) from error
    if settings.format_version > FORMAT_VERSION:
        raise InputError(f"{path} is from a later release. Update transfusion_py.")
    return settings


def read_exported_frames(root: Path) -> dict[str, BoxesAtStamp]:
    """Read the frames as they were exported, by their names. Raises InputError."""
    frames = jsonl.read_frames(root / BOXES_FILE, Label.__members__.get)
    return {Path(str(frame.file)).stem: frame for frame in frames}


def read_checked_names(root: Path, names: Collection[str]) -> set[str]:
    """Read which of these frames the user has confirmed. Raises InputError for an unknown name."""
    checked = set[str]()
    for row in read_rows(root / CHECKED_FILE) if (root / CHECKED_FILE).is_file() else ():
        text = " ".join(row.words)
        if name := next((name for name in (text, Path(text).stem) if name in names), None):
            checked.add(name)
        elif text.lower() == _ALL:
            checked.update(names)
        else:
            raise row.error(
                f"the name of one frame, such as {next(iter(names))}, or the word {_ALL}"
            )
    return checked


def merge_corrections(
    exported: BoxesAtStamp, saved: Sequence[ToolBox], *, has_ids: bool, is_checked: bool
) -> BoxesAtStamp:
    """Return the exported frame with the boxes that the tool has saved, in the order of `saved`.

    If no box has changed and `is_checked` is False, the frame keeps its scores and doubtful marks.
    Otherwise a person has confirmed it: all scores are 1, and no box is doubtful. The boxes' labels
    are left for the caller to set.
    """
    before, boxes = exported.boxes, build_boxes(saved)
    new, old = _match_boxes(boxes, before)
    if not has_ids:
        boxes.ids[new] = before.ids[old]
    changes = np.column_stack([boxes.geometry[new] - before.geometry[old], boxes.tilts[new]])
    changes[:, YAW] = (changes[:, YAW] + np.pi) % (2 * np.pi) - np.pi
    is_in_place = (abs(changes) < _UNCHANGED).all(axis=1)
    new, old = new[is_in_place], old[is_in_place]
    boxes.tilts[new], boxes.velocities[new] = before.tilts[old], before.velocities[old]
    boxes.points[new] = before.points[old]

    old_names = [format_class_name(label_name(label)) for label in before.labels[old]]
    is_unchanged = (
        len(boxes) == len(before) == len(new)
        and [saved[i].name for i in new] == old_names
        and np.array_equal(boxes.ids[new], before.ids[old])
    )
    if is_checked or not is_unchanged:
        return replace(exported, boxes=boxes, labelled_by="person")
    boxes.scores[new], boxes.doubtful[new] = before.scores[old], before.doubtful[old]
    return replace(exported, boxes=boxes)


def build_boxes(saved: Sequence[ToolBox]) -> Boxes:
    """Turn a tool's boxes into arrays. All get the label UNKNOWN."""
    return Boxes.from_arrays(
        [box.geometry for box in saved],
        np.zeros(len(saved)),
        tilts=[box.tilt for box in saved],
        ids=[box.id for box in saved],
    )


def _match_boxes(first: Boxes, second: Boxes) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
    """Pair boxes that lie close together, the most alike first. Return the rows of both sets."""
    from scipy.spatial import KDTree  # slow to import, and `detect` imports this module

    distances, nearest = KDTree(second.geometry[:, :YAW] * _WEIGHTS).query(
        first.geometry[:, :YAW] * _WEIGHTS, _CANDIDATES, distance_upper_bound=_SAME_OBJECT_M
    )
    rows, ranks = np.nonzero(np.isfinite(distances))
    columns = nearest[rows, ranks]
    gaps = abs(first.geometry[rows, :YAW] - second.geometry[columns, :YAW]).sum(axis=1)
    turns = 1 - np.cos(first.yaws[rows] - second.yaws[columns])
    pairs: dict[int, int] = {}
    taken = set()
    for i in np.argsort(gaps + turns, kind="stable"):
        if rows[i] not in pairs and columns[i] not in taken:
            pairs[rows[i]] = columns[i]
            taken.add(columns[i])
    return np.array(list(pairs), np.intp), np.array(list(pairs.values()), np.intp)
