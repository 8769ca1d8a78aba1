"""Reads and writes the list of training frames in a model folder.

`train` writes the list. `evaluate` reads it to warn when a model is scored on its training data.
"""

import json
import logging
import zlib
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import msgspec

from transfusion_py.errors import InputError, ModelError
from transfusion_py.network.files import replacing
from transfusion_py.network.models import Model
from transfusion_py.offline.evaluation.pairing import Pair
from transfusion_py.offline.recordings.detection_sets import DetectionSet, split_topic
from transfusion_py.offline.recordings.files import walk_files
from transfusion_py.offline.recordings.frame_matcher import strip_file_name
from transfusion_py.offline.recordings.inputs import fingerprint_input
from transfusion_py.offline.recordings.run_record import get_recorded_input

log = logging.getLogger(__name__)

LEARNT_FRAMES_FILE = "learnt_frames.json"
FORMAT_VERSION = 1

_EARLIEST_CLOCK_NS = 10**18  # the year 2001


class LearntRecording(msgspec.Struct):
    """One recording of a training run, and the frames of it that the model was trained on."""

    path: str
    truth: str  # the path of the ground truth
    frames: Sequence[tuple[int, str | None]]  # each one's stamp in nanoseconds, and its file name
    clouds: str = ""  # that part of its `Fingerprint`, by which it is known after it was moved
    checksum: int = 0  # a list of 0.1 has this instead

    @classmethod
    def describe(
        cls, path: Path, truth: str, frames: Sequence[tuple[int, str | None]]
    ) -> "LearntRecording":
        """Describe a recording and its ground truth, as the user has named them."""
        truth = str(split_topic(truth)[0].resolve())
        return cls(str(path.resolve()), truth, frames, fingerprint_input([path]).clouds)


def write_learnt_frames(folder: Path, recordings: Sequence[LearntRecording]) -> None:
    """Write the list into a model folder."""
    content = {"format_version": FORMAT_VERSION, "recordings": msgspec.to_builtins(recordings)}
    with replacing(folder / LEARNT_FRAMES_FILE) as partial:
        partial.write_text(json.dumps(content))


def read_learnt_frames(folder: Path) -> list[LearntRecording]:
    """Read a model folder's list. It is empty if there is none, or if the file is damaged."""
    path = folder / LEARNT_FRAMES_FILE
    if not path.is_file():
        return []
    try:
        return msgspec.convert(json.loads(path.read_bytes())["recordings"], list[LearntRecording])
    except (OSError, ValueError, LookupError, TypeError, msgspec.ValidationError):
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
    paths = {str(path.resolve()) for path in (*inputs, split_topic(truth.name)[0])}
    fingerprint, keys = detections.record["input"].get("fingerprint", ""), set[int | str]()
    checksum = any(recording.checksum for recording in recordings) and _compute_checksum(inputs)
    for recording in recordings:
        is_same = (
            paths & {recording.path, recording.truth}
            or f":{recording.clouds}:" in fingerprint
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


def _compute_checksum(paths: Sequence[Path]) -> int:
    """Return 0.1's checksum: of the largest file's middle, and the total size. 0 if unreadable."""
    with suppress(OSError, ValueError, InputError):
        files = [file for path in paths for file in (walk_files(path) if path.is_dir() else [path])]
        sizes = {file: file.stat().st_size for file in sorted(files)}
        with (largest := max(sizes, key=sizes.__getitem__)).open("rb") as content:
            content.seek(sizes[largest] // 2)
            return zlib.crc32(content.read(1 << 16) + b"%d" % sum(sizes.values()))
    return 0
