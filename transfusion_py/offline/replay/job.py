"""One input to one output, with its run record."""

import json
from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass, field
from functools import lru_cache
from pathlib import Path
from typing import Any

from transfusion_py.config import Config
from transfusion_py.detector import Detector
from transfusion_py.network.models import Model, resolve_model
from transfusion_py.network.network import Network
from transfusion_py.offline.recordings.inputs import list_input_files, open_source
from transfusion_py.offline.recordings.outputs import Output, open_output
from transfusion_py.offline.recordings.run_record import (
    FrameCounter,
    RunRecord,
    input_of,
    writing_record,
)
from transfusion_py.offline.recordings.source import CloudSource, ReadOptions
from transfusion_py.offline.replay.feed import adapt_config
from transfusion_py.offline.replay.perturb import Perturbation
from transfusion_py.offline.replay.selection import TimeWindow
from transfusion_py.offline.replay.steps import Replay
from transfusion_py.pipeline import Pipeline

# Told the frames done, and how many there will be if that is known.
Progress = Callable[[int, int | None], None]

INPUT_STATE = ("input_bytes", "input_changed_ns")  # the settings that change with the input's files


@dataclass(frozen=True)
class ReplayJob:
    """All that a worker needs to know. Its output has been checked."""

    inputs: tuple[Path, ...]
    output: Output
    model: str | None = None
    parameters: Mapping[str, Any] = field(default_factory=dict)
    reading: ReadOptions = field(default_factory=ReadOptions)
    selection: TimeWindow = field(default_factory=TimeWindow)
    perturb: tuple[str, ...] = ()
    seed: int = 0
    threads: int = 0  # its share of the cores, if num_threads does not say

    def settings(self, model: Model) -> dict[str, Any]:
        """What decides the output's bytes. An output made with the same needs no second run."""
        settings = {
            **input_state((*self.inputs, *self.reading.files), self.output.path.parent),
            **{
                name: value for name, value in asdict(self.reading).items() if value not in ((), "")
            },
            "model": model.sha256,
            "model_parameters": model.own_parameters(),
            "parameters": self.parameters,
            **asdict(self.selection),
            "perturb": self.perturb,
            "seed": self.seed,
            "storage": None if self.output.is_jsonl else self.output.storage,
            "with_input": self.output.with_input,
        }
        return dict(json.loads(json.dumps(settings, default=str)))

    def run(self, progress: Progress | None = None) -> RunRecord:
        """Do the job, and return its run record. Other kinds of job override this."""
        return run(self, progress)


def input_state(inputs: tuple[Path, ...], results: Path) -> dict[str, int]:
    """The size and age of an input's files, without any results that were put among them."""
    files = [file for path in inputs for file in list_input_files(path) if file.exists()]
    if any(results.is_relative_to(path.resolve()) for path in inputs):
        files = [file for file in files if not file.name.endswith((".jsonl", ".run.json"))]
    stats = [file.stat() for file in files]
    values = (
        sum(stat.st_size for stat in stats),
        max((stat.st_mtime_ns for stat in stats), default=0),
    )
    return dict(zip(INPUT_STATE, values, strict=True))


def run(job: ReplayJob, progress: Progress | None = None) -> RunRecord:
    """Detect, write the output and its record, and return the record."""
    perturbation = Perturbation(job.perturb, job.seed) if job.perturb else None
    with (
        open_source(job.inputs, job.reading) as source,
        writing_record(job.output.path) as write_record,
    ):
        pipeline = load_pipeline(source, job.model, job.parameters, job.threads)
        record = RunRecord(input=input_of(job.inputs, source.topic, job.reading))
        settings, tally = job.settings(pipeline.detector.model), FrameCounter()
        total = source.count if job.selection == TimeWindow() else None
        with open_output(job.output, source, pipeline.config.message_package) as write:
            for step in Replay(pipeline, source, perturbation).run(job.selection):
                write(step.frame, step.cloud)
                tally.add(step.frame, step.result.timings if step.result else {})
                if pipeline.mount:
                    record["input"]["frame_id"] = step.cloud.frame_id
                if progress:
                    progress(tally.frames, total)
            record = {
                **record,
                **describe_pipeline(pipeline),
                "settings": settings,
                **tally.results(),
            }
            return write_record(record)


def describe_pipeline(pipeline: Pipeline) -> RunRecord:
    """Return the part of a run record that names the model and the parameters."""
    detector = pipeline.detector
    rewrites = list(detector.network.session.graph.rewrites)
    return {
        "model": {
            "name": detector.model.name,
            "sha256": detector.model.sha256,
            "rewrites": rewrites,
        },
        "provider": detector.network.provider,
        "parameters": {**pipeline.config.as_dict(), "mount": pipeline.mount},
    }


def load_pipeline(
    source: CloudSource, model: str | None, given: Mapping[str, Any], threads: int = 0
) -> Pipeline:
    """Load a model into a new pipeline, with the parameters that the source needs."""
    found, config = resolve_model(model, given)
    network = _loaded(
        found, found.sha256, config.replace(num_threads=config.num_threads or threads)
    )
    config = adapt_config(source, config)
    return Pipeline(Detector(found, config, reuse_buffers=True, network=network))


@lru_cache(maxsize=1)
def _loaded(model: Model, sha256: str, config: Config) -> Network:
    """A worker keeps its network from one bag to the next, unless the file has changed."""
    return Network(model, config)
