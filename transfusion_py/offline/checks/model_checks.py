"""`model info` and `model check`: what a model is, and whether it loads and finds cars."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from transfusion_py.config import Config
from transfusion_py.detector import Runner, load_runner
from transfusion_py.errors import InferenceError, ModelError
from transfusion_py.geometry.boxes import Boxes
from transfusion_py.network import published
from transfusion_py.network.models import Model
from transfusion_py.network.network import Network
from transfusion_py.network.providers import PROVIDERS, ProviderError
from transfusion_py.network.session import NotFiniteError, OutOfMemoryError
from transfusion_py.network.spec import CLASS_SCORES, Tensors, make_pillars, unpack_outputs
from transfusion_py.offline.checks.check import FAIL, NOTE, OK, Check
from transfusion_py.offline.checks.simulated_cars import Trial, check_cars, simulate_trials
from transfusion_py.offline.evaluation.differences import compare_boxes
from transfusion_py.offline.evaluation.tolerances import find_failed_checks
from transfusion_py.postprocess.postprocessor import Postprocessor

_STANDARD_DOMAINS = {"", "ai.onnx", "ai.onnx.ml"}


def describe_model(model: Model, config: Config) -> dict[str, Any]:
    """Load a model, and return what `model info` prints: its file, tensors, classes and grid."""
    network = Network(model, config)
    taken = [tensor for session in network.sessions for tensor in session.inputs]
    inputs = {tensor.name: f"{tensor.type} {tensor.shape}" for tensor in taken}
    return {
        "name": model.name,
        "file": str(model.onnx_path),
        "bytes": sum(path.stat().st_size for path in model.graph_paths),
        "sha256": model.sha256,
        "identity": _identify(model),
        "provider": network.provider,
        "rewrites": list(network.session.graph.rewrites),
        **inputs,
        **{name: list(shape) for name, shape in network.output_shapes.items()},
        "class_names": list(config.class_names),
        "point_cloud_range": list(config.point_cloud_range),
        "voxel_size": list(config.voxel_size),
        "grid": list(config.grid_size),
    }


def _identify(model: Model) -> str:
    if release := published.RELEASES.get(model.sha256):
        return f"Autoware's {release}"
    if model.is_builtin:
        return "the built-in model, not for driving"
    return "none that Autoware published"


def check_model(model: Model, config: Config) -> Iterator[Check]:
    """Yield each check as soon as it is done. If the model does not load, the rest are left out."""
    try:
        yield _check_hash(model)
    except ModelError as error:
        yield Check(FAIL, "hash", str(error))
        return
    yield _check_operators(model)
    config = config.replace(
        sampling_mode="clean",
        sampling_offset=0,
        auto_setup=False,
        mount=(),
        model_frame_id="",
        ego_crop=(),
    )
    try:
        runner = load_runner(model, config.replace(execution_provider="cpu"))
    except ModelError as error:
        yield Check(FAIL, "tensors", str(error))
        return
    shapes = runner.network.output_shapes.items()
    yield Check(OK, "tensors", ", ".join(f"{n} [{', '.join(map(str, s))}]" for n, s in shapes))
    if not model.is_small:  # whose graphs have no grid
        yield _check_grid(runner.network, config)

    trials, postprocess = simulate_trials(config), Postprocessor(config)
    try:
        outputs = _run_trials(runner, trials)
    except NotFiniteError as error:
        yield Check(FAIL, "scores", f"{error} Export it again in float32.")
        return
    yield _check_scores(outputs)
    found = [postprocess(*unpack_outputs(tensors)) for tensors in outputs]
    yield from check_cars(found, [trial.cars for trial in trials])
    for provider in [name for name in PROVIDERS if name != "cpu"]:
        if model.is_small and provider == "tensorrt":
            yield Check(NOTE, provider, "The small model runs on cuda in its place.")
            continue
        try:
            other = load_runner(model, config.replace(execution_provider=provider))
            theirs = [postprocess(*unpack_outputs(each)) for each in _run_trials(other, trials)]
        except ProviderError as error:
            yield Check(NOTE, provider, error.summary)
        except (ModelError, InferenceError) as error:
            yield Check(FAIL, provider, str(error))
        else:
            yield check_provider_agreement(provider, found, theirs, config.score_threshold)


def _run_trials(runner: Runner, trials: list[Trial]) -> list[Tensors]:
    return [runner.run(runner.prepare(trial.cloud).pillars).outputs for trial in trials]


def _check_hash(model: Model) -> Check:
    text = f"{model.sha256}: {_identify(model)}"
    if model.is_builtin or published.RELEASES.get(model.sha256) == published.TAG:
        return Check(OK, "hash", text)
    return Check(FAIL if model.name == "autoware" else NOTE, "hash", text)


def _check_operators(model: Model) -> Check:
    import onnx

    try:
        graphs = [onnx.load(path, load_external_data=False) for path in model.graph_paths]
    except Exception as error:  # protobuf's exception types differ between its builds
        return Check(
            FAIL, "operators", f"The file is not an ONNX model ({error}). Fetch or export it again."
        )
    nodes = [node for graph in graphs for node in graph.graph.node]
    if foreign := sorted(
        {f"{n.domain}::{n.op_type}" for n in nodes if n.domain not in _STANDARD_DOMAINS}
    ):
        portable = all(name.startswith("com.microsoft") for name in foreign)
        advice = "Only ONNX Runtime has them." if portable else "Export it without plugins."
        return Check(
            NOTE if portable else FAIL,
            "operators",
            f"From other domains: {', '.join(foreign)}. {advice}",
        )
    opset = max(
        (entry.version for entry in graphs[0].opset_import if entry.domain in ("", "ai.onnx")),
        default=0,
    )
    return Check(OK, "operators", f"{len(nodes)} nodes, all standard, opset {opset}")


def _check_grid(network: Network, config: Config) -> Check:
    """Check that the model's BEV map has the grid's size: it must refuse a pillar just outside."""
    width, height = config.grid_size
    try:
        network(make_pillars(np.array([0, width * height]), config))
    except OutOfMemoryError:  # this error says nothing about the grid
        raise
    except InferenceError:
        return Check(OK, "grid", f"The model's canvas ends with the grid of {width} x {height}.")
    return Check(
        NOTE,
        "grid",
        f"The model takes pillars beyond the grid of {width} x {height}. Was it trained on a larger one?",
    )


def _check_scores(outputs: list[Tensors]) -> Check:
    scores = np.concatenate([tensors[CLASS_SCORES].ravel() for tensors in outputs])
    text = f"{CLASS_SCORES} spans {scores.min(initial=1):.2f} to {scores.max(initial=0):.2f}"
    if scores.min(initial=1) < 0 or scores.max(initial=0) > 1:
        return Check(FAIL, "scores", f"{text}: these are raw logits. Export it with the sigmoid.")
    return Check(OK, "scores", f"{text}.")


def check_provider_agreement(
    provider: str, on_cpu: list[Boxes], theirs: list[Boxes], score_threshold: float
) -> Check:
    """Compare another provider's boxes with the CPU's, by the tolerances of `compare`."""
    differences = compare_boxes(on_cpu, theirs, score_threshold)
    beyond = [f"{name} {value:.3g}" for name, value in find_failed_checks(differences).items()]
    if beyond:
        return Check(
            FAIL,
            provider,
            f"Its boxes differ from the CPU's: {', '.join(beyond)}. Try trt_precision fp32.",
        )
    return Check(OK, provider, "Its boxes agree with the CPU's.")
