"""The training loop: it trains round by round, validates, and saves checkpoints."""

import math
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch

from transfusion_py.config import Config
from transfusion_py.errors import InputError
from transfusion_py.offline.training.checkpoint import Checkpoint, build_network, copy_weights
from transfusion_py.offline.training.examples import Variation
from transfusion_py.offline.training.network import TrainableNetwork
from transfusion_py.offline.training.optimiser import Optimiser
from transfusion_py.offline.training.validation import Score

_COOL_DOWN = 0.5  # The learning rate falls to zero during this last share of a run.
_SAVE_EVERY_S = 10.0

Schedule = Callable[[float], float]  # from the rounds done to the share of the run that is over


class RoundResult(NamedTuple):
    """The loss of a round, and the validation AP if it was measured after that round."""

    loss: float
    ap: float | None


class Trainer:
    """Goes on from `state`, and saves it to `path`. It works on a GPU if PyTorch has one.

    `began` is the `time.monotonic` at which this process began to use the recipe's minutes.
    """

    def __init__(self, config: Config, state: Checkpoint, path: Path, began: float = 0.0) -> None:
        self.state, self._path, self._zero_s = state, path, began - state.seconds_used
        self.device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
        self.network = build_network(config, state.weights)
        self.network.to(self.device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        self._optimiser = Optimiser(self.network, state.recipe.weight_decay, state.moments)

    def run(
        self,
        rounds: Iterator[list[Variation]],
        validate: Callable[[TrainableNetwork], Score],
        reserve_s: float,
    ) -> Iterator[RoundResult]:
        """Train until the rounds are done, or until only `reserve_s` of the minutes is left."""
        state, schedule, saved_at = self.state, self._build_schedule(reserve_s), -math.inf
        while state.share_done < 1:
            loss = sum(self.train_round(next(rounds), schedule))
            ap = None
            if self._count_validations_due() > state.validations_done:
                ap = self._keep_unless_worse(validate(self.network))
            if ap is not None or time.monotonic() - saved_at > _SAVE_EVERY_S:
                self.save()
                saved_at = time.monotonic()
            yield RoundResult(loss, ap)

    def train_round(self, examples: Sequence[Variation], schedule: Schedule) -> list[float]:
        """Make a step for each batch, and return each stage's mean loss.

        Raises InputError if that is not finite.
        """
        state, recipe = self.state, self.state.recipe
        rng = np.random.default_rng([recipe.seed, state.rounds_done])
        self.network.train()
        losses = []
        with _flushing_denormals():
            batches = self.network.split_into_batches(examples, recipe, rng)
            for i, compute_loss in enumerate(batches):
                rounds_done = state.rounds_done + (i + 0.5) / len(batches)
                rising = rounds_done / recipe.warm_up_rounds
                falling = max(1 - schedule(rounds_done), 0) / _COOL_DOWN
                by_stage = compute_loss()
                self._optimiser.step(
                    by_stage.sum(), recipe.learning_rate * min(rising, 1.0, falling)
                )
                losses.append(by_stage.detach())
        means: list[float] = torch.stack(losses).mean(0).tolist() if losses else []
        if not math.isfinite(sum(means)):
            raise InputError(
                f"The loss of round {state.rounds_done + 1} is not finite. Look for boxes of "
                "absurd size or place in the ground truth, or try another --seed."
            )
        state.rounds_done += 1
        state.share_done = min(schedule(state.rounds_done), 1.0)
        return means

    def save(self) -> None:
        """Write the checkpoint. Call it between rounds only."""
        state = self.state
        state.weights, state.moments = copy_weights(self.network), self._optimiser.get_moments()
        state.seconds_used = time.monotonic() - self._zero_s
        state.save(self._path)

    def build_best_network(self) -> TrainableNetwork:
        """Build the network of the last validation that scored about as well as the best."""
        weights = self.state.best_weights or self.state.weights
        return build_network(self.network.config, weights).to(self.device)

    def _build_schedule(self, reserve_s: float) -> Schedule:
        """Return a schedule that goes by the rounds or by the minutes, whichever is further."""
        recipe, before, start = self.state.recipe, self.state.share_done, time.monotonic()
        if recipe.minutes is None:
            return lambda rounds_done: rounds_done / recipe.rounds
        left_s = max(self._zero_s + 60 * recipe.minutes - reserve_s - start, 1e-3)

        def share_done(rounds_done: float) -> float:
            by_time = before + (1 - before) * (time.monotonic() - start) / left_s
            return max(by_time, rounds_done / recipe.rounds)

        return share_done

    def _count_validations_due(self) -> int:
        cooled = 1 - (1 - self.state.share_done) / _COOL_DOWN
        return math.floor(cooled * self.state.recipe.validations)

    def _keep_unless_worse(self, score: Score) -> float:
        """Note a validation. Later weights have settled more, so they win unless clearly worse."""
        state = self.state
        state.validations_done = self._count_validations_due()
        state.best_score = max(state.best_score, score.ap)
        if score.ap >= state.best_score - score.standard_error:
            state.best_weights = copy_weights(self.network)
        return score.ap


@contextmanager
def _flushing_denormals() -> Iterator[None]:
    """Round tiny numbers to 0 inside the block, because such gradients slow a CPU down."""
    torch.set_flush_denormal(True)
    try:
        yield
    finally:
        torch.set_flush_denormal(False)
