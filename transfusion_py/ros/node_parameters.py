"""Reads the node's ROS parameters for `Config`, and declares them."""

import difflib
import logging
from typing import Any

from rcl_interfaces.msg import ParameterDescriptor, SetParametersResult
from rclpy.node import Node

from transfusion_py.config import Config
from transfusion_py.config.files import MODEL, parse_value, takes_text
from transfusion_py.config.parameters import is_tunable
from transfusion_py.detector import Detector
from transfusion_py.errors import ConfigError

log = logging.getLogger(__name__)

_MODEL_DESCRIPTION = "autoware, builtin, a folder or an .onnx file. auto: Autoware's if on disk."


def read_overrides(node: Node) -> dict[str, Any]:
    """Read the parameters that the node was started with.

    They are read where rclpy keeps them: letting it declare them fails on the empty lists that
    `ros2 param dump` writes.
    """
    given = {}
    for name, parameter in node._parameter_overrides.items():
        if name == MODEL or Config.knows(name):
            if parameter.value is not None:
                given[name] = _parse_if_text(name, parameter.value)
        elif near := difflib.get_close_matches(name, Config.names(), n=1, cutoff=0.85):
            # This is not an error, because Autoware passes the vehicle's parameters to every node.
            log.warning(
                "There is no parameter %s, so it is ignored. Did you mean %s?", name, near[0]
            )
    if not given.get(MODEL) and "$(" in str(given.get("onnx_path")):
        raise ConfigError(
            f"Parameter onnx_path is '{given['onnx_path']}': that substitution is unresolved, since "
            "only a launch file expands it. Use transfusion.launch.py, or add -p model:=FOLDER."
        )
    return given


def _parse_if_text(name: str, value: Any) -> Any:
    """Parse a value that a launch file has passed as text, as `-p name:=value` would."""
    if isinstance(value, str) and not takes_text(name):
        return parse_value(name, value)
    return value


def declare(node: Node, detector: Detector) -> None:
    """Declare every parameter with the value in use, and let the thresholds be tuned."""
    descriptions = {
        name: Config.model_fields[field].description for name, field in Config.names().items()
    }
    descriptions[MODEL] = _MODEL_DESCRIPTION
    for name, value in {MODEL: detector.model.name, **detector.config.as_dict()}.items():
        tunable = is_tunable(name)
        # Dynamic typing lets `ros2 param set` give 1 for 1.0.
        descriptor = ParameterDescriptor(
            description=descriptions[name], read_only=not tunable, dynamic_typing=tunable
        )
        plain = list(value) if isinstance(value, tuple) else value
        node.declare_parameter(name, plain, descriptor, ignore_override=True)

    def on_set(parameters: list[Any]) -> Any:
        try:
            detector.tune(**{p.name: p.value for p in parameters if is_tunable(p.name)})
        except ConfigError as error:
            return SetParametersResult(successful=False, reason=str(error))
        return SetParametersResult(successful=True)

    node.add_on_set_parameters_callback(on_set)
