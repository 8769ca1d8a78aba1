"""Chooses what is held out: whole recordings, or the last stretch of a single one.

Neighbouring frames show the same objects, so scattered frames would only test the memory.
"""

from collections.abc import Sequence
from itertools import groupby
from typing import NamedTuple

from transfusion_py.errors import InputError
from transfusion_py.offline.training.recorded.store import Entry

_HELD_OUT_SHARE = 0.2
_GAP_SHARE = 0.02  # of a single recording, unused between its two parts


class Split(NamedTuple):
    """The frames to learn from, and those to judge by."""

    learnt: list[Entry]
    held_out: list[Entry]
    is_by_recording: bool

    def lack_of_objects(self) -> str | None:
        """What to tell the user if a part has none."""
        for part, words in ((self.learnt, "to learn from"), (self.held_out, "that are held out")):
            if not any(entry.objects for entry in part):
                return (
                    f"The frames {words} have no clear object of the model's classes. "
                    "Give more data, or choose another stretch with --start and --duration."
                )
        return None


def split(entries: Sequence[Entry]) -> Split:
    """A data set's scenes count as recordings."""
    if len(entries) < 2:
        raise InputError("There is only one frame, and one must be held out. Give more.")
    recordings = by_recording(entries)
    return _of_several(recordings) if len(recordings) > 1 else _of_one(recordings[0])


def by_recording(entries: Sequence[Entry]) -> list[list[Entry]]:
    """The frames of each recording or scene."""
    return [list(run) for _, run in groupby(entries, lambda entry: (entry.recording, entry.scene))]


def _of_one(entries: list[Entry]) -> Split:
    first = len(entries) - max(1, round(_HELD_OUT_SHARE * len(entries)))
    gap = int(_GAP_SHARE * len(entries))
    return Split(entries[: first - gap], entries[first:], is_by_recording=False)


def _of_several(recordings: list[list[Entry]]) -> Split:
    """The smallest that have objects are held out, and of equal ones the last."""
    wanted = _HELD_OUT_SHARE * sum(map(len, recordings))
    held: set[int] = set()
    usable = [i for i, entries in enumerate(recordings) if any(e.objects for e in entries)]
    if len(usable) < 2:
        usable = list(range(len(recordings)))
    frames = 0
    for i in sorted(usable, key=lambda i: (len(recordings[i]), -i))[:-1]:
        if held and frames + len(recordings[i]) / 2 > wanted:
            break
        held.add(i)
        frames += len(recordings[i])
    learnt = [entry for i, entries in enumerate(recordings) if i not in held for entry in entries]
    return Split(learnt, [entry for i in sorted(held) for entry in recordings[i]], True)
