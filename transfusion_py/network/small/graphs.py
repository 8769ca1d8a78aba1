"""Opens the small model's two graphs in ONNX Runtime, and checks that they fit this package."""

from collections.abc import Sequence

from transfusion_py.config import Config
from transfusion_py.errors import InferenceError, ModelError
from transfusion_py.network import spec
from transfusion_py.network.models import Model
from transfusion_py.network.providers import Graph, Provider
from transfusion_py.network.session import NotFiniteError, OutOfMemoryError, Session, Signature
from transfusion_py.network.small import stages
from transfusion_py.network.small.cells import PILLAR_M, BackboneInputs
from transfusion_py.network.small.proposals import Candidates
from transfusion_py.network.small.sampling import RefinerInputs

_BACKBONE = Signature(BackboneInputs._fields, Candidates._fields)
_REFINER = Signature(RefinerInputs._fields, stages.REFINER_OUTPUTS)
_MAX_REACH_M = 512.0
_SAME_FOLDER = "Copy both graphs from the same model folder."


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
    return found | refiner.run(proposals._asdict())


def check_graphs(sessions: Sequence[Session], config: Config) -> dict[str, tuple[int | str, ...]]:
    """Return the shapes of both graphs' outputs. Raises ModelError if a trial run fails."""
    path = sessions[0].graph.path
    try:
        found = run_trial(sessions, config)
    except OutOfMemoryError:
        raise
    except ModelError as error:
        raise ModelError(f"{path} does not fit: {error}.") from error
    except NotFiniteError as error:
        raise ModelError(f"{path} fails its trial run. {error} Export it in float32.") from error
    except InferenceError as error:
        raise ModelError(f"{path} and its refiner do not run. {_SAME_FOLDER} {error}") from error
    return {name: ("N", *values.shape[1:]) for name, values in found.items()}
