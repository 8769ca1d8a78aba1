"""Normalises parameter values, and builds the error messages for wrong ones."""

from collections.abc import Iterator, Mapping
from typing import Any

from pydantic import ValidationError

from transfusion_py.errors import ConfigError

MOUNT_RULE = "it needs six numbers, x, y, z (m), roll, pitch, yaw (degrees), or is auto"

# These parameters also accept None, or comma-separated numbers as on a command line.
_SIX_NUMBERS = ("mount", "ego_crop")
_MAX_SHOWN_LENGTH = 120


def flatten_parameters(tree: Mapping[Any, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Yield the leaves of nested mappings, under their dotted names."""
    for key, value in tree.items():
        if isinstance(value, Mapping) and value:
            yield from flatten_parameters(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", value


def normalise_value(name: str, value: Any) -> Any:
    """Convert lists and arrays to tuples, numpy's numbers to Python's, and paths to text."""
    if name in _SIX_NUMBERS and value is None:
        return ()
    if name in _SIX_NUMBERS and isinstance(value, str) and (name, value) != ("mount", "auto"):
        try:
            return tuple(float(part) for part in value.strip("[] ").split(",") if part.strip())
        except ValueError as error:
            rule = MOUNT_RULE if name == "mount" else "it needs six numbers between commas"
            raise build_parameter_error(name, value, rule) from error
    if name.endswith("_frame_id") and isinstance(value, str):
        return value.lstrip("/")  # as tf2 compares frame ids
    if name == "extra_input_topics" and isinstance(value, str):
        return tuple(value.replace(",", " ").split())
    if hasattr(value, "tolist"):
        value = value.tolist()
    if hasattr(value, "__fspath__"):
        return str(value)
    if isinstance(value, list | tuple):
        return tuple(normalise_value("", item) for item in value)
    return value


def build_parameter_error(name: str, value: Any, rule: str) -> ConfigError:
    """Build the error for a parameter whose value breaks a rule."""
    return ConfigError(_format_message(name, value, rule))


def explain_validation_error(error: ValidationError, parameters: Mapping[str, Any]) -> str:
    """Return pydantic's first error in the form "Parameter NAME is VALUE: RULE"."""
    first = error.errors()[0]
    name, index = str(first["loc"][0]), first["loc"][-1]
    rule = first["msg"].replace("valid tuple", "list").replace(" after validation", "")
    subject = f"entry {index}" if isinstance(index, int) else "it"
    for word in ("Input", "Tuple", "String"):
        rule = rule.replace(word, subject, 1)
    return _format_message(name, parameters.get(name, first["input"]), rule)


def _format_message(name: str, value: Any, rule: str) -> str:
    shown = repr(list(value) if isinstance(value, tuple) else value)
    if len(shown) > _MAX_SHOWN_LENGTH:
        shown = f"{shown[: _MAX_SHOWN_LENGTH - 3]}..."
    return f"Parameter {name} is {shown}: {rule}."
