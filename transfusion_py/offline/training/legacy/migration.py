"""Upgrades the checkpoints of earlier releases to the present format.

Format 1 had only the dense network's first stage. That stage keeps its weights and its optimisers'
state. It gets the second stage of release 12215c1, so that the result detects at once.

Format 2 had the dense network, and used each example once.

Format 3 had the small network without some layers. These start with no effect.
"""

from pathlib import Path
from typing import Any

import torch

from transfusion_py.config import Config
from transfusion_py.offline.training.legacy.dense_network import DenseNetwork
from transfusion_py.offline.training.muon import suits_muon
from transfusion_py.offline.training.network import SmallNetwork, TrainableNetwork

_SECOND_STAGE_FILE = Path(__file__).parent / "second_stage.pt"
_BATCH_NORM_BUFFERS = ("running_mean", "running_var", "num_batches_tracked")
_ADDED_IN_FORMAT_4 = ("refiner.extra_features.", "refiner.surroundings.", "refiner.deeper.")
_WARM_UP_SHARE = 0.01  # Format 1 warmed up for this share of its rounds.


def upgrade_checkpoint(state: dict[str, Any], version: int) -> dict[str, Any]:
    """Return the fields of a `Checkpoint`, from the content of a file of this format version."""
    if version < 2:
        state = _add_second_stage(state)
    if version < 3:
        state = {**state, "recipe": {**state["recipe"], "uses_per_example": 1}}
    return state


def _add_second_stage(old: dict[str, Any]) -> dict[str, Any]:
    second_stage = torch.load(_SECOND_STAGE_FILE, "cpu", weights_only=True)
    recipe, (_, best) = dict(old["recipe"]), old["best"]
    del recipe["threads"], recipe["rounds_per_check"]
    recipe["tiles_per_frame"] = recipe.pop("tiles_per_street")
    recipe.update(views_per_street=1, warm_up_rounds=_WARM_UP_SHARE * recipe["rounds"])
    return {
        "recipe": recipe,
        "weights": {**second_stage, **_rename_weights(old["network"])},
        "rounds_done": old["rounds_done"],
        "share_done": old["rounds_done"] / recipe["rounds"],
        "moments": _rename_weights(_name_optimiser_states(old)),
        "best_weights": {**second_stage, **_rename_weights(best)} if best else {},
    }


def _rename_weights(by_name: dict[str, Any]) -> dict[str, Any]:
    return {
        f"proposer.{name}" if name.startswith("head.") else f"backbone.{name}": value
        for name, value in by_name.items()
    }


def _name_optimiser_states(old: dict[str, Any]) -> dict[str, Any]:
    """Return the optimisers' state by name. Format 1 numbers it, in the network's order."""
    of_muon, of_adam = [], []
    for name, weight in old["network"].items():
        if suits_muon(weight):
            of_muon.append(name)
        elif not name.endswith(_BATCH_NORM_BUFFERS):
            of_adam.append(name)
    return {
        names[number]: state
        for names, optimiser in zip((of_muon, of_adam), old["optimisers"], strict=True)
        for number, state in optimiser["state"].items()
    }


def build_earlier_network(config: Config, weights: dict[str, torch.Tensor]) -> TrainableNetwork:
    """Build the network for the weights of an earlier format, with every one of them in it."""
    network: TrainableNetwork
    if "backbone.pillar.1.weight" in weights:
        network = DenseNetwork(config)
    else:
        with torch.random.fork_rng(devices=()):
            torch.manual_seed(0)
            network = SmallNetwork(config)
        added = {k: v for k, v in network.state_dict().items() if k.startswith(_ADDED_IN_FORMAT_4)}
        weights = {**added, **weights}
    network.load_state_dict(weights)
    return network
