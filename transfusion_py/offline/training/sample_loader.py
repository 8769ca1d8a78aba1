"""Makes the lessons of the coming rounds in other processes, while this one learns."""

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
from transfusion_py.offline.training.targets import TrainingSample, lesson_of

_TASKS_AHEAD = 3  # for each worker


class SampleLoader:
    """Use it in a `with` block. What it gives does not depend on the number of workers."""

    def __init__(self, workers: int) -> None:
        self._workers = workers
        os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # the workers fill the cores already
        spawn = multiprocessing.get_context("spawn")
        self._pool = ProcessPoolExecutor(workers, spawn, _become_worker)

    def __enter__(self) -> "SampleLoader":
        return self

    def __exit__(self, *_: object) -> None:
        self._pool.shutdown(cancel_futures=True)

    def examples(self, source: ExampleSource, names: Iterable[str]) -> Iterator[Example]:
        """All the examples of these names. Only a few are held at a time."""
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
        """Each round's lessons, which depend on the seed and the round alone."""
        per_round = recipe.streets_per_round
        rounds_ahead = 1 + _TASKS_AHEAD * self._workers // per_round
        waiting: deque[list[Future[list[TrainingSample]]]] = deque()
        for number in range(first, recipe.rounds):
            names = [f"{recipe.seed} {number} {i}" for i in range(per_round)]
            tiles = recipe.tiles_per_frame
            waiting.append(
                [self._pool.submit(_lessons, source, config, name, tiles) for name in names]
            )
            if len(waiting) > rounds_ahead:
                yield _gathered(waiting.popleft())
        while waiting:
            yield _gathered(waiting.popleft())


def _gathered(tasks: list[Future[list[TrainingSample]]]) -> list[TrainingSample]:
    return [lesson for task in tasks for lesson in task.result()]


def _become_worker() -> None:
    """Leave Ctrl-C to the parent, and end with it even if it is killed."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)

    def end_with_parent() -> None:
        if parent := multiprocessing.parent_process():
            parent.join()
            os.kill(os.getpid(), signal.SIGKILL)

    threading.Thread(target=end_with_parent, daemon=True).start()


def _lessons(source: ExampleSource, config: Config, name: str, tiles: int) -> list[TrainingSample]:
    rng = Random(f"tiles of {name}")
    lessons = [lesson_of(example, config, tiles, rng) for example in source(name)]
    return [lesson for lesson in lessons if lesson is not None]
