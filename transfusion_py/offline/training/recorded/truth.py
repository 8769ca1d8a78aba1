"""Reads a recording's labels, and finds the cloud that each frame of them belongs to."""

from collections.abc import Sequence
from dataclasses import replace

from transfusion_py.errors import InputError
from transfusion_py.geometry.boxes import BoxesAtStamp, Label
from transfusion_py.offline.evaluation.detection_sets import DetectionSet, read_detection_set
from transfusion_py.offline.evaluation.frame_matcher import FrameMatcher, check_stamps
from transfusion_py.offline.evaluation.labels import LabelTable
from transfusion_py.offline.training.recorded.recordings import Recording


def read_truth(recording: Recording, label_overrides: Sequence[str]) -> DetectionSet:
    """Read the labels, and set `labelled_by` in every frame that was stored without it."""
    table = LabelTable(label_overrides)
    # A box of a class that is not learnt is kept, because it is still no background.
    truth = read_detection_set(recording.truth, lambda name: table(name) or Label.UNKNOWN)
    table.warn_of_unknown_names(truth.name)
    truth.frames = [
        replace(
            frame, labelled_by=frame.labelled_by or ("model" if recording.has_teacher else labeller)
        )
        for frame, labeller in zip(truth.frames, truth.find_labellers(), strict=True)
    ]
    return truth


def pair_with_clouds(
    truth: DetectionSet, clouds: list[BoxesAtStamp], selected: Sequence[int], name: str
) -> dict[int, BoxesAtStamp]:
    """Return the labels of the selected clouds, by cloud number. Raises InputError if none has any.

    A frame that a detector skipped counts as unlabelled. `name` is the recording's, for the error.
    """
    check_stamps(truth, DetectionSet(name, clouds))
    find_cloud, nearest = FrameMatcher(clouds), dict[int, BoxesAtStamp]()
    for frame in truth.frames:
        if frame.status == "ok" and (number := find_cloud(frame.stamp_ns, frame.file)) is not None:
            stamp_ns, rival = clouds[number].stamp_ns, nearest.get(number)
            if rival is None or abs(frame.stamp_ns - stamp_ns) < abs(rival.stamp_ns - stamp_ns):
                nearest[number] = frame
    labels = {number: nearest[number] for number in selected if number in nearest}
    if not labels:
        recording = DetectionSet(name, [clouds[number] for number in selected])
        raise InputError(
            f"No frame of {truth.name} pairs with a cloud, by file name or within 75 ms: "
            f"{recording.span}, and {truth.span}. Are they of the same recording?"
        )
    return labels
