"""Builds the samples of the coming rounds in worker processes, while this process trains."""

import multiprocessing
import os
import signal
import threading
from collections import deque
from collections.abc import Iterable, Iterator
from concurrent.futures import Future, ProcessPoolExecutor
from random import Random

from transfusion_py.config import Config
from transfusion_py.offline.training.examples import Example, ExampleSource
from transfusion_py.offline.training.recipe import Recipe
from transfusion_py.offline.training.samples import TrainingSample, build_sample, vary_example

_TASKS_AHEAD = 3  # for each worker


class SampleLoader:
    """A pool of worker processes, for a `with` block. Results do not depend on their number."""

    def __init__(self, workers: int) -> None:
        self._workers = workers
        os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # the workers fill the cores already
        spawn = multiprocessing.get_context("spawn")
        self._pool = ProcessPoolExecutor(workers, spawn, _initialize_worker)

    def __enter__(self) -> "SampleLoader":
        return self

    def __exit__(self, *_: object) -> None:
        self._pool.shutdown(cancel_futures=True)

    def examples(self, source: ExampleSource, names: Iterable[str]) -> Iterator[Example]:
        """Yield the examples of `source` for each name. Only a few are in memory at a time."""
        waiting: deque[Future[list[Example]]] = deque()
        for name in names:
            waiting.append(self._pool.submit(source, name))
            if len(waiting) > self._workers:
                yield from waiting.popleft().result()
        for task in waiting:
            yield from task.result()

    def rounds(
        self, source: ExampleSource, config: Config, recipe: Recipe, first: int
    ) -> Iterator[list[TrainingSample]]:
        """Yield each round's samples, which depend on the seed and the round alone."""
        per_round = recipe.streets_per_round
        rounds_ahead = 1 + _TASKS_AHEAD * self._workers // per_round
        waiting: deque[list[Future[list[TrainingSample]]]] = deque()
        for number in range(first, recipe.rounds):
            names = [f"{recipe.seed} {number} {i}" for i in range(per_round)]
            uses = recipe.uses_per_example
            waiting.append(
                [self._pool.submit(_build_samples, source, config, name, uses) for name in names]
            )
            if len(waiting) > rounds_ahead:
                yield _collect_samples(waiting.popleft())
        while waiting:
            yield _collect_samples(waiting.popleft())


def _collect_samples(tasks: list[Future[list[TrainingSample]]]) -> list[TrainingSample]:
    return [sample for task in tasks for sample in task.result()]


def _initialize_worker() -> None:
    """Make this worker ignore Ctrl-C, and exit when its parent ends or is killed."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)

    def end_with_parent() -> None:
        if parent := multiprocessing.parent_process():
            parent.join()
            os.kill(os.getpid(), signal.SIGKILL)

    threading.Thread(target=end_with_parent, daemon=True).start()


def _build_samples(
    source: ExampleSource, config: Config, name: str, uses: int
) -> list[TrainingSample]:
    rng, examples = Random(f"variations of {name}"), source(name)
    examples += [vary_example(example, rng) for example in examples * (uses - 1)]
    samples = [build_sample(example, config) for example in examples]
    return [sample for sample in samples if sample is not None]
