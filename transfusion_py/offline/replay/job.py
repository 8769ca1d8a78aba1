"""One input to one output, with its run record."""

import json
from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass, field
from functools import lru_cache
from pathlib import Path
from typing import Any

from transfusion_py.config import Config
from transfusion_py.detector import Detector, resolve
from transfusion_py.errors import InputError
from transfusion_py.network.models import Model
from transfusion_py.offline.recordings.folders import files_in
from transfusion_py.offline.recordings.inputs import open_source
from transfusion_py.offline.recordings.outputs import Output, open_output
from transfusion_py.offline.recordings.run_record import RunRecord, Tally, input_of, writing_record
from transfusion_py.offline.replay.frames import Replay, Selection
from transfusion_py.offline.replay.perturb import Chain

# Told the frames done, and how many there will be if that is known.
Progress = Callable[[int, int | None], None]


@dataclass(frozen=True)
class Job:
    """All that a worker needs to know."""

    inputs: tuple[Path, ...]
    output: Output
    model: str | None = None
    parameters: Mapping[str, Any] = field(default_factory=dict)
    topic: str | None = None
    selection: Selection = field(default_factory=Selection)
    perturb: tuple[str, ...] = ()
    seed: int = 0
    threads: int | None = None

    def settings(self, model: Model) -> dict[str, Any]:
        """What decides the output's bytes. An output made with the same needs no second run."""
        files = [
            file for path in self.inputs for file in (files_in(path) if path.is_dir() else [path])
        ]
        sizes = [file.stat() for file in files if file.exists()]
        settings = {
            "input_bytes": sum(stat.st_size for stat in sizes),
            "input_changed_ns": max((stat.st_mtime_ns for stat in sizes), default=0),
            "topic": self.topic,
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


def run(job: Job, progress: Progress | None = None) -> RunRecord:
    """Detect, write the output and its record, and return the record."""
    job.output.check(job.inputs)
    perturbation = Chain(job.perturb, job.seed) if job.perturb else None
    with open_source(job.inputs, job.topic) as source:
        detector = detector_for(source.parameters, job.model, job.parameters, job.threads)
        steps = Replay(detector, source, perturbation).steps(job.selection)
        total = source.count if job.selection == Selection() else None
        tally, refused, first_refusal = Tally(), 0, ""
        with (
            writing_record(job.output.path) as write_record,
            open_output(job.output, source, detector.config.message_package) as write,
        ):
            for step in steps:
                write(step.frame, step.cloud)
                tally.add(step.frame, step.result.timings if step.result else {})
                if step.error and step.frame.status != "dropped":
                    refused, first_refusal = refused + 1, first_refusal or str(step.error)
                if progress:
                    progress(tally.frames, total)
            if refused == tally.frames:
                raise InputError("Every frame was refused. " * (refused > 1) + first_refusal)
            origin = {
                "input": input_of(job.inputs, source.topic),
                "model": {"name": detector.model.name, "sha256": detector.model.sha256},
                "provider": detector.network.provider,
                "parameters": detector.config.as_dict(),
                "settings": job.settings(detector.model),
            }
            return write_record({**origin, **tally.results()})


def detector_for(
    needed: Mapping[str, Any],
    model: str | None,
    given: Mapping[str, Any],
    threads: int | None = None,
) -> Detector:
    """The detector for a source that needs some parameters. The user's mount replaces its own."""
    found, config = resolve(model, {**({} if given.get("mount") else needed), **given})
    return _loaded(found, found.sha256, config, threads)


@lru_cache(maxsize=1)
def _loaded(model: Model, sha256: str, config: Config, threads: int | None) -> Detector:
    """A worker keeps its model from one bag to the next, unless the file has changed."""
    return Detector(model, config, reuse_buffers=True, threads=threads)
