"""Facts about this machine: its usable cores, its processor's features and its GPU."""

import ctypes
import math
import os
import sys
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import NamedTuple

from llvmlite import binding

_CGROUPS, _OWN_CGROUPS = Path("/sys/fs/cgroup"), Path("/proc/self/cgroup")
_COMPUTE_CAPABILITY = 75, 76  # CUdevice_attribute codes of the major and the minor version


class Gpu(NamedTuple):
    """An NVIDIA GPU, as its driver describes it."""

    name: str
    cuda: tuple[int, int]  # the newest CUDA version that the driver runs
    compute_capability: tuple[int, int]


def count_usable_cores() -> int:
    """Count the cores that this process may use, within its container's CPU quota."""
    cores = (
        len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    )
    return max(1, math.floor(min([cores, *_read_cpu_quotas()])))


@cache
def cpu_has(feature: str) -> bool:
    """Return whether the processor has a feature, by LLVM's name for it, such as avx512bf16."""
    return bool(binding.get_host_cpu_features().get(feature))


def _read_cpu_quotas() -> list[float]:
    """Return the quotas, in cores, of this process's control groups and of their parents."""
    try:
        paths = {
            Path(line.split(":", 2)[2].lstrip("/"))
            for line in _OWN_CGROUPS.read_text().splitlines()
        }
    except OSError:
        return []
    quotas = []
    for group in {group for path in paths for group in (path, *path.parents)}:
        with suppress(OSError, ValueError):  # version 2; "max" is no limit
            quota, period = map(int, (_CGROUPS / group / "cpu.max").read_text().split())
            quotas.append(quota / period)
        with suppress(OSError, ValueError):  # version 1; -1 is no limit
            folder = _CGROUPS / "cpu" / group
            quota, period = (
                int((folder / f"cpu.cfs_{n}_us").read_text()) for n in ("quota", "period")
            )
            quotas.append(quota / period)
    return [quota for quota in quotas if quota > 0]


@cache
def find_gpu() -> Gpu | None:
    """Return the first NVIDIA GPU, or None.

    It asks the driver, because ONNX Runtime would fill the log with errors where there is no GPU.
    """
    try:
        driver = ctypes.CDLL("nvcuda.dll" if os.name == "nt" else "libcuda.so.1")
    except OSError:
        return None
    name, version = ctypes.create_string_buffer(256), ctypes.c_int()
    if driver.cuInit(0) or driver.cuDeviceGetName(name, len(name), 0):
        return None
    driver.cuDriverGetVersion(ctypes.byref(version))
    major, minor = ctypes.c_int(), ctypes.c_int()
    for value, attribute in zip((major, minor), _COMPUTE_CAPABILITY, strict=True):
        driver.cuDeviceGetAttribute(ctypes.byref(value), attribute, 0)
    cuda = version.value // 1000, version.value % 1000 // 10
    return Gpu(name.value.decode(), cuda, (major.value, minor.value))


def suggest_cuda_install(only_cuda_12: bool = False) -> str:
    """Return the pip command for a CUDA and a cuDNN that this machine's GPU and driver can run."""
    gpu = find_gpu()
    if gpu and gpu.compute_capability < (7, 5):
        # CUDA 13 and cuDNN 9.11 dropped these GPUs, although their driver still reports CUDA 13.
        return "pip install 'transfusion_py[cuda12]' 'nvidia-cudnn-cu12<9.11'"
    only_cuda_12 |= sys.version_info < (3, 11)  # ONNX Runtime for CUDA 13 needs a newer Python
    version = 12 if only_cuda_12 or (gpu and gpu.cuda < (13, 0)) else 13
    return f"pip install 'transfusion_py[cuda{version}]'"


def find_cache_folder() -> Path:
    """Return the user's cache folder: XDG_CACHE_HOME, or ~/.cache."""
    return Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"))
