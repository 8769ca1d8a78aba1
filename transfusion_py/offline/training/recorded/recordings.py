"""The recordings to learn from: each one's labels, and the hash of it all.

That hash, the data key, lets a checkpoint resume only with the same data. So the key of given data
must never change. To change what is hashed, begin a new version, and move this one to `legacy`.
"""

import hashlib
import json
import math
from collections.abc import Iterable, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any, NamedTuple

from transfusion_py.errors import InputError
from transfusion_py.network.files import hash_file
from transfusion_py.offline.recordings import run_record
from transfusion_py.offline.recordings.detection_sets import (
    find_truth,
    is_folder_of_results,
    split_topic,
)
from transfusion_py.offline.recordings.inputs import is_data_set, list_input_files
from transfusion_py.offline.recordings.labels import list_label_files
from transfusion_py.offline.training.options import DataOptions

KEY_PREFIX = "2:"  # the version of the data key
_HEAD_BYTES = 1 << 16

# Of these files only the size and the first bytes are hashed. A data set has too many of them to read
# them whole, and nobody corrects them by hand.
_SENSOR_SUFFIXES = (".bin", ".npy", ".pcd", ".jpg", ".jpeg", ".png")


class Recording(NamedTuple):
    """One input, and its boxes in any form that `evaluate` takes."""

    path: Path
    truth: str
    has_teacher: bool = False  # whether `truth` is what this run's teacher found in the clouds


def assign_truth(paths: Sequence[Path], truths: Sequence[str]) -> list[Recording]:
    """Pair the inputs with the `--truth` values, in order. Raises InputError if they do not pair.

    A data set needs no `--truth`, because it contains its own labels.
    """
    if len(truths) == 1 and is_folder_of_results(truths[0]):
        truths = [truths[0] for path in paths if not is_data_set(path)]
    if len(truths) == len(paths):
        return [Recording(p, find_truth(p, truth)) for p, truth in zip(paths, truths, strict=True)]
    unlabelled = [path for path in paths if not is_data_set(path)]
    if len(truths) != len(unlabelled):
        raise InputError(
            f"The inputs that bring no labels are: {', '.join(map(str, unlabelled)) or 'none'}. "
            f"--truth names: {', '.join(truths) or 'nothing'}. Give one --truth for each of those "
            "--data, in the same order."
        )
    given = dict(zip(unlabelled, truths, strict=True))
    return [Recording(path, find_truth(path, given.get(path, str(path)))) for path in paths]


def choose_stride(count: int, limit: float) -> int:
    """Return the smallest stride that leaves no more than `limit` of `count` frames."""
    return max(1, math.ceil(count / max(limit, 1)))


def compute_data_key(recordings: Sequence[Recording], options: DataOptions) -> str:
    """Hash the recordings' files, their ground truth and the options. Paths are not hashed.

    Options at their defaults are left out, so that a new option changes no earlier key.
    """
    files = []
    for recording in recordings:
        truth, topic = split_topic(recording.truth)
        inputs = [
            file for file in list_input_files(recording.path) if not _is_detection_output(file)
        ]
        own_truth = [] if truth == recording.path else list_input_files(truth)
        files.append([_hash_files(inputs), _hash_files(own_truth), topic])
    changed = find_changed_options(options)
    for name, value in changed.items():
        if isinstance(value, str) and Path(value) in options.reading.files:
            changed[name] = _hash_files([Path(value)])
    content = [changed, _hash_files(list_label_files(options.labels)), files]
    text = json.dumps(content, sort_keys=True, default=str)
    return KEY_PREFIX + hashlib.sha256(text.encode()).hexdigest()[:16]


def flatten_options(options: DataOptions) -> dict[str, Any]:
    """Return all options but the detector's parameters, by name."""
    values = asdict(options)
    del values["parameters"], values["parameter_files"]
    values["seed"] = options.seed if options.perturb else 0
    return {**values.pop("reading"), **values.pop("selection"), **values}


def find_changed_options(options: DataOptions) -> dict[str, Any]:
    """Return the options that are not at their defaults, by name."""
    defaults = flatten_options(DataOptions())
    changed = {
        name: value for name, value in flatten_options(options).items() if value != defaults[name]
    }
    return {**changed, "parameters": dict(options.parameters)}


def _is_detection_output(file: Path) -> bool:
    """Return whether a file holds detections or their run record, which may lie beside the clouds."""
    return file.name.endswith(run_record.SUFFIX) or run_record.get_record_path(file).exists()


def _hash_files(files: Iterable[Path]) -> str:
    digest = hashlib.sha256()
    for file in files:
        digest.update(fingerprint_file(file, file.suffix.lower() not in _SENSOR_SUFFIXES))
    return digest.hexdigest()


def fingerprint_file(file: Path, is_read_whole: bool) -> bytes:
    """Return the hash of a whole file, or else its size and its first bytes."""
    try:
        if is_read_whole:
            return hash_file(file).encode()
        with file.open("rb") as stream:
            return b"%d" % file.stat().st_size + stream.read(_HEAD_BYTES)
    except OSError as error:
        raise InputError(f"Cannot read {file}: {error.strerror}. Check the path.") from error
