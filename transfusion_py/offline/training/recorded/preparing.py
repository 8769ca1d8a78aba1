"""Turns recordings and their boxes into stored examples, by the detector's own pre-processing."""

import hashlib
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from pydantic import TypeAdapter, ValidationError

from transfusion_py.errors import InputError
from transfusion_py.network.published import hash_file
from transfusion_py.offline.evaluation.detection_sets import split_topic
from transfusion_py.offline.evaluation.labels import list_label_files
from transfusion_py.offline.recordings.atomic import replacing
from transfusion_py.offline.recordings.guard import head_of
from transfusion_py.offline.recordings.inputs import list_input_files, open_source
from transfusion_py.offline.replay.job import Progress
from transfusion_py.offline.training.recorded.recorded_samples import RecordingPass, student_config
from transfusion_py.offline.training.recorded.recordings import (
    InputOptions,
    Recording,
)
from transfusion_py.offline.training.recorded.store import Entry, Store
from transfusion_py.offline.training.recorded.survey import Survey

_SURVEY_FILE = "survey.json"
_SURVEY = TypeAdapter(Survey)


def data_key(recordings: Sequence[Recording], options: InputOptions) -> str:
    """A hash of all that decides the examples. Moving or copying the files does not change it."""
    seed = options.seed if options.perturb else 0
    digest = hashlib.sha256(repr(replace(options, seed=seed, parameters={})).encode())
    digest.update(repr(sorted(options.parameters.items())).encode())
    for recording in recordings:
        truth, topic = split_topic(recording.truth)
        digest.update(repr(topic).encode())
        for file in (
            *list_input_files(recording.path),
            *list_input_files(truth),
            *list_label_files(options.labels),
        ):
            digest.update(_fingerprint(file))
    return digest.hexdigest()[:16]


def _fingerprint(file: Path) -> bytes:
    """Text is hashed whole. Clouds are too large for that, and nobody corrects them by hand."""
    try:
        if file.suffix.lower() in (".jsonl", ".json", ".txt", ".yaml"):
            return hash_file(file).encode()
        return b"%d" % file.stat().st_size + head_of(file)
    except OSError as error:
        raise InputError(f"Cannot read {file}: {error.strerror}. Check the path.") from error


def prepare(
    recordings: Sequence[Recording],
    options: InputOptions,
    folder: Path,
    most: int,
    progress: Progress,
) -> Survey:
    """Fill the folder with at most so many examples, unless an earlier run has."""
    key = data_key(recordings, options)
    with suppress(OSError, ValidationError):
        if (earlier := _SURVEY.validate_json((folder / _SURVEY_FILE).read_bytes())).key == key:
            return earlier
    found = Survey(key, [], [], student_config(options).pillar_sampling)
    with replacing(folder) as partial:
        partial.mkdir()
        for number, recording in enumerate(recordings):
            with open_source([recording.path], options.reading) as source:
                one = RecordingPass(recording, source, options)
                for cloud, example in one.examples(most // len(recordings), progress):
                    place, objects = len(found.entries), len(example.truth)
                    Store(partial).save(place, example)
                    found.entries.append(
                        Entry(place, number, cloud.sequence, cloud.stamp_ns, objects)
                    )
            found.recordings.append(one.findings)
        (partial / _SURVEY_FILE).write_bytes(_SURVEY.dump_json(found))
    return found
