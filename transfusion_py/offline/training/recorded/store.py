"""Keeps prepared examples on disk, and streams them to the training."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from random import Random

import numpy as np

from transfusion_py.geometry.boxes import Boxes
from transfusion_py.offline.training.examples import Example, ExampleSource
from transfusion_py.offline.training.recorded.view import View


@dataclass(frozen=True)
class Entry:
    """One stored frame."""

    number: int  # of its file
    recording: int
    scene: str | None  # of a data set that has several
    stamp_ns: int
    objects: int


@dataclass(frozen=True)
class Store:
    """A folder of frames, and what those of each recording share."""

    folder: Path
    views: Sequence[View] = ()
    pillar_sampling: str = "first"

    def save(self, number: int, example: Example) -> None:
        """Write one frame."""
        truth, doubtful = example.truth, example.doubtful
        arrays = {"geometry": truth.geometry, "labels": truth.labels, "doubtful": doubtful.geometry}
        np.savez(self.folder / f"{number}.npz", rows=example.rows, **arrays)  # type: ignore[arg-type]

    def load(self, entry: Entry) -> Example:
        """Read one frame."""
        with np.load(self.folder / f"{entry.number}.npz") as file:
            truth = Boxes.from_arrays(file["geometry"], file["labels"])
            doubtful = Boxes.from_arrays(file["doubtful"], np.zeros(len(file["doubtful"])))
            view = self.views[entry.recording]
            return Example(file["rows"], truth, doubtful, view, self.pillar_sampling)

    def stream(self, entries: Sequence[Entry]) -> Iterator[Example]:
        """Read these frames, one at a time."""
        return map(self.load, entries)


@dataclass(frozen=True)
class RecordedExamples:
    """An `ExampleSource` of stored frames, with simulated streets among them."""

    store: Store
    entries: Sequence[Entry]
    per_name: int
    simulated: ExampleSource  # so that classes which the recordings lack are not forgotten
    simulated_share: float

    def __call__(self, name: str) -> list[Example]:
        choice = Random(f"recorded {name}")
        if choice.random() < self.simulated_share:
            return self.simulated(name)
        entries = choice.choices(self.entries, k=self.per_name)
        return [_augmented(example, choice) for example in self.store.stream(entries)]


def _augmented(example: Example, choice: Random) -> Example:
    steps = [
        f"dropout:{choice.choice([0, 0, 0.1, 0.3])}",
        "flip:0.5",
        f"rotate:{choice.choice([12, 12, 180])},0.8",
        "scale:0.05",
        "shift:0.5,0.1",
    ]
    return example.augmented(steps, choice.getrandbits(64))
