"""Finds the model's folder, and expands the substitutions in parameter files safely.

The other launch files use this one; it starts nothing itself. ROS's own `allow_substs` would run a
`$(command ...)` anywhere in a file, even in a comment. A model folder may come from anyone, so its
files get only `$(var model_path)` and `$(var model_name)`.
"""

import atexit
import os
import re
import shutil
import tempfile
from pathlib import Path
from typing import Any

from launch.actions import OpaqueFunction
from launch.frontend.parse_substitution import parse_substitution
from launch.logging import get_logger
from launch.utilities import perform_substitutions

from launch import LaunchDescription

MODEL_VARIABLE = re.compile(r"\$\(var (model_path|model_name)\)")
ML_PACKAGE_FILE = "transfusion_ml_package.param.yaml"
# The node reads these from the model's folder itself. Passed as parameters, they would win over the
# user's `model_param_path`, which comes before the model's file.
MODEL_DEFAULT = re.compile(
    r"\b(trt_precision|densification_num_past_frames|circle_nms_\w+|iou_nms_\w+)\s*:[^,}\n]*,?"
)


def find_model_folder(data_path: str) -> Path:
    """Return the model's folder under `data_path`, in the order of `model check autoware`."""
    root = Path(data_path).expanduser()
    older, newer = root / "lidar_transfusion", root / "ml_models" / "lidar_transfusion"
    return newer if _holds_model(newer) else older


def expand_substitutions(file: Path, model_folder: Path | None, context: Any) -> str:
    """Write a copy of a parameter file with its substitutions expanded, and return its path."""
    if not file.is_file():
        raise RuntimeError(f"There is no parameter file {file}. Check the argument that names it.")
    text = file.read_text("utf-8")
    if _belongs_to_a_model(file, model_folder):
        if re.search(r"^[^#\n]*\$\(", MODEL_VARIABLE.sub("", text), re.MULTILINE):
            get_logger("transfusion_py").warning(
                f"{file} lies in a model folder, so only $(var model_path) and $(var model_name) "
                "are expanded in it. To use other substitutions, move it out of that folder."
            )
        text = MODEL_VARIABLE.sub(lambda match: context.launch_configurations[match[1]], text)
        if model_folder and file.absolute() == (model_folder / ML_PACKAGE_FILE).absolute():
            text = MODEL_DEFAULT.sub("", text)
    else:
        text = perform_substitutions(context, parse_substitution(text))
    copy = Path(tempfile.mkdtemp(prefix="launch_params_"), file.name)
    atexit.register(shutil.rmtree, copy.parent, ignore_errors=True)
    copy.write_text(text, "utf-8")
    return str(copy)


def _holds_model(folder: Path) -> bool:
    return any(folder.glob("*.onnx"))


def _belongs_to_a_model(file: Path, model_folder: Path | None) -> bool:
    """Tell whether a file, or the target of its link, lies in this or any other model's folder."""
    places = file.parent.resolve(), file.resolve().parent
    is_inside = model_folder and any(p.is_relative_to(model_folder.resolve()) for p in places)
    return bool(is_inside) or any(map(_holds_model, places))


def _prepare_autoware_arguments(context: Any) -> None:
    """Resolve the model folder and parameter file arguments of lidar_transfusion.launch.xml."""
    arguments = context.launch_configurations
    named = folder = Path(os.path.expanduser(arguments["model_path"]))
    is_usual = named == Path(arguments["data_path"]).expanduser() / "lidar_transfusion"
    if is_usual and not (arguments["named_model_path"] and _holds_model(named)):
        folder = find_model_folder(arguments["data_path"])
    if not _holds_model(folder) and not Path(arguments["ml_package_param_path"]).is_file():
        raise RuntimeError(
            f"There is no model at {folder}. Fetch Autoware's with `transfusion model download`, "
            "or give model_path:=FOLDER."
        )
    arguments["model_path"] = str(folder)
    for name in ("model_param_path", "ml_package_param_path", "class_remapper_param_path"):
        file = Path(os.path.expanduser(arguments[name]))
        if file.parent == named:
            file = folder / file.name
        arguments[name] = expand_substitutions(file, folder, context)


def generate_launch_description() -> Any:
    return LaunchDescription([OpaqueFunction(function=_prepare_autoware_arguments)])
