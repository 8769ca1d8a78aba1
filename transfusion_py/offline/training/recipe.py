"""The settings that make the built-in model. Needs no torch."""

from dataclasses import dataclass

from transfusion_py.config import Config

# The model's own parameter file: 512 x 512 pillars, out to 64 m.
MODEL_PARAMETERS = {
    "class_names": ["CAR", "TRUCK", "BUS", "BICYCLE", "PEDESTRIAN"],
    "voxels_num": [5000, 30000, 60000],
    "point_cloud_range": [-64.0, -64.0, -3.0, 64.0, 64.0, 7.0],
    "voxel_size": [0.25, 0.25, 10.0],
    "num_proposals": 500,
}
GRID = Config(**MODEL_PARAMETERS)

AUGMENTATION = ("flip:0.5", "rotate:180,1.2", "scale:0.06", "shift:0.5,0.17")


@dataclass(frozen=True)
class Recipe:
    """With these defaults, `transfusion train` makes the shipped model."""

    seed: int = 0
    rounds: int = 800  # each simulates new streets, cuts them into tiles and learns from each once
    streets_per_round: int = 16
    tiles_per_street: int = 15
    tiles_per_step: int = 12
    learning_rate: float = 4e-3
    weight_decay: float = 0.03
    held_out_streets: int = 40
    rounds_per_check: int = 20
    threads: int = 1  # sums, and so the weights' last bits, depend on it
