"""Reads and writes the list of training frames in a model folder.

`train` writes the list. `evaluate` reads it to warn when a model is scored on its training data.
"""

import json
import logging
import zlib
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from transfusion_py.errors import ModelError
from transfusion_py.network.files import replacing
from transfusion_py.network.models import Model
from transfusion_py.offline.evaluation.pairing import Pair
from transfusion_py.offline.recordings.detection_sets import DetectionSet, split_topic
from transfusion_py.offline.recordings.files import walk_files
from transfusion_py.offline.recordings.frame_matcher import strip_file_name
from transfusion_py.offline.recordings.run_record import get_recorded_input

log = logging.getLogger(__name__)

LEARNT_FRAMES_FILE = "learnt_frames.json"
FORMAT_VERSION = 1

_EARLIEST_CLOCK_NS = 10**18  # the year 2001
_SAMPLE_BYTES = 1 << 16


class LearntRecording(NamedTuple):
    """One recording of a training run, and the frames of it that the model was trained on.

    Attributes:
        truth: The path of the ground truth, as the user gave it.
        frames: Each frame's stamp in nanoseconds, and its file name.
        checksum: Identifies the recording after it was moved. If None, it is computed on writing.
    """

    path: Path
    truth: str
    frames: Sequence[tuple[int, str | None]]
    checksum: int | None = None


def write_learnt_frames(folder: Path, recordings: Iterable[LearntRecording]) -> None:
    """Write the list into a model folder."""
    stored = [
        {
            "path": str(recording.path.resolve()),
            "truth": str(split_topic(recording.truth)[0].resolve()),
            "checksum": recording.checksum or _compute_checksum([recording.path]),
            "frames": [[int(stamp_ns), file] for stamp_ns, file in recording.frames],
        }
        for recording in recordings
    ]
    with replacing(folder / LEARNT_FRAMES_FILE) as partial:
        partial.write_text(json.dumps({"format_version": FORMAT_VERSION, "recordings": stored}))


def read_learnt_frames(folder: Path) -> list[LearntRecording]:
    """Read a model folder's list. It is empty if there is none, or if the file is damaged."""
    path = folder / LEARNT_FRAMES_FILE
    if not path.is_file():
        return []
    try:
        return [
            LearntRecording(
                Path(stored["path"]),
                str(stored["truth"]),
                [(int(stamp_ns), file and str(file)) for stamp_ns, file in stored["frames"]],
                int(stored["checksum"]),
            )
            for stored in json.loads(path.read_bytes())["recordings"]
        ]
    except (OSError, ValueError, LookupError, TypeError, OverflowError):
        log.warning("%s is damaged, so the frames that this model learnt from are unknown.", path)
        return []


def count_learnt_frames(pairs: Sequence[Pair]) -> int:
    """Count the pairs of one recording whose frame the detecting model has learnt from.

    Cloud files and simulated drives all have the same stamps, so a frame counts only if its
    recording or its ground truth is the one of the training, or if its stamp is that of a real
    clock.
    """
    detections, truth = pairs[0].sets
    if not (recordings := _read_training_recordings(detections)):
        return 0
    inputs, _ = get_recorded_input(detections.record)
    paths = {path.resolve() for path in (*inputs, split_topic(truth.name)[0])}
    checksum, keys = _compute_checksum(inputs), set[int | str]()
    for recording in recordings:
        is_same = (
            bool(paths & {recording.path, Path(recording.truth)})
            or recording.checksum == checksum > 0
        )
        for stamp_ns, file in recording.frames:
            if is_same:
                keys.add(strip_file_name(file) if file else stamp_ns)
            if stamp_ns > _EARLIEST_CLOCK_NS and stamp_ns % 10**6:  # made-up stamps are round
                keys.add(stamp_ns)
    return sum(
        frame.stamp_ns in keys or strip_file_name(frame.file or "") in keys for frame, *_ in pairs
    )


def _read_training_recordings(detections: DetectionSet) -> list[LearntRecording]:
    """Read the list of the model that made the detections. Empty if that model was replaced."""
    onnx_path = Path(str(detections.record.get("parameters", {}).get("onnx_path", "")))
    with suppress(OSError, ValueError, ModelError):
        recordings = read_learnt_frames(onnx_path.parent) if onnx_path.name else []
        sha256 = detections.record.get("model", {}).get("sha256")
        if recordings and (not sha256 or sha256 == Model("", onnx_path).sha256):
            return recordings
    return []


def _compute_checksum(paths: Iterable[Path]) -> int:
    """Return a quick checksum of these files and folders, or 0 if they cannot be read.

    It covers their total size, and a sample from the middle of the largest file.
    """
    try:
        files = [file for path in paths for file in (walk_files(path) if path.is_dir() else [path])]
        sizes = {file: file.stat().st_size for file in sorted(files)}
        largest = max(sizes, key=sizes.__getitem__)
        with largest.open("rb") as content:
            content.seek(sizes[largest] // 2)
            return zlib.crc32(content.read(_SAMPLE_BYTES) + str(sum(sizes.values())).encode())
    except (OSError, ValueError):
        return 0
