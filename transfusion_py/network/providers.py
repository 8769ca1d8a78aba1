"""The execution providers: each one's name and options, whether it can load, and the cure if not."""

import contextlib
import hashlib
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

from transfusion_py.config import Config
from transfusion_py.errors import ModelError
from transfusion_py.network import hardware, spec
from transfusion_py.network.graph import Graph
from transfusion_py.network.runtime import VERSION, onnxruntime

_LAST_FOR_CUDA_12 = (1, 26)


class ProviderError(ModelError):
    """An execution provider does not work on this machine."""

    def __init__(self, provider: str, cause: str, cure: str = "") -> None:
        super().__init__(provider, cause, cure)
        self.provider, self.cause, self.cure = provider, cause, cure

    @property
    def in_brief(self) -> str:
        """The cause and the cure, for a list that names the provider already."""
        return f"It does not load: {self.cause}. {self.cure}".rstrip()

    def __str__(self) -> str:
        cure = f"{self.cure} Or set" if self.cure else "Set"
        return (
            f"The execution provider {self.provider} does not load: {self.cause}. "
            f"{cure} execution_provider to auto."
        )


class Provider(NamedTuple):
    """One row of the table."""

    name: str
    runtime_name: str
    needs_gpu: bool
    options: Callable[[Graph, Config], dict[str, Any]]
    cure: Callable[[], str]  # if its libraries do not load

    def check_machine(self) -> None:
        """Raise ProviderError if it is plain, without a session, that it cannot load."""
        if self.needs_gpu and hardware.gpu() is None:
            raise ProviderError(self.name, "there is no NVIDIA GPU with a driver")
        if self.runtime_name not in onnxruntime.get_available_providers():
            cure = "Replace onnxruntime with onnxruntime-gpu, or on a Jetson with NVIDIA's build."
            raise ProviderError(self.name, "this build of ONNX Runtime lacks it", cure)


def _cuda_options(graph: Graph, config: Config) -> dict[str, Any]:
    # Searching exhaustively stalls on every new pillar count; DEFAULT picks a slow fallback.
    return {"cudnn_conv_algo_search": "HEURISTIC"}


def _cuda_cure() -> str:
    """The one command that brings cuDNN and CUDA, in the version that the driver can run."""
    gpu = hardware.gpu()
    is_for_12 = VERSION <= _LAST_FOR_CUDA_12 or (gpu is not None and gpu.cuda < (13, 0))
    return f"Run: pip install 'transfusion_py[cuda{12 if is_for_12 else 13}]'."


def _tensorrt_options(graph: Graph, config: Config) -> dict[str, Any]:
    options: dict[str, Any] = {
        "trt_fp16_enable": config.trt_precision != "fp32",
        "trt_int8_enable": config.trt_precision == "int8",
        "trt_engine_cache_enable": True,
        "trt_engine_cache_path": str(_engine_folder(graph, config)),
    }
    for bound, pillars in zip(("min", "opt", "max"), spec.pillar_counts(config), strict=True):
        shapes = spec.input_shapes(pillars).items()
        entries = (f"{name}:{'x'.join(map(str, shape))}" for name, shape in shapes)
        options[f"trt_profile_{bound}_shapes"] = ",".join(entries)
    return options


def _engine_folder(graph: Graph, config: Config) -> Path:
    """A folder of its own for each engine: ONNX Runtime's cache key misses the weights."""
    facts = (
        graph.sha256,
        config.trt_precision,
        spec.pillar_counts(config),
        hardware.gpu(),
        onnxruntime.__version__,
    )
    key = hashlib.sha256(repr(facts).encode()).hexdigest()[:16]
    parents = [hardware.cache_folder()]
    if not graph.model.is_builtin:
        parents.insert(0, Path(config.engine_path or graph.model.onnx_path).parent)
    for parent in parents:
        with contextlib.suppress(OSError):
            folder = parent / "transfusion_py_engines" / key
            folder.mkdir(parents=True, exist_ok=True)
            return folder
    raise ProviderError("tensorrt", "there is no folder to keep its engine in", "Set engine_path.")


# Best first. What one cannot take of a graph goes to those after it.
PROVIDERS = {
    provider.name: provider
    for provider in (
        Provider(
            "tensorrt",
            "TensorrtExecutionProvider",
            True,
            _tensorrt_options,
            lambda: f"It needs TensorRT 10, as Autoware installs it, and cuDNN. {_cuda_cure()}",
        ),
        Provider("cuda", "CUDAExecutionProvider", True, _cuda_options, _cuda_cure),
        Provider("cpu", "CPUExecutionProvider", False, lambda *_: {}, str),
    )
}
CPU = PROVIDERS["cpu"]


def provider_list(provider: Provider, graph: Graph, config: Config) -> list[tuple[str, Any]]:
    """ONNX Runtime's `providers` argument: this one, then those that take what it cannot."""
    rows = list(PROVIDERS.values())
    return [(row.runtime_name, row.options(graph, config)) for row in rows[rows.index(provider) :]]
