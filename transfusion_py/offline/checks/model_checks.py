"""`model info` and `model check`: what a model is, and whether it loads and finds cars."""

from collections.abc import Iterator
from random import Random
from typing import Any, NamedTuple

import numpy as np

from transfusion_py.config import Config
from transfusion_py.detector import Runner, load_runner
from transfusion_py.errors import InferenceError, ModelError
from transfusion_py.geometry import transforms
from transfusion_py.geometry.boxes import Boxes, Label
from transfusion_py.network import published
from transfusion_py.network.models import Model
from transfusion_py.network.network import Network
from transfusion_py.network.providers import PROVIDERS, ProviderError
from transfusion_py.network.session import NotFiniteError, OutOfMemoryError
from transfusion_py.network.spec import (
    CLASS_SCORES,
    DIRECTIONS,
    Tensors,
    make_pillars,
    unpack_outputs,
)
from transfusion_py.offline.checks import FAIL, NOTE, OK, Check
from transfusion_py.offline.evaluation.differences import assign_boxes, compare_boxes
from transfusion_py.offline.evaluation.metrics import angle_between
from transfusion_py.offline.evaluation.tolerances import find_failed_checks
from transfusion_py.offline.simulation.lidar import build_standard_rig
from transfusion_py.offline.simulation.scan import SWEEP_PERIOD_S, scan
from transfusion_py.offline.simulation.street import build_random_street
from transfusion_py.postprocess.postprocessor import Postprocessor
from transfusion_py.preprocess.densify import Sweep
from transfusion_py.sensor.frames import StampedCloud
from transfusion_py.sensor.sensor import PreparedCloud, Sensor

_STANDARD_DOMAINS = {"", "ai.onnx", "ai.onnx.ml"}

# In degrees. Cars along the axes would hide an exchanged sine and cosine.
_STREET_YAWS = (15, 25, -20, -160)
# Any working model finds a car that is this near, and has this many points.
_NEAR_M, _VISIBLE_POINTS = 35.0, 60
_GRID_HINT = (
    "Does the grid fit the model? Use the point_cloud_range and voxel_size of its training."
)


class Trial(NamedTuple):
    """One frame, and the cars in it that must be found."""

    cloud: PreparedCloud
    cars: Boxes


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

    trials, postprocess = _simulate_trials(config), Postprocessor(config)
    try:
        outputs = _run_trials(runner, trials)
    except NotFiniteError as error:
        yield Check(FAIL, "scores", f"{error} Export it again in float32.")
        return
    yield _check_scores(outputs)
    found = [postprocess(*unpack_outputs(tensors)) for tensors in outputs]
    yield from _check_cars(found, [trial.cars for trial in trials])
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


def _simulate_trials(config: Config) -> list[Trial]:
    """Simulate one frame of each of a few streets."""
    sensor, rig, trials = Sensor(config, clouds_to_check=0), build_standard_rig(), []
    for i, degrees in enumerate(_STREET_YAWS):
        street, rng = build_random_street(Random(f"model check {i}")), np.random.default_rng(i)
        now, before = (scan(street, rig, time_s, rng) for time_s in (0.0, -SWEEP_PERIOD_S))
        now_from_before = np.linalg.inv(now.world_from_base) @ before.world_from_base
        past = Sweep(before.points, SWEEP_PERIOD_S, now_from_before)
        turn = transforms.from_euler(yaw=degrees)
        stamped = StampedCloud(now.points, is_alone=True, model_from_cloud=turn)
        cars = _select_visible_cars(now.truth.transformed(turn), config)
        trials.append(Trial(sensor.process(stamped, [past]), cars))
    return trials


def _select_visible_cars(truth: Boxes, config: Config) -> Boxes:
    low, high = np.reshape(config.point_cloud_range, (2, 3))[:, :2]
    centres = truth.centres[:, :2]
    on_grid = ((centres > low) & (centres < high)).all(axis=1)
    is_visible = (truth.ranges < _NEAR_M) & (truth.points >= _VISIBLE_POINTS)
    return truth[on_grid & is_visible & (truth.labels == Label.CAR)]


def _check_cars(found: list[Boxes], truth: list[Boxes]) -> Iterator[Check]:
    """Check that the cars are found, and if so, their position, size and heading."""
    ours, true = _match_cars(found, truth)
    total = sum(map(len, truth))
    enough = len(ours) > total / 2
    text = f"{len(ours)} of {total} plainly visible cars are found."
    yield _make_check(enough, "cars", text, _GRID_HINT)
    if enough:
        error = float(np.median(np.linalg.norm(ours.centres - true.centres, axis=1)))
        yield _make_check(error < 0.6, "place", f"The median error is {error:.2f} m.", _GRID_HINT)
        yield _check_size(ours, true)
        yield _check_heading(ours, true)


def _match_cars(found: list[Boxes], truth: list[Boxes]) -> tuple[Boxes, Boxes]:
    """Pair the found boxes with the true cars, and return both in the same order."""
    ours, true = [], []
    for boxes, cars in zip(found, truth, strict=True):
        is_vehicle = np.isin(boxes.labels, (Label.CAR, Label.TRUCK))
        # Only the best count: a model that strews boxes everywhere must not find cars by chance.
        best = boxes[is_vehicle & (boxes.ranges < _NEAR_M + 2)][: 2 * len(cars) + 10]
        rows, columns = assign_boxes(best, cars)
        ours.append(best[rows])
        true.append(cars[columns])
    return Boxes.concatenate(ours), Boxes.concatenate(true)


def _check_size(ours: Boxes, true: Boxes) -> Check:
    length, width, height = ratios = np.median(ours.sizes / true.sizes, axis=0)
    text = f"Length, width and height are {length:.2f}, {width:.2f} and {height:.2f} of the truth."
    hint = "Are the sizes logarithms of metres?"
    if length < 0.6 and width > 1.6:
        hint = "Length and width are exchanged."
    return _make_check(all(0.8 < ratio < 1.25 for ratio in ratios), "size", text, hint)


def _check_heading(ours: Boxes, true: Boxes) -> Check:
    turns = np.degrees(angle_between(ours.yaws, true.yaws))
    turn = float(np.median(np.minimum(turns, 180 - turns)))
    hint = f"Is {DIRECTIONS} the sine, then the cosine?"
    if turn > 60:
        hint = "The boxes are a quarter turn off."
    text = f"The median error is {turn:.1f}°, either way round."
    return _make_check(turn < 15, "heading", text, hint)


def _make_check(passed: bool, subject: str, text: str, hint: str) -> Check:
    """Return a check, whose text has the hint only if it failed."""
    return Check(OK, subject, text) if passed else Check(FAIL, subject, f"{text} {hint}")
