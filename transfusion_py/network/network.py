"""Loads a model on the best execution provider that runs it, and warns if a GPU is passed over."""

import logging
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from functools import cache
from time import perf_counter
from typing import NamedTuple

from transfusion_py.config import Config
from transfusion_py.errors import InferenceError, ModelError, SetupError, summarize_error
from transfusion_py.network import hardware, spec
from transfusion_py.network.models import Model
from transfusion_py.network.optimizer import make_street_pillars, select_graph
from transfusion_py.network.providers import (
    CPU,
    PROVIDERS,
    Graph,
    Provider,
    ProviderError,
    building_engine,
)
from transfusion_py.network.session import NotFiniteError, OutOfMemoryError, Session
from transfusion_py.network.spec import Tensors

log = logging.getLogger(__name__)


class Network:
    """A loaded model that has passed a trial run, and whose outputs fit the parameters.

    Attributes:
        sessions: The ONNX Runtime session of each graph. The small model has two.
        provider: The execution provider in use: `tensorrt`, `cuda` or `cpu`.
        output_shapes: Each output's shape, by name.
        trial_s: The seconds that the trial run took on the CPU, or 0 on a GPU.

    Raises:
        ModelError: The model does not load or fit, or the provider that was named does not run.
        SetupError: There is not enough memory.
    """

    def __init__(self, model: Model, config: Config) -> None:
        wanted = config.execution_provider
        failures: list[ProviderError] = []
        kind = _TwoGraphs(model, config) if model.is_small else _SixTensors(model, config)
        for provider in kind.list_providers():
            try:
                provider.check_machine()
                self.sessions, self.output_shapes, self.trial_s = kind.start(provider)
                break
            except OutOfMemoryError as error:
                raise SetupError(str(error)) from error
            except ProviderError as error:
                if wanted != "auto":
                    raise
                failures.append(error)
        self.session = self.sessions[0]
        self.provider = self.session.provider.name
        if failures and hardware.find_gpu():
            causes = _describe_failures(failures)
            log.warning("The network runs on the provider %s (%s).", self.provider, causes)

    def __call__(self, inputs: Tensors) -> Tensors:
        """Run the first graph on its input tensors by name, and return its outputs by name."""
        return self.session.run(inputs)


class _Started(NamedTuple):
    sessions: Sequence[Session]
    output_shapes: Mapping[str, tuple[int | str, ...]]
    trial_s: float = 0.0


class _SixTensors:
    """Starts a graph with TransFusion's six tensors."""

    def __init__(self, model: Model, config: Config) -> None:
        self._model, self._config = model, config
        # Only the CPU fails on a pillar outside the model's grid. A GPU skips it without a word.
        self._check_on_cpu = cache(lambda: _start_on_cpu(Graph.from_model(model), config)[1])

    def list_providers(self) -> list[Provider]:
        wanted = self._config.execution_provider
        return list(PROVIDERS.values()) if wanted == "auto" else [PROVIDERS[wanted]]

    def start(self, provider: Provider) -> _Started:
        model, config = self._model, self._config
        if not provider.needs_gpu:
            return _start_on_cpu(select_graph(model, CPU, config), config)
        shapes = self._check_on_cpu()
        return _Started([_start_on_gpu(model, provider, config)], shapes)


class _TwoGraphs:
    """Starts the small model. TensorRT needs a limit for every shape, so CUDA takes its place."""

    def __init__(self, model: Model, config: Config) -> None:
        # Imported late, because TransFusion should not wait for these kernels.
        from transfusion_py.network.small import graphs

        graphs.check_grid(config)
        graphs.warn_of_idle_parameters(model, config)
        self._graphs, self._model, self._config = graphs, model, config

    def list_providers(self) -> list[Provider]:
        cuda = PROVIDERS["cuda"]
        return {"auto": [cuda, CPU], "cpu": [CPU]}.get(self._config.execution_provider, [cuda])

    def start(self, provider: Provider) -> _Started:
        sessions = self._graphs.open_graphs(self._model, CPU, self._config)
        start = perf_counter()
        shapes = self._graphs.check_graphs(sessions, self._config)
        if not provider.needs_gpu:
            return _Started(sessions, shapes, perf_counter() - start)
        sessions = self._graphs.open_graphs(self._model, provider, self._config)
        with _trying_gpu(provider):
            self._graphs.run_trial(sessions, self._config)
        return _Started(sessions, shapes)


def _start_on_cpu(graph: Graph, config: Config) -> _Started:
    """Open a session and check a trial run."""
    path = graph.model.onnx_path
    try:
        session = Session(graph, CPU, config)
        start = perf_counter()
        outputs = session.run(spec.make_trial_pillars(config))
    except OutOfMemoryError:
        raise
    except NotFiniteError as error:
        raise ModelError(f"{path} fails its trial run. {error} Export it in float32.") from error
    except InferenceError as error:
        width, height = config.grid_size
        raise ModelError(
            f"{path} does not run on a grid of {width} x {height} pillars. Are point_cloud_range "
            f"and voxel_size the model's own? {error}"
        ) from error
    shapes = {name: value.shape for name, value in outputs.items()}
    try:
        spec.check_outputs(shapes, config)
    except ModelError as error:
        raise ModelError(f"{path} does not fit: {error}.") from error
    return _Started([session], shapes, perf_counter() - start)


def _start_on_gpu(model: Model, provider: Provider, config: Config) -> Session:
    """Open a session, and run it so that what would fail in traffic fails now.

    Some libraries load only at the first run, a small GPU fails only on the largest input, and
    fp16 may overflow only on a street.
    """
    graph, street = select_graph(model, provider, config), make_street_pillars(config)
    trials = [spec.make_trial_pillars(config, count) for count in (2, spec.MAX_PILLARS)]
    fewest, _, most = spec.get_pillar_limits(config)
    if fewest <= len(street[spec.COORS]) <= most:
        trials.append(street)
    with _trying_gpu(provider):
        with building_engine(provider, graph, config):
            session = Session(graph, provider, config)
            with suppress(NotFiniteError):  # such an engine is whole, and need not be built again
                session.run(trials[0])
        for trial in trials:
            session.run(trial)
    return session


@contextmanager
def _trying_gpu(provider: Provider) -> Iterator[None]:
    """Turn the errors of a trial run into ProviderError."""
    try:
        yield
    except OutOfMemoryError as error:
        cause = f"there is not enough memory ({error.cause})"
        raise ProviderError(provider.name, cause, "Free some of the GPU's memory.") from error
    except NotFiniteError as error:
        cure = "Set trt_precision to fp32." if provider.name == "tensorrt" else ""
        raise ProviderError(provider.name, "its trial run gave NaN or infinity", cure) from error
    except InferenceError as error:
        cause = f"its trial run failed ({summarize_error(error.__cause__ or error)})"
        raise ProviderError(provider.name, cause, provider.suggest_cure()) from error


def _describe_failures(failures: Sequence[ProviderError]) -> str:
    """Say why each provider was passed over. Those with the same cause are named together."""
    names_by_cause: dict[str, list[str]] = {}
    for failure in failures:
        cause = f"{failure.cause}. {failure.cure}".rstrip(". ")
        names_by_cause.setdefault(cause, []).append(failure.provider)
    return "; ".join(f"not {' or '.join(names)}: {why}" for why, names in names_by_cause.items())
