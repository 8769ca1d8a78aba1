"""Splits frames into training, validation and test frames.

Whole recordings are held out, or the last part of a single one. Neighbouring frames show the same
objects, so frames picked at random would only test the network's memory.
"""

from collections.abc import Sequence
from itertools import groupby
from typing import NamedTuple

from transfusion_py.errors import InputError
from transfusion_py.offline.training.recorded.store import StoredFrame

_TEST_SHARE = 0.2
_GAP_SHARE = 0.02  # This share of a single recording is left unused between two of its parts.
# This share of the frames that are not test frames is used for validation.
_VALIDATION_SHARE = 0.125
_MIN_VALIDATION_FRAMES = 5
_MIN_FRAMES_FOR_THREE_PARTS = 40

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
