"""The training example, and the interface of its sources. This needs no PyTorch."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache
from random import Random
from typing import NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from transfusion_py.config import Config
from transfusion_py.geometry.boxes import Boxes
from transfusion_py.offline.replay.perturb import Perturbation, PerturbedCloud
from transfusion_py.preprocessor import Preprocessor, PreprocessResult

MIN_POINTS = 5  # An object with fewer points is ignored: it is neither a target nor background.
# The probabilities with which a `Variation` does each of these things.
_SHARE_WITHOUT_PAST, _SHARE_TURNED = 0.15, 0.3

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
        return self.perturbed(Perturbation(steps, seed)(self.rows, 0))

    def perturbed(self, sweep: PerturbedCloud) -> "Example":
        """Return the example with these points, and its labels moved as they were."""
        return replace(
            self,
            rows=sweep.points,
            truth=self.truth.transformed(sweep.transform),
            doubtful=self.doubtful.transformed(sweep.transform),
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
