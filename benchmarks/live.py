"""What ROS costs: building the message, and the node's round trip."""

import math
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from autoware_perception_msgs.msg import DetectedObject, DetectedObjects, ObjectClassification
from rclpy.serialization import serialize_message

from benchmarks.measure import faster, medians_ms, transfusion, within
from transfusion_py.geometry.boxes import Boxes, Label
from transfusion_py.messages.autoware import encode_objects
from transfusion_py.offline.recordings.outputs import CLOUD_TOPIC
from transfusion_py.offline.recordings.run_record import read_record

NODE = ["-m", "transfusion_py.cli.node", "--ros-args", "-r", f"~/input/pointcloud:={CLOUD_TOPIC}"]
NODE += [
    "-r",
    "~/output/objects:=/objects",
    "-p",
    "model:=builtin",
    "-p",
    "input_reliability:=reliable",
]


@contextmanager
def running(arguments: list[str]) -> Iterator["subprocess.Popen[bytes]"]:
    """A Python process for as long as the block runs."""
    with subprocess.Popen([sys.executable, *arguments], stderr=subprocess.DEVNULL) as process:
        try:
            yield process
        finally:
            process.terminate()


def _with_rclpy(boxes: Boxes) -> Any:
    message = DetectedObjects()
    for box in boxes:
        item = DetectedObject(existence_probability=box.score)
        item.classification = [ObjectClassification(label=int(Label[box.label]), probability=1.0)]
        pose, size = item.kinematics.pose_with_covariance.pose, item.shape.dimensions
        pose.position.x, pose.position.y, pose.position.z, size.x, size.y, size.z = box[2:8]
        pose.orientation.z, pose.orientation.w = math.sin(box.yaw / 2), math.cos(box.yaw / 2)
        message.objects.append(item)
    return serialize_message(message)


def serializing() -> None:
    """100 boxes to bytes."""
    boxes = Boxes.from_arrays(np.random.default_rng(0).random((100, 7)), [1] * 100, 0.5)
    ours, theirs = medians_ms(
        lambda i: encode_objects(i, "base_link", boxes), lambda _: _with_rclpy(boxes)
    )
    faster("100 boxes to bytes", ours, "rclpy messages", theirs)


def round_trip(bag: Path, folder: Path) -> None:
    """`drive` feeds each node the same bag. The stages' times are the node's own debug times."""
    times = []
    for arguments in (NODE, ["-m", "benchmarks.echo_node"]):
        with running(arguments):
            transfusion("drive", bag, "-o", folder / "live.jsonl", "--force", "--rate", 1)
        times.append(
            {name: t["median"] for name, t in read_record(folder / "live.jsonl")["timings"].items()}
        )
    ours, echo = times
    rest = (
        ours["round_trip_ms"]
        - ours["inference_ms"]
        - ours["preprocess_ms"]
        - ours["postprocess_ms"]
    )
    within(
        "The node's round trip, less the network and the stages",
        rest,
        "a node that only answers",
        echo["round_trip_ms"],
    )
