"""The training example, the interface of its sources, and their loader. This needs no PyTorch."""

import multiprocessing
import os
import signal
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ProcessPoolExecutor
from dataclasses import dataclass, replace
from random import Random
from typing import NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from transfusion_py.geometry.boxes import Boxes
from transfusion_py.offline.replay.perturb import Perturbation, PerturbedCloud
from transfusion_py.offline.training.recipe import Recipe

MIN_POINTS = 5  # An object with fewer points is ignored: it is neither a target nor background.
# The probabilities with which a `Variation` does each of these things.
_SHARE_WITHOUT_PAST, _SHARE_TURNED = 0.15, 0.3

# A function that takes N x 2 positions, and returns which of them lie in the labelled area.
IsLabelled = Callable[[NDArray[np.float64]], NDArray[np.bool_]]

_TASKS_AHEAD = 3  # for each worker


def everywhere(places: NDArray[np.float64]) -> NDArray[np.bool_]:
    """Return True for all positions. This is the labelled area of a fully labelled frame."""
    return np.ones(len(places), np.bool_)


@dataclass(frozen=True)
class Example:
    """One labelled frame. Background is what lies in the labelled area and outside every box."""

    rows: NDArray[np.float32]  # The points with their past sweeps, in the network's frame.
    truth: Boxes  # A box's score is the probability that training aims for. It is usually 1.
    ignored: Boxes  # These boxes are neither objects nor background, and carry no loss.
    labelled: IsLabelled = everywhere
    pillar_sampling: str = "first"  # Only the dense network of `legacy/` has full pillars.

    def augmented(self, steps: list[str], seed: int) -> "Example":
        """Return the example after these augmentation steps, in the syntax of `--perturb`."""
        return self.perturbed(Perturbation(steps, seed)(self.rows, 0))

    def perturbed(self, sweep: PerturbedCloud) -> "Example":
        """Return the example with these points, and its labels moved as they were."""
        return replace(
            self,
            rows=sweep.points,
            truth=self.truth.transformed(sweep.transform),
            ignored=self.ignored.transformed(sweep.transform),
            labelled=_TransformedArea(self.labelled, np.linalg.inv(sweep.transform)),
        )


class Variation(NamedTuple):
    """One use of an example: as it is, or with a seed mirrored, turned and scaled anew.

    That costs far less than a new example.
    """

    example: Example
    seed: str | None = None

    def build(self) -> Example:
        """Return the varied example. Some variations lose their past sweeps."""
        if self.seed is None:
            return self.example
        rng, rows = Random(self.seed), self.example.rows
        if rng.random() < _SHARE_WITHOUT_PAST:
            rows = rows.compress(rows[:, -1] == 0, axis=0)
        yaw = 180 if rng.random() < _SHARE_TURNED else 8  # degrees; most clouds come with +x ahead
        steps = ["flip:0.5", f"rotate:{yaw},0.3", "scale:0.04", "shift:0.3,0.03"]
        move = Perturbation(steps, rng.getrandbits(64))(rows[:0], 0).transform
        return self.example.perturbed(PerturbedCloud(rows).transformed(move))


@dataclass(frozen=True)
class _TransformedArea:
    """The labelled area of an augmented example. `undo` maps positions back to the original."""

    original: IsLabelled
    undo: NDArray[np.float64]

    def __call__(self, places: NDArray[np.float64]) -> NDArray[np.bool_]:
        return self.original(places @ self.undo[:2, :2].T + self.undo[:2, 3])


class ExampleSource(Protocol):
    """An endless source of examples. It is sent to worker processes, so it must be picklable."""

    def __call__(self, name: str) -> list[Example]:
        """Return a few examples. `name` seeds the choice, so the same name gives the same ones."""


class ExampleLoader:
    """Builds examples in worker processes, while this process trains. Use it in a `with` block.

    The examples do not depend on the number of workers.
    """

    def __init__(self, workers: int) -> None:
        self._workers = workers
        spawn = multiprocessing.get_context("spawn")
        self._pool = ProcessPoolExecutor(workers, spawn, _initialize_worker)

    def __enter__(self) -> "ExampleLoader":
        return self

    def __exit__(self, *_: object) -> None:
        self._pool.shutdown(cancel_futures=True)

    def load_examples(self, source: ExampleSource, names: Iterable[str]) -> Iterator[Example]:
        """Yield the examples of `source` for each name. Only a few are in memory at a time."""
        waiting: deque[Future[list[Example]]] = deque()
        for name in names:
            waiting.append(self._pool.submit(source, name))
            if len(waiting) > self._workers:
                yield from waiting.popleft().result()
        for task in waiting:
            yield from task.result()

    def load_rounds(
        self, source: ExampleSource, recipe: Recipe, first: int
    ) -> Iterator[list[Variation]]:
        """Yield each round's examples, which depend on the seed and the round alone."""
        per_round = recipe.examples_per_round // recipe.examples_per_scene  # calls of `source`
        rounds_ahead = 1 + _TASKS_AHEAD * self._workers // per_round
        waiting: deque[dict[str, Future[list[Example]]]] = deque()
        for number in range(first, recipe.rounds):
            names = [f"{recipe.seed} {number} {i}" for i in range(per_round)]
            waiting.append({name: self._pool.submit(source, name) for name in names})
            if len(waiting) > rounds_ahead:
                yield _list_variations(waiting.popleft(), recipe.uses_per_example)
        while waiting:
            yield _list_variations(waiting.popleft(), recipe.uses_per_example)


def _list_variations(tasks: dict[str, Future[list[Example]]], uses: int) -> list[Variation]:
    return [
        Variation(example, f"{name} {number} {use}" if use else None)
        for name, task in tasks.items()
        for number, example in enumerate(task.result())
        for use in range(uses)
    ]


def _initialize_worker() -> None:
    """Make this worker ignore Ctrl-C, and exit when its parent ends or is killed."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)

    def end_with_parent() -> None:
        if parent := multiprocessing.parent_process():
            parent.join()
            os.kill(os.getpid(), signal.SIGKILL)

    threading.Thread(target=end_with_parent, daemon=True).start()
