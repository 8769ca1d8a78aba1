"""The recordings to learn from: each one's labels, the options for reading them, and their hash.

That hash, the data key, lets a checkpoint resume only with the same data. So the key of given data
must never change. To change what is hashed, begin a new version, and move this one to `legacy`.
"""

import hashlib
import json
import math
from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, NamedTuple

from transfusion_py.config import Config
from transfusion_py.config.files import MODEL
from transfusion_py.errors import InputError
from transfusion_py.offline.recordings.detection_sets import find_truth, is_folder_of_results
from transfusion_py.offline.recordings.inputs import is_data_set
from transfusion_py.network.files import hash_file
from transfusion_py.offline.recordings import run_record
from transfusion_py.offline.recordings.detection_sets import split_topic
from transfusion_py.offline.recordings.inputs import is_data_set, list_input_files
from transfusion_py.offline.recordings.labels import list_label_files
from transfusion_py.offline.recordings.detection_sets import find_truth, is_folder_of_results
from transfusion_py.offline.replay.options import InputOptions
from transfusion_py.offline.training.recipe import get_model_parameters

_VERSION_2 = "2:"  # the prefix of a version 2 key. Version 1 keys have no prefix
_HEAD_BYTES = 1 << 16

# Of these files only the size and the first bytes are hashed. A data set has too many of them to read
# them whole, and nobody corrects them by hand.
_SENSOR_SUFFIXES = (".bin", ".npy", ".pcd", ".jpg", ".jpeg", ".png")

_VERSION_1_TEXT_SUFFIXES = (".jsonl", ".json", ".txt", ".yaml")
_VERSION_1_OPTIONS = (
    "InputOptions(parameters={{}}, "
    "reading=Reading(topic={topic!r}, tf_topics={tf_topics!r}, columns={columns!r}), "
    "selection=Selection(start_s={start_s!r}, duration_s={duration_s!r}, stride={stride!r}), "
    "perturb={perturb!r}, seed={seed!r}, labels={labels!r})"
)


class Recording(NamedTuple):
    """One input, and its boxes in any form that `evaluate` takes."""

    path: Path
    truth: str
    has_teacher: bool = False  # whether `truth` is what this run's teacher found in the clouds


@dataclass(frozen=True)
class DataOptions(InputOptions):
    """The options for reading clouds and labels. They apply to every recording of a run."""

    labels: tuple[str, ...] = ()  # the values of --labels
    fov_deg: float | None = None

    def apply_to(self, model_config: Config) -> Config:
        """Return the user's parameters, with the classes and the grid of the network that learns."""
        given = {name: value for name, value in self.parameters.items() if name != MODEL}
        return Config(**{**given, **get_model_parameters(model_config), "preprocess_device": "cpu"})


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
            "--data, in the same order. Without any --truth, a model labels them."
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
    changed = _find_changed_options(options)
    for name, value in changed.items():
        if isinstance(value, str) and Path(value) in options.reading.files:
            changed[name] = _hash_files([Path(value)])
    content = [changed, _hash_files(list_label_files(options.labels)), files]
    text = json.dumps(content, sort_keys=True, default=str)
    return _VERSION_2 + hashlib.sha256(text.encode()).hexdigest()[:16]


def is_version_1(key: str) -> bool:
    """Return whether one of the first releases computed this key."""
    return not key.startswith(_VERSION_2)


def matches_version_1(key: str, recordings: Sequence[Recording], options: DataOptions) -> bool:
    """Return whether `key` is the one that the first releases computed for this data."""
    if not is_version_1(key):
        return False
    if any(f"{name}=" not in _VERSION_1_OPTIONS for name in _find_changed_options(options)):
        return False  # those releases did not have this option
    digest = hashlib.sha256(_VERSION_1_OPTIONS.format(**_flatten_options(options)).encode())
    digest.update(repr(sorted(options.parameters.items())).encode())
    for recording in recordings:
        truth, topic = split_topic(recording.truth)
        digest.update(repr(topic).encode())
        labels = list_label_files(options.labels)
        for file in (*list_input_files(recording.path), *list_input_files(truth), *labels):
            digest.update(_fingerprint_file(file, file.suffix.lower() in _VERSION_1_TEXT_SUFFIXES))
    return digest.hexdigest()[:16] == key


def _flatten_options(options: DataOptions) -> dict[str, Any]:
    """Return all options but the detector's parameters, by name."""
    values = asdict(options)
    del values["parameters"], values["parameter_files"]
    values["seed"] = options.seed if options.perturb else 0
    return {**values.pop("reading"), **values.pop("selection"), **values}


def _find_changed_options(options: DataOptions) -> dict[str, Any]:
    defaults = _flatten_options(DataOptions())
    changed = {
        name: value for name, value in _flatten_options(options).items() if value != defaults[name]
    }
    return {**changed, "parameters": dict(options.parameters)}


def _is_detection_output(file: Path) -> bool:
    """Return whether a file holds detections or their run record, which may lie beside the clouds."""
    return file.name.endswith(run_record.SUFFIX) or run_record.get_record_path(file).exists()


def _hash_files(files: Iterable[Path]) -> str:
    digest = hashlib.sha256()
    for file in files:
        digest.update(_fingerprint_file(file, file.suffix.lower() not in _SENSOR_SUFFIXES))
    return digest.hexdigest()


def _fingerprint_file(file: Path, is_read_whole: bool) -> bytes:
    """Return the hash of a whole file, or else its size and its first bytes."""
    try:
        if is_read_whole:
            return hash_file(file).encode()
        with file.open("rb") as stream:
            return b"%d" % file.stat().st_size + stream.read(_HEAD_BYTES)
    except OSError as error:
        raise InputError(f"Cannot read {file}: {error.strerror}. Check the path.") from error
