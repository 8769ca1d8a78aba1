"""Finds the ROS packages that are installed, and sets up Fast DDS. Importing this needs no ROS."""

import os
import sys
from collections.abc import Iterable
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any

from transfusion_py.errors import SetupError

if TYPE_CHECKING:  # it needs numpy, which may be the very thing that is missing
    from transfusion_py.messages.families import MessageFamily

FAST_DDS_PROFILE = Path(__file__).with_name("large_clouds.xml")
_OLD_VARIABLE, _NEW_VARIABLE = "FASTRTPS_DEFAULT_PROFILES_FILE", "FASTDDS_DEFAULT_PROFILES_FILE"
_DISTROS_WITH_OLD_VARIABLE = ("humble", "iron", "jazzy")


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


def use_large_cloud_profile() -> None:
    """Let Fast DDS carry whole clouds, unless the user has set it up. Call it before ROS starts."""
    has_profile = os.environ.get(_OLD_VARIABLE) or os.environ.get(_NEW_VARIABLE)
    if has_profile or os.environ.get("ROS_LOCALHOST_ONLY") == "1":
        return
    if os.environ.get("ROS_DISTRO") in _DISTROS_WITH_OLD_VARIABLE:
        os.environ[_OLD_VARIABLE] = str(FAST_DDS_PROFILE)
    else:
        os.environ[_NEW_VARIABLE] = str(FAST_DDS_PROFILE)
