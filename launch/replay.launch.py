"""Starts the node, and plays a bag to it one cloud at a time. The launch ends with the bag.

The detected objects can be recorded. The arguments of transfusion.launch.py are accepted too.
"""

import posixpath
from pathlib import Path
from typing import Any

from ament_index_python.packages import get_package_prefix, get_package_share_directory
from launch.actions import (
    DeclareLaunchArgument,
    ExecuteProcess,
    IncludeLaunchDescription,
    OpaqueFunction,
    RegisterEventHandler,
    Shutdown,
)
from launch.event_handlers import OnProcessExit
from launch.launch_description_sources import PythonLaunchDescriptionSource

from launch import LaunchDescription

PACKAGE = "transfusion_py"
# name: (default, description)
ARGUMENTS = {
    "bag": (None, "The recording to play."),
    "topic": ("", "The bag's cloud topic, if it has several."),
    "output": ("", "Where to record the objects: X.jsonl or a bag. Empty: nowhere."),
    "rate": (
        "1.0",
        "The maximum playback speed: 1.0 is real time, and 0 is as fast as the node answers.",
    ),
    "input_reliability": ("reliable", "The node's cloud QoS. With reliable, no cloud is lost."),
}
_OPTIONS = {
    "topic": "--topic",
    "output": "--output",
    "rate": "--rate",
    "input/pointcloud": "--input-topic",
    "output/objects": "--output-topic",
}


def _start_player(context: Any) -> list[Any]:
    given = dict(context.launch_configurations)
    for name in ("input/pointcloud", "output/objects"):  # the player is in no namespace
        given[name] = posixpath.join("/", given["namespace"], given[name])
    command = [
        str(Path(get_package_prefix(PACKAGE), "lib", PACKAGE, "transfusion")),
        "drive",
        given["bag"],
    ]
    command += [
        word for name, option in _OPTIONS.items() if given[name] for word in (option, given[name])
    ]
    # Building a TensorRT engine takes minutes. If the node fails instead, that ends the launch.
    return [ExecuteProcess(cmd=[*command, "--wait", "3600"], name="drive", output="screen")]


def _on_exit(event: Any, context: Any) -> Any:
    if context.is_shutdown:
        return None
    if event.returncode:  # an exception is what makes `ros2 launch` itself fail
        raise RuntimeError(f"{event.process_name} failed. Its message is above.")
    return Shutdown(reason=f"{event.process_name} has ended")


def generate_launch_description() -> Any:
    node = Path(get_package_share_directory(PACKAGE), "launch", "transfusion.launch.py")
    return LaunchDescription(
        [
            *(
                DeclareLaunchArgument(name, default_value=default, description=description)
                for name, (default, description) in ARGUMENTS.items()
            ),
            RegisterEventHandler(OnProcessExit(on_exit=_on_exit)),
            IncludeLaunchDescription(PythonLaunchDescriptionSource(str(node))),
            OpaqueFunction(function=_start_player),
        ]
    )
