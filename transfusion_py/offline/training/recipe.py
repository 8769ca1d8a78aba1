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
    """Return the configuration of the network that `train` builds."""
    return Config(**MODEL_PARAMETERS)


def get_model_parameters(config: Config) -> dict[str, Any]:
    """Return those values of a configuration that belong in the model's own parameter file."""
    values = config.as_dict()
    return {name: values[name] for name in MODEL_PARAMETERS}


@dataclass(frozen=True)
class Recipe:
    """The hyperparameters of a run. `transfusion train` uses these defaults to train from scratch.

    A run is made of rounds. Each round takes new examples, and trains on them in shuffled batches.

    Attributes:
        seed: Seeds the examples and their order.
        rounds: The maximum number of rounds.
        minutes: A time limit. If it ends the run first, the learning rate's schedule follows it.
        streets_per_round: The number of simulated scenes, or groups of recorded frames, per round.
        views_per_street: The number of examples per scene or group. Each is a separate scan.
        uses_per_example: How often an example is used: once as it is, and then augmented anew.
        frames_per_step: The sparse network's batch size.
        tiles_per_frame: The number of crops per frame, on which the dense network trains.
        tiles_per_step: The dense network's batch size.
        learning_rate: The peak learning rate.
        warm_up_rounds: The number of rounds in which the learning rate rises to its peak.
        weight_decay: The weight decay of the Muon optimiser.
        held_out_streets: The number of simulated scenes for validation.
        simulated_share: The share of simulated examples in a run that has recorded ones.
        checks: The number of validations, all of them while the learning rate falls.
    """

    seed: int = 0
    rounds: int = 2400
    minutes: float | None = None
    streets_per_round: int = 18
    views_per_street: int = 4
    uses_per_example: int = 2
    frames_per_step: int = 4
    tiles_per_frame: int = 12
    tiles_per_step: int = 20
    learning_rate: float = 4e-3
    warm_up_rounds: float = 4.0
    weight_decay: float = 0.03
    held_out_streets: int = 24
    simulated_share: float = 0.35
    checks: int = 3


# The recipe for a network that is already trained. Its rounds are short, so that the schedule can
# follow the time limit closely.
FINE_TUNING = Recipe(
    rounds=1_000_000,
    minutes=30.0,
    streets_per_round=8,
    views_per_street=2,
    uses_per_example=1,
    tiles_per_frame=10,
    learning_rate=1e-3,
)
