"""Opens a session on the best execution provider that really loads, and never falls back unsaid."""

import contextlib
import ctypes
import hashlib
import logging
import os
import sys
from functools import cache
from pathlib import Path
from typing import Any

from transfusion_py.config import Config
from transfusion_py.errors import ModelError
from transfusion_py.network.models import Model
from transfusion_py.network.runtime import onnxruntime

log = logging.getLogger(__name__)

# Best first.
PROVIDERS = {
    "tensorrt": "TensorrtExecutionProvider",
    "cuda": "CUDAExecutionProvider",
    "cpu": "CPUExecutionProvider",
}
_MOST_PILLARS = 65_536


class ProviderError(ModelError):
    """This execution provider does not work on this machine."""


def open_session(model: Model, config: Config, threads: int | None) -> tuple[Any, str]:
    """The session, and the name of the provider that runs it."""
    if (wanted := config.execution_provider) != "auto":
        try:
            return _open_on(wanted, model, config, threads), wanted
        except ProviderError as error:
            raise ProviderError(
                f"The execution provider {wanted} does not load: {error}. "
                "Install what it lacks, or set execution_provider to auto."
            ) from None
    failures: dict[str, list[str]] = {}
    for provider in PROVIDERS:
        try:
            session = _open_on(provider, model, config, threads)
            break
        except ProviderError as error:
            failures.setdefault(str(error), []).append(provider)
    reasons = "; ".join(f"not {' or '.join(names)}: {why}" for why, names in failures.items())
    if failures:
        log.warning("The network runs on the provider %s (%s).", provider, reasons)
    return session, provider


def _open_on(provider: str, model: Model, config: Config, threads: int | None) -> Any:
    if provider != "cpu":
        if PROVIDERS[provider] not in onnxruntime.get_available_providers():
            raise ProviderError("this build of ONNX Runtime lacks it")
        if gpu_name() is None:
            raise ProviderError("there is no NVIDIA GPU with a driver")
        _preload_cuda()
    options = session_options(threads)
    # On the CPU every error comes as an exception too. A GPU provider's cause is only in the log.
    options.log_severity_level = 4 if provider == "cpu" else 3
    try:
        # ONNX Runtime's own notices go to standard output, where results are.
        with contextlib.redirect_stdout(sys.stderr):
            providers = provider_list(provider, model, config)
            session = onnxruntime.InferenceSession(
                str(model.onnx_path), options, providers, enable_fallback=0
            )
    except Exception as error:  # ONNX Runtime's exceptions share no base class
        cause = " ".join(str(error).split())[:300]
        if provider != "cpu":
            raise ProviderError(cause) from None
        raise ModelError(
            f"ONNX Runtime cannot load {model.onnx_path} ({cause}). Fetch or export it again."
        ) from None
    if session.get_providers()[0] != PROVIDERS[provider]:
        raise ProviderError("its libraries did not load (ONNX Runtime's log names them)")
    return session


def session_options(threads: int | None) -> Any:
    """The options for every provider."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads or usable_cores()
    # Spinning between frames would take the cores from pre-processing, the bag reader and DDS.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    # Planned memory is one more block whenever a pillar count comes again, and is no faster.
    options.enable_mem_pattern = False
    return options


def provider_list(provider: str, model: Model, config: Config) -> list[Any]:
    """The `providers` argument: this one with its options, then those that take what it cannot."""
    # Searching exhaustively stalls on every new pillar count; DEFAULT picks a slow fallback.
    cuda = PROVIDERS["cuda"], {"cudnn_conv_algo_search": "HEURISTIC"}
    if provider != "tensorrt":
        return [cuda, PROVIDERS["cpu"]] if provider == "cuda" else [PROVIDERS["cpu"]]
    least, usual, most = pillar_profile(config)
    options: dict[str, Any] = {
        "trt_fp16_enable": config.trt_precision != "fp32",
        "trt_int8_enable": config.trt_precision == "int8",
        "trt_engine_cache_enable": True,
        "trt_engine_cache_path": str(engine_folder(model, config)),
    }
    for bound, n in (("min", least), ("opt", usual), ("max", most)):
        options[f"trt_profile_{bound}_shapes"] = f"voxels:{n}x20x5,num_points:{n},coors:{n}x4"
    return [(PROVIDERS["tensorrt"], options), cuda, PROVIDERS["cpu"]]


def pillar_profile(config: Config) -> tuple[int, int, int]:
    """The least, usual and greatest pillar count that this sampling mode can send."""
    least, usual, most = (min(max(count, 1), _MOST_PILLARS) for count in config.voxels_num)
    if not config.autoware_compat:
        least, most = 1, _MOST_PILLARS
    return least, min(max(usual, least), most), most


def engine_folder(model: Model, config: Config) -> Path:
    """A folder of its own for each engine: ONNX Runtime's cache key misses the weights."""
    facts = (
        model.sha256,
        config.trt_precision,
        pillar_profile(config),
        gpu_name(),
        onnxruntime.__version__,
    )
    key = hashlib.sha256(repr(facts).encode()).hexdigest()[:16]
    beside = Path(config.engine_path or model.onnx_path).parent
    user_cache = Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"))
    for parent in ([] if model.is_builtin else [beside]) + [user_cache]:
        with contextlib.suppress(OSError):
            (folder := parent / "transfusion_py_engines" / key).mkdir(parents=True, exist_ok=True)
            return folder
    raise ProviderError("there is no folder to keep its engine in; set engine_path")


def usable_cores() -> int:
    """The cores that this process may run on."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


@cache
def gpu_name() -> str | None:
    """The first GPU and its driver's version, or None. Asking the driver keeps the log clean."""
    try:
        driver = ctypes.CDLL("nvcuda.dll" if os.name == "nt" else "libcuda.so.1")
    except OSError:
        return None
    name, version = ctypes.create_string_buffer(256), ctypes.c_int()
    if driver.cuInit(0) or driver.cuDeviceGetName(name, len(name), 0):
        return None
    driver.cuDriverGetVersion(ctypes.byref(version))
    return f"{name.value.decode()} (CUDA {version.value // 1000}.{version.value % 1000 // 10})"


@cache
def _preload_cuda() -> None:
    """CUDA and cuDNN from pip lie where the linker does not look."""
    if hasattr(onnxruntime, "preload_dlls"):
        with contextlib.redirect_stdout(sys.stderr):
            onnxruntime.preload_dlls()
