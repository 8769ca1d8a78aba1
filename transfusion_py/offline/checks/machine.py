"""The checks of `doctor` on this machine: its libraries, the model, ROS and socket buffers.

Libraries are imported inside the functions, because any of them may be the thing that is broken.
"""

import os
import platform
import sys
from collections.abc import Iterator
from importlib import import_module, metadata
from pathlib import Path

from transfusion_py.errors import TransfusionError
from transfusion_py.messages.definitions import DEBUG_PACKAGES
from transfusion_py.messages.families import FAMILIES
from transfusion_py.offline.checks import FAIL, NOTE, OK, Check
from transfusion_py.ros import installed

_LIBRARIES = ("numpy", "numba", "onnxruntime", "pydantic", "rosbags", "mcap", "scipy", "bokeh")
_RUNTIMES = ("onnxruntime", "onnxruntime-gpu")
_RECEIVE_BUFFER = Path("/proc/sys/net/core/rmem_max")
_CLOUD_BYTES = 10_000_000


def check_machine(model: str | None) -> Iterator[Check]:
    """Yield each check as soon as it is done. `model` is a model's name, or None for the default."""
    yield Check(
        OK, "python", f"{platform.python_version()} at {sys.executable}, on {platform.machine()}"
    )
    libraries = list(_check_libraries())
    yield from libraries
    if all(check.level != FAIL for check in libraries):
        yield _check_kernel_cache()
        yield from _check_providers(model)
    yield from _check_ros()
    yield _check_socket_buffers()


def _find_version(distribution: str) -> str | None:
    try:
        return metadata.version(distribution)
    except metadata.PackageNotFoundError:
        return None


def _check_libraries() -> Iterator[Check]:
    if all(map(_find_version, _RUNTIMES)):
        yield Check(
            FAIL,
            "onnxruntime",
            "onnxruntime and onnxruntime-gpu are both installed, and overwrite each other. "
            "Run `pip uninstall -y onnxruntime onnxruntime-gpu`, then install one of them.",
        )
    versions = []
    for name in _LIBRARIES:
        try:
            if name == "onnxruntime":
                module = import_module("transfusion_py.network.runtime").onnxruntime
            else:
                module = import_module(name)
            versions.append(f"{name} {getattr(module, '__version__', None) or _find_version(name)}")
        except Exception as error:  # a clash of versions can raise anything
            package = "coverage>=7.6" if "coverage" in str(error) else name
            yield Check(
                FAIL,
                name,
                f"It cannot be imported ({error}). Run: pip install --force-reinstall '{package}'",
            )
    yield Check(OK, "libraries", ", ".join(versions))


def _check_kernel_cache() -> Check:
    from transfusion_py.geometry.overlap import iou_2d
    from transfusion_py.kernels.jit import get_kernel_cache_folder

    if folder := get_kernel_cache_folder(iou_2d):
        return Check(OK, "kernel cache", folder)
    return Check(
        NOTE,
        "kernel cache",
        "There is none, so every start compiles the kernels again. Set NUMBA_CACHE_DIR to a writable folder.",
    )


def _check_providers(name: str | None) -> Iterator[Check]:
    """Find the model, and try it on each execution provider."""
    from transfusion_py.network import published
    from transfusion_py.network.models import resolve_model
    from transfusion_py.network.network import Network
    from transfusion_py.network.providers import PROVIDERS, ProviderError

    try:
        fallback = name is None and published.find_folder_on_disk() is None
        model, config = resolve_model("builtin" if fallback else name, {})
        if fallback:
            yield Check(
                NOTE,
                "model",
                "The built-in one, not for driving. For Autoware's: transfusion model download",
            )
        else:
            yield Check(OK, "model", f"{model.name} at {model.onnx_path}")
        for provider in reversed(PROVIDERS):
            if model.is_small and provider == "tensorrt":
                continue
            try:
                Network(model, config.replace(execution_provider=provider))
                yield Check(OK, provider, "It loads the model, and runs it.")
            except ProviderError as error:
                yield Check(NOTE, provider, error.summary)
    except TransfusionError as error:
        yield Check(FAIL, "model", str(error))


def _check_ros() -> Iterator[Check]:
    if installed.import_optional("rclpy") is None:
        yield Check(NOTE, "ros", "There is no rclpy. The node and `drive` need it: source ROS 2.")
        return
    yield Check(OK, "ros", f"rclpy, of {os.environ.get('ROS_DISTRO', 'an unnamed distribution')}")
    wanted = {
        "objects": (FAMILIES, "the node cannot start"),
        "tf": (("tf2_ros",), "the node keeps poses itself"),
        "launch": (("launch_ros",), "there is no `ros2 launch`"),
        "debug times": (DEBUG_PACKAGES, "they are not published"),
        "published time": (("autoware_internal_msgs",), "it is not published"),
    }
    for subject, (packages, loss) in wanted.items():
        if found := [package for package in packages if installed.import_optional(package)]:
            yield Check(OK, subject, ", ".join(found))
        else:
            yield Check(NOTE, subject, f"Without {' or '.join(packages)}, {loss}.")


def _check_socket_buffers() -> Check:
    try:
        size = int(_RECEIVE_BUFFER.read_text())
    except (OSError, ValueError):
        return Check(NOTE, "socket buffer", "Its size cannot be read here.")
    if size >= _CLOUD_BYTES:
        return Check(OK, "socket buffer", f"net.core.rmem_max is {size}.")
    return Check(
        NOTE,
        "socket buffer",
        f"net.core.rmem_max is {size}, less than a cloud, so a live best-effort topic may lose frames. "
        "Run: sudo sysctl -w net.core.rmem_max=2147483647 net.ipv4.ipfrag_time=3 "
        "net.ipv4.ipfrag_high_thresh=134217728",
    )
