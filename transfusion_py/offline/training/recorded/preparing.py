"""Turns recordings and their boxes into stored examples, by the detector's own pre-processing."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from pydantic import TypeAdapter, ValidationError

from transfusion_py.offline.recordings.atomic import replacing
from transfusion_py.offline.recordings.inputs import open_source
from transfusion_py.offline.replay.job import Progress
from transfusion_py.offline.training.recorded.data_key import compute_data_key
from transfusion_py.offline.training.recorded.recorded_samples import RecordingPass, student_config
from transfusion_py.offline.training.recorded.recordings import (
    InputOptions,
    Recording,
)
from transfusion_py.offline.training.recorded.store import Entry, Store
from transfusion_py.offline.training.recorded.survey import Survey

_SURVEY_FILE = "survey.json"
_SURVEY = TypeAdapter(Survey)


def prepare(
    recordings: Sequence[Recording],
    options: InputOptions,
    folder: Path,
    most: int,
    progress: Progress,
) -> Survey:
    """Fill the folder with at most so many examples, unless an earlier run has."""
    key = compute_data_key(recordings, options)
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
