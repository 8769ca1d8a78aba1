"""Reads a recording's labels, and marks each frame with who made its boxes."""

from collections.abc import Sequence
from dataclasses import replace

from transfusion_py.geometry.boxes import Label
from transfusion_py.offline.recordings.detection_sets import DetectionSet, read_detection_set
from transfusion_py.offline.recordings.labels import LabelTable
from transfusion_py.offline.training.recorded.recordings import Recording


def read_truth(recording: Recording, label_overrides: Sequence[str]) -> DetectionSet:
    """Read the labels, and set `labelled_by` in every frame that was stored without it."""
    table = LabelTable(label_overrides)
    # A box of an unknown class is kept, because it must not count as background.
    truth = read_detection_set(recording.truth, lambda name: table(name) or Label.UNKNOWN)
    table.warn_of_unknown_names(truth.name)
    truth.frames = [
        replace(
            frame, labelled_by=frame.labelled_by or ("model" if recording.has_teacher else labeller)
        )
        for frame, labeller in zip(truth.frames, truth.find_labellers(), strict=True)
    ]
    return truth
