"""Keeps prepared examples on disk, and streams them to the training."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from random import Random

import numpy as np

from transfusion_py.geometry.boxes import Boxes
from transfusion_py.offline.training.examples import Example, ExampleSource
from transfusion_py.offline.training.recorded.labelled_area import LabelledArea


@dataclass(frozen=True, order=True)
class StoredFrame:
    """The description of one example on disk."""

    number: int  # The example's file is named after this number.
    recording: int  # an index into the run's recordings
    scene: str | None  # The scene's name, if a data set has several.
    stamp_ns: int
    objects: int  # The number of boxes to learn.
    is_model_labelled: bool = False
    file: str | None = None  # The cloud's file, unless the cloud is from a bag.


@dataclass(frozen=True)
class ExampleStore:
    """A folder with one file per example. `areas` and `pillar_sampling` are only used to load."""

    folder: Path
    areas: Sequence[LabelledArea] = ()  # one for each recording
    pillar_sampling: str = "first"

    def save(self, frame: StoredFrame, example: Example) -> None:
        """Write one example."""
        np.savez(
            self._get_path(frame),
            rows=example.rows,
            geometry=example.truth.geometry,
            labels=example.truth.labels,
            scores=example.truth.scores,
            doubtful=example.doubtful.geometry,
        )

    def load(self, frame: StoredFrame) -> Example:
        """Read one example."""
        with np.load(self._get_path(frame)) as file:
            scores = file.get("scores", 1.0)  # Release 12215c1 stored none.
            truth = Boxes.from_arrays(file["geometry"], file["labels"], scores)
            doubtful = Boxes.from_arrays(file["doubtful"], np.zeros(len(file["doubtful"])))
            area = self.areas[frame.recording]
            return Example(file["rows"], truth, doubtful, area, self.pillar_sampling)

    def stream(self, frames: Sequence[StoredFrame]) -> Iterator[Example]:
        """Read these examples, one at a time."""
        return map(self.load, frames)

    def holds(self, frames: Sequence[StoredFrame]) -> bool:
        """Return whether all these examples have their files."""
        return all(self._get_path(frame).is_file() for frame in frames)

    def _get_path(self, frame: StoredFrame) -> Path:
        return self.folder / f"{frame.number}.npz"


@dataclass(frozen=True)
class RecordedExamples:
    """An `ExampleSource` that draws stored frames at random, and mixes in simulated streets."""

    store: ExampleStore
    frames: Sequence[StoredFrame]
    examples_per_call: int
    simulated: ExampleSource  # so that classes which the recordings lack are not forgotten
    simulated_share: float

    def __call__(self, name: str) -> list[Example]:
        choice = Random(f"recorded {name}")
        if choice.random() < self.simulated_share:
            return self.simulated(name)
        frames = choice.choices(self.frames, k=self.examples_per_call)
        return [
            _augment(self.store.load(frame), choice, is_strong=frame.is_model_labelled)
            for frame in frames
        ]


def _augment(example: Example, choice: Random, *, is_strong: bool) -> Example:
    """Augment an example. A model-labelled one needs `is_strong`, or it would teach little."""
    steps = [
        f"dropout:{choice.choice([0, 0, 0.1, 0.3])}",
        "flip:0.5",
        f"rotate:{choice.choice([12, 45 if is_strong else 12, 180])},0.8",
        f"scale:{0.08 if is_strong else 0.05}",
        "shift:0.5,0.1",
    ]
    if is_strong:
        steps.append(f"jitter:{choice.choice([0, 0.015, 0.03])}")
    return example.augmented(steps, choice.getrandbits(64))
