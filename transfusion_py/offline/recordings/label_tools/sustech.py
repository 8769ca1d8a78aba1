"""A scene of SUSTechPOINTS: `lidar/NAME.pcd` and `label/NAME.json`.

A box is a position, a scale and a rotation: its centre, its size along its own x, y and z, and
radians about x, y and z in the order of three.js, which is R = Rx Ry Rz.
"""

import json
import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from transfusion_py.geometry.boxes import Box, Boxes
from transfusion_py.geometry.transforms import from_euler, rotation_to_euler
from transfusion_py.offline.recordings.jsonl import parse_id
from transfusion_py.offline.recordings.label_tools.tool import (
    DECIMALS,
    LabelTool,
    ToolBox,
    format_class_name,
    parse_class_name,
    parse_objects,
    read_json,
)

_EXPECTED = "'obj_type', and 'psr' with 'position', 'scale' and 'rotation', as SUSTechPOINTS writes"
_NO_IDS = ("undefined", "null", "NaN")  # what the tool's JavaScript makes of a missing id


class SustechPoints(LabelTool):
    """The format of SUSTechPOINTS."""

    title = "SUSTechPOINTS"
    cloud_folder, label_folder = "lidar", "label"
    has_ids = True
    how_to_open = "ln -s {folder} SUSTechPOINTS/data/"

    def read_labels(self, files: Sequence[Path]) -> list[list[ToolBox]]:
        return [parse_objects(file, read_json(file), _parse_box, _EXPECTED) for file in files]

    def write_labels(self, path: Path, boxes: Boxes, *, by_model: bool) -> None:
        objects = [_format_box(box) for box in boxes]
        for item, is_doubtful in zip(objects, boxes.doubtful, strict=True):
            if is_doubtful:
                item["obj_attr"] = "doubtful"  # shown beside the box
            if by_model:
                item["annotator"] = "model"  # the tool removes this from a box that is edited
        path.write_text(json.dumps(objects, indent=2) + "\n")


def _parse_box(item: Any) -> ToolBox:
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
