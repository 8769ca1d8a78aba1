"""The optimisation loop: takes one round's samples, and makes a step for each batch of them."""

from collections.abc import Callable, Sequence

import numpy as np
import torch

from transfusion_py.offline.training.checkpoint import Moments
from transfusion_py.offline.training.examples import Variation
from transfusion_py.offline.training.muon import Muon, suits_muon
from transfusion_py.offline.training.network import TrainableNetwork
from transfusion_py.offline.training.recipe import Recipe

COOL_DOWN = 0.5  # The learning rate falls to zero during this last share of a run.
_MAX_GRADIENT_NORM = 10.0


class Learner:
    """A network with its optimisers. It works on a GPU if PyTorch has one."""

    def __init__(self, network: TrainableNetwork, recipe: Recipe) -> None:
        self.device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
        self.network = network.to(self.device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        self._recipe = recipe
        weights = list(network.parameters())
        self.optimisers = [
            Muon(filter(suits_muon, weights), 0.0, recipe.weight_decay),
            torch.optim.AdamW(
                [w for w in weights if not suits_muon(w)], weight_decay=0, fused=True
            ),
        ]

    def moments(self) -> Moments:
        """Return the optimisers' state, by the name of each weight."""
        names = {weights: name for name, weights in self.network.named_parameters()}
        return {
            names[weights]: state
            for optimiser in self.optimisers
            for weights, state in optimiser.state.items()
        }

    def restore(self, moments: Moments) -> None:
        """Load the optimisers' state from `moments`. Missing weights start without state."""
        names = {weights: name for name, weights in self.network.named_parameters()}
        for optimiser in self.optimisers:
            own = [names[weights] for weights in optimiser.param_groups[0]["params"]]
            state = {i: moments[name] for i, name in enumerate(own) if name in moments}
            optimiser.load_state_dict({**optimiser.state_dict(), "state": state})

    def learn(
        self, samples: Sequence[Variation], number: int, share_done: Callable[[float], float]
    ) -> list[float]:
        """Train on the samples of round `number`, and return each stage's mean loss.

        `share_done` takes the rounds done so far, and returns how far the run has come, from 0 to 1.
        """
        recipe = self._recipe
        rng = np.random.default_rng([recipe.seed, number])
        batches = self.network.split_into_batches(samples, recipe, rng)
        self.network.train()
        losses = []
        for i, compute_loss in enumerate(batches):
            rounds_done = number + (i + 0.5) / len(batches)
            rising = rounds_done / recipe.warm_up_rounds
            falling = max(1 - share_done(rounds_done), 0) / COOL_DOWN
            by_stage = compute_loss()
            self.network.zero_grad()
            by_stage.sum().backward()
            torch.nn.utils.clip_grad_norm_(self.network.parameters(), _MAX_GRADIENT_NORM)
            for optimiser in self.optimisers:
                optimiser.param_groups[0]["lr"] = recipe.learning_rate * min(rising, 1.0, falling)
                optimiser.step()
            losses.append(by_stage.detach())
        return torch.stack(losses).mean(0).tolist() if losses else []
