"""The training example, and the interface of its sources. This needs no PyTorch."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from transfusion_py.config import Config
from transfusion_py.geometry.boxes import Boxes
from transfusion_py.offline.replay.perturb import Perturbation
from transfusion_py.preprocessor import Preprocessor, PreprocessResult

MIN_POINTS = 5  # An object with fewer points is ignored: it is neither a target nor background.

# A function that takes N x 2 positions, and returns which of them lie in the labelled area.
IsLabelled = Callable[[NDArray[np.float64]], NDArray[np.bool_]]


def everywhere(places: NDArray[np.float64]) -> NDArray[np.bool_]:
    """Return True for all positions. This is the labelled area of a fully labelled frame."""
    return np.ones(len(places), np.bool_)


@dataclass(frozen=True)
class Example:
    """One labelled frame. Background is what lies in the labelled area and outside every box."""

    rows: NDArray[np.float32]  # The points with their past sweeps, in the network's frame.
    truth: Boxes  # A box's score is the probability that training aims for. It is usually 1.
    doubtful: Boxes  # These boxes are neither objects nor background, and carry no loss.
    labelled: IsLabelled = everywhere
    pillar_sampling: str = "first"

    def preprocess(self, config: Config) -> PreprocessResult:
        """Return the inputs of a network of `config`. They are valid until the next call."""
        return _get_preprocessor(config, self.pillar_sampling)(self.rows)

    def augmented(self, steps: list[str], seed: int) -> "Example":
        """Return the example after these augmentation steps, in the syntax of `--perturb`."""
        sweep = Perturbation(steps, seed)(self.rows, 0)
        return replace(
            self,
            rows=sweep.points,
            truth=self.truth.transformed(sweep.transform),
            doubtful=self.doubtful.transformed(sweep.transform),
            labelled=_TransformedArea(self.labelled, np.linalg.inv(sweep.transform)),
        )


@cache
def _get_preprocessor(config: Config, pillar_sampling: str) -> Preprocessor:
    return Preprocessor(config.replace(pillar_sampling=pillar_sampling), reuse_buffers=True)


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
