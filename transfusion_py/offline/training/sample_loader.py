"""Builds the samples of the coming rounds in worker processes, while this process trains."""

import multiprocessing
import os
import signal
import threading
from collections import deque
from collections.abc import Iterable, Iterator
from concurrent.futures import Future, ProcessPoolExecutor

from transfusion_py.offline.training.examples import Example, ExampleSource, Variation
from transfusion_py.offline.training.recipe import Recipe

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
        self, source: ExampleSource, recipe: Recipe, first: int
    ) -> Iterator[list[Variation]]:
        """Yield each round's examples, which depend on the seed and the round alone."""
        per_round = recipe.streets_per_round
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
