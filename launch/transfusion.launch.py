"""Starts the node. It takes every argument of Autoware's launch file, and some of its own.

`ros2 launch` runs on the system's Python, so this file imports nothing of the package.
"""

import os
from pathlib import Path
from typing import Any

from ament_index_python.packages import get_package_share_directory
from launch.actions import DeclareLaunchArgument, GroupAction, LogInfo, OpaqueFunction
from launch_ros.actions import Node
from launch_ros.parameter_descriptions import ParameterFile, ParameterValue

from launch import LaunchDescription

PACKAGE = "transfusion_py"
REMAPPER = "detection_class_remapper.param.yaml"
# Left in the parameter files when no path names the model, for the node to resolve.
UNRESOLVED = "$(var model_path)"

# name: (default, description). An empty default leaves the choice to the files or to the node.
ARGUMENTS = {
    "input/pointcloud": ("/sensing/lidar/pointcloud", "The PointCloud2 topic."),
    "output/objects": ("objects", "The DetectedObjects topic."),
    "model": ("", "autoware, builtin, a folder or an .onnx file. Empty: Autoware's if on disk."),
    "data_path": ("", "The folder that holds lidar_transfusion/, such as ~/autoware_data."),
    "model_name": ("transfusion", "The stem of the two parameter files' names."),
    "model_path": ("", "The model's folder. Empty: data_path/lidar_transfusion."),
    "model_param_path": ("", "Empty: config/<model_name>.param.yaml."),
    "ml_package_param_path": ("", "Empty: the one in the model's folder."),
    "class_remapper_param_path": ("", "Empty: the one in the model's folder, else in config/."),
    "common_param_path": ("", "Empty: config/transfusion_common.param.yaml."),
    "params_file": ("", "A file of your own parameters. It wins over those above."),
    "mount": ("", "x,y,z,roll,pitch,yaw (metres, degrees) of a sensor that has no tf."),
    "densification_num_past_frames": ("", "0 needs no poses."),
    "message_package": ("", "autoware_perception_msgs or autoware_auto_perception_msgs."),
    "input_reliability": ("", "best_effort or reliable."),
    "use_sim_time": ("", "true follows /clock."),
    "build_only": ("false", "true loads the model, builds its engine and ends."),
    "rviz": ("false", "true opens RViz on the boxes and the cloud."),
    "log_level": ("info", "Of the node."),
    "use_pointcloud_container": ("false", "Accepted, but the node always has its own process."),
    "pointcloud_container_name": ("pointcloud_container", "Accepted, and not used."),
}
PARAMETER_TYPES = {
    "mount": str,
    "densification_num_past_frames": int,
    "message_package": str,
    "input_reliability": str,
    "use_sim_time": bool,
    "build_only": bool,
}


def _is_true(text: str) -> bool:
    return text.lower() in ("true", "1", "yes", "on")


def _parameter_files(given: dict[str, str], config: Path, folder: str) -> list[Any]:
    """In Autoware's order, then ours. The node itself reads the files in the model's folder."""
    name = given["model_name"]
    own_package = Path(folder, f"{name}_ml_package.param.yaml")
    has_remapper = folder and Path(folder, REMAPPER).is_file()
    files = [
        given["model_param_path"] or config / f"{name}.param.yaml",
        given["ml_package_param_path"] or (folder and own_package.is_file() and own_package),
        given["class_remapper_param_path"] or (not has_remapper and config / REMAPPER),
        given["common_param_path"] or config / "transfusion_common.param.yaml",
        config / "transfusion_py.param.yaml",
        given["params_file"],
    ]
    return [ParameterFile(os.path.expanduser(str(f)), allow_substs=True) for f in files if f]


def _actions(context: Any) -> list[Any]:
    given = {name: context.launch_configurations[name] for name in ARGUMENTS}
    config = Path(get_package_share_directory(PACKAGE), "config")
    in_data = given["data_path"] and os.path.join(given["data_path"], "lidar_transfusion")
    model_path = os.path.expanduser(given["model_path"] or in_data)
    named = Path(given["model"]).expanduser()
    folder = model_path or (
        str(named if named.is_dir() else named.parent) if given["model"] and named.exists() else ""
    )
    context.launch_configurations["model_path"] = model_path or UNRESOLVED
    values = {"model": ParameterValue(given["model"] or "auto", value_type=str)}
    for name, kind in PARAMETER_TYPES.items():
        if given[name]:
            value = _is_true(given[name]) if kind is bool else kind(given[name])
            values[name] = ParameterValue(value, value_type=kind)
    actions = [
        Node(
            package=PACKAGE,
            executable="lidar_transfusion_node",
            name="lidar_transfusion",
            output="screen",
            parameters=[*_parameter_files(given, config, folder), values],
            remappings=[
                (f"~/{topic}", given[topic]) for topic in ("input/pointcloud", "output/objects")
            ],
            ros_arguments=["--log-level", given["log_level"]],
        )
    ]
    if _is_true(given["use_pointcloud_container"]):
        actions.append(
            LogInfo(msg="A Python node cannot join a container, so it gets its own process.")
        )
    if _is_true(given["rviz"]):
        clock = [{"use_sim_time": _is_true(given["use_sim_time"])}]
        layout = ["-d", str(config / "transfusion.rviz")]
        actions.append(
            Node(package="rviz2", executable="rviz2", arguments=layout, parameters=clock)
        )
    return actions


def generate_launch_description() -> Any:
    declared = [
        DeclareLaunchArgument(name, default_value=default, description=description)
        for name, (default, description) in ARGUMENTS.items()
    ]
    # The group keeps `model_path`, as set for the parameter files, from whatever is launched next.
    return LaunchDescription([*declared, GroupAction([OpaqueFunction(function=_actions)])])
