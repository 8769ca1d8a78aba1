"""Boxes as a MarkerArray, for RViz and Foxglove."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from transfusion_py.geometry.boxes import COLOURS, Box, Boxes
from transfusion_py.messages.cdr import header, make, pose, serialize

MARKERS_TYPE = "visualization_msgs/msg/MarkerArray"

_ARROW, _CUBE, _TEXT = 0, 1, 9
_ADD, _DELETE_ALL = 0, 3
_LIFETIME_S = 3  # boxes must not stand for ever when the detector stops


def encode_markers(stamp_ns: int, frame_id: str, boxes: Boxes) -> bytes:
    """Clear the last frame's markers, then draw each box, its heading and its score."""
    head = header(stamp_ns, frame_id)
    markers = [
        _marker(head, "", 0, _CUBE, Box("UNKNOWN", *(0.0,) * 8), (0, 0, 0, 1), action=_DELETE_ALL)
    ]
    for i, (box, turn) in enumerate(zip(boxes, boxes.quaternions.tolist(), strict=True)):
        arrow = box._replace(length=box.length / 2 + 0.6, width=0.12, height=0.12)
        above = box._replace(z=box.z + box.height / 2 + 0.5, length=0.0, width=0.0, height=0.7)
        markers += [
            _marker(head, box.label, i, _CUBE, box, turn, alpha=0.45),
            _marker(head, "heading", i, _ARROW, arrow, turn),
            _marker(head, "score", i, _TEXT, above, turn, text=f"{box.score:.2f}"),
        ]
    return serialize(make("visualization_msgs/MarkerArray", markers))


def _marker(
    head: Any,
    namespace: str,
    number: int,
    kind: int,
    box: Box,
    quaternion: Sequence[float],
    *,
    action: int = _ADD,
    alpha: float = 1.0,
    text: str = "",
) -> Any:
    nothing = np.zeros(0, np.uint8)
    return make(
        "visualization_msgs/Marker",
        header=head,
        ns=namespace,
        id=number,
        type=kind,
        action=action,
        pose=pose((box.x, box.y, box.z), quaternion),
        scale=make("geometry_msgs/Vector3", box.length, box.width, box.height),
        color=make("std_msgs/ColorRGBA", *(part / 255 for part in COLOURS[box.label]), alpha),
        lifetime=make("builtin_interfaces/Duration", _LIFETIME_S, 0),
        frame_locked=False,
        points=[],
        colors=[],
        texture_resource="",
        texture=make("sensor_msgs/CompressedImage", header(0, ""), "", nothing),
        uv_coordinates=[],
        text=text,
        mesh_resource="",
        mesh_file=make("visualization_msgs/MeshFile", "", nothing),
        mesh_use_embedded_materials=False,
    )
