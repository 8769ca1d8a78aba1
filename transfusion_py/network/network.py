"""Loads a model on the best execution provider that runs it, and warns of any fallback."""

import logging
from collections.abc import Sequence
from time import perf_counter

from transfusion_py.config import Config
from transfusion_py.errors import InferenceError, ModelError, SetupError, summarize_error
from transfusion_py.network import spec
from transfusion_py.network.models import Model
from transfusion_py.network.optimizer import select_graph
from transfusion_py.network.providers import CPU, PROVIDERS, Provider, ProviderError
from transfusion_py.network.session import OutOfMemoryError, Session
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
        for provider in PROVIDERS.values() if wanted == "auto" else [PROVIDERS[wanted]]:
            try:
                self.session, outputs, self.trial_s = _start_session(model, provider, config)
                break
            except ProviderError as error:
                if wanted != "auto":
                    raise
                failures.append(error)
        self.provider = self.session.provider.name
        self.output_shapes = {name: value.shape for name, value in outputs.items()}
        try:
            spec.check_outputs(self.output_shapes, config)
        except ModelError as error:
            raise ModelError(f"{model.onnx_path} does not fit: {error}.") from error
        if failures:
            causes = _describe_failures(failures)
            log.warning("The network runs on the provider %s (%s).", self.provider, causes)

    def __call__(self, inputs: Tensors) -> Tensors:
        """Run the network on one frame's input tensors by name, and return its outputs by name."""
        return self.session.run(inputs)


def _start_session(
    model: Model, provider: Provider, config: Config
) -> tuple[Session, Tensors, float]:
    """Open a session and run it, since some libraries load only at the first run.

    Return the session, the trial's outputs, and `Network.trial_s`.
    """
    provider.check_machine()
    try:
        session = Session(select_graph(model, provider, config), provider, config)
        start = perf_counter()
        outputs = session.run(spec.make_trial_pillars(config))
        if not provider.needs_gpu:
            return session, outputs, perf_counter() - start
        # Run the largest input too, so that a GPU that is too small fails now, and not in traffic.
        session.run(spec.make_trial_pillars(config, spec.MAX_PILLARS))
        return session, outputs, 0.0  # the first run builds an engine, so its time says nothing
    except OutOfMemoryError as error:
        if provider is CPU:
            raise SetupError(str(error)) from error
        cause = f"there is not enough memory ({error.cause})"
        raise ProviderError(provider.name, cause, "Free some of the GPU's memory.") from error
    except InferenceError as error:
        if provider is CPU:
            width, height = config.grid_size
            raise ModelError(
                f"{model.onnx_path} does not run on a grid of {width} x {height} pillars. Are "
                f"point_cloud_range and voxel_size the model's own? {error}"
            ) from error
        # If the CPU fails too, the fault is the model's, and this raises a ModelError.
        _start_session(model, CPU, config.replace(optimize_graph=False))
        cause = f"its trial run failed ({summarize_error(error.__cause__ or error)})"
        raise ProviderError(provider.name, cause, provider.suggest_cure()) from error


def _describe_failures(failures: Sequence[ProviderError]) -> str:
    """Say why each provider was passed over. Those with the same cause are named together."""
    names_by_cause: dict[str, list[str]] = {}
    for failure in failures:
        cause = f"{failure.cause}. {failure.cure}".rstrip(". ")
        names_by_cause.setdefault(cause, []).append(failure.provider)
    return "; ".join(f"not {' or '.join(names)}: {why}" for why, names in names_by_cause.items())
