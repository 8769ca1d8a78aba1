"""Loads a model on the best execution provider that runs it, and warns if a GPU is passed over."""

import logging
from collections.abc import Sequence
from contextlib import suppress
from functools import cache
from time import perf_counter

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
        session: The ONNX Runtime session.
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
        # Only the CPU fails on a pillar outside the model's grid. A GPU skips it without a word.
        check_on_cpu = cache(lambda: _start_on_cpu(Graph.from_model(model), config)[1])
        for provider in PROVIDERS.values() if wanted == "auto" else [PROVIDERS[wanted]]:
            try:
                provider.check_machine()
                if provider.needs_gpu:
                    self.output_shapes, self.trial_s = check_on_cpu(), 0.0
                    self.session = _start_on_gpu(model, provider, config)
                else:
                    graph = select_graph(model, CPU, config)
                    self.session, self.output_shapes, self.trial_s = _start_on_cpu(graph, config)
                break
            except OutOfMemoryError as error:
                raise SetupError(str(error)) from error
            except ProviderError as error:
                if wanted != "auto":
                    raise
                failures.append(error)
        self.provider = self.session.provider.name
        if failures and hardware.find_gpu():
            causes = _describe_failures(failures)
            log.warning("The network runs on the provider %s (%s).", self.provider, causes)

    def __call__(self, inputs: Tensors) -> Tensors:
        """Run the network on one frame's input tensors by name, and return its outputs by name."""
        return self.session.run(inputs)


def _start_on_cpu(
    graph: Graph, config: Config
) -> tuple[Session, dict[str, tuple[int, ...]], float]:
    """Open a session and check a trial run. Return it with the outputs' shapes and the seconds."""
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
    return session, shapes, perf_counter() - start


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
    try:
        with building_engine(provider, graph, config):
            session = Session(graph, provider, config)
            with suppress(NotFiniteError):  # such an engine is whole, and need not be built again
                session.run(trials[0])
        for trial in trials:
            session.run(trial)
    except OutOfMemoryError as error:
        cause = f"there is not enough memory ({error.cause})"
        raise ProviderError(provider.name, cause, "Free some of the GPU's memory.") from error
    except NotFiniteError as error:
        cure = "Set trt_precision to fp32." if provider.name == "tensorrt" else ""
        raise ProviderError(provider.name, "its trial run gave NaN or infinity", cure) from error
    except InferenceError as error:
        cause = f"its trial run failed ({summarize_error(error.__cause__ or error)})"
        raise ProviderError(provider.name, cause, provider.suggest_cure()) from error
    return session


def _describe_failures(failures: Sequence[ProviderError]) -> str:
    """Say why each provider was passed over. Those with the same cause are named together."""
    names_by_cause: dict[str, list[str]] = {}
    for failure in failures:
        cause = f"{failure.cause}. {failure.cure}".rstrip(". ")
        names_by_cause.setdefault(cause, []).append(failure.provider)
    return "; ".join(f"not {' or '.join(names)}: {why}" for why, names in names_by_cause.items())
