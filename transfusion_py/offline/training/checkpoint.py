"""All that a training run needs to go on after it was stopped, and the file that holds it."""

import math
import pickle
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from transfusion_py.errors import InputError
from transfusion_py.network.models import BUILTIN_FOLDER
from transfusion_py.offline.recordings.atomic import replacing
from transfusion_py.offline.training import migration
from transfusion_py.offline.training.model.two_stage import TwoStageNetwork
from transfusion_py.offline.training.model_folder import (
    CHECKPOINT_FILE,
    WEIGHTS_FILE,
    weights_file_in,
)
from transfusion_py.offline.training.recipe import MODEL_CONFIG, Recipe

FORMAT_VERSION = 2

Weights = dict[str, Tensor]
Moments = dict[str, dict[str, Tensor]]  # by a weight's name

_DAMAGE = (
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
    """A run after a whole round."""

    recipe: Recipe
    weights: Weights
    origin: dict[str, str] = field(default_factory=dict)  # what it learns from and started with
    rounds_done: int = 0
    share_done: float = 0.0
    seconds_used: float = 0.0
    checks_done: int = 0
    moments: Moments = field(default_factory=dict)
    best_score: float = -math.inf
    best_weights: Weights = field(default_factory=dict)

    def save(self, path: Path) -> None:
        """Replace the file, whole or not at all."""
        state = {**vars(self), "recipe": asdict(self.recipe), "format_version": FORMAT_VERSION}
        with replacing(path) as partial:
            torch.save(state, partial)

    @classmethod
    def load(cls, path: Path) -> "Checkpoint":
        """Read a checkpoint of this release or an earlier one."""
        try:
            state = dict(_read(path))
            version = state.pop("format_version", 1)
            if version > FORMAT_VERSION:
                raise InputError(f"{path} was written by a newer release. Upgrade transfusion_py.")
            if version == 1:
                state = migration.from_format_1(state, _read(BUILTIN_FOLDER / WEIGHTS_FILE))
            checkpoint = cls(**{**state, "recipe": Recipe(**state["recipe"])})
            network_of(checkpoint.weights)
        except _DAMAGE as error:
            raise InputError(
                f"{path} is no checkpoint of this network. Start again with --force, or train into "
                "another folder."
            ) from error
        return checkpoint


def new_weights(seed: int) -> Weights:
    """Those of a network that has learnt nothing."""
    torch.manual_seed(seed)
    return TwoStageNetwork(MODEL_CONFIG).state_dict()


def weights_in(folder: Path) -> Weights:
    """The weights of the model in a folder that `train` wrote."""
    path = weights_file_in(folder)
    if path.name == CHECKPOINT_FILE:
        checkpoint = Checkpoint.load(path)
        return checkpoint.best_weights or checkpoint.weights
    try:
        return network_of(_read(path)).state_dict()
    except _DAMAGE as error:
        raise InputError(f"{path} holds no weights of this network. Copy it again.") from error


def steps_taken(weights: Weights) -> int:
    """How many batches these weights have learnt from, in all their runs. Batch norms count them."""
    return max(int(count) for name, count in weights.items() if "num_batches_tracked" in name)


def save_weights(network: TwoStageNetwork, folder: Path) -> None:
    """Write what `weights_in` reads."""
    with replacing(folder / WEIGHTS_FILE) as partial:
        torch.save(copy_of(network), partial)


def copy_of(network: TwoStageNetwork) -> Weights:
    """The network's weights as they are now, off the GPU."""
    return {name: t.cpu().contiguous().clone() for name, t in network.state_dict().items()}


def network_of(weights: Weights) -> TwoStageNetwork:
    """A network with these weights, ready to detect."""
    network = TwoStageNetwork(MODEL_CONFIG)
    network.load_state_dict(weights)
    return network.eval()


def _read(path: Path) -> Any:
    return torch.load(path, "cpu", weights_only=True)
