"""Finds the ROS packages that may or may not be installed. Importing this needs none of them."""

import sys
from collections.abc import Iterable
from importlib import import_module
from typing import TYPE_CHECKING, Any

from transfusion_py.errors import SetupError

if TYPE_CHECKING:  # it needs numpy, which may be the very thing that is missing
    from transfusion_py.messages.families import MessageFamily


def import_optional(module: str) -> Any:
    """Import a module, or return None if it cannot be imported."""
    try:
        return import_module(module)
    except ImportError:
        return None


def require_ros() -> None:
    """Raise a SetupError that says what to do, if this Python has no rclpy."""
    if import_optional("rclpy") is None:
        raise SetupError(
            f"{sys.executable} cannot import rclpy. Source ROS 2 (/opt/ros/*/setup.bash) and use "
            "its Python version. `transfusion detect` needs no ROS."
        )


def find_message_class(packages: Iterable[str], name: str) -> Any:
    """Return the message class from the first of the packages that has it, or None."""
    found = (getattr(import_optional(f"{package}.msg"), name, None) for package in packages)
    return next((kind for kind in found if kind is not None), None)


def require_message_class(package: str, name: str) -> Any:
    """Return a message class. Raises SetupError if its package is not installed."""
    if (kind := find_message_class([package], name)) is None:
        apt = f"ros-$ROS_DISTRO-{package.replace('_', '-')}"
        raise SetupError(
            f"{package} is not installed. Install {apt}, or source a workspace with it."
        )
    return kind


def has_family(family: "MessageFamily") -> bool:
    """Tell whether the ROS package of these object messages is installed."""
    return find_message_class([family.package], family.objects_message) is not None
