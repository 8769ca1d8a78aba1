"""ONNX Runtime's execution providers, the graph that they open, and TensorRT's engines."""

import contextlib
import fcntl
import hashlib
import logging
import os
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from enum import Enum, auto
from pathlib import Path
from typing import Any, NamedTuple

from transfusion_py.config import Config
from transfusion_py.errors import ModelError
from transfusion_py.network import hardware, spec
from transfusion_py.network.files import hash_output, try_lock
from transfusion_py.network.models import Model
from transfusion_py.network.runtime import VERSION, onnxruntime

log = logging.getLogger(__name__)


_LAST_FOR_CUDA_12 = (1, 26)  # the last version of ONNX Runtime that is built for CUDA 12
# The pillars are the batch of the encoder's batch norm, and cuDNN takes no larger batch.
_MAX_PILLARS_ON_GPU = 65_535


class Target(Enum):
    """The hardware and precision that a graph is rewritten for."""

    CPU = auto()
    GPU = auto()
    INT8 = auto()  # the CPU, with convolutions that are quantized afterwards


@dataclass(frozen=True)
class Graph:
    """A model's own ONNX file, or a rewritten graph that gives the same outputs.

    Attributes:
        model: The model that the graph belongs to.
        content: The path of an ONNX file, or its bytes.
        sha256: The hash of the content.
        rewrites: The names of the rewrites that were applied.
    """

    model: Model
    content: Path | bytes
    sha256: str
    rewrites: tuple[str, ...] = ()

    @property
    def path(self) -> Path:
        """The model's file that the graph is, or was rewritten from."""
        if isinstance(self.content, Path) and not self.rewrites:
            return self.content
        return self.model.onnx_path

    @classmethod
    def from_model(cls, model: Model) -> "Graph":
        """Return the graph in the model's own file, without rewrites."""
        return cls(model, model.onnx_path, model.sha256)


class ProviderError(ModelError):
    """An execution provider does not work on this machine. `cure` tells the user what to do."""

    def __init__(self, provider: str, cause: str, cure: str = "") -> None:
        super().__init__(provider, cause, cure)
        self.provider, self.cause, self.cure = provider, cause, cure

    @property
    def summary(self) -> str:
        """The cause and the advice without the provider's name, for a table that shows the name."""
        return f"It does not load: {self.cause}. {self.cure}".rstrip()

    def __str__(self) -> str:
        cure = f"{self.cure} Or set" if self.cure else "Set"
        return (
            f"The execution provider {self.provider} does not load: {self.cause}. "
            f"{cure} execution_provider to auto."
        )


class Provider(NamedTuple):
    """An execution provider: TensorRT, CUDA or the CPU.

    Attributes:
        name: Its name in the parameter `execution_provider`.
        runtime_name: Its name in ONNX Runtime.
        needs_gpu: Whether it runs on an NVIDIA GPU.
        build_options: Returns its provider options for ONNX Runtime.
        suggest_cure: Returns advice for the user, in case its libraries do not load.
    """

    name: str
    runtime_name: str
    needs_gpu: bool
    build_options: Callable[[Graph, Config], dict[str, Any]]
    suggest_cure: Callable[[], str]

    @property
    def max_pillars(self) -> int:
        """The maximum number of pillars that the network is given on this provider."""
        return _MAX_PILLARS_ON_GPU if self.needs_gpu else spec.MAX_PILLARS

    def check_machine(self) -> None:
        """Raise ProviderError if this machine has no GPU for it, or ONNX Runtime lacks it."""
        if self.needs_gpu and hardware.find_gpu() is None:
            raise ProviderError(self.name, "there is no NVIDIA GPU with a driver")
        if self.runtime_name not in onnxruntime.get_available_providers():
            cure = "Replace onnxruntime with onnxruntime-gpu, or on a Jetson with NVIDIA's build."
            raise ProviderError(self.name, "this build of ONNX Runtime lacks it", cure)


def _build_cuda_options(graph: Graph, config: Config) -> dict[str, Any]:
    # Searching exhaustively stalls on every new pillar count; DEFAULT picks a slow fallback.
    options = {"cudnn_conv_algo_search": "HEURISTIC"}
    return {**options, "use_tf32": "0"} if graph.model.is_small else options


def _suggest_cuda_fix() -> str:
    """Say how to install cuDNN and CUDA."""
    return f"Run: {hardware.suggest_cuda_install(only_cuda_12=VERSION <= _LAST_FOR_CUDA_12)}."


def _build_tensorrt_options(graph: Graph, config: Config) -> dict[str, Any]:
    """Return options with one profile for every pillar count, so that one engine is built."""
    options: dict[str, Any] = {
        "trt_fp16_enable": config.trt_precision != "fp32",
        "trt_int8_enable": config.trt_precision == "int8",
        "trt_engine_cache_enable": True,
        "trt_engine_cache_path": str(_make_engine_folder(graph, config)),
    }
    for bound, pillars in zip(("min", "opt", "max"), spec.get_pillar_limits(config), strict=True):
        shapes = spec.input_shapes(min(pillars, _MAX_PILLARS_ON_GPU)).items()
        entries = (f"{name}:{'x'.join(map(str, shape))}" for name, shape in shapes)
        options[f"trt_profile_{bound}_shapes"] = ",".join(entries)
    return options


def _make_engine_folder(graph: Graph, config: Config) -> Path:
    """Create and return the folder for this graph's TensorRT engine.

    Each engine has a folder of its own, because ONNX Runtime's cache key ignores the weights.
    """
    facts = (
        graph.sha256,
        config.trt_precision,
        spec.get_pillar_limits(config),
        hardware.find_gpu(),
        onnxruntime.__version__,
    )
    key = hashlib.sha256(repr(facts).encode()).hexdigest()[:16]
    parents = [hardware.find_cache_folder()]
    if not graph.model.is_builtin:
        parents.insert(0, Path(config.engine_path or graph.model.onnx_path).parent)
    for parent in parents:
        with contextlib.suppress(OSError):
            folder = parent / "transfusion_py_engines" / key
            folder.mkdir(parents=True, exist_ok=True)
            return folder
    raise ProviderError(
        "tensorrt", "there is no writable folder for its engine", "Set engine_path to one."
    )


@contextlib.contextmanager
def building_engine(provider: Provider, graph: Graph, config: Config) -> Iterator[None]:
    """Let one process at a time open a graph on TensorRT, which builds an engine if it has none.

    ONNX Runtime never rebuilds an engine that it cannot read. So the hashes of a finished engine
    are noted, and a folder that does not match its note is emptied first.
    """
    if provider.name != "tensorrt":
        yield
        return
    folder = _make_engine_folder(graph, config)
    note = folder / "finished.txt"

    def hash_engine() -> str:
        return " ".join(hash_output(file) for file in sorted(folder.iterdir()) if file != note)

    with contextlib.ExitStack() as stack:
        descriptor = os.open(folder, os.O_DIRECTORY)
        stack.callback(os.close, descriptor)
        if not try_lock(descriptor):
            log.info("Waiting for another process, which opens or builds the TensorRT engine.")
            fcntl.flock(descriptor, fcntl.LOCK_EX)
        if not (note.is_file() and note.read_text(errors="replace") == hash_engine()):
            log.info("Building a TensorRT engine in %s. That takes minutes, but only once.", folder)
            with contextlib.suppress(OSError):
                for file in folder.iterdir():
                    file.unlink()
        yield
        with contextlib.suppress(OSError):
            note.write_text(hash_engine())


# Best first. Nodes of a graph that one provider cannot run go to the providers after it.
PROVIDERS = {
    provider.name: provider
    for provider in (
        Provider(
            "tensorrt",
            "TensorrtExecutionProvider",
            True,
            _build_tensorrt_options,
            lambda: (
                f"It needs TensorRT 10, as Autoware installs it, and cuDNN. {_suggest_cuda_fix()}"
            ),
        ),
        Provider("cuda", "CUDAExecutionProvider", True, _build_cuda_options, _suggest_cuda_fix),
        Provider("cpu", "CPUExecutionProvider", False, lambda *_: {}, lambda: ""),
    )
}
CPU = PROVIDERS["cpu"]


def list_providers(provider: Provider, graph: Graph, config: Config) -> list[tuple[str, Any]]:
    """Return ONNX Runtime's `providers` argument: this provider, then the slower ones."""
    ranked = list(PROVIDERS.values())
    chosen = ranked[ranked.index(provider) :]
    return [(each.runtime_name, each.build_options(graph, config)) for each in chosen]
