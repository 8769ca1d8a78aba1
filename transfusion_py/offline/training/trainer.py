"""Trains the network round by round, and can go on from where it was stopped."""

import copy
import math
import pickle
from collections.abc import Iterator
from dataclasses import asdict
from pathlib import Path
from typing import Any, NamedTuple

import torch

from transfusion_py.errors import InputError
from transfusion_py.offline.recordings.atomic import replacing
from transfusion_py.offline.training.loss import loss
from transfusion_py.offline.training.muon import Muon
from transfusion_py.offline.training.network import Network
from transfusion_py.offline.training.recipe import Recipe
from transfusion_py.offline.training.rounds import rounds
from transfusion_py.offline.training.tiles import Tiles


class Progress(NamedTuple):
    """How one round went."""

    rounds_done: int
    loss: float
    held_out_loss: float | None


class Trainer:
    """One run of a recipe. Its examples depend on the seed and the round alone."""

    def __init__(self, recipe: Recipe, checkpoint: Path) -> None:
        torch.manual_seed(recipe.seed)
        torch.set_num_threads(recipe.threads)
        torch.set_flush_denormal(True)
        self.device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
        self.rounds_done = 0
        self._recipe, self._checkpoint = recipe, checkpoint
        self._network = Network().to(self.device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        weights = list(self._network.parameters())
        hidden = [w.ndim > 1 and len(w) >= 16 for w in weights]
        self._optimisers = [
            Muon([w for w, h in zip(weights, hidden, strict=True) if h], 0.0, recipe.weight_decay),
            torch.optim.AdamW(
                [w for w, h in zip(weights, hidden, strict=True) if not h], weight_decay=0
            ),
        ]
        self._best: tuple[float, dict[str, Any]] = (math.inf, {})
        if checkpoint.exists():
            self._resume()

    def run(self) -> Iterator[Progress]:
        """Train the remaining rounds. A checkpoint is saved after each."""
        recipe = self._recipe
        plan = [(f"{recipe.seed} {i}", recipe.streets_per_round) for i in range(recipe.rounds)]
        supply = rounds(recipe, [("held out", recipe.held_out_streets), *plan[self.rounds_done :]])
        held_out = [batch.to(self.device) for batch in next(supply)]
        for batches in supply:
            losses = [
                self._learn(batch, (i + 0.5) / len(batches)) for i, batch in enumerate(batches)
            ]
            self.rounds_done += 1
            due = (
                self.rounds_done % recipe.rounds_per_check == 0 or self.rounds_done == recipe.rounds
            )
            checked = self._check(held_out) if due else None
            self._save()
            yield Progress(self.rounds_done, sum(losses) / len(losses), checked)

    def best_network(self) -> Network:
        """The network at the check where its held-out loss was least."""
        network = Network()
        network.load_state_dict(self._best[1])
        return network.eval()

    def _learn(self, batch: Tiles, within_round: float) -> float:
        done = (self.rounds_done + within_round) / self._recipe.rounds
        rate = self._recipe.learning_rate * min(done / 0.01, 1.0, (1 - done) / 0.7)
        total = loss(self._network.train(), batch.to(self.device)).sum()
        self._network.zero_grad()
        total.backward()
        torch.nn.utils.clip_grad_norm_(self._network.parameters(), 10.0)
        for optimiser in self._optimisers:
            optimiser.param_groups[0]["lr"] = rate
            optimiser.step()
        return total.item()

    def _check(self, held_out: list[Tiles]) -> float:
        with torch.no_grad():
            total = sum(loss(self._network.eval(), batch).sum().item() for batch in held_out)
        mean = total / len(held_out)
        if mean < self._best[0]:
            self._best = mean, copy.deepcopy(self._network.state_dict())
        return mean

    def _save(self) -> None:
        state = {
            "recipe": asdict(self._recipe),
            "rounds_done": self.rounds_done,
            "network": self._network.state_dict(),
            "optimisers": [optimiser.state_dict() for optimiser in self._optimisers],
            "best": self._best,
        }
        with replacing(self._checkpoint) as partial:
            torch.save(state, partial)

    def _resume(self) -> None:
        cure = "Delete it to start again, or train into another folder."
        try:
            state = torch.load(self._checkpoint, self.device, weights_only=True)
            stored = {**state["recipe"], "threads": self._recipe.threads}
            self._network.load_state_dict(state["network"])
        except (OSError, RuntimeError, EOFError, KeyError, TypeError, pickle.UnpicklingError):
            raise InputError(
                f"{self._checkpoint} is no checkpoint of this network. {cure}"
            ) from None
        if changed := [f"{k} {v}" for k, v in stored.items() if asdict(self._recipe).get(k) != v]:
            raise InputError(f"{self._checkpoint} was trained with {', '.join(changed)}. {cure}")
        for optimiser, saved in zip(self._optimisers, state["optimisers"], strict=True):
            optimiser.load_state_dict(saved)
        self.rounds_done, self._best = state["rounds_done"], state["best"]
