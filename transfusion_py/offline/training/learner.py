"""The optimisation loop: takes one round's samples, and makes a step for each batch of them."""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
import torch
from torch import Tensor

from transfusion_py.offline.training.checkpoint import Moments
from transfusion_py.offline.training.model.dense import loss as dense_loss
from transfusion_py.offline.training.model.dense.dense_network import DenseNetwork
from transfusion_py.offline.training.model.dense.tiles import TiledFrames
from transfusion_py.offline.training.model.sparse import loss as sparse_loss
from transfusion_py.offline.training.model.sparse.sparse_network import SparseNetwork
from transfusion_py.offline.training.model.two_stage import TwoStageNetwork
from transfusion_py.offline.training.muon import Muon, suits_muon
from transfusion_py.offline.training.recipe import Recipe
from transfusion_py.offline.training.samples import TrainingSample

COOL_DOWN = 0.5  # The learning rate falls to zero during this last share of a run.
_MAX_GRADIENT_NORM = 10.0


class Learner:
    """A network with its optimisers. It works on a GPU if PyTorch has one."""

    def __init__(self, network: TwoStageNetwork, recipe: Recipe) -> None:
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
        self, samples: Sequence[TrainingSample], number: int, share_done: Callable[[float], float]
    ) -> list[float]:
        """Train on the samples of round `number`, and return each stage's mean loss.

        `share_done` takes the rounds done so far, and returns how far the run has come, from 0 to 1.
        """
        recipe = self._recipe
        batches = self._split_into_batches(samples, np.random.default_rng([recipe.seed, number]))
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
        return torch.stack(losses).mean(0).tolist()

    def _split_into_batches(
        self, samples: Sequence[TrainingSample], rng: np.random.Generator
    ) -> list[Callable[[], Tensor]]:
        """Shuffle the samples into batches, and return a function for each batch's loss."""
        network, recipe = self.network, self._recipe
        if isinstance(network, DenseNetwork):
            frames = TiledFrames(samples, network.grid, self.device)
            tiles = frames.cut_batches(recipe.tiles_per_frame, recipe.tiles_per_step, rng)
            return [partial(dense_loss.compute_loss, network, frames, batch) for batch in tiles]
        assert isinstance(network, SparseNetwork)
        steps = max(len(samples) // recipe.frames_per_step, 1)
        return [
            partial(sparse_loss.compute_loss, network, [samples[i] for i in batch], rng)
            for batch in np.array_split(rng.permutation(len(samples)), steps)
        ]
