"""What this machine offers a network: cores, and perhaps a GPU."""

import ctypes
import math
import os
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import NamedTuple

from llvmlite import binding

_CGROUPS, _OWN_CGROUPS = Path("/sys/fs/cgroup"), Path("/proc/self/cgroup")


class Gpu(NamedTuple):
    """An NVIDIA GPU, and the newest CUDA that its driver takes."""

    name: str
    cuda: tuple[int, int]


def usable_cores() -> int:
    """The cores that this process may run on, and that its container's quota pays for."""
    cores = (
        len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    )
    return max(1, math.floor(min([cores, *_cpu_quotas()])))


@cache
def cpu_has(feature: str) -> bool:
    """Whether the processor has an extension, by LLVM's name for it, such as avx512bf16."""
    return bool(binding.get_host_cpu_features().get(feature))


def _cpu_quotas() -> list[float]:
    """In cores: those of this process's control groups, and of their parents."""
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
def gpu() -> Gpu | None:
    """The first GPU. Asking the driver keeps ONNX Runtime's log clean where there is none."""
    try:
        driver = ctypes.CDLL("nvcuda.dll" if os.name == "nt" else "libcuda.so.1")
    except OSError:
        return None
    name, version = ctypes.create_string_buffer(256), ctypes.c_int()
    if driver.cuInit(0) or driver.cuDeviceGetName(name, len(name), 0):
        return None
    driver.cuDriverGetVersion(ctypes.byref(version))
    return Gpu(name.value.decode(), (version.value // 1000, version.value % 1000 // 10))


def cache_folder() -> Path:
    """Where this user's programs keep what they can make again."""
    return Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"))
