"""Reads and writes PyTorch's files: the checkpoint of a run, and the weights of a finished model."""

import io
import math
import os
import pickle
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from transfusion_py.config import Config
from transfusion_py.errors import InputError
from transfusion_py.network.files import replacing
from transfusion_py.offline.outputs import replacing_listed
from transfusion_py.offline.training.legacy.migration import upgrade
from transfusion_py.offline.training.model_folder import (
    CHECKPOINT_FILE,
    WEIGHTS_FILE,
    find_weights_file,
)
from transfusion_py.offline.training.network import SmallNetwork, TrainableNetwork
from transfusion_py.offline.training.optimiser import Moments
from transfusion_py.offline.training.options import require_pytorch
from transfusion_py.offline.training.recipe import Recipe, build_model_config
from transfusion_py.offline.training.recorded.data import TrainingInputs

FORMAT_VERSION = 4

Weights = dict[str, Tensor]  # a network's state dict

_ERRORS_OF_A_DAMAGED_FILE = (
    OSError,
    RuntimeError,
    EOFError,
    LookupError,
    TypeError,
    ValueError,
    pickle.UnpicklingError,
)


@dataclass
class Checkpoint:
    """The state of a training run at the end of a round, from which the run can be resumed.

    Attributes:
        origin: The data key under "data", and the starting model's hash and name under "starting
            model" and "starting name". A run has only those that apply to it.
        parameters: What the new model's parameter file will hold besides its grid.
        start_weights: The starting model's. They are kept, as the built-in model may be replaced.
        start_round: 0, unless `start_weights` are the run's own after this round, as a stand-in.
        share_done: The progress through the learning rate's schedule, from 0 to 1.
        best_score: The highest validation AP so far.
        best_weights: Those of the last validation that scored about as well as that.
    """

    recipe: Recipe
    weights: Weights
    origin: dict[str, str] = field(default_factory=dict)
    parameters: dict[str, Any] = field(default_factory=dict)
    start_weights: Weights = field(default_factory=dict)
    start_round: int = 0
    rounds_done: int = 0
    share_done: float = 0.0
    seconds_used: float = 0.0
    validations_done: int = 0
    moments: Moments = field(default_factory=dict)
    best_score: float = -math.inf
    best_weights: Weights = field(default_factory=dict)

    def save(self, path: Path) -> None:
        """Replace the file at `path`. Raises OutputError, and keeps the old file, if that fails."""
        content = {**vars(self), "recipe": asdict(self.recipe), "format_version": FORMAT_VERSION}
        with replacing_listed(path.parent, [path.name]) as staging:
            _save(content, staging / path.name)

    @classmethod
    def load(cls, path: Path, inputs: TrainingInputs | None = None) -> "Checkpoint":
        """Read a checkpoint of any format. Raises InputError if it is damaged.

        `inputs` are those of the run that wants to resume it.
        """
        try:
            content = dict(_load(path))
            if content.get("format_version", 1) > FORMAT_VERSION:
                raise InputError(f"{path} was written by a newer release. Upgrade transfusion_py.")
            fields = upgrade(content, build_model_config(), inputs).checkpoint
            return cls(**{**fields, "recipe": Recipe(**fields["recipe"])})
        except _ERRORS_OF_A_DAMAGED_FILE as error:
            raise InputError(
                f"{path} is not a checkpoint of this network, or is damaged. Restore it from a "
                "copy. To start again, move it away or train into another folder."
            ) from error


def build_network(config: Config, weights: Weights) -> TrainableNetwork:
    """Build the network that these weights belong to, for `config`, in evaluation mode."""
    return upgrade(weights, config).network.eval()


def initialize_weights(config: Config, seed: int) -> Weights:
    """Return the random weights of an untrained network."""
    torch.manual_seed(seed)
    return SmallNetwork(config).state_dict()


def read_weights(folder: Path, config: Config) -> Weights:
    """Read the weights in a folder that `train` wrote. Raises InputError if they are damaged."""
    path = find_weights_file(folder)
    if path.name == CHECKPOINT_FILE:
        checkpoint = Checkpoint.load(path)
        return build_network(config, checkpoint.best_weights or checkpoint.weights).state_dict()
    try:
        return build_network(config, _load(path)).state_dict()
    except _ERRORS_OF_A_DAMAGED_FILE as error:
        raise InputError(f"{path} holds no weights of this network. Copy it again.") from error


def save_weights(network: TrainableNetwork, folder: Path) -> None:
    """Write the network's weights into a folder, for `read_weights`."""
    with replacing(folder / WEIGHTS_FILE) as partial:
        _save(copy_weights(network), partial)


def copy_weights(network: TrainableNetwork) -> Weights:
    """Return a copy of the network's weights, on the CPU."""
    return {name: t.cpu().contiguous().clone() for name, t in network.state_dict().items()}


def count_training_steps(weights: Weights) -> int:
    """Return how many batches these weights were trained on, from the batch norms' counters."""
    return max(int(count) for name, count in weights.items() if "num_batches_tracked" in name)


def _load(path: Path) -> Any:
    require_pytorch()
    return torch.load(path, "cpu", weights_only=True)


def _save(content: Any, path: Path) -> None:
    # PyTorch reports a full disk as a RuntimeError without the cause, so Python writes the file.
    serialized = io.BytesIO()
    torch.save(content, serialized)
    with path.open("wb") as file:
        file.write(serialized.getbuffer())
        file.flush()
        os.fsync(file.fileno())
