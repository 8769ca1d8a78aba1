"""A working folder of labelCloud: `pointclouds/NAME.pcd` and `labels/NAME.json`.

`labels/_classes.json` names the classes and the form of the boxes. `centroid_abs` and
`centroid_rel` give the centre, the size, and roll, pitch and yaw in degrees or in radians.
`vertices` gives the corners, and `kitti_untransformed` KITTI's columns in the lidar's frame.
"""

import json
import math
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from transfusion_py.errors import InputError
from transfusion_py.geometry.boxes import COLOURS, Box, Boxes, Label
from transfusion_py.geometry.transforms import rotation_to_euler
from transfusion_py.offline.recordings.files import TextRow, list_files, read_rows
from transfusion_py.offline.recordings.label_tools.formats import (
    DECIMALS,
    LabelTool,
    ToolBox,
    format_class_name,
    parse_class_name,
    parse_objects,
    read_label_file,
)

CLASSES_FILE = "_classes.json"

_DEGREES, _RADIANS, _LINES = "centroid_abs", "centroid_rel", "kitti_untransformed"
_SIZES = ("length", "width", "height")
_EXPECTED = (
    "'name' with 'centroid', 'dimensions' and 'rotations', or with 'vertices', as labelCloud writes"
)
_MAX_RADIANS = math.pi + 1e-3


class LabelCloud(LabelTool):
    """The format of labelCloud."""

    title = "labelCloud"
    cloud_folder, label_folder = "pointclouds", "labels"
    how_to_open = "cd {folder} && labelCloud"

    def list_label_files(self, folder: Path) -> list[Path]:
        form = _read_form(folder)
        if form == "kitti":
            raise InputError(
                f"The labels in {folder} are in labelCloud's form 'kitti', in a camera's frame. "
                "Arrange them as KITTI does, in velodyne/, label_2/ and calib/, and name that folder."
            )
        suffix = ".txt" if form == _LINES else self.label_suffix
        files = [file for file in list_files(folder) if file.suffix.lower() == suffix]
        return [file for file in files if file.name != CLASSES_FILE]

    def read_labels(self, files: Sequence[Path]) -> list[list[ToolBox]]:
        if not files or (form := _read_form(files[0].parent)) == _LINES:
            return [[_parse_line(row) for row in read_rows(file)] for file in files]
        objects = [_read_objects(file) for file in files]

        def parse(*, has_degrees: bool) -> list[list[ToolBox]]:
            parse_box = partial(_parse_box, has_degrees=has_degrees)
            both = zip(files, objects, strict=True)
            return [parse_objects(file, items, parse_box, _EXPECTED) for file, items in both]

        frames = parse(has_degrees=False)
        angles = [
            float(item["rotations"][axis])
            for items in objects
            for item in items
            if "centroid" in item
            for axis in "xyz"
        ]
        return parse(has_degrees=True) if _has_degrees(files[0].parent, form, angles) else frames

    def write_labels(self, path: Path, boxes: Boxes, *, by_model: bool) -> None:
        cloud = path.stem + self.cloud_suffix
        content = {
            "folder": self.cloud_folder,
            "filename": cloud,
            "path": f"{self.cloud_folder}/{cloud}",
            "objects": [_format_box(box) for box in boxes],
        }
        path.write_text(json.dumps(content, indent="\t") + "\n")

    def write_project_files(self, root: Path, box_counts: Mapping[str, int]) -> None:
        classes = [
            {
                "name": format_class_name(label.name),
                "id": label.value,
                "color": "#" + bytes(COLOURS[label.name]).hex(),
            }
            for label in Label
        ]
        content = {
            "classes": classes,
            "default": Label.CAR.value,
            "type": "object_detection",
            "format": _DEGREES,
        }
        (root / self.label_folder / CLASSES_FILE).write_text(json.dumps(content, indent=4) + "\n")


def _read_form(folder: Path) -> Any:
    settings = read_label_file(folder / CLASSES_FILE) if (folder / CLASSES_FILE).is_file() else None
    return settings.get("format") if isinstance(settings, dict) else None


def _read_objects(file: Path) -> Any:
    content = read_label_file(file)
    return content.get("objects") if isinstance(content, dict) else None


def _has_degrees(folder: Path, form: Any, angles: list[float]) -> bool:
    """Tell whether the angles are degrees. labelCloud writes 0 to 360, or -pi to pi for radians."""
    largest, smallest = max(map(abs, angles), default=0), min(angles, default=0)
    if form == _RADIANS and largest > 2 * _MAX_RADIANS:
        raise InputError(
            f"{folder / CLASSES_FILE} says {_RADIANS}, which means radians, but an angle is "
            f'{largest:g}. If the labels are in degrees, set its "format" to "{_DEGREES}".'
        )
    if form in (_DEGREES, _RADIANS):
        return bool(form == _DEGREES)
    if largest > _MAX_RADIANS and smallest >= 0:
        return True
    if largest == 0 or (smallest < 0 and largest <= _MAX_RADIANS):
        return False
    raise InputError(
        f"The angles in {folder} may be degrees or radians, and no {CLASSES_FILE} says which. Add that "
        f'file with {{"format": "{_DEGREES}"}} for degrees, or with "{_RADIANS}" for radians.'
    )


def _parse_box(item: Any, *, has_degrees: bool) -> ToolBox:
    if "centroid" not in item:
        corners = np.array(item["vertices"], float).reshape(8, 3)
        edges = corners[[3, 1, 4]] - corners[0]  # along the length, the width and the height
        size = np.linalg.norm(edges, axis=1)
        if not (size > 0).all():
            raise ValueError("its vertices span no volume")
        roll, pitch, yaw = rotation_to_euler(edges.T / size).tolist()
        return ToolBox(
            parse_class_name(item["name"]), [*corners.mean(axis=0), *size, yaw], (roll, pitch)
        )
    centre = [float(item["centroid"][axis]) for axis in "xyz"]
    sizes = [float(item["dimensions"][name]) for name in _SIZES]
    angles = [float(item["rotations"][axis]) for axis in "xyz"]
    roll, pitch, yaw = (
        [math.radians(math.remainder(a, 360)) for a in angles] if has_degrees else angles
    )
    return ToolBox(parse_class_name(item["name"]), [*centre, *sizes, yaw], (roll, pitch))


def _parse_line(row: TextRow) -> ToolBox:
    expected = f"a class and 14 numbers, as labelCloud's {_LINES} does"
    try:
        height, width, length, x, y, z, yaw = map(float, row.words[8:])
    except ValueError as error:
        raise row.error(expected) from error
    if not (box := ToolBox(row.words[0], [x, y, z, length, width, height, yaw])).is_valid:
        raise row.error(expected)
    return box


def _format_box(box: Box) -> dict[str, Any]:
    return {
        "name": format_class_name(box.label),
        "centroid": {axis: round(getattr(box, axis), DECIMALS) for axis in "xyz"},
        "dimensions": {name: round(getattr(box, name), DECIMALS) for name in _SIZES},
        "rotations": {"x": 0.0, "y": 0.0, "z": round(math.degrees(box.yaw) % 360, DECIMALS)},
    }
