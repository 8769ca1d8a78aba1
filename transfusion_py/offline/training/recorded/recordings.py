"""The recordings to learn from: each one's ground truth, and how its clouds are read."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from transfusion_py.config import Config
from transfusion_py.config.files import MODEL
from transfusion_py.errors import InputError
from transfusion_py.offline.recordings.detection_sets import find_truth, is_folder_of_results
from transfusion_py.offline.recordings.inputs import is_data_set
from transfusion_py.offline.replay.options import InputOptions
from transfusion_py.offline.training.recipe import get_model_parameters


class Recording(NamedTuple):
    """One input, and its boxes in any form that `evaluate` takes."""

    path: Path
    truth: str
    has_teacher: bool = False  # whether `truth` is what this run's teacher found in the clouds


@dataclass(frozen=True)
class DataOptions(InputOptions):
    """The options for reading clouds and labels. They apply to every recording of a run."""

    labels: tuple[str, ...] = ()  # the values of --labels
    fov_deg: float | None = None

    def apply_to(self, model_config: Config) -> Config:
        """Return the user's parameters, with the classes and the grid of the network that learns."""
        given = {name: value for name, value in self.parameters.items() if name != MODEL}
        return Config(**{**given, **get_model_parameters(model_config), "preprocess_device": "cpu"})


def assign_truth(paths: Sequence[Path], truths: Sequence[str]) -> list[Recording]:
    """Pair the inputs with the `--truth` values, in order. Raises InputError if they do not pair.

    A data set needs no `--truth`, because it contains its own labels.
    """
    if len(truths) == 1 and is_folder_of_results(truths[0]):
        truths = [truths[0] for path in paths if not is_data_set(path)]
    if len(truths) == len(paths):
        return [Recording(p, find_truth(p, truth)) for p, truth in zip(paths, truths, strict=True)]
    unlabelled = [path for path in paths if not is_data_set(path)]
    if len(truths) != len(unlabelled):
        raise InputError(
            f"The inputs that bring no labels are: {', '.join(map(str, unlabelled)) or 'none'}. "
            f"--truth names: {', '.join(truths) or 'nothing'}. Give one --truth for each of those "
            "--data, in the same order. Without any --truth, a model labels them."
        )
    given = dict(zip(unlabelled, truths, strict=True))
    return [Recording(path, find_truth(path, given.get(path, str(path)))) for path in paths]


def choose_stride(count: int, limit: float) -> int:
    """Return the smallest stride that leaves no more than `limit` of `count` frames."""
    return max(1, math.ceil(count / max(limit, 1)))
