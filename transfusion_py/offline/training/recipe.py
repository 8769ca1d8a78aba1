"""The settings of a training run, and the grid of the small network. This needs no PyTorch."""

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


# A model's folder may also set these. A new model takes them from the one that it starts from.
PAST_SWEEPS = "densification_num_past_frames"
INHERITED_PARAMETERS = (
    PAST_SWEEPS,
    "circle_nms_dist_threshold",
    "iou_nms_search_distance_2d",
    "iou_nms_threshold",
)


def build_model_config(**parameters: Any) -> Config:
    """Return the configuration of the network that `train` builds, with these further parameters."""
    return Config(**{**parameters, **MODEL_PARAMETERS})


@dataclass(frozen=True)
class Recipe:
    """The hyperparameters of a run. `transfusion train` uses these defaults to train from scratch.

    A run is made of rounds. Each round takes new examples, and trains on them in shuffled batches.

    Attributes:
        seed: Seeds the examples and their order.
        rounds: The maximum number of rounds.
        minutes: A time limit. If it ends the run first, the learning rate's schedule follows it.
        examples_per_round: The number of new examples in a round.
        examples_per_scene: How often a simulated scene is scanned, each time from another place.
        uses_per_example: How often an example is used: once as it is, and then augmented anew.
        frames_per_step: The small network's batch size.
        learning_rate: The peak learning rate.
        warm_up_rounds: The number of rounds in which the learning rate rises to its peak.
        weight_decay: The weight decay of the Muon optimiser.
        validation_scenes: The number of simulated scenes for validation.
        simulated_share: The share of simulated examples in a run that has recorded ones.
        validations: The number of validations, all of them while the learning rate falls.
        own_validation: Whether recorded frames are held out for validation, besides the test frames.
        auto_setup: The value of that parameter for the recordings, unless the user gives it.
    """

    seed: int = 0
    rounds: int = 2400
    minutes: float | None = None
    examples_per_round: int = 72
    examples_per_scene: int = 4
    uses_per_example: int = 2
    frames_per_step: int = 4
    learning_rate: float = 4e-3
    warm_up_rounds: float = 4.0
    weight_decay: float = 0.03
    validation_scenes: int = 24
    simulated_share: float = 0.35
    validations: int = 3
    own_validation: bool = True
    auto_setup: bool = True


# The recipe for a network that is already trained. Its rounds are short, so that the schedule can
# follow the time limit closely.
FINE_TUNING = Recipe(
    rounds=1_000_000,
    minutes=30.0,
    examples_per_round=16,
    examples_per_scene=2,
    uses_per_example=1,
    learning_rate=1e-3,
)
