"""The recordings to learn from: each one's ground truth, and how its clouds are read."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from transfusion_py.config import Config
from transfusion_py.config.files import MODEL
from transfusion_py.errors import InputError
from transfusion_py.geometry.boxes import Boxes, BoxesAtStamp
from transfusion_py.offline.evaluation.result_folders import find_truth, is_folder_of_results
from transfusion_py.offline.recordings.inputs import is_data_set
from transfusion_py.offline.recordings.source import CloudSource, ReadOptions
from transfusion_py.offline.replay.perturb import Perturbation
from transfusion_py.offline.replay.selection import TimeWindow
from transfusion_py.offline.training.recipe import get_model_parameters


class Recording(NamedTuple):
    """One input, and its boxes in any form that `evaluate` takes."""

    path: Path
    truth: str
    has_teacher: bool = False  # whether `truth` is what this run's teacher found in the clouds


@dataclass(frozen=True)
class InputOptions:
    """The options for reading clouds and labels. They apply to every recording of a run."""

    parameters: Mapping[str, Any] = field(default_factory=dict)
    reading: ReadOptions = field(default_factory=ReadOptions)
    selection: TimeWindow = field(default_factory=TimeWindow)
    perturb: tuple[str, ...] = ()
    seed: int = 0
    labels: tuple[str, ...] = ()  # the values of --labels
    fov_deg: float | None = None

    @property
    def perturbation(self) -> Perturbation | None:
        """What `--perturb` does to each cloud."""
        return Perturbation(self.perturb, self.seed) if self.perturb else None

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


def list_clouds(source: CloudSource, selection: TimeWindow) -> tuple[list[BoxesAtStamp], list[int]]:
    """Return a frame without boxes for each cloud, and the numbers of the selected ones."""
    frames, selected, none = [], [], Boxes.empty()
    for number, (cloud, is_selected) in enumerate(selection.select(source.clouds())):
        frames.append(BoxesAtStamp(cloud.stamp_ns, cloud.frame_id, none, file=cloud.file))
        if is_selected:
            selected.append(number)
    return frames, selected


def choose_stride(count: int, limit: float) -> int:
    """Return the smallest stride that leaves no more than `limit` of `count` frames."""
    return max(1, math.ceil(count / max(limit, 1)))
