"""Loads a model on the best provider that really runs it, and never falls back unsaid."""

import logging
from collections.abc import Sequence
from time import perf_counter

from transfusion_py.config import Config
from transfusion_py.errors import InferenceError, ModelError, SetupError, summarize_error
from transfusion_py.network import spec
from transfusion_py.network.models import Model
from transfusion_py.network.optimizer import graph_for
from transfusion_py.network.providers import CPU, PROVIDERS, Provider, ProviderError
from transfusion_py.network.session import OutOfMemoryError, Session
from transfusion_py.network.spec import Tensors

log = logging.getLogger(__name__)


class Network:
    """A model that has run once, and whose outputs fit the parameters."""

    def __init__(self, model: Model, config: Config) -> None:
        wanted = config.execution_provider
        failures: list[ProviderError] = []
        for provider in PROVIDERS.values() if wanted == "auto" else [PROVIDERS[wanted]]:
            try:
                self.session, outputs, self.trial_s = _tried(model, provider, config)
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
            log.warning("The network runs on the provider %s (%s).", self.provider, _why(failures))

    def __call__(self, inputs: Tensors) -> Tensors:
        return self.session.run(inputs)


def _tried(model: Model, provider: Provider, config: Config) -> tuple[Session, Tensors, float]:
    """A session, its outputs for the trial pillars, and their time. Some libraries load only then."""
    provider.check_machine()
    try:
        session = Session(graph_for(model, provider, config), provider, config)
        start = perf_counter()
        outputs = session.run(spec.trial_pillars(config))
        # A GPU's first run builds its engine, which says nothing of the later ones.
        return session, outputs, 0.0 if provider.needs_gpu else perf_counter() - start
    except OutOfMemoryError as error:
        if provider is CPU:
            raise SetupError(str(error)) from error
        cause = f"there is not enough memory ({error.cause})"
        raise ProviderError(provider.name, cause, "Free some of the GPU's memory.") from error
    except InferenceError as error:
        if provider is CPU:
            raise ModelError(
                "{} does not run on a grid of {} x {} pillars. Are point_cloud_range and voxel_size "
                "the model's own? {}".format(model.onnx_path, *config.grid_size, error)
            ) from error
        _tried(
            model, CPU, config.replace(optimize_graph=False)
        )  # if this fails too, the fault is the model's
        cause = f"its first run failed ({summarize_error(error.__cause__ or error)})"
        raise ProviderError(provider.name, cause, provider.cure()) from error


def _why(failures: Sequence[ProviderError]) -> str:
    names_by_cause: dict[str, list[str]] = {}
    for failure in failures:
        cause = f"{failure.cause}. {failure.cure}".rstrip(". ")
        names_by_cause.setdefault(cause, []).append(failure.provider)
    return "; ".join(f"not {' or '.join(names)}: {why}" for why, names in names_by_cause.items())
