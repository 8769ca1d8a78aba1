"""A wrapper of ONNX Runtime's InferenceSession that checks tensors and explains errors."""

import contextlib
import math
import re
import sys
from collections.abc import Iterator, Mapping, Sequence
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from transfusion_py.config import Config
from transfusion_py.errors import InferenceError, ModelError, summarize_error
from transfusion_py.network import hardware, spec
from transfusion_py.network.providers import Graph, Provider, ProviderError, list_providers
from transfusion_py.network.runtime import VERSION, onnxruntime
from transfusion_py.network.spec import Tensors

# Before 1.21 this fusion breaks the published model's encoder, and the file does not load.
_FAULTY_OPTIMIZERS = ["MatMul_BatchNormalization_Fusion"] if VERSION < (1, 21) else []
# ONNX Runtime has no exception type for a lack of memory. These are the messages of its memory
# arena, of the C++ libraries, of CUDA, and of cuDNN and cuBLAS.
_OUT_OF_MEMORY = re.compile(
    "Failed to allocate memory|is smaller than requested bytes|bad_alloc|bad allocation"
    "|out of memory|ALLOC_FAILED|ALLOCATION_FAILED"
)


class OutOfMemoryError(InferenceError):
    """There was not enough memory to load or run the network. The model itself may be fine."""

    def __init__(self, cause: str) -> None:
        super().__init__(cause)
        self.cause = cause

    def __str__(self) -> str:
        return (
            f"There is not enough memory for the network ({self.cause}). Free some memory, or use "
            "a smaller model."
        )


class NotFiniteError(InferenceError):
    """The network's outputs hold NaN or infinity, which must not pass for an empty road."""


class Signature(NamedTuple):
    """The names of a graph's inputs and outputs.

    Attributes:
        rows_at_once: If the graph treats each row by itself, how many of them fit a core's cache.
    """

    inputs: Sequence[str]
    outputs: Sequence[str]
    rows_at_once: int = 0


SIX_TENSORS = Signature(tuple(spec.INPUTS), spec.OUTPUTS)


class Session:
    """One graph on one execution provider. It never falls back to another provider."""

    def __init__(
        self, graph: Graph, provider: Provider, config: Config, signature: Signature = SIX_TENSORS
    ) -> None:
        self.graph, self.provider, self._outputs = graph, provider, list(signature.outputs)
        self._session = _open_session(graph, provider, config)
        self.threads: int = self._session.get_session_options().intra_op_num_threads
        self.inputs = self._session.get_inputs()
        self.metadata: dict[str, str] = self._session.get_modelmeta().custom_metadata_map
        self._rows_at_once = 0 if provider.needs_gpu else signature.rows_at_once * self.threads
        self._max_rows = provider.max_pillars if signature is SIX_TENSORS else None
        try:
            _check_names(self._session, signature)
            self._input_dtypes = {tensor.name: spec.check_input(tensor) for tensor in self.inputs}
        except ModelError as error:
            raise ModelError(f"{graph.path} does not fit: {error}.") from error

    def __call__(self, inputs: Any) -> list[Any]:
        """Run on a named tuple of the inputs, and list the outputs in the signature's order."""
        return list(self.run(inputs._asdict()).values())

    def run(self, inputs: Tensors) -> Tensors:
        """Run on input tensors by name, and return the outputs by name.

        TransFusion's pillars beyond the provider's `max_pillars` are left out. Raise InferenceError
        if the run fails, or gives NaN or infinity.
        """
        with _translate_errors():
            feed = {
                name: np.asarray(inputs[name][: self._max_rows], dtype)
                for name, dtype in self._input_dtypes.items()
            }
            values = self._run_in_parts(feed)
        return check_finite(dict(zip(self._outputs, values, strict=True)))

    def _run_in_parts(self, feed: Tensors) -> Any:
        rows = max(map(len, feed.values()))
        if not 0 < self._rows_at_once < rows:
            return self._session.run(self._outputs, feed)
        step = math.ceil(rows / math.ceil(rows / self._rows_at_once))
        parts = [
            self._session.run(self._outputs, {name: x[i : i + step] for name, x in feed.items()})
            for i in range(0, rows, step)
        ]
        return [np.concatenate(values) for values in zip(*parts, strict=True)]

    def run_bound(self, inputs: Mapping[str, Any], device: str = "cuda") -> Tensors:
        """Do as `run` does, through I/O binding, for contiguous inputs that are on `device`."""
        interface = "__cuda_array_interface__" if device == "cuda" else "__array_interface__"
        with _translate_errors():
            binding = self._session.io_binding()
            for name, tensor in inputs.items():
                address, _ = getattr(tensor, interface)["data"]
                shape = min(tensor.shape[0], self.provider.max_pillars), *tensor.shape[1:]
                binding.bind_input(name, device, 0, tensor.dtype.type, shape, address)
            for name in spec.OUTPUTS:
                binding.bind_output(name)
            self._session.run_with_iobinding(binding)
            values = binding.copy_outputs_to_cpu()
        return check_finite(dict(zip(spec.OUTPUTS, values, strict=True)))


def _check_names(session: Any, wanted: Signature) -> None:
    taken = [tensor.name for tensor in session.get_inputs()]
    given = [tensor.name for tensor in session.get_outputs()]
    if set(taken) != set(wanted.inputs) or not set(wanted.outputs) <= set(given):
        raise ModelError(
            f"it takes {', '.join(taken)} and gives {', '.join(given)}, but it must take "
            f"{', '.join(wanted.inputs)} and give {', '.join(wanted.outputs)}. Export it with "
            "these names, or copy the right file"
        )


def check_finite(outputs: Tensors) -> Tensors:
    """Return a network's outputs, or raise NotFiniteError."""
    if wrong := [name for name, values in outputs.items() if not np.isfinite(values).all()]:
        raise NotFiniteError(f"The network gave NaN or infinity in {', '.join(wrong)}.")
    return outputs


def _build_options(threads: int) -> Any:
    """Return the session options for any provider. 0 threads means all usable cores."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads or hardware.count_usable_cores()
    # Spinning between frames would take the cores from pre-processing, the bag reader and DDS.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    # Memory patterns take one more block whenever a pillar count repeats, and are no faster. The
    # arena stays on: without it Autoware's model takes a quarter more time.
    options.enable_mem_pattern = False
    return options


def _open_session(graph: Graph, provider: Provider, config: Config) -> Any:
    provider.check_machine()
    options = _build_options(config.num_threads)
    # On the CPU every error comes as an exception too. A GPU provider's cause is only in the log.
    options.log_severity_level = 3 if provider.needs_gpu else 4
    content = graph.content if isinstance(graph.content, bytes) else str(graph.content)
    providers = list_providers(provider, graph, config)
    # ONNX Runtime's own notices go to standard output, where results are.
    with contextlib.redirect_stdout(sys.stderr):
        if provider.needs_gpu:
            _preload_cuda()
        try:
            session = onnxruntime.InferenceSession(
                content,
                options,
                providers,
                enable_fallback=0,
                disabled_optimizers=_FAULTY_OPTIMIZERS,
            )
        except Exception as error:  # ONNX Runtime's exceptions share no base class
            _raise_if_out_of_memory(error)
            if provider.needs_gpu:
                raise ProviderError(
                    provider.name, summarize_error(error), provider.suggest_cure()
                ) from error
            raise ModelError(
                f"ONNX Runtime cannot load {graph.path} ({summarize_error(error)}). "
                "Fetch or export it again."
            ) from error
    session.disable_fallback()  # 1.22 ignores `enable_fallback`
    if session.get_providers()[0] != provider.runtime_name:
        cause = "its libraries did not load (ONNX Runtime's log names them)"
        raise ProviderError(provider.name, cause, provider.suggest_cure())
    return session


@cache
def _preload_cuda() -> None:
    """Load the CUDA and cuDNN that pip installed, where the linker does not look."""
    if hasattr(onnxruntime, "preload_dlls"):
        onnxruntime.preload_dlls()


@contextlib.contextmanager
def _translate_errors() -> Iterator[None]:
    """Turn ONNX Runtime's exceptions into InferenceError or OutOfMemoryError."""
    try:
        yield
    except Exception as error:  # ONNX Runtime's exceptions share no base class
        _raise_if_out_of_memory(error)
        raise InferenceError(f"The network failed: {summarize_error(error)}") from error


def _raise_if_out_of_memory(error: Exception) -> None:
    if isinstance(error, MemoryError) or _OUT_OF_MEMORY.search(str(error)):
        raise OutOfMemoryError(summarize_error(error)) from error
