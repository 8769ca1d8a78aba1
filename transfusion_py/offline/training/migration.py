"""Reads the checkpoints of format 1, whose network had only the first stage.

That stage is unchanged, and keeps its weights and its optimisers' state. The second stage is taken
from the built-in model, so that the result detects at once.
"""

from typing import Any

from torch import Tensor

_STATISTICS = ("running_mean", "running_var", "num_batches_tracked")
_WARM_UP_SHARE = 0.01
_LEAST_MUON_ROWS = 16


def from_format_1(old: dict[str, Any], builtin: dict[str, Tensor]) -> dict[str, Any]:
    """The fields of a `Checkpoint`."""
    recipe, (_, best) = dict(old["recipe"]), old["best"]
    del recipe["threads"], recipe["rounds_per_check"]
    recipe["tiles_per_frame"] = recipe.pop("tiles_per_street")
    recipe.update(views_per_street=1, warm_up_rounds=_WARM_UP_SHARE * recipe["rounds"])
    return {
        "recipe": recipe,
        "weights": {**builtin, **_renamed(old["network"])},
        "rounds_done": old["rounds_done"],
        "share_done": old["rounds_done"] / recipe["rounds"],
        "moments": _moments(old),
        "best_weights": {**builtin, **_renamed(best)} if best else {},
    }


def _renamed(by_name: dict[str, Any]) -> dict[str, Any]:
    return {
        f"proposer.{name}" if name.startswith("head.") else f"backbone.{name}": value
        for name, value in by_name.items()
    }


def _moments(old: dict[str, Any]) -> dict[str, Any]:
    """Format 1 numbers the weights of each optimiser, in the network's order."""
    of_muon, of_adam = [], []
    for name, weights in old["network"].items():
        if weights.ndim > 1 and len(weights) >= _LEAST_MUON_ROWS:
            of_muon.append(name)
        elif not name.endswith(_STATISTICS):
            of_adam.append(name)
    return _renamed(
        {
            names[number]: state
            for names, optimiser in zip((of_muon, of_adam), old["optimisers"], strict=True)
            for number, state in optimiser["state"].items()
        }
    )
