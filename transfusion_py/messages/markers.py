"""Draws boxes as a MarkerArray, for RViz and Foxglove."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from transfusion_py.geometry.boxes import COLOURS, Box, Boxes, VelocityReference
from transfusion_py.geometry.transforms import euler_to_quaternion
from transfusion_py.messages.cdr import build_header, build_message, build_pose, serialize

MARKERS_TYPE = "visualization_msgs/msg/MarkerArray"

_ARROW, _CUBE, _TEXT = 0, 1, 9
_ADD, _DELETE_ALL = 0, 3
_LIFETIME_S = 3  # so that the boxes disappear when the detector stops
_MIN_DRAWN_SPEED = 0.3  # m/s


def encode_markers(
    stamp_ns: int, frame_id: str, boxes: Boxes, velocity_relative_to: VelocityReference = "ground"
) -> bytes:
    """Encode a MarkerArray that clears the last frame's markers, and then draws these boxes.

    Each box gets an arrow for its heading. A detection shows its score. A track shows its id and
    its speed, and an arrow to where it will be in one second.
    """
    header, no_box = build_header(stamp_ns, frame_id), Box("UNKNOWN", *(0.0,) * 8)
    markers = [_build_marker(header, "", 0, _CUBE, no_box, (0, 0, 0, 1), action=_DELETE_ALL)]
    for i, (box, quaternion, velocity) in enumerate(
        zip(boxes, boxes.quaternions.tolist(), boxes.velocities.tolist(), strict=True)
    ):
        arrow = box._replace(length=box.length / 2 + 0.6, width=0.12, height=0.12)
        above = box._replace(z=box.z + box.height / 2 + 0.5, length=0.0, width=0.0, height=0.7)
        speed = math.hypot(*velocity)
        namespace, text = "score", f"{box.score:.2f}"
        if box.id is not None:
            namespace, text = "id", _describe_track(box.id, speed, velocity_relative_to)
        markers += [
            _build_marker(header, box.label, i, _CUBE, box, quaternion, alpha=0.45),
            _build_marker(header, "heading", i, _ARROW, arrow, quaternion),
            _build_marker(header, namespace, i, _TEXT, above, quaternion, text=text),
        ]
        if speed >= _MIN_DRAWN_SPEED:
            vx, vy, vz = velocity
            direction = euler_to_quaternion(0.0, -math.asin(vz / speed), math.atan2(vy, vx))
            arrow = box._replace(z=box.z + box.height / 2, length=speed, width=0.25, height=0.25)
            markers.append(_build_marker(header, "velocity", i, _ARROW, arrow, direction))
    return serialize(build_message("visualization_msgs/MarkerArray", markers))


def _describe_track(track_id: int, speed: float, velocity_relative_to: VelocityReference) -> str:
    # The text has lines and no spaces, because RViz draws a space far too wide.
    lines = [f"#{track_id}"]
    if speed >= _MIN_DRAWN_SPEED:
        lines.append(f"{speed:.1f}m/s")
        if velocity_relative_to == "sensor":
            lines.append("relative")
    return "\n".join(lines)


def _build_marker(
    header: Any,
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
    return build_message(
        "visualization_msgs/Marker",
        header=header,
        ns=namespace,
        id=number,
        type=kind,
        action=action,
        pose=build_pose((box.x, box.y, box.z), quaternion),
        scale=build_message("geometry_msgs/Vector3", box.length, box.width, box.height),
        color=build_message(
            "std_msgs/ColorRGBA", *(part / 255 for part in COLOURS[box.label]), alpha
        ),
        lifetime=build_message("builtin_interfaces/Duration", _LIFETIME_S, 0),
        frame_locked=False,
        points=[],
        colors=[],
        texture_resource="",
        texture=build_message("sensor_msgs/CompressedImage", build_header(0, ""), "", nothing),
        uv_coordinates=[],
        text=text,
        mesh_resource="",
        mesh_file=build_message("visualization_msgs/MeshFile", "", nothing),
        mesh_use_embedded_materials=False,
    )
