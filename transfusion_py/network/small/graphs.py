"""Opens the small model's two graphs in ONNX Runtime, and checks that they fit this package."""

from collections.abc import Sequence

from transfusion_py.config import Config
from transfusion_py.errors import InferenceError, ModelError, Throttle
from transfusion_py.network import spec
from transfusion_py.network.models import Model
from transfusion_py.network.providers import Graph, Provider
from transfusion_py.network.session import NotFiniteError, OutOfMemoryError, Session, Signature
from transfusion_py.network.small import stages
from transfusion_py.network.small.cells import PILLAR_M, BackboneInputs
from transfusion_py.network.small.proposals import BackboneOutputs
from transfusion_py.network.small.sampling import RefinerInputs

WEIGHTS_KEY = "weights_sha256"  # in both graphs' metadata, so that a pair can be recognised

_BACKBONE = Signature(BackboneInputs._fields, BackboneOutputs._fields)
_REFINER = Signature(RefinerInputs._fields, stages.REFINER_OUTPUTS, rows_at_once=48)
_MAX_REACH_M = 512.0
_SAME_FOLDER = "Copy both graphs from the same model folder."
_ONCE = Throttle()  # A command may load its model several times.
# The parameters that have no effect on the small model, with the reason.
_IDLE_PARAMETERS = {
    "trt_precision": "it runs in float32",
    "engine_path": "it needs no TensorRT engine",
    "optimize_graph": "its graphs are never rewritten",
    "preprocess_device": "its points are grouped on the CPU",
    "pillar_sampling": "every point counts",
    "num_proposals": "it proposes as many boxes as the scene needs",
    "voxels_num": "only sampling_mode autoware_compat skips frames by it",
}


def warn_of_idle_parameters(model: Model, config: Config) -> None:
    """Log a line for each parameter that the user has changed in vain."""
    usual, shipped = model.configure({}), Config()
    for name, reason in _IDLE_PARAMETERS.items():
        is_changed = getattr(config, name) not in (getattr(usual, name), getattr(shipped, name))
        if is_changed and not (name == "voxels_num" and config.autoware_compat):
            _ONCE.warn(name, f"Parameter {name} has no effect on the small model: {reason}.")
    if config.execution_provider == "tensorrt":
        _ONCE.warn(
            "tensorrt", "TensorRT cannot take the small model's free shapes, so it runs on cuda."
        )


def check_grid(config: Config) -> None:
    """Raise ModelError unless the kernels can take the grid of these parameters."""
    min_x, min_y, _, reach_m, max_y, _ = config.point_cloud_range
    is_centred = -min_x == -min_y == max_y == reach_m
    if not (is_centred and reach_m % 2 == 0 and reach_m <= _MAX_REACH_M):
        raise ModelError(
            f"point_cloud_range is {list(config.point_cloud_range)}, but the small model needs a "
            f"square around the origin, whose edges are an even number of metres away, at most "
            f"{_MAX_REACH_M:.0f}. Copy the parameter file of its folder with its graphs."
        )
    if config.voxel_size[:2] != (PILLAR_M, PILLAR_M):
        raise ModelError(
            f"voxel_size is {list(config.voxel_size)}, but the small model's pillars are "
            f"{PILLAR_M} m wide. Copy the parameter file of its folder with its graphs."
        )


def open_graphs(model: Model, provider: Provider, config: Config) -> tuple[Session, Session]:
    """Open the backbone and the refiner."""
    backbone, refiner = (Graph(model, path, model.sha256) for path in model.graph_paths)
    return (
        Session(backbone, provider, config, _BACKBONE),
        Session(refiner, provider, config, _REFINER),
    )


def run_trial(sessions: Sequence[Session], config: Config) -> spec.Tensors:
    """Run both graphs on a row of posts, and return their outputs by name."""
    backbone, refiner = sessions
    found = backbone.run(stages.make_trial_inputs(0, config)[0]._asdict())
    spec.check_classes(found["heat"].shape[1], config)
    _, proposals = stages.make_trial_inputs(found["context"].shape[1], config)
    found |= refiner.run(proposals._asdict())
    spec.check_classes(found["scores"].shape[1], config)
    return found


def check_graphs(sessions: Sequence[Session], config: Config) -> dict[str, tuple[int | str, ...]]:
    """Return the shapes of both graphs' outputs. Raises ModelError if a trial run fails."""
    path, refiner_path = (session.graph.path for session in sessions)
    if len({session.metadata.get(WEIGHTS_KEY) for session in sessions} - {None}) > 1:
        raise ModelError(f"{path} and {refiner_path} are from different weights. {_SAME_FOLDER}")
    try:
        found = run_trial(sessions, config)
    except OutOfMemoryError:
        raise
    except ModelError as error:
        raise ModelError(f"{path} does not fit: {error}.") from error
    except NotFiniteError as error:
        raise ModelError(f"{path} fails its trial run. {error} Export it in float32.") from error
    except InferenceError as error:
        raise ModelError(f"{path} and {refiner_path} do not run. {_SAME_FOLDER} {error}") from error
    return {name: ("N", *values.shape[1:]) for name, values in found.items()}
