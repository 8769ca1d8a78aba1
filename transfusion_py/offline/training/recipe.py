"""The settings of a training run, and the grid of the small networks. This needs no PyTorch."""

from dataclasses import dataclass
from typing import Any

from transfusion_py.config import Config

# The model's own parameter file: 512 x 512 pillars, out to 64 m.
MODEL_PARAMETERS = {
    "class_names": ["CAR", "TRUCK", "BUS", "BICYCLE", "PEDESTRIAN"],
    "voxels_num": [5000, 30000, 60000],
    "point_cloud_range": [-64.0, -64.0, -3.0, 64.0, 64.0, 7.0],
    "voxel_size": [0.25, 0.25, 10.0],
    "num_proposals": 500,
}


def build_model_config() -> Config:
    """Return the configuration of the network that `train` makes. All else takes it as an argument."""
    return Config(**MODEL_PARAMETERS)


def get_model_parameters(config: Config) -> dict[str, Any]:
    """Return those values of a configuration that belong in the model's own parameter file."""
    values = config.as_dict()
    return {name: values[name] for name in MODEL_PARAMETERS}


@dataclass(frozen=True)
class Recipe:
    """The settings of a run. `transfusion train` uses these defaults when it starts from nothing.

    A run is made of rounds. Each round takes new examples, and trains on them in shuffled batches.
    """

    seed: int = 0
    rounds: int = 800
    minutes: float | None = None  # ends the run sooner, and the learning rate's schedule with it
    streets_per_round: int = 18
    views_per_street: int = 4  # each view is one example
    uses_per_example: int = 2  # once as it is, and then mirrored and turned anew
    frames_per_step: int = 4  # the sparse network's batch size
    tiles_per_frame: int = 12  # the dense network trains on crops of the frames instead
    tiles_per_step: int = 20  # the dense network's batch size
    learning_rate: float = 4e-3
    warm_up_rounds: float = 4.0
    weight_decay: float = 0.03
    held_out_streets: int = 24
    simulated_share: float = 0.35  # of the examples, if there are recorded ones
    checks: int = 3  # scorings on the held-out examples while the learning rate falls


# For a network that is trained already. Rounds are short, so that the schedule can follow the clock.
FINE_TUNING = Recipe(
    rounds=1_000_000,
    minutes=30.0,
    streets_per_round=8,
    views_per_street=2,
    uses_per_example=1,
    tiles_per_frame=10,
    learning_rate=1e-3,
)
