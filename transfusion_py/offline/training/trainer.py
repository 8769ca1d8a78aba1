"""Trains round by round, keeps the weights that do best on held-out examples, and saves as it goes."""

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
from transfusion_py.offline.training.held_out import Score
from transfusion_py.offline.training.learner import COOL_DOWN, Learner
from transfusion_py.offline.training.model.two_stage import TwoStageNetwork
from transfusion_py.offline.training.samples import TrainingSample

_SAVE_EVERY_S = 10.0


class Progress(NamedTuple):
    """How one round went."""

    rounds_done: int
    share_done: float
    loss: float
    held_out_score: float | None  # if this round ended with a check


class Trainer:
    """Goes on from a checkpoint. `began` is when this process began to use the recipe's minutes."""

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
        rounds: Iterator[list[TrainingSample]],
        score: Callable[[TwoStageNetwork], Score],
        reserve_s: float,
    ) -> Iterator[Progress]:
        """Learn until the rounds are done, or until only `reserve_s` of the minutes is left."""
        state, share_done = self.state, self._schedule(reserve_s)
        saved_at = -math.inf
        while state.share_done < 1:
            lessons = next(rounds)
            losses = []
            if lessons:
                with _denormals_flushed():
                    losses = self.learner.learn(lessons, state.rounds_done, share_done)
            if not math.isfinite(sum(losses)):
                raise InputError(
                    f"The loss of round {state.rounds_done + 1} is not finite. Look for boxes of "
                    "absurd size or place in the ground truth, or try another --seed."
                )
            state.rounds_done += 1
            state.share_done = min(share_done(state.rounds_done), 1.0)
            checked = self._check(score) if self._checks_due() > state.checks_done else None
            if checked is not None or time.monotonic() - saved_at > _SAVE_EVERY_S:
                self.save()
                saved_at = time.monotonic()
            yield Progress(state.rounds_done, state.share_done, sum(losses), checked)

    def best_network(self) -> TwoStageNetwork:
        """The network as it was at the last check that was as good as any."""
        return build_network(self._config, self.state.best_weights or self.state.weights)

    def save(self) -> None:
        """Write the checkpoint. Call it between rounds only."""
        state = self.state
        state.weights, state.moments = copy_weights(self.learner.network), self.learner.moments()
        state.seconds_used = time.monotonic() - self._zero_s
        state.save(self._path)

    def _schedule(self, reserve_s: float) -> Callable[[float], float]:
        """How far the run has come, by its rounds or by its minutes, whichever is further."""
        recipe, before, start = self.state.recipe, self.state.share_done, time.monotonic()
        if recipe.minutes is None:
            return lambda rounds_done: rounds_done / recipe.rounds
        left_s = max(self._zero_s + 60 * recipe.minutes - reserve_s - start, 1e-3)

        def share_done(rounds_done: float) -> float:
            by_time = before + (1 - before) * (time.monotonic() - start) / left_s
            return max(by_time, rounds_done / recipe.rounds)

        return share_done

    def _checks_due(self) -> int:
        cooled = 1 - (1 - self.state.share_done) / COOL_DOWN
        return math.floor(cooled * self.state.recipe.checks)

    def _check(self, score: Callable[[TwoStageNetwork], Score]) -> float:
        """Later weights have settled further, so they are kept unless they are clearly worse."""
        state, now = self.state, score(self.learner.network)
        state.checks_done = self._checks_due()
        state.best_score = max(state.best_score, now.ap)
        if now.ap >= state.best_score - now.standard_error:
            state.best_weights = copy_weights(self.learner.network)
        return now.ap


@contextmanager
def _denormals_flushed() -> Iterator[None]:
    """Tiny gradients slow a CPU down. The switch holds for all arithmetic, so it is put back."""
    torch.set_flush_denormal(True)
    try:
        yield
    finally:
        torch.set_flush_denormal(False)
