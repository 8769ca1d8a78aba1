"""The recordings to learn from: each one's ground truth, and how its clouds are read."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from transfusion_py.errors import InputError
from transfusion_py.geometry.boxes import Boxes, BoxesAtStamp
from transfusion_py.offline.evaluation.result_folders import find_truth, is_folder_of_results
from transfusion_py.offline.recordings.inputs import is_data_set
from transfusion_py.offline.recordings.source import CloudSource, ReadOptions
from transfusion_py.offline.replay.perturb import Perturbation
from transfusion_py.offline.replay.selection import TimeWindow


class Recording(NamedTuple):
    """One input, and its boxes in any form that `evaluate` takes."""

    path: Path
    truth: str
    has_teacher: bool = False  # which found the boxes in these very clouds


@dataclass(frozen=True)
class InputOptions:
    """The options of `detect`, which hold for every recording."""

    parameters: Mapping[str, Any] = field(default_factory=dict)
    reading: ReadOptions = field(default_factory=ReadOptions)
    selection: TimeWindow = field(default_factory=TimeWindow)
    perturb: tuple[str, ...] = ()
    seed: int = 0
    labels: tuple[str, ...] = ()

    @property
    def perturbation(self) -> Perturbation | None:
        """What `--perturb` does to each cloud."""
        return Perturbation(self.perturb, self.seed) if self.perturb else None


def with_truth(paths: Sequence[Path], truths: Sequence[str]) -> list[Recording]:
    """Give each input its `--truth`, in order. A data set may bring its own."""
    if len(truths) == 1 and is_folder_of_results(truths[0]):
        truths = [truths[0] for path in paths if not is_data_set(path)]
    if len(truths) == len(paths):
        return [Recording(p, find_truth(p, truth)) for p, truth in zip(paths, truths, strict=True)]
    unlabelled = [path for path in paths if not is_data_set(path)]
    if len(truths) != len(unlabelled):
        raise InputError(
            f"{len(unlabelled)} of the inputs need ground truth, but --truth is given {len(truths)} "
            "times. Give one for each --data, in the same order, or let a --teacher label them all."
        )
    given = dict(zip(unlabelled, truths, strict=True))
    return [Recording(path, find_truth(path, given.get(path, str(path)))) for path in paths]


def list_clouds(source: CloudSource, selection: TimeWindow) -> tuple[list[BoxesAtStamp], list[int]]:
    """A frame without boxes for each cloud, and the numbers of those that are chosen."""
    frames, chosen, none = [], [], Boxes.empty()
    for number, (cloud, is_chosen) in enumerate(selection.select(source.clouds())):
        frames.append(BoxesAtStamp(cloud.stamp_ns, cloud.frame_id, none, file=cloud.file))
        if is_chosen:
            chosen.append(number)
    return frames, chosen


def stride_for(count: int, most: float) -> int:
    """The stride that leaves no more than `most` of so many frames."""
    return max(1, math.ceil(count / max(most, 1)))
