"""The network with its optimisers: learns from one round at a time."""

from collections.abc import Callable, Sequence

import numpy as np
import torch

from transfusion_py.offline.training.batches import Round
from transfusion_py.offline.training.checkpoint import Moments
from transfusion_py.offline.training.loss import loss
from transfusion_py.offline.training.model.two_stage import TwoStageNetwork
from transfusion_py.offline.training.muon import Muon
from transfusion_py.offline.training.recipe import Recipe
from transfusion_py.offline.training.targets import TrainingSample

COOL_DOWN = 0.5  # the last share of a run, in which the learning rate falls to zero
_LEAST_MUON_ROWS = 16  # the output layers have fewer, and are left to AdamW
_MOST_GRADIENT = 10.0


class Learner:
    """Works on a GPU if PyTorch has one."""

    def __init__(self, network: TwoStageNetwork, recipe: Recipe) -> None:
        self.device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
        self.network = network.to(self.device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        self._recipe = recipe
        hidden, rest = [], []
        for weights in network.parameters():
            if weights.ndim > 1 and len(weights) >= _LEAST_MUON_ROWS:
                hidden.append(weights)
            else:
                rest.append(weights)
        self.optimisers = [
            Muon(hidden, 0.0, recipe.weight_decay),
            torch.optim.AdamW(rest, weight_decay=0),
        ]

    def moments(self) -> Moments:
        """What the optimisers remember of each weight."""
        names = {weights: name for name, weights in self.network.named_parameters()}
        return {
            names[weights]: state
            for optimiser in self.optimisers
            for weights, state in optimiser.state.items()
        }

    def restore(self, moments: Moments) -> None:
        """Go on from earlier `moments`. A weight that they lack starts without any."""
        names = {weights: name for name, weights in self.network.named_parameters()}
        for optimiser in self.optimisers:
            own = [names[weights] for weights in optimiser.param_groups[0]["params"]]
            state = {i: moments[name] for i, name in enumerate(own) if name in moments}
            optimiser.load_state_dict({**optimiser.state_dict(), "state": state})

    def learn(
        self, lessons: Sequence[TrainingSample], number: int, share_done: Callable[[float], float]
    ) -> list[float]:
        """Learn from round `number`, and return each stage's mean loss.

        `share_done` is told the rounds done so far, and says how far the whole run has come.
        """
        recipe, data = self._recipe, Round(lessons, self.network.grid, self.device)
        batches = data.batches(recipe.tiles_per_step, np.random.default_rng([recipe.seed, number]))
        self.network.train()
        losses = []
        for i, tiles in enumerate(batches):
            rounds_done = number + (i + 0.5) / len(batches)
            rising = rounds_done / recipe.warm_up_rounds
            falling = max(1 - share_done(rounds_done), 0) / COOL_DOWN
            rate = recipe.learning_rate * min(rising, 1.0, falling)
            by_stage = loss(self.network, data, tiles)
            self.network.zero_grad()
            by_stage.sum().backward()
            torch.nn.utils.clip_grad_norm_(self.network.parameters(), _MOST_GRADIENT)
            for optimiser in self.optimisers:
                optimiser.param_groups[0]["lr"] = rate
                optimiser.step()
            losses.append(by_stage.detach())
        return torch.stack(losses).mean(0).tolist()
