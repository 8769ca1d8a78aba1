"""Keeps prepared examples on disk, splits them by their use, and streams them to the training.

Whole recordings are held out, or the last part of a single one. Neighbouring frames show the same
objects, so frames picked at random would only test the network's memory.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path
from random import Random
from typing import NamedTuple

import numpy as np

from transfusion_py.errors import InputError
from transfusion_py.geometry.boxes import Boxes
from transfusion_py.offline.training.examples import Example, ExampleSource
from transfusion_py.offline.training.recorded.labels import LabelledArea

_TEST_SHARE = 0.2
_GAP_SHARE = 0.02  # This share of a single recording is left unused between two of its parts.
# This share of the frames that are not test frames is used for validation.
_VALIDATION_SHARE = 0.125
_MIN_VALIDATION_FRAMES = 5
_MIN_FRAMES_FOR_THREE_PARTS = 40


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
            doubtful=example.ignored.geometry,
            is_marked=example.ignored.doubtful,
        )

    def load(self, frame: StoredFrame) -> Example:
        """Read one example."""
        with np.load(self._get_path(frame)) as file:
            scores = file.get("scores", 1.0)  # Format 2 stored none.
            truth = Boxes.from_arrays(file["geometry"], file["labels"], scores)
            geometry, is_marked = file["doubtful"], file.get("is_marked", True)
            ignored = Boxes.from_arrays(geometry, np.zeros(len(geometry)), doubtful=is_marked)
            area = self.areas[frame.recording]
            return Example(file["rows"], truth, ignored, area, self.pillar_sampling)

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


Frames = list[StoredFrame]


class Split(NamedTuple):
    """The frames of a run, by their use."""

    training: Frames
    # These choose the checkpoint and tune the scores. They may be the test frames.
    validation: Frames
    test: Frames  # These give the final table.
    is_by_recording: bool  # whether the test frames are whole recordings or scenes

    @property
    def has_own_validation(self) -> bool:
        """Whether the test frames take no part in choosing the model."""
        return self.validation != self.test

    @property
    def validates_on_ground_truth(self) -> bool:
        """Whether no validation frame is model-labelled."""
        return not any(frame.is_model_labelled for frame in self.validation)


def split_frames(frames: Sequence[StoredFrame], own_validation: bool = True) -> Split:
    """Split the frames. Raises InputError if there is only one.

    If some frames are ground truth and others model-labelled, only ground truth is held out.
    Validation has frames of its own if there is enough ground truth and `own_validation` is set.
    """
    if len(frames) < 2:
        raise InputError("There is only one frame, and one must be held out. Give more.")
    truth = [frame for frame in frames if not frame.is_model_labelled]
    candidates = truth if sum(frame.objects > 0 for frame in truth) >= 2 else list(frames)
    is_by_recording = len(group_by_recording(candidates)) > 1
    if is_by_recording:
        rest, test = _hold_out_recordings(candidates, _TEST_SHARE)
    else:
        rest, test = _hold_out_last_frames(candidates, round(_TEST_SHARE * len(candidates)))
    validation = test
    if own_validation and len(truth) >= _MIN_FRAMES_FOR_THREE_PARTS:
        parts = _hold_out_validation(rest)
        if all(any(frame.objects for frame in part) for part in parts):
            rest, validation = parts
    if len(candidates) < len(frames):
        model_labelled = [frame for frame in frames if frame.is_model_labelled]
        rest = sorted(rest + _drop_neighbours(model_labelled, (validation, test), frames))
    return Split(rest, validation, test, is_by_recording)


def group_by_recording(frames: Sequence[StoredFrame]) -> list[Frames]:
    """Return the frames of each recording. Each scene of a data set counts as a recording."""
    return [list(run) for _, run in groupby(frames, lambda frame: (frame.recording, frame.scene))]


def _hold_out_validation(frames: Frames) -> tuple[Frames, Frames]:
    wanted = max(round(_VALIDATION_SHARE * len(frames)), _MIN_VALIDATION_FRAMES)
    rest, held_out = _hold_out_recordings(frames, wanted / len(frames))
    if _MIN_VALIDATION_FRAMES <= len(held_out) <= 2 * wanted:
        return rest, held_out
    return _hold_out_last_frames(frames, wanted)


def _hold_out_last_frames(frames: Frames, count: int) -> tuple[Frames, Frames]:
    first, gap = max(len(frames) - max(count, 1), 0), int(_GAP_SHARE * len(frames))
    return frames[: max(first - gap, 0)], frames[first:]


def _hold_out_recordings(frames: Frames, share: float) -> tuple[Frames, Frames]:
    """Hold out the smallest recordings that have objects. Among equal sizes, take the last."""
    recordings = group_by_recording(frames)
    usable = [i for i, part in enumerate(recordings) if any(frame.objects for frame in part)]
    if len(usable) < 2:
        usable = list(range(len(recordings)))
    held: set[int] = set()
    count = 0
    for i in sorted(usable, key=lambda i: (len(recordings[i]), -i))[:-1]:
        if held and count + len(recordings[i]) / 2 > share * len(frames):
            break
        held.add(i)
        count += len(recordings[i])
    rest = [frame for i, part in enumerate(recordings) if i not in held for frame in part]
    return rest, [frame for i in sorted(held) for frame in recordings[i]]


def _drop_neighbours(
    frames: Frames, held_out: Sequence[Frames], all_frames: Sequence[StoredFrame]
) -> Frames:
    """Return the frames that lie neither between nor right beside held-out frames."""
    gap = max(int(_GAP_SHARE * len(all_frames)), 1)
    segments = [segment for part in held_out for segment in group_by_recording(part)]

    def is_near(frame: StoredFrame, segment: Frames) -> bool:
        first, last = segment[0], segment[-1]
        is_same_recording = (frame.recording, frame.scene) == (first.recording, first.scene)
        return is_same_recording and first.number - gap <= frame.number <= last.number + gap

    return [frame for frame in frames if not any(is_near(frame, segment) for segment in segments)]
