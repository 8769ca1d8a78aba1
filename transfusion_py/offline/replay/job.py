"""The job of `detect`: detects in one input, and writes one output with its run record."""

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
from transfusion_py.offline.recordings.results import Output, open_output
from transfusion_py.offline.recordings.run_record import (
    FrameCounter,
    RunRecord,
    describe_input,
    writing_record,
)
from transfusion_py.offline.recordings.source import CloudSource
from transfusion_py.offline.replay.frames import Replay, adapt_config
from transfusion_py.offline.replay.options import InputOptions
from transfusion_py.pipeline import Pipeline

# A callback that takes the number of frames done, and their total if that is known.
Progress = Callable[[int, int | None], None]

INPUT_STATE = ("input_bytes", "input_changed_ns")  # the settings that change with the input's files


@dataclass(frozen=True)
class ReplayJob:
    """One run of `detect` on one input. It can be sent to another process.

    Check `output` with an `OutputGuard` before running the job.
    """

    inputs: tuple[Path, ...]
    output: Output
    model: str | None = None
    options: InputOptions = field(default_factory=InputOptions)
    threads: int = 0  # the number of threads to use if the parameter num_threads is 0

    def settings(self, model: Model) -> dict[str, Any]:
        """Return all that decides the output's bytes. An output with equal settings is up to date."""
        options = self.options
        settings = {
            **measure_inputs((*self.inputs, *options.reading.files), self.output.path.parent),
            **{
                name: value
                for name, value in asdict(options.reading).items()
                if value not in ((), "")
            },
            "model": model.sha256,
            "model_parameters": model.own_parameters(),
            "parameters": options.parameters,
            **asdict(options.selection),
            "perturb": options.perturb,
            "seed": options.seed,
            "storage": None if self.output.is_jsonl else self.output.storage,
            "with_input": self.output.with_input,
        }
        return dict(json.loads(json.dumps(settings, default=str)))

    def run(self, progress: Progress | None = None) -> RunRecord:
        """Do the job, and return its run record. Other kinds of job override this."""
        return run(self, progress)


def measure_inputs(inputs: tuple[Path, ...], results: Path) -> dict[str, int]:
    """Return the total size and the latest modification time of an input's files.

    If the folder `results` lies in the input, detections and run records are not counted.
    """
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
    options = job.options
    with (
        open_source(job.inputs, options.reading) as source,
        writing_record(job.output.path) as write_record,
    ):
        pipeline = load_pipeline(source, job.model, options.parameters, job.threads)
        record = RunRecord(input=describe_input(job.inputs, source.topic, options.reading))
        settings, counter = job.settings(pipeline.detector.model), FrameCounter()
        total = options.count_frames(source)
        with open_output(job.output, source, pipeline.config.message_package) as write:
            for step in Replay(pipeline, source, options.perturbation).run(options.selection):
                write(step.frame, step.cloud)
                counter.add(step.frame, step.result.timings if step.result else {})
                if pipeline.mount:
                    record["input"]["frame_id"] = step.cloud.frame_id
                if progress:
                    progress(counter.frames, total)
            record = {
                **record,
                **describe_pipeline(pipeline),
                "settings": settings,
                **counter.results(),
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
    network = _load_network(
        found, found.sha256, config.replace(num_threads=config.num_threads or threads)
    )
    config = adapt_config(source, config)
    return Pipeline(Detector(found, config, reuse_buffers=True, network=network))


@lru_cache(maxsize=1)
def _load_network(model: Model, sha256: str, config: Config) -> Network:
    """Load a network. A worker keeps it from one bag to the next, unless its hash has changed."""
    return Network(model, config)
