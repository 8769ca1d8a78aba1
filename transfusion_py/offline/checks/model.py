"""Verifies a model file: what it is, whether it loads, and whether it finds simulated cars."""

from collections.abc import Iterator
from random import Random
from typing import Any, NamedTuple

import numpy as np

from transfusion_py.config import Config
from transfusion_py.errors import InferenceError, ModelError
from transfusion_py.geometry import transforms
from transfusion_py.geometry.boxes import Boxes, Frame, Label
from transfusion_py.network import published
from transfusion_py.network.models import Model
from transfusion_py.network.providers import PROVIDERS, ProviderError
from transfusion_py.network.session import Network, Tensors, pillars_at
from transfusion_py.offline.checks.result import FAIL, NOTE, OK, Check
from transfusion_py.offline.comparison import tolerances
from transfusion_py.offline.comparison.differences import Differences, FramePairs, assign
from transfusion_py.offline.evaluation.metrics import turn_between
from transfusion_py.offline.evaluation.sides import Side
from transfusion_py.offline.simulation.lidar import standard_rig
from transfusion_py.offline.simulation.scan import SWEEP_PERIOD_S, scan
from transfusion_py.offline.simulation.street import random_street
from transfusion_py.postprocess.postprocessor import Postprocessor
from transfusion_py.preprocess.densify import Sweep
from transfusion_py.preprocess.preprocessor import Preprocessor

_TURNS = (15, 25, -20, -160)  # of each street, in degrees
_NEAR_M, _PLAIN_POINTS = 35.0, 60  # a car that any working model finds
_STANDARD_DOMAINS = {"", "ai.onnx", "ai.onnx.ml"}
_GRID_TRAP = (
    "Does the grid fit the model? Use the point_cloud_range and voxel_size of its training."
)


class _Example(NamedTuple):
    inputs: Tensors
    cars: Boxes


def describe(model: Model, config: Config) -> dict[str, Any]:
    """The facts of a model that loads."""
    network = Network(model, config)
    inputs = {
        tensor.name: f"{tensor.type} {tensor.shape}" for tensor in network.session.get_inputs()
    }
    return {
        "name": model.name,
        "file": str(model.onnx_path),
        "bytes": model.onnx_path.stat().st_size,
        "sha256": model.sha256,
        "identity": _identity(model),
        "provider": network.provider,
        **inputs,
        **{name: list(shape) for name, shape in network.output_shapes.items()},
        "class_names": list(config.class_names),
        "point_cloud_range": list(config.point_cloud_range),
        "voxel_size": list(config.voxel_size),
        "grid": list(config.grid_size),
    }


def _identity(model: Model) -> str:
    if release := published.RELEASES.get(model.sha256):
        return f"Autoware's {release}"
    return (
        "the built-in model, not for driving"
        if model.is_builtin
        else "none that Autoware published"
    )


def check_model(model: Model, config: Config) -> Iterator[Check]:
    """Each check as it is made. Later ones are left out when they can no longer mean anything."""
    known = model.is_builtin or published.RELEASES.get(model.sha256) == published.TAG
    level = OK if known else FAIL if model.name == "autoware" else NOTE
    yield Check(level, "hash", f"{model.sha256}: {_identity(model)}")
    yield _operators(model)
    config = config.replace(sampling_mode="clean", sampling_offset=0, mount=(), model_frame_id="")
    try:
        network = Network(model, config.replace(execution_provider="cpu"))
    except ModelError as error:
        yield Check(FAIL, "tensors", str(error))
        return
    yield Check(
        OK, "tensors", ", ".join(f"{name} {list(s)}" for name, s in network.output_shapes.items())
    )
    yield _canvas(network, config)

    examples, postprocess = _examples(config), Postprocessor(config)
    outputs = [network(example.inputs) for example in examples]
    yield _scores(outputs)
    found = [postprocess(**tensors) for tensors in outputs]
    yield from _cars(found, [example.cars for example in examples])
    for provider in [name for name in PROVIDERS if name != "cpu"]:
        try:
            other = Network(model, config.replace(execution_provider=provider))
            theirs = [postprocess(**other(example.inputs)) for example in examples]
        except ProviderError as error:
            yield Check(NOTE, provider, str(error).partition(". Install")[0] + ".")
        except (ModelError, InferenceError) as error:
            yield Check(FAIL, provider, str(error))
        else:
            yield agreement(provider, found, theirs, config.score_threshold)


def _operators(model: Model) -> Check:
    import onnx

    try:
        graph = onnx.load(model.onnx_path, load_external_data=False)
    except Exception as error:  # protobuf's, which differ between its builds
        return Check(
            FAIL, "operators", f"The file is no ONNX model ({error}). Fetch or export it again."
        )
    if foreign := sorted(
        {f"{n.domain}::{n.op_type}" for n in graph.graph.node if n.domain not in _STANDARD_DOMAINS}
    ):
        portable = all(name.startswith("com.microsoft") for name in foreign)
        cure = "Only ONNX Runtime has them." if portable else "Export it without plugins."
        return Check(
            NOTE if portable else FAIL,
            "operators",
            f"From other domains: {', '.join(foreign)}. {cure}",
        )
    opset = max(
        (entry.version for entry in graph.opset_import if entry.domain in ("", "ai.onnx")),
        default=0,
    )
    return Check(OK, "operators", f"{len(graph.graph.node)} nodes, all standard, opset {opset}")


def _canvas(network: Network, config: Config) -> Check:
    """A model whose canvas is the grid's size has no room for a pillar in the row after the last."""
    width, height = config.grid_size
    try:
        network(pillars_at(np.array([0, width * height]), config))
    except InferenceError:
        return Check(OK, "grid", f"The model's canvas ends with the grid of {width} x {height}.")
    return Check(
        NOTE,
        "grid",
        f"The model takes pillars beyond the grid of {width} x {height}. Was it trained on a larger one?",
    )


def _examples(config: Config) -> list[_Example]:
    preprocess, rig, examples = Preprocessor(config), standard_rig(), []
    for i, degrees in enumerate(_TURNS):
        street, rng = random_street(Random(f"model check {i}")), np.random.default_rng(i)
        now, before = (scan(street, rig, time_s, rng) for time_s in (0.0, -SWEEP_PERIOD_S))
        past = Sweep(
            before.points,
            SWEEP_PERIOD_S,
            np.linalg.inv(now.world_from_base) @ before.world_from_base,
        )
        # Cars along the axes would hide an exchanged sine and cosine.
        turn = transforms.from_euler(yaw=degrees)
        truth, grid = now.truth.moved(turn), config.point_cloud_range
        inside = ((truth.geometry[:, :2] > grid[:2]) & (truth.geometry[:, :2] < grid[3:5])).all(
            axis=1
        )
        plain = (
            inside
            & (truth.labels == Label.CAR)
            & (truth.ranges < _NEAR_M)
            & (truth.points >= _PLAIN_POINTS)
        )
        examples.append(
            _Example(
                preprocess(now.points, sweeps=[past], model_from_cloud=turn).onnx_inputs(),
                truth[plain],
            )
        )
    return examples


def _scores(outputs: list[Tensors]) -> Check:
    if not all(np.isfinite(tensor).all() for tensors in outputs for tensor in tensors.values()):
        return Check(
            FAIL, "scores", "The outputs hold NaN or infinity. Export it again in float32."
        )
    scores = np.concatenate([tensors["cls_score0"].ravel() for tensors in outputs])
    text = f"cls_score0 spans {scores.min():.2f} to {scores.max():.2f}"
    if scores.min() < 0 or scores.max() > 1:
        return Check(FAIL, "scores", f"{text}: these are raw logits. Export it with the sigmoid.")
    return Check(OK, "scores", f"{text}.")


def _cars(found: list[Boxes], truth: list[Boxes]) -> Iterator[Check]:
    ours, true = [], []
    for boxes, cars in zip(found, truth, strict=True):
        # Only the best count: a model that strews boxes everywhere must not find cars by chance.
        vehicles = boxes[
            np.isin(boxes.labels, (Label.CAR, Label.TRUCK)) & (boxes.ranges < _NEAR_M + 2)
        ]
        vehicles = vehicles[: 2 * len(cars) + 10]
        rows, columns = assign(vehicles, cars)
        ours.append(vehicles[rows])
        true.append(cars[columns])
    a, b, total = Boxes.joined(ours).geometry, Boxes.joined(true).geometry, sum(map(len, truth))
    enough = len(a) > total / 2
    yield _verdict(
        enough, "cars", f"{len(a)} of {total} plainly visible cars are found.", _GRID_TRAP
    )
    if not enough:
        return
    place = np.median(np.linalg.norm(a[:, :3] - b[:, :3], axis=1))
    yield _verdict(place < 0.6, "place", f"The median error is {place:.2f} m.", _GRID_TRAP)
    length, width, height = np.median(a[:, 3:6] / b[:, 3:6], axis=0)
    trap = (
        "Length and width are exchanged."
        if length < 0.6 and width > 1.6
        else "Are the sizes logarithms of metres?"
    )
    text = f"Length, width and height are {length:.2f}, {width:.2f} and {height:.2f} of the truth."
    yield _verdict(all(0.8 < ratio < 1.25 for ratio in (length, width, height)), "size", text, trap)
    turns = turn_between(a[:, 6], b[:, 6])
    turn = np.degrees(np.median(np.minimum(turns, np.pi - turns)))
    trap = (
        "The boxes are a quarter turn off."
        if turn > 60
        else "Is dir_cls_pred0 the sine, then the cosine?"
    )
    yield _verdict(
        turn < 15, "heading", f"The median error is {turn:.1f}°, either way round.", trap
    )


def _verdict(passed: Any, subject: str, text: str, trap: str) -> Check:
    return Check(OK, subject, text) if passed else Check(FAIL, subject, f"{text} {trap}")


def agreement(
    provider: str, on_cpu: list[Boxes], theirs: list[Boxes], score_threshold: float
) -> Check:
    """Hold another provider's boxes against the CPU's, by the tolerances of `compare`."""
    frames = FramePairs([])
    frames.add(
        *(
            Side("", [Frame(i * 10**9, "", b) for i, b in enumerate(side)])
            for side in (on_cpu, theirs)
        )
    )
    values = tolerances.measure(Differences(frames, score_threshold))
    beyond = [
        f"{name} {value:.3g}"
        for name, value in values.items()
        if value and value > tolerances.DEFAULTS[name]
    ]
    if beyond:
        return Check(
            FAIL,
            provider,
            f"Its boxes differ from the CPU's: {', '.join(beyond)}. Try trt_precision fp32.",
        )
    return Check(OK, provider, "Its boxes agree with the CPU's.")
