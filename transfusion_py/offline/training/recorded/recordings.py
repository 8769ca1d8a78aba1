"""The recordings to learn from: each one's labels, and the hash of it all.

That hash, the data key, lets a checkpoint resume only with the same data. So the key of given data
must never change. To change what is hashed, begin a new version, and move this one to `legacy`.
"""

import math
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any, NamedTuple

from transfusion_py.errors import InputError
from transfusion_py.offline.recordings.detection_sets import (
    find_truth,
    is_folder_of_results,
    split_topic,
)
from transfusion_py.offline.recordings.inputs import (
    fingerprint_input,
    is_data_set,
)
from transfusion_py.offline.recordings.labels import list_label_files
from transfusion_py.offline.recordings.run_record import hash_values
from transfusion_py.offline.training.options import DataOptions

KEY_PREFIX = "3:"  # the version of the data key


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
    """Hash the contents of the recordings and of their ground truth, and the options.

    Options at their defaults are left out, so that a new option changes no earlier key.
    """
    contents = []
    for recording in recordings:
        truth, topic = split_topic(recording.truth)
        paths = [recording.path, truth, *options.reading.files, *list_label_files(options.labels)]
        fingerprint = fingerprint_input(paths)
        contents.append([fingerprint.clouds, fingerprint.texts, topic])
    files = list(map(str, options.reading.files))
    changed = {
        name: value for name, value in find_changed_options(options).items() if value not in files
    }
    return KEY_PREFIX + hash_values([changed, contents])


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
