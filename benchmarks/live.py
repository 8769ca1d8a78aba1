"""Measures what ROS adds: serializing the objects, and the node's round trip."""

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

from benchmarks.measure import print_ratio, print_speedup, run_transfusion, time_in_turns
from transfusion_py.geometry.boxes import Boxes, Label
from transfusion_py.messages.autoware import encode_objects
from transfusion_py.offline.recordings.results import CLOUD_TOPIC
from transfusion_py.offline.recordings.run_record import read_record

NODE = [
    *("-m", "transfusion_py.cli.node", "--ros-args"),
    *("-r", f"~/input/pointcloud:={CLOUD_TOPIC}", "-r", "~/output/objects:=/objects"),
    *("-p", "model:=builtin", "-p", "input_reliability:=reliable"),
]


@contextmanager
def run_in_background(arguments: list[str]) -> Iterator["subprocess.Popen[bytes]"]:
    """Run Python with these arguments for as long as the `with` block lasts."""
    with subprocess.Popen([sys.executable, *arguments], stderr=subprocess.DEVNULL) as process:
        try:
            yield process
        finally:
            process.terminate()


def _serialize_with_rclpy(boxes: Boxes) -> Any:
    message = DetectedObjects()
    for box in boxes:
        item = DetectedObject(existence_probability=box.score)
        item.classification = [ObjectClassification(label=int(Label[box.label]), probability=1.0)]
        pose, size = item.kinematics.pose_with_covariance.pose, item.shape.dimensions
        pose.position.x, pose.position.y, pose.position.z, size.x, size.y, size.z = box[2:8]
        pose.orientation.z, pose.orientation.w = math.sin(box.yaw / 2), math.cos(box.yaw / 2)
        message.objects.append(item)
    return serialize_message(message)


def time_serialization() -> None:
    """Compare our encoder with rclpy's messages, on 100 boxes."""
    boxes = Boxes.from_arrays(np.random.default_rng(0).random((100, 7)), [1] * 100, 0.5)
    ours, theirs = time_in_turns(
        lambda i: encode_objects(i, "base_link", boxes), lambda _: _serialize_with_rclpy(boxes)
    )
    print_speedup("100 boxes to bytes", ours, "rclpy messages", theirs)


def time_round_trip(bag: Path, folder: Path) -> None:
    """Compare the node's round trip, less its stages, with that of a node that only answers.

    `drive` feeds both the same bag. The stages' times come from the node's debug topics.
    """
    times = []
    for arguments in (NODE, ["-m", "benchmarks.echo_node"]):
        with run_in_background(arguments):
            run_transfusion("drive", bag, "-o", folder / "live.jsonl", "--force", "--rate", 1)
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
    print_ratio(
        "The node's round trip, less the network and the stages",
        rest,
        "a node that only answers",
        echo["round_trip_ms"],
    )
