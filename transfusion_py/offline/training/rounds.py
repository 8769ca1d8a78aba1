"""Makes each round's batches in a second process, while the first learns from the last."""

import multiprocessing
import signal
from collections import deque
from collections.abc import Iterable, Iterator
from concurrent.futures import Future, ProcessPoolExecutor
from random import Random
from typing import Any

import torch
from numpy.typing import NDArray

from transfusion_py.offline.training.recipe import GRID, Recipe
from transfusion_py.offline.training.tiles import Tiles, batched, tiles_of
from transfusion_py.preprocess.preprocessor import Preprocessor

# Tensors would cross through shared memory, of which containers have little; arrays use the pipe.
_Arrays = list[list[NDArray[Any]]]


def rounds(recipe: Recipe, plan: Iterable[tuple[str, int]]) -> Iterator[list[Tiles]]:
    """For each name and number of streets in the plan, its shuffled batches."""
    spawn = multiprocessing.get_context("spawn")
    pool = ProcessPoolExecutor(1, spawn, signal.signal, (signal.SIGINT, signal.SIG_IGN))
    waiting: deque[Future[_Arrays]] = deque()
    try:
        for name, streets in plan:
            waiting.append(pool.submit(_make, recipe, name, streets))
            if len(waiting) > 1:
                yield _as_tiles(waiting.popleft().result())
        while waiting:
            yield _as_tiles(waiting.popleft().result())
    finally:
        pool.shutdown(cancel_futures=True)


def _as_tiles(batches: _Arrays) -> list[Tiles]:
    return [Tiles(*map(torch.from_numpy, batch)) for batch in batches]


def _make(recipe: Recipe, name: str, streets: int) -> _Arrays:
    torch.set_num_threads(1)
    preprocess, tiles = Preprocessor(GRID), []
    for street in range(streets):
        tiles += tiles_of(f"{name} {street}", recipe.tiles_per_street, preprocess)
    Random(name).shuffle(tiles)
    step = recipe.tiles_per_step
    return [[t.numpy() for t in batched(tiles[i : i + step])] for i in range(0, len(tiles), step)]
