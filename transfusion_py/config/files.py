"""Reads parameters as ROS 2 writes them: YAML files, and `name:=value` on a command line."""

import io
import json
import re
from collections.abc import Iterator
from functools import lru_cache
from pathlib import Path
from typing import Any, TextIO

import yaml

from transfusion_py.config.parameters import Config
from transfusion_py.config.values import flatten_parameters
from transfusion_py.errors import ConfigError

NODE_NAME = "lidar_transfusion"
MODEL = "model"  # the node's parameter that names the model, as `--model` does
ANY_MODEL = "auto"
MAX_BYTES = 256 * 1024
MAX_NESTING = 32

_SECTION = "ros__parameters"
# These parameters belong to ROS itself. A file may hold them, and they are ignored here.
_ROS_PARAMETERS = (
    "use_sim_time",
    "diagnostic_updater.",
    "qos_overrides.",
    "start_type_description_service",
)


class _Loader(yaml.SafeLoader):
    """A loader that reads YAML as rcl does: `1e-1` is a number, and there are no aliases."""

    depth = 0

    def compose_node(self, parent: Any, index: Any) -> Any:
        event = self.peek_event()  # type: ignore[no-untyped-call]
        if isinstance(event, yaml.AliasEvent) or self.depth >= MAX_NESTING:
            problem = f"aliases, and more than {MAX_NESTING} levels of nesting, are not allowed"
            raise yaml.MarkedYAMLError(problem=problem, problem_mark=event.start_mark)
        self.depth += 1
        node = super().compose_node(parent, index)
        self.depth -= 1
        return node


_Loader.add_implicit_resolver(
    "tag:yaml.org,2002:float",
    re.compile(r"[-+]?(\d+\.?\d*|\.\d+)[eE][-+]?\d+$"),
    list("-+.0123456789"),
)


def open_text(path: Path) -> TextIO:
    """Open a user's text file, which may be in UTF-8 or UTF-16."""
    file = path.open("rb")
    return io.TextIOWrapper(file, json.detect_encoding(file.peek(4)), errors="replace")


def read_parameters(path: Path) -> dict[str, Any]:
    """Read the parameters that a file gives this node, by their dotted names."""
    try:
        with open_text(path) as file:
            text = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise ConfigError(f"Cannot read the parameter file {path}: {error.strerror}.") from error
    if len(text) > MAX_BYTES:
        raise ConfigError(f"{path} is larger than {MAX_BYTES} bytes. Is it a parameter file?")
    sections = dict(_find_sections(_parse_yaml(text, str(path)), ""))
    ours = sorted(
        (node for node in sections if _applies_to_this_node(node)), key=lambda node: "*" not in node
    )
    if not ours:
        found = f" It has sections for {', '.join(sections)}." if sections else ""
        raise ConfigError(
            f"{path} has no parameters for this node.{found} "
            f"Put them under '/**:' or '{NODE_NAME}:', then '{_SECTION}:'."
        )
    parameters: dict[str, Any] = {}
    for node in ours:  # a section with the node's name wins over a wildcard
        if isinstance(sections[node], dict):
            parameters.update(flatten_parameters(sections[node]))
    parameters = {
        name: value for name, value in parameters.items() if not name.startswith(_ROS_PARAMETERS)
    }
    for name, value in parameters.items():
        try:
            if name != MODEL:
                Config.check_alone(name, value)
        except ConfigError as error:
            raise ConfigError(f"{path}{_locate_line(name, text)}: {error}") from error
    return parameters


def parse_assignment(text: str) -> tuple[str, Any]:
    """Split `name:=value`. The value is YAML, unless the parameter takes text."""
    name, sign, value = text.partition(":=")
    if not (name and sign):
        raise ConfigError(
            f"'{text}' sets no parameter. Write name:=value, as in score_threshold:=0.3."
        )
    if takes_text(name) and not value.startswith(("'", '"')):
        return name, value
    return name, parse_value(name, value)


def takes_text(name: str) -> bool:
    """Tell whether a parameter's value is text, and so is not to be read as YAML."""
    return name == MODEL or isinstance(Config().as_dict().get(name), str)


def parse_value(name: str, text: str) -> Any:
    """Parse a value as it is written on a command line."""
    return _parse_yaml(text, f"Parameter {name}")


@lru_cache(maxsize=8)
def _parse_yaml(text: str, source: str) -> Any:
    """Parse YAML. A start reads a model's files several times, so the result is shared."""
    try:
        return yaml.load(text, _Loader)
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raise ConfigError(f"{source}{line}: {error.problem}. Correct the YAML.") from error
    except (yaml.YAMLError, ValueError, LookupError, AttributeError) as error:
        raise ConfigError(f"{source} is not readable as YAML. Save it as UTF-8 text.") from error


def _find_sections(tree: Any, node: str) -> Iterator[tuple[str, Any]]:
    if not isinstance(tree, dict):
        return
    for key, below in tree.items():
        if key == _SECTION:
            yield node, below
        else:
            yield from _find_sections(below, f"{node}/{str(key).strip('/')}")


def _applies_to_this_node(node: str) -> bool:
    return node.rpartition("/")[2] in ("**", "*", NODE_NAME)


def _locate_line(name: str, text: str) -> str:
    key = re.compile(rf"^[^#]*\b{re.escape(name.rpartition('.')[2])}[\"']?\s*:")
    lines = enumerate(text.splitlines(), 1)
    return next((f", line {number}" for number, line in lines if key.match(line)), "")
