"""Starts the node. It takes every argument of Autoware's launch file, and every parameter.

`ros2 launch` runs on the system's Python, so this file imports nothing of the package.
"""

import difflib
import json
import os
import re
import runpy
import signal
from pathlib import Path
from typing import Any

from ament_index_python.packages import PackageNotFoundError, get_package_share_directory
from launch.actions import (
    DeclareLaunchArgument,
    EmitEvent,
    GroupAction,
    LogInfo,
    OpaqueFunction,
    RegisterEventHandler,
)
from launch.event_handlers import OnProcessIO
from launch.events import matches_action
from launch.events.process import SignalProcess
from launch.logging import get_logger
from launch_ros.actions import Node
from launch_ros.parameter_descriptions import ParameterValue

from launch import LaunchDescription

PACKAGE, NODE_NAME = "transfusion_py", "lidar_transfusion"
REMAPPER = "detection_class_remapper.param.yaml"
# If no argument gives the model's path, this stays in the parameter files. The node resolves it.
UNRESOLVED = "$(var model_path)"
SETUP_LINE = re.compile(r"Set-up of '([^']+)'.*")  # the node logs it at its first cloud
MODEL_FILES = runpy.run_path(str(Path(__file__).with_name("model_files.launch.py")))

# name: (default, description). An empty default leaves the choice to the files or to the node.
ARGUMENTS = {
    "input/pointcloud": ("/sensing/lidar/pointcloud", "The PointCloud2 topic."),
    "output/objects": ("objects", "The topic of the objects."),
    "output/tracks": ("tracks", "The topic of the tracks, with tracking:=true."),
    "output/obstacles": ("obstacles", "The topic of the points that stand above the ground."),
    "namespace": ("", "The node's namespace."),
    "name": (NODE_NAME, "The node's name."),
    "model": ("", "autoware, builtin, a folder or an .onnx file. Empty: Autoware's if on disk."),
    "data_path": ("", "The folder with lidar_transfusion/ or ml_models/, such as ~/autoware_data."),
    "model_name": ("transfusion", "The stem of the two parameter files' names."),
    "model_path": ("", "The model's folder. Empty: data_path/lidar_transfusion."),
    "model_param_path": ("", "Empty: config/<model_name>.param.yaml."),
    "ml_package_param_path": ("", "Empty: the one in the model's folder."),
    "class_remapper_param_path": ("", "Empty: the one in the model's folder, else in config/."),
    "common_param_path": ("", "Empty: config/transfusion_common.param.yaml."),
    "params_file": ("", "A file of your own parameters. It wins over those above."),
    "use_sim_time": ("", "true follows /clock."),
    "rviz": ("false", "true opens RViz on the boxes and the cloud."),
    "log_level": ("info", "The node's log level."),
    "use_pointcloud_container": ("false", "Accepted, but the node always has its own process."),
    "pointcloud_container_name": ("pointcloud_container", "Accepted, and not used."),
}
# Every parameter of the node is an argument too. This has their names and descriptions.
PARAMETERS = json.loads(Path(__file__).with_name("parameters.json").read_text("utf-8"))


def _is_true(text: str) -> bool:
    return text.lower() in ("true", "1", "yes", "on")


def _read_model_path(given: dict[str, str]) -> str:
    """Return the model folder that Autoware's arguments name, or "" if they name none."""
    if given["data_path"] and not given["model_path"]:
        return str(MODEL_FILES["find_model_folder"](given["data_path"]))
    return os.path.expanduser(given["model_path"])


def _find_named_folder(given: dict[str, str]) -> Path | None:
    named = Path(given["model"]).expanduser()
    if model_path := _read_model_path(given):
        return Path(model_path)
    if given["model"] and named.exists():
        return named if named.is_dir() else named.parent
    return None


def _list_parameter_files(given: dict[str, str], config: Path, context: Any) -> list[Any]:
    """List the parameter files: Autoware's in its order, then ours. A later one wins."""
    name, folder = given["model_name"], _find_named_folder(given)
    ml_package: Path | None = None
    remapper: Path | None = config / REMAPPER
    if folder and (folder / f"{name}_ml_package.param.yaml").is_file():
        ml_package = folder / f"{name}_ml_package.param.yaml"
    if folder and (folder / REMAPPER).is_file():
        remapper = None  # the node reads that one itself
    files = [
        config / "launch_defaults.param.yaml",
        given["model_param_path"] or config / f"{name}.param.yaml",
        given["ml_package_param_path"] or ml_package,
        given["class_remapper_param_path"] or remapper,
        given["common_param_path"] or config / "transfusion_common.param.yaml",
        config / "transfusion_py.param.yaml",
        given["params_file"],
    ]
    expand = MODEL_FILES["expand_substitutions"]
    return [expand(Path(file).expanduser(), folder, context) for file in files if file]


def _collect_parameter_values(given: dict[str, str]) -> dict[str, Any]:
    """Collect the parameters that were given as arguments. The node parses their text."""
    values = {
        name: ParameterValue(given[name], value_type=str)
        for name in ("model", *PARAMETERS)
        if given[name]
    }
    if given["use_sim_time"]:
        values["use_sim_time"] = ParameterValue(_is_true(given["use_sim_time"]), value_type=bool)
    return values


def _warn_of_misspelt_arguments(names: list[str]) -> None:
    """Warn of misspelt arguments. Other unknown names may be meant for an including file."""
    known = [*ARGUMENTS, *PARAMETERS]
    for name in names:
        in_full = [full for full in known if full.endswith(f".{name}")]
        near = in_full or difflib.get_close_matches(name, known, n=1, cutoff=0.85)
        if near and name not in known:
            get_logger(PACKAGE).warning(
                f"There is no argument {name}, so it is ignored. Did you mean {near[0]}?"
            )


def _make_rviz(given: dict[str, str], config: Path, fixed_frame: str) -> Any:
    shown = {
        f"/{NODE_NAME}/debug/{t}": f"{given['name']}/debug/{t}" for t in ("densified", "markers")
    }
    return Node(
        package="rviz2",
        executable="rviz2",
        namespace=given["namespace"],
        arguments=["-d", str(config / "transfusion.rviz"), "-f", fixed_frame],
        parameters=[{"use_sim_time": _is_true(given["use_sim_time"])}],
        remappings=[*shown.items(), ("/obstacles", given["output/obstacles"])],
    )


def _make_rviz_actions(given: dict[str, str], config: Path, node: Any) -> list[Any]:
    """Open RViz. If tf cannot lead from the clouds' frame to base_link, open it anew in that frame."""
    try:
        get_package_share_directory("rviz2")
    except PackageNotFoundError:
        return [LogInfo(msg="RViz is not installed, so the node runs without it.")]
    # launch hears of Ctrl-C through a socket. Python's own KeyboardInterrupt would break the task
    # that starts RViz anew, and launch would then wait for that task for ever.
    signal.signal(signal.SIGINT, lambda *_: None)
    waiting = [_make_rviz(given, config, given["model_frame_id"] or "base_link")]

    def on_log(event: Any) -> list[Any]:
        setup = SETUP_LINE.search(event.text.decode(errors="replace"))
        if not (setup and waiting):
            return []
        first = waiting.pop()
        if given["model_frame_id"] or setup[1] == "base_link" or "from tf, in 'base_" in setup[0]:
            return []
        stop = SignalProcess(signal_number=signal.SIGINT, process_matcher=matches_action(first))
        return [EmitEvent(event=stop), _make_rviz(given, config, setup[1])]

    return [*waiting, RegisterEventHandler(OnProcessIO(target_action=node, on_stderr=on_log))]


def _make_actions(context: Any) -> list[Any]:
    _warn_of_misspelt_arguments(list(context.launch_configurations))
    given = {name: context.launch_configurations[name] for name in (*ARGUMENTS, *PARAMETERS)}
    config = Path(get_package_share_directory(PACKAGE), "config")
    context.launch_configurations["model_path"] = _read_model_path(given) or UNRESOLVED
    parameters = _list_parameter_files(given, config, context)
    if values := _collect_parameter_values(given):
        parameters.append(values)
    node = Node(
        package=PACKAGE,
        executable="lidar_transfusion_node",
        name=given["name"],
        # With a namespace, even an empty one, the arguments go under the node's full name, and
        # override every file.
        namespace=given["namespace"],
        output="screen",
        parameters=parameters,
        remappings=[
            (f"~/{topic}", given[topic])
            for topic in ("input/pointcloud", "output/objects", "output/tracks", "output/obstacles")
        ],
        ros_arguments=["--log-level", given["log_level"]],
    )
    actions = [node]
    if _is_true(given["use_pointcloud_container"]):
        actions.append(
            LogInfo(msg="A Python node cannot join a container, so it gets its own process.")
        )
    if _is_true(given["rviz"]):
        actions += _make_rviz_actions(given, config, node)
    return actions


def generate_launch_description() -> Any:
    parameter_arguments = {name: ("", description) for name, description in PARAMETERS.items()}
    declared = [
        DeclareLaunchArgument(name, default_value=default, description=description)
        for name, (default, description) in {**ARGUMENTS, **parameter_arguments}.items()
    ]
    # The group limits the scope of the changed `model_path`, so later launch files do not see it.
    return LaunchDescription([*declared, GroupAction([OpaqueFunction(function=_make_actions)])])
