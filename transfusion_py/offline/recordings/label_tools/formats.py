"""The interface of a labelling tool's format, and the formats of SUSTechPOINTS and OpenPCDet."""

import json
import math
import shutil
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from transfusion_py.errors import InputError
from transfusion_py.geometry.boxes import GEOMETRY, LENGTH, NO_ID, YAW, Box, Boxes
from transfusion_py.geometry.transforms import from_euler, rotation_to_euler
from transfusion_py.offline.recordings.files import TextRow, list_files, read_json, read_rows
from transfusion_py.offline.recordings.jsonl import parse_id
from transfusion_py.offline.recordings.pcd import write_pcd

MAX_JSON_BYTES = 64 << 20
DECIMALS = 6  # metres and angles are written with this many decimals

_SUSTECH_BOX = (
    "'obj_type', and 'psr' with 'position', 'scale' and 'rotation', as SUSTechPOINTS writes"
)
_NO_IDS = ("undefined", "null", "NaN")  # what the tool's JavaScript makes of a missing id

_CONFIG_FILE, _SPLITS_FOLDER = "custom_dataset.yaml", "ImageSets"
_OPENPCDET_BOX = "'x y z length width height yaw class', as OpenPCDet's custom data set does"
_KITTI_WIDTHS = (15, 16)
_VALIDATION_SHARE = 0.2


class ToolBox(NamedTuple):
    """One box of a label file, in the cloud's frame and in the units of `Boxes`."""

    name: str
    geometry: Sequence[float]  # x, y, z of the centre, length, width, height, yaw
    tilt: Sequence[float] = (0.0, 0.0)  # roll and pitch
    id: int = NO_ID
    is_by_machine: bool = False  # True if the tool notes that no person has edited the box

    @property
    def is_valid(self) -> bool:
        """Whether all numbers are finite, and no size is negative."""
        numbers = *self.geometry, *self.tilt
        return all(abs(n) < 1e9 for n in numbers) and min(self.geometry[LENGTH:YAW]) >= 0


class LabelTool(ABC):
    """A tool's format: a folder of clouds, and a folder with a label file of the same name for each."""

    title: str
    cloud_folder: str
    cloud_suffix = ".pcd"
    label_folder: str
    label_suffix = ".json"
    has_ids = False
    how_to_open: str  # a shell command, in which {folder} stands for the export's path

    def list_label_files(self, folder: Path) -> list[Path]:
        """List the label files of a folder, in natural order."""
        return [file for file in list_files(folder) if file.suffix.lower() == self.label_suffix]

    @abstractmethod
    def read_labels(self, files: Sequence[Path]) -> list[list[ToolBox]]:
        """Read the label files of one folder. Raises InputError with the file and the cause."""

    @abstractmethod
    def write_labels(self, path: Path, boxes: Boxes, *, by_model: bool) -> None:
        """Write one frame's boxes, without roll and pitch."""

    def write_cloud(self, path: Path, points: NDArray[np.float32]) -> None:
        """Write rows of x, y, z and intensity."""
        write_pcd(path, points)

    def write_project_files(self, root: Path, box_counts: Mapping[str, int]) -> None:  # noqa: B027
        """Write the tool's other files. `box_counts` maps each frame's name to its box count."""


def format_class_name(label: str) -> str:
    """Spell one of our classes as the tools do: CAR becomes Car."""
    return label.title()


def parse_class_name(value: Any) -> str:
    """Return the class of an object in a JSON file. Raises ValueError if it has none."""
    if value in (None, ""):
        raise ValueError("its class is empty")
    return str(value)


def read_label_file(path: Path) -> Any:
    """Read a tool's JSON file. Raises InputError."""
    if path.stat().st_size > MAX_JSON_BYTES:
        raise InputError(
            f"{path} is beyond the limit of {MAX_JSON_BYTES >> 20} MiB. It must hold the boxes of one frame."
        )
    return read_json(path, "Save it again in its tool.")


def parse_objects(
    path: Path, objects: Any, parse: Callable[[Any], ToolBox], expected: str
) -> list[ToolBox]:
    """Parse the list of objects of a JSON label file. `expected` says what each must have."""
    if not isinstance(objects, list):
        raise InputError(f"{path} holds no list of objects. Each object needs {expected}.")
    boxes = []
    for number, item in enumerate(objects, 1):
        try:
            box = parse(item)
            if not box.is_valid:
                raise ValueError("a number is not finite, or a size is negative")
        except (LookupError, TypeError, ValueError, AttributeError, OverflowError) as error:
            cause = f"{error} is missing" if isinstance(error, KeyError) else error
            raise InputError(
                f"Object {number} of {path} is not a box: {cause!s:.100}. It needs {expected}."
            ) from error
        boxes.append(box)
    return boxes


class SustechPoints(LabelTool):
    """A scene of SUSTechPOINTS: `lidar/NAME.pcd` and `label/NAME.json`.

    A box is a position, a scale and a rotation: its centre, its size along its own x, y and z, and
    radians about x, y and z in the order of three.js, which is R = Rx Ry Rz.
    """

    title = "SUSTechPOINTS"
    cloud_folder, label_folder = "lidar", "label"
    has_ids = True
    how_to_open = "ln -s {folder} SUSTechPOINTS/data/"

    def read_labels(self, files: Sequence[Path]) -> list[list[ToolBox]]:
        return [
            parse_objects(file, read_label_file(file), _parse_sustech_box, _SUSTECH_BOX)
            for file in files
        ]

    def write_labels(self, path: Path, boxes: Boxes, *, by_model: bool) -> None:
        objects = [_format_box(box) for box in boxes]
        for item, is_doubtful in zip(objects, boxes.doubtful, strict=True):
            if is_doubtful:
                item["obj_attr"] = "doubtful"  # shown beside the box
            if by_model:
                item["annotator"] = "model"  # the tool removes this from a box that is edited
        path.write_text(json.dumps(objects, indent=2) + "\n")


def _parse_sustech_box(item: Any) -> ToolBox:
    centre, size, angles = (
        [float(item["psr"][part][axis]) for axis in "xyz"]
        for part in ("position", "scale", "rotation")
    )
    x, y, z = map(math.degrees, angles)
    rotation = from_euler(roll=x) @ from_euler(pitch=y) @ from_euler(yaw=z)
    roll, pitch, yaw = rotation_to_euler(rotation[:3, :3]).tolist()
    track = item.get("obj_id")
    return ToolBox(
        parse_class_name(item["obj_type"]),
        [*centre, *map(abs, size), yaw],  # a side can be dragged past the opposite one
        (roll, pitch),
        parse_id(None if track in _NO_IDS else track),
        bool(item.get("annotator")),
    )


def _format_box(box: Box) -> dict[str, Any]:
    parts = {
        "position": (box.x, box.y, box.z),
        "scale": (box.length, box.width, box.height),
        "rotation": (0.0, 0.0, box.yaw),
    }
    return {
        "obj_id": "" if box.id is None else str(box.id),
        "obj_type": format_class_name(box.label),
        "psr": {
            part: {axis: round(value, DECIMALS) for axis, value in zip("xyz", values, strict=True)}
            for part, values in parts.items()
        },
    }


class OpenPcDet(LabelTool):
    """OpenPCDet's `CustomDataset`: `points/NAME.npy` and `labels/NAME.txt`.

    Each line is a box: `x y z dx dy dz heading class`. These are its centre, its length, width and
    height, and radians from +x towards +y.
    """

    title = "OpenPCDet"
    cloud_folder, cloud_suffix = "points", ".npy"
    label_folder, label_suffix = "labels", ".txt"
    how_to_open = f"ln -s {{folder}} OpenPCDet/data/custom  # its settings are in {_CONFIG_FILE}"

    def read_labels(self, files: Sequence[Path]) -> list[list[ToolBox]]:
        return [[_parse_openpcdet_box(row) for row in read_rows(file)] for file in files]

    def write_labels(self, path: Path, boxes: Boxes, *, by_model: bool) -> None:
        lines = (
            [*(f"{value:.{DECIMALS}f}" for value in geometry), format_class_name(label)]
            for label, _, *geometry in boxes
        )
        path.write_text("".join(" ".join(words) + "\n" for words in lines))

    def write_cloud(self, path: Path, points: NDArray[np.float32]) -> None:
        np.save(path, points)

    def write_project_files(self, root: Path, box_counts: Mapping[str, int]) -> None:
        # OpenPCDet's `get_infos` fails on a frame without boxes, so no split lists one.
        names = [name for name, count in box_counts.items() if count]
        cut = len(names) - max(round(_VALIDATION_SHARE * len(names)), len(names) > 1)
        (root / _SPLITS_FOLDER).mkdir()
        for split, part in (("train", names[:cut]), ("val", names[cut:])):
            text = "".join(f"{name}\n" for name in part)
            (root / _SPLITS_FOLDER / f"{split}.txt").write_text(text, "utf-8")
        shutil.copyfile(Path(__file__).with_name(_CONFIG_FILE), root / _CONFIG_FILE)


def _parse_openpcdet_box(row: TextRow) -> ToolBox:
    numbers, name = row.words[: len(GEOMETRY)], " ".join(row.words[len(GEOMETRY) :])
    if len(row.words) in _KITTI_WIDTHS and row.words[0][0].isalpha():
        raise row.error(
            f"{_OPENPCDET_BOX}. It is in KITTI's form, which is read from a folder with velodyne/, "
            "label_2/ and calib/"
        )
    try:
        box = ToolBox(name, list(map(float, numbers)))
    except ValueError as error:
        raise row.error(_OPENPCDET_BOX) from error
    # A class may be a number or several words, but a number before a name is one column too many.
    has_more_numbers = " " in name and not name[0].isalpha()
    if not name or has_more_numbers or not box.is_valid:
        raise row.error(_OPENPCDET_BOX)
    return box
