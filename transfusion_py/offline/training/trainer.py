"""Trains round by round, saves checkpoints, and keeps the weights that validate best."""

import math
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import torch

from transfusion_py.config import Config
from transfusion_py.errors import InputError
from transfusion_py.offline.training.checkpoint import Checkpoint, build_network, copy_weights
from transfusion_py.offline.training.examples import Variation
from transfusion_py.offline.training.held_out import Score
from transfusion_py.offline.training.learner import COOL_DOWN, Learner
from transfusion_py.offline.training.network import TrainableNetwork

_SAVE_EVERY_S = 10.0


class RoundResult(NamedTuple):
    """The state of the run after one round."""

    rounds_done: int
    share_done: float
    loss: float
    held_out_score: float | None  # the validation AP, if it was measured after this round


class Trainer:
    """The training loop. It goes on from `checkpoint`, and saves it to `path` as it goes.

    `began` is the `time.monotonic` at which this process began to use the recipe's minutes.
    """

    def __init__(
        self, config: Config, checkpoint: Checkpoint, path: Path, began: float, threads: int
    ) -> None:
        torch.set_num_threads(threads)
        self.state, self._config, self._path = checkpoint, config, path
        self._zero_s = began - checkpoint.seconds_used
        self.learner = Learner(build_network(config, checkpoint.weights), checkpoint.recipe)
        self.learner.restore(checkpoint.moments)

    def run(
        self,
        rounds: Iterator[list[Variation]],
        score: Callable[[TrainableNetwork], Score],
        reserve_s: float,
    ) -> Iterator[RoundResult]:
        """Train until the rounds are done, or until only `reserve_s` of the minutes is left.

        `score` measures a network on the validation examples. Raises InputError if the loss diverges.
        """
        state, share_done = self.state, self._build_schedule(reserve_s)
        saved_at = -math.inf
        while state.share_done < 1:
            samples = next(rounds)
            losses = []
            if samples:
                with _flushing_denormals():
                    losses = self.learner.learn(samples, state.rounds_done, share_done)
            if not math.isfinite(sum(losses)):
                raise InputError(
                    f"The loss of round {state.rounds_done + 1} is not finite. Look for boxes of "
                    "absurd size or place in the ground truth, or try another --seed."
                )
            state.rounds_done += 1
            state.share_done = min(share_done(state.rounds_done), 1.0)
            checked = (
                self._validate(score) if self._count_checks_due() > state.checks_done else None
            )
            if checked is not None or time.monotonic() - saved_at > _SAVE_EVERY_S:
                self.save()
                saved_at = time.monotonic()
            yield RoundResult(state.rounds_done, state.share_done, sum(losses), checked)

    def build_best_network(self) -> TrainableNetwork:
        """Build the network of the last validation that scored about as well as the best."""
        return build_network(self._config, self.state.best_weights or self.state.weights)

    def save(self) -> None:
        """Write the checkpoint. Call it between rounds only."""
        state = self.state
        state.weights, state.moments = copy_weights(self.learner.network), self.learner.moments()
        state.seconds_used = time.monotonic() - self._zero_s
        state.save(self._path)

    def _build_schedule(self, reserve_s: float) -> Callable[[float], float]:
        """Return a function of the rounds done that gives the share of the run that is over.

        The share goes by the rounds or by the minutes, whichever is further.
        """
        recipe, before, start = self.state.recipe, self.state.share_done, time.monotonic()
        if recipe.minutes is None:
            return lambda rounds_done: rounds_done / recipe.rounds
        left_s = max(self._zero_s + 60 * recipe.minutes - reserve_s - start, 1e-3)

        def share_done(rounds_done: float) -> float:
            by_time = before + (1 - before) * (time.monotonic() - start) / left_s
            return max(by_time, rounds_done / recipe.rounds)

        return share_done

    def _count_checks_due(self) -> int:
        cooled = 1 - (1 - self.state.share_done) / COOL_DOWN
        return math.floor(cooled * self.state.recipe.checks)

    def _validate(self, score: Callable[[TrainableNetwork], Score]) -> float:
        """Score the network. Later weights have settled more, so they win unless clearly worse."""
        state, now = self.state, score(self.learner.network)
        state.checks_done = self._count_checks_due()
        state.best_score = max(state.best_score, now.ap)
        if now.ap >= state.best_score - now.standard_error:
            state.best_weights = copy_weights(self.learner.network)
        return now.ap


@contextmanager
def _flushing_denormals() -> Iterator[None]:
    """Round tiny numbers to 0 inside the block, because such gradients slow a CPU down."""
    torch.set_flush_denormal(True)
    try:
        yield
    finally:
        torch.set_flush_denormal(False)
